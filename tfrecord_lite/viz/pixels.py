"""From encoded bytes or arrays of any type to RGB pictures that can be shown."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.images import open_image, pillow

Size = tuple[int, int]


def picture_of(stored: bytes | Array, side: int | None = None) -> tuple[Any, Size]:
    """An RGB picture and its stored size. Given `side`, it may come smaller, but not below that.

    EXIF and alpha are ignored, as they are in training.
    """
    if not isinstance(stored, bytes):
        picture = _from_array(stored)
        return picture, picture.size
    picture = open_image(stored)
    size = picture.size
    try:
        if side:
            picture.draft("RGB", fitted(size, side))
        if picture.mode.startswith(("I", "F")):
            return _from_array(np.asarray(picture)), size
        picture.info.pop("transparency", None)
        picture = picture.convert("RGB")
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise errors of many types on bad bytes.
        raise DecodeError(f"the picture is damaged ({error})") from None
    picture.info.clear()
    return picture, size


def fitted(size: Size, side: int) -> Size:
    """`size`, scaled so that the longer of the two is `side`."""
    width, height = (max(round(length * side / max(size)), 1) for length in size)
    return width, height


def resized(picture: Any, size: Size) -> Any:
    """A new picture. Pixels that are much enlarged stay square, so that they can be counted."""
    filters = pillow().Resampling
    if size[0] >= 3 * picture.width:
        return picture.resize(size, filters.NEAREST)
    return picture.resize(size, filters.BICUBIC, reducing_gap=2.0)


def sampled(plane: Array, size: Size) -> Array:
    """A mask at another size, without mixing its values."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(np.intp)
        for new, old in zip(size[::-1], plane.shape[:2], strict=True)
    )
    return np.asarray(plane[rows][:, columns])


def _from_array(array: Array) -> Any:
    planes = np.atleast_3d(array)
    planes = planes[..., :3] if planes.shape[2] >= 3 else planes[..., 0]
    return pillow().fromarray(np.ascontiguousarray(_as_bytes(planes))).convert("RGB")


def _as_bytes(array: Array) -> Array:
    """0 to 1 and whole numbers to 255 keep their brightness. Anything else is stretched."""
    if array.dtype == np.uint8:
        return array
    with np.errstate(all="ignore"):
        values = array.astype(np.float32)
        finite = values[np.isfinite(values)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
        if low >= 0 and high <= 1:
            low, high = 0, 1
        elif low >= 0 and high <= 255 and (finite == np.rint(finite)).all():
            low, high = 0, 255
        scaled = (values - low) * (255 / ((high - low) or math.inf))
        return np.asarray(np.rint(np.nan_to_num(scaled).clip(0, 255)), np.uint8)
