"""Where finished partial files go, so that each appears whole or not at all."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeAlias

from tfrecord_lite.storage.files import LocalFile, RecordFile
from tfrecord_lite.storage.partials import hidden_beside
from tfrecord_lite.storage.remote.files import RemoteFile
from tfrecord_lite.storage.remote.stores import Location, is_opened_by_fsspec, locate
from tfrecord_lite.storage.remote.uploads import RemoteDestination
from tfrecord_lite.storage.shards import shards_named
from tfrecord_lite.storage.urls import StorageOptions, as_local, is_url

Destination: TypeAlias = "LocalDestination | RemoteDestination"
# A path, a URL, or what `fsspec.open` returns.
OutputPath: TypeAlias = "str | os.PathLike[str] | Location"

_SUFFIXES = {".gz": "gzip", ".gzip": "gzip", ".zlib": "zlib"}


def resolve_path(output: OutputPath, storage_options: StorageOptions = None) -> str | Location:
    """A local path, or else where the URL leads."""
    if isinstance(output, Location):
        return output
    if is_opened_by_fsspec(output):
        location = locate(output)
        is_local = location.name.startswith("file://")
        return location.backend.path(location.name) if is_local else location
    name = as_local(os.fsdecode(output))
    return locate(name, storage_options) if is_url(name) else name


def name_of(place: str | Location) -> str:
    return place if isinstance(place, str) else place.name


def destination_for(place: str | Location) -> Destination:
    return LocalDestination(place) if isinstance(place, str) else RemoteDestination(place)


def compression_by_suffix(name: str) -> str | None:
    return _SUFFIXES.get(os.path.splitext(name)[1].lower())


def refuse_other_shards(destination: Destination, name: str, total: int | None) -> None:
    """A glob would read the shards of an old set along with the new ones."""
    old = shards_named(os.path.basename(name), destination.neighbours())
    if others := sorted(shard for shard in old if old[shard] != total):
        why = "whose total may differ" if total is None else f"whose total is not {total}"
        raise FileExistsError(
            f"{name} has {len(others)} old shards {why}, such as {others[0]}. They would "
            "be read along with the new ones: remove them, or write under another name."
        )


def publish_beside(file: RecordFile, suffix: str, data: bytes) -> None:
    """Write the file that `file.sibling(suffix)` finds, whole or not at all."""
    if isinstance(file, RemoteFile):
        publish_bytes(Location(file.backend, file.name + suffix), data)
    elif isinstance(file, LocalFile):
        publish_bytes(file.path + suffix, data)
    else:
        raise ValueError(f"{file.name} is a stream, so nothing can be written beside it")


def publish_bytes(place: str | Location, data: bytes) -> None:
    """Write one small file, whole or not at all."""
    destination, name = destination_for(place), name_of(place)
    partial = hidden_beside(destination.staging_place(name), "partial")
    try:
        with open(partial, "xb") as stream:
            stream.write(data)
        destination.publish([partial], [name])
    finally:
        with suppress(OSError):
            os.remove(partial)


@contextmanager
def exclusively(destinations: Iterable[Destination]) -> Iterator[None]:
    """Keep other writers from publishing in these folders meanwhile, then make the renames last."""
    folders = {os.path.realpath(each.folder) for each in destinations if each.folder}
    with ExitStack() as locks:
        # In one order for everybody, so that nobody waits for ever.
        for folder in sorted(folders):
            locks.enter_context(_locked(folder))
        yield


@contextmanager
def _locked(path: str) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import fcntl

    folder = os.open(path, os.O_RDONLY)
    try:
        # Some network file systems can neither lock a folder nor sync it.
        with suppress(OSError):
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
        with suppress(OSError):
            os.fsync(folder)
    finally:
        with suppress(OSError):
            fcntl.flock(folder, fcntl.LOCK_UN)
        os.close(folder)


class LocalDestination:
    """Publishes by renaming."""

    staging_mode = 0o666

    def __init__(self, path: str) -> None:
        self._directory = os.getcwd()
        self.folder = os.path.dirname(os.path.join(self._directory, path))
        if not os.path.isdir(self.folder):
            raise FileNotFoundError(
                f"cannot write {path!r}: there is no folder {os.path.dirname(path)!r}. Create it."
            )

    def neighbours(self) -> list[str]:
        """The names in the folder that is written to."""
        return os.listdir(self.folder)

    def staging_place(self, name: str) -> str:
        """The local path beside which the partial file for `name` is kept."""
        target = self._target(name)
        if os.path.isdir(target):
            raise IsADirectoryError(f"cannot write {name!r}: it is a folder. Name a file in it.")
        if os.path.exists(target) and not os.path.isfile(target):
            raise ValueError(f"cannot write {name!r}: only a regular file can be replaced whole")
        return target

    def publish(self, partials: Sequence[str], names: Sequence[str]) -> None:
        """Give each partial file its name. If one fails, the earlier files are put back."""
        targets = [self.staging_place(name) for name in names]
        earlier = {
            target: hidden_beside(target, "earlier") for target in targets if os.path.exists(target)
        }
        done = []
        try:
            for partial, target in zip(partials, targets, strict=True):
                if target in earlier:
                    with suppress(OSError):
                        shutil.copymode(target, partial)
                    if len(targets) > 1:
                        _keep_as(target, earlier[target])
                done.append(target)
                os.replace(partial, target)
        except BaseException:
            for target in done if len(targets) > 1 else ():
                with suppress(OSError):
                    os.replace(earlier[target], target) if target in earlier else os.remove(target)
            raise
        finally:
            self.remove(earlier.values())

    def rename(self, hidden: Sequence[str], names: Sequence[str]) -> None:
        self.publish(hidden, names)

    def remove(self, hidden: Iterable[str]) -> None:
        for path in hidden:
            with suppress(OSError):
                os.remove(path)

    def _target(self, name: str) -> str:
        # A link is written through, as `open` would.
        return os.path.realpath(os.path.join(self._directory, name))


def _keep_as(path: str, backup: str) -> None:
    try:
        os.link(path, backup)
    except OSError:
        os.replace(path, backup)
