"""One file behind a URL, and a stream over it that ends only where the file does."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.remote.backends import Backend, Entry, cut_short
from tfrecord_lite.storage.remote.requests import explained, pause_or_raise
from tfrecord_lite.storage.urls import Location


class RemoteFile(RecordFile):
    """The file as it was when it was found. Reading fails if it has changed since."""

    seek_bytes = 1 << 20

    def __init__(self, backend: Backend, name: str, entry: Entry) -> None:
        self.backend = backend
        self.name = name
        self.location = Location(backend, name)
        # Some listings give names alone.
        self._entry = None if entry.size is None and entry.has_ranges else entry

    @property
    def entry(self) -> Entry:
        self._entry = self._entry or self.backend.entry(self.name)
        if self._entry is None:
            raise FileNotFoundError(f"{self.name} is listed in its folder, but is not there")
        return self._entry

    @property
    def has_ranges(self) -> bool:
        """Whether a part of the file can be had without all that comes before it."""
        return self.entry.has_ranges

    def size(self) -> int | None:
        return self.entry.size

    def open(self) -> AbstractContextManager[Any]:
        return _Stream(self)

    def read_ranges(self, starts: Sequence[int], ends: Sequence[int]) -> list[bytes]:
        size = self.size()
        if size is None:
            return super().read_ranges(starts, ends)
        return self.backend.ranges(self.name, self.entry, starts, [min(end, size) for end in ends])

    def sibling(self, suffix: str) -> RecordFile | None:
        # A server may answer in many ways about a name that a signature does not cover.
        with suppress(OSError):
            entry = self.backend.entry(self.name + suffix)
            if entry and not entry.is_folder:
                return RemoteFile(self.backend, self.name + suffix, entry)
        return None

    def stamp(self) -> str:
        return f"{self.backend.wrapping.url(self.name)} {self.size()} {self.entry.version}"

    def chunks(self, position: int) -> Iterator[bytes]:
        """Every byte from `position` on. A transfer that breaks off is taken up where it did."""
        entry, failures = self.entry, 0
        while True:
            try:
                with explained(f"read {self.name}", self.backend.wrapping):
                    for chunk in self.backend.chunks(self.name, entry, position):
                        position, failures = position + len(chunk), 0
                        yield chunk
                    if position < (entry.size or 0):
                        raise cut_short(position, entry)
                    return
            except OSError as error:
                pause_or_raise(error, failures)
                failures += 1


class _Stream(io.RawIOBase):
    """Reads are filled whole, so a scan gives the same blocks however the bytes arrive."""

    def __init__(self, file: RemoteFile) -> None:
        self._file = file
        self._start_at(0)

    def _start_at(self, position: int) -> None:
        self._position = position
        self._chunk_start = position
        self._chunk = b""
        self._chunks: Iterator[bytes] = self._file.chunks(position)
        self._failure: BaseException | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            size = self._file.size()
            if size is None:
                raise io.UnsupportedOperation(f"the size of {self._file.name} is not known")
            offset += size
        elif whence == io.SEEK_CUR:
            offset += self._position
        if self._chunk_start <= offset <= self._chunk_start + len(self._chunk):
            self._position = offset
        else:
            self._start_at(offset)
        return offset

    def readinto(self, buffer: Any) -> int:
        target, filled = memoryview(buffer).cast("B"), 0
        while filled < len(target):
            used = self._position - self._chunk_start
            if used == len(self._chunk):
                if self._advance():
                    continue
                # The bytes before a failure are delivered first.
                if self._failure and not filled:
                    raise self._failure
                break
            piece = memoryview(self._chunk)[used : used + len(target) - filled]
            target[filled : filled + len(piece)] = piece
            filled += len(piece)
            self._position += len(piece)
        return filled

    def close(self) -> None:
        self._chunks, self._chunk = iter(()), b""
        super().close()

    def _advance(self) -> bool:
        try:
            chunk = next(self._chunks, b"")
        except OSError as error:
            self._failure, chunk = error, b""
        except BaseException as error:
            self._failure = error
            raise
        if chunk:
            self._chunk, self._chunk_start = chunk, self._position
        return bool(chunk)
