"""What `view` and `serve` share: their arguments, and the error for records without images."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from tfrecord_lite._arguments import check_choice
from tfrecord_lite._wording import counted, listed, location
from tfrecord_lite.datasets.read_options import ReadOptions
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.detection.label_maps import LabelMapLike
from tfrecord_lite.detection.reading import SampleMaker
from tfrecord_lite.detection.sample_sources import SampleSource, find_samples
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.features.images.pixels import pillow
from tfrecord_lite.features.images.search import parse_shape
from tfrecord_lite.viz.scene import Scene, SceneBuilder

Sort: TypeAlias = Literal["errors"] | None

MAX_RECORDS_WITHOUT_IMAGE = 100
_MAX_KEYS_IN_MESSAGE = 20


class ViewOptions:
    """The checked arguments, which `view` describes, and the source's files."""

    def __init__(
        self,
        source: SampleSource,
        reading: ReadOptions,
        selection: Selection,
        *,
        label_map: LabelMapLike,
        images: str | os.PathLike[str] | None,
        sort: Sort,
        min_score: float,
        image_key: str | None,
        label_key: str | None,
        shape: str | Sequence[int | str] | None,
    ) -> None:
        pillow()
        if not math.isfinite(min_score):
            raise ValueError(
                f"{argument('min_score')} must be a number such as 0.5, not {min_score}"
            )
        check_choice(argument("sort"), sort, ("errors", None))
        self.sort, self.min_score = sort, float(min_score)
        self.reading, self.selection = reading, selection
        self.files, label_map, images = find_samples(
            source, reading.storage_options, selection, label_map, images, inspecting=True
        )
        self.images = images
        maker = SampleMaker(label_map, images, reading.storage_options, self.files)
        self.builder = SceneBuilder(maker, image_key, label_key, parse_shape(shape))
        self.needs_pixels = images is None and image_key is None

    @property
    def title(self) -> str:
        first, others = os.path.basename(self.files[0].name), len(self.files) - 1
        return f"{first} and {counted(others, 'more file')}" if others else first

    def counting_builder(self) -> SceneBuilder:
        """A builder that neither decodes images nor loads them from their folder."""
        maker = SampleMaker(self.builder.maker.label_map, files=self.files)
        return replace(self.builder, maker=maker, decodes_images=False)


def selection_note(selection: Selection, start: int, limit: int | None = None) -> str:
    """A sentence that names the arguments which select the records, or "" if there are none."""
    given = [argument("where", condition.text) for condition in selection.conditions]
    numbers = {"start": start, "limit": limit, "sample_size": selection.sample_size}
    given += [argument(name, number) for name, number in numbers.items() if number]
    return f"Only the records selected by {' '.join(given)} are shown and counted." if given else ""


def without_pixels_note(records: int | None, *, has_folder: bool) -> str:
    """What to say of records that are drawn on a blank canvas. None is an unknown number."""
    if has_folder:
        advice = f"No image in {argument('images')} matches their file names or source ids."
    else:
        advice = f"{argument('images', 'DIR')} takes the images from a folder."
    which = "Some records" if records is None else counted(records, "record")
    return f"{which} had no pixels. {advice}"


def is_viewable(scene: Scene) -> bool:
    """Whether the record has an image or boxes."""
    codes = {problem.code for problem in scene.problems}
    is_readable = scene.is_detection or "unreadable-record" not in codes
    return is_readable and "image-missing" not in codes


def nothing_to_show(scenes: list[Scene], is_selected: bool) -> Exception:
    """The error for the first records, if none of them is viewable."""
    if not scenes:
        none_selected = "no record is selected, so there is nothing to show"
        return ValueError(none_selected if is_selected else "there are no records to show")
    scene = next((scene for scene in scenes if scene.features is not None), scenes[0])
    if scene.features is None:
        return DecodeError(scene.problems[0].message, path=scene.path, index=scene.index)
    keys = listed(sorted(scene.features), _MAX_KEYS_IN_MESSAGE) or "none"
    return ValueError(
        f"found no image to show. {first_problem(scene)}. Its keys are: {keys}. Name the image's "
        f"key with {argument('image_key')}, and give raw pixels a shape, such as "
        f"{argument('shape', '28x28')}."
    )


def first_problem(scene: Scene) -> str:
    return f"{location(scene.path, scene.index)}: {scene.problems[0].message}"
