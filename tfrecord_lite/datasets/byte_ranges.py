"""Cutting large plain files into pieces that separate machines can read.

A file does not say where its records start, and a payload may itself hold frames, so a start that
was found by searching is only a guess. Every piece is first walked from such a guess, all at once.
Then each is settled in turn: the walk counts only if it began exactly where the piece before it
ended. If not, it is done again from there. So the pieces hold what one scan of the file gives.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._threads import thread_map
from tfrecord_lite.datasets.scan import Event, ScanOptions
from tfrecord_lite.errors import CorruptRecordError, RecordTooLargeError
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.checksums import FRAME_BYTES, HEADER_BYTES, find_headers
from tfrecord_lite.framing.scanner import scan
from tfrecord_lite.storage.files import RecordFile

MAX_PIECES = 1_000_000
_SEARCH_BYTES = 1 << 18


class Start(NamedTuple):
    """Where an intact record starts, and its number in the file."""

    offset: int
    record: int


class Walk(NamedTuple):
    start: Start | None
    records: int
    errors: list[CorruptRecordError | RecordTooLargeError]
    # The first intact record after the piece. None where the file has no more.
    end: Start | None


BEFORE_THE_FILE = Walk(None, 0, [], Start(0, 0))


class ByteRange(NamedTuple):
    """The intact records that start from byte `low` to before `high`, and the damage after each."""

    file: RecordFile
    options: ScanOptions
    low: int
    high: int | None

    def guess(self) -> Walk | None:
        """A walk from the first header in the piece, if it meets nothing but intact records."""
        offset = self._first_header() if self.low else 0
        walk = None if offset is None else self._walk(Start(offset, 0), salvage=False)
        return None if walk is None or walk.errors else walk

    def settle(self, before: Walk, guess: Walk | None) -> Walk:
        """The true walk, given the true one of the piece before."""
        start = before.end
        if not (start and guess and guess.start and guess.start.offset == start.offset):
            return self._walk(start, salvage=True)
        end = guess.end and Start(guess.end.offset, start.record + guess.end.record)
        return Walk(start, guess.records, [], end)

    def blocks(self, before: Walk) -> Iterator[Block]:
        """The records, with the policy applied to the faults."""
        for event in self._events(before.end, salvage=self.options.on_corrupt != "raise"):
            if isinstance(event, Block):
                yield event
            else:
                self.options.handle(event)

    def _walk(self, start: Start | None, *, salvage: bool) -> Walk:
        events, records = self._events(start, salvage=salvage), 0
        errors: list[CorruptRecordError | RecordTooLargeError] = []
        try:
            while True:
                event = next(events)
                if isinstance(event, Block):
                    records += len(event)
                else:
                    errors.append(event)
        except StopIteration as stop:
            return Walk(start, records, errors, stop.value)
        except (CorruptRecordError, RecordTooLargeError) as error:
            return Walk(start, records, [*errors, error.with_traceback(None)], None)

    def _events(
        self, start: Start | None, *, salvage: bool
    ) -> Generator[Event, None, Start | None]:
        """Returns the first intact record that is not this piece's."""
        if start is None or (self.high is not None and start.offset >= self.high):
            return start
        offset = start.offset
        with self.file.open() as stream:
            for event in self._scan(stream, start, salvage):
                if not isinstance(event, Block):
                    offset = event.offset + event.length
                    yield event
                    continue
                payloads = event.payloads
                offsets = payloads.starts + (offset - payloads.starts[0])
                mine = len(event) if self.high is None else int(offsets.searchsorted(self.high))
                if mine:
                    yield event[:mine]
                if mine < len(event):
                    return Start(int(offsets[mine]), int(event.indexes[mine]))
                offset = int(offsets[-1] + payloads.ends[-1] - payloads.starts[-1]) + FRAME_BYTES
        return None

    def _scan(self, stream: Any, start: Start, salvage: bool) -> Iterator[Event]:
        if start.offset:
            stream.seek(start.offset)
        return scan(
            stream,
            path=self.file.name,
            size=self.file.size(),
            compression=self.options.compression,
            max_record_bytes=self.options.max_record_bytes,
            salvage=salvage,
            offset=start.offset,
            index=start.record,
        )

    def _first_header(self) -> int | None:
        with self.file.open() as stream:
            stream.seek(self.low)
            offset, data = self.low, b""
            while (self.high is None or offset < self.high) and (
                more := stream.read(_SEARCH_BYTES)
            ):
                data += more
                if len(data) >= HEADER_BYTES:
                    found = find_headers(np.frombuffer(data, np.uint8))
                    if len(found):
                        return offset + int(found[0])
                    searched = len(data) - HEADER_BYTES + 1
                    offset, data = offset + searched, data[searched:]
        return None


def byte_ranges(
    files: list[RecordFile], options: ScanOptions, most_bytes: int | None
) -> list[ByteRange]:
    """The pieces of each file in turn, of about equal size. A file's first has `low == 0`."""

    def cuts_in(file: RecordFile) -> range:
        size = file.size() or 0
        if most_bytes is None or size <= most_bytes or not _can_be_cut(file):
            return range(1)
        count = -(-size // most_bytes)
        return range(0, size, -(-size // count))

    cuts = list(thread_map(cuts_in, files))
    if sum(map(len, cuts)) > max(MAX_PIECES, len(files)):
        raise ValueError(f"that makes over {MAX_PIECES:,} partitions: raise blocksize")
    return [
        ByteRange(file, options, low, high)
        for file, lows in zip(files, cuts, strict=True)
        for low, high in zip(lows, [*lows[1:], None], strict=True)
    ]


def _can_be_cut(file: RecordFile) -> bool:
    """Only a plain file starts with a good header."""
    has_ranges = getattr(file, "has_ranges", True)
    return has_ranges and file.first_length() is not None
