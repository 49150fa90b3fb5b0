"""JSON objects to payloads, in two passes: the first settles each key's kind for the second."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.encoding import packing
from tfrecord_lite.features.values import BYTES, FLOAT, INT, NO_KIND
from tfrecord_lite.interop.tables.floats import Rounding
from tfrecord_lite.interop.tables.json_text import Constant
from tfrecord_lite.interop.tables.json_values import (
    FLOAT64,
    NOT_FINITE,
    flatten,
    is_tagged,
    misfit,
    pack,
    pack_tagged,
)
from tfrecord_lite.interop.tables.to_json import BASE64, CONTEXT, STEPS

_MOST_WAITING_FLOATS = 1 << 16


class _Key:
    """What a key's untagged values have been. Each of the places is where that was first seen."""

    def __init__(self) -> None:
        self.number_at = self.text_at = self.flat_at = self.nested_at = ""
        self.has_fraction = self.has_float_word = False

    def kind(self) -> int:
        if self.number_at:
            return FLOAT if self.has_fraction or self.has_float_word else INT
        return BYTES if self.text_at or self.has_float_word else NO_KIND

    def add(self, value: Any, place: str) -> list[Any]:
        """Returns the value's items, out of their lists."""
        items = value if type(value) is list else [value]
        types = set(map(type, items))
        if types <= {type(None)}:
            return []
        if list in types and types <= {list, type(None)}:
            self.nested_at = self.nested_at or place
            items = [item for step in items for item in step or ()]
            types = set(map(type, items))
        else:
            self.flat_at = self.flat_at or place
        for item in items if types & {list, dict, type(None)} else ():
            if type(item) in (list, type(None)) or is_tagged(item):
                raise misfit(item, f'a number, text or {{"{BASE64}": ...}}')

        if types & {int, bool, float, Constant}:
            self.number_at = self.number_at or place
            self.has_fraction |= float in types or Constant in types
        if not self.text_at and types & {str, dict}:
            texts = [item for item in items if type(item) in (str, dict)]
            if all(type(text) is str and text in NOT_FINITE for text in texts):
                self.has_float_word = True
            else:
                self.text_at = place
        if self.number_at and self.text_at:
            raise EncodeError(
                f"it holds a number at {self.number_at} and text at {self.text_at}, but a key has "
                "one kind. Quote all or none of its values, and write null for a missing one."
            )
        if self.flat_at and self.nested_at:
            raise EncodeError(
                f"it holds a list of lists at {self.nested_at} but not at {self.flat_at}. "
                "Nest it alike everywhere."
            )
        return items if float in types else []


class JsonEncoder:
    """Give every object to `learn`, call `settle`, and then ask for each one's `payload`."""

    def __init__(self, float64: frozenset[str]) -> None:
        self.parents: set[str] = set()
        self.rounding = Rounding()
        self._float64 = float64
        self._keys: dict[str, _Key] = defaultdict(_Key)
        self._kinds: dict[str, int] = {}
        self._floats: dict[str, list[float]] = defaultdict(list)
        self._waiting_floats = 0

    def learn(self, record: dict[str, Any], place: str) -> None:
        for key, value in flatten(record, self.parents).items():
            if is_tagged(value):
                continue
            try:
                numbers = self._keys[key].add(value, place)
            except EncodeError as error:
                error.key = key
                raise
            if numbers and key not in self._float64 and key not in self.rounding.examples:
                # What float32 cannot hold at all is an error in the second pass.
                self._floats[key] += [n for n in numbers if type(n) is float and abs(n) < 3.4028e38]
                self._waiting_floats += len(numbers)
        if self._waiting_floats > _MOST_WAITING_FLOATS:
            self._check_rounding()

    def settle(self) -> None:
        self._check_rounding()
        self._kinds = {key: seen.kind() for key, seen in self._keys.items()}
        for key in sorted(self._float64):
            if self._kinds.get(key) not in (INT, FLOAT):
                raise ValueError(f"float64 names {key!r}, but no such key holds numbers")
            self._kinds[key] = FLOAT64

    def payload(self, record: dict[str, Any]) -> bytes:
        context: list[bytes] = []
        lists: list[bytes] = []
        for key, value in sorted(flatten(record, self.parents).items()):
            try:
                if is_tagged(value):
                    _add_tagged(key, value, context, lists)
                else:
                    self._add_plain(key, value, context, lists)
            except EncodeError as error:
                error.key = key
                raise
        return packing.payload_of(context, lists)

    def _add_plain(self, key: str, value: Any, context: list[bytes], lists: list[bytes]) -> None:
        kind = self._kinds.get(key, NO_KIND)
        if self._keys[key].nested_at:
            if value is not None:
                lists.append(packing.steps_entry(key, [pack(kind, step) for step in value]))
        elif type(value) is list and value and value[0] is None:
            raise misfit(None, "a value")
        # A null or an empty list where other records have objects is no key of its own.
        elif kind != NO_KIND or key not in self.parents:
            items = value if value is None or type(value) is list else [value]
            context.append(_entry(key, pack(kind, items)))

    def _check_rounding(self) -> None:
        for key, values in self._floats.items():
            self.rounding.check(key, np.array(values, np.float64))
        self._floats.clear()
        self._waiting_floats = 0


def _add_tagged(key: str, value: dict[str, Any], context: list[bytes], lists: list[bytes]) -> None:
    if STEPS not in value:
        context.append(_entry(key, pack_tagged(value)))
        return
    if type(value[STEPS]) is not list:
        raise EncodeError(f'"{STEPS}" takes a list, with one feature a step')
    lists.append(packing.steps_entry(key, map(pack_tagged, value[STEPS])))
    if CONTEXT in value:
        context.append(_entry(key, pack_tagged(value[CONTEXT])))


def _entry(key: str, packed: packing.Packed) -> bytes:
    kind, body = packed
    return packing.entry_opening(key, kind, len(body)) + body
