"""Checks of labels and class text, against the label map or else against each other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from tfrecord_lite._wording import and_more, shortened
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.checks.findings import WARNING, Finding, Subject
from tfrecord_lite.detection.classes import (
    MAX_CLASSES,
    ClassNames,
    StoredClass,
    box_classes,
    class_id,
)
from tfrecord_lite.detection.label_maps import LabelMap

# A new class in every record must not cost a search for the nearest name.
_MAX_SEARCHES = 200
# The fraction of labels that must be off by one in the same direction.
_MIN_SHIFTED_FRACTION = 0.9


def check_label_map(label_map: LabelMap, *, counts_from_zero: bool) -> Iterator[Finding]:
    items = label_map._items()

    def finding(code: str, problem: str, *numbers: int, severity: str | None = None) -> Finding:
        lines = sorted({line for each in numbers if (line := label_map._line_of_item(each))})
        if lines:
            problem += f" ({'lines' if lines[1:] else 'line'} {' and '.join(map(str, lines))})"
        return Subject(label_map.path).finding(code, problem, severity=severity)

    first: dict[tuple[str, object], int] = {}
    for number, item in enumerate(items):
        name = item.name or item.display_name
        # TensorFlow accepts only this spelling, so `is_background` would let too much pass.
        if not (item.id or counts_from_zero or "background" in (item.name, item.display_name)):
            problem = f"the label map gives {name!r} the id 0, or none, which TensorFlow refuses"
            yield finding("label-zero", problem, number)
        same_id = first.setdefault(("id", item.id), number)
        same_name = first.setdefault(("name", name), number)
        same_display = first.setdefault(("display", item.display_name or name), number)
        if items[same_name].id != item.id:
            problem = f"{name!r} has both id {items[same_name].id} and id {item.id}"
            yield finding("label-map-duplicate", problem, same_name, number)
        elif same_name != number:
            problem = f"{name!r} is listed twice with id {item.id}"
            yield finding("label-map-duplicate", problem, same_name, number, severity=WARNING)
        elif same_id != number:
            other = items[same_id].name or items[same_id].display_name
            problem = f"id {item.id} is both {other!r} and {name!r}"
            yield finding("label-map-duplicate", problem, same_id, number)
        elif same_display != number:
            ids = f"ids {items[same_display].id} and {item.id}"
            problem = f"{ids} are both displayed as {label_map[item.id]!r}"
            yield finding("label-map-duplicate", problem, same_display, number, severity=WARNING)


class Labels:
    """Checks each box's class, and counts what `off_by_one` and `unused` need."""

    def __init__(self, label_map: LabelMap | None, num_classes: int | None) -> None:
        self._map = label_map
        self._num_classes = num_classes
        self._nearest: dict[str, str | None] = {}
        # True for TFDS, where classes are meant to be numbered from 0.
        self.counts_from_zero = False
        self._used: set[int | None] = set()
        self._labels_without_text: set[int] = set()
        # By the difference between a label and its text's id: its count, and its first box.
        self._shifts: Counter[int] = Counter()
        self._first_shift: dict[int, tuple[Subject, int]] = {}
        # Each label, text and `counts_from_zero` that agreed with the label map.
        self._valid: set[tuple[int | None, str | None, bool]] = set()
        # Without a label map: the classes that agree with each other, and where each first was.
        self._names = ClassNames()
        self._first_seen: dict[StoredClass, Subject] = {}

    def add(self, subject: Subject, boxes: Boxes) -> Iterator[Finding]:
        # An empty text is a mistake, but a record may have no texts at all.
        has_texts = bool(boxes.names)
        for box, (text, label) in enumerate(box_classes(boxes)):
            name = text if has_texts else None
            if self._map is None:
                if mistake := self._without_map(subject, label, name):
                    yield subject.finding(*mistake, box=box)
            elif (label, name, self.counts_from_zero) not in self._valid:
                by_text = None if name is None else self._map.id_of(name)
                mistakes = [*self._with_map(self._map, label, name, by_text)]
                for code, problem, options in mistakes:
                    yield subject.finding(code, problem, box=box, fix_options=options)
                if not mistakes:
                    self._valid.add((label, name, self.counts_from_zero))
                self._used.add(class_id(text, label, self._map))
                if label is not None:
                    self._count_shift(self._map, label, by_text, (subject, box))
            elif label is not None and name is not None:
                self._shifts[0] += 1

    def add_image_classes(self, labels: list[int], names: list[str]) -> None:
        """A class of the whole image counts as used too."""
        if self._map is not None and (labels or names):
            self._used.update(self._map.keys() & [*labels, *map(self._map.id_of, names)])

    def add_predictions(self, subject: Subject, boxes: Boxes) -> Iterator[Finding]:
        if self._map is not None and boxes.labels is not None:
            # Models pad their output with boxes whose score is 0.
            labels = boxes.labels if boxes.scores is None else boxes.labels[boxes.scores > 0]
            if unknown := sorted(set(labels.tolist()).difference(self._map)):
                more = and_more(len(unknown) - 1)
                problem = f"the label map lacks the predicted label {unknown[0]}{more}"
                yield subject.finding("label-unknown", problem, severity=WARNING)

    def _with_map(
        self, label_map: LabelMap, label: int | None, name: str | None, by_text: int | None
    ) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Each mistake's code, problem and options for `fix`. `by_text` is the id of `name`."""
        if name is not None and by_text is None:
            problem, options = f"the label map has no class {shortened(name, 100)}", {}
            if not name:
                problem = "its class text is empty, so TensorFlow picks a wrong class or none"
            elif near := self._nearest_name(label_map, name):
                problem += f". Did you mean {near!r}?"
                options = {"rename": {name: near}}
            elif label is not None and label in label_map:
                problem += f". Its label, {label}, is {label_map[label]!r}"
            yield "text-unknown", problem, options
        of_text = "" if by_text is None else f". Its text, {name!r}, has id {by_text}"
        is_valid_id = by_text is not None and (by_text > 0 or self.counts_from_zero)
        relabel = {"relabel": True} if is_valid_id else {}
        if (by_text if label is None else label) == 0 and not self.counts_from_zero:
            yield "label-zero", f"its label is 0, which selects no class{of_text}", relabel
        elif label is not None and label not in label_map:
            yield "label-unknown", f"the label map has no id {label}{of_text}", relabel
        elif label is not None and by_text not in (None, label):
            problem = f"its label, {label}, is {label_map[label]!r}{of_text}"
            yield "label-text-mismatch", problem, relabel

    def _nearest_name(self, label_map: LabelMap, name: str) -> str | None:
        if name not in self._nearest and len(self._nearest) < _MAX_SEARCHES:
            self._nearest[name] = label_map._nearest_name(name)
        return self._nearest.get(name)

    def _without_map(
        self, subject: Subject, label: int | None, name: str | None
    ) -> tuple[str, str] | None:
        if label is None:
            return None
        if label == 0 and not self.counts_from_zero:
            return "label-zero", "its label is 0, which selects no class"
        if label < 0:
            return "label-unknown", f"its label is {label}"
        if self._num_classes is not None and label > self._num_classes:
            return "num-classes", f"its label is {label}, but num_classes is {self._num_classes}"
        if name and (text := name[:100], label) not in self._first_seen:
            if earlier := self._names.conflict(text, label):
                there = f"{earlier[0]!r} has label {earlier[1]} in {self._first_seen[earlier]}"
                return "label-text-mismatch", f"{text!r} has label {label} here, but {there}"
            if len(self._first_seen) < MAX_CLASSES:
                self._names.learn([(text, label)])
                self._first_seen[text, label] = subject
        return None

    def _count_shift(
        self, label_map: LabelMap, label: int, by_text: int | None, place: tuple[Subject, int]
    ) -> None:
        if by_text is not None:
            shift = max(-2, min(label - by_text, 2))
            self._shifts[shift] += 1
            self._first_shift.setdefault(shift, place)
        elif len(self._labels_without_text) < MAX_CLASSES:
            self._labels_without_text.add(label)
            if label not in label_map or label == 0:
                self._first_shift.setdefault(-1 if label < 1 else 1, place)

    def off_by_one(self) -> Iterator[Finding]:
        ids = {label for label in self._map or () if label or self.counts_from_zero}
        labels, total = self._labels_without_text, self._shifts.total()
        for shift, side in ((-1, "below"), (1, "above")):
            if total > 1 and self._shifts[shift] >= _MIN_SHIFTED_FRACTION * total:
                evidence = f"{self._shifts[shift]:,} of {total:,} are 1 {side} their text's id"
            elif not total and not labels <= ids and {label - shift for label in labels} <= ids:
                evidence = (
                    f"they run from {min(labels)} to {max(labels)}, and the label map's ids from "
                    f"{min(ids)} to {max(ids)}"
                )
            else:
                continue
            subject, box = self._first_shift.get(shift, (Subject(), None))
            problem = f"the labels seem to be off by one: {evidence}"
            options = {"relabel": True} if total else {}
            yield subject.finding("labels-off-by-one", problem, box=box, fix_options=options)

    def unused(self) -> Iterator[Finding]:
        if self._map is not None:
            for label, name in self._map.items():
                if label not in self._used and (label or self.counts_from_zero):
                    problem = f"no box is of class {name!r} (id {label})"
                    yield Subject(self._map.path).finding("class-unused", problem)
