"""Packed features joined into an Example, or into a SequenceExample if there are feature lists.

protobuf's own map order differs between processes and backends. Here the entries are sorted by
key, each has both key and value, and each list of numbers is one packed field. Every parser reads
that form alike, and equal values give equal bytes.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby, repeat
from typing import TypeAlias

import numpy as np

from tfrecord_lite._arrays import PADDING, Array, offsets_of, words_at
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.encoding.packing import Packed, PackedColumn, SparseColumn
from tfrecord_lite.features.encoding.wire import field_header, repeated_field, value_header
from tfrecord_lite.features.values import BYTES, NO_KIND
from tfrecord_lite.framing.blocks import Payloads

# One key's feature, or feature list, for each row. None leaves the key out of that row.
FeatureColumn: TypeAlias = PackedColumn | SparseColumn | list[Packed | None]
StepsColumn: TypeAlias = list[list[Packed] | None]
# A few bytes of each row's payload.
_Fragments: TypeAlias = Payloads | list[bytes]

# No protobuf parser reads a larger message.
_MAX_MESSAGE_BYTES = (2 << 30) - 1


def assemble(context: Mapping[str, Packed], lists: Mapping[str, Iterable[Packed]]) -> bytes:
    """The payload of one record."""
    fragments: list[bytes] = []
    try:
        for key in sorted(context):
            kind, body = context[key]
            fragments += (_entry_header(key, kind, len(body)), body)
        steps = [_steps_entry(key, lists[key]) for key in sorted(lists)] if lists else ()
    except (TypeError, AttributeError):
        key = next(key for key in [*context, *lists] if not isinstance(key, str))
        raise EncodeError(f"a key must be text, not {type(key).__name__}", key=key) from None
    return join_entries(fragments, steps)


def assemble_columns(
    size: int, context: Mapping[str, FeatureColumn], lists: Mapping[str, StepsColumn]
) -> list[bytes]:
    """The payloads that `assemble` would make of each of `size` rows."""
    fragments: list[_Fragments] = []
    # The entries of the sparse columns since the last other column, by row.
    sparse: dict[int, list[bytes]] = defaultdict(list)
    for key in sorted(context):
        column = context[key]
        if isinstance(column, SparseColumn):
            for row, body in column.bodies.items():
                sparse[row] += (_entry_header(key, column.kind, len(body)), body)
        else:
            fragments += (*_take_sparse(sparse, size), *_entries(key, column))
    fragments += _take_sparse(sparse, size)
    rows = _rows_of(fragments) if fragments else repeat((), size)
    if not lists:
        return [*map(join_entries, rows)]
    steps_entries = [
        [b"" if steps is None else _steps_entry(key, steps) for steps in lists[key]]
        for key in sorted(lists)
    ]
    return [*map(join_entries, rows, zip(*steps_entries, strict=True))]


def join_entries(context: Sequence[bytes], lists: Sequence[bytes] = ()) -> bytes:
    size = sum(map(len, context))
    fragments = [value_header(size), *context] if size else []
    if lists and (size := sum(map(len, lists))):
        fragments += (field_header(2, size), *lists)
    payload = b"".join(fragments)
    if len(payload) > _MAX_MESSAGE_BYTES:
        raise EncodeError(f"the record takes {len(payload):,} bytes; protobuf's limit is 2 GiB")
    return payload


@lru_cache(maxsize=4096)
def _feature_header(kind: int, size: int) -> bytes:
    """What precedes `size` packed bytes in a Feature."""
    if kind == NO_KIND:
        return b""
    inner = field_header(1, size) if size and kind != BYTES else b""
    return field_header(kind, len(inner) + size) + inner


@lru_cache(maxsize=1 << 15)
def _entry_header(key: str, kind: int, size: int) -> bytes:
    """What precedes `size` packed bytes in a map entry. Most records repeat the same ones."""
    try:
        name = key.encode()
    except UnicodeError:
        raise EncodeError("the key has no UTF-8 form", key=key) from None
    feature = _feature_header(kind, size)
    inner = field_header(1, len(name)) + name + field_header(2, len(feature) + size) + feature
    return field_header(1, len(inner) + size) + inner


def _steps_entry(key: str, steps: Iterable[Packed]) -> bytes:
    body = repeated_field([_feature_header(kind, len(body)) + body for kind, body in steps])
    return _entry_header(key, NO_KIND, len(body)) + body


def _take_sparse(sparse: dict[int, list[bytes]], size: int) -> list[_Fragments]:
    """Move the entries into one column of fragments, if there are any."""
    return [[b"".join(sparse.pop(row, ())) for row in range(size)]] if sparse else []


def _entries(key: str, column: PackedColumn | list[Packed | None]) -> tuple[_Fragments, _Fragments]:
    """The header and the body of each row's map entry."""
    if isinstance(column, list):
        return (
            [_entry_header(key, each[0], len(each[1])) if each else b"" for each in column],
            [each[1] if each else b"" for each in column],
        )
    bodies = column.bodies
    if isinstance(bodies, list):
        sizes, indexes = _unique(np.fromiter(map(len, bodies), np.int64, len(bodies)))
    else:
        sizes, indexes = _unique(bodies.sizes)
    headers = [_entry_header(key, column.kind, size) for size in sizes]
    if column.nulls is not None:
        indexes = np.where(column.nulls, len(headers), indexes)
        headers.append(_entry_header(key, NO_KIND, 0) if column.null_as else b"")
    return Payloads.of(headers)[indexes], bodies


def _unique(sizes: Array) -> tuple[list[int], Array]:
    """`np.unique` with `return_inverse`, but without sorting where the sizes are small."""
    if sizes.max() > len(sizes):
        unique, indexes = np.unique(sizes, return_inverse=True)
        return unique.tolist(), indexes
    occurs = np.bincount(sizes) > 0
    return np.flatnonzero(occurs).tolist(), (occurs.cumsum() - 1).take(sizes)


def _rows_of(columns: list[_Fragments]) -> Iterator[tuple[bytes, ...]]:
    """Each row's fragments. Short ones are joined in NumPy, to save a Python object for each."""
    joined: list[list[bytes]] = []
    for are_short, group in groupby(columns, _is_short):
        if are_short:
            joined.append(_join([each for each in group if isinstance(each, Payloads)]))
        else:
            joined += (each if isinstance(each, list) else each.tolist() for each in group)
    return zip(*joined, strict=True)


def _is_short(column: _Fragments) -> bool:
    return isinstance(column, Payloads) and column.sizes.max() <= PADDING


def _join(columns: list[Payloads]) -> list[bytes]:
    """Each column is copied at the width of its longest fragment.

    The excess is overwritten by the next column, or falls into the gap after the row.
    """
    lengths = [column.sizes for column in columns]
    bounds = offsets_of(np.sum(lengths, axis=0) + PADDING)
    data = np.empty(bounds[-1], np.uint8)
    ends = bounds[:-1].copy()
    for column, length in zip(columns, lengths, strict=True):
        if width := length.max():
            words_at(data, f"V{width}")[ends] = words_at(column.data, f"V{width}")[column.starts]
            ends += length
    return Payloads(data, bounds[:-1], ends).tolist()
