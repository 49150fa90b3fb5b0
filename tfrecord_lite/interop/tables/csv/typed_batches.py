"""CSV files as Arrow batches of integers, floats and text. A first pass chooses the types."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_lite._arrays import Array
from tfrecord_lite._progress import progress_bar
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite._wording import listed, shortened
from tfrecord_lite.errors import DecodeError, EncodeError, argument
from tfrecord_lite.features.numbers import MAX_EXACT_FLOAT32, float_holds
from tfrecord_lite.features.schema import Field
from tfrecord_lite.features.values import BYTES, INT
from tfrecord_lite.interop.tables.arrow.arrays import ArrowArray, to_numpy
from tfrecord_lite.interop.tables.csv.cells import (
    INTEGER,
    ColumnType,
    matches,
    number_cells,
    replace_with_null,
    unescape_formulas,
)
from tfrecord_lite.interop.tables.csv.reader import Chunk, CsvReader
from tfrecord_lite.interop.tables.rounding import float64_advice
from tfrecord_lite.storage.csv_rows import unescape_formula

# pandas and R write their row labels as a first column without a heading.
_INDEX_KEY = "index"
_MAX_KEYS_SHOWN = 5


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
                _warn_of_layout(reader, keys)
        if self._types and (unknown := self._text - self._types.keys()):
            raise ValueError(
                f"{argument('text')} names {min(unknown)!r}, but there is no such column"
            )
        self._check_text_columns()

    def batches(self, reader: CsvReader) -> Iterator[pa.RecordBatch]:
        keys = _keys_of(reader)
        for chunk in reader.chunks():
            arrays = {
                key: self._convert(key, replace_with_null(cells, self._null), chunk)
                for key, cells in zip(keys, chunk.columns, strict=True)
                if key
            }
            yield pa.record_batch(arrays)

    def _observe(self, reader: CsvReader, keys: list[str], chunk: Chunk) -> None:
        for number, (key, cells) in enumerate(zip(keys, chunk.columns, strict=True), 1):
            if key and key not in self._text_keys:
                self._types[key].add(
                    replace_with_null(cells, self._null), reader.delimiter, chunk.locate
                )
            elif not key and number_cells(cells).null_count < len(cells):
                raise DecodeError(
                    f"column {number} has values but no heading. Give it one, or delete any title "
                    "above the header.",
                    path=reader.name,
                )

    def _check_text_columns(self) -> None:
        """Report the columns that are text although the user may expect numbers."""
        advice = (
            f"If a cell stands for a missing value, name it in {argument('null')}. If the decimal "
            f"mark is unclear, give {argument('decimal')}. Remove thousands separators and units."
        )
        kept = []
        for key, column in self._types.items():
            if column.kind != BYTES or not column.cells:
                continue
            location, cell = column.example
            if self._needs_numbers(key):
                problem = f"{location}: expected a plain number, not {shortened(cell)}. {advice}"
                raise EncodeError(problem, key=key)
            if column.is_mostly_numbers:
                kept.append(f"{key!r} ({shortened(cell)} at {location})")
        if kept:
            warn_caller(
                "These columns are stored as text, since a cell is not a plain number or would "
                f"change as one: {listed(kept, _MAX_KEYS_SHOWN)}. If they are text, name them in "
                f"{argument('text')}. {advice}"
            )

    def _needs_numbers(self, key: str) -> bool:
        return key not in self._text_keys and (key in self._fields or key in self._float64)

    def _convert(self, key: str, cells: ArrowArray, chunk: Chunk) -> ArrowArray:
        column = self._types[key]
        if not column.cells and self._needs_numbers(key):
            return pa.nulls(len(cells))
        if column.kind == BYTES:
            return unescape_formulas(cells)
        cells = number_cells(cells)
        if column.kind == INT:
            return cells.cast(pa.int64())
        with_points = pc.replace_substring(cells, column.decimal, ".")
        floats = with_points.cast(pa.float64())
        self._check_integers(key, cells, to_numpy(floats), chunk)
        return floats

    def _check_integers(self, key: str, cells: ArrowArray, floats: Array, chunk: Chunk) -> None:
        """Refuse an integer that would change in a column of floats."""
        field = self._fields.get(key)
        is_wide = key in self._float64 or (field is not None and field.element.kind == INT)
        bits = 64 if is_wide else 32
        is_large_integer = matches(cells, INTEGER) & (abs(floats) >= MAX_EXACT_FLOAT32)
        for index in np.flatnonzero(is_large_integer).tolist():
            cell = cells[index].as_py()
            if len(cell) > 309 or not float_holds(int(cell), bits):
                advice = "" if is_wide else f" {float64_advice()}"
                raise EncodeError(
                    f"{chunk.locate(index)}: the column holds floats, and as float{bits} the "
                    f"integer {cell[:40]} would change. To keep it as text, name the key in "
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
                f"{count} columns have the heading {key!r}. Rename all but one, or add a header "
                "if the file has none.",
                path=reader.name,
            )
    return keys


def _warn_of_layout(reader: CsvReader, keys: list[str]) -> None:
    notes = []
    if keys and keys[0] and not reader.headings[0]:
        notes.append(f"The first column has no heading, so its key is {_INDEX_KEY!r}.")
    if keys and matches(pa.array(keys, "string"), r"-?\d+(\.\d+)?").mean() >= 0.5:
        notes.append(
            "The first row was read as the header, but holds numbers. If it is data, add a header."
        )
    if reader.empty_rows:
        notes.append(f"Rows without any value were left out ({reader.empty_rows:,}).")
    for note in notes:
        warn_caller(f"{reader.name}: {note}")
