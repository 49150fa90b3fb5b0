"""Running statistics of values that arrive in parts, and their wording."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._wording import and_more

MAX_DISTINCT = 100
# A summary lists all the distinct values if there are this few, and otherwise the most common.
MAX_LISTED, _MOST_COMMON = 12, 5
# Numbers are converted to float64 this many at a time.
_CHUNK = 1 << 18


class ValueCounts:
    """How often each value occurs. `counts` becomes None once there are too many to keep."""

    def __init__(self) -> None:
        self.counts: Counter[Any] | None = Counter()

    def add(self, counts: Mapping[Any, int]) -> None:
        if self.counts is not None and len(counts) <= MAX_DISTINCT:
            self.counts.update(counts)
        if max(len(counts), len(self.counts or ())) > MAX_DISTINCT:
            self.counts = None

    def most_common(self) -> list[tuple[Any, int]]:
        """Empty if there are too many. Values that are equally common are in ascending order."""
        return sorted((self.counts or {}).items(), key=lambda item: (-item[1], item[0]))

    @property
    def has_repeats(self) -> bool:
        return self.counts is not None and self.counts.total() > len(self.counts)

    def text(self, show: Callable[[Any], str], uncounted: int = 0) -> str:
        """The counts in words. The percentage allows for `uncounted` other values."""
        counts = self.most_common()
        shown = counts if len(counts) <= MAX_LISTED else counts[:_MOST_COMMON]
        if len(counts) == 1 and not uncounted:
            return f"{'always' if self.has_repeats else 'only'} {show(counts[0][0])}"
        if self.has_repeats:
            (first, times), *others = shown
            # Rounded down, so that only all the values are 100%.
            percent = 1000 * times // (sum(count for _, count in counts) + uncounted) / 10
            items = [f"{show(first)} ({times:,} times, {percent:g}%)"]
            items += [f"{show(value)} ({count:,})" for value, count in others]
        else:
            items = [show(value) for value, _ in shown]
        more = and_more(len(counts) - len(shown))
        once = "" if self.has_repeats else ", once each"
        return f"{len(counts)} distinct{once}: {', '.join(items)}{more}"


class NumberStatistics:
    """The range, mean, standard deviation and counts of the finite numbers of one type.

    float64 cannot tell large integers apart, so their sum is kept exactly, and their deviations are
    measured from the smallest one.
    """

    def __init__(self) -> None:
        self.range: tuple[Any, Any] | None = None
        self.not_finite = 0
        self.values = ValueCounts()
        self._count = 0
        self._sum = Fraction(0)
        self._squared_deviations = 0.0
        self._type: Any = int

    @property
    def mean(self) -> float | None:
        return float(self._sum / self._count) if self._count else None

    @property
    def std(self) -> float | None:
        return math.sqrt(self._squared_deviations / self._count) if self._count else None

    def add(self, values: Array) -> None:
        self._type = values.dtype.type
        if values.dtype.kind == "f":
            finite = values[np.isfinite(values)]
            self.not_finite += len(values) - len(finite)
            values = finite
        self.range = widen(self.range, values)
        for start in range(0, len(values), _CHUNK):
            self._add_chunk(values[start : start + _CHUNK])

    def text(self) -> str:
        parts = []
        if self.range:
            low, high = self.range
            if low == high:
                parts.append(self._exact(low))
            else:
                spread = high - low
                ends = (str(n) if type(n) is int else _rounded(n, spread, 6) for n in self.range)
                mean = _rounded(self._sum / self._count, spread, 4)
                std = _rounded(self.std or 0, spread, 4)
                parts.append(f"{' to '.join(ends)}, mean {mean}, std {std}")
                if self._looks_like_labels():
                    parts.append(self.values.text(self._exact, self.not_finite))
        if self.not_finite:
            besides = "and " if parts else ""
            parts.append(f"{besides}{self.not_finite:,} NaN or infinite")
        return "; ".join(parts)

    def _looks_like_labels(self) -> bool:
        """Whether the counts say something, unlike those of a few sizes or coordinates."""
        distinct = len(self.values.counts or ())
        if self._type is np.int64 and distinct <= MAX_LISTED:
            return self.values.has_repeats
        limit = MAX_DISTINCT if self._type is np.int64 else MAX_LISTED
        return 0 < distinct <= min(limit, self._count / 2)

    def _exact(self, number: float) -> str:
        return str(self._type(number)).removesuffix(".0")

    def _add_chunk(self, values: Array) -> None:
        if values.dtype.kind == "f":
            offsets = values.astype(np.float64)
            total = Fraction(float(offsets.sum()))
            offsets -= offsets.min()
        else:
            total = Fraction((int((values >> 32).sum()) << 32) + int((values & 0xFFFFFFFF).sum()))
            # The difference may wrap around as int64, but is right as uint64.
            offsets = (values - values.min()).view(np.uint64).astype(np.float64)
        count = len(values)
        self._squared_deviations += float(offsets.var()) * count
        if self._count:
            # The update of Chan, Golub and LeVeque, for two parts with different means.
            difference = float(total / count - self._sum / self._count)
            self._squared_deviations += difference**2 * self._count * count / (self._count + count)
        self._count += count
        self._sum += total

        if self.values.counts is not None:
            distinct, counts = (
                a[: MAX_DISTINCT + 1] for a in np.unique(values, return_counts=True)
            )
            self.values.add(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def widen(known: tuple[Any, Any] | None, values: Array) -> tuple[Any, Any] | None:
    """The range, `(lowest, highest)`, that covers both `known` and `values`."""
    if not len(values):
        return known
    ends = [*(known or ()), values.min().item(), values.max().item()]
    return min(ends), max(ends)


def format_range(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _rounded(number: Fraction | float, spread: float, digits: int) -> str:
    """`number` to `digits` digits, or to more if it is large compared with the `spread`."""
    size = abs(float(number))
    if not size:
        return "0"
    digits = max(digits, math.ceil(math.log10(size / spread)) + 3)
    is_plain = 1e-4 <= size < 1e20
    if is_plain:
        digits = max(digits, len(str(int(size))))
    # A float could not show the mean of large integers, such as ids.
    exact, context = Fraction(number), Context(prec=digits)
    rounded = context.divide(Decimal(exact.numerator), exact.denominator).normalize(context)
    return f"{rounded:f}" if is_plain else f"{rounded:e}"
