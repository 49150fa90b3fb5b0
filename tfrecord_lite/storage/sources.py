"""From what a user names as `source` to a list of files."""

from __future__ import annotations

import io
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, Any, TypeAlias

from tfrecord_lite._threads import thread_map
from tfrecord_lite.storage.files import LocalFile, LocalStore, RecordFile, StreamFile
from tfrecord_lite.storage.interfaces import Location, UrlFile
from tfrecord_lite.storage.paths import OutputPath, is_opened_by_fsspec, resolve_path
from tfrecord_lite.storage.shards import MAX_SHARDS, check_no_gaps, shard_name
from tfrecord_lite.storage.urls import StorageOptions, is_url

_OneSource: TypeAlias = "str | os.PathLike[str] | IO[bytes] | RecordFile"
Source: TypeAlias = "_OneSource | Iterable[_OneSource]"
# `map`, or one that makes its requests side by side.
_Map: TypeAlias = "Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]"

_SHARD_SET = re.compile(r"(.*)@(\d{1,9})(\.[^/\\]*)?", re.ASCII | re.DOTALL)
_COMPANION_SUFFIXES = (
    *(".idx", ".index", ".tfindex", ".pbtxt", ".config", ".pb", ".crc", ".md5", ".sha256"),
    *(".json", ".yaml", ".yml", ".toml", ".txt", ".md", ".csv", ".tsv", ".names", ".log"),
)
_COMPANION_NAMES = re.compile(
    r"_success|_(common_)?metadata|_(started|committed)_\d+|readme|licen[cs]e|thumbs\.db|desktop\.ini"
)
_TRAINING = {"train", "training"}
_EVALUATION = {"val", "valid", "validation", "eval", "evaluation", "test", "testing", "dev"}


def find_files(source: Source, storage_options: StorageOptions = None) -> list[RecordFile]:
    """Every file that `source` names. An entry that names none is a `FileNotFoundError`."""
    if isinstance(source, RecordFile):
        return [source]
    if isinstance(source, str | os.PathLike) or is_opened_by_fsspec(source):
        place = resolve_path(source, storage_options)  # type: ignore[arg-type]
        if isinstance(place, Location):
            return _find(place.store(), place.name, place.store().each)
        name = place if os.path.lexists(place) else os.path.expanduser(place)
        return _find(LocalStore(), name, map)
    if isinstance(source, io.TextIOBase):
        raise TypeError("the stream is in text mode: open it with 'rb'")
    if hasattr(source, "read"):
        return [StreamFile(source)]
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
    # The first is found alone, so that a backend is loaded, or found wanting, only once.
    files = find_files(entries[0], storage_options)
    each: _Map = thread_map if all(map(is_url, entries)) else map
    for found in each(lambda entry: find_files(entry, storage_options), entries[1:]):
        files += found
    return files


def refuse_to_overwrite(files: Iterable[RecordFile], outputs: Iterable[OutputPath]) -> None:
    """Raise `ValueError` if one of `outputs` is one of `files`, under any name."""
    places = [resolve_path(output) for output in outputs]
    names = {place for place in places if isinstance(place, str)}
    existing = {_identity(path) for path in names if os.path.exists(path)}
    remote = {place.identity() for place in places if isinstance(place, Location)}
    for file in files:
        if (
            file.name in names
            or (isinstance(file, LocalFile) and _identity(file.path) in existing)
            or (isinstance(file, UrlFile) and file.location.identity() in remote)
        ):
            raise ValueError(f"the output would overwrite the input {file.name}: name another")


def _identity(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _find(store: Any, name: str, each: _Map) -> list[RecordFile]:
    if file := store.file(name):
        return [file]
    if (listed := store.folder(name)) is not None:
        return _from_folder(name, _without_companions(listed, each))
    if (match := _SHARD_SET.fullmatch(name)) and 0 < int(match[2]) <= MAX_SHARDS:
        return _from_shard_set(store, match[1], int(match[2]), match[3] or "", each)
    if files := _without_companions(store.glob(name), each):
        return files
    if any(character in name for character in "*?["):
        raise FileNotFoundError(f"no record file matches {name!r}")
    hint = ""
    with suppress(OSError):
        if shards := _without_companions(store.glob(name + "-*-of-*"), each):
            hint = f". For the shards such as {shards[0].name}, use '{name}-*'"
    if re.match(r"\w\w+:[/\\](?!/)", name):
        hint = ". If it is a URL, give it as text: pathlib drops one of its two slashes"
    raise FileNotFoundError(f"no such file or folder: {name!r}{hint}")


def _from_folder(name: str, files: list[RecordFile]) -> list[RecordFile]:
    if not files:
        raise FileNotFoundError(
            f"the folder {name!r} holds no record files. To look in its subfolders, use a glob "
            f"such as '{name.rstrip('/')}/**/*.tfrecord*'."
        )
    check_no_gaps(file.name for file in files)
    splits = [set(re.split("[^a-z]+", os.path.basename(file.name).lower())) for file in files]
    # "test-train.tfrecord" alone is a single split of a dataset that is called "test".
    common = set.intersection(*splits)
    words = set.union(*splits) - common
    if words & _TRAINING and words & _EVALUATION:
        warnings.warn(
            f"The folder {name!r} holds both training and evaluation splits, which will be read "
            f"as one. To take one split, use a glob such as '{name.rstrip('/')}/*train*'.",
            stacklevel=5,
        )
    return files


def _from_shard_set(store: Any, base: str, total: int, suffix: str, each: _Map) -> list[RecordFile]:
    files = []
    names = [shard_name(base, number, total) + suffix for number in range(total)]
    for name, file in zip(names, each(store.file, names), strict=True):
        if file is None:
            raise FileNotFoundError(
                f"{name} is missing from the set {base}@{total}{suffix}. Fetch it, or name the "
                f"shards that you have with a glob, such as '{base}-*'."
            )
        files.append(file)
    return files


def _without_companions(files: list[RecordFile], each: _Map) -> list[RecordFile]:
    """Sorted the same way on every platform."""
    verdicts = zip(files, each(_is_companion, files), strict=True)
    kept = [file for file, is_companion in verdicts if not is_companion]
    return sorted(kept, key=lambda file: file.name.replace(os.sep, "/"))


def _is_companion(file: RecordFile) -> bool:
    name = os.path.basename(file.name).lower()
    if name.startswith(".") or _COMPANION_NAMES.fullmatch(name):
        return True
    if not name.endswith(_COMPANION_SUFFIXES):
        return False
    # Records under such a name must not be dropped in silence.
    # A store may well keep its other files from those who can read the records.
    with suppress(*(PermissionError, FileNotFoundError) if isinstance(file, UrlFile) else ()):
        if file.is_repeatable:
            return file.first_length() is None
    return True
