"""The `float64` option of the table formats, and the warning that advises it."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite._wording import listed
from tfrecord_lite.errors import argument
from tfrecord_lite.features.numbers import first_rounded, shortest_decimals

_MAX_KEYS_SHOWN = 5


def float64_advice() -> str:
    return (
        f"To keep such numbers, name the key in {argument('float64')}, "
        'and read it with Raw("float64").'
    )


def name_set(names: Iterable[str]) -> frozenset[str]:
    """An argument such as `float64`, which may also be a single name."""
    return frozenset([names] if isinstance(names, str) else names)


class RoundingReport:
    """Collects the keys whose numbers lose digits, to warn about all of them at once.

    Attributes:
        examples: For each such key, one number and what it became.
    """

    def __init__(self) -> None:
        self.examples: dict[str, str] = {}

    def check(self, key: str, values: Array) -> None:
        if key not in self.examples and (index := first_rounded(values)) is not None:
            stored = shortest_decimals(values[index : index + 1].astype(np.float32)).item()
            self.examples[key] = f"{values.item(index)!r} became {stored!r}"

    def warn(self) -> None:
        if not self.examples:
            return
        named = [f"{key!r} ({example})" for key, example in self.examples.items()]
        shown = listed(named, _MAX_KEYS_SHOWN)
        warn_caller(f"Records store floats as float32, which rounded {shown}. {float64_advice()}")
