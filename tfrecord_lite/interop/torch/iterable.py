"""The base class of `Batches` and `Stream`: epochs, ranks, workers and checkpoints.

Each DataLoader worker has a copy of the dataset, made when the worker starts. Its first pass uses
the epoch in that copy. A persistent worker keeps its copy, so its later passes read the epoch from
shared memory.
"""

from __future__ import annotations

import inspect
import time
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, NamedTuple

from torch.utils.data import IterableDataset, get_worker_info

from tfrecord_lite._arguments import check_int, check_shard
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.interop.torch.columns import as_tensors, check_transform
from tfrecord_lite.interop.torch.processes import (
    Position,
    SharedMemory,
    SharedRow,
    distributed_rank,
    environment_rank,
    is_sharded_by_accelerate,
)

# `iter(loader)` returns just before its persistent workers read the epoch, and nothing shows
# whether they have. So the epoch is only overwritten after a pause.
_PAUSE_FOR_WORKERS_SECONDS = 0.02


class WorkerInfo(NamedTuple):
    """One worker of one rank. Without DataLoader workers, the main process is worker 0 of 1."""

    rank: int
    world: int
    worker: int
    workers: int


class _Pass:
    """The progress of the pass that this process started last."""

    def __init__(self, position: Position) -> None:
        self.position = position
        self.steps = 0
        # True once `set_epoch` has been called for a later pass.
        self.is_outdated = False
        self.iterator: Callable[[], Generator[Any, None, None] | None] = lambda: None

    def is_current(self) -> bool:
        iterator = self.iterator()
        is_running = iterator and inspect.getgeneratorstate(iterator) != inspect.GEN_CLOSED
        return bool(is_running or not self.is_outdated)


class ShardedIterable(IterableDataset[Any]):
    """An iterable dataset that divides itself among ranks and workers, and can be resumed."""

    # Whether the order is the same with any number of workers.
    _is_independent_of_workers: bool

    def __init__(
        self,
        shard: tuple[int, int] | None,
        transform: Callable[[Any], Any] | None,
        *,
        is_shuffled: bool,
    ) -> None:
        self._given_shard = None if shard is None else check_shard(shard)
        self._transform = check_transform(transform)
        self._is_shuffled = is_shuffled
        self._shared = SharedMemory()
        # Where every pass starts, and the loaded state that replaces it for one pass.
        self._start = Position()
        self._loaded: Position | None = None
        self._pass: _Pass | None = None
        # The rest is set only in a worker's copy.
        self._loaded_in_worker: Position | None = None
        self._has_run_in_worker = False
        self._parent_rank: tuple[int, int] | None = None
        self._parent_is_under_accelerate = False

    def set_epoch(self, epoch: int, *, steps_done: int = 0) -> None:
        """Choose the order of the passes that start from now on, also in persistent workers.

        A pass that is already running keeps its order.

        Args:
            epoch: The epoch to shuffle for. A loaded state is kept only if it has this epoch.
            steps_done: How many of this rank's steps to skip, to resume. It applies to every pass
                until the next call.

        Raises:
            ValueError: An argument is negative.
        """
        start = Position(
            check_int("epoch", epoch, minimum=0), check_int("steps_done", steps_done, minimum=0)
        )
        if self._loaded and (self._loaded.epoch != start.epoch or start.steps_done):
            self._loaded = None
        if self._pass:
            self._pass.is_outdated = True
        self._start = start
        self._share_positions()

    def state_dict(self, *, steps_done: int | None = None) -> dict[str, Any]:
        """Describe how far the epoch has got, for a checkpoint.

        torchdata's `StatefulDataLoader` calls this in each worker by itself.

        Args:
            steps_done: The steps that this rank has taken since the start of the epoch. A plain
                `DataLoader` with workers needs it, since only the training loop knows it then.

        Returns:
            A small dict of plain values, which can be stored as JSON.

        Raises:
            ValueError: Workers ran the last pass, and `steps_done` is missing.
        """
        worker, shared = get_worker_info(), self._shared_row()
        position = self._position()
        if not worker and shared.workers:
            if steps_done is None:
                raise ValueError(
                    "the DataLoader's workers read ahead, so this process does not know how many "
                    "steps were taken. Call state_dict(steps_done=...), or use the state_dict of "
                    "torchdata's StatefulDataLoader."
                )
            position = position._replace(workers=shared.workers)
        if steps_done is not None:
            steps_done = check_int("steps_done", steps_done, minimum=0)
            position = position._replace(steps_done=steps_done, worker_steps=0)
        if position.workers == 1:
            position = Position(position.epoch, position.steps_done + position.worker_steps, 0, 1)
        is_at_start = not (position.steps_done or position.worker_steps)
        if is_at_start or (self._is_independent_of_workers and not position.worker_steps):
            position = position._replace(workers=0)
        return position._asdict() | {
            "worker": worker.id if worker and position.worker_steps else None,
            "settings": self._all_settings(),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass continue from a checkpoint. The passes after it are whole.

        Args:
            state_dict: The result of `state_dict`.

        Raises:
            ValueError: The state is from other files or settings.
        """
        if not isinstance(state_dict, Mapping) or not all(
            key in state_dict for key in (*Position._fields, "worker", "settings")
        ):
            raise ValueError(
                f"expected the result of {type(self).__name__}.state_dict(), not {state_dict!r:.80}"
            )
        for name, value in self._all_settings().items():
            if (saved := state_dict["settings"].get(name)) != value:
                raise ValueError(
                    f"cannot resume: the state has {name}={saved!r}, but this "
                    f"{type(self).__name__} has {name}={value!r}. Use the same files and settings, "
                    "or start a new epoch with set_epoch."
                )
        worker = get_worker_info()
        if state_dict["worker"] not in (None, worker and worker.id):
            raise ValueError(
                f"cannot resume: the state is that of DataLoader worker {state_dict['worker']} "
                "alone. Load the whole state into a StatefulDataLoader."
            )
        position = Position(*(state_dict[name] for name in Position._fields))
        if self._start.epoch is None:
            self._start = Position(position.epoch)
        self._pass = None
        if worker:
            self._loaded_in_worker = position
        else:
            self._loaded = position
            self._share_positions()
            self._shared_row().expect_resume()

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        worker_id, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        position = self._take_position(worker_id, workers, is_worker=worker is not None)
        if position.workers not in (0, workers):
            raise ValueError(
                f"cannot resume: the state was saved with {position.workers} DataLoader workers, "
                f"but there are {workers} now. Use the same num_workers (0 counts as 1)."
            )
        self._pass = _Pass(position._replace(workers=workers))
        iterator = self._run(self._pass, WorkerInfo(*self._shard(), worker_id, workers))
        self._pass.iterator = weakref.ref(iterator)
        return iterator

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has neither a process group nor its parent's call stack.
        return vars(self) | {
            "_pass": None,
            "_parent_rank": self._process_rank(),
            "_parent_is_under_accelerate": is_sharded_by_accelerate(),
        }

    def _steps(self, info: WorkerInfo, position: Position) -> Iterator[Any]:
        """One worker's steps from `position` on, before `transform`."""
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        """What must be the same to resume, as values that JSON keeps unchanged."""
        raise NotImplementedError

    def _shard(self) -> tuple[int, int]:
        """The `(rank, world)` to read."""
        if self._given_shard:
            return self._given_shard
        return (0, 1) if self._is_under_accelerate() else self._process_rank()

    def _explicit_world(self) -> int:
        """The number of parts that the user has divided the data into."""
        return self._given_shard[1] if self._given_shard else 1

    def _run(self, current: _Pass, info: WorkerInfo) -> Generator[Any, None, None]:
        if info.worker == 0:
            self._warn_of_mistakes(current.position)
        for step in self._steps(info, current.position):
            tensors = as_tensors(self._transform(step) if self._transform else step)
            current.steps += 1
            yield tensors

    def _warn_of_mistakes(self, position: Position) -> None:
        name = type(self).__name__
        if self._is_shuffled and position.epoch is None and self._shared_row().count_pass() == 2:
            warn_caller(
                f"This {name} is starting a second pass in the same order, because set_epoch was "
                "never called. Call set_epoch(epoch) before each pass, or use Records, which the "
                "DataLoader or your framework shuffles."
            )
        is_sharded = self._explicit_world() > 1 and self._process_rank()[1] > 1
        if is_sharded and self._is_under_accelerate():
            warn_caller(
                f"This {name} is already one of {self._explicit_world()} shards, and Accelerate "
                "divides it again, so records are lost. Do not shard it yourself, or do not pass "
                "its loader to accelerator.prepare."
            )

    def _take_position(self, worker: int, workers: int, *, is_worker: bool) -> Position:
        """Where a new pass starts. A loaded state is used up by this."""
        shared = self._shared_row()
        if self._has_run_in_worker:
            start, loaded = shared.read_positions()
            if start:
                self._start, self._loaded = start, loaded
        self._has_run_in_worker = is_worker
        shared.record_workers(workers if is_worker else 0)
        position = self._start
        if self._loaded and not shared.has_resumed(worker):
            position = self._loaded
            shared.mark_resumed(worker, workers)
        position, self._loaded_in_worker = self._loaded_in_worker or position, None
        return position

    def _position(self) -> Position:
        """Where the last pass has got to, or else where the next one starts."""
        shared = self._shared_row()
        # In the main process, a pass of its own may be older than one that workers ran.
        if self._pass and (get_worker_info() or not shared.workers) and self._pass.is_current():
            position = self._pass.position
            return position._replace(worker_steps=position.worker_steps + self._pass.steps)
        if self._loaded and (shared.workers or not shared.has_resumed(0)):
            return self._loaded
        return self._loaded_in_worker or self._start

    def _all_settings(self) -> dict[str, Any]:
        # Ranks take their steps together, so a framework may save the state of just one of them.
        rank = self._given_shard[0] if self._given_shard else None
        return {"world": self._shard()[1], "rank": rank} | self._settings()

    def _share_positions(self) -> None:
        shared = self._shared_row()
        if shared.has_workers and shared.read_positions() != (self._start, self._loaded):
            time.sleep(_PAUSE_FOR_WORKERS_SECONDS)
        shared.write_positions(self._start, self._loaded)

    def _shared_row(self) -> SharedRow:
        return self._shared.row(self._process_rank()[0])

    def _process_rank(self) -> tuple[int, int]:
        parent_rank = self._parent_rank if get_worker_info() else None
        return distributed_rank() or parent_rank or environment_rank() or (0, 1)

    def _is_under_accelerate(self) -> bool:
        return bool(
            is_sharded_by_accelerate() or (self._parent_is_under_accelerate and get_worker_info())
        )
