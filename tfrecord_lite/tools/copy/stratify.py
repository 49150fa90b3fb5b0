"""Stratified splits: each split gets its fraction of the records with each value of a key.

A record may have several values, as an image has the classes of its boxes, so the fractions cannot
always be exact. This is iterative stratification (Sechidis, Tsoumakas and Vlahavas, 2011): the
rarest value is divided first, while there is still most freedom. Records with the same set of
values form a group, and only the number that each split takes from each group is decided.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite._wording import listed
from tfrecord_lite.datasets.order.random import SplitMix64
from tfrecord_lite.datasets.splits import Splits, warn_of_empty_splits
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.tools.copy.key_values import NamedKey, values_of_records

MAX_VALUES = 1_000_000
_MAX_VALUE_BYTES = 1024
_SHOWN_VALUES = 5
# The value of a record that has none, so that those records are divided in proportion too.
_NO_VALUE = None
_ZERO_AND_ONE = {0, 1, "0.0", "1.0"}


class Strata:
    """The values that each record has for one key. `observe` all the records, then `assign`.

    If all are vectors of zeros and ones, of one length, the values are the positions of the ones.
    """

    def __init__(self, key: NamedKey) -> None:
        self._key = key
        # Values and groups are numbered in the order in which they first occur.
        self._values: dict[Any, int] = {}
        self._groups: dict[tuple[int, ...], int] = {}
        self._group_of_record = array("q")
        # The same records by the positions of their ones, for as long as they are such vectors.
        self._by_position: Strata | None = None
        self._width = 0

    def observe(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Note the values of the blocks as they pass."""
        for block in blocks:
            for values in values_of_records(self._key.read(block)):
                self._add_positions(values)
                self._add_record(values)
            yield block

    def checked(self) -> Strata:
        """The strata to divide by, once all records are observed. Refuses a key without classes."""
        self._key.refuse_if_missing()
        if self._by_position:
            return self._by_position.checked()
        total = len(self._group_of_record)
        is_vector = all(isinstance(value, str) or value in (0, 1) for value in self._values)
        if is_vector and len(self._groups) == 1 and len(self._values) > 1 and total > 1:
            raise ValueError(
                f"cannot stratify by {self._key.name!r}: every record has the same set of values, "
                "as smoothed one-hot labels do. Choose a key that holds classes."
            )
        return self

    def numbered_values(self) -> Iterator[tuple[int, ...]]:
        """For each record, the numbers of its distinct values."""
        return map([*self._groups].__getitem__, self._group_of_record)

    def assign(self, splits: Splits, seed: int, total: int) -> Array:
        """Like `assign_splits`, for the `total` records that were observed."""
        if (strata := self.checked()) is not self:
            return strata.assign(splits, seed, total)
        groups = np.frombuffer(self._group_of_record, np.int64)
        sizes = np.bincount(groups, minlength=len(self._groups))
        random = SplitMix64("stratify", seed)
        plan = _Plan([*self._groups], sizes.tolist(), [*map(float, splits.values())], random)
        counts = plan.counts()
        # In a random order within each group, the first records go to the first split, and so on.
        order = random.permutation(total)
        order = order[np.argsort(groups[order], kind="stable")]
        numbers = np.empty(total, np.uint8)
        split_of_count = np.tile(np.arange(len(splits), dtype=np.uint8), len(sizes))
        numbers[order] = np.repeat(split_of_count, counts.ravel())
        warn_of_empty_splits(splits, counts.sum(axis=0).tolist())
        self.warn_of_absent_values(splits, plan.assigned, "records")
        return numbers

    def _add_positions(self, values: list[Any]) -> None:
        if values and not self._width:
            self._width = len(values)
            self._by_position = Strata(self._key)
            for _ in self._group_of_record:
                self._by_position._add_record([])
        if not self._by_position:
            return
        if not values or (len(values) == self._width > 1 and _ZERO_AND_ONE.issuperset(values)):
            self._by_position._add_record([n for n, v in enumerate(values) if v in (1, "1.0")])
        else:
            self._by_position = None

    def _add_record(self, values: list[Any]) -> None:
        group = tuple(sorted({self._number_of(value) for value in values or [_NO_VALUE]}))
        self._group_of_record.append(self._groups.setdefault(group, len(self._groups)))

    def _number_of(self, value: Any) -> int:
        if value not in self._values:
            is_long = isinstance(value, bytes) and len(value) > _MAX_VALUE_BYTES
            if is_long or len(self._values) >= MAX_VALUES:
                raise ValueError(
                    f"cannot stratify by {self._key.name!r}: the limit is {MAX_VALUES:,} "
                    f"different values, of {_MAX_VALUE_BYTES:,} bytes each. Choose a key that "
                    "holds classes."
                )
            self._values[value] = len(self._values)
        return self._values[value]

    def warn_of_absent_values(self, splits: Splits, assigned: list[list[int]], units: str) -> None:
        values = {value: n for value, n in self._values.items() if value is not _NO_VALUE}
        for split, name in enumerate(splits):
            if absent := [value for value, number in values.items() if not assigned[number][split]]:
                shown = listed(map(_as_text, absent), _SHOWN_VALUES)
                warn_caller(
                    f"The split {name!r} lacks {len(absent):,} of the {len(values):,} values of "
                    f"{self._key.name!r}, because too few {units} have them: {shown}"
                )


def _as_text(value: Any) -> str:
    return repr(value.decode("utf-8", "replace")) if isinstance(value, bytes) else str(value)


class _Plan:
    """Decides how many records of each group go to each split.

    Attributes:
        assigned: For each value and split, how many records with that value the split has so far.
    """

    def __init__(
        self,
        groups: list[tuple[int, ...]],
        sizes: list[int],
        fractions: list[float],
        random: SplitMix64,
    ) -> None:
        self._groups, self._sizes, self._fractions = groups, sizes, fractions
        self._splits, self._records = range(len(fractions)), sum(sizes)
        value_count = max((group[-1] + 1 for group in groups), default=0)
        self._totals = [0] * value_count
        self._groups_with: list[list[int]] = [[] for _ in range(value_count)]
        for number in random.permutation(len(groups)).tolist():
            for value in groups[number]:
                self._totals[value] += sizes[number]
                self._groups_with[value].append(number)
        self._order = sorted(random.permutation(value_count).tolist(), key=self._totals.__getitem__)
        self.assigned = [[0] * len(fractions) for _ in range(value_count)]
        self._counts = [[0] * len(fractions) for _ in groups]
        # How many more records each split needs to reach its size.
        self._room = [round(fraction * self._records, 6) for fraction in fractions]

    def counts(self) -> Array:
        """An array `[groups, splits]`."""
        for value in self._order:
            for group in self._groups_with[value]:
                if not any(self._counts[group]):
                    self._divide(group, value)
        return np.array(self._counts, np.int64).reshape(-1, len(self._splits))

    def _divide(self, group: int, value: int) -> None:
        """Assign most of a group in proportion to what `value` lacks, and the rest one by one."""
        size = self._sizes[group]
        if (bulk := size - len(self._splits)) > 0:
            lacking = [max(self._lacking(value, split), 0) for split in self._splits]
            for split in self._splits:
                self._take(group, split, int(bulk * lacking[split] / sum(lacking)))
        for _ in range(size - sum(self._counts[group])):
            priority = partial(self._priority, group, value, self._owed_splits(value))
            self._take(group, max(self._splits, key=priority), 1)

    def _priority(self, group: int, value: int, owed: set[int], split: int) -> tuple[float, ...]:
        """How much a split needs a record of this group. The first entries count most."""
        values, fraction = self._groups[group], self._fractions[split]
        has_room = self._room[split] > 0
        last_chances = sum(self._is_last_chance(each, split) for each in values) if has_room else 0
        lacking = self._lacking(value, split)
        if last_chances:
            return last_chances, lacking
        # The fraction of its target that the split still lacks, for its size and the other values.
        needs = [self._room[split] / (fraction * self._records)]
        needs += [
            self._lacking(other, split) / (fraction * self._totals[other])
            for other in values
            if other != value
        ]
        return 0, lacking > 0, split in owed, sum(needs)

    def _is_last_chance(self, value: int, split: int) -> bool:
        """Whether the split has no record with this value, and hardly enough are left."""
        assigned = self.assigned[value]
        return not assigned[split] and self._totals[value] - sum(assigned) <= assigned.count(0)

    def _owed_splits(self, value: int) -> set[int]:
        """The splits that need all the remaining records to reach their targets, rounded down."""
        owed = [max(int(self._lacking(value, each)), 0) for each in self._splits]
        remaining = self._totals[value] - sum(self.assigned[value])
        return {split for split in self._splits if owed[split]} if sum(owed) >= remaining else set()

    def _lacking(self, value: int, split: int) -> float:
        return round(self._fractions[split] * self._totals[value] - self.assigned[value][split], 6)

    def _take(self, group: int, split: int, count: int) -> None:
        self._counts[group][split] += count
        self._room[split] -= count
        for value in self._groups[group]:
            self.assigned[value][split] += count
