"""Which kinds one key holds over many records. `describe` and the table formats use this."""

from __future__ import annotations

from collections import Counter

import numpy as np

from tfrecord_lite.features.stored_columns import Column
from tfrecord_lite.features.text import TextCheck
from tfrecord_lite.features.values import ABSENT, BYTES, FLOAT, NO_KIND


class KeyProfile:
    """Totals over the columns of one key in one section.

    Attributes:
        records: How many records have the key.
        features: How many features there are of each kind, `NO_KIND` included.
        listed: The kinds of which some feature does not hold exactly one value.
        nonempty: The kinds of which some feature holds a value.
        filled: Those of `nonempty` that hold more than NaN and infinity.
    """

    def __init__(self) -> None:
        self.records = 0
        self.features: Counter[int] = Counter()
        self.listed: set[int] = set()
        self.nonempty: set[int] = set()
        self.filled: set[int] = set()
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
        self.records += int(np.count_nonzero(column.is_present))
        is_feature = column.kinds != ABSENT
        kinds, counts = column.kinds[is_feature], column.counts[is_feature]
        totals = enumerate(np.bincount(kinds).tolist())
        self.features.update({kind: total for kind, total in totals if total})
        self.listed.update(np.flatnonzero(np.bincount(kinds[counts != 1])).tolist())
        for kind, values in column.values.items():
            self.nonempty.add(kind)
            if kind != FLOAT or np.isfinite(values).any():
                self.filled.add(kind)
            if kind == BYTES:
                self._text.add(values.tolist())
