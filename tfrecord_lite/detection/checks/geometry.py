"""Checks of box corners, in each record and as a pattern across them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tfrecord_lite.detection.box_faults import MAX_OVERHANG, first_in_pixels, repeats
from tfrecord_lite.detection.boxes import Boxes, is_in_pixels
from tfrecord_lite.detection.checks.findings import NOTE, WARNING, Finding, Subject
from tfrecord_lite.features.images.placement import Size

_ROUNDING_ERROR = 1e-5
_TINY_PIXELS, _TINY_FRACTION = 4, 0.03
_TINY_FRACTION_WITHOUT_SIZE = 0.002
# Careless labelling leaves a box this far out, which says nothing about the axes.
_EDGE_WITH_MARGIN = 1.02
_IN_PIXELS = "looks like pixels, not fractions of the image from 0 to 1"
_DROP = {"drop_bad_boxes": True}


def check_boxes(subject: Subject, boxes: Boxes, size: Size | None) -> Iterator[Finding]:
    for box, corners in enumerate(boxes.xyxyn.tolist()):
        for code, problem, severity in _faults(corners, size):
            problem, options = f"{_shown(corners)} {problem}", _fix_options(code, corners, size)
            yield subject.finding(code, problem, box=box, severity=severity, fix_options=options)
    for box, earlier, is_same_class in repeats(boxes):
        if is_same_class:
            problem = f"it repeats box {earlier}"
            yield subject.finding("box-duplicate", problem, box=box, fix_options=_DROP)
        else:
            problem = f"it has the corners of box {earlier}, with another class"
            yield subject.finding("box-duplicate", problem, box=box, severity=NOTE)


def check_predictions(subject: Subject, boxes: Boxes, size: Size | None) -> Iterator[Finding]:
    """One finding per record at most for each code, since a model repeats its mistakes."""
    if corners := first_in_pixels(boxes):
        problem = f"among the predictions, {_shown(corners)} {_IN_PIXELS}"
        options = _fix_options("box-in-pixels", corners, size)
        yield subject.finding("box-in-pixels", problem, fix_options=options)
    if boxes.scores is not None:
        is_valid = (boxes.scores >= -_ROUNDING_ERROR) & (boxes.scores <= 1 + _ROUNDING_ERROR)
        if len(invalid := boxes.scores[~is_valid]):
            problem = (
                f"{len(invalid):,} of {len(boxes):,} predictions have a score outside 0 to 1, "
                f"such as {invalid[0]:.5g}"
            )
            yield subject.finding("score-out-of-range", problem)


def _faults(corners: Sequence[float], size: Size | None) -> Iterator[tuple[str, str, str | None]]:
    xmin, ymin, xmax, ymax = corners
    if not (0 <= xmin <= 1 and 0 <= ymin <= 1 and 0 <= xmax <= 1 and 0 <= ymax <= 1):
        if not all(map(math.isfinite, corners)):
            yield "box-not-finite", "is not finite", None
            return
        overhang = max(max(corners) - 1, -min(corners))
        if is_in_pixels(corners):
            yield "box-in-pixels", _IN_PIXELS, None
        elif overhang > MAX_OVERHANG:
            yield "box-out-of-range", "reaches far outside the image", None
        elif overhang > _ROUNDING_ERROR:
            yield "box-out-of-range", "reaches a little outside the image", WARNING

    width, height = xmax - xmin, ymax - ymin
    if width < 0 or height < 0:
        axis = "x" if width < 0 else "y"
        yield "box-inverted", f"has its {axis}min above its {axis}max", None
    elif width == 0 or height == 0:
        yield "box-empty", f"has no {'width' if width == 0 else 'height'}", None
    elif size is None:
        if min(width, height) < _TINY_FRACTION_WITHOUT_SIZE:
            yield "box-tiny", f"is {width:.2%} by {height:.2%} of the image", None
    elif _is_tiny(width, size[0]) or _is_tiny(height, size[1]):
        yield "box-tiny", f"is {width * size[0]:.3g} by {height * size[1]:.3g} pixels", None


def _fix_options(code: str, corners: Sequence[float], size: Size | None) -> dict[str, bool]:
    if code == "box-in-pixels":
        return {"normalize": True} if size else {}
    if code == "box-out-of-range":
        is_wholly_outside = min(corners[2:]) <= 0 or max(corners[:2]) >= 1
        return {"clip": True, **(_DROP if is_wholly_outside else {})}
    return {} if code == "box-tiny" else _DROP


def _is_tiny(fraction: float, side: int) -> bool:
    if fraction * side >= _TINY_PIXELS:
        return False
    pixels = round(fraction * side, 2)
    return pixels < 1 or (pixels < _TINY_PIXELS and fraction < _TINY_FRACTION)


def _shown(corners: Sequence[float]) -> str:
    return "the box x {0:.5g} to {2:.5g}, y {1:.5g} to {3:.5g}".format(*corners)


@dataclass
class _Evidence:
    boxes: int = 0
    # Boxes that fit in the image only if the swap is undone, and only if it is not.
    for_swap: int = 0
    against_swap: int = 0
    images_for_swap: int = 0
    first: tuple[Subject, int] = (Subject(), 0)

    def findings(self) -> list[Finding]:
        if self.images_for_swap < 2 or self.for_swap < max(10 * self.against_swap, self.boxes / 20):
            return []
        problem = (
            f"x seems divided by the height and y by the width: {self.for_swap:,} of "
            f"{self.boxes:,} boxes overrun their image's long side, and fit once that is undone"
        )
        subject, box = self.first
        return [
            subject.finding("axes-swapped", problem, box=box, fix_options={"swap_divisors": True})
        ]


class SwappedAxes:
    """Finds x divided by the height and y by the width, which overruns the long side."""

    def __init__(self) -> None:
        self._overall = _Evidence()
        self._by_file: dict[str | None, _Evidence] = defaultdict(_Evidence)

    def add(self, subject: Subject, boxes: Boxes, size: Size | None) -> None:
        if size is None or not len(boxes) or max(size) < _EDGE_WITH_MARGIN**2 * min(size):
            return
        aspect = size[0] / size[1]
        for_swap, against_swap = [], 0
        for box, (_, _, x, y) in enumerate(boxes.xyxyn.tolist()):
            fits = x <= _EDGE_WITH_MARGIN and not y > _EDGE_WITH_MARGIN
            would_fit = x / aspect <= _EDGE_WITH_MARGIN and not y * aspect > _EDGE_WITH_MARGIN
            if fits:
                against_swap += not would_fit
            elif would_fit:
                for_swap.append(box)
        count = len(boxes)
        for evidence in (self._overall, self._by_file[subject.path]):
            if for_swap and not evidence.for_swap:
                evidence.first = subject, for_swap[0]
            evidence.boxes += count
            evidence.for_swap += len(for_swap)
            evidence.against_swap += against_swap
            evidence.images_for_swap += bool(for_swap)

    def findings(self) -> list[Finding]:
        # One file may come from another script than the rest.
        by_file = (each for evidence in self._by_file.values() for each in evidence.findings())
        return self._overall.findings() or list(by_file)

    def unaffected_files(self) -> set[str | None]:
        """If there are findings, the files that undoing the swap would or might damage."""
        if self._overall.findings():
            return {
                path for path, each in self._by_file.items() if each.against_swap > each.for_swap
            }
        return {path for path, each in self._by_file.items() if not each.findings()}
