"""JSON values: the tags of the format, nested objects as flat keys, and values as features."""

from __future__ import annotations

import base64
import math
import struct
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrecord_lite._wording import shortened
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.encoding.packing import (
    KINDLESS,
    Packed,
    pack_bytes,
    pack_floats,
    pack_inferred,
    pack_integers,
)
from tfrecord_lite.features.numbers import MAX_EXACT_FLOAT32, float_holds, refuse_large_floats
from tfrecord_lite.features.values import BYTES, FLOAT, INT, NO_KIND
from tfrecord_lite.interop.tables.pack import float64_advice

KIND_TAGS = {INT: "$int64", FLOAT: "$float", BYTES: "$bytes"}
BASE64, STEPS, CONTEXT = "$base64", "$steps", "$context"
NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
NOT_FINITE_WORDS = {repr(number): word for word, number in NOT_FINITE.items()}
# Values of these types are packed as `write` packs them.
PLAIN_TYPES: dict[int, type] = {INT: int, FLOAT: float, BYTES: str}

_MAX_DEPTH = 32
_CONTAINERS = frozenset({dict, list})
_SCALARS = frozenset({int, float, str})
_TAGGED_KINDS = {tag: kind for kind, tag in KIND_TAGS.items()}
_TAGS = [{BASE64}, {STEPS}, {CONTEXT, STEPS}, *({tag} for tag in _TAGGED_KINDS)]


class BareConstant(float):
    """An unquoted NaN or Infinity, as opposed to a number so large that it parses as infinity."""


def flatten(record: dict[str, Any], object_keys: set[str]) -> dict[str, Any]:
    """Nested objects as "outer/inner" keys. Keys that hold objects go into `object_keys`."""
    if _CONTAINERS.isdisjoint(map(type, record.values())):
        return record
    flat: dict[str, Any] = {}

    def add(key: str, value: Any, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise EncodeError(f"objects are nested over {_MAX_DEPTH} deep", key=key)
        if type(value) is list and value and _holds_objects(value):
            value = _by_member(key, value)
        if not _is_object(value):
            if key in flat:
                raise EncodeError(
                    "a nested key and a key with a slash both have this name", key=key
                )
            flat[key] = value
            return
        object_keys.add(key)
        for name, member in value.items():
            add(f"{key}/{name}", member, depth + 1)

    for key, value in record.items():
        if type(value) in _CONTAINERS or key in flat:
            add(key, value, 1)
        else:
            flat[key] = value
    return flat


def looks_like_table(record: dict[str, Any]) -> bool:
    """Whether an object looks like a table: {"data": [{}, {}]}, or {"a": {"0": 1, "1": 2}}."""
    members = [*record.values()]
    if any(type(each) is list and len(each) > 1 and _is_object(each[0]) for each in members):
        return True
    return bool(members) and all(
        _is_object(each) and each.keys() == members[0].keys() and (len(members) > 1 or "0" in each)
        for each in members
    )


def is_tagged(value: Any) -> bool:
    """Whether a flattened value states its own kind."""
    return type(value) is dict and BASE64 not in value


def pack_tagged(value: Any) -> Packed:
    return KINDLESS if value is None else pack_as(*_untag(value))


def pack_as(kind: int, items: list[Any] | None) -> Packed:
    """A JSON list as a feature of `kind`. The packer's range errors get advice that suits JSON."""
    if items is None or kind == NO_KIND:
        return KINDLESS
    # A sum that is not finite may hide a number that was too large to parse.
    if set(map(type, items)) == {PLAIN_TYPES[kind]} and (
        kind != FLOAT or math.isfinite(sum(items))
    ):
        try:
            return pack_inferred(items)
        except EncodeError:
            pass  # The code below words the error.
    if kind == BYTES:
        return pack_bytes(map(_bytes, items))
    if kind == INT:
        for item in items:
            if type(item) not in (int, bool):
                raise wrong_type(item, "an integer")
        try:
            return pack_integers([*map(int, items)])
        except EncodeError:
            largest = shortened(max(items, key=abs))
            raise EncodeError(f"{largest} does not fit int64. Put it in quotes, as text.") from None

    floats = _floats(items)
    try:
        packed = pack_floats(floats)
    except EncodeError:
        largest = shortened(max(filter(math.isfinite, floats), key=abs))
        raise EncodeError(f"{largest} is too large for float32. {float64_advice()}") from None
    _check_integers(items, 32)
    if any(abs(each) > MAX_EXACT_FLOAT32 for each in floats):
        refuse_large_floats(np.array(floats), float64_advice())
    return packed


def float64_bytes(items: list[Any]) -> bytes:
    """A JSON list of numbers as the bytes that `Raw("float64")` reads."""
    raw = struct.pack(f"<{len(items)}d", *_floats(items))
    _check_integers(items, 64)
    return raw


def python_value(value: Any, *, is_number: bool) -> Any:
    """A flattened value without its tags, for a schema to encode."""
    if type(value) is list:
        return [python_value(item, is_number=is_number) for item in value]
    if type(value) is dict:
        if BASE64 in value:
            return _bytes(value)
        if CONTEXT in value:
            raise EncodeError("it is both a feature and a feature list. Pack it without a schema.")
        items = value[STEPS] if STEPS in value else _untag(value)[1]
        return python_value(items, is_number=is_number)
    if type(value) is float or (is_number and type(value) is str and value in NOT_FINITE):
        return _float(value)
    return value


def wrong_type(item: Any, expected: str) -> EncodeError:
    if item is None:
        return EncodeError(
            "a list holds null, or some of its objects lack this key, and a stored list cannot "
            "have gaps. Fill or drop them."
        )
    if type(item) is list:
        return EncodeError(
            "lists are nested unevenly, or over two deep. Flatten them, and keep their shape "
            "under another key."
        )
    return EncodeError(f"expected {expected}, not {shortened(item)}")


def _untag(value: Any) -> tuple[int, list[Any]]:
    if type(value) is dict and len(value) == 1:
        [(tag, items)] = value.items()
        if tag in _TAGGED_KINDS and type(items) is list:
            return _TAGGED_KINDS[tag], items
    raise EncodeError(f'expected a tagged list such as {{"$int64": [1]}}, not {shortened(value)}')


def _is_object(value: Any) -> bool:
    return type(value) is dict and value.keys() not in _TAGS


def _holds_objects(items: list[Any]) -> bool:
    """The first item that is not null decides. Items that differ from it are refused later."""
    if type(items[0]) in _SCALARS:
        return False
    return _is_object(next((item for item in _flatten_once(items) if item is not None), None))


def _flatten_once(items: list[Any]) -> Iterator[Any]:
    return (inner for item in items for inner in (item if type(item) is list else [item]))


def _by_member(key: str, items: list[Any]) -> dict[str, Any]:
    """A list of objects as parallel lists, one per member."""
    objects = [item for item in _flatten_once(items) if item is not None]
    for item in objects:
        if not _is_object(item):
            raise EncodeError(f"the list mixes objects with {shortened(item)}", key=key)
    names = dict.fromkeys(name for item in objects for name in item)
    if len(names) * len(objects) > 1000 + 100 * sum(map(len, objects)):
        raise EncodeError(
            "the list's objects share too few keys to be stored as parallel lists", key=key
        )

    def member(item: Any, name: str) -> Any:
        if type(item) is list:
            return [member(inner, name) for inner in item]
        return None if item is None else item.get(name)

    return {name: member(items, name) for name in names}


def _bytes(item: Any) -> bytes:
    if type(item) is str:
        try:
            return item.encode()
        except UnicodeError:
            problem = f"{shortened(item)} holds half of a surrogate pair, which has no UTF-8 form"
            raise EncodeError(problem) from None
    if type(item) is not dict or BASE64 not in item:
        raise wrong_type(item, "text")
    try:
        return base64.b64decode(item[BASE64], validate=True)
    except (ValueError, TypeError):
        raise EncodeError(f"{shortened(item[BASE64])} is not standard, padded base64") from None


def _floats(items: list[Any]) -> list[float]:
    return [
        item if type(item) is float and abs(item) < math.inf else _float(item) for item in items
    ]


def _float(item: Any) -> float:
    if type(item) is BareConstant:
        return item
    if type(item) is str and item in NOT_FINITE:
        return NOT_FINITE[item]
    if type(item) not in (int, bool, float):
        raise wrong_type(item, "a number")
    if abs(item) > sys.float_info.max:
        raise EncodeError("a number is too large even for float64. Put it in quotes, as text.")
    return float(item)


def _check_integers(items: list[Any], bits: int) -> None:
    """Refuse an integer that would change as a float of so many `bits`."""
    if int not in map(type, items):
        return
    for item in items:
        if type(item) is int and not float_holds(item, bits):
            advice = float64_advice() if bits == 32 else "Store it as text."
            raise EncodeError(
                f"the key holds floats, and as float{bits} the integer {shortened(item)} would "
                f"become {int(np.array(float(item), f'float{bits}'))}. {advice}"
            )
