"""Converting records from and to COCO, Pascal VOC, YOLO, CSV and folders of images.

Each format's module reads its files into entries (`entries.py`) and writes them from entries.
`pack.py` turns entries into records, and `unpack.py` turns records into entries.
"""

from tfrecord_lite.detection.annotations.formats import Conversion
from tfrecord_lite.detection.annotations.pack import pack
from tfrecord_lite.detection.annotations.problems import AnnotationError, Problem
from tfrecord_lite.detection.annotations.unpack import unpack

__all__ = ["AnnotationError", "Conversion", "Problem", "pack", "unpack"]
