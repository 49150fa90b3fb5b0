"""`view`: writing records as a gallery, a contact sheet, or a folder of images."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

from tfrecord_lite._arguments import check_int
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.where.conditions import Where
from tfrecord_lite.detection.image_lookup import ImageFolder
from tfrecord_lite.detection.label_maps import LabelMapLike
from tfrecord_lite.detection.sample_sources import SampleSource
from tfrecord_lite.errors import argument
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.atomic import atomic_file, atomic_folder, refuse_existing
from tfrecord_lite.storage.files import LocalFile
from tfrecord_lite.storage.paths import Location, expand_home, resolve_path
from tfrecord_lite.storage.sources import refuse_to_overwrite, store_and_name
from tfrecord_lite.storage.urls import StorageOptions, as_local, is_url
from tfrecord_lite.viz.contact_sheet import (
    MAX_THUMBNAILS,
    THUMBNAIL_SIDE,
    draw_sheet,
    draw_thumbnail,
)
from tfrecord_lite.viz.drawing import draw_scene
from tfrecord_lite.viz.gallery.html_file import write_gallery
from tfrecord_lite.viz.options import Sort, ViewOptions
from tfrecord_lite.viz.pixels import to_bytes
from tfrecord_lite.viz.scene import DEFAULT_MIN_SCORE, Scene
from tfrecord_lite.viz.shown_records import OutputKind, ShownRecords, ViewResult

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
_RECORD_IMAGE_NAME = re.compile(r"[0-9]{6,}(-[\w-]+)?\.png")
# Every output has this near its start, so `view` knows which files it may replace.
_MARK = "tfrecord-lite view"
_MARK_WITHIN_BYTES = 1024
_DEFAULT_LIMITS: dict[OutputKind, int] = {"gallery": 2000, "contact sheet": 48}
_MAX_LIMITS: dict[OutputKind, int] = {"gallery": 20_000, "contact sheet": MAX_THUMBNAILS}


def view(
    source: SampleSource,
    output: str | os.PathLike[str],
    *,
    label_map: LabelMapLike = None,
    images: str | os.PathLike[str] | None = None,
    where: Where = None,
    start: int = 0,
    limit: int | None = None,
    sample_size: int | None = None,
    seed: int = 0,
    sort: Sort = None,
    min_score: float = DEFAULT_MIN_SCORE,
    image_key: str | None = None,
    label_key: str | None = None,
    shape: str | Sequence[int | str] | None = None,
    overwrite: bool = False,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt | Literal["stop"] = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> ViewResult:
    """Write records' images and boxes as a gallery, a contact sheet or a folder of images.

    A record that cannot be shown in full is marked in red.

    Args:
        source: The records, as for `read_records`, or any iterable of samples.
        output: A `.html` path or URL for a gallery, a `.png` or `.jpg` one for a contact sheet, or
            a local folder for one PNG per record.
        label_map: A `LabelMap`, dict, path or URL that names the classes.
        images: A folder with the images of records that have no pixels, matched by file name or
            source id.
        where, start, sample_size, seed: See `copy`.
        limit: How many records to show. Without `sample_size`, the default is 2,000 for a gallery,
            48 for a contact sheet, and all for a folder.
        sort: "errors" puts the records with the most false and missed boxes at `min_score` first.
            All selected records are scored, and `start` and `limit` then count in that order.
        min_score: Predictions with a lower score are hidden. In a gallery, the slider starts here.
        image_key: The key that holds the image. By default, all keys are searched.
        label_key: The key that holds the image's class. By default, usual names are tried.
        shape: The shape of raw pixels, such as `(28, 28)`, `(3, 32, 32)` for channels first, or
            `("rows", "cols", 3)` with keys that hold sizes. Text such as `"28x28"` works too.
        overwrite: Also replace files that `view` did not write. An input is never replaced.
        compression, max_record_bytes, storage_options: See `read_records`.
        on_corrupt: As in `read_records`, or "stop" to write the records before the damage and
            return the error as the result's `damage`.
        progress: Show a progress bar, if standard error is a terminal.

    Raises:
        CorruptRecordError: A file is damaged and `on_corrupt` is "raise", or the damage comes
            before any record that can be shown.
        FileExistsError: The output would replace a file that `view` did not write.
        ValueError: The output would replace an input, or the first records have no image or box.

    Example:
        result = viz.view("train.record", "train.html", label_map="label_map.pbtxt")
        print(result.records, result.with_problems)
    """
    path = expand_home(as_local(os.fspath(output)))
    kind = _output_kind(path)
    if sample_size is not None:
        sample_size = _check_size("sample_size", sample_size, kind)
        limit = None if limit is None else check_int(argument("limit"), limit, minimum=1)
    else:
        limit = _DEFAULT_LIMITS.get(kind) if limit is None else _check_size("limit", limit, kind)
    if sort:
        selection = Selection(where, sample_size=sample_size, seed=seed)
    else:
        read = limit + 1 if limit and sample_size is None else limit
        selection = Selection(where, start=start, limit=read, sample_size=sample_size, seed=seed)
    on_damage = "raise" if on_corrupt == "stop" else on_corrupt
    options = ViewOptions(
        source,
        ReadOptions(compression, on_damage, max_record_bytes, storage_options),
        selection,
        label_map=label_map,
        images=images,
        sort=sort,
        min_score=min_score,
        image_key=image_key,
        label_key=label_key,
        shape=shape,
    )
    input_files = list(options.files)
    if isinstance(label_map, str | os.PathLike) and os.path.isfile(label_map):
        input_files.append(LocalFile(os.fspath(label_map)))
    if options.images is not None:
        _refuse_to_overwrite_images(path, kind, options.images)
    target = resolve_path(path, storage_options)
    refuse_to_overwrite(input_files, [target])
    if not overwrite:
        for old in _record_images_in(path) if kind == "folder" else [target]:
            refuse_existing(old, overwrite=_is_ours(old))
    records = ShownRecords(
        options, kind, start, limit, stops_at_damage=on_corrupt == "stop", progress=progress
    )
    if kind == "folder":
        with atomic_folder(path, inputs=input_files, overwrite=True) as folder:
            _write_folder(folder, records)
    else:
        with atomic_file(target) as stream:
            if kind == "gallery":
                write_gallery(stream, records)
            else:
                _write_sheet(stream, records, is_png=path.lower().endswith(".png"))
    return records.result()


def _check_size(name: str, size: int, kind: OutputKind) -> int:
    size = check_int(argument(name), size, minimum=1)
    if size > _MAX_LIMITS.get(kind, size):
        raise ValueError(
            f"a {kind} holds at most {_MAX_LIMITS[kind]:,} records. For more, write to a folder, "
            "or run `tfrecord-lite view --serve`."
        )
    return size


def _output_kind(path: str) -> OutputKind:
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


def _refuse_to_overwrite_images(
    path: str, kind: OutputKind, images: str | os.PathLike[str]
) -> None:
    output, folder = Path(path).resolve(), ImageFolder(images).top.resolve()
    is_image_file = kind == "contact sheet" and output.exists()
    if output == folder or (is_image_file and output.is_relative_to(folder)):
        raise ValueError(
            f"the output would overwrite images in {os.fspath(images)}, the folder given as "
            f"{argument('images')}. Choose another output."
        )


def _record_images_in(folder: str) -> list[str]:
    """The files whose names `_write_folder` might use."""
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return [os.path.join(folder, name) for name in names if _RECORD_IMAGE_NAME.fullmatch(name)]


def _is_ours(path: str | Location) -> bool:
    store, name = store_and_name(path)
    with suppress(OSError):
        if (file := store.file(name)) and file.is_repeatable:
            return _MARK.encode() in file.read_range(0, _MARK_WITHIN_BYTES)
    return False


def _png_mark() -> Any:
    from PIL.PngImagePlugin import PngInfo

    info = PngInfo()
    info.add_text("Software", _MARK)
    return info


def _write_sheet(stream: IO[bytes], records: ShownRecords, *, is_png: bool) -> None:
    render = partial(draw_thumbnail, min_score=records.options.min_score)
    thumbnails = [each for _, _, each in records.render(render, lambda number: THUMBNAIL_SIDE)]
    image = draw_sheet(thumbnails, note=records.remark())
    if is_png:
        image.save(stream, "png", pnginfo=_png_mark())
    else:
        image.save(stream, "jpeg", quality=90, subsampling=0, comment=_MARK)


def _write_folder(folder: Path, records: ShownRecords) -> None:
    """One PNG per record. Each name starts with the record's number, so all names differ."""

    def render(scene: Scene) -> bytes:
        image = draw_scene(scene, scene.visible_boxes(records.options.min_score))
        return to_bytes(image, "png", compress_level=2, pnginfo=_png_mark())

    for number, (_, scene, data) in enumerate(records.render(render, lambda number: None)):
        stem = _IMAGE_SUFFIX.sub("", re.split(r"[/\\]", scene.title[-1000:])[-1])
        stem = re.sub(r"[^\w-]+", "_", stem)[:_MAX_STEM_LENGTH].strip("_")
        (folder / (f"{number:06}-{stem}.png" if stem else f"{number:06}.png")).write_bytes(data)
