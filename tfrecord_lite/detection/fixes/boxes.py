"""Corrections of box coordinates. Each works in place, and returns the rows that it changed."""

from __future__ import annotations

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection.box_faults import (
    MAX_OVERHANG,
    first_in_pixels,
    has_area,
    keypoints_in_pixels,
    repeats,
)
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.resizing import areas_of, set_areas
from tfrecord_lite.features.images.placement import Size


def clip(boxes: Boxes, size: Size | None) -> Array:
    """Move corners that lie outside the image onto its edge.

    Boxes that are not finite or are in pixels are left alone, since clipping would hide that fault.
    A box that lies wholly outside ends up empty. An area equal to the box's is updated.
    """
    before = boxes.xyxyn
    can_clip = np.isfinite(before).all(axis=1) & ~rows_to_normalize(boxes)
    changed: Array = can_clip & ((before < 0) | (before > 1)).any(axis=1)
    boxes.xyxyn = np.where(changed[:, None], before.clip(0, 1), before)
    if changed.any() and (areas := areas_of(boxes)) is not None:
        # An area is in square pixels or a fraction, and may be a mask's area rather than the box's.
        for unit in (1, size[0] * size[1]) if size else (1,):
            is_box_area = np.isclose(areas, _box_areas(before) * unit, rtol=1e-3)
            areas = np.where(changed & is_box_area, _box_areas(boxes.xyxyn) * unit, areas)
        set_areas(boxes, areas)
    return changed


def scale_pixels(boxes: Boxes, x_factor: float, y_factor: float) -> Array:
    """Multiply the corners and keypoints that are in pixels."""
    corner_rows = rows_to_normalize(boxes)
    keypoint_rows = np.asarray(keypoints_in_pixels(boxes).any(axis=1))
    _scale(boxes, corner_rows, keypoint_rows, x_factor, y_factor)
    return np.asarray(corner_rows | keypoint_rows)


def swap_xy(boxes: Boxes) -> Array:
    """Exchange x and y, in corners and keypoints."""
    boxes.xyxyn = boxes.yxyxn
    if boxes.keypoints is not None:
        boxes.keypoints = boxes.keypoints[..., ::-1]
    return np.ones(len(boxes), bool)


def swap_divisors(boxes: Boxes, size: Size) -> Array:
    """Correct x that was divided by the height, and y that was divided by the width."""
    width, height = size
    changed: Array = ~rows_to_normalize(boxes) & (width != height)
    _scale(boxes, changed, changed, height / width, width / height)
    return changed


def bad_rows(boxes: Boxes) -> Array:
    """The boxes that are inverted, empty or not finite, or repeat an earlier box of their class."""
    is_bad = ~has_area(boxes.xyxyn)
    is_bad[[box for box, _, is_same_class in repeats(boxes) if is_same_class]] = True
    return is_bad


def finite_rows(boxes: Boxes) -> Array:
    """The boxes whose corners and score are finite."""
    is_finite = np.asarray(np.isfinite(boxes.xyxyn).all(axis=1))
    return is_finite if boxes.scores is None else is_finite & np.isfinite(boxes.scores)


def rows_to_normalize(boxes: Boxes) -> Array:
    """The boxes that are too large to be fractions, if at least one is clearly in pixels."""
    if not first_in_pixels(boxes):
        return np.zeros(len(boxes), bool)
    is_large = (boxes.xyxyn > 1 + MAX_OVERHANG).any(axis=1)
    return np.asarray(is_large & np.isfinite(boxes.xyxyn).all(axis=1))


def _scale(
    boxes: Boxes, corner_rows: Array, keypoint_rows: Array, x_factor: float, y_factor: float
) -> None:
    factors = np.array([x_factor, y_factor, x_factor, y_factor])
    boxes.xyxyn[corner_rows] = boxes.xyxyn[corner_rows] * factors
    if boxes.keypoints is not None:
        boxes.keypoints[keypoint_rows] = boxes.keypoints[keypoint_rows] * factors[:2]


def _box_areas(corners: Array) -> Array:
    with np.errstate(invalid="ignore"):
        sides = corners[:, 2:].astype(np.float64) - corners[:, :2]
        return np.asarray(sides[:, 0] * sides[:, 1])
