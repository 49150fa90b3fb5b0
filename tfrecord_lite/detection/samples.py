"""One image with its objects."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.box_formats import DEFAULT_FORMAT
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.image_faults import why_not_an_image
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.resizing import changed_layers, place_boxes
from tfrecord_lite.errors import DecodeError, EncodeError
from tfrecord_lite.features.images.editing import place_encoded
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.images.pixels import decode_image, encode_image, place_array
from tfrecord_lite.features.images.placement import place
from tfrecord_lite.features.specs import ImageFit, check_fit, height_and_width
from tfrecord_lite.storage.urls import is_url, split_url


class _PillowImage(Protocol):
    """Stands for `PIL.Image.Image`, since Pillow is optional."""

    def getbands(self) -> tuple[str, ...]: ...


ImageLike: TypeAlias = bytes | str | os.PathLike[str] | ArrayLike | _PillowImage | None

_MAX_PATH_CHARACTERS = 4096


class Sample:
    """One record of a detection dataset. Every attribute but `format` can be assigned.

    Args:
        image: Encoded bytes or a file's path, which are stored untouched, or an array or Pillow
            image, which is stored as PNG. None for a record without pixels.
        truth: The true objects. The default is none.
        predictions: The objects that a model found.
        filename: The image's name. The default is the last part of `image`, if that is a path.
        source_id: The image's id in its dataset.
        width, height: The size to store. The default is the image's.
        features: Other keys to store.

    Attributes:
        truth: `Boxes`.
        predictions: `Boxes`, or None if the record has none.
        filename, source_id: Text, or "".
        width, height: As given or stored, else the image's, else None.
        features: Every other key, including a class mask. They are written back unchanged.
        path, index: The file and record that it was read from, or None.
        label_map: The label map that it was read with, or None.

    Raises:
        EncodeError: `image` is not one of the types above, or an array of the wrong shape or type.
        FileNotFoundError: `image` is text that names no local file.

    Example:
        truth = Boxes.from_pixels([[40, 60, 200, 280]], 480, 320, names=["tree"])
        sample = Sample("images/0001.jpg", truth=truth)
    """

    # The layout in which the boxes of TFDS were stored.
    _box_format = DEFAULT_FORMAT

    def __init__(
        self,
        image: ImageLike = None,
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
            if boxes is not None and not isinstance(boxes, Boxes):
                raise TypeError(f"truth and predictions are Boxes, not {type(boxes).__name__}")
        self._encoded: bytes | None = None
        self._is_raw = False
        self.width: int | None = None
        self.height: int | None = None
        if image is not None:
            self.image = image
        self.width = self.width if width is None else width
        self.height = self.height if height is None else height
        self.truth = Boxes() if truth is None else truth
        self.predictions = predictions
        self.filename = filename
        if not filename and isinstance(image, str | os.PathLike):
            self.filename = os.path.basename(image)
        self.source_id = source_id
        self.features = dict(features or {})
        self.path: str | None = None
        self.index: int | None = None
        self.label_map: LabelMap | None = None
        # The keys behind the attributes as they were read, so that writing can keep their form.
        # None for a new sample.
        self._stored: dict[str, Any] | None = None

    def __copy__(self) -> Sample:
        # As for `Boxes`, the default is slow.
        sample = object.__new__(type(self))
        sample.__dict__ = self.__dict__.copy()
        return sample

    @property
    def encoded(self) -> bytes | None:
        """The bytes of the image file, or None. Assigning an image updates `width` and `height`."""
        return self._encoded

    @encoded.setter
    def encoded(self, data: bytes | None) -> None:
        if not isinstance(data, bytes | bytearray | memoryview | None):
            raise TypeError(
                f"encoded takes the bytes of an image file, not {type(data).__name__}. "
                "Assign a path, an array or a Pillow image to `image`."
            )
        self._encoded = bytes(data) if data else None
        if self._encoded and (size := image_size(self._encoded)):
            self._is_raw = False
            self.width, self.height = size

    @property
    def image(self) -> Array | None:
        """uint8 `[height, width, 3]`, decoded again at each use, or None. EXIF is ignored.

        It can be assigned whatever `Sample` takes as `image`, which updates `width` and `height`.

        Raises:
            DecodeError: The stored bytes are damaged, or are not an image.
        """
        if self._encoded is None:
            return None
        try:
            return self._decode(self._encoded)
        except DecodeError as error:
            raise DecodeError(
                error.problem, path=self.path, index=self.index, key=keys.ENCODED
            ) from None

    @image.setter
    def image(self, image: ImageLike) -> None:
        self.encoded = _as_bytes(image)
        self._is_raw = False

    @property
    def format(self) -> str | None:
        """What `encoded` really is, whatever the record says: "jpeg", "png" and so on, or None."""
        if self._encoded is None:
            return None
        if self._is_raw:
            return "raw"
        header = image_header(self._encoded)
        return header.format.lower() if header else None

    def resize(self, size: tuple[int, int], fit: ImageFit = "cover") -> Sample:
        """Make a sample of another size. Boxes, masks, keypoints, areas and the class mask follow.

        A JPEG or WebP image is encoded again at quality 95, raw pixels stay raw, and other formats
        become PNG.

        Args:
            size: The new height and width.
            fit: As for `Image`. "cover" cuts boxes at the new edges, drops the objects beyond
                them, and makes the keypoints there unlabelled. "pad" also pads masks with zeros.

        Returns:
            A new sample. This one is unchanged.

        Raises:
            ValueError: An argument is invalid, there is no image, or the boxes are in pixels.
            DecodeError: The image or a mask is damaged.

        Example:
            square = sample.resize((640, 640), fit="pad")
        """
        check_fit(fit)
        new, data = height_and_width(size)[::-1], self._encoded
        if data is None:
            raise ValueError(f"{self!r} has no image to resize: read it with images=FOLDER")
        resized = copy.copy(self)
        try:
            raw = raw_pixels(data, self.width, self.height) if self._is_raw else None
            old = image_size(data) if raw is None else (raw.shape[1], len(raw))
            if old is None:
                raise DecodeError(why_not_an_image(data, self.width, self.height))
            placement = place(old, new, fit)

            def change(image: bytes, is_mask: bool = False) -> bytes:
                return place_encoded(
                    image, placement, "nearest" if is_mask else "bilinear", fast=True
                )

            resized.features = self.features | changed_layers(self.features, change)
            if raw is not None:
                resized._encoded = place_array(raw, placement, fast=True).tobytes()
            elif old != new:
                resized._encoded = change(data)
        except DecodeError as error:
            raise DecodeError(error.problem, path=self.path, index=self.index) from None
        resized.width, resized.height = new
        resized.truth = place_boxes(self.truth, old, placement)
        if self.predictions is not None:
            resized.predictions = place_boxes(self.predictions, old, placement)
        return resized

    def __repr__(self) -> str:
        parts = [repr(self.filename or self.source_id)]
        parts.append(f"{self.width}x{self.height}" if self.width else "no size")
        parts.append(self.format or ("unknown format" if self._encoded else "no pixels"))
        parts.append(f"truth={len(self.truth)}")
        if self.predictions is not None:
            parts.append(f"predictions={len(self.predictions)}")
        return f"<Sample: {', '.join(parts)}>"

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # Pickles of version 1 hold `encoded` as a plain attribute.
        if "encoded" in state:
            self._encoded = vars(self).pop("encoded")

    def _repr_png_(self) -> bytes | None:
        """What a notebook shows: the image with its boxes."""
        from tfrecord_lite import viz

        try:
            return encode_image(viz.draw(self))
        except (ImportError, DecodeError):
            return None

    def _decode(self, data: bytes) -> Array:
        if self._is_raw:
            pixels = raw_pixels(data, self.width, self.height)
            return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3].copy()
        if image_header(data) is None:
            raise DecodeError(why_not_an_image(data, self.width, self.height))
        return decode_image(data)


def box_groups(sample: Sample) -> list[tuple[keys.Group, Boxes]]:
    """The true boxes, and the predicted ones if there are any, each with the group of its keys."""
    groups = (keys.TRUTH, sample.truth), (keys.PREDICTIONS, sample.predictions)
    return [(group, boxes) for group, boxes in groups if boxes is not None]


def shallow_copy(sample: Sample) -> Sample:
    """A copy whose attributes, and those of its boxes, can be assigned. Arrays are shared."""
    sample = copy.copy(sample)
    sample.truth, sample.predictions = copy.copy(sample.truth), copy.copy(sample.predictions)
    return sample


def size_of(sample: Sample) -> tuple[int, int] | None:
    return (sample.width, sample.height) if sample.width and sample.height else None


def image_size(data: bytes) -> tuple[int, int] | None:
    """The width and height in an image's header, or None if there is no valid one."""
    header = image_header(data)
    return header.size if header else None


def raw_pixels(data: bytes, width: int | None, height: int | None) -> Array:
    """The uint8 `[height, width, channels]` of an image whose format is "raw"."""
    height, width = max(height or 0, 0), max(width or 0, 0)
    for channels in (3, 1, 4):
        if len(data) == height * width * channels:
            return np.frombuffer(data, np.uint8).reshape(height, width, channels)
    raise DecodeError(
        f"the format is raw, but {len(data):,} bytes are not a uint8 image of {width}x{height}"
    )


def _as_bytes(image: ImageLike) -> bytes | None:
    if image is None:
        return None
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    if isinstance(image, str | os.PathLike):
        return _read_file(os.fsdecode(image))
    if hasattr(image, "read"):
        raise EncodeError("the image is an open file. Give the result of its read().")
    return encode_image(image)


def _read_file(path: str) -> bytes:
    if is_url(path):
        raise FileNotFoundError(f"the image {split_url(path)[0]} is a URL. Download it first.")
    if path.startswith("data:") or len(path) > _MAX_PATH_CHARACTERS:
        cause = why_not_an_image(path.encode(errors="replace"))
        raise FileNotFoundError(f"text is taken for the path of an image file, but {cause}.")
    return Path(path).read_bytes()
