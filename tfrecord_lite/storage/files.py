"""The interface of one input file, and its implementations for local files and open streams.

`storage/remote` has the implementation for URLs.
"""

from __future__ import annotations

import io
import os
import platform
import stat
import time
import zlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

from tfrecord_lite._threads import thread_map
from tfrecord_lite.framing.causes import HEAD_BYTES
from tfrecord_lite.framing.checksums import HEADER_BYTES, length_in
from tfrecord_lite.framing.compression import detect_compression

# A fingerprint covers this much of each end of a file.
_FINGERPRINT_BYTES = 2048
# Two writes that are closer together than this may leave the same modification time.
_CLOCK_TICK_NS = 20_000_000
_MAX_WAITS_FOR_APPEND = 25
# From this many files on, threads are faster, especially on a network file system.
_MIN_FILES_FOR_THREADS = 64


class RecordFile:
    """One input file.

    Random access needs a file that is repeatable, knows its size and can be pickled.

    Attributes:
        name: What messages call the file.
        is_repeatable: Whether the file can be opened more than once, which a pipe cannot.
        seek_bytes: Reading this many bytes costs about as much as starting another read.
    """

    name: str
    is_repeatable = True
    seek_bytes = 16 << 10

    @property
    def has_ranges(self) -> bool:
        """Whether a byte range can be read without reading everything before it."""
        return True

    @property
    def is_fork_safe(self) -> bool:
        """Whether a parent and its forked child can both go on reading an open stream."""
        return False

    def size(self) -> int | None:
        """The stored size in bytes, or None if it is not known."""
        return None

    def open(self) -> AbstractContextManager[Any]:
        """A binary stream at the file's start. It has `readinto` if the size is known."""
        raise NotImplementedError

    def read_ranges(self, starts: Sequence[int], ends: Sequence[int]) -> list[bytes]:
        """The bytes from each start to its end, or to the end of the file if that comes first.

        Nothing stays open after the call, so it is safe in any thread or forked process.
        """
        with self.open() as stream:
            return [_read_at(stream, *bounds) for bounds in zip(starts, ends, strict=True)]

    def read_range(self, start: int, end: int) -> bytes:
        return self.read_ranges([start], [end])[0]

    def first_length(self) -> int | None:
        """The first payload's length. None if the file is compressed or has no valid header."""
        return length_in(self.read_range(0, HEADER_BYTES))

    def compression(self) -> str | None:
        """The compression that the first bytes show. None if none, or if the size is unknown."""
        size = min(self.size() or 0, HEAD_BYTES)
        return detect_compression(self.read_range(0, size)) if size else None

    def sibling(self, suffix: str) -> RecordFile | None:
        """The file whose name is this one's followed by `suffix`, if it exists."""
        return None

    def identity(self) -> Hashable:
        """Equal for all names of one file."""
        return self.name

    def stamp(self) -> str:
        """A cache key: text that identifies the file, and changes when its content does."""
        raise NotImplementedError


class _Version(NamedTuple):
    """The state of a local file when it was last checked."""

    machine: str
    inode: int
    size: int
    modified_ns: int
    # True if a further write could have left `modified_ns` unchanged.
    is_recent: bool
    fingerprint: int | None = None

    @classmethod
    def of(cls, status: os.stat_result) -> _Version:
        is_recent = abs(time.time_ns() - status.st_mtime_ns) < _CLOCK_TICK_NS
        return cls(platform.node(), status.st_ino, status.st_size, status.st_mtime_ns, is_recent)


class LocalFile(RecordFile):
    """A path on this machine.

    A stream from `open` raises `OSError` if the file has been replaced or shortened since this
    object was made. The file may grow. `read_ranges` makes no such check.
    """

    def __init__(self, name: str, path: str | None = None) -> None:
        self.name = name
        # Reading is lazy, and the working directory may change before it starts.
        self.path = path or (name if os.path.isabs(name) else os.path.join(os.getcwd(), name))
        status = os.stat(path or name)
        self.is_repeatable = stat.S_ISREG(status.st_mode)
        self._listed_size = status.st_size
        self._version = _Version.of(status)

    @property
    def is_fork_safe(self) -> bool:
        return self.is_repeatable and hasattr(os, "preadv")

    def size(self) -> int | None:
        return os.path.getsize(self.path) if self.is_repeatable else None

    def open(self) -> AbstractContextManager[Any]:
        if not self.is_repeatable:
            return io.FileIO(self.path)
        self.take_fingerprint()
        return LocalStream(lambda: io.FileIO(self.path), self._check_version)

    def read_ranges(self, starts: Sequence[int], ends: Sequence[int]) -> list[bytes]:
        with io.FileIO(self.path) as stream:
            return [_read_at(stream, *bounds) for bounds in zip(starts, ends, strict=True)]

    def sibling(self, suffix: str) -> RecordFile | None:
        return LocalFile(self.path + suffix) if os.path.isfile(self.path + suffix) else None

    def identity(self) -> Hashable:
        return identity_of(self.path)

    def stamp(self) -> str:
        status = os.stat(self.path)
        # Copying can keep the time, but a compressed file ends with its content's checksum.
        tail = self.read_range(max(status.st_size - 8, 0), status.st_size).hex()
        return f"{os.path.realpath(self.path)} {status.st_size} {status.st_mtime_ns} {tail}"

    def last_change(self) -> int:
        """When the file was last written or renamed, in nanoseconds."""
        status = os.stat(self.path)
        return max(status.st_mtime_ns, status.st_ctime_ns)

    def refreshed(self) -> LocalFile:
        """The file that has this path now, for a new pass."""
        return LocalFile(self.name, self.path)

    def has_grown(self) -> bool:
        return (self.size() or 0) > self._listed_size

    def take_fingerprint(self) -> None:
        """Checksum both ends of the file, to tell later whether it grew or was rewritten."""
        if self.is_repeatable and self._version.fingerprint is None:
            self._check_version()
            self._version = self._version._replace(fingerprint=self._fingerprint(self._version))

    def _fingerprint(self, version: _Version) -> int:
        count = min(version.size, _FINGERPRINT_BYTES)
        ends = self.read_ranges([0, version.size - count], [count, version.size])
        return zlib.crc32(b"".join(ends))

    def _check_version(self, waits: int = _MAX_WAITS_FOR_APPEND) -> None:
        known = self._version
        try:
            now = _Version.of(os.stat(self.path))
        except FileNotFoundError:
            # A file that is deleted while it is open keeps its content.
            return
        if now._replace(is_recent=False, fingerprint=known.fingerprint) == known:
            return
        problem = self._change_between(known, now)
        if problem == "modified" and waits:
            # An append sets the time before the size, so for a moment it looks like an edit.
            time.sleep(_CLOCK_TICK_NS / 1e9)
            return self._check_version(waits - 1)
        if problem:
            raise OSError(
                f"{self.name} was {problem} while it was being read. "
                "Start reading again once it is complete."
            )
        if known.fingerprint is not None:
            now = now._replace(fingerprint=self._fingerprint(now))
        self._version = now

    def _change_between(self, known: _Version, now: _Version) -> str | None:
        """What happened to the file, or None if it still starts with the known content."""
        # Inodes and times mean nothing on another machine, and some mounts renumber inodes.
        was_written = now.machine == known.machine and (
            (now.size, now.modified_ns) != (known.size, known.modified_ns)
        )
        if was_written and now.inode != known.inode:
            return "replaced"
        if now.size < known.size:
            return "shortened"
        if known.fingerprint is None:
            return "modified" if was_written and now.size == known.size else None
        return None if self._fingerprint(known) == known.fingerprint else "replaced"


class LocalStream(io.RawIOBase):
    """Reads at a position of its own, since a forked child shares the descriptor's position.

    On Windows nobody can replace a file that is open, so there it is open only during each read.
    Otherwise a paused reader, or the traceback of a failed one, would block every writer.
    """

    _raw: io.FileIO | None = None

    def __init__(
        self, open_raw: Callable[[], io.FileIO], check_version: Callable[[], None]
    ) -> None:
        self._open_raw = open_raw
        self._check_version = check_version
        self._position = 0
        if hasattr(os, "preadv"):
            self._raw = open_raw()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_CUR:
            offset += self._position
        elif whence == io.SEEK_END:
            with nullcontext(self._raw) if self._raw else self._open_raw() as raw:
                offset += os.fstat(raw.fileno()).st_size
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        if self._raw:
            count = os.preadv(self._raw.fileno(), [buffer], self._position)
        else:
            with self._open_raw() as raw:
                raw.seek(self._position)
                count = raw.readinto(buffer)
        # After the read, so that no byte of a newer version gets through.
        self._check_version()
        self._position += count
        return count

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(1 << 20), b""))

    def close(self) -> None:
        if self._raw:
            self._raw.close()
        super().close()


class RangeStream(io.RawIOBase):
    """Reads a file up to `stop`. It keeps nothing open between reads, and never reads ahead."""

    def __init__(self, file: RecordFile, stop: int | None) -> None:
        self._file, self._stop, self._position = file, stop, 0

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        # A decompressor keeps what one read inflates to, and a thousand may be at work at once.
        return super().read(min(size, self._file.seek_bytes)) or b""

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._file.size() or 0}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)
        if self._stop is not None:
            view = view[: max(self._stop - self._position, 0)]
        if not len(view):
            return 0
        if isinstance(self._file, LocalFile):
            # Unlike `read_range`, this notices a file that was replaced.
            with self._file.open() as stream:
                stream.seek(self._position)
                count: int = stream.readinto(view)
        else:
            data = self._file.read_range(self._position, self._position + len(view))
            count = len(data)
            view[:count] = data
        self._position += count
        return count


class StreamFile(RecordFile):
    """A stream that the user opened. It is read from its current position, and left open."""

    is_repeatable = False

    def __init__(self, stream: Any) -> None:
        name = getattr(stream, "name", None)
        self.name = name if isinstance(name, str) and name else "<stream>"
        self._stream = stream

    @property
    def is_fork_safe(self) -> bool:
        return isinstance(self._stream, io.BytesIO)

    def open(self) -> AbstractContextManager[Any]:
        return nullcontext(self._stream)


class NamedFile(RecordFile):
    """The file that some records came from. It gives them its name, but is never read."""

    def __init__(self, name: str) -> None:
        self.name = name

    def identity(self) -> Hashable:
        return identity_of(self.name)


def take_fingerprints(files: Iterable[RecordFile]) -> None:
    """Fingerprint the local files now, to notice if one is rewritten before it is opened."""

    def take(file: LocalFile) -> None:
        # An unreadable file raises its error when the reader gets to it.
        with suppress(OSError):
            file.take_fingerprint()

    local = [file for file in files if isinstance(file, LocalFile)]
    list(thread_map(take, local, threads=16 if len(local) >= _MIN_FILES_FOR_THREADS else 0))


def identity_of(file: str | int) -> Hashable:
    """Equal for all paths and descriptors of one file. A path that names nothing is itself."""
    if isinstance(file, str) and not os.path.exists(file):
        return file
    status = os.stat(file)
    # Some network and cloud drives on Windows give every file the number 0.
    if not status.st_ino and isinstance(file, str):
        return os.path.normcase(os.path.realpath(file))
    return status.st_dev, status.st_ino


def _read_at(stream: Any, start: int, end: int) -> bytes:
    stream.seek(start)
    data: bytes = stream.read(end - start)
    while len(data) < end - start and (more := stream.read(end - start - len(data))):
        data += more
    return data
