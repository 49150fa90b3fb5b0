"""Between float32, which is all that a record stores, and the float64 of other formats."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.errors import argument

# Above this, float32 cannot hold every integer.
MAX_EXACT_FLOAT32 = 2**24
_MAX_KEYS_SHOWN = 5


def float64_advice() -> str:
    return (
        f"To keep such numbers, name the key in {argument('float64')}, "
        'and read it with Raw("float64").'
    )


def name_set(names: Iterable[str]) -> frozenset[str]:
    """An argument such as `float64`, which may also be a single name."""
    return frozenset([names] if isinstance(names, str) else names)


def shortest_decimals(values: Array) -> Array:
    """float32 values as the float64 of their shortest decimals: 0.1, not 0.10000000149."""
    with np.errstate(invalid="ignore", over="ignore"):
        exact, short = values.astype(np.float64), values.astype(str).astype(np.float64)
        # A reader rounds twice, first to float64, which can give the next float32.
        reads_back = short.astype(np.float32) == values
        is_integer = (abs(exact) >= MAX_EXACT_FLOAT32) & (abs(exact) <= 2.0**63)
    return np.where(reads_back & ~is_integer, short, exact)


class RoundingReport:
    """Collects the keys whose numbers lose digits, to warn about all of them at once.

    Attributes:
        examples: For each such key, one number and what it became.
    """

    def __init__(self) -> None:
        self.examples: dict[str, str] = {}

    def check(self, key: str, values: Array) -> None:
        if key not in self.examples and (index := _first_rounded(values)) is not None:
            stored = shortest_decimals(values[index : index + 1].astype(np.float32)).item()
            self.examples[key] = f"{values.item(index)!r} became {stored!r}"

    def warn(self) -> None:
        if not self.examples:
            return
        named = [f"{key!r} ({example})" for key, example in self.examples.items()]
        shown, rest = ", ".join(named[:_MAX_KEYS_SHOWN]), named[_MAX_KEYS_SHOWN:]
        more = f" and {len(rest):,} more keys" if rest else ""
        warn_caller(
            f"Records store floats as float32, which rounded {shown}{more}. {float64_advice()}"
        )


def _first_rounded(values: Array) -> int | None:
    """The index of the first float64 that would print differently as a float32."""
    with np.errstate(all="ignore"):
        narrow = values.astype(np.float32)
        # An overflow is not rounding: packing refuses it.
        changed = np.flatnonzero((narrow != values) & np.isfinite(narrow))
        changed = changed[~_is_printed_as(narrow[changed], values[changed])]
    rounded = changed[shortest_decimals(narrow[changed]) != values[changed]]
    return int(rounded[0]) if len(rounded) else None


def _is_printed_as(narrow: Array, values: Array) -> Array:
    """Where arithmetic shows that a float32's shortest decimal is the value. Printing is slow."""
    exact = narrow.astype(np.float64)
    sizes = abs(exact)
    scales = 10 ** (5 - np.floor(np.log10(sizes)))
    # In this range the powers of ten are exact.
    is_undecided = (sizes > 1e-14) & (sizes < 1e6)
    is_printed = np.zeros(len(values), bool)
    # Six to nine digits tell every float32 apart.
    for _ in range(6, 10):
        decimals = np.rint(exact * scales) / scales
        reads_back = is_undecided & (decimals.astype(np.float32) == narrow)
        is_printed |= reads_back & (decimals == values)
        is_undecided &= ~reads_back
        scales *= 10
    return is_printed
