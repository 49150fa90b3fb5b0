"""Checks of masks and keypoints. Lists of the wrong length are found in parsing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfrecord_lite.detection import keys
from tfrecord_lite.detection.box_faults import keypoints_in_pixels
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.checks.findings import WARNING, Finding, Subject
from tfrecord_lite.detection.image_faults import why_undecodable
from tfrecord_lite.detection.parse import values_under
from tfrecord_lite.detection.samples import image_size
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.images.placement import Size
from tfrecord_lite.features.values import BYTES


def check_masks(
    subject: Subject, boxes: Boxes, features: Mapping[str, Any], size: Size | None, *, decode: bool
) -> Iterator[Finding]:
    for data in values_under(features, keys.CLASS_MASK, BYTES):
        if data and (fault := _mask_fault(data, size, decode=decode)):
            yield subject.finding("mask-mismatch", f"the class mask {fault}")
    stored = boxes._stored_masks
    # CVAT writes empty bytes for every object when there are no masks.
    if stored is None or stored.dtype != object or not any(stored):
        return
    for box, data in enumerate(stored):
        if not data:
            problem = "it has no mask, though other boxes have one"
            yield subject.finding("mask-mismatch", problem, box=box, severity=WARNING)
            continue
        # Without an image, the masks are compared with the first one.
        size = size or image_size(data)
        if fault := _mask_fault(data, size, decode=decode):
            yield subject.finding("mask-mismatch", f"its mask {fault}", box=box)


def _mask_fault(data: bytes, size: Size | None, *, decode: bool) -> str | None:
    header = image_header(data)
    # TensorFlow decodes no other format to one channel.
    if header is None or header.format not in ("PNG", "JPEG") or not (found := header.size):
        return "is not a PNG"
    if size is not None and size != found:
        return f"is {found[0]}x{found[1]}, not {size[0]}x{size[1]}"
    problem = why_undecodable(data, header, decode=decode)
    return problem and f"cannot be decoded: {problem}"


class Keypoints:
    """Checks each record's keypoints, and their number against the first record's."""

    def __init__(self) -> None:
        self._first: tuple[int, Subject] | None = None

    def add(self, subject: Subject, boxes: Boxes, size: Size | None) -> Iterator[Finding]:
        points, visibility = boxes.keypoints, boxes.visibility
        if points is None:
            return
        # TensorFlow orders named keypoints by the label map, so their number may vary.
        if "keypoint/text" not in boxes.extras:
            count, first = self._first = self._first or (points.shape[1], subject)
            if points.shape[1] != count:
                problem = f"each box has {points.shape[1]} keypoints, but {count} in {first}"
                yield subject.finding("keypoints-mismatch", problem)
        is_far = keypoints_in_pixels(boxes)
        if visibility is not None:
            for box in np.flatnonzero(((visibility < 0) | (visibility > 2)).any(axis=1)).tolist():
                problem = "a keypoint's visibility is not 0, 1 or 2"
                yield subject.finding("keypoints-mismatch", problem, box=box)
        for box in np.flatnonzero(is_far.any(axis=1)).tolist():
            x, y = points[box][is_far[box]][0]
            problem = f"the keypoint at x {x:.5g}, y {y:.5g} looks like pixels"
            options = {"normalize": True} if size else {}
            yield subject.finding("keypoints-mismatch", problem, box=box, fix_options=options)
