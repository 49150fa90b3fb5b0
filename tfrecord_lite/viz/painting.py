"""Drawing a scene with Pillow: true boxes solid, predictions dashed, and labels kept apart."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrecord_lite.features.images import pillow
from tfrecord_lite.viz.colours import ALARM, BLANK, INK, MUTED, WHITE, Colour
from tfrecord_lite.viz.lettering import lettered, line_height
from tfrecord_lite.viz.masks import mask_layer, segmentation_layer
from tfrecord_lite.viz.pixels import Size, resized
from tfrecord_lite.viz.scenes import Mark, Scene

Edges = tuple[int, int, int, int]

_FEW_LABELS, _MOST_LABELS, _SMALLEST_TEXT = 8, 300, 11
_SMALLEST_SIDE, _SMALLEST_SHORT_SIDE, _ENLARGED_SIDE, _LARGEST_ENLARGED = 64, 24, 320, 8192
_SHADOW = (*INK, 110)
# The share of a picture that its labels may cover before they give way.
_CROWDED = 0.12


def legible_size(scene: Scene, marks: list[Mark]) -> Size:
    """The scene's own size, or a whole multiple where that is too small to hold its labels."""
    width, height = size = scene.canvas
    captions = [mark.caption for mark in marks[:_MOST_LABELS]]
    captions += [problem.code for problem in scene.problems]
    captions += [scene.category.name] if scene.category else []
    factor = math.ceil(_SMALLEST_SHORT_SIDE / min(size))
    if max(size) < _ENLARGED_SIDE and (
        max(size) < _SMALLEST_SIDE
        or any(lettered(text, _text_size(size), 10**4).width + 4 > width for text in captions)
    ):
        factor = max(factor, math.ceil(_ENLARGED_SIDE / max(size)))
    factor = max(min(factor, _LARGEST_ENLARGED // max(size)), 1)
    return width * factor, height * factor


def paint(scene: Scene, marks: list[Mark], size: Size, *, is_thumbnail: bool = False) -> Any:
    """A new picture. A thumbnail leaves out the scene's class, and labels that would crowd it."""
    if scene.picture is None:
        canvas = pillow().new("RGB", size, BLANK)
        words = lettered("no picture", _text_size(size), size[0])
        canvas.paste(MUTED, ((size[0] - words.width) // 2, (size[1] - words.height) // 2), words)
    else:
        canvas = resized(scene.picture, size)
    labelled = sorted(marks, key=lambda mark: not mark.is_alarming)[:_MOST_LABELS]
    # A letter is about half as wide as it is high, and a label has a margin.
    squares = sum(0.7 * len(mark.caption) + 0.7 for mark in labelled)
    roomy_size = int(math.sqrt(_CROWDED * size[0] * size[1] / (squares or 1)))
    if is_thumbnail and roomy_size < _SMALLEST_TEXT and len(labelled) > _FEW_LABELS:
        labelled = [mark for mark in labelled if mark.is_alarming]
    text_size = max(min(_text_size(size), roomy_size), _SMALLEST_TEXT)
    painter = _Painter(canvas, text_size, is_thumbnail)
    if scene.segmentation is not None:
        painter.overlay(segmentation_layer(scene.segmentation, size))
    for mark in marks:
        if mark.mask is not None:
            painter.overlay(mask_layer(mark.mask, mark.category.colour, size))
    for mark in marks:
        painter.outline(mark)
    for mark in marks:
        painter.keypoints(mark)
    for code in dict.fromkeys(problem.code for problem in scene.problems):
        painter.tag(code, (0, 0, 0, 0), ALARM, WHITE)
    if scene.category and not is_thumbnail:
        painter.tag(scene.category.name, (0, 0, 0, 0), scene.category.colour, INK)
    for mark in labelled:
        painter.label(mark)
    return canvas


def _text_size(size: Size) -> int:
    return max(_SMALLEST_TEXT, min(round(math.sqrt(size[0] * size[1]) / 32), min(size) // 2))


class _Painter:
    def __init__(self, canvas: Any, text_size: int, is_thumbnail: bool) -> None:
        from PIL import ImageDraw

        self._canvas = canvas
        self._pen = ImageDraw.Draw(canvas, "RGBA")
        self._is_thumbnail = is_thumbnail
        self._text_size = text_size
        self._line = max(2, round(self._text_size / 7))
        self._taken = np.empty((0, 4), np.int64)

    def overlay(self, layer: Any) -> None:
        if painted := layer.getbbox():
            part = layer.crop(painted).convert("RGBA")
            self._canvas.paste(part, painted[:2], part)

    def outline(self, mark: Mark) -> None:
        """The line lies inside the box, so that one at the very edge of the picture shows."""
        if mark.flaw == "not finite":
            return
        left, top, right, bottom = edges = self._edges(mark)
        strokes = list(self._strokes(edges, is_dashed=mark.is_prediction))
        for x0, y0, x1, y1 in strokes:
            self._pen.rectangle((x0 - 1, y0 - 1, x1, y1), _SHADOW)
        for x0, y0, x1, y1 in strokes:
            self._pen.rectangle((x0, y0, x1 - 1, y1 - 1), mark.category.colour)
        if mark.flaw == "inverted":
            for ends in ((left, top, right - 1, bottom - 1), (left, bottom - 1, right - 1, top)):
                self._pen.line(ends, mark.category.colour, self._line // 2)

    def keypoints(self, mark: Mark) -> None:
        """Hidden ones are hollow."""
        radius = 2 * self._line
        for *point, is_visible in mark.keypoints:
            x, y = self._point(*point)
            fill, rim = (mark.category.colour, INK)[:: 1 if is_visible else -1]
            disc = (x - radius, y - radius, x + radius, y + radius)
            self._pen.ellipse(disc, fill, rim, self._line // 2)

    def label(self, mark: Mark) -> None:
        ground, ink = (mark.category.colour, INK)[:: -1 if mark.is_prediction else 1]
        if mark.is_alarming:
            ground, ink = ALARM, WHITE
        edges = (0, 0, 0, 0) if mark.flaw == "not finite" else self._edges(mark)
        may_drop = self._is_thumbnail and not mark.is_alarming
        self.tag(mark.caption, edges, ground, ink, is_below=mark.is_prediction, may_drop=may_drop)

    def tag(
        self,
        text: str,
        edges: Edges,
        ground: Colour,
        ink: Colour,
        *,
        is_below: bool = False,
        may_drop: bool = False,
    ) -> None:
        """Put `text` at the corner of a box where it covers the least of the other labels."""
        width, height = self._canvas.size
        margin = max(2, self._text_size // 4)
        words = lettered(text, self._text_size, width - 2 * margin)
        wide, tall = words.width + 2 * margin, line_height(self._text_size)
        left, top, right, bottom = edges
        rows = [top - tall, top, bottom - tall, bottom][:: -1 if is_below else 1]
        if not may_drop:
            rows += [y for n in range(1, 8) for y in (top + n * tall, top - (n + 1) * tall)]
        corners = np.array([(x, y) for y in rows for x in (left, right - wide)])
        corners = corners.clip(0, (max(width - wide, 0), max(height - tall, 0)))
        places = np.hstack([corners, np.add(corners, (wide, tall))])
        near = np.maximum(places[:, None, :2], self._taken[:, :2])
        far = np.minimum(places[:, None, 2:], self._taken[:, 2:])
        covered = (far - near).clip(0).prod(axis=2).sum(axis=1)
        # In a crowd, a label on top of others would leave none of them legible.
        if covered.min() > (0 if may_drop else wide * tall / 4):
            return
        place = places[covered.argmin()]
        self._taken = np.vstack([self._taken, place])
        x, y = place[:2].tolist()
        self._pen.rectangle((x, y, x + wide - 1, y + tall - 1), ground)
        self._canvas.paste(ink, (x + margin, y), words)

    def _point(self, x: float, y: float) -> tuple[int, int]:
        """A place far outside the picture is brought to just outside it, where it costs nothing."""
        beyond = 4 * self._line
        column, row = (
            round(min(max(value * length, -beyond), length + beyond))
            for value, length in zip((x, y), self._canvas.size, strict=True)
        )
        return column, row

    def _edges(self, mark: Mark) -> Edges:
        (x0, y0), (x1, y1) = self._point(*mark.edges[:2]), self._point(*mark.edges[2:])
        (left, right), (top, bottom) = sorted((x0, x1)), sorted((y0, y1))
        return left, top, max(right, left + 1), max(bottom, top + 1)

    def _strokes(self, edges: Edges, *, is_dashed: bool) -> Iterator[Edges]:
        left, top, right, bottom = edges
        across, down = min(self._line, right - left), min(self._line, bottom - top)
        for start, end in self._dashes(left, right, is_dashed):
            yield start, top, end, top + down
            yield start, bottom - down, end, bottom
        for start, end in self._dashes(top, bottom, is_dashed):
            yield left, start, left + across, end
            yield right - across, start, right, end

    def _dashes(self, start: int, end: int, is_dashed: bool) -> list[tuple[int, int]]:
        """Spaced so that both corners get one."""
        dash = 4 * self._line
        if not is_dashed or end - start < 2.5 * dash:
            return [(start, end)]
        gaps = max(round((end - start - dash) / (1.7 * dash)), 1)
        starts = (start + (end - start - dash) * n // gaps for n in range(gaps + 1))
        return [(each, each + dash) for each in starts]
