"""NumPy helpers that read many spans of one buffer at once.

A buffer is a uint8 array with `PADDING` spare bytes after its content, so that a fixed-width read
at any position stays inside it. Span `i` is the bytes from `starts[i]` up to `ends[i]`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Bytes: TypeAlias = np.ndarray[Any, np.dtype[np.uint8]]
Positions: TypeAlias = np.ndarray[Any, np.dtype[Any]]

PADDING = 160
# Below this many bytes, a span costs less as part of an array operation than as a Python slice.
_SHORT_SPAN = 64
# Spans of a smaller mean length are joined fastest byte by byte.
_TINY_SPAN = 24
# Python slices join spans faster if there are fewer, or if their mean length is greater.
_FEW_SPANS = 256
_LONG_SPAN = 2048
# Most NumPy calls hand the GIL to a waiting thread, which takes longer than testing so few bytes.
_SMALL_ARRAY = 1 << 14
_MIXER = np.uint64(0x9E3779B97F4A7C15)
# This many strings show whether a longer list repeats itself.
_SAMPLE = 1024


def array_of(value: Any) -> Array:
    """`np.asanyarray`, but Python's integers become int64 even with NumPy 1 on Windows."""
    array: Array = np.asanyarray(value)
    while isinstance(value, list | tuple | range) and value:
        value = value[0]
    return array.astype(np.int64) if array.dtype == np.int32 and isinstance(value, int) else array


def all_true(condition: Array) -> bool:
    """`condition.all()`, but a small array keeps the GIL: see `_SMALL_ARRAY`."""
    return bool(condition.all()) if condition.size > _SMALL_ARRAY else 0 not in condition.tobytes()


def all_below_128(values: Bytes) -> bool:
    """Whether no byte has its top bit set. A small array keeps the GIL."""
    return bool(values.max() < 128) if values.size > _SMALL_ARRAY else values.tobytes().isascii()


def padded(parts: Sequence[bytes | memoryview]) -> Bytes:
    """A buffer that holds the parts, concatenated."""
    return np.frombuffer(b"".join([*parts, bytes(PADDING)]), np.uint8)


def words_at(data: Bytes, dtype: str) -> Array:
    """A view whose item `i` is the `dtype` value that starts at byte `i`."""
    count = max(len(data) - np.dtype(dtype).itemsize + 1, 0)
    return np.ndarray((count,), dtype, data, strides=(1,))


def rows_at(data: Bytes, starts: Positions, width: int) -> Bytes:
    """A new `[len(starts), width]` array of the bytes at each start."""
    if width == 0:
        return np.empty((len(starts), 0), np.uint8)
    return words_at(data, f"V{width}")[starts].view(np.uint8).reshape(-1, width)


def offsets_of(lengths: Positions) -> Positions:
    """The running total of `lengths`, starting with 0."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def span_positions(starts: Positions, lengths: Positions) -> tuple[Positions, Positions]:
    """Every position in the spans, in order, and the offsets of the spans among them."""
    offsets = offsets_of(lengths)
    positions = np.repeat(starts - offsets[:-1], lengths)
    positions += np.arange(offsets[-1])
    return positions, offsets


def row_hashes(words: Array, bits: int) -> Positions:
    """A number of that many bits for each row of a uint64 matrix."""
    mixed = words[:, 0] * _MIXER
    for column in words.T[1:]:
        mixed ^= mixed >> np.uint64(29)
        mixed += column
        mixed *= _MIXER
    mixed >>= np.uint64(64 - bits)
    hashes: Positions = mixed.view(np.int64)
    return hashes


def join_spans(data: Bytes, starts: Positions, ends: Positions) -> Bytes:
    """A new array of the spans, concatenated, without padding."""
    lengths = ends - starts
    total = int(lengths.sum())
    if total == 0:
        return np.empty(0, np.uint8)
    if (lengths == lengths[0]).all():
        return rows_at(data, starts, int(lengths[0])).reshape(-1)
    if total < _TINY_SPAN * len(lengths):
        positions, _ = span_positions(starts, lengths)
        return data.take(positions)
    if len(lengths) < _FEW_SPANS or total > _LONG_SPAN * len(lengths):
        view = data.data
        parts = [view[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
        return np.frombuffer(bytearray().join(parts), np.uint8)
    # The first and the last `width` bytes cover any span that is under twice as long.
    joined, offsets = np.empty(total, np.uint8), offsets_of(lengths)
    bits = np.frexp(lengths)[1]
    for bit in np.flatnonzero(np.bincount(bits)[1:]).tolist():
        rows, width = np.flatnonzero(bits == bit + 1), 1 << bit
        source, target = words_at(data, f"V{width}"), words_at(joined, f"V{width}")
        target[offsets[rows]] = source[starts[rows]]
        target[offsets[1:][rows] - width] = source[ends[rows] - width]
    return joined


def cut_spans(data: Bytes, starts: Positions, ends: Positions) -> list[bytes]:
    """Each span as a bytes object."""
    if _are_mostly_short(starts, ends):
        return list(span_objects(data, starts, ends).tolist())
    view = data.data
    bounds = zip(starts.tolist(), ends.tolist(), strict=True)
    return [view[start:end].tobytes() for start, end in bounds]


def each_span(data: Bytes, starts: Positions, ends: Positions) -> Iterator[bytes]:
    """Like `cut_spans`, but long spans are copied one at a time, so their memory is reused."""
    if _are_mostly_short(starts, ends):
        yield from span_objects(data, starts, ends).tolist()
        return
    view = data.data
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        yield view[start:end].tobytes()


def span_objects(data: Bytes, starts: Positions, ends: Positions) -> Array:
    """Each span as a bytes object, in an array."""
    if not _are_mostly_short(starts, ends):
        return np.fromiter(cut_spans(data, starts, ends), object, len(starts))
    lengths = ends - starts
    width = min(int(lengths.max(initial=1)), _SHORT_SPAN)
    if (lengths == width).all():
        return words_at(data, f"V{width}")[starts].astype(object)
    width = max(1 << (width - 1).bit_length(), 8)
    rows = rows_at(data, starts, width)
    rows *= np.tri(width + 1, width, -1, np.uint8).take(lengths, axis=0, mode="clip")
    parts = _string_objects(rows)
    # NumPy strings drop trailing NULs: the padding, but also those that belong to a span.
    inexact = np.flatnonzero((data.take(ends - 1) == 0) & (lengths > 0) | (lengths > width))
    view = data.data
    bounds = zip(inexact.tolist(), starts[inexact].tolist(), ends[inexact].tolist(), strict=True)
    for row, start, end in bounds:
        parts[row] = view[start:end].tobytes()
    return parts


def _string_objects(rows: Bytes) -> Array:
    """Each row, without its trailing NULs, as a bytes object.

    Making the objects is slow and holds the GIL. So where rows repeat, as words do, equal ones
    share an object.
    """
    strings, words = rows.view(f"S{rows.shape[1]}").reshape(-1), rows.view(np.uint64)
    if len(rows) < 16 * _SAMPLE or len(set(strings[:_SAMPLE].tolist())) > 0.95 * _SAMPLE:
        return strings.astype(object)
    hashes, own = row_hashes(words, 16), np.arange(len(rows))
    by_hash = np.empty(1 << 16, np.int64)
    by_hash[hashes] = own
    shared = by_hash.take(hashes)
    differing = np.flatnonzero(words.take(shared, axis=0) != words) // words.shape[1]
    shared[differing] = differing
    distinct = np.flatnonzero(shared == own)
    own[distinct] = np.arange(len(distinct))
    return strings.take(distinct).astype(object).take(own.take(shared))


def _are_mostly_short(starts: Positions, ends: Positions) -> bool:
    long = int(np.count_nonzero(ends - starts > _SHORT_SPAN))
    return len(starts) >= max(_SHORT_SPAN, 4 * long)
