"""Sorting more records than fit in memory, in temporary files."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import NamedTuple, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.features.values import object_array
from tfrecord_lite.storage.spool import ItemSpool

# A record's key, its number in the input, and its payload.
Entry: TypeAlias = tuple[int, int, bytes]

MEMORY_BYTES = 256 << 20
# Below this, sorting would make a temporary file for every few records.
_MIN_MEMORY_BYTES = 64_000
# 64 files per level: three levels sort 262,144 times the memory, within macOS's 256 open files.
_BITS_PER_LEVEL = 6
# A record's bytes object, key and number, and their copies while they are sorted.
_OVERHEAD_BYTES = 128


def check_memory(memory_bytes: int) -> None:
    if memory_bytes < _MIN_MEMORY_BYTES:
        raise ValueError(f"{memory_bytes:,} bytes are too little memory: give at least 64kB")


class SortChunk(NamedTuple):
    """Records as three arrays: uint64 keys, their numbers in the input, and bytes objects."""

    keys: Array
    numbers: Array
    payloads: Array

    def take(self, rows: Array | slice) -> SortChunk:
        return SortChunk(*(column[rows] for column in self))

    def entries(self) -> Iterator[Entry]:
        return zip(self.keys.data, self.numbers.data, self.payloads, strict=True)


class Sorter(ExitStack):
    """Sorts more records than fit in memory: `add` all of them, then iterate `sorted` once.

    Records are buffered in memory. Once they exceed `memory_bytes`, they are spread over temporary
    files by the leading bits of their keys, and each file is sorted the same way by the next bits.
    The order depends only on the keys, not on the memory. Leaving `with` removes the files.
    """

    def __init__(
        self,
        memory_bytes: int,
        folder: str | None,
        bits_per_level: int = _BITS_PER_LEVEL,
        unused_bits: int = 64,
    ) -> None:
        super().__init__()
        self.records = 0
        self._memory_bytes = memory_bytes
        self._folder = folder
        self._bits = bits_per_level
        self._shift = unused_bits - bits_per_level
        self._buffered: list[SortChunk] = []
        self._buffered_bytes = 0
        self._single: list[Entry] = []
        self._single_bytes = 0
        self._files: dict[int, ItemSpool[SortChunk]] = {}
        # Up to two of each file's keys, to know whether they are all equal.
        self._some_keys: dict[int, set[int]] = {}

    def add(self, chunk: SortChunk) -> None:
        self.records += len(chunk.keys)
        self._buffer(chunk)

    def add_one(self, key: int, number: int, payload: bytes = b"") -> None:
        self.records += 1
        self._single.append((key, number, payload))
        self._single_bytes += len(payload) + _OVERHEAD_BYTES
        if self._single_bytes > self._memory_bytes // 8:
            self._buffer_single()

    def sorted(self) -> Generator[Entry, None, None]:
        """The records by ascending key. Those with equal keys keep their order."""
        if self._single:
            self._buffer_single()
        if self._buffered and self._files:
            self._spill()
        elif self._buffered:
            yield from self._take_buffered().entries()
        for digit, file in sorted(self._files.items()):
            if len(self._some_keys[digit]) == 1:
                with file:
                    for chunk in file:
                        yield from chunk.entries()
                continue
            with Sorter(self._memory_bytes, self._folder, self._bits, self._shift) as part:
                # Closing the file first frees its disk space before the next level spills.
                with file:
                    for chunk in file:
                        part.add(chunk)
                yield from part.sorted()

    def _buffer_single(self) -> None:
        keys, numbers, payloads = zip(*self._single, strict=True)
        self._single, self._single_bytes = [], 0
        arrays = np.array(keys, np.uint64), np.array(numbers, np.int64), object_array(payloads)
        self._buffer(SortChunk(*arrays))

    def _buffer(self, chunk: SortChunk) -> None:
        self._buffered.append(chunk)
        self._buffered_bytes += sum(map(len, chunk.payloads)) + _OVERHEAD_BYTES * len(chunk.keys)
        if self._buffered_bytes > self._memory_bytes and self.records > 1 and self._shift >= 0:
            self._spill()

    def _take_buffered(self) -> SortChunk:
        chunk = SortChunk(*map(np.concatenate, zip(*self._buffered, strict=True)))
        self._buffered, self._buffered_bytes = [], 0
        return chunk.take(np.argsort(chunk.keys, kind="stable"))

    def _spill(self) -> None:
        chunk = self._take_buffered()
        digits = chunk.keys >> np.uint64(self._shift) & np.uint64(2**self._bits - 1)
        present, starts = np.unique(digits, return_index=True)
        for digit, start, end in zip(present.tolist(), starts, [*starts[1:], None], strict=True):
            if digit not in self._files:
                self._files[digit] = self.enter_context(ItemSpool(self._folder))
            part = chunk.take(slice(start, end))
            self._files[digit].add(part)
            if len(keys := self._some_keys.setdefault(digit, set())) < 2:
                keys.update(part.keys[[0, -1]].tolist())
