"""Frames made the slow, obvious way, so that the tests do not depend on the code under test."""

import io
import struct

from crc32c import crc32c

import tfrecord_lite as tfr


def masked(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + masked(struct.pack("<Q", length))


def frame(payload):
    return header(len(payload)) + payload + masked(payload)


def framed(payloads):
    return b"".join(map(frame, payloads))


def starts_of(payloads):
    """Where each frame starts, and where the last ends."""
    starts = [0]
    for payload in payloads:
        starts.append(starts[-1] + len(payload) + 16)
    return starts


def flipped(data, bit):
    changed = bytearray(data)
    changed[bit // 8] ^= 1 << bit % 8
    return bytes(changed)


class Pipe:
    """A stream that is not seekable, and gives at most `max_read` bytes per read."""

    def __init__(self, data, max_read=1 << 30):
        self._data, self._max_read = io.BytesIO(data), max_read

    def read(self, size):
        return self._data.read(min(size, self._max_read))


def salvage(source, **options):
    """The records that survive, and the errors."""
    errors = []
    source = io.BytesIO(source) if isinstance(source, bytes) else source
    return list(tfr.read_records(source, on_corrupt=errors.append, **options)), errors


def until_error(items):
    """What an iterator delivers, and the error of ours that ends it, if any."""
    delivered = []
    try:
        for item in items:
            delivered.append(item)
    except tfr.TFRecordError as error:
        return delivered, error
    return delivered, None
