"""Rotating and scaling encoded images and masks. Formats other than JPEG and WebP become PNG."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection.checks.geometry import Size
from tfrecord_lite.features.images import pixels as images
from tfrecord_lite.features.images.headers import ORIENTATION_TAG, exif_orientation, image_header
from tfrecord_lite.features.images.pixels import pillow

if TYPE_CHECKING:
    from PIL.Image import Image

_QUALITY = 95


def auto_orient(data: bytes) -> bytes:
    """The image with its pixels as its EXIF shows them, and without EXIF. An upright one is kept.

    Raises:
        DecodeError: The image is damaged.
    """
    orientation = exif_orientation(data)
    return data if orientation == 1 else orient(data, orientation)


def orient(data: bytes, orientation: int) -> bytes:
    """Apply an EXIF orientation from 2 to 8 to the pixels."""
    return _transform(data, lambda image: _upright(image, orientation), orientation=1)


def resize(data: bytes, size: Size, *, is_mask: bool = False) -> bytes:
    """Scale to (width, height), keeping any EXIF orientation. A mask keeps its exact values."""

    def scale(image: Image) -> Image:
        if is_mask:
            return images.resize(image, size, "nearest")
        # Pillow would not interpolate between palette colours or bits.
        if image.mode == "P":
            image = image.convert("RGBA" if "transparency" in image.info else "RGB")
        elif image.mode == "1":
            image = image.convert("L")
        return images.resize(image, size, "lanczos")

    return _transform(data, scale, orientation=exif_orientation(data))


def orient_array(masks: Array, orientation: int) -> Array:
    """`orient` for float masks `[n, height, width]`."""
    planes = map(pillow().fromarray, masks)
    return np.stack([np.asarray(_upright(plane, orientation)) for plane in planes])


def resize_array(masks: Array, size: Size) -> Array:
    """`resize` for float masks `[n, height, width]`."""
    return np.stack([images.resize_array(mask, size, "nearest") for mask in masks])


def size_within(size: Size, max_side: int) -> Size:
    """`size`, scaled down so that its longer side is at most `max_side`."""
    scale = min(max_side / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def _upright(image: Image, orientation: int) -> Image:
    """Apply `orientation`, whatever the image's own EXIF says: a mask follows its image."""
    from PIL.ImageOps import exif_transpose

    image = image.copy()
    image.info.pop("exif", None)
    image.getexif()[ORIENTATION_TAG] = orientation
    return exif_transpose(image)


def _transform(data: bytes, change: Callable[[Image], Image], *, orientation: int) -> bytes:
    """Decode, `change` the Pillow image, and encode it with this EXIF orientation."""
    header = image_header(data)
    if header is not None and header.bits == 16:
        # Pillow has no 16-bit colour, so each channel is changed as floats.
        def change_channel(channel: Array) -> Array:
            changed = np.array(change(pillow().fromarray(channel.astype(np.float32))))
            return changed.round(out=changed).clip(0, 65535, out=changed).astype(np.uint16)

        channels = np.atleast_3d(images.decode_image(data, None)).transpose(2, 0, 1)
        return images.encode_image(np.dstack([*map(change_channel, channels)]))
    image = images.open_image(data)
    format = header.format if header and header.format in ("JPEG", "WEBP") else "PNG"
    options = {"quality": _QUALITY, "icc_profile": image.info.get("icc_profile"), "exif": b""}
    if orientation != 1:
        exif = pillow().Exif()
        exif[ORIENTATION_TAG] = orientation
        options["exif"] = exif.tobytes()
    encoded = io.BytesIO()
    with images.decoding_errors():
        if format == "PNG" and image.mode == "CMYK":
            image = image.convert("RGB")
        result = change(image)
        # XMP may hold an orientation too.
        result.info.pop("xmp", None)
        result.save(encoded, format, **options)
    return encoded.getvalue()
