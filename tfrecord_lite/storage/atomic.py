"""Writing files and folders so that they appear whole or not at all.

Content goes under a hidden name first, and is renamed or uploaded once it is complete.
`atomic_file` and `atomic_folder` do all of that. Writers of many files use a `Destination`.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from typing import IO

from tfrecord_lite.errors import argument
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.folders import is_hidden
from tfrecord_lite.storage.locks import locked, replace_file
from tfrecord_lite.storage.paths import Location, OutputPath, name_of, resolve_path
from tfrecord_lite.storage.publishing import (
    Destination,
    hidden_beside,
    hidden_name,
    signals_deferred,
)
from tfrecord_lite.storage.shards import (
    dataset_of,
    may_duplicate,
    shard_name,
    shard_names,
    shards_named,
)
from tfrecord_lite.storage.sources import refuse_to_overwrite
from tfrecord_lite.storage.urls import StorageOptions

# Every writer looks at its folder, so without a limit many writes would take quadratic time.
_MAX_NAMES_SEARCHED = 5000
# In a name with a colon, Windows would write to a hidden stream of another file.
_FORBIDDEN_ON_WINDOWS = re.compile(r'[<>:"|?*\x00-\x1f]')
# The sorted names in each local folder that was listed inside `listing_folders_once`.
_listings: ContextVar[dict[str, list[str]] | None] = ContextVar("listings", default=None)


@contextmanager
def listing_folders_once() -> Iterator[None]:
    """Share each local folder's listing among the checks of many outputs, inside this block."""
    token = _listings.set({})
    try:
        yield
    finally:
        _listings.reset(token)


def refuse_existing(path: str | Location, *, overwrite: bool) -> None:
    """A command replaces no file unless it is told to. Call this before the work is done."""
    if overwrite:
        return
    if os.path.isfile(path) if isinstance(path, str) else path.destination().exists(path.name):
        raise already_exists(name_of(path))


def already_exists(name: str | Path) -> FileExistsError:
    return FileExistsError(
        f"{name} already exists. Give {argument('overwrite', True)} to replace it, "
        "or choose another output."
    )


@contextmanager
def atomic_file(
    output: OutputPath,
    *,
    inputs: Iterable[RecordFile] = (),
    overwrite: bool = True,
    storage_options: StorageOptions = None,
) -> Iterator[IO[bytes]]:
    """A seekable stream whose content becomes the file `output` if the block succeeds.

    A missing folder is created. The stream's `name` is its local, temporary path. It is a
    `ValueError` if `output` is one of `inputs`. A command passes on its own `overwrite`.
    """
    path = resolve_path(output, storage_options)
    refuse_to_overwrite(inputs, [path])
    refuse_existing(path, overwrite=overwrite)
    make_parent_folder(path)
    name, destination = name_of(path), destination_for(path)
    partial = hidden_beside(destination.staging_path(name), "partial")

    def create(file: str, flags: int) -> int:
        return os.open(file, flags, destination.staging_mode)

    try:
        with open(partial, "xb", opener=create) as stream:
            yield stream
        # Opened again, since some libraries close the stream that they are given.
        with open(partial, "r+b") as written:
            os.fsync(written.fileno())
        destination.publish([partial], [name])
    finally:
        with suppress(OSError):
            os.remove(partial)


@contextmanager
def atomic_folder(
    output: str | os.PathLike[str], *, inputs: Iterable[RecordFile] = (), overwrite: bool = False
) -> Iterator[Path]:
    """A hidden folder whose contents move to the local folder `output` if the block succeeds.

    What `output` already holds is kept. A name that it already has is a `FileExistsError`, unless
    it is a file and `overwrite` is set. A link of that name is replaced, never followed.
    """
    if os.path.lexists(output) and not os.path.isdir(output):
        raise NotADirectoryError(
            f"{os.fspath(output)} is a file, but the output is a folder. Choose another name."
        )
    _check_name(os.fspath(output))
    folder = Path(output).resolve()
    # An existing folder may be a mount point, or the only place where we may write.
    parent = folder if folder.is_dir() else folder.parent
    parent.mkdir(parents=True, exist_ok=True)
    staging = parent / hidden_name(folder.name, "partial")
    staging.mkdir()
    try:
        yield staging
        if not folder.exists():
            replace_file(str(staging), str(folder), shown=os.fspath(output))
            return
        names = sorted(os.listdir(staging))
        refuse_to_overwrite(inputs, [folder / name for name in names])
        for name in names:
            check_folder_entry(Path(output, name), (staging / name).is_file(), overwrite=overwrite)
        with signals_deferred():
            LocalDestination(str(staging)).replace_all(
                [str(staging / name) for name in names], [str(folder / name) for name in names]
            )
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def check_folder_entry(path: Path, is_file: bool, *, overwrite: bool) -> None:
    """Only a file replaces a file. A folder may hold files that the user never named."""
    if not os.path.lexists(path):
        return
    if not (is_file and (path.is_symlink() or path.is_file())):
        raise FileExistsError(f"{path} already exists. Remove it, or choose another output.")
    if not overwrite:
        raise already_exists(path)


def publish_bytes(output: OutputPath, data: bytes, storage_options: StorageOptions = None) -> None:
    """`atomic_file` for content that is already in memory."""
    with atomic_file(output, storage_options=storage_options) as stream:
        stream.write(data)


def make_parent_folder(path: str | Location) -> None:
    """Create the folder of a local file. Uploads create their own."""
    if isinstance(path, str):
        _check_name(path)
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)


def _check_name(path: str) -> None:
    if sys.platform != "win32":
        return
    if found := _FORBIDDEN_ON_WINDOWS.search(os.path.splitdrive(path)[1]):
        raise ValueError(f"cannot write {path}: Windows allows no {found[0]!r} in a name")
    # Which names are devices, such as CON or aux.txt, depends on the version of Windows.
    if os.path.abspath(path).startswith("\\\\.\\"):
        raise ValueError(f"cannot write {path}: that names a device on Windows. Choose another.")


def destination_for(path: str | Location) -> Destination:
    return LocalDestination(path) if isinstance(path, str) else path.destination()


def check_output(destination: Destination, name: str, total: int | None) -> None:
    """Before writing `total` shards of `name`, look for old files that would be read with them.

    `total` is None if it is not known yet. Old shards that will not be replaced are refused.
    """
    # Rerunning a killed writer must work, so an unknown total is then checked only at the end.
    markers = destination.markers([shard_name(name, 0, 1)])
    if total is not None or not any(map(destination.exists, markers)):
        refuse_other_shards(destination, name, total)
    refuse_duplicates(destination, name, is_sharded=True)


def refuse_other_shards(destination: Destination, name: str, total: int | None) -> None:
    """Raise `FileExistsError` if `name` has shards whose total is not `total`."""
    old = destination.shards_of(os.path.basename(name))
    if others := sorted(shard for shard in old if old[shard] != total):
        why = "whose total may differ" if total is None else f"whose total is not {total}"
        raise FileExistsError(
            f"{name} has {len(others)} old shards {why}, such as {others[0]}. They would "
            "be read along with the new ones: remove them, or write under another name."
        )


def refuse_duplicates(destination: Destination, name: str, *, is_sharded: bool) -> None:
    """Raise `FileExistsError` if the folder holds `name` with other shards or another extension."""
    file_name = os.path.basename(name)
    if is_hidden(file_name):
        return
    dataset, total = (file_name, None) if is_sharded else dataset_of(file_name)
    try:
        names = destination.names_starting_with(dataset.partition(".")[0])
    except OSError:
        # Permission to write does not imply permission to list.
        return
    replaced = shards_named(file_name, names) if is_sharded else {}
    for other in sorted(names):
        form = dataset_of(other)
        if not may_duplicate(form[0], dataset):
            continue
        is_old_copy = other not in replaced if is_sharded else form != (dataset, total)
        other_name = name.removesuffix(file_name) + other
        if is_old_copy and destination.exists(other_name):
            new = f"shards of {name}" if is_sharded else name
            raise FileExistsError(
                f"writing {new} would leave one dataset in its folder twice, because the old file "
                f"{other} is not replaced. Write to another folder or name, or remove the old copy."
            )


def publish_shards(destination: Destination, name: str, hidden: Sequence[str]) -> list[str]:
    """Rename hidden files in the destination to the shards of `name`, and return those names."""
    names = shard_names(name, len(hidden))
    with exclusively([destination]):
        refuse_other_shards(destination, name, len(names))
        destination.rename(hidden, names)
    return names


@contextmanager
def exclusively(destinations: Iterable[Destination]) -> Iterator[None]:
    """Lock these folders against other writers, and sync them to disk afterwards."""
    folders = {os.path.realpath(each.folder) for each in destinations if each.folder}
    with ExitStack() as locks:
        # Locking in sorted order prevents deadlock.
        for folder in sorted(folders):
            locks.enter_context(locked(folder))
        with listing_folders_once():
            yield


class LocalDestination(Destination):
    """Publishes by renaming. Like `open`, it follows a symbolic link."""

    folder: str

    def __init__(self, path: str) -> None:
        _check_name(path)
        self._working_folder = os.getcwd()
        self.folder = os.path.dirname(os.path.join(self._working_folder, path))
        if not os.path.isdir(self.folder):
            raise FileNotFoundError(
                f"cannot write {path!r}: there is no folder {os.path.dirname(path)!r}. Create it."
            )

    def neighbours(self) -> list[str]:
        listings = _listings.get()
        if listings is None:
            return os.listdir(self.folder)
        if self.folder not in listings:
            listings[self.folder] = sorted(os.listdir(self.folder), key=str.casefold)
        return listings[self.folder]

    def shards_of(self, base: str) -> dict[str, int]:
        return shards_named(base, self.names_starting_with(base + "-", limit=None))

    def names_starting_with(
        self, prefix: str, limit: int | None = _MAX_NAMES_SEARCHED
    ) -> list[str]:
        """Where the file system ignores letter case, a name is respelt to start with `prefix`."""
        start = prefix.casefold()
        if _listings.get() is None:
            with os.scandir(self.folder) as entries:
                names = [
                    e.name for e in islice(entries, limit) if e.name.casefold().startswith(start)
                ]
        else:
            names = self.neighbours()
            first, stop = (
                bisect_left(names, at, key=str.casefold) for at in (start, start + "\U0010ffff")
            )
            names = names[first:stop]
        respelt = {prefix + name[len(prefix) :] for name in names}
        others = respelt.difference(names)
        return sorted(respelt - {n for n in others if not os.path.lexists(Path(self.folder, n))})

    def staging_path(self, name: str) -> str:
        target = self._real_path(name)
        if os.path.isdir(target):
            raise IsADirectoryError(f"cannot write {name!r}: it is a folder. Name a file in it.")
        if os.path.exists(target) and not os.path.isfile(target):
            raise ValueError(f"cannot write {name!r}: it is a pipe or device, not a regular file")
        return target

    def publish(self, partials: Sequence[str], names: Sequence[str]) -> None:
        self.rename(partials, names)

    def rename(self, hidden: Sequence[str], names: Sequence[str]) -> None:
        super().rename(hidden, [self.staging_path(name) for name in names])

    def replace_all(self, hidden: Sequence[str], names: Sequence[str]) -> None:
        for source, name in zip(hidden, names, strict=True):
            if not os.path.isfile(name) or os.path.islink(name):
                continue
            # Windows can neither replace nor delete such a file.
            if sys.platform == "win32" and not os.access(name, os.W_OK):
                raise PermissionError(
                    f"cannot write {name}: it is read-only. Change that, or choose another output."
                )
            with suppress(OSError):
                shutil.copymode(name, source)
        super().replace_all(hidden, names)

    def move(self, source: str, name: str) -> None:
        replace_file(source, name, shown=name)

    def back_up(self, name: str) -> str | None:
        if not os.path.lexists(name):
            return None
        backup = hidden_beside(name, "earlier")
        # With a hard link, the old file also keeps its name until the new one takes it. But on
        # Windows, a link to a file that is open could not be removed again.
        if sys.platform != "win32":
            with suppress(OSError, NotImplementedError):
                os.link(name, backup, follow_symlinks=False)
                return backup
        replace_file(name, backup, shown=name)
        return backup

    def restore(self, source: str, name: str, backup: str | None) -> None:
        was_moved, is_present = not os.path.lexists(source), os.path.lexists(name)
        if backup and (was_moved or not is_present):
            replace_file(backup, name, shown=name)
        elif was_moved and is_present:
            replace_file(name, source, shown=name)

    def markers(self, names: Iterable[str]) -> list[str]:
        return super().markers(map(self._real_path, names))

    def can_remove_beside(self, name: str) -> bool:
        # Renaming needs the same permission.
        return True

    def exists(self, name: str) -> bool:
        return os.path.isfile(self._real_path(name))

    def create(self, name: str, data: bytes) -> None:
        with open(name, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(OSError):
                os.remove(name)

    def _real_path(self, name: str) -> str:
        return os.path.realpath(os.path.join(self._working_folder, name))
