"""Turning stored images and masks into Pillow images that can be displayed."""

from __future__ import annotations

import io
import math
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.features.images.pixels import (
    decoding_errors,
    open_image,
    pillow,
    resize,
    resize_array,
)
from tfrecord_lite.features.images.placement import Size
from tfrecord_lite.features.images.search import Frame
from tfrecord_lite.viz.class_labels import Colour

if TYPE_CHECKING:
    from PIL.Image import Image

    PillowImage: TypeAlias = Image
else:
    try:
        from PIL.Image import Image as PillowImage
    except ImportError:  # `pillow()` says what to install, once something is drawn.
        PillowImage = object

_FILL_OPACITY, _EDGE_OPACITY = 105, 235


def to_rgb(frame: Frame, side: int | None = None) -> tuple[PillowImage, Size]:
    """A frame as an RGB image, and its stored size. EXIF and alpha are ignored, as in training.

    With `side`, a JPEG may be decoded at a smaller size whose longer side is at least that.
    """
    if not isinstance(frame, bytes):
        image = _array_to_rgb(frame)
        return image, image.size
    opened = open_image(frame, "RGB")
    size = opened.size
    with decoding_errors():
        if side:
            opened.draft("RGB", scale_to_side(size, side))
        if opened.mode.startswith(("I", "F")):
            # Scaling the values takes several copies as floats, so drop unneeded pixels first.
            if side and max(size) > 4 * side:
                opened = resize(opened, scale_to_side(size, 4 * side), "nearest")
            return _array_to_rgb(np.asarray(opened)), size
        opened.info.pop("transparency", None)
        image = opened.convert("RGB")
    image.info.clear()
    return image, size


def to_bytes(image: PillowImage, format: str, **save_options: Any) -> bytes:
    stream = io.BytesIO()
    image.save(stream, format, **save_options)
    return stream.getvalue()


def scale_to_side(size: Size, side: int) -> Size:
    """`size`, scaled so that its longer side is `side`."""
    width, height = (max(round(length * side / max(size)), 1) for length in size)
    return width, height


def rescaled(image: PillowImage, size: Size) -> PillowImage:
    """A resized copy. At three times the size or more, the pixels stay sharp squares."""
    if size[0] >= 3 * image.width:
        return resize(image, size, "nearest")
    return resize(image, size, "bicubic", reducing_gap=2.0)


def mask_layer(mask: Array, colour: Colour, size: Size) -> PillowImage:
    """An instance mask as a translucent palette image, with a more opaque edge."""
    inside = resize_array(mask.astype(np.uint8), size, "nearest") > 0
    eroded = inside.copy()
    eroded[1:] &= inside[:-1]
    eroded[:-1] &= inside[1:]
    eroded[:, 1:] &= inside[:, :-1]
    eroded[:, :-1] &= inside[:, 1:]
    indexes = inside.astype(np.uint8) + eroded
    return _palette_image(indexes, [colour] * 3, [0, _EDGE_OPACITY, _FILL_OPACITY])


def palette_layer(indexes: Array, colours: list[Colour | None]) -> PillowImage:
    """A translucent palette image, which is clear where the colour is None."""
    opacities = [_FILL_OPACITY if colour else 0 for colour in colours]
    return _palette_image(indexes, [colour or (0, 0, 0) for colour in colours], opacities)


def tint(image: PillowImage, layer: PillowImage) -> None:
    """Draw a translucent layer of the same size on `image`."""
    layer = layer.convert("RGBA")
    if bounds := layer.getbbox():
        part = layer.crop(bounds)
        image.paste(part, bounds[:2], part)


def _palette_image(indexes: Array, colours: list[Colour], opacities: list[int]) -> PillowImage:
    image: PillowImage = pillow().fromarray(np.ascontiguousarray(indexes))
    image.putpalette([channel for colour in colours for channel in colour])
    image.info["transparency"] = bytes(opacities)
    return image


def _array_to_rgb(array: Array) -> PillowImage:
    pixels = np.atleast_3d(array)
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    image: PillowImage = pillow().fromarray(np.ascontiguousarray(_to_uint8(pixels)))
    return image.convert("RGB")


def _to_uint8(array: Array) -> Array:
    """Floats from 0 to 1 and integers up to 255 keep their brightness. Others are normalised."""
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
