"""The layouts of TFDS's boxes, and which one a folder declares in its `features.json`."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.tfds_json import MAX_FILE_BYTES, leaves_in
from tfrecord_lite.storage.files import NamedFile, RecordFile, StreamFile
from tfrecord_lite.storage.paths import Location, name_of, path_beside, read_text, with_name

TFDS_BOX_KEYS = ("objects/bbox", "bobjects/bbox", "faces/bbox")
DEFAULT_FORMAT = "REL_YXYX"
_FORMATS = (DEFAULT_FORMAT, "REL_XYXY", "YXYX", "XYXY", "XYWH")


def to_xyxyn(rows: Array, box_format: str, width: int, height: int) -> Array:
    """Stored boxes `[n, 4]` as xmin, ymin, xmax, ymax from 0 to 1."""
    corners = rows[:, [1, 0, 3, 2]] if box_format.endswith("YXYX") else rows
    if box_format.startswith("REL"):
        return corners
    corners = corners.astype(np.float64)
    if box_format == "XYWH":
        corners[:, 2:] += corners[:, :2]
    return (corners / (width, height, width, height)).astype(np.float32)


def from_xyxyn(corners: Array, box_format: str, width: int, height: int) -> Array:
    """The inverse of `to_xyxyn`."""
    if not box_format.startswith("REL"):
        corners = corners * (width, height, width, height)
    if box_format == "XYWH":
        corners[:, 2:] -= corners[:, :2]
    return corners[:, [1, 0, 3, 2]] if box_format.endswith("YXYX") else corners


class BoxFormats:
    """The box format of the records in some files. It can be pickled.

    A folder's `features.json` is read once, at its first record with the boxes of TFDS.
    """

    def __init__(self, files: Iterable[RecordFile] = ()) -> None:
        self._files = {
            file.name: file for file in files if not isinstance(file, StreamFile | NamedFile)
        }
        self._declared: dict[str, dict[str, str]] = {}

    def __add__(self, other: BoxFormats) -> BoxFormats:
        return BoxFormats([*self._files.values(), *other._files.values()])

    def of(self, path: str | None, features: Mapping[str, Any]) -> str:
        """The format for a record of the file that is named `path`."""
        key = next(filter(features.__contains__, TFDS_BOX_KEYS), None)
        if key is None or path is None or path not in self._files:
            return DEFAULT_FORMAT
        place = path_beside(self._files[path], "")
        name = name_of(place).removesuffix(os.path.basename(name_of(place))) + "features.json"
        if name not in self._declared:
            self._declared[name] = _declared_in(with_name(place, name))
        box_format = self._declared[name].get(key, DEFAULT_FORMAT)
        if box_format not in _FORMATS:
            problem = f'set its "bboxFormat" to one of {", ".join(_FORMATS)}'
            raise DecodeError(f"the boxes have no known format: {problem}", path=name, key=key)
        return box_format


def _declared_in(path: str | Location) -> dict[str, str]:
    # A signed URL gives access to one file only.
    absent = FileNotFoundError if isinstance(path, str) else (FileNotFoundError, PermissionError)
    try:
        leaves = [*leaves_in(json.loads(read_text(path, limit=MAX_FILE_BYTES)))]
    except absent:
        return {}
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise DecodeError(
            "it cannot be read, so the format of the boxes is unknown. Restore it, or remove it if "
            "they are ymin, xmin, ymax, xmax from 0 to 1.",
            path=name_of(path),
        ) from None
    return {leaf.key: leaf.box_format for leaf in leaves if leaf.box_format is not None}
