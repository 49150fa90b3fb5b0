"""Turning one entry into a sample, and checking its annotations against its image."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.annotations.entries import Annotation, Entry, Listing, Request
from tfrecord_lite.detection.annotations.image_files import (
    labelled_size,
    load_image,
    read_image_file,
)
from tfrecord_lite.detection.annotations.problems import Invalid, brief
from tfrecord_lite.detection.annotations.segmentation import (
    IGNORED,
    check_mask_size,
    decode_class_mask,
    decode_segmentation,
    renumber_class_mask,
    resize_mask,
)
from tfrecord_lite.detection.boxes import Boxes, is_in_pixels
from tfrecord_lite.detection.classes import is_background
from tfrecord_lite.detection.fixes.boxes import clip as clip_boxes
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.masks import encode_masks
from tfrecord_lite.detection.resizing import scale_areas
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.errors import argument
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.images.pixels import encode_image
from tfrecord_lite.features.images.placement import Size

_EXTRAS = ("is_crowd", "difficult", "truncated", "view", "area")
# A margin past the image's edge is the larger of some pixels and a fraction of the side.
# Within this margin, a box is clipped even without `clip`.
_CLIPPED_MARGIN = (1, 1e-3)
# Saving pixels with one decimal, or fractions with four, explains this much. It is not reported.
_ROUNDING_MARGIN = (0.1, 1e-4)


class _Fields:
    """The per-object lists of a dataset. Training needs every record to have the same ones."""

    def __init__(self, objects: Sequence[Annotation], *, are_predictions: bool) -> None:
        self.are_predictions = are_predictions
        self.scores = any(each.score is not None for each in objects)
        self.masks = any(each.segmentation for each in objects)
        self.keypoints = max((len(each.keypoints) // 3 for each in objects), default=0)
        self.extras = [
            name
            for name in _EXTRAS
            if not are_predictions and any(getattr(each, name) is not None for each in objects)
        ]


class SampleBuilder:
    """Builds the samples of one dataset, which all get the same per-object lists."""

    def __init__(self, listing: Listing, labels: LabelMap, request: Request) -> None:
        self.listing, self.labels, self.request = listing, labels, request
        objects = [each for entry in listing.entries for each in entry.objects]
        truth = [each for entry in listing.entries for each in entry.truth]
        self._has_boxes = bool(objects)
        self._object_fields = _Fields(objects, are_predictions=self.request.predictions)
        self._truth_fields = _Fields(truth, are_predictions=False)

    def build(self, entry: Entry, filename: str) -> Sample | None:
        """The entry's sample, or None after adding every problem to the entry's `faults`."""
        for annotation in entry.objects + entry.truth:
            annotation.label = entry.attempt(annotation.location, self._label, annotation.name, 1)
        features = {}
        if entry.class_name is not None:
            label = entry.attempt("", self._label, entry.class_name, 0)
            features = {keys.IMAGE_LABEL: label, keys.IMAGE_TEXT: entry.class_name}
        if not (image := entry.image and entry.attempt("", load_image, entry, self.request)):
            return None
        data, actual = image
        if not (size := entry.attempt("", labelled_size, entry, actual)):
            return None
        if entry.class_mask and (mask := entry.attempt("", self._class_mask, entry, size, actual)):
            features |= {keys.CLASS_MASK: mask, keys.CLASS_MASK_FORMAT: "png"}
        boxes = self._boxes(entry, entry.objects, size, actual, self._object_fields)
        truth = None
        if entry.truth:
            truth = self._boxes(entry, entry.truth, size, actual, self._truth_fields)
        if size != actual and not entry.faults:
            notice = "its size has changed since it was labelled, so its annotations are scaled too"
            self.request.notices.add(notice, entry.image)
        if entry.faults:
            return None
        return Sample(
            data,
            truth=truth if self.request.predictions else boxes,
            predictions=boxes if self.request.predictions else None,
            filename=filename,
            source_id=entry.source_id or filename,
            features=features,
        )

    def _label(self, name: str, lowest: int) -> int:
        label = self.labels.id_of(name)
        if label is None:
            nearest = self.labels._nearest_name(name)
            hint = f" (did you mean {nearest!r}?)" if nearest else ""
            raise Invalid(f"the class {brief(name)} is not in the label map{hint}")
        if label < lowest:
            raise Invalid(f"the label map gives {brief(name)} id 0, but training counts from 1")
        return label

    def _boxes(
        self, entry: Entry, objects: list[Annotation], size: Size, actual: Size, fields: _Fields
    ) -> Boxes | None:
        """The objects were labelled on an image of `size`, which now has the size `actual`."""

        def each(step: Callable[..., Any], *arguments: Any) -> list[Any]:
            return [entry.attempt(o.location, step, o, *arguments) for o in objects]

        corners = each(self._corners, entry, size, actual, fields.are_predictions)
        unit = (1, 1) if entry.is_normalized else size
        lists: dict[str, Any] = {
            "labels": [annotation.label for annotation in objects],
            "names": [annotation.name for annotation in objects],
            "scores": each(_score, fields) if fields.are_predictions else None,
            "masks": each(_mask, unit, actual, fields) if fields.masks and objects else None,
            "extras": {n: [_extra(o, n) for o in objects] for n in fields.extras if objects},
        }
        points = each(_keypoints, entry, size, fields.keypoints) if fields.keypoints else []
        if entry.faults:
            return None
        if points:
            stacked = np.array(points)
            lists |= {"keypoints": stacked[..., :2], "visibility": stacked[..., 2]}
            if names := self.listing.keypoint_names:
                padding = [""] * fields.keypoints
                lists["extras"]["keypoint/text"] = [
                    [*names.get(o.name, ()), *padding][: fields.keypoints] for o in objects
                ]
        boxes = Boxes.from_pixels(corners, *size, **lists)
        if size != actual:
            scale_areas(boxes, size, actual)
        if self.request.clip and objects:
            entry.changes["clip", "boxes_changed"] += int(clip_boxes(boxes, size).sum())
            for row in np.flatnonzero(((boxes.xyxyn < 0) | (boxes.xyxyn > 1)).any(axis=1)):
                fault = f"the box is far too large for the image of {size[0]}x{size[1]}"
                entry.faults.append(f"{objects[row].location}: {fault}")
        return boxes

    def _corners(
        self, annotation: Annotation, entry: Entry, size: Size, actual: Size, are_predictions: bool
    ) -> list[float]:
        """The box in pixels. A box that is slightly past the edge is moved onto it."""
        box, sides = annotation.box, size * 2
        corners = [v * s if entry.is_normalized else v for v, s in zip(box, sides, strict=True)]
        inside = [min(max(value, 0), side) for value, side in zip(corners, sides, strict=True)]
        xmin, ymin, xmax, ymax = inside
        is_outside = _is_outside(corners, sides, *_CLIPPED_MARGIN)
        if not all(math.isfinite(value) and abs(value) < 1e30 for value in corners):
            fault = "is not finite"
        elif corners[0] > corners[2] or corners[1] > corners[3]:
            fault = "is inverted: it ends before it starts"
        elif is_outside and entry.is_normalized and max(box) > 2:
            fault = "reaches outside the image: values must run from 0 to 1, not be pixels"
        elif are_predictions and is_in_pixels(np.divide(corners, sides).tolist()):
            fault = f"lies far outside the image of {size[0]}x{size[1]}"
        elif are_predictions:
            # A model's mistakes are part of its results.
            return corners
        elif is_outside and size[0] < actual[0]:
            # Clipping is no cure: the box may have been drawn on the larger image.
            fault = (
                f"does not fit the stated size, {size[0]}x{size[1]}. If it was drawn on the image "
                f"as it is, correct that to {actual[0]}x{actual[1]}; otherwise correct the box"
            )
        elif min((xmax - xmin) / size[0], (ymax - ymin) / size[1]) < 1e-6:
            fault = f"has no area inside the image of {size[0]}x{size[1]}"
        elif is_outside and self.request.clip:
            return corners
        elif is_outside:
            fault = f"reaches outside the image of {size[0]}x{size[1]}: give "
            fault += argument("clip", True)
        elif max(corners) <= 1 < min(size) and any(value % 1 for value in corners):
            fault = "lies within the first pixel: values must be pixels, not run from 0 to 1"
        elif not _is_outside(corners, sides, *_ROUNDING_MARGIN):
            return inside
        elif self.request.clip:
            entry.changes["clip", "boxes_changed"] += 1
            return inside
        else:
            notice = "the box reaches slightly outside the image, so it is clipped to the edge"
            self.request.notices.add(notice, f"{entry.origin}, {annotation.location}")
            return inside
        raise Invalid(f"the box from ({box[0]:g}, {box[1]:g}) to ({box[2]:g}, {box[3]:g}) {fault}")

    def _class_mask(self, entry: Entry, size: Size, actual: Size) -> bytes:
        """A PNG of class ids, of the size `actual`."""
        assert entry.class_mask
        try:
            data = read_image_file(entry.class_mask, "class mask")
            if (header := image_header(data)) and header.size not in (None, size, actual):
                raise Invalid(
                    f"the class mask is {header.width}x{header.height}, but the image is "
                    f"{actual[0]}x{actual[1]}"
                )
            numbers = decode_class_mask(data, self.listing.mask_colours)
            if self.listing.mask_names:
                numbers = renumber_class_mask(numbers, self._mask_id)
            elif self._has_boxes and not (self.listing.label_map or self.request.label_names):
                _check_mask_numbers(numbers, entry)
            return encode_image(resize_mask(numbers, actual))
        except Invalid as fault:
            raise Invalid(_with_mask_advice(str(fault))) from None

    def _mask_id(self, number: int) -> int:
        name = self.listing.mask_names.get(number)
        if name is None and number != IGNORED:
            raise Invalid(f"the class mask has the value {number}, which no class has")
        if name is None:
            return IGNORED
        return 0 if is_background(name) else self._label(name, 0)


def _is_outside(
    corners: Sequence[float], sides: Sequence[int], pixels: float, fraction: float
) -> bool:
    return any(
        max(-value, value - side) > max(pixels, fraction * side) + 1e-6
        for value, side in zip(corners, sides, strict=True)
    )


def _with_mask_advice(fault: str) -> str:
    return f"{fault}. To leave all masks out, give {argument('masks', False)}"


def _mask(annotation: Annotation, unit: Size, size: Size, fields: _Fields) -> bytes:
    """The mask as a PNG, so that memory holds only one decoded mask at a time."""
    if not annotation.segmentation:
        raise Invalid(_with_mask_advice("it has no segmentation, though other objects have one"))
    check_mask_size(*size)
    mask = decode_segmentation(annotation.segmentation, unit, size)
    # A model may predict an empty mask.
    if not (mask.any() or fields.are_predictions):
        raise Invalid(_with_mask_advice("its segmentation covers no pixel"))
    return encode_masks(mask[None])[0]


def _check_mask_numbers(numbers: Array, entry: Entry) -> None:
    """Where nothing names a class mask's numbers, they must be the ids of its image's boxes."""
    known = {0, IGNORED, *(annotation.label for annotation in entry.objects)}
    if other := set(np.unique(numbers).tolist()) - known:
        raise Invalid(
            f"the class mask has the value {min(other)}, which is the id of none of the image's "
            f"boxes: give {argument('label_map')} with the masks' numbers as its ids"
        )


def _score(annotation: Annotation, fields: _Fields) -> float:
    if annotation.score is None and fields.scores:
        raise Invalid("it has no score, though other predictions have one")
    score = 1.0 if annotation.score is None else annotation.score
    if not 0 <= score <= 1:
        raise Invalid(f"the score is {score:g}, not a number from 0 to 1")
    return score


def _keypoints(annotation: Annotation, entry: Entry, size: Size, count: int) -> Array:
    """`[count, 3]`: x and y in pixels, and visibility."""
    points = np.zeros((count, 3))
    points[: len(annotation.keypoints) // 3] = np.reshape(annotation.keypoints, (-1, 3))
    if not np.isin(points[:, 2], (0, 1, 2)).all():
        raise Invalid("a keypoint's visibility is not 0, 1 or 2")
    points[points[:, 2] == 0] = 0
    if not (np.abs(points[:, :2] / (1 if entry.is_normalized else size)) <= 2).all():
        raise Invalid(f"a keypoint lies far outside the image of {size[0]}x{size[1]}")
    return np.asarray(points * (*size, 1)) if entry.is_normalized else points


def _extra(annotation: Annotation, name: str) -> object:
    value = getattr(annotation, name)
    if name == "view":
        return value or "Unspecified"
    if name == "area":
        xmin, ymin, xmax, ymax = annotation.box
        return value if value is not None and 0 < value < 1e30 else (xmax - xmin) * (ymax - ymin)
    return int(bool(value))
