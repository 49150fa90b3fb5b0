"""A block's features by key, exactly as they are stored, even where a key has several kinds."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.datasets.batching import located
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.messages import parse_example, stored_steps, stored_value
from tfrecord_lite.features.table import Column, TwoKinds, column_of
from tfrecord_lite.features.values import ABSENT, Stored, kind_of
from tfrecord_lite.features.vectorised.reader import MIN_RECORDS, TooSparse, read_table
from tfrecord_lite.framing.blocks import Block

# These keep a piece's columns small, and within the 32-bit offsets of Arrow's lists and strings.
MAX_ROWS = 8192
_MOST_BYTES = 32 << 20


class Place(NamedTuple):
    """A name may serve both a context feature and a feature list."""

    key: str
    is_steps: bool


class Features(NamedTuple):
    """One place's features: one a record, or one a step where there are `step_counts`."""

    is_present: Array
    step_counts: Array | None
    kinds: Array
    counts: Array
    values: dict[int, Array]


def regroup(blocks: Iterable[Block], rows: int) -> Iterator[Block]:
    """Blocks of `rows` records: fewer where they are large, at the end, and before a fault."""
    waiting: list[Block] = []
    count = size = 0
    try:
        for block in blocks:
            while len(block):
                part, block = block[: rows - count], block[rows - count :]
                if waiting and size + part.payloads.nbytes > _MOST_BYTES:
                    yield Block.join(waiting)
                    waiting, count, size = [], 0, 0
                waiting.append(part)
                count, size = count + len(part), size + part.payloads.nbytes
                if count == rows:
                    yield Block.join(waiting)
                    waiting, count, size = [], 0, 0
    except Exception:
        if waiting:
            yield Block.join(waiting)
        raise
    if waiting:
        yield Block.join(waiting)


def pieces_of(
    blocks: Iterable[Block], wanted: Collection[str] | None
) -> Iterator[tuple[int, dict[Place, Features]]]:
    """Runs of records with their features. The runs are short where records share few keys."""
    for block in blocks:
        for start in range(0, len(block), MAX_ROWS):
            part = block[start : start + MAX_ROWS]
            try:
                yield len(part), features_of(part, wanted, sparse=False)
            except TooSparse:
                for first in range(0, len(part), MIN_RECORDS):
                    few = part[first : first + MIN_RECORDS]
                    yield len(few), features_of(few, wanted)


def features_of(
    block: Block, wanted: Collection[str] | None, *, sparse: bool = True
) -> dict[Place, Features]:
    try:
        table = read_table(block.payloads, wanted, sparse=sparse)
    except (TwoKinds, DecodeError):
        return _record_by_record(block, wanted, sparse)
    found = {
        Place(key, False): _from_column(column.kinds != ABSENT, None, column)
        for key, column in table.context.items()
    }
    return found | {Place(key, True): _from_column(*steps) for key, steps in table.lists.items()}


def _from_column(is_present: Array, step_counts: Array | None, column: Column) -> Features:
    values = {column.kind: column.values}
    return Features(is_present, step_counts, column.kinds, column.counts, values)


def _record_by_record(
    block: Block, wanted: Collection[str] | None, sparse: bool
) -> dict[Place, Features]:
    if not sparse and len(block) > MIN_RECORDS:
        raise TooSparse
    found: dict[Place, dict[int, list[Stored]]] = {}
    for row, payload in enumerate(block.payloads.tolist()):
        try:
            message = parse_example(payload)
        except DecodeError as error:
            error.index = row
            raise located(error, block) from None
        for key, feature in message.context.feature.items():
            found.setdefault(Place(key, False), {})[row] = [stored_value(feature)]
        for key, steps in message.feature_lists.feature_list.items():
            found.setdefault(Place(key, True), {})[row] = stored_steps(steps)
    return {
        place: _from_rows(rows, len(block), place.is_steps)
        for place, rows in found.items()
        if wanted is None or place.key in wanted
    }


def _from_rows(rows: dict[int, list[Stored]], size: int, is_steps: bool) -> Features:
    is_present = np.array([row in rows for row in range(size)])
    gap: list[Stored] = [] if is_steps else [None]
    by_row = [rows.get(row, gap) for row in range(size)]
    stored = [feature for features in by_row for feature in features]
    kinds = np.array([*map(kind_of, stored)], np.uint8)
    values = {
        kind: column_of([feature for feature in stored if kind_of(feature) == kind]).values
        for kind in set(kinds.tolist())
    }
    counts = np.array([0 if feature is None else len(feature) for feature in stored], np.int64)
    if is_steps:
        return Features(is_present, np.array([*map(len, by_row)]), kinds, counts, values)
    return Features(is_present, None, np.where(is_present, kinds, ABSENT), counts, values)
