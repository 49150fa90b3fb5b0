"""Turning columns of bytes into rows, without a Python object for each short piece."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import TypeAlias

import numpy as np

from tfrecord_lite._arrays import PADDING, offsets_of, words_at
from tfrecord_lite.framing.blocks import Payloads

# One piece of each row.
Pieces: TypeAlias = "Payloads | list[bytes]"


def rows_of_pieces(columns: list[Pieces]) -> Iterator[tuple[bytes, ...]]:
    """Each row's pieces in turn, some of them already joined."""
    fewer: list[list[bytes]] = []
    for are_short, group in groupby(columns, _is_short):
        if are_short:
            fewer.append(_joined([each for each in group if isinstance(each, Payloads)]))
        else:
            fewer += (each if isinstance(each, list) else each.tolist() for each in group)
    return zip(*fewer, strict=True)


def _is_short(column: Pieces) -> bool:
    return isinstance(column, Payloads) and (column.ends - column.starts).max() <= PADDING


def _joined(columns: list[Payloads]) -> list[bytes]:
    """Each column is copied at the width of its longest piece.

    The excess is overwritten by the next column, or falls into the gap after the row.
    """
    lengths = [column.ends - column.starts for column in columns]
    bounds = offsets_of(np.sum(lengths, axis=0) + PADDING)
    data = np.empty(bounds[-1], np.uint8)
    ends = bounds[:-1].copy()
    for column, length in zip(columns, lengths, strict=True):
        if width := length.max():
            words_at(data, f"V{width}")[ends] = words_at(column.data, f"V{width}")[column.starts]
            ends += length
    return Payloads(data, bounds[:-1], ends).tolist()
