"""CSV files as Arrow batches of integers, floats and text. A first pass chooses the types."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_lite._arrays import Array
from tfrecord_lite._progress import progress_bar
from tfrecord_lite._wording import shortened
from tfrecord_lite.errors import DecodeError, EncodeError, argument
from tfrecord_lite.features.numbers import MAX_EXACT_FLOAT32, float_holds, large_floats_changed
from tfrecord_lite.features.schema import Field
from tfrecord_lite.features.values import BYTES, FLOAT, INT
from tfrecord_lite.interop.tables.arrow.arrays import ArrowArray, to_numpy
from tfrecord_lite.interop.tables.csv.cells import (
    INTEGER,
    THOUSANDS,
    ColumnType,
    matches,
    number_cells,
    replace_with_null,
    unescape_formulas,
)
from tfrecord_lite.interop.tables.csv.reader import Chunk, CsvReader
from tfrecord_lite.interop.tables.pack import float64_advice
from tfrecord_lite.storage.csv_rows import unescape_formula

# pandas and R write their row labels as a first column without a heading.
_INDEX_KEY = "index"
_SPECS = {BYTES: bytes | None, INT: int | None, FLOAT: float | None}


class TypedBatches:
    """Call `choose_types` with all the files, and then `batches` with each."""

    def __init__(
        self,
        fields: Mapping[str, Field] | None,
        *,
        text: frozenset[str],
        float64: frozenset[str],
        null: Collection[str],
        decimal: str | None,
    ) -> None:
        self._fields = fields or {}
        self._text, self._float64, self._null, self._decimal = text, float64, null, decimal
        self._types: dict[str, ColumnType] = {}
        self._text_keys = text | {
            key for key, field in self._fields.items() if not field.is_number and key not in float64
        }

    def choose_types(self, readers: list[CsvReader], progress: bool) -> None:
        with progress_bar(shown=progress, label="Finding types") as bar:
            for reader in readers:
                keys = _keys_of(reader)
                for key in filter(None, keys):
                    self._types.setdefault(key, ColumnType(self._decimal))
                for chunk in reader.chunks():
                    self._observe(reader, keys, chunk)
                    bar.update(len(chunk.lines))
                quoted = {keys[at] for at in reader.text_columns()}
                self._text_keys |= {key for key in quoted if not self._needs_numbers(key)}
        if self._types and (unknown := self._text - self._types.keys()):
            raise ValueError(
                f"{argument('text')} names {min(unknown)!r}, but there is no such column"
            )
        self._check_text_columns(is_unpacked=all(reader.is_unpacked for reader in readers))

    def other_specs(self) -> dict[str, Any]:
        """A spec for each column that the schema does not name."""
        named = {*self._fields, *(field.key for field in self._fields.values())}
        return {
            key: _SPECS[BYTES if key in self._text_keys | self._float64 else column.kind]
            for key, column in self._types.items()
            if key not in named
        }

    def batches(self, reader: CsvReader) -> Iterator[pa.RecordBatch]:
        keys = _keys_of(reader)
        for chunk in reader.chunks():
            arrays = {
                key: self._convert(key, self._values(key, cells), chunk)
                for key, cells in zip(keys, chunk.columns, strict=True)
                if key
            }
            yield pa.record_batch(arrays)

    def _observe(self, reader: CsvReader, keys: list[str], chunk: Chunk) -> None:
        for number, (key, cells) in enumerate(zip(keys, chunk.columns, strict=True), 1):
            if key and key not in self._text_keys:
                self._types[key].add(self._values(key, cells), reader.delimiter, chunk.locate)
            elif not key and number_cells(cells).null_count < len(cells):
                raise DecodeError(
                    f"column {number} has values but no heading. Give it one, or delete any title "
                    "above the header.",
                    path=reader.name,
                )

    def _values(self, key: str, cells: ArrowArray) -> ArrowArray:
        """With nulls for missing values, and with 1 and 0 for the words of a `bool` column."""
        if key in self._fields and "bool" in self._fields[key].element_source:
            for word, digit in (("true", "1"), ("false", "0")):
                cells = pc.replace_substring_regex(cells, rf"(?i)^\s*{word}\s*$", digit)
        return replace_with_null(cells, self._null)

    def _check_text_columns(self, *, is_unpacked: bool) -> None:
        """Refuse a column that would be text although the user may expect numbers."""
        for key, column in self._types.items():
            if key in self._text_keys or not column.cells:
                continue
            needs_numbers = self._needs_numbers(key)
            # `unpack` writes only plain numbers, so any other column of its tables is text.
            if is_unpacked and not needs_numbers and not self._decimal and column.has_separators:
                self._text_keys |= {key}
            elif column.kind == BYTES and (
                needs_numbers or (column.is_mostly_numbers and not is_unpacked)
            ):
                location, cell = column.example
                advice = (
                    f"If its mark is the decimal mark, name that in {argument('decimal')}. If it "
                    "separates thousands, name the other mark."
                    if column.is_ambiguous
                    else f"Correct it, or name it in {argument('null')} if the value is missing."
                )
                if not needs_numbers:
                    advice += f" If the column is text, give {argument('text', key)}."
                problem = f"{location}: expected a plain number, not {shortened(cell)}. {advice}"
                raise EncodeError(problem, key=key)

    def _needs_numbers(self, key: str) -> bool:
        return key not in self._text_keys and (key in self._fields or key in self._float64)

    def _convert(self, key: str, cells: ArrowArray, chunk: Chunk) -> ArrowArray:
        column = self._types[key]
        if not column.cells and self._needs_numbers(key):
            return pa.nulls(len(cells))
        if column.kind == BYTES or key in self._text_keys:
            return unescape_formulas(cells)
        cells = pc.replace_substring(number_cells(cells), THOUSANDS[column.decimal], "")
        if column.kind == INT:
            return cells.cast(pa.int64())
        with_points = pc.replace_substring(cells, column.decimal, ".")
        floats = with_points.cast(pa.float64())
        self._check_floats(key, cells, to_numpy(floats), chunk)
        return floats

    def _check_floats(self, key: str, cells: ArrowArray, floats: Array, chunk: Chunk) -> None:
        """Refuse an integer or a large float that would change in a column of floats."""
        field = self._fields.get(key)
        is_wide = key in self._float64 or (field is not None and field.element.kind == INT)
        bits = 64 if is_wide else 32
        is_integer = matches(cells, INTEGER)
        is_changed = large_floats_changed(floats) & (field is None and not is_wide)
        is_large_integer = is_integer & (abs(floats) >= MAX_EXACT_FLOAT32)
        for index in np.flatnonzero(is_large_integer | is_changed).tolist():
            cell = cells[index].as_py()
            if is_changed[index] or len(cell) > 309 or not float_holds(int(cell), bits):
                advice = "" if is_wide else f" {float64_advice()}"
                raise EncodeError(
                    f"{chunk.locate(index)}: the column holds floats, and as float{bits} the "
                    f"number {cell[:40]} would change. To keep it as text, name the key in "
                    f"{argument('text')}.{advice}",
                    key=key,
                )


def _keys_of(reader: CsvReader) -> list[str]:
    """The key of each column. It is empty for a column without a heading."""
    keys = [*map(unescape_formula, reader.headings)]
    if len(keys) > 1 and not keys[0] and all(keys[1:]) and _INDEX_KEY not in keys:
        keys[0] = _INDEX_KEY
    for key, count in Counter(filter(None, keys)).items():
        if count > 1:
            raise DecodeError(
                f"{count} columns have the heading {key!r}. Rename all but one. If the file has "
                f"no header, give {argument('columns')}.",
                path=reader.name,
            )
    return keys
