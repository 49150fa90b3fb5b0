"""Checks of arguments that many functions take."""

from __future__ import annotations

import operator
from typing import Any


def check_int(name: str, value: Any, minimum: int | None = None) -> int:
    """An argument as an `int`, which is what makes 7 and `np.int64(7)` the same seed."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if minimum is not None and value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return operator.index(value)


def check_batch_size(batch_size: int) -> None:
    if isinstance(batch_size, bool) or not hasattr(batch_size, "__index__") or batch_size < 1:
        raise ValueError(f"batch_size must be an integer from 1 up, not {batch_size!r}")
