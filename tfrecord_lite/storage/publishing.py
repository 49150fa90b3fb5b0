"""Giving finished files their final names, all or none, in a local or a remote file system."""

from __future__ import annotations

import os
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from tfrecord_lite._threads import Item, Result
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.storage.shards import MARKER_TEXT, marker_for, shards_named

# File systems allow 255 bytes per name, and a character takes up to four.
_MAX_NAME_CHARACTERS = 50
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


class MixedFilesError(OSError):
    """Replacing several files failed partway, and the old files could not all be put back."""


class Destination(ABC):
    """Gives finished temporary files their final names: all of them, or none."""

    # The local folder to lock while publishing.
    folder: str | None = None
    # The permissions of the temporary files.
    staging_mode = 0o666
    # Whether a `move` either happens or leaves its target as it was.
    has_atomic_move = True

    @abstractmethod
    def neighbours(self) -> list[str]:
        """The names in the output's folder, hidden ones included, without the folder."""

    @abstractmethod
    def names_starting_with(self, prefix: str) -> list[str]:
        """The `neighbours` that have this prefix. In a huge folder, some may be missed."""

    @abstractmethod
    def staging_path(self, name: str) -> str:
        """The local path beside which the temporary file for `name` is kept."""

    @abstractmethod
    def publish(self, partials: Sequence[str], names: Sequence[str]) -> None:
        """Give local temporary files their final names, and remove any marker for those names."""

    @abstractmethod
    def move(self, source: str, name: str) -> None:
        """Rename one file. An object store copies it, so the caller must remove `source`."""

    @abstractmethod
    def back_up(self, name: str) -> str | None:
        """Keep what has this name under a hidden name, and return that. None if nothing has."""

    @abstractmethod
    def restore(self, source: str, name: str, backup: str | None) -> None:
        """Undo a `move`, whether or not it succeeded."""

    @abstractmethod
    def exists(self, name: str) -> bool:
        """Whether there is a file of this name. False where we have no permission to ask."""

    @abstractmethod
    def create(self, name: str, data: bytes) -> None:
        """Write a small file directly, without a temporary name."""

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None:
        """Remove hidden files. Failures are ignored."""

    def shards_of(self, base: str) -> dict[str, int]:
        """The `neighbours` that are shards of `base`, each with the total that its name gives."""
        return shards_named(base, self.neighbours())

    def each(self, request: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """`map`, which a remote store may run on threads."""
        return map(request, items)

    def rename(self, hidden: Sequence[str], names: Sequence[str]) -> None:
        """Give files that are already in this file system their final names.

        No file system renames several files in one step. So signals wait until the last rename,
        and marker files tell readers if the process is killed before then.
        """
        if len(names) == 1:
            self.replace_all(hidden, names)
            self.remove_markers(names)
            return
        markers = self.markers(names)
        # A marker that could never be removed would make a finished write unreadable.
        if not self.can_remove_beside(markers[0]):
            markers = []
        # A marker from an earlier, killed writer must stay unless this write succeeds.
        created = [marker for marker in markers if not self.exists(marker)]
        with signals_deferred():
            try:
                for marker in created:
                    self.create(marker, MARKER_TEXT)
                self.replace_all(hidden, names)
            except MixedFilesError:
                raise
            except BaseException:
                self.remove(created)
                raise
            self.remove(markers)
        for marker in filter(self.exists, markers):
            warn_caller(
                f"The files are complete, but readers refuse them until you delete {marker}"
            )

    def replace_all(self, hidden: Sequence[str], names: Sequence[str]) -> None:
        """Rename each hidden file. After a failure, undo that or raise `MixedFilesError`."""
        started: list[tuple[str, str, str | None]] = []
        failures: list[OSError] = []

        def replace(pair: tuple[str, str]) -> None:
            if len(names) > 1 or not self.has_atomic_move:
                started.append((*pair, self.back_up(pair[1])))
            self.move(*pair)

        def undo(move: tuple[str, str, str | None]) -> None:
            try:
                self.restore(*move)
            except OSError as error:
                failures.append(error)

        try:
            list(self.each(replace, zip(hidden, names, strict=True)))
        except BaseException:
            list(self.each(undo, started))
            if failures:
                raise MixedFilesError(
                    f"{failures[0]}. Replacing the files failed partway and could not be undone, "
                    "so old and new files may be mixed. Write them again. The old files that were "
                    f"replaced are kept in {os.path.dirname(names[0])} under hidden names that end "
                    "in .earlier."
                ) from failures[0]
            self.remove(backup for _, _, backup in started if backup)
            raise
        self.remove(backup for _, _, backup in started if backup)

    def can_remove_beside(self, name: str) -> bool:
        """Whether files in the folder of `name` can be deleted, which credentials may forbid."""
        trial = hidden_beside(name, "trial")
        self.create(trial, b"")
        self.remove([trial])
        return not self.exists(trial)

    def markers(self, names: Iterable[str]) -> list[str]:
        """The marker files that say that a write of these files is unfinished."""
        return sorted({marker_for(name) for name in names})

    def remove_markers(self, names: Iterable[str]) -> None:
        self.remove([marker for marker in self.markers(names) if self.exists(marker)])


def hidden_name(name: str, suffix: str) -> str:
    """A new, unique name that globs and folder sources skip."""
    return f".{name[:_MAX_NAME_CHARACTERS]}.{os.urandom(6).hex()}.{suffix}"


def hidden_beside(path: str, suffix: str) -> str:
    """A new, unique, hidden name in the folder of a path or URL."""
    name = os.path.basename(path)
    return path.removesuffix(name) + hidden_name(name, suffix)


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Handle Ctrl-C and requests to terminate only after the block. Needs the main thread."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    try:
        with ExitStack() as handlers:
            for name in _STOP_SIGNALS:
                number = getattr(signal, name, None)
                # A handler that was not installed from Python could not be restored.
                if number and signal.getsignal(number) not in (None, signal.SIG_IGN):
                    previous = signal.signal(number, lambda number, _: received.append(number))
                    handlers.callback(signal.signal, number, previous)
            yield
    finally:
        for pending in dict.fromkeys(received):
            signal.raise_signal(pending)
