"""COCO's polygons and run lengths to and from masks, through pycocotools.

Its C code trusts what it is given, so sizes and coordinates are checked first.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._extras import require
from tfrecord_lite.detection.annotations.problems import Invalid, shown


def _pycocotools() -> Any:
    purpose = "Converting masks (to leave them out, give --no-masks)"
    return require("pycocotools.mask", package="pycocotools", purpose=purpose)


def mask_of(segmentation: Any, width: int, height: int) -> Array:
    tools = _pycocotools()
    if isinstance(segmentation, dict):
        runs = _checked_runs(segmentation, width, height)
    elif polygons := _checked_polygons(segmentation, width, height):
        runs = tools.merge(tools.frPyObjects(polygons, height, width))
    else:
        return np.zeros((height, width), bool)
    with warnings.catch_warnings():
        # It asks NumPy 2 for arrays in the way of NumPy 1.
        warnings.simplefilter("ignore", DeprecationWarning)
        return np.asarray(tools.decode(runs), bool)


def runs_of(mask: Array) -> dict[str, Any]:
    runs = _pycocotools().encode(np.asfortranarray(mask > 0, np.uint8))
    return {"size": [int(side) for side in runs["size"]], "counts": runs["counts"].decode()}


def _checked_polygons(polygons: Any, width: int, height: int) -> list[list[float]]:
    if not isinstance(polygons, list):
        raise Invalid(f"segmentation is {shown(polygons)}, not polygons or run lengths")
    kept = []
    for polygon in polygons if isinstance(polygons[0], list) else [polygons]:
        try:
            points = np.array(polygon, float).reshape(-1, 2)
        except (TypeError, ValueError, OverflowError):
            raise Invalid("a polygon is not a list of x and y in turn") from None
        if not (np.abs(points / (width, height) - 0.5) <= 1.5).all():
            raise Invalid(f"a polygon reaches far outside the picture of {width}x{height}")
        # Fewer points enclose nothing, and pycocotools would take two for a box.
        if len(points) >= 3:
            kept.append(points.ravel().tolist())
    return kept


def _checked_runs(runs: dict[str, Any], width: int, height: int) -> Any:
    if runs.get("size") != [height, width]:
        raise Invalid(
            f"the mask's size is {shown(runs.get('size'))}, but the picture's height and width "
            f"are {[height, width]}"
        )
    counts = runs.get("counts")
    if isinstance(counts, str):
        counts = _unpacked(counts)
    is_counts = isinstance(counts, list) and all(type(n) is int and n >= 0 for n in counts)
    if not is_counts or sum(counts or ()) != width * height:
        raise Invalid(f"the mask's run lengths do not add up to {width}x{height} pixels")
    return _pycocotools().frPyObjects({"size": [height, width], "counts": counts}, height, width)


def _unpacked(text: str) -> list[int] | None:
    """Run lengths from their compressed form, which pycocotools decodes without checking.

    A character, less 48, is five bits of a signed number and a bit for "more follows". From the
    fourth on, each number is the difference from the run two before.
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
