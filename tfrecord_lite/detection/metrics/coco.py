"""COCO's average precision and recall, from faster-coco-eval.

Classes do not affect each other, so it is run on one class at a time, with only the images that
have it. The numbers are the same, and only one class's boxes are held as Python objects.

hotcoco is faster still, but it hangs in a process that was forked after its first use.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._extras import require
from tfrecord_lite._progress import progress_bar
from tfrecord_lite.detection.classes import ClassKey
from tfrecord_lite.detection.metrics.matching import MAX_PREDICTIONS
from tfrecord_lite.detection.metrics.objects import Objects


class CocoScores(NamedTuple):
    """The twelve numbers of pycocotools' summary, in its order. None is "no true box"."""

    map: float | None = None
    map50: float | None = None
    map75: float | None = None
    map_small: float | None = None
    map_medium: float | None = None
    map_large: float | None = None
    mar1: float | None = None
    mar10: float | None = None
    mar100: float | None = None
    mar_small: float | None = None
    mar_medium: float | None = None
    mar_large: float | None = None

    def without_size_ranges(self) -> CocoScores:
        ranges = [name for name in self._fields if name.endswith(("small", "medium", "large"))]
        return self._replace(**dict.fromkeys(ranges))


def require_evaluator() -> Any:
    return require("faster_coco_eval", package="faster-coco-eval", purpose="evaluate")


def scores_by_class(
    truth: Sequence[Objects], predictions: Sequence[Objects], *, progress: bool
) -> dict[ClassKey, CocoScores]:
    """For each class that has true boxes. Both lists have one entry per image."""
    true_boxes, predicted_boxes = _BoxesByClass(truth), _BoxesByClass(predictions)
    with progress_bar(list(true_boxes.rows), shown=progress, unit=" classes") as classes:
        return {key: _run(true_boxes.columns(key), predicted_boxes.columns(key)) for key in classes}


def mean_scores(scores: Sequence[CocoScores]) -> CocoScores:
    defined = [[value for value in each if value is not None] for each in zip(*scores, strict=True)]
    return CocoScores(*(float(np.mean(values)) if values else None for values in defined))


class _Columns(NamedTuple):
    """The boxes of one class, in the order of their images."""

    images: list[int]
    xywh: list[list[float]]
    areas: list[float]
    is_crowd: list[int]
    scores: list[float]


class _BoxesByClass:
    """The boxes of all images in one table, and the rows of each class."""

    def __init__(self, images: Sequence[Objects]) -> None:
        self._columns = [
            np.repeat(np.arange(len(images)), [len(each.classes) for each in images]),
            np.concatenate([each.xywh for each in images]),
            np.concatenate([each.areas for each in images]),
            np.concatenate([each.is_crowd for each in images]).astype(np.uint8),
            np.concatenate([each.scores for each in images]),
        ]
        self.rows: defaultdict[ClassKey, list[int]] = defaultdict(list)
        for row, key in enumerate(key for each in images for key in each.classes):
            self.rows[key].append(row)

    def columns(self, key: ClassKey) -> _Columns:
        rows = np.array(self.rows.get(key, []), np.int64)
        return _Columns(*(column[rows].tolist() for column in self._columns))


def _merged_image_ids(truth: _Columns, predictions: _Columns) -> dict[int, int]:
    """An id for each image. Consecutive images without a true box share one, as far as they fit.

    The evaluator's time grows with the images, and most have only false predictions of a class.
    Those are false in any image, and keep their rank among equal scores if the order is kept.
    """
    with_truth, counts = set(truth.images), Counter(predictions.images)
    ids = {}
    shared = room = 0
    for image in sorted(with_truth.union(counts)):
        if image in with_truth:
            shared, room = image, 0
        elif counts[image] > room:
            shared, room = image, MAX_PREDICTIONS
        room -= counts[image]
        ids[image] = shared
    return ids


def _dataset(boxes: _Columns, ids: dict[int, int]) -> dict[str, Any]:
    annotations = [
        {
            "id": number,
            "image_id": ids[image],
            "category_id": 1,
            "bbox": box,
            "area": area,
            "iscrowd": is_crowd,
            "score": score,
        }
        # In COCO, the annotation id 0 stands for "unmatched".
        for number, (image, box, area, is_crowd, score) in enumerate(zip(*boxes, strict=True), 1)
    ]
    images = [{"id": image} for image in set(ids.values())]
    return {"images": images, "categories": [{"id": 1}], "annotations": annotations}


def _run(truth: _Columns, predictions: _Columns) -> CocoScores:
    evaluator, ids = require_evaluator(), _merged_image_ids(truth, predictions)
    datasets = (evaluator.COCO(_dataset(boxes, ids)) for boxes in (truth, predictions))
    # By default it logs a summary of each class, which would fill a training run's log.
    evaluation = evaluator.COCOeval_faster(*datasets, "bbox", print_function=lambda *_: None)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return CocoScores(*(None if value == -1 else value for value in evaluation.stats.tolist()))
