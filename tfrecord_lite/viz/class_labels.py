"""The name and colour of a box's or an image's class, as every output shows it."""

from __future__ import annotations

import colorsys
import zlib
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from tfrecord_lite.detection.classes import (
    MAX_GUESSED_CLASSES,
    NO_CLASS,
    ClassKey,
    class_id,
    class_key,
)
from tfrecord_lite.detection.label_maps import LabelMap

Colour: TypeAlias = tuple[int, int, int]

# For classes 0 to 14. Dark text is readable on each, and none is the red that marks errors.
_PALETTE = (
    *("c8d0dc", "ffd60a", "2ee6a6", "ff7ac8", "4cc3ff", "ff9440", "b592ff", "a8e82e"),
    *("ff8f87", "19e3ea", "e7c496", "e86bff", "46c455", "8aa0ff", "fff3a8"),
)
# The golden angle as a fraction of a circle, which gives consecutive ids distant hues.
_HUE_STEP = 0.381966
_MAX_NAME_LENGTH, _MAX_SHORT_NAME_LENGTH = 200, 40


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


def box_class(text: str, label: int | None, label_map: LabelMap | None) -> tuple[Category, str]:
    """A box's class, and the text for its label, which says if the label map disagrees."""
    if label_map is None:
        category = _category(text, label)
        return category, category.name
    if (mapped_id := class_id(text, label, label_map)) is not None:
        category = _category(label_map[mapped_id], mapped_id)
    else:  # The label map's colour for this id belongs to another class.
        category = _category(text, None if text else label)
    is_in_map = mapped_id is not None and label in (None, mapped_id)
    if is_in_map or (label is None and not text):
        return category, category.name
    if label is not None and label in label_map:
        return category, f"{_shorten(text)}, but id {label} is {_shorten(label_map[label])}"
    if mapped_id is not None:
        return category, f"{_shorten(text)}, but id {label} is not in the map"
    return category, f"{_shorten(category.name)} (not in the map)"


@lru_cache(maxsize=4096)
def _category(text: str, label: int | None) -> Category:
    return Category(display_name(class_key(text, label)), colour_of(label, text))


def image_class(text: str, label: int | None, label_map: LabelMap | None) -> Category:
    """Like `box_class`, but an id without a name is shown as a plain number, such as a digit."""
    category, _ = box_class(text, label, label_map)
    is_named = text or label in (label_map or ())
    return category if is_named else category._replace(name=str(label))


def joined_classes(classes: list[Category]) -> Category | None:
    """One caption for all the classes of an image."""
    if len(classes) < 2:
        return next(iter(classes), None)
    names = [category.name for category in classes[:MAX_GUESSED_CLASSES]]
    if len(classes) > len(names):
        names.append("…")
    return _category(", ".join(names)[:_MAX_NAME_LENGTH], None)


def _shorten(name: str) -> str:
    return name if len(name) <= _MAX_SHORT_NAME_LENGTH else name[: _MAX_SHORT_NAME_LENGTH - 1] + "…"
