"""A shorter walk for records that all have the same keys in the same order, as most files do.

The first record says which key comes next. So each step only confirms that key in all the records,
and there is no need to list the entries, look up their keys or sort them into columns.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from tfrecord_lite._arrays import Bytes, Positions, rows_at
from tfrecord_lite.features.table import Column
from tfrecord_lite.features.vectorised import wire
from tfrecord_lite.features.vectorised.columns import columns_of
from tfrecord_lite.features.vectorised.keys import KeyTable

# Each key costs a dozen NumPy calls, which fewer records than this do not repay.
MIN_RECORDS = 128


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
    openings = np.empty((len(lines), size, wire.OPENING_BYTES), np.uint8)
    tags: Positions = section.starts
    line = 0
    try:
        for name, field in zip(keys.names, keys.fields, strict=True):
            starts, tags = _short_entries(data, tags, field) or _any_entries(data, tags, field)
            if name in lines:
                value_tags[line], ends[line] = starts + len(field), tags
                # These bytes are in the cache now, and will not be after the walk.
                openings[line] = rows_at(data, value_tags[line], wire.OPENING_BYTES)
                line += 1
        wire.expect(tags == section.ends)
    # A record with fewer entries than the first may lead the walk out of the buffer.
    except (wire.NonCanonical, IndexError):
        return None

    fetched = openings.reshape(-1, wire.OPENING_BYTES)
    features = wire.open_features(data, value_tags.ravel(), ends.ravel(), wire.FIELD_2, fetched)
    matrix = np.arange(ends.size).reshape(ends.shape)
    return dict(zip(lines, columns_of(data, features, matrix), strict=True)), keys.names


def _short_entries(data: Bytes, tags: Positions, field: bytes) -> wire.Spans | None:
    """The content of the entries at `tags`, if each has this key field and is under 128 bytes.

    Such an entry starts with: tag, length, key field, the value's tag, the value's length.
    """
    heads = rows_at(data, tags, len(field) + 4)
    lengths = heads[:, 1].copy()
    # Replace the two lengths by what is the same in every entry: their top bits and difference.
    heads[:, 1] = (lengths | heads[:, -1]) >> 7
    heads[:, -1] = lengths - heads[:, -1]
    expected = bytes([wire.FIELD_1, 0, *field, wire.FIELD_2, len(field) + 2])
    if len(field) + 2 >= 0x80 or heads.tobytes() != expected * len(tags):
        return None
    starts = tags + 2
    return wire.Spans(starts, starts + lengths)


def _any_entries(data: Bytes, tags: Positions, field: bytes) -> wire.Spans:
    """The content of the entries at `tags`, which must each have this key field and one value."""
    wire.expect(data.take(tags) == wire.FIELD_1)
    starts, ends = wire.read_lengths(data, tags)
    if rows_at(data, starts, len(field)).tobytes() != field * len(tags):
        raise wire.NonCanonical
    wire.unwrap(data, starts + len(field), ends, wire.FIELD_2)
    return wire.Spans(starts, ends)
