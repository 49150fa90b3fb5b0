"""Checks of the picture. Without `decode` they read only its header and look for its end."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from tfrecord_lite.detection import keys
from tfrecord_lite.detection.findings import NOTE, WARNING, Finding, Place
from tfrecord_lite.detection.parse import text_of, values_under
from tfrecord_lite.detection.samples import Sample, image_size
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.contents import ImageHeader, image_header
from tfrecord_lite.features.values import BYTES, INT

_SPELLINGS = {"jpg": "jpeg", "jpe": "jpeg", "jfif": "jpeg", "tif": "tiff"}
_EXIF_SEGMENT, _START_OF_SCAN, _FILLER = 0xE1, 0xDA, 0xFF
_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: "mirrored",
    3: "upside down",
    4: "flipped",
    5: "mirrored and turned",
    6: "turned right",
    7: "mirrored and turned",
    8: "turned left",
}
_PNG_DEPTH, _PNG_COLOUR_TYPE, _PNG_PALETTE = 24, 25, 3


def check_picture(
    place: Place, sample: Sample, features: Mapping[str, Any], *, decode: bool
) -> Iterator[Finding]:
    data = sample.encoded or b""
    header = None if sample.format == "raw" else image_header(data)
    problem = None if sample.format == "raw" else why_undecodable(data, header)
    if not problem and (decode or header is None):
        try:
            sample.image  # noqa: B018
        except DecodeError as error:
            problem = error.args[0]
    if problem:
        yield place.finding("image-undecodable", problem)
    if header is not None:
        yield from _check_size(place, data, features)
        yield from _check_format(place, header.format.lower(), features)
        yield from _check_mode(place, data, header)
        if turn := _TURNS.get(exif_orientation(data, header)):
            problem = f"EXIF makes viewers show the picture {turn}, but TensorFlow ignores EXIF"
            yield place.finding("image-exif-rotated", problem)


def why_undecodable(data: bytes, header: ImageHeader | None) -> str | None:
    if header is None:
        return f"the {len(data):,} bytes, which start with {data[:12]!r}, are no picture file"
    if header.format == "TIFF":
        return "it is a TIFF file, which TensorFlow does not decode"
    if header.format != "WEBP" and image_size(data) is None:
        return f"the {header.format} header is damaged"
    if header.format == "JPEG":
        # A thumbnail in the header has an end marker of its own.
        scan = next((at for marker, at, _ in _jpeg_segments(data) if marker == _START_OF_SCAN), -1)
        if scan < 0 or data.rfind(b"\xff\xd9", scan) < 0:
            return "the JPEG is cut short"
    if header.format == "PNG" and data.rfind(b"IEND") < 0:
        return "the PNG is cut short"
    return None


def _check_size(place: Place, data: bytes, features: Mapping[str, Any]) -> Iterator[Finding]:
    size = image_size(data)
    stated = [
        next(iter(values_under(features, key, INT)), None) for key in (keys.WIDTH, keys.HEIGHT)
    ]
    if size is None or all(said in (None, real) for said, real in zip(stated, size, strict=True)):
        return
    width, height = ("?" if side is None else side for side in stated)
    problem = f"the record says {width}x{height}, but the picture is {size[0]}x{size[1]}"
    if (height, width) == size:
        problem += ": width and height are swapped"
    is_placeholder = all(side is None or side <= 0 for side in stated)
    yield place.finding(
        "image-size-mismatch", problem, severity=WARNING if is_placeholder else None
    )


def _check_format(place: Place, real: str, features: Mapping[str, Any]) -> Iterator[Finding]:
    stated = text_of(b"".join(values_under(features, keys.FORMAT, BYTES)[:1]))
    spelling = stated.lower().strip(". ").removeprefix("image/")
    if stated and _SPELLINGS.get(spelling, spelling) != real:
        problem = f"image/format says {stated[:40]!r}, but the picture is {real.upper()}"
        yield place.finding("image-format-mismatch", problem)
    elif real == "webp":
        problem = "the picture is WEBP, which older versions of TensorFlow do not decode"
        yield place.finding("image-format-mismatch", problem)


def _check_mode(place: Place, data: bytes, header: ImageHeader) -> Iterator[Finding]:
    is_png = header.format == "PNG"
    if is_png and data[_PNG_DEPTH] == 16:
        yield place.finding("image-mode", "the picture has 16 bits a channel, and 8 are dropped")
    elif is_png and header.channels in (2, 4):
        yield place.finding("image-mode", "the picture has an alpha channel, which is dropped")
    elif header.channels == 4:
        yield place.finding("image-mode", "the picture is CMYK, so its colours may shift")
    elif header.channels == 1:
        mode = "a palette" if is_png and data[_PNG_COLOUR_TYPE] == _PNG_PALETTE else "only grey"
        problem = f"the picture has {mode}, and is read as RGB"
        yield place.finding("image-mode", problem, severity=NOTE)


def _jpeg_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, and where the content starts and ends, of each segment up to the pixels."""
    position, marker = 2, 0
    # Decoders pass over stray bytes between segments.
    while (
        marker != _START_OF_SCAN and 0 <= (position := data.find(_FILLER, position)) < len(data) - 3
    ):
        marker = data[position + 1]
        if marker in (_FILLER, 0):
            position += 1
            continue
        end = position + 2 + int.from_bytes(data[position + 2 : position + 4], "big")
        yield marker, position + 4, end
        position = end


def exif_orientation(data: bytes, header: ImageHeader) -> int:
    exif = b""
    if header.format == "JPEG":
        for marker, start, end in _jpeg_segments(data):
            if marker == _EXIF_SEGMENT and data.startswith(b"Exif\0\0", start):
                exif = exif or data[start + 6 : end]
    elif header.format == "PNG" and (start := data.find(b"eXIf", 0, data.find(b"IDAT"))) > 0:
        exif = data[start + 4 : start + 4 + int.from_bytes(data[start - 4 : start], "big")]
    order = "<" if exif.startswith(b"II") else ">"
    with suppress(struct.error):
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        (entries,) = struct.unpack_from(order + "H", exif, directory)
        for entry in range(entries):
            tag, value = struct.unpack_from(order + "H6xH", exif, directory + 2 + 12 * entry)
            if tag == _ORIENTATION_TAG:
                return int(value)
    return 1


class Duplicates:
    """Remembers a hash and a place for each picture: all that grows with the data."""

    def __init__(self) -> None:
        self._first: dict[bytes, tuple[str | None, int | None, str]] = {}

    def add(self, place: Place, encoded: bytes, split: str) -> Iterator[Finding]:
        here = (place.path, place.record, split)
        first = self._first.setdefault(hashlib.sha256(encoded).digest()[:15], here)
        if first is not here:
            problem = f"the same picture is in {Place(*first[:2])}"
            if first[2] != split:
                problem += f", so {split} is not independent of {first[2]}"
            yield place.finding("image-duplicate", problem)
