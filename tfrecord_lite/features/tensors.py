"""Arrays to and from TensorProto bytes, as `tf.io.serialize_tensor` and `parse_tensor` do it."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError as ProtobufError

from tfrecord_lite._arrays import Array
from tfrecord_lite.errors import DecodeError, EncodeError
from tfrecord_lite.features.values import object_array
from tfrecord_lite.protos.tensor_pb2 import TensorProto

_STRING, _BFLOAT16 = 7, 14
# TensorFlow's number for each type, with the NumPy type and the list that may hold the values.
# Quantised types come last, so that writing picks the plain ones.
_TYPES = {
    1: ("float32", "float_val"),
    2: ("float64", "double_val"),
    3: ("int32", "int_val"),
    4: ("uint8", "int_val"),
    5: ("int16", "int_val"),
    6: ("int8", "int_val"),
    _STRING: ("object", "string_val"),
    8: ("complex64", "scomplex_val"),
    9: ("int64", "int64_val"),
    10: ("bool", "bool_val"),
    17: ("uint16", "int_val"),
    18: ("complex128", "dcomplex_val"),
    19: ("float16", "half_val"),
    22: ("uint32", "uint32_val"),
    23: ("uint64", "uint64_val"),
    _BFLOAT16: ("float32", "half_val"),
    11: ("int8", "int_val"),
    12: ("uint8", "int_val"),
    13: ("int32", "int_val"),
    15: ("int16", "int_val"),
    16: ("uint16", "int_val"),
}
_MAX_DIMENSIONS = 32


def tensor_header(data: bytes) -> tuple[TensorProto, np.dtype[Any], tuple[int, ...]]:
    """The parsed message, with the type and shape of the array that it holds."""
    try:
        message = TensorProto.FromString(data)
    except (ProtobufError, RecursionError, UnicodeDecodeError):
        raise DecodeError("the bytes are not a TensorProto") from None
    if message.dtype not in _TYPES:
        if 0 < message.dtype < 64:
            raise DecodeError(f"NumPy has no match for TensorFlow's type number {message.dtype}")
        raise DecodeError("the bytes are not a TensorProto")
    shape = tuple(dimension.size for dimension in message.tensor_shape.dim)
    if message.tensor_shape.unknown_rank or min(shape, default=0) < 0:
        raise DecodeError("the tensor's shape is not fully known")
    if len(shape) > _MAX_DIMENSIONS:
        raise DecodeError(f"the tensor has {len(shape)} dimensions; the limit is {_MAX_DIMENSIONS}")
    return message, np.dtype(_TYPES[message.dtype][0]), shape


def tensor_type_name(message: TensorProto) -> str:
    """The stored type, which for bfloat16 is not the type that is read."""
    return {_BFLOAT16: "bfloat16", _STRING: "string"}.get(message.dtype, _TYPES[message.dtype][0])


def is_tensor(data: bytes) -> bool:
    """Whether `data` is a TensorProto of a type that NumPy has."""
    # TensorFlow writes the type first, and then the shape.
    if data[:1] != b"\x08" or data[2:3] != b"\x12":
        return False
    try:
        tensor_header(data)
    except DecodeError:
        return False
    return True


def decode_tensor(data: bytes, dtype: np.dtype[Any] | None, max_bytes: int) -> Array:
    """bfloat16 comes back as float32, and strings as an object array of bytes."""
    message, stored, shape = tensor_header(data)
    if dtype is not None and dtype != stored:
        raise DecodeError(
            f"the tensor holds {stored}, but the schema asks for {dtype}. "
            f"Use Tensor({stored.name!r}), or Tensor() for any type"
        )
    count = math.prod(shape)
    # Even an empty array needs the product of its other dimensions to be addressable.
    if count * stored.itemsize > max_bytes or math.prod(filter(None, shape)) >= 2**58:
        raise DecodeError(
            f"a {stored} tensor of shape {shape} is over max_bytes={max_bytes:,}. "
            "Raise Tensor(max_bytes=...) if that size is expected"
        )
    content = message.tensor_content
    if not content:
        values = _from_list(message, stored, count)
    elif message.dtype == _STRING:
        values = _split_strings(content, count)
    else:
        values = _from_content(content, message.dtype, stored, count)
    return values.reshape(shape)


def _from_content(content: bytes, number: int, dtype: np.dtype[Any], count: int) -> Array:
    stored = np.dtype("<u2") if number == _BFLOAT16 else dtype.newbyteorder("<")
    if len(content) != count * stored.itemsize:
        raise DecodeError(
            f"the tensor holds {len(content):,} bytes, but its shape and type take "
            f"{count * stored.itemsize:,}"
        )
    if dtype.kind == "b" and content.strip(b"\0\1"):
        raise DecodeError("the bool tensor holds a byte that is neither 0 nor 1")
    values = np.frombuffer(content, stored)
    return widen_bfloat16(values) if number == _BFLOAT16 else values.astype(dtype)


def _from_list(message: TensorProto, dtype: np.dtype[Any], count: int) -> Array:
    field = _TYPES[message.dtype][1]
    listed = list(getattr(message, field))
    if field == "half_val":
        bits = np.array(listed, np.int64).astype(np.uint16)
        given = widen_bfloat16(bits) if message.dtype == _BFLOAT16 else bits.view(np.float16)
    elif dtype.kind == "c":
        given = np.array(listed[: len(listed) // 2 * 2], np.float64).view(np.complex128)
    elif field == "string_val":
        given = object_array(listed)
    else:
        given = np.array(listed, np.int64 if field == "int_val" else dtype)
    given = given[:count].astype(dtype)
    # A short list repeats its last value.
    values = np.empty(count, dtype)
    values.fill(given[-1] if len(given) else b"" if field == "string_val" else 0)
    values[: len(given)] = given
    return values


def widen_bfloat16(bits: Array) -> Array:
    """bfloat16 values, given as their uint16 bits, as float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def _split_strings(content: bytes, count: int) -> Array:
    """All the lengths come first, as varints, then all the data."""
    lengths: list[int] = []
    position = length = shift = 0
    while len(lengths) < count and position < len(content) and shift < 35:
        byte = content[position]
        position, length, shift = position + 1, length | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            lengths.append(length)
            length = shift = 0
    if len(lengths) < count or position + sum(lengths) != len(content):
        raise DecodeError("the string tensor's lengths do not match its content")
    ends = np.cumsum([position, *lengths]).tolist()
    return object_array([content[start:end] for start, end in itertools.pairwise(ends)])


def encode_tensor(array: Array) -> bytes:
    """`array` holds numbers, or is an object array of bytes."""
    number = next((n for n, (name, _) in _TYPES.items() if name == array.dtype.name), None)
    if number is None:
        raise EncodeError(f"a TensorProto cannot hold {array.dtype}")
    message = TensorProto(dtype=number)
    message.tensor_shape.SetInParent()
    for size in array.shape:
        message.tensor_shape.dim.add(size=size)
    if number == _STRING:
        message.string_val.extend(array.ravel().tolist())
    else:
        message.tensor_content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return message.SerializeToString()
