"""Why the value under an image key is of no use for training. No pixels are decoded here."""

from __future__ import annotations

import base64
import re
from contextlib import suppress

from tfrecord_lite.detection.image_lookup import IMAGE_SUFFIXES
from tfrecord_lite.features.images.headers import ImageHeader, image_header, is_truncated
from tfrecord_lite.features.tensors import is_tensor
from tfrecord_lite.features.text import utf8_text, utf32_text
from tfrecord_lite.framing.causes import HEAD_BYTES, recognise

_STORE_THE_FILE = "Store the bytes of a JPEG or PNG file"
_DATA_URL = re.compile(rb"^data:[^,]*;base64,")
_BMP_FILE_HEADER_BYTES = 14


def why_not_an_image(data: bytes, width: int | None = None, height: int | None = None) -> str:
    """What `data` is instead of an image file, and what to do. The size is the stated one."""
    head = data[:HEAD_BYTES]
    other = recognise(head)
    if other and other.kind == "rare image":
        return f"the value is {other.what}, which is not supported. Convert it to JPEG or PNG"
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


def why_rejected(data: bytes, *, decode: bool = False) -> str | None:
    """Why `check` reports this encoded image as an error, or None."""
    header = image_header(data)
    return why_undecodable(data, header) or (why_unsupported(data, header) if header else None)


def why_undecodable(data: bytes, header: ImageHeader | None) -> str | None:
    """Why TensorFlow cannot decode `data`, whose header this is, or None."""
    if header is None:
        return why_not_an_image(data)
    if header.format in ("TIFF", "PPM"):
        return f"it is a {header.format} file, which TensorFlow does not decode"
    if header.size is None:
        return f"the {header.format} header is damaged"
    return f"the {header.format} is truncated" if is_truncated(data) else None


def why_unsupported(data: bytes, header: ImageHeader) -> str | None:
    """Why the Object Detection API stops at this valid image or misreads it, or None."""
    if header.format == "GIF":
        return "the image is a GIF, whose frame axis stops the Object Detection API's decoder"
    if header.format != "BMP" or header.mode != "P":
        return None
    if header.bits < 8:
        return f"the image is a {header.bits}-bit BMP, which stops TensorFlow's decoder"
    if not _has_grey_palette(data):
        return "the image is a palette BMP, and TensorFlow reads its indexes as grey values"
    return None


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
