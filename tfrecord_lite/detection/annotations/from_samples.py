"""From a sample to an entry: boxes in pixels, and classes as the record has them."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite.detection.annotations.class_tables import ClassTable, StoredClass
from tfrecord_lite.detection.annotations.entries import Annotation, Entry
from tfrecord_lite.detection.annotations.formats import format_named
from tfrecord_lite.detection.annotations.layout import PICTURE_SUFFIXES, stem_of
from tfrecord_lite.detection.annotations.masks import runs_of
from tfrecord_lite.detection.annotations.names import Names, safe_name
from tfrecord_lite.detection.annotations.problems import AnnotationError, Invalid, Notices, shown
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.label_maps import items_of
from tfrecord_lite.detection.parse import text_of
from tfrecord_lite.detection.samples import Sample, image_size
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.images import encode_image, fit_images

_CLASS_KEYS = ("image/class/text", "image/class/label", "label", "class")


class Converted(NamedTuple):
    """`truth` is kept beside COCO's predictions, and `whole` is the class of the picture."""

    entry: Entry
    truth: list[Annotation]
    whole: StoredClass | None


@dataclass
class Converter:
    format: str
    table: ClassTable
    notices: Notices
    predictions: bool
    min_score: float
    label_key: str | None
    masks: bool
    # YOLO would take labels/classes.txt for the list of classes.
    _names: Names = field(default_factory=lambda: Names(["classes"]))
    _point_names: dict[StoredClass, list[str]] = field(default_factory=dict)
    _count: int = 0
    _has_truth: bool = False
    _has_predictions: bool = False

    def convert(self, sample: Sample) -> tuple[Converted, bytes | None]:
        """The annotations, and the bytes of the picture's file."""
        data = encode_image(sample.image) if sample.format == "raw" else sample.encoded
        entry = Entry(f"{sample.path}, record {sample.index}", source_id=sample.source_id)
        truth, whole = [], None
        if self.format == "folders":
            if not data:
                raise Invalid(
                    "it has no picture file under image/encoded or image, nor in --images"
                )
            whole = _class_of_picture(sample, self.label_key)
            self.table.see(whole)
        else:
            entry.size = size = self._size(sample, data)
            wanted = sample.predictions if self.predictions else sample.truth
            if self.predictions and self.format == "coco":
                truth = self._objects(sample.truth, size, entry)
            elif self.predictions and sample.truth.names and sample.truth.labels is not None:
                # Predictions have only ids, which the truth may name.
                for stored in zip(sample.truth.names, sample.truth.labels.tolist(), strict=True):
                    self.table.see(stored)
            if wanted is not None:
                if self.predictions and wanted.scores is not None:
                    wanted = wanted[~(wanted.scores < self.min_score)]
                entry.objects = self._objects(wanted, size, entry)
            if not data and not self.predictions:
                self.notices.add("it has no picture to write: give --images", entry.origin)
        self._has_truth |= len(sample.truth) > 0
        self._has_predictions |= sample.predictions is not None
        entry.picture = Path(format_named(self.format).PICTURE_FOLDER, self._file_name(sample))
        self._count += 1
        return Converted(entry, truth, whole), data

    def finish(self) -> None:
        if not self._count:
            raise AnnotationError("there are no records to unpack")
        if self.predictions and not self._has_predictions:
            raise AnnotationError(
                "no record holds predictions, under image/detection/: leave out --predictions"
            )
        if not (self.predictions or self._has_truth or self.format == "folders"):
            advice = "give --predictions" if self._has_predictions else "classes unpack as folders"
            self.notices.add(f"they hold no true boxes ({advice})", "the records")
        self.table.settle(self.notices)

    def keypoint_names(self) -> dict[str, list[str]]:
        table = self.table
        items = items_of(table.given) if table.given else []
        named = {item.id: [point.label for point in item.keypoints] for item in items}
        named |= {table.ids[stored]: names for stored, names in self._point_names.items()}
        return {table.names[label]: names for label, names in named.items() if names}

    def _size(self, sample: Sample, data: bytes | None) -> tuple[int, int]:
        width, height = (data and image_size(data)) or (sample.width or 0, sample.height or 0)
        if width > 0 and height > 0:
            return width, height
        if self.format == "yolo":
            return 1, 1
        raise Invalid("it has neither a picture nor a size, which pixels need: give --images")

    def _objects(self, boxes: Boxes, size: tuple[int, int], entry: Entry) -> list[Annotation]:
        objects = _annotations_of(boxes, size, masks=self.masks and self.format == "coco")
        for found in objects:
            self.table.see((found.name, found.label))
        for found, names in zip(objects, _keypoint_names_in(boxes), strict=False):
            if names:
                self._point_names[found.name, found.label] = names
        has_more = boxes._stored_masks is not None and any(map(len, boxes._stored_masks))
        if self.format != "coco" and (has_more or any(found.keypoints for found in objects)):
            self.notices.add("masks and keypoints are left out: only coco holds them", entry.origin)
        if self.format == "yolo" and any(found.is_crowd or found.difficult for found in objects):
            self.notices.add("crowd and difficult flags are left out: yolo has none", entry.origin)
        return objects

    def _file_name(self, sample: Sample) -> str:
        """Stems must differ too, since annotation files take their names from them."""
        given = sample.filename.strip() or sample.source_id
        stem = stem_of(given) or f"{self._count:06d}"
        suffix = next((given[-len(s) :] for s in PICTURE_SUFFIXES if given.lower().endswith(s)), "")
        if not suffix or sample.format == "raw":
            kind = sample.format or "jpeg"
            suffix = {"jpeg": ".jpg", "raw": ".png"}.get(kind, f".{kind}")
        if self.format == "folders":
            return f"{self._count}-{safe_name(stem)}{suffix}"
        name = self._names.claim(stem)
        if name != stem:
            notice = "renamed, since the name is taken or unsafe"
            self.notices.add(notice, f"{shown(given)} (now {name}{suffix})")
        return name + suffix


def _annotations_of(boxes: Boxes, size: tuple[int, int], *, masks: bool) -> list[Annotation]:
    """As stored, even if outside the picture: people unpack records to correct them."""
    if not np.isfinite(boxes.xyxyn).all():
        raise Invalid("a box is not finite")
    if boxes.scores is not None and not np.isfinite(boxes.scores).all():
        raise Invalid("a score is not finite")
    count = len(boxes)
    names = boxes.names or [""] * count
    corners = (boxes.xyxyn.astype(float) * (size * 2)).tolist()
    objects = [Annotation(name, box) for name, box in zip(names, corners, strict=True)]
    columns: dict[str, Any] = {"label": boxes.labels, "score": boxes.scores}
    for name in ("is_crowd", "difficult", "truncated", "area", "view"):
        values = boxes.extras.get(name)
        if values is not None and values.ndim == 1 and (values.dtype == object) == (name == "view"):
            columns[name] = values if name == "view" else np.nan_to_num(values)
    for name, values in columns.items():
        for found, value in zip(objects, () if values is None else values.tolist(), strict=False):
            value = float(f"{value:.8g}") if isinstance(value, float) else value
            setattr(found, name, text_of(value) if isinstance(value, bytes) else value)
    if boxes.keypoints is not None:
        is_there = np.isfinite(boxes.keypoints).all(axis=2)
        visibility = np.where(is_there, 2 if boxes.visibility is None else boxes.visibility, 0)
        points = np.where(visibility[..., None] > 0, boxes.keypoints * size, 0)
        for found, rows in zip(objects, np.dstack([points, visibility]), strict=True):
            found.keypoints = rows.ravel().tolist()
    if masks:
        _add_masks(objects, boxes, size)
    return objects


def _add_masks(objects: list[Annotation], boxes: Boxes, size: tuple[int, int]) -> None:
    try:
        masks = boxes.masks
    except DecodeError as error:
        raise Invalid(f"{error.args[0]} (to leave masks out, give --no-masks)") from None
    for found, mask in zip(objects, () if masks is None else masks, strict=False):
        if mask.shape != size[::-1]:
            mask = fit_images([mask * np.uint8(255)], size[::-1], "stretch")[0] > 127
        found.segmentation = runs_of(mask)
        found.area = found.area or int(mask.sum())


def _keypoint_names_in(boxes: Boxes) -> list[list[str]]:
    """For each object; none if the record does not name them."""
    texts = boxes.extras.get("keypoint/text")
    if texts is None or texts.ndim != 2 or texts.dtype != object:
        return []
    return [[text_of(text) for text in row if text] for row in texts]


def _class_of_picture(sample: Sample, key: str | None) -> StoredClass:
    """By the usual keys; else that of the objects, if they have one in common."""
    name, label = "", None
    for each in [key] if key else _CLASS_KEYS:
        values = sample.features.get(each)
        if values is not None and len(values) > 1:
            raise Invalid(f"{each!r} has {len(values)} values, but a folder is one class")
        for value in () if values is None else values:
            if isinstance(value, bytes):
                name = name or text_of(value)
            elif label is None and isinstance(value, np.number) and float(value).is_integer():
                label = int(value)
    if name or label is not None:
        return name, label
    classes = {(o.name, o.label) for o in _annotations_of(sample.truth, (1, 1), masks=False)}
    if key or len(classes) != 1:
        found = f"objects of {len(classes)} classes" if classes and not key else "no class"
        raise Invalid(f"it has {found}: name the key of the picture's class with --label-key")
    return classes.pop()
