"""Facts are what a gallery filters and sorts by: each record's classes, findings and outcomes.

Some hold only at certain score thresholds. A gallery has a fixed list of thresholds, and a step is
a position in that list.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tfrecord_lite.detection.findings import Finding
from tfrecord_lite.detection.metrics.matching import Matching, match_sample
from tfrecord_lite.viz.classes import display_name
from tfrecord_lite.viz.scene import Scene

Kind: TypeAlias = Literal["class", "truth", "predictions", "finding", "cell"]


class Fact(NamedTuple):
    """Something that a record has `times` times, at the steps from `start` up to before `stop`.

    `name` is a finding's code, or the class of the image, of true boxes or of predictions. For a
    cell of the confusion matrix, `name` is the true class and `other` the predicted one, and None
    is the background.
    """

    kind: Kind
    name: str | None
    other: str | None
    start: int
    stop: int
    times: int


class Thresholds:
    """The scores that the slider can stop at. Some models score up to 10 or 100."""

    def __init__(self, min_score: float) -> None:
        scores = {step / 100 for step in range(100)} | {step / 10 for step in range(10, 100)}
        self.scores = sorted({*scores, *range(10, 101), min_score})
        # Scores are float32, in which 0.7 is a little less than Python's 0.7.
        with np.errstate(over="ignore"):
            self._float32: list[float] = np.array(self.scores, np.float32).tolist()

    def __len__(self) -> int:
        return len(self.scores)

    def passed_by(self, score: float | None) -> int:
        """How many steps show a prediction with this score."""
        return bisect_right(self._float32, math.inf if score is None else score)


def matching_of(scene: Scene) -> Matching | None:
    """The matching that `evaluate` makes, with its classes named as the gallery shows them."""
    if scene.sample is None or not scene.boxes or not (matching := match_sample(scene.sample)):
        return None
    return replace(
        matching,
        truth_classes=list(map(display_name, matching.truth_classes)),
        predicted_classes=list(map(display_name, matching.predicted_classes)),
    )


def facts_of(
    scene: Scene, findings: Iterable[Finding], matching: Matching | None, thresholds: Thresholds
) -> list[Fact]:
    always = len(thresholds)
    found: Counter[tuple[Kind, str | None, str | None, int, int]] = Counter()
    for category in scene.classes:
        found["class", category.name, None, 0, always] += 1
    for finding in findings:
        found["finding", finding.code, None, 0, always] += 1
    for box in scene.boxes:
        if box.is_prediction:
            found["predictions", box.category.name, None, 0, thresholds.passed_by(box.score)] += 1
        else:
            found["truth", box.category.name, None, 0, always] += 1
    for cell in matching.cells(thresholds.scores[0]) if matching else ():
        truth, predicted = (key if key is None else str(key) for key in cell[:2])
        start, stop = thresholds.passed_by(cell.above), thresholds.passed_by(cell.up_to)
        if start < stop:
            found["cell", truth, predicted, start, stop] += 1
    return [Fact(*key, times) for key, times in found.items()]
