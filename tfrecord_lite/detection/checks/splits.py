"""Whether every split has every class."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from tfrecord_lite.detection.checks.findings import NOTE, Finding, Subject
from tfrecord_lite.detection.classes import MAX_CLASSES, ClassKey
from tfrecord_lite.storage.split_names import TRAIN


class SplitClasses:
    """Counts the classes in each split, to compare the splits at the end."""

    def __init__(self) -> None:
        self._counts: dict[str, Counter[ClassKey]] = defaultdict(Counter)
        self._first_path: dict[str, str | None] = {}

    def add(self, split: str, path: str | None, classes: Iterable[ClassKey]) -> None:
        """Count the classes of one record, which are names or labels."""
        counts = self._counts[split]
        self._first_path.setdefault(split, path)
        if len(counts) < MAX_CLASSES:
            counts.update(classes)

    def findings(self) -> Iterator[Finding]:
        # A split without any class, such as an unlabelled test set, lacks them on purpose.
        labelled = {split: counts for split, counts in self._counts.items() if counts}
        # Names cannot be compared with labels.
        if len({type(name) for counts in labelled.values() for name in counts}) > 1:
            return
        classes = dict.fromkeys(name for counts in labelled.values() for name in counts)
        for split, counts in labelled.items():
            # An evaluation split with fewer examples than there are classes cannot have them all.
            if split != TRAIN and counts.total() < len(classes):
                continue
            for name in (name for name in classes if name not in counts):
                other = max(labelled, key=lambda other: labelled[other][name])
                problem = (
                    f"the {split} split has no example of class {name!r}, but the {other} split "
                    f"has {labelled[other][name]:,}, so the class is never "
                    f"{'learnt' if split == TRAIN else 'scored there'}"
                )
                yield Subject(self._first_path[split]).finding(
                    "class-not-in-split", problem, severity=None if split == TRAIN else NOTE
                )
