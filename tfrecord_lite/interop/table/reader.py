"""A CSV or TSV file as Arrow tables in which every cell is still text.

pyarrow's reader accepts misplaced quotes, and drops them or joins rows without an error. So the
strict parser of `csv` first finds where the rows end, which also gives their line numbers.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, NamedTuple

from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.interop.arrow.arrays import pyarrow
from tfrecord_lite.interop.table_inputs import open_text
from tfrecord_lite.storage.files import RecordFile

_DELIMITERS = ("\t", ";", ",", "|")
_CHUNK_CHARACTERS = 4 << 20
_MAX_CELL_CHARACTERS = 1 << 28
_SAMPLE_LINES = 20
# Excel's way to declare the delimiter, on a line above the header.
_DELIMITER_LINE = re.compile(r'"?sep=([\t;,|])"?[\t;,|]*\s*')
_QUOTED = re.compile(r'"[^"]*"')


class Chunk(NamedTuple):
    """Consecutive rows: an Arrow string array for each column, and each row's line number."""

    columns: list[Any]
    lines: list[int]


class _Row(NamedTuple):
    line: int
    text: str
    cells: list[str]


class _QuoteError(DecodeError):
    pass


def delimiter_by_suffix(name: str) -> str | None:
    return "\t" if name.lower().removesuffix(".gz").endswith((".tsv", ".tab")) else None


def check_delimiter(delimiter: str | None) -> str | None:
    """The delimiter that an argument names. A tab is hard to type, so it has two other names."""
    if delimiter in ("tab", r"\t"):
        return "\t"
    if delimiter is None or re.fullmatch(r"[\t ;,|:^~]", delimiter):
        return delimiter
    raise ValueError(
        f"{argument('delimiter')} takes tab, a space or one of , ; | : ^ ~, not {delimiter!r}"
    )


class CsvReader:
    """Reads one repeatable file, any number of times.

    Attributes:
        headings: The first row's cells, without surrounding spaces.
        empty_rows: How many rows without any value the last pass left out.
    """

    def __init__(self, file: RecordFile, delimiter: str | None) -> None:
        self._file, self.name = file, file.name
        with open_text(file) as text:
            sample = [*islice((line for line in text if line.strip()), _SAMPLE_LINES)]
        if sample and "\0" in sample[0]:
            raise DecodeError("the file is not UTF-8 text. Save it as UTF-8 CSV.", path=self.name)
        declared = _DELIMITER_LINE.fullmatch(sample[0]) if sample else None
        self._has_delimiter_line = bool(declared)
        self.delimiter = delimiter or (declared[1] if declared else self._detect_delimiter(sample))
        self.empty_rows = 0
        # As people type it: "name, age". The rows are then spaced the same way.
        first = _QUOTED.sub("x", sample[0]) if sample else ""
        self._is_spaced = first.count(f"{self.delimiter} ") == first.count(self.delimiter) > 0
        self._uses_quotes = True
        # Many TSV files have no quoting, and their quotes are ordinary characters.
        if self.delimiter == "\t" and not self._has_valid_quotes():
            self._uses_quotes = False
        with closing(self._rows()) as rows, _large_cells():
            header = next((row for row in rows if not self._is_empty(row)), _Row(0, "", []))
        self._header_line = header.line
        self.headings = [cell.strip() for cell in header.cells]

    def chunks(self) -> Iterator[Chunk]:
        self.empty_rows = 0
        with closing(self._data_rows()) as rows:
            while True:
                texts, lines, size = [], [], 0
                with _large_cells():
                    for row in rows:
                        texts.append(row.text)
                        lines.append(row.line)
                        size += len(row.text)
                        if size >= _CHUNK_CHARACTERS:
                            break
                if not lines:
                    return
                yield Chunk(self._parse("".join(texts)), lines)

    def _detect_delimiter(self, sample: list[str]) -> str:
        """The candidate that the most lines have as often as the header has it."""
        lines = [_QUOTED.sub("", line) for line in sample] or [""]

        def score(candidate: str) -> tuple[int, int]:
            count = lines[0].count(candidate)
            return sum(line.count(candidate) == count for line in lines), count

        by_suffix = delimiter_by_suffix(self.name)
        in_header = [each for each in _DELIMITERS if each in lines[0]]
        if by_suffix and (by_suffix in in_header or not in_header):
            return by_suffix
        if in_header:
            return max(in_header, key=score)
        # A header of one cell is a title if the lines below it have several.
        below = [each for each in _DELIMITERS if all(each in line for line in lines[1:])]
        return below[0] if below and len(lines) > 1 else ","

    def _has_valid_quotes(self) -> bool:
        try:
            with _large_cells():
                for _ in self._rows():
                    pass
        except _QuoteError:
            return False
        return True

    def _rows(self) -> Generator[_Row, None, None]:
        consumed: list[str] = []

        def remember(lines: Iterable[str]) -> Iterator[str]:
            for line in lines:
                consumed.append(line)
                yield line

        quoting: Any = csv.QUOTE_MINIMAL if self._uses_quotes else csv.QUOTE_NONE
        with open_text(self._file, newline="") as text:
            skipped = 0
            if self._has_delimiter_line:
                skipped = next(number for number, line in enumerate(text, 1) if line.strip())
            rows = csv.reader(
                remember(text),
                delimiter=self.delimiter,
                quoting=quoting,
                strict=True,
                skipinitialspace=self._is_spaced,
            )
            line = skipped + 1
            try:
                for cells in rows:
                    row = self._without_spaces(cells) if self._is_spaced else "".join(consumed)
                    yield _Row(line, row, cells)
                    line += len(consumed)
                    consumed.clear()
            except csv.Error as error:
                raise _QuoteError(
                    f"line {line}: the row is not valid CSV ({error}). A cell that starts with a "
                    'quote must end with one, and a quote inside it is written twice ("").',
                    path=self.name,
                ) from None

    def _without_spaces(self, cells: list[str]) -> str:
        """The row written again, since pyarrow cannot skip the spaces after a delimiter."""
        if self._uses_quotes:
            cells = ['"{}"'.format(cell.replace('"', '""')) if cell else "" for cell in cells]
        return self.delimiter.join(cells) + "\n"

    def _data_rows(self) -> Generator[_Row, None, None]:
        width, empty_rows = len(self.headings), 0
        for row in self._rows():
            if row.line <= self._header_line:
                continue
            if self._is_empty(row):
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

    def _is_empty(self, row: _Row) -> bool:
        return not row.text.strip(f"{self.delimiter} \t\r\n")

    def _parse(self, text: str) -> list[Any]:
        pa, arrow_csv = pyarrow(), pyarrow("pyarrow.csv")
        # The blank line keeps a cell that starts with U+FEFF from being taken for a BOM.
        data = f"\n{text}".encode()
        names = [*map(str, range(len(self.headings)))]
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char='"' if self._uses_quotes else False,
                newlines_in_values=True,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        return [column.combine_chunks() for column in table.columns]


@contextmanager
def _large_cells() -> Iterator[None]:
    """Raise the limit of `csv` on the size of a cell. It is global, so it is restored."""
    previous = csv.field_size_limit(_MAX_CELL_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(previous)
