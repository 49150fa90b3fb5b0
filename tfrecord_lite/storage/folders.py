"""Walking a folder: which files are hidden, and which ones tools leave beside the data."""

from __future__ import annotations

import glob
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path

from tfrecord_lite._threads import Item, Result
from tfrecord_lite.storage.files import LocalFile, RecordFile
from tfrecord_lite.storage.urls import is_url

MAX_DEPTH = 32
MAX_SUBFOLDERS = 100_000

# Companions are the files that accompany records: indexes, label maps, checksums and the like.
_COMPANION_SUFFIXES = (
    *(".idx", ".index", ".tfindex", ".pbtxt", ".config", ".pb", ".crc", ".md5", ".sha256"),
    *(".json", ".yaml", ".yml", ".toml", ".txt", ".md", ".csv", ".tsv", ".names", ".log"),
    # Windows marks downloads with these, and they become files when copied to Linux.
    *("zone.identifier", "zone.identifier:$data"),
)
_COMPANION_NAMES = re.compile(
    r"_success|_(common_)?metadata|_(started|committed)_\d+|.*_\$folder\$"
    r"|readme|licen[cs]e|thumbs\.db|desktop\.ini"
    # The copies that `Dataset` keeps in its `cache_dir`.
    r"|.*\.[0-9a-f]{24}\.inflated"
)
# Where Spark, Hadoop, Beam and TFDS keep logs or unfinished output, and where fsck keeps its finds.
_SKIPPED_FOLDERS = re.compile(r"_[^=]*|beam-temp-.*|incomplete\..*|.*\.incomplete\w*|lost\+found")
# TFDS can keep a split in further formats, beside its TFRecord shards.
_OTHER_TFDS_FORMAT = re.compile(r"(.*)\.(?:array_record|riegeli|parquet)-\d+-of-\d+", re.DOTALL)
_RECORD_NAME = re.compile(r"\.(tfrec|record)|-\d+-of-\d+")
# Subfolders may hold a great many of these, so they are not opened.
_MEDIA_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".xml", ".wav", ".tar.gz", ".tgz")


class NoRecordFilesError(FileNotFoundError):
    """A source names no record file. `advice` is the end of the message, and may be empty."""

    def __init__(self, problem: str, *, advice: str = "") -> None:
        super().__init__(problem)
        self.advice = advice

    def __str__(self) -> str:
        return f"{self.args[0]}. {self.advice}" if self.advice else str(self.args[0])


class Store(ABC):
    """Finds files by name. It serves one search, so it may cache what it has seen."""

    @abstractmethod
    def file(self, name: str) -> RecordFile | None:
        """The file of this name. None if there is none, or if it is a folder."""

    @abstractmethod
    def folder(self, name: str) -> list[RecordFile] | None:
        """The files directly in a folder, except hidden ones. None if `name` is no folder."""

    @abstractmethod
    def subfolders(self, name: str) -> list[str]:
        """The full names of the folders directly in a folder."""

    @abstractmethod
    def glob(self, pattern: str) -> list[RecordFile]:
        """The files that match a pattern, except hidden ones."""

    def each(self, request: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`map`, which a remote store may run on threads."""
        return map(request, items)


class LocalStore(Store):
    def file(self, name: str) -> RecordFile | None:
        return LocalFile(name) if os.path.exists(name) and not os.path.isdir(name) else None

    def folder(self, name: str) -> list[RecordFile] | None:
        if not os.path.isdir(name):
            return None
        return self._files([os.path.join(name, entry) for entry in os.listdir(name)])

    def subfolders(self, name: str) -> list[str]:
        with os.scandir(name) as entries:
            return [entry.path for entry in entries if entry.is_dir()]

    def glob(self, pattern: str) -> list[RecordFile]:
        # An existing folder such as "run[2]" is not a pattern, even if the rest of the path is.
        folder = pattern
        while folder and not os.path.isdir(folder) and folder != os.path.dirname(folder):
            folder = os.path.dirname(folder)
        names = glob.glob(glob.escape(folder) + pattern[len(folder) :], recursive=True)
        # A link to a folder, such as "latest", must not make its files be read twice.
        real_names: dict[tuple[str, str], str] = {}
        real_folder = cache(os.path.realpath)
        for name in sorted(names, key=lambda name: (name.count(os.sep), name)):
            parent, file_name = os.path.split(name)
            real_names.setdefault((real_folder(parent), file_name), name)
        return self._files([*real_names.values()])

    def _files(self, names: list[str]) -> list[RecordFile]:
        # A dangling link raises here, since it may be a shard that has gone missing.
        visible = [name for name in names if not is_hidden(os.path.basename(name))]
        return [LocalFile(name) for name in visible if not os.path.isdir(name)]


def is_hidden(name: str) -> bool:
    """Whether a file or folder is left out of every listing. macOS adds __MACOSX to zip files."""
    return name.startswith(".") or name == "__MACOSX"


def files_under(
    folder: Path, suffixes: tuple[str, ...], depth: int = 64, *, skip_unreadable: bool = False
) -> Iterator[Path]:
    """Visible local files, in the same order on every system. Links are followed, not in a loop."""

    def walk(here: Path, ancestors: tuple[str, ...]) -> Iterator[Path]:
        if (real := os.path.realpath(here)) in ancestors or len(ancestors) > depth:
            return
        if skip_unreadable and not os.access(here, os.R_OK):
            return
        for child in sorted(os.scandir(here), key=lambda child: child.name):
            if is_hidden(child.name):
                continue
            if child.is_dir():
                yield from walk(here / child.name, (*ancestors, real))
            elif child.name.lower().endswith(suffixes):
                yield here / child.name

    return walk(folder, ()) if os.path.isdir(folder) else iter(())


def table_files_in(folder: str, suffixes: tuple[str, ...]) -> list[str]:
    """The files with these suffixes in a local folder, and in the subfolders that hold data."""
    folders = [folder, *chain.from_iterable(_data_folders(LocalStore(), folder))]
    files = sorted(file for each in folders for file in files_under(Path(each), suffixes, depth=0))
    # Spark keeps its own files under names that start with "_".
    return [str(file) for file in files if not file.name.startswith("_")]


def record_files_in(store: Store, folder: str) -> list[RecordFile] | None:
    """The record files in a folder and its subfolders. None if it is not a folder."""
    listed = store.folder(folder)
    if listed is None:
        return None
    files, below = without_companions(store, listed), _record_files_below(store, folder)
    if files:
        # Beside record files, a subfolder often holds something else, such as the source images.
        checked = zip(below, store.each(may_hold_records, below), strict=True)
        below = [file for file, may_hold in checked if may_hold]
    if not files and not below:
        raise NoRecordFilesError(
            f"the folder {folder!r} holds no record files",
            advice="Its subfolders were searched too, except those that start with . or _",
        )
    return _sorted(files + below)


def without_companions(store: Store, files: list[RecordFile]) -> list[RecordFile]:
    """The files that may hold records, sorted the same way on every platform."""
    splits = {file.name.rpartition(".tfrecord-")[0] for file in files}
    copies = (_OTHER_TFDS_FORMAT.fullmatch(file.name) for file in files)
    copy_names = {match[0] for match in copies if match and match[1] in splits}
    files = [file for file in files if file.name not in copy_names]
    checked = zip(files, store.each(_is_companion, files), strict=True)
    return _sorted([file for file, is_companion in checked if not is_companion])


def may_hold_records(file: RecordFile) -> bool:
    """By its name, or else by its first bytes."""
    name = os.path.basename(file.name).lower()
    if name.endswith(_MEDIA_SUFFIXES) or not file.is_repeatable:
        return False
    return bool(_RECORD_NAME.search(name) or file.first_length() is not None or file.compression())


def _sorted(files: list[RecordFile]) -> list[RecordFile]:
    return sorted(files, key=lambda file: file.name.replace(os.sep, "/"))


def _is_companion(file: RecordFile) -> bool:
    name = os.path.basename(file.name).lower()
    if is_hidden(name) or _COMPANION_NAMES.fullmatch(name):
        return True
    if not name.endswith(_COMPANION_SUFFIXES):
        return False
    # A file with such a name is still read if it starts with a record. Checking that may fail in
    # a bucket, whose credentials may cover only the record files.
    ignored = () if isinstance(file, LocalFile) else (PermissionError, FileNotFoundError)
    with suppress(*ignored):
        if file.is_repeatable:
            return file.first_length() is None
    return True


def _record_files_below(store: Store, top: str) -> list[RecordFile]:
    files: list[RecordFile] = []
    for level in _data_folders(store, top):
        for listed in list(store.each(store.folder, level)):
            files += without_companions(store, listed or [])
    return files


def _data_folders(store: Store, top: str) -> Iterator[list[str]]:
    """The subfolders that may hold parts of one dataset, a level at a time."""
    visited = {_real_name(top)}
    level = [top]
    for _ in range(MAX_DEPTH + 1):
        listings = store.each(store.subfolders, level)
        subfolders = sorted(name.rstrip("/") for listing in listings for name in listing)
        level = []
        for folder in subfolders:
            # A link such as "latest" must not make its target be read twice.
            name, real_name = os.path.basename(folder), _real_name(folder)
            if real_name in visited or is_hidden(name) or _SKIPPED_FOLDERS.fullmatch(name):
                continue
            visited.add(real_name)
            level.append(folder)
        if not level:
            return
        if len(visited) > MAX_SUBFOLDERS:
            break
        yield level
    raise ValueError(
        f"the folder {top!r} has over {MAX_SUBFOLDERS:,} subfolders, or over {MAX_DEPTH} levels of "
        "them. Name a subfolder, or use a glob."
    )


def _real_name(folder: str) -> str:
    return folder if is_url(folder) else os.path.realpath(folder)
