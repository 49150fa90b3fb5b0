"""Folders that TensorFlow Datasets prepared, read without it and without TensorFlow."""

from tfrecord_lite.interop.tfds.loading import Info, info, load

__all__ = ["Info", "info", "load"]
