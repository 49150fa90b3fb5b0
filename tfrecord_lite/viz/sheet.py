"""Many pictures as one: the contact sheet, and the montage of a record that holds several."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tfrecord_lite.features.images import pillow
from tfrecord_lite.viz.colours import MUTED, PAPER, WHITE, Colour
from tfrecord_lite.viz.lettering import lettered
from tfrecord_lite.viz.painting import paint
from tfrecord_lite.viz.pixels import fitted
from tfrecord_lite.viz.scenes import Category, Mark, Scene

MOST_TILES = 1000
TILE_SIDE = 384
_SMALL_PICTURE, _SMALL_TILE_SIDE = 64, 128
_GAP, _TEXT, _LINE, _SWATCH = 8, 12, 22, 10
_MOST_IN_LEGEND = 60
_LEGEND_ENTRY_WIDTH = 220


class Tile(NamedTuple):
    picture: Any
    caption: str
    colour: Colour | None = None
    aside: str = ""


class Sheet:
    """Keeps only a thumbnail of each scene that is added."""

    def __init__(self, min_score: float, side: int | None = None) -> None:
        self._min_score = min_score
        self._side = side
        self._tiles: list[Tile] = []
        self._categories: Counter[Category] = Counter()
        self._has_predictions = False

    def render(self, scene: Scene) -> tuple[Tile, list[Mark]]:
        marks = scene.marks_above(self._min_score)
        is_small = max(scene.canvas) <= _SMALL_PICTURE and not scene.marks
        side = self._side or (_SMALL_TILE_SIDE if is_small else TILE_SIDE)
        picture = paint(scene, marks, fitted(scene.canvas, side), is_thumbnail=True)
        caption, colour = scene.category or (scene.title, None)
        return Tile(picture, caption, colour, f"#{scene.index}"), marks

    def add(self, rendered: tuple[Tile, list[Mark]]) -> None:
        tile, marks = rendered
        self._tiles.append(tile)
        self._categories.update(mark.category for mark in marks)
        self._has_predictions |= any(mark.is_prediction for mark in marks)

    def picture(self, columns: int | None = None, note: str = "") -> Any:
        if not self._tiles:
            raise ValueError("there are no samples to draw")
        tiles = arrange(self._tiles, columns)
        common = sorted(dict(self._categories.most_common(_MOST_IN_LEGEND)))
        entries: list[tuple[str, Colour | None]] = [*common]
        if rest := len(self._categories) - len(common):
            entries.append((f"and {rest:,} more", None))
        entries += [("dashed: predicted", None)] * self._has_predictions
        entries += [(note, None)] * bool(note)
        return _with_legend(tiles, entries) if entries else tiles


def arrange(tiles: Sequence[Tile], columns: int | None = None) -> Any:
    """Rows of captioned tiles. Without `columns`, the whole is a little wider than tall."""
    width = max(tile.picture.width for tile in tiles)
    if columns is None:
        height = sum(tile.picture.height + _LINE for tile in tiles) / len(tiles)
        ideal = math.sqrt(1.4 * len(tiles) * height / width)
        near = range(math.ceil(ideal), math.ceil(ideal) + 3)
        columns = min(near, key=lambda n: -len(tiles) % n / 2 + n)
    columns = min(columns, len(tiles))
    rows = [tiles[start : start + columns] for start in range(0, len(tiles), columns)]
    heights = [max(tile.picture.height for tile in row) for row in rows]
    size = columns * (width + _GAP) + _GAP, sum(heights) + len(rows) * (_LINE + _GAP) + _GAP
    canvas = pillow().new("RGB", size, PAPER)
    top = _GAP
    for row, height in zip(rows, heights, strict=True):
        for column, (picture, caption, colour, aside) in enumerate(row):
            left = _GAP + column * (width + _GAP)
            canvas.paste(
                picture, (left + (width - picture.width) // 2, top + height - picture.height)
            )
            # A caption is as wide as its picture, unless that is very narrow.
            room = max(picture.width, width // 2)
            left += (width - room) // 2
            number = lettered(aside, _TEXT, room)
            canvas.paste(MUTED, (left + room - number.width, top + height + 4), number)
            _entry(canvas, left, top + height + 4, caption, colour, room - number.width - 4, WHITE)
        top += height + _LINE + _GAP
    return canvas


def _with_legend(tiles: Any, entries: Iterable[tuple[str, Colour | None]]) -> Any:
    places, left, top = [], _GAP, tiles.height
    for text, colour in entries:
        room = min(_LEGEND_ENTRY_WIDTH if colour else tiles.width, tiles.width - 2 * _GAP)
        width = lettered(text, _TEXT, room).width + (_SWATCH + 5) * bool(colour)
        if left > _GAP and left + width > tiles.width - _GAP:
            left, top = _GAP, top + _LINE
        places.append((left, top, text, colour, room))
        left += width + 2 * _GAP
    canvas = pillow().new("RGB", (tiles.width, top + _LINE + _GAP // 2), PAPER)
    canvas.paste(tiles)
    for left, top, text, colour, room in places:
        _entry(canvas, left, top, text, colour, room, WHITE if colour else MUTED)
    return canvas


def _entry(
    canvas: Any, left: int, top: int, text: str, colour: Colour | None, room: int, ink: Colour
) -> None:
    if colour:
        canvas.paste(colour, (left, top + 3, left + _SWATCH, top + 3 + _SWATCH))
        left, room = left + _SWATCH + 5, room - _SWATCH - 5
    canvas.paste(ink, (left, top), lettered(text, _TEXT, room))
