"""Sorting more records than fit in memory, in temporary files."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.features.values import object_array
from tfrecord_lite.storage.spool import ItemSpool

MEMORY_BYTES = 256 << 20
# Below this, sorting would make a temporary file for every few records.
_MIN_MEMORY_BYTES = 64_000
# 64 files per level: three levels sort 262,144 times the memory, within macOS's 256 open files.
_BITS_PER_LEVEL = 6
# Several of these sorters are open at once, so each gets fewer files.
_KEYED_BITS_PER_LEVEL = 4
_KEY_BYTES = 8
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


class Sorter(ExitStack):
    """Sorts more records than fit in memory: `add` every chunk, then iterate `sorted` once.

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
        self._files: dict[int, ItemSpool[SortChunk]] = {}
        # Up to two of each file's keys, to know whether they are all equal.
        self._some_keys: dict[int, set[int]] = {}

    def add(self, chunk: SortChunk) -> None:
        self._buffered.append(chunk)
        self._buffered_bytes += sum(map(len, chunk.payloads)) + _OVERHEAD_BYTES * len(chunk.keys)
        self.records += len(chunk.keys)
        if self._buffered_bytes > self._memory_bytes and self.records > 1 and self._shift >= 0:
            self._spill()

    def sorted(self) -> Generator[tuple[int, bytes], None, None]:
        """Each record's number and payload, by ascending key. Equal keys keep their order."""
        if not self._files:
            if self._buffered:
                chunk = self._take_buffered()
                yield from zip(chunk.numbers.data, chunk.payloads, strict=True)
            return
        if self._buffered:
            self._spill()
        for digit, file in sorted(self._files.items()):
            if len(self._some_keys[digit]) == 1:
                with file:
                    for chunk in file:
                        yield from zip(chunk.numbers.data, chunk.payloads, strict=True)
                continue
            with Sorter(self._memory_bytes, self._folder, self._bits, self._shift) as part:
                # Closing the file first frees its disk space before the next level spills.
                with file:
                    for chunk in file:
                        part.add(chunk)
                yield from part.sorted()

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


class Entry(NamedTuple):
    key: int
    number: int
    data: bytes


class KeyedSorter(ExitStack):
    """A `Sorter` that takes one entry at a time, and gives the keys back."""

    def __init__(self, memory_bytes: int, folder: str | None) -> None:
        super().__init__()
        self.records = 0
        self._sorter = self.enter_context(Sorter(memory_bytes, folder, _KEYED_BITS_PER_LEVEL))
        self._max_pending_bytes = memory_bytes // 8
        self._pending: list[tuple[int, int, bytes]] = []
        self._pending_bytes = 0

    def add(self, key: int, number: int, data: bytes = b"") -> None:
        self._pending.append((key, number, key.to_bytes(_KEY_BYTES, "big") + data))
        self._pending_bytes += len(data) + _OVERHEAD_BYTES
        self.records += 1
        if self._pending_bytes > self._max_pending_bytes:
            self._flush()

    def sorted(self) -> Iterator[Entry]:
        self._flush()
        for number, data in self._sorter.sorted():
            yield Entry(int.from_bytes(data[:_KEY_BYTES], "big"), number, data[_KEY_BYTES:])

    def _flush(self) -> None:
        if self._pending:
            keys, numbers, data = zip(*self._pending, strict=True)
            self._pending, self._pending_bytes = [], 0
            self._sorter.add(
                SortChunk(np.array(keys, np.uint64), np.array(numbers), object_array(data))
            )
