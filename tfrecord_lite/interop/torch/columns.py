"""Converting NumPy values and columns to tensors that a DataLoader can transfer and pin."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import torch

from tfrecord_lite._arguments import check_int
from tfrecord_lite.features import ragged
from tfrecord_lite.features.values import short_repr

# PyTorch has few operations for these types, so they are widened.
_WIDER: dict[Any, Any] = {np.dtype(np.uint16): np.int32, np.dtype(np.uint32): np.int64}


_Self = TypeVar("_Self", bound="_Column")


class _Column:
    """A column whose slots hold tensors, lists or other columns."""

    __slots__: tuple[str, ...] = ()

    def to(self: _Self, device: torch.device | str | int, *, non_blocking: bool = False) -> _Self:
        """The column on another `device`. `non_blocking` is as for `torch.Tensor.to`."""
        target = torch.device(device)
        return self._map(lambda tensor: tensor.to(target, non_blocking=non_blocking))

    def pin_memory(self: _Self) -> _Self:
        """A copy in pinned memory, as `DataLoader(pin_memory=True)` makes it."""
        return self._map(lambda tensor: tensor.pin_memory())

    def _map(self: _Self, function: Callable[[torch.Tensor], torch.Tensor]) -> _Self:
        def convert(value: Any) -> Any:
            if isinstance(value, list):
                return [*map(convert, value)]
            if isinstance(value, _Column):
                return value._map(function)
            return function(value) if isinstance(value, torch.Tensor) else value

        return type(self)(**{name: convert(getattr(self, name)) for name in self.__slots__})


class Masked(_Column):
    """A column of numbers, some of which are missing.

    Attributes:
        values: The numbers, with 0 for each missing one.
        present: A bool tensor of the same shape, False for each missing number.
    """

    __slots__ = ("present", "values")

    def __init__(self, values: torch.Tensor, present: torch.Tensor) -> None:
        self.values = values
        self.present = present

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        """One number, None if it is missing, or a `Masked` of several."""
        values, present = self.values[index], self.present[index]
        if values.ndim:
            return Masked(values, present)
        return values if present else None

    def __repr__(self) -> str:
        return f"Masked(values={self.values!r}, present={self.present!r})"

    def filled(self, fill: float = 0) -> torch.Tensor:
        """Replace the missing numbers.

        Args:
            fill: The replacement. A float, such as NaN, makes the result a float tensor.

        Returns:
            A new tensor.

        Raises:
            ValueError: `fill` is out of range for the column's integer type, or is a float and
                the result would round an integer.
        """
        _check_fill(fill, self.values)
        return torch.where(self.present, self.values, fill if fill else self.values.new_zeros(()))

    def tolist(self) -> list[Any]:
        """The numbers as a list, with None for each missing one."""
        is_missing = ~self.present.cpu().numpy()
        rows: list[Any] = np.ma.MaskedArray(self.values.cpu().numpy(), is_missing).tolist()
        return rows


class Ragged(_Column):
    """A column whose rows differ in length. Row `i` is `values[offsets[i]:offsets[i + 1]]`.

    Attributes:
        values: All rows, concatenated. It is a tensor for numbers, a list for text, bytes and
            images, a `Masked` if numbers may be missing, or a `Ragged` if each row holds rows.
        offsets: An int64 tensor of where each row starts, followed by the total length.
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: Any, offsets: torch.Tensor) -> None:
        self.values = values
        self.offsets = offsets

    @property
    def lengths(self) -> torch.Tensor:
        """The length of each row, as an int64 tensor."""
        return self.offsets.diff()

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int | slice) -> Any:
        """One row, or a `Ragged` of neighbouring rows."""
        if not isinstance(index, slice):
            row = range(len(self))[operator.index(index)]
            return self.values[int(self.offsets[row]) : int(self.offsets[row + 1])]
        start, stop, step = index.indices(len(self))
        if step != 1:
            raise ValueError("a Ragged of tensors cannot be sliced with a step: use list(ragged)")
        offsets = self.offsets[start : max(start, stop) + 1]
        return Ragged(self.values[int(offsets[0]) : int(offsets[-1])], offsets - offsets[0])

    def __iter__(self) -> Iterator[Any]:
        return (self.values[start:end] for start, end in pairwise(self.offsets.tolist()))

    def __repr__(self) -> str:
        return f"Ragged(values={short_repr(self.values)}, offsets={short_repr(self.offsets)})"

    def pad(
        self, fill: float = 0, *, length: int | None = None, truncate: bool = False
    ) -> torch.Tensor:
        """Pad every row at its end, to one length.

        Values that are tensors, such as images, are stacked. If the values are another `Ragged`,
        its rows are padded to the longest of them.

        Args:
            fill: The value to pad with. It also replaces missing numbers. A float other than 0
                makes the result a float tensor.
            length: The length to pad to. The default is that of the longest row.
            truncate: Whether to cut rows that are longer than `length`.

        Returns:
            A new tensor of shape `[rows, length, ...]`.

        Raises:
            TypeError: The values are text or bytes.
            ValueError: A row is longer than `length` and `truncate` is false, `fill` is out of
                range for the column's integer type or is a float that would make an integer be
                rounded, or the values are tensors of several shapes.
        """
        mask, lengths, values = self.mask(length=length), self.lengths, self.values
        length = mask.shape[1]
        if (is_long := lengths > length).any():
            if not truncate:
                row = int(is_long.nonzero()[0])
                raise ValueError(
                    f"row {row} has {int(lengths[row]):,} values, more than length={length}. "
                    "Give a larger length, or truncate=True to cut such rows."
                )
            positions = self.offsets[:-1, None] + torch.arange(length, device=mask.device)
            values = _take(values, positions[mask])
        if isinstance(values, list):
            values = _stacked(values)
        elif isinstance(values, Ragged | Masked):
            values = values.pad(fill) if isinstance(values, Ragged) else values.filled(fill)
        _check_fill(fill, values)
        dtype = torch.result_type(values, fill) if fill else values.dtype
        padded: torch.Tensor = values.new_full((*mask.shape, *values.shape[1:]), fill, dtype=dtype)
        padded[mask] = values.to(dtype)
        return padded

    def mask(self, *, length: int | None = None) -> torch.Tensor:
        """Show which entries of `pad` are values, and which are padding.

        Args:
            length: As given to `pad`. A longer row is true throughout.

        Returns:
            A bool tensor of shape `[rows, length]`.
        """
        lengths = self.lengths
        if length is None:
            length = int(lengths.max()) if len(self) else 0
        return (
            torch.arange(check_int("length", length, 0), device=lengths.device) < lengths[:, None]
        )

    def tolist(self) -> list[Any]:
        """The column as Python lists, one per row."""
        values = self.values if isinstance(self.values, list) else self.values.tolist()
        return [values[start:end] for start, end in pairwise(self.offsets.tolist())]


def check_transform(transform: Callable[[Any], Any] | None) -> Callable[[Any], Any] | None:
    if transform is not None and not callable(transform):
        raise TypeError(f"transform takes a function, not {transform!r}")
    return transform


def as_tensors(value: Any) -> Any:
    """Convert the arrays in `value` to tensors, also inside dicts, lists and tuples."""
    if isinstance(value, np.ma.MaskedArray):
        return Masked(as_tensors(value.filled(0)), as_tensors(~np.ma.getmaskarray(value)))
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OSU":
            return as_tensors(value.tolist())
        is_ready = value.flags.carray and value.dtype not in _WIDER
        array = value if is_ready else np.require(value, _WIDER.get(value.dtype), ["C", "W"])
        # A flipped axis of length 1 counts as contiguous, but PyTorch refuses it.
        return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)
    if isinstance(value, ragged.Ragged):
        return Ragged(as_tensors(value.values), as_tensors(value.offsets))
    if type(value) is dict:
        return {key: as_tensors(item) for key, item in value.items()}
    if type(value) is tuple:
        return tuple(map(as_tensors, value))
    if isinstance(value, list):
        items = [item if isinstance(item, bytes | str) else as_tensors(item) for item in value]
        has_tensors = any(isinstance(item, torch.Tensor) for item in items)
        return _TensorList(items) if has_tensors and torch.utils.data.get_worker_info() else items
    return value


class _TensorList(list[Any]):
    """A list that a worker sends as one tensor, and that arrives as a plain list.

    Each tensor in transit takes a file descriptor, and a few batches of images would use them up.
    """

    def __copy__(self) -> _TensorList:
        return _TensorList(self)

    def __reduce__(self) -> tuple[Any, ...]:
        tensors = [item for item in self if item is not None]
        # Joining would lose a subclass, such as those of torchvision.
        kinds = {item.dtype if type(item) is torch.Tensor else None for item in tensors}
        if len(kinds) != 1 or None in kinds:
            return list, ([*self],)
        shapes = [None if item is None else item.shape for item in self]
        return _unpacked, (torch.cat([tensor.reshape(-1) for tensor in tensors]), shapes)


def _unpacked(joined: torch.Tensor, shapes: list[torch.Size | None]) -> list[Any]:
    parts = torch.split(joined, [0 if shape is None else shape.numel() for shape in shapes])
    pairs = zip(parts, shapes, strict=True)
    return [None if shape is None else part.view(shape) for part, shape in pairs]


def _take(values: Any, positions: torch.Tensor) -> Any:
    """Select from the values of a `Ragged`. The positions are in ascending order."""
    if isinstance(values, list):
        return [values[position] for position in positions.tolist()]
    if not isinstance(values, Ragged):
        return values[positions]
    is_taken = torch.zeros_like(values.lengths, dtype=torch.bool).index_fill(0, positions, True)
    inner_positions = is_taken.repeat_interleave(values.lengths).nonzero().flatten()
    offsets = torch.cat([values.offsets[:1], values.lengths[positions].cumsum(0)])
    return Ragged(_take(values.values, inner_positions), offsets)


def _stacked(values: list[Any]) -> torch.Tensor:
    if not values or not all(isinstance(value, torch.Tensor) for value in values):
        raise TypeError("only numbers can be padded; tolist() gives each row as a list")
    forms = dict.fromkeys(f"{value.dtype} {list(value.shape)}" for value in values)
    if len(forms) > 1:
        first, second, *_ = forms
        raise ValueError(
            f"only tensors of one shape and type can be padded, but found {first} and {second}. "
            "Use tolist() to get each row's tensors, or Image(size=) to give images one size."
        )
    return torch.stack(values)


def _check_fill(fill: float, values: torch.Tensor) -> None:
    """PyTorch would silently turn -1 into 255, and round large integers to suit a float."""
    if not fill or values.is_floating_point() or values.is_complex() or values.dtype == torch.bool:
        return
    dtype = torch.result_type(values, fill)
    if not dtype.is_floating_point:
        limits = torch.iinfo(values.dtype)
        if not limits.min <= fill <= limits.max:
            raise ValueError(f"fill={fill!r} does not fit the column's type, {values.dtype}")
    elif len(rounded := values[values.to(dtype).to(values.dtype) != values]):
        raise ValueError(
            f"fill={fill!r} makes the result {dtype}, which would round {int(rounded[0])}. "
            "Give an integer as the fill."
        )
