"""Masks in annotation formats: COCO's polygons and run lengths, and VOC's class masks.

The C code of pycocotools trusts its input, so sizes and coordinates are checked first.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._extras import require
from tfrecord_lite.detection.annotations.problems import Invalid, brief
from tfrecord_lite.detection.resizing import place_masks
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.images.pixels import decode_image, encode_image, pillow
from tfrecord_lite.features.images.placement import Placement, Size
from tfrecord_lite.features.images.search import frame_pixels

MAX_MASK_PIXELS = 1 << 28
# In a class mask, the value of the pixels that training ignores.
IGNORED = 255


def check_mask_size(width: int, height: int) -> None:
    if width * height > MAX_MASK_PIXELS:
        raise Invalid(
            f"a mask of {width}x{height} is over the limit: give {argument('masks', False)}"
        )


def decode_segmentation(segmentation: object, unit: Size, size: Size) -> Array:
    """A boolean mask of `size`, from COCO's polygons or run lengths for an image of size `unit`."""
    tools = _pycocotools()
    if isinstance(segmentation, dict):
        check_mask_size(*unit)
        runs = _checked_runs(segmentation, *unit)
    else:
        polygons = _checked_polygons(segmentation, unit, size)
        runs = tools.merge(tools.frPyObjects(polygons, size[1], size[0]))
    with warnings.catch_warnings():
        # pycocotools makes its arrays in a way that NumPy 2 deprecates.
        warnings.simplefilter("ignore", DeprecationWarning)
        mask = tools.decode(runs)
    return np.asarray(resize_mask(mask, size), bool)


def resize_mask(mask: Array, size: Size) -> Array:
    return mask if mask.shape == size[::-1] else place_masks(mask[None], Placement(size, size))[0]


def encode_segmentation(mask: Array) -> dict[str, Any]:
    """COCO's compressed run lengths."""
    runs = _pycocotools().encode(np.asfortranarray(mask > 0, np.uint8))
    return {"size": [int(side) for side in runs["size"]], "counts": runs["counts"].decode()}


def _pycocotools() -> Any:
    purpose = f"Converting masks (to leave them out, give {argument('masks', False)})"
    return require("pycocotools.mask", package="pycocotools", purpose=purpose)


def _checked_polygons(polygons: object, unit: Size, size: Size) -> list[list[float]]:
    if not isinstance(polygons, list):
        raise Invalid(f"segmentation is {brief(polygons)}, not polygons or run lengths")
    checked = []
    for polygon in polygons:
        try:
            points = np.array(polygon, float).reshape(-1, 2)
        except (TypeError, ValueError, OverflowError):
            raise Invalid(f"the polygon {brief(polygon)} is not a list of x, y pairs") from None
        if len(points) < 3:
            raise Invalid(f"a polygon has {len(points)} points, but needs at least 3")
        if not (np.abs(points / unit - 0.5) <= 1.5).all():
            raise Invalid("a polygon reaches far outside the image")
        checked.append((points * np.divide(size, unit)).ravel().tolist())
    return checked


def _checked_runs(runs: dict[str, Any], width: int, height: int) -> Any:
    if runs.get("size") != [height, width]:
        raise Invalid(
            f"the mask's size is {brief(runs.get('size'))}, but the image's height and width "
            f"are {[height, width]}"
        )
    counts = runs.get("counts")
    if isinstance(counts, str):
        counts = _decompress_runs(counts)
    is_counts = isinstance(counts, list) and all(type(n) is int and n >= 0 for n in counts)
    if not is_counts or sum(counts or ()) != width * height:
        raise Invalid(f"the mask's run lengths do not add up to {width}x{height} pixels")
    return _pycocotools().frPyObjects({"size": [height, width], "counts": counts}, height, width)


def _decompress_runs(text: str) -> list[int] | None:
    """Run lengths from their compressed form, which pycocotools would decode without checking.

    A character minus 48 holds five bits of a signed number, and one bit for "more follows". From
    the fourth number on, each is the difference from the run length two positions earlier.
    """
    counts: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - 48
        if not 0 <= bits < 64 or shift > 35:
            return None
        value |= (bits & 31) << shift
        shift += 5
        if not bits & 32:
            value -= (1 << shift) if bits & 16 else 0
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return None if shift else counts


def voc_palette() -> Array:
    """VOC's colour for each class number: its bits go to red, green and blue, highest bit first."""
    bits = np.arange(256)[:, None] >> np.arange(9) & 1
    return np.asarray([128, 64, 32] @ bits.reshape(256, 3, 3), np.uint8)


def decode_class_mask(data: bytes, colours: Mapping[tuple[int, ...], int]) -> Array:
    """Class numbers `[height, width]`. Colours are looked up in `colours`, or else are VOC's."""
    header = image_header(data)
    if header is None or header.format != "PNG":
        raise Invalid("the class mask is not a PNG")
    try:
        if header.channels == 1:
            numbers = decode_image(data, None)
            # Pillow gives a 1-bit image as booleans.
            return (numbers > 0).astype(np.uint8) if numbers.dtype == bool else numbers
        pixels = decode_image(data, "RGB")
    except DecodeError as error:
        raise Invalid(f"the class mask cannot be decoded: {error.problem}") from None
    palette = [tuple(colour) for colour in voc_palette().tolist()]
    known = {palette[IGNORED]: IGNORED, (0, 0, 0): 0, **colours}
    if not colours:
        known = {colour: number for number, colour in enumerate(palette)}
    codes, inverse = np.unique(pixels @ np.array([1 << 16, 1 << 8, 1]), return_inverse=True)
    found = [tuple(code.to_bytes(3, "big")) for code in codes.tolist()]
    if unknown := [colour for colour in found if colour not in known]:
        raise Invalid(
            f"the class mask has the colour {unknown[0]}, which belongs to no class. List each "
            "class in labelmap.txt, as in cat:255,0,0"
        )
    table, shape = np.array([known[colour] for colour in found]), pixels.shape[:2]
    return np.asarray(table.astype(np.min_scalar_type(table.max()))[inverse.reshape(shape)])


def renumber_class_mask(numbers: Array, id_of: Callable[[int], int]) -> Array:
    """Replace each number that occurs with its id."""
    table = np.zeros(int(numbers.max()) + 1, np.int64)
    for number in np.unique(numbers).tolist():
        table[number] = id_of(number)
    if table.max() > np.iinfo(np.uint16).max:
        raise Invalid(f"the id {table.max()} is too large for a class mask")
    return np.asarray(table.astype(np.min_scalar_type(table.max()))[numbers])


def as_voc_mask(data: bytes) -> bytes:
    """A stored class mask as a PNG with the same values, and with VOC's palette if they fit it."""
    header = image_header(data)
    if header and header.format == "PNG" and (header.mode, header.bits) != ("L", 8):
        return data
    pixels = frame_pixels(data)
    if pixels.shape[2] > 1 or pixels.dtype != np.uint8:
        return encode_image(pixels)
    image = pillow().fromarray(pixels[..., 0])
    image.putpalette(voc_palette().tobytes())
    return encode_image(image)
