"""Columns whose rows differ in length, and slicing for every sort of column."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite.features.values import object_array


class Ragged:
    """Rows of any length: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    `values` is an array, or another `Ragged` where each row is a list of rows.
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: Any, offsets: Any) -> None:
        if isinstance(values, list | tuple) and any(isinstance(v, bytes | str) for v in values):
            values = object_array(values)
        self.values: Any = values if isinstance(values, Ragged) else np.asanyarray(values)
        self.offsets: Array = np.asarray(offsets, np.int64)
        bounds = self.offsets
        is_sound = bounds.ndim == 1 and len(bounds) and bounds[0] == 0
        if not (is_sound and bounds[-1] == len(self.values) and (self.lengths >= 0).all()):
            raise ValueError(f"offsets must rise from 0 to len(values), {len(self.values)}")

    @property
    def lengths(self) -> Array:
        lengths: Array = self.offsets[1:] - self.offsets[:-1]
        return lengths

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        """One row; or a `Ragged` of the rows that a slice, an index array or a mask selects."""
        if isinstance(index, slice) and index.step in (None, 1):
            start, stop, _ = index.indices(len(self))
            offsets = self.offsets[start : max(start, stop) + 1]
            return unchecked_ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        if isinstance(index, slice) or np.ndim(index):
            lengths = self.lengths[index]
            offsets = offsets_of(lengths)
            shifts = np.repeat(self.offsets[:-1][index] - offsets[:-1], lengths)
            return unchecked_ragged(self.values[shifts + np.arange(offsets[-1])], offsets)
        row = range(len(self))[operator.index(index)]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[Any]:
        return (self.values[start:end] for start, end in row_bounds(self.offsets))

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, offsets={self.offsets!r})"

    def pad(self, fill: Any = 0) -> Array:
        """A new array `[rows, longest, ...]`, with `fill` after the end of each row.

        Bytes and text are padded with an empty value unless `fill` says otherwise.
        """
        values = self.values.pad(fill) if isinstance(self.values, Ragged) else self.values
        if values.dtype == object and type(fill) is int and fill == 0 and values.size:
            first = values.flat[0]
            fill = first[:0] if isinstance(first, bytes | str) else fill
        elif values.dtype.kind in "iub" and np.array(fill).astype(values.dtype) != fill:
            raise ValueError(f"fill={fill!r} does not fit the column's type, {values.dtype}")
        lengths = self.lengths
        longest = int(lengths.max(initial=0))
        padded = np.empty((len(self), longest, *values.shape[1:]), values.dtype)
        padded.fill(fill)
        if hasattr(values, "mask"):
            padded = np.ma.MaskedArray(padded, False)
        padded[np.arange(longest) < lengths[:, None]] = values
        return padded


def unchecked_ragged(values: Any, offsets: Array) -> Ragged:
    ragged = Ragged.__new__(Ragged)
    ragged.values, ragged.offsets = values, offsets
    return ragged


def row_bounds(offsets: Array) -> Iterable[tuple[int, int]]:
    bounds = offsets.tolist()
    return itertools.pairwise(bounds)


def joined(columns: Sequence[Any]) -> Any:
    """The rows of several columns of one sort, in turn."""
    first = columns[0]
    if isinstance(first, list):
        return list(itertools.chain.from_iterable(columns))
    if isinstance(first, Ragged):
        lengths = np.concatenate([column.lengths for column in columns])
        return unchecked_ragged(joined([column.values for column in columns]), offsets_of(lengths))
    if hasattr(first, "mask"):
        values, masks = zip(*((column.data, column.mask) for column in columns), strict=True)
        return np.ma.MaskedArray(np.concatenate(values), np.concatenate(masks))
    return np.concatenate(columns)


def copy_of(column: Any) -> Any:
    """The same rows in memory of their own, so that they keep no larger column alive."""
    if isinstance(column, Ragged):
        return unchecked_ragged(copy_of(column.values), column.offsets)
    return column.copy()
