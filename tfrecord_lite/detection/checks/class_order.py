"""Whether training would see the classes one after another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.checks.findings import NOTE, Finding, Subject
from tfrecord_lite.detection.classes import MAX_CLASSES, ClassKey, class_keys
from tfrecord_lite.detection.pipeline import PipelineInput
from tfrecord_lite.protos.pipeline_pb2 import InputReader

# If a random order would change class less often than this, long runs may be chance.
_MIN_EXPECTED_CHANGES = 10
# Records count as sorted below this fraction of the changes that a random order would have.
_SORTED_FRACTION = 0.25
# If a shuffle draws from this many runs per class at once, a class is seldom absent.
_RUNS_PER_CLASS = 4
_FEW_BOXES = 16


class ClassRuns:
    """Compares how often neighbouring records differ in their main class with a random order."""

    def __init__(self) -> None:
        self._records: Counter[ClassKey] = Counter()
        self._files = self._changes = 0
        self._first_path: str | None = None
        self._last: tuple[str | None, ClassKey] | None = None

    def add(self, subject: Subject, boxes: Boxes) -> None:
        classes = class_keys(boxes)
        if not classes or len(self._records) > MAX_CLASSES:
            return
        # Counting again for each box is faster for a few boxes, but quadratic.
        count = classes.count if len(classes) < _FEW_BOXES else Counter(classes).__getitem__
        main = max(classes, key=count)
        self._records[main] += 1
        if self._last is None or self._last[0] != subject.path:
            self._files += 1
            self._first_path = self._first_path or subject.path
        else:
            self._changes += self._last[1] != main
        self._last = subject.path, main

    def findings(self, configured: PipelineInput | None) -> Iterator[Finding]:
        total, classes = self._records.total(), len(self._records)
        chance = 1 - sum((count / total) ** 2 for count in self._records.values())
        expected = (total - self._files) * chance
        if expected < _MIN_EXPECTED_CHANGES or self._changes > _SORTED_FRACTION * expected:
            return
        run = total / (self._files + self._changes)
        problem = f"the {classes:,} classes are grouped in runs of about {run:,.0f} records"
        subject = Subject(self._first_path)
        # An empty message has the Object Detection API's defaults.
        settings = configured or InputReader()
        readers, buffer = settings.num_readers, settings.shuffle_buffer_size
        if not settings.shuffle:
            yield subject.finding("classes-unmixed", f"{problem}, and shuffle is false")
        elif not self._is_mixed_by(readers, buffer, run):
            how = f"num_readers {readers} and shuffle_buffer_size {buffer}"
            yield subject.finding("classes-unmixed", f"{problem}, which {how} do not mix")
        elif configured is None:
            problem += ", so training depends on shuffling them"
            yield subject.finding("classes-unmixed", problem, severity=NOTE)

    def _is_mixed_by(self, readers: int, buffer: int, run: float) -> bool:
        readers, classes = min(readers, self._files), len(self._records)
        if self._changes < self._files / 2:
            # Each file has one class, so each open file adds one run.
            runs_at_once = max(readers, buffer / run)
            return runs_at_once >= min(self._files, _RUNS_PER_CLASS * classes)
        # Sorted files reach each class at the same time, so only the buffer helps.
        return buffer >= min(classes * run * readers, self._records.total()) / 2
