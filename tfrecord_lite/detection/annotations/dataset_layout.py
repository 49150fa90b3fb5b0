"""A dataset's folders: finding its annotations, splits and images, and naming new files."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from tfrecord_lite.detection.annotations.entries import Entry, Request
from tfrecord_lite.detection.annotations.problems import Invalid, brief
from tfrecord_lite.detection.image_lookup import (
    IMAGE_SUFFIXES,
    ImageSearch,
    fold_name,
    path_parts,
    possible_paths,
)
from tfrecord_lite.errors import argument
from tfrecord_lite.storage.split_names import SPLIT, split_in_name, split_kind

_IMAGE_FOLDERS = ("images", "JPEGImages", "img", "imgs", "data")
_ANNOTATION_FOLDERS = ("annotations", "annotation", "labels", "xmls", "xml")
# Label Studio puts this in front of an uploaded file's name.
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(-|__)(?=.)")

# File systems allow 255 bytes, and a number and a suffix may be added.
_MAX_NAME_BYTES = 200
_FORBIDDEN_CHARACTERS = re.compile(r'[<>:"/\\|?*]')
# Windows' device names, and first characters that make a hidden file, an option or a formula.
_NEEDS_PREFIX = re.compile(
    r"[.=+\-@']|__MACOSX$|(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)",
    re.IGNORECASE,
)


def stem_of(name: str) -> str:
    """The last part of a POSIX or Windows path, without an image suffix."""
    last = (path_parts(name) or [""])[-1]
    return os.path.splitext(last)[0] if last.lower().endswith(IMAGE_SUFFIXES) else last


def without_upload_prefix(name: str) -> str:
    prefix = _UPLOAD_PREFIX.match(name)
    return name[prefix.end() :] if prefix else name


def parent(folder: Path) -> Path:
    """Unlike `Path.parent`, this goes up from `.` too."""
    return folder / ".." if folder.name in ("", "..") else folder.parent


def dataset_root(input: Path) -> Path:
    """The folder of the dataset that `input` is, or is a part of."""
    folder = input if input.is_dir() else input.parent
    candidates = [folder, parent(folder)] if SPLIT.fullmatch(folder.name) else [folder]
    for candidate in candidates:
        if Path(os.path.abspath(candidate)).name.lower() in _ANNOTATION_FOLDERS:
            return parent(candidate)
    return folder


def split_of_folder(folder: Path, root: Path) -> str | None:
    """The split that `folder`, or a folder between it and `root`, is named after."""
    return next(filter(SPLIT.fullmatch, Path(os.path.relpath(folder, root)).parts), None)


def splits_agree(one: str | None, other: str | None) -> bool:
    return not (one and other) or split_kind(one) == split_kind(other)


def with_splits(files: Sequence[Path], root: Path, kind: str) -> list[tuple[Path, str | None]]:
    """Each file with its split. Files that are not one per split are refused, not merged."""
    if not files:
        raise FileNotFoundError(f"there is no {kind} file in {root}. Name the file itself.")
    splits = [split_of_folder(file.parent, root) or split_in_name(file.stem) for file in files]
    distinct = {fold_name(split) for split in splits if split}
    if len(files) > 1 and len(distinct) < len(files):
        raise ValueError(
            f"{root} has {len(files)} {kind} files that are not one per split: "
            f"{', '.join(os.path.relpath(file, root) for file in files[:8])}. Name the one to pack."
        )
    return list(zip(files, splits, strict=True))


def reject_false_backgrounds(unlabelled: Iterable[Entry], orphans: Sequence[Entry]) -> None:
    """Mark images without annotations as invalid if some annotations match no image.

    Otherwise `skip_invalid` would drop the annotations, and keep their image as background.
    """
    by_split = {orphan.split: orphan for orphan in reversed(orphans)}
    for entry in unlabelled:
        if (orphan := by_split.get(entry.split) or by_split.get(None)) and not entry.faults:
            entry.faults.append(
                f"it has no annotations, but those of {orphan.origin} match no image, and may be "
                "meant for it"
            )


class ImageFinder(ImageSearch):
    """Finds the image that an annotation names: in `images` if given, or else in the dataset.

    `here` is always the folder of the annotation's file.
    """

    def __init__(self, root: Path, request: Request) -> None:
        super().__init__(request.images or root, depth=4)
        self._root, self._input, self._images = root, request.input, request.images
        self.notices = request.notices
        self._folders_for = cache(self._usual_folders)

    def with_stem(self, stem: str, here: Path, split: str | None) -> list[Path]:
        """The images of this name, with any suffix, in the first usual folder that has some."""
        found = (self.images_in(each).with_stem(stem) for each in self._folders_for(here, split))
        return next(filter(None, found), [])

    def find(self, name: str, here: Path, split: str | None) -> Path:
        found = self._candidates(name, self._folders_for(here, split), split)
        if not found:
            advice = "" if self._images else f" (if it is elsewhere, give {argument('images')})"
            raise Invalid(f"the image {brief(name)} is missing from {self.top}{advice}")
        if len(found) > 1:
            raise Invalid(
                f"the image {brief(name)} may be {found[0]} or {found[1]}: "
                f"give its full name, or its folder with {argument('images')}"
            )
        return found[0]

    def report_unused(self, entries: Sequence[Entry]) -> None:
        """Nothing is reported for one annotation file, which may name only some of the images."""
        if not self._input.is_dir():
            return
        used = dict.fromkeys(entry.image for entry in entries if entry.image)
        for folder in dict.fromkeys(image.parent for image in used):
            for path in self.images_in(folder):
                if path not in used:
                    self.notices.add("left out, since no annotation names the image", path)

    def _usual_folders(self, here: Path, split: str | None) -> list[Path]:
        """The most likely comes first."""
        root = self._root
        if self._images:
            own = [self._images / Path(os.path.relpath(here, root)).name]
            shared = [self._images]
        else:
            own = _parallel_image_folders(here) + [here / name for name in (*_IMAGE_FOLDERS, "")]
            shared = [root / name for name in (*_IMAGE_FOLDERS, "")] + [parent(root) / "images"]
        names = path_parts(split or "")[-1:]
        of_split = [folder / name for folder in own + shared for name in names]
        ordered = own + of_split if split_of_folder(here, root) else of_split + own
        return [folder for folder in dict.fromkeys(ordered + shared) if os.path.isdir(folder)]

    def _candidates(self, name: str, folders: Sequence[Path], split: str | None) -> list[Path]:
        paths = possible_paths(name)
        for parts in paths:
            # Failing the usual folders, search the whole dataset, except for other splits.
            found = self.in_folders(parts, folders) or [
                path
                for path in self.in_subfolders(parts)
                if splits_agree(split, split_of_folder(path.parent, self.top))
            ]
            if found and not self._is_other_image(found[0], parts, folders):
                return found
        for parts in paths:
            original = [without_upload_prefix(parts[-1])]
            if original != parts[-1:] and (found := self.in_folders(original, folders)):
                self.notices.add("matched by ignoring the upload prefix of its name", found[0])
                return found
        return []

    def _is_other_image(self, path: Path, parts: list[str], folders: Sequence[Path]) -> bool:
        """1.png is not cam2/1.png if cam2 has other images. A split's images may have moved."""
        wanted = "".join(parts[-2:-1])
        if fold_name(wanted) in ("", fold_name(path.parent.name)) or SPLIT.fullmatch(wanted):
            return False
        others = (each for each in folders if any(self.images_in(each, wanted)))
        return any(not path.parent.samefile(each / wanted) for each in others)


def _parallel_image_folders(folder: Path) -> list[Path]:
    """For annotations in `labels/a`, the folders `images/a`, `JPEGImages/a` and so on."""
    parts = folder.parts
    for at in reversed(range(len(parts))):
        if parts[at].lower() in _ANNOTATION_FOLDERS:
            return [Path(*parts[:at], name, *parts[at + 1 :]) for name in _IMAGE_FOLDERS]
    return []


def safe_name(text: str) -> str:
    """A file name that is valid on every system, from any text."""
    printable = "".join(c if c.isprintable() else "_" for c in text[:_MAX_NAME_BYTES])
    encoded = _FORBIDDEN_CHARACTERS.sub("_", printable).encode()
    name = encoded[:_MAX_NAME_BYTES].decode(errors="ignore").strip().rstrip(". ")
    return f"_{name}" if not name or _NEEDS_PREFIX.match(name) else name


class UniqueNames:
    """Makes safe file names that differ from each other, even where letter case is ignored."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(map(fold_name, reserved), 1)

    def add(self, text: str) -> str:
        name = base = safe_name(text)
        while fold_name(name) in self._uses:
            self._uses[fold_name(base)] += 1
            name = f"{base}-{self._uses[fold_name(base)]}"
        self._uses[fold_name(name)] = 1
        return name
