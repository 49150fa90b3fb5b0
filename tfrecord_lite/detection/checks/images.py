"""Checks of the image. Without `decode` they read only its header and look for its end."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from tfrecord_lite._wording import shortened
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.checks.findings import ERROR, NOTE, WARNING, Finding, Subject
from tfrecord_lite.detection.duplicates import annotation_hash, image_digest
from tfrecord_lite.detection.image_faults import why_undecodable, why_unsupported
from tfrecord_lite.detection.parse import text_of, values_under
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.images.headers import ImageHeader, exif_orientation
from tfrecord_lite.features.specs import format_name
from tfrecord_lite.features.values import BYTES, INT

_ORIENTATIONS = {
    2: "mirrored",
    3: "upside down",
    4: "flipped",
    5: "mirrored and rotated",
    6: "rotated right",
    7: "mirrored and rotated",
    8: "rotated left",
}


def check_image(
    subject: Subject,
    sample: Sample,
    header: ImageHeader | None,
    features: Mapping[str, Any],
    *,
    decode: bool,
) -> Iterator[Finding]:
    """`header` is None for raw pixels, and for bytes that are not an image."""
    data = sample.encoded or b""
    problem = why_undecodable(data, header, decode=decode)
    if header is None and (problem or sample._is_raw):
        # The sample knows its stated size, by which raw pixels are recognised.
        try:
            sample.image  # noqa: B018
        except DecodeError as error:
            yield subject.finding("image-undecodable", error.problem)
    elif problem:
        yield subject.finding("image-undecodable", problem)
    if header is None:
        return
    yield from _check_size(subject, header, features)
    yield from _check_format(subject, header.format.lower(), features)
    if not problem and (unsupported := why_unsupported(data, header)):
        yield subject.finding("image-unsupported", unsupported)
    yield from _check_mode(subject, header)
    if shown := _ORIENTATIONS.get(exif_orientation(data)):
        problem = f"EXIF makes viewers show the image {shown}, but TensorFlow ignores EXIF"
        yield subject.finding("image-exif-rotated", problem, fix_options={"auto_orient": True})


def _check_size(
    subject: Subject, header: ImageHeader, features: Mapping[str, Any]
) -> Iterator[Finding]:
    size = header.size
    widths = values_under(features, keys.WIDTH, INT)
    heights = values_under(features, keys.HEIGHT, INT)
    stated = widths[0] if widths else None, heights[0] if heights else None
    if size is None or (stated[0] in (None, size[0]) and stated[1] in (None, size[1])):
        return
    width, height = ("?" if side is None else side for side in stated)
    problem = f"the record says {width}x{height}, but the image is {size[0]}x{size[1]}"
    if (height, width) == size:
        problem += ": width and height are swapped"
    is_placeholder = all(side is None or side <= 0 for side in stated)
    severity = WARNING if is_placeholder else None
    yield subject.finding("image-size-mismatch", problem, severity=severity)


def _check_format(subject: Subject, real: str, features: Mapping[str, Any]) -> Iterator[Finding]:
    formats = values_under(features, keys.FORMAT, BYTES)
    stated = text_of(formats[0]) if formats else ""
    if stated and format_name(stated) != real:
        problem = f"image/format says {shortened(stated)}, but the image is {real.upper()}"
        yield subject.finding("image-format-mismatch", problem)


def _check_mode(subject: Subject, header: ImageHeader) -> Iterator[Finding]:
    # The other formats are reported as a whole.
    if header.format not in ("JPEG", "PNG"):
        return
    if header.bits == 16:
        yield subject.finding("image-mode", "the image has 16 bits per channel, and 8 are dropped")
    elif header.mode in ("LA", "RGBA"):
        yield subject.finding("image-mode", "the image has an alpha channel, which is dropped")
    elif header.mode == "CMYK":
        yield subject.finding("image-mode", "the image is CMYK, so its colours may shift")
    elif header.mode in ("L", "P"):
        mode = "has a palette" if header.mode == "P" else "is greyscale"
        yield subject.finding("image-mode", f"the image {mode}, and is read as RGB", severity=NOTE)


class Duplicates:
    """Finds repeated images. Two hashes and a location per image are all that grows with the data.

    Attributes:
        is_full: Whether more than `limit` images were seen. Only the first ones are remembered.
    """

    def __init__(self, limit: float = math.inf) -> None:
        self._first: dict[bytes, tuple[str | None, int | None, str, int | None]] = {}
        self._limit, self.is_full = limit, False

    def add(self, subject: Subject, sample: Sample, split: str) -> Iterator[Finding]:
        """`split` is empty if it is unknown."""
        if not sample.encoded:
            return
        digest, labels = image_digest(sample.encoded), annotation_hash(sample)
        here = (subject.path, subject.record, split, labels)
        first = self._first.setdefault(digest, here)
        if len(self._first) > self._limit:
            self._first.popitem()
            self.is_full = True
        if first is not here:
            path, record, first_split, first_labels = first
            problem, severity = f"the same image is in {Subject(path, record)}", None
            if split and not first_split:
                self._first[digest] = here
            elif split and split != first_split:
                problem += f", so {split} is not independent of {first_split}"
                severity = ERROR
            options = {"dedupe": True} if labels in (None, first_labels) else {}
            if not options:
                problem += ". It is labelled differently there"
            yield subject.finding(
                "image-duplicate", problem, severity=severity, fix_options=options
            )
