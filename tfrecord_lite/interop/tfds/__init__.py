"""Read and write the folders of TensorFlow Datasets (TFDS), without TFDS or TensorFlow."""

from tfrecord_lite.interop.tfds.loading import FeatureInfo, Info, info, load
from tfrecord_lite.interop.tfds.writing import write

__all__ = ["FeatureInfo", "Info", "info", "load", "write"]
