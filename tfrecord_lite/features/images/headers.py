"""Reading an encoded image's header, without decoding any pixels.

JPEG, PNG and GIF headers are parsed here, many times faster than by Pillow, which the rarer formats
need. The parsers accept what the decoders accept, such as stray bytes between JPEG segments.
"""

from __future__ import annotations

import io
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from tfrecord_lite._extras import require

JPEG_SIGNATURE = b"\xff\xd8\xff"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_MODES = {0: "L", 2: "RGB", 3: "P", 4: "LA", 6: "RGBA"}

_JPEG_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
# Start-of-frame markers: 0xC0 to 0xCF, except three that mean something else.
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_MARKERS_WITHOUT_LENGTH = frozenset([0x00, 0x01, 0xFF, *range(0xD0, 0xDA)])
_JPEG_START_OF_SCAN, _JPEG_EXIF = 0xDA, 0xE1
_JPEG_SEGMENT_START = struct.Struct(">BBH")

# Each group is named for Pillow's plugin. A BMP is known by the size of its header.
_RARER_FORMATS = re.compile(
    rb"(?P<Bmp>BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0.{12})|(?P<WebP>RIFF....WEBP)"
    rb"|(?P<Tiff>II[*+]\0|MM\0[*+])|(?P<Ppm>P[1-6f]\s+[#\d])",
    re.DOTALL,
)
_MODES = {mode: mode for mode in ("LA", "P", "RGB", "RGBA", "CMYK")} | {"PA": "P"}
_MODES |= dict.fromkeys(("RGBX", "YCbCr", "LAB"), "RGB")
_WIDTH, _HEIGHT, _BITS, ORIENTATION_TAG = 256, 257, 258, 274


class ImageHeader(NamedTuple):
    """What a header says. If it is damaged, only `format` is set.

    Attributes:
        format: "JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF" or "PPM".
        width, height: The size in pixels, before any EXIF rotation.
        mode: The stored channels: "L", "LA", "P" (palette), "RGB", "RGBA" or "CMYK".
        bits: Bits per channel.
    """

    format: str
    width: int = 0
    height: int = 0
    mode: str = ""
    bits: int = 0

    @property
    def size(self) -> tuple[int, int] | None:
        """Width and height, or None if the header is damaged."""
        return (self.width, self.height) if self.width > 0 and self.height > 0 else None

    @property
    def channels(self) -> int:
        """The number of stored channels: 1 for a palette, and 0 if the header is damaged."""
        return len(self.mode)


class PngChunk(NamedTuple):
    """A chunk's type, and its byte range including the length and CRC fields."""

    type: bytes
    start: int
    end: int

    def body(self, data: bytes) -> bytes:
        return data[self.start + 8 : self.end - 4]

    def has_valid_crc(self, data: bytes) -> bool:
        stored = int.from_bytes(data[self.end - 4 : self.end], "big")
        return zlib.crc32(self.type + self.body(data)) == stored


def image_header(data: bytes) -> ImageHeader | None:
    """The header of an encoded image, or None if `data` is something else."""
    if data.startswith(JPEG_SIGNATURE):
        return _jpeg_header(data)
    if data.startswith(PNG_SIGNATURE) and len(data) >= 26:
        width, height, bits, colour_type = struct.unpack_from(">IIBB", data, 16)
        if not data.startswith(b"IHDR", 12) or colour_type not in PNG_MODES:
            return ImageHeader("PNG")
        return ImageHeader("PNG", width, height, PNG_MODES[colour_type], bits)
    if data.startswith((b"GIF87a", b"GIF89a")) and len(data) >= 10:
        # Each frame may have its own palette, so decoders give colours.
        width, height = struct.unpack_from("<HH", data, 6)
        return ImageHeader("GIF", width, height, "RGB", 8)
    match = _RARER_FORMATS.match(data)
    return _header_from_pillow(data, str(match.lastgroup)) if match else None


def exif_orientation(data: bytes) -> int:
    """The EXIF orientation of a JPEG, PNG or WebP: 2 to 8, or 1 for upright or none."""
    exif = _exif(data).removeprefix(b"Exif\0\0")
    if not exif:
        return 1
    order = "<" if exif.startswith(b"II") else ">"
    with suppress(struct.error):
        [directory] = struct.unpack_from(f"{order}I", exif, 4)
        for number in range(struct.unpack_from(f"{order}H", exif, directory)[0]):
            entry = directory + 2 + 12 * number
            tag, value_type = struct.unpack_from(f"{order}HH", exif, entry)
            if tag == ORIENTATION_TAG and (code := {1: "B", 3: "H", 4: "I"}.get(value_type)):
                [orientation] = struct.unpack_from(order + code, exif, entry + 8)
                return int(orientation) if 1 <= orientation <= 8 else 1
    return 1


def is_truncated(data: bytes) -> bool:
    """Whether a JPEG or PNG lacks its end marker. False for other formats."""
    if data.startswith(JPEG_SIGNATURE):
        # Search after the header, where a thumbnail may have an end marker of its own.
        scans = [
            start for marker, start, _ in _jpeg_segments(data) if marker == _JPEG_START_OF_SCAN
        ]
        return not scans or data.rfind(b"\xff\xd9", scans[0]) < 0
    return data.startswith(PNG_SIGNATURE) and data.rfind(b"IEND") < 0


def png_chunks(data: bytes) -> Iterator[PngChunk]:
    """The complete chunks of a PNG, up to its end chunk."""
    start = len(PNG_SIGNATURE)
    while start + 12 <= len(data):
        length, chunk_type = struct.unpack_from(">I4s", data, start)
        end = start + 12 + length
        if end > len(data):
            return
        yield PngChunk(chunk_type, start, end)
        if chunk_type == b"IEND":
            return
        start = end


def png_transparency(data: bytes) -> PngChunk | None:
    """A PNG's tRNS chunk, if it has one that libpng would use rather than skip."""
    header = image_header(data)
    if header is None or header.format != "PNG":
        return None
    valid_lengths = {"L": range(2, 3), "RGB": range(6, 7)}.get(header.mode, range(0))
    for chunk in png_chunks(data):
        if chunk.type == b"IDAT":
            break
        if chunk.type == b"PLTE" and header.mode == "P":
            valid_lengths = range(1, len(chunk.body(data)) // 3 + 1)
        is_usable = chunk.type == b"tRNS" and len(chunk.body(data)) in valid_lengths
        if is_usable and chunk.has_valid_crc(data):
            return chunk
    return None


def _jpeg_header(data: bytes) -> ImageHeader | None:
    for marker, start, end in _jpeg_segments(data):
        if marker in _JPEG_FRAME_MARKERS and start + 6 <= len(data):
            bits, height, width, channels = struct.unpack_from(">BHHB", data, start)
            if channels in _JPEG_MODES and end - start == 6 + 3 * channels:
                return ImageHeader("JPEG", width, height, _JPEG_MODES[channels], bits)
            break
    # Raw pixels can start with the signature too, but rarely with a usual first segment as well.
    return ImageHeader("JPEG") if data[3:4] in (b"\xe0", b"\xe1", b"\xdb") else None


def _jpeg_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Each segment's marker and the byte range of its body, up to the first scan."""
    offset, last = 2, len(data) - 4
    while 0 <= offset <= last:
        prefix, marker, length = _JPEG_SEGMENT_START.unpack_from(data, offset)
        if prefix != 0xFF or marker in _JPEG_MARKERS_WITHOUT_LENGTH:
            offset = data.find(0xFF, offset + 1)
            continue
        end = offset + 2 + length
        yield marker, offset + 4, end
        if marker == _JPEG_START_OF_SCAN:
            return
        offset = end


# Cached, because a process that forks while a thread holds an import lock can deadlock.
@cache
def _image_class(plugin: str) -> Any:
    """Unlike `PIL.Image.open`, a plugin's class gives the size of an image that is too large."""
    purpose = f"Reading {plugin.upper()} images"
    module = require(f"PIL.{plugin}ImagePlugin", package="pillow", purpose=purpose)
    return getattr(module, f"{plugin}ImageFile")


def _header_from_pillow(data: bytes, plugin: str) -> ImageHeader | None:
    format = plugin.upper()
    try:
        image = _image_class(plugin)(io.BytesIO(data))
    except Exception as error:  # Pillow's parsers raise errors of many types on bad bytes.
        # Text may start as a PPM does, and two small 16-bit integers as a BigTIFF does.
        if format == "PPM" or data.startswith((b"II+", b"MM\0+")):
            return None
        if isinstance(error, ImportError):
            raise
        return ImageHeader(format)
    (width, height), mode, bits = image.size, _MODES.get(image.mode, "L"), 8
    if format == "TIFF":
        tags = image.tag_v2
        width, height, bits = tags[_WIDTH], tags[_HEIGHT], tags.get(_BITS, (1,))[0]
        if tags.get(ORIENTATION_TAG) in (5, 6, 7, 8):  # Pillow always rotates a TIFF by its tag.
            width, height = height, width
    elif format == "BMP" and mode in ("L", "P"):  # Pillow drops a palette of greys.
        mode, bits = "P", data[24 if data[14] == 12 else 28]
    elif format == "PPM":
        decoder, _, offset, arguments = image.tile[0]
        # Text such as "P1 10 20 ..." is too short for the pixels.
        if len(data) - offset < width * height // (8 if data.startswith(b"P4") else 1):
            return None
        is_deep = mode == "RGB" and decoder != "raw" and arguments[-1] > 255
        bits = {"1": 1, "I": 16, "F": 32}.get(image.mode, 16 if is_deep else 8)
    return ImageHeader(format, width, height, mode, bits)


def _exif(data: bytes) -> bytes:
    if data.startswith(JPEG_SIGNATURE):
        for marker, start, end in _jpeg_segments(data):
            if marker == _JPEG_EXIF and data.startswith(b"Exif\0\0", start):
                return data[start:end]
    elif data.startswith(PNG_SIGNATURE):
        for chunk in png_chunks(data):
            if chunk.type == b"eXIf":
                return chunk.body(data)
    elif data.startswith(b"RIFF"):
        offset = 12
        while offset + 8 <= len(data):
            chunk_type, length = struct.unpack_from("<4sI", data, offset)
            if chunk_type == b"EXIF":
                return data[offset + 8 : offset + 8 + length]
            offset += 8 + length + length % 2
    return b""
