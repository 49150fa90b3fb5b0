"""The fast path: a `Table` from many payloads, with no Python loop over records or entries.

A Python statement costs as much as NumPy spends on a hundred values, so each step is done once:

1. Walk all records in lockstep to find their map entries (`wire`).
2. Number each entry's key, whatever order they come in (`keys`).
3. Sort the wanted entries into a matrix of key by record, and decode its lines (`columns`).

Records with the same keys in the same order take a shorter way through these steps (`uniform`).
The values of unwanted keys are skipped by their lengths, as in TensorFlow.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from tfrecord_lite._arrays import Bytes, Positions
from tfrecord_lite.features.reference_decoder import canonical_form, table_from_messages
from tfrecord_lite.features.stored_columns import Column, Table
from tfrecord_lite.features.values import ABSENT
from tfrecord_lite.features.vectorised import uniform, wire
from tfrecord_lite.features.vectorised.columns import columns_of, in_turns
from tfrecord_lite.features.vectorised.keys import KeyTable
from tfrecord_lite.framing.blocks import Payloads

# Below this many records, the reference decoder is faster.
MIN_RECORDS = 16
# But it copies each payload twice, so it is not used for very large ones.
_MAX_REFERENCE_BYTES = 32 << 20
# Where records share few keys, a table is kept to this many records.
_SPARSE_RECORDS = 32
# Keys are identified this many at a time, so that their bytes stay in the cache.
_TILE_ENTRIES = 1 << 17
_FIRST_TILE_ENTRIES = 1 << 12


class TooSparse(Exception):
    """Records share so few keys that their columns would be mostly gaps."""


class _Entries(NamedTuple):
    """The map entries of the wanted keys, in the order of their bytes.

    Attributes:
        all_keys: Every key in the section, wanted or not.
        keys: The wanted keys that occur.
        matrix: For each of `keys` and each record, the number of its entry, or -1.
        tags, ends: Where each entry's value field starts and ends.
    """

    all_keys: list[str]
    keys: list[str]
    matrix: Positions
    tags: Positions
    ends: Positions


def read_table(payloads: Payloads, wanted: Collection[str] | None, *, sparse: bool = True) -> Table:
    """The columns of the `wanted` keys, or of all keys, from whichever decoder suits the payloads.

    Raises:
        DecodeError: Some payload is not an Example. The error does not say which.
        TooSparse: `sparse` is false, and the columns would be mostly gaps.
    """
    if len(payloads) >= MIN_RECORDS or payloads.nbytes >= _MAX_REFERENCE_BYTES:
        try:
            return _walk_table(payloads, wanted, sparse)
        except wire.NonCanonical:
            payloads = Payloads.of([canonical_form(each, wanted) for each in payloads.tolist()])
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
    context, context_keys = _read_features(data, context_spans, wanted, sparse)
    lists, list_keys = _read_lists(data, list_spans, wanted, sparse)
    return Table(len(payloads), context, lists, set(context_keys), set(list_keys))


def _read_features(
    data: Bytes, section: wire.Spans, wanted: Collection[str] | None, sparse: bool
) -> tuple[dict[str, Column], list[str]]:
    if found := uniform.find_values(data, section, wanted):
        features = wire.open_features(data, found.tags, found.ends, wire.FIELD_2)
        columns = columns_of(data, features, in_turns(len(section.starts), len(found.keys)))
        return dict(zip(found.keys, columns, strict=True)), found.all_keys

    entries = _find_entries(data, section, wanted, sparse)
    if not entries.keys:
        return {}, entries.all_keys
    # The matrix has -1 for an absent key. So add a last feature, and then mark it as absent.
    tags, ends = (np.append(each, each[0]) for each in (entries.tags, entries.ends))
    features = wire.open_features(data, tags, ends, wire.FIELD_2)
    for part, absent in zip(features, (ABSENT, 0, 0, 0, 0), strict=True):
        part[-1] = absent
    columns = columns_of(data, features, lambda part, lines: part.take(entries.matrix[lines]))
    return dict(zip(entries.keys, columns, strict=True)), entries.all_keys


def _read_lists(
    data: Bytes, section: wire.Spans, wanted: Collection[str] | None, sparse: bool
) -> tuple[dict[str, Column], list[str]]:
    if (section.starts == section.ends).all():
        return {}, []
    entries = _find_entries(data, section, wanted, sparse)
    # The matrix has -1 for an absent key. So add a last list, which is empty.
    starts = np.append(wire.unwrap(data, entries.tags, entries.ends, wire.FIELD_2), 0)
    ends = np.append(entries.ends, 0)
    columns = {}
    for key, line in zip(entries.keys, entries.matrix, strict=True):
        steps = wire.walk_items(data, starts[line], ends[line])
        features = wire.open_features(data, steps.tags, steps.ends, wire.FIELD_1)
        [column] = columns_of(data, features, in_turns(len(steps.tags), 1))
        columns[key] = column._replace(step_counts=steps.counts, has_list=line >= 0)
    return columns, entries.all_keys


def _find_entries(
    data: Bytes, section: wire.Spans, wanted: Collection[str] | None, sparse: bool
) -> _Entries:
    items, table, size = wire.walk_items(data, *section), KeyTable(), len(section.starts)
    numbers, tags = np.empty((2, len(items.tags)), np.int64)
    # Learning keys costs more than knowing them, so the first tile is small.
    edges = [0, *range(_FIRST_TILE_ENTRIES, len(tags), _TILE_ENTRIES), len(tags)]
    for tile in (slice(start, stop) for start, stop in pairwise(edges) if start < stop):
        key_starts, key_sizes = wire.find_keys(data, items.tags[tile])
        numbers[tile] = table.identify(data, key_starts, key_sizes)
        np.add(key_starts, key_sizes, out=tags[tile])

    is_wanted = np.array([wanted is None or name in wanted for name in table.names], bool)
    keys = list(compress(table.names, is_wanted))
    if not sparse and len(keys) * size > 8 * (len(tags) + size):
        raise TooSparse
    ends, records = items.ends, np.repeat(np.arange(size), items.counts)
    if not is_wanted.all():
        # Nothing may follow a skipped value: a second key there would replace the first.
        wire.unwrap(data, tags, ends, wire.FIELD_2)
        kept = np.flatnonzero(is_wanted.take(numbers))
        tags, ends, records = tags.take(kept), ends.take(kept), records.take(kept)
        numbers = (np.cumsum(is_wanted) - 1).take(numbers.take(kept))
    return _Entries(table.names, keys, _arrange(records, numbers, (size, len(keys))), tags, ends)


def _arrange(records: Positions, numbers: Positions, shape: tuple[int, int]) -> Positions:
    """The matrix of key by record, from each entry's record and the number of its key."""
    # Filling it record by record and then transposing it causes far fewer cache misses.
    matrix = np.full(shape, -1)
    records *= shape[1]
    records += numbers
    matrix.reshape(-1)[records] = np.arange(len(records))
    if np.count_nonzero(matrix >= 0) != len(records):
        raise wire.NonCanonical  # A record holds a key twice.
    return matrix.T.copy()
