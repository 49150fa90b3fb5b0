"""Applying the requested corrections to one sample, and counting what they change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._wording import shortened
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.box_faults import first_in_pixels, has_area, keypoints_in_pixels
from tfrecord_lite.detection.checks.findings import Subject
from tfrecord_lite.detection.classes import box_classes, map_for_labels_of
from tfrecord_lite.detection.fixes import boxes as box_fixes
from tfrecord_lite.detection.fixes import images as image_fixes
from tfrecord_lite.detection.fixes.class_edits import ClassEdits
from tfrecord_lite.detection.fixes.related_keys import (
    cannot_follow,
    follow_size,
    keep_boxes,
    kept_values,
    refuse_outlines,
)
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.parse import image_classes, values_under
from tfrecord_lite.detection.resizing import changed_layers, place_masks, scale_areas
from tfrecord_lite.detection.samples import Sample, box_groups, image_size, raw_pixels, size_of
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.features.images.editing import place_encoded
from tfrecord_lite.features.images.headers import exif_orientation
from tfrecord_lite.features.images.pixels import place_array
from tfrecord_lite.features.images.placement import Size, place
from tfrecord_lite.features.values import BYTES, BytesList, object_array

_IMAGE_CONFIDENCE = "image/class/confidence"


@dataclass
class Outcome:
    """What happened to one record.

    Attributes:
        subject: Where it was read.
        payload: The record, which is replaced if its sample changes.
        counts: By option, and by the name of a field of `Change`.
        warnings: What the user must be told about the record.
        is_dropped: Whether the record is left out.
        relabelled: Each old and new label of a box that `relabel` found by its text.
        without_text: Each label that it could not look up, with the key of its list.
    """

    subject: Subject
    payload: bytes
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    is_dropped: bool = False
    relabelled: set[tuple[int, int]] = field(default_factory=set)
    without_text: dict[int, str] = field(default_factory=dict)

    def count(self, option: str, what: str, number: int | np.integer = 1) -> None:
        if number:
            self.counts[option, what] += int(number)
            self.counts[option, "records_changed"] = 1

    def drop(self, option: str) -> None:
        self.counts = Counter({(option, "records_dropped"): 1})
        self.is_dropped = True


class Corrections(NamedTuple):
    """The options of `fix` that were given, in the order in which they are applied."""

    exclude: bool
    dedupe: bool
    auto_orient: bool
    swap_xy: bool
    swap_divisors: bool
    normalize: bool
    clip: bool
    rename: bool
    classes: bool
    relabel: bool
    drop_bad_boxes: bool
    max_side: int | None

    @property
    def changes_pixels(self) -> bool:
        return self.auto_orient or self.max_side is not None

    @property
    def changes_meaning(self) -> bool:
        """Whether a record that is left as it is would disagree with the others."""
        return self.swap_xy or self.swap_divisors or self.rename or self.classes or self.relabel


@dataclass(frozen=True)
class SampleFixer:
    """Applies the corrections that act on a single sample.

    Attributes:
        asked: The corrections.
        edits: The renames and the classes to keep, if any.
        old_map, new_map: The label map before and after `edits`.
        is_classification: The dataset has no boxes, so `edits` apply to the classes of its images.
    """

    asked: Corrections
    edits: ClassEdits | None
    old_map: LabelMap
    new_map: LabelMap
    is_classification: bool

    def apply(self, sample: Sample, outcome: Outcome) -> None:
        """Change `sample` in place. Each step relies on the ones before it."""
        if sample.encoded is None and self.asked.changes_pixels:
            outcome.warnings.append(f"there is no image under {keys.ENCODED} to rotate or scale")
        if self.asked.auto_orient:
            _auto_orient(sample, outcome)
        if self.asked.swap_xy:
            for _, boxes in box_groups(sample):
                refuse_outlines(sample, boxes)
                outcome.count("swap_xy", "boxes_changed", box_fixes.swap_xy(boxes).sum())
        if self.asked.swap_divisors and len(sample.truth):
            size = _required_size(sample, "swap_divisors")
            changed = box_fixes.swap_divisors(sample.truth, size)
            outcome.count("swap_divisors", "boxes_changed", changed.sum())
        if self.asked.normalize:
            for _, boxes in box_groups(sample):
                if first_in_pixels(boxes) or keypoints_in_pixels(boxes).any():
                    size = _required_size(sample, "normalize")
                    changed = box_fixes.scale_pixels(boxes, 1 / size[0], 1 / size[1])
                    outcome.count("normalize", "boxes_changed", changed.sum())
        if self.asked.clip:
            self._clip(sample, outcome)
        if self.edits is not None:
            self._for_labels_of(sample)._edit_classes(self.edits, sample, outcome)
        if outcome.is_dropped:
            return
        if self.asked.relabel:
            self._for_labels_of(sample)._relabel(sample, outcome)
        if self.asked.drop_bad_boxes:
            _drop_bad_boxes(sample, outcome)
        if self.asked.max_side is not None:
            _limit_size(sample, self.asked.max_side, outcome)

    def _for_labels_of(self, sample: Sample) -> SampleFixer:
        """The labels of TFDS count from 0, also if the label map counts from 1."""
        return self if map_for_labels_of(sample, self.old_map) is self.old_map else self._lowered

    @cached_property
    def _lowered(self) -> SampleFixer:
        return replace(self, old_map=self.old_map._lowered, new_map=self.new_map._lowered)

    def _clip(self, sample: Sample, outcome: Outcome) -> None:
        truth = sample.truth
        had_area = has_area(truth.xyxyn)
        outcome.count("clip", "boxes_changed", box_fixes.clip(truth, _size(sample)).sum())
        if first_in_pixels(truth):
            if not self.asked.normalize:
                raise DecodeError(
                    f"boxes in pixels cannot be clipped: add {argument('normalize', True)}"
                )
            outcome.warnings.append(
                "a box is still several times the size of its image, so it was not clipped"
            )
        if not self.asked.drop_bad_boxes and (had_area & ~has_area(truth.xyxyn)).any():
            raise DecodeError(
                "a box lies wholly outside its image, and would be empty after clipping: add "
                f"{argument('drop_bad_boxes', True)}"
            )

    @cached_property
    def _changes_ids(self) -> bool:
        """Whether `edits` drop a class, or give it another id."""
        edits = self.edits
        return edits is not None and any(
            (new := edits(name)) is None or self.new_map.id_of(new) != label
            for label, name in self.old_map.items()
        )

    def _edit_classes(self, edits: ClassEdits, sample: Sample, outcome: Outcome) -> None:
        for _, boxes in box_groups(sample):
            labels = None if boxes.labels is None else boxes.labels.tolist()
            names, labels, keep, renamed = self._edited_lists(edits, boxes.names, labels)
            boxes.names = names
            boxes.labels = None if labels is None else np.array(labels, np.int64)
            outcome.count("rename", "boxes_changed", sum(renamed))
            outcome.count("classes", "boxes_dropped", keep.count(False))
            keep_boxes(sample, boxes, np.array(keep, bool))
        self._edit_image_classes(edits, sample, outcome)
        if self._changes_ids and not outcome.is_dropped:
            _refuse_class_mask(sample)

    def _edit_image_classes(self, edits: ClassEdits, sample: Sample, outcome: Outcome) -> None:
        """With boxes, an image's own labels may use another label map, so only text is matched."""
        old_labels, old_names = image_classes(sample.features)
        if not (old_names or (old_labels and self.is_classification)):
            return
        is_paired = not old_names or len(old_labels) == len(old_names)
        names, labels, keep, renamed = self._edited_lists(
            edits, old_names or None, old_labels if is_paired else None
        )
        if not self.is_classification:
            keep = [True] * len(keep)
        if not any(keep):
            outcome.drop("classes")
            return
        outcome.count("rename", "images_changed", any(renamed))
        outcome.count("classes", "images_changed", not all(keep))
        if all(keep) and not any(renamed):
            return
        lists = sample.features
        if names is not None:
            lists[keys.IMAGE_TEXT] = BytesList(name.encode() for name in names)
        if labels is not None:
            lists[keys.IMAGE_LABEL] = np.array(labels, np.int64)
        for key in (keys.IMAGE_TEXT, keys.IMAGE_LABEL, _IMAGE_CONFIDENCE):
            if (values := lists.get(key)) is not None and len(values) == len(keep):
                lists[key] = kept_values(values, keep)

    def _edited_lists(
        self, edits: ClassEdits, names: list[str] | None, labels: list[int] | None
    ) -> tuple[list[str] | None, list[int] | None, list[bool], list[bool]]:
        """The new names and labels, and for each row whether it is kept and was renamed."""
        # A label that the map lacks has no name, so `classes` drops it and `rename` leaves it.
        old_names = [
            text or ("" if label is None else self.old_map.get(label, ""))
            for text, label in zip_longest(names or (), labels or ())
        ]
        new_names = None if names is None else list(names)
        new_labels = None if labels is None else list(labels)
        keep, renamed = [], []
        for row, old in enumerate(old_names):
            new = edits(old)
            keep.append(new is not None)
            renamed.append(new is not None and new != old)
            if new is None:
                continue
            if new_names and new_names[row]:
                new_names[row] = new
            label = self.new_map.id_of(new)
            has_new_id = new != old or label != self.old_map.id_of(old)
            if new_labels is not None and label is not None and has_new_id:
                renamed[row] |= new_labels[row] != label
                new_labels[row] = label
        return new_names, new_labels, keep, renamed

    def _relabel(self, sample: Sample, outcome: Outcome) -> None:
        for group, boxes in box_groups(sample):
            labels = []
            for name, old in box_classes(boxes):
                label = self._id_of(name) if name else old
                labels.append(label)
                if old is not None and label is not None:
                    if name:
                        outcome.relabelled.add((old, label))
                    else:
                        outcome.without_text[old] = group.prefix + group.label
                outcome.count("relabel", "boxes_changed", label != old)
            if labels and None not in labels:
                boxes.labels = np.array(labels, np.int64)
            elif any(boxes.names or ()):
                raise DecodeError("a box has neither a class text nor a label. Give it a class.")
        if any(old != new for old, new in outcome.relabelled):
            _refuse_class_mask(sample)
        old_labels, names = image_classes(sample.features)
        # With boxes, an image's own labels may use another label map.
        has_box_lists = keys.TRUTH.prefix + keys.CORNERS[0] in (sample._stored or {})
        if has_box_lists and any(self.new_map.id_of(name) is None for name in names):
            return
        if len(old_labels) == len(names) and (new := [*map(self._id_of, names)]) != old_labels:
            sample.features[keys.IMAGE_LABEL] = np.array(new, np.int64)
            outcome.count("relabel", "images_changed")

    def _id_of(self, name: str) -> int:
        label = self.new_map.id_of(name)
        if label is None:
            raise DecodeError(
                f"the label map has no class {shortened(name, 100)}. Add it to the map, correct it "
                f"with {argument('rename')}, or list the other classes in {argument('classes')}."
            )
        return label


def _refuse_class_mask(sample: Sample) -> None:
    for key in (keys.CLASS_MASK, "image/panoptic/category_mask"):
        if any(values_under(sample.features, key, BYTES)):
            raise cannot_follow(key, "class ids change, but this mask would keep the old ones")


def _size(sample: Sample) -> Size | None:
    """The image's real size, or else the stored one."""
    if sample.encoded and sample.format != "raw" and (size := image_size(sample.encoded)):
        return size
    return size_of(sample)


def _required_size(sample: Sample, option: str) -> Size:
    size = _size(sample)
    if size is None:
        raise DecodeError(
            f"{argument(option, True)} needs the image's size, but the record has neither an image "
            f"nor {keys.WIDTH} and {keys.HEIGHT}"
        )
    if size != (sample.width, sample.height):
        raise DecodeError(
            f"{argument(option, True)} needs the size that the boxes were drawn on, but the image "
            f"is {size[0]}x{size[1]} and the record says {sample.width}x{sample.height}. To use "
            f"the image's, first run `tfrecord-lite copy --drop {keys.WIDTH},{keys.HEIGHT}`. To "
            f"use the record's, convert the boxes in Python."
        )
    return size


def _drop_bad_boxes(sample: Sample, outcome: Outcome) -> None:
    for _, boxes in box_groups(sample):
        # Dropping a model's empty or repeated predictions would improve its scores.
        keep = ~box_fixes.bad_rows(boxes) if boxes is sample.truth else box_fixes.finite_rows(boxes)
        keep_boxes(sample, boxes, keep)
        outcome.count("drop_bad_boxes", "boxes_dropped", (~keep).sum())


def _auto_orient(sample: Sample, outcome: Outcome) -> None:
    if not sample.encoded or sample.format == "raw":
        return
    orientation, old_size = exif_orientation(sample.encoded), image_size(sample.encoded)
    if orientation == 1:
        return
    try:
        rotated = image_fixes.orient(sample.encoded, orientation)
        # Masks were drawn with the boxes, unless their size shows that they match the old pixels.
        if old_size is not None and image_size(rotated) != old_size:
            _change_masks(
                sample,
                old_size,
                lambda data, _: image_fixes.orient(data, orientation),
                lambda masks: image_fixes.orient_array(masks, orientation),
            )
    except DecodeError:
        outcome.warnings.append("the image or a mask cannot be decoded, so it was not rotated")
        return
    sample.encoded = rotated
    if old_size and (size := image_size(rotated)) and size != old_size:
        follow_size(sample, old_size, size)
    outcome.count("auto_orient", "images_changed")


def _limit_size(sample: Sample, max_side: int, outcome: Outcome) -> None:
    old_size = _size(sample)
    if not sample.encoded or old_size is None or max(old_size) <= max_side:
        return
    size = width, height = place(old_size, (max_side, max_side), "pad").scaled
    placement = place(old_size, size, "stretch")

    def resize(data: bytes, is_mask: bool = False) -> bytes:
        return place_encoded(data, placement, "nearest" if is_mask else "lanczos")

    try:
        if sample.format == "raw":
            resized = place_array(raw_pixels(sample.encoded, *old_size), placement).tobytes()
        else:
            resized = resize(sample.encoded)
        _change_masks(sample, old_size, resize, lambda masks: place_masks(masks, placement))
    except DecodeError:
        outcome.warnings.append("the image or a mask cannot be decoded, so it was not scaled")
        return
    sample.encoded = resized
    sample.width, sample.height = size
    x_factor, y_factor = width / old_size[0], height / old_size[1]
    for _, boxes in box_groups(sample):
        refuse_outlines(sample, boxes, only_in_pixels=True)
        box_fixes.scale_pixels(boxes, x_factor, y_factor)
        scale_areas(boxes, old_size, size)
    outcome.count("max_side", "images_changed")
    follow_size(sample, old_size, size)


def _change_masks(
    sample: Sample,
    size: Size,
    change_encoded: Callable[[bytes, bool], bytes],
    change_floats: Callable[[Array], Array],
) -> None:
    """Change every mask and extra channel of this size, or none if one cannot be decoded."""

    def changed(data: bytes, is_mask: bool) -> bytes:
        return change_encoded(data, is_mask) if image_size(data) == size else data

    masks = []
    for _, boxes in box_groups(sample):
        stored = boxes._stored_masks
        if stored is not None and stored.dtype == object:
            stored = object_array([changed(data, True) for data in stored])
        elif stored is not None and len(stored) and stored.shape[:0:-1] == size:
            stored = change_floats(stored)
        masks.append((boxes, stored))
    layers = changed_layers(sample.features, changed)
    for boxes, stored in masks:
        boxes._set_stored_masks(stored)
    sample.features.update(layers)
