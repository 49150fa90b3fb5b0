"""The label map that goes beside packed records, so that ids never change under any of them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tfrecord_lite.detection.annotations.entries import LABEL_MAP_NAME, Listing
from tfrecord_lite.detection.annotations.problems import Notices
from tfrecord_lite.detection.label_maps import LabelMap, items_of
from tfrecord_lite.detection.textproto import parse_text
from tfrecord_lite.protos import label_map_pb2
from tfrecord_lite.storage.atomic import destination_for, name_of, resolve_path
from tfrecord_lite.storage.remote.stores import Location
from tfrecord_lite.storage.shards import shards_named

_MARK = b"# Written by tfrecord-lite pack, which replaces it along with the records.\n"
_RECORD_NAME = re.compile(r"\.(tfr|record)|-of-[0-9]", re.IGNORECASE)


class LabelFile(NamedTuple):
    """`text` is None where the file at `place` is right as it is."""

    labels: LabelMap
    place: str | Location | None
    text: bytes | None


def items_text(
    base: LabelMap | None, added: Mapping[int, str], keypoints: Mapping[str, Sequence[str]]
) -> bytes:
    """A label map's text: the items of `base`, and then those `added`."""
    from google.protobuf import text_format

    message = label_map_pb2.LabelMap(item=items_of(base) if base else [])
    for label, name in added.items():
        item = message.item.add(id=label, name=name)
        for position, point in enumerate(keypoints.get(name, ())):
            item.keypoints.add(id=position, label=point)
    return text_format.MessageToString(message, as_utf8=True).encode()


def settle(
    names: Collection[str],
    given: LabelMap | None,
    listing: Listing,
    outputs: Sequence[str],
    notices: Notices,
) -> LabelFile:
    """Ids come from `given`, else the dataset's own map, else that of the records beside the
    outputs. Classes that those two lack are added after the last id, in sorted order."""
    first, outputs = resolve_path(outputs[0]), [name_of(resolve_path(name)) for name in outputs]
    folder = outputs[0].removesuffix(os.path.basename(outputs[0]))
    # Each split may have a folder of its own.
    while not all(name.startswith(folder) for name in outputs):
        folder = folder[:-1].removesuffix(os.path.basename(folder[:-1]))

    def at(name: str) -> str | Location:
        return name if isinstance(first, str) else first._replace(name=name)

    path = folder + LABEL_MAP_NAME
    if given is not None and given.path and _is_same(given.path, path):
        return LabelFile(given, path, None)
    beside = _read(at(path))
    if beside and beside.startswith(_MARK) and not _has_other_records(at(path), outputs):
        beside = None

    own = os.fspath(listing.root / LABEL_MAP_NAME)
    if given is not None:
        base = items_text(given, {}, {})
    elif os.path.isfile(own) and not _is_same(own, path):
        base = items_text(LabelMap.load(own), {}, {})
    else:
        own, base = path, beside or b""
    text, known = base, _parsed(base, path)
    new = [] if given is not None else sorted(n for n in names if known.id_of(n) is None)
    if new:
        added = dict(enumerate(new, max(known, default=0) + 1))
        text += b"\n" * bool(base) + items_text(None, added, listing.keypoint_names)
        for name in new if base else ():
            notices.add(f"given the next free id, since {own} lacks the class", repr(name))
    labels = _parsed(text, path)

    if not labels:
        return LabelFile(labels, None, None)
    if beside is None:
        return LabelFile(labels, at(path), _MARK + text)
    if items_of(_parsed(beside, path)) == items_of(labels):
        return LabelFile(labels, at(path), None)
    if base is beside:
        return LabelFile(labels, at(path), text)
    other = f"{folder}{os.path.basename(outputs[0]).partition('.')[0]}_{LABEL_MAP_NAME}"
    is_replaceable = (_read(at(other)) or _MARK).startswith(_MARK)
    if not is_replaceable and _parsed(_read(at(other)), other) != labels:
        raise FileExistsError(f"{path} and {other} hold other classes: write to another folder")
    notices.add(f"it holds other classes, so the label map of these records is {other}", path)
    return LabelFile(labels, at(other), _MARK + text if is_replaceable else None)


def _parsed(text: bytes | None, name: str) -> LabelMap:
    message = parse_text((text or b"").decode("utf-8-sig"), label_map_pb2.LabelMap(), name)
    labels = LabelMap({})
    labels._adopt(message, name)
    return labels


def _is_same(one: str, other: str) -> bool:
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def _has_other_records(place: str | Location, outputs: Sequence[str]) -> bool:
    names = set(destination_for(place).neighbours())
    for ours in map(os.path.basename, outputs):
        names -= {ours, *shards_named(ours, names)}
    return any(_RECORD_NAME.search(name) and not name.startswith(".") for name in names)


def _read(place: str | Location) -> bytes | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        if isinstance(place, str):
            return Path(place).read_bytes()
        if entry := place.backend.entry(place.name):
            return b"".join(place.backend.chunks(place.name, entry, 0))
    return None
