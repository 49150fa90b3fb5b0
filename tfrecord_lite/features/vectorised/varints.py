"""Packed int64 lists: seven bits per byte, low bits first, the top bit set if more bytes follow.

Decoding reads one machine word at the start of each value, and removes those top bits.
"""

from __future__ import annotations

import itertools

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
    joined, offsets = join_spans(data, starts, ends), offsets_of(sizes)
    if joined.max(initial=0) < 0x80:
        return sizes, joined.astype(np.int64)
    # Tiles are cut between runs, which always end a value.
    cuts = np.searchsorted(offsets, np.arange(_TILE_BYTES, offsets[-1], _TILE_BYTES))
    counts, tiles = [], []
    for first, last in itertools.pairwise(sorted({0, *cuts.tolist(), len(sizes)})):
        firsts, values = _decode_joined(joined[offsets[first] : offsets[last]])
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
        high, extra = _ninth_and_tenth_bytes(data, starts, (sizes > 8).view(np.uint8))
        if (extra != np.maximum(sizes - 8, 0)).any():
            return None
        values |= high
    return values.view(np.int64)


def _decode_joined(joined: Bytes) -> tuple[Positions, Array]:
    """Where each value starts, and the values."""
    size = len(joined)
    data = np.concatenate([np.zeros(1, np.uint8), joined, np.zeros(_MAX_BYTES, np.uint8)])
    starts = np.flatnonzero(data[:size] < 0x80)
    data = data[1:]
    if size <= 4 * len(starts):
        short = _decode_short(data, starts)
        if short is not None:
            return starts, short
    words = words_at(data, "V8")[starts].view("<u8")
    stops = ~words
    stops &= np.uint64(_TOP_BITS)
    is_long = stops == 0
    # This keeps each word up to its lowest stop bit, and all of a word that has none.
    stops -= np.uint64(1)
    words &= stops
    values = _squeeze(words)
    if is_long.any():
        values |= _ninth_and_tenth_bytes(data, starts, is_long.view(np.uint8))[0]
    return starts, values.view(np.int64)


def _decode_short(data: Bytes, starts: Positions) -> Array | None:
    """The values, if none takes over four bytes, as is usual in long lists.

    Bytes are so cheap to work on that it pays to compute, at every byte, what a value that
    started there would hold in its first two bytes, and in its next two.
    """
    continues, bits = (data >= 0x80).view(np.uint8), data & 0x7F
    pairs = (bits[1:] * continues[:-1]).astype(np.uint16)
    pairs *= 128
    pairs += bits[:-1]
    has_third = continues[:-1] & continues[1:]
    # Most vocabularies fit in 16 bits.
    thirds = data[2:] * has_third[:-1]
    if thirds.max() < 4:
        pairs[:-1] += thirds.astype(np.uint16) * (1 << 14)
        return pairs.take(starts)
    if (has_third[:-2] & has_third[2:]).any():
        return None
    values = (pairs[2:] * has_third[:-2]).take(starts).astype(np.uint32)
    values <<= 14
    values |= pairs.take(starts)
    return values


def _squeeze(words: Array) -> Array:
    """Drop the top bit of each byte, by joining neighbours into groups of 14, 28 and 56 bits."""
    # Moving each lower group up takes fewer steps than moving the higher one down.
    words &= np.uint64(0x7F7F7F7F7F7F7F7F)
    low = words & np.uint64(0x007F007F007F007F)
    words += low
    for lower_half, factor in ((0x0000FFFF0000FFFF, 3), (0x00000000FFFFFFFF, 15)):
        np.bitwise_and(words, np.uint64(lower_half), out=low)
        low *= np.uint64(factor)
        words += low
    words >>= np.uint64(7)
    return words


def _ninth_and_tenth_bytes(data: Bytes, starts: Positions, is_long: Bytes) -> tuple[Array, Array]:
    """The top eight bits of the values that take over eight bytes, and how many more they take."""
    ninth = data[8:].take(starts) * is_long
    has_tenth = ninth >> 7
    tenth = data[9:].take(starts) * has_tenth
    expect(tenth <= 1)
    high = (ninth & 0x7F | tenth << 7).astype(np.uint64)
    high <<= np.uint64(56)
    return high, is_long + has_tenth
