"""The formats by name, and what a conversion reports."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import ModuleType

from tfrecord_lite.datasets.splits import Written
from tfrecord_lite.detection.annotations import coco, csv, folders, voc, yolo
from tfrecord_lite.detection.annotations.problems import Problem

_FORMATS = {"coco": coco, "voc": voc, "yolo": yolo, "csv": csv, "folders": folders}


def format_named(name: str) -> ModuleType:
    """A module with `read(request)`, `write(export)` and `PICTURE_FOLDER`."""
    if name not in _FORMATS:
        raise ValueError(f"format must be one of {', '.join(_FORMATS)}, not {name!r}")
    return _FORMATS[name]


@dataclass
class Conversion:
    """What `pack` or `unpack` did.

    - `records`, `objects`: how many pictures and boxes were converted.
    - `outputs`: each has `split`, `paths` and `records`. `paths` lists all their paths.
    - `label_map`: the path of the label map that goes with them; None without any class.
    - `skipped`: how many pictures `skip_invalid` left out. `problems` says why.
    """

    records: int = 0
    objects: int = 0
    outputs: list[Written] = field(default_factory=list)
    label_map: str | None = None
    skipped: int = 0
    problems: list[Problem] = field(default_factory=list)

    @property
    def paths(self) -> list[str]:
        return [path for output in self.outputs for path in output.paths]
