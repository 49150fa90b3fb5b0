"""The options that every reader takes, and scanning one file under them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeAlias

from tfrecord_lite.errors import CorruptRecordError, CorruptRecordWarning
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.compression import compression_named
from tfrecord_lite.framing.scanner import BLOCK_BYTES, MAX_RECORD_BYTES, scan
from tfrecord_lite.storage.files import RecordFile

OnCorrupt: TypeAlias = Literal["raise", "skip"] | Callable[[CorruptRecordError], object]
# What scanning gives, in file order. Errors are only acted on in the caller's thread.
Event: TypeAlias = "Block | CorruptRecordError"


class ScanOptions:
    def __init__(
        self,
        compression: str | None = "auto",
        on_corrupt: OnCorrupt = "raise",
        max_record_bytes: int = MAX_RECORD_BYTES,
    ) -> None:
        if not callable(on_corrupt) and on_corrupt not in ("raise", "skip"):
            raise ValueError(
                f'on_corrupt must be "raise", "skip" or a function, not {on_corrupt!r}'
            )
        if max_record_bytes < 0:
            raise ValueError(f"max_record_bytes cannot be negative: {max_record_bytes}")
        self.compression = compression_named(compression)
        self.on_corrupt = on_corrupt
        self.max_record_bytes = max_record_bytes

    def scan(self, file: RecordFile, block_bytes: int = BLOCK_BYTES) -> Iterator[Event]:
        with file.open() as stream:
            yield from self.scan_open(file, stream, block_bytes)

    def scan_open(
        self, file: RecordFile, stream: Any, block_bytes: int = BLOCK_BYTES
    ) -> Iterator[Event]:
        return scan(
            stream,
            path=file.name,
            size=file.size(),
            compression=self.compression,
            max_record_bytes=self.max_record_bytes,
            salvage=self.on_corrupt != "raise",
            block_bytes=block_bytes,
        )

    def handle(self, error: CorruptRecordError) -> None:
        """Apply the policy. Reading goes on if this returns."""
        if callable(self.on_corrupt):
            self.on_corrupt(error)
        elif self.on_corrupt == "skip":
            place = f"{error.path}, record {error.index} at byte {error.offset}"
            message = f"{place}: {error.reason}. Skipped {error.length:,} bytes."
            warnings.warn(message, CorruptRecordWarning, stacklevel=2)
        else:
            raise error
