"""Adding records to the end of a local file."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack

from tfrecord_lite.errors import CorruptRecordError, argument
from tfrecord_lite.framing.causes import HEAD_BYTES
from tfrecord_lite.framing.compression import detect_compression, output_compression
from tfrecord_lite.framing.scanner import scan
from tfrecord_lite.storage.atomic import LocalDestination, exclusively
from tfrecord_lite.storage.publishing import signals_deferred
from tfrecord_lite.storage.shards import marker_for, unfinished_write


class AppendingDestination(LocalDestination):
    """Publishes by adding to the end of one file, which must be undamaged.

    An existing file keeps its compression. For a new or empty file, the name decides.
    """

    def __init__(self, path: str, compression: str | None) -> None:
        super().__init__(path)
        self._name = path
        self._path = self.staging_path(path)
        self._checked: tuple[int, ...] = ()
        self.compression = output_compression(path, compression)
        if os.path.exists(self._path) and os.path.getsize(self._path):
            with open(self._path, "rb") as file:
                self.compression = detect_compression(file.read(HEAD_BYTES))
        if compression not in ("auto", self.compression):
            raise ValueError(
                f"cannot append with {argument('compression', compression)}: {path} has "
                f'{argument("compression", self.compression)}. Leave it at "auto".'
            )
        if self.compression == "zlib":
            raise ValueError(
                "cannot append to a zlib file: TensorFlow would silently ignore the added "
                "records. Use gzip, or write another shard."
            )
        with exclusively([self]):
            self._check()

    def publish(self, partials: Sequence[str], names: Sequence[str]) -> None:
        append_together([self], partials)

    def _append(self, partial: str, undo: ExitStack) -> None:
        if not os.path.exists(self._path):
            super().publish([partial], [self._name])
            undo.callback(os.remove, self._path)
            return
        undo.callback(os.truncate, self._path, os.path.getsize(self._path))
        with open(partial, "rb") as added, open(self._path, "ab") as file:
            shutil.copyfileobj(added, file, 1 << 20)
            file.flush()
            os.fsync(file.fileno())
        os.remove(partial)

    def _check(self) -> None:
        """Records added after a truncated one would be unreadable. Only a full scan finds that."""
        if not os.path.exists(self._path):
            return
        if self.exists(marker := marker_for(self._path)):
            raise unfinished_write(self._name, marker)
        status = os.stat(self._path)
        state = (status.st_ino, status.st_size, status.st_mtime_ns)
        if state == self._checked:
            return
        with open(self._path, "rb", buffering=0) as file:
            for event in scan(
                file, path=self._name, size=status.st_size, compression=self.compression
            ):
                if isinstance(event, CorruptRecordError):
                    raise type(event)(
                        event.reason,
                        path=event.path,
                        index=event.index,
                        offset=event.offset,
                        length=event.length,
                        advice="Nothing was appended: run `tfrecord-lite repair` on it first.",
                    )
        self._checked = state


def append_together(destinations: Sequence[AppendingDestination], partials: Sequence[str]) -> None:
    """Add each temporary file to its destination. If one fails, all are restored."""
    for destination in destinations:
        destination._check()
    with signals_deferred(), ExitStack() as undo:
        for destination, partial in zip(destinations, partials, strict=True):
            destination._append(partial, undo)
        undo.pop_all()
