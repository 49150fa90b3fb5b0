"""Checks of box corners, in each record and as a pattern across them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.checks.labels import classes_of
from tfrecord_lite.detection.findings import NOTE, WARNING, Finding, Place

_ROUNDING = 1e-5
# TensorFlow's own range check fails beyond this.
_TOLERATED_OVERHANG = 0.1
# No mistake but a missing division gives values this large on both axes, or on one.
_PIXELS_ON_BOTH_AXES, _PIXELS_ON_ONE_AXIS = 2, 10
_FEW_PIXELS, _SMALL_SHARE = 4, 0.03
_TINY_SHARE_WITHOUT_SIZE = 0.002
# Sloppy labelling leaves a box this far out, which says nothing about the axes.
_SLOPPY = 1.02

Size = tuple[int, int]


def check_boxes(place: Place, boxes: Boxes, size: Size | None) -> Iterator[Finding]:
    classes = classes_of(boxes) or [""] * len(boxes)
    first_at: dict[tuple[float, ...], int] = {}
    first_of_class: dict[tuple[object, ...], int] = {}
    for box, corners in enumerate(map(tuple, boxes.xyxyn.tolist())):
        for code, problem, severity in _faults(corners, size):
            yield place.finding(code, f"{_shown(corners)} {problem}", box=box, severity=severity)
        same_class = first_of_class.setdefault((*corners, classes[box]), box)
        same_corners = first_at.setdefault(corners, box)
        if same_class != box:
            yield place.finding("box-duplicate", f"it repeats box {same_class}", box=box)
        elif same_corners != box:
            problem = f"it has the corners of box {same_corners}, with another class"
            yield place.finding("box-duplicate", problem, box=box, severity=NOTE)


def _faults(corners: tuple[float, ...], size: Size | None) -> Iterator[tuple[str, str, str | None]]:
    if not all(map(math.isfinite, corners)):
        yield "box-not-finite", "is not finite", None
        return
    xmin, ymin, xmax, ymax = corners
    overhang = max(max(corners) - 1, -min(corners))
    if min(xmax, ymax) >= _PIXELS_ON_BOTH_AXES or max(corners) > _PIXELS_ON_ONE_AXIS:
        yield "box-in-pixels", "looks like pixels, not shares of the picture from 0 to 1", None
    elif overhang > _TOLERATED_OVERHANG:
        yield "box-out-of-range", "reaches far outside the picture", None
    elif overhang > _ROUNDING:
        yield "box-out-of-range", "reaches a little outside the picture", WARNING

    width, height = xmax - xmin, ymax - ymin
    if width < 0 or height < 0:
        axis = "x" if width < 0 else "y"
        yield "box-inverted", f"has its {axis}min above its {axis}max", None
    elif width == 0 or height == 0:
        yield "box-empty", f"has no {'width' if width == 0 else 'height'}", None
    elif size is None:
        if min(width, height) < _TINY_SHARE_WITHOUT_SIZE:
            yield "box-tiny", f"is {width:.2%} by {height:.2%} of the picture", None
    elif _is_tiny(width, size[0]) or _is_tiny(height, size[1]):
        yield "box-tiny", f"is {width * size[0]:.3g} by {height * size[1]:.3g} pixels", None


def _is_tiny(share: float, side: int) -> bool:
    pixels = round(share * side, 2)
    return pixels < 1 or (pixels < _FEW_PIXELS and share < _SMALL_SHARE)


def _shown(corners: tuple[float, ...]) -> str:
    return "the box x {0:.5g} to {2:.5g}, y {1:.5g} to {3:.5g}".format(*corners)


@dataclass
class _Evidence:
    boxes: int = 0
    # Boxes that fit the picture only with the axes swapped back, and only as they are.
    mended: int = 0
    broken: int = 0
    pictures_mended: int = 0
    first: tuple[Place, int] = field(default=(Place(), 0))

    def findings(self) -> list[Finding]:
        if self.pictures_mended < 2 or self.mended < max(10 * self.broken, self.boxes / 20):
            return []
        problem = (
            f"x seems divided by the height and y by the width: {self.mended:,} of {self.boxes:,} "
            "boxes overrun their picture's long side, and fit once that is undone"
        )
        place, box = self.first
        return [place.finding("axes-swapped", problem, box=box)]


class SwappedAxes:
    """Dividing by the wrong sides stretches boxes along the long side, and squeezes the other."""

    def __init__(self) -> None:
        self._overall = _Evidence()
        self._by_file: dict[str | None, _Evidence] = {}

    def add(self, place: Place, boxes: Boxes, size: Size | None) -> None:
        if size is None or not len(boxes) or max(size) < _SLOPPY**2 * min(size):
            return
        aspect = size[0] / size[1]
        mended, broken = [], 0
        for box, (_, _, x, y) in enumerate(boxes.xyxyn.tolist()):
            fits, would_fit = max(x, y) <= _SLOPPY, max(x / aspect, y * aspect) <= _SLOPPY
            if would_fit and not fits:
                mended.append(box)
            broken += fits and not would_fit
        for evidence in (self._overall, self._by_file.setdefault(place.path, _Evidence())):
            if mended and not evidence.mended:
                evidence.first = place, mended[0]
            evidence.boxes += len(boxes)
            evidence.mended += len(mended)
            evidence.broken += broken
            evidence.pictures_mended += bool(mended)

    def findings(self) -> list[Finding]:
        # One file may come from another script than the rest.
        by_file = (each for evidence in self._by_file.values() for each in evidence.findings())
        return self._overall.findings() or list(by_file)
