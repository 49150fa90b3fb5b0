"""Read the folders that TensorFlow Datasets (TFDS) prepares, without TFDS or TensorFlow."""

from tfrecord_lite.interop.tfds.loading import Info, info, load

__all__ = ["Info", "info", "load"]
