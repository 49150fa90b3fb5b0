"""Naming the likely cause of a fault, if the bytes show it."""

from __future__ import annotations

import io
from typing import NamedTuple

from tfrecord_lite.framing.checksums import FRAME_BYTES, HEADER_BYTES, length_in


class OtherFormat(NamedTuple):
    """What a file is instead of a TFRecord file, and what to do about it."""

    what: str
    advice: str

    @property
    def reason(self) -> str:
        return f"this is not a TFRecord file: it looks like {self.what}"


_UNPACK = "Unpack it, and read the files inside."
_DECOMPRESS = "Only gzip and zlib are read: decompress it first."
_IMAGE = "To put images into records, see `tfrecord-lite pack`."
_OTHER_TOOL = "Open it with the tool for that format."

# The offset of the signature, the signature, and what it means.
_SIGNATURES = [
    (
        0,
        b"version https://git-lfs",
        OtherFormat("a Git LFS pointer", "Run `git lfs pull` to fetch the real file."),
    ),
    (0, b"PK\x03\x04", OtherFormat("a zip archive", _UNPACK)),
    (0, b"PK\x05\x06", OtherFormat("an empty zip archive", "Fetch the data again.")),
    (257, b"ustar", OtherFormat("a tar archive", _UNPACK)),
    (0, b"7z\xbc\xaf\x27\x1c", OtherFormat("a 7z archive", _UNPACK)),
    (0, b"Rar!\x1a\x07", OtherFormat("a RAR archive", _UNPACK)),
    (0, b"\xff\xd8\xff", OtherFormat("a JPEG image", _IMAGE)),
    (0, b"\x89PNG", OtherFormat("a PNG image", _IMAGE)),
    (0, b"GIF8", OtherFormat("a GIF image", _IMAGE)),
    (8, b"WEBP", OtherFormat("a WebP image", _IMAGE)),
    (6, b"\0\0\0\0\x36\0\0\0\x28", OtherFormat("a BMP image", _IMAGE)),
    (0, b"II*\0\x08", OtherFormat("a TIFF image", _IMAGE)),
    (0, b"MM\0*", OtherFormat("a TIFF image", _IMAGE)),
    (0, b"PAR1", OtherFormat("a Parquet file", "Convert it with `tfrecord-lite pack parquet`.")),
    (
        0,
        b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f",
        OtherFormat("an ArrayRecord or Riegeli file", "Read it with the array_record package."),
    ),
    (0, b"ARROW1", OtherFormat("an Arrow file", _OTHER_TOOL)),
    (0, b"\x89HDF", OtherFormat("an HDF5 file", _OTHER_TOOL)),
    (0, b"\x93NUMPY", OtherFormat("a NumPy .npy file", _OTHER_TOOL)),
    (0, b"%PDF", OtherFormat("a PDF document", _OTHER_TOOL)),
    (0, b"\x28\xb5\x2f\xfd", OtherFormat("a Zstandard file", _DECOMPRESS)),
    (0, b"\xfd7zXZ", OtherFormat("an xz file", _DECOMPRESS)),
    (4, b"1AY&SY", OtherFormat("a bzip2 file", _DECOMPRESS)),
    (0, b"\x04\x22\x4d\x18", OtherFormat("an LZ4 file", _DECOMPRESS)),
    (4, b"sNaPpY", OtherFormat("a Snappy file", _DECOMPRESS)),
    (0, b"\x1f\x8b\x08", OtherFormat("a file that was gzipped twice", "Run gunzip on it once.")),
]
_SNAPPY = OtherFormat(
    "TensorFlow's Snappy compression, which is not supported",
    "Use TensorFlow to copy the records to a plain, gzip or zlib file.",
)
_HADOOP_ADVICE = (
    "Only gzip and zlib are read. Write it again with Hadoop's GzipCodec, or decompress it with "
    "`hadoop fs -text FILE{0} > OUTPUT`, which needs the file's name to end in {0}."
)
_HADOOP_SNAPPY = OtherFormat("Hadoop's Snappy compression", _HADOOP_ADVICE.format(".snappy"))
_HADOOP_LZ4 = OtherFormat("Hadoop's LZ4 compression", _HADOOP_ADVICE.format(".lz4"))
_WEB_PAGE = OtherFormat(
    "an HTML or XML page, such as a server's error or sign-in page",
    "Open it as text to see what it says, and download the file again.",
)
_TEXT = OtherFormat(
    "a text file",
    "Check the path. `tfrecord-lite pack` converts JSON Lines and annotation files.",
)
_HADOOP_CHUNK_BYTES = range(32 << 10, 1 << 20)
_TEXT_BYTES = bytes([9, 10, 12, 13, 27, *range(32, 127), *range(128, 255)])


def recognise(head: bytes) -> OtherFormat | None:
    """What a file that starts with `head`, and not with a valid header, looks like."""
    for offset, signature, other in _SIGNATURES:
        if head.startswith(signature, offset):
            return other
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) and head[2:4].count(0) == 1:
        return _TEXT
    if len(head) >= 4 and not head.translate(None, _TEXT_BYTES):
        start = head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
        is_page = start.startswith(b"<") and (b"html" in start or b"<error" in start)
        return _WEB_PAGE if is_page else _TEXT
    return _hadoop_codec(head) or (_SNAPPY if _is_tensorflow_snappy(head) else None)


def _hadoop_codec(head: bytes) -> OtherFormat | None:
    """Hadoop writes a block's uncompressed size, then chunks that each start with their own size.

    Both sizes are big-endian, in four bytes. There is no magic number.
    """
    block_size, chunk_size = int.from_bytes(head[:4], "big"), int.from_bytes(head[4:8], "big")
    chunk = head[8:]
    if not (FRAME_BYTES <= block_size < 1 << 31 and 0 < chunk_size < 1 << 31):
        return None
    # Where images do not compress, LZ4 starts with the count of a long literal: all 0xFF bytes.
    if chunk[1:65] == b"\xff" * 64 or length_in(_lz4_start(chunk)) is not None:
        return _HADOOP_LZ4
    size = _snappy_size(chunk)
    # A large block is cut into chunks of nearly the codec's buffer size.
    if not size or not (size == block_size or (size < block_size and size in _HADOOP_CHUNK_BYTES)):
        return None
    return _HADOOP_SNAPPY if size <= 32 * chunk_size <= 64 * size else None


def _lz4_start(chunk: bytes) -> bytes:
    """What would be the first header, if `chunk` is an LZ4 block: literals and copies alternate."""
    output = bytearray()
    stream = io.BytesIO(chunk)
    while len(output) < HEADER_BYTES and (token := stream.read(1)):
        literals, copied = token[0] >> 4, (token[0] & 15) + 4
        # A count of 15 continues in the next bytes, but it already covers a header.
        while literals == 15 and stream.read(1) == b"\xff":
            pass
        output += stream.read(literals)
        distance = int.from_bytes(stream.read(2), "little")
        if not 0 < distance <= len(output):
            break
        for _ in range(copied):
            output.append(output[-distance])
    return bytes(output)


def _is_tensorflow_snappy(head: bytes) -> bool:
    """TensorFlow writes chunks that each start with their size, big-endian, in four bytes."""
    chunk_size, size = int.from_bytes(head[:4], "big"), _snappy_size(head[4:])
    return size is not None and FRAME_BYTES <= size <= 32 * chunk_size <= 64 * size


def _snappy_size(chunk: bytes) -> int | None:
    """The uncompressed size, if `chunk` starts like raw Snappy: a varint, then a literal."""
    size = 0
    for position, byte in enumerate(chunk[:-1][:4]):
        size |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            return size if chunk[position + 1] & 3 == 0 else None
    return None


def gained_carriage_returns(damaged: bytes) -> bool:
    """Whether every line feed follows a carriage return, which binary data never does by itself."""
    return 0 < damaged.count(b"\n") == damaged.count(b"\r\n")


def lost_carriage_returns(damaged: bytes, missing: int) -> bool:
    """Whether a record lacks about one byte for each CR LF that random data would contain."""
    is_plausible = 0 < missing <= min(damaged.count(b"\n"), 2 + len(damaged) // 8192)
    return is_plausible and len(damaged) >= 4096 and b"\r\n" not in damaged
