"""Records as Arrow columns, without a schema. A key that has several kinds takes several columns.

Field metadata holds what the names and types cannot, and `encoder` reads it back.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from tfrecord_lite._arrays import offsets_of
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.datasets.batching import located
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.decoder import stored_table
from tfrecord_lite.features.stored_columns import Column, FeatureKey
from tfrecord_lite.features.values import BYTES, FLOAT, INT, KIND_NAMES, NO_KIND
from tfrecord_lite.interop.tables.arrow.arrays import ArrowArray, insert_nulls, list_array, rebatch
from tfrecord_lite.interop.tables.profiled_records import ProfiledRecords

# Field metadata: the key that an extra column belongs to.
KEY_METADATA = b"tfrecord_lite.key"
# Field metadata: which value of the column stands for a feature without a kind.
KINDLESS_METADATA = b"tfrecord_lite.kindless"
KINDLESS_IF_NULL, KINDLESS_IF_TRUE = b"null", b"true"

_MAX_CELLS_PER_BATCH = 1 << 22


class _ArrowColumn(NamedTuple):
    """The features of one key that have one kind."""

    source: FeatureKey
    kind: int
    item_type: pa.DataType
    is_list: bool
    kindless: bytes | None = None

    def type(self) -> pa.DataType:
        feature = pa.list_(self.item_type) if self.is_list else self.item_type
        return pa.list_(feature) if self.source.is_steps else feature

    def field(self, name: str) -> pa.Field[Any]:
        metadata = {} if name == self.source.key else {KEY_METADATA: self.source.key.encode()}
        if self.kindless:
            metadata[KINDLESS_METADATA] = self.kindless
        return pa.field(name, self.type(), metadata=metadata or None)

    def array(self, column: Column, size: int) -> ArrowArray:
        if self.type() == pa.null():
            return pa.nulls(size)
        has_kind = column.kinds == self.kind
        if self.kindless == KINDLESS_IF_TRUE:
            return pa.array(has_kind, pa.bool_(), mask=~has_kind)
        values = column.values_of(self.kind)
        items = pa.nulls(0) if self.kind == NO_KIND else pa.array(values, self.item_type)
        if not self.is_list:
            return insert_nulls(items, has_kind)
        has_kind &= self.kind != NO_KIND
        lists = list_array(items, offsets_of(column.counts * has_kind), has_kind)
        if column.step_counts is None:
            return lists
        return list_array(lists, offsets_of(column.step_counts), column.is_present)


class StoredColumns:
    """The Arrow schema and batches of profiled records.

    `keys` selects and orders the columns. Unless `lossless` is set, a null may stand both for an
    absent key and for a feature without a kind.
    """

    def __init__(self, records: ProfiledRecords, keys: list[str] | None, *, lossless: bool) -> None:
        self._records = records
        by_key = {
            key: [column for source in sources for column in self._columns_for(source, lossless)]
            for key, sources in groupby(records.profiles, lambda source: source.key)
        }
        if keys is None:
            # Parquet cannot count rows that have no columns.
            keys = ["no features"] if records.records and not by_key else [*by_key]

        self._columns: list[_ArrowColumn] = []
        fields: list[pa.Field[Any]] = []
        taken = set(keys)
        for key in keys:
            all_null = _ArrowColumn(FeatureKey(key, False), NO_KIND, pa.null(), False)
            columns = by_key.get(key, [all_null])
            names = [key, *(_extra_column_name(column, taken) for column in columns[1:])]
            fields += map(_ArrowColumn.field, columns, names)
            self._columns += columns
            if sum(column.kindless != KINDLESS_IF_TRUE for column in columns) > 1:
                warn_caller(
                    f"The key {key!r} is stored in several ways, so it takes the columns "
                    f"{', '.join(map(repr, names))}."
                )
        self.schema = pa.schema(fields)

    def batches(self, batch_size: int) -> Iterator[pa.RecordBatch]:
        rows = min(batch_size, max(_MAX_CELLS_PER_BATCH // max(len(self._columns), 1), 1))
        # A name is much faster to look up than a type.
        type_names = [*map(str, self.schema.types)]
        types: dict[str, Any] = dict(zip(type_names, self.schema.types, strict=True))
        for block in rebatch(self._records.blocks(), rows):
            try:
                stored = stored_table(block.payloads, self._records.wanted).columns()
            except DecodeError as error:
                raise located(error, block) from None
            # Absent columns share their arrays, which saves time and memory where keys are rare.
            nulls = {name: pa.nulls(len(block), each) for name, each in types.items()}
            arrays = [
                each.array(stored[each.source], len(block))
                if each.source in stored
                else nulls[name]
                for each, name in zip(self._columns, type_names, strict=True)
            ]
            yield pa.RecordBatch.from_arrays(arrays, schema=self.schema)

    def _columns_for(self, source: FeatureKey, lossless: bool) -> list[_ArrowColumn]:
        profile = self._records.profiles[source]
        types: dict[int, pa.DataType] = {
            INT: pa.int64(),
            FLOAT: pa.float32(),
            BYTES: pa.string() if profile.is_text else pa.binary(),
        }
        columns = [
            _ArrowColumn(source, kind, types[kind], source.is_steps or kind in profile.listed)
            for kind in profile.kinds
        ] or [_ArrowColumn(source, NO_KIND, pa.null(), source.is_steps)]
        if source.is_steps or not profile.features[NO_KIND]:
            return columns
        if len(columns) == 1 and profile.records == self._records.records:
            return [columns[0]._replace(kindless=KINDLESS_IF_NULL)]
        if lossless:
            columns.append(_ArrowColumn(source, NO_KIND, pa.bool_(), False, KINDLESS_IF_TRUE))
        return columns


def _extra_column_name(column: _ArrowColumn, taken: set[str]) -> str:
    name = f"{column.source.key}#{KIND_NAMES[column.kind].replace(' ', '_')}"
    if column.source.is_steps:
        name += "_steps"
    while name in taken:
        name += "#"
    taken.add(name)
    return name
