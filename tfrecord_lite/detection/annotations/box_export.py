"""Turning detection records into entries, for the formats that hold boxes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.annotations.dataset_layout import stem_of
from tfrecord_lite.detection.annotations.entries import Annotation, Entry
from tfrecord_lite.detection.annotations.export import Converted, Export
from tfrecord_lite.detection.annotations.formats import voc
from tfrecord_lite.detection.annotations.image_files import file_for, for_boxes
from tfrecord_lite.detection.annotations.problems import AnnotationError, Invalid
from tfrecord_lite.detection.annotations.segmentation import as_voc_mask, encode_segmentation
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.classes import box_classes, with_ids_of_map
from tfrecord_lite.detection.duplicates import image_digest
from tfrecord_lite.detection.image_ids import image_id
from tfrecord_lite.detection.parse import counts_from_zero, text_of, values_under
from tfrecord_lite.detection.reading import SampleMaker
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.images.pixels import fit_images
from tfrecord_lite.features.values import BYTES
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.split_names import TRAIN

# Keys whose values can be read from the image itself.
_REDUNDANT_KEYS = ("image/channels", "image/depth", "image/colorspace", keys.CLASS_MASK_FORMAT)
_UNREPORTED_KEYS = (*_REDUNDANT_KEYS, keys.CLASS_MASK)
# The per-object lists that each format supports, besides boxes and classes.
_SUPPORTED_LISTS = {
    "coco": ("is_crowd", "difficult", "area", "mask", "keypoint/x", "keypoint/text"),
    "voc": ("is_crowd", "difficult", "truncated", "view", "score"),
    "csv": ("is_crowd", "difficult"),
    "yolo": ("is_crowd", "score"),
}


class BoxExporter:
    """Gives boxes in pixels, and classes as the records store them."""

    def __init__(self, export: Export, files: Sequence[RecordFile]) -> None:
        self.export, self.format = export, export.format
        self.table, self.notices = export.classes, export.notices
        self._maker = SampleMaker(None, export.images, files=files)
        self._first_uses: dict[bytes, tuple[str, str]] = {}
        self._has_truth = self._has_box_keys = self._has_predictions = False

    def convert(
        self, features: Mapping[str, Any], path: str, origin: str, split: str | None
    ) -> Converted:
        sample = self._maker.from_features(features, path)
        name = sample.filename.strip() or sample.source_id
        frame = sample.image if sample.format == "raw" else sample.encoded
        file = file_for(b"" if frame is None else frame, name, origin, self.notices)
        file = for_boxes(file, origin, self.notices, is_yolo=self.format == "yolo")
        if split and file.data and self.format == "yolo" and not self.export.predictions:
            self._refuse_leak(file.data, origin, split)
        self.table.is_zero_based |= counts_from_zero(sample)
        entry = Entry(origin, source_id=sample.source_id, image_id=image_id(sample))
        self._has_box_keys |= any("bbox" in key for key in sample._stored or ())
        sample = with_ids_of_map(sample, self.table.given)
        entry.size = size = self._size(sample, file.data)
        truth, predictions = sample.truth, sample.predictions
        if not self.export.predictions:
            entry.objects = self._objects(truth, size, keys.TRUTH, origin)
        elif self.format == "coco":
            entry.truth = self._objects(truth, size, keys.TRUTH, origin)
        elif truth.names and truth.labels is not None:
            # Predictions have only ids, and the ground truth may have their names.
            for stored in box_classes(truth):
                self.table.add(stored)
        if self.export.predictions and predictions is not None:
            if predictions.scores is not None:
                predictions = predictions[~(predictions.scores < self.export.min_score)]
            entry.objects = self._objects(predictions, size, keys.PREDICTIONS, origin)
        for key, values in sample.features.items():
            if key not in _UNREPORTED_KEYS and values is not None and len(values):
                self._report_left_out(key)
        class_mask = self._class_mask(sample)

        # Annotation files are named after the stem, so stems must differ too.
        folder = self.export.image_folder(split)
        stem = self.export.new_stem(folder, stem_of(name) or f"{self.export.records:06d}", name)
        entry.image = folder / (stem + file.suffix)
        files = {entry.image: file.data} if file.data else {}
        if not file.data and not self.export.predictions:
            self.notices.add(f"it has no image to write: give {argument('images')}", origin)
        if class_mask:
            entry.class_mask = Path(voc.MASK_FOLDER, f"{stem}.png")
            files[entry.class_mask] = class_mask
        self._has_truth |= bool(len(truth) or class_mask)
        self._has_predictions |= predictions is not None
        return [entry], files

    def refuse_missing_boxes(self) -> None:
        """Call this after the last record."""
        flag = argument("predictions", True)
        if self.export.predictions and not self._has_predictions:
            raise AnnotationError(
                f"no record holds predictions, under {keys.PREDICTIONS.prefix}: leave out {flag}"
            )
        is_background = self._has_box_keys and not self._has_predictions
        if not (self.export.predictions or self._has_truth or is_background):
            advice = f"give {flag}" if self._has_predictions else "unpack them as folders or images"
            raise AnnotationError(f"the records hold no ground truth boxes: {advice}")

    def _refuse_leak(self, data: bytes, origin: str, split: str) -> None:
        first, its_split = self._first_uses.setdefault(image_digest(data), (origin, split))
        if split != its_split and TRAIN in (split, its_split):
            raise Invalid(f"it is the same image as {first}, so it would be in two splits")

    def _size(self, sample: Sample, data: bytes) -> tuple[int, int]:
        header = image_header(data)
        width, height = (header and header.size) or (sample.width or 0, sample.height or 0)
        if width > 0 and height > 0:
            return width, height
        if self.format == "yolo":
            return 1, 1
        raise Invalid(
            f"it has neither an image nor a size, so its boxes cannot be given in pixels: "
            f"give {argument('images')}"
        )

    def _class_mask(self, sample: Sample) -> bytes | None:
        """The record's class mask as a VOC file, if it has one that is to be written."""
        stored = values_under(sample.features, keys.CLASS_MASK, BYTES)
        if not (self.export.masks and len(stored)):
            return None
        if self.format != "voc" or len(stored) > 1:
            self._report_left_out(keys.CLASS_MASK)
            return None
        return as_voc_mask(stored[0]) if stored[0] else None

    def _report_left_out(self, key: str) -> None:
        notice = f"left out, since {self.format} cannot hold this key"
        if key == keys.CLASS_MASK:
            notice = "left out, since only voc holds class masks"
        elif key.endswith(("/mask", "/keypoint/x")):
            notice = "left out, since only coco holds masks and keypoints"
        self.notices.add_name(notice, key)

    def _objects(
        self, boxes: Boxes, size: tuple[int, int], group: keys.Group, origin: str
    ) -> list[Annotation]:
        objects = _annotations_of(boxes, size)
        if self.export.masks and self.format == "coco":
            self._add_masks(objects, boxes, size, origin)
        for annotation in objects:
            self.table.add((annotation.name, annotation.label))
        texts = boxes.extras.get("keypoint/text")
        if texts is not None and texts.ndim == 2 and texts.dtype == object:
            for annotation, row in zip(objects, texts, strict=True):
                if names := [text_of(text) for text in row if text]:
                    self.table.stored_keypoint_names[annotation.name, annotation.label] = names

        # Leaving out a list of default values loses nothing, so it gives no warning.
        used = [name for name, values in boxes.extras.items() if not _is_default(name, values)]
        masks = boxes._stored_masks
        if self.export.masks and masks is not None and any(map(len, masks)):
            used.append("mask")
        if any(annotation.keypoints for annotation in objects):
            used.append("keypoint/x")
        if group is keys.TRUTH and boxes.scores is not None and len(boxes):
            used.append("score")
        for name in used:
            if name not in _SUPPORTED_LISTS[self.format]:
                self._report_left_out(group.prefix + name)
        if self.format == "yolo" and any(each.is_crowd for each in objects):
            self.notices.add("its crowds are left out, since YOLO has only single objects", origin)
            return [each for each in objects if not each.is_crowd]
        return objects

    def _add_masks(
        self, objects: list[Annotation], boxes: Boxes, size: tuple[int, int], origin: str
    ) -> None:
        try:
            masks = boxes.masks
        except DecodeError as error:
            advice = f"to leave masks out, give {argument('masks', False)}"
            raise Invalid(f"{error.problem} ({advice})") from None
        if masks is None:
            return
        if len(masks) and masks.shape[1:] != size[::-1]:
            self.notices.add("its masks are stretched to the size of its image", origin)
        for annotation, mask in zip(objects, masks, strict=True):
            if mask.shape != size[::-1]:
                mask = fit_images([mask * np.uint8(255)], size[::-1], "stretch")[0] > 127
            annotation.segmentation = encode_segmentation(mask)
            annotation.area = annotation.area or int(mask.sum())


def _is_default(name: str, values: Array) -> bool:
    """Also true for the lists that can be computed from others, or that go with keypoints."""
    if name in ("area", "keypoint/num", "keypoint/text"):
        return True
    if values.dtype == object:
        return all(isinstance(v, bytes) and v.lower() in (b"", b"unspecified") for v in values.flat)
    return bool((values == (1 if name.endswith("weight") else 0)).all())


def _annotations_of(boxes: Boxes, size: tuple[int, int]) -> list[Annotation]:
    """The boxes as stored, even if outside the image: people unpack records to correct them."""
    if not np.isfinite(boxes.xyxyn).all():
        raise Invalid("a box is not finite")
    if boxes.scores is not None and not np.isfinite(boxes.scores).all():
        raise Invalid("a score is not finite")
    corners = (boxes.xyxyn.astype(float) * (size * 2)).tolist()
    rows = zip(box_classes(boxes), corners, strict=True)
    objects = [Annotation(name, box, label=label) for (name, label), box in rows]
    columns = {} if boxes.scores is None else {"score": boxes.scores}
    for name in ("is_crowd", "difficult", "truncated", "area", "view"):
        values = boxes.extras.get(name)
        if values is not None and values.ndim == 1 and (values.dtype == object) == (name == "view"):
            columns[name] = values if name == "view" else np.nan_to_num(values)
    for name, values in columns.items():
        for each, value in zip(objects, values.tolist(), strict=False):
            value = float(f"{value:.8g}") if isinstance(value, float) else value
            setattr(each, name, text_of(value) if isinstance(value, bytes) else value)
    if boxes.keypoints is not None:
        is_finite = np.isfinite(boxes.keypoints).all(axis=2)
        visibility = np.where(is_finite, 2 if boxes.visibility is None else boxes.visibility, 0)
        points = np.where(visibility[..., None] > 0, boxes.keypoints * size, 0)
        for each, row in zip(objects, np.dstack([points, visibility]), strict=True):
            each.keypoints = row.ravel().tolist()
    return objects
