"""The hidden file that records go into until they are published."""

from __future__ import annotations

import os
import zlib
from contextlib import suppress

from tfrecord_lite.framing.checksums import FRAME_BYTES, frames_of
from tfrecord_lite.framing.compression import WINDOW_BITS
from tfrecord_lite.storage.interfaces import hidden_name


def hidden_beside(path: str, suffix: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, hidden_name(name, suffix))


class PartialFile:
    """Payloads gather in memory, and the file is open only while they are flushed.

    So thousands of shards need no file descriptors, and a forked child inherits no buffer that
    it could write a second time.
    """

    def __init__(self, beside: str, compression: str | None, mode: int) -> None:
        self.path = hidden_beside(beside, "partial")
        self.framed_bytes = 0
        self._stored_bytes = 0
        self._payloads: list[bytes] = []
        self._deflater = zlib.compressobj(wbits=WINDOW_BITS[compression]) if compression else None
        self._is_finished = False
        os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))

    def add(self, payload: bytes) -> None:
        self._payloads.append(payload)
        self.framed_bytes += len(payload) + FRAME_BYTES

    def flush(self) -> None:
        if self._payloads:
            data, self._payloads = frames_of(self._payloads), []
            self._append(self._deflater.compress(data) if self._deflater else data)

    def finish(self) -> None:
        """Write the rest, and wait until the disk has it."""
        if not self._is_finished:
            self.flush()
            self._append(self._deflater.flush() if self._deflater else b"", sync=True)
            self._deflater, self._is_finished = None, True

    def remove(self) -> None:
        with suppress(OSError):
            os.remove(self.path)

    def _append(self, data: bytes, *, sync: bool = False) -> None:
        # "r+b" fails if the file is gone, where "ab" would start again without its first records.
        with open(self.path, "r+b") as file:
            file.seek(self._stored_bytes)
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        self._stored_bytes += len(data)
