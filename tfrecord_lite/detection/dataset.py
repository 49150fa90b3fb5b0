"""Samples by number."""

from __future__ import annotations

import os

from tfrecord_lite.datasets import dataset
from tfrecord_lite.detection.label_maps import LabelMapLike
from tfrecord_lite.detection.reading import SampleMaker
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.storage.sources import Source


class Dataset(dataset.Dataset):
    """A `tfrecord_lite.Dataset` whose items are samples, and whose batches are lists of them.

    See `detection.read` for `label_map` and `images`.
    """

    def __init__(
        self,
        source: Source,
        *,
        label_map: LabelMapLike = None,
        images: str | os.PathLike[str] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self._maker = SampleMaker(label_map, images)
        super().__init__(source, cache_dir=cache_dir)

    def _decode(self, payload: bytes, path: str, index: int) -> Sample:
        return self._maker.from_payload(payload, path, index)
