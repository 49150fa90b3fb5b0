"""Dividing a list of files among ranks, and among the lanes of one rank's shuffle.

Both divide each shard set separately. A shard set is a group of files whose names differ only in
the shard number. It often holds one class, so this keeps the class proportions the same everywhere.
"""

from __future__ import annotations

import heapq
import os
import re
from bisect import bisect_left
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tfrecord_lite._arrays import Positions
from tfrecord_lite.datasets.order.random import SplitMix64, numbers_at
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.storage.files import RecordFile

_SHARD_NUMBER = re.compile(r"\d+(?:[-_]of[-_]\d+)?", re.ASCII)
# A rank must read all of a file that is split by record, so it gets about this many at most.
_MAX_SPLIT_FILES = 8


class FileShard(NamedTuple):
    """One of every `step` neighbouring records of `file`: the one at `first`.

    With a `key`, each group of neighbours is first rotated at random, so that classes that take
    turns reach every shard.
    """

    file: RecordFile
    first: int = 0
    step: int = 1
    key: int | None = None

    def owns(self, index: int) -> bool:
        return len(self._own_rows(np.array([index]))) == 1

    def rows_in(self, block: Block) -> slice | Positions:
        """The rows that belong to this shard."""
        return slice(None) if self.step == 1 else self._own_rows(block.indexes)

    def _own_rows(self, indexes: Positions) -> Positions:
        if self.key is not None:
            turns = numbers_at(self.key, indexes // self.step) % np.uint64(self.step)
            indexes = indexes + turns.astype(np.int64)
        return np.flatnonzero(indexes % self.step == self.first)

    def select(self, block: Block) -> Block:
        """This shard's records, copied so that those of other ranks can be freed."""
        return block if self.step == 1 else block[self.rows_in(block)].compacted()


def assign_files(
    files: list[RecordFile], rank: int, world: int, random: SplitMix64 | None = None
) -> list[FileShard]:
    """One rank's part: of every `world` neighbouring files one, and leftover files split by record.

    The ranks take them round-robin, or in an order from `random`, which all must seed alike.
    """
    if world == 1:
        return [FileShard(file) for file in files]
    sets = shard_sets(files)
    single_files = [numbers[0] for numbers in sets if len(numbers) == 1]
    key = random.take(1).item() if random else None
    own: dict[int, FileShard] = {}
    leftover = []
    for numbers in [*(numbers for numbers in sets if len(numbers) > 1), single_files]:
        assigned = len(numbers) - len(numbers) % world
        for start in range(0, assigned, world):
            number = numbers[start + (random.permutation(world).item(rank) if random else rank)]
            own[number] = FileShard(files[number])
        leftover += numbers[assigned:]

    # The ranks form groups of equal size, and each leftover file is split within one group.
    max_groups = min(max(-(-len(leftover) // _MAX_SPLIT_FILES), 1), world)
    groups = max(count for count in range(1, max_groups + 1) if world % count == 0)
    group_size = world // groups
    for rotation, number in enumerate(leftover[rank % groups :: groups]):
        first = (rank // groups - rotation) % group_size
        own[number] = FileShard(files[number], first, group_size, key)
    return [own[number] for number in sorted(own)]


def assign_lanes(files: list[RecordFile], weights: list[int], max_lanes: int) -> list[list[int]]:
    """Group the files' numbers into lanes, by repeatedly halving the heaviest lane."""
    if len(files) <= max_lanes:
        return [[number] for number in range(len(files))]
    lanes = shard_sets(files)
    if len(lanes) > max_lanes:
        lanes = [[number for lane in lanes for number in lane]]

    def heap_entry(lane: list[int]) -> tuple[bool, int, list[int]]:
        return len(lane) == 1, -sum(weights[number] for number in lane), lane

    heap = sorted(map(heap_entry, lanes))
    while len(heap) < max_lanes:
        lane = heapq.heappop(heap)[2]
        totals = [*accumulate(weights[number] for number in lane)]
        middle = min(bisect_left(totals, totals[-1] // 2) + 1, len(lane) - 1)
        heapq.heappush(heap, heap_entry(lane[:middle]))
        heapq.heappush(heap, heap_entry(lane[middle:]))
    return sorted(lane for _, _, lane in heap)


def shard_sets(files: list[RecordFile]) -> list[list[int]]:
    """The files' numbers, grouped by folder and by name without its last number."""
    sets: dict[tuple[str, str], list[int]] = {}
    for number, file in enumerate(files):
        folder, name = os.path.split(file.name)
        if found := [*_SHARD_NUMBER.finditer(name)]:
            name = name[: found[-1].start()] + name[found[-1].end() :]
        sets.setdefault((folder, name), []).append(number)
    return [*sets.values()]
