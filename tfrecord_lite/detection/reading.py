"""Reading records as samples."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.image_folders import ImageFolder
from tfrecord_lite.detection.label_maps import LabelMap, LabelMapLike, as_label_map
from tfrecord_lite.detection.parse import parse_sample
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.decoder import decode
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.storage.sources import Source

UNKNOWN_LABEL, UNKNOWN_NAME = -1, ""


def read(
    source: Source,
    *,
    label_map: LabelMapLike = None,
    images: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Iterator[Sample]:
    """Each record as a `Sample`. See `tfrecord_lite.read_records` for `source` and the options.

    `label_map`, a `LabelMap`, dict or path, fills in the labels or names that a record lacks.
    `images` is a folder with the pictures of records that hold no pixels.
    """
    maker = SampleMaker(label_map, images)
    return (
        maker.from_payload(*each) for each in records_in(RecordReader(source, **options).blocks())
    )


def records_in(blocks: Iterable[Block]) -> Iterator[tuple[bytes, str, int]]:
    """Each payload, with its file and record number."""
    for block in blocks:
        yield from zip(block.payloads.tolist(), block.paths, block.indexes.tolist(), strict=True)


class SampleMaker:
    """Makes samples with one label map and folder of pictures. It pickles."""

    def __init__(
        self, label_map: LabelMapLike = None, images: str | os.PathLike[str] | None = None
    ) -> None:
        self.label_map = as_label_map(label_map)
        self._folder = None if images is None else ImageFolder(images)

    def from_payload(
        self, payload: bytes, path: str | None = None, index: int | None = None
    ) -> Sample:
        try:
            features = decode(payload)
        except DecodeError as error:
            error.path, error.index = path, index
            raise
        return self.from_features(features, path, index)

    def from_features(
        self, features: Mapping[str, Any], path: str | None = None, index: int | None = None
    ) -> Sample:
        """From a dict such as `read` gives without a schema."""
        sample, faults = parse_sample(features)
        for fault in faults:
            if fault.fatal:
                problem = f"{fault.problem}. `tfrecord-lite check` lists all such records."
                raise DecodeError(problem, path=path, index=index, key=fault.key)
        return self.completed(sample, path, index)

    def completed(self, sample: Sample, path: str | None, index: int | None) -> Sample:
        """A freshly parsed sample, with all that does not come from its record."""
        sample.path, sample.index, sample.label_map = path, index, self.label_map
        for group, boxes in ((keys.TRUTH, sample.truth), (keys.PREDICTIONS, sample.predictions)):
            if boxes is not None:
                boxes._place = {"path": path, "index": index, "key": group.prefix + keys.MASK}
                if self.label_map is not None:
                    fill_in(boxes, self.label_map)
        if sample.encoded is None and self._folder is not None:
            stored_size = sample.width, sample.height
            sample.image = self._folder.find(sample.filename, sample.source_id)
            if all(stored_size):
                sample.width, sample.height = stored_size
        return sample


def fill_in(boxes: Boxes, label_map: LabelMap) -> None:
    """Supply the labels or the names, if only one of the two is there."""
    if boxes.labels is None and boxes.names is not None:
        ids = map(label_map.id_of, boxes.names)
        boxes.labels = np.array([UNKNOWN_LABEL if each is None else each for each in ids], np.int64)
        boxes._filled = "labels"
    elif boxes.names is None and boxes.labels is not None:
        boxes.names = [label_map.get(label, UNKNOWN_NAME) for label in boxes.labels.tolist()]
        boxes._filled = "names"
    else:
        return
    boxes._as_filled = np.array(getattr(boxes, boxes._filled), object)
    boxes._filled_from = label_map
