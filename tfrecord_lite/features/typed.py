"""Applying a `Field` to stored values: to one record's, with errors that teach, or to a column."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import advice
from tfrecord_lite.features.ragged import Ragged, row_bounds, unchecked_ragged
from tfrecord_lite.features.schema import Arity, Field
from tfrecord_lite.features.table import Column, StepsColumn, column_of
from tfrecord_lite.features.values import KIND_DTYPES, Stored, kind_of, object_array

# For each key in a Raw shape, the size that it gives in each row.
Dimensions = Mapping[str, Array]


class Misfit(Exception):
    """Some row of a column misses its field. Reading record by record tells which, and why."""


def check_stored(field: Field, stored: Stored) -> None:
    count = 0 if stored is None else len(stored)
    if count and kind_of(stored) != field.element.kind:
        raise DecodeError(advice.wrong_kind(stored, field.asked))
    if field.arity is Arity.MANY:
        if count % field.size:
            problem = advice.wrong_multiple(stored, field.asked, field.element_source, field.size)
            raise DecodeError(problem)
    elif count != field.size and (count or (field.arity is Arity.ONE and field.default is None)):
        raise DecodeError(advice.wrong_count(stored, field.asked, field.element_source, field.size))


def value_of(field: Field, stored: Stored, dimensions: Dimensions) -> Any:
    """One record's value of a field without steps."""
    check_stored(field, stored)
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
    for number, stored in enumerate(steps):
        try:
            check_stored(field, stored)
        except DecodeError as error:
            raise DecodeError(f"step {number}: {error} Keep it inside Steps(...).") from None
    column = StepsColumn(np.ones(1, bool), np.array([len(steps)]), column_of(steps))
    return typed_rows(field, typed_steps(field, column, dimensions))[0]


def typed_steps(field: Field, column: StepsColumn, dimensions: Dimensions) -> Ragged:
    by_step = {key: np.repeat(sizes, column.counts) for key, sizes in dimensions.items()}
    steps = typed_column(field, column.steps, by_step)
    values = object_array(steps) if isinstance(steps, list) else steps
    return unchecked_ragged(values, offsets_of(column.counts))


def typed_column(field: Field, column: Column, dimensions: Dimensions) -> Any:
    counts, values = column.counts, column.values
    if not len(values):
        values = np.empty(0, KIND_DTYPES[field.element.kind])
    elif column.kind != field.element.kind:
        raise Misfit

    if field.arity is Arity.MANY:
        if field.size > 1 and (counts % field.size).any():
            raise Misfit
        groups = _decode(field, values, dimensions, counts)
        return unchecked_ragged(groups, offsets_of(counts // field.size))

    is_filled = counts == field.size
    filled = int(np.count_nonzero(is_filled))
    if filled * field.size != len(values):
        raise Misfit
    if field.arity is Arity.ONE_OR_NONE:
        return _with_gaps(field, _decode(field, values, dimensions, counts), is_filled)
    if filled < len(counts):
        if field.default is None:
            raise Misfit
        with_defaults = np.empty((len(counts), field.size), field.default.dtype)
        with_defaults[:] = field.default
        places = is_filled if field.size == 1 else np.repeat(is_filled, field.size)
        with_defaults.reshape(-1)[places] = values
        values = with_defaults.reshape(-1)
    groups = _decode(field, values, dimensions, counts)
    return groups.tolist() if field.element.is_open and not field.shape else groups


def typed_rows(field: Field, column: Any) -> list[Any]:
    """Each record's value in a typed column, in memory of its own."""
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
        raise Misfit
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
    """Bytes, text and pictures are objects already; Raw arrays of one shape come stacked."""
    return elements.tolist() if elements.dtype == object else [row.copy() for row in elements]
