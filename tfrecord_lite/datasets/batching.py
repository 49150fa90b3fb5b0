"""Decoding blocks of any size into batches of one size.

Blocks are regrouped into chunks of a size that decodes fast. Each chunk is decoded in one call,
and its columns are sliced and joined into batches, so the batch size hardly affects the speed.

A chunk is exactly one batch if slicing would give other columns than decoding the batch alone (as
without a schema), or if the decoded values are far larger than the records (as with images).
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tfrecord_lite._threads import available_cores, limit_cores, prefetch_map
from tfrecord_lite.datasets.read_options import Event, ReadOptions
from tfrecord_lite.errors import CorruptRecordError, DecodeError
from tfrecord_lite.features.decoder import Decoder
from tfrecord_lite.features.ragged import copy_of, joined
from tfrecord_lite.features.stored_columns import Table
from tfrecord_lite.framing.blocks import Block

# Limits on the size of a chunk.
_MIN_BYTES = 2 << 20
_MAX_BYTES = 32 << 20
_MAX_RECORDS = 8192
LARGE_RECORD_BYTES = 32 << 10
# Threads take turns at the GIL between NumPy calls, and each holds a chunk in memory.
_MAX_THREADS_WITH_GIL = 4
_MAX_THREADS_WITHOUT_GIL = 16


class _Damage(NamedTuple):
    error: CorruptRecordError
    # The records before the error that do not fill a batch.
    waiting: list[Block]


def thread_count(threads: int | None) -> int:
    """How many threads decode ahead of the consumer, for the `threads` that the user gave."""
    if threads is not None:
        return threads
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    cores = min(available_cores(), _MAX_THREADS_WITH_GIL if has_gil else _MAX_THREADS_WITHOUT_GIL)
    return cores if cores > 1 else 0


def decode_batches(
    make_events: Callable[[], Iterator[Event]],
    decoder: Decoder,
    options: ReadOptions,
    *,
    batch_size: int,
    drop_last: bool,
    is_repeatable: bool,
) -> Iterator[dict[str, Any]]:
    """Yield batches of columns. The records before an error are delivered before it is raised.

    `options` gives `on_corrupt` and `threads`. With `is_repeatable`, chunks are read and decoded
    on threads, and `make_events` must meet the conditions of `prefetch_map`.
    """
    # A pipe may stall, so its batches are delivered as soon as they are full.
    chunker = _Chunker(batch_size, decoder.can_slice_batches, _MIN_BYTES if is_repeatable else 0)
    batcher = _Batcher(batch_size)

    def decode_ahead(item: list[Block] | _Damage) -> tuple[Block, Table | None] | _Damage:
        if isinstance(item, _Damage):
            return item
        block = Block.join(item)
        item.clear()  # Frees the blocks that were copied.
        with limit_cores(options.threads):
            return block, decoder.table(block.payloads)

    def deliver(block: Block, table: Table | None = None) -> Iterator[dict[str, Any]]:
        try:
            with limit_cores(options.threads):
                columns = decoder.batch(block.payloads, table)
        except DecodeError as error:
            if error.index:
                yield from deliver(block[: error.index])
            raise located(error, block) from None
        yield from batcher.add(columns, len(block))

    workers = thread_count(options.threads) if is_repeatable else 0
    try:
        for item in prefetch_map(
            lambda: chunker.chunks(make_events()), decode_ahead, threads=workers
        ):
            if not isinstance(item, _Damage):
                yield from deliver(*item)
                continue
            try:
                options.handle(item.error)
            except Exception:
                if item.waiting:
                    yield from deliver(Block.join(item.waiting))
                raise
    except Exception:
        if not drop_last:
            yield from batcher.flush()
        raise
    if not drop_last:
        yield from batcher.flush()
    decoder.refuse_misspelt_keys()


def decoding_chunks(
    events: Iterator[Event], *, is_repeatable: bool
) -> Iterator[list[Block] | CorruptRecordError]:
    """The events, with their blocks regrouped into chunks of a size that decodes fast."""
    for item in _Chunker(1, True, _MIN_BYTES if is_repeatable else 0).chunks(events):
        yield item.error if isinstance(item, _Damage) else item


def located(error: DecodeError, block: Block) -> DecodeError:
    """Replace the row of `block` that `error` names with that record's file and index."""
    row = error.index or 0
    error.path, error.index = block.paths[row], int(block.indexes[row])
    return error


class _Batcher:
    """Slices and joins decoded columns into batches."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._waiting: list[dict[str, Any]] = []
        self._records = 0

    def add(self, columns: dict[str, Any], size: int) -> Iterator[dict[str, Any]]:
        start = 0
        while start < size:
            rows = slice(start, min(start + self._batch_size - self._records, size))
            part = {name: column[rows] for name, column in columns.items()}
            # A small slice would keep the whole chunk in memory.
            if size > 4 * self._batch_size:
                part = {name: copy_of(column) for name, column in part.items()}
            self._waiting.append(part)
            self._records += rows.stop - start
            start = rows.stop
            if self._records == self._batch_size:
                yield from self.flush()

    def flush(self) -> Iterator[dict[str, Any]]:
        parts, self._waiting, self._records = self._waiting, [], 0
        if len(parts) > 1:
            parts = [{name: joined([part[name] for part in parts]) for name in parts[0]}]
        yield from parts


class _Chunker(NamedTuple):
    """Regroups blocks into chunks."""

    batch_size: int
    can_slice: bool
    min_bytes: int

    def chunks(self, events: Iterator[Event]) -> Iterator[list[Block] | _Damage]:
        waiting: list[Block] = []
        records = size = 0
        event: Event | None
        try:
            for event in events:
                if isinstance(event, Block):
                    waiting.append(event)
                    records, size = records + len(event), size + event.payloads.nbytes
                    if size < self.min_bytes and records < _MAX_RECORDS:
                        continue
                if count := self._ready_count(records, size):
                    yield from self._take(waiting, count)
                    records, size = records - count, sum(b.payloads.nbytes for b in waiting)
                if not isinstance(event, Block):
                    yield _Damage(event, [*waiting])
        except Exception:
            yield from self._take(waiting, records)
            raise
        # Otherwise the last block, which may be very large, would stay in memory.
        event = None
        yield from self._take(waiting, records)

    def _ready_count(self, records: int, size: int) -> int:
        """How many of the waiting records to decode now.

        Stopping at the end of a batch avoids joining columns later. Large records are all decoded,
        because joining their blocks would cost more.
        """
        is_large = size >= _MAX_BYTES or size >= max(_MIN_BYTES, records * LARGE_RECORD_BYTES)
        return records if self.can_slice and is_large else records - records % self.batch_size

    def _take(self, waiting: list[Block], records: int) -> Iterator[list[Block]]:
        batches = max(_MAX_RECORDS // self.batch_size, 1) if self.can_slice else 1
        while records:
            needed = min(records, batches * self.batch_size)
            records -= needed
            chunk = []
            while needed:
                chunk.append(waiting[0][:needed])
                if len(waiting[0]) > needed:
                    waiting[0] = waiting[0][needed:]
                else:
                    del waiting[0]
                needed -= len(chunk[-1])
            yield chunk
