"""The reference decoder: payloads parsed one at a time by the compiled protos."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError as ProtobufError
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet

from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.stored_columns import Column, Table, column_of
from tfrecord_lite.features.values import ABSENT, BytesList, FeatureList, Stored
from tfrecord_lite.protos import example_pb2
from tfrecord_lite.protos.example_pb2 import Feature, Int64List, SequenceExample

AnyMessage = TypeVar("AnyMessage", bound=Message)

_LENGTH_DELIMITED = 2
_RAW_INSTEAD = (
    "`tfrecord-lite head` shows what it holds. Use read_records for its bytes, or give read the "
    "message class that it was written with."
)
# New versions of protobuf hand a list of numbers to NumPy without a Python loop.
_LISTS_ARE_ARRAYS = hasattr(Int64List().value, "__array__")


def parse_as(message_class: type[AnyMessage], payload: bytes | memoryview) -> AnyMessage:
    try:
        return message_class.FromString(bytes(payload))
    # The pure-Python backend raises the last two, for deep nesting and invalid keys.
    except (ProtobufError, RecursionError, UnicodeDecodeError):
        name = "an Example" if message_class is SequenceExample else message_class.__name__
        raise DecodeError(
            f"the payload of {len(payload):,} bytes does not parse as {name}. {_RAW_INSTEAD}"
        ) from None


def parse_example(payload: bytes, wanted: Collection[str] | None = None) -> SequenceExample:
    """An Example is a SequenceExample without feature lists, so one class reads both.

    With `wanted`, the values of other keys may be malformed, as for the vectorised decoder.
    """
    try:
        message = parse_as(SequenceExample, payload)
    except DecodeError as error:
        if wanted is None:
            raise
        try:
            message = _parse_wanted_values(payload, wanted)
        except DecodeError:
            raise error from None
    context, lists = message.context, message.feature_lists
    _restore_hidden_entries(context, context.feature)
    _restore_hidden_entries(lists, lists.feature_list)
    if not context.feature and not lists.feature_list:
        is_foreign = discard_unknown_fields(message)
    else:
        is_foreign = _holds_examples(message)
    if is_foreign:
        raise DecodeError(f"the payload is a protobuf message, but not an Example. {_RAW_INSTEAD}")
    return message


def _parse_wanted_values(payload: bytes, wanted: Collection[str]) -> SequenceExample:
    """Parse entry by entry. The other keys are kept, without their values."""
    message = SequenceExample()
    maps: dict[int, Any] = {1: message.context.feature, 2: message.feature_lists.feature_list}
    for section, entries in maps.items():
        for entry in unparsed_section(payload, section).value:
            try:
                key = entry_key(entry).decode()
            except UnicodeDecodeError:
                raise DecodeError("a key is not UTF-8") from None
            value = entries.get_or_create(key)
            if key in wanted:
                value.CopyFrom(parse_as(entries.GetEntryClass(), entry).value)
    return message


def unparsed_section(payload: bytes, section: int) -> example_pb2.BytesList:
    """The context (1) or the feature lists (2), as a message whose values are the map entries."""
    parts = (data for number, data in delimited_fields(payload) if number == section)
    return parse_as(example_pb2.BytesList, b"".join(parts))


def entry_key(entry: bytes) -> bytes:
    return dict(delimited_fields(entry)).get(1, b"")


def delimited_fields(data: bytes) -> list[tuple[int, bytes]]:
    """The number and the unparsed content of each length-delimited field of any message."""
    return _unknown_delimited_fields(parse_as(Empty, data))


def _unknown_delimited_fields(message: Message) -> list[tuple[int, bytes]]:
    fields: Any = UnknownFieldSet(message)
    return [(f.field_number, bytes(f.data)) for f in fields if f.wire_type == _LENGTH_DELIMITED]


def _restore_hidden_entries(parent: Message, entries: Any) -> None:
    """upb treats a map entry with an unknown field as unknown itself, which hides its feature."""
    for number, data in _unknown_delimited_fields(parent):
        if number == 1:
            entry = parse_as(entries.GetEntryClass(), data)
            entries[entry.key].CopyFrom(entry.value)


def _holds_examples(message: SequenceExample) -> bool:
    """Whether this is a list of Examples, as in ranking data. Its entries parse as keys."""
    keys = (key.encode() for key in message.context.feature or message.feature_lists.feature_list)
    return all(len(k) > 2 and k[0] == 0x0A and k.startswith(b"\x12", 2 + k[1]) for k in keys)


def discard_unknown_fields(message: Message) -> bool:
    """Remove the unknown fields at every depth. Returns whether there were any."""
    # Not `ByteSize`, which the pure-Python backend caches and does not update here.
    size = len(message.SerializeToString())
    message.DiscardUnknownFields()
    return len(message.SerializeToString()) != size


def has_hidden_steps(example: Message) -> bool:
    """Whether an Example was parsed from a SequenceExample that has feature lists."""
    return any(number == 2 and data for number, data in _unknown_delimited_fields(example))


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


def stored_features(payload: bytes) -> tuple[dict[str, Stored], dict[str, FeatureList]]:
    """One record's context features and its feature lists, each sorted by key."""
    message = parse_example(payload)
    context, lists = message.context.feature, message.feature_lists.feature_list
    return (
        {key: stored_value(context[key]) for key in sorted(context)},
        {key: stored_steps(lists[key]) for key in sorted(lists)},
    )


def canonical_form(payload: bytes, wanted: Collection[str] | None = None) -> bytes:
    """The same features as protobuf writes them: packed, without duplicates or unknown fields."""
    message = parse_example(payload, wanted)
    message.DiscardUnknownFields()
    return message.SerializeToString()


def table_from_messages(payloads: Sequence[bytes], wanted: Collection[str] | None) -> Table:
    """The columns of the `wanted` keys, or of all keys."""
    context: dict[str, dict[int, Any]] = {}
    lists: dict[str, dict[int, Any]] = {}
    for row, message in enumerate(parse_example(payload, wanted) for payload in payloads):
        sections: list[Any] = [
            (context, message.context.feature, stored_value),
            (lists, message.feature_lists.feature_list, stored_steps),
        ]
        for found, entries, convert in sections:
            for key in entries:
                rows = found.setdefault(key, {})
                if wanted is None or key in wanted:
                    rows[row] = convert(entries[key])
    size = len(payloads)
    return Table(
        size,
        {key: _context_column(rows, size) for key, rows in context.items() if rows},
        {key: _list_column(rows, size) for key, rows in lists.items() if rows},
        context.keys(),
        lists.keys(),
    )


def _context_column(rows: dict[int, Stored], size: int) -> Column:
    present = column_of([*rows.values()])
    kinds, counts = np.full(size, ABSENT, np.uint8), np.zeros(size, np.int64)
    kinds[[*rows]], counts[[*rows]] = present.kinds, present.counts
    return Column(kinds, counts, present.values)


def _list_column(rows: dict[int, FeatureList], size: int) -> Column:
    step_counts, has_list = np.zeros(size, np.int64), np.zeros(size, bool)
    step_counts[[*rows]], has_list[[*rows]] = [*map(len, rows.values())], True
    steps = column_of([*chain.from_iterable(rows.values())])
    return steps._replace(step_counts=step_counts, has_list=has_list)
