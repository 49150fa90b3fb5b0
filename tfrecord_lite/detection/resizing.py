"""Making boxes, masks, keypoints and areas follow an image that is resized."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection.boxes import Boxes, is_in_pixels
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.images.pixels import place_array
from tfrecord_lite.features.images.placement import Placement, Size
from tfrecord_lite.features.values import BytesList

_AREA = "area"
# Keys outside the lists of boxes whose images cover the main image.
_MASK_PREFIXES = ("image/segmentation/", "image/panoptic/")
_EXTRA_CHANNELS = "image/additional_channels/encoded"


def place_boxes(boxes: Boxes, old: Size, placement: Placement) -> Boxes:
    """New boxes for the new image. They are cut where it is, and dropped if nothing is left."""
    boxes = copy.copy(boxes)
    boxes._validate()
    corners = boxes.xyxyn.reshape(-1, 2, 2).astype(np.float64)
    if any(map(is_in_pixels, boxes.xyxyn.tolist())):
        raise ValueError(
            "the boxes are in pixels, not fractions of the image. Make them with "
            "Boxes.from_pixels, or correct the file with `tfrecord-lite fix --normalize`."
        )
    start, end = np.reshape(placement.crop, (2, 2))
    # A side that is not cropped cuts nothing, so a box may still overhang there.
    low, high = np.where(start > 0, start, -np.inf), np.where(end < 1, end, np.inf)
    factors = np.divide(placement.scaled, placement.size) / (end - start)
    shift = np.divide(placement.offset, placement.size) - start * factors

    cut = corners.clip(low, high)
    boxes.xyxyn = (cut * factors + shift).reshape(-1, 4).astype(np.float32)
    if boxes.keypoints is not None:
        is_outside = ((boxes.keypoints < low) | (boxes.keypoints > high)).any(axis=2)
        boxes.keypoints = (boxes.keypoints * factors + shift).astype(np.float32)
        boxes.keypoints[is_outside] = np.nan
        if boxes.visibility is not None:
            boxes.visibility[is_outside] = 0

    with np.errstate(invalid="ignore"):
        before, after = (np.diff(each, axis=1).prod(axis=(1, 2)) for each in (corners, cut))
    if (masks := boxes.masks) is not None:
        if masks.any() and placement.crop != (0, 0, 1, 1):  # The area is that of the mask.
            left, top, right, bottom = map(round, placement.box(*masks.shape[:0:-1]))
            whole, part = (m.sum(axis=(1, 2)) for m in (masks, masks[:, top:bottom, left:right]))
            before, after = np.where(whole, whole, before), np.where(whole, part, after)
        boxes.masks = place_masks(masks, placement)
    is_usable = np.isfinite(before) & (before > 0)
    share = np.divide(after, before, out=np.ones(len(boxes)), where=is_usable)
    scale_areas(boxes, old, placement.size, share * factors.prod())
    is_beyond = (corners.max(axis=1) <= low) | (corners.min(axis=1) >= high)
    # An infinite corner is a fault for `check` to report, not an object beyond the edge.
    return boxes[~np.any(is_beyond & np.isfinite(corners).all(axis=1), axis=1)]


def place_masks(masks: Array, placement: Placement) -> Array:
    """Masks `[n, height, width]` for the new image, of the same type and with no new values."""
    placed = np.zeros((len(masks), *placement.size[::-1]), masks.dtype)
    if masks.size:
        for row, mask in enumerate(masks.view(np.uint8) if masks.dtype == bool else masks):
            placed[row] = place_array(mask, placement, "nearest")
    return placed


def changed_layers(
    features: Mapping[str, Any], change: Callable[[bytes, bool], bytes]
) -> dict[str, Any]:
    """The class masks and extra channels, changed. `change` is told whether it has a mask."""

    def changed(value: Any, is_mask: bool) -> Any:
        if isinstance(value, list):
            values = [changed(each, is_mask) for each in value]
            return BytesList(values) if isinstance(value, BytesList) else values
        return change(value, is_mask) if isinstance(value, bytes) and image_header(value) else value

    return {
        key: changed(value, key != _EXTRA_CHANNELS)
        for key, value in features.items()
        if key.startswith((*_MASK_PREFIXES, _EXTRA_CHANNELS))
    }


def scale_areas(boxes: Boxes, old: Size, new: Size, factor: Array | float = 1) -> None:
    """Update the areas of objects whose share of the image has changed by `factor`."""
    if (areas := areas_of(boxes)) is not None:
        # Areas are in square pixels, or else fractions of the image.
        unit = new[0] * new[1] / (old[0] * old[1]) if (areas > 1).any() else 1
        set_areas(boxes, areas * factor * unit)


def areas_of(boxes: Boxes) -> Array | None:
    areas = boxes.extras.get(_AREA)
    is_usable = areas is not None and areas.ndim == 1 and areas.dtype.kind in "iuf"
    return areas if is_usable else None


def set_areas(boxes: Boxes, areas: Array) -> None:
    dtype = boxes.extras[_AREA].dtype
    boxes.extras[_AREA] = (areas if dtype.kind == "f" else areas.round()).astype(dtype)
