"""Results as tables of text, which a terminal prints and a notebook shows as HTML."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from typing import NamedTuple


class Table(NamedTuple):
    """The first row is the header. The first column has text, and the others have numbers."""

    rows: list[list[str]]
    caption: str = ""


def number(value: float | None) -> str:
    """A count with separators, a fraction to three decimals, or a dash for "undefined"."""
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


def as_html(tables: Iterable[Table]) -> str:
    parts = []
    for (header, *rows), caption in tables:
        body = "".join(_html_row("td", row) for row in rows)
        parts.append(f"<p>{escape(caption)}</p>" if caption else "")
        parts.append(
            f"<table><thead>{_html_row('th', header)}</thead><tbody>{body}</tbody></table>"
        )
    # The classes keep Jupyter from typesetting a name between dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _html_row(tag: str, row: list[str]) -> str:
    cells = (
        f'<{tag} style="text-align: {"right" if column else "left"}">{escape(cell)}</{tag}>'
        for column, cell in enumerate(row)
    )
    return f"<tr>{''.join(cells)}</tr>"
