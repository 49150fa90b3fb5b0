"""Protobuf's wire format: varints, and the headers of length-delimited fields."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from tfrecord_lite._arrays import Array

_SHIFTS = np.arange(0, 64, 7, dtype=np.uint64)[:, None]
_CONTINUES = np.uint8(0x80)
# The end of a negative number's varint, after its low 14 bits.
_HIGH_ONES = b"\xff" * 7 + b"\x01"


@lru_cache(maxsize=4096)
def field_header(number: int, size: int) -> bytes:
    """The tag and length of a length-delimited field."""
    return bytes([number << 3 | 2]) + encode_varint(size)


@lru_cache(maxsize=4096)
def value_header(size: int) -> bytes:
    """`field_header` for field 1. A cache finds a single integer much faster than a pair."""
    return field_header(1, size)


def repeated_field(values: Sequence[bytes]) -> bytes:
    """The values as a repeated field 1, which is how a BytesList or FeatureList holds them."""
    parts = [b""] * (2 * len(values))
    parts[0::2] = map(value_header, map(len, values))
    parts[1::2] = values
    return b"".join(parts)


def encode_varint(value: int) -> bytes:
    continued, last = _varint_tables()
    if value < 0:
        if value >= -(1 << 14):
            return continued[value] + _HIGH_ONES
        value += 1 << 64
    encoded = b""
    while value >= 1 << 14:
        encoded += continued[value & 0x3FFF]
        value >>= 14
    return encoded + last[value]


def encode_varints(values: Array, largest: int) -> tuple[bytes, Array]:
    """uint64 values packed end to end, and `[width, n]` booleans for the bytes that each takes."""
    width = max(-(-largest.bit_length() // 7), 1)
    rest = values >> _SHIFTS[:width]
    is_used = rest.astype(bool)
    is_used[0] = True
    groups = rest.astype(np.uint8)
    groups[:-1] |= is_used[1:].view(np.uint8) * _CONTINUES
    return groups.T.ravel().compress(is_used.T.ravel()).tobytes(), is_used


@cache
def _varint_tables() -> tuple[list[bytes], list[bytes]]:
    """The bytes for any 14 bits of a value: where more bits follow, and where none do."""
    bits = np.arange(1 << 14)
    spread = (bits & 0x7F | bits >> 7 << 8).astype("<u2")
    continued, last = ((spread | top).astype("<u2").view("V2").tolist() for top in (0x8080, 0x80))
    return continued, [bytes([value]) for value in range(0x80)] + last[0x80:]
