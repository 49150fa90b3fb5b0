"""What statistics and evaluation need of a sample's boxes: classes, pixels, areas and crowds."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.checks.geometry import Size
from tfrecord_lite.detection.classes import NO_CLASS, ClassKey, ClassNames, class_keys

# IoU does not depend on scale, so any size will do for an image whose size is unknown.
ASSUMED_SIZE = (1000, 1000)
_FLOAT32_ERROR = 2.0**-23
_FLOAT64_ERROR = 1e-12


class Objects(NamedTuple):
    """The boxes of one image in COCO's form. Unlike `Boxes`, they hold no masks.

    Attributes:
        xywh: float64 `[n, 4]`, in pixels.
        classes: The class of each box.
        scores: 1 where none is stored.
        areas: In pixels. For truth the stored area, which is usually the mask's.
        is_crowd: bool `[n]`.
    """

    xywh: Array
    classes: Sequence[ClassKey]
    scores: Array
    areas: Array
    is_crowd: Array


def classes_of(boxes: Boxes) -> Sequence[ClassKey]:
    return class_keys(boxes) or [NO_CLASS] * len(boxes)


def predicted_objects(boxes: Boxes, size: Size | None) -> Objects:
    xywh = _in_pixels(boxes.xyxyn, size or ASSUMED_SIZE)
    scores = np.ones(len(boxes), np.float32) if boxes.scores is None else boxes.scores
    areas = xywh[:, 2] * xywh[:, 3]
    return Objects(xywh, classes_of(boxes), scores, areas, np.zeros(len(boxes), bool))


def true_objects(boxes: Boxes, size: Size | None) -> Objects:
    objects = predicted_objects(boxes, size)
    if (is_crowd := _numbers(boxes, "is_crowd")) is not None:
        objects = objects._replace(is_crowd=is_crowd != 0)
    if size and (stored := _numbers(boxes, "area")) is not None:
        # Some writers store the area as a fraction of the image, and others store 0.
        scaled = stored * size[0] * size[1]
        stored = np.where(scaled <= 1.01 * objects.areas, scaled, stored)
        objects = objects._replace(areas=np.where(stored > 0, stored, objects.areas))
    return objects


def is_padding(predictions: Objects) -> Array:
    """Models with a fixed number of outputs fill the unused ones with empty boxes of score 0."""
    return np.asarray((predictions.scores <= 0) & ~predictions.xywh[:, 2:].any(axis=1))


def without_padding(predictions: Objects) -> Objects:
    keep = ~is_padding(predictions)
    if keep.all():
        return predictions
    xywh, classes, scores, areas, is_crowd = predictions
    classes = list(compress(classes, keep))
    return Objects(xywh[keep], classes, scores[keep], areas[keep], is_crowd[keep])


def with_class_names(objects: Objects, names: ClassNames) -> Objects:
    return objects._replace(classes=names.resolve_all(objects.classes))


def _numbers(boxes: Boxes, name: str) -> Array | None:
    values = boxes.extras.get(name)
    if values is None or values.ndim != 1 or values.dtype.kind not in "biuf":
        return None
    return values.astype(np.float64)


def _in_pixels(xyxyn: Array, size: Size) -> Array:
    """x, y, width and height as they were annotated, so that 32 pixels are not 31.999998."""
    with np.errstate(invalid="ignore"):
        boxes = _restore_hundredths(xyxyn * np.array(size * 2, np.float64), _FLOAT32_ERROR)
        boxes[:, 2:] = _restore_hundredths(boxes[:, 2:] - boxes[:, :2], _FLOAT64_ERROR)
    return boxes


def _restore_hundredths(values: Array, relative_error: float) -> Array:
    rounded = values.round(2)
    return np.where(abs(rounded - values) <= relative_error * abs(values), rounded, values)
