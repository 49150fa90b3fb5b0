"""Columns to payloads. Each column is packed at once, and a record is joined from its pieces."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array, offsets_of, padded
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.encoding import packing
from tfrecord_lite.features.encoding.encoder import Encoder
from tfrecord_lite.features.encoding.inference import stored_numbers
from tfrecord_lite.features.encoding.pieces import Pieces, rows_of_pieces
from tfrecord_lite.features.ragged import Ragged, row_bounds
from tfrecord_lite.features.schema import Arity, Field, Number
from tfrecord_lite.features.values import FLOAT, INT, NO_KIND, FeatureList
from tfrecord_lite.features.vectorised.varints import encode_varints
from tfrecord_lite.framing.blocks import Payloads


def encode_batch(encoder: Encoder, columns: Mapping[str, Any]) -> list[bytes]:
    """The payloads that `encoder` would make of each row. A refused batch leaves it as it was."""
    columns = {name: _as_column(name, column) for name, column in columns.items()}
    size = _common_length(columns)
    kinds_before = dict(encoder.kinds)
    try:
        payloads = _by_column(encoder, columns, size) if size else []
    except EncodeError:
        payloads = None
    if payloads is not None:
        return payloads

    # Row by row is the general way, and the one that can say which row is at fault.
    encoder.kinds = dict(kinds_before)
    rows = {name: _rows(column, encoder) for name, column in columns.items()}
    payloads = []
    for number in range(size):
        try:
            payloads.append(encoder.payload({name: rows[name][number] for name in rows}))
        except EncodeError as error:
            encoder.kinds = kinds_before
            raise EncodeError(f"row {number}: {error.args[0]}", key=error.key) from None
    return payloads


def _as_column(name: str, column: Any) -> Any:
    if isinstance(column, Ragged | list | tuple | range):
        return column
    if hasattr(column, "__array__") and np.ndim(column):
        return np.asanyarray(column)
    raise EncodeError(
        f"a column is an array, a list or a Ragged, not {type(column).__name__}. "
        "For one record, use write.",
        key=name,
    )


def _common_length(columns: Mapping[str, Any]) -> int:
    first = next(iter(columns), "")
    for name, column in columns.items():
        if len(column) != len(columns[first]):
            problem = f"it has {len(column)} rows, but {first!r} has {len(columns[first])}"
            raise EncodeError(problem, key=name)
    return len(columns.get(first, ()))


def _rows(column: Any, encoder: Encoder) -> Any:
    if not isinstance(column, Ragged):
        return column.tolist() if getattr(column, "ndim", 0) == 1 else column
    if encoder.fields is not None:
        return list(column)
    if isinstance(column.values, Ragged):
        steps = _rows(column.values, encoder)
        return [FeatureList(steps[start:end]) for start, end in row_bounds(column.offsets)]
    return [None] * len(column) if _is_kindless(column) else list(column)


def _is_kindless(column: Ragged) -> bool:
    """How `read_batches` gives a feature that has no kind in any record."""
    values = column.values
    return isinstance(values, np.ndarray) and values.dtype == np.float64 and values.shape == (0,)


def _by_column(encoder: Encoder, columns: Mapping[str, Any], size: int) -> list[bytes] | None:
    """None for batches with feature lists or sizes to fill in, which go row by row."""
    fields = encoder.fields
    if fields is None:
        if not all(isinstance(name, str) for name in columns) or any(
            map(_has_steps, columns.values())
        ):
            return None
    elif encoder.dimension_keys or any(
        field.has_steps or (field.is_required and name not in columns)
        for name, field in fields.items()
    ):
        return None
    encoder.check_names(columns.keys())

    pieces: list[Pieces] = []
    new_kinds: dict[str, int] = {}
    for name in sorted(columns):
        field = None if fields is None else fields[name]
        packed = _pack_numbers(name, columns[name], field)
        kinds, openings, bodies = packed or _pack_each(encoder, name, columns[name], field)
        for kind in kinds if fields is None else ():
            encoder.check_kind(name, kind, new_kinds)
        pieces += (openings, bodies)
    payloads = [*map(packing.payload_of, rows_of_pieces(pieces))]
    encoder.kinds.update(new_kinds)
    return payloads


def _has_steps(column: Any) -> bool:
    if isinstance(column, Ragged):
        return isinstance(column.values, Ragged)
    is_numbers = isinstance(column, np.ndarray) and column.dtype != object
    return not is_numbers and FeatureList in set(map(type, column))


# The kinds in a column, and the opening and the values of each row's entry.
_Entries = tuple[set[int], Pieces, Pieces]


def _pack_each(encoder: Encoder, name: str, column: Any, field: Field | None) -> _Entries:
    packed = [encoder.pack_feature(field, value, {}) for value in _rows(column, encoder)]
    return (
        {each[0] for each in packed if each},
        [packing.entry_opening(name, each[0], len(each[1])) if each else b"" for each in packed],
        [each[1] if each else b"" for each in packed],
    )


def _pack_numbers(name: str, column: Any, field: Field | None) -> _Entries | None:
    """None unless the column is an array of numbers in just the shape that is expected."""
    is_ragged = isinstance(column, Ragged)
    values = column.values if is_ragged else column
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        return None
    row_shape = (-1, *values.shape[1:]) if is_ragged else values.shape[1:]
    is_missing = None
    if hasattr(values, "mask") and np.ma.is_masked(values):
        if row_shape or (field and field.is_required):
            return None
        is_missing = np.ma.getmaskarray(values)
        values = values.compressed()  # type: ignore[attr-defined]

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
    else:
        offsets = (
            np.arange(len(column) + 1) * width if is_missing is None else offsets_of(~is_missing)
        )
    kind, bodies = packed_runs(stored.reshape(-1), offsets)
    sizes, places = _distinct(bodies.ends - bodies.starts)
    openings = [packing.entry_opening(name, kind, size) for size in sizes]
    if is_missing is not None:
        # As in `write`: a schema leaves a missing value out, and without one it has no kind.
        openings[0] = b"" if field else packing.entry_opening(name, NO_KIND, 0)
    is_all_missing = is_missing is not None and not len(stored)
    return set() if is_all_missing else {kind}, Payloads.of(openings)[places], bodies


def _distinct(sizes: Array) -> tuple[list[int], Array]:
    """The sizes that occur, rising, and the place of each row's size among them."""
    if sizes.max() > len(sizes):
        distinct, places = np.unique(sizes, return_inverse=True)
        return distinct.tolist(), places
    occurs = np.bincount(sizes) > 0
    return np.flatnonzero(occurs).tolist(), (occurs.cumsum() - 1).take(sizes)


def _has_shape(field: Field, row_shape: tuple[int, ...]) -> bool:
    if field.arity is Arity.MANY:
        return bool(row_shape) and row_shape[1:] == field.shape
    return row_shape == field.shape


def packed_runs(values: Array, offsets: Array) -> tuple[int, Payloads]:
    """The kind of the values, and the bytes of each run of them."""
    if values.dtype.kind == "f":
        kind, packed, bounds = FLOAT, values.astype("<f4", copy=False).tobytes(), offsets * 4
    else:
        encoded, sizes = encode_varints(values)
        kind, packed, bounds = INT, encoded.tobytes(), offsets_of(sizes).take(offsets)
    return kind, Payloads(padded([packed]), bounds[:-1], bounds[1:])
