"""The reference path: payloads parsed one at a time by the compiled protos."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import DecodeError as ProtobufError
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.values import BytesList, FeatureList, Stored
from tfrecord_lite.protos.example_pb2 import Feature, Int64List, SequenceExample

AnyMessage = TypeVar("AnyMessage", bound=Message)

_LENGTH_DELIMITED = 2
_RAW_INSTEAD = (
    "Use read_records for its bytes, or give read the message class that it was written with."
)
# New versions of protobuf hand a list of numbers to NumPy in one piece.
_LISTS_ARE_ARRAYS = hasattr(Int64List().value, "__array__")


def parse_as(message_class: type[AnyMessage], payload: bytes | memoryview) -> AnyMessage:
    try:
        return message_class.FromString(bytes(payload))
    # The pure-Python backend lets the last two out, for deep nesting and bad keys.
    except (ProtobufError, RecursionError, UnicodeDecodeError):
        name = "an Example" if message_class is SequenceExample else message_class.__name__
        raise DecodeError(
            f"the payload of {len(payload):,} bytes does not parse as {name}. {_RAW_INSTEAD}"
        ) from None


def parse_example(payload: bytes) -> SequenceExample:
    """An Example is a SequenceExample without feature lists, so one class reads both."""
    message = parse_as(SequenceExample, payload)
    context, lists = message.context, message.feature_lists
    _restore_hidden_entries(context, context.feature)
    _restore_hidden_entries(lists, lists.feature_list)
    if not context.feature and not lists.feature_list:
        size = message.ByteSize()
        message.DiscardUnknownFields()
        is_foreign = message.ByteSize() != size
    else:
        is_foreign = _holds_examples(message)
    if is_foreign:
        raise DecodeError(f"the payload is a protobuf message, but not an Example. {_RAW_INSTEAD}")
    return message


def _restore_hidden_entries(parent: Message, entries: Any) -> None:
    """upb sets a map entry aside if it has an unknown field, which would lose its feature."""
    for field in UnknownFieldSet(parent):  # type: ignore[attr-defined]
        if (field.field_number, field.wire_type) == (1, _LENGTH_DELIMITED):
            entry = parse_as(entries.GetEntryClass(), field.data)
            entries[entry.key].CopyFrom(entry.value)


def _holds_examples(message: SequenceExample) -> bool:
    """A list of Examples, as ranking data has, parses too: each whole entry becomes a key."""
    keys = (key.encode() for key in message.context.feature or message.feature_lists.feature_list)
    return all(len(k) > 2 and k[0] == 0x0A and k.startswith(b"\x12", 2 + k[1]) for k in keys)


def stored_value(feature: Feature) -> Stored:
    kind = feature.WhichOneof("kind")
    if kind is None:
        return None
    values = getattr(feature, kind).value
    if kind == "bytes_list":
        return BytesList(values)
    dtype = np.int64 if kind == "int64_list" else np.float32
    return np.array(values, dtype) if _LISTS_ARE_ARRAYS else np.array(values[:], dtype)


def stored_steps(feature_list: Any) -> FeatureList:
    return FeatureList(map(stored_value, feature_list.feature))


def in_usual_form(payload: bytes) -> bytes:
    """The same features as protobuf writes them: packed, without duplicates or unknown fields."""
    message = parse_example(payload)
    message.DiscardUnknownFields()
    return message.SerializeToString()
