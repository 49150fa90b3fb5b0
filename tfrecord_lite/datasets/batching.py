"""From blocks of any size to batches of one size.

Blocks are regrouped into chunks. A chunk is decoded at once, and its columns are then cut and
joined into batches, so that the batch size hardly matters to speed. Where the columns of a chunk
could differ from those of its batches, or be far larger, each chunk is exactly one batch.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tfrecord_lite._threads import prefetch_map
from tfrecord_lite.datasets.scan import Event
from tfrecord_lite.errors import CorruptRecordError, DecodeError
from tfrecord_lite.features.decoder import Decoder
from tfrecord_lite.features.ragged import copy_of, joined
from tfrecord_lite.features.table import Table
from tfrecord_lite.framing.blocks import Block

# The size of a chunk.
_LEAST_BYTES = 2 << 20
_MOST_BYTES = 32 << 20
_MOST_RECORDS = 8192
LARGE_RECORD_BYTES = 32 << 10
_DECODING_THREADS = 2


class _Fault(NamedTuple):
    error: CorruptRecordError
    # The records before the fault that do not fill a batch.
    waiting: list[Block]


def decode_batches(
    make_events: Callable[[], Iterator[Event]],
    decoder: Decoder,
    *,
    batch_size: int,
    drop_last: bool,
    handle: Callable[[CorruptRecordError], None],
    is_repeatable: bool,
) -> Iterator[dict[str, Any]]:
    """Batches of columns. Before an error is raised, the records ahead of it are delivered."""
    # A pipe may stall, so its batches go out as soon as they are full.
    chunker = _Chunker(batch_size, decoder.can_slice_batches, _LEAST_BYTES if is_repeatable else 0)
    batcher = _Batcher(batch_size)

    def decode_ahead(item: list[Block] | _Fault) -> tuple[Block, Table | None] | _Fault:
        if isinstance(item, _Fault):
            return item
        block = Block.join(item)
        return block, decoder.table(block.payloads)

    def deliver(block: Block, table: Table | None = None) -> Iterator[dict[str, Any]]:
        try:
            columns = decoder.batch(block.payloads, table)
        except DecodeError as error:
            if error.index:
                yield from deliver(block[: error.index])
            raise located(error, block) from None
        yield from batcher.add(columns, len(block))

    threads = _DECODING_THREADS if is_repeatable else 0
    try:
        for item in prefetch_map(
            lambda: chunker.chunks(make_events()), decode_ahead, threads=threads
        ):
            if not isinstance(item, _Fault):
                yield from deliver(*item)
                continue
            try:
                handle(item.error)
            except Exception:
                if item.waiting:
                    yield from deliver(Block.join(item.waiting))
                raise
    except Exception:
        yield from () if drop_last else batcher.rest()
        raise
    yield from () if drop_last else batcher.rest()
    decoder.warn_of_misspelt_keys()


def located(error: DecodeError, block: Block) -> DecodeError:
    """`error`, which names a row of `block`, with that row's file and record number."""
    row = error.index or 0
    error.path, error.index = block.paths[row], int(block.indexes[row])
    return error


class _Batcher:
    """Cuts and joins columns into batches."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._waiting: list[dict[str, Any]] = []
        self._records = 0

    def add(self, columns: dict[str, Any], size: int) -> Iterator[dict[str, Any]]:
        start = 0
        while start < size:
            rows = slice(start, min(start + self._batch_size - self._records, size))
            part = {name: column[rows] for name, column in columns.items()}
            if size > 4 * self._batch_size:
                part = {name: copy_of(column) for name, column in part.items()}
            self._waiting.append(part)
            self._records += rows.stop - start
            start = rows.stop
            if self._records == self._batch_size:
                yield from self.rest()

    def rest(self) -> Iterator[dict[str, Any]]:
        parts, self._waiting, self._records = self._waiting, [], 0
        if len(parts) > 1:
            parts = [{name: joined([part[name] for part in parts]) for name in parts[0]}]
        yield from parts


class _Chunker(NamedTuple):
    batch_size: int
    can_slice: bool
    least_bytes: int

    def chunks(self, events: Iterator[Event]) -> Iterator[list[Block] | _Fault]:
        waiting: list[Block] = []
        records = size = 0
        try:
            for event in events:
                if isinstance(event, Block):
                    waiting.append(event)
                    records, size = records + len(event), size + event.payloads.nbytes
                    if size < self.least_bytes and records < _MOST_RECORDS:
                        continue
                if count := self._ready(records, size):
                    yield from self._take(waiting, count)
                    records, size = records - count, sum(b.payloads.nbytes for b in waiting)
                if not isinstance(event, Block):
                    yield _Fault(event, [*waiting])
        except Exception:
            yield from self._take(waiting, records)
            raise
        yield from self._take(waiting, records)

    def _ready(self, records: int, size: int) -> int:
        """Whole batches spare a copy of the columns, but large records are better not joined."""
        is_large = size >= _MOST_BYTES or size >= max(_LEAST_BYTES, records * LARGE_RECORD_BYTES)
        return records if self.can_slice and is_large else records - records % self.batch_size

    def _take(self, waiting: list[Block], records: int) -> Iterator[list[Block]]:
        batches = max(_MOST_RECORDS // self.batch_size, 1) if self.can_slice else 1
        while records:
            needed = min(records, batches * self.batch_size)
            records -= needed
            chunk = []
            while needed:
                block = waiting.pop(0)
                if len(block) > needed:
                    waiting.insert(0, block[needed:])
                    block = block[:needed]
                chunk.append(block)
                needed -= len(block)
            yield chunk
