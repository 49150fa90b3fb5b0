"""What statistics and evaluation need of a sample's boxes: classes, pixels, areas and crowds."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, compress
from typing import NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.classes import ClassKey, ClassNames, classes_of
from tfrecord_lite.features.images.placement import Size

# IoU does not depend on scale, so any size will do for an image whose size is unknown.
ASSUMED_SIZE = (1000, 1000)
_FLOAT32_ERROR = 2.0**-23
_FLOAT64_ERROR = 1e-12


class Objects(NamedTuple):
    """The boxes of one image in COCO's form. Unlike `Boxes`, they hold no masks.

    Attributes:
        xywh: float64 `[n, 4]`, in pixels.
        classes: The class of each box.
        scores: 1 for truth, and where none is stored.
        areas: In pixels. For truth the stored area, which is usually the mask's.
        is_crowd: bool `[n]`.
    """

    xywh: Array
    classes: Sequence[ClassKey]
    scores: Array
    areas: Array
    is_crowd: Array

    def with_classes(self, classes: Sequence[ClassKey]) -> Objects:
        return Objects(self.xywh, classes, self.scores, self.areas, self.is_crowd)


NO_OBJECTS = Objects(np.empty((0, 4)), (), np.empty(0, np.float32), np.empty(0), np.empty(0, bool))


def predicted_objects(boxes: Boxes, size: Size | None) -> Objects:
    xywh = _in_pixels(boxes.xyxyn, np.array((size or ASSUMED_SIZE) * 2, np.float64))
    scores = np.ones(len(boxes), np.float32) if boxes.scores is None else boxes.scores
    areas = xywh[:, 2] * xywh[:, 3]
    return Objects(xywh, classes_of(boxes), scores, areas, np.zeros(len(boxes), bool))


def true_objects(boxes: Boxes, size: Size | None) -> Objects:
    return true_objects_of([(boxes, size)])[0]


def true_objects_of(images: Sequence[tuple[Boxes, Size | None]]) -> list[Objects]:
    """`true_objects` of each image, which is far faster for many at once."""
    if not images:
        return []
    counts = [len(boxes.xyxyn) for boxes, _ in images]
    scales = np.array([(size or ASSUMED_SIZE) * 2 for _, size in images], np.float64)
    xyxyn = np.concatenate([boxes.xyxyn for boxes, _ in images])
    xywh = _in_pixels(xyxyn, scales.repeat(counts, axis=0))
    box_areas = xywh[:, 2] * xywh[:, 3]
    ones, is_crowd = np.ones(len(xywh), np.float32), np.zeros(len(xywh), bool)
    result = []
    for (boxes, size), count, end in zip(images, counts, accumulate(counts), strict=True):
        rows = slice(end - count, end)
        areas = box_areas[rows]
        if (flags := _numbers(boxes, "is_crowd")) is not None:
            is_crowd[rows] = flags != 0
        if size and (stored := _numbers(boxes, "area")) is not None:
            # Some writers store the area as a fraction of the image, and others store 0.
            scaled = stored * size[0] * size[1]
            stored = np.where(scaled <= 1.01 * areas, scaled, stored)
            areas = np.where(stored > 0, stored, areas)
        result.append(Objects(xywh[rows], classes_of(boxes), ones[rows], areas, is_crowd[rows]))
    return result


def ious(predicted: Array, true: Array, is_crowd: Array | bool = False) -> Array:
    """Of `xywh` boxes that broadcast. For a crowd, the fraction of the prediction inside it."""
    x, y, width, height = (predicted[..., at] for at in range(4))
    true_x, true_y, true_width, true_height = true.T
    with np.errstate(all="ignore"):
        across = np.minimum(x + width, true_x + true_width) - np.maximum(x, true_x)
        down = np.minimum(y + height, true_y + true_height) - np.maximum(y, true_y)
        common, area = across * down, width * height
        union = np.where(is_crowd, area, area + true_width * true_height - common)
        return np.where((across > 0) & (down > 0), common / union, 0)


def is_padding(predictions: Objects) -> Array:
    """Models with a fixed number of outputs fill the unused ones with empty boxes of score 0."""
    return np.asarray((predictions.scores <= 0) & ~predictions.xywh[:, 2:].any(axis=1))


def without_padding(predictions: Objects) -> Objects:
    if not predictions.classes or (keep := ~is_padding(predictions)).all():
        return predictions
    xywh, classes, scores, areas, is_crowd = predictions
    classes = list(compress(classes, keep))
    return Objects(xywh[keep], classes, scores[keep], areas[keep], is_crowd[keep])


def with_class_names(objects: Objects, names: ClassNames) -> Objects:
    return objects.with_classes(names.resolve_all(objects.classes))


def _numbers(boxes: Boxes, name: str) -> Array | None:
    values = boxes.extras.get(name)
    if values is None or values.ndim != 1 or values.dtype.kind not in "biuf":
        return None
    return values.astype(np.float64)


def _in_pixels(xyxyn: Array, scale: Array) -> Array:
    """x, y, width and height as they were annotated, so that 32 pixels are not 31.999998."""
    with np.errstate(invalid="ignore"):
        boxes = _restore_hundredths(xyxyn * scale, _FLOAT32_ERROR)
        boxes[:, 2:] = _restore_hundredths(boxes[:, 2:] - boxes[:, :2], _FLOAT64_ERROR)
    return boxes


def _restore_hundredths(values: Array, relative_error: float) -> Array:
    rounded = values.round(2)
    return np.where(abs(rounded - values) <= relative_error * abs(values), rounded, values)
