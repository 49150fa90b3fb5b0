"""Values as packed features: a kind, and the bytes of its list of values.

Numbers must fit int64 or float32, as `numbers_from` decides. Floats may round but not overflow,
and without a spec a large one must not change.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array, offsets_of, padded
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.encoding.nulls import NULL_IN_LIST, as_array, is_null
from tfrecord_lite.features.encoding.wire import (
    MAX_SHORT_VARINT,
    encode_short_varints,
    encode_varint,
    encode_varints,
    repeated_field,
    value_header,
)
from tfrecord_lite.features.numbers import (
    MAX_EXACT_FLOAT32,
    exact_array,
    numbers_from,
    refuse_large_floats,
)
from tfrecord_lite.features.ragged import row_bounds
from tfrecord_lite.features.schema import bytes_from
from tfrecord_lite.features.values import BYTES, FLOAT, INT, NO_KIND, BytesList, Stored
from tfrecord_lite.framing.blocks import Payloads
from tfrecord_lite.protos.example_pb2 import Int64List

# A feature's kind, with its packed numbers or its delimited bytes values.
Packed: TypeAlias = tuple[int, bytes]
KINDLESS: Packed = (NO_KIND, b"")

# Python packs the tiniest arrays of integers fastest, protobuf the short ones, and NumPy the rest.
_MAX_TINY_ARRAY = 8
_MAX_SHORT_ARRAY = 128
_FLOAT32 = struct.Struct("<f")
_FLOAT32_DTYPE, _INT64_DTYPE = np.dtype("<f4"), np.dtype(np.int64)
# The last bytes of the little-endian float32 values below 2**23, of either sign.
_SMALL_EXPONENTS = bytes(byte for byte in range(256) if byte & 0x7F < 0x4B)
_TEXTS = (bytes, str, bytearray, memoryview, os.PathLike)
_INTEGERS = (int, np.integer, np.bool_)
_NUMBERS = (*_INTEGERS, float, np.floating)


class PackedColumn(NamedTuple):
    """A feature of one kind for each row.

    The rows marked in `nulls` have an empty body. They are stored as `null_as`: a feature without
    a kind, or None to leave the key out.
    """

    kind: int
    bodies: Payloads | list[bytes]
    nulls: Array | None = None
    null_as: Packed | None = None

    def rows(self) -> list[Packed | None]:
        bodies = self.bodies if isinstance(self.bodies, list) else self.bodies.tolist()
        rows: list[Packed | None] = [(self.kind, body) for body in bodies]
        if self.nulls is not None:
            for row in np.flatnonzero(self.nulls).tolist():
                rows[row] = self.null_as
        return rows


class SparseColumn(NamedTuple):
    """Features for a few of `size` rows, by row. The key is left out of the others."""

    size: int
    kind: int
    bodies: dict[int, bytes]

    def rows(self) -> list[Packed | None]:
        rows: list[Packed | None] = [None] * self.size
        for row, body in self.bodies.items():
            rows[row] = self.kind, body
        return rows


def pack_sparse_column(values: Array, offsets: Array, is_present: Array) -> SparseColumn:
    """Like `pack_column`, without any work for the absent rows, which must have no values."""
    rows = np.flatnonzero(is_present)
    kind, bodies, *_ = pack_column(values, offsets[np.append(rows, -1)])
    return SparseColumn(len(is_present), kind, dict(zip(rows.tolist(), bodies, strict=True)))


def pack_column(values: Array, offsets: Array) -> PackedColumn:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`. The values are int64, float32 or bytes."""
    if values.dtype == object:
        items = [value_header(len(value)) + value for value in values.tolist()]
        bodies = [b"".join(items[start:end]) for start, end in row_bounds(offsets)]
        return PackedColumn(BYTES, bodies)
    if values.dtype.kind == "f":
        kind, packed, bounds = FLOAT, values.astype("<f4", copy=False).tobytes(), offsets * 4
    else:
        encoded, sizes = encode_varints(values)
        kind, packed, bounds = INT, encoded.tobytes(), offsets_of(sizes).take(offsets)
    return PackedColumn(kind, Payloads(padded([packed]), bounds[:-1], bounds[1:]))


def pack_stored(stored: Stored) -> Packed:
    """Pack values that already have a stored type."""
    if stored is None:
        return KINDLESS
    if isinstance(stored, list):
        return BYTES, repeated_field(stored)
    if stored.dtype.kind == "f":
        return FLOAT, stored.astype("<f4", copy=False).tobytes()
    return _pack_int64_array(stored)


def _pack_int64_array(stored: Array) -> Packed:
    if len(stored) <= _MAX_TINY_ARRAY:
        return INT, b"".join(map(encode_varint, stored.tolist()))
    if len(stored) > 24:
        unsigned = stored.view(np.uint64)
        # `argmax` has a far lower fixed cost than `max`.
        largest = unsigned.item(unsigned.argmax())
        if largest < 0x80:
            return INT, stored.astype(np.uint8).tobytes()
        if len(stored) > _MAX_SHORT_ARRAY and largest <= MAX_SHORT_VARINT:
            return INT, encode_short_varints(stored, largest)
    return _pack_int64(stored.tolist())


def pack_bytes(values: Iterable[bytes]) -> Packed:
    return BYTES, repeated_field([*values])


def pack_integers(values: Sequence[int]) -> Packed:
    """Pack Python integers, which must fit int64."""
    try:
        return _pack_int64(values)
    except ValueError:
        return pack_stored(numbers_from(list(values), np.dtype(np.int64)))


def pack_floats(values: Sequence[float]) -> Packed:
    """Pack Python numbers, which must fit float32."""
    try:
        return FLOAT, struct.pack(f"<{len(values)}f", *values)
    except (OverflowError, struct.error):
        return pack_stored(numbers_from(list(values), np.dtype(np.float32)))


def stored_numbers(array: Array) -> Array:
    """Numbers that no spec describes: floats as float32, and others as int64."""
    refuse_large_floats(array)
    return numbers_from(array, np.dtype(np.float32 if array.dtype.kind in "fc" else np.int64))


def pack_inferred(value: Any) -> Packed:
    """Pack a value that no schema describes. A null is a feature without a kind."""
    # The commonest values come first, and need no conversion.
    exact = type(value)
    if exact is int and -(2**63) <= value < 2**63:
        return INT, encode_varint(value)
    if exact is float and -MAX_EXACT_FLOAT32 < value < MAX_EXACT_FLOAT32:
        return FLOAT, _FLOAT32.pack(value)
    if exact is bytes:
        return BYTES, value_header(len(value)) + value
    if exact is np.ndarray and value.ndim == 1:
        if value.dtype == _FLOAT32_DTYPE:
            return FLOAT, value.tobytes()
        if value.dtype == _INT64_DTYPE:
            return _pack_int64_array(value)
    if exact is list:
        return _pack_items(value)
    if exact is str:
        return pack_inferred(_utf8([value])[0])
    if value is None:
        return KINDLESS
    if isinstance(value, _TEXTS):
        return pack_bytes([bytes_from(value)])
    if isinstance(value, BytesList):
        are_bytes = set(map(type, value)) == {bytes}
        return pack_bytes(value if are_bytes else map(bytes_from, value))
    if isinstance(value, list | tuple | range):
        return _pack_items(value)
    if isinstance(value, _NUMBERS):
        return _pack_items([value])
    if is_null(value):
        return KINDLESS
    if hasattr(value, "__array__"):
        return _pack_array(value if exact is np.ndarray else as_array(value))
    raise EncodeError(_unsupported(value))


def _pack_int64(values: Sequence[int]) -> Packed:
    """Raises `ValueError` for a value that does not fit."""
    if len(values) == 1 and -(2**63) <= values[0] < 2**63:
        return INT, encode_varint(values[0])
    if not values:
        return INT, b""
    # protobuf is faster for longer lists. Its result starts with a tag and a varint length.
    field = Int64List(value=values).SerializeToString()
    start = 2
    while field[start - 1] >= 0x80:
        start += 1
    return INT, field[start:]


def _utf8(texts: Sequence[str]) -> list[bytes]:
    try:
        return [*map(str.encode, texts)]
    except UnicodeError:
        return [*map(bytes_from, texts)]  # This raises the error with advice.


def _pack_array(array: Array) -> Packed:
    if array.ndim > 1:
        elements = {"f": "float", "U": "str", "S": "bytes", "O": "bytes"}
        element = elements.get(array.dtype.kind, "int")
        raise EncodeError(
            f"an array of shape {array.shape} would lose its shape. Give a schema with "
            f"FixedLen({element}, {array.shape}), Raw({array.dtype.name!r}, {array.shape}), "
            "Tensor() or Image()."
        )
    if hasattr(array, "mask") and np.ma.is_masked(array):
        if array.ndim:
            raise EncodeError(NULL_IN_LIST)
        return KINDLESS
    array = array.reshape(-1)
    if array.dtype.kind in "biufc":
        return pack_stored(stored_numbers(array))
    if array.dtype.kind not in "SUTO":
        raise EncodeError(f"{array.dtype} cannot be stored. Convert it to numbers or text.")
    return _pack_items(array.tolist()) if len(array) else (BYTES, b"")


def _pack_items(items: Any) -> Packed:
    types = set(map(type, items))
    if not types:
        return KINDLESS
    if len(types) == 1:
        if int in types:
            return pack_integers(items)
        if float in types:
            packed = pack_floats(items)
            if packed[1][3::4].translate(None, _SMALL_EXPONENTS):
                refuse_large_floats(np.array(items))
            return packed
        if bytes in types:
            return BYTES, repeated_field(items)
        if str in types:
            return BYTES, repeated_field(_utf8(items))
    if all(issubclass(each, _TEXTS) for each in types):
        return pack_bytes(map(bytes_from, items))
    if all(issubclass(each, _NUMBERS) for each in types):
        are_integers = [issubclass(each, _INTEGERS) for each in types]
        stored = numbers_from(list(items), np.dtype(np.int64 if all(are_integers) else np.float32))
        if not all(are_integers):
            refuse_large_floats(exact_array(list(items)))
        return pack_stored(stored)
    if any(issubclass(each, list | tuple | np.ndarray) for each in types):
        raise EncodeError(
            "nested lists would lose their shape. Give a schema with FixedLen(element, shape), "
            "VarLen(element, shape) or Steps(VarLen(element))."
        )
    for item in items:
        if is_null(item):
            raise EncodeError(NULL_IN_LIST)
        if not isinstance(item, _TEXTS + _NUMBERS):
            raise EncodeError(f"in a list, {_unsupported(item)}")
    raise EncodeError("the list mixes text and numbers, and a feature has one kind")


def _unsupported(value: Any) -> str:
    if type(value).__module__.startswith("PIL."):
        remedy = "Give a schema with Image()."
    elif isinstance(value, dict):
        remedy = 'Flatten it into keys such as "outer/inner".'
    elif isinstance(value, complex | np.complexfloating):
        remedy = 'Give a schema with Raw("complex128") or Tensor().'
    else:
        remedy = "Convert it to numbers, text or bytes."
    return f"a {type(value).__name__} cannot be stored. {remedy}"
