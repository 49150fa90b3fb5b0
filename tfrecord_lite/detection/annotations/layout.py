"""Finding files in a dataset's folders: its annotations, its splits and its pictures."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from tfrecord_lite.detection.annotations.entries import Entry
from tfrecord_lite.detection.annotations.problems import Invalid, Notices, shown

# Some cannot be packed, but must be reported rather than passed over.
PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".mpo"),
    *(".webp", ".tif", ".tiff", ".heic", ".heif", ".avif", ".jp2", ".ppm", ".pgm", ".dng"),
)
SPLIT = re.compile(
    r"(?<![a-z])(trainval|train(ing)?|(mini)?val|valid(ation)?|test(ing|-dev)?|eval|dev)"
    r"[0-9]{0,8}(?![a-z])",
    re.IGNORECASE | re.ASCII,
)
_PICTURE_FOLDERS = ("images", "JPEGImages", "img", "imgs", "data")
_ANNOTATION_FOLDERS = ("annotations", "annotation", "labels", "xmls", "xml")


def folded(name: str) -> str:
    """What two names share if some file system takes them for one."""
    return unicodedata.normalize("NFC", name).casefold()


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def path_parts(name: str) -> list[str]:
    """The last parts of any system's path, less those that would lead out of a folder."""
    *folders, last = re.split(r"[/\\]", name)
    parts = [*(folder for folder in folders if ":" not in folder), last]
    return [part for part in parts if part.strip(". ")][-16:]


def stem_of(name: str) -> str:
    """The last part of any system's path, without a picture's suffix."""
    last = (path_parts(name) or [""])[-1]
    return os.path.splitext(last)[0] if last.lower().endswith(PICTURE_SUFFIXES) else last


def files_under(folder: Path, suffixes: tuple[str, ...], depth: int = 64) -> Iterator[Path]:
    """In the same order on every system. Links are followed, except round in a circle."""

    def walk(here: Path, above: tuple[str, ...]) -> Iterator[Path]:
        if (real := os.path.realpath(here)) in above or len(above) > depth:
            return
        for found in sorted(os.scandir(here), key=lambda found: found.name):
            if is_hidden(found.name):
                continue
            if found.is_dir():
                yield from walk(here / found.name, (*above, real))
            elif found.name.lower().endswith(suffixes):
                yield here / found.name

    return walk(folder, ())


def parent(folder: Path) -> Path:
    """Unlike `Path.parent`, this goes up from `.` too."""
    return folder / ".." if folder.name in ("", "..") else folder.parent


def dataset_root(input: Path) -> Path:
    """The folder of the dataset that `input` is, or is a part of."""
    folder = input if input.is_dir() else input.parent
    for candidate in (folder, parent(folder))[: 1 + bool(SPLIT.fullmatch(folder.name))]:
        if Path(os.path.abspath(candidate)).name.lower() in _ANNOTATION_FOLDERS:
            return parent(candidate)
    return folder


def split_of_folder(file: Path, root: Path) -> str | None:
    """The split that a folder between `root` and `file` is named for."""
    folders = Path(os.path.relpath(file.parent, root)).parts
    return next(filter(SPLIT.fullmatch, folders), None)


def with_splits(files: Sequence[Path], root: Path, kind: str) -> list[tuple[Path, str | None]]:
    """For formats of one file a split. Files that are no such set are not merged on a guess."""
    if not files:
        raise FileNotFoundError(f"there is no {kind} file in {root}. Name the file itself.")
    named = [[match[0] for match in SPLIT.finditer(file.stem)] for file in files]
    splits = [
        split_of_folder(file, root) or (words[-1] if words else None)
        for file, words in zip(files, named, strict=True)
    ]
    if len(files) > 1 and (None in splits or len({folded(str(s)) for s in splits}) < len(files)):
        raise ValueError(
            f"{root} has {len(files)} {kind} files that are not one for each split: "
            f"{', '.join(os.path.relpath(file, root) for file in files[:8])}. Name the one to pack."
        )
    return list(zip(files, splits, strict=True))


def mirrors(folder: Path) -> list[Path]:
    """Where the pictures are for annotations in `folder`: `labels/a` stands for `images/a`."""
    parts = folder.parts
    for at in reversed(range(len(parts))):
        if parts[at].lower() in _ANNOTATION_FOLDERS:
            return [Path(*parts[:at], name, *parts[at + 1 :]) for name in _PICTURE_FOLDERS]
    return []


class Pictures:
    """Finds the picture that an annotation names, in `images` if given, else in the dataset.

    Names often hold a path of another computer, or another letter case. Only their last parts
    count, so a name never leads out of the folders that are searched.
    """

    def __init__(self, root: Path, images: Path | None) -> None:
        self._root = root
        self._images = images
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def folders_for(self, annotation_file: Path, split: str | None) -> list[Path]:
        """The usual places, the likeliest first."""
        here, root = annotation_file.parent, self._root
        if self._images:
            own = [self._images / Path(os.path.relpath(here, root)).name]
            shared = [self._images]
        else:
            own = mirrors(here) + [here / name for name in (*_PICTURE_FOLDERS, "")]
            shared = [root / name for name in (*_PICTURE_FOLDERS, "")] + [parent(root) / "images"]
        names = path_parts(split or "")[-1:]
        of_split = [folder / name for folder in own + shared for name in names]
        ordered = own + of_split if split_of_folder(annotation_file, root) else of_split + own
        return [folder for folder in dict.fromkeys(ordered + shared) if os.path.isdir(folder)]

    def with_stem(self, stem: str, folders: Iterable[Path]) -> list[Path]:
        """The pictures of that name, whatever their suffix, in the first folder that has any."""
        for folder in folders:
            if found := self._listing(folder).get(folded(stem)):
                return [path for path in found if path.stem == stem] or found
        return []

    def find(self, name: str, folders: Sequence[Path], split: str | None) -> Path:
        parts = path_parts(name) or [""]
        found = self._nearby(parts, folders) or self._anywhere(parts, split)
        if not found:
            raise Invalid(
                f"the picture {shown(name)} is missing from {self._images or self._root}"
                + ("" if self._images else " (if it is elsewhere, give --images)")
            )
        if len(found) > 1:
            raise Invalid(
                f"the picture {shown(name)} may be {found[0]} or {found[1]}: "
                "give its full name, or its folder with --images"
            )
        return found[0]

    def notice_unused(self, entries: Sequence[Entry], notices: Notices) -> None:
        used = dict.fromkeys(entry.picture for entry in entries if entry.picture)
        for folder in dict.fromkeys(picture.parent for picture in used):
            for paths in self._listing(folder).values():
                for path in paths:
                    if path not in used:
                        notices.add("left out, since no annotation names the picture", path)

    def _nearby(self, parts: list[str], folders: Sequence[Path]) -> list[Path]:
        for start in range(len(parts)):
            for folder in folders:
                listing = self._listing(folder.joinpath(*parts[start:-1]))
                if found := _named(parts[-1], listing):
                    return found
        return []

    def _anywhere(self, parts: list[str], split: str | None) -> list[Path]:
        """Never a namesake in another split's folder, or in another folder than the name gives."""
        top = self._images or self._root
        wanted = [folded(part) for part in reversed(parts[:-1])]

        def fits(path: Path) -> bool:
            folders = map(folded, reversed(path.relative_to(top).parts[:-1]))
            its_split = split_of_folder(path, top)
            is_same_split = not (split and its_split) or its_split[:3].lower() == split[:3].lower()
            return is_same_split and all(a == b for a, b in zip(wanted, folders, strict=False))

        return list(filter(fits, _named(parts[-1], self._everything)))

    @cached_property
    def _everything(self) -> dict[str, list[Path]]:
        return _by_stem(files_under(self._images or self._root, PICTURE_SUFFIXES, depth=4))

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
            self._listings[folder] = _by_stem(
                folder / name
                for name in names
                if name.lower().endswith(PICTURE_SUFFIXES) and not is_hidden(name)
            )
        return self._listings[folder]


def _by_stem(paths: Iterable[Path]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for path in paths:
        found[folded(path.stem)].append(path)
    return dict(found)


def _named(name: str, by_stem: dict[str, list[Path]]) -> list[Path]:
    """A spreadsheet or a list of ids may give the name without its suffix."""
    if not name.lower().endswith(PICTURE_SUFFIXES):
        return by_stem.get(folded(name), [])
    alike = by_stem.get(folded(os.path.splitext(name)[0]), [])
    exact = [path for path in alike if path.name == name]
    return exact or [path for path in alike if folded(path.name) == folded(name)]
