"""What a file system must provide. The local one and `remote/` both implement these classes."""

from __future__ import annotations

import os
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.shards import MARKER_TEXT, marker_for

Item = TypeVar("Item")
Result = TypeVar("Result")

# File systems allow 255 bytes per name, and a character takes up to four.
_MAX_NAME_CHARACTERS = 50
_STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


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


class MixedFilesError(OSError):
    """Replacing several files failed partway, and the old files could not all be put back."""


class Destination(ABC):
    """Gives finished temporary files their final names: all of them, or none."""

    # The local folder to lock while publishing.
    folder: str | None = None
    # The permissions of the temporary files.
    staging_mode = 0o666

    @abstractmethod
    def neighbours(self) -> list[str]:
        """The names in the output's folder, hidden ones included, without the folder."""

    def names_starting_with(self, prefix: str) -> list[str]:
        """The `neighbours` that have this prefix. In a huge folder, some may be missed."""
        return [name for name in self.neighbours() if name.startswith(prefix)]

    @abstractmethod
    def staging_path(self, name: str) -> str:
        """The local path beside which the temporary file for `name` is kept."""

    @abstractmethod
    def publish(self, partials: Sequence[str], names: Sequence[str]) -> None:
        """Give local temporary files their final names, and remove any marker for those names."""

    @abstractmethod
    def replace_all(self, hidden: Sequence[str], names: Sequence[str]) -> None:
        """Rename each hidden file. After a failure, undo that or raise `MixedFilesError`."""

    @abstractmethod
    def exists(self, name: str) -> bool:
        """Whether there is a file of this name. False where we have no permission to ask."""

    @abstractmethod
    def create(self, name: str, data: bytes) -> None:
        """Write a small file directly, without a temporary name."""

    @abstractmethod
    def remove(self, names: Iterable[str]) -> None:
        """Remove hidden files. Failures are ignored."""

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

    def can_remove_beside(self, name: str) -> bool:
        """Whether files in the folder of `name` can be deleted, which credentials may forbid."""
        file_name = os.path.basename(name)
        trial = name.removesuffix(file_name) + hidden_name(file_name, "trial")
        self.create(trial, b"")
        self.remove([trial])
        return not self.exists(trial)

    def markers(self, names: Iterable[str]) -> list[str]:
        """The marker files that say that a write of these files is unfinished."""
        return sorted({marker_for(name) for name in names})

    def remove_markers(self, names: Iterable[str]) -> None:
        self.remove([marker for marker in self.markers(names) if self.exists(marker)])


class Location(ABC):
    """A URL with its file system. It can be pickled. A local path is a plain `str` instead."""

    # The URL without passwords or signatures, so it is safe to show.
    name: str

    @abstractmethod
    def with_name(self, name: str) -> Location:
        """Another name in the same file system, with the same credentials."""

    @abstractmethod
    def store(self) -> Store:
        """A new store, with nothing cached."""

    @abstractmethod
    def destination(self) -> Destination:
        """Raises if it is already clear that nothing can be written here."""

    @abstractmethod
    def identity(self) -> Hashable:
        """Equal for all spellings of one URL."""


class UrlFile(RecordFile, ABC):
    """A file behind a URL."""

    @property
    @abstractmethod
    def location(self) -> Location: ...


def hidden_name(name: str, suffix: str) -> str:
    """A new, unique name that globs and folder sources skip."""
    return f".{name[:_MAX_NAME_CHARACTERS]}.{os.urandom(6).hex()}.{suffix}"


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
