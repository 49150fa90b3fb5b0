"""The image files of a conversion: checking those that are packed, and preparing those unpacked."""

from __future__ import annotations

import io
import os
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection.annotations.entries import Entry, Request
from tfrecord_lite.detection.annotations.problems import Invalid, Notices
from tfrecord_lite.detection.fixes.images import auto_orient
from tfrecord_lite.detection.image_faults import why_not_an_image, why_rejected, why_unsupported
from tfrecord_lite.detection.image_lookup import IMAGE_SUFFIXES
from tfrecord_lite.errors import DecodeError, EncodeError, argument
from tfrecord_lite.features.images.headers import (
    JPEG_SIGNATURE,
    ORIENTATION_TAG,
    ImageHeader,
    exif_orientation,
    image_header,
)
from tfrecord_lite.features.images.pixels import decoding_errors, encode_image, open_image
from tfrecord_lite.features.images.placement import Size
from tfrecord_lite.features.images.search import Frame, frame_pixels

MAX_IMAGE_BYTES = 1 << 30

_TRAINING_FORMATS = ("JPEG", "PNG", "BMP")
_QUARTER_TURNS = (5, 6, 7, 8)
_CONVERTED_SUFFIXES = {".webp": "WEBP", ".tif": "TIFF", ".tiff": "TIFF", ".gif": "GIF"}
_CONVERTED_SUFFIXES |= {".ppm": "PPM", ".pgm": "PPM"}
# Ultralytics ignores files with other suffixes, without a message.
_ULTRALYTICS_SUFFIXES = (".bmp", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp")


class ImageFile(NamedTuple):
    data: bytes
    suffix: str


def read_image_file(path: Path, what: str = "image") -> bytes:
    try:
        if not path.is_file() or path.stat().st_size > MAX_IMAGE_BYTES:
            raise Invalid(f"the {what} is a broken link, not a regular file, or over 1 GiB")
        return path.read_bytes()
    except OSError as error:
        raise Invalid(f"the {what} cannot be read: {error}") from None


def load_image(entry: Entry, request: Request) -> tuple[bytes, Size]:
    """The bytes to store, and their width and height. Training must see what was labelled."""
    assert entry.image
    data = read_image_file(entry.image)
    header = image_header(data)
    if header is None:
        raise Invalid(why_not_an_image(data) if data else "the image file is empty")
    needs_png = header.format not in _TRAINING_FORMATS or bool(why_unsupported(data, header))
    if needs_png and not request.convert_images:
        raise Invalid(
            f"training cannot decode this {header.format} image: "
            f"leave out {argument('convert_images', False)}"
        )
    if not needs_png and (reason := why_rejected(data)):
        raise Invalid(f"the image cannot be decoded: {reason}")
    try:
        if needs_png and _has_several_frames(data):
            raise Invalid("the image has several frames or pages: save the labelled one as PNG")
        if (orientation := exif_orientation(data)) != 1:
            if _should_rotate(entry, header, orientation, request):
                data = auto_orient(data)
                entry.changes["auto_orient", "images_changed"] = 1
            elif entry.is_located:
                # Otherwise, tools that apply EXIF would turn the image away from its boxes.
                data = _reset_orientation(data)
                needs_png = needs_png or exif_orientation(data) != 1
                entry.changes["ignore_exif", "images_changed"] = 1
        if needs_png:
            data = encode_image(frame_pixels(data))
            entry.changes["convert_images", "images_changed"] = 1
    except (DecodeError, EncodeError) as error:
        raise Invalid(f"the image cannot be converted: {error}") from None
    header = image_header(data)
    assert header
    return data, (header.width, header.height)


def labelled_size(entry: Entry, size: Size) -> Size:
    """The size that the image had when it was labelled. It now has `size`."""
    if not (entry.size and entry.is_located):
        return size
    width, height = (max(round(side), 1) for side in entry.size)
    if not _is_scaled((width, height), size):
        raise Invalid(
            f"the annotation is for an image of {width}x{height}, but this one is {size[0]}x"
            f"{size[1]}, so it may have been cropped, padded or turned. Use the original image; "
            "or, if this is the one that was labelled, correct the size in the annotation"
        )
    return size if entry.is_normalized else (width, height)


def _is_scaled(one: tuple[float, float], other: Size) -> bool:
    """Whether two sizes have the same proportions, apart from rounding each side to a pixel."""
    return abs(one[0] * other[1] - one[1] * other[0]) <= max(sum(one), sum(other))


def _should_rotate(entry: Entry, header: ImageHeader, orientation: int, request: Request) -> bool:
    """Viewers apply the EXIF orientation, TensorFlow does not, and labelling tools differ.

    Only the size that an annotation states can show which image the boxes were drawn on.
    """
    if not entry.is_located:
        return request.auto_orient
    if entry.size and orientation in _QUARTER_TURNS:
        sizes = (header.width, header.height), (header.height, header.width)
        fits = [_is_scaled(entry.size, size) for size in sizes]
        if entry.size in sizes:
            fits = [entry.size == size for size in sizes]
        if fits[0] != fits[1]:
            return fits[1]
    if not (request.auto_orient or request.ignore_exif):
        raise Invalid(
            f"the image has an EXIF rotation (orientation {orientation}), which training ignores. "
            f"If it was labelled as viewers show it, give {argument('auto_orient', True)}; if it "
            f"was labelled unrotated, give {argument('ignore_exif', True)}"
        )
    return request.auto_orient


def _has_several_frames(data: bytes) -> bool:
    with decoding_errors():
        return bool(getattr(open_image(data), "is_animated", False))


def file_for(frame: Frame, filename: str, origin: str, notices: Notices) -> ImageFile:
    """An encoded image as it is, or raw pixels as a PNG. `filename` may supply the suffix."""
    if not isinstance(frame, bytes):
        return _file_for_pixels(frame_pixels(frame), origin, notices)
    header = image_header(frame)
    format = header.format if header else "JPEG"
    suffix = os.path.splitext(f"_{filename}")[1]
    # A record keeps its filename when `pack` converts the image.
    is_stale = _CONVERTED_SUFFIXES.get(suffix.lower(), format) != format
    if suffix.lower() not in IMAGE_SUFFIXES or (header and is_stale):
        suffix = _usual_suffix(format)
    return ImageFile(frame, suffix)


def _usual_suffix(format: str) -> str:
    return ".jpg" if format == "JPEG" else f".{format.lower()}"


def _file_for_pixels(pixels: Array, origin: str, notices: Notices) -> ImageFile:
    if pixels.shape[2] <= 4:
        types = [np.uint16] if pixels.dtype.name == "uint16" else [np.uint8, np.uint16]
        for dtype in types:
            with np.errstate(invalid="ignore"):
                converted = pixels.astype(dtype)
            if np.array_equal(converted, pixels):
                return ImageFile(encode_image(converted), ".png")
        # Floats from 0 to 1 are usually bytes that were divided by 255.
        with np.errstate(invalid="ignore", over="ignore"):
            scaled = pixels.astype(np.float64) * 255
            rounded = scaled.round().astype(np.uint8)
        if np.allclose(scaled, rounded, rtol=0, atol=1e-4):
            notices.add("its values are multiples of 1/255, and are written as 0 to 255", origin)
            return ImageFile(encode_image(rounded), ".png")
    notices.add("no PNG can hold these values exactly, so they are written as .npy", origin)
    stream = io.BytesIO()
    np.save(stream, pixels)
    return ImageFile(stream.getvalue(), ".npy")


def for_boxes(file: ImageFile, origin: str, notices: Notices, *, is_yolo: bool) -> ImageFile:
    """The same pixels without an EXIF rotation, which would turn them away from their boxes."""
    data, suffix = _reset_orientation(file.data), file.suffix
    needs_png = exif_orientation(data) != 1
    if is_yolo and not needs_png and (header := image_header(data)):
        if needs_png := _usual_suffix(header.format) not in _ULTRALYTICS_SUFFIXES:
            notices.add("converted to PNG, with the same pixels, for Ultralytics", origin)
        elif suffix.lower() not in _ULTRALYTICS_SUFFIXES:
            notices.add("its suffix is changed to one that Ultralytics looks for", origin)
            suffix = _usual_suffix(header.format)
    if not needs_png:
        return ImageFile(data, suffix)
    if _has_several_frames(data):
        notices.add("it has several frames or pages, and only the first is kept", origin)
    return ImageFile(encode_image(frame_pixels(data)), ".png")


def _reset_orientation(jpeg: bytes) -> bytes:
    """Set a JPEG's EXIF orientation to 1 without compressing it again. Other formats stay."""
    if not jpeg.startswith(JPEG_SIGNATURE) or (orientation := exif_orientation(jpeg)) == 1:
        return jpeg
    start = jpeg.find(b"Exif\0\0")
    # A field is its tag, its type (16-bit integer), its count and its value.
    layout = "<HHIH" if jpeg.startswith(b"II", start + 6) else ">HHIH"
    old, new = (struct.pack(layout, ORIENTATION_TAG, 3, 1, value) for value in (orientation, 1))
    at = jpeg.find(old, start, start + (1 << 16))
    return jpeg if at < 0 else jpeg[:at] + new + jpeg[at + len(new) :]
