"""Packed int64 lists: seven bits per byte, low bits first, the top bit set if more bytes follow.

Decoding reads one machine word at the start of each value, and removes those top bits.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array, Bytes, Positions, join_spans, offsets_of, words_at
from tfrecord_lite.features.vectorised.wire import expect

_MAX_BYTES = 10
# Lists are decoded about this many bytes at a time, so that temporaries stay in the cache.
_TILE_BYTES = 1 << 19
_TOP_BITS = 0x8080808080808080
# Indexed by a value's size: which bytes of the word belong to it, and which have the top bit set.
_OWN_BYTES = np.array([(1 << 8 * min(size, 8)) - 1 for size in range(_MAX_BYTES + 1)], np.uint64)
_CONTINUED = np.concatenate([_OWN_BYTES[:1], _OWN_BYTES[:-1]]) & np.uint64(_TOP_BITS)


def decode_runs(data: Bytes, starts: Positions, ends: Positions) -> tuple[Array, Array]:
    """How many values each run holds, and all the values."""
    sizes = ends - starts
    if sizes.max(initial=0) <= _MAX_BYTES:
        values = _decode_single_values(data, starts, sizes)
        if values is not None:
            is_filled = sizes > 0
            return is_filled.astype(np.int64), values if is_filled.all() else values[is_filled]

    expect((data.take(ends - 1) < 0x80) | (sizes == 0))
    offsets = offsets_of(sizes)
    cuts = np.searchsorted(offsets, np.arange(_TILE_BYTES, offsets[-1], _TILE_BYTES))
    edges = sorted({0, *cuts.tolist(), len(sizes)})
    counts, tiles = [], []
    for first, last in itertools.pairwise(edges):
        joined = join_spans(data, starts[first:last], ends[first:last])
        if joined.max(initial=0) < 0x80:
            counts.append(sizes[first:last])
            tiles.append(joined)
        else:
            firsts, values = _decode_joined(joined)
            counts.append(np.diff(firsts.searchsorted(offsets[first : last + 1] - offsets[first])))
            tiles.append(values)
    return np.concatenate(counts), np.concatenate(tiles, dtype=np.int64)


def decode_words(words: Array, sizes: Array) -> tuple[Array, Array]:
    """Whether each word starts with one value of just that size, and the values, in place."""
    sizes = sizes.astype(np.int64, copy=False)
    words &= _OWN_BYTES.take(sizes)
    is_single = (words & np.uint64(_TOP_BITS)) == _CONTINUED.take(sizes)
    return is_single, _squeeze(words)


def _decode_single_values(data: Bytes, starts: Positions, sizes: Array) -> Array | None:
    """One value per run, 0 for an empty one; or None if some run holds several."""
    is_single, values = decode_words(words_at(data, "V8")[starts].view("<u8"), sizes)
    if not is_single.all():
        return None
    if sizes.max(initial=0) > 8:
        long = np.flatnonzero(sizes > 8)
        high, high_sizes = _ninth_and_tenth_bytes(data, starts[long])
        if (high_sizes != sizes[long]).any():
            return None
        values[long] |= high
    return values.view(np.int64)


def _decode_joined(joined: Bytes) -> tuple[Positions, Array]:
    """Where each value starts, and the values."""
    is_first = np.empty(len(joined), bool)
    is_first[0] = True
    np.less(joined[:-1], 0x80, out=is_first[1:])
    starts = np.flatnonzero(is_first)
    data = np.concatenate([joined, np.zeros(_MAX_BYTES, np.uint8)])

    # Words of four bytes halve the work, and hold most values that come in long lists.
    may_be_short = len(joined) <= 4 * len(starts)
    if may_be_short:
        words = words_at(data, "<u4").copy().take(starts)
        stops = ~words & np.uint32(0x80808080)
    if not may_be_short or stops.min() == 0:
        words = words_at(data, "V8")[starts].view("<u8")
        stops = ~words & np.uint64(_TOP_BITS)
    # This keeps each word up to its lowest stop bit, and all of a word that has none.
    words &= stops ^ (stops - stops.dtype.type(1))
    values = _squeeze(words)
    if values.dtype == np.uint32:
        return starts, values
    long = np.flatnonzero(stops == 0)
    values[long] |= _ninth_and_tenth_bytes(data, starts[long])[0]
    return starts, values.view(np.int64)


def _squeeze(words: Array) -> Array:
    """Drop the top bit of each byte, by joining neighbours into groups of 14, 28 and 56 bits."""
    word: Any = words.dtype.type
    bits = 8 * words.dtype.itemsize
    for gap, low in ((1, 0x007F007F007F007F), (2, 0x00003FFF00003FFF), (4, 0x000000000FFFFFFF)):
        if 16 * gap <= bits:
            low &= (1 << bits) - 1
            high = words & word(low << 8 * gap)
            high >>= word(gap)
            words &= word(low)
            words |= high
    return words


def _ninth_and_tenth_bytes(data: Bytes, starts: Positions) -> tuple[Array, Array]:
    """The top eight bits of values that take over eight bytes, and how many they take."""
    ninth = data[8:].take(starts)
    has_tenth = ninth >> 7
    tenth = data[9:].take(starts) * has_tenth
    expect(tenth <= 1)
    return (ninth & 0x7F | tenth << 7).astype(np.uint64) << np.uint64(56), 9 + has_tenth
