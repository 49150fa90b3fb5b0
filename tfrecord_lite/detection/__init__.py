"""Object detection data: samples and boxes, label maps, pipeline configs and checks."""

from tfrecord_lite.detection.annotations import AnnotationError, Conversion, pack, unpack
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.checking import check
from tfrecord_lite.detection.dataset import Dataset
from tfrecord_lite.detection.findings import Finding
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.pipelines import load_pipeline
from tfrecord_lite.detection.reading import read
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.detection.writing import write

__all__ = [
    "AnnotationError",
    "Boxes",
    "Conversion",
    "Dataset",
    "Finding",
    "LabelMap",
    "Sample",
    "check",
    "load_pipeline",
    "pack",
    "read",
    "unpack",
    "write",
]
