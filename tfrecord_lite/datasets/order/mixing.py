"""Interleaving several iterables, by weight or by length."""

from __future__ import annotations

import heapq
import math
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from operator import itemgetter, length_hint
from typing import Literal, TypeVar

from tfrecord_lite._arguments import check_choice, check_int
from tfrecord_lite.datasets.order.random import SplitMix64

Item = TypeVar("Item")

_DRAWS_AT_A_TIME = 1024


def mix(
    iterables: Iterable[Iterable[Item]],
    weights: Iterable[float] | None = None,
    *,
    seed: int,
    until: Literal["all", "first"] | None = None,
) -> Iterator[Item]:
    """Interleave iterables at random.

    Without weights, iterables that have a length, such as a `Dataset`, are each spread evenly over
    the result, and every item comes once. In any other case, `until` is required.

    Args:
        iterables: The iterables to mix, such as the results of `read`. Each keeps its own order.
        weights: How often each iterable is chosen. One of weight 0 is left out. By default they
            are equal if a length is unknown, or with `until="first"`.
        seed: The same seed and iterables give the same order.
        until: `"first"` stops when an iterable ends, which keeps the proportions to the end.
            `"all"` continues with the others, which gives every item.

    Returns:
        An iterator over the items.

    Raises:
        TypeError: `iterables` holds a path or a dict instead of an iterable of records.
        ValueError: The weights are negative, not finite, all 0, or not one per iterable. Or
            `until` is required and not given.

    Example:
        records = tfr.mix([tfr.read("cats@4"), tfr.read("dogs@4")], [3, 1], seed=0, until="first")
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
    check_choice("until", until, ("all", "first", None))
    fractions = _fractions(SplitMix64("mix", check_int("seed", seed)))
    if weights is None and until != "first":
        lengths = [length_hint(source, -1) for source in sources]
        if -1 not in lengths:
            return _spread(sources, lengths, fractions)
    used = [source for source, rate in zip(sources, rates, strict=True) if rate]
    if until is None and len(used) > 1:
        raise ValueError(_until_required(has_weights=weights is not None))
    return _sample([*map(iter, used)], [*filter(None, rates)], fractions, until == "first")


def _until_required(*, has_weights: bool) -> str:
    choice = (
        'Give until="first" to stop there, which keeps the proportions and leaves out the rest, '
        'or until="all" to get every record, with only the remaining sources at the end.'
    )
    if has_weights:
        return f"with weights, one source can run out before the others. {choice}"
    return (
        "the length of a source is unknown, so each is chosen equally often, and one can run out "
        f"before the others. {choice} To spread each source over the whole pass, mix Datasets, "
        "or read all the files in one call with shuffle=Shuffle(seed)."
    )


def _fractions(random: SplitMix64) -> Iterator[float]:
    while True:
        yield from random.fractions(_DRAWS_AT_A_TIME).tolist()


def _spread(
    sources: list[Iterable[Item]], lengths: list[int], fractions: Iterator[float]
) -> Iterator[Item]:
    """Item i of n gets a random place between i/n and (i+1)/n. A wrong length loses no item."""

    def placed(source: Iterable[Item], length: int) -> Iterator[tuple[float, Item]]:
        for number, item in enumerate(source):
            yield (number + next(fractions)) / max(length, 1), item

    return (item for _, item in heapq.merge(*map(placed, sources, lengths), key=itemgetter(0)))


def _sample(
    iterators: list[Iterator[Item]],
    rates: list[float],
    fractions: Iterator[float],
    stops_at_first: bool,
) -> Iterator[Item]:
    totals = [*accumulate(rates)]
    while iterators:
        chosen = bisect_right(totals, next(fractions) * totals[-1], hi=len(totals) - 1)
        try:
            item = next(iterators[chosen])
        except StopIteration:
            if stops_at_first:
                return
            del iterators[chosen], rates[chosen]
            totals = [*accumulate(rates)]
        else:
            yield item
