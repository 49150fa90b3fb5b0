"""What one element of a feature is: its conversion from stored values, and back."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrecord_lite.errors import DecodeError, EncodeError
from tfrecord_lite.features import contents, specs
from tfrecord_lite.features.images import decode_image, encode_image
from tfrecord_lite.features.numbers import first_misfit, numbers_from
from tfrecord_lite.features.tensors import decode_tensor, encode_tensor
from tfrecord_lite.features.values import BYTES, FLOAT, INT, KIND_DTYPES, object_array
from tfrecord_lite.framing.spans import Array

_PYTHON_NUMBERS = {int: np.int64, float: np.float32, bool: np.bool_}
# Below this many encoded bytes a picture, threads mostly wait for the GIL.
_WORTH_THREADS = 4096


class Element:
    """The base class is the `bytes` element."""

    kind = BYTES
    # Open: each value is an array of its own shape. Heavy: it may be far larger than its bytes.
    is_open = False
    is_heavy = False
    dimension_keys: tuple[str, ...] = ()

    def decode(self, values: Array, dimensions: Mapping[str, Array]) -> Array:
        """An array with one row a stored value. `dimensions` has each key's size a value."""
        return values

    def encode(self, value: Any, dimensions: dict[str, int]) -> bytes:
        """The stored form of one value. The sizes that keys stand for go into `dimensions`."""
        return bytes_from(value)


class Number(Element):
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.kind = FLOAT if dtype.kind == "f" else INT

    def decode(self, values: Array, dimensions: Mapping[str, Array]) -> Array:
        if (misfit := first_misfit(values, self.dtype)) is not None:
            wider = "float" if self.kind == FLOAT else "int"
            raise DecodeError(f"the value {misfit} does not fit {self.dtype}. Use {wider}.")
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
            culprit = getattr(error, "object", b"")
            raise _with_better_spec(f"{culprit[:16]!r} is not {encoding} text", culprit) from None
        if encoding.startswith("utf-32"):
            texts = [text.rstrip("\0") for text in texts]
        elif encoding == "utf-8" and stored and len(contents.utf32_text(stored[0]) or "") > 1:
            message = "Text read as UTF-8 looks like a NumPy string: use Text('utf-32-le')."
            warnings.warn(message, stacklevel=2)
        return object_array(texts)

    def encode(self, value: Any, dimensions: dict[str, int]) -> bytes:
        if isinstance(value, bytes):
            try:
                value = value.decode(self._encoding)
            except UnicodeError:
                raise EncodeError(f"the bytes are not {self._encoding} text. Use bytes.") from None
        return bytes_from(value, self._encoding)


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
            raise DecodeError('a byte is neither 0 nor 1, so it is no bool. Use Raw("uint8").')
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
        if contents.spec_for_bytes(value) in ("Image()", "Tensor()"):
            raise _with_better_spec(problem, value)
        remedy = 'Check the type and shape; Raw("uint8") reads any bytes.'
        if needed and value and len(value) % count == 0:
            remedy = f"That is {len(value) // count} bytes an element: check the type and channels."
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
    is_open = is_heavy = True

    def __init__(self, spec: specs.Image) -> None:
        self.spec = spec

    def decode(self, values: Array, dimensions: Mapping[str, Array]) -> Array:
        return object_array(_map_on_threads(self._decode_one, values.tolist()))

    def _decode_one(self, value: bytes) -> Array:
        try:
            return decode_image(value, self.spec.mode, self.spec.max_bytes)
        except DecodeError as error:
            if contents.picture_header(value):
                raise DecodeError(f"{error}. Use bytes to read it undecoded.") from None
            raise _with_better_spec(str(error), value) from None

    def encode(self, value: Any, dimensions: dict[str, int]) -> bytes:
        if not isinstance(value, bytes | bytearray | memoryview):
            return encode_image(value, self.spec.format)
        if not contents.picture_header(bytes(value)):
            raise EncodeError("the bytes are not an encoded picture. Use bytes, or Raw for pixels.")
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
            if contents.is_tensor(value):
                raise DecodeError(f"{error}.") from None
            raise _with_better_spec(str(error), value) from None

    def encode(self, value: Any, dimensions: dict[str, int]) -> bytes:
        dtype = self.spec.dtype
        if dtype is None:
            try:
                dtype = np.asarray(value).dtype
            except ValueError:
                raise EncodeError("its rows differ in length: use VarLen(Tensor())") from None
        if dtype.kind in "biufc":
            return encode_tensor(numbers_from(value, dtype))
        strings = np.asarray(value, object)
        encoded = object_array([bytes_from(item) for item in strings.flat])
        return encode_tensor(encoded.reshape(strings.shape))


def element_for(spec: Any) -> Element | None:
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


def _with_better_spec(problem: str, value: bytes) -> DecodeError:
    better = contents.spec_for_bytes(value) if value else "bytes"
    more = ", or Raw(dtype, shape) if it holds an array" if better == "bytes" else ""
    return DecodeError(f"{problem}. Use {better}{more}.")


def _map_on_threads(function: Callable[[bytes], Array], values: list[bytes]) -> list[Array]:
    threads = min(os.cpu_count() or 1, 8, len(values) // 4)
    if threads < 2 or sum(map(len, values)) < _WORTH_THREADS * len(values):
        return list(map(function, values))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, values))
