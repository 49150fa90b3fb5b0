"""One file of records, wherever it is kept."""

from __future__ import annotations

import glob
import os
import stat
from contextlib import AbstractContextManager, nullcontext
from typing import Any


class RecordFile:
    """`name` is what errors call the file. Only a repeatable one can be opened more than once."""

    name: str
    is_repeatable = True

    def size(self) -> int | None:
        """The stored size in bytes, where it is known."""
        return None

    def open(self) -> AbstractContextManager[Any]:
        """A binary stream at the file's start. It has `readinto` if the size is known."""
        raise NotImplementedError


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
