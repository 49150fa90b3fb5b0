"""Features as they are stored, before any spec is applied."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array

# BYTES, FLOAT and INT equal their field numbers in the Feature message.
NO_KIND, BYTES, FLOAT, INT, ABSENT = range(5)
KIND_NAMES = {NO_KIND: "no kind", BYTES: "bytes", FLOAT: "float", INT: "int64"}
# float64 is never stored, so an empty float64 column stands for one without a kind.
KIND_DTYPES: dict[int, Any] = {NO_KIND: np.float64, BYTES: object, FLOAT: np.float32, INT: np.int64}


class BytesList(list[bytes]):
    """A feature that holds bytes. Unlike a plain list, it keeps that kind when it is empty.

    Example:
        tfr.encode({"names": tfr.BytesList()})  # an empty bytes list
    """

    __slots__ = ()


class FeatureList(list[Any]):
    """A SequenceExample's feature list: a list with one feature per step.

    Example:
        tfr.encode({"clicks": tfr.FeatureList([[1, 2], [3]])})  # two steps
    """

    __slots__ = ()


# One feature: an int64 or float32 array, bytes, or None if it has no kind.
Stored: TypeAlias = Array | BytesList | None


def kind_of(stored: Stored) -> int:
    if stored is None:
        return NO_KIND
    if isinstance(stored, list):
        return BYTES
    return INT if stored.dtype.kind == "i" else FLOAT


def object_array(items: Collection[Any]) -> Array:
    """A 1-D array of the items themselves, where `np.array` would unpack them."""
    return np.fromiter(items, object, len(items))
