"""Finding the offsets of a plain file's records, by jumping from header to header."""

from __future__ import annotations

from array import array
from collections.abc import Callable

import numpy as np

from tfrecord_lite._arrays import Positions, words_at
from tfrecord_lite.framing.checksums import (
    CHECKSUM,
    FRAME_BYTES,
    HEADER_BYTES,
    LENGTH,
    header_for,
    length_in,
)
from tfrecord_lite.framing.scanner import hop

_MIN_BLOCK_BYTES = 1 << 20


def find_bounds(read: Callable[[int, int], bytes], size: int, seek_bytes: int) -> Positions | None:
    """Where each frame starts, and then `size`; None unless valid headers lead exactly there.

    `read(start, end)` gives the file's bytes. Where records are larger than `seek_bytes`, only
    their headers are read. Payloads are not checked.
    """
    bounds = array("q")
    position, step = 0, seek_bytes // 4
    while position < size:
        data = read(position, min(position + step, size))
        length = length_in(data)
        if length is None:
            return None
        count, passed = 1, length + FRAME_BYTES
        if passed + HEADER_BYTES > len(data):
            bounds.append(position)
        else:
            starts = np.array(hop(memoryview(data), 0, len(data) - HEADER_BYTES), np.int64)
            if not _are_headers(data, starts):
                return None
            bounds.frombytes((starts + position).tobytes())
            last = int(starts[-1])
            count, passed = len(starts), last + LENGTH.unpack_from(data, last)[0] + FRAME_BYTES
        position += passed
        if passed > count * seek_bytes:
            step = HEADER_BYTES
        else:
            step = min(max(step * 4, seek_bytes // 4), max(seek_bytes * 16, _MIN_BLOCK_BYTES))
    bounds.append(size)
    return np.frombuffer(bounds, np.int64) if position == size else None


def _are_headers(data: bytes, starts: Positions) -> bool:
    buffer = np.frombuffer(data, np.uint8)
    lengths, length_index = np.unique(words_at(buffer, "<u8")[starts], return_inverse=True)
    headers = b"".join(map(header_for, lengths.tolist()))
    checksums = np.frombuffer(headers, "<u4")[2 :: HEADER_BYTES // CHECKSUM.size]
    return np.array_equal(words_at(buffer, "<u4")[starts + LENGTH.size], checksums[length_index])
