"""The contact sheet: thumbnails of many records in one image, with a legend."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tfrecord_lite._arguments import check_int
from tfrecord_lite._wording import and_more
from tfrecord_lite.detection import Sample
from tfrecord_lite.detection.label_maps import LabelMapLike
from tfrecord_lite.detection.reading import SampleMaker
from tfrecord_lite.storage.urls import StorageOptions
from tfrecord_lite.viz.class_labels import Category
from tfrecord_lite.viz.drawing import draw_scene
from tfrecord_lite.viz.keypoints import SIDE_COLOURS
from tfrecord_lite.viz.layout import Caption, Tile, add_legend, arrange_tiles
from tfrecord_lite.viz.pixels import PillowImage
from tfrecord_lite.viz.scene import DEFAULT_MIN_SCORE, Scene, SceneBuilder

MAX_THUMBNAILS = 1000
THUMBNAIL_SIDE = 384
# Images up to the first size, such as MNIST's, get thumbnails of the second if they have no boxes.
_SMALL_IMAGE_SIDE, _SMALL_THUMBNAIL_SIDE = 64, 128
_MAX_LEGEND_CLASSES = 60
_SIDES = {side: Caption(f"{side} keypoints", colour) for side, colour in SIDE_COLOURS.items()}
_PREDICTED = Caption("dashed: predicted")


def grid(
    samples: Iterable[Sample | Mapping[str, Any]],
    *,
    min_score: float = DEFAULT_MIN_SCORE,
    label_map: LabelMapLike = None,
    size: int | None = None,
    columns: int | None = None,
    storage_options: StorageOptions = None,
) -> PillowImage:
    """Draw up to 1,000 records as a contact sheet, with captions and a legend.

    Args:
        samples: `detection.Sample` objects, or dicts from `tfrecord_lite.read`.
        min_score, label_map, storage_options: See `draw`.
        size: The longer side of each thumbnail, in pixels. The default is 384, or 128 for small
            images without boxes.
        columns: Thumbnails per row. By default, the sheet is a little wider than it is tall.

    Returns:
        A new Pillow image in RGB mode.

    Raises:
        ValueError: There are no samples, or more than 1,000.

    Example:
        samples = itertools.islice(detection.read("train.record"), 8)
        viz.grid(samples, columns=4).save("eight.png")
    """
    side = None if size is None else check_int("size", size, minimum=1)
    columns = None if columns is None else check_int("columns", columns, minimum=1)
    maker = SampleMaker(label_map, storage_options=storage_options)
    builder = SceneBuilder(maker, max_side=side or THUMBNAIL_SIDE)
    thumbnails = []
    for number, sample in enumerate([samples] if isinstance(samples, Sample) else samples):
        if number == MAX_THUMBNAILS:
            raise ValueError(
                f"a grid holds at most {MAX_THUMBNAILS:,} samples. Pass fewer, such as "
                "itertools.islice(samples, 24)."
            )
        scene = builder.from_argument(sample)
        if not scene.path:
            scene.index = number
        thumbnails.append(draw_thumbnail(scene, min_score, side))
    if not thumbnails:
        raise ValueError("there are no samples to draw")
    return draw_sheet(thumbnails, columns)


class Thumbnail(NamedTuple):
    """A tile, with the class of each object in it, and its other entries for the legend."""

    tile: Tile
    classes: list[Category]
    entries: set[Caption]


def draw_thumbnail(scene: Scene, min_score: float, side: int | None = None) -> Thumbnail:
    boxes = scene.visible_boxes(min_score)
    is_small = max(scene.canvas_size) <= _SMALL_IMAGE_SIDE and not scene.boxes
    side = side or (_SMALL_THUMBNAIL_SIDE if is_small else THUMBNAIL_SIDE)
    caption = Caption(*scene.category) if scene.category else Caption(scene.title)
    tile = Tile(draw_scene(scene, boxes, side, is_thumbnail=True), caption, f"#{scene.index}")
    entries = {_SIDES[point.side] for box in boxes for point in box.keypoints if point.side}
    entries.update(_PREDICTED for box in boxes if box.is_prediction)
    classes = [box.category for box in boxes] + [each.category for each in scene.mask_classes]
    return Thumbnail(tile, classes, entries)


def _natural_order(category: Category) -> tuple[str, Category]:
    """Puts "id 2" before "id 10", as the gallery does."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), category.name), category


def draw_sheet(
    thumbnails: list[Thumbnail], columns: int | None = None, note: str = ""
) -> PillowImage:
    counts = Counter(category for each in thumbnails for category in each.classes)
    listed = sorted(dict(counts.most_common(_MAX_LEGEND_CLASSES)), key=_natural_order)
    legend = [Caption(*each) for each in listed]
    if others := len(counts) - len(legend):
        legend.append(Caption(and_more(others).strip()))
    used = {entry for each in thumbnails for entry in each.entries}
    legend += [entry for entry in (*_SIDES.values(), _PREDICTED) if entry in used]
    if note:
        legend.append(Caption(note))
    sheet = arrange_tiles([each.tile for each in thumbnails], columns)
    return add_legend(sheet, legend) if legend else sheet
