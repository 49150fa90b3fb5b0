"""Object detection data: samples and boxes, label maps, configs, checks, fixes and metrics."""

from tfrecord_lite.detection.annotations.conversion import Conversion
from tfrecord_lite.detection.annotations.pack import pack
from tfrecord_lite.detection.annotations.problems import AnnotationError, Problem
from tfrecord_lite.detection.annotations.unpack import unpack
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.checks.check import check
from tfrecord_lite.detection.checks.findings import Finding
from tfrecord_lite.detection.dataset import Dataset
from tfrecord_lite.detection.fixes.fix import Change, FixResult, fix
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.metrics.evaluate import evaluate
from tfrecord_lite.detection.metrics.inputs import EvaluationError
from tfrecord_lite.detection.metrics.scores import ClassScores, Confusion, Evaluation, RecordErrors
from tfrecord_lite.detection.metrics.stats import ClassStats, Stats, stats
from tfrecord_lite.detection.pipeline import Pipeline, PipelineInput, load_pipeline
from tfrecord_lite.detection.reading import read
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.detection.writing import write

__all__ = [
    "AnnotationError",
    "Boxes",
    "Change",
    "ClassScores",
    "ClassStats",
    "Confusion",
    "Conversion",
    "Dataset",
    "Evaluation",
    "EvaluationError",
    "Finding",
    "FixResult",
    "LabelMap",
    "Pipeline",
    "PipelineInput",
    "Problem",
    "RecordErrors",
    "Sample",
    "Stats",
    "check",
    "evaluate",
    "fix",
    "load_pipeline",
    "pack",
    "read",
    "stats",
    "unpack",
    "write",
]
