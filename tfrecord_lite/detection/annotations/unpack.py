"""From records to images and annotations.

Images are written as the records are read. Their annotations wait in temporary files, since the
classes are known only at the end. Everything is written in a hidden folder, and then moved.
"""

from __future__ import annotations

import os
import pickle
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, get_args

import numpy as np

from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.conditions import Where
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.scan import OnCorrupt
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.splits import MAX_SPLITS, Written
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.annotations import coco, voc
from tfrecord_lite.detection.annotations.class_ids import ClassTable
from tfrecord_lite.detection.annotations.entries import (
    LABEL_MAP_NAME,
    Annotation,
    Converted,
    Entry,
    Export,
    StoredClass,
)
from tfrecord_lite.detection.annotations.formats import FORMATS, Conversion, UnpackFormat
from tfrecord_lite.detection.annotations.image_export import ImageExporter
from tfrecord_lite.detection.annotations.image_files import ImageFile, file_for, for_ultralytics
from tfrecord_lite.detection.annotations.layout import (
    UniqueNames,
    safe_name,
    stem_of,
)
from tfrecord_lite.detection.annotations.masks import as_voc_mask, encode_segmentation
from tfrecord_lite.detection.annotations.problems import (
    AnnotationError,
    Invalid,
    Notices,
    Problem,
    brief,
    invalid_images_error,
)
from tfrecord_lite.detection.boxes import Boxes, stored_masks
from tfrecord_lite.detection.image_folders import ImageFolder
from tfrecord_lite.detection.label_maps import LabelMapLike, as_label_map, items_of
from tfrecord_lite.detection.parse import text_of, values_under
from tfrecord_lite.detection.reading import SampleMaker
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.detection.split_names import split_names
from tfrecord_lite.errors import DecodeError, EncodeError, argument
from tfrecord_lite.features.decoder import decode
from tfrecord_lite.features.image_headers import exif_orientation, image_header
from tfrecord_lite.features.image_search import Shape, parse_shape
from tfrecord_lite.features.images import fit_images
from tfrecord_lite.features.values import BYTES
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.atomic import atomic_folder
from tfrecord_lite.storage.shards import dataset_of
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions, is_url

# Keys whose values can be read from the image itself.
_REDUNDANT_KEYS = ("image/channels", "image/depth", "image/colorspace", keys.CLASS_MASK_FORMAT)
# The per-object lists that each format holds, besides boxes and classes.
_HELD_LISTS = {
    "coco": ("is_crowd", "difficult", "area", "mask", "keypoint/x", "keypoint/text"),
    "voc": ("is_crowd", "difficult", "truncated", "view", "score"),
    "csv": ("is_crowd", "difficult"),
    "yolo": ("score",),
}


def unpack(
    format: UnpackFormat,
    source: Source,
    output: str | os.PathLike[str],
    *,
    label_map: LabelMapLike = None,
    images: str | os.PathLike[str] | None = None,
    keep_splits: bool = False,
    predictions: bool = False,
    min_score: float = 0.0,
    masks: bool = True,
    label_key: str | None = None,
    image_key: str | None = None,
    shape: str | Shape | None = None,
    skip_invalid: bool = False,
    where: Where = None,
    start: int = 0,
    limit: int | None = None,
    sample_size: int | None = None,
    seed: int = 0,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    shuffle: Shuffle | None = None,
    shard: tuple[int, int] | None = None,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> Conversion:
    """Write the images and annotations of records into a folder, in a form that `pack` reads.

    Whatever is left out, merged, renumbered or guessed gives a warning.

    Args:
        format: "coco", "voc", "yolo", "csv" or "folders"; or "images" for the images alone.
        source: The records. See `read_records`.
        output: A local folder. Nothing in it is replaced. For COCO predictions, a name that ends
            in `.json` gets only the results file.
        label_map: The names or ids that the records lack.
        images: A folder with the images of records that hold no pixels.
        keep_splits: Keep the splits apart that the files' names show, such as `train.record` and
            `val.record`. "yolo" always does, if there are several.
        predictions: Export the predictions in place of the ground truth.
        min_score: Leave out the predictions that have a lower score.
        masks: False leaves out COCO's masks and VOC's class masks.
        label_key: For "folders", the key that holds the class.
        image_key: For "folders" and "images", the key that holds the image.
        shape: For "folders" and "images", the shape of raw pixels, as for `viz.view`.
        skip_invalid: Leave out each record that has a problem, instead of raising an error.
        where: See `read_records`.
        start, limit, sample_size, seed: See `copy`.
        compression, on_corrupt, max_record_bytes, shuffle, shard, storage_options: See
            `read_records`.
        progress: Show a progress bar on a terminal.

    Returns:
        What was written, and what was skipped.

    Raises:
        AnnotationError: Records cannot be converted. The error lists them; nothing is written.
        FileExistsError: `output` already has a file or folder of a name that is needed.
        ValueError: An argument is invalid.

    Example:
        detection.unpack("yolo", ["train.record", "val.record"], "yolo")
    """
    if format not in get_args(UnpackFormat):
        raise ValueError(
            f"format must be one of {', '.join(get_args(UnpackFormat))}, not {format!r}"
        )
    if is_url(os.fspath(output)):
        raise ValueError("unpack writes to a local folder. Upload that afterwards.")
    has_boxes = format in _HELD_LISTS
    if predictions and not has_boxes:
        raise ValueError("predictions are boxes: unpack them as coco, voc, yolo or csv")
    if has_boxes and (image_key or shape):
        raise ValueError(f"{argument('image_key')} and {argument('shape')} are not for {format}")
    target = Path(output).expanduser()
    is_results = predictions and format == "coco" and target.suffix.lower() == ".json"
    if is_results and keep_splits:
        raise ValueError(f"with {argument('keep_splits', True)}, the output must be a folder")
    folder = target.parent if is_results else target

    notices, report = Notices(), Conversion()
    table = ClassTable(as_label_map(label_map, storage_options))
    reader = RecordReader(
        source,
        selection=Selection(where, start=start, limit=limit, sample_size=sample_size, seed=seed),
        compression=compression,
        on_corrupt=on_corrupt,
        max_record_bytes=max_record_bytes,
        shuffle=shuffle,
        shard=shard,
        storage_options=storage_options,
    )
    names = [file.name for file in reader.files]
    splits = _splits_of(names, format, keep_splits, predictions, notices)
    exporter: _BoxExporter | ImageExporter
    if has_boxes:
        maker = SampleMaker(None, images)
        exporter = _BoxExporter(format, table, notices, maker, predictions, min_score, masks)
    else:
        found = None if images is None else ImageFolder(images)
        exporter = ImageExporter(
            format, table, notices, found, label_key, image_key, parse_shape(shape)
        )
    image_folders = {_image_folder(format, split) for split in splits.values()}
    _refuse_existing([target] if is_results else [folder / each for each in image_folders], folder)

    with atomic_folder(folder) as staging, _Spool(staging, table) as spool:
        for each in () if is_results else image_folders:
            (staging / each).mkdir(parents=True, exist_ok=True)
        with progress_bar(reader.records(), shown=progress) as bar:
            for payload, path, index in bar:
                origin = f"{path}, record {index}"
                try:
                    converted = exporter.convert(decode(payload), origin, splits[path])
                except (Invalid, DecodeError, EncodeError) as fault:
                    report.skipped += 1
                    report.problems.append(Problem(origin, None, _describe(fault)))
                    continue
                for name, data in () if is_results else converted.files.items():
                    (staging / name).parent.mkdir(exist_ok=True)
                    (staging / name).write_bytes(data)
                spool.add(splits[path], converted)
                report.records += 1
                report.objects += sum(len(entry.objects) for entry in converted.entries)
        if report.skipped and not (skip_invalid and report.records):
            total = report.skipped + report.records
            raise invalid_images_error(report.problems, report.skipped, total)
        if not report.records:
            raise AnnotationError("there are no records to unpack")

        table.assign_ids(notices)
        keypoint_names = {}
        if isinstance(exporter, _BoxExporter):
            keypoint_names = exporter.finish(is_one_split=len(image_folders) == 1)
        export = Export(
            folder=staging,
            splits=list(dict.fromkeys(splits.values())),
            entries=spool.entries,
            classes=table.names,
            label_map_ids=list(table.given or ()),
            keypoint_names=keypoint_names,
            is_predictions=predictions,
            notices=notices,
        )
        if format in FORMATS:
            FORMATS[format].write(export)
        if is_results:
            (staging / coco.ANNOTATIONS_NAME).unlink()
            (staging / coco.RESULTS_NAME).rename(staging / target.name)
        elif table.names and format in FORMATS:
            (staging / LABEL_MAP_NAME).write_bytes(table.to_text(keypoint_names, notices))
            report.label_map = os.fspath(folder / LABEL_MAP_NAME)
    report.outputs = [
        Written(split, [os.fspath(target)], spool.records[split]) for split in export.splits
    ]
    notices.warn()
    return report


def _splits_of(
    names: Sequence[str], format: str, keep_splits: bool, predictions: bool, notices: Notices
) -> dict[str, str | None]:
    """The split that each record file is exported to. None if there is one output."""
    named = dict(zip(names, split_names(names), strict=True))
    kinds = set(named.values())
    if keep_splits or (format == "yolo" and len(kinds) > 1):
        splits: dict[str, str | None] = {
            name: split or safe_name(os.path.basename(dataset_of(name)[0]).split(".")[0].lower())
            for name, split in named.items()
        }
        if len(set(splits.values())) > MAX_SPLITS:
            raise ValueError(f"the files have over {MAX_SPLITS} names, which cannot all be splits")
        return splits
    words = ", ".join(dict.fromkeys(filter(None, named.values())))
    if len(kinds) > 1:
        notice = (
            f"these splits are pooled. To keep them apart, give {argument('keep_splits', True)}"
        )
        notices.add(notice, words if None not in kinds else f"{words} and other files")
    elif format == "yolo" and not predictions and any(split_names([*map(os.path.basename, names)])):
        notices.add(
            "this is the only split, so data.yaml names it for both training and validation. "
            "Unpack the files of all splits in one call",
            words,
        )
    return dict.fromkeys(names)


def _image_folder(format: str, split: str | None) -> Path:
    return FORMATS[format].image_folder(split) if format in FORMATS else Path(split or "")


def _refuse_existing(paths: Sequence[Path], output: Path) -> None:
    """Fail before the work rather than after it, where that is possible."""
    for path in paths:
        if path != output and os.path.lexists(path):
            raise FileExistsError(f"{path} already exists. Remove it, or choose another output.")


def _describe(fault: Exception) -> str:
    problem = fault.problem if isinstance(fault, DecodeError) else str(fault.args[0])
    key = getattr(fault, "key", None)
    return f"key {key!r}: {problem}" if key else problem


class _Spool(ExitStack):
    """Keeps each split's entries in a temporary file, until the classes have their ids."""

    def __init__(self, folder: Path, table: ClassTable) -> None:
        super().__init__()
        self.records: Counter[str | None] = Counter()
        self._folder = folder
        self._table = table
        self._files: dict[str | None, IO[bytes]] = {}

    def add(self, split: str | None, converted: Converted) -> None:
        if split not in self._files:
            self._files[split] = self.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
        pickle.dump((converted.entries, converted.image_class), self._files[split])
        self.records[split] += 1

    def entries(self, split: str | None) -> Iterator[Entry]:
        ids, names = self._table.ids, self._table.names
        if self.records[split]:
            self._files[split].seek(0)
        for _ in range(self.records[split]):
            entries, image_class = pickle.load(self._files[split])
            for entry in entries:
                for annotation in entry.objects + entry.truth:
                    annotation.label = ids[annotation.name, annotation.label]
                    annotation.name = names[annotation.label]
                if image_class:
                    entry.class_name = names[ids[image_class]]
                yield entry


@dataclass
class _BoxExporter:
    """Turns detection records into entries, with boxes in pixels and classes as stored."""

    format: str
    table: ClassTable
    notices: Notices
    maker: SampleMaker
    predictions: bool
    min_score: float
    masks: bool
    # YOLO would take labels/classes.txt for the list of classes.
    _names: dict[Path, UniqueNames] = field(
        default_factory=lambda: defaultdict(lambda: UniqueNames(["classes"]))
    )
    _keypoint_names: dict[StoredClass, list[str]] = field(default_factory=dict)
    _count: int = 0
    _has_truth: bool = False
    _has_predictions: bool = False

    def convert(self, features: Mapping[str, Any], origin: str, split: str | None) -> Converted:
        sample = self.maker.from_features(features)
        name = sample.filename.strip() or sample.source_id
        file = self._image_file(sample, name, origin)
        entry = Entry(origin, source_id=sample.source_id)
        entry.size = size = self._size(sample, file.data)
        truth, predictions = sample.truth, sample.predictions
        if not self.predictions:
            entry.objects = self._objects(truth, size, keys.TRUTH, origin)
        elif self.format == "coco":
            entry.truth = self._objects(truth, size, keys.TRUTH, origin)
        elif truth.names and truth.labels is not None:
            # Predictions have only ids, and the ground truth may have their names.
            for stored in zip(truth.names, truth.labels.tolist(), strict=True):
                self.table.add(stored)
        if self.predictions and predictions is not None:
            if predictions.scores is not None:
                predictions = predictions[~(predictions.scores < self.min_score)]
            entry.objects = self._objects(predictions, size, keys.PREDICTIONS, origin)
        class_mask = self._class_mask(sample)

        # Annotation files are named after the stem, so stems must differ too.
        folder, wanted = _image_folder(self.format, split), stem_of(name) or f"{self._count:06d}"
        stem = self._names[folder].add(wanted)
        if stem != wanted:
            notice = "renamed, since the name is taken or unsafe"
            self.notices.add(notice, f"{brief(name)} (now {stem}{file.suffix})")
        entry.image = folder / (stem + file.suffix)
        files = {entry.image: file.data} if file.data else {}
        if not file.data and not self.predictions:
            self.notices.add(f"it has no image to write: give {argument('images')}", origin)
        if class_mask:
            entry.class_mask = Path(voc.MASK_FOLDER, f"{stem}.png")
            files[entry.class_mask] = class_mask
        self._count += 1
        self._has_truth |= bool(len(truth) or class_mask)
        self._has_predictions |= predictions is not None
        return Converted([entry], files)

    def finish(self, *, is_one_split: bool) -> dict[str, list[str]]:
        """Report on the records as a whole. Returns each class's keypoint names."""
        table, flag = self.table, argument("predictions", True)
        if self.predictions and not self._has_predictions:
            raise AnnotationError(
                f"no record holds predictions, under {keys.PREDICTIONS.prefix}: leave out {flag}"
            )
        if not (self.predictions or self._has_truth):
            advice = f"give {flag}" if self._has_predictions else "unpack them as folders or images"
            self.notices.add(f"they hold no ground truth boxes: {advice}", "the records")
        if is_one_split and not table.given and self.format in ("coco", "yolo"):
            for name in table.unnumbered:
                self.notices.add_name(
                    "numbered in order of name, since the records hold no ids. To get the same "
                    f"numbers for every split, give {argument('label_map')}",
                    name,
                )
        items = items_of(table.given) if table.given else []
        by_id = {item.id: [point.label for point in item.keypoints] for item in items}
        by_id |= {table.ids[stored]: names for stored, names in self._keypoint_names.items()}
        return {table.names[label]: names for label, names in by_id.items() if names}

    def _image_file(self, sample: Sample, name: str, origin: str) -> ImageFile:
        frame = sample.image if sample.format == "raw" else sample.encoded
        file = file_for(b"" if frame is None else frame, name, origin, self.notices)
        if self.format == "yolo":
            return for_ultralytics(file, origin, self.notices)
        if exif_orientation(file.data) != 1:
            notice = "its boxes are for the unrotated pixels, but other tools may apply its EXIF"
            self.notices.add(f"{notice} rotation", origin)
        return file

    def _size(self, sample: Sample, data: bytes) -> tuple[int, int]:
        header = image_header(data)
        width, height = (header and header.size) or (sample.width or 0, sample.height or 0)
        if width > 0 and height > 0:
            return width, height
        if self.format == "yolo":
            return 1, 1
        raise Invalid(
            f"it has neither an image nor a size, so pixels are unknown: give {argument('images')}"
        )

    def _class_mask(self, sample: Sample) -> bytes | None:
        """The file for VOC's class mask. Any other key of the record is reported as left out."""
        stored = values_under(sample.features, keys.CLASS_MASK, BYTES)
        is_held = self.format == "voc" and len(stored) == 1
        for key, values in sample.features.items():
            is_handled = key == keys.CLASS_MASK and (is_held or not self.masks)
            if not is_handled and key not in _REDUNDANT_KEYS and values is not None and len(values):
                self._report_left_out(key)
        return as_voc_mask(stored[0]) if is_held and self.masks and stored[0] else None

    def _report_left_out(self, key: str) -> None:
        notice = f"left out, since {self.format} cannot hold this key"
        if key == keys.CLASS_MASK:
            notice = "left out, since only voc holds class masks"
        elif key.endswith(("/mask", "/keypoint/x")):
            notice = "left out, since only coco holds masks and keypoints"
        self.notices.add_name(notice, key)

    def _objects(
        self, boxes: Boxes, size: tuple[int, int], group: keys.Group, origin: str
    ) -> list[Annotation]:
        objects = _annotations_of(boxes, size)
        if self.masks and self.format == "coco":
            self._add_masks(objects, boxes, size, origin)
        for annotation in objects:
            self.table.add((annotation.name, annotation.label))
        texts = boxes.extras.get("keypoint/text")
        if texts is not None and texts.ndim == 2 and texts.dtype == object:
            for annotation, row in zip(objects, texts, strict=True):
                if names := [text_of(text) for text in row if text]:
                    self._keypoint_names[annotation.name, annotation.label] = names

        # An area can be worked out again, and a list of default values says nothing.
        used = [name for name, values in boxes.extras.items() if not _is_default(name, values)]
        masks = stored_masks(boxes)
        if self.masks and masks is not None and any(map(len, masks)):
            used.append("mask")
        if any(annotation.keypoints for annotation in objects):
            used.append("keypoint/x")
        if group is keys.TRUTH and boxes.scores is not None and len(boxes):
            used.append("score")
        for name in used:
            if name not in _HELD_LISTS[self.format]:
                self._report_left_out(group.prefix + name)
        return objects

    def _add_masks(
        self, objects: list[Annotation], boxes: Boxes, size: tuple[int, int], origin: str
    ) -> None:
        try:
            masks = boxes.masks
        except DecodeError as error:
            advice = f"to leave masks out, give {argument('masks', False)}"
            raise Invalid(f"{error.problem} ({advice})") from None
        if masks is None:
            return
        if len(masks) and masks.shape[1:] != size[::-1]:
            self.notices.add("its masks are stretched to the size of its image", origin)
        for annotation, mask in zip(objects, masks, strict=True):
            if mask.shape != size[::-1]:
                mask = fit_images([mask * np.uint8(255)], size[::-1], "stretch")[0] > 127
            annotation.segmentation = encode_segmentation(mask)
            annotation.area = annotation.area or int(mask.sum())


def _is_default(name: str, values: Any) -> bool:
    if name in ("area", "keypoint/num", "keypoint/text"):
        return True
    if values.dtype == object:
        return all(isinstance(v, bytes) and v.lower() in (b"", b"unspecified") for v in values.flat)
    return bool((values == (1 if name.endswith("weight") else 0)).all())


def _annotations_of(boxes: Boxes, size: tuple[int, int]) -> list[Annotation]:
    """The boxes as stored, even if outside the image: people unpack records to correct them."""
    if not np.isfinite(boxes.xyxyn).all():
        raise Invalid("a box is not finite")
    if boxes.scores is not None and not np.isfinite(boxes.scores).all():
        raise Invalid("a score is not finite")
    names = boxes.names or [""] * len(boxes)
    corners = (boxes.xyxyn.astype(float) * (size * 2)).tolist()
    objects = [Annotation(name, box) for name, box in zip(names, corners, strict=True)]
    columns: dict[str, Any] = {"label": boxes.labels, "score": boxes.scores}
    for name in ("is_crowd", "difficult", "truncated", "area", "view"):
        values = boxes.extras.get(name)
        if values is not None and values.ndim == 1 and (values.dtype == object) == (name == "view"):
            columns[name] = values if name == "view" else np.nan_to_num(values)
    for name, values in columns.items():
        for each, value in zip(objects, () if values is None else values.tolist(), strict=False):
            value = float(f"{value:.8g}") if isinstance(value, float) else value
            setattr(each, name, text_of(value) if isinstance(value, bytes) else value)
    if boxes.keypoints is not None:
        is_finite = np.isfinite(boxes.keypoints).all(axis=2)
        visibility = np.where(is_finite, 2 if boxes.visibility is None else boxes.visibility, 0)
        points = np.where(visibility[..., None] > 0, boxes.keypoints * size, 0)
        for each, rows in zip(objects, np.dstack([points, visibility]), strict=True):
            each.keypoints = rows.ravel().tolist()
    return objects
