"""A box's keypoints as they are shown: their names, their sides, and the skeleton between them.

Records and label maps store no skeleton, so it follows from the names of the body's parts.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tfrecord_lite.detection import Boxes, LabelMap
from tfrecord_lite.viz.class_labels import Colour, display_name

SIDE_COLOURS: dict[str, Colour] = {"left": (0, 200, 255), "right": (255, 110, 30)}
# Visibility, as in COCO.
_UNLABELLED, _HIDDEN = 0, 1
_PAIRED_PARTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_COCO_NAMES = ("nose", *(f"{side}_{part}" for part in _PAIRED_PARTS for side in SIDE_COLOURS))
# The parts that are joined on each side of the body, and those that are joined across it.
_LIMBS = {
    frozenset(pair.split("-"))
    for pair in (
        *("nose-eye", "eye-ear", "nose-mouth", "head-neck", "nose-neck", "neck-shoulder"),
        *("shoulder-elbow", "elbow-wrist", "shoulder-hip", "hip-knee", "knee-ankle", "ankle-heel"),
    )
}
_ACROSS = ("shoulder", "hip")
_PARTS = frozenset().union(*_LIMBS)


class Keypoint(NamedTuple):
    """`name` is its position in the stored list if it has none. `side` may be ""."""

    x: float
    y: float
    is_visible: bool
    name: str
    side: str


def keypoints_of(
    boxes: Boxes, number: int, class_name: str, label_map: LabelMap | None
) -> list[Keypoint]:
    """The labelled keypoints of one box."""
    if boxes.keypoints is None:
        return []
    points = np.asarray(boxes.keypoints[number]).tolist()
    states = [None] * len(points) if boxes.visibility is None else list(boxes.visibility[number])
    names = _names(boxes, number, len(points), class_name, label_map)
    keypoints = []
    for position, ((x, y), state) in enumerate(zip(points, states, strict=True)):
        if state != _UNLABELLED and math.isfinite(x) and math.isfinite(y):
            name = display_name(names.get(position) or str(position))
            keypoints.append(Keypoint(x, y, bool(state != _HIDDEN), name, _side_and_part(name)[0]))
    return keypoints


def skeleton(keypoints: Sequence[Keypoint]) -> Iterator[tuple[int, int, str]]:
    """The positions of each two keypoints that are joined, and the side of that line."""
    joints: dict[tuple[str, str], int] = {}
    for position, keypoint in enumerate(keypoints):
        joints.setdefault(_side_and_part(keypoint.name), position)
    for ((side, part), start), ((other_side, other), end) in combinations(joints.items(), 2):
        if side and other_side and side != other_side:
            if part == other and part in _ACROSS:
                yield start, end, ""
        elif {part, other} in _LIMBS:
            yield start, end, side or other_side


def _names(
    boxes: Boxes, number: int, count: int, class_name: str, label_map: LabelMap | None
) -> dict[int, str]:
    """By position: the record's names, or else the label map's, or else COCO's for a person."""
    if (texts := boxes.extras.get("keypoint/text")) is not None:
        stored = np.ravel(texts[number]).tolist()
        if any(stored):
            return {
                position: text.decode(errors="replace") if isinstance(text, bytes) else str(text)
                for position, text in enumerate(stored)
            }
    if label_map and (by_id := label_map._keypoint_names.get(class_name)):
        # The ids may run on through all classes, while a box stores only its own class's points.
        return by_id if max(by_id) < count else dict(enumerate(by_id.values()))
    is_coco = count == len(_COCO_NAMES) and class_name.lower() in ("person", "id 0", "id 1")
    return dict(enumerate(_COCO_NAMES)) if is_coco else {}


@functools.lru_cache(maxsize=1024)
def _side_and_part(name: str) -> tuple[str, str]:
    """Such as ("left", "eye") for "left_eye", "LEye" or "EYE.L". Either may be ""."""
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
    sides = (side for side in SIDE_COLOURS if side in words or side[0] in words)
    return next(sides, ""), next((word for word in words if word in _PARTS), "")
