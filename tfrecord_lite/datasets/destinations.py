"""Where finished partial files go, so that each appears whole or not at all."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tfrecord_lite.datasets.partials import hidden_beside
from tfrecord_lite.errors import CorruptRecordError
from tfrecord_lite.framing.compression import detect_compression
from tfrecord_lite.framing.scanner import scan
from tfrecord_lite.framing.streams import HEAD_BYTES


class LocalDestination:
    """Publishes by renaming."""

    def __init__(self, path: str) -> None:
        self._directory = os.getcwd()
        self._folder = os.path.dirname(os.path.join(self._directory, path))
        if not os.path.isdir(self._folder):
            raise FileNotFoundError(
                f"cannot write {path!r}: there is no folder {os.path.dirname(path)!r}. Create it."
            )

    def neighbours(self) -> list[str]:
        """The names in the folder that is written to."""
        return os.listdir(self._folder)

    def staging_place(self, name: str) -> str:
        """The local path beside which the partial file for `name` is kept."""
        target = self._target(name)
        if os.path.isdir(target):
            raise IsADirectoryError(f"cannot write {name!r}: it is a folder. Name a file in it.")
        if os.path.exists(target) and not os.path.isfile(target):
            raise ValueError(f"cannot write {name!r}: only a regular file can be replaced whole")
        return target

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Keep other writers from publishing here meanwhile, and then make the renames last."""
        if sys.platform == "win32":
            yield
            return
        import fcntl

        folder = os.open(self._folder, os.O_RDONLY)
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

    def publish(self, partials: list[str], names: list[str]) -> None:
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
            for backup in earlier.values():
                with suppress(OSError):
                    os.remove(backup)

    def _target(self, name: str) -> str:
        # A link is written through, as `open` would.
        return os.path.realpath(os.path.join(self._directory, name))


def _keep_as(path: str, backup: str) -> None:
    try:
        os.link(path, backup)
    except OSError:
        os.replace(path, backup)


class AppendingDestination(LocalDestination):
    """Publishes by adding to the end of one file, which must be sound."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._name = path
        self._path = self.staging_place(path)
        self._checked: tuple[int, ...] = ()
        self._compression: str | None = None

    def settle_compression(self, asked: str | None, by_suffix: str | None) -> str | None:
        """What the file holds decides; only for an empty file does its name."""
        self._compression = by_suffix if asked == "auto" else asked
        if os.path.exists(self._path) and os.path.getsize(self._path):
            with open(self._path, "rb") as file:
                self._compression = detect_compression(file.read(HEAD_BYTES))
        if asked not in ("auto", self._compression):
            raise ValueError(
                f"cannot append with compression={asked!r}: {self._name} has "
                f'compression={self._compression!r}. Leave it at "auto".'
            )
        if self._compression == "zlib":
            raise ValueError(
                "cannot append to a zlib file: TensorFlow would ignore the added records without "
                "a word. Use gzip, or write another shard."
            )
        with self.exclusively():
            self._check()
        return self._compression

    def publish(self, partials: list[str], names: list[str]) -> None:
        if not os.path.exists(self._path):
            super().publish(partials, names)
            return
        self._check()
        size = os.path.getsize(self._path)
        try:
            with open(partials[0], "rb") as added, open(self._path, "ab") as file:
                shutil.copyfileobj(added, file, 1 << 20)
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            os.truncate(self._path, size)
            raise
        os.remove(partials[0])

    def _check(self) -> None:
        """Records after a torn tail would be out of reach. Only a scan from the start finds it."""
        if not os.path.exists(self._path):
            return
        status = os.stat(self._path)
        state = (status.st_ino, status.st_size, status.st_mtime_ns)
        if state == self._checked:
            return
        with open(self._path, "rb", buffering=0) as file:
            for event in scan(
                file, path=self._name, size=status.st_size, compression=self._compression
            ):
                if isinstance(event, CorruptRecordError):
                    event._advice = "Nothing was appended: run `tfrecord-lite repair` on it first."
                    raise event
        self._checked = state
