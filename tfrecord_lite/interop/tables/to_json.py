"""Stored features as JSON values: plain where `from_json` infers them back, and else tagged."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite.features.ragged import row_bounds
from tfrecord_lite.features.values import BYTES, FLOAT, INT, NO_KIND
from tfrecord_lite.interop.tables.floats import shortest
from tfrecord_lite.interop.tables.stored import Features, Place, pieces_of
from tfrecord_lite.interop.tables.survey import Survey, Usage

KIND_TAGS = {INT: "$int64", FLOAT: "$float", BYTES: "$bytes"}
BASE64, STEPS, CONTEXT = "$base64", "$steps", "$context"


def json_records(survey: Survey) -> Iterator[list[dict[str, Any]]]:
    """The records as objects, a run at a time."""
    for size, piece in pieces_of(survey.blocks(), None):
        records: list[dict[str, Any]] = [{} for _ in range(size)]
        for place, features in sorted(piece.items()):
            values = _values(place, features, survey.usages[place], _is_plain(place, survey))
            for row in np.flatnonzero(features.is_present).tolist():
                record, value = records[row], values[row]
                if place.key in record:
                    value = {CONTEXT: record[place.key], **value}
                record[place.key] = value
        yield records


def _is_plain(place: Place, survey: Survey) -> bool:
    usage = survey.usages[place]
    is_only_place = Place(place.key, not place.is_steps) not in survey.usages
    return is_only_place and len(usage.kinds) == 1 and bool(usage.filled)


def _values(place: Place, features: Features, usage: Usage, is_plain: bool) -> list[Any]:
    """One value a record; None also where the key is absent."""
    values: list[Any] = [None] * len(features.kinds)
    for kind in usage.features.keys() - {NO_KIND}:
        rows = np.flatnonzero(features.kinds == kind)
        items = _items(kind, features.values[kind], usage) if kind in features.values else []
        if not is_plain or place.is_steps or kind in usage.listed:
            bounds = row_bounds(offsets_of(features.counts[rows]))
            items = [items[start:end] for start, end in bounds]
        for row, item in zip(rows.tolist(), items, strict=True):
            values[row] = item if is_plain else {KIND_TAGS[kind]: item}
    if features.step_counts is None:
        return values
    lists = [values[start:end] for start, end in row_bounds(offsets_of(features.step_counts))]
    return lists if is_plain else [{STEPS: steps} for steps in lists]


def _items(kind: int, values: Array, usage: Usage) -> list[Any]:
    if kind == BYTES:
        if usage.is_text:
            return [value.decode() for value in values.tolist()]
        return [{BASE64: base64.b64encode(value).decode()} for value in values.tolist()]
    items: list[Any] = (shortest(values) if kind == FLOAT else values).tolist()
    for place in np.flatnonzero(~np.isfinite(values)).tolist():
        items[place] = {"inf": "Infinity", "-inf": "-Infinity", "nan": "NaN"}[repr(items[place])]
    return items
