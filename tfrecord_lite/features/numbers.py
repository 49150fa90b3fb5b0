"""Changing the type of numbers, only where no value changes its meaning."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrecord_lite.errors import EncodeError
from tfrecord_lite.framing.spans import Array


def first_misfit(values: Array, dtype: np.dtype[Any]) -> Any:
    """The first value that `dtype` cannot hold, or None. Floats may round, but not overflow."""
    if values.dtype == dtype or values.dtype.kind == "b" or not values.size:
        return None
    if values.dtype.kind == "c" and dtype.kind != "c":
        return values.item(0)
    if dtype.kind in "fc":
        with np.errstate(over="ignore"):
            misfits = np.isinf(values.astype(dtype)) & np.isfinite(values)
        return values[misfits].item(0) if misfits.any() else None

    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if values.dtype.kind == "f":
        fractional = ~np.isfinite(values) | (values != np.floor(values))
        if fractional.any():
            return values[fractional].item(0)
    # Python compares any two numbers exactly; NumPy would first convert one of them.
    if low <= values.min().item() and values.max().item() <= high:
        return None
    return next(value for value in values.ravel().tolist() if not low <= value <= high)


def numbers_from(value: Any, dtype: np.dtype[Any]) -> Array:
    """A user's number, list or array as an array of `dtype`, or an `EncodeError`."""
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise EncodeError("a list cannot have gaps: fill or drop its masked values")
    try:
        array = np.asarray(value)
    except ValueError:
        raise EncodeError("its rows differ in length: use Steps(VarLen(...))") from None
    # NumPy makes floats or objects of integers that fit no integer type, or stand among floats.
    is_python = array.dtype.kind == "f" and dtype.kind in "iu" and isinstance(value, list | tuple)
    if is_python or array.dtype == object:
        return _from_objects(np.asarray(value, object), dtype)
    if array.dtype.kind not in "biufc":
        raise EncodeError(f"{_brief(value)} is not a number, but the schema asks for {dtype}")
    if (misfit := first_misfit(array, dtype)) is not None:
        raise _does_not_fit(misfit, dtype)
    return array.astype(dtype, copy=False)


def _from_objects(objects: Array, dtype: np.dtype[Any]) -> Array:
    numbers = np.empty(objects.shape, dtype)
    for place, item in enumerate(objects.flat):
        if not isinstance(item, int | float | np.number | np.bool_):
            raise EncodeError(f"{_brief(item)} is not a number, but the schema asks for {dtype}")
        if isinstance(item, int) and not -(2**63) <= item < 2**64:
            if dtype.kind != "f" or item.bit_length() > 1000:
                raise _does_not_fit(item, dtype)
            item = float(item)
        numbers.flat[place] = numbers_from(item, dtype)
    return numbers


def _does_not_fit(value: Any, dtype: np.dtype[Any]) -> EncodeError:
    if isinstance(value, complex):
        remedy = 'Raw("complex128") or Tensor()'
    elif dtype.kind == "f":
        remedy = 'Raw("float64") or Tensor()'
    elif isinstance(value, float):
        remedy = "float, or None with `int | None` for a missing value"
    elif -(2**63) <= value < 2**63:
        remedy = "int"
    else:
        remedy = 'Raw("uint64")' if 0 < value < 2**64 else "str"
    shown = "an integer this long" if isinstance(value, int) and value.bit_length() > 200 else value
    return EncodeError(f"{shown} does not fit {dtype}. Use {remedy} in the schema.")


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 40 else text[:37] + "..."
