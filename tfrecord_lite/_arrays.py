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


def join_spans(data: Bytes, starts: Positions, ends: Positions) -> Bytes:
    """A new array of the spans, concatenated, without padding."""
    lengths = ends - starts
    total = int(lengths.sum())
    if total == 0:
        return np.empty(0, np.uint8)
    if (lengths == lengths[0]).all():
        return rows_at(data, starts, int(lengths[0])).reshape(-1)
    if total < _SHORT_SPAN * len(lengths):
        positions = np.repeat(ends - np.cumsum(lengths), lengths)
        positions += np.arange(total)
        return data.take(positions)
    view = data.data
    parts = [view[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    return np.frombuffer(bytearray().join(parts), np.uint8)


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
    width = 1 << (width - 1).bit_length()
    rows = rows_at(data, starts, width)
    rows *= np.tri(width + 1, width, -1, np.uint8).take(lengths, axis=0, mode="clip")
    parts = rows.view(f"S{width}").reshape(-1).astype(object)
    # NumPy strings drop trailing NULs: the padding, but also those that belong to a span.
    inexact = np.flatnonzero((data.take(ends - 1) == 0) & (lengths > 0) | (lengths > width))
    view = data.data
    bounds = zip(inexact.tolist(), starts[inexact].tolist(), ends[inexact].tolist(), strict=True)
    for row, start, end in bounds:
        parts[row] = view[start:end].tobytes()
    return parts


def _are_mostly_short(starts: Positions, ends: Positions) -> bool:
    long = int(np.count_nonzero(ends - starts > _SHORT_SPAN))
    return len(starts) >= max(_SHORT_SPAN, 4 * long)
