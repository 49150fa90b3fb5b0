"""From what a user gives as `source` to a list of files."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import IO, Any, NamedTuple, TypeAlias

from tfrecord_lite._threads import thread_map
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.storage.files import RecordFile, StreamFile, inode_of
from tfrecord_lite.storage.folders import (
    LocalStore,
    NoRecordFilesError,
    Store,
    record_files_in,
    without_companions,
)
from tfrecord_lite.storage.paths import OutputPath, is_opened_by_fsspec, resolve_path
from tfrecord_lite.storage.shards import (
    MARKER_TEXT,
    MAX_SHARDS,
    UnfinishedWriteError,
    check_no_gaps,
    dataset_of,
    find_compressed_copies,
    find_duplicates,
    marker_for,
    shard_names,
    unfinished_write,
)
from tfrecord_lite.storage.urls import StorageOptions, is_url

_OneSource: TypeAlias = str | os.PathLike[str] | IO[bytes] | RecordFile
Source: TypeAlias = _OneSource | Iterable[_OneSource]

_SHARD_SET = re.compile(r"(.*)@(\d{1,9})(\.[^/\\]*)?", re.ASCII | re.DOTALL)


class _Found(NamedTuple):
    """The files of one entry of a source. `store` is None unless they were found by name."""

    files: list[RecordFile]
    store: Store | None = None


def find_files(
    source: Source,
    storage_options: StorageOptions = None,
    *,
    warn_of_splits: bool = True,
    on_unfinished: Callable[[UnfinishedWriteError], object] | None = None,
) -> list[RecordFile]:
    """Every file that `source` names. An entry that names none is a `FileNotFoundError`.

    Files of an unfinished write raise `UnfinishedWriteError`, or pass it to `on_unfinished` if
    that is given. A dataset that is present twice gives a warning, and so does a folder
    of several splits, unless `warn_of_splits` is False.
    """
    entries = _find_entries(source, storage_options, warn_of_splits)
    named = [(store, file.name) for files, store in entries if store for file in files]
    for error in _unfinished_writes(named):
        if on_unfinished is None:
            raise error
        on_unfinished(error)
    duplicates = find_duplicates(name for _, name in named)
    for entry in entries:
        duplicates += find_compressed_copies([file.name for file in entry.files])
    if duplicates:
        one, other = duplicates[0]
        more = f" So are {len(duplicates) - 1:,} more." if len(duplicates) > 1 else ""
        warn_caller(
            f"One dataset seems to be present twice, as {one} and as {other}, and both copies "
            f"will be read.{more} Remove one copy, or give only its files as the source."
        )
    return [file for entry in entries for file in entry.files]


def refuse_to_overwrite(files: Iterable[RecordFile], outputs: Iterable[OutputPath]) -> None:
    """Raise `ValueError` if one of `outputs` is one of `files`, under any name."""
    identities = set(map(_identity, outputs))
    for file in files:
        if isinstance(file, StreamFile):
            with file.open() as stream:
                is_output = not _identities_of_stream(stream).isdisjoint(identities)
        else:
            is_output = file.identity() in identities
        if is_output:
            raise ValueError(
                f"the output would overwrite the input {file.name}. Choose another output."
            )


def _identity(output: OutputPath) -> Hashable:
    """What `RecordFile.identity` gives for the file at `output`."""
    path = resolve_path(output)
    if isinstance(path, str):
        return inode_of(path) if os.path.exists(path) else path
    return path.backend.identity(path.name)


def _identities_of_stream(stream: Any) -> set[Hashable]:
    """Identify the file behind a stream, such as redirected standard input, where possible."""
    found: set[Hashable] = set()
    with suppress(AttributeError, OSError, ValueError):
        found.add(inode_of(stream.fileno()))
    with suppress(AttributeError, OSError):
        # fsspec's streams know their file system and path.
        found.add(_identity(SimpleNamespace(fs=stream.fs, path=stream.path)))
    return found


def _find_entries(
    source: Source, storage_options: StorageOptions, warn_of_splits: bool
) -> list[_Found]:
    if isinstance(source, RecordFile):
        return [_Found([source])]
    if isinstance(source, str | os.PathLike) or is_opened_by_fsspec(source):
        path = resolve_path(source, storage_options)  # type: ignore[arg-type]
        store, name = (LocalStore(), path) if isinstance(path, str) else (path.store(), path.name)
        return [_Found(_find(store, name, warn_of_splits), store)]
    if isinstance(source, io.TextIOBase):
        raise TypeError("the stream is in text mode: open it with 'rb'")
    if hasattr(source, "read"):
        return [_Found([StreamFile(source)])]
    if isinstance(source, bytes | bytearray | memoryview):
        raise TypeError("to read records from bytes in memory, wrap them in io.BytesIO")
    if not isinstance(source, Iterable):
        raise TypeError(
            "a source is a path, glob, folder, name@10, URL, binary stream or a list of these, "
            f"not {type(source).__name__}"
        )
    entries: list[Any] = (
        sorted(source, key=str) if isinstance(source, set | frozenset) else [*source]
    )
    if not entries:
        raise FileNotFoundError("the list of sources is empty")

    def find(entry: Source) -> list[_Found]:
        return _find_entries(entry, storage_options, warn_of_splits)

    # The first entry is found alone, so that a URL's package is imported only once.
    found = find(entries[0])
    for more in thread_map(find, entries[1:], threads=16 if all(map(is_url, entries)) else 0):
        found += more
    return found


def _find(store: Store, name: str, warn_of_splits: bool) -> list[RecordFile]:
    if file := store.file(name):
        return [file]
    if (files := record_files_in(store, name, warn_of_splits=warn_of_splits)) is not None:
        try:
            check_no_gaps(file.name for file in files)
        except FileNotFoundError as gap:
            raise _explain_gap(gap, store, [file.name for file in files]) from None
        return files
    if (match := _SHARD_SET.fullmatch(name)) and 0 < int(match[2]) <= MAX_SHARDS:
        return _shard_set(store, match[1], int(match[2]), match[3] or "")
    if files := without_companions(store, store.glob(name)):
        return files
    if any(character in name for character in "*?["):
        raise NoRecordFilesError(f"no record file matches {name!r}")
    advice = ""
    with suppress(OSError):
        if shards := without_companions(store, store.glob(name + "-*-of-*")):
            advice = f"For the shards such as {shards[0].name}, use '{name}-*'"
    if re.match(r"\w\w+:[/\\](?!/)", name):
        advice = "If it is a URL, give it as a str: pathlib drops one of its two slashes"
    raise NoRecordFilesError(f"no such file or folder: {name!r}", advice=advice)


def _shard_set(store: Store, base: str, total: int, suffix: str) -> list[RecordFile]:
    files: list[RecordFile] = []
    names = [name + suffix for name in shard_names(base, total)]
    for name, file in zip(names, store.each(store.file, names), strict=True):
        if file is None:
            advice = f"Fetch it, or name the shards that you have with a glob, such as '{base}-*'."
            if not files and (actual := _other_total(store, base, total, suffix)):
                advice = (
                    f"The shards of that name have another total: use '{base}@{actual}{suffix}'."
                )
            gap = FileNotFoundError(
                f"{name} is missing from the set {base}@{total}{suffix}. {advice}"
            )
            raise _explain_gap(gap, store, [name])
        files.append(file)
    return files


def _other_total(store: Store, base: str, total: int, suffix: str) -> int | None:
    """The total in the names of the shards of `base`, if none of them has `total`."""
    try:
        shards = [dataset_of(file.name) for file in store.glob(f"{base}-*-of-*{suffix}")]
    except OSError:
        return None
    totals = {found for dataset, found in shards if found and dataset == base + suffix}
    return None if total in totals else max(totals, default=None)


def _explain_gap(gap: FileNotFoundError, store: Store, names: list[str]) -> Exception:
    """The error for a missing shard: `gap`, unless a killed writer is the cause."""
    return next(_unfinished_writes((store, name) for name in names), gap)


def _unfinished_writes(files: Iterable[tuple[Store, str]]) -> Iterator[UnfinishedWriteError]:
    markers: dict[str, tuple[Store, str]] = {}
    for store, name in files:
        # No writer publishes over HTTP, so spend a request there only on a set of shards.
        if name.startswith(("http://", "https://")) and dataset_of(name)[1] is None:
            continue
        target = os.path.realpath(name) if os.path.islink(name) else name
        markers.setdefault(marker_for(target), (store, name))
    if not markers:
        return
    any_store, _ = next(iter(markers.values()))
    are_present = any_store.each(lambda marker: _is_marker(markers[marker][0], marker), markers)
    for marker, is_present in zip(markers, list(are_present), strict=True):
        if is_present:
            yield unfinished_write(markers[marker][1], marker)


def _is_marker(store: Store, name: str) -> bool:
    # A store may refuse names that the credentials do not cover, or answer any name with a page.
    with suppress(OSError):
        if file := store.file(name):
            return file.read_range(0, len(MARKER_TEXT)) == MARKER_TEXT
    return False
