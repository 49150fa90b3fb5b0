"""Compressed files: an inflated copy for `Dataset`, and the inflated size for `Shuffle`."""

from __future__ import annotations

import hashlib
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress

from tfrecord_lite._arrays import Positions
from tfrecord_lite.datasets.index import header_bounds, raise_first_error
from tfrecord_lite.framing.checksums import FRAME_BYTES, HEADER_BYTES, length_in
from tfrecord_lite.framing.compression import WINDOW_BITS, StreamFault
from tfrecord_lite.framing.scanner import hop
from tfrecord_lite.framing.streams import ByteSource
from tfrecord_lite.storage.atomic import atomic_file
from tfrecord_lite.storage.files import LocalFile, RecordFile

_CHUNK_BYTES = 1 << 20
_SAMPLE_BYTES = 256 << 10
# The size in a gzip trailer is used if it is within this fraction of the estimate from a sample.
_TOLERANCE = 0.2


def cached_copy(file: RecordFile, cache_dir: str) -> tuple[LocalFile, Positions]:
    """The file's inflated copy and its record bounds. It is made unless a valid one exists."""
    os.makedirs(cache_dir, exist_ok=True)
    path = os.path.join(cache_dir, _copy_name(file, cache_dir))
    with suppress(FileNotFoundError):
        if (bounds := header_bounds(LocalFile(path))) is not None:
            return LocalFile(path), bounds
    bounds = None
    try:
        with atomic_file(path) as output:
            output.writelines(_checked_chunks(file))
            output.flush()
            if (bounds := header_bounds(LocalFile(output.name))) is None:
                # The error must name the user's file, not the copy.
                raise_first_error(file)
    except PermissionError:
        # On Windows, another process may have made the same copy meanwhile, and have it open.
        if bounds is None or not os.path.exists(path) or header_bounds(LocalFile(path)) is None:
            raise
    return LocalFile(path), bounds


def inflated_size(file: RecordFile) -> int | None:
    """The uncompressed size, up to any damage to the compression. None for a stream."""
    stored, compression = file.size(), file.compression()
    if not stored or not compression:
        return stored
    can_read_trailer = compression == "gzip" and file.has_ranges and stored > _SAMPLE_BYTES
    if can_read_trailer and (size := _size_from_trailer(file, stored)):
        return size
    return sum(len(chunk) for chunk in _inflate(file) if not isinstance(chunk, StreamFault))


def _copy_name(file: RecordFile, cache_dir: str) -> str:
    key = hashlib.sha256(os.fsencode(file.stamp())).hexdigest()[:24]
    stem = re.sub(r"[^\w-]+", "_", os.path.basename(file.name), flags=re.ASCII)
    name = f"{stem[:80]}.{key}.inflated"
    # In the data's own folder, a visible copy would be read as one more shard.
    if isinstance(file, LocalFile) and os.path.samefile(os.path.dirname(file.path), cache_dir):
        return f".{name}"
    return name


def _inflate(file: RecordFile) -> Iterator[memoryview | StreamFault]:
    """Yield chunks that reuse one buffer, and then the fault in the compression, if any."""
    buffer = memoryview(bytearray(_CHUNK_BYTES))
    with file.open() as stream:
        source = ByteSource(stream, path=file.name, size=None, compression="auto", salvage=False)
        while count := source.fill(buffer):
            yield buffer[:count]
    if source.fault:
        yield source.fault


def _checked_chunks(file: RecordFile) -> Iterator[memoryview]:
    """The inflated chunks. Raises as soon as they are not records, before they fill the disk."""
    # Where the next header starts in the next chunk, or the part of it that the last chunk held.
    start, partial_header = 0, b""
    for chunk in _inflate(file):
        if isinstance(chunk, StreamFault):
            raise_first_error(file)
        data = memoryview(partial_header + chunk) if partial_header else chunk
        # A bad length leads to further bad headers, so the first and last of a chunk are enough.
        if headers := hop(data, start, len(data) - HEADER_BYTES):
            last_length = length_in(data[headers[-1] :])
            if last_length is None or length_in(data[start:]) is None:
                raise_first_error(file)
            start = headers[-1] + FRAME_BYTES + last_length
        start, partial_header = max(start - len(data), 0), bytes(data[start:])
        yield chunk


def _size_from_trailer(file: RecordFile, stored: int) -> int | None:
    """A gzip file ends with a size, but only that of its last member, and modulo 2**32."""
    sample, trailer = file.read_ranges([0, stored - 4], [_SAMPLE_BYTES, stored])
    member, inflated = zlib.decompressobj(WINDOW_BITS["gzip"]), 0
    try:
        while not member.eof and (chunk := member.decompress(sample, _CHUNK_BYTES)):
            inflated, sample = inflated + len(chunk), member.unconsumed_tail
    except zlib.error:
        return None
    estimate = inflated * stored // _SAMPLE_BYTES
    size = int.from_bytes(trailer, "little")
    size += max(round((estimate - size) / 2**32), 0) << 32
    return size if not member.eof and abs(size - estimate) <= _TOLERANCE * estimate else None
