"""One call of `unpack`: its options, and the entries that wait to be written."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tfrecord_lite.detection.annotations.class_ids import ClassTable
from tfrecord_lite.detection.annotations.dataset_layout import UniqueNames
from tfrecord_lite.detection.annotations.entries import BOX_FORMATS, Entry
from tfrecord_lite.detection.annotations.problems import Notices, brief
from tfrecord_lite.features.images.search import Shape
from tfrecord_lite.storage.spool import ItemSpool

# One unpacked record: its entries, and the files to write.
Converted = tuple[list[Entry], dict[Path, bytes]]

_IMAGE_FOLDERS = {
    "coco": "{split}/images",
    "csv": "{split}/images",
    "voc": "JPEGImages",
    "yolo": "images/{split}",
    # Images stay here until all records are read, since only then has every class its name.
    "folders": ".images",
    "images": "{split}",
}


@dataclass
class Export:
    """Its paths, and those of its entries, are relative to the output folder.

    Attributes:
        lone_split: "train", "val" or "test", if the one output holds only that split.
        splits: Each split's entries, record by record. The only split is None if there is one.
        records: How many records have been converted.
    """

    format: str
    images: str | os.PathLike[str] | None
    predictions: bool
    min_score: float
    masks: bool
    label_key: str | None
    image_key: str | None
    shape: Shape | None
    classes: ClassTable
    lone_split: str | None
    notices: Notices = field(default_factory=Notices)
    splits: dict[str | None, ItemSpool[list[Entry]]] = field(default_factory=dict)
    records: int = 0
    _names: dict[Path, UniqueNames] = field(default_factory=dict)

    def image_folder(self, split: str | None) -> Path:
        return Path(_IMAGE_FOLDERS[self.format].format(split=split or "."))

    def new_stem(self, folder: Path, wanted: str, name: str = "") -> str:
        """A safe stem that no other image in `folder` has. `name` is the image's whole name."""
        if folder not in self._names:
            # YOLO would take labels/classes.txt for the list of classes.
            self._names[folder] = UniqueNames(["classes"] if self.format in BOX_FORMATS else [])
        stem = self._names[folder].add(wanted)
        if stem != wanted:
            notice = "renamed, since the name is taken or unsafe"
            self.notices.add(notice, f"{brief(name or wanted)} (now {stem})")
        return stem

    def entries(self, split: str | None) -> Iterator[Entry]:
        """A split's entries, once their classes have ids and names."""
        ids, names = self.classes.ids, self.classes.names
        for entry in (entry for entries in self.splits[split] for entry in entries):
            for annotation in entry.objects + entry.truth:
                annotation.label = ids[annotation.name, annotation.label]
                annotation.name = names[annotation.label]
            if entry.class_name is not None:
                entry.class_name = names[ids[entry.class_name, entry.class_label]]
            yield entry
