"""Exporting the images of any record, whatever its keys, for `unpack images` and `folders`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrecord_lite.detection import keys
from tfrecord_lite.detection.annotations.dataset_layout import safe_name, stem_of
from tfrecord_lite.detection.annotations.entries import Entry
from tfrecord_lite.detection.annotations.export import Converted, Export
from tfrecord_lite.detection.annotations.image_files import file_for
from tfrecord_lite.detection.annotations.problems import Invalid, brief
from tfrecord_lite.detection.classes import (
    StoredClass,
    box_classes,
    find_classes,
    find_name,
    with_ids_of_map,
)
from tfrecord_lite.detection.image_lookup import ImageFolder
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.parse import parse_sample, text_of, values_under
from tfrecord_lite.errors import argument
from tfrecord_lite.features.images.search import FoundImages, Shape, find_images
from tfrecord_lite.features.values import BYTES

# The image under these keys comes first, and has the suffix of the record's filename.
_IMAGE_KEYS = (keys.ENCODED, "image")
_NUMBER = re.compile("[0-9]+")


class ImageExporter:
    """Finds the images of any record, for the formats "folders" and "images"."""

    def __init__(self, export: Export) -> None:
        self.export, self.table, self.notices = export, export.classes, export.notices
        self._folder = None if export.images is None else ImageFolder(export.images)

    def convert(
        self, features: Mapping[str, Any], path: str, origin: str, split: str | None
    ) -> Converted:
        name = find_name(features)
        found = self._find(features, name)
        image_class = None
        if self.export.format == "folders":
            image_class = _class_of_image(features, self.export.label_key, self.table.given)
            for other in found[1:]:
                notice = f"left out. To export this key instead, give {argument('image_key')}"
                self.notices.add_name(notice, other.key)
            found = found[:1]

        # With several images in a record, their names get the key or the frame's number.
        files = {}
        series = Counter(_NUMBER.sub("0", images.key) for images in found)
        digits = max((len(n) for each in found for n in _NUMBER.findall(each.key)), default=0)
        for images in found:
            stem = safe_name(stem_of(name) or f"{self.export.records:06d}")
            if series[_NUMBER.sub("0", images.key)] > 1:
                stem += f"-{_padded(images.key, digits)}"
            elif images is not found[0]:
                stem += f"-{images.key}"
            _refuse_guess(images, self.export.shape)
            width = max(4, len(str(len(images.frames) - 1)))
            filename = name if images.key in _IMAGE_KEYS else ""
            for number, frame in enumerate(images.frames):
                file = file_for(frame, filename, origin, self.notices)
                files[stem if len(images.frames) == 1 else f"{stem}-{number:0{width}d}"] = file

        folder = self.export.image_folder(split)
        written: dict[Path, bytes] = {}
        for wanted, file in files.items():
            if image_class:
                # The final name is chosen once the class's folder is known.
                stem = f"{self.export.records}_{len(written)}-{safe_name(wanted)}"
            else:
                stem = self.export.new_stem(folder, safe_name(wanted))
            written[folder / (stem + file.suffix)] = file.data
        if not image_class:
            return [], written
        self.table.add(image_class)
        text, label = image_class
        entries = [Entry(origin, each, class_name=text, class_label=label) for each in written]
        return entries, written

    def _find(self, features: Mapping[str, Any], name: str) -> list[FoundImages]:
        found = find_images(features, self.export.image_key, self.export.shape)
        # The usual key comes first, even if it holds a format that is unknown here.
        encoded = values_under(features, keys.ENCODED, BYTES)
        if not (found or self.export.shape) and any(encoded):
            is_raw = b"raw" in map(bytes.lower, values_under(features, keys.FORMAT, BYTES))
            found = [] if is_raw else [FoundImages(keys.ENCODED, encoded)]
        if self._folder and (not found or found[0].is_guess):
            source_id = text_of(b"".join(values_under(features, keys.SOURCE_ID, BYTES)[:1]))
            if path := self._folder.find(name, source_id):
                return [FoundImages(keys.ENCODED, [path.read_bytes()])]
        if not found:
            raise Invalid(
                f"no image was found in it. Give {argument('image_key')} and, for raw pixels, "
                f"{argument('shape')}; or the folder of the image files with {argument('images')}"
            )
        return sorted(found, key=lambda images: images.key not in _IMAGE_KEYS)


def _padded(key: str, digits: int) -> str:
    """The key with zeros before its numbers, so that frame 2 is sorted before frame 10."""
    return _NUMBER.sub(lambda number: number[0].zfill(digits), key)


def _refuse_guess(images: FoundImages, given_shape: Shape | None) -> None:
    """Refuse raw pixels that could as well be read as another image."""
    first = np.asarray(images.frames[0])
    give_shape = f"give {argument('shape')} as {'x'.join(map(str, first.shape))}"
    if images.is_guess:
        raise Invalid(f"{images.key!r} has no stored shape: {give_shape}, if that guess is right")
    if not images.is_type_guess:
        return
    state_type = "read it with Raw(dtype, shape) and write it with Tensor(), which stores the type"
    if first.itemsize == 1 and len(given_shape or ()) != 3:
        raise Invalid(
            f"{images.key!r} may be RGBA or 32-bit. For RGBA, {give_shape}; otherwise {state_type}"
        )
    if first.itemsize == 2 and any((np.asarray(f).view("<i2") < 0).any() for f in images.frames):
        raise Invalid(f"{images.key!r} may be int16 or uint16, which differ here: {state_type}")


def _class_of_image(
    features: Mapping[str, Any], key: str | None, label_map: LabelMap | None
) -> StoredClass:
    """The class under `key` or the usual keys, or else the class that all objects have."""
    its_key, classes = find_classes(features, key)
    if len(classes) > 1:
        raise Invalid(
            f"{its_key!r} has {len(classes)} values, but an image can have only one class"
        )
    if not (classes or key):
        sample = with_ids_of_map(parse_sample(features)[0], label_map)
        classes = list(set(box_classes(sample.truth)))
    if len(classes) != 1:
        found = f"objects of {len(classes)} classes" if classes else "no class"
        raise Invalid(
            f"it has {found}: name the key of the image's class with {argument('label_key')}, or "
            f"unpack as images. Its keys are {brief(sorted(features))}"
        )
    return classes[0]
