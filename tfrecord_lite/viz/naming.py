"""What to call a box's class, a record's class, and the record itself."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.parse import text_of
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import contents
from tfrecord_lite.features.tensors import decode_tensor
from tfrecord_lite.features.values import FeatureList
from tfrecord_lite.viz.colours import colour_of
from tfrecord_lite.viz.scenes import Category

# The likeliest first. Each must match the end of a key, from the start of a word.
_CLASS_KEYS, _TITLE_KEYS = (
    [re.compile(rf"(^|[^a-z])({ending})$", re.IGNORECASE) for ending in endings]
    for endings in (
        (
            "(class|label|category)[/_]?(text|name)",
            "^labels?|class[/_]label",
            "labels?([/_](id|raw))?|class(es)?([/_]?(id|idx|index))?|category(_id)?",
            "^targets?|^y|language_instruction|caption",
        ),
        ("file_?name", "(image|img)[/_]?(name|id)|^name", "^id|source_id", "path"),
    )
)
_MOST_VALUES, _MOST_CHARACTERS, _MOST_LABEL_BYTES = 5, 200, 4096


def box_class(label: int | None, text: str, label_map: LabelMap | None) -> tuple[Category, str]:
    """The class, and what to write beside the box: more than its name if the map disagrees."""
    text = text[:_MOST_CHARACTERS]
    category = Category(
        text or ("object" if label is None else f"id {label}"), colour_of(label, text)
    )
    if label_map is None or (label is None and not text):
        return category, category.name
    mapped = None if label is None else label_map.get(label)
    text_id = label if text in ("", mapped) else label_map.id_of(text)
    if text_id is not None and text_id in label_map:
        # Training goes by the text, so that is the class.
        category = Category(label_map[text_id][:_MOST_CHARACTERS], colour_of(text_id))
        if label in (None, text_id):
            return category, category.name
    elif text:
        category = Category(text, colour_of(None, text))
    if text and mapped is not None:
        return category, f"{_brief(text)}, but id {label} is {_brief(mapped)}"
    if text_id in label_map:
        return category, f"{_brief(text)}, but id {label} is not in the map"
    return category, f"{_brief(category.name)} (not in the map)"


def record_class(
    features: Mapping[str, Any], key: str | None, label_map: LabelMap | None
) -> Category | None:
    """The class of the whole picture, under `key` or else the likeliest key that holds one."""
    for name in _matching(features, _CLASS_KEYS) if key is None else [key]:
        values = _values(features.get(name))
        if len(values) > 2 and set(values) == {0, 1}:
            values = [place for place, is_hot in enumerate(values) if is_hot]
        values = list(dict.fromkeys(values))
        # Many values are a mask or a target to regress, not a class.
        if values and (key is not None or len(values) <= _MOST_VALUES):
            names = [
                (label_map or {}).get(value) or _spelt(value) for value in values[:_MOST_VALUES]
            ]
            text = ", ".join(names + ["…"] * (len(values) > len(names)))[:_MOST_CHARACTERS]
            is_id = len(values) == 1 and isinstance(values[0], int)
            return Category(text, colour_of(values[0] if is_id else None, text))
    return None


def record_title(features: Mapping[str, Any]) -> str:
    for name in _matching(features, _TITLE_KEYS):
        if len(values := _values(features[name])) == 1:
            return _spelt(values[0])
    return ""


def _brief(name: str) -> str:
    return name if len(name) <= 40 else name[:39] + "…"


def _matching(features: Mapping[str, Any], patterns: list[re.Pattern[str]]) -> list[str]:
    keys = sorted(key for key in features if "object" not in key and "detection/" not in key)
    return [key for pattern in patterns for key in keys if pattern.search(key)]


def _values(stored: Any) -> list[Any]:
    """A feature's numbers or texts. Pictures, and other long or binary values, give none."""
    if isinstance(stored, FeatureList):
        return [value for step in stored for value in _values(step)]
    if isinstance(stored, np.ndarray):
        if stored.dtype == object:
            return _values(stored.ravel().tolist())
        values = stored.ravel().tolist() if stored.size <= 2**15 else []
        return [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
    return [value for item in stored or () for value in _in_bytes(item)]


def _in_bytes(data: bytes) -> list[Any]:
    if not data or len(data) > _MOST_LABEL_BYTES:
        return []
    if contents.is_tensor(data):
        try:
            return _values(decode_tensor(data, None, 8 * _MOST_LABEL_BYTES))
        except DecodeError:
            return []
    if (contents.utf8_text(data) or "").strip() or (contents.utf32_text(data) or "").strip():
        return [text_of(data)]
    # A NumPy integer, stored with tobytes().
    return [int.from_bytes(data, "little", signed=len(data) > 1)] if len(data) in (1, 4, 8) else []


def _spelt(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
