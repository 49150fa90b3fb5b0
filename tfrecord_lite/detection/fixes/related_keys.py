"""Making the other keys of a record follow its boxes and its image, or refusing the record."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.box_faults import MAX_OVERHANG
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.parse import FLAT_CORNERS, aliases_in, values_under
from tfrecord_lite.detection.samples import Sample, image_size
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.images.placement import Size
from tfrecord_lite.features.values import INT, BytesList, object_array

_BOX_COUNTS = ("count", "num", "num_boxes", "num_objects", "num_detections")
_OUTLINE = re.compile("polygon|segmentation|contour|vertices|landmark")
_IMAGE_PREFIXES = ("", "image/", "image/segmentation/class/")


def cannot_follow(key: str, problem: str) -> DecodeError:
    return DecodeError(
        f"{problem}. Remove this key first, with `tfrecord-lite copy --drop`.", key=key
    )


def kept_values(values: Any, keep: Array | list[bool]) -> Any:
    """A feature with only the values to keep, and still of its kind."""
    return values[keep] if isinstance(values, np.ndarray) else type(values)(compress(values, keep))


def keep_boxes(sample: Sample, boxes: Boxes, keep: Array) -> None:
    """Keep these rows of the sample's truth or predictions, in every list that belongs to them."""
    if keep.all():
        return
    lists = {name: (key, values) for name, key, values in _other_lists(sample, boxes)}
    kept = boxes[keep]
    for name, (key, values) in lists.items():
        rows = boxes.extras.get(name)
        if name in _BOX_COUNTS and np.array_equal(values, [len(boxes)]):
            kept.extras.pop(name, None)
            sample.features[key] = np.array([len(kept)], values.dtype)
            continue
        points = boxes.keypoints if name.startswith("keypoint/") else None
        if rows is not None and points is not None and rows.shape == points.shape[:2]:
            continue
        counts = _values_per_box(name, lists, keep)
        if counts is None:
            raise cannot_follow(
                key,
                f"a box is to be dropped, but nothing says which of these {len(values):,} values "
                f"belong to each of the {len(boxes):,} boxes",
            )
        if rows is None:
            sample.features[key] = kept_values(values, np.repeat(keep, counts))
        elif (counts != 1).any():
            kept.extras[name] = object_array(np.split(values, np.cumsum(counts)[:-1]))[keep]
    if boxes is sample.truth:
        sample.truth = kept
    else:
        sample.predictions = kept


def refuse_outlines(sample: Sample, boxes: Boxes, *, only_in_pixels: bool = False) -> None:
    """Polygons and the like have no standard layout, so they cannot be moved."""
    for name, key, values in _other_lists(sample, boxes):
        is_numbers = isinstance(values, np.ndarray) and values.dtype != object
        is_outline = is_numbers and _OUTLINE.search(name) and not name.endswith("/num")
        if is_outline and (not only_in_pixels or values.max() > 1 + MAX_OVERHANG):
            raise cannot_follow(key, "these coordinates would no longer match their boxes")


def follow_size(sample: Sample, old: Size, new: Size) -> None:
    """Update the other keys that state the image's size. Call it after changing the masks."""
    features = sample.features
    for key, values in features.items():
        if isinstance(values, BytesList) and old in map(image_size, values):
            raise cannot_follow(key, "this image would keep the old size of the record's image")
    for prefix in _IMAGE_PREFIXES:
        shape = values_under(features, prefix + "shape", INT)
        for before, after in ((old[::-1], new[::-1]), (old, new)):
            if tuple(shape[:2]) == before:
                features[prefix + "shape"] = np.array([*after, *shape[2:]], np.int64)
                break
        sides = (prefix + "width", prefix + "height")
        if [values_under(features, key, INT) for key in sides] == [[old[0]], [old[1]]]:
            features.update(zip(sides, np.array(new, np.int64)[:, None], strict=True))


def _other_lists(sample: Sample, boxes: Boxes) -> Iterator[tuple[str, str, Any]]:
    """The name, key and flat values of each list of these boxes that has no standard meaning."""
    prefixes = [(keys.TRUTH if boxes is sample.truth else keys.PREDICTIONS).prefix]
    stored = {standard: key for key, standard in aliases_in(sample._stored or {}).items()}
    for name, rows in boxes.extras.items():
        is_ragged = rows.size and isinstance(rows.flat[0], np.ndarray)
        if len(values := np.concatenate(list(rows)) if is_ragged else rows.ravel()):
            yield name, stored.get(prefixes[0] + name, prefixes[0] + name), values
    if boxes is sample.truth and FLAT_CORNERS in stored:
        prefixes.append(stored[FLAT_CORNERS].removesuffix("bbox"))
    for prefix in prefixes:
        for key, values in sample.features.items():
            if key.startswith(prefix) and values is not None and len(values):
                yield key.removeprefix(prefix), key, values


def _values_per_box(name: str, lists: Mapping[str, tuple[str, Any]], keep: Array) -> Array | None:
    """From `polygon/num` for `polygon` or `polygon/x`, or else one each. None if it is unknown."""
    total = len(lists[name][1])
    for counter in (f"{name}/num", f"{name.rpartition('/')[0]}/num"):
        counts = lists[counter][1] if counter in lists and counter != name else None
        if isinstance(counts, np.ndarray) and counts.dtype.kind == "i" and len(counts) == len(keep):
            points = int(counts.sum())
            # The counts may be of points, with an x and a y each.
            if counts.min() >= 0 and points and total in (points, 2 * points):
                return counts * (total // points)
    if total == len(keep):
        return np.ones(total, np.int64)
    # If no box stays, it does not matter which one has the values.
    return None if keep.any() else np.array([total] + [0] * (len(keep) - 1))
