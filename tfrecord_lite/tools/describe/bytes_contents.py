"""What bytes values contain, such as images, text or raw pixels: in words, and as a spec."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection
from typing import Any, TypeAlias, get_args

import numpy as np

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite._wording import shortened
from tfrecord_lite.features import specs
from tfrecord_lite.features.audio import AudioHeader, audio_header
from tfrecord_lite.features.images.headers import ImageHeader, image_header
from tfrecord_lite.features.images.search import FoundImages, images_by_key
from tfrecord_lite.features.reference_decoder import stored_features
from tfrecord_lite.features.stored_columns import Table
from tfrecord_lite.features.tensors import is_tensor, tensor_header, tensor_type_name
from tfrecord_lite.features.text import from_base64, is_base64, utf8_text, utf32_text
from tfrecord_lite.features.values import INT
from tfrecord_lite.framing.blocks import Payloads
from tfrecord_lite.tools.describe.running_statistics import (
    MAX_LISTED,
    ValueCounts,
    format_range,
    widen,
)

_MAX_SHOWN_TEXTS, _MAX_SHOWN_CHARACTERS, _MAX_SHOWN_BYTES = 3, 40, 16
# Counting keeps each distinct value, so a key with a longer one is not counted.
_MAX_COUNTED_BYTES = 1024
_FILE_CONTENTS = {"image", "audio", "tensor"}
# How many records are searched for the type and shape of one key's raw pixels.
_SEARCHED_RECORDS = 8
# Shorter values that are all text are taken for text, even if their length matches a shape.
_MIN_TEXT_LIKE_PIXELS = 256
# The name of a tensor's stored type, the type that it is read as, and its shape.
_TensorForm: TypeAlias = tuple[str, np.dtype[Any], tuple[int, ...]]


class PixelSearch:
    """The image search that `view` uses, run once on each record of `table` that is asked for."""

    def __init__(self, table: Table, payloads: Payloads) -> None:
        self.table = table
        self._payloads = payloads
        self._images: dict[int, dict[str, FoundImages]] = {}

    def raw_pixels(self, row: int, key: str) -> FoundImages | None:
        if row not in self._images:
            [payload] = self._payloads[row : row + 1]
            context, lists = stored_features(payload)
            found = images_by_key(context | lists)
            # Beside a real image, bytes whose length is a square are more likely a hash.
            if not all(images.is_guess for images in found.values()):
                found = {name: images for name, images in found.items() if not images.is_guess}
            self._images[row] = found
        images = self._images[row].get(key)
        return images if images and images.storage == "raw" else None


class BytesSummary:
    """What the bytes values of one key or field contain. `advice` follows the words for binary."""

    def __init__(self, advice: str = "") -> None:
        self._advice = advice
        self._values = ValueCounts()
        self._contents: Counter[str] = Counter()
        self._lengths: tuple[int, int] | None = None
        self._headers: set[ImageHeader] = set()
        self._audio: set[AudioHeader] = set()
        self._seconds: tuple[float, float] | None = None
        self._tensors: set[_TensorForm] = set()
        self._texts: list[str] = []
        self._base64_image: ImageHeader | None = None
        self._raw: _RawPixels | None = None

    def add(self, values: list[bytes]) -> None:
        counts = Counter(values)
        for value, times in counts.items():
            self._contents[self._classify(value)] += times
        self._lengths = widen(self._lengths, np.fromiter(map(len, counts), np.int64, len(counts)))
        if self._lengths and self._lengths[1] > _MAX_COUNTED_BYTES:
            self._values.counts = None
        self._values.add(counts)

    def find_pixels(
        self, key: str, values: list[bytes], counts: Array, search: PixelSearch
    ) -> None:
        """Test values that were just added. `counts` says how many each record holds."""
        if self._contents.keys() - {"empty"} - _FILE_CONTENTS:
            lengths = np.fromiter(map(len, values), np.int64, len(values))
            rows = np.repeat(np.arange(len(counts)), counts)[lengths > 0]
            if self._raw is None:
                # Earlier values were not checked against a shape, so none may be proposed.
                is_first = self._contents.total() - self._contents["empty"] == len(rows)
                self._raw = _RawPixels(key, search, rows if is_first else rows[:0])
            if self._raw.candidates:
                if self._raw.is_base64:
                    lengths = np.array([len(value.rstrip(b"=")) * 3 // 4 for value in values])
                self._raw.check(lengths[[*map(bool, values)]], rows, search.table)

    def counts(self, is_text: bool) -> list[tuple[str | bytes, int]]:
        counts = self._values.most_common()
        if self._contents.keys() - {"empty"} == {"utf-32"}:
            # NumPy pads a string with NULs, so one text may be stored in several lengths.
            texts: Counter[str] = Counter()
            for value, count in counts:
                texts[value.decode("utf-32-le").rstrip("\0")] += count
            return [*texts.most_common()]
        return [(value.decode() if is_text else value, count) for value, count in counts]

    def summary(self, is_text: bool) -> tuple[str, Any]:
        """The contents in words, and the element that reads all the values."""
        empty = self._contents["empty"]
        if empty == self._contents.total():
            return "empty bytes", bytes
        words, element = self._summary_of_nonempty(is_text)
        if not empty:
            return words, element
        reads_empty = element is str or isinstance(element, specs.Text)
        return f"{words}; {empty:,} empty", element if reads_empty else bytes

    def _summary_of_nonempty(self, is_text: bool) -> tuple[str, Any]:
        contents = self._contents.keys() - {"empty"}
        shortest, longest = self._lengths or (0, 0)
        size = f"{format_range(shortest, longest)} bytes"
        if contents == {"image"}:
            return f"{_images_in_words(self._headers)}, {size}", _image_spec(self._headers)
        if contents == {"audio"}:
            return f"{_audio_in_words(self._audio, self._seconds)}, {size}", bytes
        if contents == {"tensor"}:
            return _tensor_summary(self._tensors)
        if contents == {"utf-32"}:
            words = f"NumPy UTF-32 text, from tobytes(), {self._listed(is_text)}"
            return words, specs.Text("utf-32-le")

        raw = self._raw if self._raw and self._raw.candidates else None
        if contents == {"base64"}:
            inside = ""
            if self._base64_image:
                inside = f" of a {self._base64_image.format} image"
            elif raw and raw.is_base64:
                inside = f" of {raw}"
            # TensorFlow writes no padding, which Python demands.
            advice = 'base64.urlsafe_b64decode(value + b"==") decodes it'
            return f"base64{inside}; {size}; {advice}", bytes
        if raw and not raw.is_base64 and (longest >= _MIN_TEXT_LIKE_PIXELS or not is_text):
            if raw.is_certain:
                return f"{raw}; {size}", raw.candidates[0]
            return f"{raw}; {size}; if so, {raw.candidates[0]!r} reads it", bytes
        if contents & _FILE_CONTENTS:
            parts = [f"{n:,} {name}" for name, n in self._contents.most_common() if name != "empty"]
            return f"a mix ({', '.join(parts)}), {size}", bytes
        if is_text:
            return f"UTF-8 text, {self._listed(is_text)}", str
        if self._values.has_repeats and len(self._values.counts or ()) <= MAX_LISTED:
            size += f", {self._listed(is_text)}"
        return f"binary, {size}{self._advice}", bytes

    def _listed(self, is_text: bool) -> str:
        """The values with their counts, or a few of them in words that say that there are more."""
        if counts := self.counts(is_text):
            decoded = ValueCounts()
            decoded.add(dict(counts))
            return decoded.text(_shortened)
        return (
            f"{format_range(*self._lengths or (0, 0))} bytes, such as {', '.join(self._texts)}, ..."
        )

    def _classify(self, value: bytes) -> str:
        if not value:
            return "empty"
        if header := image_header(value):
            self._headers.add(header)
            return "image"
        if audio := audio_header(value):
            if audio.seconds is not None:
                self._seconds = widen(self._seconds, np.array([audio.seconds]))
                audio = audio._replace(seconds=0)  # Or the set would grow with every value.
            self._audio.add(audio)
            return "audio"
        if is_tensor(value):
            message, dtype, shape = tensor_header(value)
            self._tensors.add((tensor_type_name(message), dtype, shape))
            return "tensor"
        utf32 = utf32_text(value)
        text = utf32 or utf8_text(value)
        if text is None:
            return "binary"
        if len(self._texts) < _MAX_SHOWN_TEXTS and _shortened(text) not in self._texts:
            self._texts.append(_shortened(text))
        if not is_base64(value):
            return "utf-32" if utf32 else "utf-8"
        if not self._contents["base64"]:
            self._base64_image = image_header(from_base64(value))
        return "base64"


class _RawPixels:
    """The `Raw` specs that fit all the values of one key so far, the best first.

    The image search proposes them from a few records, and `check` then tests them on every value.
    """

    def __init__(self, key: str, search: PixelSearch, rows: Array) -> None:
        rows = np.unique(rows)
        step = max(math.ceil(len(rows) / _SEARCHED_RECORDS), 1)
        results = [search.raw_pixels(row, key) for row in rows[::step].tolist()]
        found = [images for images in results if images]
        self.is_base64 = any(images.is_base64 for images in found)
        self._is_guess = all(images.is_guess for images in found)
        self._is_type_guess = any(images.is_type_guess for images in found)
        self.is_certain = not (self._is_guess or self._is_type_guess)

        votes = Counter(
            specs.Raw(np.asarray(images.frames[0]).dtype, images.shape) for images in found
        )
        self.candidates = [spec for spec, _ in votes.most_common()]
        # Where sizes differ and no keys give them, the pixels can still be read as a flat array.
        if len(found) == len(results) and len({spec.dtype for spec in votes}) == 1:
            self.candidates.append(specs.Raw(self.candidates[0].dtype))

    def check(self, lengths: Array, rows: Array, table: Table) -> None:
        """Keep the specs that fit values of these `lengths`, in these `rows` of `table`."""
        self.candidates = [
            spec for spec in self.candidates if self._fits(spec, lengths, rows, table)
        ]

    def _fits(self, spec: specs.Raw, lengths: Array, rows: Array, table: Table) -> bool:
        if spec.shape == (-1,):
            return not (lengths % spec.dtype.itemsize).any()
        has_keys = any(isinstance(size, str) for size in spec.shape)
        if not has_keys and not self._is_guess and not _is_stored_shape(spec.shape, rows, table):
            return False
        # Floats, so that absurd sizes cannot overflow into a match.
        expected = np.full(len(rows), float(spec.dtype.itemsize))
        for size in spec.shape:
            expected *= table.sizes(size)[rows].clip(0) if isinstance(size, str) else size
        return bool((expected == lengths).all())

    def __str__(self) -> str:
        spec = self.candidates[0]
        dtype = f"{spec.dtype} (the type is a guess)" if self._is_type_guess else spec.dtype
        shape = " x ".join(map(str, spec.shape))
        if spec.shape == (-1,):
            shape = "of several shapes"
        elif self._is_guess:
            shape += " (the shape is a guess)"
        return f"raw pixels, {dtype}, {shape}"


def _shortened(value: str | bytes) -> str:
    return shortened(value, _MAX_SHOWN_CHARACTERS if isinstance(value, str) else _MAX_SHOWN_BYTES)


def _is_stored_shape(shape: tuple[int | str, ...], rows: Array, table: Table) -> bool:
    """Whether one key holds `shape`, with or without its channels, in all of `rows`."""
    for column in table.context.values():
        counts = column.counts[rows]
        if column.values.keys() == {INT} and len(counts) and (counts == counts[0]).all():
            starts = offsets_of(column.counts)[rows]
            if counts[0] in (len(shape), max(len(shape) - 1, 2)):
                stored = column.values[INT][starts[:, None] + np.arange(counts[0])]
                if (stored == shape[: counts[0]]).all():
                    return True
    return not len(rows)


def _images_in_words(headers: Collection[ImageHeader]) -> str:
    parts = [" or ".join(sorted({header.format for header in headers}))]
    if all(header.size for header in headers):
        widths = [header.width for header in headers]
        heights = [header.height for header in headers]
        width, height = (format_range(min(sizes), max(sizes)) for sizes in (widths, heights))
        parts.append(f"{width} x {height} pixels")
        channels = sorted({header.channels for header in headers})
        noun = "channel" if channels == [1] else "channels"
        parts.append(f"{' or '.join(map(str, channels))} {noun}")
    if any(header.bits == 16 for header in headers):
        parts.append("16-bit")
    return ", ".join(parts)


def _audio_in_words(headers: Collection[AudioHeader], seconds: tuple[float, float] | None) -> str:
    """Only what every header states is given."""
    parts = [" or ".join(sorted({header.format for header in headers})) + " audio"]
    if all(header.rate for header in headers):
        rates = [header.rate or 0 for header in headers]
        parts.append(f"{format_range(min(rates), max(rates))} Hz")
    if all(header.channels for header in headers):
        channels = [header.channels or 0 for header in headers]
        noun = "channel" if max(channels) == 1 else "channels"
        parts.append(f"{format_range(min(channels), max(channels))} {noun}")
    if seconds and all(header.seconds is not None for header in headers):
        parts.append(" to ".join(dict.fromkeys(f"{round(end, 3):g}" for end in seconds)) + " s")
    return ", ".join(parts)


def _image_spec(headers: Collection[ImageHeader]) -> specs.Image:
    """RGB, unless that would lose something: class ids, transparency, or bits of deep pixels.

    It writes the format that it read, if there is only one.
    """
    formats = {header.format for header in headers}
    is_grey = all(header.channels == 1 for header in headers) and formats <= {"PNG", "JPEG"}
    has_alpha = {header.mode for header in headers} in ({"LA"}, {"RGBA"})
    is_deep = any(header.bits in (16, 32) for header in headers)
    format: Any = " or ".join(formats).lower()
    return specs.Image(
        None if is_grey or has_alpha or is_deep else "RGB",
        format=format if format in get_args(specs.ImageFormat) else "png",
    )


def _tensor_summary(tensors: set[_TensorForm]) -> tuple[str, specs.Tensor]:
    names, dtypes, shapes = map(set, zip(*tensors, strict=True))
    shape = str(list(*shapes)) if len(shapes) == 1 else "of several shapes"
    spec = specs.Tensor(dtypes.pop() if len(names) == 1 else None)
    return f"TensorProto, {' or '.join(sorted(names))} {shape}", spec
