"""Why the value under an image key is of no use for training."""

from __future__ import annotations

import base64
import re
import struct
from contextlib import suppress

from tfrecord_lite._wording import counted
from tfrecord_lite.detection.image_damage import jpeg_damage, png_damage
from tfrecord_lite.detection.image_lookup import IMAGE_SUFFIXES
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.decoder import decode as decode_example
from tfrecord_lite.features.images.headers import ImageHeader, image_header, is_truncated
from tfrecord_lite.features.tensors import is_tensor
from tfrecord_lite.features.text import utf8_text, utf32_text
from tfrecord_lite.framing.causes import HEAD_BYTES, recognise

_STORE_THE_FILE = "Store the bytes of a JPEG or PNG file"
_DATA_URL = re.compile(rb"^data:[^,]*;base64,")
_BMP_FILE_HEADER_BYTES, _OS2_HEADER = 14, 12
# Where the pixels start, the width, the height and the bits per pixel.
_BMP_FIELDS = struct.Struct("<10xi4xii2xh2x")
# The limits of TensorFlow's decoders: on a side, and on pixels, or for a JPEG on their values.
_MAX_SIDE = {"JPEG": 65_500, "PNG": 1_000_000}
_MAX_VALUES = (1 << 29) - 1


def why_not_an_image(data: bytes, width: int | None = None, height: int | None = None) -> str:
    """What `data` is instead of an image file, and what to do. The size is the stated one."""
    head = data[:HEAD_BYTES]
    other = recognise(head)
    if other and other.kind == "rare image":
        return f"the value is {other.what}, which is not supported. Convert it to JPEG or PNG"
    is_file = other is not None and other.kind == "records"
    if is_file or _is_example(data):
        what = "a TFRecord file" if is_file else "a serialized Example"
        return f"the value is {what}, not an image file. Store the image that is inside it"
    if _is_base64_image(head):
        return "the image is encoded as base64 text. Store the result of base64.b64decode"
    if head.startswith((b"b'\\x", b'b"\\x')):
        return "the value is the text that str() makes of bytes. Store the bytes themselves"
    text = (utf8_text(data) or utf32_text(data) or "") if len(data) <= 4096 else ""
    if text.lower().endswith(IMAGE_SUFFIXES) or re.match(r"\w+://", text):
        return f"the value is a path or URL, {text[:200]!r}, not an image file. {_STORE_THE_FILE}"
    if is_tensor(data):
        return f"the value is a serialized tensor. Read it with Tensor(). {_STORE_THE_FILE} instead"
    pixels = (width or 0) * (height or 0)
    if pixels > 0 and len(data) / pixels in (1, 2, 3, 4, 6, 8, 12, 16, 24):
        return (
            f"the value looks like raw pixels: {len(data) // pixels} bytes for each of "
            f"{width}x{height}. {_STORE_THE_FILE}, or set image/format to 'raw' for uint8 pixels"
        )
    found = f"they look like {other.what}" if other else f"they start with {data[:12]!r}"
    return f"the {len(data):,} bytes are not an image file: {found}. {_STORE_THE_FILE}"


def why_rejected(data: bytes) -> str | None:
    """Why `check` reports this encoded image as an error, or None."""
    header = image_header(data)
    return why_undecodable(data, header) or why_unsupported(data, header)


def why_undecodable(data: bytes, header: ImageHeader | None, *, decode: bool = False) -> str | None:
    """Why TensorFlow cannot decode `data`, whose header this is, or None.

    Without `decode`, no pixels are read.
    """
    spare = _spare_bmp_bytes(data)
    if spare == 0:
        return None
    if header is None:
        return why_not_an_image(data)
    format = header.format
    if format in ("TIFF", "PPM"):
        return f"it is a {format} file, which TensorFlow does not decode"
    if header.size is None:
        return f"the {format} header is damaged"
    # A compressed BMP is shorter than its pixels, and one of OS/2 has other fields.
    if is_truncated(data) or (spare and spare < 0 and not data[30] and data[14] != _OS2_HEADER):
        return f"the {format} is truncated"
    if format not in _MAX_SIDE:
        return None
    values = header.width * header.height * (header.channels if format == "JPEG" else 1)
    if max(header.size) > _MAX_SIDE[format] or values > _MAX_VALUES:
        return f"a {format} of {header.width}x{header.height} is too large for TensorFlow"
    damage = decode and (jpeg_damage if format == "JPEG" else png_damage)(data, header)
    return f"the {format} is damaged: {damage}" if damage else None


def why_unsupported(data: bytes, header: ImageHeader | None) -> str | None:
    """Why the Object Detection API stops at this valid image or misreads it, or None."""
    if header is None or header.size is None:
        return None
    if header.format in ("GIF", "WEBP"):
        return (
            f"the image is a {header.format}, whose frame axis stops the Object Detection API's "
            "decoder"
        )
    if header.format != "BMP":
        return None
    spare, bits = _spare_bmp_bytes(data), data[28]
    if spare == 0:
        misread = "the image is a palette BMP, and TensorFlow reads its indexes as grey values"
        return misread if bits == 8 and not _has_grey_palette(data) else None
    if data[14] == _OS2_HEADER:
        kind = "an OS/2 BMP"
    elif spare is None:
        kind = f"a {bits}-bit BMP"
    elif data[30] in (1, 2):
        kind = "a compressed BMP"
    elif spare > 0:
        kind = f"a BMP with {counted(spare, 'byte')} after its pixels"
    else:
        kind = "a BMP that is shorter than its pixels"
    return f"the image is {kind}, which stops TensorFlow's decoder"


def _spare_bmp_bytes(data: bytes) -> int | None:
    """The bytes after a BMP's pixels. TensorFlow reads only these fields, and demands 0.

    None if it is not a BMP, or TensorFlow refuses the fields themselves.
    """
    if not data.startswith(b"BM") or len(data) < _BMP_FIELDS.size:
        return None
    start, width, height, bits = _BMP_FIELDS.unpack_from(data)
    if bits // 8 not in (1, 3, 4) or width <= 0 or height == 0 or start < 0:
        return None
    return int(len(data) - start - (bits // 8 * width + 3) // 4 * 4 * abs(height))


def _is_example(data: bytes) -> bool:
    with suppress(DecodeError):
        return data.startswith(b"\n") and bool(decode_example(data))
    return False


def _is_base64_image(head: bytes) -> bool:
    with suppress(ValueError):
        text = b"".join(_DATA_URL.sub(b"", head).split())
        decoded = base64.b64decode(text[: len(text) // 4 * 4], b"-_", validate=True)
        return image_header(decoded) is not None
    return False


def _has_grey_palette(bmp: bytes) -> bool:
    """Whether each index stands for the grey of the same value, so that no palette is needed."""
    start = _BMP_FILE_HEADER_BYTES + int.from_bytes(bmp[14:18], "little")
    palette = bmp[start : start + 4 * 256]
    return palette[0::4] == palette[1::4] == palette[2::4] == bytes(range(256))
