"""One picture with its objects."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.contents import image_header
from tfrecord_lite.features.images import decode_image, encode_image, open_image


class Sample:
    """One record of a detection dataset. Every attribute but `format` may be assigned to.

    - `image`: given as encoded bytes or a file's path, which are kept untouched, or as an array or
      Pillow image, which becomes a PNG. `encoded` holds those bytes, and is None without pixels.
    - `width`, `height`: as given or stored, else the picture's, else None.
    - `truth`, `predictions`: `Boxes`. `predictions` is None where there are none stored.
    - `features`: every other key, written back unchanged.
    - `path`, `index`, `label_map`: where it was read from, and with which map; else None.
    """

    def __init__(
        self,
        image: Any = None,
        *,
        truth: Boxes | None = None,
        predictions: Boxes | None = None,
        filename: str = "",
        source_id: str = "",
        width: int | None = None,
        height: int | None = None,
        features: Mapping[str, Any] | None = None,
    ) -> None:
        for boxes in (truth, predictions):
            if not isinstance(boxes, Boxes | None):
                raise TypeError(f"truth and predictions are Boxes, not {type(boxes).__name__}")
        self.encoded: bytes | None = None
        self.width: int | None = None
        self.height: int | None = None
        self.image = image
        self.width = self.width if width is None else width
        self.height = self.height if height is None else height
        self.truth = Boxes() if truth is None else truth
        self.predictions = predictions
        is_path = isinstance(image, str | os.PathLike)
        self.filename = filename or (os.path.basename(image) if is_path else "")
        self.source_id = source_id
        self.features = dict(features or {})
        self.path: str | None = None
        self.index: int | None = None
        self.label_map: LabelMap | None = None
        # The keys behind the attributes as they were read, so that writing can keep their form.
        self._stored: dict[str, Any] | None = None

    @property
    def image(self) -> Array | None:
        """uint8 `[height, width, 3]`, decoded anew at each use. EXIF is ignored."""
        if self.encoded is None:
            return None
        try:
            return self._raw_pixels(self.encoded) if self._is_raw else decode_image(self.encoded)
        except DecodeError as error:
            place: dict[str, Any] = {"path": self.path, "index": self.index, "key": keys.ENCODED}
            raise DecodeError(error.args[0], **place) from None

    @image.setter
    def image(self, image: Any) -> None:
        if isinstance(image, str | os.PathLike):
            image = Path(image).read_bytes()
        elif not isinstance(image, bytes | bytearray | memoryview | None):
            image = encode_image(image)
        self._is_raw = False
        self.encoded = bytes(image) if image else None
        if self.encoded and (size := image_size(self.encoded)):
            self.width, self.height = size

    @property
    def format(self) -> str | None:
        """What `encoded` really is, whatever the record says: "jpeg", "png" and so on, or None."""
        if self.encoded is None:
            return None
        if self._is_raw:
            return "raw"
        header = image_header(self.encoded)
        return header.format.lower() if header else None

    def __repr__(self) -> str:
        parts = [repr(self.filename or self.source_id)]
        parts.append(f"{self.width}x{self.height}" if self.width else "no size")
        parts.append(self.format or ("unknown format" if self.encoded else "no pixels"))
        parts.append(f"truth={len(self.truth)}")
        if self.predictions is not None:
            parts.append(f"predictions={len(self.predictions)}")
        return f"<Sample: {', '.join(parts)}>"

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows. Drawing is a layer above, so it is looked up only here."""
        try:
            return encode_image(importlib.import_module("tfrecord_lite.viz").draw(self))
        except (ImportError, DecodeError):
            return None

    def _raw_pixels(self, data: bytes) -> Array:
        pixels = np.frombuffer(data, np.uint8).reshape(self._raw_shape(data))
        return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3].copy()

    def _raw_shape(self, data: bytes) -> tuple[int, int, int]:
        height, width = max(self.height or 0, 0), max(self.width or 0, 0)
        for channels in (3, 1, 4):
            if len(data) == height * width * channels:
                return height, width, channels
        raise DecodeError(
            f"the format is raw, but {len(data):,} bytes are no picture of {width}x{height}"
        )


def image_size(data: bytes) -> tuple[int, int] | None:
    """Width and height from the header. Only the rarer formats need Pillow."""
    header = image_header(data)
    if header is None:
        return None
    if header.width > 0 and header.height > 0:
        return header.width, header.height
    try:
        width, height = open_image(data).size
    except (DecodeError, ImportError):
        return None
    return width, height
