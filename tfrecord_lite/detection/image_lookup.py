"""Finding an image file by the name that a record or an annotation gives it.

Such a name often comes from another computer or from a labelling tool. It may have other folders,
another letter case or no suffix, and it may be percent-encoded or be a URL.
"""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, unquote_plus

from tfrecord_lite.errors import argument
from tfrecord_lite.storage.folders import files_under
from tfrecord_lite.storage.paths import expand_home

# Includes formats that cannot be stored, so that they are reported rather than overlooked.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".mpo"),
    *(".webp", ".tif", ".tiff", ".heic", ".heif", ".avif", ".jp2", ".ppm", ".pgm", ".dng"),
)
_MAX_PATH_PARTS = 32


def fold_name(name: str) -> str:
    """A key that is equal for two names if some file system treats them as the same."""
    return unicodedata.normalize("NFC", name).casefold()


def path_parts(name: str) -> list[str]:
    """The last parts of a POSIX or Windows path, without those that would leave a folder."""
    *folders, last = re.split(r"[/\\]", name)
    parts = [*(folder for folder in folders if ":" not in folder), last]
    return [part for part in parts if part.strip(". ")][-_MAX_PATH_PARTS:]


def spellings(name: str) -> list[str]:
    """The paths that `name` may stand for: itself first, then its meanings as a URL."""
    path, _, query = name.partition("?")
    # Label Studio and others serve files as `/files/?d=folder/a.jpg`.
    values = [field.partition("=")[2] for field in query.split("&")]
    decoded = [unquote(each) for each in (path, path.partition("#")[0], *values)]
    # S3's URLs have a plus for a space.
    if "://" in path:
        decoded.append(unquote_plus(path))
    images = [each for each in decoded if each.lower().endswith(IMAGE_SUFFIXES)]
    return list(dict.fromkeys([name, unquote(name), *images]))


def possible_paths(name: str) -> list[list[str]]:
    """The parts of each spelling of `name`, the most likely first."""
    return [parts for spelling in spellings(name) if (parts := path_parts(spelling))]


class _ImageIndex:
    """A folder's image files, looked up by their name without folders."""

    def __init__(self, folder: Path, depth: int) -> None:
        self._by_stem: dict[str, list[Path]] = {}
        # An unreadable folder is an error only if a name leads to it.
        for path in files_under(folder, IMAGE_SUFFIXES, depth, skip_unreadable=depth > 0):
            self._by_stem.setdefault(fold_name(path.stem), []).append(path)

    def __iter__(self) -> Iterator[Path]:
        return (path for paths in self._by_stem.values() for path in paths)

    def with_stem(self, stem: str) -> list[Path]:
        """The files with this name and any suffix. The exact letter case is preferred."""
        similar = self._by_stem.get(fold_name(stem), [])
        return [path for path in similar if path.stem == stem] or similar

    def named(self, name: str) -> list[Path]:
        """The files with this name, which may lack a suffix. The exact letter case is preferred."""
        similar = self._by_stem.get(fold_name(os.path.splitext(name)[0]), [])
        return (
            [path for path in similar if path.name == name]
            or [path for path in similar if fold_name(path.name) == fold_name(name)]
            or self.with_stem(name)
        )


class ImageSearch:
    """Finds images by the `path_parts` of a name, which never lead out of a folder.

    A folder is listed when it is first needed. `depth` limits the search of all subfolders.
    """

    def __init__(self, top: Path, depth: int) -> None:
        self.top = top
        self._depth = depth
        self._indexes: dict[str, _ImageIndex] = {}

    def images_in(self, folder: Path, *subfolders: str) -> _ImageIndex:
        path = os.path.join(folder, *subfolders)
        if path not in self._indexes:
            self._indexes[path] = _ImageIndex(Path(path), depth=0)
        return self._indexes[path]

    def in_folders(self, parts: Sequence[str], folders: Sequence[Path]) -> list[Path]:
        """A name may be a whole path on another computer, so leading folders are dropped."""
        for start in range(len(parts)):
            for folder in folders:
                if found := self.images_in(folder, *parts[start:-1]).named(parts[-1]):
                    return found
        return []

    def in_subfolders(self, parts: Sequence[str]) -> list[Path]:
        """The images of this name anywhere below `top`, unless their folders contradict `parts`."""
        wanted = [fold_name(part) for part in reversed(parts[:-1])]

        def agrees(path: Path) -> bool:
            folders = map(fold_name, reversed(path.parts[len(self.top.parts) : -1]))
            return all(a == b for a, b in zip(wanted, folders, strict=False))

        return list(filter(agrees, self._all_images.named(parts[-1])))

    @cached_property
    def _all_images(self) -> _ImageIndex:
        return _ImageIndex(self.top, self._depth)


class ImageFolder(ImageSearch):
    """Finds the images of records that hold no pixels."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        super().__init__(Path(expand_home(os.fspath(folder))).absolute(), depth=_MAX_PATH_PARTS)
        if not self.top.is_dir():
            raise FileNotFoundError(
                f"{argument('images')} must be a folder, and {os.fspath(folder)!r} is not one"
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ImageFolder) and self.top == other.top

    def find(self, filename: str, source_id: str) -> Path | None:
        """The file for a record's filename, or else for its source id."""
        # A bare source id, such as "1", must not lead out of the filename's folder.
        folders = [] if "://" in filename else path_parts(filename)[:-1]
        by_id = [each if each[1:] else [*folders, *each] for each in possible_paths(source_id)]
        for parts in possible_paths(filename) + by_id:
            # A file that is hidden, or has no image suffix, is found only by its exact name.
            paths = (self.top.joinpath(*parts[start:]) for start in range(len(parts)))
            found = self.in_folders(parts, [self.top]) or [*filter(os.path.isfile, paths)]
            if found and not _is_of_another_folder(found[0], parts):
                return found[0]
            # The same name in two subfolders may be two images, and the wrong one would mislead.
            distinct = {os.path.realpath(path): path for path in self.in_subfolders(parts)}
            found = [path for path in distinct.values() if not _is_of_another_folder(path, parts)]
            if len(found) == 1:
                return found[0]
        return None


def _is_of_another_folder(path: Path, parts: Sequence[str]) -> bool:
    """Whether the name's first folder that `path` lacks exists here, as cam2 does beside cam1."""
    for wanted, folder in zip(reversed(parts[:-1]), path.parents, strict=False):
        if fold_name(wanted) != fold_name(folder.name):
            others = (folder / wanted, folder.parent / wanted)
            return any(os.path.isdir(other) and not other.samefile(folder) for other in others)
    return False
