"""Recognising what a bytes value holds, without any optional package."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import image_headers
from tfrecord_lite.features.tensors import tensor_header

# For `str.translate`: control characters that are common in binary data and rare in text.
_CONTROL_CHARACTERS = dict.fromkeys([*range(9), *range(14, 27), *range(28, 32), 127])
_BASE64 = re.compile(rb"[A-Za-z0-9+/_-]{24,}={0,2}")
_HEX = re.compile(rb"[0-9a-fA-F-]*")


class ImageHeader(NamedTuple):  # REMOVE-ALIAS
    format: str
    width: int = 0
    height: int = 0
    channels: int = 0


def image_header(data: bytes) -> ImageHeader | None:  # REMOVE-ALIAS
    header = image_headers.image_header(data)
    return header and ImageHeader(header.format, header.width, header.height, header.channels)


def utf8_text(data: bytes) -> str | None:
    """The text, if `data` is UTF-8 and free of the control characters that binary data has."""
    return _decode_text(data, "utf-8")


def utf32_text(data: bytes) -> str | None:
    """The text, if `data` is what `tobytes()` makes of a NumPy string."""
    if len(data) % 4 or data[3:4] != b"\0":
        return None
    stripped = data.rstrip(b"\0")
    return _decode_text(data[: -(-len(stripped) // 4) * 4], "utf-32-le") or None


def is_tensor(data: bytes) -> bool:
    """Whether `data` is a serialised TensorProto, which starts with its type and then its shape."""
    if data[:1] != b"\x08" or data[2:3] != b"\x12":
        return False
    try:
        tensor_header(data)
    except DecodeError:
        return False
    return True


def is_base64(data: bytes) -> bool:
    """Whether `data` is base64 text, and not a hash, a name or a path."""
    if not _BASE64.fullmatch(data) or _HEX.fullmatch(data[:256]):
        return False
    # Short names and paths use the same alphabet, but have no padding.
    return len(data) >= 256 or (len(data) % 4 == 0 and data.endswith(b"="))


def are_plausible_floats(data: bytes, itemsize: int) -> bool:
    """Whether `data`, read as floats of `itemsize` bytes, has only ordinary magnitudes."""
    magnitudes = np.abs(np.frombuffer(data, f"<f{itemsize}", len(data) // itemsize))
    with np.errstate(invalid="ignore"):
        is_ordinary = (magnitudes == 0) | ((magnitudes > 1e-12) & (magnitudes < 1e12))
        return bool(magnitudes.any() and is_ordinary.all())


def spec_for_bytes(data: bytes) -> str:
    """The spec that best reads this one value, as Python source."""
    if image_headers.image_header(data):
        return "Image()"
    if is_tensor(data):
        return "Tensor()"
    if utf32_text(data):
        return "Text('utf-32-le')"
    return "bytes" if utf8_text(data) is None else "str"


def _decode_text(data: bytes, encoding: str) -> str | None:
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        return None
    is_text = text.isprintable() or len(text.translate(_CONTROL_CHARACTERS)) == len(text)
    return text if is_text else None
