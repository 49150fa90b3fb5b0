"""Class masks, which hold a class id per pixel: finding a record's, and naming its classes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection import LabelMap, keys
from tfrecord_lite.detection.classes import without_background
from tfrecord_lite.detection.parse import values_under
from tfrecord_lite.detection.samples import image_size
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.images.pixels import decode_image, resize_array
from tfrecord_lite.features.images.placement import Size
from tfrecord_lite.features.images.search import FoundImages, Frame, images_by_key, is_image_name
from tfrecord_lite.features.values import BYTES
from tfrecord_lite.viz.class_labels import Category, box_class
from tfrecord_lite.viz.pixels import PillowImage, palette_layer

_MASK_NAME = re.compile("(mask|seg|label|annotation|semantic|trimap)(?!l?ed|mented)", re.IGNORECASE)
# Their values are objects or measurements, not classes.
_OTHER_NAME = re.compile("object|detection/|instance|depth|disparity", re.IGNORECASE)
# As in Pascal VOC and DeepLab.
_UNTINTED = {0: "background", 255: "not labelled"}
_MAX_CLASSES = 256
# With more distinct values it is a picture, or a soft matte.
_MAX_GUESSED_CLASSES = 64
_SMALL_IDS = {*range(_MAX_GUESSED_CLASSES), 255}
_MIN_PIXELS = 64


class MaskClass(NamedTuple):
    """One value of a mask. `share` is its fraction of the pixels."""

    label: int
    category: Category
    share: float
    is_tinted: bool


class ClassMask(NamedTuple):
    """`classes` has each value of `ids`, in ascending order."""

    key: str
    ids: Array
    classes: list[MaskClass]

    def positions(self, size: Size) -> Array:
        """For each pixel at that size, its position in `classes`."""
        positions = np.searchsorted([each.label for each in self.classes], self.ids)
        return resize_array(positions.astype(np.uint8), size, "nearest")

    def layer(self, size: Size) -> PillowImage:
        colours = [each.category.colour if each.is_tinted else None for each in self.classes]
        return palette_layer(self.positions(size), colours)


def deeplab_mask(features: Mapping[str, Any], label_map: LabelMap | None) -> ClassMask | None:
    """Raises `DecodeError` if the record has one that cannot be shown."""
    stored = values_under(features, keys.CLASS_MASK, BYTES)
    if not (stored and stored[0]):
        return None
    ids = np.atleast_3d(decode_image(stored[0], None))[..., 0]
    if mask := _class_mask(keys.CLASS_MASK, ids, label_map, _MAX_CLASSES):
        return mask
    raise DecodeError(f"only a mask of up to {_MAX_CLASSES} different integers can be shown")


def find_masks(
    features: Mapping[str, Any], found: list[FoundImages], label_map: LabelMap | None
) -> list[ClassMask]:
    """The masks under other keys than DeepLab's. `found` are the images that would be shown.

    A key that is not named like a mask must hold small ids, and have the size of another image.
    """
    candidates = {images.key: images for images in found}
    if found and any(
        key not in candidates and _may_hold_mask(key, features[key]) for key in features
    ):
        sizes = [_size(images.frames[0]) for images in found]
        for key, images in images_by_key(features).items():
            # A one-hot label can have the length of a square.
            if _is_mask_name(key) and (not images.is_guess or _size(images.frames[0]) in sizes):
                candidates.setdefault(key, images)
    masks = []
    for key, images in sorted(candidates.items(), key=lambda item: not _is_mask_name(item[0])):
        is_named = _is_mask_name(key)
        if len(images.frames) > 1 or not (is_named or _is_beside_image(images, found)):
            continue
        ids = _ids(images.frames[0])
        mask = None if ids is None else _class_mask(key, ids, label_map, _MAX_GUESSED_CLASSES)
        if mask and (is_named or all(each.label in _SMALL_IDS for each in mask.classes)):
            masks.append(mask)
    return masks


def _is_beside_image(images: FoundImages, found: list[FoundImages]) -> bool:
    """Whether its key says nothing, and a key that is named like an image has the same size."""
    if is_image_name(images.key) or _OTHER_NAME.search(images.key):
        return False
    sizes = [_size(other.frames[0]) for other in found if is_image_name(other.key)]
    return _size(images.frames[0]) in sizes


def _may_hold_mask(key: str, feature: Any) -> bool:
    """A quick test, which rules out a plain `label`."""
    if feature is None or not len(feature) or not _is_mask_name(key):
        return False
    if isinstance(feature, np.ndarray):
        return feature.size >= _MIN_PIXELS
    return isinstance(feature[0], bytes) and len(feature[0]) >= _MIN_PIXELS


@lru_cache(maxsize=1024)
def _is_mask_name(key: str) -> bool:
    return bool(_MASK_NAME.search(key)) and not _OTHER_NAME.search(key)


def _size(frame: Frame) -> tuple[int, ...] | None:
    return image_size(frame) if isinstance(frame, bytes) else frame.shape[1::-1]


def _ids(frame: Frame) -> Array | None:
    """The values of a grey or palette image. JPEG does not keep ids."""
    if isinstance(frame, bytes):
        if (header := image_header(frame)) and header.format == "JPEG":
            return None
        try:
            frame = decode_image(frame, None)
        except DecodeError:  # It is then shown as an image, which reports the damage.
            return None
    channels = np.atleast_3d(frame)[..., :3]
    return channels[..., 0] if (channels == channels[..., :1]).all() else None


def _class_mask(key: str, ids: Array, label_map: LabelMap | None, limit: int) -> ClassMask | None:
    if ids.dtype in (np.uint8, np.bool_):  # Much faster than sorting.
        counts = np.bincount(ids.ravel())
        values, counts = np.flatnonzero(counts), counts[counts > 0]
    else:
        values, counts = np.unique(ids, return_counts=True)
    if len(values) > limit or not all(float(value).is_integer() for value in values):
        return None
    labels = [int(value) for value in values]
    untinted = _UNTINTED.keys() - without_background(label_map).keys()
    if key != keys.CLASS_MASK and set(labels) <= {0, 255}:  # White on black.
        untinted.discard(255)
    classes = []
    for label, count in zip(labels, counts.tolist(), strict=True):
        category, _ = box_class("", label, label_map)
        if label in untinted:
            category = category._replace(name=_UNTINTED[label])
        classes.append(MaskClass(label, category, count / ids.size, label not in untinted))
    return ClassMask(key, ids, classes)
