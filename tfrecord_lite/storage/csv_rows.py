"""The rows of a CSV or TSV file as people save it, and the escape that keeps formulas as text."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import islice
from typing import IO, NamedTuple

from tfrecord_lite.errors import DecodeError, argument

DELIMITERS = "\t;,|"
# The layout of a file is found from this many lines.
SAMPLE_LINES = 20
# A spreadsheet would run a cell that starts like this. An apostrophe in front makes it text.
FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")
# What people and programs write in a cell that has no value.
MISSING = re.compile(r"(?i:#?n/?a|nan|null|none|[-?.])")

MAX_COLUMNS = 50_000

_MAX_ROW_CHARACTERS = 1 << 28
_SAMPLE_LINE_CHARACTERS = 1 << 22
# Excel's way to declare the delimiter, on a line above the header.
_DELIMITER_LINE = re.compile(r'"?sep=([\t;,|])"?[\t;,|]*\s*')
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_QUOTED = re.compile(r'"[^"]*(?:"|\Z)')


def is_missing(cell: str) -> bool:
    return not cell.strip() or bool(MISSING.fullmatch(cell.strip()))


def is_number(cell: str) -> bool:
    """With any decimal mark and thousands separator. This tells a row of data from a header."""
    return bool(_NUMBER.fullmatch(cell.strip()))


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
            lines = islice(enumerate(self._lines(text), 1), title_lines, None)
            starts = ((at, line[:_SAMPLE_LINE_CHARACTERS]) for at, line in lines if line.strip())
            sample = [*islice(starts, SAMPLE_LINES)]
        number, first = sample[0] if sample else (0, "")
        if "\0" in first:
            raise _wrong_encoding(name, None)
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
            self._uses_quotes = self._has_valid_quotes()

    def _has_valid_quotes(self) -> bool:
        """Not if a quote is misplaced, or if two of them enclose lines that are whole rows."""
        tabs, is_header_quoted = 0, False
        try:
            with closing(self.rows()) as rows:
                for row in rows:
                    if not tabs:
                        tabs, is_header_quoted = max(len(row.cells) - 1, 0), self.is_quoted(row)
                    elif not is_header_quoted and row.text.count("\t") > tabs:
                        lines = [line for line in re.split("[\r\n]", row.text) if line]
                        if len(lines) > 1 and all(line.count("\t") == tabs for line in lines):
                            return False
        except QuoteError:
            return False
        return True

    def _lines(self, text: IO[str]) -> Iterator[str]:
        number = 0
        while line := text.readline(_MAX_ROW_CHARACTERS + 1):
            number += 1
            if len(line) > _MAX_ROW_CHARACTERS:
                raise self._too_large(number, f"{_MAX_ROW_CHARACTERS:,} characters")
            yield line

    def _too_large(self, line: int, limit: str) -> DecodeError:
        return DecodeError(
            f"line {line}: the row has over {limit}, which is the limit. Check the file's quotes "
            "and line endings, or divide the table.",
            path=self.name,
        )

    def rows(self) -> Generator[Row, None, None]:
        """Every row, including the header and blank lines."""
        consumed: list[str] = []

        def lines(text: IO[str]) -> Iterator[str]:
            size = delimiters = quotes = 0
            for part in islice(self._lines(text), self._skipped, None):
                if not consumed:
                    size = delimiters = quotes = 0
                size += len(part)
                if size > _MAX_ROW_CHARACTERS:
                    raise self._too_large(line, f"{_MAX_ROW_CHARACTERS:,} characters")
                # Counted before the row is split, since its cells take far more memory.
                if size >= MAX_COLUMNS:
                    bare = _QUOTED.sub("", '"' * (quotes % 2) + part)
                    delimiters += bare.count(self.delimiter)
                    if delimiters >= MAX_COLUMNS:
                        raise self._too_large(line, f"{MAX_COLUMNS:,} columns")
                quotes += part.count('"')
                consumed.append(part)
                yield part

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

    def is_quoted(self, row: Row) -> bool:
        """Whether the row has quotes around every cell."""
        return 0 < len(row.cells) == len([*self.quoted_cells(row)])

    def quoted_cells(self, row: Row) -> Iterator[int]:
        """The positions of the cells that have quotes around them, which `csv` does not tell."""
        at = 0
        for position, cell in enumerate(row.cells):
            while self._skips_spaces and row.text.startswith(" ", at):
                at += 1
            if self._uses_quotes and row.text.startswith('"', at):
                at += 2 + cell.count('"')
                yield position
            at += len(cell) + 1

    def _next_cells(self, reader: Iterator[list[str]], line: int) -> list[str] | None:
        # The limit on a cell's size is global, so it is restored.
        previous = csv.field_size_limit(_MAX_ROW_CHARACTERS)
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


@contextmanager
def decoded(text: io.TextIOWrapper, name: str, encoding: str | None) -> Iterator[IO[str]]:
    """`text`, which is still unread, in the encoding that the user named. None leaves it as is."""
    try:
        if encoding and encoding.lower().replace("-", "").replace("_", "") != "utf8":
            text.reconfigure(encoding=encoding)
    except LookupError:
        raise ValueError(
            f"{argument('encoding')} takes a name such as cp1252 or utf-16, not {encoding!r}"
        ) from None
    try:
        yield text
    except UnicodeError:
        raise _wrong_encoding(name, encoding) from None


def _wrong_encoding(name: str, encoding: str | None) -> DecodeError:
    return DecodeError(
        f"this is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding, "
        f"such as {argument('encoding', 'cp1252')} or {argument('encoding', 'utf-16')}.",
        path=name,
    )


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
    if sample and sample[0].startswith('"'):
        # A file with a quoted header has valid quotes, and they may span lines.
        sample = _QUOTED.sub("x", "".join(sample)).splitlines()
        if spaced := re.fullmatch(r"x+([ :^~])x+(?:\1x+)*", sample[0]):
            return spaced[1]
    lines = [_QUOTED.sub("", line) for line in sample] or [""]

    def score(candidate: str) -> tuple[int, int]:
        count = lines[0].count(candidate)
        return sum(line.count(candidate) == count for line in lines), count

    by_suffix = delimiter_by_suffix(name)
    in_header = [each for each in DELIMITERS if each in lines[0]]
    if by_suffix and (by_suffix in in_header or not in_header):
        return by_suffix
    best = max(in_header, key=score, default=",")
    if in_header and 2 * score(best)[0] > len(lines):
        return best
    # The first lines may be a title, so the last ones decide.
    last = lines[len(lines) // 2 :]
    below = [each for each in DELIMITERS if all(each in line for line in last)]
    return below[0] if below and best not in {*below} & {*in_header} else best
