"""Which rank a process is, and the memory that it shares with its DataLoader workers."""

from __future__ import annotations

import inspect
import os
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import distributed

from tfrecord_lite._arguments import check_shard

# Ranks that were forked from one parent share its memory too, so each rank has its own row.
_MAX_RANKS_PER_MACHINE = 256
_MAX_WORKERS = 1024
_ROW = np.dtype(
    [
        # Each holds an "is stored" flag, then a `Position`. An epoch of None is stored as -1.
        ("start", np.int64, 5),
        ("loaded", np.int64, 5),
        ("passes", np.int64),
        ("has_workers", np.int64),
        ("workers", np.int64),
        # For each worker, whether it has used `loaded`.
        ("has_resumed", np.bool_, _MAX_WORKERS),
    ]
)
# The classes with which Accelerate divides an iterable dataset among the ranks.
_ACCELERATE_SHARDERS = ("DataLoaderDispatcher", "IterableDatasetShard")


class Position(NamedTuple):
    """A point in an epoch.

    Attributes:
        epoch: None means the epoch that the dataset or the `Shuffle` was made with.
        steps_done: The rank's steps before this pass began.
        worker_steps: The steps that one worker has delivered since then.
        workers: The number of workers that the position is valid for, or 0 for any number.
    """

    epoch: int | None = None
    steps_done: int = 0
    worker_steps: int = 0
    workers: int = 0


def distributed_rank() -> tuple[int, int] | None:
    """`(rank, world)` in the default process group, if there is one."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def environment_rank() -> tuple[int, int] | None:
    """`(rank, world)` as `torchrun` sets them, before there is a process group."""
    if os.environ.get("RANK") and os.environ.get("WORLD_SIZE"):
        return check_shard((int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])))
    return None


def is_sharded_by_accelerate() -> bool:
    """Whether the caller is a loader that Accelerate divides among the ranks.

    Accelerate tells a dataset nothing, so only the call stack shows it. A forked worker inherits
    the stack, and a spawned one has its dataset pickled under it.
    """
    frame = inspect.currentframe()
    while frame:
        is_accelerate = frame.f_globals.get("__name__") == "accelerate.data_loader"
        if is_accelerate and type(frame.f_locals.get("self")).__name__ in _ACCELERATE_SHARDERS:
            return True
        frame = frame.f_back
    return False


class SharedMemory:
    """What a dataset and the copies of it in its workers tell each other.

    A copy made by `deepcopy` or loaded from a file gets memory of its own.
    """

    def __init__(self) -> None:
        size = _MAX_RANKS_PER_MACHINE * _ROW.itemsize
        self.__setstate__({"_tensor": torch.zeros(size, dtype=torch.uint8, device="cpu")})

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._tensor = state["_tensor"].share_memory_()

    def row(self, rank: int) -> SharedRow:
        return SharedRow(self._tensor.numpy().view(_ROW)[rank % _MAX_RANKS_PER_MACHINE])


class SharedRow:
    """One rank's part of a `SharedMemory`."""

    def __init__(self, fields: Any) -> None:
        self._fields = fields

    @property
    def has_workers(self) -> bool:
        """Whether a worker process has ever run a pass."""
        return bool(self._fields["has_workers"])

    @property
    def workers(self) -> int:
        """How many worker processes ran the last pass. `write_positions` resets it to 0."""
        return int(self._fields["workers"])

    def write_positions(self, start: Position, loaded: Position | None) -> None:
        for name, position in (("start", start), ("loaded", loaded)):
            epoch, *steps = position or Position()
            self._fields[name] = [position is not None, -1 if epoch is None else epoch, *steps]
        self._fields["workers"] = 0

    def read_positions(self) -> tuple[Position | None, Position | None]:
        return self._read("start"), self._read("loaded")

    def record_workers(self, workers: int) -> None:
        self._fields["workers"] = workers
        self._fields["has_workers"] |= workers > 0

    def count_pass(self) -> int:
        self._fields["passes"] += 1
        return int(self._fields["passes"])

    def expect_resume(self) -> None:
        self._fields["has_resumed"] = False

    def has_resumed(self, worker: int) -> bool:
        return bool(self._fields["has_resumed"][worker])

    def mark_resumed(self, worker: int, workers: int) -> None:
        self._fields["has_resumed"][worker] = True
        # A later pass may have more workers, and they must not resume either.
        self._fields["has_resumed"][workers:] = True

    def _read(self, name: str) -> Position | None:
        is_stored, epoch, *steps = self._fields[name].tolist()
        return Position(None if epoch < 0 else epoch, *steps) if is_stored else None
