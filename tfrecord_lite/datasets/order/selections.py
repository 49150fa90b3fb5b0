"""Which records a view holds, and in what order: arithmetic on record numbers, with no files."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from tfrecord_lite._arguments import check_int
from tfrecord_lite._arrays import Positions
from tfrecord_lite.datasets.order.random import SplitMix64

# A range costs no memory, so a selection stays one for as long as it can.
Selection: TypeAlias = "range | Positions"


def as_array(selection: Selection) -> Positions:
    if isinstance(selection, range):
        return np.arange(selection.start, selection.stop, selection.step, dtype=np.int64)
    return selection


def picked(selection: Selection, positions: Positions) -> Positions:
    """The numbers at `positions`, none of which is negative."""
    if not isinstance(selection, range):
        return selection.take(positions)
    if (selection.start, selection.step) == (0, 1):
        return positions
    numbers: Positions = positions * selection.step + selection.start
    return numbers


def positions_in(size: int, wanted: Any) -> Positions:
    """A user's list of positions, or mask, as a new array of positions from 0."""
    positions = np.asarray(wanted)
    if positions.ndim != 1 or (len(positions) and positions.dtype.kind not in "iub"):
        raise TypeError(
            "a Dataset is indexed by a whole number, a slice, a list of whole numbers or a mask, "
            f"not {wanted!r:.60}"
        )
    if positions.dtype == bool:
        if len(positions) != size:
            raise IndexError(f"the mask has {len(positions):,} entries, for {size:,} records")
        return np.flatnonzero(positions)
    if len(positions):
        check_position(size, int(positions.min()))
        check_position(size, int(positions.max()))
    positions = positions.astype(np.int64)
    positions[positions < 0] += size
    return positions


def check_position(size: int, position: int) -> None:
    if not -size <= position < size:
        raise IndexError(f"there is no record {position} in a dataset of {size:,}")


def checked_shard(rank: Any, world: Any) -> tuple[int, int]:
    rank, world = check_int("rank", rank), check_int("world", world, minimum=1)
    if not 0 <= rank < world:
        raise ValueError(f"of {world} shards, the rank must be from 0 to {world - 1}, not {rank}")
    return rank, world


def shuffled(selection: Selection, seed: int, epoch: int) -> Positions:
    draws = SplitMix64("shuffle", check_int("seed", seed), check_int("epoch", epoch, minimum=0))
    return picked(selection, draws.permutation(len(selection)))


def sharded(selection: Selection, rank: int, world: int, remainder: str) -> Selection:
    rank, world = checked_shard(rank, world)
    if remainder not in ("keep", "drop", "pad"):
        raise ValueError(f'remainder must be "keep", "drop" or "pad", not {remainder!r}')
    size = len(selection)
    own = selection[rank::world]
    if remainder == "drop":
        return own[: size // world]
    if remainder == "pad" and len(own) * world < size:
        return np.append(as_array(own), selection[(rank + len(own) * world) % size])
    return own


def split_positions(size: int, fractions: Iterable[float], seed: int) -> list[Positions]:
    """The positions in each part of a random split, ascending."""
    shares = [float(fraction) for fraction in fractions]
    if not (all(share >= 0 for share in shares) and math.isclose(sum(shares), 1, abs_tol=1e-6)):
        raise ValueError(
            f"the fractions must add up to 1, with none negative, such as [0.8, 0.2], not {shares}"
        )
    totals = [*accumulate(shares)]
    cuts = [round(total / totals[-1] * size) for total in totals[:-1]]
    order = SplitMix64("split", check_int("seed", seed)).permutation(size)
    return [np.sort(part) for part in np.split(order, cuts)]
