"""NumPy values and columns as tensors, in forms that a DataLoader can send, and pin."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from tfrecord_lite.features import ragged

# PyTorch can hardly compute with these.
_WIDER: dict[Any, Any] = {np.dtype(np.uint16): np.int32, np.dtype(np.uint32): np.int64}


class Masked:
    """Numbers with gaps. `present` is a bool tensor, and `values` holds 0 where it is false."""

    __slots__ = ("present", "values")

    def __init__(self, values: torch.Tensor, present: torch.Tensor) -> None:
        self.values = values
        self.present = present

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        """One number, or None for a gap; or a `Masked` of several."""
        values, present = self.values[index], self.present[index]
        if values.ndim:
            return Masked(values, present)
        return values if present else None

    def __repr__(self) -> str:
        return f"Masked(values={self.values!r}, present={self.present!r})"

    def filled(self, fill: float = 0) -> torch.Tensor:
        """A new tensor with `fill` in the gaps. A float fill, such as NaN, makes it float."""
        _check_fill(fill, self.values)
        return torch.where(self.present, self.values, fill if fill else self.values.new_zeros(()))

    def tolist(self) -> list[Any]:
        """Python numbers, with None in the gaps."""
        gaps = ~self.present.cpu().numpy()
        rows: list[Any] = np.ma.MaskedArray(self.values.cpu().numpy(), gaps).tolist()
        return rows

    def to(self, device: Any, *, non_blocking: bool = False) -> Masked:
        device = torch.device(device)
        return Masked(*(_moved(part, device, non_blocking) for part in (self.values, self.present)))

    def pin_memory(self) -> Masked:
        return Masked(self.values.pin_memory(), self.present.pin_memory())


class Ragged:
    """Rows of any length: row `i` is `values[offsets[i]:offsets[i + 1]]`.

    `values` is a tensor for numbers; a list for text, bytes and pictures; a `Masked`; or another
    `Ragged`, where each row is a list of rows.
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: Any, offsets: torch.Tensor) -> None:
        self.values = values
        self.offsets = offsets

    @property
    def lengths(self) -> torch.Tensor:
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
        return (self.values[start:end] for start, end in ragged.row_bounds(self._bounds()))

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, offsets={self.offsets!r})"

    def pad(self, fill: float = 0) -> torch.Tensor:
        """A new tensor `[rows, longest, ...]`, with `fill` after each row's end and in any gaps."""
        values = self.values
        if isinstance(values, list):
            raise TypeError("only numbers can be padded; tolist() gives each row as a list")
        if isinstance(values, Ragged | Masked):
            values = values.pad(fill) if isinstance(values, Ragged) else values.filled(fill)
        _check_fill(fill, values)
        lengths = self.lengths
        longest = int(lengths.max()) if len(self) else 0
        dtype = torch.result_type(values, fill) if fill else values.dtype
        padded: torch.Tensor = values.new_full(
            (len(self), longest, *values.shape[1:]), fill, dtype=dtype
        )
        padded[torch.arange(longest, device=lengths.device) < lengths[:, None]] = values.to(dtype)
        return padded

    def tolist(self) -> list[Any]:
        """Each row as a list."""
        values = self.values if isinstance(self.values, list) else self.values.tolist()
        return [values[start:end] for start, end in ragged.row_bounds(self._bounds())]

    def to(self, device: Any, *, non_blocking: bool = False) -> Ragged:
        device = torch.device(device)
        return Ragged(*(_moved(part, device, non_blocking) for part in (self.values, self.offsets)))

    def pin_memory(self) -> Ragged:
        return Ragged(_pinned(self.values), self.offsets.pin_memory())

    def _bounds(self) -> Any:
        return self.offsets.cpu().numpy()


def as_tensors(value: Any) -> Any:
    """`value` with its arrays as tensors, through any dicts, lists and tuples."""
    if isinstance(value, np.ma.MaskedArray):
        return Masked(as_tensors(value.filled(0)), as_tensors(~np.ma.getmaskarray(value)))
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OSU":
            return as_tensors(value.tolist())
        array = np.require(value, _WIDER.get(value.dtype), ["C", "W"])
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
    """Leaves a worker as one tensor, and arrives as a plain list.

    Each tensor in transit takes a file descriptor, and a few batches of pictures would use them up.
    """

    def __copy__(self) -> _TensorList:
        return _TensorList(self)

    def __reduce__(self) -> tuple[Any, ...]:
        tensors = [item for item in self if item is not None]
        kinds = {item.dtype if isinstance(item, torch.Tensor) else None for item in tensors}
        if len(kinds) != 1 or None in kinds:
            return list, ([*self],)
        shapes = [None if item is None else item.shape for item in self]
        return _unpacked, (torch.cat([tensor.reshape(-1) for tensor in tensors]), shapes)


def _unpacked(joined: torch.Tensor, shapes: list[torch.Size | None]) -> list[Any]:
    parts = torch.split(joined, [0 if shape is None else shape.numel() for shape in shapes])
    pairs = zip(parts, shapes, strict=True)
    return [None if shape is None else part.view(shape) for part, shape in pairs]


def _moved(value: Any, device: torch.device, non_blocking: bool) -> Any:
    if isinstance(value, list):
        return [_moved(item, device, non_blocking) for item in value]
    return value.to(device, non_blocking=non_blocking) if hasattr(value, "to") else value


def _pinned(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_pinned, value)]
    return value.pin_memory() if hasattr(value, "pin_memory") else value


def _check_fill(fill: float, values: torch.Tensor) -> None:
    """PyTorch would turn -1 into 255 without a word."""
    if isinstance(fill, int) and not values.is_floating_point() and values.dtype != torch.bool:
        limits = torch.iinfo(values.dtype)
        if not limits.min <= fill <= limits.max:
            raise ValueError(f"fill={fill!r} does not fit the column's type, {values.dtype}")
