"""Text in any script, as a mask to paint through."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

from tfrecord_lite.features.images import pillow

# Pillow's own font has ASCII only. These are looked for where the system keeps its fonts.
_SYSTEM_FONTS = (
    *("DejaVuSans.ttf", "NotoSans-Regular.ttf", "arial.ttf", "Arial Unicode.ttf"),
    *("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc", "DroidSansFallbackFull.ttf"),
    *("msyh.ttc", "malgun.ttf", "Nirmala.ttf", "LeelawUI.ttf", "FreeSerif.ttf"),
    *("NotoSansDevanagari-Regular.ttf", "NotoSansBengali-Regular.ttf", "NotoSansThai-Regular.ttf"),
)
_NO_CHARACTER = "\uffff"
_MOST_CHARACTERS = 120
# FreeType does not let two threads use one font.
_FONT_LOCK = threading.Lock()


def line_height(size: int) -> int:
    return round(size * 1.35)


@lru_cache(maxsize=1024)
def lettered(text: str, size: int, room: int) -> Any:
    """One line as an "L" image, cut short to `room` pixels. It is shared: never change it."""
    module = pillow()
    from PIL import ImageDraw

    with _FONT_LOCK:
        name, text = _font_and_spelling(text[:_MOST_CHARACTERS])
        font = _font(name, size)
        if name is None:  # Its space is so narrow that small words run together.
            text = text.replace(" ", "  ")
        shown = text
        while len(text) > 1 and font.getlength(shown) > room:
            text = text[:-1]
            shown = text.rstrip() + "…"
        mask = module.new("L", (int(font.getlength(shown)) + 1, line_height(size)))
        ImageDraw.Draw(mask).text((0, round(size * 1.02)), shown, 255, font, anchor="ls")
    return mask


def _font_and_spelling(text: str) -> tuple[str | None, str]:
    """Characters that no font has are spelt as escapes, since empty boxes would all look alike."""
    best: tuple[str | None, set[str]] = None, set(text)
    for name in _font_names():
        missing = {character for character in text if not _has(name, character)}
        if len(missing) < len(best[1]):
            best = name, missing
        if not any(character.isprintable() for character in missing):
            break
    name, missing = best
    return name, "".join(c.encode("unicode_escape").decode() if c in missing else c for c in text)


def _font_names() -> Iterator[str | None]:
    yield None
    yield from (name for name in _SYSTEM_FONTS if _path_of(name))


@cache
def _path_of(name: str) -> Any:
    from PIL import ImageFont

    try:
        return ImageFont.truetype(name).path
    except OSError:
        return None


@lru_cache(maxsize=64)
def _font(name: str | None, size: int, *, is_plain: bool = False) -> Any:
    """A plain font draws each character alone, and puts no circle under a lone accent."""
    from PIL import ImageFont

    if name is None:
        return ImageFont.load_default(size)
    engine = ImageFont.Layout.BASIC if is_plain else None
    return ImageFont.truetype(_path_of(name), size, layout_engine=engine)


@lru_cache(maxsize=8192)
def _has(name: str | None, character: str) -> bool:
    if character.isascii() or not character.isprintable():
        return character.isprintable()
    font = _font(name, 16, is_plain=True)
    return bytes(font.getmask(character)) != bytes(font.getmask(_NO_CHARACTER))
