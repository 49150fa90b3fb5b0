"""The part of a stream that is in memory, addressed by offsets in the stream."""

from __future__ import annotations

import numpy as np

from tfrecord_lite._arrays import PADDING, Bytes
from tfrecord_lite.framing.checksums import HEADER_BYTES, length_in
from tfrecord_lite.framing.streams import ByteSource

# The first reads are small, so that the first record comes at once.
_FIRST_STEP = 1 << 16


class Window:
    """Holds the bytes from `start` to `end` in `data`. Those before `keep` may be dropped.

    Bytes never move inside a buffer, so blocks that were cut from it stay valid. A buffer grows
    only with bytes that exist, never with a length that a header claims.
    """

    def __init__(self, source: ByteSource, block_bytes: int, offset: int = 0) -> None:
        self.source = source
        self.data: Bytes = np.empty(PADDING, np.uint8)
        self.start = self.end = self.keep = offset
        self.ended = False
        self._block_bytes = block_bytes
        self._step = min(_FIRST_STEP, block_bytes)

    def reach(self, stop: int) -> bool:
        """Read on until `stop` is in memory. False if the stream ends first."""
        while self.end < stop and not self.ended:
            if self.end - self.start == len(self.data) - PADDING:
                self._renew(stop)
            count = self.source.fill(self.data.data[self.end - self.start : -PADDING])
            self.end += count
            self.ended = count == 0
        return self.end >= stop

    def holds(self, stop: int) -> bool:
        """`reach`, but without reading where the file's size already gives the answer."""
        return not self.is_past_the_end(stop) and self.reach(stop)

    def is_past_the_end(self, stop: int) -> bool:
        size = self.source.size
        return size is not None and self.end <= size < stop

    def view(self, start: int, stop: int) -> memoryview:
        """The bytes between two offsets, as far as they are in memory."""
        return self.data.data[start - self.start : min(stop, self.end) - self.start]

    def length_at(self, offset: int) -> int | None:
        """The payload length in the header at `offset`, or None if no good header is there."""
        self.reach(offset + HEADER_BYTES)
        return length_in(self.view(offset, offset + HEADER_BYTES))

    def _renew(self, stop: int) -> None:
        kept = self.end - self.keep
        # Buffers of one size reuse each other's memory. Doubling keeps the copying linear, however
        # far back `keep` stays.
        capacity = self._step if 2 * kept <= self._step else 2 * kept
        size = self.source.size
        if size is not None and self.end <= size:
            # One byte more than the file holds leaves room for the read that finds its end.
            capacity = min(max(capacity, stop - self.keep), size - self.keep + 1)
        data = np.empty(capacity + PADDING, np.uint8)
        data[:kept] = self.data[self.keep - self.start : self.end - self.start]
        self.data, self.start = data, self.keep
        self._step = min(self._step * 8, self._block_bytes)
