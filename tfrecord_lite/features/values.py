"""Features as they are stored, before any spec is applied."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._wording import and_more, shortened

# BYTES, FLOAT and INT equal their field numbers in the Feature message.
NO_KIND, BYTES, FLOAT, INT, ABSENT = range(5)
KIND_NAMES = {NO_KIND: "no kind", BYTES: "bytes", FLOAT: "float", INT: "int64"}
# float64 is never stored, so an empty float64 column stands for one without a kind.
KIND_DTYPES: dict[int, Any] = {NO_KIND: np.float64, BYTES: object, FLOAT: np.float32, INT: np.int64}


class BytesList(list[bytes]):
    """A feature that holds bytes. Unlike a plain list, it keeps that kind when it is empty.

    Only its first values are printed: `list(value)` shows all of them.

    Example:
        tfr.encode({"names": tfr.BytesList()})  # an empty bytes list
    """

    __slots__ = ()

    def __repr__(self) -> str:
        return _first_items(self, 10)


class FeatureList(list[Any]):
    """A SequenceExample's feature list: a list with one feature per step.

    Example:
        tfr.encode({"clicks": tfr.FeatureList([[1, 2], [3]])})  # two steps
    """

    __slots__ = ()

    def __repr__(self) -> str:
        return _first_items(self, 5)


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


def short_repr(value: Any) -> str:
    """A `repr` for a notebook, in which long bytes, text, lists and arrays are cut."""
    if isinstance(value, bytes | str):
        size = f"{len(value):,} {'bytes' if isinstance(value, bytes) else 'characters'}"
        return f"{shortened(value)} ({size})" if len(value) > 100 else repr(value)
    if type(value) in (list, tuple):
        return _first_items(value, 10)
    with np.printoptions(threshold=20, edgeitems=3, formatter={"object": _item_repr}):
        return repr(value)


def _item_repr(item: Any) -> str:
    is_large_array = isinstance(item, np.ndarray) and item.size > 20
    return f"<{item.dtype} array {list(item.shape)}>" if is_large_array else short_repr(item)


def _first_items(items: Sequence[Any], limit: int) -> str:
    return f"[{', '.join(map(short_repr, items[:limit]))}{and_more(len(items) - limit)}]"
