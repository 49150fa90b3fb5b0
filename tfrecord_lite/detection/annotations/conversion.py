"""The formats by name, and the result of a conversion."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import ModuleType
from typing import Literal, TypeAlias

from tfrecord_lite.datasets.splits import Written
from tfrecord_lite.detection.annotations.formats import class_folders, coco, csv, voc, yolo
from tfrecord_lite.detection.annotations.problems import Problem
from tfrecord_lite.detection.fixes.fix import Change

PackFormat: TypeAlias = Literal["coco", "voc", "yolo", "csv", "folders"]
UnpackFormat: TypeAlias = Literal["coco", "voc", "yolo", "csv", "folders", "images"]

# Each module has `read(request)` and `write(export, folder)`.
FORMATS: dict[str, ModuleType] = {
    "coco": coco,
    "voc": voc,
    "yolo": yolo,
    "csv": csv,
    "folders": class_folders,
}


@dataclass
class Conversion:
    """What `pack` or `unpack` did.

    Attributes:
        records: How many records were written or unpacked.
        objects: How many boxes they hold.
        outputs: Each output's `split`, `paths` and number of `records`.
        label_map: The path of the label map that goes with them. None if there is no class.
        skipped: How many images `skip_invalid` left out.
        problems: Why those were left out.
        changes: A `Change` for each option of `pack` that changed something, such as "clip".
    """

    records: int = 0
    objects: int = 0
    outputs: list[Written] = field(default_factory=list)
    label_map: str | None = None
    skipped: int = 0
    problems: list[Problem] = field(default_factory=list)
    changes: dict[str, Change] = field(default_factory=dict)

    @property
    def paths(self) -> list[str]:
        """The paths of all outputs."""
        return list(dict.fromkeys(path for output in self.outputs for path in output.paths))
