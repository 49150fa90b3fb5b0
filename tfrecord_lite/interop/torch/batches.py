"""Batches of a `Dataset`, divided among ranks and then among workers."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np

from tfrecord_lite._arguments import check_batch_size
from tfrecord_lite.datasets.dataset import Dataset
from tfrecord_lite.interop.torch.feeds import Feed, WorkerInfo


class Batches(Feed):
    """`dataset.batches(batch_size)` as tensors, for `DataLoader(..., batch_size=None)`.

    Every rank takes the same number of steps, and gets the same batches with any number of
    workers. `set_epoch` gives a shuffled view another order, and never other records.

    - `remainder`: where the ranks cannot have as many records each, "keep" has every record once,
      "drop" leaves out the last few, and "pad" repeats the first few.
    - `drop_last`: only full batches.
    - `shard`: `(rank, world)`, in place of the process group's.
    - `transform`: gets each batch in the worker, before its arrays become tensors.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        *,
        drop_last: bool = False,
        remainder: Literal["keep", "drop", "pad"] = "keep",
        shard: tuple[int, int] | None = None,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            raise TypeError(
                f"Batches takes a tfrecord_lite.Dataset or a view of one, not {dataset!r:.60}. "
                "Use Dataset(source, schema), or else Stream(source, schema, batch_size=...)."
            )
        check_batch_size(batch_size)
        super().__init__(shard, transform)
        self._dataset = dataset
        self._batch_size = int(batch_size)
        self._drop_last = drop_last
        self._remainder = remainder
        # An unknown remainder is refused here, and not in a worker.
        dataset[:0].shard(0, 1, remainder)

    def __len__(self) -> int:
        """Each rank's steps in a whole epoch, whatever `steps_done` is."""
        return self._step_count(self._division(*self._shard())[1])

    def _steps(self, turn: WorkerInfo) -> Iterator[Any]:
        rank, world = self._division(turn.rank, turn.world)
        size, steps = self._batch_size, self._step_count(world)
        if turn.steps_done > steps:
            raise ValueError(
                f"steps_done is {turn.steps_done:,}, but an epoch has {steps:,} steps: count them "
                "from the start of the epoch, with the same data, batch size and number of ranks"
            )
        view = self._dataset if turn.epoch is None else self._dataset._at_epoch(turn.epoch)
        view = view.shard(rank, world, self._remainder)
        if len(view) > steps * size and not self._drop_last and turn.worker == 0:
            warnings.warn(
                f"{len(self._dataset):,} records cannot make as many batches of {size} for each of "
                f'{world} ranks, so some are left out. Choose remainder="drop" or "pad".',
                stacklevel=2,
            )

        # A rank that is a record short may have none for its last step: that step then takes one
        # from the step before. So all but the last two batches are full.
        own = range(turn.steps_done + turn.worker, steps, turn.workers)
        full = range(own.start, steps - 2, own.step)
        if turn.workers == 1:
            yield from view[full.start * size : max(full.stop, 0) * size].batches(size)
        else:
            starts = np.arange(full.start, full.stop, full.step) * size
            positions: Any = np.add.outer(starts, np.arange(size if full else 0)).reshape(-1)
            yield from view[positions].batches(size)
        for step in own[len(full) :]:
            start, end = (min(at * size, len(view) - (steps - at)) for at in (step, step + 1))
            yield from view[start:end].batches(size)

    def _step_count(self, world: int) -> int:
        fewest, extra = divmod(len(self._dataset), world)
        most = fewest + (extra > 0 and self._remainder != "drop")
        if self._remainder == "pad":
            fewest = most
        if self._drop_last:
            return fewest // self._batch_size
        # No batch is empty.
        return min(-(-most // self._batch_size), fewest)

    def _division(self, rank: int, world: int) -> tuple[int, int]:
        """The shard that is still to be taken. Sharding a rank's own view would lose records."""
        taken = self._dataset._shard
        if taken is None or taken[1] == 1 or world == 1 or self._given_shard:
            return rank, world
        if taken != (rank, world):
            raise ValueError(
                f"this is rank {rank} of {world}, but the view is already shard {taken[0]} of "
                f"{taken[1]}. Give Batches the whole view, or say how to divide this one: "
                "shard=(rank, world), or shard=(0, 1) for not at all."
            )
        return 0, 1
