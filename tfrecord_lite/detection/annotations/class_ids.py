"""Giving classes their ids, when packing and when unpacking, and the label map that records them.

Ids must never change under records that already exist, so `pack` takes account of the label map
that is beside its output.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tfrecord_lite.detection.annotations.dataset_splits import other_splits
from tfrecord_lite.detection.annotations.entries import Listing, Request
from tfrecord_lite.detection.annotations.problems import Notices, brief, file_error
from tfrecord_lite.detection.classes import StoredClass, next_free_ids, number_classes
from tfrecord_lite.detection.fixes.class_edits import ClassEdits
from tfrecord_lite.detection.label_map_outputs import (
    LABEL_MAP_NAME,
    LabelMapFile,
    LabelMapOutput,
    is_stored_at,
)
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.errors import argument
from tfrecord_lite.protos import label_map_pb2


def _label_map(
    base: LabelMap | None, added: Mapping[int, str], keypoints: Mapping[str, Sequence[str]]
) -> LabelMap:
    """The items of `base`, followed by those in `added`."""
    message = label_map_pb2.LabelMap(item=base._items() if base else [])
    for label, name in added.items():
        item = message.item.add(id=label, name=name)
        for position, point in enumerate(keypoints.get(name, ())):
            item.keypoints.add(id=position, label=point)
    return LabelMap._from_items(message.item)


def _dataset_ids(listing: Listing, names: Collection[str], notices: Notices) -> LabelMap | None:
    """A label map with the dataset's own numbers for `names`, or None if it has no numbers."""
    numbering = [(name, n) for name, n in listing.numbering if isinstance(n, int)]
    if not numbering or len(numbering) < len(listing.numbering):
        return None
    ids: dict[str, int] = {}
    by_id: dict[int, str] = {}
    advice = f"so the ids cannot be kept. To number them anew, give {argument('keep_ids', False)}"
    for name, number in numbering:
        if name not in names:
            continue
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
    if 0 in by_id and (not listing.mask_names or any(entry.objects for entry in listing.entries)):
        notice = "it has id 0, but training counts from 1, so all ids are stored 1 higher"
        notices.add(notice, brief(by_id[0]))
        by_id = {label + 1: name for label, name in by_id.items()}
    return _label_map(None, dict(sorted(by_id.items())), listing.keypoint_names)


def apply_class_options(
    listing: Listing,
    request: Request,
    given: LabelMap | None,
    rename: Mapping[str, str] | None,
    classes: Iterable[str] | None,
) -> LabelMap | None:
    """Apply `keep_ids`, `rename` and `classes`, and return the given label map after them."""
    names = listing.class_names()
    if request.keep_ids and given is None and listing.label_map is None:
        listing.label_map = _dataset_ids(listing, names, request.notices)
    if not rename and classes is None:
        return given
    known = listing.label_map if given is None else given
    edits = ClassEdits(names, rename=rename, classes=classes, label_map=known)
    if known and not listing.mask_names:
        listing.mask_names = {0: "background", **known}
    _edit_classes(listing, edits)
    if listing.label_map is not None:
        listing.label_map = edits.new_label_map()
    return None if given is None else edits.new_label_map()


def _edit_classes(listing: Listing, edits: ClassEdits) -> None:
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
            change = ("rename", "images_changed") if name else ("classes", "records_dropped")
            entry.changes[change] = 1
    listing.classes = list(filter(None, map(edits, listing.classes)))
    # A merge changes ids on request, so those classes need not keep their numbers.
    sources = Counter(map(edits, {old for old, _ in listing.numbering}))
    listing.numbering = [
        (new, number)
        for old, number in listing.numbering
        if (new := edits(old)) and (new == old or sources[new] == 1)
    ]
    points = listing.keypoint_names
    listing.keypoint_names = {new: points[old] for old in points if (new := edits(old))}
    listing.mask_names = {n: edits(old) or "background" for n, old in listing.mask_names.items()}


def choose_label_map(
    names: Collection[str],
    given: LabelMap | None,
    listing: Listing,
    output: LabelMapOutput,
    request: Request,
) -> tuple[LabelMap, LabelMapFile | None]:
    """The label map for the records, and its file if there is any class.

    Ids come from `given`. Without it, they come from the label maps beside the outputs and beside
    their other splits, and from the dataset, which must all agree. Classes that these lack are
    added after the highest id, in sorted order.
    """
    if given is not None:
        if is_stored_at(given, output.name):
            return given, LabelMapFile(output.name, None)
        return given, output.choose(given._text()) if given else None

    text, own = output.kept_text() or "", listing.label_map
    if not text and is_stored_at(own, output.name):
        # It is from an earlier run, whose records are being replaced.
        own = _dataset_ids(listing, names, request.notices) if request.keep_ids else None
    sources = [(str(path), LabelMap.load(path)) for path in other_splits(Path(output.name))]
    if own is not None:
        sources.append((f"the dataset {request.input}", own))
    known, origins = LabelMap._from_text(text, output.name), [output.name] if text else []
    for origin, labels in sources:
        _refuse_conflict(labels, origin, known, " and ".join(origins))
        if added := [item for item in labels._items() if item.id not in known]:
            text += "\n" * bool(text) + LabelMap._from_items(added)._text()
            known = LabelMap._from_text(text, output.name)
        origins.append(origin)
    if new := sorted(name for name in names if known.id_of(name) is None):
        if text:
            text += "\n"
            for name in new:
                notice = f"given the next free id, since {origins[0]} lacks the class"
                request.notices.add(notice, repr(name))
        text += _label_map(None, next_free_ids(new, known), listing.keypoint_names)._text()
    labels = LabelMap._from_text(text, output.name)
    if request.keep_ids and own is not None:
        _refuse_renumbering(listing, labels)
    return labels, output.choose(text, extends_kept=True) if labels else None


def _refuse_conflict(labels: LabelMap, origin: str, known: LabelMap, known_origin: str) -> None:
    for label, name in labels.items():
        its_label = known.id_of(name)
        if its_label != label and (its_label is not None or label in known):
            raise ValueError(
                f"{brief(name)} has id {label} in {origin}, which conflicts with {known_origin}. "
                f"Splits must agree: give {argument('label_map')} with the ids of the records "
                "that are already there. If these are different datasets, write to another folder."
            )


def refuse_other_ids(given: LabelMap, outputs: Sequence[str]) -> None:
    """Refuse a given label map that contradicts that of a split which was packed earlier."""
    for other in set(other_splits(Path(outputs[0]))) - {Path(os.path.abspath(o)) for o in outputs}:
        names = f"{other.name.partition('.')[0]}_{LABEL_MAP_NAME}", LABEL_MAP_NAME
        if file := next(filter(Path.is_file, map(other.with_name, names)), None):
            _refuse_conflict(given, "the given label map", LabelMap.load(file), str(file))


def _refuse_renumbering(listing: Listing, labels: LabelMap) -> None:
    """Refuse a label map in the dataset's folder that contradicts the annotations' numbers."""
    # `unpack` leaves a label map with the ids that YOLO's numbers stand for.
    if listing.id_offset:
        return
    shift = any(number == 0 for _, number in listing.numbering)
    for name, number in listing.numbering:
        label = labels.id_of(name)
        if number and isinstance(number, int) and label not in (None, number, number + shift):
            raise ValueError(
                f"{brief(name)} has id {number} in the annotations, but would get {label} from "
                f"{listing.root / LABEL_MAP_NAME}. Move that file away, or follow it with "
                f"{argument('keep_ids', False)}."
            )


@dataclass
class ClassTable:
    """Collects the classes of unpacked records, and then gives each one id and one name."""

    given: LabelMap | None
    # Whether a record is of TFDS, which counts from 0 even if no record has class 0.
    is_zero_based: bool = False
    stored_keypoint_names: dict[StoredClass, list[str]] = field(default_factory=dict)
    ids: dict[StoredClass, int] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)
    # The classes whose id depends on which other classes the records have.
    unnumbered: list[str] = field(default_factory=list)

    @property
    def first_id(self) -> int:
        """The id that the records count their classes from."""
        return min([0 if self.is_zero_based and not self.given else 1, *self.ids.values()])

    def keypoint_names(self) -> dict[str, list[str]]:
        """By class. The records' own take priority over the label map's."""
        in_map = self.given._keypoint_names if self.given else {}
        names = {name: list(points.values()) for name, points in in_map.items() if points}
        stored = self.stored_keypoint_names
        return names | {self.names[self.ids[each]]: stored[each] for each in stored}

    def add(self, stored: StoredClass) -> None:
        self.ids.setdefault(stored, 0)

    def assign_ids(self, notices: Notices) -> None:
        """As in TensorFlow, a class's text takes priority over the id that is stored with it."""
        flag = argument("label_map")
        classes = [("object", None) if stored == ("", None) else stored for stored in self.ids]
        classes.sort(key=lambda stored: stored[1] or 0)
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
        for name, stored in self.ids:
            assigned = stored if not name and stored is not None else by_name[name or "object"]
            if stored is not None and not self.given and stored not in names:
                assigned, names[stored] = stored, f"{name or 'object'}_{stored}"
                notices.add("two ids have this name, so the higher one is added to it", repr(name))
            elif stored not in (None, assigned):
                notice = "text and id disagree with the label map or other records: text is used"
                notices.add(notice, f"{name!r} with id {stored}")
            self.ids[name, stored] = assigned
        self.names = dict(sorted(names.items()))

    def to_text(self, notices: Notices) -> str:
        """The label map for packing again, in which ids start at 1 as training requires."""
        given, names = self.given, dict(self.names)
        low = sorted({label for label in self.ids.values() if label < 1})
        if (first := self.first_id) < 1 and (not given or first in given):
            names = {label + 1 - first: name for label, name in names.items()}
            notice = f"the records count classes from {first}, so its ids are {1 - first} higher"
            notices.add(notice, LABEL_MAP_NAME)
        elif low:
            # The ids of the given label map stay, and only the others move.
            for free, label in enumerate(low, max([0, *names]) + 1):
                names[free] = names.pop(label)
                notice = f"it has id {free} in {LABEL_MAP_NAME}, since ids start at 1"
                notices.add(notice, f"class {label}")
        base = given if given and all(label in names for label in given) else None
        added = {label: name for label, name in names.items() if label not in (base or ())}
        return _label_map(base, added, self.keypoint_names())._text()
