"""Which rank a process is, and the memory that it shares with its DataLoader workers."""

from __future__ import annotations

import inspect
import multiprocessing
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
import torch
from torch import distributed

from tfrecord_lite._arguments import check_shard
from tfrecord_lite.interop.torch.epochs import Schedule

# Ranks that were forked from one parent share its memory too, so each rank has its own row.
_MAX_RANKS_PER_MACHINE = 256
_ROW_BYTES = 4096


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


def is_called_by(*methods: str) -> bool:
    """Whether one of `methods`, each written as `Class.method`, is on the call stack.

    Frameworks call a dataset's methods as a user does, so nothing else tells them apart. A forked
    worker inherits the stack, and a spawned one has its dataset pickled under it.
    """
    return _caller(*methods) is not None


def lightning_epoch() -> int | None:
    """Lightning's epoch, if it is starting the first pass of a training loader."""
    loop = _caller("_FitLoop.setup_data")
    return None if loop is None else int(loop.epoch_progress.current.processed)


def _caller(*methods: str) -> Any:
    names, frame = {method.partition(".")[2] for method in methods}, inspect.currentframe()
    while frame:
        if (name := frame.f_code.co_name) in names:
            caller = frame.f_locals.get("self")
            if any(f"{owner.__name__}.{name}" in methods for owner in type(caller).__mro__):
                return caller
        frame = frame.f_back
    return None


class SharedSchedules:
    """Each rank's `Schedule`, in memory that a dataset shares with its copies in workers.

    A copy made by `deepcopy` or loaded from a file gets memory of its own.
    """

    def __init__(self) -> None:
        rows = torch.zeros(_MAX_RANKS_PER_MACHINE, _ROW_BYTES, dtype=torch.uint8, device="cpu")
        self.__setstate__({"rows": rows, "lock": None})

    def __getstate__(self) -> dict[str, Any]:
        # A lock can be pickled only for a process that is being started.
        return {"rows": self._rows, "lock": self._lock if get_spawning_popen() else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._rows = state["rows"].share_memory_()
        self._bytes = self._rows.numpy()
        # This kind of lock works in forked processes too.
        self._lock = state["lock"] or multiprocessing.get_context("spawn").Lock()

    @contextmanager
    def edit(self, rank: int) -> Iterator[Schedule]:
        """Lock a rank's schedule, and store the changes to it."""
        row = self._bytes[rank % _MAX_RANKS_PER_MACHINE]
        with self._lock:
            schedule = pickle.loads(row.data) if row[0] else Schedule()
            yield schedule
            stored = np.frombuffer(pickle.dumps(schedule), np.uint8)
            row[: len(stored)] = stored
