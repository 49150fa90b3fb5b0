"""Recognising what a bytes value holds, without any optional package."""

from __future__ import annotations

import struct
from typing import NamedTuple

from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.tensors import tensor_header

_PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
# Start-of-frame markers: 0xC0 to 0xCF, less three that mean something else.
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class ImageHeader(NamedTuple):
    """The sizes are 0 where the header does not give them away cheaply."""

    format: str
    width: int = 0
    height: int = 0
    channels: int = 0


def image_header(data: bytes) -> ImageHeader | None:
    if data.startswith(b"\xff\xd8\xff"):
        return _jpeg_header(data)
    if data.startswith(b"\x89PNG\r\n\x1a\n") and len(data) >= 26:
        width, height, _, colour = struct.unpack_from(">IIBB", data, 16)
        return ImageHeader("PNG", width, height, _PNG_CHANNELS.get(colour, 0))
    if data.startswith((b"GIF87a", b"GIF89a")) and len(data) >= 10:
        width, height = struct.unpack_from("<HH", data, 6)
        return ImageHeader("GIF", width, height, 3)
    if data.startswith(b"BM") and data[6:10] == bytes(4) and len(data) >= 26:
        width, height = struct.unpack_from("<ii", data, 18)
        return ImageHeader("BMP", width, abs(height))
    if data.startswith(b"RIFF") and data.startswith(b"WEBP", 8):
        return ImageHeader("WEBP")
    if data.startswith((b"II*\0", b"MM\0*")):
        return ImageHeader("TIFF")
    return None


def _jpeg_header(data: bytes) -> ImageHeader | None:
    position = 2
    while position + 10 <= len(data) and data[position] == 0xFF:
        marker = data[position + 1]
        if marker in _JPEG_FRAME_MARKERS:
            height, width, channels = struct.unpack_from(">HHB", data, position + 5)
            return ImageHeader("JPEG", width, height, channels)
        is_filler = marker == 0xFF
        position += 1 if is_filler else 2 + int.from_bytes(data[position + 2 : position + 4], "big")
    # Raw pixels can start with the signature too, but not with a usual first segment as well.
    return ImageHeader("JPEG") if data[3:4] in (b"\xe0", b"\xe1", b"\xdb") else None


def utf8_text(data: bytes) -> str | None:
    """The text, if `data` is UTF-8 and free of the control characters that binary data has."""
    return _readable(data, "utf-8")


def utf32_text(data: bytes) -> str | None:
    """The text, if `data` is what `tobytes()` makes of a NumPy string."""
    if len(data) % 4 or data[3:4] != b"\0":
        return None
    stripped = data.rstrip(b"\0")
    return _readable(data[: -(-len(stripped) // 4) * 4], "utf-32-le") or None


def is_tensor(data: bytes) -> bool:
    # The type comes first, then the shape.
    if data[:1] != b"\x08" or data[2:3] != b"\x12":
        return False
    try:
        tensor_header(data)
    except DecodeError:
        return False
    return True


def spec_for_bytes(data: bytes) -> str:
    """The source of the spec that best reads this one value."""
    if image_header(data):
        return "Image()"
    if is_tensor(data):
        return "Tensor()"
    if utf32_text(data):
        return "Text('utf-32-le')"
    return "bytes" if utf8_text(data) is None else "str"


_CONTROLS = dict.fromkeys([*range(9), *range(14, 27), *range(28, 32), 127])


def _readable(data: bytes, encoding: str) -> str | None:
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        return None
    return text if text.isprintable() or len(text.translate(_CONTROLS)) == len(text) else None
