"""Pictures as TFDS gives them: always with a channel axis, and 8-bit, 16-bit or float."""

from __future__ import annotations

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.contents import image_header
from tfrecord_lite.features.images import decode_image, open_image

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_PNG_DEPTH, _PNG_COLOUR, _PNG_PALETTE = 24, 25, 3


def decode_picture(data: bytes, channels: int, dtype: str) -> Array:
    """`channels` of 0 or less keeps the stored ones."""
    if dtype == "float32":
        # Each pixel's four channels are the bytes of one float.
        return decode_image(data, "RGBA").view("<f4").astype(np.float32, copy=False)
    header = image_header(data)
    is_png = header is not None and header.format == "PNG"
    if channels <= 0:
        is_palette = is_png and data[_PNG_COLOUR] == _PNG_PALETTE
        channels = 3 if is_palette or not header or not header.channels else header.channels
    if dtype == "uint16" and header and is_png and data[_PNG_DEPTH] == 16:
        return _with_channels(_sixteen_bits(data, header.channels), channels)
    pixels = np.atleast_3d(decode_image(data, _MODES.get(channels, "RGB")))
    return pixels.astype(np.uint16) * np.uint16(257) if dtype == "uint16" else pixels


def _sixteen_bits(data: bytes, channels: int) -> Array:
    high = decode_image(data, None)
    if channels == 1:
        return np.atleast_3d(high).astype(np.uint16)
    # Of a colour picture Pillow keeps the high bytes only. Told that the file is laid out in
    # another way, with as many bytes a pixel, it gives the low ones.
    image = open_image(data)
    layout = "RGBA" if channels == 2 else f"{_MODES[channels]};16L"
    [tile] = image.tile
    image.tile = [tile._replace(args=layout) if hasattr(tile, "_replace") else (*tile[:3], layout)]
    other = np.array(image)
    if channels == 2:
        return other.view(">u2").astype(np.uint16)
    pixels: Array = high.astype(np.uint16) << 8 | other
    return pixels


def _with_channels(pixels: Array, channels: int) -> Array:
    stored = pixels.shape[2]
    if stored == channels:
        return pixels
    if stored > 2 >= channels:
        raise DecodeError("the 16-bit picture is in colour, but features.json says that it is grey")
    has_alpha = stored % 2 == 0
    colour = pixels[..., : stored - has_alpha]
    colour = colour.repeat(3, axis=2) if channels > 2 >= stored else colour
    alpha = pixels[..., -1:] if has_alpha else np.full_like(pixels[..., :1], 0xFFFF)
    return np.dstack([colour, alpha]) if channels % 2 == 0 else colour.copy()
