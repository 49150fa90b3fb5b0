"""Sampling from several iterables by weight."""

from __future__ import annotations

import math
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Literal, TypeVar

from tfrecord_lite._arguments import check_int
from tfrecord_lite.datasets.order.random import SplitMix64

Item = TypeVar("Item")

_DRAWS_AT_A_TIME = 1024


def mix(
    iterables: Iterable[Iterable[Item]],
    weights: Iterable[float] | None = None,
    *,
    seed: int,
    until: Literal["all", "first"] = "all",
) -> Iterator[Item]:
    """Interleave iterables, taking each item from one that is chosen at random by weight.

    Args:
        iterables: The iterables to mix, such as the results of `read`. Each keeps its own order.
        weights: One weight per iterable, equal by default. An iterable of weight 0 is left out.
        seed: The same seed and iterables give the same order.
        until: `"all"` continues with the others when an iterable ends. `"first"` stops there,
            which keeps the proportions to the end.

    Returns:
        An iterator over the items.

    Raises:
        TypeError: `iterables` holds a path or a dict instead of an iterable of records.
        ValueError: The weights are negative, not finite, all 0, or not one per iterable.

    Example:
        records = tfr.mix([tfr.read("cats@4"), tfr.read("dogs@4")], [3, 1], seed=0)
    """
    sources = [*iterables]
    for source in sources:
        if isinstance(source, str | bytes | os.PathLike | Mapping):
            raise TypeError(
                "mix takes a list of iterables of records, such as [read(a), read(b)], "
                f"but the list holds {source!r:.60}"
            )
    rates = [1.0] * len(sources) if weights is None else [float(weight) for weight in weights]
    if len(rates) != len(sources):
        raise ValueError(f"there are {len(sources)} iterables, but {len(rates)} weights")
    if rates and not (min(rates) >= 0 and 0 < sum(rates) < math.inf):
        raise ValueError(f"weights must be finite, not negative and not all 0, not {rates}")
    if until not in ("all", "first"):
        raise ValueError(f'until must be "all" or "first", not {until!r}')
    random = SplitMix64("mix", check_int("seed", seed))
    iterators = [iter(source) for source, rate in zip(sources, rates, strict=True) if rate]
    return _sample(iterators, [rate for rate in rates if rate], random, until == "first")


def _sample(
    iterators: list[Iterator[Item]], rates: list[float], random: SplitMix64, stops_at_first: bool
) -> Iterator[Item]:
    totals = [*accumulate(rates)]
    while iterators:
        for fraction in random.fractions(_DRAWS_AT_A_TIME).tolist():
            chosen = bisect_right(totals, fraction * totals[-1], hi=len(totals) - 1)
            try:
                item = next(iterators[chosen])
            except StopIteration:
                del iterators[chosen], rates[chosen]
                if stops_at_first or not iterators:
                    return
                totals = [*accumulate(rates)]
            else:
                yield item
