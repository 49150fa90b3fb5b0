"""Between float32, which is all that a record stores, and the float64 of other formats."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

import numpy as np

from tfrecord_lite._arrays import Array

KEEP_EXACT = (
    'To keep such numbers, give --float64 KEY (float64=["KEY"] in Python), '
    'and read them with Raw("float64").'
)
# From here on float32 skips whole numbers.
_EVERY_INTEGER = 2**24


def shortest(values: Array) -> Array:
    """float32 values as the float64 of their shortest decimals: 0.1, not 0.10000000149."""
    with np.errstate(invalid="ignore", over="ignore"):
        exact, short = values.astype(np.float64), values.astype(str).astype(np.float64)
        # A reader rounds twice, through float64, and that may land on a neighbour.
        is_sound = short.astype(np.float32) == values
        is_integer = (abs(exact) >= _EVERY_INTEGER) & (abs(exact) <= 2.0**63)
    return np.where(is_sound & ~is_integer, short, exact)


def first_rounded(values: Array) -> int | None:
    """The position of the first float64 whose digits float32 cannot give back."""
    with np.errstate(all="ignore"):
        narrow = values.astype(np.float32)
        places = np.flatnonzero((narrow != values) & ~np.isnan(values))
        # Six digits always survive, and arithmetic shows that faster than printing does.
        sizes = abs(values[places])
        scales = 10 ** (5 - np.floor(np.log10(sizes)))
        is_short = (np.rint(sizes * scales) / scales == sizes) & (sizes > 1e-15) & (sizes < 1e6)
    places = places[~is_short]
    rounded = places[shortest(narrow[places]) != values[places]]
    return int(rounded[0]) if len(rounded) else None


class Rounding:
    """Gathers the keys whose numbers lose digits, for one warning about them all."""

    def __init__(self) -> None:
        self.examples: dict[str, str] = {}

    def check(self, key: str, values: Array) -> None:
        if key not in self.examples and (place := first_rounded(values)) is not None:
            stored = shortest(values[place : place + 1].astype(np.float32)).item()
            self.examples[key] = f"{values.item(place)!r} became {stored!r}"

    def warn(self) -> None:
        if self.examples:
            named = [f"{key!r} ({example})" for key, example in self.examples.items()]
            more = f" and {len(named) - 5:,} more keys" if len(named) > 5 else ""
            warnings.warn(
                f"Records store floats as float32, which rounded {', '.join(named[:5])}{more}. "
                + KEEP_EXACT,
                stacklevel=4,
            )


def exact_keys(float64: Iterable[str]) -> frozenset[str]:
    return frozenset([float64] if isinstance(float64, str) else float64)
