"""Reading an encoded image's header, without Pillow and without decoding any pixels.

The parsers accept what the decoders accept, such as stray bytes between JPEG segments.
"""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_MODES = {0: "L", 2: "RGB", 3: "P", 4: "LA", 6: "RGBA"}

_JPEG_MODES = {1: "L", 3: "RGB", 4: "CMYK"}
# Start-of-frame markers: 0xC0 to 0xCF, except three that mean something else.
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_MARKERS_WITHOUT_LENGTH = frozenset([0x00, 0x01, 0xFF, *range(0xD0, 0xDA)])
_JPEG_START_OF_SCAN, _JPEG_EXIF = 0xDA, 0xE1
_JPEG_SEGMENT_START = struct.Struct(">BBH")

_BMP_CORE_HEADER_SIZE = 12
_BMP_HEADER_SIZES = (_BMP_CORE_HEADER_SIZE, 40, 52, 56, 64, 108, 124)

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TIFF_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 16: "Q"}
_WIDTH, _HEIGHT, _BITS, _PHOTOMETRIC, _ORIENTATION, _SAMPLES = 256, 257, 258, 262, 274, 277
_MAX_TIFF_TAGS = 4096

_PPM_SEPARATOR = rb"(?:\s|#[^\r\n]*[\r\n])+"
_PPM_SIZE = re.compile(
    rb"P[1-6f]%s(\d{1,9})%s(\d{1,9})(?=[\s#])" % (_PPM_SEPARATOR, _PPM_SEPARATOR)
)
_PPM_MAX_VALUE = re.compile(rb"%s(\d{1,5})\s" % _PPM_SEPARATOR)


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


def image_header(data: bytes) -> ImageHeader | None:
    """The header of an encoded image, or None if `data` is something else."""
    if data.startswith(b"\xff\xd8\xff"):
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
    if data.startswith(b"BM") and len(data) >= 30:
        return _bmp_header(data)
    if data.startswith(b"RIFF") and data.startswith(b"WEBP", 8):
        return _webp_header(data)
    if data.startswith(_TIFF_SIGNATURES):
        return _tiff_header(data)
    return _ppm_header(data) if data.startswith(b"P") else None


def exif_orientation(data: bytes) -> int:
    """The EXIF orientation of a JPEG, PNG or WebP: 2 to 8, or 1 for upright or none."""
    exif = _exif(data).removeprefix(b"Exif\0\0")
    orientation = _tiff_tags(exif).get(_ORIENTATION, 1) if exif else 1
    return orientation if 1 <= orientation <= 8 else 1


def is_truncated(data: bytes) -> bool:
    """Whether a JPEG or PNG lacks its end marker. False for other formats."""
    if data.startswith(b"\xff\xd8\xff"):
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
        elif chunk.type == b"tRNS":
            body, crc = chunk.body(data), int.from_bytes(data[chunk.end - 4 : chunk.end], "big")
            if len(body) in valid_lengths and zlib.crc32(chunk.type + body) == crc:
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


def _bmp_header(data: bytes) -> ImageHeader | None:
    header_size = int.from_bytes(data[14:18], "little")
    if header_size not in _BMP_HEADER_SIZES:
        return None
    fields = "<HH2xH" if header_size == _BMP_CORE_HEADER_SIZE else "<ii2xH"
    width, height, bits_per_pixel = struct.unpack_from(fields, data, 18)
    # A negative height means that the rows are stored from the top.
    if bits_per_pixel <= 8:
        return ImageHeader("BMP", width, abs(height), "P", bits_per_pixel)
    has_alpha_mask = bits_per_pixel == 32 and header_size >= 56 and any(data[66:70])
    return ImageHeader("BMP", width, abs(height), "RGBA" if has_alpha_mask else "RGB", 8)


def _webp_header(data: bytes) -> ImageHeader:
    variant = data[12:16]
    if variant == b"VP8 " and len(data) >= 30:
        width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
        has_alpha = False
    elif variant == b"VP8L" and len(data) >= 25:
        fields = int.from_bytes(data[21:25], "little")
        width, height = (fields & 0x3FFF) + 1, (fields >> 14 & 0x3FFF) + 1
        has_alpha = bool(fields >> 28 & 1)
    elif variant == b"VP8X" and len(data) >= 30:
        width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
        has_alpha = bool(data[20] & 0x10)
    else:
        return ImageHeader("WEBP")
    return ImageHeader("WEBP", width, height, "RGBA" if has_alpha else "RGB", 8)


def _tiff_header(data: bytes) -> ImageHeader | None:
    tags = _tiff_tags(data)
    if _WIDTH not in tags or _HEIGHT not in tags:
        # The signature alone is also how two small 16-bit integers look.
        return ImageHeader("TIFF") if b"*" in data[2:4] else None
    width, height = tags[_WIDTH], tags[_HEIGHT]
    if tags.get(_ORIENTATION) in (5, 6, 7, 8):  # Pillow always rotates a TIFF as its tag says.
        width, height = height, width
    by_channels = {1: "L", 2: "LA", 3: "RGB"}.get(tags.get(_SAMPLES, 1), "RGBA")
    mode = {3: "P", 5: "CMYK"}.get(tags.get(_PHOTOMETRIC, 1), by_channels)
    return ImageHeader("TIFF", width, height, mode, tags.get(_BITS, 1))


def _tiff_tags(data: bytes) -> dict[int, int]:
    """The first value of each integer tag in the first directory of a TIFF or an EXIF block."""
    order = "<" if data.startswith(b"II") else ">"
    is_big_tiff = b"+" in data[2:4]
    count_type, pointer_type, pointer_size = ("Q", "Q", 8) if is_big_tiff else ("H", "I", 4)

    def integer(code: str, offset: int) -> int:
        return int(struct.unpack_from(order + code, data, offset)[0])

    tags: dict[int, int] = {}
    with suppress(struct.error, OverflowError):
        directory = integer(pointer_type, pointer_size)
        for number in range(min(integer(count_type, directory), _MAX_TIFF_TAGS)):
            entry = directory + struct.calcsize(count_type) + number * (4 + 2 * pointer_size)
            tag, value_type, count = struct.unpack_from(f"{order}HH{pointer_type}", data, entry)
            if code := _TIFF_INTEGER_TYPES.get(value_type):
                offset = entry + 4 + pointer_size
                if count * struct.calcsize(code) > pointer_size:
                    offset = integer(pointer_type, offset)
                tags[tag] = integer(code, offset)
    return tags


def _ppm_header(data: bytes) -> ImageHeader | None:
    size = _PPM_SIZE.match(data)
    if size is None:
        return None
    variant, width, height = data[1:2], int(size[1]), int(size[2])
    if variant in b"14":
        bits = 1
    elif variant == b"f":
        bits = 32
    elif max_value := _PPM_MAX_VALUE.match(data, size.end()):
        bits = 8 if int(max_value[1]) < 256 else 16
    else:
        return None
    # Text such as "P1 10 20 ..." starts in the same way, but is too short for the pixels.
    min_bytes = width * height // 8 if variant == b"4" else width * height
    if not width * height or len(data) - size.end() <= min_bytes:
        return None
    return ImageHeader("PPM", width, height, "RGB" if variant in b"36" else "L", bits)


def _exif(data: bytes) -> bytes:
    if data.startswith(b"\xff\xd8\xff"):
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
