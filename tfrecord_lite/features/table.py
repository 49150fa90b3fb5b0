"""Stored values by column, and building them from messages: the reference for `vectorised`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array, Bytes
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import advice
from tfrecord_lite.features.messages import parse_example, stored_steps, stored_value
from tfrecord_lite.features.values import (
    ABSENT,
    BYTES,
    KIND_DTYPES,
    KIND_NAMES,
    NO_KIND,
    Stored,
    kind_of,
    object_array,
)


class Column(NamedTuple):
    """One key's features. `values` are all of `kind`; rows of another kind are empty."""

    kind: int
    kinds: Bytes
    counts: Array
    values: Array


class StepsColumn(NamedTuple):
    """One key's feature lists. `steps` has a row for each step of each record."""

    is_present: Array
    counts: Array
    steps: Column


class Table(NamedTuple):
    """The wanted keys that occur, by section, and the names of all keys that occur."""

    size: int
    context: dict[str, Column]
    lists: dict[str, StepsColumn]
    context_keys: Collection[str]
    list_keys: Collection[str]


class TwoKinds(Exception):
    """A key holds values of two kinds, which no column can."""


def absent_column(size: int) -> Column:
    return Column(NO_KIND, np.full(size, ABSENT, np.uint8), np.zeros(size, np.int64), np.empty(0))


def absent_steps(size: int) -> StepsColumn:
    return StepsColumn(np.zeros(size, bool), np.zeros(size, np.int64), absent_column(0))


def column_kind(kinds: Bytes, is_filled: Array) -> int:
    """The kind of the rows that hold values; if there are none, of the first that has a kind."""
    deciding = kinds[is_filled]
    if not len(deciding):
        typed = kinds[(kinds != NO_KIND) & (kinds != ABSENT)]
        return int(typed[0]) if len(typed) else NO_KIND
    if (deciding != deciding[0]).any():
        raise TwoKinds
    return int(deciding[0])


def column_of(features: Sequence[Stored], is_present: Any = True) -> Column:
    kinds = np.where(is_present, np.array([*map(kind_of, features)], np.uint8), np.uint8(ABSENT))
    counts = np.array([0 if stored is None else len(stored) for stored in features], np.int64)
    kind = column_kind(kinds, counts > 0)
    filled = [stored for stored in features if stored is not None and len(stored)]
    if kind == BYTES:
        return Column(kind, kinds, counts, object_array([*chain.from_iterable(filled)]))
    return Column(kind, kinds, counts, np.concatenate([np.empty(0, KIND_DTYPES[kind]), *filled]))


def table_from_messages(payloads: Sequence[bytes], wanted: Collection[str] | None) -> Table:
    size = len(payloads)
    context: dict[str, dict[int, Any]] = {}
    lists: dict[str, dict[int, Any]] = {}
    for row, message in enumerate(map(parse_example, payloads)):
        sections: list[Any] = [
            (context, message.context.feature, stored_value),
            (lists, message.feature_lists.feature_list, stored_steps),
        ]
        for found, entries, convert in sections:
            for key in entries:
                rows = found.setdefault(key, {})
                if wanted is None or key in wanted:
                    rows[row] = convert(entries[key])

    def presence(rows: dict[int, Any]) -> Array:
        is_present = np.zeros(size, bool)
        is_present[list(rows)] = True
        return is_present

    def steps_column(rows: dict[int, Any]) -> StepsColumn:
        counts = np.array([len(rows.get(row, ())) for row in range(size)], np.int64)
        return StepsColumn(presence(rows), counts, column_of([*chain.from_iterable(rows.values())]))

    return Table(
        size,
        {
            key: column_of([*map(rows.get, range(size))], presence(rows))
            for key, rows in context.items()
            if rows
        },
        {key: steps_column(rows) for key, rows in lists.items() if rows},
        context.keys(),
        lists.keys(),
    )


class KindsSeen:
    """Holds each key of a schemaless pass to one kind, and to one section."""

    def __init__(self) -> None:
        self._kinds: dict[str, int] = {}
        self._is_list: dict[str, bool] = {}

    def copy(self) -> KindsSeen:
        other = KindsSeen()
        other._kinds, other._is_list = dict(self._kinds), dict(self._is_list)
        return other

    def add(self, key: str, kinds: Collection[int], is_list: bool) -> None:
        if self._is_list.setdefault(key, is_list) != is_list:
            names = ("a context feature", "a feature list")
            raise DecodeError(advice.two_kinds(names[not is_list], names[is_list]), key=key)
        for kind in kinds:
            if kind not in (NO_KIND, ABSENT) and self._kinds.setdefault(key, kind) != kind:
                problem = advice.two_kinds(KIND_NAMES[self._kinds[key]], KIND_NAMES[kind])
                raise DecodeError(problem, key=key)
