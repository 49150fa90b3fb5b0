"""Any Arrow column as leaves: flat values of a storable type, inside at most two lists."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.interop.tables.to_arrow import pyarrow

# Extension types whose storage says all that they do.
_SELF_EVIDENT = ("arrow.uuid", "arrow.json", "arrow.bool8")


class Level(NamedTuple):
    """One level of lists. A null list is empty."""

    offsets: Array
    is_valid: Array


class Leaf(NamedTuple):
    """`levels` go from the outside in. `notes` say what the stored values will not."""

    key: str
    values: Any
    levels: tuple[Level, ...] = ()
    notes: tuple[str, ...] = ()

    def row_of(self, position: int) -> int:
        for level in reversed(self.levels):
            position = int(np.searchsorted(level.offsets, position, "right")) - 1
        return position


def validity(array: Any) -> Array:
    is_valid: Array = array.is_valid().to_numpy(zero_copy_only=False)
    return is_valid


def leaves_of(leaf: Leaf) -> Iterator[Leaf]:
    """Struct members become "outer/inner" keys, and lists of structs parallel lists."""
    pa, array = pyarrow(), leaf.values
    kind, types = array.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):
        note = f"holds the storage of {kind}, and no record says how to read that"
        notes = () if kind.extension_name in _SELF_EVIDENT else (note,)
        yield from leaves_of(leaf._replace(values=array.storage, notes=leaf.notes + notes))
    elif types.is_dictionary(kind):
        dictionary = array.dictionary
        # Arrow cannot take from views.
        dictionary = (
            dictionary.cast(pa.large_binary()) if _is_bytes(kind.value_type) else dictionary
        )
        yield from leaves_of(leaf._replace(values=dictionary.take(array.indices)))
    elif types.is_run_end_encoded(kind):
        yield from leaves_of(leaf._replace(values=pyarrow("pyarrow.compute").run_end_decode(array)))
    elif types.is_struct(kind):
        for field, member in zip(kind, array.flatten(), strict=True):
            yield from leaves_of(leaf._replace(key=f"{leaf.key}/{field.name}", values=member))
    elif types.is_map(kind):
        pairs = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        entries = pa.ListArray.from_buffers(
            pairs, len(array), array.buffers()[:2], offset=array.offset, children=[array.values]
        )
        names, values = entries.flatten().flatten()
        for name, member in (("key", names), ("value", values)):
            yield from leaves_of(_inside(leaf._replace(key=f"{leaf.key}/{name}"), entries, member))
    elif hasattr(array, "value_lengths"):
        yield from leaves_of(_inside(leaf, array, array.flatten()))
    else:
        yield _storable(leaf)


def _inside(leaf: Leaf, lists: Any, values: Any) -> Leaf:
    if len(leaf.levels) == 2:
        raise EncodeError(
            "its lists are nested over two deep. Flatten them, and keep their shape in another "
            "column.",
            key=leaf.key,
        )
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    level = Level(offsets_of(lengths), validity(lists))
    return leaf._replace(values=values, levels=(*leaf.levels, level))


def _storable(leaf: Leaf) -> Leaf:
    """With values that are null, boolean, numbers, decimals or large binary."""
    pa, array = pyarrow(), leaf.values
    kind, types = array.type, pa.types
    if types.is_duration(kind):
        note = f"holds a duration as a count of {kind.unit}, and no record says so"
        return leaf._replace(values=array.cast(pa.int64()), notes=(*leaf.notes, note))
    if types.is_timestamp(kind):
        # Arrow holds zoned times in UTC, so dropping the zone needs no time zone database.
        text = array.cast(pa.timestamp(kind.unit)).cast(pa.string())
        compute = pyarrow("pyarrow.compute")
        array = compute.replace_substring(text, " ", "T")
        array = compute.binary_join_element_wise(array, "Z", "") if kind.tz else array
    elif types.is_date(kind) or types.is_time(kind):
        array = array.cast(pa.string())
    if _is_bytes(array.type):
        return leaf._replace(values=array.cast(pa.large_binary()))
    tests = (types.is_null, types.is_boolean, types.is_integer, types.is_floating, types.is_decimal)
    if not any(test(kind) for test in tests):
        raise EncodeError(
            f"its type, {kind}, has no stored form. Convert the column to numbers or text, or "
            "drop it.",
            key=leaf.key,
        )
    return leaf


def _is_bytes(kind: Any) -> bool:
    name = str(kind).removeprefix("large_").removeprefix("fixed_size_")
    return name.startswith(("string", "binary"))
