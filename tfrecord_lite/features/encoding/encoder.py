"""Dicts and protobuf messages to payloads, one record at a time."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import Any, get_args

import numpy as np
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features import advice
from tfrecord_lite.features.encoding.assembly import assemble
from tfrecord_lite.features.encoding.nulls import as_array, is_null, library_of
from tfrecord_lite.features.encoding.packing import (
    KINDLESS,
    Packed,
    pack_floats,
    pack_inferred,
    pack_stored,
)
from tfrecord_lite.features.ragged import Ragged
from tfrecord_lite.features.reference_decoder import stored_features
from tfrecord_lite.features.schema import Arity, Field, Image, compile_schema
from tfrecord_lite.features.specs import ImageFormat, format_name
from tfrecord_lite.features.values import FLOAT, INT, KIND_NAMES, NO_KIND, FeatureList

# Under these specs, a value of exactly that type needs no conversion.
_PLAIN_TYPES = {"int": int, "float": float, "bytes": bytes, "str": str}
_COMMON_TYPES = frozenset({np.ndarray, list, int, float, str, bytes})
_EXAMPLE_NAMES = {
    f"{package}.{name}"
    for package in ("tfrecord_lite", "tensorflow")
    for name in ("Example", "SequenceExample")
}


def encode(values: Mapping[str, Any], schema: Mapping[str, Any] | None = None) -> bytes:
    """Serialise a dict as an Example, or as a SequenceExample if it has feature lists.

    Equal values give equal bytes, whatever the order of the keys.

    Args:
        values: A value for each key: a number, text, bytes, a list or array of those, a
            `FeatureList`, or `None`.
        schema: A dict from key to spec. Without one, each value's type decides how it is stored.

    Returns:
        The record's payload.

    Raises:
        EncodeError: A value cannot be stored without changing it, or does not fit the schema.

    Example:
        payload = tfr.encode({"label": 3, "name": "cat"})
    """
    return Encoder(schema).payload(values)


class Encoder:
    """Encodes the records of one dataset. A record that is refused does not change its state."""

    def __init__(self, schema: Mapping[str, Any] | None) -> None:
        if schema is not None and not isinstance(schema, Mapping):
            raise TypeError(f"a schema for writing is a dict from key to spec, not {schema!r}")
        fields = [] if schema is None else compile_schema(schema)
        self.fields = None if schema is None else {field.name: field for field in fields}
        self.dimension_keys = {key for field in fields for key in field.element.dimension_keys}
        self._plain_types = {field.name: _PLAIN_TYPES.get(field.asked) for field in fields}
        # For each image under "x/encoded": the key "x/format", and the format of its spec.
        self.format_keys = {
            field.name: (field.name.removesuffix("encoded") + "format", field.element.spec.format)
            for field in fields
            if isinstance(field.element, Image) and field.name.endswith("encoded")
        }
        # Without a schema: the kind that each key has had so far.
        self.kinds: dict[str, int] = {}

    def payload(self, record: Any) -> bytes:
        if type(record) is dict or isinstance(record, Mapping):
            if self.fields is None:
                return self._without_schema(record)
            return self._with_schema(record, self.fields)
        if isinstance(record, bytes | bytearray | memoryview):
            return bytes(record)
        if isinstance(record, Message):
            return _from_message(record)
        raise TypeError(
            f"a record is a dict, a protobuf message or bytes, not {type(record).__name__}"
        )

    def _without_schema(self, values: Mapping[str, Any]) -> bytes:
        context: dict[str, Packed] = {}
        lists: dict[str, list[Packed]] = {}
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
        payload = assemble(context, lists)
        if new_kinds:
            self.kinds.update(new_kinds)
        return payload

    def pack_feature(self, field: Field | None, value: Any, sizes: dict[str, int]) -> Packed | None:
        """Pack a value that has no steps. None means that its key is left out."""
        if field is None:
            return pack_inferred(value)
        has_nuls = type(value) is str and "\0" in value
        if type(value) is self._plain_types[field.name] and not has_nuls:
            # A float spec asks for rounding, however large the value.
            return pack_floats((value,)) if type(value) is float else pack_inferred(value)
        if not is_null(value):
            return _pack_typed(field, value, sizes)
        if field.is_required and field.name not in self.dimension_keys:
            raise EncodeError(_value_required(field))
        return None

    def check_kind(self, key: str, kind: int, new_kinds: dict[str, int]) -> None:
        """Refuse a second kind for a key. A key's first kind is added to `new_kinds`."""
        earlier = self.kinds.get(key) or (kind and new_kinds.setdefault(key, kind))
        if kind not in (NO_KIND, earlier):
            remedy = "float" if {kind, earlier} == {FLOAT, INT} else "one spec"
            raise EncodeError(
                f"this value is {KIND_NAMES[kind]}, but an earlier one was {KIND_NAMES[earlier]}, "
                f"and no schema could read both. Give a schema with {remedy} for this key.",
                key=key,
            )

    def check_names(self, names: Set[str]) -> None:
        """Refuse keys that the schema lacks, since their values would be lost."""
        fields = self.fields
        if fields is not None and not names <= fields.keys():
            for name in names - fields.keys() - self.dimension_keys:
                near = advice.near_match(str(name), fields)
                hint = f"Did you mean {near!r}?" if near else "Add it, or drop it from the record."
                raise EncodeError(f"the schema has no such key. {hint}", key=name)

    def _with_schema(self, values: Mapping[str, Any], fields: dict[str, Field]) -> bytes:
        self.check_names(values.keys())
        context: dict[str, Packed] = {}
        lists: dict[str, list[Packed]] = {}
        sizes: dict[str, int] = {}
        for name, field in fields.items():
            value = values.get(name)
            try:
                if not field.has_steps:
                    if packed := self.pack_feature(field, value, sizes):
                        context[name] = packed
                elif not is_null(value):
                    lists[field.key] = _pack_steps(field, value, sizes)
            except EncodeError as error:
                error.key = name
                raise
        for name, (format_key, format) in self.format_keys.items():
            _check_format(name, values.get(name), values.get(format_key), format)
        # Fill in the keys that `Raw` shapes name, or check the values given for them.
        for key in self.dimension_keys:
            given = values.get(key)
            if not is_null(given):
                packed = context.setdefault(key, pack_inferred(given))
                if key in sizes and packed != pack_inferred(sizes[key]):
                    raise EncodeError(
                        f"it is {given}, but the array makes it {sizes[key]}", key=key
                    )
            elif key in sizes:
                context[key] = pack_inferred(sizes[key])
            elif key in fields and fields[key].is_required:
                raise EncodeError(_value_required(fields[key]), key=key)
        return assemble(context, lists)


def _check_format(key: str, image: Any, stated: Any, format: str) -> None:
    """Refuse to encode pixels in one format while their record states another."""
    is_encoded = isinstance(image, bytes | bytearray | memoryview | list | None)
    if isinstance(stated, str | bytes) and not is_encoded:
        name = format_name(stated if isinstance(stated, str) else stated.decode("latin-1"))
        if name != format and name in get_args(ImageFormat):
            raise EncodeError(
                f"it would be written as {format}, but the record says {name}. Use "
                f"Image(format={name!r}), or read and write it as bytes to keep the file.",
                key=key,
            )


def _pack_typed(field: Field, value: Any, sizes: dict[str, int]) -> Packed:
    if type(value) not in _COMMON_TYPES and library_of(value):
        value = as_array(value)
    return pack_stored(field.store(value, sizes))


def _value_required(field: Field) -> str:
    optional = field.optional_source
    return f"it has no value, but the schema asks for {field.asked}. Use {optional} to allow that."


def _pack_steps(field: Field, steps: Any, sizes: dict[str, int]) -> list[Packed]:
    if library_of(steps):
        steps = as_array(steps)
    if not isinstance(steps, list | tuple | np.ndarray | Ragged) or getattr(steps, "ndim", 1) == 0:
        raise EncodeError(f"{field.asked} takes one value per step, not {type(steps).__name__}")
    packed = []
    for number, step in enumerate(steps):
        try:
            if not is_null(step):
                packed.append(_pack_typed(field, step, sizes))
            elif field.arity is Arity.ONE and field.default is None:
                raise EncodeError(_value_required(field))
            else:
                packed.append(KINDLESS)
        except EncodeError as error:
            raise EncodeError(f"step {number}: {error}") from None
    return packed


def _from_message(message: Message) -> bytes:
    """An Example is reassembled, since protobuf's order of entries depends on its backend."""
    payload = message.SerializeToString(deterministic=True)
    if message.DESCRIPTOR.full_name not in _EXAMPLE_NAMES or len(UnknownFieldSet(message)):
        return payload
    context, lists = stored_features(payload)
    return assemble(
        {key: pack_stored(stored) for key, stored in context.items()},
        {key: map(pack_stored, steps) for key, steps in lists.items()},
    )
