"""A CSV or TSV file as Arrow columns in which every cell is still text.

pyarrow's own reader is not used: it accepts misplaced quotes, and drops them or joins rows without
an error.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.interop.tables.arrow.arrays import to_numpy
from tfrecord_lite.interop.tables.pack import open_text
from tfrecord_lite.storage.csv_rows import CsvFile, Row
from tfrecord_lite.storage.files import RecordFile

_CHUNK_CHARACTERS = 4 << 20


class Chunk(NamedTuple):
    """Consecutive rows of a file: the cells of each column, and each row's line number."""

    columns: list[pa.StringArray]
    name: str
    lines: list[int]

    def locate(self, index: int) -> str:
        return f"{self.name}, line {self.lines[index]}"


class CsvReader:
    """Reads one repeatable file, any number of times.

    Attributes:
        headings: The first row's cells, without surrounding spaces.
        empty_rows: How many rows without any value the last pass left out.
    """

    def __init__(self, file: RecordFile, delimiter: str | None) -> None:
        self._file = CsvFile(partial(open_text, file, newline=""), file.name, delimiter)
        self.name, self.delimiter = file.name, self._file.delimiter
        self.empty_rows = 0
        self._blanks = f"{self.delimiter} \t\r\n"
        with closing(self._file.rows()) as rows:
            header = next((row for row in rows if row.text.strip(self._blanks)), Row(0, [], ""))
        self._header_line = header.line
        self.headings = [cell.strip() for cell in header.cells]

    def chunks(self) -> Iterator[Chunk]:
        cells: list[str] = []
        quoted_empty: list[int] = []
        lines: list[int] = []
        size = 0
        for row in self._data_rows():
            if '""' in row.text and "" in row.cells:
                quoted_empty += [len(cells) + at for at in self._file.quoted_empty_cells(row)]
            cells += row.cells
            lines.append(row.line)
            size += len(row.text)
            if size >= _CHUNK_CHARACTERS:
                yield self._chunk(cells, quoted_empty, lines)
                cells, quoted_empty, lines, size = [], [], [], 0
        if lines:
            yield self._chunk(cells, quoted_empty, lines)

    def _chunk(self, cells: list[str], quoted_empty: list[int], lines: list[int]) -> Chunk:
        """`cells` come row by row. The empty ones become null, except for `quoted_empty`."""
        texts = pa.array(cells, pa.string())
        is_null = to_numpy(pc.binary_length(texts)) == 0
        is_null[quoted_empty] = False
        indices, width = np.arange(len(cells)), len(self.headings)
        columns = [
            texts.take(pa.array(indices[at::width], pa.int64(), mask=is_null[at::width]))
            for at in range(width)
        ]
        return Chunk(columns, self.name, lines)

    def _data_rows(self) -> Iterator[Row]:
        width = len(self.headings)
        self.empty_rows = empty_rows = 0
        for row in self._file.rows():
            if row.line <= self._header_line:
                continue
            if not row.text.strip(self._blanks):
                # A blank line is a row only in a table of one column.
                empty_rows += max(len(row.cells), 1) == width
            elif len(row.cells) == width:
                self.empty_rows = empty_rows
                yield row
            else:
                raise DecodeError(
                    f"line {row.line}: the row has {len(row.cells)} cells, but the header on line "
                    f"{self._header_line} has {width}, with {self.delimiter!r} as the delimiter. "
                    "Delete any title or notes around the table, put quotes around cells that "
                    f"hold the delimiter, or give {argument('delimiter')}.",
                    path=self.name,
                )
