"""The text of cells: which columns are numbers, and how formulas are kept as text.

A column is numbers only if every cell is a number. Text, dates and codes such as 007 are stored
unchanged.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_lite._arrays import Array
from tfrecord_lite.features.values import BYTES, FLOAT, INT
from tfrecord_lite.interop.tables.arrow.arrays import ArrowArray, to_numpy, validity
from tfrecord_lite.storage.csv_rows import FORMULA, MISSING

INTEGER = r"0|-?[1-9]\d*"
# Format version 2 quotes such floats, so their quotes do not show that they are text.
WHOLE_FLOAT = r"-?\d+\.0"
# What people would call a number, including the forms that are kept as text.
_NUMBER_LIKE = (
    r"[-+\x{2212}(]?[$€£]?(\d*[.,]?\d+|[1-9]\d{0,2}([.,' \x{a0}\x{202f}]\d{3})+([.,]\d+)?)"
    r"([eE][-+]?\d+)? ?[%)€]?"
)
# Postal codes, long ids and telephone numbers.
_CODE = r"\d+|\+\d{7,}"
# Each decimal mark, and the thousands separator that goes with it.
THOUSANDS = {".": ",", ",": "."}


def matches(cells: ArrowArray, pattern: str) -> Array:
    """Whether each cell matches all of `pattern`. A null does not."""
    found = pc.match_substring_regex(cells, f"^(?:{pattern})$")
    return to_numpy(found.fill_null(False))


def escape_formulas(cells: ArrowArray) -> ArrowArray:
    """Put an apostrophe before each formula, and before text that looks like an escaped one."""
    return pc.replace_substring_regex(cells, f"^({FORMULA.pattern})", r"'\1", max_replacements=1)


def unescape_formulas(cells: ArrowArray) -> ArrowArray:
    return pc.replace_substring_regex(cells, f"^'({FORMULA.pattern})", r"\1", max_replacements=1)


def replace_with_null(cells: ArrowArray, markers: Collection[str]) -> ArrowArray:
    """With null for each cell that is one of `markers`, apart from surrounding spaces."""
    if not markers:
        return cells
    is_marker = pc.is_in(pc.utf8_trim_whitespace(cells), pa.array([*markers], "string"))
    replaced: ArrowArray = pc.if_else(is_marker, None, cells)
    return replaced


def number_cells(cells: ArrowArray) -> ArrowArray:
    """Without surrounding spaces, and with null for each empty cell."""
    return replace_with_null(pc.utf8_trim_whitespace(cells), [""])


class ColumnType:
    """Infers one column's type from all of its cells.

    `decimal` is the decimal mark, or None to find it from the cells.

    Attributes:
        cells: How many cells are not empty.
        example: The location and text of the first cell that ruled out numbers.
    """

    def __init__(self, decimal: str | None) -> None:
        self.cells = 0
        self.example = ("", "")
        self._is_decimal_given = decimal is not None
        # The decimal marks under which every cell so far is a number.
        self._marks = [decimal] if decimal else [*THOUSANDS]
        self._are_integers = self._fit_int64 = self._are_codes = True
        self._marks_with_floats: set[str] = set()
        self.has_separators = False
        self._has_semicolons = False
        self._number_like = self._missing = 0

    @property
    def kind(self) -> int:
        if not self.cells or not self._marks or self.is_ambiguous:
            return BYTES
        if self._are_integers:
            return INT if self._fit_int64 else BYTES
        return FLOAT if self.decimal in self._marks_with_floats else INT

    @property
    def is_text(self) -> bool:
        """Whether no further cell can make it numbers."""
        return not self._marks

    @property
    def decimal(self) -> str:
        return self._marks[0]

    @property
    def is_ambiguous(self) -> bool:
        """Whether the mark in the cells may separate thousands, or the items of a list."""
        if self._is_decimal_given or self._are_integers or not self._marks:
            return False
        # CSV files have semicolons in the countries that write 1.250,5 for 1,250.5.
        if self._has_semicolons:
            return len(self._marks) > 1
        return self.decimal == "," or (len(self._marks) > 1 and self.has_separators)

    @property
    def is_mostly_numbers(self) -> bool:
        return not self._are_codes and 2 * self._number_like > self.cells - self._missing

    def add(self, cells: ArrowArray, delimiter: str, locate: Callable[[int], str]) -> None:
        """`locate` gives the location of a cell from its index."""
        cells = number_cells(cells)
        is_filled = validity(cells)
        is_integer = matches(cells, INTEGER)
        self.cells += int(is_filled.sum())
        self._number_like += int(matches(cells, _NUMBER_LIKE).sum())
        self._missing += int(matches(cells, MISSING.pattern).sum())
        self._are_codes = self._are_codes and bool(matches(cells, _CODE)[is_filled].all())
        self._has_semicolons |= delimiter == ";"
        if not self._marks:
            return

        def note_example(is_example: Array) -> None:
            index = int(is_example.argmax())
            self.example = (locate(index), cells[index].as_py())

        others = is_filled & ~is_integer
        if not others.any():
            if self._are_integers and self._fit_int64 and (large := _over_int64(cells)).any():
                self._fit_int64 = False
                note_example(large)
            return
        if self._are_integers:
            self._are_integers = False
            note_example(others)
        self.has_separators |= bool(matches(cells, r".*,.*|.*\..*\..*").any())
        faults = {}
        for mark in self._marks:
            grouped = rf"-?[1-9]\d{{0,2}}([{THOUSANDS[mark]}]\d{{3}}){{1,5}}"
            floats = others & ~matches(cells, grouped)
            faults[mark] = floats & ~matches(cells, rf"{grouped}[{mark}]\d+|{_float_pattern(mark)}")
            if floats.any():
                self._marks_with_floats.add(mark)
        self._marks = [mark for mark, is_fault in faults.items() if not is_fault.any()]
        if not self._marks:
            note_example(min(faults.values(), key=np.count_nonzero))


def _float_pattern(mark: str) -> str:
    """An exponent needs a sign or a decimal mark, since 12E3 is more often an id than a number."""
    digits, point = r"(0|[1-9]\d{0,38})", f"[{mark}]"
    decimal = rf"({digits}{point}\d*|{point}\d+)([eE][-+]?[012]?\d{{1,2}})?"
    return rf"-?({decimal}|{digits}([eE][-+][012]?\d{{1,2}})?|nan|NaN|inf|Inf|Infinity)"


def _over_int64(integers: ArrowArray) -> Array:
    is_over = matches(integers, r"-?\d{19,}")
    for index in np.flatnonzero(is_over).tolist():
        text = integers[index].as_py()
        is_over[index] = len(text) > 20 or not -(2**63) <= int(text) < 2**63
    return is_over
