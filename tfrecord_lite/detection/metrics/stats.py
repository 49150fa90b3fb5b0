"""`stats`: the classes, boxes and images of a dataset, counted for each split."""

from __future__ import annotations

import os
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._progress import progress_bar
from tfrecord_lite._reports import Table, as_html, number
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.where.conditions import Where
from tfrecord_lite.detection.box_faults import rows_in_pixels
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.classes import (
    MAX_CLASSES,
    ClassKey,
    ClassNames,
    StoredClass,
    box_classes,
    class_key,
    class_keys,
    classes_of,
    find_classes,
    with_ids_of_map,
)
from tfrecord_lite.detection.label_maps import LabelMap, LabelMapLike
from tfrecord_lite.detection.metrics.objects import true_objects_of
from tfrecord_lite.detection.reading import SampleMaker, each_decoded
from tfrecord_lite.detection.sample_sources import SampleSource, find_samples
from tfrecord_lite.detection.samples import Sample, size_of
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.images.placement import Size
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.split_names import split_names
from tfrecord_lite.storage.urls import StorageOptions

_SPLIT_ORDER = ("train", "val", "test", "other")
_MAX_WAITING_BOXES = 1024
# The fields of `Stats` that are single counts, with their titles.
_TOTALS = {
    "records": "records",
    "records_without_size": "records without a size",
    "boxes": "boxes",
    "crowd_boxes": "crowd boxes",
    "invalid_boxes": "invalid boxes",
    "predictions": "predictions",
}


class _Bins:
    """The ranges of a histogram. Each includes its lower edge."""

    def __init__(self, title: str, edges: Sequence[float], labels: Sequence[str] = ()) -> None:
        self.title, self.edges = title, edges
        between = [f"{low:g} to {high:g}" for low, high in pairwise(edges)]
        self.labels = labels or [f"under {edges[0]:g}", *between, f"{edges[-1]:g} or more"]


_RATIOS = (0.25, 0.5, 0.8, 1.25, 2, 4)
_HISTOGRAMS = {
    "boxes_per_image": _Bins(
        "boxes per image",
        (1, 2, 3, 6, 11, 21, 51, 101),
        ("0", "1", "2", "3 to 5", "6 to 10", "11 to 20", "21 to 50", "51 to 100", "over 100"),
    ),
    "coco_sizes": _Bins("COCO size", (32**2, 96**2), ("small", "medium", "large")),
    "box_sizes": _Bins("box size in pixels", (8, 16, 32, 64, 128, 256, 512)),
    "relative_box_sizes": _Bins("box size in % of image", (2, 5, 10, 25, 50, 75)),
    "box_aspect_ratios": _Bins("box width / height", _RATIOS),
    "image_sizes": _Bins("image's longer side", (64, 128, 256, 512, 1024, 2048, 4096)),
    "image_aspect_ratios": _Bins("image width / height", _RATIOS),
}


@dataclass(frozen=True)
class ClassStats:
    """How often a class occurs.

    Attributes:
        boxes: Its boxes.
        images: The images that have such a box or, in classification data, this class.
    """

    boxes: int
    images: int


@dataclass(frozen=True)
class Stats:
    """What `stats` returns. A notebook shows it as tables.

    A histogram maps each range, such as "16 to 32", to a count. A range of sizes or ratios includes
    its lower edge only. Histograms in pixels, and of ratios, leave out records without a size.

    Attributes:
        records: The number of records.
        boxes: The number of true boxes.
        crowd_boxes: How many of them are crowds.
        invalid_boxes: How many are inverted, empty, not finite or in pixels. Histograms omit them.
        predictions: The number of predicted boxes. Nothing else counts them.
        records_without_size: Records with neither a stored size nor an image.
        classes: By name, in order of id. It includes the label map's unused classes.
        widths, heights: The smallest and largest of the images, or None.
        boxes_per_image: A histogram of records.
        coco_sizes: The "small", "medium" and "large" boxes, by their stored area if there is one.
        box_sizes: A histogram of the square root of width times height, in pixels.
        relative_box_sizes: The same, as a percentage of the image's.
        box_aspect_ratios, image_aspect_ratios: Histograms of width divided by height.
        image_sizes: A histogram of the longer side, in pixels.
        splits: The same statistics for "train", "val", "test" and "other". Empty if no file's
            path names a split.
    """

    records: int
    boxes: int
    crowd_boxes: int
    invalid_boxes: int
    predictions: int
    records_without_size: int
    classes: dict[str, ClassStats]
    widths: tuple[int, int] | None
    heights: tuple[int, int] | None
    boxes_per_image: dict[str, int]
    coco_sizes: dict[str, int]
    box_sizes: dict[str, int]
    relative_box_sizes: dict[str, int]
    box_aspect_ratios: dict[str, int]
    image_sizes: dict[str, int]
    image_aspect_ratios: dict[str, int]
    splits: dict[str, Stats]

    def _repr_html_(self) -> str:
        return as_html(stats_tables(self))


def stats(
    source: SampleSource,
    label_map: LabelMapLike = None,
    *,
    where: Where = None,
    progress: bool = False,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> Stats:
    """Count the classes, and the sizes of boxes and images, in detection or classification data.

    Args:
        source: See `tfrecord_lite.read_records`, or any iterable of samples. Give all the splits,
            to compare them.
        label_map: A `LabelMap`, dict, path or URL. It names the classes that have only an id.
        progress: Show a progress bar, if standard error is a terminal.
        where, compression, on_corrupt, max_record_bytes, storage_options: See
            `tfrecord_lite.read_records`.

    Returns:
        The statistics of all records, and in `splits` those of each split.

    Raises:
        DecodeError: A record's lists differ in length, or a key has the wrong kind.
        CorruptRecordError: A file is damaged.

    Example:
        result = detection.stats(["train.record", "val.record"], "label_map.pbtxt")
        print(result.classes["cat"].boxes, result.splits["val"].records)
    """
    selection = Selection(where)
    options = ReadOptions(compression, on_corrupt, max_record_bytes)
    found = find_samples(
        source,
        storage_options,
        selection,
        label_map,
        needs_pixels=False,
        progress=progress,
        inspecting=True,
    )
    counter = StatsCounter(found.label_map)
    reader = RecordReader(found.files, options, selection=selection)
    splits = _splits_of([file.name for file in reader.files])
    maker = SampleMaker(files=reader.files)
    with progress_bar(each_decoded(reader.blocks()), shown=progress) as records:
        for features, path, index in records:
            counter.add(maker.from_features(features, path, index), splits[path])
    return counter.result(empty_splits=[split for split in splits.values() if split])


def _splits_of(paths: list[str]) -> dict[str, str | None]:
    """If all the files are in one folder, its name, such as "test_run", is ignored."""
    folders, names = zip(*map(os.path.split, paths), strict=True)
    return dict(zip(paths, split_names(names if len(set(folders)) == 1 else paths), strict=True))


@dataclass
class _Tally:
    """The running counts of one split. `bins` is keyed by histogram and range."""

    totals: Counter[str] = field(default_factory=Counter)
    boxes: Counter[ClassKey] = field(default_factory=Counter)
    images: Counter[ClassKey] = field(default_factory=Counter)
    bins: Counter[tuple[str, int]] = field(default_factory=Counter)
    widths: set[int] = field(default_factory=set)
    heights: set[int] = field(default_factory=set)
    waiting: list[tuple[Boxes, Size | None]] = field(default_factory=list)
    waiting_boxes: int = 0

    def count(self, histogram: str, value: float) -> None:
        self.bins[histogram, bisect_right(_HISTOGRAMS[histogram].edges, value)] += 1

    def add_boxes(self, boxes: Boxes, size: Size | None) -> None:
        """The boxes wait, without their masks, because many are measured faster than a few."""
        corners = Boxes._unchecked(boxes.xyxyn, None, None, None, None, None, boxes.extras)
        self.waiting.append((corners, size))
        self.waiting_boxes += len(boxes)
        if self.waiting_boxes >= _MAX_WAITING_BOXES:
            self.measure_waiting()

    def measure_waiting(self) -> None:
        images, self.waiting, self.waiting_boxes = self.waiting, [], 0
        if not images:
            return
        objects = true_objects_of(images)
        corners = np.concatenate([boxes.xyxyn for boxes, _ in images], dtype=np.float64)
        sides = np.concatenate([each.xywh for each in objects])[:, 2:]
        is_valid = ((sides > 0) & (sides < np.inf)).all(axis=1) & ~rows_in_pixels(corners)
        self.totals["boxes"] += len(corners)
        self.totals["invalid_boxes"] += int((~is_valid).sum())
        self.totals["crowd_boxes"] += int(np.concatenate([each.is_crowd for each in objects]).sum())
        fractions = (corners[is_valid, 2:] - corners[is_valid, :2]).prod(axis=1)
        self._count_all("relative_box_sizes", (100 * np.sqrt(fractions)).round(3))
        counts = [len(each.xywh) for each in objects]
        has_size = is_valid & np.repeat([size is not None for _, size in images], counts)
        widths, heights = sides[has_size].T
        self._count_all("coco_sizes", np.concatenate([each.areas for each in objects])[has_size])
        self._count_all("box_sizes", np.sqrt(widths * heights))
        self._count_all("box_aspect_ratios", widths / heights)

    def _count_all(self, histogram: str, values: Array) -> None:
        positions = np.searchsorted(_HISTOGRAMS[histogram].edges, values, side="right")
        for position, count in enumerate(np.bincount(positions).tolist()):
            self.bins[histogram, position] += count


class StatsCounter:
    """Takes one sample at a time, and gives the `Stats` so far. It keeps only counts.

    Attributes:
        names: The class names that it has learned.
    """

    def __init__(self, label_map: LabelMap | None = None) -> None:
        self.names = ClassNames(label_map)
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)

    def add(
        self,
        sample: Sample,
        split: str | None = None,
        image_classes: Sequence[StoredClass] | None = None,
    ) -> None:
        """Without `image_classes`, they are looked for in a sample whose boxes have no class."""
        sample = with_ids_of_map(sample, self.names.label_map)
        tally, size = self._tallies[split or "other"], size_of(sample)
        tally.totals["records"] += 1
        tally.count("boxes_per_image", len(sample.truth))
        if sample.predictions is not None:
            tally.totals["predictions"] += len(sample.predictions)
            self.names.learn(box_classes(sample.predictions))
        if size:
            tally.widths.add(size[0])
            tally.heights.add(size[1])
            tally.count("image_sizes", max(size))
            tally.count("image_aspect_ratios", size[0] / size[1])
        else:
            tally.totals["records_without_size"] += 1
        if image_classes is None:
            image_classes = [] if class_keys(sample.truth) else find_classes(sample.features)[1]
        in_image = []
        if image_classes:
            self.names.learn(image_classes)
            in_image = self.names.resolve_all([class_key(*each) for each in image_classes])
        if len(sample.truth):
            self.names.learn(box_classes(sample.truth))
            for key in self.names.resolve_all(classes_of(sample.truth)):
                tally.boxes[key] += 1
                in_image.append(key)
            tally.add_boxes(sample.truth, size)
        for key in set(in_image):
            tally.images[key] += 1
        if max(len(tally.images), len(self.names.pairs)) > MAX_CLASSES:
            problem = f"there are over {MAX_CLASSES:,} classes, so the labels are not class ids"
            raise DecodeError(problem, path=sample.path, index=sample.index)

    def result(self, empty_splits: Sequence[str] = ()) -> Stats:
        """The statistics so far. `empty_splits` are listed even if they have no records."""
        for tally in self._tallies.values():
            tally.measure_waiting()
        tallies = {split: _Tally() for split in empty_splits} | self._tallies
        classes = self.names.in_order(key for tally in tallies.values() for key in tally.images)
        splits = {
            split: self._stats([tallies[split]], classes, {})
            for split in _SPLIT_ORDER
            if split in tallies and set(tallies) != {"other"}
        }
        return self._stats(list(tallies.values()), classes, splits)

    def _stats(self, tallies: list[_Tally], classes: list[str], splits: dict[str, Stats]) -> Stats:
        totals: Counter[str] = sum((tally.totals for tally in tallies), Counter())
        bins: Counter[tuple[str, int]] = sum((tally.bins for tally in tallies), Counter())
        boxes: Counter[str] = Counter()
        images: Counter[str] = Counter()
        for tally in tallies:
            for key, count in tally.images.items():
                boxes[self.names.name(key)] += tally.boxes[key]
                images[self.names.name(key)] += count
        counts: dict[str, Any] = {name: totals[name] for name in _TOTALS}
        for name, each in _HISTOGRAMS.items():
            counts[name] = {label: bins[name, at] for at, label in enumerate(each.labels)}
        return Stats(
            classes={name: ClassStats(boxes[name], images[name]) for name in classes},
            widths=_extremes([width for tally in tallies for width in tally.widths]),
            heights=_extremes([height for tally in tallies for height in tally.heights]),
            splits=splits,
            **counts,
        )


def _extremes(values: list[int]) -> tuple[int, int] | None:
    return (min(values), max(values)) if values else None


def stats_tables(result: Stats) -> list[Table]:
    """One column per split. Tables and rows that would say nothing are left out."""
    columns = result.splits if len(result.splits) == 1 else result.splits | {"all": result}

    def table(title: str, counts: Sequence[Mapping[str, int]], labels: Sequence[str]) -> Table:
        rows = [[label, *(number(each[label]) for each in counts)] for label in labels]
        return Table([[title, *columns], *rows])

    totals = Table([["", *columns]])
    for name, title in _TOTALS.items():
        if name == "records" or getattr(result, name):
            totals.rows.append([title, *(number(getattr(c, name)) for c in columns.values())])
    if result.widths:
        for name in ("widths", "heights"):
            extremes = [_shown_range(getattr(column, name)) for column in columns.values()]
            totals.rows.append([f"image {name}", *extremes])
    tables = [totals]
    for name in ("boxes", "images"):
        if any(getattr(each, name) for each in result.classes.values()):
            counts = [
                {label: getattr(each, name) for label, each in column.classes.items()}
                for column in columns.values()
            ]
            tables.append(table(f"{name} per class", counts, list(result.classes)))
    for name, bins in _HISTOGRAMS.items():
        used = [at for at, count in enumerate(getattr(result, name).values()) if count]
        if used and (result.boxes or name != "boxes_per_image"):
            shown = bins.labels if name == "coco_sizes" else bins.labels[used[0] : used[-1] + 1]
            tables.append(table(bins.title, [getattr(c, name) for c in columns.values()], shown))
    return tables


def _shown_range(extremes: tuple[int, int] | None) -> str:
    return " to ".join(map(number, dict.fromkeys(extremes or [None])))
