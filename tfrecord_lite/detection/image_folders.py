"""Finding an image file by the name that a record or an annotation gives it.

Such a name often comes from another computer or from a labelling tool. It may have other folders,
another letter case or no suffix, and it may be percent-encoded or be a URL.
"""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote, unquote_plus

from tfrecord_lite.errors import argument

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


class ImageIndex:
    """Image files, looked up by their name without folders. Other files are ignored."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._by_stem: dict[str, list[Path]] = {}
        for path in paths:
            if path.name.lower().endswith(IMAGE_SUFFIXES):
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


class ImageFolder:
    """Finds the images of records that hold no pixels.

    The folder is listed once, and only listed files are returned, so no record can point outside.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._root = Path(folder).expanduser().absolute()
        if not self._root.is_dir():
            raise FileNotFoundError(
                f"{argument('images')} must be a folder, and {os.fspath(folder)!r} is not one"
            )
        files = sorted(
            Path(parent, name).relative_to(self._root)
            for parent, _, names in os.walk(self._root)
            for name in names
        )
        self._files = {file.parts for file in files}
        self._index = ImageIndex(files)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ImageFolder) and self._root == other._root

    def find(self, filename: str, source_id: str) -> Path | None:
        """The file for a record's filename, or else for its source id."""
        for name in (*spellings(filename), *spellings(source_id)):
            parts = tuple(path_parts(name))
            if found := self._match(parts):
                return self._root / found
        return None

    def _match(self, parts: tuple[str, ...]) -> Path | None:
        candidates = self._index.named(parts[-1]) if parts else []
        # A record may hold the image's whole path on another machine, so drop leading folders.
        for start in range(len(parts)):
            if parts[start:] in self._files:
                return Path(*parts[start:])
            for path in candidates:
                if path.parts[:-1] == parts[start:-1]:
                    return path
        # The same name in two subfolders may be two images, and the wrong one would mislead.
        return candidates[0] if len(candidates) == 1 else None
