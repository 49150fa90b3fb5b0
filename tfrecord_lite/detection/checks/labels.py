"""Checks of labels and class text, against the label map or else against each other."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.findings import WARNING, Finding, Place
from tfrecord_lite.detection.label_maps import LabelMap, items_of, nearest_name

# Data with a new class in every record must not fill the memory, or take a search each.
MAX_CLASSES = 100_000
_MAX_SEARCHES = 200
_MOST = 0.9


def classes_of(boxes: Boxes) -> list[Any]:
    """Text before labels, as in TensorFlow. Empty if there are neither."""
    return boxes.names or ([] if boxes.labels is None else boxes.labels.tolist())


def check_label_map(label_map: LabelMap, *, counts_from_zero: bool) -> Iterator[Finding]:
    place = Place(label_map.path)
    first: dict[tuple[str, Any], Any] = {}
    for item in items_of(label_map):
        name = item.name or item.display_name
        if not (item.id or counts_from_zero or "background" in (item.name, item.display_name)):
            problem = f"the label map gives {name!r} the id 0, or none, which TensorFlow refuses"
            yield place.finding("label-zero", problem)
        same_id = first.setdefault(("id", item.id), item)
        same_name = first.setdefault(("name", name), item)
        same_display = first.setdefault(("display", item.display_name or name), item)
        if same_name.id != item.id:
            problem = f"{name!r} has both id {same_name.id} and id {item.id}"
            yield place.finding("label-map-duplicate", problem)
        elif same_name is not item:
            problem = f"{name!r} is listed twice with id {item.id}"
            yield place.finding("label-map-duplicate", problem, severity=WARNING)
        elif same_id is not item:
            problem = f"id {item.id} is both {same_id.name or same_id.display_name!r} and {name!r}"
            yield place.finding("label-map-duplicate", problem)
        elif same_display is not item:
            problem = f"ids {same_display.id} and {item.id} both show as {label_map[item.id]!r}"
            yield place.finding("label-map-duplicate", problem, severity=WARNING)


class Labels:
    def __init__(self, label_map: LabelMap | None, num_classes: int | None) -> None:
        self._map = label_map
        self._num_classes = num_classes
        self._nearest = lru_cache(_MAX_SEARCHES)(partial(nearest_name, label_map or LabelMap({})))
        # TFDS numbers its classes from 0, and is right to.
        self.counts_from_zero = False
        self._used: set[int | None] = set()
        self._labels_without_text: set[int] = set()
        # How often a label lies so far from its text's id, and where it first does.
        self._shifts: Counter[int] = Counter()
        self._first_shift: dict[int, tuple[Place, int]] = {}
        self._first_pair: dict[int | str, tuple[int, str, Place]] = {}

    def add(self, place: Place, boxes: Boxes) -> Iterator[Finding]:
        nothing: list[Any] = [None] * len(boxes)
        labels = nothing if boxes.labels is None else boxes.labels.tolist()
        for box, (label, name) in enumerate(zip(labels, boxes.names or nothing, strict=True)):
            if self._map is None:
                problems = self._without_map(place, label, name)
            else:
                problems = self._with_map(self._map, label, name)
                self._count(self._map, place, box, label, name)
            for code, problem in problems:
                yield place.finding(code, problem, box=box)

    def add_image_classes(self, labels: list[int], names: list[str]) -> None:
        """A class of the whole picture is in use too."""
        if self._map is not None:
            self._used.update(self._map.keys() & [*labels, *map(self._map.id_of, names)])

    def add_predictions(self, place: Place, boxes: Boxes) -> Iterator[Finding]:
        if self._map is not None and boxes.labels is not None:
            # Models pad their output with boxes that have no score.
            labels = boxes.labels if boxes.scores is None else boxes.labels[boxes.scores > 0]
            if unknown := sorted(set(labels.tolist()).difference(self._map)):
                problem = f"the label map lacks the predicted label {unknown[0]}"
                problem += f" and {len(unknown) - 1} more" * (len(unknown) > 1)
                yield place.finding("label-unknown", problem, severity=WARNING)

    def _with_map(
        self, label_map: LabelMap, label: int | None, name: str | None
    ) -> Iterator[tuple[str, str]]:
        by_text = None if name is None else label_map.id_of(name)
        if name is not None and by_text is None:
            problem = f"the label map has no class {name[:100]!r}"
            may_search = self._nearest.cache_info().currsize < _MAX_SEARCHES
            if not name:
                problem = "its class text is empty, so TensorFlow picks a wrong class or none"
            elif may_search and (near := self._nearest(name)):
                problem += f". Did you mean {near!r}?"
            elif label in label_map and label is not None:
                problem += f". Its label, {label}, is {label_map[label]!r}"
            yield "text-unknown", problem
        of_text = "" if by_text is None else f". Its text, {name!r}, has id {by_text}"
        if (by_text if label is None else label) == 0 and not self.counts_from_zero:
            yield "label-zero", f"its label is 0, which selects no class{of_text}"
        elif label is not None and label not in label_map:
            yield "label-unknown", f"the label map has no id {label}{of_text}"
        elif label is not None and by_text not in (None, label):
            yield "label-text-mismatch", f"its label, {label}, is {label_map[label]!r}{of_text}"

    def _without_map(
        self, place: Place, label: int | None, name: str | None
    ) -> Iterator[tuple[str, str]]:
        if label is None:
            return
        if label == 0 and not self.counts_from_zero:
            yield "label-zero", "its label is 0, which selects no class"
        elif label < 0:
            yield "label-unknown", f"its label is {label}"
        elif self._num_classes is not None and label > self._num_classes:
            yield "num-classes", f"its label is {label}, but num_classes is {self._num_classes}"
        elif name:
            pair = (label, name[:100])
            earlier = self._first_pair.get(pair[1]) or self._first_pair.get(label)
            if earlier is None and len(self._first_pair) < 2 * MAX_CLASSES:
                self._first_pair[label] = self._first_pair[pair[1]] = (*pair, place)
            elif earlier and earlier[:2] != pair:
                there = f"{earlier[1]!r} has label {earlier[0]} in {earlier[2]}"
                yield "label-text-mismatch", f"{pair[1]!r} has label {label} here, but {there}"

    def _count(
        self, label_map: LabelMap, place: Place, box: int, label: int | None, name: str | None
    ) -> None:
        by_text = None if name is None else label_map.id_of(name)
        used = label if by_text is None else by_text
        if used is not None and used in label_map:
            self._used.add(used)
        if label is None:
            return
        if by_text is not None:
            shift = max(-2, min(label - by_text, 2))
            self._shifts[shift] += 1
            self._first_shift.setdefault(shift, (place, box))
        elif len(self._labels_without_text) < MAX_CLASSES:
            self._labels_without_text.add(label)
            if label not in label_map or label == 0:
                self._first_shift.setdefault(-1 if label < 1 else 1, (place, box))

    def off_by_one(self) -> Iterator[Finding]:
        ids = {label for label in self._map or () if label or self.counts_from_zero}
        labels, total = self._labels_without_text, self._shifts.total()
        for shift, side in ((-1, "below"), (1, "above")):
            if total > 1 and self._shifts[shift] >= _MOST * total:
                evidence = f"{self._shifts[shift]:,} of {total:,} are 1 {side} their text's id"
            elif not total and not labels <= ids and {label - shift for label in labels} <= ids:
                evidence = (
                    f"they run from {min(labels)} to {max(labels)}, and the label map's ids from "
                    f"{min(ids)} to {max(ids)}"
                )
            else:
                continue
            place, box = self._first_shift.get(shift, (Place(), None))
            problem = f"the labels seem to be off by one: {evidence}"
            yield place.finding("labels-off-by-one", problem, box=box)

    def unused(self) -> Iterator[Finding]:
        if self._map is not None:
            for label, name in self._map.items():
                if label not in self._used and (label or self.counts_from_zero):
                    problem = f"no box is of class {name!r} (id {label})"
                    yield Place(self._map.path).finding("class-unused", problem)
