"""A leaf's values as packed features, or an error that gives the row."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.encoding import packing
from tfrecord_lite.features.encoding.batch_encoder import packed_runs
from tfrecord_lite.features.encoding.packing import Packed
from tfrecord_lite.features.ragged import row_bounds
from tfrecord_lite.features.values import BYTES, NO_KIND
from tfrecord_lite.interop.tables.floats import KEEP_EXACT, Rounding
from tfrecord_lite.interop.tables.leaves import Leaf, Level, validity
from tfrecord_lite.interop.tables.to_arrow import pyarrow

# A decimal whose first and last significant digits are further apart than float64 is sure of.
_MANY_DIGITS = r"^-?[0.]*[1-9](\.?\d){14,}\.?[1-9]"


class Misfit(EncodeError):
    """`row` counts from the start of the batch."""

    def __init__(self, problem: str, key: str, row: int) -> None:
        super().__init__(problem, key=key)
        self.row = row


def pack_features(
    leaf: Leaf, rounding: Rounding, *, is_exact: bool
) -> tuple[int, list[Packed | None]]:
    """The kind, and a feature for each innermost list or bare value: None where that is null."""
    types = pyarrow().types
    if not leaf.levels:
        is_valid = validity(leaf.values)
        values = leaf.values.drop_null() if leaf.values.null_count else leaf.values
        leaf = leaf._replace(values=values, levels=(Level(offsets_of(is_valid), is_valid),))
    _refuse(
        leaf,
        ~validity(leaf.values),
        "a list holds null, and a stored list cannot have gaps. Fill or drop them.",
    )
    offsets, is_valid = leaf.levels[-1]
    if types.is_null(leaf.values.type):
        kind, bodies = NO_KIND, [b""] * len(is_valid)
    elif types.is_large_binary(leaf.values.type):
        if is_exact:
            raise ValueError(f"float64 names {leaf.key!r}, but that column holds no numbers")
        opening = packing.opening
        items = [opening(1, len(item)) + item for item in leaf.values.to_numpy(False).tolist()]
        kind, bodies = BYTES, [b"".join(items[start:end]) for start, end in row_bounds(offsets)]
    elif is_exact:
        raw = _exact_numbers(leaf).astype("<f8").tobytes()
        bounds = row_bounds(offsets * 8)
        kind, bodies = BYTES, [packing.pack_bytes([raw[start:end]])[1] for start, end in bounds]
    else:
        kind, runs = packed_runs(_stored_numbers(leaf, rounding), offsets)
        bodies = runs.tolist()
    rows = zip(bodies, is_valid.tolist(), strict=True)
    return kind, [(kind, body) if is_present else None for body, is_present in rows]


def _stored_numbers(leaf: Leaf, rounding: Rounding) -> Array:
    numbers, long_decimals = _numbers(leaf)
    if numbers.dtype.kind != "f":
        problem = "{} does not fit int64. Cast the column to text."
        _refuse(leaf, (numbers > 2**63 - 1) | (numbers < -(2**63)), problem)
        return numbers.astype(np.int64)
    with np.errstate(over="ignore", invalid="ignore"):
        stored = numbers.astype(np.float32)
    problem = "{} is too large for float32. " + KEEP_EXACT
    _refuse(leaf, np.isinf(stored) & np.isfinite(numbers), problem)
    if numbers.dtype == np.float64:
        rounding.check(leaf.key, numbers)
    if long_decimals.any():
        place = int(long_decimals.argmax())
        rounding.examples.setdefault(leaf.key, f"{leaf.values[place]} became {stored[place]!s}")
    return stored


def _exact_numbers(leaf: Leaf) -> Array:
    numbers, is_inexact = _numbers(leaf)
    if numbers.dtype.kind != "f":
        is_inexact = numbers.astype(np.float64).astype(object) != numbers.astype(object)
    _refuse(leaf, is_inexact, "{} has more digits than float64. Cast the column to text.")
    return numbers


def _numbers(leaf: Leaf) -> tuple[Array, Array]:
    """The values in NumPy, and which of them are decimals that lost digits on the way."""
    pa, array = pyarrow(), leaf.values
    is_long = np.zeros(len(array), bool)
    if not pa.types.is_decimal(array.type):
        numbers: Array = array.to_numpy(zero_copy_only=False)
        # As Python integers, since NumPy 1 would compare these with a bound as floats.
        is_large = numbers.dtype == np.uint64 and (numbers >> np.uint64(63)).any()
        if numbers.dtype.kind != "f":
            numbers = numbers.astype(object if is_large else np.int64)
        return numbers, is_long
    if array.type.scale <= 0:
        try:
            return array.cast(pa.int64()).to_numpy(), is_long
        except pa.ArrowInvalid:
            return np.array([int(value) for value in array.to_pylist()], object), is_long
    # Through text, since Arrow's direct cast may miss the nearest float.
    text = array.cast(pa.string())
    is_long = pyarrow("pyarrow.compute").match_substring_regex(text, _MANY_DIGITS).to_numpy(False)
    return text.cast(pa.float64()).to_numpy(), is_long


def _refuse(leaf: Leaf, is_bad: Any, problem: str) -> None:
    if is_bad.any():
        place = int(is_bad.argmax())
        raise Misfit(problem.format(leaf.values[place].as_py()), leaf.key, leaf.row_of(place))
