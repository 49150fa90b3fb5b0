"""What one key holds over many records. Schema inference and the table formats build on this."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.features.table import Column
from tfrecord_lite.features.text import TextCheck
from tfrecord_lite.features.values import ABSENT, BYTES, FLOAT, NO_KIND


class KeyProfile:
    """Totals over the columns of one key in one section. A range is `(lowest, highest)` or None.

    Attributes:
        records: How many records have the key.
        features: How many features there are of each kind, `NO_KIND` included.
        listed: The kinds of which some feature does not hold exactly one value.
        nonempty: The kinds of which some feature holds a value.
        filled: Those of `nonempty` that hold more than NaN and infinity.
        steps: For a feature list, the range of the number of steps per record.
        lengths: The range of the number of values per feature.
        range: The range of the finite numbers.
        not_finite: How many floats are NaN or infinite.
    """

    def __init__(self) -> None:
        self.records = 0
        self.features: Counter[int] = Counter()
        self.listed: set[int] = set()
        self.nonempty: set[int] = set()
        self.filled: set[int] = set()
        self.steps: tuple[int, int] | None = None
        self.lengths: tuple[int, int] | None = None
        self.range: tuple[float, float] | None = None
        self.not_finite = 0
        self._text = TextCheck()

    @property
    def kinds(self) -> list[int]:
        """The kinds that occur: those with values first, and of those the most common first."""
        kinds = self.features.keys() - {NO_KIND}
        return sorted(kinds, key=lambda kind: (kind not in self.filled, -self.features[kind], kind))

    @property
    def is_text(self) -> bool:
        """Whether the bytes values, taken together, are text."""
        return self._text.is_text

    def add(self, column: Column) -> None:
        is_present = column.is_present
        self.records += int(np.count_nonzero(is_present))
        if column.step_counts is not None:
            self.steps = widen(self.steps, column.step_counts[is_present])

        is_feature = column.kinds != ABSENT
        kinds, counts = column.kinds[is_feature], column.counts[is_feature]
        totals = enumerate(np.bincount(kinds).tolist())
        self.features.update({kind: total for kind, total in totals if total})
        self.listed.update(np.flatnonzero(np.bincount(kinds[counts != 1])).tolist())
        self.lengths = widen(self.lengths, counts)
        for kind, values in column.values.items():
            self._add_values(kind, values)

    def _add_values(self, kind: int, values: Array) -> None:
        self.nonempty.add(kind)
        if kind == FLOAT:
            finite = values[np.isfinite(values)]
            self.not_finite += len(values) - len(finite)
            values = finite
        if len(values):
            self.filled.add(kind)
        if kind == BYTES:
            self._text.add(values.tolist())
        else:
            self.range = widen(self.range, values)


def widen(known: tuple[Any, Any] | None, values: Array) -> tuple[Any, Any] | None:
    """The range that covers both `known` and `values`."""
    if not len(values):
        return known
    ends = [*(known or ()), values.min().item(), values.max().item()]
    return min(ends), max(ends)
