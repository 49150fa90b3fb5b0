"""Arrow batches of records as CSV or TSV text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.errors import argument
from tfrecord_lite.features.numbers import shortest_decimals
from tfrecord_lite.features.values import BYTES
from tfrecord_lite.interop.arrow.arrays import insert_nulls, pyarrow, to_numpy
from tfrecord_lite.interop.arrow.stored_columns import StoredColumns
from tfrecord_lite.interop.table.cells import INTEGER, ColumnType, escape_formulas, matches
from tfrecord_lite.interop.table_inputs import MAX_ROWS


def csv_chunks(columns: StoredColumns, delimiter: str) -> Iterator[tuple[int, bytes]]:
    """The file in parts, each after its number of rows."""
    pa, arrow_csv = pyarrow(), pyarrow("pyarrow.csv")
    keys = columns.schema.names
    for field in columns.schema:
        _check_type(field)
    headings = escape_formulas(pa.array(keys, "string")).to_pylist()
    # How `pack` would read each text column.
    text_types: dict[str, ColumnType] = defaultdict(lambda: ColumnType(None))
    for number, batch in enumerate(columns.batches(MAX_ROWS)):
        arrays = []
        for key, array in zip(keys, batch.columns, strict=True):
            if pa.types.is_list(array.type):
                array = _only_items(key, array)
            if pa.types.is_floating(array.type):
                array = _float_cells(array)
            elif pa.types.is_string(array.type):
                array = escape_formulas(array)
                text_types[key].add(array, delimiter, str)
            arrays.append(array)
        options = arrow_csv.WriteOptions(include_header=number == 0, delimiter=delimiter)
        sink = pa.BufferOutputStream()
        arrow_csv.write_csv(pa.record_batch(arrays, headings), sink, options)
        yield len(batch), sink.getvalue().to_pybytes()

    if numeric := [key for key, column in text_types.items() if column.kind != BYTES]:
        warn_caller(
            f"The text in {', '.join(map(repr, numeric))} looks like numbers. To pack this table "
            f"again with the same types, name each such key in {argument('text')}."
        )


def _check_type(field: Any) -> None:
    types = pyarrow().types
    item_type = field.type.value_type if types.is_list(field.type) else field.type
    if types.is_list(item_type):
        raise _not_a_cell(field.name, "a feature list")
    if types.is_binary(item_type):
        raise _not_a_cell(field.name, "bytes that are not text")


def _not_a_cell(key: str, content: str) -> ValueError:
    return ValueError(
        f"the key {key!r} holds {content}, but a cell holds one number or text. Leave it out "
        f"with {argument('drop')}, or unpack as jsonl or parquet, which keep everything."
    )


def _only_items(key: str, lists: Any) -> Any:
    """Lists of at most one value as that value, or null. TFX stores a missing value that way."""
    lengths = to_numpy(lists.value_lengths().fill_null(0))
    if lengths.max(initial=0) > 1:
        raise _not_a_cell(key, "several values in one record")
    return insert_nulls(lists.flatten(), lengths == 1)


def _float_cells(floats: Any) -> Any:
    pa = pyarrow()
    is_valid = to_numpy(floats.is_valid())
    shortest = pa.array(shortest_decimals(to_numpy(floats)), mask=~is_valid)
    texts = shortest.cast(pa.string())
    if not np.array_equal(matches(texts, INTEGER), is_valid):
        return shortest
    # pyarrow writes 1.0 as 1, so a column of such floats would be read back as integers.
    return pyarrow("pyarrow.compute").binary_join_element_wise(texts, ".0", "")
