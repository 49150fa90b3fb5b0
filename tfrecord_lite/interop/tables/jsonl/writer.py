"""Records as JSON objects. A value is tagged with its kind only if `pack` could not infer that."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite.features.key_profile import KeyProfile
from tfrecord_lite.features.numbers import shortest_decimals
from tfrecord_lite.features.ragged import row_bounds
from tfrecord_lite.features.stored_columns import Column, FeatureKey
from tfrecord_lite.features.values import BYTES, FLOAT
from tfrecord_lite.interop.tables.jsonl.values import (
    BASE64,
    CONTEXT,
    KIND_TAGS,
    NOT_FINITE_WORDS,
    STEPS,
)
from tfrecord_lite.interop.tables.profiled_records import ProfiledRecords
from tfrecord_lite.interop.tables.unpack import is_terminal

# JSON allows these inside strings, but `str.splitlines` and some editors break lines at them.
_LINE_BREAKS = ("\x85", "\u2028", "\u2029")


def write_examples(records: ProfiledRecords, stream: IO[bytes]) -> int:
    return write_lines(_json_objects(records), stream)


def write_lines(chunks: Iterable[list[Any]], stream: IO[bytes]) -> int:
    """Write a line for each object in `chunks`, and return their number."""
    encoder = json.JSONEncoder(
        ensure_ascii=is_terminal(stream), allow_nan=False, separators=(",", ":")
    )
    lines = 0
    for objects in chunks:
        text = "".join([f"{encoder.encode(each)}\n" for each in objects])
        for character in _LINE_BREAKS:
            text = text.replace(character, f"\\u{ord(character):04x}")
        stream.write(text.encode())
        lines += len(objects)
    return lines


def _json_objects(records: ProfiledRecords) -> Iterator[list[dict[str, Any]]]:
    """The records as objects, many at a time."""
    for table in records.tables():
        objects: list[dict[str, Any]] = [{} for _ in range(table.size)]
        for source, column in sorted(table.columns().items()):
            values = _values(column, records.profiles[source], _needs_tags(source, records))
            for row in np.flatnonzero(column.is_present).tolist():
                record, value = objects[row], values[row]
                if source.key in record:
                    value = {CONTEXT: record[source.key], **value}
                record[source.key] = value
        yield objects


def _needs_tags(source: FeatureKey, records: ProfiledRecords) -> bool:
    profile = records.profiles[source]
    is_in_both_sections = FeatureKey(source.key, not source.is_steps) in records.profiles
    return is_in_both_sections or len(profile.kinds) != 1 or not profile.filled


def _values(column: Column, profile: KeyProfile, tagged: bool) -> list[Any]:
    """One value per record. It is None for an absent key too."""
    values: list[Any] = [None] * len(column.kinds)
    for kind in profile.kinds:
        rows = np.flatnonzero(column.kinds == kind)
        items = _items(kind, column.values_of(kind), profile)
        if tagged or column.step_counts is not None or kind in profile.listed:
            bounds = row_bounds(offsets_of(column.counts[rows]))
            items = [items[start:end] for start, end in bounds]
        for row, item in zip(rows.tolist(), items, strict=True):
            values[row] = {KIND_TAGS[kind]: item} if tagged else item
    if column.step_counts is None:
        return values
    lists = [values[start:end] for start, end in row_bounds(offsets_of(column.step_counts))]
    return [{STEPS: steps} for steps in lists] if tagged else lists


def _items(kind: int, values: Array, profile: KeyProfile) -> list[Any]:
    if kind == BYTES:
        if profile.is_text:
            return [value.decode() for value in values.tolist()]
        return [{BASE64: base64.b64encode(value).decode()} for value in values.tolist()]
    items: list[Any] = (shortest_decimals(values) if kind == FLOAT else values).tolist()
    for index in np.flatnonzero(~np.isfinite(values)).tolist():
        items[index] = NOT_FINITE_WORDS[repr(items[index])]
    return items
