"""What the bytes under one key hold, judged over all the values seen.

What is known about one key, and the spec that follows from it.
"""

from __future__ import annotations

import base64
import re
from collections import Counter
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite.features import contents, specs
from tfrecord_lite.features.profile import KeyProfile
from tfrecord_lite.features.table import Column, FeatureKey, Table
from tfrecord_lite.features.tensors import tensor_header
from tfrecord_lite.features.values import BYTES, FLOAT, INT, NO_KIND

SIZE_NAMES = [
    re.compile(rf"(^|[^a-z])(n|num)?({names})$|({long_names})$", re.IGNORECASE)
    for names, long_names in (
        ("h|rows?", "height"),
        ("w|cols?|columns", "width"),
        ("c|ch|bands", "channels?|depth"),
    )
]
_BASE64 = re.compile(rb"[A-Za-z0-9+/_-]{24,}={0,2}")
_HEX = re.compile(rb"[0-9a-fA-F-]*")
_MOST_EXAMPLES = 3


class _Layout(NamedTuple):
    """The size keys whose product, times `factor`, is the length of the value."""

    keys: tuple[str, ...]
    factor: int


class BytesProfile:
    def __init__(self) -> None:
        self._sorts: Counter[str] = Counter()
        self._lengths: list[int] = []
        self._details: set[Any] = set()
        self._texts: list[str] = []
        self._sample = b""
        self._layouts: set[_Layout] | None = None

    def add(self, values: list[bytes], counts: Array, table: Table) -> None:
        """`counts` says how many of `values` each record of `table` holds."""
        if not values:
            return
        for value, times in Counter(values).items():
            self._sorts[self._sort_of(value)] += times
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        self._lengths = _extremes([*self._lengths, int(lengths.min()), int(lengths.max())])
        self._sample = self._sample or max(values, key=len)[: 1 << 16]
        if self._layouts != set():
            if self._sorts.keys() == {"base64"}:
                lengths = np.array([len(value.rstrip(b"=")) * 3 // 4 for value in values])
            layouts = _layouts_of(lengths, counts, table)
            self._layouts = layouts if self._layouts is None else self._layouts & layouts

    def summary(self, is_text: bool) -> tuple[str, Any]:
        """What the values hold, in words, and the element that reads them all."""
        sorts = self._sorts.keys() - {"empty"}
        has_empty = "empty" in self._sorts
        size = f"{format_range(*self._lengths)} bytes" if self._lengths else ""
        if not sorts:
            return "empty bytes" if has_empty else "", bytes
        words, element = self._of_sorts(sorts, size, is_text)
        if has_empty:
            words += f"; {self._sorts['empty']:,} empty"
            element = element if element is str or isinstance(element, specs.Text) else bytes
        return words, element

    def _of_sorts(self, sorts: set[str], size: str, is_text: bool) -> tuple[str, Any]:
        examples = ", ".join(repr(t[:40] + "..." * (len(t) > 40)) for t in self._texts)
        if sorts == {"picture"}:
            return self._pictures(size)
        if sorts == {"tensor"}:
            dtypes, shapes = (sorted(set(part)) for part in zip(*self._details, strict=True))
            shape = str(list(shapes[0])) if len(shapes) == 1 else "of several shapes"
            element = specs.Tensor(dtypes[0] if len(dtypes) == 1 else None)
            return (
                f"TensorProto, {' or '.join(dtypes).replace('object', 'string')} {shape}",
                element,
            )
        if sorts == {"base64"}:
            return self._base64(size), bytes
        if sorts == {"utf-32"}:
            return f"NumPy UTF-32 text, from tobytes(): {examples}", specs.Text("utf-32-le")
        # Bright grey pixels can pass for text, but text does not follow the size keys.
        if self._layouts and (self._lengths[-1] >= 256 or "binary" in sorts):
            raw = _raw_spec(min(self._layouts, key=_plainness), self._sample)
            guess = "" if raw.dtype == np.uint8 else " (the type is a guess)"
            shape = " x ".join(map(str, raw.shape))
            return f"raw pixels, {raw.dtype}{guess}, {shape}; {size}", raw
        if is_text:
            return f"UTF-8 text: {examples}", str
        if len(sorts & {"picture", "tensor"}) and len(sorts) > 1:
            mix = ", ".join(
                f"{n:,} {sort}" for sort, n in self._sorts.most_common() if sort in sorts
            )
            return f"a mix ({mix}), {size}", bytes
        return f"binary, {size}; if it is an array, Raw(dtype, shape) reads it", bytes

    def _pictures(self, size: str) -> tuple[str, Any]:
        formats, widths, heights, channels = map(set, zip(*self._details, strict=True))
        words = " or ".join(sorted(formats))
        if 0 not in widths:
            words += (
                f", {format_range(*_extremes(widths))} x {format_range(*_extremes(heights))} pixels"
            )
        if 0 not in channels:
            words += f", {' or '.join(map(str, sorted(channels)))} channel{'s' * (channels != {1})}"
        # Masks and pictures with transparency would lose their meaning as RGB.
        keeps_mode = len(channels) == 1 and (
            channels == {1} or (formats == {"PNG"} and channels != {3})
        )
        return f"{words}, {size}", specs.Image(None if keeps_mode else "RGB")

    def _base64(self, size: str) -> str:
        text = self._sample.rstrip(b"=")
        decoded = base64.urlsafe_b64decode(text[: len(text) // 4 * 4])
        inside = ""
        if header := contents.image_header(decoded):
            inside = f" of a {header.format} picture"
        elif self._layouts:
            raw = _raw_spec(min(self._layouts, key=_plainness), decoded)
            inside = f" of raw pixels, {raw.dtype}, {' x '.join(map(str, raw.shape))}"
        return f"base64{inside}; {size}; base64.urlsafe_b64decode undoes it"

    def _sort_of(self, value: bytes) -> str:
        if not value:
            return "empty"
        if header := contents.image_header(value):
            self._details.add(header)
            return "picture"
        if contents.is_tensor(value):
            _, dtype, shape = tensor_header(value)
            self._details.add((dtype.name, shape))
            return "tensor"
        wide = contents.utf32_text(value)
        text = wide or contents.utf8_text(value)
        if text is None:
            return "binary"
        if len(self._texts) < _MOST_EXAMPLES and text[:41] not in self._texts:
            self._texts.append(text[:41])
        return "utf-32" if wide else "base64" if is_base64(value) else "utf-8"


def format_range(low: Any, high: Any) -> str:
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _extremes(values: Any) -> list[int]:
    return [min(values), max(values)]


def is_base64(value: bytes) -> bool:
    if not _BASE64.fullmatch(value) or _HEX.fullmatch(value[:256]):
        return False
    # Short names and paths use the same alphabet, but have no padding.
    return len(value) >= 256 or (len(value) % 4 == 0 and value.endswith(b"="))


def _layouts_of(lengths: Array, counts: Array, table: Table) -> set[_Layout]:
    sizes = {
        key: np.repeat(column.values[INT], counts).astype(float)
        for key, column in table.context.items()
        if column.values.keys() == {INT}
        and any(name.search(key) for name in SIZE_NAMES)
        and (column.counts == 1).all()
    }
    heights, widths, depths = (
        [key for key in sorted(sizes) if name.search(key)][:8] for name in SIZE_NAMES
    )
    layouts = set()
    for keys in [*product(heights, widths), *product(heights, widths, depths)]:
        elements = np.prod([sizes[key] for key in keys], axis=0)
        factors = (1, 2, 4, 8) if len(keys) == 3 else (1, 2, 3, 4, 6, 8, 12, 16, 24)
        if all((sizes[key] > 0).all() for key in keys):
            layouts |= {_Layout(keys, f) for f in factors if (elements * f == lengths).all()}
    return layouts


def _plainness(layout: _Layout) -> Any:
    return -len(layout.keys), layout.factor, layout.keys


def _raw_spec(layout: _Layout, sample: bytes) -> specs.Raw:
    """Split the bytes of one pixel into a type and channels."""
    itemsize = 1 if layout.factor % 2 else 2
    dtype = f"uint{8 * itemsize}"
    if layout.factor == 4 and len(layout.keys) == 2:
        itemsize, dtype = 1, "uint8"
    elif layout.factor % 4 == 0:
        itemsize = 8 if layout.factor % 8 == 0 and layout.factor != 16 else 4
        dtype = f"int{8 * itemsize}"
    for width in (8, 4):
        if layout.factor % width == 0 and are_plausible_floats(sample, width):
            itemsize, dtype = width, f"float{8 * width}"
            break
    channels = layout.factor // itemsize
    return specs.Raw(dtype, layout.keys + (channels,) * (channels > 1))


def are_plausible_floats(sample: bytes, width: int) -> bool:
    sizes = np.abs(np.frombuffer(sample, f"<f{width}", len(sample) // width))
    with np.errstate(invalid="ignore"):
        return bool(sizes.any() and ((sizes == 0) | ((sizes > 1e-12) & (sizes < 1e12))).all())


# One value an object: a sample with a single object a picture says nothing of the rest.
_PER_OBJECT = ("image/object/", "image/detection/", "objects/")


class KeySummary:
    """The spec for one key, and a summary of its values in words."""

    def __init__(self, name: FeatureKey) -> None:
        self.profile = KeyProfile()
        self._name = name
        self._bytes = BytesProfile()

    def add(self, column: Column, table: Table) -> None:
        self.profile.add(column)
        if column.values.keys() == {BYTES}:
            counts = column.counts
            if column.step_counts is not None:
                counts = np.diff(offsets_of(counts)[offsets_of(column.step_counts)])
            self._bytes.add(column.values[BYTES].tolist(), counts, table)

    def text(self) -> str:
        profile = self.profile
        if len(profile.nonempty) > 1:
            return "no spec reads two kinds: read this key without a schema"
        parts = []
        if profile.range:
            ends = [f"{end:.6g}" if isinstance(end, float) else str(end) for end in profile.range]
            parts.append(" to ".join(dict.fromkeys(ends)))
        if BYTES in profile.nonempty:
            parts.append(self._bytes.summary(profile.is_text)[0])
        if profile.not_finite:
            parts.append(f"{profile.not_finite:,} NaN or infinite")
        if profile.features[NO_KIND] and profile.kinds:
            parts.append(f"{profile.features[NO_KIND]:,} without a kind")
        return "; ".join(parts)

    def spec(self, records: int) -> Any:
        """The narrowest spec that reads the key in all `records`, or None if it has two kinds."""
        profile = self.profile
        if len(profile.nonempty) > 1:
            return None
        kind = min(profile.nonempty or profile.kinds or {BYTES})
        element: Any = {INT: int, FLOAT: float}.get(kind) or self._bytes.summary(profile.is_text)[1]
        shortest, longest = profile.lengths or (0, 0)
        if profile.records < records and not self._name.is_steps:
            shortest = 0
        spec: Any
        if self._name.key.startswith(_PER_OBJECT) or longest == 0 or (shortest < longest > 1):
            spec = specs.VarLen(element)
        elif longest == 1:
            spec = element if shortest else element | None
        else:
            spec = specs.FixedLen(element, (longest,))
        return specs.Steps(spec) if self._name.is_steps else spec
