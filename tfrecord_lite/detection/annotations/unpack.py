"""From records to images and annotations.

Images are written as the records are read. Their annotations wait in temporary files, since the
classes are known only at the end. Everything is written in a hidden folder, and then moved.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import get_args

from tfrecord_lite._arguments import check_choice
from tfrecord_lite._progress import progress_bar
from tfrecord_lite._wording import location
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.splits import MAX_SPLITS, Written
from tfrecord_lite.datasets.where.conditions import Where
from tfrecord_lite.detection.annotations.box_export import BoxExporter
from tfrecord_lite.detection.annotations.class_ids import ClassTable
from tfrecord_lite.detection.annotations.conversion import FORMATS, Conversion, UnpackFormat
from tfrecord_lite.detection.annotations.dataset_layout import safe_name
from tfrecord_lite.detection.annotations.entries import BOX_FORMATS
from tfrecord_lite.detection.annotations.export import Export
from tfrecord_lite.detection.annotations.formats import coco
from tfrecord_lite.detection.annotations.image_export import ImageExporter
from tfrecord_lite.detection.annotations.problems import (
    AnnotationError,
    Invalid,
    Problem,
    brief,
    invalid_images_error,
    unstable_numbers_error,
)
from tfrecord_lite.detection.image_lookup import ImageFolder
from tfrecord_lite.detection.label_map_outputs import LABEL_MAP_NAME
from tfrecord_lite.detection.label_maps import LabelMapLike
from tfrecord_lite.detection.sample_sources import SampleSource, find_samples
from tfrecord_lite.errors import DecodeError, EncodeError, argument
from tfrecord_lite.features.decoder import decode
from tfrecord_lite.features.images.search import Shape, parse_shape
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.atomic import atomic_folder, check_folder_entry
from tfrecord_lite.storage.files import LocalFile
from tfrecord_lite.storage.paths import expand_home
from tfrecord_lite.storage.shards import dataset_of
from tfrecord_lite.storage.split_names import SPLIT, split_names
from tfrecord_lite.storage.spool import ItemSpool
from tfrecord_lite.storage.urls import StorageOptions, is_url


def unpack(
    format: UnpackFormat,
    source: SampleSource,
    output: str | os.PathLike[str],
    *,
    label_map: LabelMapLike = None,
    images: str | os.PathLike[str] | None = None,
    keep_splits: bool | None = None,
    predictions: bool = False,
    min_score: float = 0.0,
    masks: bool = True,
    label_key: str | None = None,
    image_key: str | None = None,
    shape: str | Shape | None = None,
    skip_invalid: bool = False,
    overwrite: bool = False,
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

    Whatever the format cannot hold gives a warning.

    Args:
        format: "coco", "voc", "yolo", "csv" or "folders"; or "images" for the images alone.
        source: The records, as for `read_records`, or any iterable of samples.
        output: A local folder. For COCO predictions, a name that ends
            in `.json` gets only the results file.
        label_map: Supplies the class names or ids that the records lack.
        images: A folder with the images of records that hold no pixels.
        keep_splits: By default, files such as `train.record` and `val.record` become separate
            splits, if there are several. False pools them. True also makes a split of a single
            file, and of files with other names.
        predictions: Export the predictions in place of the ground truth.
        min_score: Leave out the predictions that have a lower score.
        masks: False leaves out COCO's masks and VOC's class masks.
        label_key: For "folders", the key that holds the class.
        image_key: For "folders" and "images", the key that holds the image.
        shape: For "folders" and "images", the shape of raw pixels, as for `viz.view`.
        skip_invalid: Leave out each record that has a problem, instead of raising an error.
        overwrite: Replace files in `output`. Its subfolders and inputs are never replaced.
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
    check_choice("format", format, get_args(UnpackFormat))
    if is_url(os.fspath(output)):
        raise ValueError("unpack writes to a local folder. Upload that afterwards.")
    has_boxes = format in BOX_FORMATS
    if predictions and not has_boxes:
        raise ValueError("predictions are boxes: unpack them as coco, voc, yolo or csv")
    if has_boxes and (image_key or shape):
        raise ValueError(f"{argument('image_key')} and {argument('shape')} are not for {format}")
    target = Path(expand_home(os.fspath(output)))
    is_results = predictions and format == "coco" and target.suffix.lower() == ".json"
    folder = target.parent if is_results else target

    if min_score and not predictions:
        raise ValueError(f"{argument('min_score')} needs {argument('predictions', True)}")
    selection = Selection(where, start=start, limit=limit, sample_size=sample_size, seed=seed)
    # `shuffle` and `shard` come before the selection, so any sample may then be needed.
    reach = None if shuffle or shard else selection
    record_files, given, images = find_samples(
        source, storage_options, reach, label_map, images, progress=progress, keeps_splits=True
    )
    options = ReadOptions(
        compression, on_corrupt, max_record_bytes, storage_options, shuffle=shuffle, shard=shard
    )
    reader = RecordReader(record_files, options, selection=selection)
    names = [file.name for file in reader.files]
    splits = _splits_of(names, keep_splits)
    if is_results and any(splits.values()):
        raise ValueError(
            "a results file holds one split. Give a folder as the output, or pool the splits with "
            f"{argument('keep_splits', False)}"
        )
    export = Export(
        format,
        images,
        predictions,
        min_score,
        masks,
        label_key,
        image_key,
        parse_shape(shape),
        ClassTable(given),
        _lone_split(names),
    )
    exporter = BoxExporter(export, reader.files) if has_boxes else ImageExporter(export)
    image_folders = set(map(export.image_folder, splits.values()))
    # Fail early. `atomic_folder` checks the other names, but only at the end.
    for needed in [target] if is_results else [folder / each for each in image_folders]:
        if needed != folder:
            check_folder_entry(needed, is_results, overwrite=overwrite)
    if images is not None and overwrite and ImageFolder(images).top.resolve() == target.resolve():
        raise ValueError(f"the output would overwrite the input {images}. Choose another output.")
    inputs = [*reader.files]
    if given and given.path and os.path.isfile(given.path):
        inputs.append(LocalFile(given.path))

    report = Conversion()
    with atomic_folder(folder, inputs=inputs, overwrite=overwrite) as staging, ExitStack() as stack:
        for split in dict.fromkeys(splits.values()):
            export.splits[split] = stack.enter_context(ItemSpool(staging))
            if not is_results:
                (staging / export.image_folder(split)).mkdir(parents=True, exist_ok=True)
        with progress_bar(reader.records(), shown=progress) as bar:
            for payload, path, index in bar:
                origin = location(path, index)
                try:
                    entries, files = exporter.convert(decode(payload), path, origin, splits[path])
                except (Invalid, DecodeError, EncodeError) as fault:
                    report.problems.append(Problem(origin, None, _describe(fault)))
                    continue
                if not is_results:
                    for name, data in files.items():
                        (staging / name).parent.mkdir(exist_ok=True)
                        (staging / name).write_bytes(data)
                export.splits[splits[path]].add(entries)
                export.records += 1
                report.objects += sum(len(entry.objects) for entry in entries)
        report.records, report.skipped = export.records, len(report.problems)
        if report.skipped and not (skip_invalid and report.records):
            total = report.skipped + report.records
            raise invalid_images_error(report.problems, report.skipped, total)
        if not report.records:
            raise AnnotationError("there are no records to unpack")
        if isinstance(exporter, BoxExporter):
            exporter.refuse_missing_boxes()

        if format in FORMATS:
            _assign_ids(export)
            FORMATS[format].write(export, staging)
        if is_results:
            (staging / coco.ANNOTATIONS_NAME).unlink()
            (staging / coco.RESULTS_NAME).rename(staging / target.name)
        # Ids that were made up for one split would bind `pack`, and differ from another split's.
        elif export.classes.names and not (export.lone_split and export.classes.unnumbered):
            (staging / LABEL_MAP_NAME).write_bytes(export.classes.to_text(export.notices).encode())
            report.label_map = os.fspath(folder / LABEL_MAP_NAME)
    report.outputs = [
        Written(split, [os.fspath(target)], len(spool)) for split, spool in export.splits.items()
    ]
    export.notices.warn()
    return report


def _assign_ids(export: Export) -> None:
    """A split that is unpacked by itself must get the class numbers that the others get."""
    table, format = export.classes, export.format
    table.assign_ids(export.notices)
    if not export.lone_split:
        return
    if table.unnumbered and format in ("coco", "yolo"):
        raise unstable_numbers_error(f"the class {brief(table.unnumbered[0])} has no id of its own")
    # A split that lacks class 0 would seem to count from 1.
    if format == "yolo" and table.first_id < 1 and not (table.is_zero_based or table.given):
        raise unstable_numbers_error(f"the records count classes from {table.first_id}")


def _splits_of(names: Sequence[str], keep_splits: bool | None) -> dict[str, str | None]:
    """The split that each record file is exported to. None if there is one output."""
    kinds = split_names(names)
    if not (len(set(kinds)) > 1 if keep_splits is None else keep_splits):
        return dict.fromkeys(names)
    splits: dict[str, str | None] = {
        name: kind or safe_name(os.path.basename(dataset_of(name)[0]).split(".")[0].lower())
        for name, kind in zip(names, kinds, strict=True)
    }
    if len(set(splits.values())) > MAX_SPLITS:
        raise ValueError(
            f"the files have over {MAX_SPLITS} names, which cannot all be splits. Unpack one "
            f"split at a time, or pool them with {argument('keep_splits', False)}"
        )
    return splits


def _lone_split(names: Sequence[str]) -> str | None:
    """The split that all the files belong to, whose other splits may be unpacked separately."""
    # With no other split to compare, a folder such as "my-test" says nothing.
    paths = [p if SPLIT.fullmatch(p.parent.name) else p.name for p in map(Path, names)]
    kinds = set(split_names([*map(str, paths)]))
    return kinds.pop() if len(kinds) == 1 else None


def _describe(fault: Exception) -> str:
    problem = fault.problem if isinstance(fault, DecodeError) else str(fault.args[0])
    key = getattr(fault, "key", None)
    return f"key {key!r}: {problem}" if key else problem
