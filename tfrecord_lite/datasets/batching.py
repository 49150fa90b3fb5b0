"""From blocks of any size to batches of one size.

Blocks are regrouped into chunks of whole batches. A chunk is decoded at once and then sliced, so
that small batches cost little more than large ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tfrecord_lite.datasets.background import ahead
from tfrecord_lite.datasets.options import Event
from tfrecord_lite.errors import CorruptRecordError, DecodeError
from tfrecord_lite.features.decoder import Decoder
from tfrecord_lite.features.ragged import copy_of
from tfrecord_lite.features.table import Table
from tfrecord_lite.framing.blocks import Block

_CHUNK_BYTES = 2 << 20
_CHUNK_RECORDS = 8192
_DECODING_THREADS = 2


class _Fault(NamedTuple):
    error: Exception
    # The records before the fault that do not fill a batch.
    waiting: list[Block]
    is_final: bool


def check_batch_size(batch_size: int) -> None:
    if isinstance(batch_size, bool) or not hasattr(batch_size, "__index__") or batch_size < 1:
        raise ValueError(f"batch_size must be a whole number from 1 up, not {batch_size!r}")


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
    most_batches = max(_CHUNK_RECORDS // batch_size, 1) if decoder.can_slice_batches else 1
    # A pipe may stall, so its batches go out as soon as they are full.
    chunker = _Chunker(batch_size, most_batches, _CHUNK_BYTES if is_repeatable else 0)

    def decode_ahead(item: list[Block] | _Fault) -> tuple[Block, Table | None] | _Fault:
        if isinstance(item, _Fault):
            return item
        block = Block.join(item)
        return block, decoder.table(block.payloads)

    def deliver(block: Block, table: Table | None = None) -> Iterator[dict[str, Any]]:
        if drop_last and len(block) % batch_size:
            block, table = block[: len(block) - len(block) % batch_size], None
        if not len(block):
            return
        try:
            columns = decoder.batch(block.payloads, table)
        except DecodeError as error:
            yield from deliver(block[: error.index])
            raise located(error, block) from None
        yield from _slices(columns, len(block), batch_size)

    threads = _DECODING_THREADS if is_repeatable else 0
    for item in ahead(lambda: chunker.chunks(make_events()), decode_ahead, threads=threads):
        if not isinstance(item, _Fault):
            yield from deliver(*item)
            continue
        try:
            if item.is_final or not isinstance(item.error, CorruptRecordError):
                raise item.error
            handle(item.error)
        except Exception:
            if item.waiting:
                yield from deliver(Block.join(item.waiting))
            raise
    decoder.warn_of_misspelt_keys()


def located(error: DecodeError, block: Block) -> DecodeError:
    """`error`, which names a row of `block`, with that row's file and record number."""
    row = error.index or 0
    error.path, error.index = block.paths[row], int(block.indexes[row])
    return error


def _slices(columns: dict[str, Any], size: int, batch_size: int) -> Iterator[dict[str, Any]]:
    if size <= batch_size:
        yield columns
        return
    for start in range(0, size, batch_size):
        rows = slice(start, start + batch_size)
        if size > 4 * batch_size:
            yield {name: copy_of(column[rows]) for name, column in columns.items()}
        else:
            yield {name: column[rows] for name, column in columns.items()}


class _Chunker(NamedTuple):
    batch_size: int
    most_batches: int
    least_bytes: int

    def chunks(self, events: Iterator[Event]) -> Iterator[list[Block] | _Fault]:
        waiting: list[Block] = []
        records = size = 0
        try:
            for event in events:
                if isinstance(event, Block):
                    waiting.append(event)
                    records, size = records + len(event), size + event.payloads.nbytes
                    is_enough = size >= self.least_bytes or records >= _CHUNK_RECORDS
                    if records < self.batch_size or not is_enough:
                        continue
                yield from self._take_whole_batches(waiting, records)
                records, size = records % self.batch_size, 0
                if not isinstance(event, Block):
                    yield _Fault(event, [*waiting], is_final=False)
        except Exception as error:
            yield from self._take_whole_batches(waiting, records)
            yield _Fault(error, waiting, is_final=True)
            return
        yield from self._take_whole_batches(waiting, records)
        if waiting:
            yield waiting

    def _take_whole_batches(self, waiting: list[Block], records: int) -> Iterator[list[Block]]:
        while records >= self.batch_size:
            needed = min(records // self.batch_size, self.most_batches) * self.batch_size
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
