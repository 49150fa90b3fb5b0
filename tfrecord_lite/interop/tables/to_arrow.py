"""Stored features as Arrow columns. A column has one kind, so an unruly key takes several.

Field metadata says what names and types cannot, and `from_arrow` goes by it.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite._extras import require
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.values import BYTES, FLOAT, INT, KIND_DTYPES, KIND_NAMES, NO_KIND
from tfrecord_lite.interop.tables.stored import Features, Place, features_of, regroup
from tfrecord_lite.interop.tables.survey import Survey

# The key that a column belongs to, and whether its nulls or its trues are features without a kind.
KEY, KINDLESS = b"tfrecord_lite.key", b"tfrecord_lite.kindless"
NULLS, TRUES = b"null", b"true"

_MOST_COLUMNS = 50_000
_MOST_CELLS = 1 << 22


def pyarrow(module: str = "pyarrow") -> Any:
    return require(module, package="pyarrow", purpose="Working with Arrow and Parquet")


def list_array(values: Any, offsets: Array, is_valid: Array | None = None) -> Any:
    pa = pyarrow()
    mask = None if is_valid is None or is_valid.all() else pa.array(~is_valid)
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values, mask=mask)


def spread(values: Any, is_valid: Array) -> Any:
    """`values` in the valid rows, and null in the others."""
    if is_valid.all():
        return values
    return values.take(pyarrow().array(np.cumsum(is_valid) - 1, mask=~is_valid))


class _Column(NamedTuple):
    place: Place
    kind: int
    item_type: Any
    is_list: bool
    kindless: bytes | None = None

    def type(self) -> Any:
        pa = pyarrow()
        feature = pa.list_(self.item_type) if self.is_list else self.item_type
        return pa.list_(feature) if self.place.is_steps else feature

    def array(self, features: Features | None, size: int) -> Any:
        pa = pyarrow()
        if features is None or self.type() == pa.null():
            return pa.nulls(size, self.type())
        is_mine = features.kinds == self.kind
        if self.kindless == TRUES:
            return pa.array(is_mine, mask=~is_mine)
        values = features.values.get(self.kind, np.empty(0, KIND_DTYPES[self.kind]))
        items = pa.nulls(0) if self.kind == NO_KIND else pa.array(values, self.item_type)
        if not self.is_list:
            return spread(items, is_mine)
        is_mine &= self.kind != NO_KIND
        lists = list_array(items, offsets_of(features.counts * is_mine), is_mine)
        if features.step_counts is None:
            return lists
        return list_array(lists, offsets_of(features.step_counts), features.is_present)


class Layout:
    """The columns for surveyed records. Unless `exact`, absent and kindless may both be null."""

    def __init__(self, survey: Survey, order: list[str] | None, *, exact: bool) -> None:
        if len(survey.usages) > _MOST_COLUMNS:
            raise DecodeError(
                f"the records have {len(survey.usages):,} keys, and a table takes at most "
                f"{_MOST_COLUMNS:,}. Select some by name, or use JSON Lines."
            )
        self._survey = survey
        by_key = {
            key: [column for place in places for column in self._columns_for(place, exact)]
            for key, places in groupby(survey.usages, lambda place: place.key)
        }
        # Parquet cannot count rows that have no columns.
        keys = order if order is not None else [*by_key] or ["no features"] * bool(survey.records)
        self._columns: list[_Column] = []
        fields: list[Any] = []
        taken = set(keys)
        for key in keys:
            if order is not None and key not in by_key:
                warnings.warn(f"No record has the key {key!r}.", stacklevel=4)
            columns = by_key.get(key) or [_Column(Place(key, False), 0, pyarrow().null(), False)]
            names = [key, *(_other_name(column, taken) for column in columns[1:])]
            fields += map(_field, names, columns)
            self._columns += columns
            if sum(column.kindless != TRUES for column in columns) > 1:
                warnings.warn(
                    f"The key {key!r} is stored in several ways, so it takes the columns "
                    f"{', '.join(map(repr, names))}.",
                    stacklevel=4,
                )
        self.schema = pyarrow().schema(fields)

    def batches(self, batch_size: int) -> Iterator[Any]:
        rows = min(batch_size, max(_MOST_CELLS // max(len(self._columns), 1), 1))
        for block in regroup(self._survey.blocks(), rows):
            found = features_of(block, self._survey.wanted)
            arrays = [column.array(found.get(column.place), len(block)) for column in self._columns]
            yield pyarrow().RecordBatch.from_arrays(arrays, schema=self.schema)

    def _columns_for(self, place: Place, exact: bool) -> list[_Column]:
        pa, usage = pyarrow(), self._survey.usages[place]
        types = {
            INT: pa.int64(),
            FLOAT: pa.float32(),
            BYTES: pa.string() if usage.is_text else pa.binary(),
        }
        columns = [
            _Column(place, kind, types[kind], place.is_steps or kind in usage.listed)
            for kind in usage.kinds
        ] or [_Column(place, NO_KIND, pa.null(), place.is_steps)]
        if place.is_steps or not usage.features[NO_KIND]:
            return columns
        if len(columns) == 1 and usage.records == self._survey.records:
            return [columns[0]._replace(kindless=NULLS)]
        return columns + [_Column(place, NO_KIND, pa.bool_(), False, TRUES)] * exact


def _other_name(column: _Column, taken: set[str]) -> str:
    kind = KIND_NAMES[column.kind].replace(" ", "_")
    name = f"{column.place.key}#{kind}{'_steps' * column.place.is_steps}"
    while name in taken:
        name += "#"
    taken.add(name)
    return name


def _field(name: str, column: _Column) -> Any:
    metadata = {} if name == column.place.key else {KEY: column.place.key.encode()}
    if column.kindless:
        metadata[KINDLESS] = column.kindless
    return pyarrow().field(name, column.type(), metadata=metadata or None)
