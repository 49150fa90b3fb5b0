"""Printing the tables of `stats` and `evaluate`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tfrecord_lite.cli.output import print_table, printable

if TYPE_CHECKING:
    from tfrecord_lite.detection.tables import Table


def print_tables(tables: Iterable[Table]) -> None:
    """With blank lines between them, and with numbers aligned on the right."""
    for position, (rows, caption, texts) in enumerate(tables):
        if position:
            print()
        if caption:
            print(printable(caption))
        cells = [[printable(cell) for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        print_table([[*row[:texts], *map(str.rjust, row[texts:], widths[texts:])] for row in cells])
