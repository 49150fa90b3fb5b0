"""Rotating and scaling encoded images and masks. Formats other than JPEG and WebP become PNG."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection.checks.geometry import Size
from tfrecord_lite.features.image_headers import exif_orientation, image_header
from tfrecord_lite.features.images import (
    decode_image,
    decoding_errors,
    encode_image,
    open_image,
    pillow,
)

# Pillow's name for the step that makes an image of each EXIF orientation upright.
_TRANSPOSES = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
_ORIENTATION_TAG = 0x0112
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
    step = pillow().Transpose[_TRANSPOSES[orientation]]
    return _transform(data, lambda image: image.transpose(step), orientation=1)


def resize(data: bytes, size: Size, *, is_mask: bool = False) -> bytes:
    """Scale to (width, height), keeping any EXIF orientation. A mask keeps its exact values."""
    resampling = pillow().Resampling

    def scale(image: Any) -> Any:
        if is_mask:
            return image.resize(size, resampling.NEAREST)
        # Pillow would not interpolate between palette colours or bits.
        if image.mode == "P":
            image = image.convert("RGBA" if "transparency" in image.info else "RGB")
        elif image.mode == "1":
            image = image.convert("L")
        if image.mode in ("RGBA", "LA"):
            # Pillow would blacken transparent pixels, whose colours training still sees.
            bands = [band.resize(size, resampling.LANCZOS) for band in image.split()]
            return pillow().merge(image.mode, bands)
        return image.resize(size, resampling.LANCZOS)

    return _transform(data, scale, orientation=exif_orientation(data))


def orient_array(masks: Array, orientation: int) -> Array:
    """`orient` for float masks `[n, height, width]`."""
    step = pillow().Transpose[_TRANSPOSES[orientation]]
    return np.stack([pillow().fromarray(mask).transpose(step) for mask in masks])


def resize_array(masks: Array, size: Size) -> Array:
    """`resize` for float masks `[n, height, width]`."""
    nearest = pillow().Resampling.NEAREST
    return np.stack([pillow().fromarray(mask).resize(size, nearest) for mask in masks])


def size_within(size: Size, max_side: int) -> Size:
    """`size`, scaled down so that its longer side is at most `max_side`."""
    scale = min(max_side / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def _transform(data: bytes, change: Callable[[Any], Any], *, orientation: int) -> bytes:
    """Decode, `change` the Pillow image, and encode it with this EXIF orientation."""
    header = image_header(data)
    if header is not None and header.bits == 16:
        # Pillow has no 16-bit colour, so each channel is changed as floats.
        channels = np.atleast_3d(decode_image(data, None)).astype(np.float32).transpose(2, 0, 1)
        changed = np.dstack([change(pillow().fromarray(channel)) for channel in channels])
        return encode_image(changed.round().clip(0, 65535).astype(np.uint16))
    image = open_image(data)
    format = header.format if header and header.format in ("JPEG", "WEBP") else "PNG"
    options = {"quality": _QUALITY, "icc_profile": image.info.get("icc_profile"), "exif": b""}
    if orientation != 1:
        exif = pillow().Exif()
        exif[_ORIENTATION_TAG] = orientation
        options["exif"] = exif.tobytes()
    encoded = io.BytesIO()
    with decoding_errors():
        if format == "PNG" and image.mode == "CMYK":
            image = image.convert("RGB")
        result = change(image)
        # XMP may hold an orientation too.
        result.info.pop("xmp", None)
        result.save(encoded, format, **options)
    return encoded.getvalue()
