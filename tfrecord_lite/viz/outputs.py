"""The three outputs of `view`: a gallery, a contact sheet, or a folder of images."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal, Protocol, TypeAlias

from tfrecord_lite.errors import argument
from tfrecord_lite.storage.atomic import atomic_file, atomic_folder
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.urls import is_url
from tfrecord_lite.viz.drawing import draw_scene
from tfrecord_lite.viz.gallery import GalleryFile
from tfrecord_lite.viz.inputs import ViewOptions
from tfrecord_lite.viz.pixels import to_bytes
from tfrecord_lite.viz.scene import Scene
from tfrecord_lite.viz.sheet import THUMBNAIL_SIDE, Sheet, Thumbnail

OutputKind: TypeAlias = Literal["gallery", "contact sheet", "folder"]

_KINDS: dict[str, OutputKind] = {
    ".html": "gallery",
    ".htm": "gallery",
    ".png": "contact sheet",
    ".jpg": "contact sheet",
    ".jpeg": "contact sheet",
}
_IMAGE_SUFFIX = re.compile(r"\.(jpe?g|png|gif|bmp|webp|tiff?)$", re.IGNORECASE)
# File systems allow 255 bytes per name, and a character takes up to four.
_MAX_STEM_LENGTH = 50


class Output(Protocol):
    """What `view` writes to. `number` counts the records that are shown, from 0."""

    def max_side(self, number: int) -> int | None:
        """The longest side at which this record's image is needed, or None for its full size."""

    def render(self, scene: Scene, number: int) -> Any:
        """Do the slow work for one record. This runs on any thread."""

    def add(self, scene: Scene, rendered: Any, id: int, /) -> None:
        """Take the result of `render`, in order. `id` is the record's number in a gallery."""

    def finish(self, remark: str, is_whole_source: bool) -> None:
        """`remark` says which records were left out, and may be empty."""


def output_kind(path: str) -> OutputKind:
    """Which output the name asks for."""
    if os.path.isdir(path):
        return "folder"
    suffix = os.path.splitext(path)[1].lower()
    if suffix in _KINDS:
        return _KINDS[suffix]
    if not path or is_url(path) or os.path.exists(path) or re.fullmatch(r"\.[a-z]{2,4}", suffix):
        raise ValueError(
            f"cannot write {path!r}. Name a .html file for a gallery, a .png or .jpg file for a "
            "contact sheet, or a local folder, ending in /, for one image per record."
        )
    return "folder"


def refuse_to_overwrite_images(path: str, images: str | os.PathLike[str]) -> None:
    """Raise `ValueError` if the output `path` could replace a file in the folder `images`."""
    output, folder = Path(path).resolve(), Path(images).resolve()
    is_image_file = output_kind(path) == "contact sheet" and output.exists()
    if output == folder or (is_image_file and output.is_relative_to(folder)):
        raise ValueError(
            f"the output would overwrite images in {os.fspath(images)}, the folder given as "
            f"{argument('images')}. Choose another output."
        )


@contextmanager
def open_output(
    path: str, options: ViewOptions, expected: int | None, input_files: Sequence[RecordFile]
) -> Iterator[Output]:
    """The output for `path`. It appears when the block ends, and only if that succeeds."""
    kind, min_score = output_kind(path), options.min_score
    if kind == "folder":
        with atomic_folder(path, overwrite=True) as folder:
            yield _FolderOutput(folder, min_score)
        return
    storage_options = options.reading.storage_options
    with atomic_file(path, inputs=input_files, storage_options=storage_options) as stream:
        if kind == "gallery":
            yield GalleryFile(stream, options, expected)
        else:
            yield _SheetOutput(stream, min_score, is_png=path.lower().endswith(".png"))


class _SheetOutput:
    def __init__(self, stream: IO[bytes], min_score: float, *, is_png: bool) -> None:
        self._stream = stream
        self._sheet = Sheet(min_score)
        self._is_png = is_png

    def max_side(self, number: int) -> int:
        return THUMBNAIL_SIDE

    def render(self, scene: Scene, number: int) -> Thumbnail:
        return self._sheet.render(scene)

    def add(self, scene: Scene, thumbnail: Thumbnail, id: int) -> None:
        self._sheet.add(thumbnail)

    def finish(self, remark: str, is_whole_source: bool) -> None:
        image = self._sheet.to_image(note=remark)
        if self._is_png:
            image.save(self._stream, "png")
        else:
            image.save(self._stream, "jpeg", quality=90, subsampling=0)


class _FolderOutput:
    """One PNG per record. Each name starts with the record's number, so all names differ."""

    def __init__(self, folder: Path, min_score: float) -> None:
        self._folder = folder
        self._min_score = min_score

    def max_side(self, number: int) -> None:
        return None

    def render(self, scene: Scene, number: int) -> tuple[str, bytes]:
        image = draw_scene(scene, scene.visible_boxes(self._min_score))
        stem = _IMAGE_SUFFIX.sub("", re.split(r"[/\\]", scene.title[-1000:])[-1])
        stem = re.sub(r"[^\w-]+", "_", stem)[:_MAX_STEM_LENGTH].strip("_")
        name = f"{number:06}-{stem}.png" if stem else f"{number:06}.png"
        return name, to_bytes(image, "png", compress_level=2)

    def add(self, scene: Scene, file: tuple[str, bytes], id: int) -> None:
        name, data = file
        (self._folder / name).write_bytes(data)

    def finish(self, remark: str, is_whole_source: bool) -> None:
        pass
