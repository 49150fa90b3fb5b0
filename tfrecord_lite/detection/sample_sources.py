"""Samples in place of a source. They are stored in a temporary file, and read like any view."""

from __future__ import annotations

import os
import weakref
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets import dataset
from tfrecord_lite.datasets.order.positions import RecordNumbers, as_array
from tfrecord_lite.datasets.random_access import RecordIndex
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.views import ViewFiles, find_source
from tfrecord_lite.detection import keys, parse
from tfrecord_lite.detection.box_formats import DEFAULT_FORMAT, from_xyxyn
from tfrecord_lite.detection.dataset import Dataset
from tfrecord_lite.detection.label_maps import LabelMap, LabelMapLike, as_label_map
from tfrecord_lite.detection.samples import Sample, box_groups, shallow_copy, size_of
from tfrecord_lite.detection.writing import features_of, naming_sample
from tfrecord_lite.features.encoding.encoder import encode
from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.framing.scanner import BLOCK_BYTES
from tfrecord_lite.storage.files import NamedFile, RecordFile
from tfrecord_lite.storage.sources import Source, is_one_entry, no_entries_error
from tfrecord_lite.storage.spool import Spool
from tfrecord_lite.storage.urls import StorageOptions

SampleSource: TypeAlias = Source | Iterable[Sample]
# An item that should be a sample, and its record's file and index if a dataset knows them.
_Placed: TypeAlias = tuple[Any, tuple[str, int] | None]

# The path of the samples that were not read from a file.
_NO_FILE = "<samples>"


class FoundSamples(NamedTuple):
    """What to give `RecordReader`, and the label map and folder of images to use."""

    files: list[RecordFile]
    label_map: LabelMap | None
    images: str | os.PathLike[str] | None


def find_samples(
    source: SampleSource,
    storage_options: StorageOptions,
    selection: Selection | None = None,
    label_map: LabelMapLike = None,
    images: str | os.PathLike[str] | None = None,
    *,
    needs_pixels: bool = True,
    progress: bool = False,
    **finding: Any,
) -> FoundSamples:
    """Like `find_source`, which gets `finding`, but it also takes samples.

    They are consumed now, in the caller's thread, and only as far as `selection` may reach.
    `label_map` and `images`, if given, take the place of those that the source was read with.
    """
    label_map = as_label_map(label_map, storage_options)
    first, entries = _first_and_all(source)
    placed: Iterable[_Placed]
    maker = first._maker if isinstance(first, Dataset) else None
    if isinstance(first, dataset.Dataset) and any(map(_is_mapped, entries)):
        placed = chain.from_iterable(map(_with_places, entries))
    elif isinstance(first, Sample):
        placed = ((sample, None) for sample in entries)
    else:
        files = find_source(entries, storage_options, **finding)
        if maker:
            label_map = maker.label_map if label_map is None else label_map
            images = maker.images if images is None else images
        return FoundSamples(files, label_map, images)

    selection = selection or Selection()
    if selection.limit is not None and not selection.conditions:
        placed = islice(placed, selection.start + selection.limit)
    needs_pixels |= any(_holds_pixels(condition.key) for condition in selection.conditions)
    with progress_bar(placed, shown=progress) as counted:
        stored = _StoredSamples(counted, needs_pixels=needs_pixels)
    if label_map is None:
        label_map = stored.label_map or (maker.label_map if maker else None)
    return FoundSamples(ViewFiles(stored, range(len(stored))), label_map, images)


def left_out_of(source: SampleSource) -> ViewFiles | None:
    """The records that a view, mapped or not, leaves out of its files. None if there are none."""
    if not isinstance(source, dataset.Dataset) or (view := source._stored()).is_whole():
        return None
    others = np.setdiff1d(np.arange(len(view.records)), as_array(view.numbers))
    return ViewFiles(view.records, others)


def _first_and_all(source: Any) -> tuple[object, Any]:
    """The first entry, and all entries with that one still among them. Samples are taken lazily."""
    if is_one_entry(source):
        return source, [source]
    if isinstance(source, list | tuple | set | frozenset):
        return next(iter(source), None), source
    rest = iter(source)
    for first in rest:
        return first, chain([first], rest) if isinstance(first, Sample) else [first, *rest]
    raise no_entries_error(source)


def _is_mapped(entry: object) -> bool:
    return isinstance(entry, dataset.Dataset) and bool(entry._functions)


def _holds_pixels(key: str) -> bool:
    return key in ("image", keys.ENCODED, keys.FORMAT, keys.SHA256) or key.endswith(keys.MASK)


def _with_places(view: dataset.Dataset) -> Iterator[_Placed]:
    """Each item with its record's file and index, which a newly made sample does not know."""
    files = view._stored()
    for item, number in zip(view, files.numbers, strict=True):
        file, index, _, _ = files.records._place(int(number))
        yield item, (file.name, index)


class _StoredSamples(RecordIndex):
    """Samples as records, each under the path and index that it was read from.

    It has only the part of `RecordIndex` that `ViewFiles` needs for reading.
    """

    def __init__(self, placed: Iterable[_Placed], *, needs_pixels: bool) -> None:
        self.label_map: LabelMap | None = None
        self.paths: list[str] = []
        self._indexes, self._offsets = array("q"), array("q", [0])
        self._spool = Spool()
        weakref.finalize(self, self._spool.close)
        for number, (sample, place) in enumerate(placed):
            with naming_sample(sample, number):
                self._spool.append(encode(_features(sample, needs_pixels=needs_pixels)))
            if place is None and sample.path is not None and sample.index is not None:
                place = sample.path, sample.index
            path, index = place or (_NO_FILE, number)
            self.paths.append(path)
            self._indexes.append(index)
            self._offsets.append(self._spool.size)
            self.label_map = self.label_map or sample.label_map
        self.originals = [NamedFile(path) for path in dict.fromkeys(self.paths or [_NO_FILE])]

    def __len__(self) -> int:
        return len(self.paths)

    def events(self, selection: RecordNumbers, max_record_bytes: int) -> Iterator[Block]:
        numbers = map(int, selection)
        while True:
            taken, payloads, size = [], [], 0
            while size < BLOCK_BYTES and (number := next(numbers, None)) is not None:
                taken.append(number)
                payloads.append(self._spool.read(*self._offsets[number : number + 2]))
                size += len(payloads[-1])
            if not taken:
                return
            paths = np.array([self.paths[number] for number in taken], object)
            indexes = np.array([self._indexes[number] for number in taken], np.int64)
            yield Block(Payloads.of(payloads), paths, indexes)


def _features(sample: Sample, *, needs_pixels: bool) -> dict[str, Any]:
    """The record that reads back as this sample."""
    if not needs_pixels:
        sample = shallow_copy(sample)
        sample._encoded = None
        for _, boxes in box_groups(sample):
            boxes.masks = None
    features = features_of(sample)
    if not needs_pixels and (size := size_of(sample)):
        features[keys.WIDTH], features[keys.HEIGHT] = map(int, size)
    # With the standard keys beside its own, a record of TFDS would seem to count classes from 1.
    for alias, standard in parse.aliases_in(sample._stored or {}).items():
        if alias in features:
            is_flat = standard == parse.FLAT_CORNERS
            for key in parse.CORNER_KEYS if is_flat else [standard]:
                features.pop(key, None)
            if is_flat:
                corners = np.asarray(sample.truth.xyxyn, np.float32).reshape(-1, 4)
                features[alias] = from_xyxyn(corners, DEFAULT_FORMAT, 1, 1).ravel()
    return features
