"""Records from and to COCO, Pascal VOC, YOLO, CSV and class folders.

Each format's module reads its files into entries and writes them from entries. `packing` and
`unpacking` hold the steps that all share.
"""

from tfrecord_lite.detection.annotations.formats import Conversion
from tfrecord_lite.detection.annotations.packing import pack
from tfrecord_lite.detection.annotations.problems import AnnotationError
from tfrecord_lite.detection.annotations.unpacking import unpack

__all__ = ["AnnotationError", "Conversion", "pack", "unpack"]
