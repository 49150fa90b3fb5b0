"""What is known about one key, and the spec that follows from it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrecord_lite.datasets.description.holdings import Holdings
from tfrecord_lite.features import specs
from tfrecord_lite.features.table import Column, Table
from tfrecord_lite.features.values import ABSENT, BYTES, FLOAT, INT, NO_KIND
from tfrecord_lite.framing.spans import Array, offsets_of

# One value an object: a sample with a single object a picture says nothing of the rest.
_PER_OBJECT = ("image/object/", "image/detection/", "objects/")


class Profile:
    """Ranges are `[lowest, highest]`, or empty. For a feature list, `lengths` is of its steps."""

    def __init__(self, key: str, is_list: bool) -> None:
        self.key = key
        self.is_list = is_list
        self.present = 0
        self.without_kind = 0
        self.kinds: set[int] = set()
        self.filled_kinds: set[int] = set()
        self.steps: list[int] = []
        self.lengths: list[int] = []
        self.range: list[Any] = []
        self.not_finite = 0
        self.holdings = Holdings()

    def add(self, table: Table) -> None:
        if self.is_list:
            is_present, step_counts, column = table.lists[self.key]
            self.steps = _widened(self.steps, step_counts[is_present])
            counts = np.diff(offsets_of(column.counts)[offsets_of(step_counts)])
        else:
            column = table.context[self.key]
            is_present, counts = column.kinds != ABSENT, column.counts
        self.present += int(is_present.sum())
        self._add_features(column)
        if column.kind == BYTES:
            self.holdings.add(column.values.tolist(), counts, table)

    def _add_features(self, column: Column) -> None:
        self.without_kind += int((column.kinds == NO_KIND).sum())
        self.kinds |= set(np.flatnonzero(np.bincount(column.kinds)).tolist()) - {ABSENT, NO_KIND}
        self.lengths = _widened(self.lengths, column.counts[column.kinds != ABSENT])
        if len(column.values):
            self.filled_kinds.add(column.kind)
        if column.kind == FLOAT:
            finite = column.values[np.isfinite(column.values)]
            self.not_finite += len(column.values) - len(finite)
            self.range = _widened(self.range, finite)
        elif column.kind == INT:
            self.range = _widened(self.range, column.values)

    def spec(self, records: int) -> Any:
        """The tightest spec that reads the key in all `records`; None if it has two kinds."""
        if len(self.filled_kinds) > 1:
            return None
        kind = min(self.filled_kinds or self.kinds or {BYTES})
        element: Any = {INT: int, FLOAT: float}.get(kind) or self.holdings.summary()[1]
        shortest, longest = self.lengths or (0, 0)
        if self.present < records and not self.is_list:
            shortest = 0
        spec: Any
        if self.key.startswith(_PER_OBJECT) or longest == 0 or (shortest < longest > 1):
            spec = specs.VarLen(element)
        elif longest == 1:
            spec = element if shortest else element | None
        else:
            spec = specs.FixedLen(element, (longest,))
        return specs.Steps(spec) if self.is_list else spec


def _widened(known: list[Any], values: Array) -> list[Any]:
    if not len(values):
        return known
    both = [*known, values.min().item(), values.max().item()]
    return [min(both), max(both)]
