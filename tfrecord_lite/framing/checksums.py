"""The frame around a payload, and its two masked CRC-32C checksums.

8 bytes   payload length n, little-endian
4 bytes   masked checksum of those 8 bytes
n bytes   payload
4 bytes   masked checksum of the payload
"""

from __future__ import annotations

import itertools
import struct
from functools import cache, lru_cache

import numpy as np
from crc32c import crc32c

from tfrecord_lite._arrays import Array, Bytes, Positions, words_at

HEADER_BYTES = 12
FOOTER_BYTES = 4
FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES

LENGTH = struct.Struct("<Q")
CHECKSUM = struct.Struct("<I")

_MASK_DELTA = 0xA282EAD8
# Data followed by `its checksum ^ _TO_ZERO` has the checksum 0, which is also the starting value.
_TO_ZERO = 0x641F6454 ^ 0xFFFFFFFF


def mask(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


def footer_for(payload: bytes | memoryview) -> bytes:
    return CHECKSUM.pack(mask(crc32c(payload)))


@lru_cache(maxsize=4096)
def header_for(length: int) -> bytes:
    packed = LENGTH.pack(length)
    return packed + footer_for(packed)


def frames_of(payloads: list[bytes]) -> bytes:
    """Each payload in its frame, end to end."""
    checksums = _masked(np.fromiter(map(crc32c, payloads), np.uint32, len(payloads)))
    parts = [b""] * (3 * len(payloads))
    parts[0::3] = map(header_for, map(len, payloads))
    parts[1::3] = payloads
    parts[2::3] = checksums.astype("<u4").view("V4").tolist()
    return b"".join(parts)


def _masked(checksums: Array) -> Array:
    return (checksums >> 15 | checksums << 17) + np.uint32(_MASK_DELTA)


def length_in(header: bytes | memoryview) -> int | None:
    """The payload length in a header, or None if the header is short or fails its checksum."""
    if len(header) < HEADER_BYTES:
        return None
    length: int = LENGTH.unpack_from(header)[0]
    return length if header[:HEADER_BYTES] == header_for(length) else None


def count_intact(data: Bytes, bounds: Positions) -> int:
    """How many of the frames between consecutive `bounds` pass, up to the first that fails.

    One call checks them all, with the GIL released: each stored checksum is overwritten with the
    value that takes the running checksum back to 0. They are restored only if that check fails.
    """
    positions = np.concatenate([bounds[:-1] + LENGTH.size, bounds[1:] - FOOTER_BYTES])
    words = words_at(data, "<u4")
    stored = words[positions]
    rotated = stored - np.uint32(_MASK_DELTA)
    words[positions] = (rotated << 15 | rotated >> 17) ^ np.uint32(_TO_ZERO)
    view = data.data
    if crc32c(view[bounds[0] : bounds[-1]]) == 0:
        return len(bounds) - 1

    words[positions] = stored
    edges = bounds.tolist()
    for count, (start, end) in enumerate(itertools.pairwise(edges)):
        if length_in(view[start:end]) is None or not payload_matches(view[start:end]):
            return count
    return len(bounds) - 1


def payload_matches(frame: memoryview) -> bool:
    return frame[-FOOTER_BYTES:] == footer_for(frame[HEADER_BYTES:-FOOTER_BYTES])


def find_headers(data: Bytes) -> Positions:
    """Every position in `data` that starts a complete header with a valid checksum."""
    count = len(data) - HEADER_BYTES + 1
    two = data[:-1] | data[1:]
    four = two[:-2] | two[2:]
    # Lengths stay below 2**40, which rules out noise. A run of zeros is not a header either.
    small = (two[5 : 5 + count] | data[7 : 7 + count]) == 0
    blank = (four[:count] | four[4 : 4 + count] | four[8 : 8 + count]) == 0
    positions = np.flatnonzero(small & ~blank)

    crc = np.full(len(positions), crc32c(bytes(LENGTH.size)), np.uint32)
    for position, table in enumerate(_length_tables()):
        crc ^= table.take(data[position:].take(positions))
    found: Positions = positions[_masked(crc) == words_at(data, "<u4")[positions + LENGTH.size]]
    return found


@cache
def _length_tables() -> np.typing.NDArray[np.uint32]:
    """For each of a length's five low bytes, what each value XORs into the length's checksum."""
    zero = crc32c(bytes(LENGTH.size))
    return np.array(
        [[crc32c(LENGTH.pack(byte << 8 * at)) ^ zero for byte in range(256)] for at in range(5)],
        np.uint32,
    )
