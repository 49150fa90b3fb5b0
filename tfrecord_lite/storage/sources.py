"""From what a user gives as `source` to a list of files."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import IO, Any, NamedTuple, TypeAlias

from tfrecord_lite._threads import thread_map
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite._wording import quoted_source
from tfrecord_lite.storage.files import RecordFile, StreamFile, identity_of
from tfrecord_lite.storage.folders import (
    LocalStore,
    NoRecordFilesError,
    Store,
    record_files_in,
    without_companions,
)
from tfrecord_lite.storage.mixed_folders import refuse_copies, refuse_several_splits
from tfrecord_lite.storage.paths import (
    Location,
    OutputPath,
    is_opened_by_fsspec,
    resolve_path,
)
from tfrecord_lite.storage.shards import (
    MARKER_TEXT,
    MAX_SHARDS,
    UnfinishedWriteError,
    advice_on_gap,
    check_no_gaps,
    dataset_of,
    find_duplicates,
    marker_for,
    pattern_for_copy,
    shard_names,
    unfinished_write,
)
from tfrecord_lite.storage.urls import StorageOptions, is_url


class RecordView:
    """A source that has chosen records of its files, as a `Dataset` has. See `datasets/views`."""

    def _view_files(self) -> Any:
        raise NotImplementedError


_OneSource: TypeAlias = str | os.PathLike[str] | IO[bytes] | RecordFile | RecordView
Source: TypeAlias = _OneSource | Iterable[_OneSource]

_SHARD_SET = re.compile(r"(.*)@(\d{1,9})(\.[^/\\]*)?", re.ASCII | re.DOTALL)


class _Found(NamedTuple):
    """The files of one entry of a source. `store` is None unless they were found by name."""

    files: list[RecordFile]
    store: Store | None = None
    folder: str | None = None


def find_files(
    source: Source,
    storage_options: StorageOptions = None,
    *,
    inspecting: bool = False,
    keeps_splits: bool = False,
    on_unfinished: Callable[[UnfinishedWriteError], object] | None = None,
) -> list[RecordFile]:
    """Every file that `source` names. An entry that names none is a `FileNotFoundError`.

    Files of an unfinished write raise `UnfinishedWriteError`, or pass it to `on_unfinished` if
    that is given. A folder of several splits, or with a dataset twice, is a `ValueError`. A caller
    that is only `inspecting` takes both, and one that `keeps_splits` apart takes the first.
    """
    entries = _find_entries(source, storage_options)
    named = [(store, file.name) for files, store, _ in entries if store for file in files]
    for error in _unfinished_writes(named):
        if on_unfinished is None:
            raise error
        on_unfinished(error)
    for files, _, folder in entries:
        if folder is not None and not inspecting:
            below = (file.name[len(folder) :].replace(os.sep, "/") for file in files)
            paths = [name.strip("/").split("/") for name in below]
            refuse_copies(folder, paths)
            if not keeps_splits:
                refuse_several_splits(folder, paths)
    _warn_of_duplicates(entries)
    return [file for entry in entries for file in entry.files]


def is_one_entry(source: object) -> bool:
    """False for a list, set or generator of sources. A path, stream or view is one entry."""
    is_single = isinstance(source, str | bytes | bytearray | memoryview | os.PathLike | RecordView)
    return is_single or hasattr(source, "read") or not isinstance(source, Iterable)


def entries_of(source: Any) -> list[Any]:
    """A source as a flat list. A generator is used up, so go on with the list in its place."""
    if is_one_entry(source):
        return [source]
    parts = sorted(source, key=str) if isinstance(source, set | frozenset) else source
    if not (entries := [entry for part in parts for entry in entries_of(part)]):
        raise no_entries_error(source)
    return entries


def no_entries_error(source: object) -> FileNotFoundError:
    advice = ". A generator can be read only once." if isinstance(source, Iterator) else ""
    return FileNotFoundError(f"the list of sources is empty{advice}")


def store_and_name(path: str | Location) -> tuple[Store, str]:
    return (LocalStore(), path) if isinstance(path, str) else (path.store(), path.name)


def check_expanded_glob(names: list[str]) -> None:
    """Refuse a missing shard if `names` has all the rest of its set, as a shell's `train-*` has."""
    sets: dict[str, set[str]] = {}
    for name in names:
        if dataset_of(name)[1] and os.path.isfile(name):
            sets.setdefault(pattern_for_copy(name), set()).add(name)
    store = LocalStore()
    for pattern, named in sets.items():
        if len(named) > 1 and len(named) == len(store.glob(pattern)):
            # Shards of that name in other folders may complete the set.
            parts = (
                each
                for other, each in sets.items()
                if os.path.basename(other) == os.path.basename(pattern)
            )
            _check_no_gaps(store, sorted(set.union(*parts)))


def _warn_of_duplicates(entries: list[_Found]) -> None:
    """For a glob, a list or an inspected folder, which do stand for all their files."""
    names = [[file.name for file in entry.files] for entry in entries if entry.store]
    within = [pair for each in names for pair in find_duplicates(each)]
    across = find_duplicates(name for each in names for name in each)
    for one, other in within + across:
        if within or dataset_of(one)[1] != dataset_of(other)[1]:
            warn_caller(f"One dataset seems to be present twice, as {one} and as {other}.")
            return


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
    return identity_of(path) if isinstance(path, str) else path.backend.identity(path.name)


def _identities_of_stream(stream: Any) -> set[Hashable]:
    """Identify the file behind a stream, such as redirected standard input, where possible."""
    found: set[Hashable] = set()
    with suppress(AttributeError, OSError, ValueError):
        found.add(identity_of(stream.fileno()))
    with suppress(AttributeError, OSError):
        # fsspec's streams know their file system and path.
        found.add(_identity(SimpleNamespace(fs=stream.fs, path=stream.path)))
    return found


def _find_entries(source: Source, storage_options: StorageOptions) -> list[_Found]:
    entries, find = entries_of(source), partial(_find_entry, storage_options=storage_options)
    threads = 16 if len(entries) > 1 and all(map(is_url, entries)) else 0
    # The first entry is found alone, so that a URL's package is imported only once.
    return [find(entries[0]), *thread_map(find, entries[1:], threads=threads)]


def _find_entry(entry: Any, storage_options: StorageOptions) -> _Found:
    if isinstance(entry, RecordView):
        raise TypeError(
            "whole files are needed here, so a Dataset cannot be the source or a part of it. Give "
            "its files, or first write its records with `tfrecord_lite.copy(dataset, path)`."
        )
    if isinstance(entry, RecordFile):
        return _Found([entry])
    if isinstance(entry, str | os.PathLike) or is_opened_by_fsspec(entry):
        return _find(*store_and_name(resolve_path(entry, storage_options)))
    if isinstance(entry, io.TextIOBase):
        raise TypeError("the stream is in text mode: open it with 'rb'")
    if hasattr(entry, "read"):
        return _Found([StreamFile(entry)])
    if isinstance(entry, bytes | bytearray | memoryview):
        raise TypeError("to read records from bytes in memory, wrap them in io.BytesIO")
    raise TypeError(
        "a source is a path, glob, folder, name@10, URL, binary stream or a list of these, "
        f"not {type(entry).__name__}"
    )


def _find(store: Store, name: str) -> _Found:
    if file := store.file(name):
        return _Found([file], store)
    if (files := record_files_in(store, name)) is not None:
        _check_no_gaps(store, [file.name for file in files])
        return _Found(files, store, name.rstrip("/" + os.sep))
    if (match := _SHARD_SET.fullmatch(name)) and 0 < int(match[2]) <= MAX_SHARDS:
        return _Found(_shard_set(store, match[1], int(match[2]), match[3] or ""), store)
    if files := without_companions(store, store.glob(name)):
        _check_no_gaps(store, [file.name for file in files], os.path.basename(name))
        return _Found(files, store)
    # cmd.exe passes single quotes on.
    advice = "Use double quotes, not single ones" if name.startswith("'") else ""
    if any(character in name for character in "*?["):
        raise NoRecordFilesError(f"no record file matches {name!r}", advice=advice)
    with suppress(OSError):
        if shards := without_companions(store, store.glob(name + "-*-of-*")):
            advice = f"For the shards such as {shards[0].name}, use {quoted_source(name + '-*')}"
    if re.match(r"\w\w+:[/\\](?!/)", name):
        advice = "If it is a URL, give it as a str: pathlib drops one of its two slashes"
    raise NoRecordFilesError(f"no such file or folder: {name!r}", advice=advice)


def _shard_set(store: Store, base: str, total: int, suffix: str) -> list[RecordFile]:
    files: list[RecordFile] = []
    names = [name + suffix for name in shard_names(base, total)]
    for name, file in zip(names, store.each(store.file, names), strict=True):
        if file is None:
            advice = advice_on_gap(base, f"{total:05d}", suffix)
            if not files and (actual := _other_total(store, base, total, suffix)):
                source = quoted_source(f"{base}@{actual}{suffix}")
                advice = f"The shards of that name have another total: use {source}."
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


def _check_no_gaps(store: Store, names: list[str], pattern: str = "*") -> None:
    try:
        check_no_gaps(names, pattern)
    except FileNotFoundError as gap:
        raise _explain_gap(gap, store, names) from None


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
