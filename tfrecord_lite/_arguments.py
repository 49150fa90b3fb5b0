"""Checks of arguments that many functions take."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any


def check_int(name: str, value: Any, minimum: int | None = None) -> int:
    """Return an argument as an `int`, so that 7 and `np.int64(7)` are the same seed."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if minimum is not None and value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return operator.index(value)


def check_choice(name: str, value: Any, choices: Iterable[str | None]) -> None:
    *others, last = allowed = [*choices]
    if value not in allowed:
        raise ValueError(
            f"{name} must be {', '.join(map(repr, others))} or {last!r}, not {value!r}"
        )


def check_shard(shard: Any) -> tuple[int, int]:
    """Return a `(rank, world)` argument as two `int`s."""
    if not (isinstance(shard, tuple | list) and len(shard) == 2):
        raise TypeError(f"shard takes (rank, world), such as (0, 8), not {shard!r}")
    rank, world = check_int("rank", shard[0]), check_int("world", shard[1], minimum=1)
    if not 0 <= rank < world:
        raise ValueError(f"with {world} shards, the rank must be from 0 to {world - 1}, not {rank}")
    return rank, world
