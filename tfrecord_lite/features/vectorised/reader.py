"""The fast path: a `Table` from many payloads, with no Python loop over records or entries.

1. Walk all records in lockstep to find their map entries (`wire`).
2. Number each entry's key (`keys`) and find its kind and values, whatever order they come in.
3. Sort the wanted entries into a matrix of key by record, and decode its lines (`columns`).

Unwanted entries are checked too, so that this path refuses what protobuf refuses.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array, Bytes, Positions, offsets_of
from tfrecord_lite.features.messages import canonical_form, table_from_messages
from tfrecord_lite.features.table import Table
from tfrecord_lite.features.values import ABSENT
from tfrecord_lite.features.vectorised import wire
from tfrecord_lite.features.vectorised.columns import check_values, columns_of
from tfrecord_lite.features.vectorised.keys import KeyTable
from tfrecord_lite.framing.blocks import Payloads

# Below this many records, the reference decoder is faster.
MIN_RECORDS = 16
# Where records share few keys, a table is kept to this many records.
_SPARSE_RECORDS = 32
# Entries are handled about this many at a time, so that their bytes stay in the cache.
_TILE_ENTRIES = 1 << 17


class TooSparse(Exception):
    """Records share so few keys that their columns would be mostly gaps."""


class _Entries(NamedTuple):
    """Map entries, record by record: how many each record has, and each one's key."""

    counts: Array
    names: list[str]
    numbers: Array


def read_table(payloads: Payloads, wanted: Collection[str] | None, *, sparse: bool = True) -> Table:
    """The columns of the `wanted` keys, or of all keys, from whichever decoder suits the payloads.

    Raises:
        DecodeError: Some payload is not an Example. The error does not say which.
        TooSparse: `sparse` is false, and the columns would be mostly gaps.
    """
    if len(payloads) >= MIN_RECORDS:
        try:
            return _walk_table(payloads, wanted, sparse)
        except wire.NonCanonical:
            payloads = Payloads.of([canonical_form(payload) for payload in payloads.tolist()])
        try:
            return _walk_table(payloads, wanted, sparse)
        except wire.NonCanonical:
            if not sparse:
                raise TooSparse from None
    return table_from_messages(payloads.tolist(), wanted)


def read_tables(payloads: Payloads, wanted: Collection[str] | None) -> Iterator[Table]:
    """Tables of consecutive records: one, or many short ones where records share few keys."""
    try:
        yield read_table(payloads, wanted, sparse=len(payloads) <= _SPARSE_RECORDS)
    except TooSparse:
        for start in range(0, len(payloads), _SPARSE_RECORDS):
            yield read_table(payloads[start : start + _SPARSE_RECORDS], wanted)


def may_have_steps(payloads: Payloads) -> bool:
    """False if it is certain, without parsing them, that no payload has feature lists."""
    try:
        _, lists = wire.split_sections(payloads.data, payloads.starts, payloads.ends)
    except wire.NonCanonical:
        return True
    return bool((lists.starts < lists.ends).any())


def _walk_table(payloads: Payloads, wanted: Collection[str] | None, sparse: bool) -> Table:
    data = payloads.data
    context_spans, list_spans = wire.split_sections(data, payloads.starts, payloads.ends)

    entries, features = _find_features(data, context_spans)
    keys, matrix, others = _arrange(entries, wanted, sparse)
    check_values(data, features, others)
    context = dict(zip(keys, columns_of(data, features, matrix), strict=True))

    if (list_spans.starts == list_spans.ends).all():
        return Table(len(payloads), context, {}, set(entries.names), set())
    list_entries, lists = _find_lists(data, list_spans)
    keys, matrix, others = _arrange(list_entries, wanted, sparse)
    if len(others):
        _, steps = _find_steps(data, lists, others)
        check_values(data, steps, np.arange(len(steps.kinds)))
    step_columns = {}
    for key, line in zip(keys, matrix, strict=True):
        counts, steps = _find_steps(data, lists, line)
        [column] = columns_of(data, steps, np.arange(len(steps.kinds))[None])
        step_columns[key] = column._replace(step_counts=counts, has_list=line >= 0)
    return Table(len(payloads), context, step_columns, set(entries.names), set(list_entries.names))


def _find_features(data: Bytes, section: wire.Spans) -> tuple[_Entries, wire.Features]:
    """The entries and their features. An extra feature, at index -1, marks an absent key."""
    items = wire.walk_items(data, *section)
    keys, count = KeyTable(), len(items.tags)
    numbers = np.empty(count, np.int64)
    features = wire.Features(
        *(np.empty(count + 1, kind) for kind in ("u1", "i8", "i8", "u1", "u8"))
    )
    for tile, period in _tiles(items.counts):
        numbers[tile], tags = _read_keys(data, items.tags[tile], keys, period)
        opened = wire.open_features(data, tags, items.ends[tile], wire.FIELD_2)
        for whole, part in zip(features, opened, strict=True):
            whole[tile] = part
    for whole, absent in zip(features, (ABSENT, 0, 0, 0, 0), strict=True):
        whole[-1] = absent
    return _Entries(items.counts, keys.names, numbers), features


def _find_lists(data: Bytes, section: wire.Spans) -> tuple[_Entries, wire.Spans]:
    """The entries and their lists. An extra, empty list, at index -1, marks an absent key."""
    items, keys = wire.walk_items(data, *section), KeyTable()
    numbers, tags = _read_keys(data, items.tags, keys, max(int(items.counts[0]), 1))
    starts = wire.unwrap(data, tags, items.ends, wire.FIELD_2)
    lists = wire.Spans(np.append(starts, 0), np.append(items.ends, 0))
    return _Entries(items.counts, keys.names, numbers), lists


def _find_steps(data: Bytes, lists: wire.Spans, chosen: Positions) -> tuple[Array, wire.Features]:
    steps = wire.walk_items(data, lists.starts[chosen], lists.ends[chosen])
    return steps.counts, wire.open_features(data, steps.tags, steps.ends, wire.FIELD_1)


def _tiles(counts: Array) -> Iterator[tuple[slice, int]]:
    """Slices of the entries, cut between records, each with its first record's entry count."""
    offsets = offsets_of(counts)
    cuts = offsets.searchsorted(np.arange(0, offsets[-1], _TILE_ENTRIES), "right") - 1
    for first, last in pairwise([*dict.fromkeys(cuts.tolist()), len(counts)]):
        yield slice(offsets[first], offsets[last]), int(counts[first])


def _read_keys(
    data: Bytes, tags: Positions, keys: KeyTable, period: int
) -> tuple[Array, Positions]:
    """The number of each entry's key, and where the field after that key starts."""
    starts = wire.open_items(data, tags)
    sizes = data[1:].take(starts)
    wire.expect(sizes < 0x80)
    sizes += 2
    return keys.identify(data, starts, sizes, period), starts + sizes


def _arrange(
    entries: _Entries, wanted: Collection[str] | None, sparse: bool
) -> tuple[list[str], Positions, Positions]:
    """The wanted keys; each one's entry in each record, or -1; and the entries of other keys."""
    size = len(entries.counts)
    chosen = [n for n, name in enumerate(entries.names) if wanted is None or name in wanted]
    if not sparse and len(chosen) * size > 8 * (len(entries.numbers) + size):
        raise TooSparse
    # The entries that are not wanted all land in one spare line, the last.
    lines = np.full(len(entries.names), len(chosen))
    lines[chosen] = np.arange(len(chosen))
    cells = lines.take(entries.numbers)
    others = np.flatnonzero(cells == len(chosen))
    # Filling it record by record and then transposing it causes far fewer cache misses.
    matrix = np.full((size, len(chosen) + 1), -1)
    cells += np.repeat(np.arange(0, matrix.size, len(chosen) + 1), entries.counts)
    matrix.reshape(-1)[cells] = np.arange(len(cells))
    matrix = matrix.T[:-1].copy()
    if np.count_nonzero(matrix >= 0) + len(others) != len(cells):
        raise wire.NonCanonical  # A record holds a key twice.
    return [entries.names[n] for n in chosen], matrix, others
