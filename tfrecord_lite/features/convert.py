"""From stored values to what users get.

With a schema, a `Field` is applied to one record's feature or to a whole column. Only the first
explains a mismatch: the second raises `Mismatch`, and the decoder then retries record by record.
Without a schema, a column becomes a `Ragged`, or is split into one feature per record.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array, all_true, offsets_of
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import advice
from tfrecord_lite.features.ragged import Ragged, row_bounds, unchecked_ragged
from tfrecord_lite.features.schema import Arity, Field
from tfrecord_lite.features.stored_columns import Column, Table, column_of
from tfrecord_lite.features.values import (
    ABSENT,
    KIND_DTYPES,
    NO_KIND,
    BytesList,
    FeatureList,
    Stored,
    kind_of,
    object_array,
)

# For each key in a Raw shape, the size that it gives in each row.
Dimensions = Mapping[str, Array]

# Stands in a row for a key that the record lacks.
_GAP = object()


class Mismatch(Exception):
    """Some row of a column does not match its field."""


def _check_stored(field: Field, stored: Stored) -> None:
    count, element, size = 0 if stored is None else len(stored), field.element_source, field.size
    if count and kind_of(stored) != field.element.kind:
        ending = f". Use {advice.with_raw_hint(advice.spec_for(stored))}."
    elif field.arity is Arity.MANY:
        if count % size == 0:
            return
        ending = f", which is a multiple of {size}. Check the shape, or use VarLen({element})."
    elif count not in (0, size):
        fixed = element if count == 1 else f"FixedLen({element}, ({count},))"
        ending = (
            f", which is exactly {size}. "
            f"Use VarLen({element}) for any number, or {fixed} if it is always {count}."
        )
    elif not count and field.arity is Arity.ONE and field.default is None:
        ending = f", which is exactly {size}. {advice.allow_gaps(field.optional_source)}"
    else:
        return
    found = advice.found(stored)
    raise DecodeError(f"found {found}, but the schema asks for {field.asked}{ending}")


def value_of(field: Field, stored: Stored, dimensions: Dimensions) -> Any:
    """One record's value of a field without steps."""
    _check_stored(field, stored)
    if stored is not None and len(stored):
        values = object_array(stored) if isinstance(stored, list) else stored
    elif field.default is not None:
        values = field.default.copy()
    elif field.arity is Arity.ONE_OR_NONE:
        return None
    else:
        values = np.empty(0, KIND_DTYPES[field.element.kind])
    groups = _decode(field, values, dimensions, len(values))
    if field.arity is Arity.MANY:
        return groups if field.is_number else _as_list(groups)
    return groups.item(0) if field.is_number and not field.shape else groups[0]


def steps_value_of(field: Field, steps: list[Stored], dimensions: Dimensions) -> Any:
    """One record's value of a `Steps` field."""
    for number, stored in enumerate(steps):
        try:
            _check_stored(field, stored)
        except DecodeError as error:
            raise DecodeError(f"step {number}: {error} Keep it inside Steps(...).") from None
    column = column_of(steps)._replace(step_counts=np.array([len(steps)]))
    return typed_rows(field, typed_column(field, column, dimensions))[0]


def typed_column(field: Field, column: Column, dimensions: Dimensions) -> Any:
    """The column of a batch: an array, a masked array, a list of arrays or a `Ragged`."""
    if column.step_counts is None:
        return _typed_features(field, column, dimensions)
    by_step = {key: np.repeat(sizes, column.step_counts) for key, sizes in dimensions.items()}
    steps = _typed_features(field, column, by_step)
    values = object_array(steps) if isinstance(steps, list) else steps
    return unchecked_ragged(values, offsets_of(column.step_counts))


def _typed_features(field: Field, column: Column, dimensions: Dimensions) -> Any:
    if column.values.keys() - {field.element.kind}:
        raise Mismatch
    counts, values = column.counts, column.values_of(field.element.kind)

    if field.arity is Arity.MANY:
        if field.size > 1 and (counts % field.size).any():
            raise Mismatch
        groups = _decode(field, values, dimensions, counts)
        return unchecked_ragged(groups, offsets_of(counts // field.size))

    is_filled = counts == field.size
    filled = len(counts) if all_true(is_filled) else int(np.count_nonzero(is_filled))
    if filled * field.size != len(values):
        raise Mismatch
    if field.arity is Arity.ONE_OR_NONE:
        return _with_gaps(field, _decode(field, values, dimensions, counts), is_filled)
    if filled < len(counts):
        if field.default is None:
            raise Mismatch
        with_defaults = np.empty((len(counts), field.size), field.default.dtype)
        with_defaults[:] = field.default
        slots = is_filled if field.size == 1 else np.repeat(is_filled, field.size)
        with_defaults.reshape(-1)[slots] = values
        values = with_defaults.reshape(-1)
    groups = _decode(field, values, dimensions, counts)
    return groups.tolist() if field.element.is_open and not field.shape else groups


def typed_rows(field: Field, column: Any) -> list[Any]:
    """Each record's value in a typed column, copied so that it does not keep the column alive."""
    if not field.has_steps:
        return _rows_without_steps(field, column)
    steps, bounds = column.values, row_bounds(column.offsets)
    if field.arity is not Arity.MANY and (field.shape or steps.dtype != object):
        return [steps[start:end].copy() for start, end in bounds]
    rows = _rows_without_steps(field, steps)
    return [rows[start:end] for start, end in bounds]


def _rows_without_steps(field: Field, column: Any) -> list[Any]:
    if isinstance(column, list):
        return column
    if field.arity is Arity.MANY:
        values, bounds = column.values, row_bounds(column.offsets)
        if field.is_number:
            return [values[start:end].copy() for start, end in bounds]
        items = _as_list(values)
        return [items[start:end] for start, end in bounds]
    if field.shape or not (field.is_number or column.dtype == object):
        return [row.copy() for row in column]
    rows: list[Any] = column.tolist()
    return rows


def _decode(field: Field, values: Array, dimensions: Dimensions, counts: Any) -> Array:
    """The elements, in groups of the field's shape."""
    by_value = {key: np.repeat(sizes, counts) for key, sizes in dimensions.items()}
    if any((sizes < 0).any() for sizes in by_value.values()):
        raise Mismatch
    elements = field.element.decode(values, by_value)
    if not field.shape:
        return elements
    return elements.reshape(len(elements) // field.size, *field.shape, *elements.shape[1:])


def _with_gaps(field: Field, values: Array, is_filled: Array) -> Array:
    if field.is_number:
        column = np.zeros(len(is_filled), values.dtype)
        column[is_filled] = values
        return np.ma.MaskedArray(column, ~is_filled)
    column = np.empty(len(is_filled), object)
    column[is_filled] = values if values.dtype == object else object_array(_as_list(values))
    return column


def _as_list(elements: Array) -> list[Any]:
    """Bytes, text and images are objects already; Raw arrays of one shape come stacked."""
    return elements.tolist() if elements.dtype == object else [row.copy() for row in elements]


def untyped_column(table: Table, key: str) -> Ragged:
    """The column of a batch without a schema. The key must hold values of one kind."""
    column = table.column(key, key in table.lists)
    features = unchecked_ragged(column.values_of(column.kind), offsets_of(column.counts))
    if column.step_counts is None:
        return features
    return unchecked_ragged(features, offsets_of(column.step_counts))


def untyped_rows(table: Table, keys: list[str]) -> Iterator[dict[str, Any]]:
    """One dict per record, with those of `keys` that it has."""
    columns = table.context | table.lists
    keys = [key for key in keys if key in columns]
    if not keys:
        return ({} for _ in range(table.size))
    by_key = [_stored_rows(columns[key]) for key in keys]
    rows = (zip(keys, row, strict=True) for row in zip(*by_key, strict=True))
    if all(column.is_present.all() for column in columns.values()):
        return map(dict, rows)
    return ({key: value for key, value in row if value is not _GAP} for row in rows)


def _stored_rows(column: Column) -> list[Any]:
    features = _stored_features(column)
    if column.step_counts is None:
        return features
    bounds = row_bounds(offsets_of(column.step_counts))
    return [
        FeatureList(features[start:end]) if is_present else _GAP
        for is_present, (start, end) in zip(column.is_present.tolist(), bounds, strict=True)
    ]


def _stored_features(column: Column) -> list[Any]:
    by_kind: dict[int, list[Any]] = {}
    for kind, total in enumerate(np.bincount(column.kinds).tolist()):
        if kind in (NO_KIND, ABSENT):
            by_kind[kind] = [None if kind == NO_KIND else _GAP] * total
        elif total:
            by_kind[kind] = _split(column.values_of(kind), column.counts[column.kinds == kind])
        if total == len(column.kinds):
            return by_kind[kind]
    remaining = {kind: iter(features) for kind, features in by_kind.items()}
    return [next(remaining[kind]) for kind in column.kinds.tolist()]


def _split(values: Array, counts: Array) -> list[Any]:
    bounds = row_bounds(offsets_of(counts))
    if values.dtype != object:
        return [values[start:end].copy() for start, end in bounds]
    items = values.tolist()
    return [BytesList(items[start:end]) for start, end in bounds]
