"""A nested example as the flat features that TFDS stores: the reverse of `decoding.py`."""

from __future__ import annotations

import reprlib
import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features import advice
from tfrecord_lite.features.encoding.nulls import as_array
from tfrecord_lite.features.encoding.packing import stored_numbers
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.images.pixels import encode_image
from tfrecord_lite.features.numbers import exact_array, first_out_of_range, refuse_large_floats
from tfrecord_lite.features.schema import bytes_from
from tfrecord_lite.features.tfds_json import Leaf, numpy_type, public_shape
from tfrecord_lite.features.values import BytesList, Stored
from tfrecord_lite.interop.tfds.decoding import stored_channels

BINARY_TYPES = (bytes, bytearray, memoryview)
TEXT_TYPES = (str, *BINARY_TYPES)
# The members of a dict of features. None stands for a leaf.
_Names: TypeAlias = dict[str, "_Names | None"]
# For each sequence: the key of its first column, and that column's number of rows.
FirstColumns: TypeAlias = dict[tuple[str, ...], tuple[str, int]]


def is_sequence(value: Any) -> bool:
    """Whether a value has rows, as a list, an array or a generator does."""
    if isinstance(value, (*TEXT_TYPES, Mapping, set, frozenset)):
        return False
    return isinstance(value, Iterable) and getattr(value, "ndim", 1) != 0


def is_pillow_image(value: Any) -> bool:
    return type(value).__module__.startswith("PIL.")


def numeric_array(value: Any) -> Array:
    """A number, or nested lists or an array of numbers, as an array with the same values."""
    try:
        if hasattr(value, "__array__"):
            array = as_array(value)
        elif _are_arrays_of_one_type(value):
            array = np.asarray(value)
        else:
            array = exact_array(value)
        if array.dtype == object:
            array = exact_array(array.tolist())
    except EncodeError:
        raise
    except ValueError:
        raise EncodeError("its rows differ in length. Pad them.") from None
    if hasattr(array, "mask") and np.ma.is_masked(array):
        raise EncodeError("it has missing values. Fill them or drop them.")
    if array.size and array.dtype.kind not in "biufc":
        raise EncodeError(f"expected numbers of up to 64 bits, not {reprlib.repr(value)}.")
    return np.asarray(array)


class ExampleEncoder:
    """Checks examples against the features, and flattens them into what a `Writer` takes."""

    def __init__(
        self,
        leaves: Sequence[Leaf],
        class_names: Mapping[str, list[str]],
        groups: Iterable[tuple[str, ...]] = (),
    ) -> None:
        """`groups` are the paths of dicts that examples may have even if no leaf is in them."""
        self._writers = [_LeafWriter(leaf, class_names.get(leaf.key, [])) for leaf in leaves]
        self._names: _Names = {}
        for path in groups:
            self._group(path)
        keys: set[str] = set()
        for leaf in leaves:
            if leaf.category == "empty_group" and leaf.dataset_axes:
                raise EncodeError(
                    "TFDS cannot read steps that hold an empty dict. Leave it out of the examples. "
                    f"With like=, drop it: features={ {leaf.key: None} }.",
                    key=leaf.key,
                )
            if leaf.category == "empty_group":
                self._group(leaf.path)
            else:
                self._group(leaf.path[:-1])[leaf.path[-1]] = None
            if not keys.isdisjoint(leaf.stored_keys):
                raise EncodeError("two features would have this key. Rename one.", key=leaf.key)
            keys.update(leaf.stored_keys)

    def _group(self, path: tuple[str, ...]) -> Any:
        group: Any = self._names
        for name in path:
            group = group.setdefault(name, {})
        return group

    def flatten(
        self, example: Mapping[str, Any], first_columns: FirstColumns | None = None
    ) -> dict[str, Stored]:
        """The parts of one example share `first_columns`, so that their rows are compared."""
        example = _checked(example, self._names, "")
        features: dict[str, Stored] = {}
        first_columns = {} if first_columns is None else first_columns
        for writer in self._writers:
            leaf = writer.leaf
            if leaf.category == "empty_group":
                continue
            try:
                value = _pick(example, leaf.path)
                if leaf.lengths:
                    value = _row(value, leaf.lengths[0])
                    other, rows = first_columns.setdefault(leaf.sequence, (leaf.key, len(value)))
                    if rows != len(value):
                        raise EncodeError(f"it has {len(value)} rows, but {other!r} has {rows}.")
                features.update(writer.features(value))
            except EncodeError as error:
                error.key = leaf.key
                raise
        return features


def _are_arrays_of_one_type(value: Any) -> bool:
    """Stacking those changes no number, so they need no check of each element."""
    return isinstance(value, list) and all(
        type(item) is np.ndarray and item.dtype == value[0].dtype for item in value
    )


def _checked(value: Any, names: _Names | None, prefix: str) -> Any:
    """Refuse names that the features lack, and turn generators of dicts into lists."""
    if names is None:
        return copied(value)
    if isinstance(value, Mapping):
        for name in value:
            if name not in names:
                others = advice.other_keys(str(name), names)
                key = f"{prefix}{name}"
                raise EncodeError(
                    f"like= has no such feature. {others} To add it, give "
                    f"features={ {key: 'infer'} }.",
                    key=key,
                )
        return {name: _checked(value[name], names[name], f"{prefix}{name}/") for name in value}
    if not is_sequence(value):
        raise EncodeError(f"expected a dict, not {reprlib.repr(value)}.", key=prefix[:-1])
    return [_checked(item, names, prefix) for item in value]


def copied(value: Any) -> Any:
    """A value as it is now, because a generator may change it for its next step."""
    if isinstance(value, BINARY_TYPES):
        return bytes(value)
    if isinstance(value, str | int | float | np.generic):
        return value
    if isinstance(value, Mapping):
        return {name: copied(member) for name, member in value.items()}
    if is_pillow_image(value):
        return value.copy()
    if hasattr(value, "__array__"):
        array = as_array(value)
        return copied(array.tolist()) if array.dtype == object else array.copy()
    return [*map(copied, value)] if is_sequence(value) else value


def _pick(value: Any, path: Sequence[str]) -> Any:
    """One leaf's value. A list of dicts on the way gives a list of values."""
    if not path:
        return value
    if isinstance(value, list):
        return [_pick(item, path) for item in value]
    if path[0] not in value:
        raise EncodeError("it is missing. Every example needs every feature.")
    return _pick(value[path[0]], path[1:])


def _row(value: Any, length: int) -> Any:
    """One sequence, as a list or an array."""
    if not is_sequence(value):
        raise EncodeError(f"it needs one value per step or row, not {reprlib.repr(value)}.")
    row = value if isinstance(value, np.ndarray) else list(value)
    if length not in (-1, len(row)):
        raise EncodeError(f"it has {len(row)} rows, but the feature has {length}.")
    return row


class _LeafWriter:
    """Stores a leaf's elements end to end. Inner sequences add the lengths of their rows."""

    def __init__(self, leaf: Leaf, class_names: Sequence[str]) -> None:
        self.leaf = leaf
        self._labels = {name: number for number, name in enumerate(class_names)}

    def features(self, value: Any) -> dict[str, Stored]:
        leaf = self.leaf
        if value is None:
            if not leaf.is_optional or leaf.is_text or leaf.encoding != "none":
                raise EncodeError("it is None, but the feature is not optional. Give it a value.")
            return {}
        features: dict[str, Stored] = {}
        rows = [value] if leaf.lengths else [[value]]
        for key, length in zip(leaf.row_length_keys, leaf.lengths[1:], strict=True):
            rows = [_row(item, length) for row in rows for item in row]
            features[key] = np.array([*map(len, rows)], np.int64)
        rows = [row for row in rows if len(row)]

        if leaf.category != "tensor":
            images = BytesList(self._image(item) for row in rows for item in row)
            self._check_stacks([*map(self._image_shape, images)], features)
            features[leaf.values_key] = images
        elif leaf.encoding == "none":
            features[leaf.values_key] = self._plain(rows)
        else:
            arrays = [self._shaped(self._numbers(item)) for row in rows for item in row]
            self._check_stacks([array.shape for array in arrays], features)
            if leaf.stores_shapes:
                # The shapes are a feature of their own, with their own row lengths.
                for level, key in enumerate(leaf.row_length_keys):
                    features[f"{leaf.key}/shape/ragged_row_lengths_{level}"] = features[key]
                shapes = np.array([array.shape for array in arrays], np.int64)
                features[leaf.shapes_key] = shapes.ravel()
            features[leaf.values_key] = BytesList(map(self._raw, arrays))
        return features

    def _check_stacks(self, shapes: list[tuple[int, ...]], lengths: Mapping[str, Any]) -> None:
        """TFDS makes one tensor of all of a leaf's values in an example, or in a step."""
        counts = [len(shapes)]
        if axes := self.leaf.dataset_axes:
            counts = [1] * len(shapes)
            for key in reversed(self.leaf.row_length_keys[axes - 1 :]):
                counts = [sum(row) for row in _cut(counts, lengths[key])]
        for first, *others in filter(None, _cut(shapes, counts)):
            if other := next((shape for shape in others if shape != first), None):
                raise EncodeError(
                    f"one list holds the shapes {first} and {other}, which TFDS cannot stack. Pad "
                    "or resize them to one shape."
                )

    def _plain(self, rows: list[Any]) -> Stored:
        leaf = self.leaf
        if rows and -1 in leaf.shape and (*leaf.lengths, *leaf.shape).count(-1) > 1:
            raise EncodeError(
                "several of its sizes vary, and the feature has no encoding for that."
            )
        if leaf.dtype == "string":
            arrays = [self._shaped(np.array(row, object), outer=1) for row in rows]
            return BytesList(_text(item) for array in arrays for item in array.flat)
        if self._labels:
            rows = [[*map(self._label, row)] for row in rows]
        arrays = [self._shaped(self._numbers(row), outer=1).ravel() for row in rows]
        values = np.concatenate([np.empty(0, numpy_type(leaf.dtype)), *arrays])
        if leaf.classes and (bad := values[(values < -1) | (values >= leaf.classes)]).size:
            raise EncodeError(f"{bad[0]} is not a label from 0 to {leaf.classes - 1}, or -1.")
        is_relative = (leaf.box_format or "").startswith("REL")
        if is_relative and (bad := values[(values < 0) | (values > 1)]).size:
            raise EncodeError(
                f"the boxes are {leaf.box_format}, from 0 to 1, but one has {bad[0]:g}. Divide "
                "pixels by the image's height and width, and clip the result."
            )
        if leaf.dtype == "uint64":
            return values.view(np.int64)
        if leaf.dtype == "float64":
            if (bad := first_out_of_range(values, np.dtype(np.float32))) is not None:
                raise EncodeError(f"TFDS stores this feature as float32, which cannot hold {bad}.")
            refuse_large_floats(values, f"To keep it exactly, {_infer_advice(leaf)}.")
        return stored_numbers(values)

    def _label(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if value not in self._labels:
            near = advice.near_match(value, self._labels)
            hint = f" Did you mean {near!r}?" if near else ""
            raise EncodeError(f"there is no class {value!r}.{hint}")
        return self._labels[value]

    def _numbers(self, value: Any) -> Array:
        array, dtype = numeric_array(value), numpy_type(self.leaf.dtype)
        if (bad := first_out_of_range(array, dtype)) is not None:
            raise EncodeError(f"{bad} does not fit the feature's type, {self.leaf.dtype}.")
        return array.astype(dtype, copy=False)

    def _shaped(self, array: Array, outer: int = 0) -> Array:
        """Check the axes after the first `outer`. An empty list fits any variable shape."""
        found, declared = array.shape[outer:], self.leaf.shape
        if found[-1:] == (0,):
            found = (*found, *(max(size, 0) for size in declared[len(found) :]))
        if not _fits(found, declared):
            raise EncodeError(
                f"it has the shape {array.shape[outer:]}, but the feature has "
                f"{public_shape(declared)}."
            )
        return array.reshape((*array.shape[:outer], *found))

    def _raw(self, array: Array) -> bytes:
        if self.leaf.dtype == "bfloat16":
            array = _bfloat16_bits(array)
        data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        return zlib.compress(data) if self.leaf.encoding == "zlib" else data

    def _image(self, value: Any) -> bytes:
        if isinstance(value, BINARY_TYPES):
            return bytes(value)
        if not hasattr(value, "__array_interface__") and not is_sequence(value):
            raise EncodeError(
                f"an image is an array or the bytes of a file, not {reprlib.repr(value)}."
            )
        leaf = self.leaf
        if is_pillow_image(value) and value.mode not in ("L", "LA", "RGB", "RGBA"):
            return encode_image(value)
        pixels = numeric_array(value)
        # Converting would keep the numbers but not the brightness that they stand for.
        if leaf.dtype != "float32" and pixels.dtype.kind == "f":
            raise EncodeError(f"the image is {pixels.dtype}. Convert it to {leaf.dtype}.")
        pixels = self._shaped(self._numbers(pixels[..., None] if pixels.ndim == 2 else pixels))
        if leaf.dtype == "float32":
            # The four bytes of each float are the channels of one pixel.
            pixels = np.ascontiguousarray(pixels, "<f4").view(np.uint8)
        # Always PNG, which changes no pixel. TFDS tells an image's format by its bytes.
        return encode_image(pixels)

    def _image_shape(self, data: bytes) -> tuple[int, ...]:
        """The shape that TFDS will decode a file to."""
        header, declared = image_header(data), self.leaf.shape
        if not header or not header.size or header.format in ("TIFF", "PPM"):
            raise EncodeError(
                "its bytes are not an image that TFDS can decode. Give pixels, or a PNG or JPEG."
            )
        channels = stored_channels(data) if declared[2] == -1 else declared[2]
        shape = (header.height, header.width, channels)
        if not _fits(shape, declared):
            raise EncodeError(
                f"the image has the shape {shape}, but the feature has {public_shape(declared)}. "
                f"Resize it, or {_infer_advice(self.leaf)}."
            )
        return shape


def _infer_advice(leaf: Leaf) -> str:
    return f"give features={ {leaf.key: 'infer'} }"


def _cut(items: list[Any], lengths: Iterable[int]) -> list[list[Any]]:
    remaining = iter(items)
    return [[*islice(remaining, length)] for length in lengths]


def _fits(shape: Sequence[int], declared: Sequence[int]) -> bool:
    return len(shape) == len(declared) and all(
        wanted in (-1, size) for size, wanted in zip(shape, declared, strict=True)
    )


def _text(value: Any) -> bytes:
    if not isinstance(value, TEXT_TYPES):
        raise EncodeError(f"expected text or bytes, not {reprlib.repr(value)}.")
    return bytes_from(value)


def _bfloat16_bits(values: Array) -> Array:
    """float32 values as the uint16 bits of the nearest bfloat16, with ties to even."""
    bits = values.ravel().view(np.uint32)
    rounded = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(values.ravel()), bits >> 16 | 0x40, rounded).astype(np.uint16)
