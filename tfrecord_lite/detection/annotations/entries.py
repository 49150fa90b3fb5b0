"""What every format is read into and written from: one entry a picture."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfrecord_lite.detection.annotations.problems import Notices

LABEL_MAP_NAME = "label_map.pbtxt"


@dataclass(slots=True)
class Annotation:
    """One object. `box` is xmin, ymin, xmax, ymax, and `place` finds it in its file."""

    name: str
    box: Sequence[float]
    place: str = ""
    label: int | None = None
    score: float | None = None
    is_crowd: bool | None = None
    difficult: bool | None = None
    truncated: bool | None = None
    view: str | None = None
    area: float | None = None
    # As COCO has them: polygons or run lengths, and x, y, visibility in turn.
    segmentation: Any = None
    keypoints: Sequence[float] = ()


@dataclass(slots=True)
class Entry:
    """One picture and its annotations.

    `origin` is the file that says so, and `size` the width and height that it claims. Coordinates
    are pixels, or run from 0 to 1 if `is_relative`. `class_name` is of the picture as a whole.
    """

    origin: str
    picture: Path | None = None
    objects: list[Annotation] = field(default_factory=list)
    size: tuple[float, float] | None = None
    is_relative: bool = False
    class_name: str | None = None
    source_id: str | None = None
    split: str | None = None
    faults: list[str] = field(default_factory=list)

    def class_names(self) -> list[str]:
        whole = [] if self.class_name is None else [self.class_name]
        return whole + [annotation.name for annotation in self.objects]


@dataclass(frozen=True)
class Request:
    """What to read. `classes` are those of the label map that was given, in the order of ids."""

    input: Path
    images: Path | None
    classes: Sequence[str]
    notices: Notices


@dataclass
class Listing:
    """A dataset as read: `root` is its folder, and `classes` those it declares, used or not."""

    root: Path
    entries: list[Entry] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    keypoint_names: dict[str, list[str]] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)


@dataclass(frozen=True)
class Export:
    """Records to write annotations for. Their pictures are in `folder` already.

    Each call of `entries` goes through them again, with picture paths relative to `folder`.
    """

    folder: Path
    entries: Callable[[], Iterable[Entry]]
    classes: Mapping[int, str]
    keypoint_names: Mapping[str, Sequence[str]]
    is_predictions: bool
