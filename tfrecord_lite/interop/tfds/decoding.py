"""Arranging a record's decoded features as the nested dict that `features.json` describes."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.images.headers import image_header, png_transparency
from tfrecord_lite.features.images.pixels import decode_image
from tfrecord_lite.features.numbers import first_out_of_range
from tfrecord_lite.features.ragged import row_bounds
from tfrecord_lite.features.specs import MAX_TENSOR_BYTES
from tfrecord_lite.features.tensors import widen_bfloat16
from tfrecord_lite.features.tfds_json import Leaf, numpy_type
from tfrecord_lite.features.values import (
    BYTES,
    FLOAT,
    INT,
    KIND_DTYPES,
    KIND_NAMES,
    FeatureList,
    Stored,
    kind_of,
    object_array,
)

_ADVICE = "Check that features.json belongs to these records."
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}


def nest_features(features: Mapping[str, Stored], leaves: Sequence[Leaf]) -> dict[str, Any]:
    """`features` is a record as it is read without a schema."""
    example: dict[str, Any] = {}
    first_columns: dict[tuple[str, ...], tuple[str, int]] = {}
    for leaf in leaves:
        try:
            is_group = leaf.category == "empty_group"
            value = {} if is_group else _LeafReader(leaf, features).value()
            if leaf.lengths and not is_group:
                other, rows = first_columns.setdefault(leaf.sequence, (leaf.key, len(value)))
                if rows != len(value):
                    raise DecodeError(f"it has {len(value)} rows, but {other!r} has {rows}")
        except DecodeError as error:
            raise DecodeError(f"{error.problem}. {_ADVICE}", key=leaf.key) from None
        parent = example
        for name in leaf.path[:-1]:
            parent = parent.setdefault(name, {})
        parent[leaf.path[-1]] = value
    return example


class _LeafReader:
    """A leaf's elements are stored end to end. Inner sequences add the lengths of their rows."""

    def __init__(self, leaf: Leaf, features: Mapping[str, Stored]) -> None:
        self._leaf = leaf
        self._features = features

    def value(self) -> Any:
        leaf = self._leaf
        if not leaf.lengths:
            if leaf.is_optional and leaf.values_key not in self._features:
                return None
            elements = self._elements(1)
            is_number = isinstance(elements, np.ndarray) and not leaf.shape
            return elements.item(0) if is_number else elements[0]

        levels = [self._stored(key, INT) for key in leaf.row_length_keys]
        if any((lengths < 0).any() for lengths in levels):
            raise DecodeError("a row has a negative length")
        rows = self._elements(sum(levels[-1].tolist()) if levels else leaf.lengths[0])
        for depth, lengths in enumerate(reversed(levels)):
            if sum(lengths.tolist()) != len(rows):
                raise DecodeError("the lengths of its rows do not add up to its values")
            rows = [rows[start:end] for start, end in row_bounds(offsets_of(lengths))]
            if leaf.category == "video" and not depth:
                rows = [self._stacked(frames) for frames in rows]
        return self._stacked(rows) if leaf.category == "video" and not levels else rows

    def _elements(self, count: int) -> Any:
        """`count` elements, or all for -1: an array if their shape is fixed, otherwise a list."""
        leaf, key = self._leaf, self._leaf.values_key
        if leaf.category == "tensor" and leaf.encoding == "none":
            return self._plain(key, count)
        stored = _shaped(self._stored(key, BYTES), (count,))
        if leaf.category == "encoded_image":
            return stored.tolist()
        if leaf.category != "tensor":
            arrays = [_image(data, leaf.shape[2], leaf.dtype) for data in stored]
        elif leaf.stores_shapes:
            sizes = self._stored(leaf.shapes_key, INT)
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
            dtype = numpy_type(leaf.dtype)
            values = self._stored(key, FLOAT if dtype.kind == "f" else INT)
            if (bad := first_out_of_range(values, dtype)) is not None:
                raise DecodeError(f"the value {bad} does not fit {dtype}")
            values = values.astype(dtype, copy=False)
        elements = _shaped(values, (count, *leaf.shape))
        if leaf.dtype == "string":
            return elements.tolist()
        return [*elements] if -1 in leaf.shape else elements

    def _raw(self, data: bytes, shape: Sequence[int]) -> Array:
        dtype = self._leaf.dtype
        if self._leaf.encoding == "zlib":
            data = _decompressed(data)
        stored = np.dtype("uint16" if dtype == "bfloat16" else dtype).newbyteorder("<")
        if len(data) % stored.itemsize:
            raise DecodeError(f"{len(data):,} bytes is not a multiple of the size of {dtype}")
        values = np.frombuffer(data, stored)
        if dtype == "bfloat16":
            values = widen_bfloat16(values)
        return _shaped(values.astype(numpy_type(dtype)), shape)

    def _stacked(self, arrays: Any) -> Any:
        """One array, or a list if sizes differ: TFDS does not check the sizes of image files."""
        if not len(arrays):
            shape = [max(size, 0) for size in self._leaf.shape]
            return np.empty((0, *shape), numpy_type(self._leaf.dtype))
        return np.asarray(arrays) if len({array.shape for array in arrays}) == 1 else arrays

    def _stored(self, key: str, kind: int) -> Array:
        if key not in self._features:
            raise DecodeError(f"the record has no {key!r}")
        stored = self._features[key]
        if isinstance(stored, FeatureList):
            raise DecodeError("it is a feature list, which TFDS does not write")
        if stored is None or not len(stored):
            return np.empty(0, KIND_DTYPES[kind])
        if kind_of(stored) != kind:
            raise DecodeError(f"it holds {KIND_NAMES[kind_of(stored)]}, not {KIND_NAMES[kind]}")
        return object_array(stored) if isinstance(stored, list) else stored


def stored_channels(data: bytes) -> int:
    """How many channels an encoded image has, once a palette is replaced by its colours."""
    header = image_header(data)
    if header and header.mode not in ("", "P"):
        return header.channels
    return 4 if png_transparency(data) else 3


def _image(data: bytes, channels: int, dtype: str) -> Array:
    """An image as TFDS gives it, with a channel axis. `channels` below 1 keeps the stored ones."""
    if dtype == "float32":
        # Each pixel's four channels are the bytes of one float.
        return decode_image(data, "RGBA").view("<f4").astype(np.float32, copy=False)
    header = image_header(data)
    if channels <= 0:
        channels = stored_channels(data)
    if dtype == "uint16" and header and header.bits == 16:
        pixels = np.atleast_3d(decode_image(data, None)).astype(np.uint16, copy=False)
        return _with_channels(pixels, channels)
    pixels = np.atleast_3d(decode_image(data, _MODES[channels]))
    return pixels.astype(np.uint16) * np.uint16(257) if dtype == "uint16" else pixels


def _with_channels(pixels: Array, channels: int) -> Array:
    """Add or drop alpha, and turn grey into colour. Pillow cannot do this with 16 bits."""
    stored = pixels.shape[2]
    if stored == channels:
        return pixels
    is_colour, has_alpha = stored > 2, stored % 2 == 0
    wants_colour, wants_alpha = channels > 2, channels % 2 == 0
    if is_colour and not wants_colour:
        raise DecodeError("the 16-bit image is in colour, but features.json says that it is grey")
    colour = pixels[..., :-1] if has_alpha else pixels
    if wants_colour and not is_colour:
        colour = colour.repeat(3, axis=2)
    alpha = pixels[..., -1:] if has_alpha else np.full_like(pixels[..., :1], 0xFFFF)
    return np.dstack([colour, alpha]) if wants_alpha else colour.copy()


def _shaped(values: Array, shape: Sequence[int]) -> Array:
    known = math.prod(size for size in shape if size != -1)
    if not len(values) and (not known or -1 in shape):
        shape = [0 if size == -1 else size for size in shape]
    elif list(shape).count(-1) > 1:
        raise DecodeError("it is a sequence of tensors of variable size, and no sizes are stored")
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


def _decompressed(data: bytes) -> bytes:
    decompressor = zlib.decompressobj()
    try:
        result = decompressor.decompress(data, MAX_TENSOR_BYTES + 1)
    except zlib.error as error:
        raise DecodeError(f"it is not zlib data ({error})") from None
    if len(result) > MAX_TENSOR_BYTES:
        raise DecodeError(f"it decompresses to over the limit of {MAX_TENSOR_BYTES:,} bytes")
    if not decompressor.eof:
        raise DecodeError("its zlib data is truncated")
    return result
