"""Instance masks as they are stored: one PNG per object, or floats."""

from __future__ import annotations

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.images.pixels import decode_image, encode_image, open_image
from tfrecord_lite.features.values import BytesList

MAX_MASK_PIXELS = 2**31


def as_booleans(masks: Array) -> Array:
    """Probabilities count from 0.5. Integers, and logits, which go below 0, count above 0."""
    are_probabilities = masks.dtype.kind == "f" and not (masks < 0).any()
    return np.asarray(masks >= 0.5 if are_probabilities else masks > 0)


def mask_size(masks: Array) -> tuple[int, int] | None:
    """The width and height of an array of masks, or of the first of an object array of PNGs."""
    if masks.dtype != object:
        return (masks.shape[2], masks.shape[1]) if masks.size else None
    return next((header.size for header in map(image_header, masks) if header), None)


def decode_masks(stored: Array) -> Array | None:
    """Booleans `[n, height, width]`, from floats of that shape or an object array of PNGs."""
    if stored.dtype != object:
        return as_booleans(stored)
    # CVAT stores empty bytes for an object without a mask.
    sizes = {open_image(data).size for data in stored if data}
    if not sizes:
        return None
    if len(sizes) > 1:
        shown = " and ".join(f"{width}x{height}" for width, height in sorted(sizes)[:2])
        raise DecodeError(f"the masks differ in size, {shown}. Each must cover the whole image.")
    width, height = sizes.pop()
    if len(stored) * width * height > MAX_MASK_PIXELS:
        raise DecodeError(
            f"{len(stored):,} masks of {width}x{height} are over {MAX_MASK_PIXELS:,} pixels. "
            "Take a few objects at a time, as in boxes[:10].masks."
        )
    masks = np.zeros((len(stored), height, width), bool)
    for mask, data in zip(masks, stored, strict=True):
        if data:
            np.greater(decode_image(data, "L"), 0, out=mask)
    return masks


def encode_masks(masks: Array) -> BytesList:
    """PNGs of 0 and 1, as the Object Detection API's own tools write them."""
    return BytesList(encode_image(mask.astype(np.uint8)) for mask in masks)
