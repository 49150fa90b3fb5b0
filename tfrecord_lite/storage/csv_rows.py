"""The rows of a CSV or TSV file as people save it, and the escape that keeps formulas as text."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from itertools import islice
from typing import IO, NamedTuple

from tfrecord_lite.errors import DecodeError

DELIMITERS = "\t;,|"
# The layout of a file is found from this many lines.
SAMPLE_LINES = 20
# A spreadsheet would run a cell that starts like this. An apostrophe in front makes it text.
FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")

_MAX_CELL_CHARACTERS = 1 << 28
# Excel's way to declare the delimiter, on a line above the header.
_DELIMITER_LINE = re.compile(r'"?sep=([\t;,|])"?[\t;,|]*\s*')
_QUOTED = re.compile(r'"[^"]*"')


class Row(NamedTuple):
    """The number of the row's first line, its cells, and its text in the file."""

    line: int
    cells: list[str]
    text: str


class QuoteError(DecodeError):
    """A quote is misplaced or never closed."""


class CsvFile:
    """Reads one file, any number of times.

    Args:
        open_text: Opens the file from its start, with `newline=""`.
        delimiter: None to take it from a `sep=` line, or else to detect it.
        title_lines: How many lines to leave out at the start.
        skip_spaces: Whether to drop the spaces after a delimiter even if the header has none.
    """

    def __init__(
        self,
        open_text: Callable[[], AbstractContextManager[IO[str]]],
        name: str,
        delimiter: str | None = None,
        *,
        title_lines: int = 0,
        skip_spaces: bool = False,
    ) -> None:
        self._open_text, self.name = open_text, name
        with open_text() as text:
            lines = islice(enumerate(text, 1), title_lines, None)
            sample = [*islice((each for each in lines if each[1].strip()), SAMPLE_LINES)]
        number, first = sample[0] if sample else (0, "")
        if "\0" in first:
            raise DecodeError("the file is not UTF-8 text. Save it as UTF-8 CSV.", path=name)
        declared = _DELIMITER_LINE.fullmatch(first)
        self._skipped = number if declared else title_lines
        self.delimiter = delimiter or (
            declared[1] if declared else _detect_delimiter([line for _, line in sample], name)
        )
        # As people type it: "name, age". The rows are then spaced the same way.
        first = _QUOTED.sub("x", first)
        is_spaced = first.count(f"{self.delimiter} ") == first.count(self.delimiter) > 0
        self._skips_spaces = skip_spaces or is_spaced
        self._uses_quotes = True
        # Many TSV files have no quoting, and their quotes are ordinary characters.
        if self.delimiter == "\t":
            try:
                for _ in self.rows():
                    pass
            except QuoteError:
                self._uses_quotes = False

    def rows(self) -> Generator[Row, None, None]:
        """Every row, including the header and blank lines."""
        consumed: list[str] = []

        def lines(text: IO[str]) -> Iterator[str]:
            for line in islice(text, self._skipped, None):
                consumed.append(line)
                yield line

        with self._open_text() as text:
            reader = csv.reader(
                lines(text),
                delimiter=self.delimiter,
                quoting=csv.QUOTE_MINIMAL if self._uses_quotes else csv.QUOTE_NONE,
                # Without this, an unclosed quote would silently take in the rest of the file.
                strict=True,
                skipinitialspace=self._skips_spaces,
            )
            line = self._skipped + 1
            while (cells := self._next_cells(reader, line)) is not None:
                yield Row(line, cells, "".join(consumed))
                line += len(consumed)
                consumed.clear()

    def quoted_empty_cells(self, row: Row) -> Iterator[int]:
        """The positions of the cells written as `""`, which `csv` reads like empty ones."""
        at = 0
        for position, cell in enumerate(row.cells):
            while self._skips_spaces and row.text.startswith(" ", at):
                at += 1
            if self._uses_quotes and row.text.startswith('"', at):
                at += 2 + cell.count('"')
                if not cell:
                    yield position
            at += len(cell) + 1

    def _next_cells(self, reader: Iterator[list[str]], line: int) -> list[str] | None:
        # The limit on a cell's size is global, so it is restored.
        previous = csv.field_size_limit(_MAX_CELL_CHARACTERS)
        try:
            return next(reader, None)
        except csv.Error as error:
            raise QuoteError(
                f"line {line}: the row is not valid CSV ({error}). A cell that starts with a "
                'quote must end with one, and a quote inside it is written twice ("").',
                path=self.name,
            ) from None
        finally:
            csv.field_size_limit(previous)


def split_line(line: str, delimiter: str) -> list[str]:
    """The cells of one line, to try out a delimiter. A line that cannot be split has none."""
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def delimiter_by_suffix(name: str) -> str | None:
    return "\t" if name.lower().removesuffix(".gz").endswith((".tsv", ".tab")) else None


def escape_formula(text: str) -> str:
    return f"'{text}" if FORMULA.match(text) else text


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _detect_delimiter(sample: list[str], name: str) -> str:
    """The candidate that the most lines have as often as the header has it."""
    lines = [_QUOTED.sub("", line) for line in sample] or [""]

    def score(candidate: str) -> tuple[int, int]:
        count = lines[0].count(candidate)
        return sum(line.count(candidate) == count for line in lines), count

    by_suffix = delimiter_by_suffix(name)
    in_header = [each for each in DELIMITERS if each in lines[0]]
    if by_suffix and (by_suffix in in_header or not in_header):
        return by_suffix
    if in_header:
        return max(in_header, key=score)
    # A header of one cell is a title if the lines below it have several.
    below = [each for each in DELIMITERS if all(each in line for line in lines[1:])]
    return below[0] if below and len(lines) > 1 else ","
