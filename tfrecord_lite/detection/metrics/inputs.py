"""Reading what `evaluate` compares: records without their pixels, and COCO results files."""

from __future__ import annotations

import copy
import json
import math
import os
import sys
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._wording import location
from tfrecord_lite.detection.annotations.problems import brief
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.image_ids import image_id, source_id_of
from tfrecord_lite.detection.metrics.objects import Objects
from tfrecord_lite.detection.samples import Sample, size_of
from tfrecord_lite.errors import TFRecordError
from tfrecord_lite.features.images.placement import Size
from tfrecord_lite.storage.paths import name_of, read_text, resolve_path
from tfrecord_lite.storage.urls import StorageOptions

_MAX_RESULTS_BYTES = 4 << 30
_RESULT_FORM = '{"image_id": 7, "category_id": 1, "bbox": [x, y, width, height], "score": 0.9}'


class EvaluationError(TFRecordError, ValueError):
    """The predictions and the truth cannot be compared, so any score would mislead."""


@dataclass
class RecordBoxes:
    """A sample without its pixels, masks and other features."""

    path: str | None
    index: int | None
    source_id: str
    filename: str
    size: Size | None
    truth: Boxes
    predictions: Boxes | None
    image_id: int
    # What a results file calls the image, if the predictions come from one.
    id_in_results: str = ""

    @classmethod
    def of(cls, sample: Sample) -> RecordBoxes:
        return cls(
            sample.path,
            sample.index,
            source_id_of(sample),
            sample.filename,
            size_of(sample),
            _without_masks(sample.truth),
            None if sample.predictions is None else _without_masks(sample.predictions),
            image_id(sample),
        )

    @classmethod
    def unnamed(cls, sample: Sample) -> RecordBoxes:
        """Quicker than `of`, for a record that is neither joined with another nor kept."""
        truth, predictions = sample.truth, sample.predictions
        if truth._filled:
            truth = _without_masks(truth)
        if predictions is not None and predictions._filled:
            predictions = _without_masks(predictions)
        return cls(sample.path, sample.index, "", "", size_of(sample), truth, predictions, 0)

    def __str__(self) -> str:
        return location(self.path, self.index)


class Selected(NamedTuple):
    """The records of a source that are scored, and those that a view or a condition left out."""

    records: list[RecordBoxes]
    left_out: list[RecordBoxes]


class Image(NamedTuple):
    """The truth and the predictions of one image, with the record that has its truth.

    `is_absent` says that the predictions do not mention the image, not even with an empty list.
    """

    record: RecordBoxes
    truth: Objects
    predictions: Objects
    is_absent: bool = False


def _without_masks(boxes: Boxes) -> Boxes:
    """A copy with only what is scored, and with its classes as they were stored."""
    boxes = copy.copy(boxes)
    boxes._clear_filled_classes()
    boxes.masks = boxes.keypoints = boxes.visibility = None
    boxes.extras = {key: boxes.extras[key] for key in ("area", "is_crowd") if key in boxes.extras}
    boxes.names = boxes.names and list(map(sys.intern, boxes.names))
    return boxes


def read_results(
    path: str | os.PathLike[str], storage_options: StorageOptions
) -> tuple[str, dict[str, Objects]]:
    """The name of a COCO results file, and the predictions for each `image_id`."""
    resolved = resolve_path(path, storage_options)
    name = name_of(resolved)
    rows: defaultdict[str, list[tuple[int, list[float]]]] = defaultdict(list)
    for position, item in enumerate(_items(read_text(resolved, limit=_MAX_RESULTS_BYTES), name)):
        try:
            key, label, numbers = _parse_result(item)
        except ValueError as error:
            raise EvaluationError(
                f"{name}, result {position}: {error}. Each result must be like {_RESULT_FORM}"
            ) from None
        rows[key].append((label, numbers))
    return name, {key: _objects(each) for key, each in rows.items()}


def _items(text: str, name: str) -> list[Any]:
    form = f"COCO results are one JSON list of objects like {_RESULT_FORM}"
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise EvaluationError(f"{name} is not valid JSON: {error}. {form}") from None
    # Some tools write predictions as a whole annotation file.
    if isinstance(document, dict):
        document = document.get("annotations")
    if not isinstance(document, list):
        raise EvaluationError(f"{name} holds no list. {form}")
    return document


def _parse_result(item: Any) -> tuple[str, int, list[float]]:
    """The image id, the class id, and the box followed by the score."""
    try:
        image_id, label = item["image_id"], item["category_id"]
        box, score = item["bbox"], item["score"]
    except KeyError as error:
        raise ValueError(f'it has no "{error.args[0]}"') from None
    except TypeError:
        raise ValueError(f"it is {brief(item)}") from None
    if not isinstance(box, list) or len(box) != 4:
        raise ValueError(f"bbox is {brief(box)}")
    try:
        numbers = [*map(float, box), float(score)]
        if not math.isfinite(sum(numbers)):
            raise ValueError
    except (TypeError, ValueError, OverflowError):
        problem = f"bbox {brief(box)} and score {brief(score)} are not all finite numbers"
        raise ValueError(problem) from None
    if not isinstance(image_id, str):
        image_id = str(_integer(image_id, "image_id"))
    return image_id, _integer(label, "category_id"), numbers


def _integer(value: object, key: str) -> int:
    """Files have 7, 7.0 and "7"."""
    if type(value) is int:
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and value.isdecimal():
        return int(value)
    raise ValueError(f"{key} is {brief(value)}, not an integer")


def _objects(rows: list[tuple[int, list[float]]]) -> Objects:
    labels, numbers = zip(*rows, strict=True)
    table = np.array(numbers)
    areas = table[:, 2] * table[:, 3]
    return Objects(table[:, :4], labels, table[:, 4], areas, np.zeros(len(table), bool))
