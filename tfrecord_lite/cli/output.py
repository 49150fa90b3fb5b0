"""Printing results, for people and for programs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from tfrecord_lite._wording import printable

OK, DATA_FAULT, CANNOT_RUN = 0, 1, 2


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def print_table(
    rows: Sequence[Sequence[str]], indent: str = "", left_columns: int | None = None
) -> None:
    """Any columns after the first `left_columns` are aligned on the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        left = [*map(str.ljust, row[:left_columns], widths)]
        right = map(str.rjust, row[len(left) :], widths[len(left) :])
        print((indent + "  ".join([*left, *right])).rstrip())
