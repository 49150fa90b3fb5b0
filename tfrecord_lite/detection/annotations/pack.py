"""From annotations and images to records."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path

import numpy as np

from tfrecord_lite._arguments import check_choice, check_int
from tfrecord_lite._arrays import Array
from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.order.random import SplitMix64
from tfrecord_lite.datasets.splits import (
    SplitsLike,
    assign_in_order,
    assign_splits,
    output_names,
    parse_splits,
    write_assigned,
)
from tfrecord_lite.datasets.writer import WriteOptions
from tfrecord_lite.detection.annotations.annotation_files import identify_file
from tfrecord_lite.detection.annotations.class_ids import (
    apply_class_options,
    choose_label_map,
    refuse_other_ids,
)
from tfrecord_lite.detection.annotations.conversion import FORMATS, Conversion, PackFormat
from tfrecord_lite.detection.annotations.dataset_splits import (
    first_copies,
    other_splits,
    own_splits,
    pool_splits,
    refuse_unsupported_splits,
    reject_shared_images,
)
from tfrecord_lite.detection.annotations.entries import (
    BOX_FORMATS,
    Entry,
    Listing,
    Request,
    valid_text,
)
from tfrecord_lite.detection.annotations.problems import (
    AnnotationError,
    Notices,
    Problem,
    file_error,
    invalid_images_error,
)
from tfrecord_lite.detection.annotations.sample_builder import SampleBuilder
from tfrecord_lite.detection.classes import without_background
from tfrecord_lite.detection.fixes.fix import Change
from tfrecord_lite.detection.image_lookup import fold_name
from tfrecord_lite.detection.label_map_outputs import LABEL_MAP_NAME, LabelMapOutput
from tfrecord_lite.detection.label_maps import LabelMap, LabelMapLike, as_label_map
from tfrecord_lite.detection.writing import features_of
from tfrecord_lite.errors import argument
from tfrecord_lite.features.encoding.encoder import encode
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.storage.files import LocalFile
from tfrecord_lite.storage.folders import files_under
from tfrecord_lite.storage.paths import expand_home, name_of, resolve_path
from tfrecord_lite.storage.spool import scratch_folder
from tfrecord_lite.storage.urls import StorageOptions

_ANNOTATION_SUFFIXES = (".json", ".xml", ".csv", ".yaml", ".yml", ".zip", ".xlsx")


def pack(
    format: PackFormat,
    input: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    images: str | os.PathLike[str] | None = None,
    label_map: LabelMapLike = None,
    keep_ids: bool = True,
    keep_splits: bool = True,
    predictions: bool = False,
    as_truth: bool = False,
    columns: str | Sequence[str] | None = None,
    encoding: str | None = None,
    classes: Iterable[str] | None = None,
    rename: Mapping[str, str] | None = None,
    clip: bool = False,
    masks: bool = True,
    auto_orient: bool = False,
    ignore_exif: bool = False,
    convert_images: bool = True,
    skip_invalid: bool = False,
    splits: SplitsLike | None = None,
    seed: int = 0,
    compression: Compression = "auto",
    shards: int | None = None,
    max_shard_bytes: int | None = None,
    append: bool = False,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> Conversion:
    """Write records from annotations and images, with a label map beside them.

    Args:
        format: "coco", "voc", "yolo", "csv" or "folders".
        input: The annotation file, or the dataset's folder, on a local disk.
        output: The record file's path or URL. Each of the dataset's splits gets its own file.
        images: The folder of the images, if they are not in the dataset's folder.
        label_map: The class ids, in place of the dataset's own.
        keep_ids: Take the ids from the dataset: COCO's category ids, YOLO's class numbers plus
            1, or the numbers of VOC's class masks. False numbers the sorted names from 1.
        keep_splits: Write each of the dataset's splits to its own file. False pools them.
        predictions: Store the boxes and their scores as predictions, not as ground truth.
        as_truth: Store boxes that have scores as ground truth, whatever the score.
        columns: For "csv", the columns in order, such as "filename,xmin,ymin,xmax,ymax,class".
        encoding: For "csv", the encoding, such as "cp1252". The default is UTF-8.
        classes: Keep only the boxes of these classes, or for "folders" only their images. The
            names are those after `rename`.
        rename: The new name for each old one. Classes that get the same name are merged.
        clip: Clip the boxes that reach outside the image.
        masks: False leaves out COCO's masks, YOLO's outlines and VOC's class masks.
        auto_orient: Rotate the pixels as their EXIF says, for boxes drawn on the rotated image.
        ignore_exif: The boxes were drawn on the pixels as stored, without their EXIF rotation.
        convert_images: Store WebP, TIFF and other images that training cannot decode as PNG.
            False refuses them.
        skip_invalid: Leave out each image that has a problem, instead of raising an error.
        splits: Divide the images at random, as in `{"train": 0.8, "val": 0.2}`. Identical images
            stay together. A dataset that has splits also needs `keep_splits=False`.
        seed: The seed for `splits`, and for the random order in which "folders" are written.
        compression, shards, max_shard_bytes, append, storage_options: See `Writer`.
        overwrite: Replace existing output files. An input is never replaced.
        progress: Show a progress bar on a terminal.

    Returns:
        What was written, and what was skipped.

    Raises:
        AnnotationError: The data is invalid. The error lists every problem; nothing is written.
        FileNotFoundError: `input` does not exist, or holds no annotations of this format.
        ValueError: An argument is invalid, or the input is ambiguous.

    Example:
        report = detection.pack("coco", "coco/", "records/")
        samples = detection.read(report.paths, label_map=report.label_map)
    """
    check_choice("format", format, FORMATS)
    if predictions and as_truth:
        flags = argument("predictions", True), argument("as_truth", True)
        raise ValueError(f"give {flags[0]} or {flags[1]}, not both")
    if auto_orient and ignore_exif:
        flags = argument("auto_orient", True), argument("ignore_exif", True)
        raise ValueError(f"give {flags[0]} or {flags[1]}, not both")
    for name, is_given, formats in (
        ("predictions", predictions, BOX_FORMATS),
        ("as_truth", as_truth, BOX_FORMATS),
        ("encoding", encoding is not None, ("csv",)),
        ("columns", columns is not None, ("csv",)),
    ):
        if is_given and format not in formats:
            raise ValueError(f"{argument(name)} is for {', '.join(formats)}, not for {format}")
    given = as_label_map(label_map, storage_options)
    fractions = None if splits is None else parse_splits(splits)
    options = WriteOptions(compression, shards, max_shard_bytes, append, storage_options, overwrite)
    notices = Notices()
    request = Request(
        _existing_path(input),
        _existing_path(images) if images else None,
        list(without_background(given).values()),
        notices,
        masks=masks,
        predictions=predictions,
        keep_ids=keep_ids,
        columns=columns,
        encoding=encoding,
        clip=clip,
        auto_orient=auto_orient,
        ignore_exif=ignore_exif,
        convert_images=convert_images,
        skip_invalid=skip_invalid,
    )
    listing = _read_dataset(format, request)
    if not (predictions or as_truth):
        _refuse_scores(listing)
    if not keep_splits:
        pool_splits(listing)
    elif request.input.is_dir() and not any(entry.split for entry in listing.entries):
        refuse_unsupported_splits(listing)
    reject_shared_images(listing.entries)
    if given is None and not (listing.numbering or listing.label_map):
        listing.classes += _classes_of_other_splits(format, request)
    _report_likely_mistakes(listing, request)

    ids = apply_class_options(listing, request, given, rename, classes)
    report = Conversion()
    if classes is not None and format == "folders":
        for entry in listing.entries:
            if entry.changes["classes", "records_dropped"]:
                _count_changes(entry, report)
        listing.entries = [e for e in listing.entries if e.class_name is not None or e.faults]

    split_outputs = own_splits(listing, os.fspath(output), is_divided=splits is not None)
    named_splits = fractions or split_outputs.values() or None
    outputs = output_names(output, named_splits)
    paths = [resolve_path(name, storage_options) for name in outputs]
    if ids is not None:
        refuse_other_ids(ids, outputs)
    beside = LabelMapOutput("pack", paths, given, append=append, overwrite=overwrite)
    names = listing.class_names()
    _report_similar_names(names, notices)
    labels, label_file = choose_label_map(names, ids, listing, beside, request)
    report.label_map = name_of(label_file.path) if label_file else None

    entries = listing.entries
    order: Sequence[int] = range(len(entries))
    if format == "folders":
        # They are listed class by class, which is a bad order to train in.
        order = SplitMix64("pack", check_int("seed", seed)).permutation(len(entries)).tolist()
    records = _records(SampleBuilder(listing, labels, request), order, report, progress)

    def divide(total: int) -> Array:
        """An image's split follows from its place in the listing, not in the output."""
        assert fractions
        firsts = first_copies(entries)
        kept = [firsts[n] for n in order if not (skip_invalid and entries[n].faults)]
        distinct, positions = np.unique(kept, return_inverse=True)
        return assign_splits(fractions, seed, len(distinct))[positions]

    if split_outputs:
        numbers = {split: number for number, split in enumerate(split_outputs)}
        assigned = ((numbers[entry.split], payload) for entry, payload in records)
    else:
        assigned = assign_in_order(
            (payload for _, payload in records),
            divide if fractions else None,
            None if skip_invalid else len(entries),
            scratch_folder(outputs[0]),
        )
    inputs = _input_files(listing, given)
    with label_file.writing() if label_file else nullcontext():
        report.outputs = write_assigned(output, named_splits, assigned, options, inputs=inputs)
    notices.warn()
    return report


def _existing_path(name: str | os.PathLike[str]) -> Path:
    path = Path(expand_home(os.fspath(name)))
    if not path.exists():
        raise FileNotFoundError(f"no such local file or folder: {os.fspath(name)!r}")
    return path


def _read_dataset(format: str, request: Request) -> Listing:
    """Run the format's reader. If it fails on the wrong kind of file, say what that file is."""
    input = request.input
    try:
        listing: Listing = FORMATS[format].read(request)
        if not listing.entries:
            raise file_error(input, f"it has no images in the {format} format")
    except (AnnotationError, ValueError, FileNotFoundError, NotADirectoryError) as error:
        files: Iterable[Path] = islice(files_under(input, _ANNOTATION_SUFFIXES, depth=2), 20)
        if not input.is_dir():
            files = [input]
        elif isinstance(error, AnnotationError) and error.problems[0].file != str(input):
            files = [Path(error.problems[0].file)]
        known = [(file, *kind) for file in files if (kind := identify_file(file))]
        if not known or any(its_format == format for _, its_format, _ in known):
            raise
        file, _, description = known[0]
        if isinstance(error, AnnotationError):
            raise file_error(file, f"this is {description}") from None
        error_type = ValueError if isinstance(error, ValueError) else type(error)
        raise error_type(f"{error} {file} is {description}.") from None
    own = listing.root / LABEL_MAP_NAME
    if own.is_file() and not request.label_names:
        listing.label_map = LabelMap.load(own)
    return listing


def _classes_of_other_splits(format: str, request: Request) -> list[str]:
    """A split that is packed alone must number its classes as the dataset's other splits do."""
    names: set[str] = set()
    # For one of VOC's lists, the reader has declared the classes of the whole dataset.
    if format != "voc" or request.input.suffix.lower() != ".txt":
        for path in other_splits(request.input):
            with suppress(ValueError, OSError):
                other = FORMATS[format].read(replace(request, input=path, notices=Notices()))
                names |= other.class_names()
    return sorted(names)


def _report_likely_mistakes(listing: Listing, request: Request) -> None:
    """Warn of what is valid, but probably not what the user meant."""
    entries, notices = listing.entries, request.notices
    has_boxes = any(entry.objects for entry in entries)
    has_masks = any(entry.class_mask for entry in entries)
    if not (has_boxes or has_masks or any(entry.class_name for entry in entries)):
        notices.add("it has no box at all, so every image is packed as background", request.input)
    for entry in entries:
        if has_masks and not entry.class_mask:
            if has_boxes:
                notices.add("packed without a class mask, since it has none", entry.origin)
            else:
                entry.faults.append("it has no class mask, though other images have one")


def _refuse_scores(listing: Listing) -> None:
    """A score of 1 is no sign of a model: Open Images gives it to every true box."""
    for entry in listing.entries:
        for annotation in entry.objects:
            if annotation.score not in (None, 1):
                raise file_error(
                    entry.origin,
                    f"{annotation.location}: it has a score, like a model's output. Give "
                    f"{argument('predictions', True)} to store such boxes as predictions, or "
                    f"{argument('as_truth', True)} to train on all of them",
                )


def _report_similar_names(names: Iterable[str], notices: Notices) -> None:
    spellings: dict[str, str] = {}
    for name in sorted(names):
        if (other := spellings.setdefault(" ".join(fold_name(name).split()), name)) != name:
            notices.add("these are two classes, though spelt alike", f"{other!r} with {name!r}")


def _input_files(listing: Listing, given: LabelMap | None) -> list[LocalFile]:
    """The files that no output may overwrite."""
    files = [*listing.files, Path(given.path) if given and given.path else None]
    files += [file for entry in listing.entries for file in (entry.image, entry.class_mask)]
    return [LocalFile(str(file)) for file in files if file and file.is_file()]


def _records(
    builder: SampleBuilder, order: Sequence[int], report: Conversion, progress: bool
) -> Iterator[tuple[Entry, bytes]]:
    """After a problem, the remaining entries are still checked. The error comes at the end."""
    entries, skip_invalid = builder.listing.entries, builder.request.skip_invalid
    tops = _top_folders(entries)
    problems: dict[int, list[Problem]] = {}
    with progress_bar(order, shown=progress, unit=" images") as bar:
        for position in bar:
            entry = entries[position]
            relative = entry.image and os.path.relpath(entry.image, tops[entry.split])
            filename = relative and valid_text(relative.replace(os.sep, "/"))
            sample = builder.build(entry, filename or "")
            if sample is None:
                report.skipped += 1
                problems[position] = [Problem(entry.origin, filename, why) for why in entry.faults]
            elif skip_invalid or not report.skipped:
                report.records += 1
                report.objects += len(entry.objects)
                _count_changes(entry, report)
                yield entry, encode(features_of(sample))
    report.problems += (problem for position in sorted(problems) for problem in problems[position])
    if report.skipped and not (skip_invalid and report.records):
        raise invalid_images_error(report.problems, report.skipped, len(entries))


def _count_changes(entry: Entry, report: Conversion) -> None:
    by_option: dict[str, Counter[str]] = defaultdict(Counter)
    for (option, field), count in (+entry.changes).items():
        by_option[option][field] = count
    for option, counts in by_option.items():
        counts["records_changed"] = 0 if counts["records_dropped"] else 1
        counts.update(asdict(report.changes.get(option, Change())))
        report.changes[option] = Change(**counts)


def _top_folders(entries: Sequence[Entry]) -> dict[str | None, str]:
    """Each split's top image folder. Filenames are relative to it, so they stay unique."""
    folders = defaultdict(set)
    for entry in entries:
        if entry.image:
            folders[entry.split].add(entry.image.parent)
    return {
        split: os.path.commonpath([os.path.abspath(folder) for folder in each])
        for split, each in folders.items()
    }
