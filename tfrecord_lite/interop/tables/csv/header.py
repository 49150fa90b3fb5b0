"""Which of a table's first rows is its header."""

from __future__ import annotations

import re

from tfrecord_lite._wording import shortened
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.storage.csv_rows import Row, is_missing, is_number

_STARTS_WITH_NUMBER = re.compile(r"[-+]?\d")


def title_rows(rows: list[Row]) -> int:
    """How many of `rows`, which are the first that are not empty, stand above the header."""
    width = max(len(row.cells) for row in rows[len(rows) // 2 :])
    for count, row in enumerate(rows[:-1]):
        if len(row.cells) < width or not any(cell.strip() for cell in row.cells[1:]):
            continue
        if not count or not all(cell.strip() for cell in row.cells[1:2]):
            break
        # A short first row may also be a header that lacks headings, so a title needs evidence.
        above = rows[count - 1]
        is_set_apart = row.line > above.line + max(above.text.count("\n"), 1)
        is_padded = len(above.cells) == width and sum(map(bool, row.cells)) > 2
        heads_numbers = any(
            _form(heading) == "text" and forms == {"number"}
            for heading, forms in zip(row.cells, _forms(rows[count + 1 :], width), strict=False)
        )
        is_header = not any(map(is_number, row.cells))
        is_plain = is_set_apart or is_padded or heads_numbers
        return count if is_header and is_plain else 0
    return 0


def check_header(header: Row, below: list[Row], name: str) -> None:
    """Refuse a header that has a number, or the like of a date, above others of its form."""
    pairs = zip(header.cells, _forms(below, len(header.cells)), strict=True)
    alike = [cell.strip() for cell, forms in pairs if forms <= {_form(cell)}]
    alike = [cell for cell in alike if _form(cell) not in ("text", "")]
    # Numbered columns, as pandas writes them, and years are ordinary headings.
    is_numbered = alike == [*map(str, range(len(alike)))] and len(alike) > 1
    are_years = len({*alike}) > 1 and all(re.fullmatch(r"(19|20)\d\d", cell) for cell in alike)
    if alike and not is_numbered and not are_years:
        raise DecodeError(
            f"line {header.line}: the first row looks like data, since it has "
            f"{shortened(alike[0])}. Name the {len(header.cells)} columns in "
            f"{argument('columns')}. If the row is the header, give its own cells as the names.",
            path=name,
        )


def _forms(rows: list[Row], width: int) -> list[set[str]]:
    """The forms of the values in each column."""
    full = [row.cells for row in rows if len(row.cells) == width]
    return [{_form(cells[at]) for cells in full} - {""} for at in range(width)]


def _form(cell: str) -> str:
    if is_missing(cell):
        return ""
    if is_number(cell):
        return "number"
    return "starts with a number" if _STARTS_WITH_NUMBER.match(cell.strip()) else "text"
