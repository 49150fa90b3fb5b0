"""Shuffling a stream, in two stages: interleave the files, then pass records through a buffer.

Interleaving spreads each lane (see `datasets/lanes.py`) evenly over the pass. A record's time is
the fraction of its lane's bytes that come before it, from 0 to 1. The lanes are merged by time.
Times depend only on the files and the seed, so the order does not depend on how the bytes arrive.
Since time counts bytes, a file whose records grow towards its end gives more records early.

The buffer then releases a random subset of its records whenever it is full.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from tfrecord_lite._arguments import check_int
from tfrecord_lite._arrays import Array, Positions, offsets_of, padded
from tfrecord_lite.datasets.order.random import SplitMix64
from tfrecord_lite.errors import CorruptRecordError
from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.framing.scanner import BLOCK_BYTES

# This much memory is divided among the lanes, in proportion to their sizes.
_TOTAL_READ_AHEAD_BYTES = 16 << 20

# The constants below affect the order.
# A full buffer releases half of its records. If they are large, it releases only about this many
# bytes, so that reading stays steady, but always at least one record in `_MAX_RELEASES`.
_RELEASE_BYTES = 4 << 20
_MAX_RELEASES = 8


@dataclass(frozen=True)
class Shuffle:
    """The settings with which a streaming reader shuffles.

    The source is read in many places at once, each at a pace that spreads it over the whole pass.
    The records then go through a buffer, which they leave in random order. The same files and
    settings always give the same order.

    Args:
        seed: Any integer.
        epoch: Gives another order, and other shards, for each pass over the data.
        buffer_records: The most records that the buffer holds. With 1, the files are only
            interleaved.
        buffer_bytes: The most payload bytes that the buffer holds.
        readers: The most places that are read at once.

    Raises:
        TypeError: An argument is not an integer.
        ValueError: `epoch` is negative, or a limit is below 1.

    Example:
        for epoch in range(10):
            for record in tfr.read("train@8", shuffle=tfr.Shuffle(seed=0, epoch=epoch)):
                ...
    """

    seed: int
    epoch: int = field(default=0, kw_only=True)
    buffer_records: int = field(default=2**18, kw_only=True)
    buffer_bytes: int = field(default=2**27, kw_only=True)
    readers: int = field(default=1024, kw_only=True)

    def __post_init__(self) -> None:
        minimums = {"seed": None, "epoch": 0, "buffer_records": 1, "buffer_bytes": 1, "readers": 1}
        for name, minimum in minimums.items():
            object.__setattr__(self, name, check_int(name, getattr(self, name), minimum))


class TimedBlock(NamedTuple):
    block: Block
    times: Array
    # Includes the records of other ranks.
    bytes_read: int


LaneEvents: TypeAlias = Generator[TimedBlock | CorruptRecordError, None, None]


def shuffled_events(
    readers: Sequence[tuple[LaneEvents, float]], total_bytes: float, shuffle: Shuffle, rank: int
) -> Iterator[Block | CorruptRecordError]:
    """Blocks of shuffled records, and the errors to skip. The buffer is emptied before a raise.

    Each lane's events come with its share of `total_bytes`.
    """
    buffer = _Buffer(shuffle, SplitMix64("buffer", shuffle.seed, shuffle.epoch, rank))
    try:
        with ExitStack() as stack:
            lanes = [
                _Lane(stack.enter_context(closing(events)), share * _TOTAL_READ_AHEAD_BYTES)
                for events, share in readers
            ]
            for event in _merge(lanes, _TOTAL_READ_AHEAD_BYTES / max(total_bytes, 1)):
                if isinstance(event, RecordArray):
                    yield from buffer.push(event)
                else:
                    yield event
    except Exception:
        yield from buffer.drain()
        raise
    yield from buffer.drain()


@dataclass(slots=True, eq=False, repr=False)
class RecordArray:
    """Records as columns: payloads, their sizes, their files and their indexes.

    Unlike in a `Block`, each payload is a separate `bytes` object, so keeping one record does not
    keep its neighbours in memory.
    """

    payloads: Array
    sizes: Positions
    paths: Array
    indexes: Positions

    @classmethod
    def of(cls, blocks: Sequence[Block]) -> RecordArray:
        sizes = np.concatenate([block.payloads.sizes for block in blocks])
        payloads = chain.from_iterable(block.payloads.tolist() for block in blocks)
        return cls(
            np.fromiter(payloads, object, len(sizes)),
            sizes,
            np.concatenate([block.paths for block in blocks]),
            np.concatenate([block.indexes for block in blocks]),
        )

    @classmethod
    def join(cls, parts: Sequence[RecordArray]) -> RecordArray:
        """The payloads are moved out of `parts`, so that only the result keeps them in memory."""
        columns = zip(*((p.payloads, p.sizes, p.paths, p.indexes) for p in parts), strict=True)
        joined = cls(*map(np.concatenate, columns))
        for part in parts:
            part.payloads.fill(None)
        return joined

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: slice | Positions) -> RecordArray:
        return RecordArray(
            self.payloads[rows], self.sizes[rows], self.paths[rows], self.indexes[rows]
        )

    def blocks(self) -> Iterator[Block]:
        """Move the records into blocks, freeing each payload once it is copied."""
        offsets = offsets_of(self.sizes)
        # The blocks are of equal size. A short last one would be copied again, to join the next.
        total = offsets.item(-1)
        block_bytes = total // max(total // BLOCK_BYTES, 1) + 1
        cuts = np.flatnonzero(np.diff(offsets[:-1] // block_bytes)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(self)]):
            bounds = offsets[start : stop + 1] - offsets[start]
            payloads = Payloads(padded(self.payloads[start:stop].tolist()), bounds[:-1], bounds[1:])
            self.payloads[start:stop] = None
            yield Block(payloads, self.paths[start:stop], self.indexes[start:stop])


class _Lane:
    """The blocks of one lane that have been read but not yet merged."""

    def __init__(self, events: LaneEvents, read_ahead_bytes: float) -> None:
        self._events = events
        self._read_ahead_bytes = read_ahead_bytes
        self._waiting: deque[TimedBlock] = deque()
        self._waiting_bytes = 0
        # Every record up to this time has been read. It is infinite at the end of the lane.
        self.read_until = 0.0
        self.failure: Exception | None = None

    def read_ahead(self, until: float) -> Iterator[CorruptRecordError]:
        """Fill the lane up to the time `until`, and yield the errors that were skipped."""
        while (
            # With one large record per lane, each round of the merge would give only one record.
            (self._waiting_bytes <= self._read_ahead_bytes or len(self._waiting) < 2)
            and self.read_until <= until
            and not self.failure
        ):
            try:
                event = next(self._events, None)
            except Exception as error:
                # It is raised later, once the records before it have been delivered.
                self.failure = error
                return
            if event is None:
                self.read_until = np.inf
            elif isinstance(event, CorruptRecordError):
                yield event
            else:
                self._waiting.append(event)
                self._waiting_bytes += event.bytes_read
                self.read_until = float(event.times[-1])

    def take(self, until: float, *, inclusive: bool) -> Iterator[TimedBlock]:
        """Remove and yield the records up to the time `until`."""
        while self._waiting:
            block, times, size = self._waiting[0]
            count = int(times.searchsorted(until, "right" if inclusive else "left"))
            taken = size * count // len(times)
            self._waiting_bytes -= taken
            if count == len(times):
                yield self._waiting.popleft()
                continue
            if count:
                self._waiting[0] = TimedBlock(block[count:], times[count:], size - taken)
                yield TimedBlock(block[:count], times[:count], taken)
            return


def _merge(lanes: list[_Lane], time_ahead: float) -> Iterator[RecordArray | CorruptRecordError]:
    """The records of all lanes in order of time."""
    until = 0.0
    while lanes:
        for lane in lanes:
            yield from lane.read_ahead(until + time_ahead)
        slowest = min(range(len(lanes)), key=lambda number: lanes[number].read_until)
        until = lanes[slowest].read_until
        # Of records with the same time, those of the earlier lane come first.
        taken = [
            timed
            for number, lane in enumerate(lanes)
            for timed in lane.take(until, inclusive=number <= slowest)
        ]
        if taken:
            order = np.concatenate([timed.times for timed in taken]).argsort(kind="stable")
            records = RecordArray.of([timed.block for timed in taken])[order]
            taken.clear()
            yield records
        if failure := lanes[slowest].failure:
            raise failure
        if until == np.inf:
            return


class _Buffer:
    def __init__(self, shuffle: Shuffle, random: SplitMix64) -> None:
        self._max_records = shuffle.buffer_records
        self._max_bytes = shuffle.buffer_bytes
        self._random = random
        self._parts: list[RecordArray] = []
        self._records = self._bytes = 0

    def push(self, records: RecordArray) -> Iterator[Block]:
        """Add `records`, and yield those that are released whenever the next one does not fit."""
        if self._max_records == 1:
            yield from records.blocks()
            return
        totals = offsets_of(records.sizes)
        released, done = [], 0
        while True:
            limit = min(totals.item(done) + self._max_bytes - self._bytes, totals.item(-1))
            stop = int(totals.searchsorted(limit, "right")) - 1
            stop = min(stop, done + self._max_records - self._records)
            if self._records == 0:
                # A record that is larger than the whole buffer passes through alone.
                stop = max(stop, done + 1)
            if stop > done:
                self._parts.append(records[done:stop])
                self._records += stop - done
                self._bytes += totals.item(stop) - totals.item(done)
                done = stop
            if done == len(records):
                break
            released.append(self._release(self._release_count()))
        if released:
            yield from RecordArray.join(released).blocks()

    def drain(self) -> Iterator[Block]:
        if self._records:
            yield from self._release(self._records).blocks()

    def _release_count(self) -> int:
        by_size = self._records * _RELEASE_BYTES // max(self._bytes, 1)
        return max(min(self._records // 2, by_size), self._records // _MAX_RELEASES, 1)

    def _release(self, count: int) -> RecordArray:
        held, order = RecordArray.join(self._parts), self._random.permutation(self._records)
        released = held[order[:count]]
        self._parts = [held[order[count:]]]
        self._records -= count
        self._bytes -= int(released.sizes.sum())
        return released
