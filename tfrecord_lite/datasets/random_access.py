"""Fetching many scattered stretches of one file, with as few reads as pay.

One file whose records' places are known: making it so, and reading a record by its place.

The records of many files under one numbering, fetched by number and verified.
"""

from __future__ import annotations

import mmap
import os
import warnings
import weakref
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from operator import ne
from typing import TypeAlias, TypeVar

import numpy as np

from tfrecord_lite._arrays import PADDING, Positions, offsets_of
from tfrecord_lite.datasets.decompress import cached_copy
from tfrecord_lite.datasets.index import RecordBounds, layout_of, spread
from tfrecord_lite.datasets.order.selections import Selection, as_array
from tfrecord_lite.errors import CorruptRecordError, TruncatedRecordError
from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.framing.checksums import (
    FOOTER_BYTES,
    FRAME_BYTES,
    HEADER_BYTES,
    count_intact,
    length_in,
    payload_matches,
)
from tfrecord_lite.storage.files import LocalFile, RecordFile

Pieces: TypeAlias = "list[bytes] | list[memoryview]"

# Merged reads bring the gaps along, so only this much is asked for at once.
_MOST_BYTES_A_CALL = 32 << 20
_LEAST_STRETCHES_TO_MAP = 8
_MOST_MAPS = 256
# The system's page tables take 1/512 of what is mapped.
_MOST_MAPPED_BYTES = 128 << 30
# Each map holds a descriptor, so the limit is on those of the whole process.
_ALL_MAPS: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def read_stretches(file: RecordFile, starts: list[int], ends: list[int]) -> list[bytes]:
    """Stretches in ascending order. Neighbours share a read."""
    pieces: list[bytes] = []
    while len(pieces) < len(starts):
        read_starts: list[int] = []
        read_ends: list[int] = []
        cuts, size = [], 0
        for row in range(len(pieces), len(starts)):
            start, end = starts[row], ends[row]
            if not read_ends or start - read_ends[-1] > file.seek_bytes:
                read_starts.append(start)
                read_ends.append(start)
            size += end - read_ends[-1]
            read_ends[-1] = end
            cuts.append((len(read_ends) - 1, start - read_starts[-1], end - read_starts[-1]))
            if size >= _MOST_BYTES_A_CALL:
                break
        reads = file.read_ranges(read_starts, read_ends)
        pieces += [reads[number][start:end] for number, start, end in cuts]
    return pieces


class Maps:
    """Memory maps for one pass, which spare a system call for each small record.

    Touching a map beyond the end of its file kills the process. So the size is checked at each
    use, and maps are used only in the consumer's thread, never while the consumer's code runs.
    """

    def __init__(self) -> None:
        self._maps: dict[RecordFile, mmap.mmap | None] = {}
        self._mapped_bytes = 0

    def stretches(self, file: RecordFile, starts: list[int], ends: list[int]) -> Pieces:
        if file not in self._maps and len(starts) >= _LEAST_STRETCHES_TO_MAP:
            self._maps[file] = self._map(file)
        mapped = self._maps.get(file)
        if mapped is None or mapped.size() < ends[-1]:
            return read_stretches(file, starts, ends)
        view = memoryview(mapped)
        return [view[start:end] for start, end in zip(starts, ends, strict=True)]

    def release(self) -> None:
        self._maps.clear()

    def _map(self, file: RecordFile) -> mmap.mmap | None:
        descriptors = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else _MOST_MAPS
        has_room = len(_ALL_MAPS) < min(descriptors // 4, _MOST_MAPS)
        if isinstance(file, LocalFile) and has_room:
            # Some file systems cannot map, and no file that has been emptied can be.
            with suppress(OSError, ValueError), file.open() as stream:
                if self._mapped_bytes + (file.size() or 0) <= _MOST_MAPPED_BYTES:
                    mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
                    if hasattr(mmap, "MADV_RANDOM"):
                        mapped.madvise(mmap.MADV_RANDOM)
                    self._mapped_bytes += len(mapped)
                    _ALL_MAPS.add(mapped)
                    return mapped
        return None


_WITNESSES = 5


def open_indexed(file: RecordFile, cache_dir: str | None) -> tuple[IndexedFile, RecordBounds]:
    if not file.is_repeatable or file.size() is None:
        raise ValueError(
            f"{file.name} can only be read in turn, and a Dataset needs files that it can seek "
            "in. Save it as a file, or stream it with `read` or `read_batches`."
        )
    compression = file.compression()
    if compression is None:
        layout = layout_of(file)
        advice = "Fetch the file again if you can, or run `tfrecord-lite repair`."
        if layout.trusted_index:
            advice += f" If `tfrecord-lite verify` finds no damage, delete {layout.trusted_index}."
        return IndexedFile(file.name, file, layout, advice), layout
    if cache_dir is None:
        raise ValueError(
            f"{file.name} is {compression}-compressed, which allows no random access. Give "
            "cache_dir= to have it inflated there once, or decompress it with `tfrecord-lite "
            "copy`. To stream it as it is, use `read` or `read_batches` with shuffle=Shuffle(seed)."
        )
    copy, bounds = cached_copy(file, cache_dir)
    advice = f"If `tfrecord-lite verify` finds no damage, delete the inflated copy {copy.path}."
    return IndexedFile(file.name, copy, RecordBounds(bounds), advice), RecordBounds(bounds)


class IndexedFile:
    """`name` is the user's file, and `plain` is that file or its inflated copy."""

    def __init__(self, name: str, plain: RecordFile, layout: RecordBounds, advice: str) -> None:
        self.name = name
        self.plain = plain
        self._advice = advice
        # Other records of the same sizes would pass every checksum, so a few checksums are kept
        # to know the file by. Its time alone won't do: touching or appending changes that too.
        self._known_at = plain.last_change() if isinstance(plain, LocalFile) else None
        ends = layout.bounds[1:]
        self._witness_ends = ends[spread(len(ends), _WITNESSES)].tolist()
        self._witnesses = [] if self._known_at is None else self._read_witnesses()

    def payload(self, index: int, start: int, end: int) -> bytes:
        """The record whose frame lies between two offsets, verified."""
        frame = self.plain.read_range(start, end)
        kind, advice, length = CorruptRecordError, self._advice, end - start - FRAME_BYTES
        if self.is_replaced():
            reason = "the file has been rewritten since the Dataset was made"
            advice = "Make the Dataset again."
        elif len(frame) < end - start:
            kind = TruncatedRecordError
            reason = f"the record takes {end - start:,} bytes, but only {len(frame):,} are left"
        elif (found := length_in(frame)) is None:
            reason = "the length does not match its checksum"
        elif found != length:
            reason = f"a payload of {found:,} bytes stands where one of {length:,} was indexed"
        elif not payload_matches(memoryview(frame)):
            reason = f"the payload of {length:,} bytes does not match its checksum"
        else:
            return frame[HEADER_BYTES:-FOOTER_BYTES]
        raise kind(
            reason, path=self.name, index=index, offset=start, length=end - start, advice=advice
        )

    def is_replaced(self) -> bool:
        """Of a local file. A remote one checks its own version at each read."""
        plain = self.plain
        if not isinstance(plain, LocalFile) or (now := plain.last_change()) == self._known_at:
            return False
        # A few lost witnesses are damage or a cut, which the records concerned will report.
        left = [found for found in self._read_witnesses() if len(found) == FOOTER_BYTES]
        if sum(map(ne, left, self._witnesses)) > len(left) // 2:
            return True
        self._known_at = now
        return False

    def _read_witnesses(self) -> list[bytes]:
        ends = self._witness_ends
        return self.plain.read_ranges([end - FOOTER_BYTES for end in ends], ends)


Item = TypeVar("Item")
Result = TypeVar("Result")

# The first blocks are small, so that the first record comes at once.
_FIRST_BLOCK_BYTES = 1 << 16
_BLOCK_BYTES = 8 << 20
_BLOCK_RECORDS = 8192
_LEAST_RECORDS_TO_MAP = 4096
_REMOTE_FILES_AT_ONCE = 8


class RecordIndex:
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
