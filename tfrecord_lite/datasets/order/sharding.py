"""Dividing a list of files: among the ranks, and among one rank's readers.

Both go by families, the files whose names differ only in the shard number. A family is often
a class, and it takes dividing each family by itself to keep the classes' shares even.
"""

from __future__ import annotations

import heapq
import os
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from tfrecord_lite.datasets.scan import Event, ScanOptions
from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.storage.files import RecordFile

_NUMBERS = re.compile(r"\d+(?:[-_]of[-_]\d+)?", re.ASCII)
# Every rank that shares a file reads all of it, so a rank shares about this many at most.
_SHARED_FILES = 8


class FileShard(NamedTuple):
    """The records of `file` whose number is `first`, `first + step` and so on."""

    file: RecordFile
    first: int = 0
    step: int = 1

    def rows_in(self, block: Block) -> slice:
        return slice((self.first - int(block.indexes[0])) % self.step, None, self.step)

    def owns(self, index: int) -> bool:
        return index % self.step == self.first

    def events(self, options: ScanOptions, block_bytes: int) -> Iterator[Event]:
        for event in options.scan(self.file, block_bytes):
            if self.step == 1:
                yield event
            elif not isinstance(event, Block):
                # A fault that ends the reading concerns every rank.
                if options.on_corrupt == "raise" or self.owns(event.index):
                    yield event
            elif own := event[self.rows_in(event)]:
                # A copy, so that the other ranks' records are not carried along.
                yield Block(Payloads.of(own.payloads.tolist()), own.paths, own.indexes)


def portions_for(files: list[RecordFile], rank: int, world: int) -> list[FileShard]:
    """One rank's part. Files are dealt whole while they go round; the rest are shared."""
    if world == 1:
        return [FileShard(file) for file in files]
    families = _families(files)
    loners = [family[0] for family in families if len(family) == 1]
    own: dict[int, FileShard] = {}
    left = []
    for family in [*(family for family in families if len(family) > 1), loners]:
        dealt = len(family) - len(family) % world
        own |= {number: FileShard(files[number]) for number in family[rank:dealt:world]}
        left += family[dealt:]

    most_teams = min(max(-(-len(left) // _SHARED_FILES), 1), world)
    teams = max(count for count in range(1, most_teams + 1) if world % count == 0)
    members = world // teams
    for turn, number in enumerate(left[rank % teams :: teams]):
        own[number] = FileShard(files[number], (rank // teams - turn) % members, members)
    return [own[number] for number in sorted(own)]


def lanes_for(files: list[RecordFile], weights: list[int], readers: int) -> list[list[int]]:
    """The files' numbers in up to `readers` runs of neighbours, the heaviest halved each time."""
    if len(files) <= readers:
        return [[number] for number in range(len(files))]
    families = _families(files)
    if len(families) > readers:
        families = [[number for family in families for number in family]]

    def entry(run: list[int]) -> tuple[bool, int, list[int]]:
        return len(run) == 1, -sum(weights[number] for number in run), run

    heap = sorted(map(entry, families))
    while len(heap) < readers:
        run = heapq.heappop(heap)[2]
        totals = [*accumulate(weights[number] for number in run)]
        middle = min(bisect_left(totals, totals[-1] // 2) + 1, len(run) - 1)
        heapq.heappush(heap, entry(run[:middle]))
        heapq.heappush(heap, entry(run[middle:]))
    return sorted(run for _, _, run in heap)


def _families(files: list[RecordFile]) -> list[list[int]]:
    families: dict[tuple[str, str], list[int]] = {}
    for number, file in enumerate(files):
        folder, name = os.path.split(file.name)
        if found := [*_NUMBERS.finditer(name)]:
            name = name[: found[-1].start()] + name[found[-1].end() :]
        families.setdefault((folder, name), []).append(number)
    return [*families.values()]
