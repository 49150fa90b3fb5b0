"""Results as tables of text, which a terminal prints and a notebook shows as HTML."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from tfrecord_lite._wording import printable


class Table(NamedTuple):
    """The first row is the header. The columns after the `text_columns` hold numbers."""

    rows: list[list[str]]
    caption: str = ""
    text_columns: int = 1


def number(value: float | None) -> str:
    """A count with separators, a fraction to three decimals, or a dash for "undefined"."""
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


def first_rows(rows: Sequence[Sequence[str]], limit: int = 200) -> list[list[str]]:
    """The header and `limit` rows, so that a notebook stays small. A last row counts the rest."""
    shown = [list(row) for row in rows[: limit + 1]]
    if more := len(rows) - len(shown):
        shown.append([f"and {more:,} more", *[""] * (len(rows[0]) - 1)])
    return shown


def as_html(tables: Iterable[Table]) -> str:
    parts = []
    for rows, caption, text_columns in tables:
        parts.append(f"<p>{_text(caption)}</p>" if caption else "")
        if not rows:
            continue
        head = _html_row("th", rows[0], text_columns)
        body = "".join(_html_row("td", row, text_columns) for row in rows[1:])
        content = f"<thead>{head}</thead><tbody>{body}</tbody>"
        parts.append(f'<table style="margin-bottom: 1em">{content}</table>')
    # The classes keep Jupyter from typesetting a name between dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_row(tag: str, row: list[str], text_columns: int) -> str:
    cells = []
    for column, cell in enumerate(row):
        side = "left" if column < text_columns else "right"
        style = f"text-align: {side}; padding: 0.2em 0.5em"
        if len(cell) > 60:
            style += "; overflow-wrap: anywhere; min-width: 16em"
        cells.append(f'<{tag} style="{style}">{_text(cell)}</{tag}>')
    return f"<tr>{''.join(cells)}</tr>"


def _text(text: str) -> str:
    return escape(printable(text))
