"""Inputs that can be read twice, and outputs that appear whole or not at all."""

from __future__ import annotations

import glob
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, Any, TypeAlias

from tfrecord_lite.datasets.splits import Written, parse_splits, write_splits
from tfrecord_lite.storage.atomic import destination_for, name_of, resolve_path
from tfrecord_lite.storage.files import LocalFile, RecordFile
from tfrecord_lite.storage.partials import hidden_beside
from tfrecord_lite.storage.sources import Source, find_files, refuse_to_overwrite

Output: TypeAlias = "str | os.PathLike[str] | IO[bytes]"


class _SpooledFile(RecordFile):
    """A stream's content in a temporary file, which goes when this object does."""

    def __init__(self, file: RecordFile) -> None:
        self.name = file.name
        descriptor, self._path = tempfile.mkstemp(prefix="tfrecord-lite-")
        weakref.finalize(self, _remove, self._path)
        with open(descriptor, "wb") as copy, file.open() as stream:
            shutil.copyfileobj(stream, copy, 1 << 20)

    def size(self) -> int:
        return os.path.getsize(self._path)

    def open(self) -> AbstractContextManager[Any]:
        return open(self._path, "rb", buffering=0)


def repeatable(files: list[RecordFile]) -> list[RecordFile]:
    return [file if file.is_repeatable else _SpooledFile(file) for file in files]


def watch(files: list[RecordFile]) -> Callable[[], None]:
    """A function that raises `ValueError` if one of the local files has changed since now."""
    stamps = [(file, file.stamp()) for file in files if isinstance(file, LocalFile)]

    def check() -> None:
        for file, stamp in stamps:
            if file.stamp() != stamp:
                raise ValueError(
                    f"{file.name} changed between the two passes over it. Try again when nothing "
                    "is writing to it."
                )

    return check


def find_tables(source: Source, suffixes: tuple[str, ...]) -> list[RecordFile]:
    """Like `find_files`, which passes over the very files that are wanted here.

    A folder gives the files under it that end in one of `suffixes`.
    """
    if isinstance(source, list | tuple) and source:
        return [file for entry in source for file in find_tables(entry, suffixes)]
    if not isinstance(source, str | os.PathLike):
        return find_files(source)
    name = os.fsdecode(source)
    if os.path.isdir(name):
        found = [
            os.path.join(name, entry)
            for entry in glob.glob("**", root_dir=name, recursive=True)
            # Spark and its like keep their logs and unfinished parts under names with "_".
            if entry.lower().endswith(suffixes) and f"{os.sep}_" not in os.sep + entry
        ]
        if not found:
            raise FileNotFoundError(f"the folder {name!r} holds no {suffixes[0]} files")
    else:
        found = [] if os.path.exists(name) else glob.glob(name, recursive=True)
    paths = sorted(filter(os.path.isfile, found), key=lambda path: path.split(os.sep))
    return [*map(LocalFile, paths)] or find_files(name)


def write_records(
    path: str | os.PathLike[str],
    payloads: Iterable[bytes],
    inputs: list[RecordFile],
    splits: str | Mapping[str, Any] | None = None,
    **options: Any,
) -> list[Written]:
    if isinstance(splits, Mapping):
        splits = ",".join(f"{name}={share}" for name, share in splits.items())
    shares = None if splits is None else parse_splits(splits)
    return write_splits(os.fspath(path), payloads, splits=shares, inputs=inputs, **options)


@contextmanager
def whole_file(output: Output, inputs: list[RecordFile]) -> Iterator[IO[bytes]]:
    """A stream whose content gets the name `output` only if all goes well."""
    if not isinstance(output, str | os.PathLike):
        yield output
        return
    place = resolve_path(output)
    path = name_of(place)
    refuse_to_overwrite(inputs, [path])
    destination = destination_for(place)
    partial = hidden_beside(destination.staging_place(path), "partial")
    try:
        with open(partial, "xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        destination.publish([partial], [path])
    finally:
        _remove(partial)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)
