"""One picture for a record that holds several, such as an episode seen by a few cameras."""

from __future__ import annotations

import math

import numpy as np

from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.images import pillow
from tfrecord_lite.viz.colours import BLANK
from tfrecord_lite.viz.pixels import fitted, picture_of, resized
from tfrecord_lite.viz.scenes import Problem, Scene
from tfrecord_lite.viz.searching import Found
from tfrecord_lite.viz.sheet import Tile, arrange

_MOST_KEYS, _MOST_FRAMES, _MOST_FRAMES_OF_ONE_KEY = 6, 5, 12
_SMALLEST_SIDE, _LARGEST_SIDE = 128, 384


def montage(found: list[Found], scene: Scene) -> None:
    """Give the scene a row for each key, of frames taken evenly from first to last."""
    shown = found[:_MOST_KEYS]
    longest = max(len(each.frames) for each in shown)
    across = min(longest, _MOST_FRAMES if len(shown) > 1 else _MOST_FRAMES_OF_ONE_KEY)
    endings = {each.key: each.key.rpartition("/")[2] for each in shown}
    are_distinct = len(set(endings.values())) == len(shown)
    tiles = []
    for key, frames, _ in shown:
        numbers = np.linspace(0, len(frames) - 1, min(across, len(frames))).round().astype(int)
        for number in numbers.tolist():
            try:
                picture, size = picture_of(frames[number], _LARGEST_SIDE)
            except DecodeError as error:
                scene.problems.append(Problem("image-undecodable", f"{key}[{number}]: {error}"))
                picture, size = pillow().new("RGB", (1, 1), BLANK), (1, 1)
            side = min(max(*size, _SMALLEST_SIDE), _LARGEST_SIDE)
            name = endings[key] if are_distinct else key
            counter = f"[{number}]" * (len(frames) > 1)
            tiles.append(Tile(resized(picture, fitted(size, side)), name, None, counter))
        part = f"{len(numbers)} of {len(frames):,} pictures, " * (len(frames) > 1)
        scene.about.append(f"{key}: {part}{size[0]} x {size[1]} pixels")
    if rest := len(found) - len(shown):
        scene.about.append(f"Keys left out: {rest:,}. --image-key shows any one.")
    is_table = len(shown) > 1 and across > 1 and len(tiles) == across * len(shown)
    scene.picture = arrange(tiles, across if is_table else math.ceil(math.sqrt(len(tiles))))
    scene.size = None
