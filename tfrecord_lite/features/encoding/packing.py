"""Writing the wire form of an Example by hand.

protobuf's own map order differs between processes and backends. Here the caller sorts the
entries, each has both key and value, and each list of numbers is one packed run: the form that
every parser reads alike.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TypeAlias

from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.values import BYTES, FLOAT, INT, NO_KIND, Stored
from tfrecord_lite.features.vectorised.varints import encode_varint
from tfrecord_lite.protos.example_pb2 import Int64List

# A feature's kind, with its packed numbers or its delimited bytes values.
Packed: TypeAlias = tuple[int, bytes]
NOTHING: Packed = (NO_KIND, b"")

# No protobuf parser reads a larger message.
_MAX_MESSAGE_BYTES = (2 << 30) - 1


@lru_cache(maxsize=4096)
def opening(number: int, size: int) -> bytes:
    """The tag and length of a length-delimited field."""
    return bytes([number << 3 | 2]) + encode_varint(size)


def pack(stored: Stored) -> Packed:
    if stored is None:
        return NOTHING
    if isinstance(stored, list):
        return pack_bytes(stored)
    if stored.dtype.kind == "f":
        return FLOAT, stored.astype("<f4", copy=False).tobytes()
    if len(stored) > 16 and stored.view("u8").max() < 0x80:
        return INT, stored.astype("u1").tobytes()
    return pack_ints(stored.tolist())


def pack_bytes(values: Iterable[bytes]) -> Packed:
    return BYTES, b"".join([part for value in values for part in (opening(1, len(value)), value)])


def pack_ints(values: list[int]) -> Packed:
    """The values must fit int64."""
    if len(values) <= 4:
        return INT, b"".join(map(encode_varint, values))
    field = Int64List(value=values).SerializeToString()
    start = 2
    while field and field[start - 1] >= 0x80:
        start += 1
    return INT, field[start:]


def feature_opening(kind: int, size: int) -> bytes:
    """What precedes `size` packed bytes in a Feature."""
    if kind == NO_KIND:
        return b""
    run = opening(1, size) if size and kind != BYTES else b""
    return opening(kind, len(run) + size) + run


@lru_cache(maxsize=1 << 15)
def entry_opening(key: str, kind: int, size: int) -> bytes:
    """What precedes `size` packed bytes in a map entry. Records mostly repeat these."""
    try:
        name = key.encode()
    except UnicodeError:
        raise EncodeError("the key has no UTF-8 form", key=key) from None
    feature = feature_opening(kind, size)
    inner = opening(1, len(name)) + name + opening(2, len(feature) + size) + feature
    return opening(1, len(inner) + size) + inner


def steps_entry(key: str, steps: Iterable[Packed]) -> bytes:
    features = [feature_opening(kind, len(body)) + body for kind, body in steps]
    _, body = pack_bytes(features)
    return entry_opening(key, NO_KIND, len(body)) + body


def payload_of(context: Sequence[bytes], lists: Sequence[bytes] = ()) -> bytes:
    """An Example from the pieces of its entries; a SequenceExample with feature lists too."""
    size = sum(map(len, context))
    pieces = [opening(1, size), *context] if size else []
    if lists and (size := sum(map(len, lists))):
        pieces += (opening(2, size), *lists)
    payload = b"".join(pieces)
    if len(payload) > _MAX_MESSAGE_BYTES:
        raise EncodeError(f"the record takes {len(payload):,} bytes; protobuf stops at 2 GiB")
    return payload
