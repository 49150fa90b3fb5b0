"""Getting the uncompressed bytes of a binary stream into memory.

The stream need not be seekable, and may return fewer bytes than were asked for.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrecord_lite._arrays import PADDING, Bytes
from tfrecord_lite.errors import NotTFRecordError
from tfrecord_lite.framing.causes import HEAD_BYTES, instead_of_records
from tfrecord_lite.framing.checksums import HEADER_BYTES, length_in
from tfrecord_lite.framing.compression import StreamFault, detect_compression, inflate

_CHUNK_BYTES = 1 << 18
# The first reads are small, so that the first record arrives quickly.
_FIRST_STEP = 1 << 16


class ByteSource:
    """Fills buffers from a stream, decompressing it if necessary.

    A fault in the compression looks like the end: `fill` returns 0 until `fault` is cleared.
    """

    def __init__(
        self,
        stream: Any,
        *,
        path: str,
        size: int | None,
        compression: str | None,
        salvage: bool,
        may_grow: bool = False,
    ) -> None:
        self._may_grow = may_grow
        self._stream = stream
        self._seekable = bool(getattr(stream, "seekable", bool)())
        self._origin = stream.tell() if self._seekable else 0
        self._head = self._read_head()
        self._restarted = False
        self.compression = _choose_compression(self._head, compression, path)
        self.size = None if self.compression else size
        self.fault: StreamFault | None = None

        self._chunks: Iterator[bytes | StreamFault] | None
        self._pending = memoryview(b"")
        if self.compression:
            self._chunks = inflate(
                self._read_from_start, self.compression, can_restart=self._seekable, salvage=salvage
            )
        elif self._seekable and size is not None:
            self._chunks = None
            stream.seek(self._origin)
        else:
            self._chunks = self._read_from_start()

    def fill(self, buffer: memoryview) -> int:
        """Put the next bytes at the start of `buffer` and return their number; 0 at the end."""
        if self._chunks is None:
            return int(self._stream.readinto(buffer))
        filled = 0
        while filled < len(buffer) and self.fault is None:
            if not self._pending:
                # A pipe may have nothing more for a long time: return what has arrived.
                chunk = next(self._chunks, None) if self._seekable or not filled else None
                if chunk is None or isinstance(chunk, StreamFault):
                    self.fault = chunk
                    break
                self._pending = memoryview(chunk)
            count = min(len(self._pending), len(buffer) - filled)
            buffer[filled : filled + count] = self._pending[:count]
            self._pending = self._pending[count:]
            filled += count
        return filled

    def measure_again(self) -> None:
        """Update `size`, since a writer may be adding to the file."""
        if self._may_grow and self._chunks is None:
            position = self._stream.tell()
            self.size = self._stream.seek(0, io.SEEK_END)
            self._stream.seek(position)

    def _read_head(self) -> bytes:
        head = b""
        while len(head) < HEAD_BYTES and length_in(head) is None:
            chunk = self._read(
                (HEADER_BYTES if len(head) < HEADER_BYTES else HEAD_BYTES) - len(head)
            )
            if not chunk:
                break
            head += chunk
        return head

    def _read_from_start(self) -> Iterator[bytes]:
        if self._restarted:
            self._stream.seek(self._origin + len(self._head))
        self._restarted = True
        yield self._head
        while chunk := self._read(_CHUNK_BYTES):
            yield chunk

    def _read(self, size: int) -> bytes:
        stream = self._stream
        # `peek` marks the buffered readers, whose `read` would wait for all `size` bytes.
        chunk = stream.read1(size) if hasattr(stream, "peek") else stream.read(size)
        if chunk is None:
            raise BlockingIOError("the stream has no data ready: open it in blocking mode")
        return bytes(chunk)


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
        self._is_size_final = False
        self._block_bytes = block_bytes
        self._step = min(_FIRST_STEP, block_bytes)

    def reach(self, stop: int) -> bool:
        """Read until `stop` is in memory. False if the stream ends first."""
        while self.end < stop and not self.ended:
            if self.end - self.start == len(self.data) - PADDING:
                self._new_buffer(stop)
            free = self.data.data[self.end - self.start : -PADDING]
            if self._is_size_final:
                free = free[: (self.source.size or 0) - self.end]
            count = self.source.fill(free) if free else 0
            self.end += count
            self.ended = count == 0
        return self.end >= stop

    def holds(self, stop: int) -> bool:
        """`reach`, but without reading if the file's size already gives the answer."""
        return not self.is_past_the_end(stop) and self.reach(stop)

    def is_past_the_end(self, stop: int) -> bool:
        """Whether the file ends before `stop`. Once it does, what a writer adds is not read.

        Otherwise a record that was found to be cut could then be whole, and be taken for damage.
        """
        source = self.source
        if source.size is None or stop <= max(source.size, self.end):
            return False
        if not self._is_size_final:
            source.measure_again()
            self._is_size_final = self.end <= source.size < stop
        return self._is_size_final

    def view(self, start: int, stop: int) -> memoryview:
        """The bytes between two offsets, as far as they are in memory."""
        return self.data.data[start - self.start : min(stop, self.end) - self.start]

    def length_at(self, offset: int) -> int | None:
        """The payload length in the header at `offset`, or None if no valid header is there."""
        self.reach(offset + HEADER_BYTES)
        return length_in(self.view(offset, offset + HEADER_BYTES))

    def _new_buffer(self, stop: int) -> None:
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


def _choose_compression(head: bytes, asked: str | None, path: str) -> str | None:
    found = detect_compression(head)
    if asked in ("auto", found) or not head:
        return found
    if found or length_in(head) is not None:
        actual = f"{found}-compressed" if found else "not compressed"
        raise NotTFRecordError(
            f"the file is {actual}, but its compression was given as {asked or 'none'}",
            path=path,
            advice=f'Give {found or "none"} instead, or leave it at "auto".',
        )
    if other_format := instead_of_records(head):
        raise NotTFRecordError(other_format.reason, path=path, advice=other_format.advice)
    return asked
