"""Rendering text, and laying out captioned images in rows with a legend."""

from __future__ import annotations

import math
import threading
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from tfrecord_lite.features.images.pixels import pillow
from tfrecord_lite.viz.class_labels import Colour
from tfrecord_lite.viz.pixels import PillowImage

WHITE: Colour = (255, 255, 255)
DARK_TEXT: Colour = (17, 20, 26)
GREY_TEXT: Colour = (158, 166, 180)
BACKGROUND: Colour = (24, 27, 34)
NO_IMAGE_COLOUR: Colour = (52, 57, 68)
ERROR_COLOUR: Colour = (214, 31, 48)

# The first words of the Unicode names of the characters that Noto's CJK font has.
_CJK_SCRIPTS = {"Cjk", "Hiragana", "Katakana", "Hangul", "Ideographic", "Fullwidth"}
# No font has this code point, so it shows how a font draws a missing character.
_NONCHARACTER = "\uffff"
_MAX_TEXT_LENGTH = 120
# FreeType does not let two threads use one font.
_FONT_LOCK = threading.Lock()

_GAP, _CAPTION_FONT_SIZE, _CAPTION_HEIGHT = 8, 12, 22
_SWATCH_SIDE, _SWATCH_WIDTH = 10, 15
_MAX_LEGEND_ENTRY_WIDTH = 220
_SHEET_ASPECT_RATIO = 1.4


class Caption(NamedTuple):
    """Text, after a colour swatch if it has a colour."""

    text: str
    colour: Colour | None = None


class Tile(NamedTuple):
    """An image with a caption below it, and a `number` at the right end of the caption."""

    image: PillowImage
    caption: Caption
    number: str = ""


def line_height(font_size: int) -> int:
    return round(font_size * 1.35)


@lru_cache(maxsize=1024)
def render_text(text: str, font_size: int, max_width: int) -> PillowImage:
    """One line of text as a mask, shortened to `max_width`. It is cached, so never modify it."""
    module = pillow()
    from PIL import ImageDraw

    with _FONT_LOCK:
        font_path, text = _choose_font(text[:_MAX_TEXT_LENGTH])
        font = _load_font(font_path, font_size)
        if font_path is None:  # Pillow's font has a space so narrow that small words run together.
            text = text.replace(" ", "  ")
        shown = text
        while len(text) > 1 and font.getlength(shown) > max_width:
            text = text[:-1]
            shown = text.rstrip() + "…"
        mask: PillowImage = module.new(
            "L", (int(font.getlength(shown)) + 1, line_height(font_size))
        )
        ImageDraw.Draw(mask).text((0, round(font_size * 1.02)), shown, 255, font, anchor="ls")
    return mask


def arrange_tiles(tiles: Sequence[Tile], columns: int | None = None) -> PillowImage:
    """The tiles in rows. Without `columns`, the result is a little wider than it is tall."""
    width = max(tile.image.width for tile in tiles)
    columns = min(columns or _best_columns(tiles, width), len(tiles))
    rows = [tiles[start : start + columns] for start in range(0, len(tiles), columns)]
    heights = [max(tile.image.height for tile in row) for row in rows]
    total_height = sum(heights) + len(rows) * (_CAPTION_HEIGHT + _GAP) + _GAP
    canvas = new_canvas((columns * (width + _GAP) + _GAP, total_height), BACKGROUND)
    top = _GAP
    for row, height in zip(rows, heights, strict=True):
        for column, tile in enumerate(row):
            _paste_tile(canvas, tile, _GAP + column * (width + _GAP), top + height, width)
        top += height + _CAPTION_HEIGHT + _GAP
    return canvas


def add_legend(sheet: PillowImage, entries: Iterable[Caption]) -> PillowImage:
    """A copy of `sheet` with the entries below it, wrapped into lines."""
    positioned, left, top = [], _GAP, sheet.height
    for entry in entries:
        max_width = sheet.width - 2 * _GAP
        if entry.colour:
            max_width = min(max_width, _MAX_LEGEND_ENTRY_WIDTH)
        width = render_text(entry.text, _CAPTION_FONT_SIZE, max_width).width
        width += _SWATCH_WIDTH if entry.colour else 0
        if left > _GAP and left + width > sheet.width - _GAP:
            left, top = _GAP, top + _CAPTION_HEIGHT
        positioned.append((entry, left, top, max_width))
        left += width + 2 * _GAP
    canvas = new_canvas((sheet.width, top + _CAPTION_HEIGHT + _GAP // 2), BACKGROUND)
    canvas.paste(sheet)
    for entry, left, top, max_width in positioned:
        _paste_caption(canvas, entry, left, top, max_width, WHITE if entry.colour else GREY_TEXT)
    return canvas


def new_canvas(size: tuple[int, int], colour: Colour) -> PillowImage:
    canvas: PillowImage = pillow().new("RGB", size, colour)
    return canvas


def _best_columns(tiles: Sequence[Tile], width: int) -> int:
    """A number of columns near the ideal that leaves few empty cells in the last row."""
    height = sum(tile.image.height + _CAPTION_HEIGHT for tile in tiles) / len(tiles)
    ideal = math.ceil(math.sqrt(_SHEET_ASPECT_RATIO * len(tiles) * height / width))
    return min(range(ideal, ideal + 3), key=lambda columns: columns + -len(tiles) % columns / 2)


def _paste_tile(canvas: PillowImage, tile: Tile, left: int, bottom: int, cell_width: int) -> None:
    image = tile.image
    canvas.paste(image, (left + (cell_width - image.width) // 2, bottom - image.height))
    # The caption is as wide as the image, unless that is very narrow.
    width = max(image.width, cell_width // 2)
    left, top = left + (cell_width - width) // 2, bottom + 4
    number = render_text(tile.number, _CAPTION_FONT_SIZE, width)
    canvas.paste(GREY_TEXT, (left + width - number.width, top), number)
    _paste_caption(canvas, tile.caption, left, top, width - number.width - 4, WHITE)


def _paste_caption(
    canvas: PillowImage, caption: Caption, left: int, top: int, max_width: int, text_colour: Colour
) -> None:
    if caption.colour:
        canvas.paste(caption.colour, (left, top + 3, left + _SWATCH_SIDE, top + 3 + _SWATCH_SIDE))
        left, max_width = left + _SWATCH_WIDTH, max_width - _SWATCH_WIDTH
    canvas.paste(text_colour, (left, top), render_text(caption.text, _CAPTION_FONT_SIZE, max_width))


def _choose_font(text: str) -> tuple[str | None, str]:
    """The path of the font that has the most of `text`, or None for Pillow's own, and the text.

    Characters that the font lacks become escapes, since empty boxes would all look alike.
    """
    path, missing = None, {c for c in text if not _has_glyph(None, c)}
    for candidate in _system_fonts(text):
        if not any(character.isprintable() for character in missing):
            break
        missing_here = {c for c in text if not _has_glyph(candidate, c)}
        if len(missing_here) < len(missing):
            path, missing = candidate, missing_here
    return path, "".join(c.encode("unicode_escape").decode() if c in missing else c for c in text)


def _system_fonts(text: str) -> Iterator[str]:
    """The installed fonts that may have `text`. Pillow's own font has little more than ASCII."""
    if text.isascii():
        return
    scripts = {unicodedata.name(c, "Latin").split()[0].title() for c in text if not c.isascii()}
    names = ["DejaVuSans.ttf", "NotoSans-Regular.ttf", "arial.ttf", "Arial Unicode.ttf"]
    if scripts & _CJK_SCRIPTS:
        names += ["NotoSansCJK-Regular.ttc", "msyh.ttc"]
    else:
        names += [f"NotoSans{script}-Regular.ttf" for script in sorted(scripts)]
    yield from filter(None, map(_find_font, names))


@cache
def _find_font(file_name: str) -> str | None:
    from PIL import ImageFont

    try:
        return str(ImageFont.truetype(file_name).path)
    except OSError:
        return None


@lru_cache(maxsize=64)
def _load_font(path: str | None, size: int, *, basic_layout: bool = False) -> Any:
    from PIL import ImageFont

    if path is None:
        return ImageFont.load_default(size)
    engine = ImageFont.Layout.BASIC if basic_layout else None
    return ImageFont.truetype(path, size, layout_engine=engine)


@lru_cache(maxsize=8192)
def _has_glyph(font_path: str | None, character: str) -> bool:
    if character.isascii() or not character.isprintable():
        return character.isprintable()
    # The full layout engine would add a dotted circle to a lone accent, even a missing one.
    font = _load_font(font_path, 16, basic_layout=True)
    return bytes(font.getmask(character)) != bytes(font.getmask(_NONCHARACTER))
