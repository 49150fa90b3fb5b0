"""Classification data: one folder per class, perhaps inside one folder per split."""

from __future__ import annotations

import shutil
from collections.abc import Iterable
from pathlib import Path

from tfrecord_lite.detection.annotations.dataset_layout import UniqueNames
from tfrecord_lite.detection.annotations.entries import Entry, Listing, Request
from tfrecord_lite.detection.annotations.export import Export
from tfrecord_lite.detection.image_lookup import IMAGE_SUFFIXES
from tfrecord_lite.detection.label_map_outputs import LABEL_MAP_NAME
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.storage.folders import files_under, is_hidden
from tfrecord_lite.storage.split_names import SPLIT, split_in_name, split_kind

_SYSTEM_FILES = ("thumbs.db", "desktop.ini")


def read(request: Request) -> Listing:
    root = request.input
    if not root.is_dir():
        raise NotADirectoryError(f"{root} is not a folder. Name the one that holds the classes.")
    listing = Listing(root)
    known = LabelMap.load(root / LABEL_MAP_NAME) if (root / LABEL_MAP_NAME).is_file() else {}
    class_names = {folder: name for name, folder in _folder_names(known.values()).items()}
    for top in _split_folders(root) or [root]:
        split = None if top == root else top.name
        for image in files_under(top, IMAGE_SUFFIXES, depth=0):
            fault = "it is not in a class's folder"
            listing.entries.append(Entry(str(image), image, split=split, faults=[fault]))
        for folder in _subfolders(top):
            name = class_names.get(folder.name, folder.name)
            listing.classes.append(name)
            for file in files_under(folder, ("",)):
                if file.name.lower().endswith(IMAGE_SUFFIXES):
                    listing.entries.append(Entry(str(file), file, class_name=name, split=split))
                elif file.name.lower() not in _SYSTEM_FILES:
                    request.notices.add("left out, since it has no image suffix", file)
    return listing


def _split_folders(root: Path) -> list[Path]:
    folders = _subfolders(root)
    # "train" may also be a class of vehicle. Only a split has folders inside.
    splits = [folder for folder in folders if SPLIT.search(folder.name) and _subfolders(folder)]
    if splits and all(SPLIT.fullmatch(folder.name) for folder in folders):
        return folders
    if len({split_kind(split_in_name(folder.name) or "") for folder in splits}) > 1:
        raise ValueError(
            f"{root} has the splits {splits[0].name} and {splits[1].name} among its "
            "folders. Pack one split's folder at a time, or leave only folders called train, "
            "val and test."
        )
    return []


def _subfolders(folder: Path) -> list[Path]:
    found = (path for path in folder.iterdir() if path.is_dir() and not is_hidden(path.name))
    return sorted(found, key=lambda path: path.name)


def _folder_names(classes: Iterable[str]) -> dict[str, str]:
    """Depends only on the label map, so that `read` can undo a change of name."""
    names = UniqueNames([LABEL_MAP_NAME])
    return {name: names.add(name) for name in dict.fromkeys(classes)}


def write(export: Export, root: Path) -> None:
    folders = _folder_names(export.classes.names.values())
    for name, folder_name in folders.items():
        if name != folder_name:
            export.notices.add_name("no folder can have this name, so it was changed", name)
    for split in export.splits:
        for entry in export.entries(split):
            assert entry.image and entry.class_name is not None
            folder = Path(root, split or "", folders[entry.class_name])
            folder.mkdir(parents=True, exist_ok=True)
            # In the temporary folder, each name has a number in front to make it unique.
            stem = export.new_stem(folder, entry.image.stem.partition("-")[2])
            (root / entry.image).rename(folder / (stem + entry.image.suffix))
    shutil.rmtree(root / export.image_folder(None))
