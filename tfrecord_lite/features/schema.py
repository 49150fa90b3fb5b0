"""What a schema does: the behaviour behind each class in `specs`.

An `Element` converts single values from their stored form and back. A `Field` is one entry of a
schema: a key, an element, and how many of that element each record or step holds.
"""

from __future__ import annotations

import enum
import math
import os
import types
import typing
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._threads import thread_map
from tfrecord_lite.errors import DecodeError, EncodeError
from tfrecord_lite.features import advice, specs
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.images.pixels import (
    decode_image,
    decode_resized,
    decoding_threads,
    encode_image,
)
from tfrecord_lite.features.images.placement import place
from tfrecord_lite.features.numbers import (
    are_integers,
    exact_array,
    first_out_of_range,
    integer_array,
    numbers_from,
)
from tfrecord_lite.features.tensors import decode_tensor, encode_tensor, is_tensor
from tfrecord_lite.features.text import utf32_text
from tfrecord_lite.features.values import BYTES, FLOAT, INT, KIND_DTYPES, BytesList, object_array

_PYTHON_NUMBERS = {int: np.int64, float: np.float32, bool: np.bool_}


class Element:
    """Converts single values. This base class is the `bytes` element.

    Attributes:
        kind: The kind of feature that stores it.
        is_open: Whether each value is an array with a shape of its own.
        is_heavy: Whether a value may be far larger than its stored bytes.
        decodes_ahead: Whether batches of it are decoded on the threads that read ahead.
        dimension_keys: The keys that a `Raw` shape takes its sizes from.
    """

    kind = BYTES
    is_open = False
    is_heavy = False
    decodes_ahead = False
    dimension_keys: tuple[str, ...] = ()

    def decode(self, values: Array, dimensions: Mapping[str, Array]) -> Array:
        """An array with one row per stored value. `dimensions` has the sizes per value."""
        return values

    def encode(self, value: Any, dimensions: dict[str, int]) -> bytes:
        """The stored form of one value. Sizes for the dimension keys go into `dimensions`."""
        return bytes_from(value)


class Number(Element):
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.kind = FLOAT if dtype.kind == "f" else INT

    def decode(self, values: Array, dimensions: Mapping[str, Array]) -> Array:
        if (bad := first_out_of_range(values, self.dtype)) is not None:
            wider = "float" if self.kind == FLOAT else "int"
            raise DecodeError(f"the value {bad} does not fit {self.dtype}. Use {wider}.")
        return values.astype(self.dtype, copy=False)

    def store(self, value: Any) -> Array:
        """A number, list or array in the type that is stored, with its shape kept."""
        return numbers_from(numbers_from(value, self.dtype), np.dtype(KIND_DTYPES[self.kind]))


class Text(Element):
    def __init__(self, encoding: str) -> None:
        self._encoding = encoding

    def decode(self, values: Array, dimensions: Mapping[str, Array]) -> Array:
        encoding, stored = self._encoding, values.tolist()
        try:
            texts = [value.decode(encoding) for value in stored]
        except UnicodeError as error:
            value = getattr(error, "object", b"")
            raise _error_with_advice(f"{value[:16]!r} is not {encoding} text", value) from None
        if encoding.startswith("utf-32"):
            texts = [text.rstrip("\0") for text in texts]
        elif encoding == "utf-8" and "\0" in "".join(texts):
            for value in filter(utf32_text, stored):
                raise _error_with_advice(f"{value[:16]!r} is a NumPy string, not UTF-8", value)
        return object_array(texts)

    def encode(self, value: Any, dimensions: dict[str, int]) -> bytes:
        if was_bytes := isinstance(value, bytes):
            try:
                value = value.decode(self._encoding)
            except UnicodeError:
                raise EncodeError(f"the bytes are not {self._encoding} text. Use bytes.") from None
        data = bytes_from(value, self._encoding)
        is_padded = self._encoding.startswith("utf-32") and data.endswith(bytes(4))
        if (is_padded and not was_bytes) or (self._encoding == "utf-8" and utf32_text(data)):
            raise EncodeError("its NULs would be read as those of a NumPy string. Use bytes.")
        return data


class Raw(Element):
    def __init__(self, spec: specs.Raw) -> None:
        self.spec = spec
        self._native = spec.dtype.newbyteorder("=")
        self._stored = spec.dtype if spec.dtype.byteorder == ">" else spec.dtype.newbyteorder("<")
        self.dimension_keys = tuple(size for size in spec.shape if isinstance(size, str))
        self.is_open = bool(self.dimension_keys) or -1 in spec.shape

    def decode(self, values: Array, dimensions: Mapping[str, Array]) -> Array:
        stored = values.tolist()
        if self.is_open:
            shapes = [
                [int(dimensions[s][row]) if isinstance(s, str) else s for s in self.spec.shape]
                for row in range(len(stored))
            ]
            return object_array(list(map(self._array, stored, shapes)))
        shape: list[Any] = list(self.spec.shape)
        for value in {len(value): value for value in stored}.values():
            self._check_size(value, shape)
        return self._view(bytearray().join(stored)).reshape(len(stored), *shape)

    def _array(self, value: bytes, shape: list[int]) -> Array:
        self._check_size(value, shape)
        try:
            return self._view(bytearray(value)).reshape(shape)
        except ValueError:
            raise DecodeError(f"no array can have the shape {tuple(shape)}") from None

    def _view(self, buffer: bytearray) -> Array:
        if self._native.kind == "b" and buffer.strip(b"\0\1"):
            raise DecodeError('a byte is neither 0 nor 1, so it is not a bool. Use Raw("uint8").')
        return np.frombuffer(buffer, self._stored).astype(self._native, copy=False)

    def _check_size(self, value: bytes, shape: list[int]) -> None:
        count = math.prod(size for size in shape if size != -1)
        needed = count * self._stored.itemsize
        if (needed and len(value) % needed == 0) if -1 in shape else len(value) == needed:
            return
        multiple = "a multiple of " if -1 in shape else ""
        problem = (
            f"the value has {len(value):,} bytes, but {self._native} of shape {tuple(shape)} "
            f"takes {multiple}{needed:,}"
        )
        if advice.spec_for_bytes(value) in ("Image()", "Tensor()"):
            raise _error_with_advice(problem, value)
        remedy = 'Check the type and shape; Raw("uint8") reads any bytes.'
        if needed and value and len(value) % count == 0:
            remedy = f"That is {len(value) // count} bytes per element: check type and channels."
        raise DecodeError(f"{problem}. {remedy}")

    def encode(self, value: Any, dimensions: dict[str, int]) -> bytes:
        wanted = self.spec.shape
        if isinstance(value, bytes | bytearray | memoryview) and not self.dimension_keys:
            try:
                self.decode(object_array([bytes(value)]), {})
            except DecodeError as error:
                raise EncodeError(str(error)) from None
            return bytes(value)
        array = numbers_from(value, self._native)
        pairs = list(zip(wanted, array.shape, strict=False))
        fits = all(isinstance(size, str) or size in (-1, actual) for size, actual in pairs)
        if array.ndim != len(wanted) or not fits:
            raise EncodeError(
                f"the array has shape {array.shape}, but the schema asks for {wanted}. "
                f"Reshape it, or use Raw({self._native.name!r}, {array.shape})."
            )
        for size, actual in pairs:
            if isinstance(size, str) and dimensions.setdefault(size, actual) != actual:
                raise EncodeError(
                    f"the array of shape {array.shape} makes {size!r} {actual}, "
                    f"but it is {dimensions[size]} elsewhere in the record"
                )
        return array.astype(self._stored, copy=False).tobytes()


class Image(Element):
    is_heavy = True

    def __init__(self, spec: specs.Image) -> None:
        self.spec = spec
        self.is_open = spec.size is None
        self.decodes_ahead = not self.is_open

    def decode(self, values: Array, dimensions: Mapping[str, Array]) -> Array:
        encoded, spec = values.tolist(), self.spec
        try:
            if spec.size and spec.mode:
                size = spec.size[::-1]
                return decode_resized(
                    encoded,
                    size,
                    lambda _, old: place(old, size, spec.fit),
                    spec.mode,
                    spec.resample,
                    spec.max_bytes,
                )
            decode = partial(decode_image, mode=spec.mode, max_bytes=spec.max_bytes)
            return object_array([*thread_map(decode, encoded, threads=decoding_threads(encoded))])
        except DecodeError as error:
            other = next((value for value in encoded if not image_header(value)), None)
            if other is None:
                raise DecodeError(f"{error}. Use bytes to read it undecoded.") from None
            raise _error_with_advice(f"the {len(other):,} bytes are not an image", other) from None

    def encode(self, value: Any, dimensions: dict[str, int]) -> bytes:
        if not isinstance(value, bytes | bytearray | memoryview):
            return encode_image(value, self.spec.format, self.spec.mode)
        if not image_header(bytes(value)):
            raise EncodeError("the bytes are not an encoded image. Use bytes, or Raw for pixels.")
        return bytes(value)


class Tensor(Element):
    is_open = is_heavy = True

    def __init__(self, spec: specs.Tensor) -> None:
        self.spec = spec

    def decode(self, values: Array, dimensions: Mapping[str, Array]) -> Array:
        return object_array([self._decode_one(value) for value in values.tolist()])

    def _decode_one(self, value: bytes) -> Array:
        try:
            return decode_tensor(value, self.spec.dtype, self.spec.max_bytes)
        except DecodeError as error:
            if is_tensor(value):
                raise DecodeError(f"{error}.") from None
            raise _error_with_advice(str(error), value) from None

    def encode(self, value: Any, dimensions: dict[str, int]) -> bytes:
        dtype = self.spec.dtype
        array = self._inferred(value) if dtype is None else value
        dtype = array.dtype if dtype is None else dtype
        if dtype.kind in "biufc":
            return encode_tensor(numbers_from(array, dtype))
        strings = np.asarray(value, object)
        encoded = object_array([bytes_from(item) for item in strings.flat])
        return encode_tensor(encoded.reshape(strings.shape))

    def _inferred(self, value: Any) -> Array:
        try:
            array = exact_array(value)
        except EncodeError:
            raise
        except ValueError:
            raise EncodeError("its rows differ in length: use VarLen(Tensor())") from None
        is_integers = array.dtype == object and array.size and are_integers(array)
        return integer_array(array) if is_integers else array


def _element_for(spec: Any) -> Element | None:
    """The element that `spec` names, or None if it names none."""
    if spec is bytes:
        return Element()
    if spec is str:
        return Text("utf-8")
    if isinstance(spec, specs.Text):
        return Text(spec.encoding)
    if isinstance(spec, specs.Raw):
        return Raw(spec)
    if isinstance(spec, specs.Image):
        return Image(spec)
    if isinstance(spec, specs.Tensor):
        return Tensor(spec)
    if type(spec) is type:
        spec = _PYTHON_NUMBERS.get(spec, spec)
        spec = np.dtype(spec) if issubclass(spec, np.generic) else None
    return Number(spec) if isinstance(spec, np.dtype) and spec.kind in "biuf" else None


def bytes_from(value: Any, encoding: str = "utf-8") -> bytes:
    """One bytes or text value as bytes."""
    if isinstance(value, np.ndarray) and value.shape == ():
        value = value.item()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return bytes_from(os.fspath(value), encoding)
    if not isinstance(value, str):
        remedy = {list: "VarLen", tuple: "VarLen", np.ndarray: "Raw, Tensor() or VarLen"}
        raise EncodeError(
            f"expected bytes or text, not {type(value).__name__}. "
            f"Convert it, or use {remedy.get(type(value), 'another spec')} in the schema."
        )
    try:
        return value.encode(encoding)
    except UnicodeError as error:
        raise EncodeError(f"the text has no {encoding} form ({error}). Use bytes.") from None


def _error_with_advice(problem: str, value: bytes) -> DecodeError:
    better = advice.spec_for_bytes(value) if value else "bytes"
    return DecodeError(f"{problem}. Use {advice.with_raw_hint(better)}.")


class Arity(enum.Enum):
    ONE = enum.auto()
    ONE_OR_NONE = enum.auto()
    MANY = enum.auto()


class Field:
    """One entry of a schema. For a feature list, it describes each step.

    Attributes:
        name, key: The name in the schema, and the stored key.
        asked, element_source: The spec and its element as Python source, for messages.
        arity: How many groups there are. A group has `size` elements, arranged as `shape`.
        default: The stored values that replace an absent or empty feature.
    """

    def __init__(self, name: str, spec: Any) -> None:
        self.name = self.key = name
        self.asked = specs.source_of(spec)
        self.has_steps = isinstance(spec, specs.Steps)
        if self.has_steps:
            self.key, spec = name if spec.key is None else spec.key, spec.spec

        self.arity, self.shape, element_spec = _split_spec(spec)
        self.size = math.prod(self.shape)
        self.element_source = specs.source_of(element_spec)
        element = _element_for(element_spec)
        if element is None:
            raise TypeError(f"schema[{name!r}]: {_not_a_spec(element_spec, self.asked)}")
        self.element: Element = element
        self.is_number = isinstance(element, Number)
        self.default: Array | None = None
        if isinstance(spec, specs.FixedLen) and spec.default is not None:
            self.default = self._stored_default(spec.default)
        self.is_required = self.arity is Arity.ONE and self.default is None and not self.has_steps

    @property
    def optional_source(self) -> str:
        """The source of a spec like this one that allows a record to have no value."""
        return f"VarLen({self.element_source})" if self.shape else f"{self.element_source} | None"

    def store(self, value: Any, dimensions: dict[str, int]) -> Array | BytesList:
        """One record's value, or one step's, as it is stored."""
        if isinstance(self.element, Number):
            array = self.element.store(value)
            self._check_shape(array.shape)
            return array.reshape(-1)
        items = [value]
        found = []
        for _ in range(len(self.shape) + (self.arity is Arity.MANY)):
            if not all(map(_is_sequence, items)):
                break
            if len({len(item) for item in items}) > 1:
                raise EncodeError(
                    f"its rows differ in length, but the schema asks for {self.asked}"
                )
            found.append(len(items[0]) if items else 0)
            items = [inner for item in items for inner in item]
        self._check_shape(tuple(found))
        return BytesList([self.element.encode(item, dimensions) for item in items])

    def _check_shape(self, found: tuple[int, ...]) -> None:
        """Values may come in the field's shape, or flat."""
        count = math.prod(found)
        if self.arity is Arity.MANY:
            is_shaped = bool(found) and found[1:] == self.shape
            fits = is_shaped or count == 0 or (len(found) == 1 and count % self.size == 0)
        else:
            fits = found == self.shape or found == (self.size,)
        if not fits:
            element = self.element_source
            rows = f"VarLen({element}{f', {found[1:]}' if found[1:] else ''})"
            better = f"FixedLen({element}, {found}) or {rows}" if found else element
            what = f"values of shape {found}" if found else "a single value"
            raise EncodeError(f"got {what}, but the schema asks for {self.asked}. Use {better}.")

    def _stored_default(self, default: Any) -> Array:
        if self.element.dimension_keys:
            raise ValueError(f"schema[{self.name!r}]: a Raw with keys in its shape has no default")
        if np.isscalar(default) and self.shape:
            default = object_array([default] * self.size).reshape(self.shape)
        try:
            stored = self.store(default, {})
        except EncodeError as error:
            raise ValueError(f"schema[{self.name!r}]: the default does not fit: {error}") from None
        return object_array(stored) if isinstance(stored, list) else stored.copy()


def compile_schema(schema: Mapping[str, Any]) -> list[Field]:
    """Check a schema, and make a `Field` of each entry."""
    for name in schema:
        if not isinstance(name, str):
            raise TypeError(f"the keys of a schema are text, not {name!r}")
    return [Field(name, spec) for name, spec in schema.items()]


def _split_spec(spec: Any) -> tuple[Arity, tuple[int, ...], Any]:
    if isinstance(spec, specs.FixedLen):
        return Arity.ONE, spec.shape, spec.element
    if isinstance(spec, specs.VarLen):
        return Arity.MANY, spec.shape, spec.element
    if isinstance(spec, specs.OneOrNone):
        return Arity.ONE_OR_NONE, (), spec.element
    origin, arguments = typing.get_origin(spec), typing.get_args(spec)
    if origin is list and len(arguments) == 1:
        return Arity.MANY, (), arguments[0]
    others = [argument for argument in arguments if argument is not type(None)]
    if origin in (typing.Union, types.UnionType) and len(others) == 1:
        return Arity.ONE_OR_NONE, (), others[0]
    return Arity.ONE, (), spec


def _not_a_spec(element: Any, asked: str) -> str:
    if type(element) is type and issubclass(element, specs.Spec):
        return f"write {element.__name__}(...) with its parentheses"
    if element is list or isinstance(element, list):
        return f"{asked} is not a spec. For any number of values, use list[int] or the like."
    if element is np.ndarray:
        return "an array needs its type and shape: use FixedLen, VarLen, Raw or Tensor()"
    if type(element).__module__.startswith("tensorflow"):
        return (
            "TensorFlow's specs and types are not read: use FixedLen(int), VarLen(float) and so on"
        )
    if isinstance(element, specs.Spec) or typing.get_origin(element):
        return (
            f"{asked} nests two specs that each give a number of values. "
            "For an optional list, use VarLen, which reads an absent feature as empty. "
            "For rows of one length, use VarLen(element, shape). "
            "For rows of any length, use Steps(VarLen(...)), which is a feature list."
        )
    return (
        f"{asked} is not a spec. An element is int, float, bool, bytes, str, a NumPy number type, "
        "Text, Raw, Image or Tensor: the type itself, without quotes."
    )


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
