"""Which bytes are text, and which text is base64.

Text is valid UTF-8 in which at most 1% of the bytes are control characters. Scraped text has a
stray one now and then, while an array of small numbers, which is valid UTF-8 too, has many.
"""

from __future__ import annotations

import base64
import binascii
import re
from collections.abc import Sequence

# All control characters but whitespace and escape.
_CONTROLS = bytes([*range(9), *range(14, 27), *range(28, 32), 127])
_MAX_CONTROL_FRACTION = 0.01
_BASE64 = re.compile(rb"[A-Za-z0-9+/_-]{24,}={0,2}")
_HEX = re.compile(rb"[0-9a-fA-F-]*")


class TextCheck:
    """Applies the rule to many values taken together, such as all the values of one key."""

    def __init__(self) -> None:
        self._is_utf8 = True
        self._bytes = 0
        self._controls = 0

    @property
    def is_text(self) -> bool:
        return self._is_utf8 and self._controls <= _MAX_CONTROL_FRACTION * self._bytes

    def add(self, values: Sequence[bytes]) -> None:
        if not self._is_utf8 or not values:
            return
        # The separator keeps two halves of a character from passing as one.
        joined = b"\n".join(values)
        try:
            joined.decode()
        except UnicodeDecodeError:
            self._is_utf8 = False
            return
        self._bytes += len(joined) - (len(values) - 1)
        self._controls += _count_controls(joined)


def utf8_text(data: bytes) -> str | None:
    """`data` as text, or None if it is binary."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    return text if _count_controls(data) <= _MAX_CONTROL_FRACTION * len(data) else None


def utf32_text(data: bytes) -> str | None:
    """The text, if `data` is what `tobytes()` makes of a NumPy string, and otherwise None."""
    if len(data) % 4 or data[3:4] != b"\0":
        return None
    try:
        text = data.decode("utf-32-le").rstrip("\0")
    except UnicodeDecodeError:
        return None
    # An int32 array of small numbers is valid UTF-32, so no control character is allowed here.
    return text if text and not _count_controls(text.encode()) else None


def is_base64(data: bytes) -> bool:
    """Whether `data` is base64 text, and not a hash, a name or a path."""
    if not _BASE64.fullmatch(data) or _HEX.fullmatch(data[:256]):
        return False
    # Short names and paths use the same alphabet, but have no padding.
    return len(data) >= 256 or (len(data) % 4 == 0 and data.endswith(b"="))


def from_base64(data: bytes) -> bytes:
    """Decode either alphabet, with or without padding. Empty if that fails."""
    try:
        return base64.urlsafe_b64decode(data + b"==")
    except binascii.Error:
        return b""


def _count_controls(data: bytes) -> int:
    return len(data) - len(data.translate(None, _CONTROLS))
