"""One JSON object as flat keys, and one JSON value as a feature of a known kind."""

from __future__ import annotations

import base64
import json
import math
import struct
from typing import Any

from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.encoding import packing
from tfrecord_lite.features.encoding.packing import Packed
from tfrecord_lite.features.values import BYTES, FLOAT, INT, NO_KIND
from tfrecord_lite.features.vectorised.varints import encode_varint
from tfrecord_lite.interop.tables.floats import KEEP_EXACT
from tfrecord_lite.interop.tables.json_text import Constant
from tfrecord_lite.interop.tables.to_json import BASE64, CONTEXT, KIND_TAGS, STEPS

NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}
# Not a kind of feature: numbers that go into one bytes value, unrounded.
FLOAT64 = -1
_MOST_LEVELS = 32
_TAGGED_KINDS = {tag: kind for kind, tag in KIND_TAGS.items()}
_TAGS = [{BASE64}, {STEPS}, {CONTEXT, STEPS}, *({tag} for tag in _TAGGED_KINDS)]


def flatten(record: dict[str, Any], parents: set[str]) -> dict[str, Any]:
    """Nested objects as "outer/inner" keys. The keys that held objects are added to `parents`."""
    flat: dict[str, Any] = {}

    def add(key: str, value: Any, level: int) -> None:
        if level > _MOST_LEVELS:
            raise EncodeError(f"objects are nested over {_MOST_LEVELS} deep", key=key)
        if type(value) is list and value and _holds_objects(value):
            value = _by_member(key, value)
        if not _is_object(value):
            if key in flat:
                raise EncodeError(
                    "a nested key and a key with a slash both have this name", key=key
                )
            flat[key] = value
            return
        parents.add(key)
        for name, member in value.items():
            add(f"{key}/{name}", member, level + 1)

    for key, value in record.items():
        add(key, value, 1)
    return flat


def is_tagged(value: Any) -> bool:
    """Whether the value states its own kind."""
    return type(value) is dict and BASE64 not in value


def pack_tagged(value: Any) -> Packed:
    if value is None:
        return packing.NOTHING
    [(tag, items)] = value.items() if type(value) is dict and len(value) == 1 else [(None, None)]
    if tag not in _TAGGED_KINDS or type(items) is not list:
        raise EncodeError(f'expected a tagged list such as {{"$int64": [1]}}, not {brief(value)}')
    return pack(_TAGGED_KINDS[tag], items)


def pack(kind: int, items: list[Any] | None) -> Packed:
    if items is None or kind == NO_KIND:
        return packing.NOTHING
    if kind == BYTES:
        return packing.pack_bytes(map(_bytes, items))
    if kind == INT:
        for item in items:
            if type(item) not in (int, bool):
                raise misfit(item, "an integer")
            if not -(2**63) <= item < 2**63:
                raise EncodeError(f"{brief(item)} does not fit int64. Put it in quotes, as text.")
        if len(items) == 1:
            return INT, encode_varint(int(items[0]))
        return packing.pack_ints([*map(int, items)])
    code = "f" if kind == FLOAT else "d"
    numbers = [
        item if type(item) is float and -3e38 < item < 3e38 else _float(item, code)
        for item in items
    ]
    body = struct.pack(f"<{len(numbers)}{code}", *numbers)
    return (FLOAT, body) if kind == FLOAT else packing.pack_bytes([body])


def brief(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 40 else text[:37] + "..."


def misfit(item: Any, expected: str) -> EncodeError:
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
    return EncodeError(f"expected {expected}, not {brief(item)}")


def _is_object(value: Any) -> bool:
    return type(value) is dict and value.keys() not in _TAGS


def _holds_objects(items: list[Any]) -> bool:
    """Goes by the first item that tells. Reading the values refuses any that differ from it."""
    return _is_object(next((item for item in _one_level_in(items) if item is not None), None))


def _one_level_in(items: list[Any]) -> Any:
    return (inner for item in items for inner in (item if type(item) is list else [item]))


def _by_member(key: str, items: list[Any]) -> dict[str, Any]:
    """A list of objects as one list a member, all of one length."""
    objects = [item for item in _one_level_in(items) if item is not None]
    for item in objects:
        if not _is_object(item):
            raise EncodeError(f"the list mixes objects with {brief(item)}", key=key)
    names = dict.fromkeys(name for item in objects for name in item)
    if len(names) * len(objects) > 1000 + 100 * sum(map(len, objects)):
        raise EncodeError(
            "the list's objects share too few keys to be stored side by side", key=key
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
            problem = f"{brief(item)} holds half of a surrogate pair, which has no UTF-8 form"
            raise EncodeError(problem) from None
    if type(item) is not dict or BASE64 not in item:
        raise misfit(item, "text")
    try:
        return base64.b64decode(item[BASE64], validate=True)
    except (ValueError, TypeError):
        raise EncodeError(f"{brief(item[BASE64])} is not standard, padded base64") from None


def _float(item: Any, code: str) -> float:
    if type(item) is Constant:
        return item
    if type(item) is str and item in NOT_FINITE:
        return NOT_FINITE[item]
    if type(item) not in (int, bool, float):
        raise misfit(item, "a number")
    if item in (math.inf, -math.inf):
        raise EncodeError("a number is too large even for float64. Put it in quotes, as text.")
    name, remedy = ("float32", KEEP_EXACT) if code == "f" else ("float64", "Store it as text.")
    try:
        stored: float = struct.unpack(f"<{code}", struct.pack(f"<{code}", float(item)))[0]
    except OverflowError:
        raise EncodeError(f"{brief(item)} is too large for {name}. {remedy}") from None
    if type(item) is int and stored != item:
        raise EncodeError(
            f"the key holds floats, and as {name} the integer {brief(item)} would become "
            f"{int(stored)}. {remedy}"
        )
    return stored
