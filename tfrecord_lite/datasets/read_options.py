"""The options that every reader takes, and scanning one file with them."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tfrecord_lite._arguments import check_int, check_shard
from tfrecord_lite._arrays import Positions, offsets_of
from tfrecord_lite._wording import location
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.errors import (
    CorruptRecordError,
    CorruptRecordWarning,
    RecordTooLargeError,
    argument,
)
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.compression import compression_named
from tfrecord_lite.framing.scanner import BLOCK_BYTES, MAX_RECORD_BYTES, scan
from tfrecord_lite.storage.files import LocalFile, RecordFile
from tfrecord_lite.storage.urls import StorageOptions

OnCorrupt: TypeAlias = Literal["raise", "skip"] | Callable[[CorruptRecordError], object]
# A scan yields errors as values, so that `on_corrupt` runs in the caller's thread, in file order.
Event: TypeAlias = Block | CorruptRecordError
Item = TypeVar("Item")


class RecordStart(NamedTuple):
    """A record's byte offset in an uncompressed file, and its index there."""

    offset: int
    record: int


FILE_START = RecordStart(0, 0)


@dataclass(frozen=True)
class ReadOptions:
    """The validated options of a reader, as `read_records` describes them."""

    compression: str | None = "auto"
    on_corrupt: OnCorrupt = "raise"
    max_record_bytes: int = MAX_RECORD_BYTES
    storage_options: StorageOptions = field(default=None, repr=False)
    shuffle: Shuffle | None = None
    shard: tuple[int, int] | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if not callable(self.on_corrupt) and self.on_corrupt not in ("raise", "skip"):
            raise ValueError(
                f'on_corrupt must be "raise", "skip" or a function, not {self.on_corrupt!r}'
            )
        if self.max_record_bytes < 0:
            raise ValueError(
                f"{argument('max_record_bytes')} cannot be negative: {self.max_record_bytes}"
            )
        if self.shuffle is not None and not isinstance(self.shuffle, Shuffle):
            raise TypeError(
                f"shuffle takes a Shuffle, such as Shuffle(seed=0), not {self.shuffle!r}"
            )
        object.__setattr__(self, "compression", compression_named(self.compression))
        if self.shard is not None:
            object.__setattr__(self, "shard", check_shard(self.shard))
        if self.threads is not None:
            object.__setattr__(self, "threads", check_int("threads", self.threads, minimum=0))

    def without_damage_reports(self) -> ReadOptions:
        """The options for an extra pass, which must not report skipped damage again."""
        return self if self.on_corrupt == "raise" else replace(self, on_corrupt=lambda error: None)

    def scan(
        self, file: RecordFile, block_bytes: int = BLOCK_BYTES, start: RecordStart = FILE_START
    ) -> Iterator[Event]:
        """Yield the file's blocks of verified records, and an error for each damaged range."""
        process = os.getpid()
        with file.open() as stream:
            for event in self.scan_open(file, stream, block_bytes, start):
                yield event
                if os.getpid() != process and not file.is_fork_safe:
                    raise OSError(
                        f"a forked process cannot go on reading {file.name}: it would take "
                        "records from its parent. Pass a path, or start reading after the fork."
                    )

    def scan_open(
        self,
        file: RecordFile,
        stream: IO[bytes],
        block_bytes: int = BLOCK_BYTES,
        start: RecordStart = FILE_START,
    ) -> Iterator[Event]:
        """Like `scan`, on a stream that the caller got from `file.open()`."""
        if start.offset:
            stream.seek(start.offset)
        return scan(
            stream,
            path=file.name,
            size=file.size(),
            compression=None if start.offset else self.compression,
            max_record_bytes=self.max_record_bytes,
            salvage=self.on_corrupt != "raise",
            block_bytes=block_bytes,
            offset=start.offset,
            index=start.record,
            may_grow=isinstance(file, LocalFile),
        )

    def handle(self, error: CorruptRecordError) -> None:
        """Apply `on_corrupt` to an error. If this returns, reading continues."""
        if callable(self.on_corrupt):
            self.on_corrupt(error)
        elif self.on_corrupt == "skip":
            place = location(error.path, error.index, error.offset)
            message = f"{place}: {error.reason}. Skipped {error.length:,} bytes."
            warnings.warn(message, CorruptRecordWarning, stacklevel=2)
        else:
            raise error


def all_local(files: Iterable[RecordFile]) -> bool:
    return all(isinstance(file, LocalFile) for file in files)


def with_bounds(events: Iterable[Event], offset: int) -> Iterator[tuple[Event, Positions]]:
    """Each event of a scan from `offset`, with where its records start, and where the last ends."""
    for event in events:
        sizes = event.payloads.frame_sizes if isinstance(event, Block) else np.array([event.length])
        bounds = offset + offsets_of(sizes)
        yield event, bounds
        offset = bounds.item(-1)


def with_final_error(
    events: Iterator[Item],
) -> Iterator[Item | CorruptRecordError | RecordTooLargeError]:
    """Yield the error that ends a file instead of raising it, so the other files are checked."""
    try:
        yield from events
    except (CorruptRecordError, RecordTooLargeError) as error:
        yield error.with_traceback(None)
