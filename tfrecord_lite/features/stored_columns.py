"""Stored values by column: what both decoders produce, before any spec is applied."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array, Bytes, offsets_of
from tfrecord_lite.features.values import (
    ABSENT,
    BYTES,
    INT,
    KIND_DTYPES,
    NO_KIND,
    Stored,
    kind_of,
    object_array,
)


class FeatureKey(NamedTuple):
    """A key and its section. One key can name both a context feature and a feature list."""

    key: str
    is_steps: bool


class Column(NamedTuple):
    """The features of one key: one per record, or for a feature list one per step.

    Attributes:
        kinds: Each feature's kind, which is `ABSENT` where a record lacks the key.
        counts: How many values each feature holds.
        values: For each kind that has any values, those values end to end.
        step_counts: For a feature list, how many steps each record has.
        has_list: For a feature list, whether each record has it.
    """

    kinds: Bytes
    counts: Array
    values: dict[int, Array]
    step_counts: Array | None = None
    has_list: Array | None = None

    @property
    def is_present(self) -> Array:
        """Whether each record has the key."""
        return self.kinds != ABSENT if self.has_list is None else self.has_list

    @property
    def kind(self) -> int:
        """The kind of a column that has only one. Empty features count if there are no others."""
        if self.values:
            [kind] = self.values
            return kind
        kinds = self.kinds[(self.kinds != NO_KIND) & (self.kinds != ABSENT)]
        return int(kinds[0]) if len(kinds) else NO_KIND

    def per_record(self, counts: Array) -> Array:
        """`counts`, which has a number for each feature, added up over each record's steps."""
        if self.step_counts is None:
            return counts
        return np.diff(offsets_of(counts)[offsets_of(self.step_counts)])

    def values_of(self, kind: int) -> Array:
        return self.values[kind] if kind in self.values else np.empty(0, KIND_DTYPES[kind])


class Table(NamedTuple):
    """The columns of `size` records.

    Attributes:
        context, lists: A column for each wanted key that occurs in that section.
        context_keys, list_keys: All the keys that occur in that section, wanted or not.
        decoded: The columns that a decoder has already converted, by their name in its schema.
    """

    size: int
    context: dict[str, Column]
    lists: dict[str, Column]
    context_keys: Collection[str]
    list_keys: Collection[str]
    decoded: Mapping[str, Any] = MappingProxyType({})

    def columns(self) -> dict[FeatureKey, Column]:
        """The columns of both sections."""
        context = {FeatureKey(key, False): column for key, column in self.context.items()}
        return context | {FeatureKey(key, True): column for key, column in self.lists.items()}

    def column(self, key: str, is_steps: bool) -> Column:
        """A key's column in one section. It is absent throughout if no record has it there."""
        if found := (self.lists if is_steps else self.context).get(key):
            return found
        zeros = np.zeros(self.size, np.int64)
        if is_steps:
            return column_of([])._replace(step_counts=zeros, has_list=zeros.astype(bool))
        return Column(np.full(self.size, ABSENT, np.uint8), zeros, {})

    def sizes(self, key: str) -> Array:
        """Each record's value of a key in a `Raw` shape, or -1 where it is not one integer."""
        sizes = np.full(self.size, -1, np.int64)
        column = self.context.get(key)
        if column and INT in column.values:
            counts = np.where(column.kinds == INT, column.counts, 0)
            sizes[counts == 1] = column.values[INT][np.repeat(counts == 1, counts)]
        return sizes


def column_of(features: Sequence[Stored]) -> Column:
    """A column in which every feature is present."""
    kinds = [*map(kind_of, features)]
    counts = np.array([0 if stored is None else len(stored) for stored in features], np.int64)
    filled: dict[int, list[Array | list[bytes]]] = {}
    for kind, stored in zip(kinds, features, strict=True):
        if stored is not None and len(stored):
            filled.setdefault(kind, []).append(stored)
    values = {
        kind: object_array([*chain(*parts)]) if kind == BYTES else np.concatenate(parts)
        for kind, parts in filled.items()
    }
    return Column(np.array(kinds, np.uint8), counts, values)
