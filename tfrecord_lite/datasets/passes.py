"""The two ways in which one rank passes over a source: scanning files, or fetching a view."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tfrecord_lite._threads import available_cores
from tfrecord_lite.datasets.batching import LARGE_RECORD_BYTES
from tfrecord_lite.datasets.index import indexed_bounds
from tfrecord_lite.datasets.lanes import ShuffledPass
from tfrecord_lite.datasets.missing_keys import KeySearch
from tfrecord_lite.datasets.order.positions import sharded, shuffled
from tfrecord_lite.datasets.order.sharding import assign_files
from tfrecord_lite.datasets.read_options import (
    FILE_START,
    Event,
    ReadOptions,
    RecordStart,
    all_local,
)
from tfrecord_lite.datasets.views import ViewFiles
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.scanner import BLOCK_BYTES
from tfrecord_lite.storage.files import LocalFile, RecordFile, take_fingerprints


class Start(NamedTuple):
    """Where a pass starts: after how many records, and at which record of which file."""

    skipped: int = 0
    file: int = 0
    record: RecordStart = FILE_START


SOURCE_START = Start()


class FilePass:
    """Scans the files of one rank, in order or shuffled."""

    def __init__(self, files: list[RecordFile], options: ReadOptions, *, may_stop: bool) -> None:
        self._files, self._options = files, options
        rank, world = options.shard or (0, 1)
        self.is_whole = world == 1
        self.search = KeySearch.of_files(files, options)
        self._shuffled = None
        if options.shuffle:
            self._shuffled = ShuffledPass(files, options, options.shuffle, may_stop=may_stop)
        self._shards = self._shuffled.shards if self._shuffled else assign_files(files, rank, world)
        take_fingerprints(shard.file for shard in self._shards)

    def events(self, start: Start, *, to_decode: bool) -> Iterator[Event]:
        if self._shuffled:
            return self._shuffled.events()
        # A block holds few large records, so a larger block spreads the decoder's fixed costs.
        is_large = to_decode and self._first_length() >= LARGE_RECORD_BYTES
        return self._in_order(start, 2 * BLOCK_BYTES if is_large else BLOCK_BYTES)

    def start_near(self, wanted: int) -> Start:
        """The nearest point to record number `wanted` that the files' indexes lead to."""
        if self._shuffled or not self.is_whole:
            return SOURCE_START
        skipped = 0
        for number, file in enumerate(self._files):
            if skipped == wanted or (bounds := indexed_bounds(file)) is None:
                return Start(skipped, number)
            if (index := wanted - skipped) < len(bounds) - 1:
                return Start(wanted, number, RecordStart(int(bounds[index]), index))
            skipped += len(bounds) - 1
        return Start(skipped, len(self._files))

    def needs_prefetch(self) -> bool:
        """Whether much of the scan runs without the GIL: fetching, inflating or large records."""
        # Reading ahead of records that are larger than a block would multiply the memory.
        has_spare_core = self._options.threads != 0 and available_cores() > 1
        if has_spare_core and LARGE_RECORD_BYTES <= self._first_length() <= BLOCK_BYTES:
            return True
        return not all_local(self._files) or self._files[0].compression() is not None

    def check_restart(self) -> None:
        """A forked child finds its place by counting blocks, which differ once a file has grown."""
        for file in self._files:
            if isinstance(file, LocalFile) and file.has_grown():
                raise OSError(
                    f"a forked process cannot go on reading, because {file.name} has grown "
                    "since its parent began. Start reading after the fork."
                )

    def _in_order(self, start: Start, block_bytes: int) -> Iterator[Event]:
        for number, shard in enumerate(self._shards[start.file :]):
            first = FILE_START if number else start.record
            for event in self._options.scan(shard.file, block_bytes, first):
                if not isinstance(event, Block):
                    # An error that stops the reading goes to every rank that reads the file.
                    if self._options.on_corrupt == "raise" or shard.owns(event.index):
                        yield event
                elif own := shard.select(event):
                    yield own

    def _first_length(self) -> int:
        """The first payload's length, for plain local files that are scanned in order. Else 0."""
        if self._shuffled or not all(file.is_repeatable for file in self._files):
            return 0
        first = self._files[0]
        return (first.first_length() or 0) if isinstance(first, LocalFile) else 0


class ViewPass:
    """Fetches a view's records by number. `shuffle` and `shard` act like the view's methods."""

    def __init__(self, view: ViewFiles, options: ReadOptions) -> None:
        self._view, self._options, self._numbers = view, options, view.numbers
        if options.shuffle:
            self._numbers = shuffled(self._numbers, options.shuffle.seed, options.shuffle.epoch)
        rank, world = options.shard or (0, 1)
        self._numbers = sharded(self._numbers, rank, world, "keep")
        self.is_whole = world == 1 and view.is_whole()
        self.search = view.search(options)

    def events(self, start: Start, *, to_decode: bool) -> Iterator[Event]:
        numbers = self._numbers[start.skipped :]
        return self._view.records.events(numbers, self._options.max_record_bytes)

    def start_near(self, wanted: int) -> Start:
        return Start(min(wanted, len(self._numbers)))

    def needs_prefetch(self) -> bool:
        return not all_local(self._view)

    def check_restart(self) -> None:
        """A view keeps its records when a file grows, so it can always start again."""
