"""Reading annotation files and the numbers in them, and recognizing files of other formats."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from tfrecord_lite.detection.annotations.problems import Invalid, brief, file_error
from tfrecord_lite.framing.causes import recognise
from tfrecord_lite.storage import paths

# A small file describes one image or names the classes. A large one describes a whole dataset.
MAX_SMALL_FILE_BYTES = 16 << 20
MAX_LARGE_FILE_BYTES = 4 << 30

_SNIFFED_BYTES = 1 << 16
_EXPORT_COCO = "which cannot be packed. Export it as COCO, or convert it with Datumaro or FiftyOne"
_NOT_ANNOTATIONS = "an image: name the annotations or the dataset's folder"
_ADVICE = {
    "records": "a TFRecord file already: did you mean `unpack`?",
    "archive": "an archive: extract it first",
    "image": _NOT_ANNOTATIONS,
    "rare image": _NOT_ANNOTATIONS,
}
# The first pattern that is found near the start of a file says what the file is.
_FILE_KINDS = [
    (rb"<annotations>.*<(version|meta|image|track)\b", None, f"CVAT XML, {_EXPORT_COCO}"),
    (rb"<pt>\s*<x>", None, f"LabelMe XML, {_EXPORT_COCO}"),
    (rb"<annotation[\s>]", "voc", "Pascal VOC"),
    (rb'"shapes"\s*:\s*\[', None, f"LabelMe JSON, {_EXPORT_COCO}"),
    (rb'"(shape_attributes|_via_\w+)"', None, f"VGG Image Annotator JSON, {_EXPORT_COCO}"),
    (rb'"(from_name|\w+labels|completed_by)"\s*:', None, f"Label Studio JSON, {_EXPORT_COCO}"),
    (rb'"assets?"\s*:\s*\{', None, "VoTT JSON, which cannot be packed. Export Pascal VOC or CSV"),
    (rb'"image(filename)?"\s*:.*"coordinates"\s*:', None, f"Create ML JSON, {_EXPORT_COCO}"),
    (rb'"categories"\s*:\s*\{.*"(items|labels)"', None, f"Datumaro JSON, {_EXPORT_COCO}"),
    (rb'\A\W*\{.*"(images|annotations)"\s*:\s*\[', "coco", "COCO"),
    (rb"\A\s*(#[^\n]*\n\s*)*item\s*\{", None, "a label map: name the annotations instead"),
    (rb"(?i)\A[^\n<{]*\bx_?min\b[^\n]*\by_?max\b", "csv", "CSV"),
    (rb"(?m)^names:|\A[0-9]+( [01]?\.[0-9]+){4}", "yolo", "YOLO"),
]


def read_bytes(path: Path, limit: int = MAX_SMALL_FILE_BYTES) -> bytes:
    try:
        return paths.read_bytes(path, limit=limit)
    except paths.UnreadableFileError as error:
        raise file_error(path, error.problem) from None


def read_text(path: Path, limit: int = MAX_SMALL_FILE_BYTES) -> str:
    try:
        return paths.read_text(path, limit=limit)
    except paths.UnreadableFileError as error:
        line = f"line {error.line}: " if error.line else ""
        raise file_error(path, line + error.problem) from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    lines = map(str.strip, read_text(path).splitlines())
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def write_lines(path: Path, lines: Iterable[str]) -> None:
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())


def identify_file(path: Path) -> tuple[str | None, str] | None:
    """The format that reads this file, if any, and a description with advice. None if unknown."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        start = stream.read(_SNIFFED_BYTES)
    if other := recognise(start):
        if other.kind in _ADVICE:
            return None, _ADVICE[other.kind]
        if other.kind in ("download", "spreadsheet"):
            return None, f"{other.what}. {other.advice}".removesuffix(".")
    for pattern, format, description in _FILE_KINDS:
        if re.search(pattern, start, re.DOTALL):
            return format, f"{description}: use the format {format!r}" if format else description
    return None


def parse_number(value: object, what: str) -> float:
    """Accepts a decimal comma, which labelling tools write in many locales."""
    try:
        if isinstance(value, str):
            return float(value.replace(",", "."))
        if isinstance(value, int | float) and not isinstance(value, bool):
            return float(value)
    except (ValueError, OverflowError):
        pass
    found = "missing" if value in (None, "") else f"{brief(value)}, not a number"
    raise Invalid(f"{what} is {found}")


def parse_score(value: object) -> float | None:
    """None for an absent score. One that is not a number matters only for predictions."""
    if value is None or value == "":
        return None
    try:
        return parse_number(value, "the score")
    except Invalid:
        return float("nan")


def parse_flag(value: object, what: str) -> bool | None:
    text = str(value).strip().lower()
    if text in ("none", "", "unspecified"):
        return None
    if text in ("true", "yes", "false", "no"):
        return text in ("true", "yes")
    return bool(parse_number(value, what))


def parse_size(width: object, height: object) -> tuple[float, float] | None:
    """None for zeros or nothing, which tools write when they could not open the image."""
    try:
        size = parse_number(width, "width"), parse_number(height, "height")
    except Invalid:
        return None
    return size if all(0 < side < 1e9 for side in size) else None


def is_unset(value: object) -> bool:
    """Whether a field has the default value that tools write for every object."""
    if isinstance(value, str):
        return value.strip().lower() in ("", "0", "0.0", "false", "none", "unspecified")
    return not value


def round_pixels(value: float) -> int | float:
    """Round to a hundredth. An integer becomes an `int`, since many readers accept only those."""
    rounded = round(float(value), 2)
    return int(rounded) if rounded.is_integer() else rounded
