"""A shorter walk for records that all have the same keys in the same order, as most files do.

The first record says which keys to expect. So there is no need to look for the end of each record,
to look up the keys, or to sort the entries into columns.
"""

from __future__ import annotations

from collections.abc import Collection
from itertools import compress
from typing import NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array, Bytes, Positions, all_below_128, rows_at
from tfrecord_lite.features.vectorised import wire
from tfrecord_lite.features.vectorised.keys import key_in, prefix_masks, whole_words

# The entries are checked this many at a time, which bounds the memory for their keys.
_TILE_ENTRIES = 1 << 17


class Uniform(NamedTuple):
    """`tags` and `ends` bound the value field of each of `keys`, record after record."""

    all_keys: list[str]
    keys: list[str]
    tags: Positions
    ends: Positions


def find_values(data: Bytes, section: wire.Spans, wanted: Collection[str] | None) -> Uniform | None:
    """The values of the `wanted` keys, or None if the records are not uniform."""
    # Comparing just two records saves most other files the whole walk.
    first, last = (_key_fields(data, section, row) for row in (0, -1))
    if not first or first != last or len(set(first)) < len(first):
        return None
    # This also bounds the memory of the walk, which has a position per key and record.
    if (section.ends - section.starts).min() < sum(map(len, first)):
        return None
    names = [*map(key_in, first)]
    is_wanted = np.array([wanted is None or name in wanted for name in names])
    try:
        tags, ends = _value_fields(data, section, first, is_wanted)
    # A record with fewer entries than the first may lead the walk out of the buffer.
    except (wire.NonCanonical, IndexError):
        return None
    return Uniform(names, [*compress(names, is_wanted)], tags.reshape(-1), ends.reshape(-1))


def _value_fields(
    data: Bytes, section: wire.Spans, fields: list[bytes], is_wanted: Array
) -> wire.Spans:
    """Where the wanted value fields start and end, as matrices of record by key."""
    bounds, long_starts = _walk(data, section, len(fields))
    sizes, columns = np.array([*map(len, fields)]), np.flatnonzero(is_wanted)
    for column, starts in long_starts.items():
        if not is_wanted[column]:
            stops = bounds[column + 1] + 2 * (column + 1)
            wire.unwrap(data, starts + sizes[column], stops, wire.FIELD_2)

    checker = _HeadChecker(fields, is_wanted, list(long_starts))
    tags, ends = np.empty((2, len(section.starts), len(columns)), np.int64)
    step = max(_TILE_ENTRIES // len(fields), 1)
    for tile in (slice(row, row + step) for row in range(0, len(tags), step)):
        heads = np.add(bounds[:, tile].T, 2 * np.arange(len(bounds)), order="C")
        # In its default mode, `take` would write to a temporary array first.
        heads.take(columns + 1, axis=1, out=ends[tile], mode="clip")
        for column, starts in long_starts.items():
            heads[:, column] = starts[tile] - 2
        checker.check(data, heads[:, :-1])
        np.add(heads.take(columns, axis=1), sizes[columns] + 2, out=tags[tile])
    return wire.Spans(tags, ends)


def _key_fields(data: Bytes, section: wire.Spans, row: int) -> list[bytes]:
    view, fields = data.data, []
    for tag in wire.walk_one(view, section.starts.item(row), section.ends.item(row)):
        start = tag + 2
        while view[start - 1] >= 0x80:
            start += 1
        if view[start + 1] >= 0x80:
            raise wire.NonCanonical
        fields.append(view[start : start + 2 + view[start + 1]].tobytes())
    return fields


def _walk(data: Bytes, section: wire.Spans, count: int) -> tuple[Positions, dict[int, Positions]]:
    """Step over `count` entries in every record.

    Row `n` of the matrix is where entry `n` starts, minus `2 * n`: leaving out the tags and lengths
    saves a call per key. The dict has the start of the content, for keys with longer lengths.
    """
    bounds = np.empty((count + 1, len(section.starts)), np.int64)
    bounds[0] = section.starts
    long_starts = {}
    for column in range(count):
        shifted = data[2 * column :]
        lengths = shifted[1:].take(bounds[column])
        if all_below_128(lengths):
            np.add(bounds[column], lengths, out=bounds[column + 1])
        else:
            wire.expect(shifted.take(bounds[column]) == wire.FIELD_1)
            starts, ends = wire.read_lengths(shifted, bounds[column])
            long_starts[column], bounds[column + 1] = starts + 2 * column, ends - 2
    wire.expect(bounds[-1] + 2 * count == section.ends)
    return bounds, long_starts


class _HeadChecker:
    """Checks the head of each entry: its tag, a byte of length, its key field and its value's tag.

    In the `long_columns`, it leaves the entry's tag and a skipped value's length to the caller.
    """

    def __init__(self, fields: list[bytes], is_wanted: Array, long_columns: list[int]) -> None:
        heads = [bytes([wire.FIELD_1, 0, *field, wire.FIELD_2]) for field in fields]
        sizes = np.array([*map(len, heads)])
        self._width = whole_words(int(sizes.max()) + 1)
        self._expected = np.array(heads, f"S{self._width}").view(np.uint64)
        masks = prefix_masks(self._width)[sizes].view(np.uint8)
        masks[:, 1] = masks[long_columns, 0] = 0
        self._masks = masks.view(np.uint64).reshape(-1)

        is_skipped = ~is_wanted
        is_skipped[long_columns] = False
        self._lengths_at = np.flatnonzero(is_skipped) * self._width + 1
        self._head_sizes = sizes[is_skipped] - 1  # From the entry's length to the value's.

    def check(self, data: Bytes, heads: Positions) -> None:
        rows = rows_at(data, heads, self._width).reshape(len(heads), -1)
        words = rows.view(np.uint64)
        # A bit is as expected in all records if both its OR and its AND over them are.
        for combined in (np.bitwise_or.reduce(words), np.bitwise_and.reduce(words)):
            wire.expect((combined ^ self._expected) & self._masks == 0)
        if len(self._lengths_at):
            # Nothing may follow a skipped value: a second key there would replace the first.
            lengths = rows.take(self._lengths_at, axis=1)
            value_lengths = rows.take(self._lengths_at + self._head_sizes, axis=1)
            is_valid = value_lengths + self._head_sizes.astype(np.uint8) == lengths
            wire.expect(is_valid & (value_lengths < lengths))
