"""Splitting large uncompressed files into byte ranges that separate machines can read.

A file does not say where its records start, and a payload may itself contain frames. So a header
that is found by searching is only a guess. All ranges are first scanned in parallel, each from its
guess. A scan is kept if it began where the previous range ended, and is otherwise done again from
there. Together the ranges then give exactly what one scan of the file gives.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tfrecord_lite._threads import thread_map
from tfrecord_lite.datasets.read_options import FILE_START, Event, ReadOptions, RecordStart
from tfrecord_lite.errors import CorruptRecordError, RecordTooLargeError
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.checksums import FRAME_BYTES, HEADER_BYTES, find_headers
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
            else:
                self.options.handle(event)

    def _scan(self, first: RecordStart | None, *, salvage: bool) -> RangeScan:
        events, records = self._events(first, salvage=salvage), 0
        errors: list[CorruptRecordError | RecordTooLargeError] = []
        try:
            while True:
                event = next(events)
                if isinstance(event, Block):
                    records += len(event)
                else:
                    errors.append(event)
        except StopIteration as stop:
            return RangeScan(first, records, errors, stop.value)
        except (CorruptRecordError, RecordTooLargeError) as error:
            return RangeScan(first, records, [*errors, error.with_traceback(None)], None)

    def _events(
        self, first: RecordStart | None, *, salvage: bool
    ) -> Generator[Event, None, RecordStart | None]:
        """Yield the range's blocks and errors, and return the first intact record after it."""
        if first is None or (self.end is not None and first.offset >= self.end):
            return first
        offset = first.offset
        options = replace(self.options, on_corrupt="skip" if salvage else "raise")
        with self.file.open() as stream:
            for event in options.scan_open(self.file, stream, start=first):
                if not isinstance(event, Block):
                    offset = event.offset + event.length
                    yield event
                    continue
                payloads = event.payloads
                offsets = payloads.starts + (offset - payloads.starts[0])
                inside = len(event) if self.end is None else int(offsets.searchsorted(self.end))
                if inside:
                    yield event[:inside]
                if inside < len(event):
                    return RecordStart(int(offsets[inside]), int(event.indexes[inside]))
                offset = int(offsets[-1] + payloads.ends[-1] - payloads.starts[-1]) + FRAME_BYTES
        return None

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
        if max_bytes is None or size <= max_bytes or not _can_be_split(file):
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


def _can_be_split(file: RecordFile) -> bool:
    """Only an uncompressed file starts with a valid header."""
    return file.has_ranges and file.first_length() is not None
