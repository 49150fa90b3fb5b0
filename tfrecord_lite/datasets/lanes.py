"""Planning what one rank of a shuffled stream reads, and reading the pieces of that plan.

A plan is a list of lanes, which `order/shuffling.py` reads side by side. Many files are divided
whole among the ranks and lanes. A few files are each cut into blocks, so that every rank reads from
all parts of every file. Every rank must come to the same cuts, so they depend only on the files and
the `Shuffle`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, NamedTuple, cast

import numpy as np

from tfrecord_lite._arrays import Positions
from tfrecord_lite.datasets.decompress import inflated_size
from tfrecord_lite.datasets.index import header_bounds, indexed_bounds
from tfrecord_lite.datasets.order.random import SplitMix64
from tfrecord_lite.datasets.order.sharding import (
    FileShard,
    assign_files,
    assign_lanes,
    shard_sets,
)
from tfrecord_lite.datasets.order.shuffling import LaneEvents, Shuffle, TimedBlock, shuffled_events
from tfrecord_lite.datasets.read_options import (
    FILE_START,
    Event,
    ReadOptions,
    RecordStart,
    all_local,
    with_bounds,
)
from tfrecord_lite.errors import TFRecordError
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.checksums import FRAME_BYTES
from tfrecord_lite.framing.scanner import BLOCK_BYTES
from tfrecord_lite.storage.files import LocalFile, RangeStream, RecordFile

# This much memory is divided among the lanes, in proportion to their sizes.
_TOTAL_BLOCK_BYTES = 32 << 20
_MIN_BLOCK_BYTES = 32 << 10
# With more lanes than this, a local file is open only during each read.
_MAX_OPEN_FILES = 64

# The constants below affect the order.
_MANY_FILES = 32
_MAX_SEEKING_LANES = 256
_BLOCKS_PER_LANE = 4
# Each lane of a URL holds a request's data, and each lane of any file holds a record or two.
_MAX_REMOTE_LANES = 256
_TOTAL_RECORD_BYTES = 128 << 20
# The most that is downloaded or inflated only to find where a block starts.
_MAX_SKIPPED_BYTES = 512 << 20
_MAX_SKIPPING_LANES = 32
# The most headers of large records that are read to start each of many files at a random record.
_MAX_HEADER_READS = 250_000
# The size assumed for a stream when no file has a known size.
_DEFAULT_FILE_BYTES = 1 << 20


class _Piece(NamedTuple):
    """A shard's records and damage from the uncompressed offset `start` up to `stop`."""

    shard: FileShard
    # The piece's share of the stored bytes, and its uncompressed size if that has been measured.
    weight: float
    size: int | None = None
    start: int = 0
    stop: int | None = None
    # Where the scan begins. What lies between there and `start` is read and dropped.
    entry: RecordStart = FILE_START
    can_seek: bool = False


class _Layout(NamedTuple):
    """A file's stored and uncompressed sizes, and its record bounds if it allows seeking."""

    weight: float
    size: int
    bounds: Positions | None

    def piece(self, shard: FileShard, low: float, high: float) -> _Piece:
        """The piece between two fractions of the file."""
        if self.bounds is None:
            entry, start, stop = FILE_START, int(low * self.size), int(high * self.size)
        else:
            first, last = (int(fraction * (len(self.bounds) - 1)) for fraction in (low, high))
            start, stop = self.bounds.item(first), self.bounds.item(last)
            entry = RecordStart(start, first)
        size, end = stop - start, None if high == 1 else stop
        weight = self.weight * size / self.size
        return _Piece(shard, weight, size, start, end, entry, self.bounds is not None)


class ShuffledPass:
    """One rank's pass over the files, in the order of `shuffle`.

    Attributes:
        shards: The files that this rank reads from.
    """

    def __init__(
        self, files: list[RecordFile], options: ReadOptions, shuffle: Shuffle, *, may_stop: bool
    ) -> None:
        """With `may_stop`, every lane starts at a random record, even if that reads more."""
        self._options, self._shuffle, self._may_stop = options, shuffle, may_stop
        self._rank, self._world = options.shard or (0, 1)
        self._labels = (shuffle.seed, shuffle.epoch)
        self._has_few_files = len(files) < _MANY_FILES
        self._is_shared = self._has_few_files and (
            sum(file.size() or 0 for file in files) <= _MAX_SKIPPED_BYTES
            or len(shard_sets(files)) == len(files)
            or all(isinstance(file, LocalFile) and not file.compression() for file in files)
        )
        random = SplitMix64("ranks", *self._labels)
        if self._is_shared:
            keys = random.take(len(files)).tolist()
            self.shards = [
                FileShard(file, self._rank, self._world, key)
                for file, key in zip(files, keys, strict=True)
            ]
        else:
            self.shards = assign_files(files, self._rank, self._world, random)

    def events(self) -> Iterator[Event]:
        """Blocks of shuffled records, and the errors to skip."""
        lanes = [lane for lane in self._plan() if lane]
        total = sum(piece.weight for lane in lanes for piece in lane)
        readers = []
        for number, lane in enumerate(lanes):
            share = sum(piece.weight for piece in lane) / total
            random = SplitMix64("lane", *self._labels, self._rank, number)
            readers.append((self._read_lane(lane, share, len(lanes), random), share))
        yield from shuffled_events(readers, total, self._shuffle, self._rank)

    def _plan(self) -> Iterator[list[_Piece]]:
        files = [shard.file for shard in self.shards]
        if not files:
            return
        sizes = [file.size() for file in files]
        known = [size for size in sizes if size]
        mean_size = sum(known) // len(known) if known else _DEFAULT_FILE_BYTES
        weights = [mean_size if size is None else size + 1 for size in sizes]
        total, max_lanes = sum(weights), self._max_lanes(files)
        # No cut improves on a buffer that holds every record.
        capacity = min(self._shuffle.buffer_bytes, self._shuffle.buffer_records * FRAME_BYTES)
        for number, group in enumerate(assign_lanes(files, weights, max_lanes)):
            # Ranks that share a file must draw the same numbers for it.
            random = SplitMix64("plan", *self._labels, 0 if self._is_shared else self._rank, number)
            order = [group[at] for at in random.permutation(len(group)).tolist()]
            first, *rest = (_Piece(self.shards[at], weights[at]) for at in order)
            share = first.weight / total
            may_cut = self._has_few_files and not rest
            rotates = self._may_stop or self._has_cheap_headers(first.shard.file, total)
            size = self._measure(first.shard.file) if may_cut or rotates else None
            if not size or size <= capacity * share:
                yield [first._replace(size=size), *rest]
                continue
            layout = _Layout(first.weight, size, self._bounds(first.shard.file, total))
            lanes = int((max_lanes - len(files)) * share) + 1
            if may_cut and layout.bounds is not None:
                # Each lane costs time, and fewer are needed the more the buffer holds of the file.
                held = self._fraction_held(layout.size, len(layout.bounds) - 1) * share
                needed = math.ceil(_MAX_SEEKING_LANES * share * max(1 - held, 0)) + 1
                yield from self._seeking_lanes(first.shard, layout, min(lanes, needed), random)
                continue
            lanes = min(lanes, _MAX_SKIPPING_LANES, int(_MAX_SKIPPED_BYTES * share / size))
            lanes = max(lanes, 1) if may_cut else 1
            for lane in range(lanes):
                low, high = lane / lanes, (lane + 1) / lanes
                cut = low + random.fractions(1).item() / lanes if rotates else low
                tail, head = (
                    layout.piece(first.shard, *ends) for ends in [(cut, high), (low, cut)]
                )
                yield [piece for piece in (tail, *rest, head) if piece.weight]

    def _fraction_held(self, size: int, records: int) -> float:
        return min(self._shuffle.buffer_bytes / size, self._shuffle.buffer_records / records)

    def _seeking_lanes(
        self, shard: FileShard, layout: _Layout, max_lanes: int, random: SplitMix64
    ) -> Iterator[list[_Piece]]:
        """Each lane has one stretch of the file, and visits its blocks in random order."""
        world = self._world if self._is_shared else 1
        if self._is_shared:
            shard = FileShard(shard.file)
        blocks = max(layout.size // (world * min(shard.file.seek_bytes, 64 << 10)), 1)
        lanes = min(max_lanes, max(blocks, _MAX_SKIPPING_LANES))
        per_lane = min(max(blocks // lanes, 1), _BLOCKS_PER_LANE)
        count = lanes * per_lane * world
        for lane in range(lanes):
            # Of every `world` neighbouring blocks, each rank has one.
            turns = (random.take(per_lane) % np.uint64(world)).tolist()
            own = [
                (lane * per_lane + at) * world + (self._rank + turns[at]) % world
                for at in random.permutation(per_lane).tolist()
            ]
            first, *rest = ((block / count, (block + 1) / count) for block in own)
            cut = min(first[0] + random.fractions(1).item() / count, first[1])
            spans = [(cut, first[1]), *rest, (first[0], cut)]
            yield [piece for span in spans if (piece := layout.piece(shard, *span)).weight]

    def _max_lanes(self, files: list[RecordFile]) -> int:
        lanes = self._shuffle.readers
        if not all(file.is_repeatable for file in files):
            return min(lanes, _MAX_OPEN_FILES)
        if not all_local(files):
            lanes = min(lanes, _MAX_REMOTE_LANES)
        record_bytes = max(self._first_record_bytes(files[0]), 1)
        return min(lanes, max(_TOTAL_RECORD_BYTES // record_bytes, min(len(files), 16)))

    def _has_cheap_headers(self, file: RecordFile, total_bytes: int) -> bool:
        """Whether the records can be found quickly, and without reading their payloads."""
        length = file.first_length() if isinstance(file, LocalFile) and file.is_repeatable else None
        return (length or 0) > max(file.seek_bytes, total_bytes / _MAX_HEADER_READS)

    def _first_record_bytes(self, file: RecordFile) -> int:
        """0 if the file does not start with a record. Reading it reports why."""
        with suppress(TFRecordError):
            for event in self._options.scan(file, 1 << 10):
                return event.payloads.frame_sizes.item(0) if isinstance(event, Block) else 0
        return 0

    def _measure(self, file: RecordFile) -> int | None:
        # Measuring may inflate the whole file, so one that holds no records is left to the scan.
        is_valid = file.is_repeatable and self._first_record_bytes(file)
        return inflated_size(file) if is_valid else None

    def _bounds(self, file: RecordFile, total_bytes: int) -> Positions | None:
        """None if the file allows no seeking, has a damaged header or is too costly to search."""
        if not file.has_ranges or file.compression():
            return None
        bounds = indexed_bounds(file)
        if bounds is None and (isinstance(file, LocalFile) or total_bytes <= _MAX_SKIPPED_BYTES):
            return header_bounds(file)
        return bounds

    def _read_lane(
        self, pieces: list[_Piece], share: float, lanes: int, random: SplitMix64
    ) -> LaneEvents:
        total, start_time = sum(piece.weight for piece in pieces), 0.0
        block_bytes = min(max(int(share * _TOTAL_BLOCK_BYTES), _MIN_BLOCK_BYTES), BLOCK_BYTES)
        for piece in pieces:
            shard, done, time_per_byte = piece.shard, 0, 0.0
            for event in self._scan(piece, block_bytes, keep_open=lanes <= _MAX_OPEN_FILES):
                if not time_per_byte:
                    # A single lane has no other to keep pace with, so it need not measure.
                    size = piece.size or (inflated_size(shard.file) if lanes > 1 else None)
                    time_per_byte = piece.weight / total / (size or piece.weight)
                if not isinstance(event, Block):
                    if shard.owns(event.index):
                        yield event
                    done += event.length
                    continue
                frames = event.payloads.frame_sizes
                ends = done + np.cumsum(frames)
                # Without a random point in each frame, lanes of equal records would alternate.
                times = start_time + (ends - frames * random.fractions(len(frames))) * time_per_byte
                rows, bytes_read = shard.rows_in(event), int(ends[-1]) - done
                done += bytes_read
                if own := event[rows]:
                    yield TimedBlock(own, times[rows], bytes_read)
            start_time += done * time_per_byte

    def _scan(self, piece: _Piece, block_bytes: int, *, keep_open: bool) -> Iterator[Event]:
        """Raises an error that stops the reading, so that the shuffle empties its buffer first."""
        file = piece.shard.file
        stop = np.inf if piece.stop is None else piece.stop
        if piece.can_seek or (isinstance(file, LocalFile) and not keep_open):
            stream = cast(IO[bytes], RangeStream(file, piece.stop if piece.can_seek else None))
            block_bytes = max(block_bytes, file.seek_bytes // 4)
            events = self._options.scan_open(file, stream, block_bytes, piece.entry)
        else:
            events = self._options.scan(file, block_bytes)
        for event, bounds in with_bounds(events, piece.entry.offset):
            if isinstance(event, Block):
                first, last = bounds[:-1].searchsorted([piece.start, stop]).tolist()
                if first < last:
                    yield event[first:last]
            elif self._options.on_corrupt == "raise":
                raise event
            elif bounds[0] >= piece.start:
                yield event
            if bounds[-1] >= stop:
                return
