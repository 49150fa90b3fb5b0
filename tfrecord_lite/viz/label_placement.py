"""Where a label goes: next to its own box, and on no other label or object.

`gallery/page/labels.js` has the same rule, and tests/viz/test_labels.py keeps the two equal.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array

# Left, top, right and bottom, in pixels.
Rectangle: TypeAlias = tuple[int, int, int, int]

# A label is on a box if they share more than this fraction of the smaller one.
_MAX_SHARED_FRACTION = 0.1
_ROWS_WITHOUT_BOX = 8


class Target(NamedTuple):
    """What a label names. Without `edges`, the label goes into the top left corner."""

    edges: Rectangle | None
    caption: str
    class_name: str = ""
    is_prediction: bool = False


class LabelPlacer:
    """Places the labels of one image of `size`, which shows `targets`."""

    def __init__(self, size: tuple[int, int], targets: Sequence[Target]) -> None:
        boxes = [target for target in targets if target.edges]
        self._size = size
        self._edges = np.array([box.edges for box in boxes]).reshape(-1, 4)
        self._captions = np.array([box.caption for box in boxes], object)
        self._classes = np.array([box.class_name for box in boxes], object)
        self._taken = np.empty((0, 4), np.int64)

    def place(self, target: Target, width: int, height: int, is_required: bool) -> Rectangle | None:
        """The first good position, or None. A required label takes the least bad one."""
        last = np.maximum(np.subtract(self._size, (width, height)), 0)
        corners = np.array(_corners(target, width, height)).clip(0, last)
        labels = np.hstack([corners, np.add(corners, (width, height))])
        labels = labels[~_overlaps(labels, self._taken).any(axis=1)]
        if not len(labels):
            return None
        areas = self._areas_on_other_objects(labels, target)
        if areas.min() > 0 and not is_required:
            return None
        left, top, right, bottom = best = labels[areas.argmin()].tolist()
        self._taken = np.vstack([self._taken, best])
        return left, top, right, bottom

    def _areas_on_other_objects(self, labels: Array, target: Target) -> Array:
        """A label may lie on a box that is around its own, or if it is mostly on its own too."""
        own = np.array([target.edges or (0, 0, 0, 0)])
        shared = _overlaps(labels, self._edges)
        label_areas, box_areas = _areas(labels)[:, None], _areas(self._edges)
        is_around = _overlaps(own, self._edges) > 0.6 * _areas(own)
        is_alike = (self._captions == target.caption) | (
            is_around & (self._classes == target.class_name)
        )
        is_on_own = _overlaps(labels, own) > 0.75 * label_areas
        is_on = shared > _MAX_SHARED_FRACTION * np.minimum(label_areas, box_areas)
        misleads = (shared > 0.3 * box_areas) | ~(is_around | is_on_own)
        return np.asarray((shared * (is_on & misleads & ~is_alike)).sum(axis=1))


def _corners(target: Target, width: int, height: int) -> list[tuple[int, int]]:
    """At the top and bottom edges, and then at the sides. A prediction prefers the bottom."""
    if target.edges is None:
        return [(0, row * height) for row in range(_ROWS_WITHOUT_BOX)]
    left, top, right, bottom = target.edges
    above, at_bottom = top - height, bottom - height
    rows = (
        [bottom, above, at_bottom, top] if target.is_prediction else [above, top, bottom, at_bottom]
    )
    at_edges = [(x, y) for y in rows for x in (left, right - width)]
    return at_edges + [(x, y) for y in (top, at_bottom) for x in (right, left - width)]


def _overlaps(first: Array, second: Array) -> Array:
    """The area that each of the first rectangles shares with each of the second."""
    starts = np.maximum(first[:, None, :2], second[:, :2])
    ends = np.minimum(first[:, None, 2:], second[:, 2:])
    return np.asarray((ends - starts).clip(0).prod(axis=2))


def _areas(rectangles: Array) -> Array:
    return np.asarray((rectangles[:, 2:] - rectangles[:, :2]).prod(axis=1))
