"""A colour for each class: the same in every picture, process and output."""

from __future__ import annotations

import colorsys
import zlib

Colour = tuple[int, int, int]

INK: Colour = (17, 20, 26)
WHITE: Colour = (255, 255, 255)
PAPER: Colour = (24, 27, 34)
BLANK: Colour = (52, 57, 68)
MUTED: Colour = (158, 166, 180)
ALARM: Colour = (214, 31, 48)

# Classes 1 to 14, and 0. All are light enough to carry dark text, and none is the alarm's red.
_FIRST = (
    *("c8d0dc", "ffd60a", "2ee6a6", "ff7ac8", "4cc3ff", "ff9440", "b592ff", "a8e82e"),
    *("ff8f87", "19e3ea", "e7c496", "e86bff", "46c455", "8aa0ff", "fff3a8"),
)
_GOLDEN_TURN = 0.381966


def colour_of(label: int | None, name: str = "") -> Colour:
    """By the class's number where it has one, which keeps neighbours apart, else by its name."""
    if label is None:
        label = zlib.crc32(name.encode(errors="backslashreplace"))
    if 0 <= label < len(_FIRST):
        red, green, blue = bytes.fromhex(_FIRST[label])
        return red, green, blue
    hue = label % 2**32 * _GOLDEN_TURN % 1
    # Blue, violet and red look darker than the other hues.
    lightness = (0.5 if 0.08 < hue < 0.55 else 0.72) + 0.06 * (label % 3)
    shades = colorsys.hls_to_rgb(hue, lightness, 0.9)
    red, green, blue = (round(255 * shade) for shade in shades)
    return red, green, blue


def as_css(colour: Colour) -> str:
    return "#" + bytes(colour).hex()
