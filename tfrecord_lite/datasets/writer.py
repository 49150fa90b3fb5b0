"""Writing records: atomically, in shards, compressed."""

from __future__ import annotations

import io
import os
import re
import threading
import weakref
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from google.protobuf.message import Message

from tfrecord_lite._arguments import check_int
from tfrecord_lite._threads import BackgroundCall
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite._wording import and_more
from tfrecord_lite.errors import argument
from tfrecord_lite.features.encoding.batch_encoder import encode_batch
from tfrecord_lite.features.encoding.encoder import Encoder
from tfrecord_lite.framing.checksums import FRAME_BYTES, frames_of
from tfrecord_lite.framing.compression import (
    WINDOW_BITS,
    Compression,
    compression_named,
    output_compression,
)
from tfrecord_lite.storage.append import AppendingDestination, append_together
from tfrecord_lite.storage.atomic import (
    check_output,
    destination_for,
    exclusively,
    refuse_duplicates,
    refuse_other_shards,
)
from tfrecord_lite.storage.paths import OutputPath, name_of, resolve_path
from tfrecord_lite.storage.publishing import Destination, hidden_beside
from tfrecord_lite.storage.shards import (
    MARKER_TEXT,
    MAX_SHARDS,
    shard_name,
    shard_names,
    shards_named,
)
from tfrecord_lite.storage.urls import StorageOptions

Record: TypeAlias = Mapping[str, Any] | Message | bytes | bytearray | memoryview

_BUFFER_BYTES_PER_SHARD = 1 << 19
_MIN_BUFFER_BYTES = 1 << 20
_MAX_BUFFER_BYTES = 64 << 20
# A shorter write is not worth a thread. A longer one would stay in memory beside the next record.
_BACKGROUND_BYTES = range(1 << 19, 16 << 20)
# Readers take `name@4` for four shards.
_LIKE_SHARD_SET = re.compile(r"@[0-9]+$")
# The paths that a writer has opened, and that none has closed or discarded since.
_unfinished_paths: set[str] = set()


@dataclass(frozen=True)
class WriteOptions:
    """The validated options of a writer, as `Writer` describes them.

    `overwrite` is for commands, and `write_assigned` applies it. A `Writer` always replaces.
    """

    compression: Compression = "auto"
    shards: int | None = None
    max_shard_bytes: int | None = None
    append: bool = False
    storage_options: StorageOptions = field(default=None, repr=False)
    overwrite: bool = False

    def __post_init__(self) -> None:
        shards, max_bytes = self.shards, self.max_shard_bytes
        if (shards is not None) + (max_bytes is not None) + bool(self.append) > 1:
            raise ValueError("give only one of shards, max_shard_bytes and append")
        if shards is not None and not 1 <= check_int("shards", shards) <= MAX_SHARDS:
            raise ValueError(f"{argument('shards')} must be from 1 to {MAX_SHARDS:,}, not {shards}")
        if max_bytes is not None and max_bytes < 1:
            raise ValueError(f"{argument('max_shard_bytes')} must be positive, not {max_bytes}")

    @property
    def is_sharded(self) -> bool:
        return self.shards is not None or self.max_shard_bytes is not None

    def writer(self, path: OutputPath, schema: Mapping[str, Any] | None = None) -> Writer:
        options = {name: value for name, value in vars(self).items() if name != "overwrite"}
        return Writer(path, schema, **options)


class Writer:
    """Writes records to a file or to shards, which appear only when it is closed.

    Use it in a `with` block. An exception there discards the output and leaves any old file
    unchanged. If a writer is never closed, readers refuse the old file that it was to replace.
    Threads may share a writer; processes may not.

    Args:
        path: A path in an existing folder, or a URL. For a URL, the files are built in the
            temporary folder and uploaded on closing.
        schema: How to store each key of a dict. Without it, the values decide.
        compression: `None`, `"gzip"` or `"zlib"`. `"auto"` chooses by the suffix `.gz` or `.zlib`.
        shards: Assign the records round-robin to this many files, `path-00000-of-00010` and so on.
        max_shard_bytes: Instead, start a new shard before one exceeds this size, uncompressed.
            Any old shards of `path` are then refused, since the new total is not known yet.
        append: Add to the end of one local plain or gzip file, after verifying it.
        storage_options: Settings for the file system of a URL, such as credentials.

    Raises:
        FileNotFoundError: The folder or bucket does not exist.
        FileExistsError: The folder holds `path` with other shards or another extension.
        CorruptRecordError: The file to append to is damaged.

    Example:
        with tfr.Writer("train.tfrecord", shards=4) as writer:
            writer.write({"label": 3, "name": "cat"})
    """

    def __init__(
        self,
        path: OutputPath,
        schema: Mapping[str, Any] | None = None,
        *,
        compression: Compression = "auto",
        shards: int | None = None,
        max_shard_bytes: int | None = None,
        append: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        self._is_sharded = WriteOptions(compression, shards, max_shard_bytes, append).is_sharded
        self._encoder = Encoder(schema)
        output = resolve_path(path, storage_options)
        self._path = name_of(output)
        self._shards, self._max_shard_bytes = shards, max_shard_bytes

        self._destination: Destination
        if append:
            if not isinstance(output, str):
                raise ValueError(
                    f"cannot append to {self._path}: only a local file can be appended to. "
                    "Write the new records to another file."
                )
            self._destination = AppendingDestination(output, compression_named(compression))
            self._compression = self._destination.compression
        else:
            self._compression = output_compression(self._path, compression)
            self._destination = destination_for(output)
        if self._is_sharded:
            check_output(self._destination, self._path, shards)
        elif not self._destination.exists(self._path):
            refuse_duplicates(self._destination, self._path, is_sharded=False)
        if shard_set := _LIKE_SHARD_SET.search(self._path):
            raise ValueError(
                f"cannot write {self._path}: readers take that name for a set of shards. Remove "
                f"{shard_set[0]} from the name, and give {argument('shards')}."
            )

        self._process = os.getpid()
        self._lock = threading.RLock()
        self._records = self._buffered_bytes = 0
        buffer_bytes = (shards or 1) * _BUFFER_BYTES_PER_SHARD
        self._buffer_limit = min(max(buffer_bytes, _MIN_BUFFER_BYTES), _MAX_BUFFER_BYTES)
        self._state: Literal["open", "closed", "discarded"] = "open"
        self._partials: list[_PartialFile] = []
        self._if_never_closed = weakref.finalize(
            self,
            _never_closed,
            self._partials,
            self._process,
            None if append else self._destination,
            self._path,
            self._is_sharded,
        )
        _unfinished_paths.add(self._path)
        try:
            for name in self.paths or [shard_name(self._path, 0, 1)]:
                self._start_file(name)
        except BaseException:
            self._discard()
            raise

    @property
    def paths(self) -> list[str]:
        """The names of the files. With `max_shard_bytes`, they are known only after closing."""
        if self._max_shard_bytes is not None:
            return shard_names(self._path, len(self._partials)) if self._state == "closed" else []
        return [self._path] if self._shards is None else shard_names(self._path, self._shards)

    def write(self, record: Record) -> None:
        """Add one record.

        Args:
            record: A dict of values, a protobuf message, or a serialized payload.

        Raises:
            EncodeError: A value cannot be stored exactly. The writer stays usable.
        """
        self._check_process()
        with self._lock:
            self._add([self._encoder.payload(record)])

    def write_batch(self, columns: Mapping[str, Any]) -> None:
        """Add one record per row of a batch.

        Args:
            columns: A dict of columns of equal length, such as `read_batches` yields.

        Raises:
            EncodeError: A value cannot be stored exactly. None of the batch's rows is added.
        """
        self._check_process()
        with self._lock:
            self._add(encode_batch(self._encoder, columns))

    def close(self) -> None:
        """Give the files their final names. Closing twice, or in a forked child, does nothing.

        Raises:
            OSError: The files could not be finished. Any old files are left unchanged.
        """
        close_together([self])

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        elif os.getpid() == self._process and self._state == "open":
            self._discard()

    def _add(self, payloads: list[bytes]) -> None:
        if self._state != "open":
            self._check_open()
        try:
            for payload in payloads:
                size = len(payload) + FRAME_BYTES
                if self._max_shard_bytes is None:
                    file = self._partials[self._records % len(self._partials)]
                else:
                    file = self._file_with_room(size, self._max_shard_bytes)
                file.payloads.append(payload)
                file.framed_bytes += size
                self._records += 1
                self._buffered_bytes += size
                if self._buffered_bytes > self._buffer_limit:
                    self._buffered_bytes = 0
                    for partial in self._partials if self._shards else self._partials[-1:]:
                        # Many shards would each hold a thread and a file descriptor.
                        partial.flush(in_background=not self._shards)
        except BaseException:
            # Some records may be missing or half written now, so nothing may be published.
            self._discard()
            raise

    def _file_with_room(self, size: int, max_shard_bytes: int) -> _PartialFile:
        partials = self._partials
        used = partials[-1].framed_bytes
        if used and used + size > max_shard_bytes:
            if len(partials) == MAX_SHARDS:
                raise ValueError(
                    f"the records need over {MAX_SHARDS:,} shards: "
                    f"increase {argument('max_shard_bytes')}"
                )
            partials[-1].finish()
            self._start_file(shard_name(self._path, len(partials), len(partials) + 1))
        return partials[-1]

    def _start_file(self, name: str) -> None:
        beside, mode = self._destination.staging_path(name), self._destination.staging_mode
        self._partials.append(_PartialFile(beside, self._compression, mode))

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError(
                f"the writer for {self._path} belongs to the parent process. "
                "Give each process a Writer and a path of its own."
            )

    def _check_open(self) -> None:
        if self._state == "closed":
            raise ValueError(f"the writer for {self._path} is closed")
        if self._state == "discarded":
            raise ValueError(f"the output for {self._path} was discarded after an earlier error")

    def _end(self, state: Literal["closed", "discarded"]) -> None:
        self._state = state
        self._if_never_closed.detach()
        _unfinished_paths.discard(self._path)

    def _discard(self) -> None:
        self._end("discarded")
        for partial in self._partials:
            partial.remove()


def write(
    path: OutputPath,
    records: Iterable[Record],
    schema: Mapping[str, Any] | None = None,
    *,
    compression: Compression = "auto",
    shards: int | None = None,
    max_shard_bytes: int | None = None,
    append: bool = False,
    storage_options: StorageOptions = None,
) -> list[str]:
    """Write records to a file or to shards, which appear whole or not at all.

    Args:
        path: A path in an existing folder, or a URL.
        records: Dicts of values, protobuf messages, or serialized payloads.
        schema: How to store each key of a dict. Without it, the values decide.
        compression, shards, max_shard_bytes, append, storage_options: See `Writer`.

    Returns:
        The names of the files that were written.

    Raises:
        EncodeError: A value cannot be stored exactly. Nothing is written.

    Example:
        tfr.write("train.tfrecord.gz", ({"label": n} for n in range(100)))
    """
    if isinstance(records, Mapping | bytes | str):
        raise TypeError(
            "records must be an iterable of records: put a single record in a list, "
            "and give columns to Writer.write_batch"
        )
    options = WriteOptions(compression, shards, max_shard_bytes, append, storage_options)
    with options.writer(path, schema) as writer:
        for record in records:
            writer.write(record)
    return writer.paths


def close_together(writers: Sequence[Writer]) -> None:
    """Publish the files of all the writers, or of none. They must have the same options."""
    writers = [each for each in writers if each._process == os.getpid()]
    with ExitStack() as locks:
        for writer in writers:
            locks.enter_context(writer._lock)
        writers = [each for each in writers if each._state != "closed"]
        if not writers:
            return
        try:
            for writer in writers:
                writer._check_open()
                for partial in writer._partials:
                    partial.finish()
            with exclusively(writer._destination for writer in writers):
                paths, names = [], []
                for writer in writers:
                    total = len(writer._partials)
                    if writer._is_sharded:
                        refuse_other_shards(writer._destination, writer._path, total)
                    paths += [partial.path for partial in writer._partials]
                    names += writer.paths or shard_names(writer._path, total)
                destinations = [writer._destination for writer in writers]
                appending = [
                    each for each in destinations if isinstance(each, AppendingDestination)
                ]
                if appending:
                    append_together(appending, paths)
                else:
                    destinations[0].publish(paths, names)
        except BaseException:
            for writer in writers:
                writer._discard()
            raise
        for writer in writers:
            writer._end("closed")


class _PartialFile:
    """The hidden file that holds one shard until it is published.

    Payloads are buffered in memory, and the file is open only while they are flushed. So thousands
    of shards need no file descriptors, and a forked child cannot flush its parent's buffer again.
    """

    def __init__(self, beside: str, compression: str | None, mode: int) -> None:
        self.path = hidden_beside(beside, "partial")
        self.framed_bytes = 0
        self._stored_bytes = 0
        self.payloads: list[bytes] = []
        self._deflater = zlib.compressobj(wbits=WINDOW_BITS[compression]) if compression else None
        self._is_finished = False
        self._writing: BackgroundCall | None = None
        os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))

    def flush(self, *, in_background: bool) -> None:
        """Write the buffer. In the background, the next `flush` or `finish` raises a failure."""
        if not self.payloads:
            return
        data = self._take_buffer()
        file = self._open_for(data)
        if in_background and len(data) in _BACKGROUND_BYTES:
            self._writing = BackgroundCall(lambda: _write_and_close(file, data))
        else:
            _write_and_close(file, data)

    def finish(self) -> None:
        """Write what is left, and sync the file to disk."""
        if not self._is_finished:
            data = self._take_buffer() + (self._deflater.flush() if self._deflater else b"")
            _write_and_close(self._open_for(data), data, sync=True)
            self._deflater, self._is_finished = None, True

    def remove(self) -> None:
        try:
            # Windows cannot remove a file that is open. A failed write no longer matters.
            with suppress(Exception):
                self._wait()
        finally:
            with suppress(OSError):
                os.remove(self.path)

    def _take_buffer(self) -> bytes:
        data, self.payloads = frames_of(self.payloads), []
        return self._deflater.compress(data) if self._deflater else data

    def _open_for(self, data: bytes) -> io.FileIO:
        """The file, at the position for `data`, once everything before that is written."""
        self._wait()
        # "r+" fails if the file was deleted. "a" would recreate it without its first records.
        # It has no buffer, which a child that is forked during a write could flush again.
        file = io.FileIO(self.path, "r+")
        file.seek(self._stored_bytes)
        self._stored_bytes += len(data)
        return file

    def _wait(self) -> None:
        if self._writing:
            self._writing.wait()


def _write_and_close(file: io.FileIO, data: bytes, *, sync: bool = False) -> None:
    with file:
        rest = memoryview(data)
        while rest:
            rest = rest[file.write(rest) :]
        if sync:
            os.fsync(file.fileno())
        elif len(data) >= _BUFFER_BYTES_PER_SHARD and hasattr(os, "posix_fadvise"):
            # Linux starts to write these pages to disk, which leaves less for the final sync.
            with suppress(OSError):
                start = file.tell() - len(data)
                os.posix_fadvise(file.fileno(), start, len(data), os.POSIX_FADV_DONTNEED)


def _never_closed(
    partials: list[_PartialFile],
    process: int,
    destination: Destination | None,
    path: str,
    is_sharded: bool,
) -> None:
    """The records may be incomplete, so they are not published. Nor may old ones pass for them."""
    if os.getpid() != process:
        return
    for partial in partials:
        with suppress(OSError):
            partial.finish()
    if destination and path in _unfinished_paths:
        # A remote store's client may have shut down by now.
        with suppress(OSError, RuntimeError):
            if is_sharded:
                has_old = bool(shards_named(os.path.basename(path), destination.neighbours()))
            else:
                has_old = destination.exists(path)
            if has_old:
                [marker] = destination.markers([shard_name(path, 0, 1) if is_sharded else path])
                destination.create(marker, MARKER_TEXT)
    warn_caller(
        f"A Writer was never closed, so its output was not created. Its records are in "
        f"{partials[0].path}{and_more(len(partials) - 1)}. Use `with Writer(...)`, or call close()."
    )
