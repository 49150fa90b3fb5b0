"""The fast path: a `Table` from many payloads, with no Python loop over records or entries.

1. Walk all records in lockstep to find their map entries (`wire`).
2. Number each entry's key (`keys`) and find its kind and values, whatever order they come in.
3. Sort the wanted entries into a matrix of key by record, and decode it a key at a time.

Entries that nobody asked for are checked too, so that this path refuses what protobuf refuses.
"""

from __future__ import annotations

from collections.abc import Collection
from itertools import chain
from typing import NamedTuple

import numpy as np

from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import varints, wire
from tfrecord_lite.features.keys import KeyTable
from tfrecord_lite.features.messages import in_usual_form, parse_as
from tfrecord_lite.features.table import (
    Column,
    StepsColumn,
    Table,
    column_kind,
    table_from_messages,
)
from tfrecord_lite.features.values import ABSENT, BYTES, FLOAT, INT, object_array
from tfrecord_lite.framing.blocks import Payloads
from tfrecord_lite.framing.spans import Array, Bytes, Positions, cut_spans, join_spans
from tfrecord_lite.protos.example_pb2 import BytesList

# Fewer records than this do not pay for the array operations.
MIN_RECORDS = 16
# Entries are handled this many at a time, so that temporaries stay in the cache.
_TILE_ENTRIES = 1 << 14
# protobuf splits a bytes list of this size faster than the lockstep walk does.
_LONG_LIST_BYTES = 256


class TooSparse(Exception):
    """Records share so few keys that their columns would be mostly gaps."""


class _Entries(NamedTuple):
    """Map entries, then one more for "absent". Where the values lie depends on the section."""

    names: list[str]
    numbers: Array
    rows: Positions
    kinds: Bytes
    starts: Positions
    ends: Positions


def read_table(payloads: Payloads, wanted: Collection[str] | None, *, sparse: bool = True) -> Table:
    """The columns of the `wanted` keys, or of all. Without `sparse`, may raise `TooSparse`."""
    if len(payloads) >= MIN_RECORDS:
        try:
            return walk_table(payloads, wanted, sparse)
        except wire.Unusual:
            payloads = Payloads.of([in_usual_form(payload) for payload in payloads.tolist()])
        try:
            return walk_table(payloads, wanted, sparse)
        except wire.Unusual:
            if not sparse:
                raise TooSparse from None
    return table_from_messages(payloads.tolist(), wanted)


def walk_table(payloads: Payloads, wanted: Collection[str] | None, sparse: bool = True) -> Table:
    data, size = payloads.data, len(payloads)
    context_spans, list_spans = wire.split_sections(data, payloads.starts, payloads.ends)

    features = _find_entries(data, context_spans, are_lists=False)
    places, others = _arrange(features, wanted, size, sparse)
    _check_values(data, *(part.take(others) for part in features[3:]))
    context = {
        key: _column(data, *(part.take(row) for part in features[3:]))
        for key, row in places.items()
    }

    lists = _find_entries(data, list_spans, are_lists=True)
    places, others = _arrange(lists, wanted, size, sparse)
    if len(others):
        steps = wire.walk_items(data, lists.starts[others], lists.ends[others])
        _check_values(data, *_open_steps(data, steps))
    step_columns = {}
    for key, row in places.items():
        counts, steps = wire.walk_items_in_order(data, lists.starts[row], lists.ends[row])
        step_columns[key] = StepsColumn(row >= 0, counts, _column(data, *_open_steps(data, steps)))
    return Table(size, context, step_columns, set(features.names), set(lists.names))


def _find_entries(data: Bytes, section: wire.Spans, *, are_lists: bool) -> _Entries:
    items = wire.walk_items(data, *section)
    count = len(items.starts)
    key_sizes = data[1:].take(items.starts)
    wire.expect(key_sizes < 0x80)
    key_sizes += 2
    keys = KeyTable(int(key_sizes.max(initial=2)))

    numbers = np.empty(count, np.int64)
    kinds = np.full(count + 1, ABSENT, np.uint8)
    starts = np.empty(count + 1, np.int64)
    starts[-1] = 0
    for first in range(0, count, _TILE_ENTRIES):
        tile = slice(first, min(first + _TILE_ENTRIES, count))
        numbers[tile] = keys.identify(data, items.starts[tile], key_sizes[tile])
        tags, ends = items.starts[tile] + key_sizes[tile], items.ends[tile]
        if are_lists:
            starts[tile] = wire.unwrap(data, tags, ends, wire.FIELD_2)
        else:
            kinds[tile], starts[tile] = wire.open_features(data, tags, ends, wire.FIELD_2)
    return _Entries(keys.names, numbers, items.parents, kinds, starts, np.append(items.ends, 0))


def _arrange(
    entries: _Entries, wanted: Collection[str] | None, size: int, sparse: bool
) -> tuple[dict[str, Positions], Positions]:
    """For each wanted key, its entry in each record, or -1; and the entries of the other keys."""
    chosen = [n for n, name in enumerate(entries.names) if wanted is None or name in wanted]
    if not sparse and len(chosen) * size > 8 * (len(entries.numbers) + size):
        raise TooSparse
    line_starts = np.full(len(entries.names), -size)
    line_starts[chosen] = np.arange(len(chosen)) * size
    # The entries that are not wanted all land in one spare line, at the end.
    cells = line_starts.take(entries.numbers)
    cells += entries.rows
    matrix = np.full((len(chosen) + 1, size), -1)
    matrix.reshape(-1)[cells] = np.arange(len(cells))
    others = np.flatnonzero(cells < 0)
    if np.count_nonzero(matrix[:-1] >= 0) + len(others) != len(cells):
        raise wire.Unusual  # A record holds a key twice.
    return {entries.names[n]: line for n, line in zip(chosen, matrix, strict=False)}, others


def _open_steps(data: Bytes, steps: wire.Items) -> tuple[Bytes, Positions, Positions]:
    return *wire.open_features(data, steps.tags, steps.ends, wire.FIELD_1), steps.ends


def _column(data: Bytes, kinds: Bytes, starts: Positions, ends: Positions) -> Column:
    kind = column_kind(kinds, starts < ends)
    if kind == INT:
        counts, values = varints.decode_runs(data, starts, ends)
    elif kind == FLOAT:
        counts, values = _floats(data, starts, ends)
    elif kind == BYTES:
        counts, values = _byte_strings(data, starts, ends)
    else:
        counts, values = np.zeros(len(kinds), np.int64), np.empty(0)
    return Column(kind, kinds, counts, values)


def _floats(data: Bytes, starts: Positions, ends: Positions) -> tuple[Array, Array]:
    sizes = ends - starts
    wire.expect(sizes & 3 == 0)
    if not sizes.all():
        starts, ends = starts[sizes > 0], ends[sizes > 0]
    return sizes >> 2, join_spans(data, starts, ends).view("<f4").astype(np.float32, copy=False)


def _byte_strings(data: Bytes, starts: Positions, ends: Positions) -> tuple[Array, Array]:
    filled = np.flatnonzero(starts < ends)
    first_starts, first_ends = wire.read_lengths(data, starts[filled])
    if (first_ends == ends[filled]).all():
        wire.expect(data.take(starts[filled]) == wire.FIELD_1)
        counts = (starts < ends).astype(np.int64)
        return counts, object_array(cut_spans(data, first_starts, first_ends))
    if (ends - starts).sum() > _LONG_LIST_BYTES * len(starts):
        try:
            lists = [parse_as(BytesList, body).value[:] for body in cut_spans(data, starts, ends)]
        except DecodeError:
            raise wire.Unusual from None
        return np.array([*map(len, lists)], np.int64), object_array([*chain.from_iterable(lists)])
    counts, items = wire.walk_items_in_order(data, starts, ends)
    return counts, object_array(cut_spans(data, items.starts, items.ends))


def _check_values(data: Bytes, kinds: Bytes, starts: Positions, ends: Positions) -> None:
    if not len(kinds):
        return
    wire.expect((kinds != FLOAT) | ((ends - starts) & 3 == 0))
    rows = np.flatnonzero(kinds == INT)
    varints.check_runs(data, starts.take(rows), ends.take(rows))
    rows = np.flatnonzero(kinds == BYTES)
    wire.walk_items(data, starts.take(rows), ends.take(rows))
