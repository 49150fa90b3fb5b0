"""A CSV or TSV file as Arrow columns in which every cell is still text.

pyarrow's own reader is not used: it accepts misplaced quotes, and drops them or joins rows without
an error.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.interop.tables.arrow.arrays import to_numpy
from tfrecord_lite.interop.tables.csv.cells import WHOLE_FLOAT
from tfrecord_lite.interop.tables.csv.header import check_header, title_rows
from tfrecord_lite.interop.tables.pack import open_text
from tfrecord_lite.storage.csv_rows import SAMPLE_LINES, CsvFile, Row, decoded, unescape_formula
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
        headings: The header's cells, or else the `columns` that were given.
        is_unpacked: Whether the header is as `unpack` writes it: quoted, sorted and ending in LF.
    """

    def __init__(
        self,
        file: RecordFile,
        delimiter: str | None,
        columns: list[str] | None,
        encoding: str | None,
    ) -> None:
        @contextmanager
        def open_file(encoding: str | None = encoding) -> Iterator[IO[str]]:
            with open_text(file, newline="") as text, decoded(text, file.name, encoding) as result:
                yield result

        self._file = CsvFile(open_file, file.name, delimiter)
        self.name, self.delimiter = file.name, self._file.delimiter
        self._blanks = f"{self.delimiter} \t\r\n"
        with closing(self._file.rows()) as rows:
            sample = [*islice((row for row in rows if row.text.strip(self._blanks)), SAMPLE_LINES)]
        if not sample:
            raise DecodeError(
                "the file is empty. Export it again, or leave it out.", path=self.name
            )
        header, *below = sample[title_rows(sample) :]
        keys = [*map(unescape_formula, header.cells)]
        self._is_header_quoted = self._file.is_quoted(header)
        self.is_unpacked = (
            self._is_header_quoted
            and header.line == 1
            and header.text.endswith('"\n')
            and keys == sorted(keys)
        )
        self.headings = header.cells if self.is_unpacked else [*map(str.strip, header.cells)]
        self._header_line = header.line
        if columns is not None and columns != self.headings:
            self.headings, self._header_line = columns, header.line - 1
            self.is_unpacked = self._is_header_quoted = False
        elif columns is None and not self.is_unpacked:
            check_header(header, below, self.name)
        with open_file("latin-1") as text:
            self._is_marked = self.is_unpacked and text.read(3) == "\xef\xbb\xbf"
        # For each column so far, whether its first value is quoted.
        self._is_quoted: dict[int, bool] = {}

    def text_columns(self) -> list[int]:
        """After a pass, the columns that the file marks as text by quoting text but not numbers.

        If every cell is quoted, the quotes say nothing. `unpack` then adds a byte order mark.
        """
        if not self._is_marked and all(self._is_quoted.values()):
            return []
        # R also quotes its row numbers, which have no heading.
        return [at for at, is_quoted in self._is_quoted.items() if is_quoted and self.headings[at]]

    def chunks(self) -> Iterator[Chunk]:
        cells: list[str] = []
        quoted_empty: list[int] = []
        lines: list[int] = []
        size = 0
        unseen = {*range(len(self.headings) if self._is_header_quoted else 0)}
        for row in self._data_rows():
            if unseen and (filled := {at for at in unseen if row.cells[at]}):
                quoted = {*self._file.quoted_cells(row)}
                for at in filled:
                    is_float = not self._is_marked and re.fullmatch(WHOLE_FLOAT, row.cells[at])
                    if not (is_float and at in quoted):
                        self._is_quoted[at] = at in quoted
                unseen -= filled
            if '""' in row.text and "" in row.cells:
                positions = self._file.quoted_cells(row)
                quoted_empty += [len(cells) + at for at in positions if not row.cells[at]]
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
        for row in self._file.rows():
            if row.line <= self._header_line:
                continue
            if not row.text.strip(self._blanks):
                # That is how `unpack` writes a record without values.
                if self.is_unpacked and row.text == self.delimiter * (width - 1) + "\n":
                    yield row._replace(cells=[""] * width)
            elif len(row.cells) == width:
                yield row
            else:
                raise DecodeError(
                    f"line {row.line}: the row has {len(row.cells)} cells, but {width} columns "
                    f"are named, with {self.delimiter!r} as the delimiter. Delete any title or "
                    "notes around the table, put quotes around cells that hold the delimiter, or "
                    f"give {argument('delimiter')}.",
                    path=self.name,
                )
