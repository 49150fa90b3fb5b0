"""Changing an encoded image. Formats other than JPEG and WebP become PNG."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.features.images.headers import ORIENTATION_TAG, exif_orientation, image_header
from tfrecord_lite.features.images.pixels import (
    decode_image,
    decoding_errors,
    encode_image,
    open_image,
    pillow,
    scaled_part,
)
from tfrecord_lite.features.images.placement import Placement
from tfrecord_lite.features.specs import Resample

if TYPE_CHECKING:
    from PIL.Image import Image

_QUALITY = 95


def place_encoded(
    data: bytes, placement: Placement, resample: Resample, *, fast: bool = False
) -> bytes:
    """Crop, scale and pad an image, keeping any EXIF orientation."""
    (left, top), (width, height) = placement.offset, placement.size

    def change(image: Image) -> Image:
        mode = None
        # Pillow would not interpolate between palette colours or bits.
        if image.mode == "P" and resample != "nearest":
            mode = "RGBA" if "transparency" in image.info else "RGB"
        elif image.mode == "1" and resample != "nearest":
            mode = "L"
        elif image.mode == "CMYK" and placement.scaled != placement.size:  # Its zeros are white.
            mode = "RGB"
        # Cropping beyond the edges pads with zeros, and keeps a palette.
        edges = -left, -top, width - left, height - top
        return scaled_part(image, placement, resample, mode, fast=fast).crop(edges)

    return edit_image(data, change, orientation=exif_orientation(data))


def edit_image(data: bytes, change: Callable[[Image], Image], *, orientation: int) -> bytes:
    """Decode, `change` the Pillow image, and encode it with this EXIF orientation."""
    header = image_header(data)
    if header is not None and header.bits == 16:
        # Pillow has no 16-bit colour, so each channel is changed as floats.
        def change_channel(channel: Array) -> Array:
            changed = np.array(change(pillow().fromarray(channel.astype(np.float32))))
            return changed.round(out=changed).clip(0, 65535, out=changed).astype(np.uint16)

        channels = np.atleast_3d(decode_image(data, None)).transpose(2, 0, 1)
        return encode_image(np.dstack([*map(change_channel, channels)]))
    image = open_image(data)
    format = header.format if header and header.format in ("JPEG", "WEBP") else "PNG"
    options = {"quality": _QUALITY, "icc_profile": image.info.get("icc_profile"), "exif": b""}
    if orientation != 1:
        exif = pillow().Exif()
        exif[ORIENTATION_TAG] = orientation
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
