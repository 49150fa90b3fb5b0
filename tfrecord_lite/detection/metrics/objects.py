"""What statistics and evaluation need of a sample's boxes: classes, pixels, areas and crowds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection.boxes import UNKNOWN_LABEL, Boxes
from tfrecord_lite.detection.checks.geometry import Size, is_in_pixels
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.samples import Sample

# A class's text, or its id if it has no text.
ClassKey: TypeAlias = str | int
NO_CLASS = "(no class)"

# IoU does not depend on scale, so any size will do for an image whose size is unknown.
_ASSUMED_SIZE = (1000, 1000)
_FLOAT32_ERROR = 2.0**-23
_FLOAT64_ERROR = 1e-12


class Objects(NamedTuple):
    """The boxes of one image in COCO's form. Unlike `Boxes`, they hold no masks.

    Attributes:
        xywh: float64 `[n, 4]`, in pixels.
        classes: The class of each box.
        scores: 1 where none is stored.
        areas: In pixels. For truth the stored area, which is usually the mask's.
        is_crowd: bool `[n]`.
    """

    xywh: Array
    classes: Sequence[ClassKey]
    scores: Array
    areas: Array
    is_crowd: Array


def size_of(sample: Sample) -> Size | None:
    return (sample.width, sample.height) if sample.width and sample.height else None


def class_keys(boxes: Boxes) -> list[ClassKey]:
    labels = [NO_CLASS] * len(boxes) if boxes.labels is None else boxes.labels.tolist()
    if boxes.names is None:
        return list(labels)
    return [name or label for name, label in zip(boxes.names, labels, strict=True)]


def first_in_pixels(boxes: Boxes) -> list[float] | None:
    """The corners of the first box that is in pixels and not in fractions of the image."""
    large = boxes.xyxyn[(boxes.xyxyn > 1).any(axis=1)]
    return next(filter(is_in_pixels, large.tolist()), None)


def predicted_objects(boxes: Boxes, size: Size | None) -> Objects:
    xywh = _in_pixels(boxes.xyxyn, size or _ASSUMED_SIZE)
    scores = np.ones(len(boxes), np.float32) if boxes.scores is None else boxes.scores
    areas = xywh[:, 2] * xywh[:, 3]
    return Objects(xywh, class_keys(boxes), scores, areas, np.zeros(len(boxes), bool))


def true_objects(boxes: Boxes, size: Size | None) -> Objects:
    objects = predicted_objects(boxes, size)
    if (is_crowd := _numbers(boxes, "is_crowd")) is not None:
        objects = objects._replace(is_crowd=is_crowd != 0)
    if size and (stored := _numbers(boxes, "area")) is not None:
        # Some writers store the area as a fraction of the image, and others store 0.
        scaled = stored * size[0] * size[1]
        stored = np.where(scaled <= 1.01 * objects.areas, scaled, stored)
        objects = objects._replace(areas=np.where(stored > 0, stored, objects.areas))
    return objects


def is_padding(predictions: Objects) -> Array:
    """Models with a fixed number of outputs fill the unused ones with empty boxes of score 0."""
    return np.asarray((predictions.scores <= 0) & ~predictions.xywh[:, 2:].any(axis=1))


def _numbers(boxes: Boxes, name: str) -> Array | None:
    values = boxes.extras.get(name)
    if values is None or values.ndim != 1 or values.dtype.kind not in "biuf":
        return None
    return values.astype(np.float64)


def _in_pixels(xyxyn: Array, size: Size) -> Array:
    """x, y, width and height as they were annotated, so that 32 pixels are not 31.999998."""
    with np.errstate(invalid="ignore"):
        boxes = _restore_hundredths(xyxyn * np.array(size * 2, np.float64), _FLOAT32_ERROR)
        boxes[:, 2:] = _restore_hundredths(boxes[:, 2:] - boxes[:, :2], _FLOAT64_ERROR)
    return boxes


def _restore_hundredths(values: Array, relative_error: float) -> Array:
    rounded = values.round(2)
    return np.where(abs(rounded - values) <= relative_error * abs(values), rounded, values)


class ClassNames:
    """Names class ids: by the label map, or else by the text that boxes have beside their id.

    Attributes:
        label_map: The label map, or None.
        pairs: Each (id, text) that was seen on one box, in order of first appearance.
    """

    def __init__(self, label_map: LabelMap | None = None) -> None:
        self.label_map = label_map
        self.pairs: dict[tuple[int, str], None] = {}
        self._texts: dict[int, str] = {}
        self._ids: dict[str, int] = {}

    def learn(self, boxes: Boxes) -> None:
        if boxes.labels is not None and boxes.names:
            self.learn_pairs(zip(boxes.labels.tolist(), boxes.names, strict=True))

    def learn_pairs(self, pairs: Iterable[tuple[int, str]]) -> None:
        for label, text in pairs:
            if text and label != UNKNOWN_LABEL and (label, text) not in self.pairs:
                self.pairs[label, text] = None
                self._texts.setdefault(label, text)
                self._ids.setdefault(text, label)

    def resolve(self, key: ClassKey) -> ClassKey:
        """The class's name, which is its display name if it has one. An unknown id stays an id."""
        label_map = self.label_map
        if isinstance(key, str):
            label = label_map.id_of(key) if label_map else None
            return label_map[label] if label_map and label is not None else key
        if label_map:
            return label_map.get(key) or key
        return self._texts.get(key, key)

    def resolve_all(self, keys: Sequence[ClassKey]) -> list[ClassKey]:
        resolved = {key: self.resolve(key) for key in set(keys)}
        return [resolved[key] for key in keys]

    def name(self, key: ClassKey) -> str:
        """The name to show. An unknown id 7 is "7", or "id 7" if a class is named "7"."""
        resolved = self.resolve(key)
        is_taken = isinstance(resolved, int) and self.id_of(str(resolved)) is not None
        return f"id {resolved}" if is_taken else str(resolved)

    def id_of(self, key: ClassKey) -> int | None:
        if isinstance(key, int):
            return key
        return self.label_map.id_of(key) if self.label_map else self._ids.get(key)

    def in_order(self, keys: Iterable[ClassKey]) -> list[str]:
        """The names of these classes and the label map's, sorted by id and then by name."""
        listed = [
            label
            for label, name in (self.label_map or {}).items()
            if label or "background" not in name.lower()
        ]
        ids = {self.name(key): self.id_of(key) for key in (*keys, *listed)}
        return sorted(ids, key=lambda name: (ids[name] is None, ids[name] or 0, name))
