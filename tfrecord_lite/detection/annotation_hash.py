"""Telling whether two records of one image are labelled alike."""

from __future__ import annotations

import re
from operator import methodcaller

from tfrecord_lite.detection.classes import class_keys
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.features.encoding.encoder import encode

_ANNOTATION_KEY = re.compile("label|class|object|mask|segmentation|panoptic|caption")


def annotation_hash(sample: Sample) -> int | None:
    """A hash of the boxes, in any order, and of the image's labels. None if there are neither."""
    parts: set[object] = set()
    for group, boxes in enumerate((sample.truth, sample.predictions)):
        if not boxes:
            continue
        arrays = [boxes.xyxyn, boxes.scores, boxes.keypoints, boxes.visibility, boxes._stored_masks]
        # Each copy of an object has an id of its own.
        arrays += [boxes.extras[name] for name in sorted(boxes.extras) if name != "id"]
        columns = [
            map(repr if array.dtype == object else methodcaller("tobytes"), array)
            for array in arrays
            if array is not None
        ]
        classes = class_keys(boxes) or [""] * len(boxes)
        parts.update((group, *row) for row in zip(classes, *columns, strict=True))
    for key, values in sample.features.items():
        if _ANNOTATION_KEY.search(key) and values is not None and len(values):
            parts.add(encode({key: values}))
    return hash(frozenset(parts)) if parts else None
