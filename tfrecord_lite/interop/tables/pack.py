"""What every format's `pack` shares: finding its files, reading them twice, and `float64`."""

from __future__ import annotations

import gzip
import io
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import PurePath
from typing import TypeAlias
from urllib.parse import unquote

from tfrecord_lite.datasets.splits import SplitsLike, Written, write_splits
from tfrecord_lite.datasets.writer import WriteOptions
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.storage.files import LocalFile, RecordFile
from tfrecord_lite.storage.folders import LocalStore, table_files_in
from tfrecord_lite.storage.mixed_folders import refuse_copies, refuse_several_splits
from tfrecord_lite.storage.paths import expand_home, resolve_path
from tfrecord_lite.storage.shards import check_no_gaps
from tfrecord_lite.storage.sources import Source, entries_of, find_files
from tfrecord_lite.storage.split_names import SPLIT
from tfrecord_lite.storage.spool import SpooledFile
from tfrecord_lite.storage.urls import StorageOptions, as_local

# The values that the names of a file's folders give, such as `year=2024`.
Partition: TypeAlias = dict[str, int | str]

# The most records that are converted at once.
MAX_ROWS = 8192

TFDS_PARQUET_SHARD = re.compile(r"\.parquet-\d+-of-\d+$")

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?[0-9]{1,18}")


def pack_files(
    source: Source,
    output: str | os.PathLike[str],
    suffixes: tuple[str, ...],
    encode: Callable[[list[RecordFile], list[Partition]], Iterable[bytes]],
    options: WriteOptions,
    splits: SplitsLike | None,
    seed: int,
) -> list[Written]:
    """The `pack` of every table format.

    `encode` gets repeatable files, and the partition of each. It may make a first pass over them
    before it returns their payloads, which it makes lazily.
    """
    entries = entries_of(source)
    files = [f for entry in entries for f in _find_tables(entry, suffixes, options.storage_options)]

    # As a generator, this reads nothing until the output has been checked.
    def payloads() -> Iterator[bytes]:
        inputs = repeatable(files)
        check_unchanged = watch(inputs)
        encoded = encode(inputs, _partitions(entries, files))
        check_unchanged()
        yield from encoded
        check_unchanged()

    return write_splits(output, payloads(), options, splits=splits, seed=seed, inputs=files)


def name_set(names: Iterable[str]) -> frozenset[str]:
    """An argument such as `float64`, which may also be a single name."""
    return frozenset([names] if isinstance(names, str) else names)


def float64_advice() -> str:
    return (
        f"To keep such numbers, name the key in {argument('float64')}, "
        'and read it with Raw("float64").'
    )


def _find_tables(
    source: Source, suffixes: tuple[str, ...], storage_options: StorageOptions
) -> list[RecordFile]:
    """`find_files` for one entry, but a local folder gives the files that end in `suffixes`."""
    name = resolve_path(source, storage_options) if isinstance(source, str | os.PathLike) else None
    if not isinstance(name, str) or (os.path.exists(name) and not os.path.isdir(name)):
        return find_files(source, storage_options)
    if os.path.isdir(name):
        paths, pattern = table_files_in(name, suffixes), "*"
        if not paths and ".parquet" in suffixes:
            paths = [*filter(TFDS_PARQUET_SHARD.search, _glob(os.path.join(name, "**", "*-of-*")))]
        if not paths:
            raise FileNotFoundError(f"the folder {name!r} holds no {suffixes[0]} files")
        parts = [[*PurePath(path).relative_to(name).parts] for path in paths]
        folder = name.rstrip("/" + os.sep)
        refuse_copies(folder, parts)
        refuse_several_splits(folder, parts)
    else:
        paths, pattern = _glob(name), os.path.basename(name)
        # These patterns stand for a folder or one of its splits, so other kinds of file stay out.
        if re.fullmatch(rf"\*({SPLIT.pattern})?\*", pattern, re.IGNORECASE):
            paths = [path for path in paths if _is_table(path, suffixes)] or paths
    check_no_gaps(paths, pattern)
    return [*map(LocalFile, paths)] or find_files(name, storage_options)


def _glob(pattern: str) -> list[str]:
    paths = (file.name for file in LocalStore().glob(pattern))
    return sorted(filter(os.path.isfile, paths), key=lambda path: path.split(os.sep))


def _is_table(path: str, suffixes: tuple[str, ...]) -> bool:
    name = os.path.basename(path).lower()
    is_shard = ".parquet" in suffixes and bool(TFDS_PARQUET_SHARD.search(name))
    return is_shard or (name.endswith(suffixes) and not name.startswith("_"))


def _partitions(entries: list[Source], files: list[RecordFile]) -> list[Partition]:
    """A folder that the user named, and that holds all the files, is not a partition."""
    folders = [PurePath(file.name).parts[:-1] for file in files]
    paths = [os.fsdecode(entry) for entry in entries if isinstance(entry, str | os.PathLike)]
    named = [PurePath(expand_home(as_local(path))).parts for path in paths]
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
    return [file if file.is_repeatable else SpooledFile(file) for file in files]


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
