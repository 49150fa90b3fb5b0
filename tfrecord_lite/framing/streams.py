"""The uncompressed bytes of a binary stream, which may be unable to seek or return short reads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tfrecord_lite.errors import NotTFRecordError
from tfrecord_lite.framing.causes import recognise
from tfrecord_lite.framing.checksums import HEADER_BYTES, length_in
from tfrecord_lite.framing.compression import StreamFault, detect_compression, inflate

# Enough for every signature that `recognise` knows.
HEAD_BYTES = 512
_CHUNK_BYTES = 1 << 18


class ByteSource:
    """Fills buffers from a stream, inflating it if need be.

    A fault in the compression looks like the end: `fill` returns 0 until `fault` is cleared.
    """

    def __init__(
        self, stream: Any, *, path: str, size: int | None, compression: str | None, salvage: bool
    ) -> None:
        self._stream = stream
        self._seekable = bool(getattr(stream, "seekable", bool)())
        self._origin = stream.tell() if self._seekable else 0
        self._head = self._read_head()
        self._restarted = False
        self.compression = _settle_compression(self._head, compression, path)
        self.size = None if self.compression else size
        self.fault: StreamFault | None = None

        self._pieces: Iterator[bytes | StreamFault] | None
        self._pending = memoryview(b"")
        if self.compression:
            self._pieces = inflate(
                self._read_from_start, self.compression, can_restart=self._seekable, salvage=salvage
            )
        elif self._seekable and size is not None:
            self._pieces = None
            stream.seek(self._origin)
        else:
            self._pieces = self._read_from_start()

    def fill(self, buffer: memoryview) -> int:
        """Put the next bytes at the start of `buffer` and return their number; 0 at the end."""
        if self._pieces is None:
            return int(self._stream.readinto(buffer))
        filled = 0
        while filled < len(buffer) and self.fault is None:
            if not self._pending:
                # A pipe may have nothing more for a long time: hand over what has arrived.
                piece = next(self._pieces, None) if self._seekable or not filled else None
                if piece is None or isinstance(piece, StreamFault):
                    self.fault = piece
                    break
                self._pending = memoryview(piece)
            count = min(len(self._pending), len(buffer) - filled)
            buffer[filled : filled + count] = self._pending[:count]
            self._pending = self._pending[count:]
            filled += count
        return filled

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


def _settle_compression(head: bytes, asked: str | None, path: str) -> str | None:
    found = detect_compression(head)
    if asked in ("auto", found) or not head:
        return found
    if found or length_in(head) is not None:
        actual = f"{found}-compressed" if found else "not compressed"
        raise NotTFRecordError(
            f"the file is {actual}, but compression={asked!r} was given",
            path=path,
            advice=f'Pass compression={found!r}, or leave it at "auto".',
        )
    if foreign := recognise(head):
        raise NotTFRecordError(foreign.reason, path=path, advice=foreign.advice)
    return asked
