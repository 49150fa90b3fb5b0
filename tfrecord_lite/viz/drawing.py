"""`draw` and `grid`."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tfrecord_lite.detection import Sample, keys
from tfrecord_lite.detection.label_maps import LabelMapLike
from tfrecord_lite.detection.reading import SampleMaker
from tfrecord_lite.features.values import BytesList, FeatureList
from tfrecord_lite.viz.painting import legible_size, paint
from tfrecord_lite.viz.pixels import fitted
from tfrecord_lite.viz.scenes import MIN_SCORE, Scene
from tfrecord_lite.viz.sheet import MOST_TILES, TILE_SIDE, Sheet
from tfrecord_lite.viz.staging import Stage

if TYPE_CHECKING:
    from PIL.Image import Image

Drawable: TypeAlias = "Sample | Mapping[str, Any]"


def draw(
    sample: Drawable,
    *,
    min_score: float = MIN_SCORE,
    label_map: LabelMapLike = None,
    size: int | None = None,
) -> Image:
    """A new RGB picture of a `Sample`, or of a dict such as `tfrecord_lite.read` gives.

    True boxes are solid, and predictions of at least `min_score` are dashed. `label_map` replaces
    the one that the sample was read with. `size` is the longer side in pixels: without it, the
    picture keeps its own size unless that is too small to read.
    """
    _check_positive(size=size)
    scene = _scene_of(sample, Stage(SampleMaker(label_map), side=size))
    marks = scene.marks_above(min_score)
    picture: Image = paint(
        scene, marks, fitted(scene.canvas, size) if size else legible_size(scene, marks)
    )
    return picture


def grid(
    samples: Iterable[Drawable],
    *,
    min_score: float = MIN_SCORE,
    label_map: LabelMapLike = None,
    size: int | None = None,
    columns: int | None = None,
) -> Image:
    """A contact sheet of up to 1,000 samples, with captions and a legend.

    `size` is the longer side of each picture. The rest is as for `draw`.
    """
    _check_positive(size=size, columns=columns)
    stage = Stage(SampleMaker(label_map), side=size or TILE_SIDE)
    sheet = Sheet(min_score, size)
    for number, sample in enumerate([samples] if isinstance(samples, Sample) else samples):
        if number == MOST_TILES:
            raise ValueError(
                f"a grid holds at most {MOST_TILES:,} samples. Take some of them, as in "
                "itertools.islice(samples, 24)."
            )
        scene = _scene_of(sample, stage)
        scene.index = scene.index if scene.path else number
        sheet.add(sheet.render(scene))
    picture: Image = sheet.picture(columns)
    return picture


def _check_positive(**options: int | None) -> None:
    for name, value in options.items():
        if value is not None and operator.index(value) < 1:
            raise ValueError(f"{name} must be at least 1, not {value}")


def _scene_of(sample: Drawable, stage: Stage) -> Scene:
    if isinstance(sample, Sample):
        return stage.of_sample(sample)
    if isinstance(sample, Mapping):
        features = {key: _as_stored(value) for key, value in sample.items()}
        # A schema may have decoded the picture, and that key is for bytes alone.
        if isinstance(features.get(keys.ENCODED), np.ndarray):
            features["image"] = features.pop(keys.ENCODED)
        return stage.of_features(features)
    raise TypeError(
        f"expected a detection.Sample or a record's dict, not {type(sample).__name__}. "
        "For many, use viz.grid."
    )


def _as_stored(value: Any) -> Any:
    """Undo what a schema does to a feature, but keep an array's shape."""
    if value is None or isinstance(value, BytesList | FeatureList):
        return value
    items = [value] if isinstance(value, str | bytes) else value
    if isinstance(items, list | tuple) and items:
        if isinstance(items[0], str | bytes):
            return BytesList(item.encode() if isinstance(item, str) else item for item in items)
        if isinstance(items[0], np.ndarray):
            return FeatureList(map(_as_stored, items))
    array = np.atleast_1d(value)
    return _as_stored(array.ravel().tolist() or None) if array.dtype.kind in "OSU" else array
