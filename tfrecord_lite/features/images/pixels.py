"""Decoding, encoding and resizing images, through Pillow."""

from __future__ import annotations

import io
import math
import os
import struct
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike

from tfrecord_lite._arguments import check_choice
from tfrecord_lite._arrays import Array
from tfrecord_lite._extras import require
from tfrecord_lite._threads import available_cores, thread_map
from tfrecord_lite.errors import DecodeError, EncodeError
from tfrecord_lite.features.images.headers import (
    PNG_MODES,
    PNG_SIGNATURE,
    ImageHeader,
    image_header,
    png_chunks,
    png_transparency,
)
from tfrecord_lite.features.images.placement import (
    NUMBERS_PER_CROP,
    Box,
    Placement,
    Size,
    place,
    place_randomly,
)
from tfrecord_lite.features.images.simd import has_simd, resize_into, simd_library
from tfrecord_lite.features.numbers import first_out_of_range
from tfrecord_lite.features.specs import MAX_IMAGE_BYTES, Resample, height_and_width

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows many more, some of which start other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM")
_BYTES_PER_PIXEL = {"1": 1, "L": 1, "P": 1, "LA": 2, "I;16": 2, "RGB": 3, "YCbCr": 3, "HSV": 3}
_HIGH_DEPTH_TYPES = {"I": "int32", "I;16": "uint16", "F": "float32"}
_OTHER_BYTE_ORDER = {
    "16B": "16L",
    "16L": "16B",
    "16N": "16B" if sys.byteorder == "little" else "16L",
}
_TIFF_PLANAR_TAG = 284
# Modes, with their numbers of channels, whose arrays cannot be told apart from RGB or RGBA.
_OTHER_COLOUR_SPACES = {"CMYK": 4, "YCbCr": 3, "HSV": 3}
_SAVE_OPTIONS: dict[str, dict[str, Any]] = {
    "jpeg": {"quality": 95},
    "webp": {"lossless": True, "exact": True},
}
# On encoded images smaller than this, threads mostly wait for the GIL.
_MIN_THREADED_BYTES = 4096
_MIN_IMAGES_PER_THREAD, _MAX_THREADS = 4, 32


# Cached, because a process that forks while a thread holds an import lock can deadlock.
@cache
def pillow() -> Any:
    """The `PIL.Image` module."""
    return require("PIL.Image", package="pillow", purpose="Working with images")


def mode_dtype(mode: str) -> np.dtype[Any]:
    """The type of the array that an image in this Pillow mode becomes."""
    return np.dtype(_HIGH_DEPTH_TYPES.get(mode, "bool" if mode == "1" else "uint8"))


def open_image(data: bytes, mode: str | None = None, max_bytes: int = MAX_IMAGE_BYTES) -> Image:
    """A Pillow image of which only the header has been read. A PNG loses its metadata.

    It is refused if its pixels would take over `max_bytes`, as stored or once converted to `mode`.
    """
    module = pillow()
    stream = io.BytesIO(_without_png_metadata(data) if data.startswith(PNG_SIGNATURE) else data)
    try:
        image: Image = module.open(stream, formats=_FORMATS)
    except module.DecompressionBombError as error:
        raise DecodeError(
            f"the image is too large for Pillow ({error}). If that size is expected, raise "
            "PIL.Image.MAX_IMAGE_PIXELS and Image(max_bytes=...)"
        ) from None
    except Exception:  # Pillow's parsers raise errors of many types on bad bytes.
        if header := image_header(data):
            raise DecodeError(f"the {header.format} header is damaged or unsupported") from None
        raise DecodeError(f"the {len(data):,} bytes are not an image") from None
    modes = (image.mode, mode or image.mode)
    _check_size(image, max(_BYTES_PER_PIXEL.get(name, 4) for name in modes), max_bytes)
    return image


@contextmanager
def decoding_errors() -> Iterator[None]:
    """Turn the many errors that Pillow's decoders raise on bad bytes into `DecodeError`."""
    try:
        yield
    except (MemoryError, DecodeError):
        raise
    except Exception as error:
        raise DecodeError(f"the image is damaged ({error})") from None


def decode_image(data: bytes, mode: str | None = "RGB", max_bytes: int = MAX_IMAGE_BYTES) -> Array:
    """An encoded image as an array in a Pillow `mode`.

    `None` keeps the stored channels and depth, so a 16-bit image gives uint16.
    """
    image = open_image(data, mode, max_bytes)
    header = image_header(data) if mode is None else None
    with decoding_errors():
        if header and header.bits == 16 and header.channels > 1:
            return _decode_16_bit_channels(image, data, header, max_bytes)
        if header and header.bits == 16 and header.format == "PNG":
            return np.array(image).astype(np.uint16, copy=False)  # Older Pillow gives int32.
        return np.array(_convert(image, mode))


def decode_resized(
    images: Sequence[bytes],
    size: Size,
    placement_of: Callable[[int, Size], Placement],
    mode: str = "RGB",
    resample: Resample = "bilinear",
    max_bytes: int = MAX_IMAGE_BYTES,
) -> Array:
    """Decode and resize on threads, straight into one array `[n, height, width(, channels)]`.

    `size` is a width and a height. `placement_of` takes an image's number and its own size.
    """
    module = pillow()
    # Import the format plugins and the resizer now, and not on several threads at once.
    module.init()
    simd_library()
    pixel = np.asarray(module.new(mode, (1, 1)))
    batch = np.zeros((len(images), *size[::-1], *pixel.shape[2:]), pixel.dtype)

    def decode(row: int) -> None:
        image = open_image(images[row], mode, max_bytes)
        with decoding_errors():
            if image.format == "TIFF":  # Older Pillow gives the rotated size only after loading.
                image.load()
            placement = placement_of(row, image.size)
            part = scaled_part(image, placement, resample, mode, fast=True)
            batch[row][placement.area] = np.asarray(part)

    list(thread_map(decode, range(len(images)), threads=decoding_threads(images)))
    return batch


def decoding_threads(images: Sequence[bytes]) -> int:
    """How many threads to decode these images on."""
    if sum(map(len, images)) < _MIN_THREADED_BYTES * len(images):
        return 1
    return max(min(available_cores(), len(images) // _MIN_IMAGES_PER_THREAD, _MAX_THREADS), 1)


def encode_image(image: Any, format: str = "png", mode: str | None = None) -> bytes:
    """Encode an array or a Pillow image. `mode` is the one in which it will be read."""
    if isinstance(image, str | os.PathLike):
        raise EncodeError(
            "got a path, not an image. To store that file, use Path(...).read_bytes()."
        )
    module = pillow()
    if is_array := not isinstance(image, module.Image):
        array = _encodable_array(image, format)
        _check_reads_back(array, format, mode)
        if array.ndim == 3 and array.dtype.name == "uint16":
            return _encode_16_bit_png(array)
        if mode == "CMYK":
            image = module.frombytes(mode, array.shape[1::-1], array.tobytes())
        else:
            image = module.fromarray(array)
    encoded = io.BytesIO()
    try:
        image.save(encoded, format, **_SAVE_OPTIONS.get(format, {}))
    except (OSError, ValueError) as error:
        raise EncodeError(f'{error}. Convert the image, or use Image(format="png").') from None
    # Whether a palette keeps the values depends on how many different ones there are.
    data, has_palette = encoded.getvalue(), is_array and (format == "gif" or mode == "P")
    if has_palette and not np.array_equal(
        decode_image(data, mode), np.asarray(_convert(image, mode))
    ):
        raise EncodeError("a palette would change these pixels. Use Image(None), for a PNG.")
    return data


def _without_png_metadata(data: bytes) -> bytes:
    """Drop the ancillary chunks that do not affect the pixels.

    Pillow refuses a file if one of them is large or has a bad CRC. TensorFlow skips the chunk.
    """
    kept, offset = [], 0
    transparency = png_transparency(data)
    for chunk in png_chunks(data):
        if chunk.type[:1].islower() and chunk != transparency:
            kept.append(memoryview(data)[offset : chunk.start])
            offset = chunk.end
    return b"".join([*kept, memoryview(data)[offset:]]) if kept else data


def _check_size(image: Image, bytes_per_pixel: int, max_bytes: int) -> None:
    if image.width * image.height * bytes_per_pixel > max_bytes:
        raise DecodeError(
            f"an image of {image.width}x{image.height} is over max_bytes={max_bytes:,}. "
            "Raise Image(max_bytes=...) if that size is expected"
        )


def _convert(image: Image, mode: str | None) -> Image:
    # Pillow's own conversions clip deep pixels, and a big-endian 16-bit one at 255.
    if image.mode == "I;16B":
        image = pillow().fromarray(np.asarray(image).astype(np.uint16))
    if mode is None or mode == image.mode:
        return image
    if image.mode in _HIGH_DEPTH_TYPES:
        values = np.asarray(image)
        if mode in _HIGH_DEPTH_TYPES:
            dtype = mode_dtype(mode)
            if first_out_of_range(values, dtype) is None:
                return cast("Image", pillow().fromarray(values.astype(dtype)))
        # In other formats, "I" is Pillow's mode for unsigned 16-bit pixels.
        if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
            raise DecodeError(
                f"the mode {mode!r} cannot hold the image's {values.dtype} pixels. "
                'Image(None) keeps them, and so does Image("F") with a size'
            )
        # TensorFlow keeps the high byte.
        image = pillow().fromarray((values >> 8).clip(0, 255).astype(np.uint8))
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image.convert(mode)


def _decode_16_bit_channels(image: Any, data: bytes, header: ImageHeader, max_bytes: int) -> Array:
    """Decode 16-bit pixels of several channels, of which Pillow keeps only the high bytes."""
    _check_size(image, 2 * header.channels, max_bytes)
    if data.startswith(b"P6"):
        shape = (image.height, image.width, 3)
        values = np.frombuffer(data, ">u2", np.prod(shape), offset=image.tile[0][2])
        return values.reshape(shape).astype(np.uint16)
    arguments = image.tile[0][3]
    raw_mode = arguments if isinstance(arguments, str) else arguments[0]
    if raw_mode == "LA;16B":  # Four bytes per pixel, which RGBA passes through unchanged.
        return _decode_with_raw_mode(image, "RGBA").view(">u2").astype(np.uint16)
    channels, _, byte_order = raw_mode.partition(";")
    is_supported = byte_order in _OTHER_BYTE_ORDER and channels in ("RGB", "RGBA", "RGBX", "CMYK")
    # For a TIFF that stores each channel separately, Pillow ignores the raw mode.
    if not is_supported or (header.format == "TIFF" and image.tag_v2.get(_TIFF_PLANAR_TAG) == 2):
        raise DecodeError(
            f"this kind of 16-bit {header.format} cannot be decoded without losing bits. "
            'Image("RGB") reads it with 8 bits per channel'
        )
    # Decoding it again in the other byte order gives the low bytes.
    again = open_image(data, max_bytes=max_bytes)
    low = _decode_with_raw_mode(again, f"{channels};{_OTHER_BYTE_ORDER[byte_order]}")
    pixels: Array = np.asarray(image).astype(np.uint16) << 8 | low
    return pixels


def _decode_with_raw_mode(image: Any, raw_mode: str) -> Array:
    for number, tile in enumerate(image.tile):
        arguments = raw_mode if isinstance(tile[3], str) else (raw_mode, *tile[3][1:])
        # Older Pillow has plain tuples, and newer Pillow needs its named ones.
        is_named = hasattr(tile, "_replace")
        image.tile[number] = tile._replace(args=arguments) if is_named else (*tile[:3], arguments)
    return np.array(image)


def _check_reads_back(array: Array, format: str, mode: str | None) -> None:
    """Refuse pixels that `format` or `mode` would lose. Grey may become RGB, and gain an alpha."""
    channels = np.atleast_3d(array).shape[2]
    has_alpha = channels in (2, 4)
    if mode is None:
        fits = True
    elif mode in _OTHER_COLOUR_SPACES:
        fits = (mode, channels, array.itemsize) == ("CMYK", 4, 1) and format in ("tiff", "jpeg")
    else:
        fits = (
            np.can_cast(array.dtype, mode_dtype(mode))
            and (mode not in _HIGH_DEPTH_TYPES or format in ("png", "tiff"))
            and (channels < 3 or mode.startswith("RGB"))
            and (not has_alpha or mode.endswith("A"))
        )
    if not fits or (has_alpha and format == "bmp"):
        raise EncodeError(
            f"Image({mode!r}, format={format!r}) would not read back these {array.dtype} "
            f'{list(array.shape)} pixels. Use Image(None, format="tiff") for 32-bit pixels, '
            'Image("CMYK", format="tiff") for CMYK, and otherwise Image(None).'
        )


def _encodable_array(image: ArrayLike, format: str) -> Array:
    array = np.asarray(image)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    array = array[..., 0] if array.shape[2:] == (1,) else array
    is_deep_grey = array.ndim == 2 and array.dtype in (np.int32, np.float32)
    if is_deep_grey and format == "tiff" and array.size:
        return array
    is_colour = array.ndim == 3 and array.shape[2] <= 4 and array.dtype.name in ("uint8", "uint16")
    is_grey = array.ndim == 2 and array.dtype.name in ("uint8", "uint16", "bool")
    if not (is_colour or is_grey) or not array.size:
        raise EncodeError(
            "an image is uint8 or uint16, [height, width] or [height, width, channels], not "
            f"{array.dtype} {list(array.shape)}. Convert it, or use Raw or Tensor()."
        )
    if array.dtype.name == "uint16" and format != "png" and not (is_grey and format == "tiff"):
        raise EncodeError(
            f"a uint16 image cannot be written as {format}. Convert it to uint8, or use "
            'Image(format="png").'
        )
    return array


def _encode_16_bit_png(array: Array) -> bytes:
    """Pillow cannot write 16-bit pixels of several channels."""
    height, width, channels = array.shape
    colour_type = next(code for code, mode in PNG_MODES.items() if len(mode) == channels)
    rows = np.ascontiguousarray(array, ">u2").reshape(height, -1).view(np.uint8)
    # Each row starts with filter type 2, "Up", and holds its difference from the row above.
    filtered = np.insert(rows, 0, 2, axis=1)
    filtered[1:, 1:] -= rows[:-1]
    chunks = [
        (b"IHDR", struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0)),
        (b"IDAT", zlib.compress(filtered.tobytes())),
        (b"IEND", b""),
    ]
    return PNG_SIGNATURE + b"".join(
        struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in chunks
    )


def resize(
    image: Image,
    size: Size,
    resample: Resample = "bilinear",
    *,
    box: Box | None = None,
    reducing_gap: float | None = None,
    fast: bool = False,
) -> Image:
    """A copy of this width and height. All resizing is done here.

    `box` and `reducing_gap` are Pillow's. `fast` allows the SIMD resizer, which rounds differently,
    so results then depend on whether the extra is installed.
    """
    if image.mode in ("LA", "RGBA") and resample != "nearest":
        # Band by band, because Pillow would weight the colours by their alpha, and so blacken
        # transparent pixels, whose colours training still sees.
        bands = [resize(band, size, resample, box=box, fast=fast) for band in image.split()]
        return cast("Image", pillow().merge(image.mode, bands))
    # The sharper filters overshoot, and the two resizers clip that differently, by tens of levels.
    if fast and resample == "bilinear" and has_simd(image.mode):
        result: Image = pillow().new(image.mode, size, None)
        resize_into(image, result, box)
        return result
    if image.mode == "I;16":  # Older Pillow cannot resize this mode.
        image = image.convert("I")
    return image.resize(size, pillow().Resampling[resample.upper()], box, reducing_gap)


def scaled_part(
    image: Image,
    placement: Placement,
    resample: Resample,
    mode: str | None = None,
    *,
    fast: bool = False,
) -> Image:
    """The part of an image that is kept, at its new size and in `mode`, without the padding."""
    draft = None
    if resample != "nearest":
        # A JPEG can be decoded at 1/2, 1/4 or 1/8 of its size, which may be a fractional size.
        (left, top, right, bottom), (width, height) = placement.crop, placement.scaled
        needed = width / (right - left), height / (bottom - top)
        # Round up, but not for an error in the last digits of a float.
        least_width, least_height = (math.ceil(round(side, 6)) for side in needed)
        draft = image.draft(None, (least_width, least_height))
    box = placement.box(*(draft[1][2:] if draft else image.size))
    return resize(_convert(image, mode), placement.scaled, resample, box=box, fast=fast)


def resize_array(
    array: Array,
    size: Size,
    resample: Resample = "bilinear",
    box: Box | None = None,
    *,
    fast: bool = False,
) -> Array:
    """`resize` for an array `[height, width(, channels)]`. Types but uint8 blend as float32."""
    left, top, right, bottom = (round(edge, 6) for edge in box or (0, 0, *array.shape[1::-1]))
    if (right - left, bottom - top) == size and left % 1 == top % 1 == 0:
        return array[int(top) : int(bottom), int(left) : int(right)]

    def resized(plane: Array) -> Array:
        return np.asarray(resize(pillow().fromarray(plane), size, resample, box=box, fast=fast))

    if array.dtype == np.uint8 and array.shape[2:] in ((), (3,)):
        return resized(array)
    if array.dtype == np.float64 and (bad := first_out_of_range(array, np.dtype(np.float32))):
        raise ValueError(f"images are resized as float32, which cannot hold {bad}. Clip it first.")
    planes = np.atleast_3d(array).astype(np.float32).transpose(2, 0, 1)
    result = np.dstack([resized(plane) for plane in planes]).reshape(size[::-1] + array.shape[2:])
    if array.dtype.kind in "iu":  # As float32, the largest integers round up, and would wrap.
        result = result.clip(max=np.iinfo(array.dtype).max * (1 - 2**-24))
    return (result if array.dtype.kind == "f" else np.rint(result)).astype(array.dtype, copy=False)


def place_array(
    array: Array, placement: Placement, resample: Resample = "bilinear", *, fast: bool = False
) -> Array:
    """A new array in which this one is cropped, scaled and padded."""
    placed = np.zeros(placement.size[::-1] + array.shape[2:], array.dtype)
    box = placement.box(array.shape[1], array.shape[0])
    placed[placement.area] = resize_array(array, placement.scaled, resample, box, fast=fast)
    return placed


def fit_images(
    images: Iterable[ArrayLike | bytes],
    size: tuple[int, int],
    how: Literal["crop", "cover", "pad", "stretch", "random"] = "crop",
    *,
    rng: np.random.Generator | None = None,
    scale: tuple[float, float] = (0.08, 1),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
) -> Array:
    """Stack images of different sizes into one array.

    Args:
        images: Encoded images, which are decoded to RGB as `Image(size=)` does. Or arrays
            `[height, width]` or `[height, width, channels]`, all with the same type and channels.
        size: The height and width of the result.
        how: "crop" takes the centre, and first scales up an image that is too small. "cover"
            scales the image until it fills the size, and takes the centre. "pad" scales it to fit,
            and centres it on zeros. "stretch" resizes it to exactly `size`. "random" resizes a
            random part of each image.
        rng: The generator for "random", such as the one that `augment` gets. Without one, every
            call gives other crops.
        scale: For "random", the least and greatest share of the image's area that the part has.
        ratio: For "random", the least and greatest width of the part divided by its height.

    Returns:
        An array `[n, height, width]` or `[n, height, width, channels]`, of the images' type.

    Raises:
        ValueError: An argument is invalid, or the images differ in type or channels.
        DecodeError: An encoded image is damaged, or is not an image.

    Example:
        batch = tfr.fit_images(columns["image"], (224, 224), how="random", rng=rng)
    """
    check_choice("how", how, ("crop", "cover", "pad", "stretch", "random"))
    if not isinstance(rng, np.random.Generator | None):
        raise TypeError(f"rng takes a generator, such as np.random.default_rng(0), not {rng!r}")
    if np.shape(scale) != (2,) or not 0 < scale[0] <= scale[1] <= 1:
        raise ValueError(f"scale must be (low, high) with 0 < low <= high <= 1, not {scale!r}")
    if np.shape(ratio) != (2,) or not 0 < ratio[0] <= ratio[1] < math.inf:
        raise ValueError(f"ratio must be (low, high) with 0 < low <= high, not {ratio!r}")
    new = height_and_width(size)[::-1]
    items = list(images)
    if how == "random":
        # Drawn here, so that the crops do not depend on the order in which threads run.
        numbers = np.random.default_rng(rng).random((len(items), NUMBERS_PER_CROP)).tolist()

    def placement_of(number: int, old: Size) -> Placement:
        if how == "random":
            return place_randomly(old, new, scale, ratio, numbers[number])
        return place(old, new, how)

    encoded = [bytes(item) for item in items if isinstance(item, bytes | bytearray | memoryview)]
    if items and len(encoded) == len(items):
        return decode_resized(encoded, new, placement_of)
    arrays = [np.asarray(item) for item in items]
    first = arrays[0] if arrays else np.zeros((1, 1, 3), np.uint8)
    fitted = np.zeros((len(arrays), *new[::-1], *first.shape[2:]), first.dtype)
    for number, array in enumerate(arrays):
        if array.ndim not in (2, 3) or not array.size:
            raise ValueError(
                f"image {number} has shape {array.shape}, not (height, width[, channels]). "
                "Read all images as bytes, with Image(), or with Raw and a shape."
            )
        if (array.shape[2:], array.dtype) != (first.shape[2:], first.dtype):
            raise ValueError(
                f"image {number} is {array.dtype} {array.shape}, but image 0 is "
                f"{first.dtype} {first.shape}: all need the same type and channels"
            )
        placement = placement_of(number, (array.shape[1], len(array)))
        fitted[number] = place_array(array, placement, fast=True)
    return fitted
