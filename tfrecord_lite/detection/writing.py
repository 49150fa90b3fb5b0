"""Writing samples under the Object Detection API's keys."""

from __future__ import annotations

import copy
import hashlib
import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.datasets.writer import Writer
from tfrecord_lite.detection import keys, parse
from tfrecord_lite.detection.box_formats import from_xyxyn
from tfrecord_lite.detection.boxes import UNKNOWN_LABEL, UNKNOWN_NAME, Boxes
from tfrecord_lite.detection.classes import box_classes, counted_from_one, map_for_labels_of
from tfrecord_lite.detection.label_maps import LabelMap, LabelMapLike, as_label_map
from tfrecord_lite.detection.masks import mask_size
from tfrecord_lite.detection.parse import parse_sample
from tfrecord_lite.detection.samples import Sample, box_groups, image_size, size_of
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.encoding.encoder import encode
from tfrecord_lite.features.encoding.packing import pack_inferred
from tfrecord_lite.features.values import BYTES, FLOAT, BytesList, object_array
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.storage.paths import OutputPath
from tfrecord_lite.storage.urls import StorageOptions


def write(
    path: OutputPath,
    samples: Iterable[Sample],
    *,
    label_map: LabelMapLike = None,
    compression: Compression = "auto",
    shards: int | None = None,
    max_shard_bytes: int | None = None,
    append: bool = False,
    storage_options: StorageOptions = None,
) -> list[str]:
    """Write samples under the Object Detection API's keys.

    Encoded images are stored untouched. A sample that was read keeps every key and value that was
    not changed. The classes of TFDS count from 0, so 1 is added to them under the API's keys.

    Args:
        path: A path or URL.
        samples: The samples, in order.
        label_map: A `LabelMap`, dict, path or URL. It fills in the labels or the names of boxes
            that have only one of the two.
        compression, shards, max_shard_bytes, append, storage_options: See `tfrecord_lite.Writer`.

    Returns:
        The paths of the files.

    Raises:
        EncodeError: A sample's lists differ in length, its image was replaced but not its masks, or
            a new sample has a class that the label map lacks. Nothing is written.

    Example:
        detection.write("train.record", samples, label_map={1: "cat", 2: "dog"})
    """
    labels = as_label_map(label_map, storage_options)
    with Writer(
        path,
        compression=compression,
        shards=shards,
        max_shard_bytes=max_shard_bytes,
        append=append,
        storage_options=storage_options,
    ) as writer:
        for number, sample in enumerate(samples):
            with naming_sample(sample, number):
                _refuse_masks_of_another_image(sample)
                is_tfds = parse.counts_from_zero(sample)
                features = (_features_of_tfds if is_tfds else features_of)(sample, labels)
                # Records that were read may differ in a key's kind, which a Writer would refuse.
                writer.write(features if sample._stored is None else encode(features))
    return writer.paths


@contextmanager
def naming_sample(sample: object, number: int) -> Iterator[None]:
    """Refuse an item that is no sample, and say in an error which sample cannot be stored."""
    if not isinstance(sample, Sample):
        raise TypeError(f"item {number} is a {type(sample).__name__}, not a Sample")
    try:
        yield
    except ValueError as error:
        named = f" ({sample.filename})" if sample.filename else ""
        problem = f"in sample {number}{named}, {error.args[0]}"
        raise EncodeError(problem, key=getattr(error, "key", None)) from None


def _refuse_masks_of_another_image(sample: Sample) -> None:
    """They are not resized here, since the new image may be a crop of the old one."""
    stored = sample._stored
    size = image_size(sample.encoded) if sample.encoded else None
    if size is None:
        return
    class_masks = parse.values_under(sample.features, keys.CLASS_MASK, BYTES) if stored else []
    layers = {keys.CLASS_MASK: object_array(class_masks)}
    for group, boxes in box_groups(sample):
        masks = boxes._stored_masks if boxes._masks is None else boxes._masks
        # Only boxes that were read have a place. A wholly new sample is stored as it is given.
        if masks is not None and (stored or boxes._place):
            layers[group.prefix + keys.MASK] = masks
    for key, masks in layers.items():
        if (found := mask_size(masks)) and found != size and not _was_stored_at(sample, size):
            raise EncodeError(
                f"the masks are {found[0]}x{found[1]}, but the new image is {size[0]}x{size[1]}. "
                "Use Sample.resize, which changes both, or assign masks of the new size.",
                key=key,
            )


def _was_stored_at(sample: Sample, size: tuple[int, int]) -> bool:
    """A record that was stored with masks of another size than its image is copied as it is."""
    if sample._stored is None:
        return False
    old = parse_sample(sample._stored)[0]
    return size == (image_size(old.encoded) if old.encoded else size_of(old) or size)


def features_of(sample: Sample, label_map: LabelMap | None = None) -> dict[str, Any]:
    """The record for one sample, as a dict for `encode`."""
    values = _values(sample, label_map)
    if sample._stored is not None:
        values = _in_stored_form(values, sample._stored, sample._box_format)
    return {**sample.features, **values}


def _features_of_tfds(sample: Sample, label_map: LabelMap | None) -> dict[str, Any]:
    """`features_of` with ids from 1, since the Object Detection API takes 0 for the background."""
    label_map = sample.label_map if label_map is None else label_map
    features = features_of(sample, map_for_labels_of(sample, label_map))
    for group in (keys.TRUTH, keys.PREDICTIONS):
        if len(features.get(key := group.prefix + group.label, ())):
            features[key] = counted_from_one(features[key])
    return features


def features_in_stored_layout(sample: Sample) -> dict[str, Any]:
    """The record for an edited sample that was read, with no key added except labels."""
    stored = sample._stored or {}
    features = features_of(sample)
    if sample.format == parse_sample(stored)[0].format and keys.FORMAT in stored:
        features[keys.FORMAT] = stored[keys.FORMAT]
    kept = {*stored, *sample.features}
    aliased = parse.aliases_in(stored).values()
    for group, boxes in box_groups(sample):
        _remove_keypoint_padding(features, group, boxes)
        if len(boxes) and group.prefix + group.label not in aliased:
            kept.add(group.prefix + group.label)
    return {key: value for key, value in features.items() if key in kept}


def _remove_keypoint_padding(features: dict[str, Any], group: keys.Group, boxes: Boxes) -> None:
    """Reading pads the objects that have fewer keypoints than others, by `keypoint/num`."""
    counts = boxes.extras.get("keypoint/num")
    if boxes.keypoints is None or counts is None or counts.ndim != 1 or counts.dtype.kind != "i":
        return
    is_real = np.arange(boxes.keypoints.shape[1]) < counts[:, None]
    if is_real.all() or not np.isnan(boxes.keypoints[~is_real]).all():
        return
    for key, values in features.items():
        is_per_keypoint = key.startswith(group.prefix + "keypoint/") and not key.endswith("/num")
        if is_per_keypoint and isinstance(values, np.ndarray) and len(values) == is_real.size:
            features[key] = values[is_real.ravel()]


def _values(sample: Sample, label_map: LabelMap | None) -> dict[str, Any]:
    values: dict[str, Any] = {
        keys.FILENAME: str(sample.filename or ""),
        keys.SOURCE_ID: "" if sample.source_id is None else str(sample.source_id),
    }
    for key, size in ((keys.WIDTH, sample.width), (keys.HEIGHT, sample.height)):
        if size is not None:
            if not hasattr(size, "__index__") and not (isinstance(size, float) and size % 1 == 0):
                raise EncodeError(f"a size must be an integer, not {size!r}", key=key)
            values[key] = int(size) if isinstance(size, float) else operator.index(size)
    if sample.encoded is not None:
        values[keys.ENCODED] = sample.encoded
        values[keys.FORMAT] = sample.format or ""
        values[keys.SHA256] = hashlib.sha256(sample.encoded).hexdigest()
    for group, boxes in box_groups(sample):
        # Attributes may have been assigned since the boxes were made.
        checked = copy.copy(boxes)
        checked._validate()
        _complete_classes(checked, group, label_map, is_new=sample._stored is None)
        values |= {group.prefix + name: value for name, value in _lists(checked, group).items()}
    return values


def _complete_classes(
    boxes: Boxes, group: keys.Group, label_map: LabelMap | None, *, is_new: bool
) -> None:
    """Fill in the labels or the names, unless the label map lacks one of the classes."""
    # A list that was filled in on reading is out of date if the other one has changed since.
    read_with = boxes._clear_filled_classes()
    if label_map is None:
        label_map = read_with
    elif is_new:
        _refuse_unknown(boxes, group, label_map)
    filled = None if label_map is None else boxes._fill_classes(label_map)
    if filled == "labels" and boxes.labels is not None and UNKNOWN_LABEL in boxes.labels:
        boxes.labels = None
    elif filled == "names" and UNKNOWN_NAME in (boxes.names or ()):
        boxes.names = None
    # The Object Detection API stores no text with its predictions.
    if group is keys.PREDICTIONS and (filled == "names" or not len(boxes)):
        boxes.names = None


def _refuse_unknown(boxes: Boxes, group: keys.Group, label_map: LabelMap) -> None:
    """Labels and names that are both given are stored as they are."""
    advice = "Add it, or drop the box."
    for name, label in box_classes(boxes):
        if boxes.names is None and label is not None and label not in label_map:
            problem = f"the label map has no id {label}. {advice}"
            raise EncodeError(problem, key=group.prefix + group.label)
        if boxes.names and label is None and label_map.id_of(name) is None:
            near = label_map._nearest_name(name)
            hint = f"Did you mean {near!r}?" if near else advice
            problem = f"the label map has no class {name!r}. {hint}"
            raise EncodeError(problem, key=group.prefix + group.text)


def _lists(boxes: Boxes, group: keys.Group) -> dict[str, Any]:
    lists: dict[str, Any] = dict(zip(keys.CORNERS, boxes.xyxyn.T, strict=True))
    lists[group.label] = boxes.labels
    if boxes.names is not None:
        lists[group.text] = BytesList(name.encode() for name in boxes.names)
    lists[keys.SCORE] = boxes.scores
    if (masks := boxes._masks_to_store()) is not None:
        lists[keys.MASK] = masks.ravel()
    if boxes.keypoints is not None:
        lists[keys.KEYPOINT_X], lists[keys.KEYPOINT_Y] = boxes.keypoints.reshape(-1, 2).T
    if boxes.visibility is not None:
        lists[keys.VISIBILITY] = boxes.visibility.ravel()
    for name, values in boxes.extras.items():
        if name in group.own_names:
            raise EncodeError(
                "this list belongs in an attribute of Boxes, not in extras", key=group.prefix + name
            )
        lists[name] = _extra(name, values)
    return {name: values for name, values in lists.items() if values is not None}


def _extra(name: str, values: Array) -> Any:
    kind = keys.EXTRA_KINDS.get(name)
    if kind is not None and values.dtype.kind in "biuf":
        if kind == FLOAT:
            values = values.astype(np.float32)
        elif np.isfinite(values).all() and (values % 1 == 0).all():
            values = values.astype(np.int64)
    if values.dtype == object and values.size and isinstance(values.flat[0], np.ndarray):
        return np.concatenate(values.ravel().tolist())
    return values.ravel()


def _with_kind_of(stored: Any, values: Any) -> Any:
    """A list that has become empty keeps the kind that it was stored with."""
    is_emptied = isinstance(values, np.ndarray) and values.dtype == object and not values.size
    if not is_emptied or stored is None:
        return values
    return BytesList() if isinstance(stored, list) else stored[:0]


def _in_stored_form(
    values: dict[str, Any], stored: dict[str, Any], box_format: str
) -> dict[str, Any]:
    """Keep the keys of unchanged attributes as they were stored, even if absent or empty."""
    as_read = _values(parse_sample(stored, box_format)[0], None)
    changed = {
        key
        for key in {*values, *as_read}
        if pack_inferred(values.get(key)) != pack_inferred(as_read.get(key))
    }
    # If one key of such a group has changed, all of them are written again.
    keypoint_keys = {key for key in values if "/keypoint/" in key}
    for together in ({keys.ENCODED, keys.FORMAT}, {keys.WIDTH, keys.HEIGHT}, keypoint_keys):
        if together & changed:
            changed |= together
    if keys.WIDTH in changed and not box_format.startswith("REL"):
        changed.update(parse.CORNER_KEYS)

    features = {key: value for key, value in stored.items() if key not in changed}
    features.update(
        {key: _with_kind_of(stored.get(key), values[key]) for key in changed if key in values}
    )
    aliases = parse.aliases_in(stored)
    for alias, standard in aliases.items():
        is_flat = standard == parse.FLAT_CORNERS
        if changed.intersection(parse.CORNER_KEYS if is_flat else [standard]):
            del features[alias]
            value = values.get(standard)
            if is_flat:
                corners = np.stack([values[key] for key in parse.CORNER_KEYS], axis=1)
                size = values.get(keys.WIDTH, 1), values.get(keys.HEIGHT, 1)
                value = from_xyxyn(corners, box_format, *size).ravel()
            if value is not None:
                is_number = isinstance(value, np.ndarray) and isinstance(stored[alias], np.ndarray)
                features[alias] = value.astype(stored[alias].dtype) if is_number else value
    # Boxes in another layout gain the keys that the Object Detection API reads.
    return {**values, **features} if set(aliases.values()) - {keys.ENCODED} else features
