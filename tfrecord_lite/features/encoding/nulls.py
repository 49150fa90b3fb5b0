"""What counts as a null, and how arrays of pandas, Arrow and Polars keep theirs in NumPy.

`np.asarray` of such an array turns each null into NaN, and with that the integers into floats.
None of those libraries is imported here.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.numbers import MAX_EXACT_FLOAT64, exact_array
from tfrecord_lite.features.schema import Field
from tfrecord_lite.features.values import FLOAT, INT, object_array

NULL_IN_LIST = "a list holds null, and a stored list cannot have gaps. Fill or drop them."

_NULL_TYPE_NAMES = frozenset({"NoneType", "MaskedConstant", "NAType", "NaTType"})
# For each library, its methods that find the nulls, drop them, and give Python values.
_METHODS = {
    "pandas": ("isna", "dropna", "tolist"),
    "pyarrow": ("is_null", "drop_null", "to_pylist"),
    "polars": ("is_null", "drop_nulls", "to_list"),
}


def is_null(value: Any) -> bool:
    """Whether this is `None`, `np.ma.masked`, `pandas.NA` or `pandas.NaT`."""
    return type(value).__name__ in _NULL_TYPE_NAMES


def library_of(value: object) -> str | None:
    """Which of the three libraries the value's class, or a base class of it, belongs to."""
    value_type: type = type(value)
    return _library_of_type(value_type)


@lru_cache(maxsize=256)
def _library_of_type(array_type: type) -> str | None:
    packages = (base.__module__.partition(".")[0] for base in array_type.__mro__)
    return next((package for package in packages if package in _METHODS), None)


def as_array(array: Any, field: Field | None = None) -> Array:
    """An array of any library in NumPy, with null numbers masked and other nulls as `None`.

    `field` is given if the array is a column with a value for each record.
    """
    library = library_of(array)
    if library is None:
        plain: Array = np.asanyarray(array)
        return plain
    if hasattr(array, "columns") or not all(hasattr(array, name) for name in _METHODS[library]):
        return exact_array(array)
    if library == "pandas" and isinstance(array.dtype, np.dtype) and array.dtype != object:
        values = np.asarray(array)
        return _mask_pandas_nans(values, field) if values.dtype.kind == "f" else values

    find_nulls, drop_nulls, to_python = _METHODS[library]
    nulls = np.asarray(getattr(array, find_nulls)(), bool)
    present = getattr(array, drop_nulls)() if nulls.any() else array
    type_name = str(array.dtype if hasattr(array, "dtype") else array.type).lower()
    if "int128" in type_name:
        return object_array(getattr(array, to_python)())
    values = np.asarray(present)
    if _may_have_changed(type_name, values):
        # An empty list stays an array, since that has a kind.
        rows = zip(getattr(present, to_python)(), values, strict=True)
        values = object_array([typed if _is_empty_list(row) else row for row, typed in rows])
    return with_nulls(values, nulls)


def with_nulls(values: Array, nulls: Array) -> Array:
    """An array that is null where `nulls` is true, and has `values` in the other rows."""
    if not nulls.any():
        return values
    if values.ndim == 1 and values.dtype.kind in "biuf":
        numbers = np.ma.MaskedArray(np.zeros(len(nulls), values.dtype), True)
        numbers[~nulls] = values
        return numbers
    objects = np.empty(len(nulls), object)
    objects[~nulls] = object_array(values.tolist() if values.ndim == 1 else list(values))
    return objects


def _mask_pandas_nans(values: Array, field: Field | None) -> Array:
    """pandas writes NaN for a missing float. That is a null if the schema allows one."""
    if field is None or (field.is_required and field.element.kind == FLOAT):
        return values
    nans = np.isnan(values)
    if not nans.any():
        return values
    check_exact_integers(values[~nans], field)
    return np.ma.MaskedArray(values, nans)


def check_exact_integers(floats: Array, field: Field) -> None:
    """pandas turns an integer column into floats if it has nulls. Refuse what that may round."""
    wants_integers = field.element.kind == INT
    if wants_integers and float(np.abs(floats).max(initial=0)) >= MAX_EXACT_FLOAT64:
        raise EncodeError(
            "pandas holds this column as floats because it has nulls, and integers this large may "
            'already be rounded. Load it with dtype="Int64", or from Arrow with '
            "types_mapper=pandas.ArrowDtype.",
            key=field.name,
        )


def _may_have_changed(type_name: str, values: Array) -> bool:
    """Whether NumPy's `values` have floats for integers, or may have NaN for nulls in lists."""
    if type_name == "object":
        return False
    is_nested = values.ndim > 1
    while values.dtype == object and values.size and isinstance(values.flat[0], np.ndarray):
        lists = values.ravel().tolist()
        if set(map(type, lists)) != {np.ndarray}:
            return True
        values, is_nested = np.concatenate(lists, axis=None), True
    if values.dtype.kind != "f":
        return False
    is_float_type = any(name in type_name for name in ("float", "double", "category"))
    return not is_float_type or (is_nested and bool(np.isnan(values).any()))


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, list) and not value
