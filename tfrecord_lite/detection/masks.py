"""Instance masks as they are stored: one PNG per object, or floats."""

from __future__ import annotations

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.images.pixels import decode_image, encode_image, open_image
from tfrecord_lite.features.values import BytesList

MAX_MASK_PIXELS = 2**31


def decode_masks(stored: Array) -> Array | None:
    """Booleans `[n, height, width]`, from floats of that shape or an object array of PNGs."""
    if stored.dtype != object:
        return np.asarray(stored > 0)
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
