"""One Example as the nested dict that its leaves describe."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.messages import parse_example, stored_value
from tfrecord_lite.features.ragged import row_bounds
from tfrecord_lite.features.schema import first_out_of_range
from tfrecord_lite.features.specs import MAX_TENSOR_BYTES
from tfrecord_lite.features.values import (
    BYTES,
    FLOAT,
    INT,
    KIND_DTYPES,
    KIND_NAMES,
    kind_of,
    object_array,
)
from tfrecord_lite.interop.tfds.description import Leaf
from tfrecord_lite.interop.tfds.pictures import decode_picture

_MISMATCH = "Check that features.json belongs to these records."


def decode_example(payload: bytes, leaves: Sequence[Leaf]) -> dict[str, Any]:
    features = parse_example(payload).context.feature
    example: dict[str, Any] = {}
    first_columns: dict[tuple[str, ...], tuple[str, int]] = {}
    for leaf in leaves:
        try:
            value = _Reader(leaf, features).value()
            if leaf.lengths:
                other, rows = first_columns.setdefault(leaf.sequence, (leaf.key, len(value)))
                if rows != len(value):
                    raise DecodeError(f"it has {len(value)} rows, but {other!r} has {rows}")
        except DecodeError as error:
            raise DecodeError(f"{error}. {_MISMATCH}", key=leaf.key) from None
        parent = example
        for name in leaf.path[:-1]:
            parent = parent.setdefault(name, {})
        parent[leaf.path[-1]] = value
    return example


class _Reader:
    """A leaf's elements are stored end to end. Inner sequences add the lengths of their rows."""

    def __init__(self, leaf: Leaf, features: Any) -> None:
        self._leaf, self._features = leaf, features
        self._has_own_shapes = leaf.encoding != "none" and leaf.shape.count(-1) > 1
        self._key = f"{leaf.key}/value" if self._has_own_shapes else leaf.key
        self._flat = "/ragged_flat_values" if len(leaf.lengths) > 1 else ""

    def value(self) -> Any:
        leaf = self._leaf
        if not leaf.lengths:
            if leaf.is_optional and self._key not in self._features:
                return None
            elements = self._elements(1)
            is_number = isinstance(elements, np.ndarray) and not leaf.shape
            return elements.item(0) if is_number else elements[0]

        names = [f"{self._key}/ragged_row_lengths_{n}" for n in range(len(leaf.lengths) - 1)]
        levels = [self._stored(name, INT) for name in names]
        if any((lengths < 0).any() for lengths in levels):
            raise DecodeError("a row has a negative length")
        rows = self._elements(sum(levels[-1].tolist()) if levels else leaf.lengths[0])
        for depth, lengths in enumerate(reversed(levels)):
            if sum(lengths.tolist()) != len(rows):
                raise DecodeError("the lengths of its rows do not add up to its values")
            rows = [rows[start:end] for start, end in row_bounds(offsets_of(lengths))]
            if leaf.sort == "video" and not depth:
                rows = [self._stacked(frames) for frames in rows]
        return self._stacked(rows) if leaf.sort == "video" and not levels else rows

    def _elements(self, count: int) -> Any:
        """`count` elements, or for -1 all: an array if their shape is fixed, and else a list."""
        leaf, key = self._leaf, self._key + self._flat
        if leaf.sort == "tensor" and leaf.encoding == "none":
            return self._plain(key, count)
        stored = _shaped(self._stored(key, BYTES), (count,))
        if leaf.sort != "tensor":
            arrays = [decode_picture(data, leaf.shape[2], leaf.dtype) for data in stored]
        elif self._has_own_shapes:
            sizes = self._stored(f"{leaf.key}/shape{self._flat}", INT)
            shapes = _shaped(sizes, (len(stored), len(leaf.shape))).tolist()
            arrays = [*map(self._raw, stored, shapes)]
        else:
            arrays = [self._raw(data, leaf.shape) for data in stored]
        return self._stacked(arrays) if -1 not in leaf.shape else arrays

    def _plain(self, key: str, count: int) -> Any:
        leaf = self._leaf
        if leaf.dtype == "string":
            values = object_array([*map(_text, self._stored(key, BYTES))])
        elif leaf.dtype == "uint64":
            values = self._stored(key, INT).view(np.uint64)
        else:
            dtype = _numpy_type(leaf.dtype)
            values = self._stored(key, FLOAT if dtype.kind == "f" else INT)
            if (misfit := first_out_of_range(values, dtype)) is not None:
                raise DecodeError(f"the value {misfit} does not fit {dtype}")
            values = values.astype(dtype, copy=False)
        elements = _shaped(values, (count, *leaf.shape))
        if leaf.dtype == "string":
            return elements.tolist()
        return [*elements] if -1 in leaf.shape else elements

    def _raw(self, data: bytes, shape: Sequence[int]) -> Array:
        dtype = self._leaf.dtype
        if self._leaf.encoding == "zlib":
            data = _inflated(data)
        stored = np.dtype("uint16" if dtype == "bfloat16" else dtype).newbyteorder("<")
        if len(data) % stored.itemsize:
            raise DecodeError(f"{len(data):,} bytes are no whole number of {dtype} values")
        values = np.frombuffer(data, stored)
        if dtype == "bfloat16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return _shaped(values.astype(_numpy_type(dtype)), shape)

    def _stacked(self, arrays: Any) -> Any:
        """TFDS does not hold picture files to their declared size, so they may not stack."""
        if not len(arrays):
            shape = [max(size, 0) for size in self._leaf.shape]
            return np.empty((0, *shape), _numpy_type(self._leaf.dtype))
        return np.asarray(arrays) if len({array.shape for array in arrays}) == 1 else arrays

    def _stored(self, key: str, kind: int) -> Array:
        if key not in self._features:
            raise DecodeError(f"the record has no {key!r}")
        stored = stored_value(self._features[key])
        if stored is None or not len(stored):
            return np.empty(0, KIND_DTYPES[kind])
        if kind_of(stored) != kind:
            raise DecodeError(f"it holds {KIND_NAMES[kind_of(stored)]}, not {KIND_NAMES[kind]}")
        return object_array(stored) if isinstance(stored, list) else stored


def _numpy_type(dtype: str) -> np.dtype[Any]:
    return np.dtype("float32" if dtype == "bfloat16" else dtype)


def _shaped(values: Array, shape: Sequence[int]) -> Array:
    known = math.prod(size for size in shape if size != -1)
    if not len(values) and (not known or -1 in shape):
        shape = [0 if size == -1 else size for size in shape]
    elif list(shape).count(-1) > 1:
        raise DecodeError("it is a sequence of tensors of open size, and no sizes are stored")
    try:
        return values.reshape(shape)
    except ValueError:
        raise DecodeError(f"{len(values):,} values do not fit the shape {tuple(shape)}") from None


def _text(data: bytes) -> str | bytes:
    """TFDS has one type for text and for binary data."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _inflated(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    try:
        inflated = inflater.decompress(data, MAX_TENSOR_BYTES + 1)
    except zlib.error as error:
        raise DecodeError(f"it is not zlib data ({error})") from None
    if len(inflated) > MAX_TENSOR_BYTES:
        raise DecodeError(f"it inflates to over {MAX_TENSOR_BYTES:,} bytes, the most for a tensor")
    if not inflater.eof:
        raise DecodeError("its zlib data is cut short")
    return inflated
