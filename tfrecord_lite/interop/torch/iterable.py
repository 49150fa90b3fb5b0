"""The base class of `Batches` and `Stream`: epochs, ranks, workers and checkpoints.

Each DataLoader worker has a copy of the dataset, made when the worker starts. Its first pass
follows the request in that copy. A persistent worker keeps its copy, so its later passes read the
request from shared memory.
"""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from tfrecord_lite._arguments import check_int, check_shard
from tfrecord_lite.datasets.order.random import SplitMix64
from tfrecord_lite.interop.torch.columns import as_tensors, check_transform
from tfrecord_lite.interop.torch.epochs import Checkpoint, Position, Request, Schedule
from tfrecord_lite.interop.torch.processes import (
    SharedSchedules,
    distributed_rank,
    environment_rank,
    is_called_by,
    lightning_epoch,
)

_PREPARED_PASS = ("DataLoaderDispatcher.__iter__", "DataLoaderShard.__iter__")
_PREPARED_SET_EPOCH = ("DataLoaderDispatcher.set_epoch", "DataLoaderShard.set_epoch")
_STATEFUL_LOADER = ("StatefulDataLoader.__iter__", "StatefulDataLoader.state_dict")
# The keys that the states of every release have.
_STATE_KEYS = ("epoch", "steps_done", "worker_steps", "workers", "worker", "settings")


class WorkerInfo(NamedTuple):
    """One worker of one rank. Without DataLoader workers, the main process is worker 0 of 1."""

    rank: int
    world: int
    worker: int
    workers: int


class _Pass:
    """The progress of the pass that this process started last."""

    def __init__(self, number: int, position: Position) -> None:
        self.number = number
        self.position = position
        self.is_finished = False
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
    # The settings in which a state may differ, because `_converted` can translate its position.
    _convertible_settings: tuple[str, ...] = ()

    def __init__(
        self,
        shard: tuple[int, int] | None,
        transform: Callable[[Any], Any] | None,
        *,
        augment: Callable[[Any, np.random.Generator], Any] | None,
        seed: int,
        epoch: int,
    ) -> None:
        if augment is not None and not callable(augment):
            raise TypeError(f"augment must be a function of (batch, rng), not {augment!r:.60}")
        self._given_shard = None if shard is None else check_shard(shard)
        self._transform = check_transform(transform)
        self._augment = augment
        self._seed, self._first_epoch = int(seed), int(epoch)
        self._schedules = SharedSchedules()
        self._request = Request(1, Position(self._first_epoch))
        self._pass: _Pass | None = None
        # The rest is set only in a worker's copy.
        self._loaded_in_worker: Checkpoint | None = None
        self._passes_in_worker = 0
        self._parent_rank: tuple[int, int] | None = None
        self._parent_lightning_epoch: int | None = None

    def set_epoch(self, epoch: int, *, steps_done: int = 0) -> None:
        """Choose the epoch of the passes that start from now on, also in persistent workers.

        Until this is called, each pass is the next epoch. A pass that any worker has begun keeps
        its epoch in all of them.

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
        self._refuse_accelerate()
        # A prepared loader passes on its own count of passes, which ignores the user's calls and
        # loaded states. When the user sets that count, it goes on from there.
        if is_called_by(*_PREPARED_PASS):
            return
        is_fixed = not is_called_by(*_PREPARED_SET_EPOCH)
        request = Request(self._request.number + 1, start, is_fixed=is_fixed)
        with self._schedule() as schedule:
            loaded = self._request.loaded if self._request.number > schedule.served else None
        if loaded and not request.overrides(loaded):
            request = request._replace(loaded=loaded)
        if self._pass:
            self._pass.is_outdated = True
        self._share(request)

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
        worker, settings = get_worker_info(), self._all_settings()
        with self._schedule() as schedule:
            workers = 0 if worker else schedule.workers
            position = schedule.last if workers else schedule.upcoming(self._request)
        if self._loaded_in_worker:
            position = self._loaded_in_worker.position
            settings |= self._loaded_in_worker.settings
        elif self._pass and not workers and self._pass.is_current():
            # After a whole pass comes the next epoch, but torchdata moves on to that by itself.
            is_over = self._pass.is_finished and not (worker or is_called_by(*_STATEFUL_LOADER))
            if not is_over or self._request.is_fixed or steps_done is not None:
                position = self._pass.position
                position = position._replace(worker_steps=position.worker_steps + self._pass.steps)
        if workers:
            if steps_done is None:
                raise ValueError(
                    "the DataLoader's workers read ahead, so this process does not know how many "
                    "steps were taken. Call state_dict(steps_done=...), or use the state_dict of "
                    "torchdata's StatefulDataLoader."
                )
            position = position._replace(workers=workers, first_worker=0)
        if steps_done is not None:
            steps_done = check_int("steps_done", steps_done, minimum=0)
            position = position._replace(steps_done=steps_done, worker_steps=0)
        if position.workers == 1:
            steps = position.steps_done + position.worker_steps
            position = position._replace(steps_done=steps, worker_steps=0)
        is_at_start = not (position.steps_done or position.worker_steps)
        if is_at_start or (self._is_independent_of_workers and not position.worker_steps):
            position = position._replace(workers=0)
        return position._asdict() | {
            "worker": worker.id if worker and position.worker_steps else None,
            "settings": settings,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next pass continue from a checkpoint. The passes after it are whole.

        A state of `Batches` may be from another number of ranks or another batch size.

        Args:
            state_dict: The result of `state_dict`.

        Raises:
            ValueError: The state is from other files or settings.
        """
        if not isinstance(state_dict, Mapping) or not all(key in state_dict for key in _STATE_KEYS):
            raise ValueError(
                f"expected the result of {type(self).__name__}.state_dict(), not {state_dict!r:.80}"
            )
        for name, value in self._all_settings().items():
            saved = state_dict["settings"].get(name)
            if saved != value and name not in self._convertible_settings:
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
        fields = {name: state_dict[name] for name in Position._fields if name in state_dict}
        if fields["epoch"] is None:
            fields["epoch"] = self._first_epoch
        loaded = Checkpoint(
            Position(**fields),
            {name: state_dict["settings"].get(name) for name in self._convertible_settings},
        )
        self._pass = None
        if worker:
            self._loaded_in_worker = loaded
            return
        # torchdata loads a state only as the pass starts, so after any call of `set_epoch`.
        position = self._replacement(loaded, may_be_overridden=is_called_by(*_STATEFUL_LOADER))
        number = self._request.number + 1
        self._share(self._request._replace(number=number, loaded=position or loaded.position))

    def __iter__(self) -> Iterator[Any]:
        self._refuse_accelerate()
        worker = get_worker_info()
        worker_id, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        key = (worker.seed - worker.id, workers, self._passes_in_worker) if worker else ()
        if self._pass:
            self._loaded_in_worker = None
        if self._request.number == 1 and (epoch := self._lightning_epoch()):
            # Lightning may resume or reload without a state, and never calls `set_epoch`.
            self._request = Request(1, Position(self._first_epoch + epoch))
        with self._schedule() as schedule:
            if self._passes_in_worker and schedule.request:
                self._request = schedule.request
            number = schedule.join(key, worker_id, self._request)
            if self._loaded_in_worker:
                schedule.passes[number].add(self._loaded_in_worker)
            schedule.workers = workers if worker else 0
            position = schedule.passes[number].position
        self._passes_in_worker += worker is not None
        if position.workers not in (0, workers):
            raise ValueError(
                f"cannot resume: the state was saved with {position.workers} DataLoader workers, "
                f"but there are {workers} now. Use the same num_workers (0 counts as 1)."
            )
        self._pass = _Pass(number, position._replace(workers=workers))
        iterator = self._run(self._pass, WorkerInfo(*self._shard(), worker_id, workers))
        self._pass.iterator = weakref.ref(iterator)
        return iterator

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has neither a process group nor its parent's call stack.
        self._refuse_accelerate()
        return vars(self) | {
            "_pass": None,
            "_parent_rank": self._process_rank(),
            "_parent_lightning_epoch": lightning_epoch(),
        }

    def _steps(self, info: WorkerInfo, position: Position) -> Iterator[Any]:
        """One worker's steps from `position` on, before `augment` and `transform`."""
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        """What must be the same to resume, as values that JSON keeps unchanged."""
        raise NotImplementedError

    def _first_step(self, info: WorkerInfo, position: Position) -> int:
        """The place in the epoch of the first of `_steps`. The others are `info.workers` apart."""
        return position.steps_done + info.worker + position.worker_steps * info.workers

    def _converted(self, position: Position, saved: dict[str, Any]) -> Position:
        """Where to resume a rank's position that was saved with other `_convertible_settings`."""
        raise NotImplementedError

    def _is_at_end(self, position: Position) -> bool:
        """Whether a rank is known to have no steps left."""
        raise NotImplementedError

    def _shard(self) -> tuple[int, int]:
        """The `(rank, world)` to read."""
        return self._given_shard or self._process_rank()

    def _shard_to_take(
        self, taken: tuple[int, int] | None, rank: int, world: int
    ) -> tuple[int, int]:
        """`(0, 1)` if a view's shard, `taken`, is this rank's: dividing it again loses records."""
        if taken is None or taken[1] == 1 or world == 1 or self._given_shard:
            return rank, world
        if taken != (rank, world):
            raise ValueError(
                f"this is rank {rank} of {world}, but the view is already shard {taken[0]} of "
                f"{taken[1]}. Give {type(self).__name__} the whole view, or say how to divide "
                "this one: shard=(rank, world), or shard=(0, 1) to leave it undivided."
            )
        return 0, 1

    def _run(self, current: _Pass, info: WorkerInfo) -> Generator[Any, None, None]:
        if self._loaded_in_worker:
            current.position = self._resume_worker(self._loaded_in_worker, current.number, info)
            self._loaded_in_worker = None
        position = current.position
        info = info._replace(worker=(info.worker - position.first_worker) % info.workers)
        first_step = self._first_step(info, position) if self._augment else 0
        for step in self._steps(info, position):
            if self._augment:
                place = first_step + current.steps * info.workers
                random = SplitMix64("augment", self._seed, position.epoch, info.rank, place)
                step = self._augment(step, np.random.default_rng(random.take(2)))
                if step is None:
                    raise TypeError("augment returned None: make it return the batch")
            tensors = as_tensors(self._transform(step) if self._transform else step)
            current.steps += 1
            yield tensors
        current.is_finished = True

    def _resume_worker(self, own: Checkpoint, number: int, info: WorkerInfo) -> Position:
        """A worker's position. torchdata asks for no step until all have loaded their states."""
        with self._schedule() as schedule:
            whole = schedule.passes[number].checkpoint or own
        saved = whole.position
        of_rank = saved._replace(steps_done=saved.steps_done + saved.worker_steps, worker_steps=0)
        position = self._replacement(whole._replace(position=of_rank), may_be_overridden=True)
        if position is None:
            steps = (
                own.position.worker_steps if own.position.conversions == saved.conversions else 0
            )
            return saved._replace(worker_steps=steps, workers=info.workers)
        position = position._replace(
            workers=info.workers,
            # The loader goes on with the worker whose turn it was.
            first_worker=(saved.first_worker + saved.worker_steps) % info.workers,
            conversions=saved.conversions + 1,
        )
        with self._schedule() as schedule:
            schedule.passes[number].position = position
        return position

    def _replacement(self, loaded: Checkpoint, *, may_be_overridden: bool) -> Position | None:
        """Where to start instead of a loaded position, if it cannot be used as it is."""
        if (
            may_be_overridden
            and self._request.is_fixed
            and self._request.overrides(loaded.position)
        ):
            return self._request.start
        settings, converted = self._all_settings(), None
        if any(settings.get(name) != value for name, value in loaded.settings.items()):
            converted = self._converted(*loaded)
        # Lightning saves after an epoch's last step without ending the pass, and then takes the
        # resumed pass for the next epoch.
        if self._lightning_epoch() is not None and self._is_at_end(converted or loaded.position):
            return Position(loaded.position.epoch + 1)
        return converted

    def _all_settings(self) -> dict[str, Any]:
        # Ranks take their steps together, so a framework may save the state of just one of them.
        rank = self._given_shard[0] if self._given_shard else None
        return {"world": self._shard()[1], "rank": rank} | self._settings()

    def _share(self, request: Request) -> None:
        self._request = request
        with self._schedule() as schedule:
            schedule.request, schedule.workers = request, 0

    def _schedule(self) -> AbstractContextManager[Schedule]:
        return self._schedules.edit(self._process_rank()[0])

    def _process_rank(self) -> tuple[int, int]:
        parent_rank = self._parent_rank if get_worker_info() else None
        return distributed_rank() or parent_rank or environment_rank() or (0, 1)

    def _lightning_epoch(self) -> int | None:
        epoch = lightning_epoch()
        return self._parent_lightning_epoch if epoch is None and get_worker_info() else epoch

    def _refuse_accelerate(self) -> None:
        if self._process_rank()[1] > 1 and is_called_by(*_PREPARED_PASS):
            raise ValueError(
                f"{type(self).__name__} divides the data among the processes by itself, so "
                "accelerator.prepare would lose or repeat records. Leave its loader out of "
                "prepare, and move each batch to accelerator.device. With a Hugging Face Trainer, "
                "return the loader from get_train_dataloader. Or use Records."
            )
