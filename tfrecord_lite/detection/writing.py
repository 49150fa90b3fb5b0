"""Writing samples under the Object Detection API's keys."""

from __future__ import annotations

import copy
import hashlib
import operator
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.datasets.writer import Writer
from tfrecord_lite.detection import keys, parse
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.label_maps import LabelMap, LabelMapLike, as_label_map, nearest_name
from tfrecord_lite.detection.masks import decode_masks, encode_masks
from tfrecord_lite.detection.parse import parse_sample
from tfrecord_lite.detection.reading import UNKNOWN_LABEL, UNKNOWN_NAME, fill_in
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.encoding.encoder import encode
from tfrecord_lite.features.encoding.inference import pack_inferred
from tfrecord_lite.features.values import FLOAT, BytesList


def write(
    path: str | os.PathLike[str],
    samples: Iterable[Sample],
    *,
    label_map: LabelMapLike = None,
    **writer_options: Any,
) -> list[str]:
    """Write `samples` through a `Writer` with these options, and return the paths.

    `label_map` fills in the labels or names that boxes lack. Encoded pictures pass through
    untouched, and a sample that was read keeps every key and value that was not changed.
    """
    labels = as_label_map(label_map)
    with Writer(path, **writer_options) as writer:
        for number, sample in enumerate(samples):
            if not isinstance(sample, Sample):
                raise TypeError(f"item {number} is a {type(sample).__name__}, not a Sample")
            try:
                features = features_of(sample, labels)
                # Records that were read may differ in a key's kind, which a Writer would refuse.
                writer.write(features if sample._stored is None else encode(features))
            except ValueError as error:
                named = f" ({sample.filename})" if sample.filename else ""
                problem = f"in sample {number}{named}, {error.args[0]}"
                raise EncodeError(problem, key=getattr(error, "key", None)) from None
    return writer.paths


def features_of(sample: Sample, label_map: LabelMap | None = None) -> dict[str, Any]:
    """The record for one sample, as a dict for `encode`."""
    values = _values(sample, label_map)
    if sample._stored is not None:
        values = _in_stored_form(values, sample._stored)
    return {**sample.features, **values}


def _values(sample: Sample, label_map: LabelMap | None) -> dict[str, Any]:
    values: dict[str, Any] = {
        keys.FILENAME: str(sample.filename or ""),
        keys.SOURCE_ID: "" if sample.source_id is None else str(sample.source_id),
    }
    for key, size in ((keys.WIDTH, sample.width), (keys.HEIGHT, sample.height)):
        if size is not None:
            if not hasattr(size, "__index__") and not (isinstance(size, float) and size % 1 == 0):
                raise EncodeError(f"a size is a whole number, not {size!r}", key=key)
            values[key] = int(size) if isinstance(size, float) else operator.index(size)
    if sample.encoded is not None:
        values[keys.ENCODED] = sample.encoded
        values[keys.FORMAT] = sample.format or ""
        values[keys.SHA256] = hashlib.sha256(sample.encoded).hexdigest()
    for group, boxes in ((keys.TRUTH, sample.truth), (keys.PREDICTIONS, sample.predictions)):
        if boxes is not None:
            # Attributes may have been assigned since the boxes were made.
            settled = copy.copy(boxes)
            settled._settle()
            is_strict = sample._stored is None and label_map is not None
            _settle_classes(settled, group, label_map, is_strict=is_strict)
            lists = _lists(settled, group)
            values.update({group.prefix + name: value for name, value in lists.items()})
    return values


def _settle_classes(
    boxes: Boxes, group: keys.Group, label_map: LabelMap | None, *, is_strict: bool
) -> None:
    """Fill in labels or names, but never with the marks that stand for an unknown class."""
    if boxes._filled and boxes._as_filled is not None:
        # What was filled in on reading is stale if the other list has been changed since.
        current = getattr(boxes, boxes._filled)
        other = boxes.names if boxes._filled == "labels" else boxes.labels
        if current is not None and other is not None and [*current] == [*boxes._as_filled]:
            setattr(boxes, boxes._filled, None)
            label_map = boxes._filled_from if label_map is None else label_map
        boxes._filled = None
    if label_map is not None:
        fill_in(boxes, label_map)
        if is_strict:
            _refuse_unknown(boxes, group, label_map)
        _drop_unknown(boxes)
    if group is keys.PREDICTIONS and (boxes._filled == "names" or not len(boxes)):
        boxes.names = None


def _drop_unknown(boxes: Boxes) -> None:
    if boxes.labels is not None and boxes.names is not None:
        if boxes._filled == "labels" and UNKNOWN_LABEL in boxes.labels:
            boxes.labels = None
        elif boxes._filled == "names" and UNKNOWN_NAME in boxes.names:
            boxes.names = None


def _refuse_unknown(boxes: Boxes, group: keys.Group, label_map: LabelMap) -> None:
    if boxes.labels is None or boxes.names is None:
        return
    for label, name in zip(boxes.labels.tolist(), boxes.names, strict=True):
        if boxes._filled == "labels" and label == UNKNOWN_LABEL:
            near = nearest_name(label_map, name)
            hint = f"Did you mean {near!r}?" if near else "Add it, or drop the box."
            problem = f"the label map has no class {name!r}. {hint}"
            raise EncodeError(problem, key=group.prefix + group.text)
        if boxes._filled == "names" and label not in label_map:
            problem = f"the label map has no id {label}. Add it, or drop the box."
            raise EncodeError(problem, key=group.prefix + group.label)


def _lists(boxes: Boxes, group: keys.Group) -> dict[str, Any]:
    lists: dict[str, Any] = dict(zip(keys.CORNERS, boxes.xyxyn.T, strict=True))
    lists[group.label] = boxes.labels
    if boxes.names is not None:
        lists[group.text] = BytesList(name.encode() for name in boxes.names)
    lists[keys.SCORE] = boxes.scores
    lists[keys.MASK] = _masks(boxes)
    if boxes.keypoints is not None:
        lists[keys.KEYPOINT_X], lists[keys.KEYPOINT_Y] = boxes.keypoints.reshape(-1, 2).T
    if boxes.visibility is not None:
        lists[keys.VISIBILITY] = boxes.visibility.ravel()
    for name, values in boxes.extras.items():
        if name in group.own_names:
            raise EncodeError("this list has an attribute of its own", key=group.prefix + name)
        lists[name] = _extra(name, values)
    return {name: values for name, values in lists.items() if values is not None}


def _masks(boxes: Boxes) -> Any:
    stored, decoded = boxes._stored_masks, boxes._masks
    if decoded is not None:
        original = None if stored is None else decode_masks(stored)
        if original is None or not np.array_equal(decoded, original):
            return encode_masks(decoded)
    return None if stored is None else _flat(stored)


def _extra(name: str, values: Array) -> Any:
    kind = keys.EXTRA_KINDS.get(name)
    if kind is not None and values.dtype.kind in "biuf":
        if kind == FLOAT:
            values = values.astype(np.float32)
        elif np.isfinite(values).all() and (values % 1 == 0).all():
            values = values.astype(np.int64)
    return _flat(values)


def _flat(values: Array) -> Any:
    if values.dtype == object and values.size and isinstance(values.flat[0], np.ndarray):
        return np.concatenate(values.ravel().tolist())
    return values.ravel()


def _in_stored_form(values: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Where an attribute is as it was read, keep its keys as they were: absent, empty or odd."""
    as_read = _values(parse_sample(stored)[0], None)
    changed = {
        key
        for key in {*values, *as_read}
        if pack_inferred(values.get(key)) != pack_inferred(as_read.get(key))
    }
    # These only make sense together.
    for together in ({keys.ENCODED, keys.FORMAT}, {key for key in values if "/keypoint/" in key}):
        if together & changed:
            changed |= together

    features = {key: value for key, value in stored.items() if key not in changed}
    features.update({key: values[key] for key in changed if key in values})
    aliases = parse.aliases_in(stored)
    for alias, usual in aliases.items():
        sources = parse.FLAT_ORDER if usual == parse.FLAT_CORNERS else (usual,)
        if changed.intersection(sources):
            del features[alias]
            if (value := parse.value_for_alias(usual, values)) is not None:
                is_number = isinstance(value, np.ndarray) and isinstance(stored[alias], np.ndarray)
                features[alias] = value.astype(stored[alias].dtype) if is_number else value
    # Boxes in another layout gain the keys that the Object Detection API reads.
    return {**values, **features} if set(aliases.values()) - {keys.ENCODED} else features
