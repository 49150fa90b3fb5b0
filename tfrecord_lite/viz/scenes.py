"""What there is to show of one record, apart from how it was stored and how it is drawn."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.viz.colours import Colour
from tfrecord_lite.viz.pixels import Size, fitted

MIN_SCORE = 0.5
# Rounding leaves many sound boxes a hair outside the picture.
_SLACK = 0.01
_UNKNOWN_SIZE = (640, 480)
_LARGEST_BLANK = 4096


class Category(NamedTuple):
    name: str
    colour: Colour


class Problem(NamedTuple):
    """Why a part of a record cannot be shown. `code` is what `check` calls it."""

    code: str
    message: str


@dataclass
class Mark:
    """One box. `name` is its category's, with the label map's word added if the two disagree."""

    number: int
    edges: tuple[float, ...]
    category: Category
    name: str
    label: int | None = None
    score: float | None = None
    is_prediction: bool = False
    mask: Array | None = None
    keypoints: list[tuple[float, float, bool]] = field(default_factory=list)

    @property
    def flaw(self) -> str:
        """What is wrong with the edges that drawing them would not show."""
        left, top, right, bottom = self.edges
        if not all(map(math.isfinite, self.edges)):
            return "not finite"
        if left > right or top > bottom:
            return "inverted"
        if left == right or top == bottom:
            return "empty"
        overhang = max(-left, -top, right - 1, bottom - 1)
        # Models often overshoot the edge of the picture, and that is no fault of the data.
        return "out of range" if overhang > (1 if self.is_prediction else _SLACK) else ""

    @property
    def is_alarming(self) -> bool:
        return bool(self.flaw) or self.name != self.category.name

    @property
    def caption(self) -> str:
        score = "" if self.score is None else f" {self.score:.2f}"
        return self.name + score + (f" ({self.flaw})" if self.flaw else "")


@dataclass
class Scene:
    """`picture` may be smaller than `size`, the stored one."""

    title: str = ""
    picture: Any = None
    size: Size | None = None
    marks: list[Mark] = field(default_factory=list)
    category: Category | None = None
    segmentation: Array | None = None
    about: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    is_detection: bool = False
    path: str = ""
    index: int = 0

    @property
    def canvas(self) -> Size:
        """The size to draw at, which for a record without pixels is only a claim."""
        if self.picture is not None:
            return self.size or self.picture.size
        size = self.size or _UNKNOWN_SIZE
        return fitted(size, min(max(size), _LARGEST_BLANK))

    def marks_above(self, min_score: float) -> list[Mark]:
        """The true boxes, and the predictions that are not below `min_score`."""
        return [
            mark
            for mark in self.marks
            if not mark.is_prediction or mark.score is None or not is_below(mark.score, min_score)
        ]


def is_below(score: float, min_score: float) -> bool:
    """Scores are float32, in which 0.7 is a little less than Python's 0.7."""
    return bool(score < np.float32(min_score))
