"""Telling whether two records hold the same image, and whether they label it alike."""

from __future__ import annotations

import re
import struct

import numpy as np
from crc32c import crc32c

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection.classes import classes_of
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.features.encoding.encoder import encode

_ANNOTATION_KEY = re.compile("label|class|object|mask|segmentation|panoptic|caption")


def image_digest(encoded: bytes) -> bytes:
    """Equal for identical images, within this process. One is kept per record, so it is short.

    Python's keyed hash and a CRC give 96 bits. SHA-256 can take as long as all the checks together.
    """
    return struct.pack("<qI", hash(bytes(encoded)), crc32c(encoded))


def annotation_hash(sample: Sample) -> int | None:
    """A hash of the boxes, in any order, and of the image's labels. None if there are neither."""
    parts: set[object] = set()
    for group, boxes in enumerate((sample.truth, sample.predictions)):
        if not boxes:
            continue
        arrays = [boxes.xyxyn, boxes.scores, boxes.keypoints, boxes.visibility, boxes._stored_masks]
        # Each copy of an object has an id of its own.
        arrays += [boxes.extras[name] for name in sorted(boxes.extras) if name != "id"]
        columns = [_rows(array) for array in arrays if array is not None]
        parts.update(zip([group] * len(boxes), classes_of(boxes), *columns, strict=True))
    for key, values in sample.features.items():
        if _ANNOTATION_KEY.search(key) and values is not None and len(values):
            parts.add(encode({key: values}))
    return hash(frozenset(parts)) if parts else None


def _rows(array: Array) -> list[str] | list[bytes]:
    if array.dtype == object:
        return [*map(repr, array)]
    if not array.size:
        return [b""] * len(array)
    rows: list[bytes] = np.frombuffer(array.tobytes(), f"V{array.nbytes // len(array)}").tolist()
    return rows
