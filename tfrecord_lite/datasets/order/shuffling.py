"""Records that share no buffer, so that holding one back keeps no other in memory.

Reading many files at once, so that each is spread evenly over the whole pass.

The pass runs from time 0 to time 1. A lane reads its files one after another in that time, and a
record's time is how far through the lane's bytes it lies. The records of all lanes come out by
time. As times owe nothing to how the bytes arrived, neither does the order.

Shuffling a stream: its options, and the buffer that follows the interleaving of its files.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import KW_ONLY, dataclass
from itertools import chain, pairwise
from typing import TypeAlias

import numpy as np

from tfrecord_lite._arguments import check_int
from tfrecord_lite._arrays import Array, Positions, offsets_of, padded
from tfrecord_lite.datasets.order.random import SplitMix64
from tfrecord_lite.datasets.order.sharding import FileShard, lanes_for
from tfrecord_lite.datasets.scan import Event, ScanOptions
from tfrecord_lite.errors import CorruptRecordError
from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.framing.checksums import FRAME_BYTES
from tfrecord_lite.framing.scanner import BLOCK_BYTES


class RecordArray:
    """Columns of payloads (as `bytes` objects), their sizes, files and record numbers."""

    __slots__ = ("indexes", "paths", "payloads", "sizes")

    def __init__(self, payloads: Array, sizes: Positions, paths: Array, indexes: Positions) -> None:
        self.payloads = payloads
        self.sizes = sizes
        self.paths = paths
        self.indexes = indexes

    @classmethod
    def of(cls, blocks: Sequence[Block]) -> RecordArray:
        sizes = np.concatenate([block.payloads.ends - block.payloads.starts for block in blocks])
        payloads = chain.from_iterable(block.payloads.tolist() for block in blocks)
        return cls(
            np.fromiter(payloads, object, len(sizes)),
            sizes,
            np.concatenate([block.paths for block in blocks]),
            np.concatenate([block.indexes for block in blocks]),
        )

    @classmethod
    def join(cls, parts: Sequence[RecordArray]) -> RecordArray:
        columns = zip(*(part._columns() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: slice | Positions) -> RecordArray:
        return RecordArray(
            self.payloads[rows], self.sizes[rows], self.paths[rows], self.indexes[rows]
        )

    def blocks(self) -> Iterator[Block]:
        offsets = offsets_of(self.sizes)
        cuts = np.flatnonzero(np.diff(offsets[:-1] // BLOCK_BYTES)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(self)]):
            bounds = offsets[start : stop + 1] - offsets[start]
            payloads = Payloads(padded(self.payloads[start:stop].tolist()), bounds[:-1], bounds[1:])
            yield Block(payloads, self.paths[start:stop], self.indexes[start:stop])

    def _columns(self) -> tuple[Array, ...]:
        return self.payloads, self.sizes, self.paths, self.indexes


Timed: TypeAlias = "tuple[Array, Block]"

# The lanes share both of these, in proportion to their sizes.
_BYTES_IN_BLOCKS = 16 << 20
_BYTES_A_ROUND = 4 << 20
_LEAST_BLOCK_BYTES = 32 << 10
# The size that streams are taken to have, when no file among them has a known one.
_NOMINAL_BYTES = 1 << 20


def interleave(
    portions: list[FileShard], options: ScanOptions, readers: int, labels: tuple[int, ...]
) -> Iterator[RecordArray | CorruptRecordError]:
    """The records, and the faults that reading goes on after. Any other fault is raised."""
    sizes = [portion.file.size() for portion in portions]
    known = [size for size in sizes if size]
    usual = sum(known) // len(known) if known else _NOMINAL_BYTES
    weights = [usual if size is None else size + 1 for size in sizes]
    runs = lanes_for([portion.file for portion in portions], weights, readers)

    with ExitStack() as stack:
        lanes, total = [], sum(weights)
        for number, run in enumerate(runs):
            draws = SplitMix64("lane", *labels, number)
            turns = [run[at] for at in draws.permutation(len(run)).tolist()]
            share = sum(weights[at] for at in run) / total
            block_bytes = min(max(int(share * _BYTES_IN_BLOCKS), _LEAST_BLOCK_BYTES), BLOCK_BYTES)
            weighted = [(portions[at], weights[at]) for at in turns]
            events = _timed(weighted, options, draws, block_bytes, is_alone=len(runs) == 1)
            lanes.append(_Lane(stack.enter_context(closing(events)), share * _BYTES_A_ROUND))
        yield from _merge(lanes)


def _timed(
    weighted: list[tuple[FileShard, int]],
    options: ScanOptions,
    draws: SplitMix64,
    block_bytes: int,
    *,
    is_alone: bool,
) -> Generator[tuple[Timed, int] | CorruptRecordError, None, None]:
    """One lane's blocks, each with its records' times and the bytes that were read for it."""
    # Imported here, so that reading in turn does not load the indexing modules.
    from tfrecord_lite.datasets.decompress import inflated_size

    total = sum(weight for _, weight in weighted)
    start = 0.0
    for portion, weight in weighted:
        size = None if is_alone else inflated_size(portion.file)
        time_a_byte = weight / total / (size or weight)
        offset = 0
        for event in options.scan(portion.file, block_bytes):
            if not isinstance(event, Block):
                if options.on_corrupt == "raise":
                    raise event
                if portion.owns(event.index):
                    yield event
                offset += event.length
                continue
            frames = event.payloads.ends - event.payloads.starts + FRAME_BYTES
            ends = offset + np.cumsum(frames)
            # A random point in each frame, or files of equal records would take strict turns.
            times = start + (ends - frames * draws.fractions(len(frames))) * time_a_byte
            rows, read = portion.rows_in(event), int(ends[-1]) - offset
            offset += read
            if own := event[rows]:
                yield (times[rows], own), read
        start += offset * time_a_byte


class _Lane:
    def __init__(self, events: Iterator[tuple[Timed, int] | CorruptRecordError], quota: float):
        self._events = events
        self._quota = quota
        self._waiting: deque[tuple[Timed, int]] = deque()
        self._waiting_bytes = 0
        # Every record of an earlier time has been read.
        self.horizon = 0.0
        self.failure: Exception | None = None

    def top_up(self) -> Iterator[CorruptRecordError]:
        while self._waiting_bytes <= self._quota and self.horizon < np.inf and not self.failure:
            try:
                event = next(self._events, None)
            except Exception as error:
                # It waits for its time, so that the records before it are delivered.
                self.failure = error
                return
            if event is None:
                self.horizon = np.inf
            elif isinstance(event, CorruptRecordError):
                yield event
            else:
                (times, _), read = event
                self._waiting.append(event)
                self._waiting_bytes += read
                self.horizon = float(times[-1])

    def take(self, until: float, *, inclusive: bool) -> Iterator[Timed]:
        while self._waiting:
            (times, block), size = self._waiting[0]
            count = int(times.searchsorted(until, "right" if inclusive else "left"))
            taken = size * count // len(times)
            self._waiting_bytes -= taken
            if count == len(times):
                yield self._waiting.popleft()[0]
                continue
            if count:
                self._waiting[0] = (times[count:], block[count:]), size - taken
                yield times[:count], block[:count]
            return


def _merge(lanes: list[_Lane]) -> Iterator[RecordArray | CorruptRecordError]:
    while lanes:
        for lane in lanes:
            yield from lane.top_up()
        first = min(range(len(lanes)), key=lambda number: lanes[number].horizon)
        until = lanes[first].horizon
        # Of records with the same time, those of the earlier lane come first.
        taken = [
            timed
            for number, lane in enumerate(lanes)
            for timed in lane.take(until, inclusive=number <= first)
        ]
        if taken:
            times, blocks = zip(*taken, strict=True)
            yield RecordArray.of(blocks)[np.concatenate(times).argsort(kind="stable")]
        if failure := lanes[first].failure:
            raise failure
        if until == np.inf:
            return


# A full buffer gives up half of its records at once, but fewer of large ones, so that reading
# stays steady. These are part of the order: never change them.
_BYTES_AT_ONCE = 4 << 20
_SMALLEST_PART = 16


@dataclass(frozen=True)
class Shuffle:
    """How a reader shuffles: `read(source, shuffle=Shuffle(seed, epoch=epoch))`.

    Up to `readers` files are read at once, each at a pace that spreads it over the whole pass.
    The records then go through a buffer of at most `buffer_records` records and `buffer_bytes`
    bytes, which they leave in random order. The same files and options give the same order.
    """

    seed: int
    _: KW_ONLY
    epoch: int = 0
    buffer_records: int = 2048
    buffer_bytes: int = 2**30
    readers: int = 64

    def __post_init__(self) -> None:
        lowest = {"seed": None, "epoch": 0, "buffer_records": 1, "buffer_bytes": 1, "readers": 1}
        for name, least in lowest.items():
            object.__setattr__(self, name, check_int(name, getattr(self, name), least))


def shuffled_events(
    portions: list[FileShard], options: ScanOptions, shuffle: Shuffle, rank: int
) -> Iterator[Event]:
    labels = (shuffle.seed, shuffle.epoch, rank)
    buffer = _Buffer(shuffle, SplitMix64("buffer", *labels))
    try:
        for event in interleave(portions, options, shuffle.readers, labels):
            if isinstance(event, RecordArray):
                yield from buffer.push(event)
            else:
                yield event
    except Exception:
        yield from buffer.drain()
        raise
    yield from buffer.drain()


class _Buffer:
    def __init__(self, shuffle: Shuffle, draws: SplitMix64) -> None:
        self._most_records = shuffle.buffer_records
        self._most_bytes = shuffle.buffer_bytes
        self._draws = draws
        self._parts: list[RecordArray] = []
        self._records = self._bytes = 0

    def push(self, records: RecordArray) -> Iterator[Block]:
        """Take in `records`. Some leave whenever the next one does not fit."""
        if self._most_records == 1:
            yield from records.blocks()
            return
        totals = offsets_of(records.sizes)
        leaving, done = [], 0
        while True:
            limit = min(totals.item(done) + self._most_bytes - self._bytes, totals.item(-1))
            stop = int(totals.searchsorted(limit, "right")) - 1
            stop = min(stop, done + self._most_records - self._records)
            # A record that is larger than the whole buffer passes through alone.
            stop = max(stop, done + (self._records == 0))
            if stop > done:
                self._parts.append(records[done:stop])
                self._records += stop - done
                self._bytes += totals.item(stop) - totals.item(done)
                done = stop
            if done == len(records):
                break
            leaving.append(self._release(self._leaving_count()))
        if leaving:
            yield from RecordArray.join(leaving).blocks()

    def drain(self) -> Iterator[Block]:
        if self._records:
            yield from self._release(self._records).blocks()

    def _leaving_count(self) -> int:
        by_size = self._records * _BYTES_AT_ONCE // max(self._bytes, 1)
        return max(min(self._records // 2, by_size), self._records // _SMALLEST_PART, 1)

    def _release(self, count: int) -> RecordArray:
        held, order = RecordArray.join(self._parts), self._draws.permutation(self._records)
        leaving = held[order[:count]]
        self._parts = [held[order[count:]]]
        self._records -= count
        self._bytes -= int(leaving.sizes.sum())
        return leaving
