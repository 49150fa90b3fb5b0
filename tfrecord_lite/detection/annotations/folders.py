"""Folders: one a class, for classification, perhaps inside one a split."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tfrecord_lite.detection.annotations.entries import (
    LABEL_MAP_NAME,
    Entry,
    Export,
    Listing,
    Request,
)
from tfrecord_lite.detection.annotations.layout import (
    PICTURE_SUFFIXES,
    SPLIT,
    files_under,
    is_hidden,
)
from tfrecord_lite.detection.annotations.names import Names
from tfrecord_lite.detection.label_maps import LabelMap

# Pictures wait here until every class has its name.
PICTURE_FOLDER = ".pictures"

_SYSTEM_FILES = ("thumbs.db", "desktop.ini")


def read(request: Request) -> Listing:
    root = request.input
    if not root.is_dir():
        raise NotADirectoryError(f"{root} is not a folder. Name the one that holds the classes'.")
    listing = Listing(root)
    tops = _subfolders(root)
    # "train" may be a class too, among vehicles. A split has folders inside.
    splits = [top for top in tops if SPLIT.fullmatch(top.name) and _subfolders(top)]
    if not splits or not all(SPLIT.fullmatch(top.name) for top in tops):
        if len(splits) > 1:
            raise ValueError(
                f"{root} has the splits {splits[0].name} and {splits[1].name} beside other "
                "folders. Move those away, or pack one split's folder at a time."
            )
        tops = [root]
    known = LabelMap.load(root / LABEL_MAP_NAME) if (root / LABEL_MAP_NAME).is_file() else {}
    classes = {folder: name for name, folder in _folder_names(known.values()).items()}
    for top in tops:
        split = None if top == root else top.name
        for picture in files_under(top, PICTURE_SUFFIXES, depth=0):
            fault = "it is in no class's folder"
            listing.entries.append(Entry(str(picture), picture, split=split, faults=[fault]))
        for folder in _subfolders(top):
            name = classes.get(folder.name, folder.name)
            listing.classes.append(name)
            for file in files_under(folder, ("",)):
                if file.name.lower().endswith(PICTURE_SUFFIXES):
                    listing.entries.append(Entry(str(file), file, class_name=name, split=split))
                elif file.name.lower() not in _SYSTEM_FILES:
                    request.notices.add("left out, since it is not named as a picture", file)
    return listing


def _subfolders(folder: Path) -> list[Path]:
    found = (path for path in folder.iterdir() if path.is_dir() and not is_hidden(path.name))
    return sorted(found, key=lambda path: path.name)


def _folder_names(classes: Iterable[str]) -> dict[str, str]:
    """From the label map alone, so that packing can find the class behind a changed name."""
    names = Names([LABEL_MAP_NAME])
    return {name: names.claim(name) for name in dict.fromkeys(classes)}


def write(export: Export) -> None:
    folders = _folder_names(export.classes.values())
    names: dict[str, Names] = defaultdict(Names)
    for entry in export.entries():
        assert entry.picture and entry.class_name is not None
        folder = export.folder / folders[entry.class_name]
        folder.mkdir(exist_ok=True)
        # The record's number was put in front, to keep the waiting pictures apart.
        stem = names[entry.class_name].claim(entry.picture.stem.partition("-")[2])
        (export.folder / entry.picture).rename(folder / (stem + entry.picture.suffix))
    shutil.rmtree(export.folder / PICTURE_FOLDER)
