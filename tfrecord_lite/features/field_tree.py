"""Any protobuf message as a tree of fields: by name if its type is known, and else by number.

The wire format has only varints, 32 bits, 64 bits and byte strings. Without the type, it is a guess
whether bits are a float, and whether a byte string is text or a nested message.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import message_factory
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.reference_decoder import (
    delimited_fields,
    discard_unknown_fields,
    parse_as,
    parse_example,
)
from tfrecord_lite.features.text import utf8_text
from tfrecord_lite.protos.example_pb2 import SequenceExample

MAX_DEPTH = 32
MAX_BYTES = 32 << 20
MAX_FIELDS = 500_000

_VARINT, _FIXED64, _LENGTH_DELIMITED, _GROUP = range(4)
_EMPTY_EXAMPLES = (b"", b"\n\0", b"\x12\0", b"\n\0\x12\0")
_MIN_FLOAT, _MAX_FLOAT = 1e-30, 1e30


class Field(NamedTuple):
    """One value of a field. A repeated field has one for each of its values.

    Attributes:
        name: The field's name, or its number if its name is not known.
        kind: "message", whose value is a list of fields; "Example", "text", "bytes" or "empty",
            whose value is bytes; "varint", "float", "double", "fixed32" or "fixed64"; or, in a
            message of a known type, "scalar".
        value: See `kind`.
        limit: For bytes that were not parsed because of a limit, that limit in words.
    """

    name: str | int
    kind: str
    value: Any
    limit: str | None = None


class FieldParser:
    """Parses the fields of one payload without their type. `count` is how many it has parsed."""

    def __init__(self) -> None:
        self.count = 0

    def parse(self, data: bytes, name: str | int = "", depth: int = 0) -> Field:
        if not data:
            return Field(name, "empty", data)
        text = utf8_text(data)
        # Short text often parses as a message, but few messages are printable.
        if text and text[0].isprintable() and "".join(text.split()).isprintable():
            return Field(name, "text", data)
        unparsed = Field(name, "bytes" if text is None else "text", data)
        if len(data) > MAX_BYTES:
            return unparsed._replace(limit=f"larger than {MAX_BYTES >> 20} MiB")
        try:
            fields = _unknown_field_list(parse_as(Empty, data))
        except DecodeError:
            return unparsed
        if not fields or not all(field.field_number for field in fields):
            return unparsed
        if depth and _is_nested_example(data):
            return Field(name, "Example", data)
        return self._message(name, fields, depth, unparsed)

    def unknown_field(self, field: Any, depth: int) -> Field:
        """From an item of protobuf's `UnknownFieldSet`."""
        number, data = field.field_number, field.data
        if field.wire_type == _VARINT:
            return Field(number, "varint", _signed(data, 64))
        if field.wire_type == _LENGTH_DELIMITED:
            return self.parse(bytes(data), number, depth)
        if field.wire_type == _GROUP:
            return self._message(number, list(data), depth, Field(number, "message", []))
        bits = 64 if field.wire_type == _FIXED64 else 32
        [value] = struct.unpack("<d" if bits == 64 else "<f", data.to_bytes(bits // 8, "little"))
        # The bits of a small negative integer are a NaN too, but not the usual one.
        is_special = not math.isfinite(value) and not data & 0xFFFFF
        if not data or is_special or is_likely_float(value):
            if bits == 64:
                return Field(number, "double", value)
            return Field(number, "float", np.float32(value))
        return Field(number, f"fixed{bits}", _signed(data, bits))

    def _message(self, name: str | int, fields: list[Any], depth: int, unparsed: Field) -> Field:
        if depth >= MAX_DEPTH:
            return unparsed._replace(limit=f"deeper than {MAX_DEPTH} levels")
        self.count += len(fields)
        if self.count > MAX_FIELDS:
            return unparsed._replace(limit=f"over {MAX_FIELDS:,} fields in the payload")
        return Field(name, "message", [self.unknown_field(field, depth + 1) for field in fields])


def is_likely_float(value: float) -> bool:
    """The bits of a small integer are a tiny float, and those of a hash often tiny or huge."""
    return _MIN_FLOAT < abs(value) < _MAX_FLOAT


def is_false_example(payload: bytes) -> bool:
    """Whether a payload that `parse_example` accepts is more likely some other message."""
    example = parse_example(payload)
    if payload in _EMPTY_EXAMPLES or _has_values(example):
        return False
    keys = [*example.context.feature, *example.feature_lists.feature_list]
    return not any(keys) or bool(fields_outside_example(payload))


def loses_content(payload: bytes, example: SequenceExample) -> bool:
    """Whether `example`, which was parsed from `payload`, could come from a different message.

    Parsing keeps only the last of a repeated key or field, and forgets the order of keys. That
    order counts in a list of texts, which parses as keys without a feature.
    """
    has_values = _has_values(example)
    if has_values and example.ByteSize() == len(payload):
        return False
    try:
        sections = [field for field in delimited_fields(payload) if field[0] in (1, 2)]
        fields = [field for _, section in sections for field in delimited_fields(section)]
        entries = [delimited_fields(data) for number, data in fields if number == 1]
    except DecodeError:
        return True
    numbers = [sorted(number for number, _ in entry) for entry in entries]
    keys = len(example.context.feature) + len(example.feature_lists.feature_list)
    if len(entries) != keys or any(len(each) != len(set(each)) for each in numbers):
        return True
    is_divided = len(sections) != len(dict(sections))
    return not has_values and (is_divided or any(each != [1, 2] for each in numbers))


def fields_outside_example(payload: bytes) -> list[Field]:
    """The fields of a valid Example that are no part of an Example, each named by its path."""
    if not discard_unknown_fields(parse_as(SequenceExample, payload)):
        return []
    return unknown_fields(parse_as(SequenceExample, payload))


def named_fields(message: Message, parser: FieldParser | None = None) -> list[Field]:
    """The fields that are set in `message`, and then by number those that its type lacks."""
    parser = parser or FieldParser()
    fields = []
    for name, descriptor, value in _set_values(message):
        if isinstance(value, Message):
            # By its short name, as TensorFlow and other projects each have their own copy.
            is_example = value.DESCRIPTOR.name in ("Example", "SequenceExample")
            if is_example and _is_nested_example(data := value.SerializePartialToString()):
                fields.append(Field(name, "Example", data))
            else:
                fields.append(Field(name, "message", named_fields(value, parser)))
        elif isinstance(value, str):
            fields.append(Field(name, "text", value.encode()))
        elif isinstance(value, bytes) and (_is_any(message) or _is_nested_example(value)):
            fields.append(parser.parse(value, name, 1))
        elif isinstance(value, bytes):
            fields.append(Field(name, "bytes", value))
        elif descriptor.enum_type and value in descriptor.enum_type.values_by_number:
            fields.append(Field(name, "scalar", descriptor.enum_type.values_by_number[value].name))
        else:
            is_float32 = descriptor.type == descriptor.TYPE_FLOAT
            fields.append(Field(name, "scalar", np.float32(value) if is_float32 else value))
    return fields + [parser.unknown_field(field, 1) for field in _unknown_field_list(message)]


def unknown_fields(message: Message) -> list[Field]:
    """The fields at any depth that the message's type lacks, each named by its path."""
    parser = FieldParser()
    return [
        parser.unknown_field(field, 1)._replace(name=path)
        for path, field in _unknown(message, "", 0)
    ]


def _unknown(message: Message, prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for field in _unknown_field_list(message):
        yield f"{prefix}{field.field_number}", field
    for name, _, value in _set_values(message, only_messages=True):
        yield from _unknown(value, f"{prefix}{name.partition('[')[0]}.", depth)
    if depth < MAX_DEPTH and (packed := _packed_message(message)) is not None:
        yield from _unknown(packed, prefix, depth + 1)


def _unknown_field_list(message: Message) -> list[Any]:
    """The fields of `message` itself that its type does not have."""
    fields: Any = UnknownFieldSet(message)
    return list(fields)


def _is_any(message: Message) -> bool:
    return bool(message.DESCRIPTOR.full_name == "google.protobuf.Any")


def _packed_message(message: Any) -> Message | None:
    """The message inside an `Any`, if its type is known."""
    if not _is_any(message):
        return None
    try:
        name = message.type_url.rpartition("/")[2]
        descriptor = message.DESCRIPTOR.file.pool.FindMessageTypeByName(name)
        return parse_as(message_factory.GetMessageClass(descriptor), message.value)
    except (KeyError, DecodeError):
        return None


def _set_values(message: Message, only_messages: bool = False) -> Iterator[tuple[str, Any, Any]]:
    """The name, field descriptor and value of each value. A map's key is added to the name."""
    descriptor: Any
    for descriptor, value in message.ListFields():
        name = descriptor.full_name if descriptor.is_extension else descriptor.name
        is_map = descriptor.message_type and descriptor.message_type.GetOptions().map_entry
        if is_map:
            descriptor = descriptor.message_type.fields_by_name["value"]
        if only_messages and not descriptor.message_type:
            continue
        if is_map:
            yield from ((f"{name}[{key!r}]", descriptor, value[key]) for key in sorted(value))
        elif isinstance(value, Message | str | bytes | int | float):
            yield name, descriptor, value
        else:
            yield from ((name, descriptor, item) for item in value)


def _is_nested_example(data: bytes) -> bool:
    """Stricter than the readers are, because many small messages parse as an Example."""
    try:
        example = parse_example(data)
    except DecodeError:
        return False
    return _has_values(example) and not fields_outside_example(data)


def _has_values(example: SequenceExample) -> bool:
    """Whether any feature, or any step of a feature list, has a kind."""
    steps = (step for each in example.feature_lists.feature_list.values() for step in each.feature)
    parts = (example.context.feature.values(), steps)
    return any(feature.WhichOneof("kind") for part in parts for feature in part)


def _signed(value: int, bits: int) -> int:
    return value - (1 << bits) if value >> (bits - 1) else value
