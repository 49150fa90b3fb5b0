"""The range rules for numbers, in reading and in writing.

A number changes its type only if it keeps its value. The one exception is that a float type, when
it is asked for, rounds. An integer never passes through a float on the way to another type.

float32 fails to hold a number in three ways: it overflows (`first_out_of_range`), it is an integer
that would change (`float_holds`), or it is a float so large that it may be an id or a time, and
would change (`large_floats_changed`). Other rounding is part of the format.
"""

from __future__ import annotations

import reprlib
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array, array_of
from tfrecord_lite.errors import EncodeError

# float64 holds every integer up to this one.
MAX_EXACT_FLOAT64 = 2**53
# And float32 up to this one.
MAX_EXACT_FLOAT32 = 2**24

_LARGE_FLOAT_ADVICE = (
    'Give a schema with int (or `int | None`) for whole numbers, Raw("float64") to keep every '
    "digit, or float to round."
)


def first_out_of_range(values: Array, dtype: np.dtype[Any]) -> Any:
    """The first value that `dtype` cannot hold, or None. Floats may round, but not overflow."""
    if values.dtype == dtype or values.dtype.kind == "b" or not values.size:
        return None
    if values.dtype.kind == "c" and dtype.kind != "c":
        return values.item(0)
    if dtype.kind in "fc":
        with np.errstate(over="ignore"):
            overflows = np.isinf(values.astype(dtype)) & np.isfinite(values)
        return values[overflows].item(0) if overflows.any() else None

    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if values.dtype.kind == "f":
        fractional = ~np.isfinite(values) | (values != np.floor(values))
        if fractional.any():
            return values[fractional].item(0)
    # Python compares any two numbers exactly; NumPy would first convert one of them.
    if low <= values.min().item() and values.max().item() <= high:
        return None
    return next(value for value in values.ravel().tolist() if not low <= value <= high)


def float_holds(integer: int, bits: int = 32) -> bool:
    """Whether a float of 32 or 64 `bits` has exactly this value."""
    precision, longest = (24, 128) if bits == 32 else (53, 1024)
    length = integer.bit_length()
    return length <= precision or (length <= longest and integer % (1 << length - precision) == 0)


def large_floats_changed(values: Array) -> Array:
    """A mask of the floats from 2**24 to 2**63, of either sign, that float32 would change."""
    if values.dtype.kind != "f" or values.dtype.itemsize <= 4:
        return np.zeros(values.shape, bool)
    sizes = np.abs(values)
    changed: Array = sizes >= MAX_EXACT_FLOAT32
    if changed.any():
        with np.errstate(over="ignore"):
            changed &= (sizes <= 2.0**63) & (values.astype(np.float32) != values)
    return changed


def refuse_large_floats(values: Array, advice: str = _LARGE_FLOAT_ADVICE) -> None:
    """Raise an `EncodeError` for `large_floats_changed`. For floats that no spec describes."""
    if (changed := large_floats_changed(values)).any():
        value = values[changed].item(0)
        stored = int(np.float32(value))
        raise EncodeError(f"{value} would be stored as float32, which makes it {stored}. {advice}")


def shortest_decimals(values: Array) -> Array:
    """float32 values as the float64 of their shortest decimals: 0.1, not 0.10000000149."""
    with np.errstate(invalid="ignore", over="ignore"):
        exact, short = values.astype(np.float64), values.astype(str).astype(np.float64)
        # A reader rounds twice, first to float64, which can give the next float32.
        reads_back = short.astype(np.float32) == values
        is_integer = (abs(exact) >= MAX_EXACT_FLOAT32) & (abs(exact) <= 2.0**63)
    return np.where(reads_back & ~is_integer, short, exact)


def numbers_from(value: Any, dtype: np.dtype[Any]) -> Array:
    """A user's number, list or array as an array of `dtype`, or an `EncodeError`."""
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise EncodeError("a list cannot have gaps: fill or drop its masked values")
    try:
        array = np.asarray(value)
    except ValueError:
        raise EncodeError("its rows differ in length: use Steps(VarLen(...))") from None
    if array.dtype == object or (dtype.kind in "iu" and _may_be_promoted(value, array)):
        return _from_objects(_as_objects(value), dtype)
    if array.dtype.kind not in "biufc":
        raise _not_a_number(value, dtype)
    if (bad := first_out_of_range(array, dtype)) is not None:
        raise _does_not_fit(bad, dtype)
    return array.astype(dtype, copy=False)


def exact_array(value: Any) -> Array:
    """`np.asanyarray(value)`, except that integers stay exact or raise an `EncodeError`."""
    array = array_of(value)
    if not array.size or not _may_be_promoted(value, array):
        return array
    objects = _as_objects(value)
    if are_integers(objects):
        return integer_array(objects)
    for item in objects[np.abs(array) >= np.array([MAX_EXACT_FLOAT64], np.float64)].tolist():
        if isinstance(item, int | np.integer) and not float_holds(int(item), 64):
            raise EncodeError(
                f"the integer {item} is in a list of floats, which would round it. "
                "Convert it with float(), or store the integers under another key."
            )
    return array


def are_integers(objects: Array) -> bool:
    return all(isinstance(item, int | np.integer | np.bool_) for item in objects.flat)


def integer_array(objects: Array) -> Array:
    """An object array of integers as int64, or as uint64 if only that holds them."""
    integers = [*map(int, objects.flat)]
    low, high = min(integers), max(integers)
    if low < 0 and 2**63 <= high < 2**64:
        raise EncodeError(
            f"no integer type holds both {low} and {high}. Store them as text, or under two keys."
        )
    return _from_objects(objects, np.dtype(np.uint64 if high >= 2**63 else np.int64))


def _may_be_promoted(value: Any, array: Array) -> bool:
    """Whether NumPy may have turned integers into floats to find one type for a collection."""
    return array.dtype.kind in "fc" and array.ndim > 0 and not hasattr(value, "dtype")


def _as_objects(value: Any) -> Array:
    # A pandas DataFrame promotes its columns to one type, unless they are converted first.
    return np.asarray(value.astype(object) if hasattr(value, "astype") else value, object)


def _from_objects(objects: Array, dtype: np.dtype[Any]) -> Array:
    numbers = np.empty(objects.shape, dtype)
    for index, item in enumerate(objects.flat):
        if not isinstance(item, int | float | np.number | np.bool_):
            raise _not_a_number(item, dtype)
        if isinstance(item, int) and not -(2**63) <= item < 2**64:
            if dtype.kind != "f" or item.bit_length() > 1000:
                raise _does_not_fit(item, dtype)
            item = float(item)
        numbers.flat[index] = numbers_from(item, dtype)
    return numbers


def _not_a_number(value: Any, dtype: np.dtype[Any]) -> EncodeError:
    return EncodeError(f"{reprlib.repr(value)} is not a number, but the schema asks for {dtype}")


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
