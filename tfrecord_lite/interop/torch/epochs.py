"""Where each pass starts: the rules by which a rank and its workers agree on the epoch.

A DataLoader does not tell a dataset in the main process that a pass begins. So the first worker to
begin a pass decides its position, and records it for the others.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

# How many passes a worker may lag behind the others, and still find its own.
_RECENT_PASSES = 8


class Position(NamedTuple):
    """A point in an epoch.

    Attributes:
        epoch: The epoch.
        steps_done: The rank's steps before this pass began.
        worker_steps: The steps that one worker has delivered since then.
        workers: The number of workers that the position is valid for, or 0 for any number.
        first_worker: The worker that the loader asks first in this pass.
        earlier_steps: How many of `steps_done` were taken with other ranks or another batch size.
        earlier_records: The records that all ranks together read in those steps.
        conversions: How often a `StatefulDataLoader`'s workers have replaced their loaded state.
    """

    epoch: int
    steps_done: int = 0
    worker_steps: int = 0
    workers: int = 0
    first_worker: int = 0
    earlier_steps: int = 0
    earlier_records: int = 0
    conversions: int = 0


class Request(NamedTuple):
    """What the calls of `set_epoch` and `load_state_dict` so far ask for.

    Attributes:
        number: Counts those calls.
        start: Where the next pass starts, unless there is a loaded state.
        loaded: The loaded state, which is for one pass.
        is_fixed: Whether later passes also begin at `start`, and not in the next epoch.
    """

    number: int
    start: Position
    loaded: Position | None = None
    is_fixed: bool = False

    def overrides(self, loaded: Position) -> bool:
        return loaded.epoch != self.start.epoch or self.start.steps_done > 0


class Checkpoint(NamedTuple):
    """A loaded position, and the saved values of the settings that may have changed since."""

    position: Position
    settings: dict[str, Any]


@dataclass
class SharedPass:
    """A pass that at least one worker has begun.

    Attributes:
        key: Equal for all workers of the pass.
        position: Where it starts.
        joined: A bit for each worker that has begun it.
        checkpoint: The states that its workers loaded, with their `worker_steps` added up.
    """

    key: tuple[int, ...]
    position: Position
    joined: int = 0
    checkpoint: Checkpoint | None = None

    def add(self, loaded: Checkpoint) -> None:
        # A worker that has delivered nothing since a conversion still has the state from before.
        own, known = loaded.position, self.checkpoint and self.checkpoint.position
        if not known or own.conversions > known.conversions:
            self.checkpoint, self.position = loaded, own
        elif own.conversions == known.conversions:
            total = own.worker_steps + known.worker_steps
            merged = own._replace(worker_steps=total, workers=max(own.workers, known.workers))
            self.checkpoint = loaded._replace(position=merged)


@dataclass
class Schedule:
    """The passes of one rank, which it shares with its workers.

    Attributes:
        request: The latest request. A persistent worker's own copy of it is out of date.
        served: The number of the latest request that a pass has followed.
        workers: How many worker processes ran the last pass, or 0 if there is a newer request.
        passes: The recent passes, by their numbers.
    """

    request: Request | None = None
    served: int = 0
    workers: int = 0
    passes: dict[int, SharedPass] = field(default_factory=dict)

    @property
    def last(self) -> Position:
        return self.passes[max(self.passes)].position

    def upcoming(self, request: Request) -> Position:
        """Where a new pass would start."""
        if request.number > self.served:
            return request.loaded or request.start
        return request.start if request.is_fixed else Position(self.last.epoch + 1)

    def join(self, key: tuple[int, ...], worker: int, request: Request) -> int:
        """The number of the pass that a worker is beginning. It is added if it is new."""
        for number, shared in self.passes.items():
            # Keys repeat in a program that seeds PyTorch alike before each pass.
            if shared.key == key and not shared.joined >> worker & 1:
                shared.joined |= 1 << worker
                return number
        number = max(self.passes, default=0) + 1
        self.passes[number] = SharedPass(key, self.upcoming(request), 1 << worker)
        self.passes.pop(number - _RECENT_PASSES, None)
        self.served = max(self.served, request.number)
        return number
