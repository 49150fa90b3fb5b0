"""Where an image goes when it is given a new size. Sizes here are (width, height)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

Size: TypeAlias = tuple[int, int]
# Left, top, right and bottom.
Box: TypeAlias = tuple[float, float, float, float]

_CROP_ATTEMPTS = 10
# An area and an aspect ratio for each attempt, and one position.
NUMBERS_PER_CROP = 2 * _CROP_ATTEMPTS + 2


class Placement(NamedTuple):
    """A part of the old image, and the part of the new one that it fills. The rest is zeros.

    Attributes:
        size: The size of the new image.
        scaled: The size that the part is scaled to. It is centred in the new image.
        crop: The part, in fractions of the old image, so that it also suits a smaller mask.
    """

    size: Size
    scaled: Size
    crop: Box = (0, 0, 1, 1)

    @property
    def offset(self) -> tuple[int, int]:
        """The padding on the left and at the top."""
        return (self.size[0] - self.scaled[0]) // 2, (self.size[1] - self.scaled[1]) // 2

    @property
    def area(self) -> tuple[slice, slice]:
        """The rows and columns of the new image that are not padding."""
        (left, top), (width, height) = self.offset, self.scaled
        return slice(top, top + height), slice(left, left + width)

    def box(self, width: float, height: float) -> Box:
        """`crop` in the pixels of an old image of this size."""
        left, top, right, bottom = self.crop
        return left * width, top * height, right * width, bottom * height


def place(old: Size, size: Size, how: str) -> Placement:
    """The placement for "cover", "crop", "pad" or "stretch"."""
    if how == "stretch":
        return Placement(size, size)
    scales = size[0] / old[0], size[1] / old[1]
    if how == "pad":
        return Placement(size, _rounded(old[0] * min(scales), old[1] * min(scales)))
    if how == "cover":
        x, y = ((1 - scale / max(scales)) / 2 for scale in scales)
        return Placement(size, size, (x, y, 1 - x, 1 - y))
    scale = max(*scales, 1)
    part = _rounded(size[0] / scale, size[1] / scale)
    return _cropped(old, size, part, (old[0] - part[0]) // 2, (old[1] - part[1]) // 2)


def place_randomly(
    old: Size,
    size: Size,
    scale: tuple[float, float],
    ratio: tuple[float, float],
    numbers: Sequence[float],
) -> Placement:
    """A random resized crop, chosen by `NUMBERS_PER_CROP` uniform numbers from 0 to below 1."""
    x, y, *attempts = numbers
    for for_area, for_ratio in zip(attempts[::2], attempts[1::2], strict=True):
        area = old[0] * old[1] * (scale[0] + (scale[1] - scale[0]) * for_area)
        aspect = ratio[0] * (ratio[1] / ratio[0]) ** for_ratio
        part = _rounded(math.sqrt(area * aspect), math.sqrt(area / aspect))
        if part[0] <= old[0] and part[1] <= old[1]:
            break
    else:  # No attempt fitted, so take the largest part that has an allowed ratio.
        part = _rounded(min(old[0], old[1] * ratio[1]), min(old[1], old[0] / ratio[0]))
    left, top = int(x * (old[0] - part[0] + 1)), int(y * (old[1] - part[1] + 1))
    return _cropped(old, size, part, left, top)


def _cropped(old: Size, size: Size, part: Size, left: int, top: int) -> Placement:
    crop = left / old[0], top / old[1], (left + part[0]) / old[0], (top + part[1]) / old[1]
    return Placement(size, size, crop)


def _rounded(width: float, height: float) -> Size:
    return max(round(width), 1), max(round(height), 1)
