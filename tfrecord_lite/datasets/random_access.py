"""Reading verified records by number, for `Dataset`.

`RecordIndex` numbers the records of many files. `IndexedFile` reads one record of one file and
explains what is wrong with it. `read_merged` and `MemoryMaps` fetch many records at once.
"""

from __future__ import annotations

import mmap
import os
import weakref
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from operator import ne
from typing import TypeAlias

import numpy as np

from tfrecord_lite._arrays import PADDING, Positions, offsets_of
from tfrecord_lite._threads import thread_map
from tfrecord_lite.datasets.decompress import cached_copy
from tfrecord_lite.datasets.index import (
    RecordBounds,
    evenly_spaced,
    find_records,
    warn_of_stale_indexes,
)
from tfrecord_lite.datasets.order.positions import RecordNumbers, as_array
from tfrecord_lite.datasets.read_options import Event, all_local
from tfrecord_lite.errors import CorruptRecordError, TruncatedRecordError, argument
from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.framing.checksums import (
    FOOTER_BYTES,
    FRAME_BYTES,
    HEADER_BYTES,
    count_intact,
    length_in,
    payload_matches,
)
from tfrecord_lite.framing.scanner import too_large_error
from tfrecord_lite.storage.files import LocalFile, RecordFile

Ranges: TypeAlias = list[bytes] | list[memoryview]
ReadRanges: TypeAlias = Callable[[RecordFile, list[int], list[int]], Ranges]

# The first blocks are small, so that the first record arrives quickly.
_FIRST_BLOCK_BYTES = 1 << 16
_BLOCK_BYTES = 8 << 20
_BLOCK_RECORDS = 8192
_REMOTE_FILES_AT_ONCE = 8
_SAMPLED_CHECKSUMS = 5
# Merged reads include the gaps between records, so their total size is limited.
_MAX_BYTES_PER_CALL = 32 << 20

_MIN_RECORDS_TO_MAP = 4096
_MIN_RANGES_TO_MAP = 8
_MAX_MAPS = 256
# The system's page tables take 1/512 of what is mapped.
_MAX_MAPPED_BYTES = 128 << 30
# Each map holds a file descriptor, so `_MAX_MAPS` applies to the whole process.
_ALL_MAPS: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


class RecordIndex:
    """The records of many files, numbered consecutively.

    If the files were concatenated, record `n` would lie from `_bounds[n]` to `_bounds[n + 1]`.
    """

    def __init__(self, files: list[RecordFile], cache_dir: str | None) -> None:
        # The user's files, not their inflated copies.
        self.originals = files
        self.files: list[IndexedFile] = []
        # The number of each file's first record, followed by the total.
        self._firsts = [0]
        bounds, stale = array("q", [0]), []
        opened = thread_map(lambda file: _open(file, cache_dir), files, threads=_threads_for(files))
        for indexed, found in opened:
            self.files.append(indexed)
            base = bounds[-1]
            bounds.frombytes(found.bounds[1:].view(np.uint8).data)
            np.frombuffer(bounds, np.int64)[self._firsts[-1] + 1 :] += base
            self._firsts.append(len(bounds) - 1)
            if found.stale_index:
                stale.append(found.stale_index)
        self._set_bounds(np.frombuffer(bounds, np.int64))
        warn_of_stale_indexes(stale)

    def followed_by(self, other: RecordIndex) -> RecordIndex:
        """A new index of these records, and then the other's."""
        both = object.__new__(RecordIndex)
        both.originals = self.originals + other.originals
        both.files = self.files + other.files
        both._firsts = self._firsts + [len(self) + first for first in other._firsts[1:]]
        both._set_bounds(np.concatenate([self._bounds, other._bounds[1:] + self._bounds[-1]]))
        return both

    def _set_bounds(self, bounds: Positions) -> None:
        self._bounds = bounds
        self._first_array = np.array(self._firsts)
        self._names = np.array([file.name for file in self.files], object)
        self._is_local = all_local(file.plain for file in self.files)

    def __len__(self) -> int:
        return self._firsts[-1]

    def file_lengths(self) -> list[int]:
        """The number of records in each file."""
        lengths: list[int] = np.diff(self._first_array).tolist()
        return lengths

    def digest(self) -> str:
        """Identifies the files by name, record count, size and sampled checksums, not by folder."""
        facts = [
            (os.path.basename(file.name), end, self._bounds.item(end), file.checksums)
            for file, end in zip(self.files, self._firsts[1:], strict=True)
        ]
        return f"{len(self.files)} files, digest {zlib.crc32(ascii(facts).encode()):08x}"

    def record(self, number: int) -> tuple[bytes, str, int]:
        """A record's payload, the name of its file, and its index in that file."""
        file, index, start, end = self._place(number)
        return file.payload(index, start, end), file.name, index

    def _place(self, number: int) -> tuple[IndexedFile, int, int, int]:
        """A record's file, its index there, and the offsets of its start and end."""
        file_number = bisect_right(self._firsts, number) - 1
        file, first, bound = self.files[file_number], self._firsts[file_number], self._bounds.item
        start, end = bound(number) - bound(first), bound(number + 1) - bound(first)
        return file, number - first, start, end

    def uses_maps(self, selection: RecordNumbers) -> bool:
        """Whether `blocks` uses memory maps, and so must run in the consumer's thread."""
        is_sequential = isinstance(selection, range) and selection.step == 1
        is_long = len(selection) >= _MIN_RECORDS_TO_MAP
        return self._benefits_from_maps() and is_long and not is_sequential

    def block(self, numbers: Positions, maps: MemoryMaps) -> Block:
        """The records with these numbers, which must be at least one, in a single block."""
        # These maps outlive the call, and on Windows nobody could replace their files.
        read = maps.read if self._benefits_from_maps() and os.name != "nt" else read_merged
        return Block.join([*self._read_until_error(numbers, read)])

    def blocks(self, selection: RecordNumbers, batch_size: int = 1) -> Iterator[Block]:
        """The selected records in order. A block holds whole batches unless those are large.

        The records before a damaged one are yielded before its error is raised.
        """
        maps = MemoryMaps()
        read = maps.read if self.uses_maps(selection) else read_merged
        try:
            for numbers in self._groups(selection, batch_size):
                yield from self._read_until_error(numbers, read)
        finally:
            maps.release()

    def events(self, selection: RecordNumbers, max_record_bytes: int) -> Iterator[Event]:
        """Like `blocks`, but for any thread, and a damaged record's error is yielded."""
        for numbers in self._groups(selection, 1):
            lengths = self.sizes(numbers) - FRAME_BYTES
            too_large = np.flatnonzero(lengths > max_record_bytes)
            if len(allowed := numbers[: too_large[0]] if len(too_large) else numbers):
                yield from self._read(allowed, read_merged)
            if len(too_large):
                file, index, start, end = self._place(int(numbers[too_large[0]]))
                raise too_large_error(
                    file.name, index, start, end - start - FRAME_BYTES, max_record_bytes
                )

    def sizes(self, selection: RecordNumbers) -> Positions:
        """The bytes that each selected record takes in its file."""
        numbers = as_array(selection)
        sizes: Positions = self._bounds[numbers + 1] - self._bounds[numbers]
        return sizes

    def _groups(self, selection: RecordNumbers, batch_size: int) -> Iterator[Positions]:
        """The selection, cut into the records of one block each."""
        max_records = max(_BLOCK_RECORDS // batch_size, 1) * batch_size
        max_bytes = _FIRST_BLOCK_BYTES
        # Sizes are looked up for several blocks at a time.
        for start in range(0, len(selection), 8 * max_records):
            numbers = as_array(selection[start : start + 8 * max_records])
            totals = offsets_of(self.sizes(numbers))
            done = 0
            while done < len(numbers):
                fitting = int(totals.searchsorted(totals[done] + max_bytes)) - done
                count = min(-(-fitting // batch_size) * batch_size, max_records)
                size = totals[min(done + count, len(numbers))] - totals[done]
                if self._is_local and size > 2 * _BLOCK_BYTES:
                    count = min(fitting, count)
                yield numbers[done : done + count]
                done, max_bytes = done + count, min(max_bytes * 4, _BLOCK_BYTES)

    def _benefits_from_maps(self) -> bool:
        """True for small records in local files."""
        return self._is_local and self._bounds.item(-1) <= len(self) * LocalFile.seek_bytes

    def _read_until_error(self, numbers: Positions, read: ReadRanges) -> Iterator[Block]:
        for event in self._read(numbers, read):
            if not isinstance(event, Block):
                raise event
            yield event

    def _read(self, numbers: Positions, read: ReadRanges) -> Iterator[Event]:
        if len(numbers) == 1:
            file, index, start, end = self._place(int(numbers[0]))
            try:
                payload = file.payload(index, start, end)
            except CorruptRecordError as error:
                # The records of a replaced file are not damaged, so they must not be skipped.
                if file.is_replaced():
                    raise
                yield error.with_traceback(None)
            else:
                yield Block.from_file(Payloads.of([payload]), file.name, index)
        elif block := self._gather(numbers, read):
            yield block
        else:
            # Bisect to each bad record. Reading that one alone gives the precise error.
            for half in np.array_split(numbers, 2):
                yield from self._read(half, read)

    def _gather(self, wanted: Positions, read: ReadRanges) -> Block | None:
        """Copy the records into one buffer and verify them together. None if any is bad."""
        numbers, rows = np.unique(wanted, return_inverse=True)
        file_numbers = self._first_array.searchsorted(numbers, "right") - 1
        firsts = self._first_array[file_numbers]
        bases = self._bounds[firsts]
        starts, ends = self._bounds[numbers] - bases, self._bounds[numbers + 1] - bases

        frames = self._read_frames(file_numbers, starts, ends, read)
        data = np.frombuffer(bytearray().join([*frames, bytes(PADDING)]), np.uint8)
        bounds = offsets_of(ends - starts)
        if len(data) != bounds[-1] + PADDING or count_intact(data, bounds) < len(numbers):
            return None
        payloads = Payloads.in_frames(data, bounds)
        return Block(payloads, self._names[file_numbers], numbers - firsts)[rows]

    def _read_frames(
        self, file_numbers: Positions, starts: Positions, ends: Positions, read: ReadRanges
    ) -> Iterator[bytes | memoryview]:
        # Adjacent records are read as one range.
        has_gap = (starts[1:] != ends[:-1]) | (file_numbers[1:] != file_numbers[:-1])
        is_first, is_last = np.append(True, has_gap), np.append(has_gap, True)
        range_starts, range_ends = starts[is_first].tolist(), ends[is_last].tolist()
        range_files = file_numbers[is_first]
        cuts = [0, *(np.flatnonzero(np.diff(range_files)) + 1).tolist(), len(range_files)]
        files = [self.files[number] for number in range_files[cuts[:-1]].tolist()]

        def read_file(at: int) -> Ranges:
            own = slice(cuts[at], cuts[at + 1])
            ranges = read(files[at].plain, range_starts[own], range_ends[own])
            return [] if files[at].is_replaced() else ranges

        threads = 0 if self._is_local else _threads_for([file.plain for file in files])
        return chain.from_iterable(thread_map(read_file, range(len(files)), threads=threads))


class IndexedFile:
    """One file of a `RecordIndex`.

    Attributes:
        name: The name of the user's file.
        plain: The file to read from, which is the user's file or its inflated copy.
        checksums: Those of a few records of a local file, spread from its first to its last.
    """

    def __init__(self, name: str, plain: RecordFile, bounds: Positions, advice: str) -> None:
        self.name = name
        self.plain = plain
        self._advice = advice
        # A new file with records of the same sizes would pass every check, so a few checksums are
        # kept to identify this one. The time is not enough: touching or appending changes it too.
        self._checked_at = plain.last_change() if isinstance(plain, LocalFile) else None
        ends = bounds[1:]
        self._sampled_ends = ends[evenly_spaced(len(ends), _SAMPLED_CHECKSUMS)].tolist()
        self.checksums = [] if self._checked_at is None else self._read_checksums()

    def payload(self, index: int, start: int, end: int) -> bytes:
        """The verified payload of the record that lies between two offsets."""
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
            reason = f"the payload has {found:,} bytes, but {length:,} were indexed"
        elif not payload_matches(memoryview(frame)):
            reason = f"the payload of {length:,} bytes does not match its checksum"
        else:
            return frame[HEADER_BYTES:-FOOTER_BYTES]
        raise kind(
            reason, path=self.name, index=index, offset=start, length=end - start, advice=advice
        )

    def is_replaced(self) -> bool:
        """Whether a local file was replaced. A remote file checks its own version at each read."""
        plain = self.plain
        if not isinstance(plain, LocalFile) or (now := plain.last_change()) == self._checked_at:
            return False
        # A few changed checksums mean corruption or truncation, not a replaced file.
        remaining = [found for found in self._read_checksums() if len(found) == FOOTER_BYTES]
        if sum(map(ne, remaining, self.checksums)) > len(remaining) // 2:
            return True
        self._checked_at = now
        return False

    def _read_checksums(self) -> list[bytes]:
        ends = self._sampled_ends
        return self.plain.read_ranges([end - FOOTER_BYTES for end in ends], ends)


def _open(file: RecordFile, cache_dir: str | None) -> tuple[IndexedFile, RecordBounds]:
    """Find a file's records, inflating it into `cache_dir` if it is compressed."""
    if file.size() is None:
        raise ValueError(
            f"{file.name} is not seekable, and a Dataset needs random access. Save it as a file, "
            "or stream it with `read` or `read_batches`."
        )
    compression = file.compression()
    if compression is None:
        found = find_records(file)
        advice = "Fetch the file again if you can, or run `tfrecord-lite repair`."
        if found.trusted_index:
            advice += f" If `tfrecord-lite verify` finds no damage, delete {found.trusted_index}."
        return IndexedFile(file.name, file, found.bounds, advice), found
    if cache_dir is None:
        raise ValueError(
            f"{file.name} is {compression}-compressed, which allows no random access. Give "
            f"{argument('cache_dir')} to have it inflated there once, or decompress it with "
            "`tfrecord-lite copy`. To stream it as it is, use `read` or `read_batches` with "
            "shuffle=Shuffle(seed)."
        )
    copy, bounds = cached_copy(file, cache_dir)
    advice = f"If `tfrecord-lite verify` finds no damage, delete the inflated copy {copy.path}."
    return IndexedFile(file.name, copy, bounds, advice), RecordBounds(bounds)


def _threads_for(files: list[RecordFile]) -> int:
    """Threads pay off only where they wait for a network."""
    return 0 if all_local(files) else _REMOTE_FILES_AT_ONCE


def read_merged(file: RecordFile, starts: list[int], ends: list[int]) -> Ranges:
    """Read byte ranges that are in ascending order, with one read for ranges that are close."""
    ranges: list[bytes] = []
    while len(ranges) < len(starts):
        read_starts: list[int] = []
        read_ends: list[int] = []
        cuts, size = [], 0
        for row in range(len(ranges), len(starts)):
            start, end = starts[row], ends[row]
            if not read_ends or start - read_ends[-1] > file.seek_bytes:
                read_starts.append(start)
                read_ends.append(start)
            size += end - read_ends[-1]
            read_ends[-1] = end
            cuts.append((len(read_ends) - 1, start - read_starts[-1], end - read_starts[-1]))
            if size >= _MAX_BYTES_PER_CALL:
                break
        reads = file.read_ranges(read_starts, read_ends)
        ranges += [reads[number][start:end] for number, start, end in cuts]
    return ranges


class MemoryMaps:
    """Memory maps of local files, which save a system call per small record.

    Touching a map beyond the end of its file kills the process. So the size is checked at each
    use, and maps are used only in the consumer's thread, never while the consumer's code runs.
    """

    def __init__(self, min_ranges: int = _MIN_RANGES_TO_MAP) -> None:
        # A file is mapped once a single read asks for this many ranges of it.
        self._min_ranges = min_ranges
        self._maps: dict[RecordFile, mmap.mmap | None] = {}
        self._mapped_bytes = 0

    def read(self, file: RecordFile, starts: list[int], ends: list[int]) -> Ranges:
        """Like `read_merged`, which it falls back on."""
        if file not in self._maps and len(starts) >= self._min_ranges:
            self._maps[file] = self._map(file)
        mapped = self._maps.get(file)
        if mapped is None or mapped.size() < ends[-1]:
            return read_merged(file, starts, ends)
        view = memoryview(mapped)
        return [view[start:end] for start, end in zip(starts, ends, strict=True)]

    def release(self) -> None:
        self._maps.clear()

    def _map(self, file: RecordFile) -> mmap.mmap | None:
        descriptors = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else _MAX_MAPS
        has_room = len(_ALL_MAPS) < min(descriptors // 4, _MAX_MAPS)
        if isinstance(file, LocalFile) and has_room:
            # Some file systems cannot map files, and an empty file can never be mapped.
            with suppress(OSError, ValueError), open(file.path, "rb", buffering=0) as stream:
                if self._mapped_bytes + (file.size() or 0) <= _MAX_MAPPED_BYTES:
                    mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
                    if hasattr(mmap, "MADV_RANDOM"):
                        mapped.madvise(mmap.MADV_RANDOM)
                    self._mapped_bytes += len(mapped)
                    _ALL_MAPS.add(mapped)
                    return mapped
        return None
