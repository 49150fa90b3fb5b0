"""What ordering needs of a compressed file: a plain copy to seek in, or its inflated size."""

from __future__ import annotations

import hashlib
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from tfrecord_lite._arrays import Positions
from tfrecord_lite.datasets.index import bounds_from_headers, raise_first_fault
from tfrecord_lite.errors import TFRecordError
from tfrecord_lite.framing.compression import WINDOW_BITS, StreamFault
from tfrecord_lite.framing.streams import ByteSource
from tfrecord_lite.storage.files import LocalFile, RecordFile
from tfrecord_lite.storage.partials import hidden_beside

_PIECE_BYTES = 1 << 20
_SAMPLE_BYTES = 256 << 10
# How far gzip's own note of the size may lie from what a sample suggests, and still be believed.
_TOLERANCE = 0.2


def cached_copy(file: RecordFile, cache_dir: str) -> tuple[LocalFile, Positions]:
    """The file's inflated copy, which is made unless a sound one is there, and its bounds."""
    os.makedirs(cache_dir, exist_ok=True)
    path = os.path.join(cache_dir, _copy_name(file, cache_dir))
    with suppress(FileNotFoundError, TFRecordError):
        return LocalFile(path), bounds_from_headers(LocalFile(path))
    with _published(path) as output:
        for piece in _inflated(file):
            if isinstance(piece, StreamFault):
                raise_first_fault(file)
            output.write(piece)
        output.flush()
        try:
            bounds = bounds_from_headers(LocalFile(output.name))
        except TFRecordError:
            bounds = None
        if bounds is None:
            raise_first_fault(file)
    return LocalFile(path), bounds


def inflated_size(file: RecordFile) -> int | None:
    """The bytes that the file's frames take, as far as any fault; None for a stream."""
    stored = file.size() if file.is_repeatable else None
    compression = file.compression() if stored else None
    if not stored or not compression:
        return stored
    has_note = compression == "gzip" and getattr(file, "has_ranges", True)
    if has_note and stored > _SAMPLE_BYTES and (noted := _noted_size(file, stored)):
        return noted
    return sum(len(piece) for piece in _inflated(file) if not isinstance(piece, StreamFault))


@contextmanager
def _published(path: str) -> Iterator[IO[bytes]]:
    """A file that takes the name `path` once it is complete, and else leaves nothing."""
    partial = hidden_beside(path, "partial")
    try:
        with open(partial, "xb") as output:
            yield output
            output.flush()
            os.fsync(output.fileno())
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.remove(partial)


def _copy_name(file: RecordFile, cache_dir: str) -> str:
    key = hashlib.sha256(os.fsencode(file.stamp())).hexdigest()[:24]
    stem = re.sub(r"[^\w-]+", "_", os.path.basename(file.name), flags=re.ASCII)
    # In the data's own folder, a visible copy would be read as one more shard.
    is_beside = isinstance(file, LocalFile) and os.path.samefile(
        os.path.dirname(file.path), cache_dir
    )
    return f"{'.' * is_beside}{stem[:80]}.{key}.inflated"


def _inflated(file: RecordFile) -> Iterator[memoryview | StreamFault]:
    """Pieces of one reused buffer, and last the fault, if there is one."""
    buffer = memoryview(bytearray(_PIECE_BYTES))
    with file.open() as stream:
        source = ByteSource(stream, path=file.name, size=None, compression="auto", salvage=False)
        while count := source.fill(buffer):
            yield buffer[:count]
    if source.fault:
        yield source.fault


def _noted_size(file: RecordFile, stored: int) -> int | None:
    """gzip ends with a size, but only its last member's, and only modulo 2**32."""
    sample, tail = file.read_ranges([0, stored - 4], [_SAMPLE_BYTES, stored])
    member, inflated = zlib.decompressobj(WINDOW_BITS["gzip"]), 0
    try:
        while not member.eof and (piece := member.decompress(sample, _PIECE_BYTES)):
            inflated, sample = inflated + len(piece), member.unconsumed_tail
    except zlib.error:
        return None
    estimate = inflated * stored // _SAMPLE_BYTES
    noted = int.from_bytes(tail, "little")
    noted += max(round((estimate - noted) / 2**32), 0) << 32
    return noted if not member.eof and abs(noted - estimate) <= _TOLERANCE * estimate else None
