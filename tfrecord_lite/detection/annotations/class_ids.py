"""Giving classes their ids, when packing and when unpacking, and the label map that records them.

Ids must never change under records that already exist, so `pack` takes account of the label map
that is beside its output.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from google.protobuf import text_format

from tfrecord_lite.detection.annotations.entries import LABEL_MAP_NAME, Listing
from tfrecord_lite.detection.annotations.problems import Notices, brief, file_error
from tfrecord_lite.detection.annotations.text import MAX_SMALL_FILE_BYTES
from tfrecord_lite.detection.classes import StoredClass, next_free_ids, number_classes
from tfrecord_lite.detection.fixes.classes import ClassEdits
from tfrecord_lite.detection.label_maps import LabelMap, items_of, parse_label_map
from tfrecord_lite.errors import argument
from tfrecord_lite.protos import label_map_pb2
from tfrecord_lite.storage.atomic import destination_for
from tfrecord_lite.storage.interfaces import Location
from tfrecord_lite.storage.paths import name_of, read_bytes, with_name
from tfrecord_lite.storage.shards import shards_named

# The first line of a label map that `pack` may replace.
_MARK = b"# Written by tfrecord-lite pack, which replaces it along with the records.\n"
_RECORD_NAME = re.compile(r"\.(tfr|record)|-of-[0-9]", re.IGNORECASE)


class LabelFile(NamedTuple):
    """A label map and its file. `text` is None if the file at `path` needs no change."""

    labels: LabelMap
    path: str | Location | None
    text: bytes | None


def _label_map_bytes(
    base: LabelMap | None, added: Mapping[int, str], keypoints: Mapping[str, Sequence[str]]
) -> bytes:
    """A label map's text: the items of `base`, followed by those in `added`."""
    message = label_map_pb2.LabelMap(item=items_of(base) if base else [])
    for label, name in added.items():
        item = message.item.add(id=label, name=name)
        for position, point in enumerate(keypoints.get(name, ())):
            item.keypoints.add(id=position, label=point)
    return text_format.MessageToString(message, as_utf8=True).encode()


def dataset_ids(listing: Listing, names: Collection[str], notices: Notices) -> LabelMap:
    """A label map with the dataset's own numbers for `names`."""
    ids: dict[str, int] = {}
    by_id: dict[int, str] = {}
    advice = f"so the ids cannot be kept. Give {argument('label_map')} instead"
    for name, number in listing.numbering:
        if name not in names:
            continue
        if isinstance(number, str):
            raise file_error(listing.root, f"{brief(name)} has the id {brief(number)}, {advice}")
        label = number + listing.id_offset
        if ids.setdefault(name, label) != label:
            problem = f"{brief(name)} has the ids {ids[name]} and {label} in different files"
            raise file_error(listing.root, f"{problem}, {advice}")
        if by_id.setdefault(label, name) != name:
            problem = f"id {label} is {brief(by_id[label])} and {brief(name)} in different files"
            raise file_error(listing.root, f"{problem}, {advice}")
    # Such as a class that only VOC's XML files have.
    for label, name in next_free_ids(sorted(set(names) - set(ids)), by_id).items():
        by_id[label] = name
        notices.add_name("given the next free id, since the dataset has no number for it", name)
    if 0 in by_id and any(entry.objects or entry.truth for entry in listing.entries):
        notice = "it has id 0, but training counts from 1, so all ids are stored 1 higher"
        notices.add(notice, brief(by_id[0]))
        by_id = {label + 1: name for label, name in by_id.items()}
    text = _label_map_bytes(None, dict(sorted(by_id.items())), listing.keypoint_names)
    return _parse(text, LABEL_MAP_NAME)


def edit_classes(listing: Listing, edits: ClassEdits, notices: Notices) -> None:
    """Rename and drop classes throughout a dataset.

    An image of a dropped class is left without a class. In a class mask, it becomes background.
    """
    for entry in listing.entries:
        for objects in (entry.objects, entry.truth):
            count = len(objects)
            objects[:] = [each for each in objects if edits(each.name) is not None]
            renamed = [each for each in objects if edits.is_renamed(each.name)]
            for annotation in renamed:
                annotation.name = edits(annotation.name) or ""
            entry.changes["classes", "boxes_dropped"] += count - len(objects)
            entry.changes["rename", "boxes_changed"] += len(renamed)
        if entry.class_name is not None and (name := edits(entry.class_name)) != entry.class_name:
            entry.class_name = name
            entry.changes[
                ("rename", "images_changed") if name else ("classes", "records_dropped")
            ] = 1
    listing.classes = list(filter(None, map(edits, listing.classes)))
    # A merge changes ids on request, so those classes are not reported as renumbered.
    sources = Counter(map(edits, {old for old, _ in listing.numbering}))
    listing.numbering = [
        (new, number)
        for old, number in listing.numbering
        if (new := edits(old)) and (new == old or sources[new] == 1)
    ]
    points = listing.keypoint_names
    listing.keypoint_names = {new: points[old] for old in points if (new := edits(old))}
    listing.mask_names = {n: edits(old) or "background" for n, old in listing.mask_names.items()}
    if not listing.mask_names and any(entry.class_mask for entry in listing.entries):
        notice = "its class masks are unchanged, since nothing says which class each value is"
        notices.add(notice, listing.root)


def report_renumbering(listing: Listing, labels: LabelMap, notices: Notices) -> None:
    """Warn of classes whose id is not their number in the dataset."""
    # `unpack` leaves a label map with the ids that YOLO's numbers stand for.
    if listing.id_offset and listing.label_map is not None:
        return
    notice = "renumbered, so results will not match the original annotations"
    if all(isinstance(number, int) for _, number in listing.numbering):
        notice += f". To keep the dataset's numbering, give {argument('keep_ids', True)}"
        shifts = {(labels.id_of(name) or 0) - int(number) for name, number in listing.numbering}
        if shifts == {1} and any(number == 0 for _, number in listing.numbering):
            notice = "renumbered by adding 1, since training counts from 1"
    for name, number in dict.fromkeys(listing.numbering):
        label = labels.id_of(name)
        if label is not None and label - listing.id_offset != number:
            notices.add(notice, f"{brief(name)} (class {number}, now id {label})")


def choose_label_map(
    names: Collection[str],
    given: LabelMap | None,
    listing: Listing,
    outputs: Sequence[str | Location],
    notices: Notices,
    *,
    input_path: str | None,
    append: bool,
) -> LabelFile:
    """The label map for records that are about to be written to `outputs`.

    Ids come from `given`, or else from the dataset's own label map, or else from the one beside
    the outputs. Classes that the last two lack are added after the highest id, in sorted order.
    The label map at `input_path` is never replaced, nor one whose records are appended to.
    """
    output_names = [name_of(output) for output in outputs]
    folder = _common_folder(output_names)
    name = folder + LABEL_MAP_NAME
    path = with_name(outputs[0], name)
    if given is not None and given.path and _is_same_file(given.path, name):
        return LabelFile(given, name, None)
    existing = _read_if_exists(path)
    is_input = input_path is not None and _is_same_file(input_path, name)
    is_ours = existing is not None and existing.startswith(_MARK) and not is_input
    if is_ours and not append and not _has_other_records(path, output_names):
        existing = None

    origin = os.fspath(listing.root / LABEL_MAP_NAME)
    if given is not None:
        base = _label_map_bytes(given, {}, {})
    elif listing.label_map is not None and not _is_same_file(origin, name):
        base = _label_map_bytes(listing.label_map, {}, {})
    else:
        origin, base = name, existing or b""
    text, known = base, _parse(base, name)
    if given is None and (new := sorted(each for each in names if known.id_of(each) is None)):
        added = next_free_ids(new, known)
        text += (b"\n" if base else b"") + _label_map_bytes(None, added, listing.keypoint_names)
        for each in new if base else ():
            notices.add(f"given the next free id, since {origin} lacks the class", repr(each))
    labels = _parse(text, name)

    if not labels:
        return LabelFile(labels, None, None)
    if existing is None:
        return LabelFile(labels, path, _MARK + text)
    if items_of(_parse(existing, name)) == items_of(labels):
        return LabelFile(labels, path, None)
    if base is existing:
        return LabelFile(labels, path, text)

    # The existing map belongs to other records, so these get one of their own.
    stem = os.path.basename(output_names[0]).partition(".")[0]
    other_name = f"{folder}{stem}_{LABEL_MAP_NAME}"
    other_path = with_name(path, other_name)
    other = _read_if_exists(other_path)
    is_replaceable = not other or other.startswith(_MARK)
    if not is_replaceable and _parse(other or b"", other_name) != labels:
        raise FileExistsError(f"{name} and {other_name} hold other classes: use another folder")
    notices.add(f"it holds other classes, so the label map of these records is {other_name}", name)
    return LabelFile(labels, other_path, _MARK + text if is_replaceable else None)


def _common_folder(names: Sequence[str]) -> str:
    """The folder that holds all these paths or URLs, with its final separator."""
    folder = names[0].removesuffix(os.path.basename(names[0]))
    while not all(name.startswith(folder) for name in names):
        folder = folder[:-1].removesuffix(os.path.basename(folder[:-1]))
    return folder


def _parse(text: bytes, name: str) -> LabelMap:
    return parse_label_map(text.decode("utf-8-sig", "replace"), name)


def _is_same_file(one: str, other: str) -> bool:
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def _has_other_records(path: str | Location, outputs: Sequence[str]) -> bool:
    names = set(destination_for(path).neighbours())
    for output in map(os.path.basename, outputs):
        names -= {output, *shards_named(output, names)}
    return any(_RECORD_NAME.search(name) and not name.startswith(".") for name in names)


def _read_if_exists(path: str | Location) -> bytes | None:
    try:
        return read_bytes(path, limit=MAX_SMALL_FILE_BYTES)
    except (FileNotFoundError, NotADirectoryError):
        return None


@dataclass
class ClassTable:
    """Collects the classes of unpacked records, and then gives each one id and one name."""

    given: LabelMap | None
    ids: dict[StoredClass, int] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    # The classes that got their id from the order of their names.
    unnumbered: list[str] = field(default_factory=list)

    def add(self, stored: StoredClass) -> None:
        self.ids.setdefault(stored, 0)

    def assign_ids(self, notices: Notices) -> None:
        """As in TensorFlow, a class's text takes priority over the id that is stored with it."""
        flag = argument("label_map")
        classes = [("object", None) if stored == ("", None) else stored for stored in self.ids]
        by_name, self.unnumbered = number_classes(classes, self.given)
        names = {label: name for name, label in by_name.items()} | dict(self.given or {})
        unnamed = {label for name, label in classes if not name and label is not None}
        for label in sorted(unnamed - set(names)):
            names[label] = str(label)
            notices.add(f"it has no name, so its id is used. {flag} gives names", f"class {label}")
        if ("", None) in self.ids:
            notices.add("they are exported as the class 'object'", "boxes without a class")
        if self.given or unnamed:
            for name in self.unnumbered:
                notices.add(f"it has no id, so it gets a new one. {flag} gives ids", repr(name))
        for name, label in self.ids:
            assigned = label if not name and label is not None else by_name[name or "object"]
            self.ids[name, label] = assigned
            if label not in (None, assigned):
                notice = "text and id disagree with the label map or other records: text is used"
                notices.add(notice, f"{name!r} with id {label}")
        self.names = dict(sorted(names.items()))

    def to_text(self, keypoints: Mapping[str, Sequence[str]], notices: Notices) -> bytes:
        """The label map for packing again, in which ids start at 1 as training requires."""
        given, names = self.given, dict(self.names)
        low = sorted({label for label in self.ids.values() if label < 1})
        if low and (not given or low[0] in given):
            names = {label + 1 - low[0]: name for label, name in names.items()}
            notice = f"the records count classes from {low[0]}, so its ids are {1 - low[0]} higher"
            notices.add(notice, LABEL_MAP_NAME)
        elif low:
            # The ids of the given label map stay, and only the others move.
            for free, label in enumerate(low, max([0, *names]) + 1):
                names[free] = names.pop(label)
                notice = f"it has id {free} in {LABEL_MAP_NAME}, since ids start at 1"
                notices.add(notice, f"class {label}")
        base = given if given and all(label in names for label in given) else None
        added = {label: name for label, name in names.items() if label not in (base or ())}
        return _label_map_bytes(base, added, keypoints)
