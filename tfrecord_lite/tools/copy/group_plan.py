"""Dividing whole groups of records among splits, as near to their fractions as can be found.

The best division is a bin-packing problem, too slow to solve in general. So the groups are first
assigned one by one. Then, many times, a few of them are reassigned in the best of all possible
ways. With few groups and up to three splits, that tries every division.
"""

from __future__ import annotations

from itertools import chain

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.datasets.order.random import SplitMix64

# A group's content is how many of its records have each stratified value. They all have this one.
SIZE = -1

_ROUNDS = 300
# How many groups one round reassigns, by the number of splits that it covers.
_ROUND_GROUPS = {1: 1, 2: 12, 3: 10}
# The most pairs of a subset of groups and a value that one round examines.
_ROUND_CELLS = 2**17
# How much more an error in a split's size counts than one in a stratified value.
_SIZE_WEIGHT = 10
# Costs are added as integers, so that a seed gives the same splits on every platform.
_COST_SCALE = 2**16
_EMPTY_SPLIT_COST = 2**60


class GroupPlan:
    """Decides each group's split. There must be at least as many groups as splits.

    Attributes:
        assigned: For each value and split, how many records with that value the split has so far.
    """

    def __init__(
        self, contents: list[dict[int, int]], fractions: list[float], random: SplitMix64
    ) -> None:
        self._contents, self._fractions, self._random = contents, fractions, random
        # Values are numbered from 0, so `SIZE` indexes an extra entry at the end.
        self._totals = [0] * (max(map(max, contents)) + 2)
        for content in contents:
            for value, count in content.items():
                self._totals[value] += count
        self.assigned = [[0] * len(fractions) for _ in self._totals]
        self._sizes = [fraction * self._totals[SIZE] for fraction in fractions]
        self._split_of = np.zeros(len(contents), np.uint8)

    def splits_of_groups(self) -> Array:
        self._assign_one_by_one()
        for number in range(_ROUNDS):
            errors = np.subtract(self.assigned[SIZE], self._sizes)
            if len(self._totals) == 1 and np.abs(errors).max() <= 0.5:
                break
            splits = self._random.permutation(len(self._fractions))[:3].tolist()
            if number % 3 and np.ptp(errors) > 1:
                splits = [int(errors.argmin()), int(errors.argmax())]
            groups = self._some_groups(splits)
            self._reassign(groups, splits)
            if len(groups) == len(self._contents):
                break
        return self._split_of

    def _assign_one_by_one(self) -> None:
        """Groups too large for some split go first, and then those with the rarest values."""
        smallest, splits = min(self._sizes), range(len(self._fractions))

        def urgency(group: int) -> tuple[int, int]:
            content = self._contents[group]
            rarity = min(map(self._totals.__getitem__, content))
            return -content[SIZE] if content[SIZE] > smallest else 0, rarity

        order = sorted(self._random.permutation(len(self._contents)).tolist(), key=urgency)
        sizes = self.assigned[SIZE]
        for done, group in enumerate(order):
            is_last_chance = len(order) - done <= sizes.count(0)
            candidates = [split for split in splits if not (is_last_chance and sizes[split])]
            self._add(group, max((self._need(group, split), split) for split in candidates)[1], 1)

    def _need(self, group: int, split: int) -> tuple[float, float]:
        """By how much the group would overfill the split, and how much of its values that lacks."""
        content, lacking = self._contents[group], 0.0
        for value, count in content.items():
            total = self._totals[value]
            filled = self.assigned[value][split] / (self._fractions[split] * total)
            lacking += (1 - filled) * count / total
        return min(self._sizes[split] - self.assigned[SIZE][split] - content[SIZE], 0), lacking

    def _some_groups(self, splits: list[int]) -> list[int]:
        """A random choice, with about as many groups from a small split as from a large one."""
        count = _ROUND_GROUPS[len(splits)]
        members = [np.flatnonzero(self._split_of == split) for split in splits]
        if sum(map(len, members)) > count:
            drawn = [each[self._random.take(count) % np.uint64(len(each))] for each in members]
            groups = [*dict.fromkeys(np.stack(drawn, axis=1).ravel().tolist())][:count]
        else:
            groups = np.concatenate(members).tolist()
        while len(groups) > 2 and len(self._values_in(groups)) << len(groups) > _ROUND_CELLS:
            groups.pop()
        return groups

    def _values_in(self, groups: list[int]) -> list[int]:
        """`SIZE` is the first."""
        return sorted({*chain.from_iterable(self._contents[group] for group in groups)})

    def _reassign(self, groups: list[int], splits: list[int]) -> None:
        """Take the best way to divide `groups` among `splits`. The present way wins a tie."""
        values = self._values_in(groups)
        # What each subset of the groups holds. Bit n of a subset's number stands for group n.
        subsets = np.zeros((1, len(values)), np.int64)
        # For each way, the subset that each split gets.
        ways = np.zeros((1, len(splits)), np.int64)
        choices = np.eye(len(splits), dtype=np.int64)
        for bit, group in enumerate(groups):
            present = int(self._split_of[group])
            self._add(group, present, -1)
            content = [self._contents[group].get(value, 0) for value in values]
            subsets = np.concatenate([subsets, subsets + content])
            ordered = np.roll(choices, -splits.index(present), axis=0)
            ways = np.concatenate([ways + (choice << bit) for choice in ordered])
        costs = [self._costs(subsets, values, split)[ways[:, n]] for n, split in enumerate(splits)]
        for split, subset in zip(splits, ways[np.sum(costs, axis=0).argmin()], strict=True):
            for bit, group in enumerate(groups):
                if subset >> bit & 1:
                    self._add(group, split, 1)

    def _costs(self, subsets: Array, values: list[int], split: int) -> Array:
        """The split's squared errors with each subset. Lacking a value altogether costs extra."""
        totals = np.array([self._totals[value] for value in values], np.int64)
        counts = subsets + [self.assigned[value][split] for value in values]
        errors = counts - self._fractions[split] * totals
        costs = errors * errors + (counts == 0) * totals.astype(float) ** 2
        costs[:, 0] *= _SIZE_WEIGHT
        # Without a stratified value to weigh it against, even one record's error must count.
        costs /= totals if len(self._totals) > 1 else max(totals[0] ** 2 / 2**36, 1)
        scaled = (costs * _COST_SCALE).astype(np.int64).sum(axis=1)
        return np.where(counts[:, 0] == 0, _EMPTY_SPLIT_COST, scaled)

    def _add(self, group: int, split: int, sign: int) -> None:
        self._split_of[group] = split
        for value, count in self._contents[group].items():
            self.assigned[value][split] += sign * count
