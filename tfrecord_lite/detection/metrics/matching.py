"""Which predictions of one image are correct or false, and which true boxes are missed.

The rules are COCO's. Predictions choose their true box in order of score, so dropping those below
a threshold changes nothing for the rest, and one matching serves every threshold. It needs only
NumPy, and its tests compare it with pycocotools box by box.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection.box_faults import first_in_pixels
from tfrecord_lite.detection.classes import NO_CLASS, ClassKey, ClassNames, box_classes
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.metrics.objects import (
    NO_OBJECTS,
    Objects,
    ious,
    is_padding,
    predicted_objects,
    true_objects,
    with_class_names,
)
from tfrecord_lite.detection.samples import Sample, size_of

# COCO scores this many predictions per image and class.
MAX_PREDICTIONS = 100
NO_BOX = -1
_PERCENT_STEPS = tuple(step / 100 for step in range(101))
_IOUS_PER_CHUNK = 1 << 18


class Counts(NamedTuple):
    """Correct and false predictions, and missed true boxes, at one score threshold."""

    correct: int = 0
    false: int = 0
    missed: int = 0

    @property
    def errors(self) -> int:
        return self.false + self.missed

    @property
    def precision(self) -> float | None:
        return self.correct / (self.correct + self.false) if self.correct + self.false else None

    @property
    def recall(self) -> float | None:
        return self.correct / (self.correct + self.missed) if self.correct + self.missed else None


# One count in the confusion matrix: the true class, the predicted class, and two scores. It holds
# for thresholds above the first score, and up to the second. None is the background.
Cell: TypeAlias = tuple[ClassKey | None, ClassKey | None, float, float]


class Matching:
    """The outcome for each box of one image, in the boxes' own order.

    The classes must be named alike on both sides.

    At a threshold, a prediction with `score >= threshold` is correct if it has a `matched` box and
    otherwise false. A true box is missed if `found_at < threshold`. Ignored boxes are neither.

    Attributes:
        truth_classes, predicted_classes: The classes as they were compared.
        scores: float32 per prediction.
        matched: Per prediction, the index of its true box, or -1.
        confused: Per false prediction, the index of a true box of another class that it covers,
            or -1. The two count as a confusion at thresholds where that box is missed.
        is_ignored: Per prediction: it is on a crowd, is inverted or padding, or is not among the
            100 best of its class.
        found_at: float32 per true box: the score of its prediction, or -inf.
        is_truth_ignored: Per true box: it is a crowd, or inverted.
        truth, predictions: The boxes that were matched.
        overlapping: What `overlaps` gave for them.
    """

    # An image without predictions keeps these.
    scores, is_ignored = NO_OBJECTS.scores, NO_OBJECTS.is_crowd
    matched = confused = np.empty(0, np.int64)
    overlapping: Sequence[tuple[int, list[int]]] = ()

    def __init__(self, truth: Objects, predictions: Objects, iou: float) -> None:
        self.truth, self.predictions = truth, predictions
        self.truth_classes, self.predicted_classes = truth.classes, predictions.classes
        self.found_at = np.array([-math.inf] * len(truth.classes), np.float32)
        self.is_truth_ignored = truth.is_crowd | (truth.areas < 0)
        if not predictions.classes:
            return
        order = np.argsort(-predictions.scores, kind="stable")
        self.is_ignored = (predictions.areas < 0) | is_padding(predictions)
        if len(order) > MAX_PREDICTIONS:
            ranks: Counter[ClassKey] = Counter()
            for row in order.tolist():
                ranks[predictions.classes[row]] += 1
                self.is_ignored[row] |= ranks[predictions.classes[row]] > MAX_PREDICTIONS
        self.scores = predictions.scores.astype(np.float32)
        self.matched, self.confused = np.full((2, len(order)), NO_BOX)
        self.overlapping = list(overlaps(truth, predictions, order[~self.is_ignored[order]], iou))
        self._choose_boxes()

    def _choose_boxes(self) -> None:
        is_crowd = self.truth.is_crowd.tolist()
        found: set[int] = set()
        covered: set[int] = set()
        for row, boxes in self.overlapping:
            is_on_crowd, other = False, NO_BOX
            for box in boxes:
                if box in found:
                    continue
                is_own = self.truth_classes[box] == self.predicted_classes[row]
                if is_crowd[box]:
                    is_on_crowd |= is_own
                elif is_own:
                    self.matched[row], self.found_at[box] = box, self.scores[row]
                    found.add(box)
                    break
                elif other == NO_BOX and box not in covered:
                    other = box
            else:
                if is_on_crowd:
                    self.is_ignored[row] = True
                elif other != NO_BOX:
                    self.confused[row] = other
                    covered.add(other)

    def counts(self, min_score: float) -> Counts:
        # Scores are float32, in which 0.7 is a little less than Python's 0.7.
        threshold = np.float32(min_score)
        correct = int((self.found_at >= threshold).sum())
        predicted = int(((self.scores >= threshold) & ~self.is_ignored).sum())
        return Counts(correct, predicted - correct, int((~self.is_truth_ignored).sum()) - correct)

    def cells(self, min_score: float = -math.inf) -> Iterator[Cell]:
        """The image's cells of the confusion matrix, for thresholds of at least `min_score`."""
        found_at = self.found_at.tolist()
        covered_at = found_at.copy()
        for row, score, matched, confused in self._counted(min_score):
            predicted = self.predicted_classes[row]
            if matched != NO_BOX:
                yield predicted, predicted, -math.inf, score
            elif confused == NO_BOX:
                yield None, predicted, -math.inf, score
            else:
                covered_at[confused] = score
                yield self.truth_classes[confused], predicted, found_at[confused], score
                yield None, predicted, -math.inf, found_at[confused]
        for box, is_ignored in enumerate(self.is_truth_ignored.tolist()):
            if not is_ignored:
                yield self.truth_classes[box], None, covered_at[box], math.inf

    def _counted(self, min_score: float) -> Iterable[tuple[int, float, int, int]]:
        """The index, score, matched box and confused box of each prediction that counts."""
        if not self.predicted_classes:
            return ()
        [rows] = ((self.scores >= np.float32(min_score)) & ~self.is_ignored).nonzero()
        columns = (rows, self.scores[rows], self.matched[rows], self.confused[rows])
        return zip(*(column.tolist() for column in columns), strict=True)


def match_sample(
    sample: Sample,
    label_map: LabelMap | None = None,
    iou: float = 0.5,
    truth: Objects | None = None,
) -> Matching | None:
    """Match a record's predictions with its own truth, as `evaluate` does.

    Without predictions, every true box is missed. The result is None if the two cannot be compared:
    boxes are in pixels, or one side has only class ids and nothing says what they stand for.
    `truth` is the sample's `true_objects`, if the caller has them.
    """
    names = ClassNames(label_map or sample.label_map)
    for boxes in filter(None, (sample.truth, sample.predictions)):
        if first_in_pixels(boxes):
            return None
        names.learn(box_classes(boxes))
    truth = truth or true_objects(sample.truth, size_of(sample))
    if not sample.predictions:
        return Matching(with_class_names(truth, names), NO_OBJECTS, iou)
    predicted = predicted_objects(sample.predictions, size_of(sample))
    if truth.classes:
        firsts = truth.classes[0], predicted.classes[0]
        kinds = {None if key == NO_CLASS else type(key) for key in firsts}
        if len(kinds) > 1 and (None in kinds or not (names.label_map or names.pairs)):
            return None
    return Matching(with_class_names(truth, names), with_class_names(predicted, names), iou)


def overlaps(
    truth: Objects, predictions: Objects, rows: Array, iou: float
) -> Iterator[tuple[int, list[int]]]:
    """Each prediction in `rows` that reaches `iou` with true boxes, and those boxes, best first."""
    if not truth.classes:
        return
    step = max(_IOUS_PER_CHUNK // len(truth.classes), 1)
    for start in range(0, len(rows), step):
        chunk = rows[start : start + step]
        table = ious(predictions.xywh[chunk, None], truth.xywh, truth.is_crowd)
        positions, boxes = np.nonzero(table >= min(iou, 1 - 1e-10))
        # Of two equal overlaps, pycocotools takes the later box.
        order = np.lexsort((-boxes, -table[positions, boxes], positions))
        by_row: dict[int, list[int]] = {}
        for row, box in zip(chunk[positions[order]].tolist(), boxes[order].tolist(), strict=True):
            by_row.setdefault(row, []).append(box)
        yield from by_row.items()


class MatchTotals:
    """Adds up matchings at fixed score thresholds. Its size does not grow with the records.

    Args:
        names: Names the classes in the results, so it may still learn after `add`.
        thresholds: In ascending order. The default is 0, 0.01, ... 1.
    """

    def __init__(self, names: ClassNames, thresholds: Sequence[float] = _PERCENT_STEPS) -> None:
        self.thresholds = tuple(thresholds)
        self._names = names
        self._float32_thresholds: list[float] = np.array(thresholds, np.float32).tolist()
        # For each cell and threshold: its count minus its count at the previous threshold.
        self._changes: Counter[tuple[ClassKey | None, ClassKey | None, int]] = Counter()

    def add(self, matching: Matching) -> None:
        for truth, predicted, above, up_to in matching.cells(self.thresholds[0]):
            start = bisect_right(self._float32_thresholds, above)
            stop = bisect_right(self._float32_thresholds, up_to)
            if start < stop:
                self._changes[truth, predicted, start] += 1
                self._changes[truth, predicted, stop] -= 1

    def confusion(self, step: int = 0) -> dict[tuple[str | None, str | None], int]:
        """The counts by true and predicted class at `thresholds[step]`. None is the background."""
        cells: Counter[tuple[str | None, str | None]] = Counter()
        for (truth, predicted, start), change in self._changes.items():
            if start <= step:
                cells[self._name(truth), self._name(predicted)] += change
        return dict(+cells)

    def by_class(self, step: int = 0) -> dict[str, Counts]:
        """The counts of each class at `thresholds[step]`."""
        correct: Counter[str | None] = Counter()
        false: Counter[str | None] = Counter()
        missed: Counter[str | None] = Counter()
        for (truth, predicted), count in self.confusion(step).items():
            if truth == predicted:
                correct[truth] += count
            else:
                false[predicted] += count
                missed[truth] += count
        names = [name for name in correct + false + missed if name is not None]
        return {name: Counts(correct[name], false[name], missed[name]) for name in names}

    def curve(self) -> list[Counts]:
        """The counts of all classes together, at each threshold."""
        changes = np.zeros((len(self.thresholds) + 1, 3), np.int64)
        for (truth, predicted, start), change in self._changes.items():
            if truth == predicted:
                changes[start, 0] += change
            else:
                changes[start, 1] += 0 if predicted is None else change
                changes[start, 2] += 0 if truth is None else change
        return [Counts(*row) for row in changes.cumsum(axis=0)[:-1].tolist()]

    def _name(self, key: ClassKey | None) -> str | None:
        return None if key is None else self._names.name(key)
