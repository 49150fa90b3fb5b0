"""The rows of YOLO label files.

A row has a class number and then a box, a box with keypoints, or an outline. A model adds its
confidence, and a tracker adds a track id after that. Nothing in a row says which of these it holds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from tfrecord_lite.detection.annotations.annotation_files import parse_number, read_lines
from tfrecord_lite.detection.annotations.entries import Annotation, Entry, Request
from tfrecord_lite.detection.annotations.formats.yolo_config import Config
from tfrecord_lite.detection.annotations.problems import AnnotationError, Invalid

# Ultralytics hides the keypoints that have a lower confidence.
_MIN_KEYPOINT_CONFIDENCE = 0.5
# The number of values after the class for a box and COCO's 17 keypoints.
_COCO_POSE_VALUES = 4 + 17 * 3


class RowReader:
    """Reads the label files of one dataset. Ambiguous rows are decided by all of `files`."""

    def __init__(self, files: Sequence[Path], config: Config, request: Request) -> None:
        self._files = files
        self._config = config
        self._notices, self._masks = request.notices, request.masks
        self._keypoints, self._depth = config.keypoint_shape or (0, 3)
        self._box_values = 4 + self._keypoints * self._depth

    def read_into(self, entry: Entry, file: Path) -> None:
        entry.origin, entry.is_normalized = str(file), True
        for line_number, cells in entry.attempt("", _rows_of, file) or ():
            location = f"line {line_number}"
            entry.add_object(location, self._annotation, cells, f"{file}, {location}")

    def _annotation(self, cells: list[str], where: str) -> Annotation:
        number, *values = (parse_number(cell, "a value") for cell in cells)
        names = self._config.names
        if number not in names:
            raise Invalid(
                f"class {number:g} is unknown: {self._config.origin} has only {len(names):,} names"
            )
        if not self._keypoints and self._looks_like_keypoints(values):
            raise Invalid("it seems to hold keypoints: add kpt_shape to data.yaml, as in [17, 3]")
        if self._ends_in_track_id(cells):
            values.pop()
            self._notices.add("the last value is taken as a track id, and left out", where)
        is_outline = not self._keypoints and len(values) >= 6
        has_score = len(values) % 2 == 1 if is_outline else len(values) == self._box_values + 1
        score = values.pop() if has_score and 0 <= values[-1] <= 1 else None

        if is_outline and len(values) % 2 == 0:
            if any(map(math.isnan, values)):
                raise Invalid("a value is nan")
            xs, ys = values[::2], values[1::2]
            box, keypoints = (min(xs), min(ys), max(xs), max(ys)), []
        elif len(values) in (4, self._box_values):
            x, y, width, height = values[:4]
            box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
            keypoints = self._with_visibility(values[4:], where)
        else:
            more = " (keypoints need kpt_shape in data.yaml)"
            if self._keypoints:
                more = f", then {self._keypoints} keypoints"
            raise Invalid(f"it has {len(cells)} values, not class, x, y, width and height{more}")
        annotation = Annotation(names[int(number)], box, score=score, keypoints=keypoints)
        annotation.segmentation = [values] if is_outline and self._masks else None
        return annotation

    def _with_visibility(self, values: list[float], where: str) -> list[float]:
        """A flat list of x, y and visibility."""
        points = [values[at : at + self._depth] for at in range(0, len(values), self._depth)]
        if self._depth == 2:
            points = [[x, y, 2 if max(x, y) > 0 else 0] for x, y in points]
        elif any(0 < third < 1 for *_, third in points) and max(values[2::3]) <= 1:
            limit = _MIN_KEYPOINT_CONFIDENCE
            points = [[x, y, 2 if confidence >= limit else 0] for x, y, confidence in points]
            notice = f"keypoints have confidences: from {limit} they are visible, else left out"
            self._notices.add(notice, where)
        return [value for point in points for value in point]

    def _looks_like_keypoints(self, values: list[float]) -> bool:
        thirds = values[6::3]
        if thirds and len(values) % 3 == 1 and set(thirds) <= {0, 1, 2}:
            # An outline along the image's edge may have only 0 and 1 in these positions too.
            return 2 in thirds or (len(thirds) > 1 and len(values) % 2 == 1)
        return 0 <= len(values) - _COCO_POSE_VALUES <= 2 and self._is_all_coco_pose

    def _ends_in_track_id(self, cells: list[str]) -> bool:
        extra = len(cells) - 1 - self._box_values
        if extra < 1 or not cells[-1].isdecimal():
            return False
        if float(cells[-1]) > 1 or (self._keypoints and extra == 2):
            return True
        # 0 and 1 may also be a confidence, or a point on the image's edge.
        return self._has_track_ids or (extra == 2 and not self._has_outlines)

    @cached_property
    def _has_track_ids(self) -> bool:
        ends = (cells[-1] for cells in self._all_rows() if len(cells) > 1 + self._box_values)
        return any(end.isdecimal() and float(end) > 1 for end in ends)

    @cached_property
    def _has_outlines(self) -> bool:
        rows = self._all_rows()
        return any(len(row) > 7 or (len(row) == 7 and not row[-1].isdecimal()) for row in rows)

    @cached_property
    def _is_all_coco_pose(self) -> bool:
        """The outlines of several objects differ in length."""
        extras = [len(cells) - 1 - _COCO_POSE_VALUES for cells in self._all_rows()]
        return len(extras) > 1 and set(extras) <= {0, 1, 2}

    def _all_rows(self) -> Iterator[list[str]]:
        for file in self._files:
            # `read_into` reports a file that cannot be read.
            with suppress(AnnotationError):
                yield from (cells for _, cells in _rows_of(file))


def _rows_of(file: Path) -> list[tuple[int, list[str]]]:
    rows = ((number, line.partition("#")[0].split()) for number, line in read_lines(file))
    return [(number, cells) for number, cells in rows if cells]
