"""Refusing predictions and truth whose scores would mislead, as when their classes differ."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from tfrecord_lite._wording import listed
from tfrecord_lite.detection.classes import MAX_CLASSES, NO_CLASS, ClassKey, ClassNames, box_classes
from tfrecord_lite.detection.metrics.inputs import EvaluationError, Image, RecordBoxes
from tfrecord_lite.detection.metrics.joining import check_boxes, join_pair
from tfrecord_lite.detection.metrics.matching import Matching, overlaps
from tfrecord_lite.detection.metrics.objects import Objects, classes_of, without_padding
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.errors import argument

# How many boxes have each pair of a true and a predicted class.
_Pairs: TypeAlias = Counter[tuple[ClassKey, ClassKey]]
_Overlaps: TypeAlias = Iterable[tuple[int, list[int]]]
_Warn: TypeAlias = Callable[[str], object]

# Models predict a few inverted boxes. More than this fraction means that they were stored wrongly.
_MAX_INVERTED_FRACTION = 0.25
_SAME_OBJECT_IOU = 0.5
# A confusion is consistent if this fraction of a class's boxes get one other class, which few other
# boxes get. That leaves out a weak model's habit of giving a rare class the name of a common one.
_CONSISTENT_FRACTION = 0.8
# How many boxes must be confused consistently for an error, and for a warning.
_MANY_BOXES, _MANY_FRACTION = 8, 0.2
_FEW_BOXES = 3
_MAX_EXAMPLES = 3


@dataclass
class _Side:
    """The stored classes of the true or the predicted boxes, and their counts."""

    name: str
    classes: set[ClassKey] = field(default_factory=set)
    boxes: int = 0
    inverted: int = 0
    first_inverted: RecordBoxes | None = None

    def add(self, record: RecordBoxes, objects: Objects) -> None:
        self.classes.update(objects.classes)
        self.boxes += len(objects.classes)
        if inverted := int((objects.xywh[:, 2:] < 0).any(axis=1).sum()):
            self.inverted += inverted
            self.first_inverted = self.first_inverted or record

    def check_inverted(self, warn: _Warn) -> None:
        if not self.inverted:
            return
        problem = (
            f"{self.inverted:,} of {self.boxes:,} {self.name} boxes have a negative width or "
            f"height, first in the image of {self.first_inverted}."
        )
        if self.inverted > max(_MAX_INVERTED_FRACTION * self.boxes, 1):
            raise EvaluationError(
                f"{problem} Records must hold two corners, and results files a corner and a size."
            )
        warn(f"{problem} They match no other box.")


class EvaluationChecks:
    """Takes one image at a time, and keeps only counts.

    `evaluate` uses `add` and `check`. The gallery uses `add_sample` and `refusal`.
    """

    def __init__(self, names: ClassNames, *, check_classes: bool = True) -> None:
        self._names, self._check_classes = names, check_classes
        self._true, self._predicted = _Side("true"), _Side("predicted")
        self._pairs: _Pairs = Counter()
        self._refused_sample = ""

    def add(self, image: Image, overlapping: _Overlaps | None = None) -> None:
        self._true.add(image.record, image.truth)
        self._predicted.add(image.record, without_padding(image.predictions))
        if self._check_classes and image.predictions.classes:
            self._pairs.update(_classes_on_same_boxes(image, overlapping))

    def check(self, warn: _Warn) -> None:
        """Raise `EvaluationError` if the images so far cannot be scored."""
        self._true.check_inverted(warn)
        self._predicted.check_inverted(warn)
        names, true, predicted = self._names, self._true.classes, self._predicted.classes
        if NO_CLASS in (both := true | predicted) and len(both) > 1:
            side = "true boxes" if NO_CLASS in true else "predictions"
            raise EvaluationError(
                f"some {side} have neither a class id nor a class text, while other boxes have a "
                "class. Store a class for every box."
            )
        if names.label_map:
            _warn_of_conflicts_with_label_map(names, warn)
        else:
            _check_pairs(names)
            _check_ids_have_names(true, predicted, names)
        if self._check_classes:
            _check_numbering(true, predicted, self._pairs, names, warn)

    def add_sample(self, sample: Sample, matching: Matching | None = None) -> None:
        """Add a record that holds both sides. It never raises, and its memory is bounded.

        `matching` is what `match_sample` gave for it, whose work is reused.
        """
        sizes = map(len, (self._names.pairs, self._true.classes, self._predicted.classes))
        if self._refused_sample or max(*sizes, len(self._pairs)) > MAX_CLASSES:
            return
        record = RecordBoxes.of(sample)
        for boxes in filter(None, (record.truth, record.predictions)):
            self._names.learn(box_classes(boxes))
        try:
            if matching is None:
                self.add(join_pair(record, record))
            else:
                check_boxes(record, record)
                # A matching has the classes as they are named, not as they were stored.
                truth = matching.truth._replace(classes=classes_of(record.truth))
                stored = classes_of(record.predictions) if record.predictions else ()
                predictions = matching.predictions._replace(classes=stored)
                self.add(Image(record, truth, predictions), matching.overlapping)
        except EvaluationError as error:
            self._refused_sample = str(error)

    def refusal(self) -> str:
        """Why `evaluate` would refuse the samples so far, or ""."""
        try:
            self.check(lambda warning: None)
        except EvaluationError as error:
            return self._refused_sample or str(error)
        return self._refused_sample


def _check_numbering(
    true: set[ClassKey], predicted: set[ClassKey], stored: _Pairs, names: ClassNames, warn: _Warn
) -> None:
    """Raise if the predicted classes seem numbered or named differently from the true ones."""
    # If no id was used, consistent confusions are only a warning.
    has_text = all(isinstance(key, str) for key in true | predicted)
    true, predicted = set(map(names.resolve, true)), set(map(names.resolve, predicted))
    pairs: _Pairs = Counter()
    for (truth, guess), count in stored.items():
        pairs[names.resolve(truth), names.resolve(guess)] += count
    unknown = sorted(key for key in predicted - true if isinstance(key, int))
    confusions = _consistent_confusions(pairs)
    # A single box is always consistent with itself, so the first of each class does not count.
    evidence = confusions.total() - len(confusions)
    are_many = evidence >= max(_MANY_BOXES, _MANY_FRACTION * pairs.total())
    are_all = evidence >= _FEW_BOXES and len(confusions) == len(pairs) > 1
    # A model may never have learned one class. Another numbering moves several, or to unknown ids.
    could_be_numbering = not has_text and (
        len(confusions) > 1 or any(guess in unknown for _, guess in confusions)
    )
    examples = ", ".join(
        f"{_shown(truth, names)} is predicted as {_shown(guess, names)} {count:,} times"
        for (truth, guess), count in confusions.most_common(_MAX_EXAMPLES)
        if count > 1
    )
    ids = listed(unknown, _MAX_EXAMPLES)
    if spellings := _two_spellings(true - predicted, predicted - true, names):
        cause = "the truth has {!r}, where the predictions have {!r}".format(*spellings)
    elif offset := _common_offset(pairs, names, unknown):
        direction = "higher" if offset > 0 else "lower"
        cause = f"the predicted ids are {abs(offset):,} {direction} than those of the true boxes"
    elif unknown and names.label_map:
        cause = f"the predictions have the ids {ids}, which the label map lacks"
    elif pairs and predicted == set(unknown):
        cause = f"the predictions have only the ids {ids}, which no true box has"
    elif could_be_numbering and (are_many or are_all):
        cause = examples
    else:
        if evidence >= _FEW_BOXES:
            warn(f"Some classes may be numbered or named differently: {examples}.")
        return
    raise EvaluationError(
        f"the classes are numbered or named differently in the predictions and the truth: {cause}. "
        f"If the true boxes have class text, give the model's own ids and their names with "
        f"{argument('label_map')}. Otherwise correct the predictions. If the model really is "
        f"this wrong, use {argument('check_classes', False)}."
    )


def _shown(key: ClassKey, names: ClassNames) -> str:
    label = names.id_of(key)
    if isinstance(key, int):
        return f"id {key}"
    return repr(key) if label is None else f"{key!r} (id {label})"


def _warn_of_conflicts_with_label_map(names: ClassNames, warn: _Warn) -> None:
    conflicts = [(label, text) for label, text in names.pairs if names.id_of(text) != label]
    if conflicts:
        label, text = conflicts[0]
        where = "not in" if names.id_of(text) is None else f"id {names.id_of(text)} in"
        more = f", and {len(conflicts) - 1:,} more differ" if len(conflicts) > 1 else ""
        warn(
            f"The class {text!r} is id {label} in the records, but {where} the label map{more}. "
            "Boxes are compared by their text, and the label map names those with only an id."
        )


def _check_pairs(names: ClassNames) -> None:
    for label, text in names.pairs:
        if (first := names.conflict(text, label)) is None:
            continue
        if first[1] == label:
            conflict = f"id {label} is both {first[0]!r} and {text!r}"
        else:
            conflict = f"{text!r} is both id {first[1]} and id {label}"
        raise EvaluationError(
            f"the classes are numbered differently in these records: {conflict}. Give the "
            f"model's label map with {argument('label_map')}, to compare the boxes by name."
        )


def _check_ids_have_names(true: set[ClassKey], predicted: set[ClassKey], names: ClassNames) -> None:
    kinds = [{type(names.resolve(key)) for key in keys} for keys in (true, predicted)]
    if not names.pairs and kinds in ([{str}, {int}], [{int}, {str}]):
        sides = ("truth", "predictions") if kinds[0] == {str} else ("predictions", "truth")
        raise EvaluationError(
            f"the classes are text in the {sides[0]} and ids in the {sides[1]}. Give the label "
            f"map that connects them with {argument('label_map')}."
        )


def _two_spellings(
    only_true: set[ClassKey], only_predicted: set[ClassKey], names: ClassNames
) -> tuple[str, str] | None:
    """A true and a predicted name with the same id, or the same letters and digits."""
    predicted = {_letters(name): name for name in only_predicted if isinstance(name, str)}
    labels = {text: label for label, text in names.pairs if names.id_of(text) is None}
    for name in sorted(key for key in only_true if isinstance(key, str)):
        same_id = names.resolve(labels[name]) if name in labels else None
        if isinstance(same_id, str) and same_id in only_predicted:
            return name, same_id
        if _letters(name) and _letters(name) in predicted:
            return name, predicted[_letters(name)]
    return None


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _classes_on_same_boxes(
    image: Image, overlapping: _Overlaps | None
) -> list[tuple[ClassKey, ClassKey]]:
    """Pair each true box's class with that of the highest-scoring prediction on it."""
    _, truth, predictions = image
    if overlapping is None:
        order = np.argsort(-predictions.scores, kind="stable")
        overlapping = overlaps(truth, predictions, order, _SAME_OBJECT_IOU)
    guesses: dict[int, ClassKey] = {}
    for row, boxes in overlapping:
        if (box := next((box for box in boxes if not truth.is_crowd[box]), None)) is not None:
            guesses.setdefault(box, predictions.classes[row])
    return [(truth.classes[box], guess) for box, guess in guesses.items()]


def _consistent_confusions(pairs: _Pairs) -> _Pairs:
    as_truth: Counter[ClassKey] = Counter()
    as_guess: Counter[ClassKey] = Counter()
    for (truth, guess), count in pairs.items():
        as_truth[truth] += count
        as_guess[guess] += count
    return Counter(
        {
            (truth, guess): count
            for (truth, guess), count in pairs.items()
            if truth != guess
            and count >= _CONSISTENT_FRACTION * max(as_truth[truth], as_guess[guess])
        }
    )


def _common_offset(pairs: _Pairs, names: ClassNames, unknown: Sequence[ClassKey]) -> int:
    """By how much most predicted ids differ from the true ones, as when one side starts at 0."""
    offsets: Counter[int] = Counter()
    for (truth, guess), count in pairs.items():
        true_id, guessed_id = names.id_of(truth), names.id_of(guess)
        if true_id is not None and guessed_id is not None:
            offsets[guessed_id - true_id] += count
    for offset, count in offsets.most_common(1):
        # A shifted numbering has an id beyond the truth's, and is seldom right by chance.
        if unknown and count > max(pairs.total() / 2, 4 * offsets[0], 1):
            return offset
    return 0
