"""Adding features to a payload. Its other keys and its unknown fields are copied byte for byte."""

from __future__ import annotations

from collections.abc import Iterable

from tfrecord_lite.features.encoding.assembly import join_entries
from tfrecord_lite.features.encoding.wire import repeated_field
from tfrecord_lite.features.reference_decoder import entry_key, parse_as, unparsed_section
from tfrecord_lite.protos.example_pb2 import SequenceExample


def merged(payload: bytes, new: bytes, removed: Iterable[str]) -> bytes:
    """`payload` without the keys in `removed`, and with the features of the payload `new`."""
    added = [{entry_key(each): each for each in unparsed_section(new, n).value} for n in (1, 2)]
    replaced = {key.encode() for key in removed}.union(*added)
    sections = []
    for number, own in enumerate(added, 1):
        old = unparsed_section(payload, number)
        kept = {key: each for each in old.value if (key := entry_key(each)) not in replaced}
        old.ClearField("value")  # This leaves the section's unknown fields.
        in_order = [entry for _, entry in sorted((kept | own).items())]
        sections.append([repeated_field(in_order), old.SerializeToString()])
    unknown = parse_as(SequenceExample, payload)
    unknown.ClearField("context")
    unknown.ClearField("feature_lists")
    return join_entries(*sections) + unknown.SerializeToString()
