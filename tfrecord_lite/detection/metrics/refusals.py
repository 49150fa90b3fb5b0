"""Refusing predictions and truth whose scores would mislead, as when their classes differ."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from tfrecord_lite._wording import listed
from tfrecord_lite.detection.classes import (
    MAX_CLASSES,
    NO_CLASS,
    ClassKey,
    ClassNames,
    box_classes,
    classes_of,
)
from tfrecord_lite.detection.metrics.coordinates import CoordinateCheck
from tfrecord_lite.detection.metrics.inputs import EvaluationError, Image, RecordBoxes
from tfrecord_lite.detection.metrics.joining import check_boxes, join_pair
from tfrecord_lite.detection.metrics.matching import Matching, overlaps
from tfrecord_lite.detection.metrics.objects import Objects, without_padding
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
# How many boxes must be confused consistently: in any way, and in a way that no model errs.
_MANY_BOXES, _MANY_FRACTION = 8, 0.2
_FEW_BOXES = 3
_MAX_EXAMPLES = 3
# Even a good model finds nothing in this fraction of the images, or in a few of a small set.
_EMPTY_FRACTION, _FEW_IMAGES = 0.1, 5
# So many absent images in a row were left out, if chance explains them less often than this.
_LONG_RUN, _MIN_CHANCE = 8, 1e-4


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
        if objects.classes and np.count_nonzero(is_negative := objects.xywh[:, 2:] < 0):
            self.inverted += int(is_negative.any(axis=1).sum())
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
        if self.name == "true":
            raise EvaluationError(
                f"{problem} No prediction can match them. Correct them, or drop them with "
                "`tfrecord-lite fix --drop-bad-boxes`."
            )
        warn(f"{problem} As in COCO, they match no true box.")


@dataclass
class _Coverage:
    """Which of the images with true boxes the predictions do not mention."""

    images_by_boxes: Counter[int] = field(default_factory=Counter)
    boxes_in_mentioned: int = 0
    absent: int = 0
    first_absent: RecordBoxes | None = None
    run: int = 0
    longest_run: int = 0
    has_empty_lists: bool = False

    def add(self, image: Image) -> None:
        self.has_empty_lists |= not (image.is_absent or image.predictions.classes)
        if not (boxes := image.truth.is_crowd.tolist().count(False)):
            return
        self.images_by_boxes[boxes] += 1
        self.run = self.run + 1 if image.is_absent else 0
        self.longest_run = max(self.longest_run, self.run)
        if image.is_absent:
            self.absent += 1
            self.first_absent = self.first_absent or image.record
        else:
            self.boxes_in_mentioned += boxes

    def check(self, boxes_found: int) -> None:
        """Raise unless the absent images can be those in which the model found nothing."""
        if not self.absent:
            return
        images, run = self.images_by_boxes.total(), self.longest_run
        miss_rate = 1 - boxes_found / max(self.boxes_in_mentioned, 1)
        expected = sum(count * miss_rate**boxes for boxes, count in self.images_by_boxes.items())
        few = max(_EMPTY_FRACTION * images, min(_FEW_IMAGES, images / 4), 1)
        chance_of_run = math.prod((self.absent - n) / (images - n) for n in range(run))
        if self.has_empty_lists:
            reason = "although other images without detections have an empty list"
        elif run >= _LONG_RUN and (images - self.absent + 1) * chance_of_run < _MIN_CHANCE:
            reason = f"and {run:,} of them follow each other"
        elif self.absent > expected + few:
            reason = f"although the model finds {1 - miss_rate:.0%} of the boxes in the others"
        else:
            return
        raise EvaluationError(
            "the model seems to have been run on a part of the data. The predictions do not "
            f"mention {self.absent:,} of {images:,} images with true boxes, such as "
            f"{self.first_absent}, {reason}. Run it on all the images, or score only the "
            f"mentioned ones with {argument('absent', 'skip')}. If it found nothing in the rest, "
            f"use {argument('absent', 'missed')}."
        )


class EvaluationChecks:
    """Takes one image at a time, and keeps counts and a bounded number of boxes.

    `evaluate` uses `add` and `check`. The gallery uses `add_sample` and `refusal`.
    """

    def __init__(self, names: ClassNames, *, check_classes: bool = True) -> None:
        self._names, self._check_classes = names, check_classes
        self._true, self._predicted = _Side("true"), _Side("predicted")
        self._pairs: _Pairs = Counter()
        self._coordinates, self._coverage = CoordinateCheck(), _Coverage()
        self._refused_sample = ""

    def add(self, image: Image, overlapping: _Overlaps | None = None) -> None:
        self._true.add(image.record, image.truth)
        predictions = without_padding(image.predictions)
        self._predicted.add(image.record, predictions)
        self._coverage.add(image)
        if image.predictions.classes:
            self._coordinates.add(image._replace(predictions=predictions))
            self._pairs.update(_classes_on_same_boxes(image, overlapping))

    def check(self, warn: _Warn) -> None:
        """Raise `EvaluationError` if the images so far cannot be scored."""
        self._true.check_inverted(warn)
        self._predicted.check_inverted(warn)
        if mistake := self._coordinates.mistake():
            raise EvaluationError(mistake)
        self._coverage.check(self._pairs.total())
        names, true, predicted = self._names, self._true.classes, self._predicted.classes
        if NO_CLASS in (both := true | predicted) and len(both) > 1:
            side = "true boxes" if NO_CLASS in true else "predictions"
            raise EvaluationError(
                f"some {side} have neither a class id nor a class text, while other boxes have a "
                "class. Store a class for every box."
            )
        if not names.label_map:
            _check_pairs(names)
            _check_ids_have_names(true, predicted, names)
        if self._check_classes:
            _check_numbering(true, predicted, self._pairs, names)

    def add_sample(self, sample: Sample, matching: Matching | None = None) -> None:
        """Add a record and its predictions, if any. It never raises, and its memory is bounded.

        `matching` is what `match_sample` gave for it, whose work is reused.
        """
        sizes = map(len, (self._names.pairs, self._true.classes, self._predicted.classes))
        if self._refused_sample or max(*sizes, len(self._pairs)) > MAX_CLASSES:
            return
        record = RecordBoxes.unnamed(sample)
        for boxes in filter(None, (record.truth, record.predictions)):
            self._names.learn(box_classes(boxes))
        try:
            if matching is None:
                self.add(join_pair(record, record))
            else:
                check_boxes(record, record)
                # A matching has the classes as they are named, not as they were stored.
                truth = matching.truth.with_classes(classes_of(record.truth))
                stored = classes_of(record.predictions) if record.predictions else ()
                predictions = matching.predictions.with_classes(stored)
                image = Image(record, truth, predictions, is_absent=record.predictions is None)
                self.add(image, matching.overlapping)
        except EvaluationError as error:
            self._refused_sample = str(error)

    def refusal(self) -> str:
        """Why `evaluate` would refuse the samples so far, or ""."""
        try:
            self.check(lambda warning: None)
        except EvaluationError as error:
            return self._refused_sample or str(error)
        return self._refused_sample


def no_truth_error(*, has_results: bool = False) -> EvaluationError:
    return EvaluationError(
        "there is no true box (image/object/bbox/* keys) to compare with. Give the records "
        f"that have them {'as the source' if has_results else 'with ' + argument('truth')}."
    )


def _check_numbering(
    true: set[ClassKey], predicted: set[ClassKey], stored: _Pairs, names: ClassNames
) -> None:
    """Raise if the predicted classes seem numbered or named differently from the true ones."""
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
    could_be_numbering = len(confusions) > 1 or any(guess in unknown for _, guess in confusions)
    moved = {truth for truth, _ in confusions}
    displacing = sum(count - 1 for (_, guess), count in confusions.items() if guess in moved)
    examples = ", ".join(
        f"{_shown(truth, names)} is predicted as {_shown(guess, names)} {count:,} times"
        for (truth, guess), count in confusions.most_common(_MAX_EXAMPLES)
        if count > 1
    )
    ids = listed(unknown, _MAX_EXAMPLES)
    renamed = _renamed(true - predicted, predicted - true, pairs, names)
    if spellings := _two_spellings(true - predicted, predicted - true, names):
        raise _two_names_error(*spellings, names)
    if offset := _common_offset(pairs, names, unknown):
        direction = "higher" if offset > 0 else "lower"
        cause = f"the predicted ids are {abs(offset):,} {direction} than those of the true boxes"
    elif unknown and names.label_map:
        cause = f"the predictions have the ids {ids}, which the label map lacks"
    elif pairs and predicted == set(unknown):
        cause = f"the predictions have only the ids {ids}, which no true box has"
    elif renamed and isinstance(renamed[0], str) and isinstance(renamed[1], str):
        raise _two_names_error(renamed[0], renamed[1], names)
    elif renamed:
        cause = f"{_shown(renamed[0], names)} is predicted as {_shown(renamed[1], names)}"
    elif could_be_numbering and (are_many or are_all or displacing >= _FEW_BOXES):
        cause = examples
    else:
        return
    raise EvaluationError(
        f"the classes are numbered or named differently in the predictions and the truth: {cause}. "
        f"If the true boxes have class text and the predictions only ids, give the model's own ids "
        f"and their names with {argument('label_map')}. Otherwise correct the predictions. If the "
        f"model really is this wrong, use {argument('check_classes', False)}."
    )


def _shown(key: ClassKey, names: ClassNames) -> str:
    label = names.id_of(key)
    if isinstance(key, int):
        return f"id {key}"
    return repr(key) if label is None else f"{key!r} (id {label})"


def _renamed(
    only_true: set[ClassKey], only_predicted: set[ClassKey], pairs: _Pairs, names: ClassNames
) -> tuple[ClassKey, ClassKey] | None:
    """A class that is never predicted, and one that is never true, which share most boxes."""
    for pair, count in _consistent_confusions(pairs, 0.5).most_common():
        # A label map that lists both says that they are two classes.
        are_two = names.label_map and all(names.id_of(key) in names.label_map for key in pair)
        is_one_sided = pair[0] in only_true and pair[1] in only_predicted
        if count >= _FEW_BOXES and is_one_sided and not are_two:
            return pair
    return None


def _two_names_error(true: str, predicted: str, names: ClassNames) -> EvaluationError:
    label = next((each for each in map(names.id_of, (predicted, true)) if each is not None), 1)
    name, display_name = (json.dumps(each, ensure_ascii=False) for each in (true, predicted))
    return EvaluationError(
        f"a class has two names: the truth has {true!r}, where the predictions have {predicted!r}. "
        f"Give {argument('label_map')} a label map in which one item has both: "
        f"item {{ id: {label} name: {name} display_name: {display_name} }}. If they are two "
        f"classes, use {argument('check_classes', False)}."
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
    _, truth, predictions, _ = image
    if overlapping is None:
        order = np.argsort(-predictions.scores, kind="stable")
        overlapping = overlaps(truth, predictions, order, _SAME_OBJECT_IOU)
    guesses: dict[int, ClassKey] = {}
    is_crowd = truth.is_crowd.tolist()
    for row, boxes in overlapping:
        for box in boxes:
            if not is_crowd[box]:
                guesses.setdefault(box, predictions.classes[row])
                break
    return [(truth.classes[box], guess) for box, guess in guesses.items()]


def _consistent_confusions(pairs: _Pairs, fraction: float = _CONSISTENT_FRACTION) -> _Pairs:
    as_truth: Counter[ClassKey] = Counter()
    as_guess: Counter[ClassKey] = Counter()
    for (truth, guess), count in pairs.items():
        as_truth[truth] += count
        as_guess[guess] += count
    return Counter(
        {
            (truth, guess): count
            for (truth, guess), count in pairs.items()
            if truth != guess and count >= fraction * max(as_truth[truth], as_guess[guess])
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
