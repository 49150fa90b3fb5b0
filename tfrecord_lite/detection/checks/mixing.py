"""Whether training would see the classes one after another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.checks.labels import MAX_CLASSES, classes_of
from tfrecord_lite.detection.findings import NOTE, Finding, Place

# With fewer changes of class to expect, long runs may be chance.
_LEAST_EXPECTED_CHANGES = 10
_SORTED_SHARE = 0.25
# With this many runs of each class in reach, a class is seldom absent.
_RUNS_A_CLASS = 4


class Shuffling(NamedTuple):
    """How a pipeline reads. The defaults are the Object Detection API's."""

    shuffle: bool = True
    readers: int = 64
    buffer: int = 2048


class ClassRuns:
    """Compares how often neighbouring records differ in their main class with a random order."""

    def __init__(self) -> None:
        self._records: Counter[int | str] = Counter()
        self._files = self._changes = 0
        self._first_path: str | None = None
        self._last: tuple[str | None, int | str] | None = None

    def add(self, place: Place, boxes: Boxes) -> None:
        classes = classes_of(boxes)
        if not classes or len(self._records) > MAX_CLASSES:
            return
        main = Counter(classes).most_common(1)[0][0]
        self._records[main] += 1
        if self._last is None or self._last[0] != place.path:
            self._files += 1
            self._first_path = self._first_path or place.path
        else:
            self._changes += self._last[1] != main
        self._last = place.path, main

    def findings(self, shuffling: Shuffling | None) -> Iterator[Finding]:
        total, classes = self._records.total(), len(self._records)
        chance = 1 - sum((count / total) ** 2 for count in self._records.values())
        expected = (total - self._files) * chance
        if expected < _LEAST_EXPECTED_CHANGES or self._changes > _SORTED_SHARE * expected:
            return
        run = total / (self._files + self._changes)
        problem = f"the {classes:,} classes are stored apart, in runs of about {run:,.0f} records"
        place = Place(self._first_path)
        settings = shuffling or Shuffling()
        if not settings.shuffle:
            yield place.finding("classes-unmixed", f"{problem}, and shuffle is false")
        elif not self._is_mixed_by(settings, run):
            how = f"num_readers {settings.readers} and shuffle_buffer_size {settings.buffer}"
            yield place.finding("classes-unmixed", f"{problem}, which {how} do not mix")
        elif shuffling is None:
            problem += ", so training depends on shuffling them"
            yield place.finding("classes-unmixed", problem, severity=NOTE)

    def _is_mixed_by(self, settings: Shuffling, run: float) -> bool:
        readers, classes = min(settings.readers, self._files), len(self._records)
        if self._changes < self._files / 2:
            # A class a file: every open file adds one.
            in_reach = max(readers, settings.buffer / run)
            return in_reach >= min(self._files, _RUNS_A_CLASS * classes)
        # Sorted files go through the classes in step, so only the buffer helps.
        return settings.buffer >= min(classes * run * readers, self._records.total()) / 2
