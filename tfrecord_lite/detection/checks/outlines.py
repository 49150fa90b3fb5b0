"""Checks of masks and keypoints. Lists of the wrong length are found in parsing."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.checks.geometry import Size
from tfrecord_lite.detection.findings import WARNING, Finding, Place
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.contents import image_header
from tfrecord_lite.features.images import decode_image

# A keypoint may lie outside the picture, but not by more than the picture's own size.
_FURTHEST_KEYPOINT = 2


def check_masks(
    place: Place, boxes: Boxes, size: Size | None, *, decode: bool
) -> Iterator[Finding]:
    stored = boxes._stored_masks
    # CVAT writes empty bytes for every object when there are no masks.
    if stored is None or stored.dtype != object or not any(stored):
        return
    for box, data in enumerate(stored):
        header = image_header(data)
        if not data:
            problem = "it has no mask, though other boxes have"
            yield place.finding("mask-mismatch", problem, box=box, severity=WARNING)
        elif header is None or not header.width:
            yield place.finding("mask-mismatch", "its mask is not a PNG", box=box)
        elif (header.width, header.height) != (size := size or (header.width, header.height)):
            problem = f"its mask is {header.width}x{header.height}, not {size[0]}x{size[1]}"
            yield place.finding("mask-mismatch", problem, box=box)
        elif decode:
            try:
                decode_image(data, "L")
            except DecodeError as error:
                yield place.finding("mask-mismatch", f"in its mask, {error}", box=box)


class Keypoints:
    def __init__(self) -> None:
        self._first: tuple[int, Place] | None = None

    def add(self, place: Place, boxes: Boxes) -> Iterator[Finding]:
        points, visibility = boxes.keypoints, boxes.visibility
        if points is None:
            return
        # Named keypoints are put in their places through the label map, however many there are.
        if "keypoint/text" not in boxes.extras:
            count, first = self._first = self._first or (points.shape[1], place)
            if points.shape[1] != count:
                problem = f"each box has {points.shape[1]} keypoints, but {count} in {first}"
                yield place.finding("keypoints-mismatch", problem)
        is_far = np.asarray((np.abs(points) > _FURTHEST_KEYPOINT).any(axis=2))
        if visibility is not None:
            is_far &= visibility != 0
            for box in np.flatnonzero(((visibility < 0) | (visibility > 2)).any(axis=1)).tolist():
                problem = "a keypoint's visibility is not 0, 1 or 2"
                yield place.finding("keypoints-mismatch", problem, box=box)
        for box in np.flatnonzero(is_far.any(axis=1)).tolist():
            x, y = points[box][is_far[box]][0]
            problem = f"the keypoint at x {x:.5g}, y {y:.5g} looks like pixels"
            yield place.finding("keypoints-mismatch", problem, box=box)
