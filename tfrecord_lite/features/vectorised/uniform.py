"""A shorter walk for records that all have the same keys in the same order, as most files do.

The first record says which key comes next. So each step only confirms that key in all the records,
and there is no need to list the entries, look up their keys or sort them into columns.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from tfrecord_lite._arrays import Array, Bytes, Positions, rows_at, words_at
from tfrecord_lite.features.table import Column
from tfrecord_lite.features.vectorised import wire
from tfrecord_lite.features.vectorised.columns import columns_of
from tfrecord_lite.features.vectorised.keys import KeyTable

# Each key costs some twenty NumPy calls, which fewer records than this do not repay.
MIN_RECORDS = 512
_OPENING = f"V{wire.OPENING_BYTES}"


def read_uniform(
    data: Bytes, section: wire.Spans, wanted: Collection[str] | None
) -> tuple[dict[str, Column], list[str]] | None:
    """The columns of the `wanted` keys, and all keys. None if the records are not uniform."""
    size = len(section.starts)
    if size < MIN_RECORDS:
        return None
    first = wire.walk_items(data, section.starts[:1], section.ends[:1])
    keys = KeyTable()
    keys.number(data, *wire.find_keys(data, first.tags))
    if len(keys.names) != len(first.tags):
        return None

    lines = {name: None for name in keys.names if wanted is None or name in wanted}
    value_tags, ends = np.empty((2, len(lines), size), np.int64)
    openings = np.empty((len(lines), size), _OPENING)
    tags: Positions = section.starts
    line = 0
    try:
        for name, field in zip(keys.names, keys.fields, strict=True):
            is_wanted = name in lines
            opening = openings[line] if is_wanted else None
            starts, tags = _short_entries(data, tags, field, opening) or _any_entries(
                data, tags, field, opening
            )
            if is_wanted:
                value_tags[line], ends[line] = starts + len(field), tags
                line += 1
        wire.expect(tags == section.ends)
    # A record with fewer entries than the first may lead the walk out of the buffer.
    except (wire.NonCanonical, IndexError):
        return None

    fetched = openings.view(np.uint8).reshape(-1, wire.OPENING_BYTES)
    features = wire.open_features(data, value_tags.ravel(), ends.ravel(), wire.FIELD_2, fetched)
    matrix = np.arange(ends.size).reshape(ends.shape)
    return dict(zip(lines, columns_of(data, features, matrix), strict=True)), keys.names


def _short_entries(
    data: Bytes, tags: Positions, field: bytes, openings: Array | None
) -> wire.Spans | None:
    """The content of the entries at `tags`, if each has this key field and is under 128 bytes.

    Such an entry starts with: tag, length, key field, the value's tag, the value's length.
    `openings` is filled with the first bytes of each value field.
    """
    value = 2 + len(field)
    if value >= 0x80:
        return None
    width = value + (2 if openings is None else wire.OPENING_BYTES)
    # `take` waits for many cache misses at once, which `rows_at` would wait for one by one.
    data[width:].take(tags)
    heads = rows_at(data, tags, width)
    lengths, value_lengths = heads[:, 1].copy(), heads[:, value + 1].copy()
    # The entry's length becomes 0 where both lengths are short and agree. All the bytes before
    # the value's length are then the same in every record, and one comparison checks them.
    heads[:, 1] = (lengths | value_lengths) >> 7 | (lengths - value_lengths) ^ value
    found = np.ndarray(len(tags), f"V{value + 1}", heads, strides=(width,)).tobytes()
    if found != bytes([wire.FIELD_1, 0, *field, wire.FIELD_2]) * len(tags):
        return None
    if openings is not None:
        openings[:] = np.ndarray(len(tags), _OPENING, heads, value, (width,))
    starts = tags + 2
    return wire.Spans(starts, starts + lengths)


def _any_entries(data: Bytes, tags: Positions, field: bytes, openings: Array | None) -> wire.Spans:
    """Like `_short_entries` for entries of any length, but raises `NonCanonical`."""
    wire.expect(data.take(tags) == wire.FIELD_1)
    starts, ends = wire.read_lengths(data, tags)
    if rows_at(data, starts, len(field)).tobytes() != field * len(tags):
        raise wire.NonCanonical
    if openings is None:
        wire.unwrap(data, starts + len(field), ends, wire.FIELD_2)
    else:
        openings[:] = words_at(data, _OPENING)[starts + len(field)]
    return wire.Spans(starts, ends)
