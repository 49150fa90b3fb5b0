"""Splitting a stream into verified blocks of payloads, and the faults between them.

A file is frames end to end (see `checksums`), with no magic number, footer or count.
A scan ends in one of these ways:

- the stream ends between two frames, which is the only valid ending;
- the file is not a TFRecord file, or a record is too large: the error is raised;
- there is damage: an error is yielded where it occurs, and with `salvage` the scan continues.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Positions
from tfrecord_lite._wording import location
from tfrecord_lite.errors import CorruptRecordError, RecordTooLargeError, argument
from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.framing.checksums import FRAME_BYTES, LENGTH, count_intact
from tfrecord_lite.framing.diagnosis import Diagnosis
from tfrecord_lite.framing.resync import Resync
from tfrecord_lite.framing.streams import ByteSource, Window

MAX_RECORD_BYTES = 2 << 30
BLOCK_BYTES = 4 << 20

# A run of frames shares one checksum call. Two equal errors cancel only if 256 MiB apart.
_MAX_RUN_BYTES = 16 << 20
# A failed run is wasted work, so runs start short again after a fault.
_RUN_BYTES_AFTER_FAULT = 1 << 10
# How far to search for the end of the damage when reading will stop there anyway.
_MAX_SEARCH_BYTES = 64 << 20


def scan(
    stream: Any,
    *,
    path: str,
    size: int | None = None,
    compression: str | None = "auto",
    max_record_bytes: int = MAX_RECORD_BYTES,
    salvage: bool = False,
    block_bytes: int = BLOCK_BYTES,
    offset: int = 0,
    index: int = 0,
    may_grow: bool = False,
) -> Iterator[Block | CorruptRecordError]:
    """Scan `stream` from its current position. Give `size` only for a stream with `readinto`.

    In the middle of a plain file, `offset` and `index` are those of the next record. With
    `may_grow`, the stream is measured again before a record is found to be cut.
    """
    source = ByteSource(
        stream, path=path, size=size, compression=compression, salvage=salvage, may_grow=may_grow
    )
    window = Window(source, block_bytes, offset)
    yield from _Scanner(window, path, index, max_record_bytes, salvage)


class _Scanner:
    def __init__(
        self, window: Window, path: str, index: int, max_record_bytes: int, salvage: bool
    ) -> None:
        self._window = window
        self._path = path
        self._max_record_bytes = max_record_bytes
        self._salvage = salvage
        max_search_bytes = float("inf") if salvage else _MAX_SEARCH_BYTES
        self._resync = Resync(window, max_record_bytes, max_search_bytes)
        self._diagnosis = Diagnosis(window, self._resync, path)
        self._offset = window.start
        self._index = index

    def __iter__(self) -> Iterator[Block | CorruptRecordError]:
        window = self._window
        run_bytes = _MAX_RUN_BYTES
        while True:
            window.keep = self._offset
            if not window.reach(self._offset + 1) and window.source.fault is None:
                return
            length = window.length_at(self._offset)
            bounds = None if length is None else self._intact_run(length, run_bytes)
            if bounds is not None:
                yield self._take(bounds)
                run_bytes = min(run_bytes * 2, _MAX_RUN_BYTES)
                continue
            error = self._diagnosis.fault_at(self._offset, self._index, length)
            self._offset += error.length
            self._index += error.length > 0
            run_bytes = _RUN_BYTES_AFTER_FAULT
            yield error
            if not self._salvage:
                return

    def _intact_run(self, first_length: int, run_bytes: int) -> Positions | None:
        """The bounds, in the window's buffer, of the intact frames from here on, if any."""
        window = self._window
        first_end = self._offset + FRAME_BYTES + first_length
        if first_length > self._max_record_bytes:
            # A length beyond the end of the file is damage, which `salvage` skips.
            if self._salvage and window.is_past_the_end(first_end):
                return None
            raise too_large_error(
                self._path, self._index, self._offset, first_length, self._max_record_bytes
            )
        if first_end - self._offset > run_bytes:
            if not self._resync.is_intact(self._offset, first_length):
                return None
            return np.array([self._offset - window.start, first_end - window.start], np.int64)
        if not window.holds(first_end):
            return None

        stop = min(window.end, self._offset + run_bytes)
        found = hop(window.data.data, self._offset - window.start, stop - window.start)
        # NumPy 1 on Windows would choose int32, which overflows once a file's offset is added.
        bounds = np.array(found, np.int64)
        if self._max_record_bytes < run_bytes:
            too_large = np.flatnonzero(np.diff(bounds) > self._max_record_bytes + FRAME_BYTES)
            bounds = bounds[: too_large[0] + 1] if len(too_large) else bounds
        count = count_intact(window.data, bounds)
        return bounds[: count + 1] if count else None

    def _take(self, bounds: Positions) -> Block:
        window = self._window
        block = Block.from_file(Payloads.in_frames(window.data, bounds), self._path, self._index)
        self._offset = window.start + int(bounds[-1])
        self._index += len(block)
        return block


def hop(buffer: memoryview, position: int, stop: int) -> list[int]:
    """`position`, then the end of each frame that fits before `stop`. Nothing is verified.

    `buffer` must extend 8 bytes past `stop`.
    """
    bounds: list[int] = []
    append, unpack = bounds.append, LENGTH.unpack_from
    while position <= stop:
        append(position)
        position += unpack(buffer, position)[0] + FRAME_BYTES
    return bounds


def too_large_error(
    path: str, index: int, offset: int, length: int, limit: int
) -> RecordTooLargeError:
    return RecordTooLargeError(
        f"{location(path, index, offset)}: the header claims {length:,} bytes, but the limit is "
        f"{limit:,}. Increase {argument('max_record_bytes')} if you expect records of that size.",
        path=path,
        index=index,
        offset=offset,
        length=length,
    )
