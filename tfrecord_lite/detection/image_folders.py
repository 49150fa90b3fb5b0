"""Finding the pictures of records that hold no pixels."""

from __future__ import annotations

import os
import posixpath
from pathlib import Path

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff")


class PictureFolder:
    """Lists a folder once. Only listed files are opened, so no record can point outside it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._root = Path(folder).expanduser().absolute()
        if not self._root.is_dir():
            raise FileNotFoundError(f"images must be a folder, and {os.fspath(folder)!r} is none")
        names = sorted(
            Path(parent, name).relative_to(self._root).as_posix()
            for parent, _, files in os.walk(self._root)
            for name in files
        )
        self._names = set(names)
        pictures = [name for name in names if name.lower().endswith(_SUFFIXES)]
        # Each picture's other spellings: without its folder, its suffix, or both.
        self._spellings: dict[str, list[str]] = {}
        for name in pictures:
            stem = posixpath.splitext(name)[0]
            for spelling in {posixpath.basename(name), stem, posixpath.basename(stem)}:
                self._spellings.setdefault(spelling, []).append(name)

    def find(self, filename: str, source_id: str) -> Path | None:
        for wanted in (filename, source_id):
            # A record may hold the whole path that its picture had on another machine.
            parts = wanted.replace("\\", "/").split("/")[-32:]
            for start in range(len(parts)):
                if name := self._named("/".join(parts[start:])):
                    return self._root / name
        return None

    def _named(self, spelling: str) -> str | None:
        if spelling in self._names:
            return spelling
        matches = self._spellings.get(spelling, [])
        exact = [name for name in matches if posixpath.splitext(name)[0] == spelling]
        # The same name in two subfolders may be two pictures, and the wrong one misleads.
        return exact[0] if exact else matches[0] if len(matches) == 1 else None
