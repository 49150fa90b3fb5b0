"""Dicts, messages and columns to payloads. Equal values give equal bytes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features import advice
from tfrecord_lite.features.encoding import packing
from tfrecord_lite.features.encoding.inference import pack_inferred
from tfrecord_lite.features.encoding.packing import NOTHING, Packed
from tfrecord_lite.features.messages import parse_example, stored_steps, stored_value
from tfrecord_lite.features.ragged import Ragged
from tfrecord_lite.features.schema import Arity, Field, compile_schema
from tfrecord_lite.features.values import FLOAT, INT, KIND_NAMES, NO_KIND, FeatureList

# Specs under which a value of that very type is stored just as it would be without a schema.
_PLAIN_TYPES = {"int": int, "float": float, "bytes": bytes, "str": str}
_EXAMPLE_NAMES = {
    f"{package}.{name}"
    for package in ("tfrecord_lite", "tensorflow")
    for name in ("Example", "SequenceExample")
}


def encode(values: Mapping[str, Any], schema: Mapping[str, Any] | None = None) -> bytes:
    """A dict as the payload of an Example, or of a SequenceExample if it holds feature lists."""
    return Encoder(schema).payload(values)


class Encoder:
    """Encodes the records of one dataset. A refused record leaves it as it was."""

    def __init__(self, schema: Mapping[str, Any] | None) -> None:
        if schema is not None and not isinstance(schema, Mapping):
            raise TypeError(f"a schema for writing is a dict from key to spec, not {schema!r}")
        fields = [] if schema is None else compile_schema(schema)
        self.fields = None if schema is None else {field.name: field for field in fields}
        self.dimension_keys = {key for field in fields for key in field.element.dimension_keys}
        self._plain = {field.name: _PLAIN_TYPES.get(field.asked) for field in fields}
        # Without a schema: the kind that each key has had so far.
        self.kinds: dict[str, int] = {}

    def payload(self, record: Any) -> bytes:
        if isinstance(record, Mapping):
            return self._from_values(record)
        if isinstance(record, bytes | bytearray | memoryview):
            return bytes(record)
        if isinstance(record, Message):
            return _from_message(record)
        raise TypeError(
            f"a record is a dict, a protobuf message or bytes, not {type(record).__name__}"
        )

    def _from_values(self, values: Mapping[str, Any]) -> bytes:
        context: dict[str, Packed] = {}
        lists: dict[str, list[Packed]] = {}
        if self.fields is not None:
            self._pack_typed(values, self.fields, context, lists)
            return _assemble(context, lists)

        new_kinds: dict[str, int] = {}
        known = self.kinds.get
        for key, value in values.items():
            try:
                if type(value) is FeatureList:
                    lists[key] = [*map(pack_inferred, value)]
                    for kind, _ in lists[key]:
                        self.check_kind(key, kind, new_kinds)
                else:
                    packed = context[key] = pack_inferred(value)
                    if known(key) != packed[0]:
                        self.check_kind(key, packed[0], new_kinds)
            except EncodeError as error:
                error.key = key
                raise
        payload = _assemble(context, lists)
        self.kinds.update(new_kinds)
        return payload

    def pack_feature(self, field: Field | None, value: Any, sizes: dict[str, int]) -> Packed | None:
        """A value without steps, packed; None if its key is to be left out."""
        if field is None or type(value) is self._plain[field.name]:
            return pack_inferred(value)
        if not _is_missing(value):
            return packing.pack(field.store(value, sizes))
        if field.is_required and field.name not in self.dimension_keys:
            raise EncodeError(_missing(field))
        return None

    def check_kind(self, key: str, kind: int, new_kinds: dict[str, int]) -> None:
        earlier = self.kinds.get(key) or (kind and new_kinds.setdefault(key, kind))
        if kind not in (NO_KIND, earlier):
            remedy = "float" if {kind, earlier} == {FLOAT, INT} else "one spec"
            raise EncodeError(
                f"this value is {KIND_NAMES[kind]}, but an earlier one was {KIND_NAMES[earlier]}, "
                f"and no schema could read both. Give a schema with {remedy} for this key.",
                key=key,
            )

    def check_names(self, names: Any) -> None:
        """A key that the schema leaves out would be lost."""
        fields = self.fields
        if fields is not None and not names <= fields.keys():
            for name in names - fields.keys() - self.dimension_keys:
                near = advice.near_match(str(name), fields)
                hint = f"Did you mean {near!r}?" if near else "Add it, or drop it from the record."
                raise EncodeError(f"the schema has no such key. {hint}", key=name)

    def _pack_typed(
        self,
        values: Mapping[str, Any],
        fields: dict[str, Field],
        context: dict[str, Packed],
        lists: dict[str, list[Packed]],
    ) -> None:
        self.check_names(values.keys())
        sizes: dict[str, int] = {}
        for name, field in fields.items():
            value = values.get(name)
            try:
                if not field.has_steps:
                    if packed := self.pack_feature(field, value, sizes):
                        context[name] = packed
                elif value is not None:
                    lists[field.key] = _pack_steps(field, value, sizes)
            except EncodeError as error:
                error.key = name
                raise
        for key in self.dimension_keys:
            given = values.get(key)
            if not _is_missing(given):
                packed = context.setdefault(key, pack_inferred(given))
                if key in sizes and packed != pack_inferred(sizes[key]):
                    raise EncodeError(
                        f"it is {given}, but the array makes it {sizes[key]}", key=key
                    )
            elif key in sizes:
                context[key] = pack_inferred(sizes[key])
            elif key in fields and fields[key].is_required:
                raise EncodeError(_missing(fields[key]), key=key)


def _is_missing(value: Any) -> bool:
    return value is None or (hasattr(value, "mask") and value is np.ma.masked)


def _missing(field: Field) -> str:
    optional = (
        f"VarLen({field.element_source})" if field.shape else f"{field.element_source} | None"
    )
    return f"it has no value, but the schema asks for {field.asked}. Use {optional} to allow that."


def _pack_steps(field: Field, steps: Any, sizes: dict[str, int]) -> list[Packed]:
    if not isinstance(steps, list | tuple | np.ndarray | Ragged) or getattr(steps, "ndim", 1) == 0:
        raise EncodeError(f"{field.asked} takes one value a step, not {type(steps).__name__}")
    packed = []
    for number, step in enumerate(steps):
        try:
            if not _is_missing(step):
                packed.append(packing.pack(field.store(step, sizes)))
            elif field.arity is Arity.ONE and field.default is None:
                raise EncodeError(_missing(field))
            else:
                packed.append(NOTHING)
        except EncodeError as error:
            raise EncodeError(f"step {number}: {error}") from None
    return packed


def _assemble(context: dict[str, Packed], lists: dict[str, list[Packed]]) -> bytes:
    parts: list[bytes] = []
    entry_opening = packing.entry_opening
    try:
        for key, (kind, body) in sorted(context.items()):
            parts += (entry_opening(key, kind, len(body)), body)
        steps = [packing.steps_entry(key, lists[key]) for key in sorted(lists)]
    except (TypeError, AttributeError):
        key = next(key for key in [*context, *lists] if not isinstance(key, str))
        raise EncodeError(f"a key must be text, not {type(key).__name__}", key=key) from None
    return packing.payload_of(parts, steps)


def _from_message(message: Message) -> bytes:
    """Examples get our own order of entries, since protobuf's differs between its backends."""
    payload = message.SerializeToString(deterministic=True)
    if message.DESCRIPTOR.full_name not in _EXAMPLE_NAMES or len(UnknownFieldSet(message)):
        return payload
    example = parse_example(payload)
    context, lists = example.context.feature, example.feature_lists.feature_list
    return _assemble(
        {key: packing.pack(stored_value(context[key])) for key in context},
        {key: [*map(packing.pack, stored_steps(lists[key]))] for key in lists},
    )
