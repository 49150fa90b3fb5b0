"""gzip and zlib: detecting them, and decompressing them in bounded chunks."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

from tfrecord_lite.framing.checksums import length_in

WINDOW_BITS = {"gzip": 31, "zlib": 15}
_GZIP_MAGIC = b"\x1f\x8b\x08"
_TRIAL_BYTES = 64
_CHUNK_BYTES = 1 << 20
_SUFFIXES = {".gz": "gzip", ".gzip": "gzip", ".zlib": "zlib"}
# A regular expression for any of them. Use it without regard to letter case.
COMPRESSION_SUFFIX = "|".join(map(re.escape, _SUFFIXES))

# TensorFlow's own spellings are accepted too.
Compression: TypeAlias = Literal["auto", "gzip", "zlib", "none", "GZIP", "ZLIB", ""] | None


class StreamFault(NamedTuple):
    """Damage in a compressed stream, or its early end."""

    reason: str
    truncated: bool = False
    # Whether data from a later gzip member follows.
    resumes: bool = False


def compression_named(name: str | None) -> str | None:
    """A `compression` argument as "auto", "gzip", "zlib" or None."""
    lowered = "none" if name is None else str(name).lower()
    if lowered in ("auto", *WINDOW_BITS):
        return lowered
    if lowered in ("none", ""):
        return None
    if lowered == "snappy":
        raise ValueError(
            "Snappy compression is not supported. Use TensorFlow to copy the records to a plain, "
            "gzip or zlib file."
        )
    raise ValueError(f'compression must be "auto", "gzip", "zlib" or None, not {name!r}')


def output_compression(name: str, compression: str | None) -> str | None:
    """What to write the file `name` with: "gzip", "zlib" or None. "auto" chooses by its suffix."""
    chosen = compression_named(compression)
    return _SUFFIXES.get(os.path.splitext(name)[1].lower()) if chosen == "auto" else chosen


def detect_compression(head: bytes) -> str | None:
    """The compression of a file that starts with `head`; None for anything else."""
    # A record length can look like either signature, so test for a valid header first.
    if length_in(head) is not None:
        return None
    if head.startswith(_GZIP_MAGIC):
        return "gzip"
    for compression in WINDOW_BITS:
        if len(head) >= 2 and _is_valid_start(head, compression):
            return compression
    return None


def inflate(
    read_from_start: Callable[[], Iterator[bytes]],
    compression: str,
    *,
    can_restart: bool,
    salvage: bool,
) -> Iterator[bytes | StreamFault]:
    """Yield all bytes that can be decompressed, from all members, and each fault where it occurs.

    isal is much faster than zlib, but loses the output of the call in which it meets a fault.
    So after any fault, zlib starts over and yields what follows the bytes already delivered.
    """
    delivered = 0
    if can_restart and (isal := _isal()):
        try:
            for output in _inflate_fast(read_from_start(), compression, isal):
                delivered += len(output)
                yield output
            return
        except (isal.error, EOFError):
            pass
    for item in _inflate_carefully(read_from_start(), compression, salvage):
        if isinstance(item, StreamFault):
            yield item
        elif len(item) > delivered:
            yield item[delivered:]
            delivered = 0
        else:
            delivered -= len(item)


def _isal() -> Any:
    try:
        from isal import isal_zlib
    except ImportError:
        return None
    return isal_zlib


def _inflate_fast(chunks: Iterator[bytes], compression: str, library: Any) -> Iterator[bytes]:
    pending = next(chunks, b"")
    while pending:
        # isal accepts headers that zlib refuses, and the result must not depend on which is used.
        pending = _at_least(_TRIAL_BYTES, pending, chunks)
        if not _is_valid_start(pending, compression):
            raise library.error
        member = library.decompressobj(WINDOW_BITS[compression])
        while not member.eof:
            pending = pending or next(chunks, b"")
            output = member.decompress(pending, _CHUNK_BYTES)
            if not (output or pending or member.eof):
                raise EOFError
            pending = member.unconsumed_tail
            if output:
                yield output
        pending = member.unused_data or next(chunks, b"")


def _inflate_carefully(
    chunks: Iterator[bytes], compression: str, salvage: bool
) -> Iterator[bytes | StreamFault]:
    pending = next(chunks, b"")
    first_member = True
    while pending:
        member = zlib.decompressobj(WINDOW_BITS[compression])
        pending = _at_least(2, pending, chunks)
        is_junk = not first_member and not _is_valid_start(pending[:2], compression)
        first_member = False
        try:
            while not member.eof:
                pending = pending or next(chunks, b"")
                before = member.copy()
                output = member.decompress(pending, _CHUNK_BYTES)
                if not (output or pending or member.eof):
                    reason = f"the {compression} stream ends before it is complete"
                    yield StreamFault(reason, truncated=True)
                    return
                pending = member.unconsumed_tail
                yield output
            pending = member.unused_data or next(chunks, b"")
        except zlib.error as error:
            yield from _inflate_up_to_fault(before, pending)
            if is_junk:
                junk = "other bytes" if pending.strip(b"\0") else "a zero-filled tail"
                reason = f"the {compression} stream is complete, but is followed by {junk}"
            else:
                detail = str(error).rpartition(": ")[2]
                reason = (
                    f"the {compression} stream is damaged ({detail}), and the rest of it is lost"
                )
            can_search = salvage and compression == "gzip"
            pending = _next_gzip_member(pending[1:], chunks) if can_search else b""
            yield StreamFault(reason, resumes=bool(pending))


def _inflate_up_to_fault(member: Any, data: bytes) -> Iterator[bytes]:
    """A call that fails returns nothing, so bisect the input to get all output before the fault."""
    step = len(data)
    while step > 1:
        step = (step + 1) // 2
        trial = member.copy()
        try:
            output = trial.decompress(data[:step])
        except zlib.error:
            continue
        yield output
        member, data = trial, data[step:]


def _next_gzip_member(pending: bytes, chunks: Iterator[bytes]) -> bytes:
    """Drop input up to the next likely start of a gzip member. Empty if there is none."""
    start = 0
    while True:
        found = pending.find(_GZIP_MAGIC, start)
        if found < 0:
            chunk = next(chunks, b"")
            if not chunk:
                return b""
            pending, start = pending[max(start, len(pending) - 2) :] + chunk, 0
            continue
        pending = _at_least(found + _TRIAL_BYTES, pending, chunks)
        if _is_valid_start(pending[found : found + _TRIAL_BYTES], "gzip"):
            return pending[found:]
        start = found + 1


def _at_least(size: int, pending: bytes, chunks: Iterator[bytes]) -> bytes:
    while len(pending) < size and (chunk := next(chunks, b"")):
        pending += chunk
    return pending


def _is_valid_start(head: bytes, compression: str) -> bool:
    try:
        zlib.decompressobj(WINDOW_BITS[compression]).decompress(head[:_TRIAL_BYTES])
    except zlib.error:
        return False
    return True
