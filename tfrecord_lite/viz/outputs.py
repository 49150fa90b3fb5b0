"""What `view` writes into. `render` runs on any thread, and `add` in the order of the records."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from tfrecord_lite.detection.findings import Finding
from tfrecord_lite.storage.partials import hidden_beside
from tfrecord_lite.viz.painting import legible_size, paint
from tfrecord_lite.viz.scenes import Scene
from tfrecord_lite.viz.sheet import TILE_SIDE, Sheet

_PICTURE_SUFFIX = re.compile(r"\.(jpe?g|png|gif|bmp|webp|tiff?)$", re.IGNORECASE)
# File systems allow 255 bytes a name, and a character takes up to four.
_NAME_CHARACTERS = 50


class Output(Protocol):
    def side(self, number: int) -> int | None:
        """The most pixels that the picture of this record needs on its longer side."""

    def render(self, scene: Scene, number: int) -> Any: ...

    def add(self, rendered: Any, findings: Sequence[Finding]) -> None: ...

    def finish(self, notes: Sequence[str], findings: Sequence[Finding]) -> None:
        """`notes` say what was left out, and `findings` are about the whole dataset."""


class SheetFile:
    def __init__(self, path: str, min_score: float) -> None:
        self._path = path
        self._sheet = Sheet(min_score)

    def side(self, number: int) -> int:
        return TILE_SIDE

    def render(self, scene: Scene, number: int) -> Any:
        return self._sheet.render(scene)

    def add(self, rendered: Any, findings: Sequence[Finding]) -> None:
        self._sheet.add(rendered)

    def finish(self, notes: Sequence[str], findings: Sequence[Finding]) -> None:
        picture = self._sheet.picture(note=" ".join(notes))
        if self._path.lower().endswith(".png"):
            publish(self._path, [encoded(picture, "png")])
        else:
            publish(self._path, [encoded(picture, "jpeg", quality=90, subsampling=0)])


class Folder:
    """One PNG a record. Its name starts with a running number, so no two are alike."""

    def __init__(self, path: str, min_score: float) -> None:
        self._path = path
        self._min_score = min_score

    def side(self, number: int) -> None:
        return None

    def render(self, scene: Scene, number: int) -> tuple[str, bytes]:
        marks = scene.marks_above(self._min_score)
        picture = paint(scene, marks, legible_size(scene, marks))
        stem = _PICTURE_SUFFIX.sub("", re.split(r"[/\\]", scene.title[-1000:])[-1])
        words = re.sub(r"[^\w-]+", "_", stem)[:_NAME_CHARACTERS].strip("_")
        name = f"{number:06}-{words}.png" if words else f"{number:06}.png"
        return name, encoded(picture, "png", compress_level=2)

    def add(self, rendered: tuple[str, bytes], findings: Sequence[Finding]) -> None:
        name, data = rendered
        publish(os.path.join(self._path, name), [data])

    def finish(self, notes: Sequence[str], findings: Sequence[Finding]) -> None:
        pass


def encoded(picture: Any, format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, format, **options)
    return buffer.getvalue()


def publish(path: str, pieces: Iterable[bytes]) -> None:
    """The file appears whole or not at all. A link of that name is replaced, not followed."""
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    partial = hidden_beside(path, "partial")
    try:
        with open(partial, "xb") as file:
            file.writelines(pieces)
        os.replace(partial, path)
    finally:
        with suppress(OSError):
            os.remove(partial)
