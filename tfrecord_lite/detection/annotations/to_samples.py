"""From an entry to a sample, holding the annotations against the picture itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection.annotations.entries import Annotation, Entry, Listing
from tfrecord_lite.detection.annotations.masks import mask_of
from tfrecord_lite.detection.annotations.problems import Invalid, Notices, shown
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.checks.images import exif_orientation, why_undecodable
from tfrecord_lite.detection.label_maps import LabelMap, nearest_name
from tfrecord_lite.detection.masks import encode_masks
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.features.contents import image_header

MAX_PICTURE_BYTES = 1 << 30
MAX_MASK_PIXELS = 1 << 28
_DECODABLE = ("JPEG", "PNG", "GIF", "BMP")
_QUARTER_TURNS = (5, 6, 7, 8)


@dataclass
class SampleBuilder:
    listing: Listing
    labels: LabelMap
    notices: Notices
    masks: bool
    ignore_exif: bool

    def __post_init__(self) -> None:
        # A list that one record has, all must have, for training to read them alike.
        objects = [found for entry in self.listing.entries for found in entry.objects]
        self.masks = self.masks and any(found.segmentation for found in objects)
        self._points = max((len(found.keypoints) // 3 for found in objects), default=0)
        self._extras = [
            name
            for name in ("is_crowd", "difficult", "truncated", "view", "area")
            if any(getattr(found, name) is not None for found in objects)
        ]

    def build(self, entry: Entry, filename: str) -> Sample | None:
        """None if anything is wrong, all of which is then in the entry's `faults`."""

        def attempt(place: str, step: Callable[..., Any], *arguments: Any) -> Any:
            try:
                return step(*arguments)
            except Invalid as fault:
                entry.faults.append(f"{place}: {fault}" if place else str(fault))

        objects = entry.objects
        labels = [attempt(found.place, self._label, found.name, 1) for found in objects]
        features = {}
        if entry.class_name is not None:
            label = attempt("", self._label, entry.class_name, 0)
            features = {"image/class/label": label, "image/class/text": entry.class_name}
        if not (picture := entry.picture and attempt("", self._picture, entry)):
            return None
        data, size = picture
        corners = [attempt(o.place, _corners, o.box, size, entry) for o in objects]
        points = [attempt(o.place, self._keypoints, o.keypoints, size, entry) for o in objects]
        masks = [attempt(o.place, _mask, o.segmentation, size) for o in objects if self.masks]
        if entry.faults:
            return None

        lists: dict[str, Any] = {"labels": labels, "names": [found.name for found in objects]}
        lists["extras"] = {n: [_extra(o, n) for o in objects] for n in self._extras if objects}
        if masks:
            lists["masks"] = masks
        if self._points and objects:
            stacked = np.array(points)
            lists |= {"keypoints": stacked[..., :2], "visibility": stacked[..., 2]}
            if self.listing.keypoint_names:
                lists["extras"]["keypoint/text"] = [self._point_names(o.name) for o in objects]
        truth = Boxes.from_pixels(corners, *size, **lists)
        source_id = entry.source_id or filename
        return Sample(data, truth=truth, filename=filename, source_id=source_id, features=features)

    def _label(self, name: str, lowest: int) -> int:
        label = self.labels.id_of(name)
        if label is None:
            near = nearest_name(self.labels, name)
            hint = f" (did you mean {near!r}?)" if near else ""
            raise Invalid(f"the class {shown(name)} is unknown to the label map{hint}")
        if label < lowest:
            raise Invalid(f"the label map gives {shown(name)} id 0, but training counts from 1")
        return label

    def _picture(self, entry: Entry) -> tuple[bytes, tuple[int, int]]:
        assert entry.picture
        try:
            if not entry.picture.is_file() or entry.picture.stat().st_size > MAX_PICTURE_BYTES:
                raise Invalid("the picture is a broken link, no regular file, or over 1 GiB")
            data = entry.picture.read_bytes()
        except OSError as error:
            raise Invalid(f"the picture cannot be read: {error}") from None
        header = image_header(data)
        if header is None or header.format not in _DECODABLE:
            kind = header.format if header else "of no known format" if data else "empty"
            raise Invalid(f"the picture is {kind}: training needs JPEG, PNG, GIF or BMP")
        if reason := why_undecodable(data, header):
            raise Invalid(f"the picture cannot be decoded: {reason}")
        if entry.objects:
            self._compare_frames(entry, header.width, header.height, exif_orientation(data, header))
        return data, (header.width, header.height)

    def _compare_frames(self, entry: Entry, width: int, height: int, orientation: int) -> None:
        """Viewers turn a picture as its EXIF says, TensorFlow does not, and labelling tools differ.

        Only the size that an annotation claims can show which of the two the boxes were drawn on.
        """
        is_turned = orientation in _QUARTER_TURNS and width != height
        if is_turned and entry.size == (height, width):
            raise Invalid(
                f"the boxes were drawn on the picture as its EXIF rotation shows it, {height}x"
                f"{width}, but training ignores EXIF and sees {width}x{height}. "
                "Turn the pixels first, as `mogrify -auto-orient` does"
            )
        if orientation in range(2, 9) and not self.ignore_exif:
            if not (is_turned and entry.size == (width, height)):
                raise Invalid(
                    f"the picture has an EXIF rotation (orientation {orientation}), which training "
                    "ignores, and nothing shows if the boxes were drawn with it. If so, turn the "
                    "pixels first, as `mogrify -auto-orient` does; if not, give --ignore-exif"
                )
            notice = "its EXIF rotation is ignored, as the annotation's size shows the boxes do"
            self.notices.add(notice, entry.picture)
        elif entry.size and entry.size != (width, height):
            self.notices.add(
                "the annotation gives another size than the picture's, which is used. If the "
                "picture was resized after labelling, its boxes are misplaced",
                entry.picture,
            )

    def _keypoints(
        self, given: Sequence[float], size: tuple[int, int], entry: Entry
    ) -> Array | None:
        if not self._points:
            return None
        points = np.zeros((self._points, 3))
        points[: len(given) // 3] = np.reshape(given, (-1, 3))
        if not np.isin(points[:, 2], (0, 1, 2)).all():
            raise Invalid("a keypoint's visibility is not 0, 1 or 2")
        points[points[:, 2] == 0] = 0
        if not (np.abs(points[:, :2] / (1 if entry.is_relative else size)) <= 2).all():
            raise Invalid(f"a keypoint lies far outside the picture of {size[0]}x{size[1]}")
        return np.asarray(points * (*size, 1)) if entry.is_relative else points

    def _point_names(self, name: str) -> list[str]:
        return [*self.listing.keypoint_names.get(name, ()), *[""] * self._points][: self._points]


def _corners(box: Sequence[float], size: tuple[int, int], entry: Entry) -> list[float]:
    """In pixels. What rounding or counting from 1 put just past the edge is moved onto it."""
    sides = size * 2
    corners = [v * side if entry.is_relative else v for v, side in zip(box, sides, strict=True)]
    pairs = list(zip(corners, sides, strict=True))
    xmin, ymin, xmax, ymax = inside = [min(max(value, 0), side) for value, side in pairs]
    if not all(map(math.isfinite, corners)):
        fault = "is not finite"
    elif corners[0] > corners[2] or corners[1] > corners[3]:
        fault = "is inverted: it ends before it starts"
    elif any(abs(v - side / 2) > side / 2 + max(1, side / 1000) + 1e-6 for v, side in pairs):
        fault = f"reaches outside the picture of {size[0]}x{size[1]}"
        if entry.is_relative and max(box) > 2:
            fault += ": values must run from 0 to 1, not be pixels"
    elif min((xmax - xmin) / size[0], (ymax - ymin) / size[1]) < 1e-6:
        fault = "has no area"
    elif max(corners) <= 1 < min(size) and any(value % 1 for value in corners):
        fault = "lies within the first pixel: values must be pixels, not run from 0 to 1"
    else:
        return inside
    raise Invalid(f"the box from ({box[0]:g}, {box[1]:g}) to ({box[2]:g}, {box[3]:g}) {fault}")


def _mask(segmentation: Any, size: tuple[int, int]) -> bytes:
    """Encoded at once, so that memory holds one mask at a time."""
    if size[0] * size[1] > MAX_MASK_PIXELS:
        raise Invalid(f"a mask of {size[0]}x{size[1]} is over the limit: give --no-masks")
    mask = mask_of(segmentation, *size) if segmentation else np.zeros(size[::-1], bool)
    return encode_masks(mask[None])[0]


def _extra(found: Annotation, name: str) -> object:
    value = getattr(found, name)
    if name == "view":
        return value or "Unspecified"
    if name == "area":
        box_area = (found.box[2] - found.box[0]) * (found.box[3] - found.box[1])
        return value if value is not None and 0 < value < 1e30 else box_area
    return int(bool(value))
