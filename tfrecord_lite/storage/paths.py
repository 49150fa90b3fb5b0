"""From a path or URL to its file system, and reading one small file there.

This is the only module that imports `remote/`, and it does so only when it is given a URL.
"""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, TypeAlias

from tfrecord_lite.storage.files import LocalFile, RecordFile
from tfrecord_lite.storage.urls import StorageOptions, as_local, is_url

if TYPE_CHECKING:
    from tfrecord_lite.storage.remote.backends import Backend
    from tfrecord_lite.storage.remote.stores import RemoteStore
    from tfrecord_lite.storage.remote.uploads import RemoteDestination

_READ_BYTES = 1 << 20


@dataclass(frozen=True, repr=False)
class Location:
    """A URL with its file system. It can be pickled. A local path is a plain `str` instead."""

    backend: Backend
    # The URL without passwords or signatures, so it is safe to show.
    name: str

    def store(self) -> RemoteStore:
        """A new store, with nothing cached."""
        from tfrecord_lite.storage.remote.stores import RemoteStore

        return RemoteStore(self.backend)

    def destination(self) -> RemoteDestination:
        """Raises if it is already clear that nothing can be written here."""
        from tfrecord_lite.storage.remote.uploads import RemoteDestination

        return RemoteDestination(self.backend, self.name)


# A path or URL. What `fsspec.open` returns is a `PathLike` too.
OutputPath: TypeAlias = str | os.PathLike[str] | Location


class UnreadableFileError(ValueError):
    """A file is too large or is not UTF-8. `problem` says which, and what to do."""

    def __init__(self, problem: str, *, path: str = "", line: int | None = None) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = path
        self.line = line

    def __str__(self) -> str:
        line = "" if self.line is None else f", line {self.line}"
        return f"{self.path}{line}: {self.problem}"


def is_opened_by_fsspec(path: object) -> bool:
    """True for what `fsspec.open` returns: a path with its file system, not yet a stream."""
    return hasattr(path, "fs") and hasattr(path, "path") and not hasattr(path, "read")


def resolve_path(path: OutputPath, storage_options: StorageOptions = None) -> str | Location:
    """A local path as a `str`, or else the URL's `Location`."""
    if isinstance(path, Location):
        return path
    if not is_opened_by_fsspec(path):
        path = as_local(os.fsdecode(path))
        if not is_url(path):
            return expand_home(path)

    from tfrecord_lite.storage.remote.stores import locate

    backend, name = locate(path, storage_options)
    return Location(backend, name) if backend else name


def name_of(path: str | Location) -> str:
    """The name to show in messages."""
    return path if isinstance(path, str) else path.name


def with_name(path: str | Location, name: str) -> str | Location:
    """`name` in the file system of `path`."""
    return name if isinstance(path, str) else Location(path.backend, name)


def path_beside(file: RecordFile, suffix: str) -> str | Location:
    """Where `file.sibling(suffix)` looks, for a file that is not a stream."""
    if isinstance(file, LocalFile):
        return file.path + suffix
    from tfrecord_lite.storage.remote.files import RemoteFile

    assert isinstance(file, RemoteFile)
    return Location(file.backend, file.name + suffix)


def expand_home(path: str) -> str:
    """Expand a leading `~`, unless a file of exactly that name exists."""
    return os.path.expanduser(path) if path.startswith("~") and not os.path.lexists(path) else path


def read_bytes(path: OutputPath, *, limit: int, storage_options: StorageOptions = None) -> bytes:
    """The content of one file. More than `limit` bytes is an `UnreadableFileError`."""
    resolved = resolve_path(path, storage_options)
    name = name_of(resolved)
    opened: AbstractContextManager[IO[bytes]]
    if isinstance(resolved, str):
        size, opened = os.path.getsize(name), open(name, "rb")  # noqa: SIM115
    elif file := resolved.store().file(name):
        size, opened = file.size() or 0, file.open()
    else:
        raise FileNotFoundError(f"no such file: {name!r}")
    chunks: list[bytes] = []
    with opened as stream:
        # The size of a pipe, and of some URLs, is only known after reading.
        total = 0
        while max(size, total) <= limit and (chunk := stream.read(_READ_BYTES)):
            chunks.append(chunk)
            total += len(chunk)
    if max(size, total) > limit:
        problem = f"the file is over the limit of {limit / 2**20:,g} MiB. Is it the right file?"
        raise UnreadableFileError(problem, path=name)
    return b"".join(chunks)


def read_text(path: OutputPath, *, limit: int, storage_options: StorageOptions = None) -> str:
    """`read_bytes` as UTF-8 text, without a byte order mark and with "\\n" for each line ending."""
    resolved = resolve_path(path, storage_options)
    try:
        text = read_bytes(resolved, limit=limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UnreadableFileError(
            "this is not UTF-8 text. If it is the right file, save it again as UTF-8.",
            path=name_of(resolved),
            line=error.object.count(b"\n", 0, error.start) + 1,
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
