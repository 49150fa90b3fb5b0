"""The name and colour of a box's or a record's class, and a record's title."""

from __future__ import annotations

import colorsys
import re
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.metrics.objects import NO_CLASS, ClassKey
from tfrecord_lite.detection.parse import text_of
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.tensors import decode_tensor, is_tensor
from tfrecord_lite.features.text import utf8_text, utf32_text
from tfrecord_lite.features.values import FeatureList

Colour: TypeAlias = tuple[int, int, int]

# For classes 0 to 14. Dark text is readable on each, and none is the red that marks errors.
_PALETTE = (
    *("c8d0dc", "ffd60a", "2ee6a6", "ff7ac8", "4cc3ff", "ff9440", "b592ff", "a8e82e"),
    *("ff8f87", "19e3ea", "e7c496", "e86bff", "46c455", "8aa0ff", "fff3a8"),
)
# The golden angle as a fraction of a circle, which gives consecutive ids distant hues.
_HUE_STEP = 0.381966


def _key_patterns(*endings: str) -> list[re.Pattern[str]]:
    """Patterns that match from the start of a word to the end of a key."""
    return [re.compile(rf"(^|[^a-z])({ending})$", re.IGNORECASE) for ending in endings]


# Earlier patterns take precedence.
_CLASS_KEYS = _key_patterns(
    "(class|label|category)[/_]?(text|name)",
    "^labels?|class[/_]label",
    "labels?([/_](id|raw))?|class(es)?([/_]?(id|idx|index))?|category(_id)?",
    "^targets?|^y|language_instruction|caption",
)
_TITLE_KEYS = _key_patterns(
    "file_?name", "(image|img)[/_]?(name|id)|^name", "^id|source_id", "path"
)
_MAX_CLASSES_PER_RECORD = 5
_MAX_NAME_LENGTH, _MAX_SHORT_NAME_LENGTH = 200, 40
_MAX_LABEL_BYTES, _MAX_LABEL_VALUES = 4096, 2**15


class Category(NamedTuple):
    """A class as it is displayed."""

    name: str
    colour: Colour


def colour_of(label: int | None, name: str = "") -> Colour:
    """A class's colour, from its id or else its name. It is the same in every output."""
    if label is None:
        label = zlib.crc32(name.encode(errors="backslashreplace"))
    if 0 <= label < len(_PALETTE):
        red, green, blue = bytes.fromhex(_PALETTE[label])
        return red, green, blue
    hue = label % 2**32 * _HUE_STEP % 1
    # Blue, violet and red look darker than the other hues.
    lightness = (0.5 if 0.08 < hue < 0.55 else 0.72) + 0.06 * (label % 3)
    red, green, blue = (round(255 * value) for value in colorsys.hls_to_rgb(hue, lightness, 0.9))
    return red, green, blue


def css_colour(colour: Colour) -> str:
    return "#" + bytes(colour).hex()


def display_name(key: ClassKey) -> str:
    """What is shown for a box's class text, or for its id if it has no text."""
    if isinstance(key, int):
        return f"id {key}"
    return "object" if key == NO_CLASS else key[:_MAX_NAME_LENGTH]


def box_class(label: int | None, text: str, label_map: LabelMap | None) -> tuple[Category, str]:
    """A box's class, and the text for its label, which says if the label map disagrees."""
    text = text[:_MAX_NAME_LENGTH]
    name = display_name(text or (NO_CLASS if label is None else label))
    category = Category(name, colour_of(label, text))
    if label_map is None or (label is None and not text):
        return category, name
    mapped_name = None if label is None else label_map.get(label)
    text_id = label if text in ("", mapped_name) else label_map.id_of(text)
    if text_id is not None and text_id in label_map:
        # Training takes the class from the text, not from the stored id.
        category = Category(label_map[text_id][:_MAX_NAME_LENGTH], colour_of(text_id))
        if label in (None, text_id):
            return category, category.name
    elif text:
        category = Category(text, colour_of(None, text))
    if text and mapped_name is not None:
        return category, f"{_shorten(text)}, but id {label} is {_shorten(mapped_name)}"
    if text_id in label_map:
        return category, f"{_shorten(text)}, but id {label} is not in the map"
    return category, f"{_shorten(category.name)} (not in the map)"


def record_classes(
    features: Mapping[str, Any], key: str | None, label_map: LabelMap | None
) -> list[Category]:
    """The classes of the whole image, from `key` or else from a key with a usual name."""
    for candidate in _matching_keys(features, _CLASS_KEYS) if key is None else [key]:
        values = _label_values(features.get(candidate))
        if len(values) > 2 and set(values) == {0, 1}:  # One-hot or multi-hot.
            values = [label for label, is_set in enumerate(values) if is_set]
        values = list(dict.fromkeys(values))
        # Many distinct values are a mask or a regression target, not classes.
        if values and (key is not None or len(values) <= _MAX_CLASSES_PER_RECORD):
            return [_category_of(value, label_map or {}) for value in values]
    return []


def joined_classes(classes: list[Category]) -> Category | None:
    """One caption for all the classes of an image."""
    if len(classes) < 2:
        return next(iter(classes), None)
    names = [category.name for category in classes[:_MAX_CLASSES_PER_RECORD]]
    if len(classes) > len(names):
        names.append("…")
    name = ", ".join(names)[:_MAX_NAME_LENGTH]
    return Category(name, colour_of(None, name))


def record_title(features: Mapping[str, Any]) -> str:
    """The record's file name or id, or "" if it has none."""
    for key in _matching_keys(features, _TITLE_KEYS):
        if len(values := _label_values(features[key])) == 1:
            return _format_value(values[0])
    return ""


def _category_of(value: Any, label_map: Mapping[int, str]) -> Category:
    name = (label_map.get(value) or _format_value(value))[:_MAX_NAME_LENGTH]
    return Category(name, colour_of(value if isinstance(value, int) else None, name))


def _shorten(name: str) -> str:
    return name if len(name) <= _MAX_SHORT_NAME_LENGTH else name[: _MAX_SHORT_NAME_LENGTH - 1] + "…"


def _matching_keys(features: Mapping[str, Any], patterns: list[re.Pattern[str]]) -> list[str]:
    keys = sorted(key for key in features if "object" not in key and "detection/" not in key)
    return [key for pattern in patterns for key in keys if pattern.search(key)]


def _label_values(feature: Any) -> list[Any]:
    """A feature's numbers or strings. Images and other long or binary values give none."""
    if isinstance(feature, FeatureList):
        return [value for step in feature for value in _label_values(step)]
    if isinstance(feature, np.ndarray):
        if feature.dtype == object:
            return _label_values(feature.ravel().tolist())
        values = feature.ravel().tolist() if feature.size <= _MAX_LABEL_VALUES else []
        return [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
    return [value for data in feature or () for value in _values_in_bytes(data)]


def _values_in_bytes(data: bytes) -> list[Any]:
    if not data or len(data) > _MAX_LABEL_BYTES:
        return []
    if is_tensor(data):
        try:
            return _label_values(decode_tensor(data, None, 8 * _MAX_LABEL_BYTES))
        except DecodeError:
            return []
    if (utf8_text(data) or "").strip() or (utf32_text(data) or "").strip():
        return [text_of(data)]
    # A NumPy integer, stored with tobytes().
    return [int.from_bytes(data, "little", signed=len(data) > 1)] if len(data) in (1, 4, 8) else []


def _format_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
