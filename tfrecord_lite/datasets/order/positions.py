"""Which records a view of a `Dataset` holds, and in what order.

A selection is a sequence of record numbers, and a position is an index into a selection. Nothing
here touches a file.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from tfrecord_lite._arguments import check_choice, check_int, check_shard
from tfrecord_lite._arrays import Positions
from tfrecord_lite.datasets.order.random import SplitMix64

# A range takes no memory, so it is used wherever possible.
RecordNumbers: TypeAlias = range | Positions


def as_array(selection: RecordNumbers) -> Positions:
    if isinstance(selection, range):
        return np.arange(selection.start, selection.stop, selection.step, dtype=np.int64)
    return selection


def digest(selection: RecordNumbers) -> str:
    """Short text that differs between selections of other records, or in another order."""
    if isinstance(selection, range):
        return repr(selection)
    return f"digest {zlib.crc32(np.ascontiguousarray(selection, '<i8').data):08x}"


def picked(selection: RecordNumbers, positions: Positions) -> Positions:
    """The record numbers at `positions`, which must not be negative."""
    if not isinstance(selection, range):
        return selection.take(positions)
    if (selection.start, selection.step) == (0, 1):
        return positions
    numbers: Positions = positions * selection.step + selection.start
    return numbers


def concatenated(first: RecordNumbers, second: RecordNumbers, shift: int) -> RecordNumbers:
    """The numbers of `first`, and then those of `second` increased by `shift`."""
    if (
        isinstance(first, range)
        and isinstance(second, range)
        and first.step == second.step == 1
        and first.start <= first.stop == second.start + shift <= second.stop + shift
    ):
        return range(first.start, second.stop + shift)
    return np.concatenate([as_array(first), as_array(second) + shift])


def positions_in(size: int, wanted: Any) -> Positions:
    """Convert a user's list of positions, or mask, to a new array of non-negative positions."""
    positions = np.asarray(wanted)
    if positions.ndim != 1 or (len(positions) and positions.dtype.kind not in "iub"):
        raise TypeError(
            "a Dataset is indexed by an integer, a slice, a list of integers or a mask, "
            f"not {wanted!r:.60}"
        )
    if positions.dtype == bool:
        if len(positions) != size:
            raise IndexError(
                f"the mask has {len(positions):,} entries, but there are {size:,} records"
            )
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


def shuffled(selection: RecordNumbers, seed: int, epoch: int) -> Positions:
    random = SplitMix64("shuffle", check_int("seed", seed), check_int("epoch", epoch, minimum=0))
    return picked(selection, random.permutation(len(selection)))


def check_remainder(remainder: str) -> None:
    check_choice("remainder", remainder, ("keep", "drop", "pad"))


def sharded(selection: RecordNumbers, rank: int, world: int, remainder: str) -> RecordNumbers:
    rank, world = check_shard((rank, world))
    check_remainder(remainder)
    size = len(selection)
    own = selection[rank::world]
    if remainder == "drop":
        return own[: size // world]
    if remainder == "pad" and len(own) * world < size:
        return np.append(as_array(own), selection[(rank + len(own) * world) % size])
    return own


def split_positions(size: int, fractions: Iterable[float], seed: int) -> list[Positions]:
    """The positions in each part of a random split, in ascending order."""
    parts = [float(fraction) for fraction in fractions]
    if not (all(part >= 0 for part in parts) and math.isclose(sum(parts), 1, abs_tol=1e-6)):
        raise ValueError(
            f"the fractions must add up to 1, with none negative, such as [0.8, 0.2], not {parts}"
        )
    totals = [*accumulate(parts)]
    cuts = [round(total / totals[-1] * size) for total in totals[:-1]]
    order = SplitMix64("split", check_int("seed", seed)).permutation(size)
    return [np.sort(part) for part in np.split(order, cuts)]
