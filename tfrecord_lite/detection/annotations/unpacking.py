"""From records to pictures and annotations.

Pictures are written as the records stream by. Their annotations wait in a temporary file, since
the classes are known only at the end. All is made in a hidden folder, and then moved into place.
"""

from __future__ import annotations

import os
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.splits import Written
from tfrecord_lite.detection.annotations import coco
from tfrecord_lite.detection.annotations.class_tables import ClassTable
from tfrecord_lite.detection.annotations.entries import LABEL_MAP_NAME, Entry, Export
from tfrecord_lite.detection.annotations.formats import Conversion, format_named
from tfrecord_lite.detection.annotations.from_samples import Converter
from tfrecord_lite.detection.annotations.label_files import items_text
from tfrecord_lite.detection.annotations.problems import (
    Invalid,
    Notices,
    Problem,
    refusal,
)
from tfrecord_lite.detection.label_maps import LabelMapLike, as_label_map
from tfrecord_lite.detection.reading import SampleMaker, records_in
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import is_url


def unpack(
    format: str,
    source: Source,
    output: str | os.PathLike[str],
    *,
    label_map: LabelMapLike = None,
    images: str | os.PathLike[str] | None = None,
    predictions: bool = False,
    min_score: float = 0.0,
    label_key: str | None = None,
    masks: bool = True,
    skip_invalid: bool = False,
    progress: bool = False,
    **options: Any,
) -> Conversion:
    """Write pictures and annotations, which `pack` takes back, into the folder `output`.

    `format` is "coco", "voc", "yolo", "csv" or "folders". Nothing in `output` is ever replaced.
    See `detection.read` for `source`, `label_map`, `images` and the options.

    `predictions` exports those with at least `min_score` in place of the truth: for COCO as
    `results.json`, or as `output` alone if that ends in `.json`. `label_key` is the feature that
    holds the class, for "folders". `masks=False` leaves COCO's masks out. Records that cannot be
    converted are an `AnnotationError`, unless `skip_invalid`.
    """
    module, target = format_named(format), Path(output).expanduser()
    if is_url(os.fspath(output)):
        raise ValueError("unpack writes to a local folder. Upload that afterwards.")
    if predictions and format == "folders":
        raise ValueError("predictions are boxes: unpack them as coco, voc, yolo or csv")
    is_results = predictions and module is coco and target.suffix.lower() == ".json"
    folder = target.parent if is_results else target
    _refuse_existing(folder, [target.name] if is_results else [module.PICTURE_FOLDER])
    records = records_in(RecordReader(source, **options).blocks())
    maker = SampleMaker(None, images)
    table, notices, report = ClassTable(as_label_map(label_map)), Notices(), Conversion()
    converter = Converter(format, table, notices, predictions, min_score, label_key, masks)

    with _staged(folder) as stage, tempfile.TemporaryFile(prefix=".", dir=stage) as spool:
        if not is_results:
            (stage / module.PICTURE_FOLDER).mkdir()
        with progress_bar(records, shown=progress) as bar:
            for payload, path, index in bar:
                try:
                    converted, data = converter.convert(maker.from_payload(payload, path, index))
                except (Invalid, DecodeError) as fault:
                    report.skipped += 1
                    report.problems.append(_problem(f"{path}, record {index}", fault))
                    continue
                if data and converted.entry.picture and not is_results:
                    (stage / converted.entry.picture).write_bytes(data)
                pickle.dump(converted, spool)
                report.records += 1
                report.objects += len(converted.entry.objects)
        if report.skipped and not (skip_invalid and report.records):
            raise refusal(report.problems, report.skipped, report.skipped + report.records)
        converter.finish()

        entries = partial(_entries, spool, report.records, table)
        export = Export(stage, entries, table.names, converter.keypoint_names(), predictions)
        if predictions and module is coco:
            coco.write(
                export, replace(export, entries=partial(entries, True), is_predictions=False)
            )
        else:
            module.write(export)
        spool.close()
        if is_results:
            (stage / "annotations.json").unlink()
            (stage / "results.json").rename(stage / target.name)
        elif table.names:
            (stage / LABEL_MAP_NAME).write_bytes(_label_map_text(export, table, notices))
            report.label_map = os.fspath(folder / LABEL_MAP_NAME)
    report.outputs = [Written(None, [os.fspath(target)], report.records)]
    notices.warn()
    return report


def _problem(place: str, fault: Exception) -> Problem:
    key = getattr(fault, "key", None)
    return Problem(place, None, f"key {key!r}: {fault.args[0]}" if key else fault.args[0])


def _entries(
    spool: IO[bytes], count: int, table: ClassTable, of_truth: bool = False
) -> Iterator[Entry]:
    spool.seek(0)
    for _ in range(count):
        entry, truth, whole = pickle.load(spool)
        entry.objects = truth if of_truth else entry.objects
        for found in entry.objects:
            found.label = table.ids[found.name, found.label]
            found.name = table.names[found.label]
        if whole:
            entry.class_name = table.names[table.ids[whole]]
        yield entry


def _label_map_text(export: Export, table: ClassTable, notices: Notices) -> bytes:
    """Training counts classes from 1. Ids that a label map vouches for move only if they must."""
    given, names = table.given, dict(table.names)
    low = sorted({label for label in table.ids.values() if label < 1})
    if low and (not given or low[0] in given):
        names = {label + 1 - low[0]: name for label, name in names.items()}
        notice = f"the records count classes from {low[0]}, so its ids are {1 - low[0]} higher"
        notices.add(notice, LABEL_MAP_NAME)
    elif low:
        for free, label in enumerate(low, max([0, *names]) + 1):
            names[free] = names.pop(label)
            notices.add(
                f"it has id {free} in {LABEL_MAP_NAME}, as ids start at 1", f"class {label}"
            )
    base = given if given and all(label in names for label in given) else None
    added = {label: name for label, name in names.items() if label not in (base or ())}
    return items_text(base, added, export.keypoint_names)


def _refuse_existing(folder: Path, names: list[str]) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file, but the output is a folder: name another")
    for name in names:
        if os.path.lexists(folder / name):
            raise FileExistsError(
                f"{folder / name} exists, and may hold work of yours. "
                "Remove it, or name another output."
            )


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A hidden folder in `folder`, whose contents move up if all goes well."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(".partial", ".", folder) as hidden:
            yield Path(hidden)
            names = sorted(os.listdir(hidden))
            _refuse_existing(folder, names)
            for name in names:
                os.rename(Path(hidden, name), folder / name)
    except BaseException:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise
