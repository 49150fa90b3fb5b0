"""Splitting large uncompressed files into byte ranges that separate machines can read.

A file does not say where its records start, and a payload may itself contain frames. So a header
that is found by searching is only a guess. All ranges are first scanned in parallel, each from its
guess. A scan is kept if it began where the previous range ended, and is otherwise done again from
there. Together the ranges then give exactly what one scan of the file gives.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfrecord_lite._threads import thread_map
from tfrecord_lite.datasets.read_options import (
    FILE_START,
    Event,
    ReadOptions,
    RecordStart,
    with_bounds,
    with_final_error,
)
from tfrecord_lite.errors import CorruptRecordError, RecordTooLargeError
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.checksums import HEADER_BYTES, find_headers
from tfrecord_lite.storage.files import RecordFile

MAX_RANGES = 1_000_000
_SEARCH_BYTES = 1 << 18


class RangeScan(NamedTuple):
    """What a scan of one byte range found."""

    first: RecordStart | None
    records: int
    errors: list[CorruptRecordError | RecordTooLargeError]
    # The first intact record after the range. None if the file has no more.
    following: RecordStart | None


# Stands for the scan before a file's first range.
START_OF_FILE = RangeScan(None, 0, [], FILE_START)


class ByteRange(NamedTuple):
    """The intact records whose offsets are in `range(start, end)`, and the damage after each.

    `end` is None for a file's last range.
    """

    file: RecordFile
    options: ReadOptions
    start: int
    end: int | None

    def guess(self) -> RangeScan | None:
        """Scan from the first header in the range. None if there is no header, or any error."""
        offset = self._first_header() if self.start else 0
        result = None if offset is None else self._scan(RecordStart(offset, 0), salvage=False)
        return None if result is None or result.errors else result

    def confirm(self, previous: RangeScan, guess: RangeScan | None) -> RangeScan:
        """Keep `guess` if it began where the previous byte range ended. Otherwise rescan."""
        first = previous.following
        if not (first and guess and guess.first and guess.first.offset == first.offset):
            return self._scan(first, salvage=True)
        following = guess.following
        if following:
            # The guess counted its records from zero.
            following = following._replace(record=first.record + following.record)
        return RangeScan(first, guess.records, [], following)

    def blocks(self, previous: RangeScan) -> Iterator[Block]:
        """The range's records, with `on_corrupt` applied to each error."""
        for event in self._events(previous.following, salvage=self.options.on_corrupt != "raise"):
            if isinstance(event, Block):
                yield event
            elif isinstance(event, CorruptRecordError):
                self.options.handle(event)

    def _scan(self, first: RecordStart | None, *, salvage: bool) -> RangeScan:
        records, errors, following = 0, [], None
        for event in with_final_error(self._events(first, salvage=salvage)):
            if isinstance(event, Block):
                records += len(event)
            elif isinstance(event, RecordStart):
                following = event
            else:
                errors.append(event)
        return RangeScan(first, records, errors, following)

    def _events(self, first: RecordStart | None, *, salvage: bool) -> Iterator[Event | RecordStart]:
        """The range's blocks and errors, and then the first intact record after it, if any."""
        if first is None:
            return
        end = np.inf if self.end is None else self.end
        if first.offset >= end:
            yield first
            return
        options = replace(self.options, on_corrupt="skip" if salvage else "raise")
        for event, bounds in with_bounds(options.scan(self.file, start=first), first.offset):
            if isinstance(event, Block) and bounds[-2] >= end:
                inside = int(bounds.searchsorted(end))
                if inside:
                    yield event[:inside]
                yield RecordStart(bounds.item(inside), event.indexes.item(inside))
                return
            yield event

    def _first_header(self) -> int | None:
        with self.file.open() as stream:
            stream.seek(self.start)
            offset, data = self.start, b""
            while (self.end is None or offset < self.end) and (more := stream.read(_SEARCH_BYTES)):
                data += more
                if len(data) >= HEADER_BYTES:
                    found = find_headers(np.frombuffer(data, np.uint8))
                    if len(found):
                        return offset + int(found[0])
                    searched = len(data) - HEADER_BYTES + 1
                    offset, data = offset + searched, data[searched:]
        return None


def byte_ranges(
    files: list[RecordFile], options: ReadOptions, max_bytes: int | None
) -> list[ByteRange]:
    """Split each file into ranges of about equal size. A file's first range starts at 0."""

    def starts_in(file: RecordFile) -> range:
        size = file.size() or 0
        # Only an uncompressed file has a first length.
        if not (max_bytes and size > max_bytes and file.has_ranges) or file.first_length() is None:
            return range(1)
        count = -(-size // max_bytes)
        return range(0, size, -(-size // count))

    starts_by_file = list(thread_map(starts_in, files))
    if sum(map(len, starts_by_file)) > max(MAX_RANGES, len(files)):
        raise ValueError(f"that makes over {MAX_RANGES:,} partitions. Use a larger blocksize.")
    return [
        ByteRange(file, options, start, end)
        for file, starts in zip(files, starts_by_file, strict=True)
        for start, end in zip(starts, [*starts[1:], None], strict=True)
    ]
