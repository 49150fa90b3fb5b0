"""Choosing how to store a Python or NumPy value that no schema describes."""

from __future__ import annotations

import os
import struct
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.encoding.packing import (
    NOTHING,
    Packed,
    opening,
    pack,
    pack_bytes,
    pack_ints,
)
from tfrecord_lite.features.schema import bytes_from, numbers_from
from tfrecord_lite.features.values import BYTES, FLOAT, INT, BytesList
from tfrecord_lite.features.vectorised.varints import encode_varint

_FLOAT32 = struct.Struct("<f")
_STORED_TYPES = (np.dtype(np.float32), np.dtype(np.int64))
_TEXTS = (bytes, str, bytearray, memoryview, os.PathLike)
_INTEGERS = (int, np.integer, np.bool_)
_NUMBERS = (*_INTEGERS, float, np.floating)


def pack_inferred(value: Any) -> Packed:
    # The commonest values come first, and need no conversion.
    exact = type(value)
    if exact is int and -(2**63) <= value < 2**63:
        return INT, encode_varint(value)
    if exact is float and -3.4e38 < value < 3.4e38:
        return FLOAT, _FLOAT32.pack(value)
    if exact is bytes:
        return BYTES, opening(1, len(value)) + value
    if exact is np.ndarray and value.ndim == 1 and value.dtype in _STORED_TYPES:
        return pack(value)
    if exact is str:
        return pack_inferred(bytes_from(value))
    if value is None:
        return NOTHING
    if isinstance(value, _TEXTS):
        return pack_bytes([bytes_from(value)])
    if isinstance(value, BytesList):
        return pack_bytes(map(bytes_from, value))
    if isinstance(value, list | tuple | range):
        return _pack_items(value)
    if isinstance(value, _NUMBERS):
        return _pack_items([value])
    if hasattr(value, "__array__"):
        return _pack_array(np.asanyarray(value))
    raise EncodeError(_no_form_for(value))


def stored_numbers(array: Array) -> Array:
    return numbers_from(array, np.dtype(np.float32 if array.dtype.kind in "fc" else np.int64))


def _pack_array(array: Array) -> Packed:
    if array.ndim > 1:
        element = {"f": "float", "U": "str", "S": "bytes", "O": "bytes"}.get(
            array.dtype.kind, "int"
        )
        raise EncodeError(
            f"an array of shape {array.shape} would lose its shape. Give a schema with "
            f"FixedLen({element}, {array.shape}), Raw({array.dtype.name!r}, {array.shape}), "
            "Tensor() or Image()."
        )
    if array.ndim == 0 and hasattr(array, "mask") and np.ma.is_masked(array):
        return NOTHING
    array = array.reshape(-1)
    if array.dtype.kind in "biufc":
        return pack(stored_numbers(array))
    if array.dtype.kind not in "SUTO":
        raise EncodeError(f"{array.dtype} has no stored form. Convert it to numbers or text.")
    return _pack_items(array.tolist()) if len(array) else (BYTES, b"")


def _pack_items(items: Any) -> Packed:
    types = set(map(type, items))
    if not types:
        return NOTHING
    if types == {int} and min(items) >= -(2**63) and max(items) < 2**63:
        return pack_ints(items)
    if all(issubclass(each, _TEXTS) for each in types):
        return pack_bytes(map(bytes_from, items))
    if all(issubclass(each, _NUMBERS) for each in types):
        is_whole = all(issubclass(each, _INTEGERS) for each in types)
        return pack(numbers_from(list(items), np.dtype(np.int64 if is_whole else np.float32)))
    if any(issubclass(each, list | tuple | np.ndarray) for each in types):
        raise EncodeError(
            "nested lists would lose their shape. Give a schema with FixedLen(element, shape), "
            "VarLen(element, shape) or Steps(VarLen(element))."
        )
    for item in items:
        if not isinstance(item, _TEXTS + _NUMBERS):
            raise EncodeError(f"in a list, {_no_form_for(item)}")
    raise EncodeError("the list mixes text and numbers, and a feature has one kind")


def _no_form_for(value: Any) -> str:
    if type(value).__module__.startswith("PIL."):
        remedy = "Give a schema with Image()."
    elif isinstance(value, dict):
        remedy = 'Flatten it into keys such as "outer/inner".'
    elif isinstance(value, complex | np.complexfloating):
        remedy = 'Give a schema with Raw("complex128") or Tensor().'
    else:
        remedy = "Convert it to numbers, text or bytes."
    name = "None" if value is None else f"a {type(value).__name__}"
    return f"{name} has no stored form. {remedy}"
