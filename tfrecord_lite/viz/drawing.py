"""Drawing one scene: true boxes solid, predictions dashed, and labels that do not overlap."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from tfrecord_lite._arguments import check_int
from tfrecord_lite.detection import Sample
from tfrecord_lite.detection.label_maps import LabelMapLike
from tfrecord_lite.detection.reading import SampleMaker
from tfrecord_lite.features.images.placement import Size
from tfrecord_lite.storage.urls import StorageOptions
from tfrecord_lite.viz.class_labels import Colour
from tfrecord_lite.viz.keypoints import SIDE_COLOURS, skeleton
from tfrecord_lite.viz.label_placement import LabelPlacer, Rectangle, Target
from tfrecord_lite.viz.layout import (
    DARK_TEXT,
    ERROR_COLOUR,
    GREY_TEXT,
    NO_IMAGE_COLOUR,
    WHITE,
    line_height,
    new_canvas,
    render_text,
)
from tfrecord_lite.viz.pixels import PillowImage, mask_layer, rescaled, scale_to_side, tint
from tfrecord_lite.viz.scene import DEFAULT_MIN_SCORE, Box, Scene, SceneBuilder

_SHADOW = (*DARK_TEXT, 110)
_MIN_FONT_SIZE = 11
_MAX_LABELS, _MAX_LABELS_IN_CROWDED_THUMBNAIL = 300, 8
# The font shrinks when the labels would cover more than this fraction of the image.
_MAX_LABEL_COVERAGE = 0.12
# Images below these sizes are enlarged.
_MIN_LONG_SIDE, _MIN_SHORT_SIDE = 64, 24
_ENLARGED_SIDE, _MAX_ENLARGED_SIDE = 320, 8192


def draw(
    sample: Sample | Mapping[str, Any],
    *,
    min_score: float = DEFAULT_MIN_SCORE,
    label_map: LabelMapLike = None,
    size: int | None = None,
    storage_options: StorageOptions = None,
) -> PillowImage:
    """Draw one record's image with its boxes, labels, masks and keypoints.

    True boxes are solid and predictions are dashed. Bad data does not raise: it gets a red label.

    Args:
        sample: A `detection.Sample`, or a dict from `tfrecord_lite.read`.
        min_score: Predictions with a lower score are left out.
        label_map: A `LabelMap`, dict, path or URL. It replaces the one the sample was read with.
        size: The longer side of the result, in pixels. By default the image keeps its size, unless
            that is too small for readable labels.
        storage_options: Options for the file system, if `label_map` is a URL.

    Returns:
        A new Pillow image in RGB mode.

    Example:
        sample = next(detection.read("train.record", label_map="label_map.pbtxt"))
        viz.draw(sample, size=960).save("one.png")
    """
    side = None if size is None else check_int("size", size, minimum=1)
    builder = SceneBuilder(SampleMaker(label_map, storage_options=storage_options), max_side=side)
    scene = builder.from_argument(sample)
    return draw_scene(scene, scene.visible_boxes(min_score), side)


def draw_scene(
    scene: Scene, boxes: list[Box], side: int | None = None, *, is_thumbnail: bool = False
) -> PillowImage:
    """Draw `boxes` on a copy of the scene's image, whose longer side is `side` if that is given.

    A thumbnail leaves out the scene's class, and labels that would crowd it.
    """
    size = scale_to_side(scene.canvas_size, side) if side else _readable_size(scene, boxes)
    canvas = _blank_canvas(size) if scene.image is None else rescaled(scene.image, size)
    labelled, font_size = _plan_labels(boxes, size, is_thumbnail)
    painter = _Painter(canvas, font_size, boxes)
    if scene.class_mask:
        tint(canvas, scene.class_mask.layer(size))
    for box in boxes:
        if box.mask is not None:
            tint(canvas, mask_layer(box.mask, box.category.colour, size))
    for box in boxes:
        painter.outline(box)
    for box in boxes:
        painter.keypoints(box)
    for code in dict.fromkeys(problem.code for problem in scene.problems):
        painter.label(Target(None, code), ERROR_COLOUR, WHITE)
    if scene.category and not is_thumbnail:
        painter.label(Target(None, scene.category.name), scene.category.colour, DARK_TEXT)
    for box in labelled:
        painter.box_label(box)
    return canvas


def _readable_size(scene: Scene, boxes: list[Box]) -> Size:
    """The scene's own size, or an integer multiple if that is too small for its labels."""
    width, height = size = scene.canvas_size
    factor = math.ceil(_MIN_SHORT_SIDE / min(size))
    if max(size) < _ENLARGED_SIDE:
        labels = [box.caption for box in boxes[:_MAX_LABELS]]
        labels += [problem.code for problem in scene.problems]
        labels += [scene.category.name] if scene.category else []
        widths = (render_text(text, _font_size_for(size), 10**4).width for text in labels)
        if max(size) < _MIN_LONG_SIDE or max(widths, default=0) + 4 > width:
            factor = max(factor, math.ceil(_ENLARGED_SIDE / max(size)))
    factor = max(min(factor, _MAX_ENLARGED_SIDE // max(size)), 1)
    return width * factor, height * factor


def _blank_canvas(size: Size) -> PillowImage:
    canvas = new_canvas(size, NO_IMAGE_COLOUR)
    text = render_text("no image", _font_size_for(size), size[0])
    canvas.paste(GREY_TEXT, ((size[0] - text.width) // 2, (size[1] - text.height) // 2), text)
    return canvas


def _plan_labels(boxes: list[Box], size: Size, is_thumbnail: bool) -> tuple[list[Box], int]:
    """The boxes to label, those with errors first, and the font size."""
    labelled = sorted(boxes, key=lambda box: not box.has_error)[:_MAX_LABELS]
    # A label's area in units of the font size squared: about 0.7 per letter, plus its margins.
    area = sum(0.7 * (len(box.caption) + 1) for box in labelled)
    fitting_size = int(math.sqrt(_MAX_LABEL_COVERAGE * size[0] * size[1] / (area or 1)))
    is_crowded = fitting_size < _MIN_FONT_SIZE and len(labelled) > _MAX_LABELS_IN_CROWDED_THUMBNAIL
    if is_thumbnail and is_crowded:
        labelled = [box for box in labelled if box.has_error]
    return labelled, max(min(_font_size_for(size), fitting_size), _MIN_FONT_SIZE)


def _font_size_for(size: Size) -> int:
    return max(_MIN_FONT_SIZE, min(round(math.sqrt(size[0] * size[1]) / 32), min(size) // 2))


class _Painter:
    """Draws on one canvas, and remembers where the labels are."""

    def __init__(self, canvas: PillowImage, font_size: int, boxes: list[Box]) -> None:
        from PIL import ImageDraw

        self._canvas = canvas
        self._draw = ImageDraw.Draw(canvas, "RGBA")
        self._font_size = font_size
        self._line_width = max(2, round(font_size / 7))
        self._placer = LabelPlacer(canvas.size, [self._target(box) for box in boxes])

    def outline(self, box: Box) -> None:
        """Draw the outline inside the box, so that it also shows at the very edge of the image."""
        if box.edge_error == "not finite":
            return
        left, top, right, bottom = rectangle = self._rectangle(box)
        strokes = list(self._strokes(rectangle, is_dashed=box.is_prediction))
        for x0, y0, x1, y1 in strokes:
            self._draw.rectangle((x0 - 1, y0 - 1, x1, y1), _SHADOW)
        for x0, y0, x1, y1 in strokes:
            self._draw.rectangle((x0, y0, x1 - 1, y1 - 1), box.category.colour)
        if box.edge_error == "inverted":
            for ends in ((left, top, right - 1, bottom - 1), (left, bottom - 1, right - 1, top)):
                self._draw.line(ends, box.category.colour, self._line_width // 2)

    def keypoints(self, box: Box) -> None:
        """Draw the skeleton, visible keypoints filled, and hidden ones hollow."""
        radius = 2 * self._line_width
        points = [self._to_pixels(keypoint.x, keypoint.y) for keypoint in box.keypoints]
        for start, end, side in skeleton(box.keypoints):
            colour = SIDE_COLOURS.get(side, box.category.colour)
            self._draw.line([points[start], points[end]], colour, self._line_width)
        for (x, y), keypoint in zip(points, box.keypoints, strict=True):
            colour = SIDE_COLOURS.get(keypoint.side, box.category.colour)
            fill, edge = (colour, DARK_TEXT) if keypoint.is_visible else (DARK_TEXT, colour)
            circle = (x - radius, y - radius, x + radius, y + radius)
            self._draw.ellipse(circle, fill, edge, self._line_width // 2)

    def box_label(self, box: Box) -> None:
        if box.has_error:
            background, text_colour = ERROR_COLOUR, WHITE
        elif box.is_prediction:
            background, text_colour = DARK_TEXT, box.category.colour
        else:
            background, text_colour = box.category.colour, DARK_TEXT
        self.label(self._target(box), background, text_colour, is_required=box.has_error)

    def label(
        self, target: Target, background: Colour, text_colour: Colour, *, is_required: bool = True
    ) -> None:
        margin = max(2, self._font_size // 4)
        mask = render_text(target.caption, self._font_size, self._canvas.width - 2 * margin)
        width, height = mask.width + 2 * margin, line_height(self._font_size)
        if rectangle := self._placer.place(target, width, height, is_required):
            left, top, right, bottom = rectangle
            self._draw.rectangle((left, top, right - 1, bottom - 1), background)
            self._canvas.paste(text_colour, (left + margin, top), mask)

    def _target(self, box: Box) -> Target:
        edges = None if box.edge_error == "not finite" else self._rectangle(box)
        return Target(edges, box.caption, box.category.name, box.is_prediction)

    def _to_pixels(self, x: float, y: float) -> tuple[int, int]:
        """A point far outside the image is moved to just outside it, to keep lines short."""
        margin = 4 * self._line_width
        column, row = (
            round(min(max(value * length, -margin), length + margin))
            for value, length in zip((x, y), self._canvas.size, strict=True)
        )
        return column, row

    def _rectangle(self, box: Box) -> Rectangle:
        (x0, y0), (x1, y1) = self._to_pixels(*box.edges[:2]), self._to_pixels(*box.edges[2:])
        (left, right), (top, bottom) = sorted((x0, x1)), sorted((y0, y1))
        return left, top, max(right, left + 1), max(bottom, top + 1)

    def _strokes(self, rectangle: Rectangle, *, is_dashed: bool) -> Iterator[Rectangle]:
        """The small rectangles that make up an outline."""
        left, top, right, bottom = rectangle
        width, height = min(self._line_width, right - left), min(self._line_width, bottom - top)
        for start, end in self._dashes(left, right, is_dashed):
            yield start, top, end, top + height
            yield start, bottom - height, end, bottom
        for start, end in self._dashes(top, bottom, is_dashed):
            yield left, start, left + width, end
            yield right - width, start, right, end

    def _dashes(self, start: int, end: int, is_dashed: bool) -> list[tuple[int, int]]:
        """The start and end of each dash, spaced so that both corners get one."""
        length = 4 * self._line_width
        if not is_dashed or end - start < 2.5 * length:
            return [(start, end)]
        gaps = max(round((end - start - length) / (1.7 * length)), 1)
        starts = (start + (end - start - length) * n // gaps for n in range(gaps + 1))
        return [(each, each + length) for each in starts]
