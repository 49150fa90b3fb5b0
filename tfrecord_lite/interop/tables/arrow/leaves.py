"""Any Arrow column as leaves: flat arrays of numbers, text or bytes, with the lists around them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.encoding.nulls import NULL_IN_LIST
from tfrecord_lite.features.encoding.packing import stored_numbers
from tfrecord_lite.features.numbers import first_out_of_range, large_floats_changed
from tfrecord_lite.features.ragged import row_bounds
from tfrecord_lite.interop.tables.arrow.arrays import (
    ArrowArray,
    insert_nulls,
    list_lengths,
    to_numpy,
    validity,
)
from tfrecord_lite.interop.tables.pack import float64_advice

_LISTS = (
    pa.ListArray,
    pa.LargeListArray,
    pa.FixedSizeListArray,
    pa.ListViewArray,
    pa.LargeListViewArray,
)
# Extension types that lose no meaning when only their storage is kept.
_PLAIN_EXTENSIONS = ("arrow.uuid", "arrow.json", "arrow.bool8", "arrow.fixed_shape_tensor")
# A decimal with more significant digits than the 15 that float64 always keeps.
_OVER_15_DIGITS = r"^-?[0.]*[1-9](\.?\d){14,}\.?[1-9]"


class Level(NamedTuple):
    """One level of lists. A null list has no items."""

    offsets: Array
    is_valid: Array


class Leaf(NamedTuple):
    """The values of one key in a batch.

    Attributes:
        first_row: The number that messages give the batch's first row.
        levels: The lists around the values, outermost first.
        notes: What the values mean, where the records will not say it.
    """

    key: str
    values: ArrowArray
    first_row: int
    levels: tuple[Level, ...] = ()
    notes: tuple[str, ...] = ()

    def refuse(self, is_bad: Array, problem: str) -> None:
        """Raise for the first value that `is_bad` marks. It replaces `{}` in `problem`."""
        if not is_bad.any():
            return
        row = index = int(is_bad.argmax())
        for level in reversed(self.levels):
            row = int(np.searchsorted(level.offsets, row, "right")) - 1
        problem = problem.format(self.values[index].as_py())
        raise EncodeError(f"row {self.first_row + row}: {problem}", key=self.key)

    def as_lists(self) -> Leaf:
        """With each single value as a list of one, so that only whole lists can be null."""
        if self.levels:
            self.refuse(~validity(self.values), NULL_IN_LIST)
            return self
        is_valid = validity(self.values)
        values = self.values.drop_null() if self.values.null_count else self.values
        return self._replace(values=values, levels=(Level(offsets_of(is_valid), is_valid),))


def leaves_of(leaf: Leaf) -> Iterator[Leaf]:
    """Struct members become "outer/inner" keys, and a list of structs becomes parallel lists."""
    array = leaf.values
    arrow_type = array.type
    if isinstance(array, pa.ExtensionArray):
        # A tensor is stored flat in any record, so only another order of its axes is news.
        order = getattr(arrow_type, "permutation", None) or []
        if arrow_type.extension_name not in _PLAIN_EXTENSIONS or order != sorted(order):
            note = f"the underlying values of {arrow_type}"
            leaf = leaf._replace(notes=(*leaf.notes, note))
        yield from leaves_of(leaf._replace(values=array.storage))
    elif isinstance(array, pa.DictionaryArray):
        # Arrow has no `take` for string views.
        dictionary = _as_large(array.dictionary)
        yield from leaves_of(leaf._replace(values=dictionary.take(array.indices)))
    elif isinstance(array, pa.RunEndEncodedArray):
        yield from leaves_of(leaf._replace(values=pc.call_function("run_end_decode", [array])))
    elif isinstance(array, pa.StructArray):
        for field, member in zip(arrow_type, array.flatten(), strict=True):
            yield from leaves_of(leaf._replace(key=f"{leaf.key}/{field.name}", values=member))
    elif isinstance(array, pa.MapArray):
        pairs = pa.list_(pa.struct([arrow_type.key_field, arrow_type.item_field]))
        entries: Any = pa.ListArray.from_buffers(
            pairs, len(array), array.buffers()[:2], offset=array.offset, children=[array.values]
        )
        for name, member in zip(("key", "value"), entries.flatten().flatten(), strict=True):
            yield from leaves_of(_inside(leaf._replace(key=f"{leaf.key}/{name}"), entries, member))
    elif isinstance(array, _LISTS):
        yield from leaves_of(_inside(leaf, array, array.flatten()))
    else:
        yield _storable(leaf)


def is_text_or_bytes(array: ArrowArray) -> bool:
    """Whether the values of a leaf are text or bytes."""
    return array.type in (pa.large_string(), pa.large_binary())


def numbers_in(array: ArrowArray) -> Array:
    """Numbers without nulls in NumPy. Integers past 64 bits are Python objects."""
    if not pa.types.is_decimal(array.type):
        return to_numpy(array)
    if array.type.scale > 0:
        # Through text, since Arrow's direct cast may miss the nearest float.
        return to_numpy(array.cast(pa.string()).cast(pa.float64()))
    try:
        return to_numpy(array.cast(pa.int64()))
    except pa.ArrowInvalid:
        return np.array([int(value.as_py()) for value in array], object)


def stored_values(leaf: Leaf) -> Array:
    """The values of a leaf that has no nulls, as int64, float32 or bytes."""
    if is_text_or_bytes(leaf.values):
        return to_numpy(leaf.values.cast(pa.large_binary()))
    numbers = numbers_in(leaf.values)
    try:
        return stored_numbers(numbers)
    except EncodeError:
        # The general message advises a spec. Here, the advice is about the table.
        if numbers.dtype.kind == "f":
            too_large = numbers == first_out_of_range(numbers, np.dtype(np.float32))
            leaf.refuse(too_large, "{} is too large for float32. " + float64_advice())
            leaf.refuse(
                large_floats_changed(numbers),
                f"float32 would change {{}}. {float64_advice()} Or cast the column to integers, "
                "or to float32 to round it.",
            )
        integers = numbers.astype(object)
        too_large = (integers >= 2**63) | (integers < -(2**63))
        leaf.refuse(too_large, "{} does not fit int64. Cast the column to text.")
        raise


def as_float64_bytes(leaf: Leaf) -> Leaf:
    """With each single number, or innermost list, as the bytes that `Raw("float64")` reads."""
    leaf = leaf.as_lists()
    numbers = np.empty(0) if pa.types.is_null(leaf.values.type) else numbers_in(leaf.values)
    if numbers.dtype.kind == "f":
        is_inexact = _is_long_decimal(leaf.values)
    else:
        is_inexact = numbers.astype(np.float64).astype(object) != numbers.astype(object)
    leaf.refuse(is_inexact, "{} has more digits than float64. Cast the column to text.")
    raw = numbers.astype("<f8").tobytes()
    offsets, is_valid = leaf.levels[-1]
    rows = pa.array([raw[start:end] for start, end in row_bounds(offsets * 8)], pa.large_binary())
    values = insert_nulls(rows.filter(pa.array(is_valid)), is_valid)
    return leaf._replace(values=values, levels=leaf.levels[:-1])


def _is_long_decimal(array: ArrowArray) -> Array:
    if not pa.types.is_decimal(array.type):
        return np.zeros(len(array), bool)
    text = array.cast(pa.string())
    return to_numpy(pc.match_substring_regex(text, _OVER_15_DIGITS))


def _inside(leaf: Leaf, lists: ArrowArray, values: ArrowArray) -> Leaf:
    level = Level(offsets_of(list_lengths(lists)), validity(lists))
    return leaf._replace(values=values, levels=(*leaf.levels, level))


def _storable(leaf: Leaf) -> Leaf:
    """With values of a null, boolean, number, decimal, large string or large binary type."""
    array = leaf.values
    arrow_type, types = array.type, pa.types
    if types.is_duration(arrow_type):
        note = f"durations as a count of {arrow_type.unit}"
        return leaf._replace(values=array.cast(pa.int64()), notes=(*leaf.notes, note))
    if types.is_timestamp(arrow_type):
        # Arrow holds zoned times in UTC, so dropping the zone needs no time zone database.
        text = array.cast(pa.timestamp(arrow_type.unit)).cast(pa.string())
        array = pc.replace_substring(text, " ", "T")
        if arrow_type.tz:
            array = pc.call_function("binary_join_element_wise", [array, "Z", ""])
    elif types.is_date(arrow_type) or types.is_time(arrow_type):
        array = array.cast(pa.string())
    array = _as_large(array)
    tests = (types.is_null, types.is_boolean, types.is_integer, types.is_floating, types.is_decimal)
    if not is_text_or_bytes(array) and not any(test(arrow_type) for test in tests):
        raise EncodeError(
            f"its type, {arrow_type}, cannot be stored. Convert the column to numbers or text, or "
            "drop it.",
            key=leaf.key,
        )
    return leaf._replace(values=array)


def _as_large(array: ArrowArray) -> ArrowArray:
    """Any layout of text as large string, and any layout of bytes as large binary."""
    name = str(array.type).removeprefix("large_").removeprefix("fixed_size_")
    if name.startswith("string"):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if name.startswith("binary") else array
