"""Printing results, for people and for programs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from tfrecord_lite._wording import printable

OK, DATA_FAULT, CANNOT_RUN = 0, 1, 2


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print((indent + "  ".join(map(str.ljust, row, widths))).rstrip())
