"""The streaming readers for PyTorch. Each worker of each rank reads its own part of the files."""

from __future__ import annotations

import dataclasses
import os
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tfrecord_lite._arguments import check_int
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.datasets.batching import decode_batches
from tfrecord_lite.datasets.order.positions import digest
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.reader import RecordReader, decode_rows
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.views import ViewFiles, find_source
from tfrecord_lite.datasets.where.conditions import Where
from tfrecord_lite.errors import CorruptRecordError
from tfrecord_lite.features.decoder import Schema, decoder_for
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.interop.torch.epochs import Position
from tfrecord_lite.interop.torch.iterable import ShardedIterable, WorkerInfo
from tfrecord_lite.storage.files import LocalFile, RecordFile
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions

# Increase it when shuffled orders change. A state without it is from the first order.
_ORDER_VERSION = 2


class Stream(ShardedIterable):
    """`read` as tensors, or `read_batches` if there is a `batch_size`. It needs no random access.

    Each record goes to one worker of one rank, provided that all ranks have the same number of
    workers. The files are listed once. A local file may be replaced between passes.

    Args:
        source: See `read_records`. It must be paths, URLs or a `Dataset`, not open streams.
        schema: See `read`.
        where: See `read_records`. A key that a worker never sees gives a warning.
        batch_size: The number of records per step. With None, each step is a single record.
        drop_last: Whether to leave out each worker's last batch if it is not full.
        steps: The number of steps that every rank takes, which also gives a `len()`. A worker that
            runs out of records starts them again. Without it, ranks may take unequal steps.
        shuffle: See `read_records`. Its epoch is that of the first pass. Each later pass is the
            next epoch, until `set_epoch` is called.
        shard: `(rank, world)`, to use instead of the process group's.
        augment: A function of `(batch, rng)` that runs before `transform`. See `Batches`.
        transform: A function that gets each record or batch in the worker, before its arrays
            become tensors.
        compression, on_corrupt, max_record_bytes, storage_options: See `read_records`.

    Raises:
        FileNotFoundError: An entry of `source` names no file.
        ValueError: A source can be read only once, or `drop_last` is given without `batch_size`.

    Example:
        stream = tfrt.Stream("train@64", schema, batch_size=256, shuffle=tfr.Shuffle(0))
        loader = DataLoader(stream, batch_size=None, num_workers=4)
    """

    _is_independent_of_workers = False

    def __init__(
        self,
        source: Source,
        schema: Schema = None,
        *,
        where: Where = None,
        batch_size: int | None = None,
        drop_last: bool = False,
        steps: int | None = None,
        shuffle: Shuffle | None = None,
        shard: tuple[int, int] | None = None,
        augment: Callable[[Any, np.random.Generator], Any] | None = None,
        transform: Callable[[Any], Any] | None = None,
        compression: Compression = "auto",
        on_corrupt: OnCorrupt = "raise",
        max_record_bytes: int = MAX_RECORD_BYTES,
        storage_options: StorageOptions = None,
    ) -> None:
        if drop_last and batch_size is None:
            raise ValueError("drop_last needs a batch_size: give both to Stream, or to DataLoader")
        self._batch_size = (
            None if batch_size is None else check_int("batch_size", batch_size, minimum=1)
        )
        self._records_per_step = self._batch_size or 1
        self._drop_last = bool(drop_last)
        self._step_count = None if steps is None else check_int("steps", steps, minimum=1)
        # A bad schema or option is refused here, and not later in a worker.
        decoder_for(schema, batches=batch_size is not None)
        self._options = ReadOptions(compression, on_corrupt, max_record_bytes, shuffle=shuffle)
        self._selection = Selection(where)
        self._schema = schema
        # Globs are matched once, so that every worker divides the same files.
        self._files = find_source(source, storage_options)
        for file in self._files:
            if not file.is_repeatable:
                raise ValueError(
                    f"{file.name} can be read only once, but every worker and epoch of a Stream "
                    "opens its files again. Give paths or URLs."
                )
        self._files_digest: str | None = None
        seed, epoch = (shuffle.seed, shuffle.epoch) if shuffle else (0, 0)
        super().__init__(shard, transform, augment=augment, seed=seed, epoch=epoch)

    def __len__(self) -> int:
        """Each rank's steps in a whole epoch. It is a `TypeError` without `steps`."""
        if self._step_count is None:
            raise TypeError("a Stream has a length only with steps=; Batches always has one")
        return self._step_count

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        steps = super().__iter__()
        if isinstance(self._files, ViewFiles):
            return steps
        # A local file may be replaced between passes, but not during one.
        self._files = [
            file.refreshed() if isinstance(file, LocalFile) else file for file in self._files
        ]
        self._files_digest = None
        return steps

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass continue from a checkpoint. The passes after it are whole.

        A state from a version that shuffled in another order restarts its epoch, with a warning.

        Args:
            state_dict: The result of `state_dict`.

        Raises:
            ValueError: The state is from other files or settings.
        """
        saved = state_dict.get("settings", {}) if isinstance(state_dict, Mapping) else {}
        shuffle = self._options.shuffle
        if not (shuffle and saved.get("shuffle")) or saved.get("order") == _ORDER_VERSION:
            super().load_state_dict(state_dict)
            return
        # The limits had other defaults, and do not matter at the start of an epoch.
        kept = {name: saved["shuffle"][name] for name in ("seed", "epoch")}
        settings = saved | {"shuffle": dataclasses.asdict(shuffle) | kept, "order": _ORDER_VERSION}
        start = {"steps_done": 0, "worker_steps": 0, "workers": 0, "worker": None}
        super().load_state_dict({**state_dict, **start, "settings": settings})
        warn_caller(
            "This state was saved by a version that shuffled streams in another order, so the "
            "Stream restarts its epoch. Records from before the checkpoint come once more."
        )

    def _steps(self, info: WorkerInfo, position: Position) -> Iterator[Any]:
        part, steps_done = self._part_to_resume(info, position)
        reader = self._reader(info, part, position.epoch)
        start = (steps_done + position.worker_steps) * self._records_per_step
        if self._step_count is None:
            blocks = _sliced(reader.blocks(), start, None)
        else:
            steps = len(range(part, self._step_count, info.workers))
            blocks = _sliced(_repeated(reader), start, steps * self._records_per_step)

        decoder = decoder_for(
            self._schema, batches=self._batch_size is not None, search=reader.search
        )
        if self._batch_size is None:
            return decode_rows(blocks, decoder)
        return decode_batches(
            lambda: blocks,
            decoder,
            self._options,
            batch_size=self._batch_size,
            drop_last=self._drop_last,
            is_repeatable=False,
        )

    def _first_step(self, info: WorkerInfo, position: Position) -> int:
        part, steps_done = self._part_to_resume(info, position)
        return part + (steps_done + position.worker_steps) * info.workers

    def _is_at_end(self, position: Position) -> bool:
        return position.steps_done == self._step_count

    def _settings(self) -> dict[str, Any]:
        self._files_digest = self._files_digest or _digest(self._files)
        return {
            "files": self._files_digest,
            "shuffle": self._options.shuffle and dataclasses.asdict(self._options.shuffle),
            "order": self._options.shuffle and _ORDER_VERSION,
            "where": [condition.text for condition in self._selection.conditions],
            "batch_size": self._batch_size,
            "drop_last": self._drop_last,
            "steps": self._step_count,
            # Without `steps`, a worker of one rank may have run out while that of another has not.
            "rank": self._shard()[0] if self._given_shard or not self._step_count else None,
        }

    def _reader(self, info: WorkerInfo, part: int, epoch: int) -> RecordReader:
        """A reader of one of the rank's parts. There is one part per worker."""
        taken = self._files.shard if isinstance(self._files, ViewFiles) else None
        rank, world = self._shard_to_take(taken, info.rank, info.world)
        shard = (part * world + rank, info.workers * world)
        shuffle = self._options.shuffle and dataclasses.replace(self._options.shuffle, epoch=epoch)
        options = dataclasses.replace(self._options, shuffle=shuffle, shard=shard)
        may_stop = self._step_count is not None
        return RecordReader(self._files, options, selection=self._selection, may_stop=may_stop)

    def _part_to_resume(self, info: WorkerInfo, position: Position) -> tuple[int, int]:
        """Which part this worker reads, and how many of the rank's `steps_done` came from it.

        A DataLoader takes steps from its workers round-robin, skipping those that have run out.
        It always starts at worker 0, so that worker must take over the part that is next.
        """
        workers, steps_done = info.workers, position.steps_done
        if self._step_count is not None and steps_done > self._step_count:
            raise ValueError(
                f"steps_done is {steps_done:,}, but an epoch has {self._step_count:,} steps"
            )
        if self._step_count is not None or workers == 1 or not steps_done:
            part = (steps_done + info.worker) % workers
            return part, len(range(part, steps_done, workers))

        # Some parts may have run out, so replay the round-robin without decoding.
        taken, last_part = [0] * workers, -1
        active = deque(
            (part, self._dry_run(self._reader(info, part, position.epoch)))
            for part in range(workers)
        )
        while steps_done and active:
            part, steps = active.popleft()
            if next(steps, False):
                taken[part] += 1
                steps_done, last_part = steps_done - 1, part
                active.append((part, steps))
        part = (last_part + 1 + info.worker) % workers
        return part, taken[part]

    def _dry_run(self, reader: RecordReader) -> Iterator[bool]:
        """Yield True for each step that `reader` would give. Only the real pass reports damage."""
        records = 0
        # The worker that reads this part raises the error, after the steps that come before it.
        with suppress(CorruptRecordError):
            for block in reader.without_damage_reports().blocks():
                steps, records = divmod(records + len(block), self._records_per_step)
                yield from [True] * steps
        if records and not self._drop_last:
            yield True


def _digest(files: list[RecordFile]) -> str:
    """Identifies the files by name and size, and local ones by their last checksum too."""
    if isinstance(files, ViewFiles):
        return f"{files.records.digest()}, records {digest(files.numbers)}"
    facts = []
    for file in files:
        size = file.size() or 0
        tail = file.read_range(max(size - 8, 0), size) if isinstance(file, LocalFile) else b""
        facts.append((os.path.basename(file.name), size, tail))
    return f"{len(files)} files, digest {zlib.crc32(ascii(facts).encode()):08x}"


def _repeated(reader: RecordReader) -> Iterator[Block]:
    while True:
        records = 0
        for block in reader.blocks():
            records += len(block)
            yield block
        if not records:
            raise ValueError(
                "one worker's part of the Stream has no records, so it cannot take its steps. "
                "Use fewer workers, or Batches."
            )


def _sliced(blocks: Iterable[Block], start: int, stop: int | None) -> Iterator[Block]:
    """The records from `start` up to `stop`. Earlier ones are read, but never decoded."""
    if stop is not None and stop <= start:
        return
    passed = 0
    for block in blocks:
        if wanted := block[max(start - passed, 0) : None if stop is None else stop - passed]:
            yield wanted
        passed += len(block)
        if stop is not None and passed >= stop:
            return
