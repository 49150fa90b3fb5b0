"""What `Batches` and `Stream` share: knowing rank, worker and epoch in whichever process they are.

A DataLoader's worker has a copy of its dataset. A forked copy can still ask the process group for
its rank; a spawned one is told while it is pickled. A persistent worker keeps its copy for good,
so the epoch reaches it through shared memory.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from tfrecord_lite._arguments import check_int, check_shard
from tfrecord_lite.interop.torch.columns import as_tensors

# Ranks that got one feed from their parent share its memory too, so each has a row of its own.
_RANKS_A_MACHINE = 256
_UNSET = -1


class WorkerInfo(NamedTuple):
    """One worker's share of one epoch. `epoch` is None until it is set."""

    rank: int
    world: int
    worker: int
    workers: int
    epoch: int | None
    steps_done: int


class Feed(IterableDataset[Any]):
    def __init__(
        self, shard: tuple[int, int] | None, transform: Callable[[Any], Any] | None
    ) -> None:
        if transform is not None and not callable(transform):
            raise TypeError(f"transform takes a function, not {transform!r}")
        self._given_shard = None if shard is None else check_shard(shard)
        self._parent_shard: tuple[int, int] | None = None
        self._transform = transform
        self._position = (_UNSET, 0)
        self._shared_positions = torch.full((_RANKS_A_MACHINE, 2), _UNSET, device="cpu")
        self._share()

    def set_epoch(self, epoch: int, *, steps_done: int = 0) -> None:
        """Choose the order of the passes that start from now on, in persistent workers too.

        To resume, `steps_done` leaves out that many of this rank's first steps.
        """
        position = (
            check_int("epoch", epoch, minimum=0),
            check_int("steps_done", steps_done, minimum=0),
        )
        self._row().copy_(torch.tensor(position, device="cpu"))
        self._position = position

    def __iter__(self) -> Iterator[Any]:
        epoch, steps_done = self._position
        worker = get_worker_info()
        if worker and self._row()[0] != _UNSET:
            epoch, steps_done = self._row().tolist()
        place = (worker.id, worker.num_workers) if worker else (0, 1)
        turn = WorkerInfo(*self._shard(), *place, None if epoch == _UNSET else epoch, steps_done)
        return self._finished(turn)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parent_shard": self._shard()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._share()

    def _steps(self, turn: WorkerInfo) -> Iterator[Any]:
        raise NotImplementedError

    def _finished(self, turn: WorkerInfo) -> Iterator[Any]:
        for step in self._steps(turn):
            yield as_tensors(self._transform(step) if self._transform else step)

    def _shard(self) -> tuple[int, int]:
        if self._given_shard:
            return self._given_shard
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        if self._parent_shard and get_worker_info():
            return self._parent_shard
        # torchrun sets these before there is a process group.
        if os.environ.get("RANK") and os.environ.get("WORLD_SIZE"):
            return check_shard((int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])))
        return 0, 1

    def _row(self) -> torch.Tensor:
        return self._shared_positions[self._shard()[0] % _RANKS_A_MACHINE]

    def _share(self) -> None:
        """A tensor that is shared already stays so. One from `deepcopy` or a file is not."""
        self._shared_positions.share_memory_()  # type: ignore[no-untyped-call]
