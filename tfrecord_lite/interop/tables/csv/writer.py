"""Arrow batches of records as CSV or TSV text."""

from __future__ import annotations

import codecs
import re
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from tfrecord_lite._wording import printable
from tfrecord_lite.errors import argument
from tfrecord_lite.features.numbers import shortest_decimals
from tfrecord_lite.interop.tables.arrow.arrays import (
    ArrowArray,
    insert_nulls,
    list_lengths,
    to_numpy,
    validity,
)
from tfrecord_lite.interop.tables.arrow.inferred_columns import StoredColumns
from tfrecord_lite.interop.tables.csv.cells import (
    INTEGER,
    WHOLE_FLOAT,
    ColumnType,
    escape_formulas,
    matches,
)
from tfrecord_lite.interop.tables.pack import MAX_ROWS
from tfrecord_lite.interop.tables.profiled_records import ProfiledRecords
from tfrecord_lite.interop.tables.unpack import is_terminal
from tfrecord_lite.storage.csv_rows import escape_formula


def write_csv(records: ProfiledRecords, stream: IO[bytes], delimiter: str) -> int:
    """Returns the number of rows."""
    columns, rows = StoredColumns(records, None, lossless=False), 0
    keys = columns.schema.names
    for field in columns.schema:
        _check_type(field)
    headings = [*map(escape_formula, keys)]
    if "" in keys:
        raise ValueError(f"a heading cannot be empty. Name that key with {argument('rename')}.")
    if not keys:
        if records.records:
            raise ValueError("the records have no keys, so there is no column. Unpack as jsonl.")
        # `pack` refuses an empty file.
        stream.write(b'""\n')
        return 0
    for number, batch in enumerate(columns.batches(MAX_ROWS)):
        arrays = []
        for key, array in zip(keys, batch.columns, strict=True):
            if isinstance(array, pa.ListArray):
                array = _only_items(key, array)
            if pa.types.is_floating(array.type):
                array = _float_cells(array)
            elif pa.types.is_string(array.type):
                array = escape_formulas(array)
            arrays.append(array)
        if number == 0 and not is_terminal(stream) and _may_read_as_numbers(arrays, delimiter):
            stream.write(codecs.BOM_UTF8)
        options = arrow_csv.WriteOptions(include_header=number == 0, delimiter=delimiter)
        sink = pa.BufferOutputStream()
        arrow_csv.write_csv(pa.record_batch(arrays, headings), sink, options)
        data = sink.getvalue().to_pybytes()
        stream.write(_printable(data) if is_terminal(stream) else data)
        rows += len(batch)
    return rows


def _may_read_as_numbers(arrays: list[ArrowArray], delimiter: str) -> bool:
    """Whether text may be all numbers, and its quotes alone would not show that it is text."""
    unclear, has_numbers = [], False
    for array in arrays:
        if pa.types.is_string(array.type):
            column = ColumnType(None)
            column.add(array, delimiter, str)
            if not column.is_text:
                unclear.append(not column.cells or matches(array, WHOLE_FLOAT).any())
        else:
            has_numbers |= array.null_count < len(array)
    return any(unclear) if has_numbers else bool(unclear)


def _printable(data: bytes) -> bytes:
    """With control and direction characters escaped, for a terminal."""
    return re.sub(r"[^\t\n]+", lambda match: printable(match[0]), data.decode()).encode()


def _check_type(field: pa.Field[Any]) -> None:
    types = pa.types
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


def _only_items(key: str, lists: pa.ListArray[Any]) -> ArrowArray:
    """Lists of at most one value as that value, or null. TFX stores a missing value that way."""
    lengths = list_lengths(lists)
    if lengths.max(initial=0) > 1:
        raise _not_a_cell(key, "several values in one record")
    return insert_nulls(lists.flatten(), lengths == 1)


def _float_cells(floats: ArrowArray) -> ArrowArray:
    is_valid = validity(floats)
    shortest = pa.array(shortest_decimals(to_numpy(floats)), mask=~is_valid)
    texts = shortest.cast(pa.string())
    if not np.array_equal(matches(texts, INTEGER), is_valid):
        return shortest
    # pyarrow writes 1.0 as 1, so a column of such floats would be read back as integers.
    return texts.cast(pa.decimal128(38, 1))
