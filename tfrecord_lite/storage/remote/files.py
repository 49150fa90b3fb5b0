"""One file behind a URL, and a stream over it that ends only where the file does."""

from __future__ import annotations

import gzip
import io
import os
import zlib
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from tfrecord_lite.framing.checksums import HEADER_BYTES, length_in
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.remote.backends import Backend, Entry

# Enough of a gzip stream to decompress the header of its first record.
_GZIP_PEEK_BYTES = 1 << 16


class RemoteFile(RecordFile):
    """The file as it was when it was found. Reading fails if it has changed since."""

    seek_bytes = 1 << 20

    def __init__(self, backend: Backend, name: str, entry: Entry) -> None:
        self.backend, self.name = backend, name
        # Some listings give names alone.
        self._entry = None if entry.size is None and entry.has_ranges else entry
        self._must_decode: bool | None = None

    @property
    def entry(self) -> Entry:
        self._entry = self._entry or self.backend.entry(self.name)
        if self._entry is None:
            raise FileNotFoundError(f"{self.name} is listed in its folder, but is not there")
        return self._entry

    @property
    def has_ranges(self) -> bool:
        return self.entry.has_ranges and not self._is_decoded_here()

    @property
    def is_fork_safe(self) -> bool:
        return True

    def size(self) -> int | None:
        return None if self._is_decoded_here() else self.entry.size

    def open(self) -> AbstractContextManager[Any]:
        # It fills each read, so a scan gives the same blocks however the bytes arrive.
        stream = io.BufferedReader(_Stream(self.backend, self.name, self.entry))
        # Asking takes a request, so it is only done for a file that starts as gzip does.
        if not self.backend.reports_encoding and stream.peek(2).startswith(b"\x1f\x8b"):
            self._entry = self.backend.with_encoding(self.name, self.entry)
        return _Decoded(self.name, "rb", fileobj=stream) if self._is_decoded_here() else stream

    def read_ranges(self, starts: Sequence[int], ends: Sequence[int]) -> list[bytes]:
        size = self.size()
        if size is None:
            return super().read_ranges(starts, ends)
        return self.backend.ranges(self.name, self.entry, starts, [min(end, size) for end in ends])

    def sibling(self, suffix: str) -> RecordFile | None:
        # Servers answer in many ways about a name that the URL's signature does not cover.
        with suppress(OSError):
            entry = self.backend.entry(self.name + suffix)
            if entry and not entry.is_folder:
                return RemoteFile(self.backend, self.name + suffix, entry)
        return None

    def identity(self) -> Hashable:
        return self.backend.identity(self.name)

    def stamp(self) -> str:
        return f"{self.backend.parts.url(self.name)} {self.entry.size} {self.entry.version}"

    def _is_decoded_here(self) -> bool:
        """Whether `open` must undo a `Content-Encoding: gzip`.

        Plain records that are stored that way are left as they are. They then read as any other
        gzip file, with a known size. Anything else, such as a label map, is decompressed here.
        """
        if self._must_decode is None and self.entry.is_gzip_encoded:
            self._must_decode = not self._is_gzip_of_records()
        return bool(self._must_decode)

    def _is_gzip_of_records(self) -> bool:
        if self.entry.size is None:
            return False
        end = min(self.entry.size, _GZIP_PEEK_BYTES)
        (head,) = self.backend.ranges(self.name, self.entry, [0], [end])
        try:
            header = zlib.decompressobj(wbits=31).decompress(head, HEADER_BYTES)
        except zlib.error:
            # The encoding is mislabelled, so the stored bytes are the file.
            return True
        return length_in(header) is not None


class _Decoded(gzip.GzipFile):
    """Undoes a `Content-Encoding: gzip`, and decompresses only as much as is read."""

    def read(self, size: int | None = -1) -> bytes:
        try:
            return super().read(size)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise OSError(
                f"cannot read {self.name}: it is sent with Content-Encoding: gzip, but is cut "
                f"short or is not gzip ({error}). Try again, or upload it again."
            ) from None


class _Stream(io.RawIOBase):
    """The chunks of a transfer. A seek within the current chunk needs no new request."""

    def __init__(self, backend: Backend, name: str, entry: Entry) -> None:
        self._backend, self._name, self._entry = backend, name, entry
        self._position = self._chunk_start = 0
        self._chunk = b""
        # The chunks after `_chunk`, and the process that they belong to.
        self._chunks: Iterator[bytes] | None = None
        self._process = os.getpid()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            if self._entry.size is None:
                raise io.UnsupportedOperation(f"the size of {self._name} is not known")
            offset += self._entry.size
        elif whence == io.SEEK_CUR:
            offset += self._position
        if not self._chunk_start <= offset <= self._chunk_start + len(self._chunk):
            self._chunk_start, self._chunk, self._chunks = offset, b"", None
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        if self._position == self._chunk_start + len(self._chunk):
            self._next_chunk()
        data = memoryview(self._chunk)[self._position - self._chunk_start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._chunks, self._chunk = None, b""
        super().close()

    def _next_chunk(self) -> None:
        # A forked child must not use its parent's connection or file position.
        if self._chunks is None or self._process != os.getpid():
            self._chunks = self._backend.chunks(self._name, self._entry, self._position)
            self._process = os.getpid()
        # After an error the iterator is finished, which must not look like the end of the file.
        chunks, self._chunks = self._chunks, None
        chunk = next(chunks, b"")
        self._chunks = chunks
        if chunk:
            self._chunk, self._chunk_start = chunk, self._position
