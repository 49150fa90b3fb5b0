"""Which boxes and keypoints are in pixels, and which boxes are empty or repeated."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection.boxes import Boxes, is_in_pixels
from tfrecord_lite.detection.classes import classes_of

# TensorFlow's own range check fails beyond this.
MAX_OVERHANG = 0.1
# A keypoint may lie outside the image, but not by more than the image's own size.
_MAX_KEYPOINT_COORDINATE = 2


def rows_in_pixels(xyxyn: Array) -> Array:
    """bool `[n]`: `is_in_pixels` of each box."""
    rows = np.asarray((xyxyn > 1).any(axis=1))
    rows[rows] = [*map(is_in_pixels, xyxyn[rows].tolist())]
    return rows


def first_in_pixels(boxes: Boxes) -> list[float] | None:
    # Most records have no corner above 1.
    if not np.count_nonzero(boxes.xyxyn > 1):
        return None
    return next(iter(boxes.xyxyn[rows_in_pixels(boxes.xyxyn)].tolist()), None)


def keypoints_in_pixels(boxes: Boxes) -> Array:
    """bool `[n, k]`: the labelled keypoints that are too far out to be fractions of the image."""
    if boxes.keypoints is None:
        return np.zeros((len(boxes), 0), bool)
    is_far = np.asarray((np.abs(boxes.keypoints) > _MAX_KEYPOINT_COORDINATE).any(axis=2))
    return is_far if boxes.visibility is None else is_far & (boxes.visibility != 0)


def has_area(xyxyn: Array) -> Array:
    """bool `[n]`: the boxes that are finite, and neither empty nor inverted."""
    return np.asarray((xyxyn[:, 2:] > xyxyn[:, :2]).all(axis=1) & np.isfinite(xyxyn).all(axis=1))


def repeats(boxes: Boxes) -> Iterator[tuple[int, int, bool]]:
    """Each box with the corners of an earlier one, that one, and whether they are of one class."""
    rows = [*map(tuple, boxes.xyxyn.tolist())]
    if len(set(rows)) == len(rows):
        return
    first: dict[object, int] = {}
    for box, (corners, key) in enumerate(zip(rows, classes_of(boxes), strict=True)):
        if (earlier := first.setdefault((corners, key), box)) != box:
            yield box, earlier, True
        elif (earlier := first.setdefault(corners, box)) != box:
            yield box, earlier, False
