"""Adding records to the end of a local file."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence

from tfrecord_lite.errors import CorruptRecordError
from tfrecord_lite.framing.compression import detect_compression
from tfrecord_lite.framing.scanner import scan
from tfrecord_lite.framing.streams import HEAD_BYTES
from tfrecord_lite.storage.atomic import LocalDestination, exclusively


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
        with exclusively([self]):
            self._check()
        return self._compression

    def publish(self, partials: Sequence[str], names: Sequence[str]) -> None:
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
