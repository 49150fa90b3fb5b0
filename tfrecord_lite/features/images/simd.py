"""Bilinear resizing with the SIMD resizer of the `fast` extra.

It releases the GIL and runs on the caller's thread, so it is safe on threads and after a fork.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from tfrecord_lite.features.images.placement import Box

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = ("L", "RGB", "CMYK")
# The resizer reads Pillow's private C structures in place. It does not know those of Pillow 10, and
# a new major version may move them.
_PILLOW_VERSIONS = ("11", "12", "13")


# Cached, because a process that forks while a thread holds an import lock can deadlock.
@cache
def simd_library() -> Any:
    """The resizer's module, or None if it is absent or may not suit this Pillow."""
    try:
        import cykooz_resizer
        import PIL
    except ImportError:
        return None
    return cykooz_resizer if PIL.__version__.split(".")[0] in _PILLOW_VERSIONS else None


def has_simd(mode: str) -> bool:
    return mode in _MODES and simd_library() is not None


def resize_into(image: Image, result: Image, box: Box | None) -> None:
    """Fill `result`, which has the same mode, with the part `box` of `image`."""
    library = simd_library()
    left, top, right, bottom = box or (0, 0, *image.size)
    # It refuses a box that passes an edge by even a rounding error.
    left, top = max(left, 0), max(top, 0)
    width, height = min(right, image.width) - left, min(bottom, image.height) - top
    options = library.ResizeOptions(
        library.ResizeAlg.convolution(library.FilterType.bilinear),
        crop_box=library.CropBox(left, top, width, height),
    )
    # A Resizer holds working buffers, so threads cannot share one.
    library.Resizer().resize_pil(image, result, options)
