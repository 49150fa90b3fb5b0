"""The last step of the fast path: from the positions of features to the values of a `Column`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from tfrecord_lite._arrays import (
    Array,
    Bytes,
    Positions,
    all_true,
    cut_spans,
    join_spans,
    span_objects,
)
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.reference_decoder import parse_as
from tfrecord_lite.features.stored_columns import Column
from tfrecord_lite.features.values import ABSENT, BYTES, FLOAT, INT, object_array
from tfrecord_lite.features.vectorised import varints, wire
from tfrecord_lite.protos.example_pb2 import BytesList

# Below this many bytes lists, protobuf splits them faster than `wire.walk_items` does.
_FEW_LISTS = 100


# Picks some lines out of an array that has an item per feature. A line has one key's features.
Arrange: TypeAlias = Callable[[Array, Any], Array]


def in_turns(records: int, keys: int) -> Arrange:
    """For features that come record after record, with the same keys in each."""
    return lambda part, lines: np.ascontiguousarray(part.reshape(records, keys).T[lines])


def columns_of(data: Bytes, features: wire.Features, arrange: Arrange) -> list[Column]:
    """A column for each line."""
    kinds = arrange(features.kinds, slice(None))
    scalars = dict(_scalar_columns(features, arrange, kinds))
    return [
        scalars.get(line)
        or _any_column(
            data, kinds[line], arrange(features.starts, line), arrange(features.ends, line)
        )
        for line in range(len(kinds))
    ]


def _scalar_columns(
    features: wire.Features, arrange: Arrange, kinds: Bytes
) -> Iterator[tuple[int, Column]]:
    """The lines that hold one number wherever they are present. All are decoded at once."""
    sizes = arrange(features.short_sizes, slice(None))
    is_absent = kinds == ABSENT
    # `sizes - 1` wraps a size of 0 around to 255, so one comparison checks both bounds.
    for kind, fits in ((FLOAT, sizes == 4), (INT, sizes - 1 < 8)):
        lines = np.flatnonzero((fits & (kinds == kind) | is_absent).all(axis=1))
        if not len(lines) or not kinds.size:
            continue
        words = arrange(features.words, lines)
        values: Array
        if kind == FLOAT:
            values = words.astype(np.uint32).view(np.float32)
        else:
            is_single, values = varints.decode_words(words, sizes[lines])
            values = values.view(np.int64)
            if not all_true(is_single):
                are_scalars = is_single.all(axis=1)
                lines, values = lines[are_scalars], values[are_scalars]
        is_present = ~is_absent[lines]
        rows = zip(lines.tolist(), values, is_present, is_present.astype(np.int64), strict=True)
        for line, row, present, counts in rows:
            # A copy frees the other lines. Unlike `row.copy()`, this one keeps the GIL.
            is_full = all_true(present)
            found = np.frombuffer(bytearray(row.data), row.dtype) if is_full else row[present]
            yield line, Column(kinds[line], counts, {kind: found} if len(found) else {})


def _any_column(data: Bytes, kinds: Bytes, starts: Positions, ends: Positions) -> Column:
    decoders = {INT: varints.decode_runs, FLOAT: _floats, BYTES: _byte_strings}
    filled_kinds = np.flatnonzero(np.bincount(kinds[starts < ends])).tolist()
    counts, values = np.zeros(len(kinds), np.int64), {}
    for kind in filled_kinds:
        # While one kind is decoded, the features of any other kind count as empty.
        kind_ends = ends if len(filled_kinds) == 1 else np.where(kinds == kind, ends, starts)
        kind_counts, values[kind] = decoders[kind](data, starts, kind_ends)
        counts += kind_counts
    return Column(kinds, counts, values)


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
        return (starts < ends).astype(np.int64), span_objects(data, first_starts, first_ends)
    if len(filled) < _FEW_LISTS:
        try:
            lists = [parse_as(BytesList, each).value[:] for each in cut_spans(data, starts, ends)]
        except DecodeError:
            raise wire.NonCanonical from None
        return np.array([*map(len, lists)], np.int64), object_array([*chain.from_iterable(lists)])
    items = wire.walk_items(data, starts, ends)
    return items.counts, span_objects(data, wire.open_items(data, items.tags), items.ends)
