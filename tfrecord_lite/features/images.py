"""Pictures to and from arrays, through Pillow."""

from __future__ import annotations

import io
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._extras import require
from tfrecord_lite.errors import DecodeError, EncodeError
from tfrecord_lite.features.specs import MAX_IMAGE_BYTES

# Pillow knows many more, some of which start other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM")
_BYTES_A_PIXEL = {"1": 1, "L": 1, "P": 1, "LA": 2, "I;16": 2, "RGB": 3, "YCbCr": 3, "HSV": 3}
_WIDE_MODES = ("I", "I;16", "I;16B", "F")


def pillow() -> Any:
    """The `PIL.Image` module."""
    return require("PIL.Image", package="pillow", purpose="Working with pictures")


def open_image(data: bytes) -> Any:
    """A Pillow image of which only the header has been read."""
    module = pillow()
    try:
        return module.open(io.BytesIO(data), formats=_FORMATS)
    except module.DecompressionBombError as error:
        raise DecodeError(
            f"the picture is too large for Pillow ({error}). If that size is expected, raise "
            "PIL.Image.MAX_IMAGE_PIXELS and Image(max_bytes=...)"
        ) from None
    except Exception:  # Pillow's parsers raise errors of many types on bad bytes.
        raise DecodeError(f"the {len(data):,} bytes are not a picture") from None


def decode_image(data: bytes, mode: str | None = "RGB", max_bytes: int = MAX_IMAGE_BYTES) -> Array:
    image = open_image(data)
    width, height = image.size
    depth = max(_BYTES_A_PIXEL.get(name, 4) for name in (image.mode, mode or image.mode))
    if width * height * depth > max_bytes:
        raise DecodeError(
            f"a picture of {width}x{height} is over max_bytes={max_bytes:,}. "
            "Raise Image(max_bytes=...) if that size is expected"
        )
    try:
        if mode is None or mode == image.mode:
            return np.array(image)
        if image.mode.startswith("I") and mode not in _WIDE_MODES:
            # Pillow would clip 16-bit values at 255; TensorFlow keeps their high byte.
            image = pillow().fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
        elif image.mode == "P" and "transparency" in image.info:
            image = image.convert("RGBA")
        return np.array(image.convert(mode))
    except MemoryError:
        raise
    except Exception as error:
        raise DecodeError(f"the picture is damaged ({error})") from None


def encode_image(picture: Any, format: str = "png") -> bytes:
    """Encode an array or a Pillow image."""
    module = pillow()
    if not isinstance(picture, module.Image):
        array = np.asarray(picture)
        array = array[..., 0] if array.shape[2:] == (1,) else array
        is_colour = array.ndim == 3 and array.shape[2] <= 4 and array.dtype == np.uint8
        is_grey = array.ndim == 2 and array.dtype.name in ("uint8", "uint16", "bool")
        if not (is_colour or is_grey) or not array.size:
            raise EncodeError(
                "a picture is uint8 [height, width] or [height, width, channels], not "
                f"{array.dtype} {list(array.shape)}. Convert it, or use Raw or Tensor()."
            )
        picture = module.fromarray(array)
    options: Any = {"jpeg": {"quality": 95}, "webp": {"lossless": True}}.get(format, {})
    encoded = io.BytesIO()
    try:
        picture.save(encoded, format, **options)
    except (OSError, ValueError) as error:
        raise EncodeError(f'{error}. Convert the picture, or use Image(format="png").') from None
    return encoded.getvalue()


def fit_images(images: Iterable[Any], size: tuple[int, int], how: str = "crop") -> Array:
    """One array `[n, height, width, ...]` from pictures of many sizes. `size` is (height, width).

    "crop" takes the centre, and first scales up a picture that is too small. "pad" scales to fit,
    and centres the picture on zeros. "stretch" resizes.
    """
    if how not in ("crop", "pad", "stretch"):
        raise ValueError(f'how must be "crop", "pad" or "stretch", not {how!r}')
    height, width = size
    if height < 1 or width < 1:
        raise ValueError(f"size must be a positive (height, width), not {size!r}")
    arrays = [np.asarray(image) for image in images]
    first = arrays[0] if arrays else np.zeros((1, 1, 3), np.uint8)
    fitted = np.zeros((len(arrays), height, width, *first.shape[2:]), first.dtype)
    for number, (array, target) in enumerate(zip(arrays, fitted, strict=True)):
        if array.ndim not in (2, 3) or not array.size:
            raise ValueError(
                f"picture {number} has shape {array.shape}, not (height, width[, channels]). "
                "Read it with Image(), or with Raw and a shape."
            )
        if (array.shape[2:], array.dtype) != (first.shape[2:], first.dtype):
            raise ValueError(
                f"picture {number} is {array.dtype} {array.shape}, but picture 0 is "
                f"{first.dtype} {first.shape}: all need the same type and channels"
            )
        _fit(array, target, how)
    return fitted


def _fit(array: Array, target: Array, how: str) -> None:
    (rows, columns), (height, width) = array.shape[:2], target.shape[:2]
    if how == "stretch":
        target[...] = _resize(array, height, width)
    elif how == "pad":
        scale = min(height / rows, width / columns)
        rows, columns = max(round(rows * scale), 1), max(round(columns * scale), 1)
        _centre(target, rows, columns)[...] = _resize(array, rows, columns)
    else:
        # Cropping before scaling up keeps a long thin picture from becoming a huge one.
        scale = max(height / rows, width / columns, 1)
        kept = _centre(array, max(round(height / scale), 1), max(round(width / scale), 1))
        target[...] = _resize(kept, height, width)


def _centre(array: Array, rows: int, columns: int) -> Array:
    top, left = (array.shape[0] - rows) // 2, (array.shape[1] - columns) // 2
    return array[top : top + rows, left : left + columns]


def _resize(array: Array, height: int, width: int) -> Array:
    if array.shape[:2] == (height, width):
        return array
    module = pillow()

    def resized(plane: Array) -> Array:
        return np.asarray(module.fromarray(plane).resize((width, height), module.BILINEAR))

    if array.dtype == np.uint8 and array.shape[2:] in ((), (3,)):
        return resized(array)
    planes = np.atleast_3d(array).astype(np.float32).transpose(2, 0, 1)
    result = np.dstack([resized(plane) for plane in planes])
    result = result.reshape(height, width, *array.shape[2:])
    return result if array.dtype.kind == "f" else np.rint(result)
