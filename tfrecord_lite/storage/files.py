"""One file of records, wherever it is kept."""

from __future__ import annotations

import glob
import os
import stat
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from tfrecord_lite.framing.checksums import HEADER_BYTES, length_in
from tfrecord_lite.framing.compression import detect_compression
from tfrecord_lite.framing.streams import HEAD_BYTES


class RecordFile:
    """`name` is what errors call the file. Only a repeatable one can be opened more than once.

    For random access a file is repeatable, knows its size and pickles.
    """

    name: str
    is_repeatable = True
    # Passing over this many bytes costs about as much as starting another read.
    seek_bytes = 16 << 10

    def size(self) -> int | None:
        """The stored size in bytes, where it is known."""
        return None

    def open(self) -> AbstractContextManager[Any]:
        """A binary stream at the file's start. It has `readinto` if the size is known."""
        raise NotImplementedError

    def read_ranges(self, starts: Sequence[int], ends: Sequence[int]) -> list[bytes]:
        """The bytes from each start to its end: fewer only where the file ends first.

        No descriptor or position outlives the call, which makes it safe in any thread or fork.
        """
        with self.open() as stream:
            return [_read_at(stream, *bounds) for bounds in zip(starts, ends, strict=True)]

    def read_range(self, start: int, end: int) -> bytes:
        return self.read_ranges([start], [end])[0]

    def first_length(self) -> int | None:
        """The first payload's length, or None unless the file starts with a good, plain header."""
        return length_in(self.read_range(0, HEADER_BYTES))

    def compression(self) -> str | None:
        """Of a file that allows random access, by its first bytes."""
        size = min(self.size() or 0, HEAD_BYTES)
        return detect_compression(self.read_range(0, size)) if size else None

    def sibling(self, suffix: str) -> RecordFile | None:
        """The file whose name is this one's and then `suffix`, if there is one."""
        return None

    def stamp(self) -> str:
        """Text that says which file this is, and that changes when its content does."""
        raise NotImplementedError


def _read_at(stream: Any, start: int, end: int) -> bytes:
    stream.seek(start)
    data: bytes = stream.read(end - start)
    while len(data) < end - start and (more := stream.read(end - start - len(data))):
        data += more
    return data


class LocalFile(RecordFile):
    def __init__(self, name: str) -> None:
        self.name = name
        # Reading is lazy, and the working directory may change before it starts.
        self.path = name if os.path.isabs(name) else os.path.join(os.getcwd(), name)
        self.is_repeatable = stat.S_ISREG(os.stat(name).st_mode)

    def size(self) -> int | None:
        return os.path.getsize(self.path) if self.is_repeatable else None

    def open(self) -> AbstractContextManager[Any]:
        return open(self.path, "rb", buffering=0)

    def sibling(self, suffix: str) -> RecordFile | None:
        return LocalFile(self.path + suffix) if os.path.isfile(self.path + suffix) else None

    def stamp(self) -> str:
        status = os.stat(self.path)
        # Copying can keep the time, but a compressed file ends with its content's checksum.
        tail = self.read_range(max(status.st_size - 8, 0), status.st_size).hex()
        return f"{os.path.realpath(self.path)} {status.st_size} {status.st_mtime_ns} {tail}"

    def last_change(self) -> int:
        """When the file was last written or put in place, in nanoseconds."""
        status = os.stat(self.path)
        return max(status.st_mtime_ns, status.st_ctime_ns)


class StreamFile(RecordFile):
    """A stream of the user's: read from where it stands, and left open."""

    is_repeatable = False

    def __init__(self, stream: Any) -> None:
        name = getattr(stream, "name", None)
        self.name = name if isinstance(name, str) and name else "<stream>"
        self._stream = stream

    def open(self) -> AbstractContextManager[Any]:
        return nullcontext(self._stream)


class LocalStore:
    """What `sources` needs to know of a file system."""

    def file(self, name: str) -> RecordFile | None:
        return LocalFile(name) if os.path.exists(name) and not os.path.isdir(name) else None

    def folder(self, name: str) -> list[RecordFile] | None:
        """The files directly in a folder; None if `name` is no folder."""
        if not os.path.isdir(name):
            return None
        return self._files([os.path.join(name, entry) for entry in os.listdir(name)])

    def glob(self, pattern: str) -> list[RecordFile]:
        # A folder such as "run[2]" that exists is no pattern, even when the rest of the path is.
        folder = pattern
        while folder and not os.path.isdir(folder) and folder != os.path.dirname(folder):
            folder = os.path.dirname(folder)
        return self._files(glob.glob(glob.escape(folder) + pattern[len(folder) :], recursive=True))

    def _files(self, names: list[str]) -> list[RecordFile]:
        # A dangling link raises here, since it may well be a shard that has gone missing.
        visible = [name for name in names if not os.path.basename(name).startswith(".")]
        return [LocalFile(name) for name in visible if not os.path.isdir(name)]
