"""Numbering the keys of many map entries at once, in whatever order they come.

A hash proposes a key that was seen before, and comparing all its bytes confirms it.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from tfrecord_lite._arrays import Array, Bytes, Positions, cut_spans, row_hashes, rows_at
from tfrecord_lite.features.vectorised.wire import FIELD_1, NonCanonical

_HASH_BITS = 16
# Past this many keys hashes collide so often that a dict is faster.
_MAX_HASHED_KEYS = 8192


class KeyTable:
    """`names[number]` is a key. A key is known by its whole field, with tag and length."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._numbers: dict[bytes, int] = {}
        self._width = 0

    def identify(self, data: Bytes, starts: Positions, sizes: Array) -> Array:
        """The number of the key in each of these fields."""
        self._widen(int(sizes.max()))
        words = rows_at(data, starts, self._width).view(np.uint64)
        words &= prefix_masks(self._width).take(sizes, axis=0)
        hashes = row_hashes(words, _HASH_BITS)
        numbers, unknown = self._look_up(words, hashes)
        if len(unknown) and len(self.names) < _MAX_HASHED_KEYS:
            _, firsts = np.unique(hashes[unknown].astype(np.uint16), return_index=True)
            new = unknown[firsts]
            self._learn(self._number(data, starts[new], sizes[new]), words[new], hashes[new])
            numbers, unknown = self._look_up(words, hashes)
        if len(unknown):
            numbers[unknown] = self._number(data, starts[unknown], sizes[unknown])
        return numbers

    def _widen(self, size: int) -> None:
        if size > self._width:
            self._width = whole_words(size)
            self._by_hash = np.zeros(1 << _HASH_BITS, np.int32)
            # No field is all zeros, so this row confirms nothing until a key replaces it.
            self._words = np.zeros((1, self._width // 8), np.uint64)

    def _look_up(self, words: Array, hashes: Array) -> tuple[Array, Positions]:
        numbers = self._by_hash.take(hashes)
        differs = self._words.take(numbers, axis=0) != words
        if not differs.any():
            return numbers, np.empty(0, np.int64)
        is_unknown = differs[:, 0].copy()
        for column in differs.T[1:]:
            is_unknown |= column
        return numbers, np.flatnonzero(is_unknown)

    def _learn(self, numbers: list[int], words: Array, hashes: Array) -> None:
        known = self._words
        self._words = np.zeros((len(self.names), known.shape[1]), np.uint64)
        self._words[: len(known)] = known
        self._words[numbers] = words
        self._by_hash[hashes] = numbers

    def _number(self, data: Bytes, starts: Positions, sizes: Array) -> list[int]:
        """Like `identify`, one field at a time."""
        numbers = self._numbers
        fields = cut_spans(data, starts, starts + sizes)
        return [numbers[field] if field in numbers else self._add(field) for field in fields]

    def _add(self, field: bytes) -> int:
        self.names.append(key_in(field))
        self._numbers[field] = len(self.names) - 1
        return len(self.names) - 1


def key_in(field: bytes) -> str:
    # A list of Examples parses as keys that start with a line feed (the tag of field 1).
    if field[0] != FIELD_1 or field[2:3] == b"\n":
        raise NonCanonical
    try:
        return field[2:].decode()
    except UnicodeDecodeError:
        raise NonCanonical from None


def whole_words(size: int) -> int:
    """`size`, rounded up to a multiple of eight bytes."""
    return -(-size // 8) * 8


@cache
def prefix_masks(width: int) -> Array:
    """Row `n` keeps the first `n` of `width` bytes."""
    return (np.tri(width + 1, width, -1, np.uint8) * np.uint8(0xFF)).view(np.uint64)
