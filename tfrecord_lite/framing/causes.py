"""Naming the likely cause of a fault, where the bytes show it."""

from __future__ import annotations

from typing import NamedTuple


class Foreign(NamedTuple):
    """What a file is instead of a TFRecord file, and what to do about it."""

    what: str
    advice: str

    @property
    def reason(self) -> str:
        return f"this is not a TFRecord file: it looks like {self.what}"


_UNPACK = "Unpack it, and read the files inside."
_DECOMPRESS = "Only gzip and zlib are read: decompress it first."
_PICTURE = "To put pictures into records, see `tfrecord-lite pack`."
_OTHER_TOOL = "Open it with the tool for that format."

# The offset of the signature, the signature, and what it means.
_SIGNATURES = [
    (
        0,
        b"version https://git-lfs",
        Foreign("a Git LFS pointer", "Run `git lfs pull` to fetch the real file."),
    ),
    (0, b"PK\x03\x04", Foreign("a zip archive", _UNPACK)),
    (0, b"PK\x05\x06", Foreign("an empty zip archive", "Fetch the data again.")),
    (257, b"ustar", Foreign("a tar archive", _UNPACK)),
    (0, b"7z\xbc\xaf\x27\x1c", Foreign("a 7z archive", _UNPACK)),
    (0, b"Rar!\x1a\x07", Foreign("a RAR archive", _UNPACK)),
    (0, b"\xff\xd8\xff", Foreign("a JPEG image", _PICTURE)),
    (0, b"\x89PNG", Foreign("a PNG image", _PICTURE)),
    (0, b"GIF8", Foreign("a GIF image", _PICTURE)),
    (8, b"WEBP", Foreign("a WebP image", _PICTURE)),
    (6, b"\0\0\0\0\x36\0\0\0\x28", Foreign("a BMP image", _PICTURE)),
    (0, b"II*\0\x08", Foreign("a TIFF image", _PICTURE)),
    (0, b"MM\0*", Foreign("a TIFF image", _PICTURE)),
    (0, b"PAR1", Foreign("a Parquet file", "Convert it with `tfrecord-lite pack parquet`.")),
    (
        0,
        b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f",
        Foreign("an ArrayRecord or Riegeli file", "Read it with the array_record package."),
    ),
    (0, b"ARROW1", Foreign("an Arrow file", _OTHER_TOOL)),
    (0, b"\x89HDF", Foreign("an HDF5 file", _OTHER_TOOL)),
    (0, b"\x93NUMPY", Foreign("a NumPy .npy file", _OTHER_TOOL)),
    (0, b"%PDF", Foreign("a PDF document", _OTHER_TOOL)),
    (0, b"\x28\xb5\x2f\xfd", Foreign("a Zstandard file", _DECOMPRESS)),
    (0, b"\xfd7zXZ", Foreign("an xz file", _DECOMPRESS)),
    (4, b"1AY&SY", Foreign("a bzip2 file", _DECOMPRESS)),
    (4, b"sNaPpY", Foreign("a Snappy file", _DECOMPRESS)),
    (0, b"\x1f\x8b\x08", Foreign("a file that was gzipped twice", "Run gunzip on it once.")),
]
_SNAPPY = Foreign(
    "TensorFlow's Snappy compression, which is not supported",
    "Use TensorFlow to copy the records to a plain, gzip or zlib file.",
)
_WEB_PAGE = Foreign(
    "an HTML or XML page, such as a server's error or sign-in page",
    "Open it as text to see what it says, and download the file again.",
)
_TEXT = Foreign(
    "a text file",
    "Check the path. `tfrecord-lite pack` converts JSON Lines and annotation files.",
)
_TEXT_BYTES = bytes([9, 10, 12, 13, 27, *range(32, 127), *range(128, 255)])


def recognise(head: bytes) -> Foreign | None:
    """What a file that starts with `head`, and not with a good header, looks like."""
    for offset, signature, foreign in _SIGNATURES:
        if head.startswith(signature, offset):
            return foreign
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) and head[2:4].count(0) == 1:
        return _TEXT
    if len(head) >= 4 and not head.translate(None, _TEXT_BYTES):
        start = head.lstrip(b"\xef\xbb\xbf \t\r\n").lower()
        is_page = start.startswith(b"<") and (b"html" in start or b"<error" in start)
        return _WEB_PAGE if is_page else _TEXT
    return _SNAPPY if _is_snappy_block(head) else None


def _is_snappy_block(head: bytes) -> bool:
    """A big-endian compressed size, the inflated size as a varint, then a literal."""
    compressed = int.from_bytes(head[:4], "big")
    inflated = 0
    for position, byte in enumerate(head[4:-1][:4]):
        inflated |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            starts_with_literal = head[5 + position] & 3 == 0
            return starts_with_literal and 16 <= inflated <= 32 * compressed <= 64 * inflated
    return False


def gained_carriage_returns(damaged: bytes) -> bool:
    """Whether every line feed follows a carriage return, which binary data never does by itself."""
    return 0 < damaged.count(b"\n") == damaged.count(b"\r\n")


def lost_carriage_returns(damaged: bytes, missing: int) -> bool:
    """Whether a record is short by about as many bytes as it would have held CR LF pairs."""
    few = 0 < missing <= min(damaged.count(b"\n"), 2 + len(damaged) // 8192)
    return few and len(damaged) >= 4096 and b"\r\n" not in damaged
