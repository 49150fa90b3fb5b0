"""The form that every format is read into and written from: one entry per image."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfrecord_lite.detection.annotations.problems import (
    AnnotationError,
    Invalid,
    Notices,
    file_error,
)
from tfrecord_lite.detection.classes import is_background
from tfrecord_lite.detection.label_maps import LabelMap

BOX_FORMATS = ("coco", "voc", "yolo", "csv")
# The split of the images that a dataset with splits lists in none of them.
UNLISTED = "unlisted"


@dataclass(slots=True)
class Annotation:
    """One object. `box` is xmin, ymin, xmax, ymax, and `location` is its line or id."""

    name: str
    box: Sequence[float]
    location: str = ""
    label: int | None = None
    score: float | None = None
    is_crowd: bool | None = None
    difficult: bool | None = None
    truncated: bool | None = None
    view: str | None = None
    area: float | None = None
    # These two are in COCO's form: polygons or run lengths, and a flat list of x, y, visibility.
    segmentation: Any = None
    keypoints: Sequence[float] = ()


@dataclass(slots=True)
class Entry:
    """One image and its annotations.

    Attributes:
        origin: The annotation file or record that the entry comes from.
        truth: The ground truth, if `objects` holds predictions.
        size: The width and height that the annotation states.
        is_normalized: Whether coordinates run from 0 to 1, rather than being pixels.
        class_name, class_label: The class of the whole image, and the id that a record has for it.
        class_mask: An image file whose pixels are class numbers or class colours.
        faults: Why the entry cannot be converted.
        changes: What the options changed, counted by option and by the name of a `Change` field.
    """

    origin: str
    image: Path | None = None
    objects: list[Annotation] = field(default_factory=list)
    truth: list[Annotation] = field(default_factory=list)
    size: tuple[float, float] | None = None
    is_normalized: bool = False
    class_name: str | None = None
    class_label: int | None = None
    class_mask: Path | None = None
    source_id: str | None = None
    image_id: int = 0
    split: str | None = None
    faults: list[str] = field(default_factory=list)
    changes: Counter[tuple[str, str]] = field(default_factory=Counter)

    def attempt(self, location: str, step: Callable[..., Any], *arguments: Any) -> Any:
        """The result of `step`, or None with a new fault."""
        try:
            return step(*arguments)
        except (Invalid, AnnotationError) as error:
            fault = str(error) if isinstance(error, Invalid) else error.problems[0].message
            self.faults.append(f"{location}: {fault}" if location else fault)
            return None

    def add_object(self, location: str, parse: Callable[..., Any], *arguments: Any) -> None:
        """Add the `Annotation` that `parse` gives, if any, or else its fault."""
        if annotation := self.attempt(location, parse, *arguments):
            annotation.location = location
            self.objects.append(annotation)

    @property
    def is_located(self) -> bool:
        """Whether any annotation refers to a place in the image."""
        return bool(self.objects or self.truth or self.class_mask)

    def class_names(self) -> list[str]:
        names = [annotation.name for annotation in self.objects + self.truth]
        return names if self.class_name is None else [self.class_name, *names]


@dataclass(frozen=True)
class Request:
    """The options of `pack`. `label_names` are the given label map's classes, in order of id."""

    input: Path
    images: Path | None
    label_names: Sequence[str]
    notices: Notices
    masks: bool
    predictions: bool
    keep_ids: bool
    columns: str | Sequence[str] | None
    encoding: str | None
    clip: bool
    auto_orient: bool
    ignore_exif: bool
    convert_images: bool
    skip_invalid: bool


@dataclass
class Listing:
    """A dataset as it was read.

    Attributes:
        root: The dataset's folder.
        classes: The classes that it declares, used or not.
        numbering: Each class with its number in the dataset, which may be text in COCO.
        id_offset: What is added to such a number to get an id: 1 for YOLO, which counts from 0.
        label_map: The label map in the dataset's folder, where `unpack` leaves one.
        mask_names: The class of each number in the class masks, if the dataset says.
        mask_colours: The class number of each colour in the class masks.
        files: The annotation files that were read.
    """

    root: Path
    entries: list[Entry] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    numbering: list[tuple[str, int | str]] = field(default_factory=list)
    id_offset: int = 0
    keypoint_names: dict[str, list[str]] = field(default_factory=dict)
    label_map: LabelMap | None = None
    mask_names: dict[int, str] = field(default_factory=dict)
    mask_colours: dict[tuple[int, ...], int] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)

    def class_names(self) -> set[str]:
        """Declared classes count even if unused, so that all parts of a dataset share their ids."""
        names = {name for entry in self.entries for name in entry.class_names()}
        names.update(name for name in self.classes if not is_background(name))
        if invalid := [name for name in names if valid_text(name) != name]:
            raise file_error(self.root, f"the class name {min(invalid)!r} is not valid Unicode")
        return names


def valid_text(text: str) -> str:
    return text.encode(errors="replace").decode()


def resolve_duplicate_names(names: Mapping[Any, str], request: Request) -> dict[Any, str]:
    """Class names by number. Of two classes with one name, the later is renamed."""
    first_numbers: dict[str, object] = {}
    resolved, taken = dict(names), set(names.values())
    for number, name in names.items():
        if first_numbers.setdefault(name, number) != number:
            while resolved[number] in taken:
                resolved[number] += f"_{number}"
            taken.add(resolved[number])
            notice = "an earlier class has the same name, so this one gets its number as a suffix"
            request.notices.add_name(notice, resolved[number])
    return resolved
