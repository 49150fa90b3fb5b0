"""Inferring a `features.json` that holds all the examples without changing a value."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.images.pixels import encode_image
from tfrecord_lite.features.numbers import MAX_EXACT_FLOAT64
from tfrecord_lite.features.tfds_json import MAX_DEPTH, Leaf, leaves_in
from tfrecord_lite.interop.tfds.decoding import stored_channels
from tfrecord_lite.interop.tfds.encoding import (
    BINARY_TYPES,
    TEXT_TYPES,
    is_pillow_image,
    is_sequence,
    numeric_array,
)

Shape: TypeAlias = tuple[int, ...]
Node: TypeAlias = dict[str, Any]

_STEPS = ("steps",)
_AT_ROOT = Leaf()
_IN_STEPS = Leaf(lengths=(-1,), dataset_axes=1)
_PYTHON_NUMBERS = {bool, int, float}
# For each kind of node: the module of its class, and the member that holds its content.
_CLASSES = {
    "FeaturesDict": ("features_dict", "featuresDict"),
    "Sequence": ("sequence_feature", "sequence"),
    "Dataset": ("dataset_feature", "sequence"),
    "Tensor": ("tensor_feature", "tensor"),
    "Text": ("text_feature", "text"),
    "Image": ("image_feature", "image"),
    "ClassLabel": ("class_label_feature", "classLabel"),
}


class FeatureProfile:
    """What the examples so far have held at one path: a dict of further features, or values.

    Axes are counted from the example's root, so that a list of dicts and a dict of columns give
    their values the same shape. A size of -1 varies. `groups` has the dicts whose sequences
    `like=` declares, and `around` is the nearest dict above that is known to be in a sequence.
    """

    def __init__(
        self,
        path: tuple[str, ...] = (),
        around: Leaf = _AT_ROOT,
        *,
        class_names: Mapping[str, list[str]],
        groups: Mapping[tuple[str, ...], Leaf],
    ) -> None:
        self._path, self._around = path, around
        self._class_names, self._groups = class_names, groups
        self._members: dict[str, FeatureProfile] | None = None
        # The number of axes that are Python lists: around the dict, or around or in the values.
        self._list_axes = 0
        self._shape: Shape = ()
        # Empty lists do not show it, so it is None until there is a value.
        self._rank: int | None = None
        self._has_text = self._has_pixels = self._has_long_integers = False
        self._dtypes: set[np.dtype[Any]] = set()
        self._image_shape: Shape = ()
        self._image_dtypes: set[str] = set()

    def add(self, value: Any, outer: Shape = ()) -> Any:
        """Note a value inside lists of the sizes `outer`.

        Returns it in a form that can be pickled, with its images encoded.
        """
        try:
            if len(self._path) + len(outer) > MAX_DEPTH // 2:
                raise EncodeError(f"it is nested over {MAX_DEPTH // 2} deep.")
            return self._add(value, outer)
        except EncodeError as error:
            error.key = error.key or "/".join(self._path)
            raise

    def node(self, outer_axes: int = 0) -> Node:
        """The node of `features.json`, inside `outer_axes` sequences."""
        if self._members is None:
            return self._value_node(outer_axes)
        if self._rank is not None:
            raise self._error("it is a dict in some examples, but not in all.")
        axes = max(self._list_axes, outer_axes, int(self._path == _STEPS))
        members = {name: member.node(axes) for name, member in self._members.items()}
        node = _node("FeaturesDict", features=members)
        if axes > outer_axes and not has_values(node):
            raise self._error("TFDS cannot store a list of empty dicts. Leave it out.")
        if self._path == _STEPS:
            return _node("Dataset", feature=_in_sequences(node, axes - 1), length="-1")
        return _in_sequences(node, axes - outer_axes)

    def node_at(self, path: tuple[str, ...]) -> Node:
        """The node of a member of one of `groups`."""
        if path and self._members:
            return self._members[path[0]].node_at(path[1:])
        return self.node(len(self._around.lengths))

    def _add(self, value: Any, outer: Shape) -> Any:
        if isinstance(value, Mapping):
            return self._add_dict(value, outer)
        if value is None:
            raise EncodeError(
                "TFDS cannot read None back. Give it a value that stands for none, such as NaN, "
                "-1 or ''."
            )
        if isinstance(value, TEXT_TYPES):
            return self._add_text(value, outer)
        if is_pillow_image(value):
            self._has_pixels = True
            return self._add_text(encode_image(value), outer)
        if isinstance(value, np.ndarray) and value.dtype.kind in "OSTU":
            return self.add(value.tolist(), outer)
        if hasattr(value, "__array__") or isinstance(value, int | float | complex):
            return self._add_numbers(value, outer)
        if not is_sequence(value):
            raise EncodeError(
                f"a {type(value).__name__} cannot be stored. Convert it to numbers, text or bytes."
            )
        items = value if isinstance(value, Sequence) else None
        if items and set(map(type, items)) <= _PYTHON_NUMBERS:
            self._list_axes = max(self._list_axes, len(outer) + 1)
            return self._add_numbers(items, outer)
        # A generator may reuse its arrays, so each item is taken before the next is asked for.
        shape = (*outer, -1 if items is None else len(items))
        items = [self.add(item, shape) for item in value]
        if not items:
            self._merge_shape(shape)
        return items

    def _add_dict(self, value: Mapping[str, Any], outer: Shape) -> dict[str, Any]:
        members = self._members = self._members or {}
        self._list_axes = max(self._list_axes, len(outer))
        for name in value:
            if not isinstance(name, str) or not name:
                raise EncodeError(f"a feature's name must be text, not {reprlib.repr(name)}.")
            if name not in members:
                around = _IN_STEPS if self._path == _STEPS else self._around
                members[name] = FeatureProfile(
                    (*self._path, name),
                    self._groups.get(self._path, around),
                    class_names=self._class_names,
                    groups=self._groups,
                )
        return {name: members[name].add(member, outer) for name, member in value.items()}

    def _add_text(self, value: Any, outer: Shape) -> str | bytes:
        self._add_shape(outer, len(outer))
        if not isinstance(value, BINARY_TYPES):
            self._has_text = True
            return str.__str__(value)
        data = bytes(value)
        header = image_header(data)
        if header and header.size and header.format in ("JPEG", "PNG"):
            channels = 3 if header.mode == "CMYK" else stored_channels(data)
            dtype = "uint16" if header.bits == 16 else "uint8"
            self._add_image((header.height, header.width, channels), dtype)
        else:
            self._has_text = True
        return data

    def _add_numbers(self, value: Any, outer: Shape) -> Any:
        array = numeric_array(value)
        shape = (*outer, *array.shape)
        if self._is_images(array, len(shape)):
            self._has_pixels = True
            self._add_shape(shape[:-3], len(outer))
            self._add_image(shape[-3:], array.dtype.name)
            return _encoded(array)
        self._add_shape(shape, len(outer))
        if array.dtype.kind in "iu" and array.itemsize == 8 and array.size:
            largest = max(int(array.max()), -int(array.min()))
            self._has_long_integers |= largest > MAX_EXACT_FLOAT64
        dtype = array.dtype
        if dtype == np.float64 and not hasattr(value, "dtype") and _is_exact_as_float32(array):
            dtype = np.dtype(np.float32)
        self._dtypes.add(dtype)
        return array.copy() if array.ndim else array.item()

    def _is_images(self, array: Array, rank: int) -> bool:
        row_axes = len(self._around.lengths)
        if array.dtype.name not in ("uint8", "uint16") or min(array.ndim, rank - row_axes) < 3:
            return False
        return array.shape[-1] in (1, 3, 4) and 0 not in array.shape[-3:]

    def _add_image(self, shape: Shape, dtype: str) -> None:
        # TensorFlow decodes grey with alpha only if it is not told the number of channels.
        shape = (*shape[:2], -1) if shape[2] == 2 else shape
        self._image_shape = _merged(self._image_shape, shape)
        self._image_dtypes.add(dtype)

    def _add_shape(self, shape: Shape, list_axes: int) -> None:
        if self._rank not in (None, len(shape)):
            raise EncodeError("its number of dimensions differs from that of an earlier value.")
        self._rank = len(shape)
        self._list_axes = max(self._list_axes, list_axes)
        self._merge_shape(shape)

    def _merge_shape(self, shape: Shape) -> None:
        # TFDS cannot read a tensor with a fixed size of 0.
        self._shape = _merged(self._shape, tuple(size or -1 for size in shape))

    def _value_node(self, outer_axes: int) -> Node:
        if self._rank is not None and self._rank < max(len(self._shape), outer_axes):
            raise self._error("it is a single value in an example where a list is needed.")
        if names := self._class_names.get("/".join(self._path)):
            label = _node("ClassLabel", numClasses=str(len(names)))
            return _in_sequences(label, len(self._shape[outer_axes:]))
        if self._has_pixels and (self._has_text or self._dtypes):
            raise self._error("only some of its values are images. Give them all one form.")
        if self._dtypes and (self._has_text or self._image_dtypes):
            raise self._error("it has both numbers and text. Convert them to one type.")
        shape = self._shape[outer_axes:]
        if self._image_dtypes and not self._has_text:
            if len(self._image_dtypes) > 1:
                raise self._error("it has both 8-bit and 16-bit images. Convert them to one type.")
            [dtype] = self._image_dtypes
            image = _node("Image", shape=_shape_node(self._image_shape), dtype=dtype)
            return _in_sequences(image, len(shape))
        return self._tensor_node(shape, outer_axes)

    def _tensor_node(self, shape: Shape, outer_axes: int) -> Node:
        dtype = self._dtype()
        # Without an encoding, TFDS stores floats as float32.
        needs_bytes = dtype in ("float64", "complex64", "complex128")
        sequences = 0
        if -1 in shape and (outer_axes or -1 in shape[1:]):
            # TFDS stacks the tensors of a Sequence, so only those of steps may differ in size.
            is_stacked = outer_axes > self._around.dataset_axes
            may_be_ragged = -1 in shape[1:] and self._list_axes > outer_axes
            if is_stacked or may_be_ragged or dtype in ("string", "uint32"):
                sequences = len(shape) - shape[::-1].index(-1)
            else:
                needs_bytes = True
        shape = shape[sequences:]
        if dtype == "string" and not shape:
            return _in_sequences(_node("Text"), sequences)
        encoding = "bytes" if needs_bytes else "none"
        node = _node("Tensor", shape=_shape_node(shape), dtype=dtype, encoding=encoding)
        return _in_sequences(node, sequences)

    def _dtype(self) -> str:
        if not self._dtypes:
            return "string" if self._has_text or self._image_dtypes else "float32"
        dtype = np.result_type(*self._dtypes)
        if dtype.kind in "fc":
            if all(each.kind in "biu" for each in self._dtypes):
                # NumPy has no common integer type for uint64 and a signed type.
                return "uint64"
            if self._has_long_integers:
                raise self._error(
                    "it has both floats and integers that a float would round. Convert them to "
                    "one type."
                )
        return dtype.name

    def _error(self, problem: str) -> EncodeError:
        return EncodeError(problem, key="/".join(self._path))


def has_values(node: Node) -> bool:
    return any(leaf.category != "empty_group" for leaf in leaves_in(node))


def _is_exact_as_float32(values: Array) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(values.astype(np.float32), values, equal_nan=True)


def _encoded(images: Array) -> Any:
    return encode_image(images) if images.ndim == 3 else [*map(_encoded, images)]


def _merged(one: Shape, other: Shape) -> Shape:
    """-1 where two shapes differ. Axes that only one has are kept."""
    common = [size if size == again else -1 for size, again in zip(one, other, strict=False)]
    return (*common, *one[len(common) :], *other[len(common) :])


def _node(name: str, **content: Any) -> Node:
    module, member = _CLASSES[name]
    return {
        "pythonClassName": f"tensorflow_datasets.core.features.{module}.{name}",
        member: content,
    }


def _shape_node(shape: Shape) -> Node:
    return {"dimensions": [*map(str, shape)]} if shape else {}


def _in_sequences(node: Node, count: int) -> Node:
    for _ in range(count):
        node = _node("Sequence", feature=node, length="-1")
    return node
