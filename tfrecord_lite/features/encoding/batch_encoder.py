"""Columns to payloads. A column of numbers is packed for all rows at once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrecord_lite._arrays import offsets_of
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.encoding.assembly import assemble_columns
from tfrecord_lite.features.encoding.encoder import Encoder
from tfrecord_lite.features.encoding.nulls import as_array, with_nulls
from tfrecord_lite.features.encoding.packing import (
    KINDLESS,
    Packed,
    PackedColumn,
    pack_column,
    stored_numbers,
)
from tfrecord_lite.features.ragged import Ragged, row_bounds
from tfrecord_lite.features.schema import Arity, Field, Number
from tfrecord_lite.features.values import FeatureList


def encode_batch(encoder: Encoder, columns: Mapping[str, Any], first_row: int = 0) -> list[bytes]:
    """The payloads that `encoder` would make of each row.

    A batch that is refused does not change `encoder`. Errors count rows from `first_row`.
    """
    fields = encoder.fields or {}
    columns = {name: _as_column(name, column, fields.get(name)) for name, column in columns.items()}
    size = _common_length(columns)
    if not size:
        return []
    if _can_pack_by_column(encoder, columns):
        try:
            return _encode_by_column(encoder, columns, size)
        except EncodeError:
            pass  # Encoding by row finds the row that is at fault.
    return _encode_by_row(encoder, columns, size, first_row)


def _as_column(name: str, column: Any, field: Field | None) -> Any:
    if isinstance(column, Ragged | list | tuple | range):
        return column
    array = as_array(column, field) if hasattr(column, "__array__") else None
    if array is None or not array.ndim:
        raise EncodeError(
            f"a column is an array, a list or a Ragged, not {type(column).__name__}. "
            "For one record, use write.",
            key=name,
        )
    # `tolist` would turn times in nanoseconds into integers, without their unit.
    if array.dtype.kind in "Mm" and field is None:
        raise EncodeError(
            f"{array.dtype} cannot be stored. Convert it to numbers or text.", key=name
        )
    if array.ndim > 1 and hasattr(array, "mask") and not (field and field.has_steps):
        # A row that is masked throughout is a null, not a list of nulls.
        mask = np.ma.getmaskarray(array)
        if mask.any():
            nulls = np.asarray(mask.reshape(len(array), -1).all(axis=1))
            return with_nulls(array[~nulls], nulls)
    return array


def _common_length(columns: Mapping[str, Any]) -> int:
    first = next(iter(columns), "")
    for name, column in columns.items():
        if len(column) != len(columns[first]):
            problem = f"it has {len(column)} rows, but {first!r} has {len(columns[first])}"
            raise EncodeError(problem, key=name)
    return len(columns.get(first, ()))


def _encode_by_row(
    encoder: Encoder, columns: Mapping[str, Any], size: int, first_row: int
) -> list[bytes]:
    kinds_before = dict(encoder.kinds)
    rows = {name: _rows(column, encoder) for name, column in columns.items()}
    payloads = []
    for number in range(size):
        try:
            payloads.append(encoder.payload({name: rows[name][number] for name in rows}))
        except EncodeError as error:
            encoder.kinds = kinds_before
            raise EncodeError(f"row {first_row + number}: {error.args[0]}", key=error.key) from None
    return payloads


def _rows(column: Any, encoder: Encoder) -> Any:
    """Each row's value, as `write` would be given it."""
    if not isinstance(column, Ragged):
        return column.tolist() if getattr(column, "ndim", 0) == 1 else column
    if encoder.fields is not None:
        return list(column)
    if isinstance(column.values, Ragged):
        steps = _rows(column.values, encoder)
        return [FeatureList(steps[start:end]) for start, end in row_bounds(column.offsets)]
    return [None] * len(column) if _is_kindless(column) else list(column)


def _is_kindless(column: Ragged) -> bool:
    """`read_batches` gives empty float64 values for a feature that has no kind in any record."""
    values = column.values
    return isinstance(values, np.ndarray) and values.dtype == np.float64 and values.shape == (0,)


def _can_pack_by_column(encoder: Encoder, columns: Mapping[str, Any]) -> bool:
    """False for batches with feature lists, keys that depend on others, or a key that is wrong."""
    if encoder.fields is None:
        return all(isinstance(name, str) and not _has_steps(columns[name]) for name in columns)
    return not (encoder.dimension_keys or encoder.format_keys) and not any(
        field.has_steps or (field.is_required and name not in columns)
        for name, field in encoder.fields.items()
    )


def _has_steps(column: Any) -> bool:
    if isinstance(column, Ragged):
        return isinstance(column.values, Ragged)
    may_hold_objects = not isinstance(column, np.ndarray) or column.dtype == object
    return may_hold_objects and FeatureList in set(map(type, column))


def _encode_by_column(encoder: Encoder, columns: Mapping[str, Any], size: int) -> list[bytes]:
    encoder.check_names(columns.keys())
    context: dict[str, PackedColumn | list[Packed | None]] = {}
    new_kinds: dict[str, int] = {}
    for name, column in columns.items():
        field = None if encoder.fields is None else encoder.fields[name]
        context[name] = _pack_numbers(column, field) or [
            encoder.pack_feature(field, value, {}) for value in _rows(column, encoder)
        ]
        if field is None:
            for kind in _kinds_in(context[name]):
                encoder.check_kind(name, kind, new_kinds)
    payloads = assemble_columns(size, context, {})
    encoder.kinds.update(new_kinds)
    return payloads


def _kinds_in(column: PackedColumn | list[Packed | None]) -> set[int]:
    if isinstance(column, list):
        return {packed[0] for packed in column if packed}
    return set() if column.nulls is not None and column.nulls.all() else {column.kind}


def _pack_numbers(column: Any, field: Field | None) -> PackedColumn | None:
    """None unless the column is an array of numbers in exactly the expected shape."""
    is_ragged = isinstance(column, Ragged)
    values = column.values if is_ragged else column
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        return None
    row_shape = (-1, *values.shape[1:]) if is_ragged else values.shape[1:]
    nulls = None
    if hasattr(values, "mask") and np.ma.is_masked(values):
        if row_shape or (field and field.is_required):
            return None
        nulls = np.ma.getmaskarray(values)
        values = np.ma.compressed(values)

    if field is None:
        if len(row_shape) > 1 or (is_ragged and _is_kindless(column)):
            return None
        stored = stored_numbers(values)
    elif isinstance(field.element, Number) and _has_shape(field, row_shape):
        stored = field.element.store(values)
    else:
        return None

    width = int(np.prod(values.shape[1:]))
    if is_ragged:
        offsets = column.offsets * width
    elif nulls is None:
        offsets = np.arange(len(column) + 1, dtype=np.int64) * width
    else:
        offsets = offsets_of(~nulls)
    packed = pack_column(stored.reshape(-1), offsets)
    # As in `write`: a schema leaves a null out, and without a schema it has no kind.
    return packed._replace(nulls=nulls, null_as=None if field else KINDLESS)


def _has_shape(field: Field, row_shape: tuple[int, ...]) -> bool:
    if field.arity is Arity.MANY:
        return bool(row_shape) and row_shape[1:] == field.shape
    return row_shape == field.shape
