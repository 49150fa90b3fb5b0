"""Columns whose rows differ in length, and joining and copying columns of any type."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfrecord_lite._arguments import check_int
from tfrecord_lite._arrays import Array, offsets_of, span_positions
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.numbers import exact_array, numbers_from
from tfrecord_lite.features.values import object_array, short_repr


class Ragged:
    """Rows of any length: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    It supports `len()`, iteration, and indexing by a number, a slice, an index array or a mask.

    Args:
        values: The values of all rows, end to end. Another `Ragged` makes each row a list of rows.
        offsets: Where each row starts in `values`, followed by `len(values)`.

    Attributes:
        values: An array, or a `Ragged`.
        offsets: An int64 array, one longer than the number of rows.

    Raises:
        ValueError: `offsets` does not rise from 0 to `len(values)`, or `values` is a list of
            numbers that no one type holds exactly.

    Example:
        ragged = tfr.Ragged([5, 6, 7], [0, 2, 3])
        ragged.tolist()  # [[5, 6], [7]]
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: ArrayLike | Ragged, offsets: ArrayLike) -> None:
        if isinstance(values, list | tuple) and any(isinstance(v, bytes | str) for v in values):
            values = object_array(values)
        self.values: Any = values if isinstance(values, Ragged) else exact_array(values)
        self.offsets: Array = np.asarray(offsets, np.int64)
        bounds = self.offsets
        starts_at_zero = bounds.ndim == 1 and len(bounds) and bounds[0] == 0
        if not (starts_at_zero and bounds[-1] == len(self.values) and (self.lengths >= 0).all()):
            raise ValueError(
                f"offsets must rise from 0 to len(values), which is {len(self.values)}"
            )

    @property
    def lengths(self) -> Array:
        """The length of each row, as an int64 array."""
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
            positions, offsets = span_positions(self.offsets[:-1][index], self.lengths[index])
            return unchecked_ragged(self.values[positions], offsets)
        row = range(len(self))[operator.index(index)]
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[Any]:
        return (self.values[start:end] for start, end in row_bounds(self.offsets))

    def __repr__(self) -> str:
        return f"Ragged(values={short_repr(self.values)}, offsets={short_repr(self.offsets)})"

    def pad(self, fill: Any = 0, *, length: int | None = None, truncate: bool = False) -> Array:
        """The rows as one new array, each padded at its end.

        Where the values are arrays, such as the images of `Steps(Image())`, they are stacked.
        Where they are another `Ragged`, its rows are padded to the longest of them.

        Args:
            fill: The value to pad with. For bytes and text, the default means an empty value.
            length: The length to pad to. The default is that of the longest row.
            truncate: Whether to cut rows that are longer than `length`.

        Returns:
            An array `[rows, length, ...]`. It is a masked array if the values are one.

        Raises:
            ValueError: A row is longer than `length` and `truncate` is false; `fill` does not
                fit the values' type; or the values are arrays that differ in shape or type.

        Example:
            tokens = batch["tokens"].pad(length=128, truncate=True)
            attention_mask = batch["tokens"].mask(length=128)
        """
        mask, lengths, values = self.mask(length=length), self.lengths, self.values
        length = mask.shape[1]
        if (is_long := lengths > length).any():
            if not truncate:
                row = int(is_long.argmax())
                raise ValueError(
                    f"row {row} has {lengths[row]:,} values, more than length={length}. "
                    "Give a larger length, or truncate=True to cut such rows."
                )
            values = values[(self.offsets[:-1, None] + np.arange(length))[mask]]
        if isinstance(values, Ragged):
            values = values.pad(fill)
        elif values.dtype == object:
            values = _stack_arrays(values)

        padded = np.empty((*mask.shape, *values.shape[1:]), values.dtype)
        if padded.size or values.dtype != object:
            padded.fill(_checked_fill(fill, values))
        if hasattr(values, "mask"):
            padded = np.ma.MaskedArray(padded, False)
        padded[mask] = values
        return padded

    def mask(self, *, length: int | None = None) -> Array:
        """Which entries of `pad` are values, and not padding.

        Args:
            length: As given to `pad`. A row that is longer is true throughout.

        Returns:
            A bool array `[rows, length]`.
        """
        lengths = self.lengths
        length = int(lengths.max(initial=0)) if length is None else check_int("length", length, 0)
        return np.arange(length) < lengths[:, None]

    def tolist(self) -> list[list[Any]]:
        """The rows as Python lists.

        Returns:
            One list per row. A masked number is None. Values that are arrays with a shape of
            their own, such as images, stay arrays.
        """
        values = self.values.tolist()
        return [values[start:end] for start, end in row_bounds(self.offsets)]


def _stack_arrays(values: Array) -> Array:
    """An object array of arrays as one dense array. Bytes and text are returned as they are."""
    items = values.ravel().tolist()
    if np.ndarray not in set(map(type, items)):
        return values
    forms = dict.fromkeys(
        f"{item.dtype} {list(item.shape)}" if isinstance(item, np.ndarray) else repr(item)
        for item in items
    )
    if len(forms) > 1:
        first, second, *_ = forms
        raise ValueError(
            f"only arrays of one shape and type can be padded, but found {first} and {second}. "
            "Use tolist() to get each row's arrays, and fit_images to give images one size."
        )
    return np.stack(items).reshape(*values.shape, *items[0].shape)


def _checked_fill(fill: Any, values: Array) -> Any:
    if values.dtype.kind in "iub":
        try:
            return numbers_from(fill, values.dtype)
        except EncodeError:
            message = f"fill={fill!r} does not fit the column's type, {values.dtype}"
            raise ValueError(message) from None
    if values.dtype != object or type(fill) is not int or fill != 0:
        return fill
    if not values.size:
        raise ValueError(
            "every row is empty, so the type to pad with is unknown. "
            'For text give fill="", and for bytes fill=b"".'
        )
    first = next((value for value in values.flat if value is not None), None)
    if first is None:
        return None
    return first[:0] if isinstance(first, bytes | str) else fill


def unchecked_ragged(values: Any, offsets: Array) -> Ragged:
    """A `Ragged` from parts that are known to be valid."""
    ragged = Ragged.__new__(Ragged)
    ragged.values, ragged.offsets = values, offsets
    return ragged


def row_bounds(offsets: Array) -> Iterable[tuple[int, int]]:
    return itertools.pairwise(offsets.tolist())


def joined(columns: Sequence[Any]) -> Any:
    """The rows of several columns of one type, concatenated."""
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
    """A copy of a sliced column, which does not keep the whole column alive."""
    if isinstance(column, Ragged):
        return unchecked_ragged(copy_of(column.values), column.offsets)
    return column.copy()
