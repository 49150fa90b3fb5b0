"""The contact sheet: thumbnails of many records in one image, with a legend."""

from __future__ import annotations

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
from tfrecord_lite.viz.class_masks import MaskClass
from tfrecord_lite.viz.drawing import draw_scene
from tfrecord_lite.viz.keypoints import SIDE_COLOURS
from tfrecord_lite.viz.layout import Caption, Tile, add_legend, arrange_tiles
from tfrecord_lite.viz.pixels import PillowImage
from tfrecord_lite.viz.scene import DEFAULT_MIN_SCORE, Box, Scene, SceneBuilder

MAX_THUMBNAILS = 1000
THUMBNAIL_SIDE = 384
# Images up to the first size, such as MNIST's, get thumbnails of the second if they have no boxes.
_SMALL_IMAGE_SIDE, _SMALL_THUMBNAIL_SIDE = 64, 128
_MAX_LEGEND_CLASSES = 60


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
        ImportError: Pillow is not installed.
        TypeError: An item is neither a `Sample` nor a dict.
        ValueError: There are no samples or more than 1,000, or `size` or `columns` is less than 1.

    Example:
        samples = itertools.islice(detection.read("train.record"), 8)
        viz.grid(samples, columns=4).save("eight.png")
    """
    side = None if size is None else check_int("size", size, minimum=1)
    columns = None if columns is None else check_int("columns", columns, minimum=1)
    maker = SampleMaker(label_map, storage_options=storage_options)
    builder = SceneBuilder(maker, max_side=side or THUMBNAIL_SIDE)
    sheet = Sheet(min_score, side)
    for number, sample in enumerate([samples] if isinstance(samples, Sample) else samples):
        if number == MAX_THUMBNAILS:
            raise ValueError(
                f"a grid holds at most {MAX_THUMBNAILS:,} samples. Pass fewer, such as "
                "itertools.islice(samples, 24)."
            )
        scene = builder.from_argument(sample)
        if not scene.path:
            scene.index = number
        sheet.add(sheet.render(scene))
    return sheet.to_image(columns)


class Thumbnail(NamedTuple):
    tile: Tile
    boxes: list[Box]
    mask_classes: list[MaskClass]


class Sheet:
    """Collects thumbnails. `render` may run on any thread, and `add` sets their order."""

    def __init__(self, min_score: float, side: int | None = None) -> None:
        self._min_score = min_score
        self._side = side
        self._tiles: list[Tile] = []
        self._class_counts: Counter[Category] = Counter()
        self._has_predictions = False
        self._sides: set[str] = set()

    def render(self, scene: Scene) -> Thumbnail:
        boxes = scene.visible_boxes(self._min_score)
        is_small = max(scene.canvas_size) <= _SMALL_IMAGE_SIDE and not scene.boxes
        side = self._side or (_SMALL_THUMBNAIL_SIDE if is_small else THUMBNAIL_SIDE)
        image = draw_scene(scene, boxes, side, is_thumbnail=True)
        caption = Caption(*scene.category) if scene.category else Caption(scene.title)
        return Thumbnail(Tile(image, caption, f"#{scene.index}"), boxes, scene.mask_classes)

    def add(self, thumbnail: Thumbnail) -> None:
        self._tiles.append(thumbnail.tile)
        self._class_counts.update(box.category for box in thumbnail.boxes)
        self._class_counts.update(each.category for each in thumbnail.mask_classes)
        self._sides.update(point.side for box in thumbnail.boxes for point in box.keypoints)
        self._has_predictions |= any(box.is_prediction for box in thumbnail.boxes)

    def to_image(self, columns: int | None = None, note: str = "") -> PillowImage:
        if not self._tiles:
            raise ValueError("there are no samples to draw")
        common = sorted(dict(self._class_counts.most_common(_MAX_LEGEND_CLASSES)))
        legend = [Caption(*category) for category in common]
        if others := len(self._class_counts) - len(common):
            legend.append(Caption(and_more(others).strip()))
        for side, colour in SIDE_COLOURS.items():
            if side in self._sides:
                legend.append(Caption(f"{side} keypoints", colour))
        if self._has_predictions:
            legend.append(Caption("dashed: predicted"))
        if note:
            legend.append(Caption(note))
        sheet = arrange_tiles(self._tiles, columns)
        return add_legend(sheet, legend) if legend else sheet
