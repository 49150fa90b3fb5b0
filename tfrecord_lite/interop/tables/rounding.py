"""The `float64` option of the table formats."""

from __future__ import annotations

from collections.abc import Iterable

from tfrecord_lite.errors import argument


def float64_advice() -> str:
    return (
        f"To keep such numbers, name the key in {argument('float64')}, "
        'and read it with Raw("float64").'
    )


def name_set(names: Iterable[str]) -> frozenset[str]:
    """An argument such as `float64`, which may also be a single name."""
    return frozenset([names] if isinstance(names, str) else names)
