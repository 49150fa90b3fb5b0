"""Reading many files at once, so that each is spread evenly over the whole pass.

The pass runs from time 0 to time 1. A lane reads its files one after another in that time, and a
record's time is how far through the lane's bytes it lies. The records of all lanes come out by
time. As times owe nothing to how the bytes arrived, neither does the order.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from typing import TypeAlias

import numpy as np

from tfrecord_lite.datasets.options import ScanOptions
from tfrecord_lite.datasets.order.loose import Loose
from tfrecord_lite.datasets.order.portions import Portion, lanes_for
from tfrecord_lite.datasets.order.randomness import Draws
from tfrecord_lite.errors import CorruptRecordError
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.checksums import FRAME_BYTES
from tfrecord_lite.framing.scanner import BLOCK_BYTES
from tfrecord_lite.framing.spans import Array

Timed: TypeAlias = "tuple[Array, Block]"

# The lanes share both of these, in proportion to their sizes.
_BYTES_IN_BLOCKS = 16 << 20
_BYTES_A_ROUND = 4 << 20
_LEAST_BLOCK_BYTES = 32 << 10
# The size that streams are taken to have, when no file among them has a known one.
_NOMINAL_BYTES = 1 << 20


def interleave(
    portions: list[Portion], options: ScanOptions, readers: int, labels: tuple[int, ...]
) -> Iterator[Loose | CorruptRecordError]:
    """The records, and the faults that reading goes on after. Any other fault is raised."""
    sizes = [portion.file.size() for portion in portions]
    known = [size for size in sizes if size]
    usual = sum(known) // len(known) if known else _NOMINAL_BYTES
    weights = [usual if size is None else size + 1 for size in sizes]
    runs = lanes_for([portion.file for portion in portions], weights, readers)

    with ExitStack() as stack:
        lanes, total = [], sum(weights)
        for number, run in enumerate(runs):
            draws = Draws("lane", *labels, number)
            turns = [run[at] for at in draws.permutation(len(run)).tolist()]
            share = sum(weights[at] for at in run) / total
            block_bytes = min(max(int(share * _BYTES_IN_BLOCKS), _LEAST_BLOCK_BYTES), BLOCK_BYTES)
            weighted = [(portions[at], weights[at]) for at in turns]
            events = _timed(weighted, options, draws, block_bytes, is_alone=len(runs) == 1)
            lanes.append(_Lane(stack.enter_context(closing(events)), share * _BYTES_A_ROUND))
        yield from _merge(lanes)


def _timed(
    weighted: list[tuple[Portion, int]],
    options: ScanOptions,
    draws: Draws,
    block_bytes: int,
    *,
    is_alone: bool,
) -> Generator[tuple[Timed, int] | CorruptRecordError, None, None]:
    """One lane's blocks, each with its records' times and the bytes that were read for it."""
    # Imported here, so that reading in turn does not load the indexing modules.
    from tfrecord_lite.datasets.indexing.inflating import inflated_size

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


def _merge(lanes: list[_Lane]) -> Iterator[Loose | CorruptRecordError]:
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
            yield Loose.of(blocks)[np.concatenate(times).argsort(kind="stable")]
        if failure := lanes[first].failure:
            raise failure
        if until == np.inf:
            return
