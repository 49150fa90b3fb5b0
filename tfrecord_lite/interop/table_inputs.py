"""The inputs of the table formats: finding table files, and reading files or records twice.

A key must have one type throughout a table. So a first pass finds the types, and a second converts.
"""

from __future__ import annotations

import glob
import gzip
import io
import os
import re
import shutil
import tempfile
import weakref
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import takewhile
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.batching import located
from tfrecord_lite.datasets.key_edits import KeyEdits
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.scan import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.decoder import stored_tables
from tfrecord_lite.features.profile import KeyProfile
from tfrecord_lite.features.table import FeatureKey, Table
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.storage.files import LocalFile, RecordFile
from tfrecord_lite.storage.sources import Source, find_files
from tfrecord_lite.storage.urls import StorageOptions

# The most records that are converted at once.
MAX_ROWS = 8192

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?[0-9]{1,18}")


def find_tables(
    source: Source, suffixes: tuple[str, ...], storage_options: StorageOptions
) -> list[RecordFile]:
    """Like `find_files`, except that a local folder gives the files that end in `suffixes`."""
    if isinstance(source, list | tuple) and source:
        return [file for entry in source for file in find_tables(entry, suffixes, storage_options)]
    if not isinstance(source, str | os.PathLike):
        return find_files(source, storage_options)
    name = os.fsdecode(source)
    if os.path.isdir(name):
        found = [
            os.path.join(name, entry)
            for entry in glob.glob("**", root_dir=name, recursive=True)
            # Spark keeps its logs and unfinished parts under names that start with "_".
            if entry.lower().endswith(suffixes) and f"{os.sep}_" not in os.sep + entry
        ]
        if not found:
            raise FileNotFoundError(f"the folder {name!r} holds no {suffixes[0]} files")
    else:
        found = [] if os.path.exists(name) else glob.glob(name, recursive=True)
    paths = sorted(filter(os.path.isfile, found), key=lambda path: path.split(os.sep))
    return [*map(LocalFile, paths)] or find_files(name, storage_options)


def partition_columns(source: Source, files: list[RecordFile]) -> list[dict[str, int | str]]:
    """For each file, the values that the names of its folders give, such as `year=2024`.

    A folder that the user named, and that holds all the files, is not a partition.
    """
    folders = [PurePath(file.name).parts[:-1] for file in files]
    entries = source if isinstance(source, list | tuple) else [source]
    named = [PurePath(entry).parts for entry in entries if isinstance(entry, str | os.PathLike)]
    levels = zip(*folders, *named, strict=False)
    shared = len([*takewhile(lambda names: len(set(names)) == 1, levels)])
    found = [
        {
            key: unquote(value)
            for key, is_pair, value in (part.partition("=") for part in folder[shared:])
            if is_pair and key and value != _NULL_PARTITION
        }
        for folder in folders
    ]
    pairs = [pair for partition in found for pair in partition.items()]
    text_keys = {key for key, value in pairs if not _INTEGER.fullmatch(value)}
    return [
        {key: value if key in text_keys else int(value) for key, value in partition.items()}
        for partition in found
    ]


@contextmanager
def open_text(file: RecordFile, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
    """A repeatable file as UTF-8 text. It may be gzipped."""
    with file.open() as stream:
        is_gzip = stream.read(2) == b"\x1f\x8b"
        stream.seek(0)
        binary = gzip.GzipFile(fileobj=stream) if is_gzip else stream
        try:
            with io.TextIOWrapper(binary, encoding="utf-8-sig", newline=newline) as text:
                yield text
        except UnicodeDecodeError:
            raise DecodeError(
                "the file is not UTF-8 text, plain or gzipped. Save it as UTF-8.", path=file.name
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DecodeError(
                f"the gzip file is damaged ({error}). Fetch it again.", path=file.name
            ) from None


def repeatable(files: list[RecordFile]) -> list[RecordFile]:
    """The files, with each pipe copied to a temporary file."""
    return [file if file.is_repeatable else _SpooledFile(file) for file in files]


def watch(files: list[RecordFile]) -> Callable[[], None]:
    """A function that raises `ValueError` if one of the local files has changed since this call."""
    stamps = [(file, file.stamp()) for file in files if isinstance(file, LocalFile)]

    def check_unchanged() -> None:
        for file, stamp in stamps:
            if file.stamp() != stamp:
                raise ValueError(
                    f"{file.name} changed between the two passes over it. Try again when nothing "
                    "is writing to it."
                )

    return check_unchanged


class ProfiledRecords:
    """Records whose keys have been profiled in a first pass, and that are ready for a second.

    Attributes:
        wanted: The keys that were profiled, or None for all of them.
        records: How many records the first pass saw.
        profiles: The profile of each key that occurs, sorted by key.
    """

    def __init__(
        self,
        first_pass: Iterable[Block],
        second_pass: Iterable[Block],
        wanted: Collection[str] | None = None,
        *,
        check_unchanged: Callable[[], None] = lambda: None,
        progress: bool = False,
    ) -> None:
        self.wanted = None if wanted is None else frozenset(wanted)
        self.records = 0
        self._second_pass, self._check_unchanged = second_pass, check_unchanged
        self._progress = progress
        profiles: dict[FeatureKey, KeyProfile] = defaultdict(KeyProfile)
        for table in self._tables(self._with_progress(first_pass, "Finding types", None)):
            self.records += table.size
            for key, column in table.columns().items():
                profiles[key].add(column)
        self.profiles = dict(sorted(profiles.items()))

    def blocks(self) -> Iterator[Block]:
        """The second pass. New records might not fit the profiles, so a change is an error."""
        self._check_unchanged()
        done = 0
        for block in self._with_progress(self._second_pass, "Writing", self.records):
            done += len(block)
            if done > self.records:
                self._check_unchanged()
            yield block
        self._check_unchanged()

    def tables(self) -> Iterator[Table]:
        """The second pass, as stored columns."""
        return self._tables(self.blocks())

    def _tables(self, blocks: Iterable[Block]) -> Iterator[Table]:
        for block in blocks:
            for start in range(0, len(block), MAX_ROWS):
                part = block[start : start + MAX_ROWS]
                try:
                    yield from stored_tables(part.payloads, self.wanted)
                except DecodeError as error:
                    raise located(error, part) from None

    def _with_progress(
        self, blocks: Iterable[Block], label: str, total: int | None
    ) -> Iterator[Block]:
        with progress_bar(shown=self._progress, total=total, label=label) as bar:
            for block in blocks:
                yield block
                bar.update(len(block))


def profile_files(
    files: list[RecordFile],
    wanted: Collection[str] | None = None,
    *,
    selection: Selection,
    edits: KeyEdits | None = None,
    compression: Compression,
    on_corrupt: OnCorrupt,
    max_record_bytes: int,
    shuffle: Shuffle | None,
    shard: tuple[int, int] | None,
    progress: bool = False,
) -> ProfiledRecords:
    """Make the first pass over record files. It covers all shards, so that they get equal types."""
    files = repeatable(files)
    second = RecordReader(
        files,
        ReadOptions(compression, on_corrupt, max_record_bytes, shuffle=shuffle, shard=shard),
        selection=selection,
        edits=edits,
    )
    # Damage is reported once, by the second pass. A limit or a sample depends on the order.
    first = RecordReader(
        files,
        ReadOptions(
            compression,
            "raise" if on_corrupt == "raise" else lambda error: None,
            max_record_bytes,
            shuffle=shuffle if selection.is_cut else None,
            shard=shard if selection.is_cut else None,
        ),
        selection=selection,
        edits=edits,
    )
    return ProfiledRecords(
        first.blocks(), second.blocks(), wanted, check_unchanged=watch(files), progress=progress
    )


class _SpooledFile(RecordFile):
    """A stream's content in a temporary file, which is deleted with this object."""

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


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)
