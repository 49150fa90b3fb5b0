"""Writing records: atomically, in shards, compressed."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from tfrecord_lite.features.encoding.batch_encoder import encode_batch
from tfrecord_lite.features.encoding.encoder import Encoder
from tfrecord_lite.framing.checksums import FRAME_BYTES
from tfrecord_lite.framing.compression import compression_named
from tfrecord_lite.storage.append import AppendingDestination
from tfrecord_lite.storage.atomic import (
    Destination,
    OutputPath,
    compression_by_suffix,
    destination_for,
    exclusively,
    name_of,
    refuse_other_shards,
    resolve_path,
)
from tfrecord_lite.storage.partials import PartialFile
from tfrecord_lite.storage.shards import MAX_SHARDS, shard_name
from tfrecord_lite.storage.urls import StorageOptions

_BUFFER_BYTES_A_SHARD = 1 << 19
_MOST_BUFFER_BYTES = 64 << 20


class Writer:
    """Writes records to hidden files, which get their names only when it is closed.

    Use it in `with`: an exception there discards the output, and leaves any earlier file as it was.

    - `path`: may be a URL. Its files then gather in the temporary folder, and go up on closing.
    - `compression`: "auto" goes by the suffix (`.gz`, `.zlib`); or `None`, "gzip", "zlib".
    - `shards`: deal the records in turn to this many files, `path-00000-of-00010` and so on.
    - `max_shard_bytes`: instead, start a new shard before one passes this size, uncompressed.
    - `append`: add to one local plain or gzip file, after checking it.
    """

    def __init__(
        self,
        path: OutputPath,
        schema: Mapping[str, Any] | None = None,
        *,
        compression: str | None = "auto",
        shards: int | None = None,
        max_shard_bytes: int | None = None,
        append: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        _check_layout(shards, max_shard_bytes, append)
        self._encoder = Encoder(schema)
        place = resolve_path(path, storage_options)
        self._path = name_of(place)
        self._shards, self._max_shard_bytes = shards, max_shard_bytes

        asked = compression_named(compression)
        by_suffix = compression_by_suffix(self._path)
        self._compression = by_suffix if asked == "auto" else asked
        self._destination: Destination
        if append:
            if not isinstance(place, str):
                raise ValueError(
                    f"cannot append to {self._path}: only a local file can grow in place. "
                    "Write the new records as another file."
                )
            self._destination = AppendingDestination(self._path)
            self._compression = self._destination.settle_compression(asked, by_suffix)
        else:
            self._destination = destination_for(place)
        self._refuse_other_shards(shards)

        self._process = os.getpid()
        self._lock = threading.RLock()
        self._records = self._buffered_bytes = 0
        self._buffer_limit = min((shards or 1) * _BUFFER_BYTES_A_SHARD, _MOST_BUFFER_BYTES)
        self._state = "open"
        self._partials: list[PartialFile] = []
        self._if_never_closed = weakref.finalize(self, _abandon, self._partials, self._process)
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
            return self._shard_names(len(self._partials)) if self._state == "closed" else []
        return [self._path] if self._shards is None else self._shard_names(self._shards)

    def write(self, record: Any) -> None:
        """Add a dict of values, a protobuf message, or bytes."""
        self._check_process()
        with self._lock:
            self._add([self._encoder.payload(record)])

    def write_batch(self, columns: Mapping[str, Any]) -> None:
        """Add a dict of columns, such as `read_batches` yields: all its rows, or none."""
        self._check_process()
        with self._lock:
            self._add(encode_batch(self._encoder, columns))

    def close(self) -> None:
        """Publish the files. In a forked child, this does nothing."""
        close_together([self])

    def __enter__(self) -> Writer:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        elif os.getpid() == self._process and self._state == "open":
            self._discard()

    def _add(self, payloads: list[bytes]) -> None:
        self._check_open()
        try:
            for payload in payloads:
                self._file_for(payload).add(payload)
                self._records += 1
                self._buffered_bytes += len(payload) + FRAME_BYTES
                if self._buffered_bytes > self._buffer_limit:
                    self._buffered_bytes = 0
                    for partial in self._partials if self._shards else self._partials[-1:]:
                        partial.flush()
        except BaseException:
            # Some records may be missing or torn now, so none may be published.
            self._discard()
            raise

    def _file_for(self, payload: bytes) -> PartialFile:
        partials = self._partials
        if self._max_shard_bytes is None:
            return partials[self._records % len(partials)]
        if 0 < partials[-1].framed_bytes > self._max_shard_bytes - len(payload) - FRAME_BYTES:
            if len(partials) == MAX_SHARDS:
                raise ValueError(f"that makes over {MAX_SHARDS:,} shards: raise max_shard_bytes")
            partials[-1].finish()
            self._start_file(shard_name(self._path, len(partials), len(partials) + 1))
        return partials[-1]

    def _start_file(self, name: str) -> None:
        beside, mode = self._destination.staging_place(name), self._destination.staging_mode
        self._partials.append(PartialFile(beside, self._compression, mode))

    def _shard_names(self, total: int) -> list[str]:
        return [shard_name(self._path, number, total) for number in range(total)]

    def _refuse_other_shards(self, total: int | None) -> None:
        if self._shards is not None or self._max_shard_bytes is not None:
            refuse_other_shards(self._destination, self._path, total)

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

    def _discard(self) -> None:
        self._state = "discarded"
        self._if_never_closed.detach()
        for partial in self._partials:
            partial.remove()


def write(
    path: OutputPath,
    records: Iterable[Any],
    schema: Mapping[str, Any] | None = None,
    **writer_options: Any,
) -> list[str]:
    """Write all `records` through a `Writer` with these options, and return the paths."""
    if isinstance(records, Mapping | bytes | str):
        raise TypeError(
            "records is an iterable of records: put a single one in a list, "
            "and give columns to Writer.write_batch"
        )
    with Writer(path, schema, **writer_options) as writer:
        for record in records:
            writer.write(record)
    return writer.paths


def close_together(writers: Sequence[Writer]) -> None:
    """Publish the files of all the writers, or of none. They must write to one file system."""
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
                    writer._refuse_other_shards(total)
                    paths += [partial.path for partial in writer._partials]
                    names += writer.paths or writer._shard_names(total)
                writers[0]._destination.publish(paths, names)
        except BaseException:
            for writer in writers:
                writer._discard()
            raise
        for writer in writers:
            writer._state = "closed"
            writer._if_never_closed.detach()


def _check_layout(shards: int | None, max_shard_bytes: int | None, append: bool) -> None:
    if (shards is not None) + (max_shard_bytes is not None) + bool(append) > 1:
        raise ValueError("give only one of shards, max_shard_bytes and append")
    if shards is not None and not 1 <= shards <= MAX_SHARDS:
        raise ValueError(f"shards must be from 1 to {MAX_SHARDS:,}, not {shards}")
    if max_shard_bytes is not None and max_shard_bytes < 1:
        raise ValueError(f"max_shard_bytes must be positive, not {max_shard_bytes}")


def _abandon(partials: list[PartialFile], process: int) -> None:
    if os.getpid() != process:
        return
    for partial in partials:
        with suppress(OSError):
            partial.finish()
    more = f" and {len(partials) - 1} more such files" if len(partials) > 1 else ""
    warnings.warn(
        f"A Writer was never closed, so it published nothing. Its records are in "
        f"{partials[0].path}{more}. Use `with Writer(...)`, or call close().",
        stacklevel=1,
    )
