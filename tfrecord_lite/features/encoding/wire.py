"""Protobuf's wire format: varints, and the headers of length-delimited fields."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np

from tfrecord_lite._arrays import Array, Bytes


@lru_cache(maxsize=4096)
def field_header(number: int, size: int) -> bytes:
    """The tag and length of a length-delimited field."""
    return bytes([number << 3 | 2]) + encode_varint(size)


def repeated_field(values: Iterable[bytes]) -> bytes:
    """The values as a repeated field 1, which is how a BytesList or FeatureList holds them."""
    return b"".join([part for value in values for part in (field_header(1, len(value)), value)])


def encode_varint(value: int) -> bytes:
    continued, last = _varint_tables()
    if 0 <= value < 1 << 14:
        return last[value]
    value &= 0xFFFFFFFFFFFFFFFF
    encoded = b""
    while value >= 1 << 14:
        encoded += continued[value & 0x3FFF]
        value >>= 14
    return encoded + last[value]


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


@cache
def _varint_tables() -> tuple[list[bytes], list[bytes]]:
    """The bytes for any 14 bits of a value: where more bits follow, and where none do."""
    bits = np.arange(1 << 14)
    spread = (bits & 0x7F | bits >> 7 << 8).astype("<u2")
    continued, last = ((spread | top).astype("<u2").view("V2").tolist() for top in (0x8080, 0x80))
    return continued, [bytes([value]) for value in range(0x80)] + last[0x80:]
