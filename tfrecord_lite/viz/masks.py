"""Masks as see-through layers, with a firmer rim."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.features.images import pillow
from tfrecord_lite.viz.colours import Colour, colour_of
from tfrecord_lite.viz.pixels import Size, sampled

_INSIDE, _RIM = 105, 235
# Pascal VOC and DeepLab: 0 is the background, and 255 is not labelled.
_UNPAINTED = (0, 255)


def mask_layer(mask: Array, colour: Colour, size: Size) -> Any:
    """One object's mask, as a palette image of `size`."""
    inside = sampled(mask, size) > 0
    core = inside.copy()
    core[1:] &= inside[:-1]
    core[:-1] &= inside[1:]
    core[:, 1:] &= inside[:, :-1]
    core[:, :-1] &= inside[:, 1:]
    return _layer(inside.astype(np.uint8) + core, [colour] * 3, [0, _RIM, _INSIDE])


def segmentation_layer(classes: Array, size: Size) -> Any:
    """A class number for each pixel, as a palette image of `size`."""
    colours = [colour_of(number) for number in range(256)]
    opacities = [0 if number in _UNPAINTED else _INSIDE for number in range(256)]
    return _layer(sampled(classes, size).astype(np.uint8), colours, opacities)


def _layer(indexes: Array, colours: list[Colour], opacities: list[int]) -> Any:
    layer = pillow().fromarray(np.ascontiguousarray(indexes))
    layer.putpalette([shade for colour in colours for shade in colour])
    layer.info["transparency"] = bytes(opacities)
    return layer
