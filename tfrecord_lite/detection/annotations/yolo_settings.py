"""What a YOLO dataset says of itself: its class names, and which pictures make each split."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfrecord_lite._extras import require
from tfrecord_lite.detection.annotations.entries import Entry, Request
from tfrecord_lite.detection.annotations.layout import (
    PICTURE_SUFFIXES,
    SPLIT,
    Pictures,
    files_under,
    parent,
    path_parts,
)
from tfrecord_lite.detection.annotations.problems import Invalid, Notices, shown, unreadable
from tfrecord_lite.detection.annotations.text import read_lines, read_text

NAME_FILES = ("classes.txt", "_darknet.labels")
_YAML = (".yaml", ".yml")


@dataclass
class Settings:
    """`splits` gives each one's folders or lists of pictures as written, from `base`."""

    names: dict[int, str]
    origin: str
    files: list[Path] = field(default_factory=list)
    splits: dict[str, list[str]] = field(default_factory=dict)
    base: str = ""
    keypoint_shape: tuple[int, int] | None = None
    has_lists: bool = False


def find_settings(request: Request, root: Path) -> Settings:
    input = request.input
    if input.is_file() and input.suffix.lower() in _YAML:
        return _from_yaml(input)
    if input.is_file() and not _is_name_file(input) and input.suffix.lower() != ".data":
        raise ValueError(f"{input}: for YOLO, name the dataset's folder or its data.yaml")
    # One split's folder, such as Roboflow's train/, has the settings above it.
    is_part = SPLIT.fullmatch(os.path.basename(os.path.abspath(root)))
    for folder in (root, parent(root))[: 1 + bool(is_part)]:
        texts = files_under(folder, (".txt", ".names", ".labels"), depth=2 * (folder == root))
        name_files = [input] if _is_name_file(input) else list(filter(_is_name_file, texts))
        yamls = [path for path in files_under(folder, _YAML, 0) if "names" in read_text(path)]
        yamls = [path for path in yamls if path.stem.lower() in ("data", "dataset")] or yamls
        if len(yamls) > 1:
            raise ValueError(f"{folder} has both {yamls[0].name} and {yamls[1].name}: name one")
        if yamls and input.is_dir() and (not name_files or importlib.util.find_spec("yaml")):
            settings = _from_yaml(yamls[0])
            settings.splits = settings.splits if folder == root else {}
            return settings
        if name_files:
            return _with_lists(_from_name_files(name_files), root)
    if request.classes:
        return _with_lists(Settings(dict(enumerate(request.classes)), "the label map"), root)
    raise FileNotFoundError(
        f"nothing in {root} names the classes. Add a classes.txt with one name a line, or a "
        "data.yaml, or give --label-map, whose first class is then number 0."
    )


def _is_name_file(path: Path) -> bool:
    return path.name.lower() in NAME_FILES or path.suffix.lower() == ".names"


def _from_name_files(files: list[Path]) -> Settings:
    """labelImg leaves a classes.txt in each folder that it works in."""
    names, *others = ([name for _, name in read_lines(file)] for file in files)
    for file, other in zip(files[1:], others, strict=True):
        if other[: len(names)] != names[: len(other)]:
            raise unreadable(file, f"it numbers the classes otherwise than {files[0]}")
        names = max(names, other, key=len)
    return Settings(dict(enumerate(names)), str(files[0]), files)


def _with_lists(settings: Settings, root: Path) -> Settings:
    """Darknet keeps each split's pictures in train.txt and so on."""
    for path in files_under(root, (".txt",), depth=0):
        is_split = SPLIT.fullmatch(path.stem) and path.stem.lower() != "trainval"
        if is_split and any(n.lower().endswith(PICTURE_SUFFIXES) for _, n in read_lines(path)):
            settings.splits[path.stem] = [path.name]
    return settings


def _from_yaml(file: Path) -> Settings:
    yaml = require("yaml", package="pyyaml", purpose=f"Reading {file.name}")
    text = read_text(file)
    try:
        # This loader leaves every value as text, so a class called "no" or "007" stays so.
        document = yaml.load(text, yaml.BaseLoader)
    except RecursionError:
        raise unreadable(file, "it is nested too deeply") from None
    except yaml.YAMLError as error:
        raise unreadable(file, f"it is not valid YAML: {' '.join(str(error).split())}") from None
    names = document.get("names") if isinstance(document, dict) else None
    if isinstance(names, list):
        names = {str(position): name for position, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        _is_count(key) and isinstance(name, str) and name.strip() for key, name in names.items()
    ):
        raise unreadable(file, '"names" should list the classes, or give each number its name')
    settings = Settings({int(key): name.strip() for key, name in names.items()}, str(file), [file])
    if shape := document.get("kpt_shape"):
        if (
            not isinstance(shape, list)
            or shape[1:] not in (["2"], ["3"])
            or not _is_count(shape[0])
        ):
            raise unreadable(file, f"kpt_shape is {shown(shape)}, not such as [17, 3]")
        settings.keypoint_shape = int(shape[0]), int(shape[1])
    settings.base = base if isinstance(base := document.get("path"), str) else ""
    for split in filter(SPLIT.fullmatch, document):
        places = document[split] if isinstance(document[split], list) else [document[split]]
        settings.splits[split] = [
            place for place in places if isinstance(place, str) and place not in ("", "null", "~")
        ]
    return settings


def _is_count(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("[0-9]{1,9}", value))


def listed_pictures(settings: Settings, root: Path, notices: Notices) -> list[Entry]:
    entries: list[Entry] = []
    seen: set[frozenset[Path | None]] = set()
    for split, places in settings.splits.items():
        paths = {place: _located(place, settings.base, root) for place in places}
        for place in (place for place, path in paths.items() if not path):
            notices.add("left out, since it is not there", f"{settings.origin}, {split}: {place}")
        found = list(filter(None, dict.fromkeys(paths.values())))
        # A dataset without a validation split gives its one folder twice.
        if frozenset(found) not in seen:
            seen.add(frozenset(found))
            settings.has_lists |= any(path.is_file() for path in found)
            entries += (entry for path in found for entry in _pictures_of(path, split, root))
    return entries


def _located(place: str, base: str, root: Path) -> Path | None:
    """Paths are often another computer's, and Roboflow's start with a ../ too many."""
    parts = path_parts(place)
    within = [root.joinpath(*parts[start:]) for start in range(len(parts))]
    as_written = root / base / place.replace("\\", "/")
    # A last part alone, such as images, could be any split's.
    rest = [path for path in within[1:] if path != within[-1] or SPLIT.fullmatch(path.stem)]
    return next(filter(os.path.exists, [*within[:1], as_written, *rest]), None)


def _pictures_of(path: Path, split: str, root: Path) -> Iterator[Entry]:
    if path.is_dir():
        yield from (Entry(str(p), p, split=split) for p in files_under(path, PICTURE_SUFFIXES))
        return
    pictures = Pictures(root, None)
    folders = pictures.folders_for(path, split)
    for line_number, line in read_lines(path):
        entry = Entry(f"{path}, line {line_number}", split=split)
        try:
            entry.picture = pictures.find(line, folders, split)
        except Invalid as fault:
            entry.faults.append(str(fault))
        yield entry
