"""Rotating encoded images and masks as an EXIF orientation says."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.features.images.editing import edit_image
from tfrecord_lite.features.images.headers import ORIENTATION_TAG, exif_orientation
from tfrecord_lite.features.images.pixels import pillow

if TYPE_CHECKING:
    from PIL.Image import Image


def auto_orient(data: bytes) -> bytes:
    """The image with its pixels as its EXIF shows them, and without EXIF. An upright one is kept.

    Raises:
        DecodeError: The image is damaged.
    """
    orientation = exif_orientation(data)
    return data if orientation == 1 else orient(data, orientation)


def orient(data: bytes, orientation: int) -> bytes:
    """Apply an EXIF orientation from 2 to 8 to the pixels."""
    return edit_image(data, lambda image: _upright(image, orientation), orientation=1)


def orient_array(masks: Array, orientation: int) -> Array:
    """`orient` for float masks `[n, height, width]`."""
    planes = map(pillow().fromarray, masks)
    return np.stack([np.asarray(_upright(plane, orientation)) for plane in planes])


def _upright(image: Image, orientation: int) -> Image:
    """Apply `orientation`, whatever the image's own EXIF says: a mask follows its image."""
    from PIL.ImageOps import exif_transpose

    image = image.copy()
    image.info.pop("exif", None)
    image.getexif()[ORIENTATION_TAG] = orientation
    return exif_transpose(image)
