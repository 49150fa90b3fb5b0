"""Temporary files. The system deletes them even if the process is killed."""

from __future__ import annotations

import io
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any, Generic

from tfrecord_lite._arrays import Array
from tfrecord_lite._threads import Item
from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.framing.checksums import footer_for, header_for
from tfrecord_lite.framing.scanner import scan
from tfrecord_lite.storage.files import LocalStream, RecordFile
from tfrecord_lite.storage.paths import expand_home
from tfrecord_lite.storage.urls import is_url

_BLOCK_MEMORY_BYTES = 16 << 20


def check_temp_dir(temp_dir: str | os.PathLike[str] | None) -> str | None:
    if temp_dir is None:
        return None
    if not os.path.isdir(folder := expand_home(os.fspath(temp_dir))):
        raise FileNotFoundError(f"there is no folder {folder!r} for temporary files. Create it.")
    return folder


def scratch_folder(output: str) -> str | None:
    """The folder of a local output, as the system's temporary folder may be small or in memory."""
    return None if is_url(output) else os.path.dirname(output) or "."


class _TemporaryFile(ExitStack):
    """A file in `folder`, or else in the system's folder. Leaving `with`, or `close`, deletes it.

    Up to `memory_bytes` are kept in memory, without any file.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, memory_bytes: int = 0) -> None:
        super().__init__()
        self._folder = None if folder is None else os.fspath(folder)
        self._file: IO[bytes] = (
            tempfile.SpooledTemporaryFile(memory_bytes, prefix=".", dir=self._folder)  # noqa: SIM115
            if memory_bytes
            else tempfile.TemporaryFile(prefix=".", dir=self._folder)  # noqa: SIM115
        )
        self.callback(_close, self._file)

    def _write(self, *parts: bytes) -> None:
        try:
            self._file.writelines(parts)
        except OSError as error:
            raise self._with_advice(error) from error

    def _seek(self, position: int) -> None:
        """This also writes what is buffered."""
        try:
            self._file.seek(position)
        except OSError as error:
            raise self._with_advice(error) from error

    def _with_advice(self, error: OSError) -> OSError:
        return OSError(
            error.errno,
            f"cannot write a temporary file in {self._folder or tempfile.gettempdir()!r}: "
            f"{error.strerror}. That folder needs room for all the records, uncompressed.",
        )


class Spool(_TemporaryFile):
    """Bytes that any thread can append to, and read by their offsets."""

    def __init__(self) -> None:
        super().__init__()
        self.size = 0
        self._lock = threading.Lock()

    def append(self, data: bytes) -> int:
        """Returns the offset of the data."""
        with self._lock:
            self._write(data)
            self._seek(self.size + len(data))
            self.size += len(data)
            return self.size - len(data)

    def read(self, start: int, end: int) -> bytes:
        with self._lock:
            self._seek(start)
            data = self._file.read(end - start)
            self._seek(self.size)
            return data

    def fileno(self) -> int:
        return self._file.fileno()


class PayloadSpool(_TemporaryFile):
    """Payloads that are written, then read in order. It is a TFRecord file, so it has checksums."""

    _count = 0
    _largest = 0

    def extend(self, payloads: Iterable[bytes]) -> int:
        """Add the payloads, and return how many there are now."""
        for payload in payloads:
            self._write(header_for(len(payload)), payload, footer_for(payload))
            self._largest = max(self._largest, len(payload))
            self._count += 1
        return self._count

    def payloads(self) -> Iterator[bytes]:
        self._seek(0)
        for event in scan(
            self._file, path="a temporary file", compression=None, max_record_bytes=self._largest
        ):
            if not isinstance(event, Block):
                raise event
            yield from event.payloads


class ItemSpool(PayloadSpool, Generic[Item]):
    """Objects that are pickled, then read in order."""

    def add(self, item: Item) -> None:
        self.extend([pickle.dumps(item, pickle.HIGHEST_PROTOCOL)])

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Item]:
        return map(pickle.loads, self.payloads())


class BlockSpool(ExitStack):
    """Keeps blocks to be read again, each with an array. Many go to a temporary file."""

    def __init__(self, folder: str | None) -> None:
        super().__init__()
        self._spool: ItemSpool[tuple[list[bytes], Array, Array, Array | None]]
        self._spool = self.enter_context(ItemSpool(folder, _BLOCK_MEMORY_BYTES))

    def add(self, block: Block, extra: Array | None = None) -> None:
        self._spool.add((block.payloads.tolist(), block.paths, block.indexes, extra))

    def __iter__(self) -> Iterator[tuple[Block, Any]]:
        for payloads, paths, indexes, extra in self._spool:
            yield Block(Payloads.of(payloads), paths, indexes), extra


class SpooledFile(RecordFile):
    """A copy of a stream that can be read several times. It is deleted with this object."""

    def __init__(self, file: RecordFile) -> None:
        self.name = file.name
        self._spool = Spool()
        weakref.finalize(self, self._spool.close)
        with file.open() as stream:
            while chunk := stream.read(1 << 20):
                self._spool.append(chunk)

    def size(self) -> int:
        return self._spool.size

    def open(self) -> LocalStream:
        return LocalStream(lambda: io.FileIO(os.dup(self._spool.fileno())), lambda: None)


def _close(file: IO[bytes]) -> None:
    # On a full disk, closing fails to write a buffer that nobody needs any more.
    with suppress(OSError):
        file.close()
