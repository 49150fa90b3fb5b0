"""Protobuf's wire format: varints, and the headers of length-delimited fields."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tfrecord_lite._arrays import Array, Bytes

MAX_SHORT_VARINT = (1 << 28) - 1

_ONE = np.uint32(1)
# For each byte but the last: the flag that says that more follow, and the bits from there up.
_FLAGS_AND_MASKS = [(np.uint32(1 << bit), np.uint32((1 << 32) - (1 << bit))) for bit in (7, 15, 23)]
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
    if value < 1 << 14:
        if value >= 0:
            return _LAST[value]
        if value >= -(1 << 14):
            return _CONTINUED[value] + _HIGH_ONES
        value += 1 << 64
    if value < 1 << 28:
        return _CONTINUED[value & 0x3FFF] + _LAST[value >> 14]
    return (
        _CONTINUED[value & 0x3FFF] + _CONTINUED[value >> 14 & 0x3FFF] + encode_varint(value >> 28)
    )


def encode_varints(values: Array) -> tuple[Bytes, Array]:
    """The int64 values packed end to end, and the size of each."""
    rest = values.astype(np.uint64)
    width = -(-int(rest.max(initial=1)).bit_length() // 7)
    groups = np.empty((len(values), width), np.uint8)
    is_used = np.ones((len(values), width), bool)
    sizes = np.ones(len(values), np.uint8)
    for position in range(width - 1):
        low = rest.astype(np.uint8) & 0x7F
        rest >>= np.uint64(7)
        is_used[:, position + 1] = continues = rest != 0
        groups[:, position] = low | continues.view(np.uint8) << 7
        sizes += continues
    groups[:, -1] = rest
    return groups.ravel().compress(is_used.ravel()), sizes


def encode_short_varints(values: Array, largest: int) -> bytes:
    """Values from 0 to `MAX_SHORT_VARINT`, packed end to end. Each is built in a 32-bit word."""
    words = values.astype(np.uint32)
    flags = np.zeros(len(words), np.uint32)
    for flag, mask in _FLAGS_AND_MASKS[: (largest.bit_length() - 1) // 7]:
        high = words & mask
        # Adding the high bits moves them up by one, which leaves room for the flag.
        words += high
        flags += np.minimum(high, flag)
    groups = (words + flags).astype("<u4", copy=False).view(np.uint8)
    is_used = (flags + flags + _ONE).astype("<u4", copy=False).view(bool)
    return groups.compress(is_used).tobytes()


def _varint_tables() -> tuple[list[bytes], list[bytes]]:
    """The bytes for any 14 bits of a value: where more bits follow, and where none do."""
    bits = np.arange(1 << 14)
    spread = (bits & 0x7F | bits >> 7 << 8).astype("<u2")
    continued, last = ((spread | top).astype("<u2").view("V2").tolist() for top in (0x8080, 0x80))
    return continued, [bytes([value]) for value in range(0x80)] + last[0x80:]


_CONTINUED, _LAST = _varint_tables()
