"""Finding the images in a record that has no schema.

An image may be an encoded file, a TensorProto, raw bytes, a list of numbers, or base64 text. Raw
pixels get their shape from keys such as `height` and `width`, or else are guessed to be square.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from enum import IntEnum
from itertools import product
from typing import Any, Literal, NamedTuple, TypeAlias, cast

import numpy as np

from tfrecord_lite._arguments import check_int
from tfrecord_lite._arrays import Array
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.features.images.headers import image_header, png_transparency
from tfrecord_lite.features.images.pixels import decode_image
from tfrecord_lite.features.tensors import decode_tensor, is_tensor
from tfrecord_lite.features.text import from_base64, is_base64, utf8_text, utf32_text
from tfrecord_lite.features.values import FeatureList

# Each dimension is a number, or the key of an integer feature in the same record.
Shape: TypeAlias = Sequence[int | str]
# An encoded file, or an array `[height, width]` or `[height, width, channels]`.
Frame: TypeAlias = bytes | Array

# What the keys for height, width and channels are called.
_SIZE_NAMES = [
    re.compile(rf"(^|[^a-z])(n|num)?({names})$|({long_names})$", re.IGNORECASE)
    for names, long_names in (
        ("h|rows?", "height"),
        ("w|cols?|columns", "width"),
        ("c|ch|bands", "channels?|depth"),
    )
]
_IMAGE_NAME = re.compile("image|img|pixel|picture|photo|frame|rgb", re.IGNORECASE)
_OTHER_NAME = re.compile("embed|feature|logit|label|mask", re.IGNORECASE)
# Unless the key's name suggests an image, a list of any other length is more likely an embedding.
_MNIST_AND_CIFAR_LENGTHS = (28 * 28, 32 * 32 * 3)
_MIN_SIDE = 8
_CHANNELS = (1, 3, 4)
# Raw floats may also be vector fields, such as optical flow.
_FLOAT_CHANNELS = (2, 6)
_MAX_SIZE_KEYS, _MAX_BANDS, _MAX_FRAMES = 4, 16, 100_000
# A few bytes of TensorProto can claim any shape.
_MAX_TENSOR_BYTES = 2**28


class Evidence(IntEnum):
    """Why a value is taken for an image, from the weakest reason to the strongest."""

    SQUARE_LENGTH = 0
    KNOWN_SHAPE = 1
    FILE_HEADER = 2


class FoundImages(NamedTuple):
    """The images under one key.

    Attributes:
        key: The feature's key.
        frames: One image, or several for a list, a video or a feature list.
        evidence: Why they are taken for images.
        storage: How the first one is stored.
        shape: For "raw" and "numbers", the stored shape, with keys where keys gave the sizes.
        is_base64: Whether the stored bytes are wrapped in base64.
    """

    key: str
    frames: Sequence[Frame]
    evidence: Evidence = Evidence.FILE_HEADER
    storage: Literal["encoded", "tensor", "raw", "numbers"] = "encoded"
    shape: tuple[int | str, ...] = ()
    is_base64: bool = False

    @property
    def is_guess(self) -> bool:
        """Whether the shape was guessed from the length alone."""
        return self.evidence == Evidence.SQUARE_LENGTH

    @property
    def is_type_guess(self) -> bool:
        """Whether raw bytes may hold another type: they do not say, if a value takes several."""
        if self.storage != "raw":
            return False
        # Four channels that no key states may also be one channel of 32 bits.
        may_be_deep = self.shape[-1] == 4 and isinstance(self.shape[0], str)
        return may_be_deep or np.asarray(self.frames[0]).itemsize > 1


def find_images(
    features: Mapping[str, Any], key: str | None = None, shape: Shape | None = None
) -> list[FoundImages]:
    """The keys with the strongest evidence of images, those named like images first.

    Args:
        features: A record as it is read without a schema.
        key: Look only under this key.
        shape: The shape of raw pixels, instead of one from the record's size keys.

    Raises:
        DecodeError: `key` is absent or holds no image, or `shape` names a key that is no size.
    """
    if key is not None and key not in features:
        raise DecodeError(f"the record has no key {key!r}")
    shapes = [_resolve_shape(shape, features)] if shape else _stored_shapes(features)
    search = _Search(shapes, may_guess=not shape, key_was_given=key is not None)
    keys = sorted(features) if key is None else [key]
    found = [images for name in keys if (images := search.in_feature(name, features[name]))]
    if not found and key is not None:
        if shape:
            sizes = "x".join(map(str, shapes[0].sizes))
            raise DecodeError(f"{key!r} holds no image of shape {sizes}")
        raise DecodeError(f"{key!r} holds no image, or its shape is unknown")
    strongest = max((images.evidence for images in found), default=None)
    best = [images for images in found if images.evidence == strongest]
    return sorted(best, key=lambda images: not is_image_name(images.key))


def images_by_key(features: Mapping[str, Any]) -> dict[str, FoundImages]:
    """Every key that seems to hold images, whatever the strength of the evidence."""
    search = _Search(_stored_shapes(features), may_guess=True, key_was_given=False)
    return {key: found for key in features if (found := search.in_feature(key, features[key]))}


def frame_pixels(frame: Frame) -> Array:
    """A frame's exact values as `[height, width, channels]`, in their stored type.

    A palette is replaced by its colours, and CMYK is converted to RGB.
    """
    if not isinstance(frame, bytes):
        return np.atleast_3d(frame)
    header = image_header(frame)
    mode = None
    if header and (header.mode in ("P", "CMYK") or header.format == "GIF"):
        mode = "RGBA" if png_transparency(frame) else "RGB"
    return np.atleast_3d(decode_image(frame, mode))


def parse_shape(shape: str | Shape | None) -> Shape | None:
    """Check a `shape` argument, which may be text such as "28x28" or "rows,cols,3"."""
    if shape is None:
        return None
    sizes: list[int | str]
    if isinstance(shape, str):
        # A key may contain an "x", so only commas separate the parts of a shape that has keys.
        has_keys = re.search(r"[^\d\s,xX*()\[\]-]", shape)
        parts = re.split("," if has_keys else r"\s*[,xX*\s]\s*", shape.strip("()[] "))
        parts = [part.strip() for part in parts]
        sizes = [int(part) if re.fullmatch(r"-?\d+", part) else part for part in parts]
    else:
        sizes = [size if isinstance(size, str) else check_int("a size", size) for size in shape]
    if len(sizes) not in (2, 3) or not all(s if isinstance(s, str) else s > 0 for s in sizes):
        raise ValueError(
            f"{argument('shape')} takes two or three sizes, such as 28x28, 32x32x3 or rows,cols,3, "
            f"not {shape!r}"
        )
    return sizes


class _CandidateShape(NamedTuple):
    """A shape as numbers, and as it would be written in a `Raw` spec."""

    sizes: tuple[int, ...]
    spec: tuple[int | str, ...]


class _Search(NamedTuple):
    shapes: list[_CandidateShape]
    may_guess: bool
    key_was_given: bool

    def in_feature(self, key: str, feature: Any) -> FoundImages | None:
        steps = feature if isinstance(feature, FeatureList) else [feature]
        values = [value for step in steps for value in (step if isinstance(step, list) else [step])]
        values = [value for value in values if value is not None and len(value)]
        found = [images for value in values if (images := self._in_value(key, value))]
        if len(found) < 2:
            return found[0] if found else None
        if sum(len(images.frames) for images in found) > max(_MAX_FRAMES, len(found)):
            return None
        return found[0]._replace(
            frames=[frame for images in found for frame in images.frames],
            evidence=max(images.evidence for images in found),
        )

    def _in_value(self, key: str, value: bytes | Array) -> FoundImages | None:
        if not isinstance(value, bytes):
            return self._in_array(key, value)
        if image_header(value):
            return FoundImages(key, [value])
        if is_tensor(value):
            return self._in_tensor(key, value)
        if is_base64(value) and (data := from_base64(value)):
            if image_header(data):
                return FoundImages(key, [data], is_base64=True)
            if found := self._replace(may_guess=False)._in_raw_bytes(key, data):
                return found._replace(is_base64=True)
        return self._in_raw_bytes(key, value)

    def _in_tensor(self, key: str, data: bytes) -> FoundImages | None:
        try:
            array = decode_tensor(data, None, _MAX_TENSOR_BYTES)
        except DecodeError:
            return None
        if array.dtype == object and array.size > _MAX_FRAMES:
            return None
        found = self._in_array(key, array)
        return found._replace(storage="tensor") if found else None

    def _in_raw_bytes(self, key: str, data: bytes) -> FoundImages | None:
        arrays = [np.frombuffer(data, dtype) for dtype in _likely_dtypes(data)]
        floats = [array for array in arrays if array.dtype.kind == "f"]
        # Any bytes can be large integers, so only a stored shape is a reason to read them so.
        large = [np.frombuffer(data, f"<i{width}") for width in (4, 8) if len(data) % width == 0]
        found = [
            *(self._in_array(key, array) for array in floats),
            *(self._in_known_shape(key, array, _FLOAT_CHANNELS) for array in floats),
            *(self._in_array(key, array) for array in arrays[len(floats) :]),
            *(self._in_known_shape(key, array, _CHANNELS) for array in large),
        ]
        best = max(filter(None, found), key=_strength, default=None)
        if best is None:
            return None
        if floats and best.is_guess and not (self.key_was_given or is_image_name(key)):
            return None  # An embedding: 768 float32 take as many bytes as 32x32x3 pixels.
        # Text can have a matching length by chance: a 64-character hash is a square.
        is_trusted = self.key_was_given or (is_image_name(key) and not best.is_guess)
        if not is_trusted and (utf8_text(data) or utf32_text(data)):
            return None
        return best._replace(storage="raw")

    def _in_array(self, key: str, array: Array) -> FoundImages | None:
        if array.dtype == object:
            return self.in_feature(key, array.ravel().tolist())
        if array.dtype.kind == "c" or not array.size:
            return None
        is_likely = self.key_was_given or is_image_name(key)
        if array.ndim > 1 and self.may_guess:
            frames = _split_frames(array)
            if is_likely or min(frames[0].shape[:2]) >= _MIN_SIDE:
                return FoundImages(key, frames, Evidence.KNOWN_SHAPE, "numbers", array.shape)
        if found := self._in_known_shape(key, array, _CHANNELS):
            return found
        is_usual = array.dtype == np.uint8 or array.size in _MNIST_AND_CIFAR_LENGTHS
        return _as_square(key, array) if self.may_guess and (is_likely or is_usual) else None

    def _in_known_shape(
        self, key: str, array: Array, allowed_channels: tuple[int, ...]
    ) -> FoundImages | None:
        """`allowed_channels` applies where a shape gives only height and width."""
        for sizes, spec in self.shapes:
            channels, remainder = divmod(array.size, math.prod(sizes))
            if not remainder and channels in (allowed_channels if len(sizes) == 2 else (1,)):
                full_shape = (*sizes, channels) if len(sizes) == 2 else sizes
                frames = _split_frames(array.reshape(full_shape))
                spec = spec if channels == 1 else (*spec, channels)
                return FoundImages(key, frames, Evidence.KNOWN_SHAPE, "numbers", spec)
        return None


def _strength(images: FoundImages) -> tuple[Evidence, int]:
    """Of two readings, the better one has stronger evidence, or agrees with more size keys."""
    return images.evidence, sum(isinstance(size, str) for size in images.shape)


def _as_square(key: str, array: Array) -> FoundImages | None:
    for channels in (1, 3):
        side = math.isqrt(array.size // channels)
        if side >= _MIN_SIDE and side * side * channels == array.size:
            frame = array.reshape(side, side, channels)
            shape = frame.shape[:2] if channels == 1 else frame.shape
            return FoundImages(key, [frame], Evidence.SQUARE_LENGTH, "numbers", shape)
    return None


def is_image_name(key: str) -> bool:
    return bool(_IMAGE_NAME.search(key)) and not _OTHER_NAME.search(key)


def _likely_dtypes(data: bytes) -> list[str]:
    """The types that raw bytes may hold, the most likely first."""
    if len(data) % 2:
        return ["u1"]
    sample = data[: 2**20]
    widths = [width for width in (8, 4) if len(data) % width == 0]
    floats = [f"<f{w}" for w in reversed(widths) if _are_plausible_floats(sample, w)]
    small_integers = [
        f"<i{w}" for w in widths if 0 < np.frombuffer(sample, f"<u{w}").max(initial=0) < 2**16
    ]
    # Small negative numbers, read as unsigned, lie far from the small positive ones.
    signed, unsigned = (np.frombuffer(sample, dtype) for dtype in ("<i2", "<u2"))
    is_signed = bool(sample) and 2 * np.ptp(signed.astype(int)) < np.ptp(unsigned)
    return [*floats, *small_integers, "u1", "<i2" if is_signed else "<u2"]


def _are_plausible_floats(data: bytes, itemsize: int) -> bool:
    """Whether `data`, read as floats of `itemsize` bytes, has only ordinary magnitudes."""
    magnitudes = np.abs(np.frombuffer(data, f"<f{itemsize}", len(data) // itemsize))
    with np.errstate(invalid="ignore"):
        is_ordinary = (magnitudes == 0) | ((magnitudes > 1e-12) & (magnitudes < 1e12))
        return bool(magnitudes.any() and is_ordinary.all())


def _split_frames(array: Array) -> Sequence[Array]:
    """Frames with channels last. In `array`, channels may be first or last, after any frames."""
    if array.ndim == 2:
        return [array]
    if array.shape[-1] > 4 and array.shape[-3] in (1, 3, 4):
        array = np.moveaxis(array, -3, -1)
    elif array.shape[-1] > _MAX_BANDS and array.shape[-3] != array.shape[-2]:
        array = array[..., None]
    return cast(Sequence[Array], array.reshape(-1, *array.shape[-3:]))


def _resolve_shape(shape: Shape, features: Mapping[str, Any]) -> _CandidateShape:
    sizes = []
    for size in shape:
        stored = _sizes_in(features.get(size)) if isinstance(size, str) else (size,)
        if len(stored) != 1:
            raise DecodeError(f"the shape names {size!r}, which is not one positive integer here")
        sizes.append(stored[0])
    return _CandidateShape(tuple(sizes), tuple(shape))


def _stored_shapes(features: Mapping[str, Any]) -> list[_CandidateShape]:
    """The shapes that keys such as `height`, `cols` and `shape` suggest."""
    sizes = {key: values for key in sorted(features) if (values := _sizes_in(features[key]))}
    shape_keys = [key for key in sizes if len(sizes[key]) > 1 and "shape" in key.lower()]
    heights, widths, depths = (
        [key for key in sizes if len(sizes[key]) == 1 and name.search(key)][:_MAX_SIZE_KEYS]
        for name in _SIZE_NAMES
    )
    shapes = [_CandidateShape(sizes[key], sizes[key]) for key in shape_keys[:_MAX_SIZE_KEYS]]
    for keys in [*product(heights, widths, depths), *product(heights, widths)]:
        shapes.append(_CandidateShape(tuple(sizes[key][0] for key in keys), keys))
    return shapes


def _sizes_in(feature: Any) -> tuple[int, ...]:
    """The feature's values, if they are one to four positive integers."""
    if not isinstance(feature, np.ndarray) or feature.dtype.kind not in "iu" or feature.size > 4:
        return ()
    return tuple(feature.ravel().tolist()) if (feature > 0).all() else ()
