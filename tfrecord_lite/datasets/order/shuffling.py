"""Shuffling a stream: its options, and the buffer that follows the interleaving of its files."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

from tfrecord_lite.datasets.options import Event, ScanOptions
from tfrecord_lite.datasets.order.interleaving import interleave
from tfrecord_lite.datasets.order.loose import Loose
from tfrecord_lite.datasets.order.portions import Portion
from tfrecord_lite.datasets.order.randomness import Draws, whole
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.spans import offsets_of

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
            object.__setattr__(self, name, whole(name, getattr(self, name), least))


def shuffled_events(
    portions: list[Portion], options: ScanOptions, shuffle: Shuffle, rank: int
) -> Iterator[Event]:
    labels = (shuffle.seed, shuffle.epoch, rank)
    buffer = _Buffer(shuffle, Draws("buffer", *labels))
    try:
        for event in interleave(portions, options, shuffle.readers, labels):
            if isinstance(event, Loose):
                yield from buffer.push(event)
            else:
                yield event
    except Exception:
        yield from buffer.drain()
        raise
    yield from buffer.drain()


class _Buffer:
    def __init__(self, shuffle: Shuffle, draws: Draws) -> None:
        self._most_records = shuffle.buffer_records
        self._most_bytes = shuffle.buffer_bytes
        self._draws = draws
        self._parts: list[Loose] = []
        self._records = self._bytes = 0

    def push(self, records: Loose) -> Iterator[Block]:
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
            yield from Loose.join(leaving).blocks()

    def drain(self) -> Iterator[Block]:
        if self._records:
            yield from self._release(self._records).blocks()

    def _leaving_count(self) -> int:
        by_size = self._records * _BYTES_AT_ONCE // max(self._bytes, 1)
        return max(min(self._records // 2, by_size), self._records // _SMALLEST_PART, 1)

    def _release(self, count: int) -> Loose:
        held, order = Loose.join(self._parts), self._draws.permutation(self._records)
        leaving = held[order[:count]]
        self._parts = [held[order[count:]]]
        self._records -= count
        self._bytes -= int(leaving.sizes.sum())
        return leaving
