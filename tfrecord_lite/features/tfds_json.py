"""TFDS's `features.json`, in any of the formats that it has written, as a flat list of leaves."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

MAX_DEPTH = 64
MAX_FILE_BYTES = 256 << 20
_NUMBER_TYPES = {
    *("bool", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}
# A node has one member besides these, which holds its content.
_NOT_CONTENT = {"pythonClassName", "python_class_name", "description", "valueRange", "value_range"}


@dataclass(frozen=True)
class Leaf:
    """A feature that contains no other features. A size of -1 may differ between records.

    Attributes:
        path: Its name, after those of the dicts around it.
        lengths: The declared length of each sequence around it, the outermost first.
        sequence: The path of the outermost of those sequences.
        dataset_axes: How many of those sequences TFDS walks through, as it does a `Dataset`. It
            stacks the values of the others in one tensor.
        category: An "encoded_image" is an image or a video frame that is to stay undecoded. An
            "empty_group" is a dict without members, for which nothing is stored.
        encoding: For a tensor: "none" for a list of numbers, "bytes" or "zlib".
        box_format: For a box, TFDS's name for its layout, such as "REL_YXYX", or else "".
        classes: For a class label, the number of classes.
        problem: For an unsupported feature, what it is.
    """

    path: tuple[str, ...] = ()
    lengths: tuple[int, ...] = ()
    sequence: tuple[str, ...] = ()
    dataset_axes: int = 0
    category: Literal["tensor", "image", "video", "encoded_image", "empty_group", "unsupported"] = (
        "tensor"
    )
    shape: tuple[int, ...] = ()
    dtype: str = "string"
    encoding: str = "none"
    box_format: str | None = None
    is_text: bool = False
    is_optional: bool = False
    classes: int | None = None
    problem: str = ""

    @property
    def key(self) -> str:
        return "/".join(self.path)

    @property
    def stores_shapes(self) -> bool:
        """Whether each tensor's shape is stored beside its bytes."""
        return self.encoding != "none" and self.shape.count(-1) > 1

    @property
    def values_key(self) -> str:
        return self._flattened(self._base_key)

    @property
    def shapes_key(self) -> str:
        return self._flattened(f"{self.key}/shape")

    @property
    def row_length_keys(self) -> list[str]:
        """The key with the row lengths of each inner sequence, the outermost first."""
        return [f"{self._base_key}/ragged_row_lengths_{n}" for n in range(len(self.lengths) - 1)]

    @property
    def stored_keys(self) -> list[str]:
        if self.category == "empty_group":
            return []
        shapes = [self.shapes_key] if self.stores_shapes else []
        return [self.values_key, *shapes, *self.row_length_keys]

    @property
    def _base_key(self) -> str:
        return f"{self.key}/value" if self.stores_shapes else self.key

    def _flattened(self, key: str) -> str:
        return f"{key}/ragged_flat_values" if len(self.lengths) > 1 else key


def numpy_type(dtype: str) -> np.dtype[Any]:
    return np.dtype("float32" if dtype == "bfloat16" else dtype)


def public_shape(shape: Sequence[int]) -> tuple[int | None, ...]:
    """A shape as TFDS shows it, with None for a size that varies."""
    return tuple(None if size == -1 else size for size in shape)


def leaves_in(node: Any, at: Leaf = Leaf()) -> Iterator[Leaf]:
    """Raises `LookupError`, `TypeError`, `AttributeError` or `ValueError` for a malformed node."""
    if len(at.path) + len(at.lengths) > MAX_DEPTH:
        raise ValueError(f"features are nested over {MAX_DEPTH} deep")
    class_name, content, is_proto = open_node(node)
    package, name = class_name.split(".")[0], class_name.split(".")[-1]
    if package != "tensorflow_datasets":
        yield _unsupported(at, f"a {class_name}, which only its own code can decode")
    elif name == "FeaturesDict":
        members = content.get("features", {}) if is_proto else content
        if at.path and not members:
            yield replace(at, category="empty_group")
        for member, child in members.items():
            yield from leaves_in(child, replace(at, path=(*at.path, member)))
    elif name in ("Sequence", "Dataset"):
        length = content.get("length", 0 if is_proto else None)
        if name == "Dataset":
            at = replace(at, dataset_axes=len(at.lengths) + 1)
        yield from leaves_in(content["feature"], _in_sequence(at, _size(length)))
    elif name == "BBoxFeature":
        # Before TFDS had a `boundingBox` member, all boxes were relative.
        usual = "" if node.keys() & {"boundingBox", "bounding_box"} else "REL_YXYX"
        box_format = content.get("bboxFormat") or content.get("bbox_format") or usual
        yield replace(at, shape=(4,), dtype="float32", box_format=str(box_format))
    elif name == "Translation":
        yield from (replace(at, path=(*at.path, language)) for language in content["languages"])
    elif name == "TranslationVariableLanguages":
        inside = _in_sequence(at, -1)
        yield from (replace(inside, path=(*at.path, part)) for part in ("language", "translation"))
    else:
        yield _leaf(at, name, {key.replace("_", "").lower(): content[key] for key in content})


def open_node(node: dict[str, Any]) -> tuple[str, dict[str, Any], bool]:
    """A node's class and content, and whether that content is protobuf's JSON."""
    if "type" in node:
        content = node["content"]
        content = json.loads(content) if isinstance(content, str) else content
        return node["type"], content, bool(node.get("proto_cls"))
    class_name = node.get("pythonClassName") or node["python_class_name"]
    member = next((name for name in node if name not in _NOT_CONTENT), "")
    if member in ("jsonFeature", "json_feature"):
        return class_name, json.loads(node[member]["json"]), False
    return class_name, node.get(member, {}), True


def with_content(node: dict[str, Any], content: dict[str, Any]) -> dict[str, Any]:
    """A node with other content, in the format that it had."""
    if "type" in node:
        return node | {"content": content}
    member = next((name for name in node if name not in _NOT_CONTENT), "")
    if member in ("jsonFeature", "json_feature"):
        content = {"json": json.dumps(content)}
    return node | {member: content} if member else node


def _leaf(at: Leaf, name: str, settings: dict[str, Any]) -> Leaf:
    shape = settings.get("shape") or ()
    shape = tuple(map(_size, shape.get("dimensions", ()) if isinstance(shape, dict) else shape))
    if name == "Text":
        if settings.get("useencoder"):
            return replace(at, shape=(-1,), dtype="int64")
        # The file does not say whether text is optional.
        return replace(at, is_text=True, is_optional=True)
    if name == "ClassLabel":
        return replace(at, dtype="int64", classes=int(settings.get("numclasses") or 0))
    if name in ("Image", "LabeledImage", "Video"):
        return _image_leaf(at, name, shape, settings)
    if name not in ("Tensor", "Scalar", "Audio"):
        return _unsupported(at, f"a {name}, which is not supported")
    if settings.get("lazydecode"):
        return _unsupported(at, f"an Audio kept as {settings.get('fileformat') or 'audio'} files")

    dtype = settings.get("dtype") or "int64"
    dtype = "string" if dtype in ("object", "str") else dtype
    encoding = (settings.get("encoding") or "none").lower()
    is_known = dtype in _NUMBER_TYPES or (dtype, encoding) == ("string", "none")
    if not is_known or encoding not in ("none", "bytes", "zlib"):
        return _unsupported(at, f"a {name} of {dtype} with encoding {encoding!r}")
    is_optional = bool(settings.get("optional"))
    return replace(at, shape=shape, dtype=dtype, encoding=encoding, is_optional=is_optional)


def _image_leaf(at: Leaf, name: str, shape: tuple[int, ...], settings: dict[str, Any]) -> Leaf:
    dtype = settings.get("dtype") or "uint8"
    at = replace(at, category="image", dtype=dtype)
    if name == "Video":
        at = replace(_in_sequence(at, shape[0] if shape else -1), category="video")
        shape = shape[1:]
    elif name == "LabeledImage":
        label = settings.get("label") or {}
        at = replace(at, classes=int(label.get("numClasses") or settings.get("labels") or 0))
    shape = shape or (-1, -1, 1 if name == "LabeledImage" else 3)
    if len(shape) != 3 or shape[2] > 4 or dtype not in ("uint8", "uint16", "float32"):
        return _unsupported(at, f"an {name} of {dtype} with the shape {shape}")
    return replace(at, shape=shape)


def _in_sequence(at: Leaf, length: int) -> Leaf:
    sequence = at.sequence if at.lengths else at.path
    return replace(at, lengths=(*at.lengths, length), sequence=sequence)


def _size(size: Any) -> int:
    return -1 if size is None else max(int(size), -1)


def _unsupported(at: Leaf, problem: str) -> Leaf:
    return replace(at, category="unsupported", problem=problem)
