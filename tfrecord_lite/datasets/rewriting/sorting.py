"""Sorting more records than memory holds, by random 64-bit keys: a uniform shuffle.

Records gather in memory. Once they are too many, they are spread over temporary files by the
leading bits of their keys, and each file is then sorted in the same way by the next bits. The
order is that of the keys alone, so it is the same whatever the memory allowed.
"""

from __future__ import annotations

import pickle
from collections.abc import Generator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from tfrecord_lite.datasets.rewriting.scratch import ScratchFile
from tfrecord_lite.framing.spans import Array

# 64 files a level: three levels sort 262,144 times the memory, within macOS's 256 open files.
_BITS_A_LEVEL = 6
# A record's bytes object, key and number, and their copies while they are sorted.
_OVERHEAD_BYTES = 128


class Pile(NamedTuple):
    """Records as three arrays: uint64 keys, their numbers in the input, and bytes objects."""

    keys: Array
    numbers: Array
    payloads: Array

    def take(self, rows: Array | slice) -> Pile:
        return Pile(*(column[rows] for column in self))


class Sorter:
    """`add` every pile, then go through `sorted` once. Leaving `with` removes its files."""

    def __init__(self, memory_bytes: int, folder: str | None, unused_bits: int = 64) -> None:
        self.records = 0
        self._memory_bytes = memory_bytes
        self._folder = folder
        self._shift = unused_bits - _BITS_A_LEVEL
        self._held: list[Pile] = []
        self._held_bytes = 0
        self._files: dict[int, ScratchFile] = {}
        self._closing = ExitStack()

    def add(self, pile: Pile) -> None:
        self._held.append(pile)
        self._held_bytes += sum(map(len, pile.payloads)) + _OVERHEAD_BYTES * len(pile.keys)
        self.records += len(pile.keys)
        if self._held_bytes > self._memory_bytes and self.records > 1 and self._shift >= 0:
            self._spill()

    def sorted(self) -> Generator[tuple[int, bytes], None, None]:
        """Each record's number and payload, by rising key. Equal keys keep their order."""
        if not self._files:
            if self._held:
                pile = self._take_held()
                yield from zip(pile.numbers.data, pile.payloads, strict=True)
            return
        if self._held:
            self._spill()
        for _, file in sorted(self._files.items()):
            with Sorter(self._memory_bytes, self._folder, self._shift) as part:
                # Closing the file first keeps the disk from holding its records twice.
                with file:
                    for pickled in file.payloads():
                        part.add(pickle.loads(pickled))
                yield from part.sorted()

    def __enter__(self) -> Sorter:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.close()

    def _take_held(self) -> Pile:
        pile = Pile(*map(np.concatenate, zip(*self._held, strict=True)))
        self._held, self._held_bytes = [], 0
        return pile.take(np.argsort(pile.keys, kind="stable"))

    def _spill(self) -> None:
        pile = self._take_held()
        digits = pile.keys >> np.uint64(self._shift) & np.uint64(2**_BITS_A_LEVEL - 1)
        present, starts = np.unique(digits, return_index=True)
        for digit, start, end in zip(present.tolist(), starts, [*starts[1:], None], strict=True):
            if digit not in self._files:
                self._files[digit] = self._closing.enter_context(ScratchFile(self._folder))
            self._files[digit].extend([pickle.dumps(pile.take(slice(start, end)))])
