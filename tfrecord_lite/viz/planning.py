"""What `view` settles before it draws: the kind of output, how many records, and where."""

from __future__ import annotations

import os
import re
from typing import Any

from tfrecord_lite.datasets.reader import count
from tfrecord_lite.detection.label_maps import LabelMapLike
from tfrecord_lite.errors import TFRecordError
from tfrecord_lite.storage.files import LocalFile, RecordFile
from tfrecord_lite.storage.sources import refuse_to_overwrite
from tfrecord_lite.viz.sheet import MOST_TILES

GALLERY, SHEET, FOLDER = "gallery", "contact sheet", "folder"
_KINDS = {".html": GALLERY, ".htm": GALLERY, ".png": SHEET, ".jpg": SHEET, ".jpeg": SHEET}
_USUAL_RECORDS = {GALLERY: 2000, SHEET: 48}
_MOST_RECORDS = {GALLERY: 20_000, SHEET: MOST_TILES}
# Counting what is left out takes about a second at this size, and is not worth more.
_MOST_BYTES_TO_COUNT = 2**30


def kind_of_output(output: str) -> str:
    if not output or "://" in output:
        raise ValueError(f"the output must be a local file or folder, not {output!r}")
    if os.path.isdir(output):
        return FOLDER
    suffix = os.path.splitext(output)[1].lower()
    if suffix not in _KINDS and (os.path.exists(output) or re.fullmatch(r"\.[a-z]{2,4}", suffix)):
        raise ValueError(
            f"cannot write {output}. Name a .html file for a gallery, a .png or .jpg file for a "
            "contact sheet, or a folder, with a / at its end, for one picture a record."
        )
    return _KINDS.get(suffix, FOLDER)


def limit_for(kind: str, limit: int | None) -> int | None:
    if limit is None:
        return _USUAL_RECORDS.get(kind)
    if limit < 1:
        raise ValueError("-n must be at least 1")
    if limit > _MOST_RECORDS.get(kind, limit):
        raise ValueError(
            f"a {kind} holds at most {_MOST_RECORDS[kind]:,} records. For more, write to a folder."
        )
    return limit


def protect_inputs(
    output: str, files: list[RecordFile], label_map: LabelMapLike, images: str | None
) -> None:
    label_files = (
        [LocalFile(label_map)] if isinstance(label_map, str) and os.path.isfile(label_map) else []
    )
    refuse_to_overwrite([*files, *label_files], [output])
    if images is not None:
        inside, folder = (os.path.join(os.path.realpath(path), "") for path in (output, images))
        is_picture = _KINDS.get(os.path.splitext(output)[1].lower()) == SHEET
        if inside == folder or (
            is_picture and inside.startswith(folder) and os.path.exists(output)
        ):
            raise ValueError(f"the output would overwrite pictures in {images}: name another")


def count_if_quick(files: list[RecordFile], options: dict[str, Any]) -> int | None:
    sizes = [file.size() if isinstance(file, LocalFile) else None for file in files]
    if None in sizes or sum(filter(None, sizes)) > _MOST_BYTES_TO_COUNT:
        return None
    try:
        return count(files, **options | {"on_corrupt": lambda error: None})
    except TFRecordError:
        return None


def title_of(files: list[RecordFile]) -> str:
    first, others = os.path.basename(files[0].name), len(files) - 1
    return first + f" and {others:,} more file{'s' * (others > 1)}" * bool(others)
