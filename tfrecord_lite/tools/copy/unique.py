"""Keeping the first record with each value of a key."""

from __future__ import annotations

import hashlib
import marshal
from collections.abc import Iterable, Iterator

import numpy as np

from tfrecord_lite._arrays import offsets_of
from tfrecord_lite.datasets.selection import selected_rows
from tfrecord_lite.features.ragged import row_bounds
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.tools.copy.key_values import NamedKey, values_of_records

# Later versions write a list differently if it holds one object twice.
_MARSHAL_VERSION = 2


def first_of_each(blocks: Iterable[Block], name: str, *, is_whole_source: bool) -> Iterator[Block]:
    """The records whose whole list of values is new, and those that have no value."""
    key = NamedKey("unique", name, is_whole_source=is_whole_source)
    seen: set[bytes] = set()
    for block in blocks:
        table = key.read(block)
        step_sizes: list[list[int]] = [[]] * len(block)
        if (steps := table.lists.get(name)) and steps.step_counts is not None:
            bounds = row_bounds(offsets_of(steps.step_counts))
            step_sizes = [steps.counts[start:end].tolist() for start, end in bounds]
        is_kept = np.ones(len(block), bool)
        for row, values in enumerate(values_of_records(table)):
            if values:
                data = marshal.dumps((values, step_sizes[row]), _MARSHAL_VERSION)
                digest = hashlib.sha256(data).digest()[:16]
                is_kept[row] = digest not in seen
                seen.add(digest)
        if is_kept.any():
            yield selected_rows(block, is_kept)
    key.refuse_if_missing()
