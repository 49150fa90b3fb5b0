"""Damage inside a JPEG or PNG that stops libjpeg or libpng, with which TensorFlow decodes.

Opening the image with Pillow does not tell: it passes over some such damage, and refuses metadata
that these libraries skip.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from itertools import dropwhile, repeat, takewhile

from tfrecord_lite.features.images.headers import ImageHeader, PngChunk, png_chunks
from tfrecord_lite.features.images.pixels import pillow

# Pillow forgives libjpeg for running out of data. A second start marker, too far away for a segment
# to skip it, makes that an error.
_AFTER_JPEG = bytes(1 << 16) + b"\xff\xd8"

_PNG_BITS = {"L": (1, 2, 4, 8, 16), "P": (1, 2, 4, 8)}
# The first column and row of each pass of an interlaced PNG, and the steps between them.
_PASSES = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
_PASSES += [(0, 1, 1, 2)]
_LAST_FILTER = 4
# libpng inflates this much at a time, and ignores errors in the pieces after the last row.
_PIECE_BYTES = 8192


def jpeg_damage(data: bytes, header: ImageHeader) -> str | None:
    """Run libjpeg alone, without Pillow's parser. The header must have a size."""
    try:
        pillow().frombytes(header.mode, header.size, data + _AFTER_JPEG, "jpeg", header.mode, "")
    except (ValueError, OSError):
        return "its tables or compressed pixels are invalid"
    return None


def png_damage(data: bytes, header: ImageHeader) -> str | None:
    """The header must have a size."""
    chunks = list(png_chunks(data))
    if not chunks or chunks[-1].type != b"IEND":
        return "its chunks do not lead to an end chunk"
    # After the colour type come the methods of compression, filtering and interlacing.
    has_methods = chunks[0].body(data)[10:] in (b"\0\0\0", b"\0\0\1")
    if not has_methods or header.bits not in _PNG_BITS.get(header.mode, (8, 16)):
        return "its header is invalid"
    palettes: list[int] = []
    has_pixels = False
    for chunk in chunks:
        name = chunk.type
        # A small first letter marks a chunk that decoders may skip.
        if name.isalpha() and name[:1].islower():
            continue
        if name not in (b"PLTE", b"IDAT", b"IEND") and chunk is not chunks[0]:
            return f"it has an unexpected chunk, {name!r}"
        if not chunk.has_valid_crc(data):
            return f"its {name.decode()} chunk has a wrong checksum"
        has_pixels |= name == b"IDAT"
        if name == b"PLTE" and (palettes or not has_pixels):
            palettes.append(len(chunk.body(data)))
    is_usable = bool(palettes) and palettes[0] in range(3, 3 * 256 + 1, 3)
    is_empty = palettes == [0] and header.mode.startswith("RGB")
    if len(palettes) > 1 or is_empty or (header.mode == "P" and not is_usable):
        return "its palette is missing, repeated or invalid"
    return _png_pixel_damage(_pieces(data, chunks), list(_row_sizes(header, bool(data[28]))))


def _pieces(data: bytes, chunks: list[PngChunk]) -> Iterator[bytes]:
    """The compressed pixels, which end at the first chunk of another type."""
    from_first = dropwhile(lambda chunk: chunk.type != b"IDAT", chunks)
    for chunk in takewhile(lambda chunk: chunk.type == b"IDAT", from_first):
        body = chunk.body(data)
        yield from (body[at : at + _PIECE_BYTES] for at in range(0, len(body), _PIECE_BYTES))


def _row_sizes(header: ImageHeader, is_interlaced: bool) -> Iterator[int]:
    """The bytes of each row, of which the first names its filter."""
    for x, y, x_step, y_step in _PASSES if is_interlaced else [(0, 0, 1, 1)]:
        if bits := len(range(x, header.width, x_step)) * header.channels * header.bits:
            yield from repeat(1 + (bits + 7) // 8, len(range(y, header.height, y_step)))


def _png_pixel_damage(pieces: Iterator[bytes], row_sizes: list[int]) -> str | None:
    stream, sizes = zlib.decompressobj(0), iter(row_sizes)
    missing, next_row = sum(row_sizes), 0
    for piece in pieces:
        try:
            if missing:
                rows = stream.decompress(piece, missing)
                while next_row < len(rows):
                    if rows[next_row] > _LAST_FILTER:
                        return "a row of its pixels has an unknown filter"
                    next_row += next(sizes)
                missing, next_row = missing - len(rows), next_row - len(rows)
                piece = stream.unconsumed_tail
            if not missing:
                stream.decompress(piece)
        except zlib.error:
            return "its compressed pixels are invalid" if missing else None
        if stream.eof:
            break
    return "its pixels end too early" if missing or not stream.eof else None
