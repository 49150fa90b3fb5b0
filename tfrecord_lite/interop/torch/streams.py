"""The streaming readers, with one stream shard for each worker of each rank."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tfrecord_lite._arguments import check_batch_size, check_int
from tfrecord_lite.datasets.batching import decode_batches
from tfrecord_lite.datasets.order.shuffling import Shuffle, check_shuffle
from tfrecord_lite.datasets.reader import RecordReader, decode_rows
from tfrecord_lite.datasets.scan import OnCorrupt, ScanOptions
from tfrecord_lite.features.decoder import Schema, decoder_for
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.interop.torch.feeds import Feed, WorkerInfo
from tfrecord_lite.storage.files import LocalFile
from tfrecord_lite.storage.sources import Source, find_files
from tfrecord_lite.storage.urls import StorageOptions


class Stream(Feed):
    """`read` as tensors, or `read_batches` if there is a `batch_size`. It needs no offsets.

    Each record goes to one worker of one rank, provided that all ranks have as many workers.
    `options` are those of `read`, and `set_epoch` replaces the epoch of `shuffle`.

    - `steps`: each rank takes exactly this many, which gives a `len()`. A worker that runs out
      starts its records again. Without it, some ranks may take more steps than others.
    - `shard`: `(rank, world)`, in place of the process group's.
    - `transform`: gets each record or batch in the worker, before its arrays become tensors.
    """

    def __init__(
        self,
        source: Source,
        schema: Schema = None,
        *,
        batch_size: int | None = None,
        drop_last: bool = False,
        steps: int | None = None,
        shuffle: Shuffle | None = None,
        shard: tuple[int, int] | None = None,
        transform: Callable[[Any], Any] | None = None,
        compression: Compression = "auto",
        on_corrupt: OnCorrupt = "raise",
        max_record_bytes: int = MAX_RECORD_BYTES,
        storage_options: StorageOptions = None,
    ) -> None:
        if batch_size is not None:
            check_batch_size(batch_size)
        elif drop_last:
            raise ValueError("drop_last needs a batch_size: give both to Stream, or to DataLoader")
        decoder_for(schema, batches=batch_size is not None)
        self._shuffle = check_shuffle(shuffle)
        self._options = ScanOptions(compression, on_corrupt, max_record_bytes)
        # Globs are matched once, so that every worker divides the same files.
        self._files = find_files(source, storage_options)
        for file in self._files:
            if not file.is_repeatable:
                raise ValueError(
                    f"{file.name} can be read only once, but every worker and epoch of a Stream "
                    "opens its files anew. Give paths or URLs."
                )
        super().__init__(shard, transform)
        self._schema = schema
        self._is_batched = batch_size is not None
        self._step_size = int(batch_size or 1)
        self._drop_last = drop_last
        self._step_count = None if steps is None else check_int("steps", steps, minimum=1)

    def __len__(self) -> int:
        if self._step_count is None:
            raise TypeError("a Stream has a length only with steps=; Batches always has one")
        return self._step_count

    def __bool__(self) -> bool:
        return True

    def _steps(self, turn: WorkerInfo) -> Iterator[Any]:
        shuffle = self._shuffle
        if shuffle and turn.epoch is not None:
            shuffle = dataclasses.replace(shuffle, epoch=turn.epoch)
        part, taken = self._resumption(turn)
        reading = self._reading(turn, part, shuffle)
        if self._step_count is None:
            blocks = _sliced(reading.blocks(), taken * self._step_size, None)
        else:
            quota = len(range(part, self._step_count, turn.workers))
            blocks = _sliced(_endless(reading), taken * self._step_size, quota * self._step_size)

        decoder = decoder_for(self._schema, batches=self._is_batched)
        if not self._is_batched:
            return decode_rows(blocks, decoder)
        return decode_batches(
            lambda: blocks,
            decoder,
            batch_size=self._step_size,
            drop_last=self._drop_last,
            handle=reading.options.handle,
            is_repeatable=False,
        )

    def _reading(self, turn: WorkerInfo, part: int, shuffle: Shuffle | None = None) -> RecordReader:
        shard = (part * turn.world + turn.rank, turn.workers * turn.world)
        # A local file may be replaced between passes, but not during one.
        files = [file.refreshed() if isinstance(file, LocalFile) else file for file in self._files]
        return RecordReader(files, shuffle=shuffle, shard=shard, **vars(self._options))

    def _resumption(self, turn: WorkerInfo) -> tuple[int, int]:
        """Which of the rank's parts this worker reads, and how many of its steps are done.

        A DataLoader takes a step from each worker in turn, passing over those that have run out.
        It starts at worker 0, which must therefore take over the part whose turn is next.
        """
        done, workers = turn.steps_done, turn.workers
        if self._step_count is not None and done > self._step_count:
            raise ValueError(f"steps_done is {done:,}, but an epoch has {self._step_count:,} steps")
        if self._step_count is not None or workers == 1 or not done:
            part = (done + turn.worker) % workers
            return part, len(range(part, done, workers))

        taken, last = [0] * workers, -1
        waiting = deque((part, self._ticks(self._reading(turn, part))) for part in range(workers))
        while done and waiting:
            part, ticks = waiting.popleft()
            if next(ticks, False):
                taken[part] += 1
                done, last = done - 1, part
                waiting.append((part, ticks))
        part = (last + 1 + turn.worker) % workers
        return part, taken[part]

    def _ticks(self, reading: RecordReader) -> Iterator[bool]:
        """True for each step that `reading` would give. Damage is left to the real pass."""
        records = 0
        for event in reading.events():
            if isinstance(event, Block):
                steps, records = divmod(records + len(event), self._step_size)
                yield from [True] * steps
        if records and not self._drop_last:
            yield True


def _endless(reading: RecordReader) -> Iterator[Block]:
    while True:
        records = 0
        for block in reading.blocks():
            records += len(block)
            yield block
        if not records:
            raise ValueError(
                "one worker's part of the Stream has no records, so it cannot take its steps. "
                "Use fewer workers, or Batches."
            )


def _sliced(blocks: Iterable[Block], start: int, stop: int | None) -> Iterator[Block]:
    """The records from `start` to `stop`. Those before are never decoded."""
    if stop is not None and stop <= start:
        return
    passed = 0
    for block in blocks:
        if wanted := block[max(start - passed, 0) : None if stop is None else stop - passed]:
            yield wanted
        passed += len(block)
        if stop is not None and passed >= stop:
            return
