"""Building Arrow arrays, and the blocks of records that become batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_lite._arrays import Array
from tfrecord_lite.framing.blocks import Block

# pyarrow's classes are generic only in its stubs.
ArrowArray: TypeAlias = "pa.Array[Any]"

# This keeps a batch well within the 32-bit offsets of Arrow's lists and strings.
_MAX_BATCH_BYTES = 32 << 20


def list_array(values: ArrowArray, offsets: Array, is_valid: Array | None = None) -> ArrowArray:
    mask = None if is_valid is None or is_valid.all() else pa.array(~is_valid)
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values, mask=mask)


def insert_nulls(values: ArrowArray, is_valid: Array) -> ArrowArray:
    """An array with `values` in the valid rows, and null in the others."""
    if is_valid.all():
        return values
    return values.take(pa.array(np.cumsum(is_valid) - 1, mask=~is_valid))


def list_lengths(lists: ArrowArray) -> Array:
    """The length of each list, and 0 for a null."""
    return to_numpy(pc.call_function("list_value_length", [lists]).fill_null(0))


def validity(array: ArrowArray) -> Array:
    return to_numpy(array.is_valid())


def to_numpy(array: ArrowArray) -> Array:
    values: Array = array.to_numpy(zero_copy_only=False)
    return values


def rebatch(blocks: Iterable[Block], rows: int) -> Iterator[Block]:
    """Blocks of `rows` records: fewer if they are large, at the end, and before an error."""
    pending: list[Block] = []
    count = size = 0
    try:
        for block in blocks:
            while len(block):
                part, block = block[: rows - count], block[rows - count :]
                if pending and size + part.payloads.nbytes > _MAX_BATCH_BYTES:
                    yield Block.join(pending)
                    pending, count, size = [], 0, 0
                pending.append(part)
                count, size = count + len(part), size + part.payloads.nbytes
                if count == rows:
                    yield Block.join(pending)
                    pending, count, size = [], 0, 0
    except Exception:
        if pending:
            yield Block.join(pending)
        raise
    if pending:
        yield Block.join(pending)
