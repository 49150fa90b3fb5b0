"""The streaming readers. Sources and options are checked at the call; reading starts on use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from tfrecord_lite._arguments import check_batch_size
from tfrecord_lite._threads import prefetch_map
from tfrecord_lite.datasets.batching import LARGE_RECORD_BYTES, decode_batches, located
from tfrecord_lite.datasets.order.selections import checked_shard
from tfrecord_lite.datasets.order.sharding import portions_for
from tfrecord_lite.datasets.order.shuffling import Shuffle, shuffled_events
from tfrecord_lite.datasets.scan import Event, OnCorrupt, ScanOptions
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.decoder import Decoder, Schema, decoder_for
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.scanner import BLOCK_BYTES, MAX_RECORD_BYTES
from tfrecord_lite.storage.files import LocalFile
from tfrecord_lite.storage.sources import Source, find_files
from tfrecord_lite.storage.urls import StorageOptions

# Dicts are made for this many records at a time.
_MOST_ROWS = 4096


class RecordReader:
    """One source under the reading options: what every streaming reader starts from."""

    def __init__(
        self,
        source: Source,
        *,
        compression: str | None = "auto",
        on_corrupt: OnCorrupt = "raise",
        max_record_bytes: int = MAX_RECORD_BYTES,
        shuffle: Shuffle | None = None,
        shard: tuple[int, int] | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        if shuffle is not None and not isinstance(shuffle, Shuffle):
            raise TypeError(f"shuffle takes a Shuffle, such as Shuffle(seed=0), not {shuffle!r}")
        if shard is not None and not (isinstance(shard, tuple | list) and len(shard) == 2):
            raise TypeError(f"shard takes (rank, world), such as (0, 8), not {shard!r}")
        self._shuffle = shuffle
        self._rank, world = checked_shard(*(shard or (0, 1)))
        self.options = ScanOptions(compression, on_corrupt, max_record_bytes)
        self.files = find_files(source, storage_options)
        self.is_repeatable = all(file.is_repeatable for file in self.files)
        self._portions = portions_for(self.files, self._rank, world)

    def events(self, block_bytes: int = BLOCK_BYTES) -> Iterator[Event]:
        """The same blocks and faults at each call, if the source is repeatable."""
        if self._shuffle:
            return shuffled_events(self._portions, self.options, self._shuffle, self._rank)
        return chain.from_iterable(p.events(self.options, block_bytes) for p in self._portions)

    def events_for_batches(self) -> Iterator[Event]:
        """A block holds few large records, so a larger one spreads the decoder's fixed costs."""
        first, length = self.files[0], 0
        if self.is_repeatable and isinstance(first, LocalFile) and not self._shuffle:
            length = first.first_length() or 0
        return self.events(2 * BLOCK_BYTES if length >= LARGE_RECORD_BYTES else BLOCK_BYTES)

    def blocks(self) -> Iterator[Block]:
        """The intact records, with the policy applied to the faults."""
        # The system reads a plain local file ahead by itself, and a thread only gets in the way.
        first = self.files[0]
        is_slow = self.is_repeatable and (not isinstance(first, LocalFile) or first.compression())
        for event in prefetch_map(self.events, lambda event: event, threads=1 if is_slow else 0):
            if isinstance(event, Block):
                yield event
            else:
                self.options.handle(event)


def read_records(source: Source, **options: Any) -> Iterator[bytes]:
    """Each record's payload, whatever it holds. Both checksums are always verified.

    `source` is a path, glob, folder, `name@10`, URL, binary stream, or a list of these.

    The options of every reader:

    - `compression="auto"`: or `None`, `"gzip"`, `"zlib"`.
    - `on_corrupt="raise"`: or `"skip"`, which warns, or a function that gets each error.
    - `max_record_bytes=2**31`: a larger record is a `RecordTooLargeError`.
    - `shuffle=None`: a `Shuffle`, to mix the files and their records.
    - `shard=None`: `(rank, world)`, for one of `world` parts that hold each record once.
    """
    return _payloads(RecordReader(source, **options).blocks())


def read(source: Source, schema: Schema = None, **options: Any) -> Iterator[Any]:
    """Each record as a dict. See `read_records` for `source` and the options.

    `schema` is a dict from key to spec, or a list of keys to select, or a protobuf message class
    to yield those messages. Without one, each feature is an int64 or float32 array, a `BytesList`,
    `None` if it has no kind, or a `FeatureList` of those.
    """
    return decode_rows(RecordReader(source, **options).blocks(), decoder_for(schema))


def read_batches(
    source: Source,
    schema: Schema = None,
    *,
    batch_size: int = 1024,
    drop_last: bool = False,
    **options: Any,
) -> Iterator[dict[str, Any]]:
    """Dicts of columns, of `batch_size` records each. This is the fastest way to read.

    See `read_records` for `source` and the options. Without a schema every column is a `Ragged`.
    """
    check_batch_size(batch_size)
    reading = RecordReader(source, **options)
    return decode_batches(
        reading.events_for_batches,
        decoder_for(schema, batches=True),
        batch_size=batch_size,
        drop_last=drop_last,
        handle=reading.options.handle,
        is_repeatable=reading.is_repeatable,
    )


def count(source: Source, **options: Any) -> int:
    """The number of records, each verified. See `read_records` for `source` and the options."""
    return sum(map(len, RecordReader(source, **options).blocks()))


def decode_rows(blocks: Iterable[Block], decoder: Decoder) -> Iterator[Any]:
    """One value a record. A `DecodeError` gets its record's file and number."""
    for block in blocks:
        for start in range(0, len(block), _MOST_ROWS):
            part = block[start : start + _MOST_ROWS]
            try:
                yield from decoder.rows(part.payloads)
            except DecodeError as error:
                raise located(error, part) from None
    decoder.warn_of_misspelt_keys()


def _payloads(blocks: Iterable[Block]) -> Iterator[bytes]:
    for block in blocks:
        yield from block.payloads
