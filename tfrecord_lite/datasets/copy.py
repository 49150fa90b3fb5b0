"""Sorting more records than memory holds, by random 64-bit keys: a uniform shuffle.

Records gather in memory. Once they are too many, they are spread over temporary files by the
leading bits of their keys, and each file is then sorted in the same way by the next bits. The
order is that of the keys alone, so it is the same whatever the memory allowed.

Copying records into another layout, without looking inside their payloads.
"""

from __future__ import annotations

import os
import pickle
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.order.random import SplitMix64
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.scratch import ScratchFile, scratch_folder
from tfrecord_lite.datasets.splits import (
    AssignedPayloads,
    Splits,
    Written,
    assign_in_order,
    assign_splits,
    output_names,
    write_assigned,
)
from tfrecord_lite.features.values import object_array
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.storage.sources import Source

# 64 files a level: three levels sort 262,144 times the memory, within macOS's 256 open files.
_BITS_A_LEVEL = 6
# A record's bytes object, key and number, and their copies while they are sorted.
_OVERHEAD_BYTES = 128


class SortChunk(NamedTuple):
    """Records as three arrays: uint64 keys, their numbers in the input, and bytes objects."""

    keys: Array
    numbers: Array
    payloads: Array

    def take(self, rows: Array | slice) -> SortChunk:
        return SortChunk(*(column[rows] for column in self))


class Sorter:
    """`add` every pile, then go through `sorted` once. Leaving `with` removes its files."""

    def __init__(self, memory_bytes: int, folder: str | None, unused_bits: int = 64) -> None:
        self.records = 0
        self._memory_bytes = memory_bytes
        self._folder = folder
        self._shift = unused_bits - _BITS_A_LEVEL
        self._held: list[SortChunk] = []
        self._held_bytes = 0
        self._files: dict[int, ScratchFile] = {}
        self._closing = ExitStack()

    def add(self, pile: SortChunk) -> None:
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

    def _take_held(self) -> SortChunk:
        pile = SortChunk(*map(np.concatenate, zip(*self._held, strict=True)))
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


MEMORY_BYTES = 256 << 20
# Below this, the shuffle would make a temporary file for every few records.
_LEAST_MEMORY_BYTES = 64_000


def copy(
    source: Source,
    output: str,
    *,
    splits: Splits | None = None,
    shuffle: bool = False,
    seed: int = 0,
    memory_bytes: int = MEMORY_BYTES,
    temp_dir: str | None = None,
    progress: bool = False,
    reading_options: Mapping[str, Any] | None = None,
    **writer_options: Any,
) -> list[Written]:
    """Write the records of `source` to `output`, or to one output for each of `splits`.

    Which split a record goes to does not depend on `shuffle`, nor the order on `memory_bytes`.
    """
    if memory_bytes < _LEAST_MEMORY_BYTES:
        raise ValueError(
            f"{memory_bytes:,} bytes are too little memory to shuffle in: give at least 64kB"
        )
    if temp_dir is not None and not os.path.isdir(temp_dir):
        raise FileNotFoundError(f"there is no folder {temp_dir!r} for temporary files. Create it.")
    reading = RecordReader(source, **(reading_options or {}))
    scratch = temp_dir or scratch_folder(output_names(output, splits)[0])
    if shuffle:
        dealt = _shuffled(reading, splits, seed, Sorter(memory_bytes, scratch), progress)
    else:
        dealt = _in_order(reading, splits, seed, scratch, progress)
    return write_assigned(output, splits, dealt, inputs=reading.files, **writer_options)


def _in_order(
    reading: RecordReader, splits: Splits | None, seed: int, scratch: str | None, progress: bool
) -> AssignedPayloads:
    total = None
    if splits is not None and reading.is_repeatable:
        total = 0
        with progress_bar(shown=progress, label="counting") as bar:
            for event in reading.events():
                if isinstance(event, Block):
                    total += len(event)
                    bar.update(len(event))
                # Damage that is skipped is reported once, by the pass that copies.
                elif reading.options.on_corrupt == "raise":
                    raise event
    with progress_bar(shown=progress, total=total, label="copying") as bar:
        payloads = (payload for block in _payload_lists(reading, bar) for payload in block)
        yield from assign_in_order(payloads, splits, seed, total, scratch)


def _shuffled(
    reading: RecordReader, splits: Splits | None, seed: int, sorter: Sorter, progress: bool
) -> AssignedPayloads:
    keys = SplitMix64("copy", seed)
    with sorter:
        with progress_bar(shown=progress, label="reading") as bar:
            for payloads in _payload_lists(reading, bar):
                numbers = np.arange(sorter.records, sorter.records + len(payloads))
                sorter.add(SortChunk(keys.take(len(payloads)), numbers, object_array(payloads)))
        total = sorter.records
        split_of = None if splits is None else assign_splits(total, splits, seed).data
        with (
            closing(sorter.sorted()) as records,
            progress_bar(records, shown=progress, total=total, label="writing") as bar,
        ):
            for number, payload in bar:
                yield (0 if split_of is None else split_of[number]), payload


def _payload_lists(reading: RecordReader, bar: Any) -> Iterator[list[bytes]]:
    for block in reading.blocks():
        yield block.payloads.tolist()
        bar.update(len(block))
