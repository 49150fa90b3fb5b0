"""Naming the likely cause of a fault, if the bytes show it: another format, or line endings."""

from __future__ import annotations

import io
import re
from typing import Literal, NamedTuple

from tfrecord_lite.framing.checksums import FRAME_BYTES, HEADER_BYTES, length_in

# Enough for every signature.
HEAD_BYTES = 512

# "download" is what arrives in place of the real file. "rare image" is not read by this library.
Kind = Literal[
    "records", "download", "spreadsheet", "archive", "image", "rare image", "text", "other"
]


class OtherFormat(NamedTuple):
    """What a file is instead of the expected one.

    `advice` is for a user who meant to read records. For a download, a spreadsheet or an archive,
    it holds for any user.
    """

    what: str
    advice: str
    kind: Kind = "other"

    @property
    def reason(self) -> str:
        return f"this is not a TFRecord file: it looks like {self.what}"


_UNPACK = "Unpack it, and read the files inside."
_DECOMPRESS = "Only gzip and zlib are read: decompress it first."
_IMAGE = "To put images into records, see `tfrecord-lite pack`."
ARRAY_RECORD_ADVICE = (
    'To read or convert it with the array_record package, see "ArrayRecord" in docs/tfds.md.'
)
_OTHER_TOOL = "Open it with the tool for that format."

_RECORDS = OtherFormat("a TFRecord file", "", "records")
_GZIP = OtherFormat("a gzip file", "Run gunzip on it.", "archive")
# By a pattern at the start of the file. The first match counts.
_SIGNATURES = {
    rb"version https://git-lfs": OtherFormat(
        "a Git LFS pointer", "Run `git lfs pull` to fetch the real file.", "download"
    ),
    rb"(?i)(\xef\xbb\xbf)?\s*(<[^\0]*)?<(!doctype html|html|error)": OtherFormat(
        "a web page (HTML or XML), such as a server's error or sign-in page",
        "Open it as text to see what it says, and download the file again.",
        "download",
    ),
    rb"PK\x03\x04.*(\[Content_Types\]|mimetype)": OtherFormat(
        "a spreadsheet", "Save it as CSV.", "spreadsheet"
    ),
    rb"PK\x03\x04": OtherFormat("a zip archive", _UNPACK, "archive"),
    rb"PK\x05\x06": OtherFormat("an empty zip archive", "Fetch the data again.", "archive"),
    rb".{257}ustar": OtherFormat("a tar archive", _UNPACK, "archive"),
    rb"7z\xbc\xaf\x27\x1c": OtherFormat("a 7z archive", _UNPACK, "archive"),
    rb"Rar!\x1a\x07": OtherFormat("a RAR archive", _UNPACK, "archive"),
    rb"\x1f\x8b\x08": _GZIP,
    rb"\xff\xd8\xff": OtherFormat("a JPEG image", _IMAGE, "image"),
    rb"\x89PNG": OtherFormat("a PNG image", _IMAGE, "image"),
    rb"GIF8": OtherFormat("a GIF image", _IMAGE, "image"),
    rb".{8}WEBP": OtherFormat("a WebP image", _IMAGE, "image"),
    rb".{6}\0{4}\x36\0{3}\x28": OtherFormat("a BMP image", _IMAGE, "image"),
    rb"II\*\0\x08|MM\0\*": OtherFormat("a TIFF image", _IMAGE, "image"),
    rb".{4}ftyp(hei|hev|mif1|msf1)": OtherFormat("a HEIC image", _OTHER_TOOL, "rare image"),
    rb".{4}ftypavi[fs]": OtherFormat("an AVIF image", _OTHER_TOOL, "rare image"),
    rb"\0{3}\x0cjP  |\xff\x4f\xff\x51": OtherFormat("a JPEG 2000 image", _OTHER_TOOL, "rare image"),
    rb".{128}DICM": OtherFormat("a DICOM image", _OTHER_TOOL, "rare image"),
    rb"(<\?xml[^>]*>\s*)?<svg": OtherFormat("an SVG image", _OTHER_TOOL, "rare image"),
    rb"PAR1": OtherFormat("a Parquet file", "Convert it with `tfrecord-lite pack parquet`."),
    rb"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f": OtherFormat(
        "an ArrayRecord or Riegeli file", ARRAY_RECORD_ADVICE
    ),
    rb"ARROW1": OtherFormat("an Arrow file", _OTHER_TOOL),
    rb"\x89HDF": OtherFormat("an HDF5 file", _OTHER_TOOL),
    rb"\x93NUMPY": OtherFormat("a NumPy .npy file", _OTHER_TOOL),
    rb"%PDF": OtherFormat("a PDF document", _OTHER_TOOL),
    rb"\x28\xb5\x2f\xfd": OtherFormat("a Zstandard file", _DECOMPRESS),
    rb"\xfd7zXZ": OtherFormat("an xz file", _DECOMPRESS),
    rb".{4}1AY&SY": OtherFormat("a bzip2 file", _DECOMPRESS),
    rb"\x04\x22\x4d\x18": OtherFormat("an LZ4 file", _DECOMPRESS),
    rb".{4}sNaPpY": OtherFormat("a Snappy file", _DECOMPRESS),
}
_GZIPPED_TWICE = OtherFormat("a file that was gzipped twice", "Run gunzip on it once.")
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
_TEXT = OtherFormat(
    "a text file",
    "Check the path. `tfrecord-lite pack` converts JSON Lines and annotation files.",
    "text",
)
_HADOOP_CHUNK_BYTES = range(32 << 10, 1 << 20)
_TEXT_BYTES = bytes([9, 10, 12, 13, 27, *range(32, 127), *range(128, 255)])


def recognise(head: bytes) -> OtherFormat | None:
    """What a file that starts with `head` looks like. It needs `HEAD_BYTES`."""
    if length_in(head) is not None:
        return _RECORDS
    for pattern, other in _SIGNATURES.items():
        if re.match(pattern, head, re.DOTALL):
            return other
    is_utf16 = head.startswith((b"\xff\xfe", b"\xfe\xff")) and head[2:4].count(0) == 1
    return _TEXT if is_utf16 or (len(head) >= 4 and not head.translate(None, _TEXT_BYTES)) else None


def instead_of_records(head: bytes) -> OtherFormat | None:
    """`recognise` for a record file that has no valid header, after any decompression."""
    other = recognise(head) or _hadoop_codec(head) or _tensorflow_snappy(head)
    return _GZIPPED_TWICE if other is _GZIP else other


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


def _tensorflow_snappy(head: bytes) -> OtherFormat | None:
    """TensorFlow writes chunks that each start with their size, big-endian, in four bytes."""
    chunk_size, size = int.from_bytes(head[:4], "big"), _snappy_size(head[4:])
    return _SNAPPY if size and FRAME_BYTES <= size <= 32 * chunk_size <= 64 * size else None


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
