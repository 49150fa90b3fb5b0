"""Finding the pictures in a record whose layout nobody has described."""

from __future__ import annotations

import base64
import binascii
import math
import re
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.datasets.profiles import SIZE_NAMES, are_plausible_floats, is_base64
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import contents
from tfrecord_lite.features.tensors import decode_tensor
from tfrecord_lite.features.values import FeatureList

Shape = Sequence[int | str]

# How sure it is that a key holds pictures. Only the surest keys of a record are shown.
_ENCODED, _SHAPED, _GUESSED = range(3)
_PICTURE_NAME = re.compile("image|img|pixel|picture|photo|frame|rgb", re.IGNORECASE)
_OTHER_NAME = re.compile("embed|feature|logit|label|mask", re.IGNORECASE)
# MNIST's and CIFAR's. Under a key that says nothing, other lists are more likely embeddings.
_FAMOUS_LENGTHS = (28 * 28, 32 * 32 * 3)
_SMALLEST_SIDE = 8
_MOST_SIZE_KEYS, _MOST_BANDS, _MOST_FRAMES = 4, 16, 100_000
# A few bytes of TensorProto can claim any shape.
_MOST_TENSOR_BYTES = 2**28


class Found(NamedTuple):
    """The pictures under one key: encoded ones, or arrays `[height, width(, channels)]`."""

    key: str
    frames: Sequence[Any]
    doubt: int

    @property
    def is_guess(self) -> bool:
        return self.doubt == _GUESSED


def find_pictures(
    features: Mapping[str, Any], key: str | None = None, shape: Shape | None = None
) -> list[Found]:
    """The likeliest first. A `key` or `shape` that does not fit the record is a DecodeError."""
    if key is not None and key not in features:
        raise DecodeError(f"the record has no key {key!r}")
    shapes = [_resolved(shape, features)] if shape else _stored_shapes(features)
    search = _Search(shapes, may_guess=not shape, is_named=key is not None)
    keys = sorted(features) if key is None else [key]
    found = [each for name in keys if (each := search.under(name, features[name]))]
    if not found and key is not None:
        fit = f" of shape {'x'.join(map(str, shapes[0]))}" if shape else ", or its shape is unknown"
        raise DecodeError(f"{key!r} holds no picture{fit}")
    least = min((each.doubt for each in found), default=0)
    surest = [each for each in found if each.doubt == least]
    return sorted(surest, key=lambda each: not _is_picture_name(each.key))


class _Search(NamedTuple):
    shapes: list[tuple[int, ...]]
    may_guess: bool
    is_named: bool

    def under(self, key: str, value: Any) -> Found | None:
        if isinstance(value, FeatureList):
            steps = [step for step in value if step is not None]
            items = [item for s in steps for item in (s if isinstance(s, list) else [s])]
        else:
            items = value if isinstance(value, list) else [] if value is None else [value]
        found = [each for item in items if len(item) and (each := self._in_item(key, item))]
        if len(found) < 2:
            return found[0] if found else None
        frames = [frame for each in found for frame in each.frames]
        return Found(key, frames, min(each.doubt for each in found))

    def _in_item(self, key: str, item: bytes | Array) -> Found | None:
        if not isinstance(item, bytes):
            return self._in_array(key, item)
        if contents.image_header(item):
            return Found(key, [item], _ENCODED)
        if contents.is_tensor(item):
            try:
                return self._in_array(key, decode_tensor(item, None, _MOST_TENSOR_BYTES))
            except DecodeError:
                return None
        if is_base64(item):
            try:
                decoded = base64.urlsafe_b64decode(item + b"==")
            except binascii.Error:
                decoded = b""
            if contents.image_header(decoded):
                return Found(key, [decoded], _ENCODED)
            if found := self._replace(may_guess=False)._in_bytes(key, decoded):
                return found
        return self._in_bytes(key, item)

    def _in_bytes(self, key: str, data: bytes) -> Found | None:
        readings = [np.frombuffer(data, dtype) for dtype in _types_of(data)]
        found = [self._in_array(key, values) for values in readings]
        best = min(filter(None, found), key=lambda each: each.doubt, default=None)
        if best is None or self.is_named or (_is_picture_name(key) and not best.is_guess):
            return best
        # A hash has 64 characters, which is a square too.
        return None if contents.utf8_text(data) or contents.utf32_text(data) else best

    def _in_array(self, key: str, array: Array) -> Found | None:
        if array.dtype == object:
            return self.under(key, array.ravel()[:_MOST_FRAMES].tolist())
        if array.dtype.kind == "c" or not array.size:
            return None
        is_likely = self.is_named or _is_picture_name(key)
        if array.ndim > 1 and self.may_guess:
            frames = _frames_of(array)
            if len(frames) and (is_likely or min(frames[0].shape[:2]) >= _SMALLEST_SIDE):
                return Found(key, frames, _SHAPED)
        for shape in self.shapes:
            channels, rest = divmod(array.size, math.prod(shape))
            if not rest and (channels == 1 or (len(shape) == 2 and channels in (3, 4))):
                whole = (*shape, channels) if len(shape) == 2 else shape
                return Found(key, _frames_of(array.reshape(whole)), _SHAPED)
        if self.may_guess and (
            is_likely or array.dtype == np.uint8 or array.size in _FAMOUS_LENGTHS
        ):
            for channels in (1, 3):
                side = math.isqrt(array.size // channels)
                if side >= _SMALLEST_SIDE and side * side * channels == array.size:
                    return Found(key, [array.reshape(side, side, channels)], _GUESSED)
        return None


def _is_picture_name(key: str) -> bool:
    return bool(_PICTURE_NAME.search(key)) and not _OTHER_NAME.search(key)


def _types_of(data: bytes) -> list[str]:
    """What raw bytes may hold, the likeliest first."""
    sample = data[: 2**20]
    widths = [width for width in (8, 4) if len(data) % width == 0]
    floats = [f"<f{width}" for width in widths[::-1] if are_plausible_floats(sample, width)]
    small = [f"<i{w}" for w in widths if 0 < np.frombuffer(sample, f"<u{w}").max(initial=0) < 2**16]
    return [*floats, *small, "u1", *(["<u2"] if len(data) % 2 == 0 else [])]


def _frames_of(array: Array) -> Sequence[Array]:
    """Channels may come first or last, and frames before either."""
    if array.ndim == 2:
        return [array]
    if array.shape[-1] > 4 and array.shape[-3] in (1, 3, 4):
        array = np.moveaxis(array, -3, -1)
    elif array.shape[-1] > _MOST_BANDS and array.shape[-3] != array.shape[-2]:
        array = array[..., None]
    return list(array.reshape(-1, *array.shape[-3:])[:_MOST_FRAMES])


def _resolved(shape: Shape, features: Mapping[str, Any]) -> tuple[int, ...]:
    sizes = []
    for size in shape:
        stored = _whole_numbers(features.get(size)) if isinstance(size, str) else (size,)
        if len(stored) != 1:
            raise DecodeError(f"the shape names {size!r}, which is not one positive integer here")
        sizes.append(stored[0])
    return tuple(sizes)


def _stored_shapes(features: Mapping[str, Any]) -> list[tuple[int, ...]]:
    """The shapes that keys such as `height`, `cols` and `shape` suggest."""
    numbers = {key: sizes for key in sorted(features) if (sizes := _whole_numbers(features[key]))}
    heights, widths, depths = (
        [sizes[0] for key, sizes in numbers.items() if len(sizes) == 1 and name.search(key)][
            :_MOST_SIZE_KEYS
        ]
        for name in SIZE_NAMES
    )
    whole = [sizes for key, sizes in numbers.items() if len(sizes) > 1 and "shape" in key.lower()]
    return [*whole[:_MOST_SIZE_KEYS], *product(heights, widths, depths), *product(heights, widths)]


def _whole_numbers(value: Any) -> tuple[int, ...]:
    is_sizes = isinstance(value, np.ndarray) and value.dtype.kind in "iu" and 0 < value.size <= 4
    return tuple(value.ravel().tolist()) if is_sizes and (value > 0).all() else ()
