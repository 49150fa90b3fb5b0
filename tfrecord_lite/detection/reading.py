"""Reading records as samples."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.reader import RecordReader, decode_rows
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.views import ViewFiles
from tfrecord_lite.datasets.where.conditions import Where
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.box_formats import BoxFormats
from tfrecord_lite.detection.classes import map_for_labels_of
from tfrecord_lite.detection.image_lookup import ImageFolder
from tfrecord_lite.detection.label_maps import LabelMapLike, as_label_map
from tfrecord_lite.detection.parse import Fault, parse_sample
from tfrecord_lite.detection.samples import Sample, box_groups
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.decoder import decode, decoder_for
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions


def read(
    source: Source,
    *,
    label_map: LabelMapLike = None,
    images: str | os.PathLike[str] | None = None,
    where: Where = None,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    shuffle: Shuffle | None = None,
    shard: tuple[int, int] | None = None,
    storage_options: StorageOptions = None,
) -> Iterator[Sample]:
    """Read each record as a `Sample`.

    Args:
        source: See `tfrecord_lite.read_records`.
        label_map: A `LabelMap`, dict, path or URL. It fills in the labels or the names of a record
            that has only one of the two.
        images: A folder with the images of records that hold no pixels. They are found by filename
            or else source id, also in subfolders. Without a clear match, `image` stays None.
        where, compression, on_corrupt, max_record_bytes, shuffle, shard, storage_options: See
            `tfrecord_lite.read_records`.

    Yields:
        One `Sample` per record.

    Raises:
        DecodeError: A record's lists differ in length, or a key has the wrong kind.
        CorruptRecordError: A file is damaged.

    Example:
        for sample in detection.read("train.record", label_map="label_map.pbtxt"):
            print(sample.filename, sample.truth.names)
    """
    maker = SampleMaker(label_map, images, storage_options)
    options = ReadOptions(
        compression, on_corrupt, max_record_bytes, storage_options, shuffle=shuffle, shard=shard
    )
    return maker.samples(RecordReader(source, options, selection=Selection(where)))


def parts_of(files: list[RecordFile]) -> list[list[RecordFile]]:
    """Each file as a source of its own. A view stays whole, as its order may mix its files."""
    return [files] if isinstance(files, ViewFiles) else [[file] for file in files]


def each_decoded(blocks: Iterable[Block]) -> Iterator[tuple[dict[str, Any], str, int]]:
    """Each record's features, the name of its file, and its index in that file."""
    decoder = decoder_for(None)
    for block in blocks:
        rows = decode_rows([block], decoder)
        yield from zip(rows, block.paths.tolist(), block.indexes.tolist(), strict=True)


def fatal_error(faults: Iterable[Fault], path: str | None, index: int | None) -> DecodeError | None:
    """The error for the first fault that keeps a record from being read as a sample."""
    for fault in faults:
        if fault.fatal:
            problem = f"{fault.problem}. `tfrecord-lite check` lists all such records."
            return DecodeError(problem, path=path, index=index, key=fault.key)
    return None


class SampleMaker:
    """Makes samples with one label map and one folder of images. It can be pickled.

    `files` are those that the records come from. `samples` takes them from its reader.
    """

    def __init__(
        self,
        label_map: LabelMapLike = None,
        images: str | os.PathLike[str] | None = None,
        storage_options: StorageOptions = None,
        files: Iterable[RecordFile] = (),
    ) -> None:
        self.box_formats = BoxFormats(files)
        self.label_map = as_label_map(label_map, storage_options)
        self.images = images
        self._folder = None if images is None else ImageFolder(images)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SampleMaker):
            return False
        return (self.label_map, self._folder) == (other.label_map, other._folder)

    def samples(self, reader: RecordReader) -> Iterator[Sample]:
        self.box_formats = BoxFormats(reader.files)
        return (self.from_features(*record) for record in each_decoded(reader.blocks()))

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
        """From a dict such as `tfrecord_lite.read` gives without a schema."""
        sample, faults = parse_sample(features, self.box_formats.of(path, features))
        if error := fatal_error(faults, path, index):
            raise error
        return self.completed(sample, path, index)

    def completed(self, sample: Sample, path: str | None, index: int | None) -> Sample:
        """Add to a parsed sample its location, the label map's classes and the folder's image."""
        sample.path, sample.index, sample.label_map = path, index, self.label_map
        label_map = map_for_labels_of(sample, self.label_map)
        for group, boxes in box_groups(sample):
            boxes._place = {"path": path, "index": index, "key": group.prefix + keys.MASK}
            if label_map is not None:
                boxes._fill_classes(label_map)
        if sample.encoded is None and self._folder is not None:
            stored_size = sample.width, sample.height
            sample.image = self._folder.find(sample.filename, sample.source_id)
            if all(stored_size):
                sample.width, sample.height = stored_size
        return sample
