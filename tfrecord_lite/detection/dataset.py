"""Random access to samples."""

from __future__ import annotations

import copy
import os

from tfrecord_lite.datasets import dataset
from tfrecord_lite.datasets.views import find_source
from tfrecord_lite.detection.label_maps import LabelMapLike
from tfrecord_lite.detection.reading import SampleMaker
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions


class Dataset(dataset.Dataset):
    """A `tfrecord_lite.Dataset` whose items are samples, and whose batches are lists of them.

    Args:
        source, cache_dir, storage_options: See `tfrecord_lite.Dataset`.
        label_map, images: See `detection.read`.

    Example:
        dataset = detection.Dataset("train.record", label_map="label_map.pbtxt")
        print(len(dataset), dataset[0].truth.names)
    """

    def __init__(
        self,
        source: Source,
        *,
        label_map: LabelMapLike = None,
        images: str | os.PathLike[str] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        files = find_source(source, storage_options)
        self._maker = SampleMaker(label_map, images, storage_options, files)
        super().__init__(
            source if isinstance(source, dataset.Dataset) else files,
            cache_dir=cache_dir,
            storage_options=storage_options,
        )

    def __add__(self: dataset.View, other: dataset.Dataset) -> dataset.View:
        both = dataset.Dataset.__add__(self, other)
        if isinstance(both, Dataset) and isinstance(other, Dataset):
            both._maker = copy.copy(both._maker)
            both._maker.box_formats += other._maker.box_formats
        return both

    def _decode(self, payload: bytes, path: str, index: int) -> Sample:
        return self._maker.from_payload(payload, path, index)
