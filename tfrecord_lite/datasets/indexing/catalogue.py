"""The records of many files under one numbering, fetched by number and verified."""

from __future__ import annotations

import warnings
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TypeVar

import numpy as np

from tfrecord_lite.datasets.files import LocalFile, RecordFile
from tfrecord_lite.datasets.indexing.gathering import Maps, Pieces, read_stretches
from tfrecord_lite.datasets.indexing.indexed import open_indexed
from tfrecord_lite.datasets.order.selections import Selection, as_array
from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.framing.checksums import FOOTER_BYTES, HEADER_BYTES, count_intact
from tfrecord_lite.framing.spans import PADDING, Positions, offsets_of

Item = TypeVar("Item")
Result = TypeVar("Result")

# The first blocks are small, so that the first record comes at once.
_FIRST_BLOCK_BYTES = 1 << 16
_BLOCK_BYTES = 8 << 20
_BLOCK_RECORDS = 8192
_LEAST_RECORDS_TO_MAP = 4096
_REMOTE_FILES_AT_ONCE = 8


class Catalogue:
    """Record `n` lies from `_bounds[n]` to `_bounds[n + 1]` of the files laid end to end."""

    def __init__(self, files: list[RecordFile], cache_dir: str | None) -> None:
        self.files = []
        # The number of each file's first record, and last the total.
        self._firsts = [0]
        bounds, stale = array("q", [0]), []
        for indexed, layout in _for_each(lambda file: open_indexed(file, cache_dir), files, files):
            self.files.append(indexed)
            base = bounds[-1]
            bounds.frombytes(layout.bounds[1:].view(np.uint8).data)
            np.frombuffer(bounds, np.int64)[self._firsts[-1] + 1 :] += base
            self._firsts.append(len(bounds) - 1)
            stale += [layout.stale_index] if layout.stale_index else []
        self._bounds = np.frombuffer(bounds, np.int64)
        self._first_array = np.array(self._firsts)
        self._names = np.array([file.name for file in self.files], object)
        self._is_local = all(isinstance(file.plain, LocalFile) for file in self.files)
        if stale:
            others = f" (nor do {len(stale) - 1:,} more)" if len(stale) > 1 else ""
            warnings.warn(
                f"The index {stale[0]} does not fit its file{others}, so the records were found "
                "without it. Run `tfrecord-lite index` to renew it, or delete it.",
                stacklevel=3,
            )

    def __len__(self) -> int:
        return self._firsts[-1]

    def record(self, number: int) -> tuple[bytes, str, int]:
        """The payload, the name of its file, and its number in that file."""
        owner = bisect_right(self._firsts, number) - 1
        file, first, bound = self.files[owner], self._firsts[owner], self._bounds.item
        start, end = bound(number) - bound(first), bound(number + 1) - bound(first)
        return file.payload(number - first, start, end), file.name, number - first

    def would_map(self, selection: Selection) -> bool:
        """Whether `blocks` uses memory maps, and so must stay in the consumer's thread."""
        is_in_turn = isinstance(selection, range) and selection.step == 1
        is_small = self._bounds[-1] <= len(self) * LocalFile.seek_bytes
        is_long = len(selection) >= _LEAST_RECORDS_TO_MAP
        return bool(self._is_local and is_small and is_long and not is_in_turn)

    def blocks(self, selection: Selection, batch_size: int = 1) -> Iterator[Block]:
        """The records in order, in whole batches unless those are large, and up to any fault."""
        maps = Maps()
        read = maps.stretches if self.would_map(selection) else read_stretches
        most_records = max(_BLOCK_RECORDS // batch_size, 1) * batch_size
        most_bytes = _FIRST_BLOCK_BYTES
        try:
            # Sizes are looked up for several blocks at a time.
            for start in range(0, len(selection), 8 * most_records):
                numbers = as_array(selection[start : start + 8 * most_records])
                totals = offsets_of(self._bounds[numbers + 1] - self._bounds[numbers])
                done = 0
                while done < len(numbers):
                    fitting = int(totals.searchsorted(totals[done] + most_bytes)) - done
                    count = min(-(-fitting // batch_size) * batch_size, most_records)
                    size = totals[min(done + count, len(numbers))] - totals[done]
                    if self._is_local and size > 2 * _BLOCK_BYTES:
                        count = min(fitting, count)
                    yield from self._up_to_fault(numbers[done : done + count], read)
                    done, most_bytes = done + count, min(most_bytes * 4, _BLOCK_BYTES)
        finally:
            maps.release()

    def _up_to_fault(self, numbers: Positions, read: Callable[..., Pieces]) -> Iterator[Block]:
        if len(numbers) == 1:
            payload, name, index = self.record(int(numbers[0]))
            yield Block.from_file(Payloads.of([payload]), name, index)
        elif block := self._gather(numbers, read):
            yield block
        else:
            # Halving closes in on the first bad record, which on its own says what is wrong.
            for half in np.array_split(numbers, 2):
                yield from self._up_to_fault(half, read)

    def _gather(self, wanted: Positions, read: Callable[..., Pieces]) -> Block | None:
        """Copy the frames end to end, where one call checks them all. None if any is bad."""
        numbers, rows = np.unique(wanted, return_inverse=True)
        owners = self._first_array.searchsorted(numbers, "right") - 1
        firsts = self._first_array[owners]
        bases = self._bounds[firsts]
        starts, ends = self._bounds[numbers] - bases, self._bounds[numbers + 1] - bases

        pieces = self._read_frames(owners, starts, ends, read)
        data = np.frombuffer(bytearray().join([*pieces, bytes(PADDING)]), np.uint8)
        bounds = offsets_of(ends - starts)
        if len(data) != bounds[-1] + PADDING or count_intact(data, bounds) < len(numbers):
            return None
        payloads = Payloads(data, bounds[:-1] + HEADER_BYTES, bounds[1:] - FOOTER_BYTES)
        return Block(payloads, self._names[owners], numbers - firsts)[rows]

    def _read_frames(
        self, owners: Positions, starts: Positions, ends: Positions, read: Callable[..., Pieces]
    ) -> Iterator[bytes | memoryview]:
        # Frames that touch make one stretch.
        is_apart = (starts[1:] != ends[:-1]) | (owners[1:] != owners[:-1])
        opens, closes = np.append(True, is_apart), np.append(is_apart, True)
        owners, start_list, end_list = owners[opens], starts[opens].tolist(), ends[closes].tolist()
        cuts = [0, *(np.flatnonzero(np.diff(owners)) + 1).tolist(), len(owners)]
        files = [self.files[owner] for owner in owners[cuts[:-1]].tolist()]

        def read_file(at: int) -> Pieces:
            own = slice(cuts[at], cuts[at + 1])
            pieces = read(files[at].plain, start_list[own], end_list[own])
            return [] if files[at].is_replaced() else pieces

        plain = [file.plain for file in files]
        return chain.from_iterable(_for_each(read_file, range(len(files)), plain))


def _for_each(
    work: Callable[[Item], Result], items: Iterable[Item], files: list[RecordFile]
) -> Iterator[Result]:
    """`map`, with an item for each file. Waits for remote files overlap."""
    if len(files) == 1 or all(isinstance(file, LocalFile) for file in files):
        yield from map(work, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_REMOTE_FILES_AT_ONCE, "tfrecord_lite") as pool:
        yield from pool.map(work, items)
