"""Columns as they come without a schema: each a `Ragged`, or split into one dict a record."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrecord_lite._arrays import offsets_of
from tfrecord_lite.features.ragged import Ragged, row_bounds, unchecked_ragged
from tfrecord_lite.features.table import Column, StepsColumn, Table, absent_column
from tfrecord_lite.features.values import (
    ABSENT,
    BYTES,
    KIND_DTYPES,
    NO_KIND,
    BytesList,
    FeatureList,
)

_GAP = object()


def ragged_of(table: Table, key: str) -> Ragged:
    if key in table.lists:
        _, counts, steps = table.lists[key]
        inner = unchecked_ragged(steps.values, offsets_of(steps.counts))
        return unchecked_ragged(inner, offsets_of(counts))
    column = table.context.get(key) or absent_column(table.size)
    return unchecked_ragged(column.values, offsets_of(column.counts))


def untyped_rows(table: Table, keys: list[str]) -> Iterator[dict[str, Any]]:
    keys = [key for key in keys if key in table.context or key in table.lists]
    if not keys:
        return ({} for _ in range(table.size))
    columns = [
        _feature_lists(table.lists[key]) if key in table.lists else _features(table.context[key])
        for key in keys
    ]
    rows = (zip(keys, row, strict=True) for row in zip(*columns, strict=True))
    has_gaps = any((column.kinds == ABSENT).any() for column in table.context.values())
    if has_gaps or not all(column.is_present.all() for column in table.lists.values()):
        return ({key: value for key, value in row if value is not _GAP} for row in rows)
    return map(dict, rows)


def _features(column: Column) -> list[Any]:
    bounds = row_bounds(offsets_of(column.counts))
    features: list[Any]
    if column.kind == BYTES:
        items = column.values.tolist()
        features = [BytesList(items[start:end]) for start, end in bounds]
    else:
        features = [column.values[start:end].copy() for start, end in bounds]
    odd = np.flatnonzero((column.kinds != column.kind) | (column.kind == NO_KIND))
    for row, kind in zip(odd.tolist(), column.kinds[odd].tolist(), strict=True):
        if kind in (ABSENT, NO_KIND):
            features[row] = _GAP if kind == ABSENT else None
        else:
            features[row] = BytesList() if kind == BYTES else np.empty(0, KIND_DTYPES[kind])
    return features


def _feature_lists(column: StepsColumn) -> list[Any]:
    steps = _features(column.steps)
    rows = zip(column.is_present.tolist(), row_bounds(offsets_of(column.counts)), strict=True)
    return [FeatureList(steps[start:end]) if present else _GAP for present, (start, end) in rows]
