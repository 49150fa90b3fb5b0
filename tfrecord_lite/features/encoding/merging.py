"""Adding features to a payload. The entries of its other keys are copied byte for byte."""

from __future__ import annotations

from collections.abc import Iterable

from tfrecord_lite.features.encoding.assembly import join_entries
from tfrecord_lite.features.encoding.wire import value_header
from tfrecord_lite.features.reference_decoder import map_entries, parse_as
from tfrecord_lite.protos.example_pb2 import SequenceExample


def merged(payload: bytes, new: bytes, removed: Iterable[str]) -> bytes:
    """`payload` without the keys in `removed`, and with the features of the payload `new`."""
    added = _entries(new)
    replaced = {key.encode() for key in removed}.union(*added)
    sections = []
    for old, own in zip(_entries(payload), added, strict=True):
        entries = {key: entry for key, entry in old.items() if key not in replaced} | own
        sections.append([entries[key] for key in sorted(entries)])
    unknown = parse_as(SequenceExample, payload)
    unknown.ClearField("context")
    unknown.ClearField("feature_lists")
    return join_entries(*sections) + unknown.SerializeToString()


def _entries(payload: bytes) -> list[dict[bytes, bytes]]:
    """The map entries of the context and of the feature lists, by key."""
    return [
        {key: value_header(len(entry)) + entry for key, entry in map_entries(payload, section)}
        for section in (1, 2)
    ]
