"""Batches of a `Dataset`, divided among ranks and then among workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tfrecord_lite._arguments import check_int
from tfrecord_lite.datasets.dataset import Dataset, DatasetInternals
from tfrecord_lite.datasets.order.positions import check_remainder
from tfrecord_lite.interop.torch.epochs import Position
from tfrecord_lite.interop.torch.iterable import ShardedIterable, WorkerInfo


class Batches(ShardedIterable):
    """The batches of a `Dataset` as tensors, for `DataLoader(..., batch_size=None)`.

    Every rank takes the same number of steps, and gets the same batches with any number of
    workers. Each pass is the next epoch, until `set_epoch` is called. The epoch changes the order
    of a shuffled view, but never which records it holds.

    Args:
        dataset: A `Dataset`, or a view of one.
        batch_size: The number of records per batch, on each rank.
        drop_last: Whether to give only full batches.
        remainder: What to do if the records do not divide evenly among the ranks. `"keep"` gives
            every record once, `"drop"` leaves out the last few, and `"pad"` repeats the first few.
        shard: `(rank, world)`, to use instead of the process group's.
        augment: A function of `(batch, rng)` that returns the batch, and runs before `transform`.
            `rng` is a NumPy `Generator` that depends only on the seed, the epoch and the batch's
            place in it.
        transform: A function that gets each batch in the worker, before its arrays become tensors.

    Raises:
        TypeError: `dataset` is not a `Dataset`.
        ValueError: `batch_size` is less than 1, or `remainder` or `shard` is invalid.

    Example:
        batches = tfrt.Batches(dataset.shuffle(seed=0), 256)
        loader = DataLoader(batches, batch_size=None, num_workers=4)
        for epoch in range(10):
            for batch in loader:
                ...
    """

    _is_independent_of_workers = True
    _convertible_settings = ("world", "rank", "batch_size", "remainder")

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        *,
        drop_last: bool = False,
        remainder: Literal["keep", "drop", "pad"] = "keep",
        shard: tuple[int, int] | None = None,
        augment: Callable[[Any, np.random.Generator], Any] | None = None,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise TypeError(
                f"Batches takes a tfrecord_lite.Dataset or a view of one, not {dataset!r:.60}. "
                "Use Dataset(source, schema), or else Stream(source, schema, batch_size=...)."
            )
        self._batch_size = check_int("batch_size", batch_size, minimum=1)
        check_remainder(remainder)
        self._dataset, self._internals = dataset, DatasetInternals(dataset)
        seed, epoch = self._internals.seed_and_epoch
        super().__init__(shard, transform, augment=augment, seed=seed, epoch=epoch)
        self._drop_last = bool(drop_last)
        self._remainder = remainder

    def __len__(self) -> int:
        """Each rank's steps in a whole epoch, even when resuming."""
        return self._steps_after(0)

    def _steps(self, info: WorkerInfo, position: Position) -> Iterator[Any]:
        rank, world = self._shard_to_take(self._internals.shard, info.rank, info.world)
        size, records = self._batch_size, len(self._dataset) - position.earlier_records
        steps = self._step_count(records, world, size, self._remainder)
        done = _steps_since_change(position, steps)
        if self._remainder == "keep" and not self._drop_last and records > steps * size * world:
            raise ValueError(
                f"{records:,} records cannot give {world} ranks the same number of batches of "
                f'{size}. Choose remainder="drop" to leave out a few, or "pad" to repeat a few.'
            )
        view = self._internals.at_epoch(position.epoch)[position.earlier_records :]
        view = view.shard(rank, world, self._remainder)

        # A rank with one record fewer may have none left for its last step. That step then takes
        # one from the step before, so only the last two batches can be short.
        own_steps = range(done + info.worker, steps, info.workers)
        own_steps = own_steps[position.worker_steps :]
        full = range(own_steps.start, steps - 2, own_steps.step)
        if full and info.workers == 1:
            yield from view[full.start * size : full.stop * size].batches(size)
        elif full:
            starts = np.arange(full.start, full.stop, full.step) * size
            positions: Any = np.add.outer(starts, np.arange(size)).reshape(-1)
            yield from view[positions].batches(size)
        for step in own_steps[len(full) :]:
            start, end = (min(at * size, len(view) - (steps - at)) for at in (step, step + 1))
            yield from view[start:end].batches(size)

    def _settings(self) -> dict[str, Any]:
        return self._dataset_identity | {
            "batch_size": self._batch_size,
            "drop_last": self._drop_last,
            "remainder": self._remainder,
        }

    @cached_property
    def _dataset_identity(self) -> dict[str, Any]:
        return self._internals.identity()

    def _converted(self, position: Position, saved: dict[str, Any]) -> Position:
        world, size = saved["world"], saved["batch_size"]
        if self._internals.shard and not self._given_shard:
            if world != self._shard()[1]:
                raise ValueError(
                    f"cannot resume: the state has world={world}, and the view is already a "
                    "shard. Use the same number of ranks, or start a new epoch with set_epoch."
                )
            world = self._shard_to_take(self._internals.shard, self._shard()[0], world)[1]
        records = len(self._dataset) - position.earlier_records
        steps = self._step_count(records, world, size, saved["remainder"])
        done = _steps_since_change(position, steps)
        # Ranks take turns in the epoch's order, so together they have read the start of it.
        read = done * size * world
        if done == steps:
            read = records
        elif saved["remainder"] == "keep":
            # Each rank has kept a record for each step that remains.
            read = min(read, records - (steps - done) * world)
        return Position(
            position.epoch,
            position.steps_done,
            earlier_steps=position.steps_done,
            earlier_records=position.earlier_records + read,
        )

    def _is_at_end(self, position: Position) -> bool:
        steps = self._steps_after(position.earlier_records)
        return position.steps_done == position.earlier_steps + steps

    def _steps_after(self, earlier_records: int) -> int:
        world = self._shard_to_take(self._internals.shard, *self._shard())[1]
        records = len(self._dataset) - earlier_records
        return self._step_count(records, world, self._batch_size, self._remainder)

    def _step_count(self, records: int, world: int, size: int, remainder: str) -> int:
        fewest, extra = divmod(records, world)
        most = fewest + 1 if extra and remainder != "drop" else fewest
        if remainder == "pad":
            fewest = most
        if self._drop_last:
            return fewest // size
        # No batch is empty, so there cannot be more steps than records.
        return min(-(-most // size), fewest)


def _steps_since_change(position: Position, steps: int) -> int:
    """How many of the `steps` since the ranks or the batch size last changed are done."""
    done = position.steps_done - position.earlier_steps
    if not 0 <= done <= steps:
        raise ValueError(
            f"steps_done is {position.steps_done:,}, but an epoch has "
            f"{position.earlier_steps + steps:,} steps: count them from the start of the epoch, "
            "including those before a resume"
        )
    return done
