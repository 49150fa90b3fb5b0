"""YOLO: one text file a picture, each row a class number and a box's centre and size, 0 to 1."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from pathlib import Path

from tfrecord_lite.detection.annotations.entries import Annotation, Entry, Export, Listing, Request
from tfrecord_lite.detection.annotations.layout import (
    PICTURE_SUFFIXES,
    SPLIT,
    dataset_root,
    files_under,
    folded,
    split_of_folder,
)
from tfrecord_lite.detection.annotations.problems import AnnotationError, Invalid, Notices
from tfrecord_lite.detection.annotations.text import number, read_lines
from tfrecord_lite.detection.annotations.yolo_settings import (
    NAME_FILES,
    Settings,
    find_settings,
    listed_pictures,
)

PICTURE_FOLDER = "images"

_PICTURE_FOLDERS = ("images", "jpegimages")


def read(request: Request) -> Listing:
    root = dataset_root(request.input)
    settings = find_settings(request, root)
    listing = Listing(root, classes=list(settings.names.values()), files=settings.files)
    entries = [] if request.images else listed_pictures(settings, root, request.notices)
    labels = _LabelFiles()
    if not entries:
        entries = _found_pictures(request.images or root)
        if not request.images and (root / "labels").is_dir():
            labels.include(root / "labels")
    files = [
        labels.of(entry.picture, request, root) if entry.picture else None for entry in entries
    ]
    if entries and not any(files):
        raise FileNotFoundError(
            f"none of the {len(entries):,} pictures in {request.images or root} has a label file. "
            "Labels go in labels/ beside images/, or beside the pictures; else give --images."
        )
    uses = Counter(file for file, _ in set(zip(files, (e.picture for e in entries), strict=True)))
    for entry, file in zip(entries, files, strict=True):
        if file:
            entry.origin = str(file)
            _read_rows(file, entry, settings, request.notices)
            if uses[file] > 1:
                entry.faults.append("two pictures have this name, with different suffixes")
        elif entry.picture:
            request.notices.add("kept without objects, having no label file", entry.picture)
    if not settings.has_lists:
        fault = "its picture is missing"
        for file in (file for file in labels.all() if file not in uses):
            entries.append(Entry(str(file), split=split_of_folder(file, root), faults=[fault]))

    if request.input.is_dir() and request.input != root:
        # One folder of labels was named, such as labels/train.
        within = split_of_folder(request.input / "_", root)
        entries = [entry for entry in entries if not within or entry.split in (within, None)]
    listing.entries = entries
    return listing


def _found_pictures(folder: Path) -> list[Entry]:
    """Where there is an images/, pictures outside it are previews and plots."""
    paths = list(files_under(folder, PICTURE_SUFFIXES))
    inside = [
        path
        for path in paths
        if any(part.lower() in _PICTURE_FOLDERS for part in path.relative_to(folder).parts)
    ]
    return [Entry(str(p), p, split=split_of_folder(p, folder)) for p in inside or paths]


class _LabelFiles:
    """The text files of each folder in which labels were looked for."""

    def __init__(self) -> None:
        self._folders: dict[Path, dict[str, Path]] = {}

    def of(self, picture: Path, request: Request, root: Path) -> Path | None:
        if request.images:
            below = picture.parent.relative_to(request.images)
            folders = [root / "labels" / below, request.input / below, root / below]
            folders.append(root / "labels" / request.images.name)
        else:
            folders = [picture.parent]
        parts = Path(os.path.abspath(picture.parent)).parts
        if places := [at for at, part in enumerate(parts) if part.lower() in _PICTURE_FOLDERS]:
            up = [os.pardir] * (len(parts) - places[-1])
            usual = os.path.normpath(Path(picture.parent, *up, "labels", *parts[places[-1] + 1 :]))
            folders.insert(len(folders) if request.images else 0, Path(usual))
        for folder in folders:
            files = self._listing(Path(os.path.normpath(folder)))
            if found := files.get(picture.stem) or files.get(folded(picture.stem)):
                return found
        return None

    def include(self, top: Path) -> None:
        for file in files_under(top, (".txt",)):
            self._listing(Path(os.path.normpath(file.parent)))

    def all(self) -> list[Path]:
        files = {file for listing in self._folders.values() for file in listing.values()}
        return sorted(filter(_holds_labels, files))

    def _listing(self, folder: Path) -> dict[str, Path]:
        if folder not in self._folders:
            files = list(files_under(folder, (".txt",), depth=0)) if folder.is_dir() else []
            by_spelling = {folded(file.stem): file for file in files}
            self._folders[folder] = by_spelling | {file.stem: file for file in files}
        return self._folders[folder]


def _holds_labels(file: Path) -> bool:
    """Rather than notes, class names or a list of pictures."""
    if SPLIT.fullmatch(file.stem) or file.name.lower() in NAME_FILES:
        return False
    with file.open("rb") as stream:
        return bool(re.match(rb"(\xef\xbb\xbf)?\s*([0-9.]+[ \t]+[-0-9.]|$)", stream.read(256)))


def _read_rows(file: Path, entry: Entry, settings: Settings, notices: Notices) -> None:
    entry.is_relative = True
    try:
        lines = read_lines(file)
    except AnnotationError as error:
        entry.faults.append(error.problems[0].message)
        return
    for line_number, line in lines:
        cells = line.partition("#")[0].split()
        try:
            if cells:
                values = [number(cell, "a value") for cell in cells]
                entry.objects.append(_annotation(values, f"line {line_number}", settings))
        except Invalid as fault:
            entry.faults.append(f"line {line_number}: {fault}")
        if len(cells) > 6 and not settings.keypoint_shape:
            notices.add("an outline is packed as the box around it", f"{file}, line {line_number}")


def _annotation(values: list[float], place: str, settings: Settings) -> Annotation:
    index, *rest = values
    if index not in settings.names:
        count = len(settings.names)
        raise Invalid(f"class {index:g} is unknown: {settings.origin} has only {count:,} names")
    name = settings.names[int(index)]
    count, depth = settings.keypoint_shape or (0, 3)
    if not count and len(rest) >= 6 and len(rest) % 2 == 0:
        if any(value != value for value in rest):
            raise Invalid("a value is nan")
        xs, ys = rest[::2], rest[1::2]
        return Annotation(name, (min(xs), min(ys), max(xs), max(ys)), place)
    # A model's own output has its confidence last.
    if len(rest) == 5 + count * depth and 0 <= rest[-1] <= 1:
        rest.pop()
    if len(rest) not in (4, 4 + count * depth):
        more = f", then {count} keypoints" if count else " (keypoints need kpt_shape in data.yaml)"
        raise Invalid(f"it has {len(values)} values, not class, x, y, width and height{more}")
    x, y, width, height = rest[:4]
    points: list[float] = []
    for at in range(4, len(rest), depth):
        point = rest[at : at + depth]
        points += point if depth == 3 else [*point, 2 * (max(point) > 0)]
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return Annotation(name, box, place, keypoints=points)


def write(export: Export) -> None:
    """Class numbers count the label map's entries from 0, so gaps in its ids close up."""
    names = list(export.classes.values())
    numbers = {label: position for position, label in enumerate(export.classes)}
    (export.folder / "labels").mkdir()
    for entry in export.entries():
        assert entry.picture and entry.size
        rows = []
        for found in entry.objects:
            sides = entry.size * 2
            xmin, ymin, xmax, ymax = (v / side for v, side in zip(found.box, sides, strict=True))
            values = [(xmin + xmax) / 2, (ymin + ymax) / 2, xmax - xmin, ymax - ymin]
            values += [] if found.score is None else [found.score]
            rows.append(f"{numbers[found.label or 0]} {' '.join(f'{v:.6f}' for v in values)}\n")
        _save(export.folder / "labels" / f"{entry.picture.stem}.txt", rows)

    settings = ["train: images\n", "val: images\n", "names:\n" if names else "names: []\n"]
    settings += [f"  {position}: {_quoted(name)}\n" for position, name in enumerate(names)]
    _save(export.folder / "data.yaml", settings)
    if all(name.splitlines() == [name] for name in names):
        _save(export.folder / "classes.txt", [f"{name}\n" for name in names])


def _quoted(name: str) -> str:
    """YAML reads JSON's strings, except for the halves of a character past U+FFFF."""
    return "".join(
        c if c.isprintable() else f"\\U{ord(c):08x}" for c in json.dumps(name, ensure_ascii=False)
    )


def _save(path: Path, lines: list[str]) -> None:
    path.write_bytes("".join(lines).encode())
