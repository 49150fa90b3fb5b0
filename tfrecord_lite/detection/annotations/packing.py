"""From annotations and pictures to records."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.splits import (
    MAX_SPLITS,
    output_names,
    parse_splits,
    write_assigned,
    write_splits,
)
from tfrecord_lite.detection.annotations import label_files
from tfrecord_lite.detection.annotations.entries import Entry, Listing, Request
from tfrecord_lite.detection.annotations.formats import Conversion, format_named
from tfrecord_lite.detection.annotations.layout import folded
from tfrecord_lite.detection.annotations.names import Names
from tfrecord_lite.detection.annotations.problems import Notices, Problem, refusal, unreadable
from tfrecord_lite.detection.annotations.to_samples import SampleBuilder
from tfrecord_lite.detection.label_maps import LabelMapLike, as_label_map
from tfrecord_lite.detection.writing import features_of
from tfrecord_lite.features.encoding.encoder import encode
from tfrecord_lite.storage.atomic import name_of, publish_bytes
from tfrecord_lite.storage.files import LocalFile


def pack(
    format: str,
    input: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    images: str | os.PathLike[str] | None = None,
    label_map: LabelMapLike = None,
    splits: str | Mapping[str, float | Fraction] | None = None,
    seed: int = 0,
    skip_invalid: bool = False,
    ignore_exif: bool = False,
    masks: bool = True,
    progress: bool = False,
    **writer_options: Any,
) -> Conversion:
    """Write records, and a label map beside them, from "coco", "voc", "yolo", "csv" or "folders".

    `input` is the annotation file or the dataset's folder, and `images` the pictures' folder if it
    is elsewhere. A dataset's own splits each get an output, unless `splits`, such as
    `{"train": 0.8, "val": 0.2}`, divides the pictures anew by `seed`.

    Anything invalid is an `AnnotationError` that lists every case, and nothing is written;
    `skip_invalid` leaves those pictures out instead. `ignore_exif` says that boxes were drawn on
    the pixels as stored. `masks=False` leaves COCO's masks out. Other options are the `Writer`'s.
    """
    given, shares, output = as_label_map(label_map), _shares(splits), os.fspath(output)
    notices = Notices()
    classes = [name for label, name in (given or {}).items() if label or not _is_background(name)]
    request = Request(_existing(input), _existing(images) if images else None, classes, notices)
    listing = format_named(format).read(request)
    if not listing.entries:
        raise unreadable(input, f"it has no pictures in the {format} format")
    own = _own_splits(listing, output, is_dealt_anew=shares is not None, notices=notices)
    _mark_repeats(listing.entries)
    parts = dict.fromkeys(own.values(), Fraction()) or None
    names = output_names(output, shares or parts)
    label_file = label_files.settle(_class_names(listing, notices), given, listing, names, notices)

    builder = SampleBuilder(listing, label_file.labels, notices, masks, ignore_exif)
    report = Conversion(label_map=name_of(label_file.place) if label_file.place else None)
    records = _records(listing.entries, builder, report, skip_invalid, progress)
    files = [*listing.files, *(entry.picture for entry in listing.entries)]
    files.append(Path(given.path) if given and given.path else None)
    inputs = [LocalFile(str(file)) for file in files if file and file.is_file()]
    if parts is None:
        payloads = (payload for _, payload in records)
        total = None if skip_invalid else len(listing.entries)
        report.outputs = write_splits(
            output, payloads, splits=shares, seed=seed, total=total, inputs=inputs, **writer_options
        )
    else:
        numbers = {split: number for number, split in enumerate(own)}
        dealt = ((numbers[entry.split], payload) for entry, payload in records)
        report.outputs = write_assigned(output, parts, dealt, inputs=inputs, **writer_options)
    if label_file.place and label_file.text:
        publish_bytes(label_file.place, label_file.text)
    notices.warn()
    return report


def _existing(name: str | os.PathLike[str]) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"no such local file or folder: {os.fspath(name)!r}")
    return path


def _shares(splits: str | Mapping[str, float | Fraction] | None) -> dict[str, Fraction] | None:
    if isinstance(splits, Mapping):
        exact = {name: Fraction(share).limit_denominator(10**15) for name, share in splits.items()}
        splits = ",".join(f"{name}={share}" for name, share in exact.items())
    return None if splits is None else parse_splits(splits)


def _is_background(name: str) -> bool:
    return name.strip("_").lower() == "background"


def _own_splits(
    listing: Listing, output: str, *, is_dealt_anew: bool, notices: Notices
) -> dict[str | None, str]:
    """The name in its output of each split that the dataset has; none if there is one output."""
    splits = list(dict.fromkeys(entry.split for entry in listing.entries if not entry.faults))
    if is_dealt_anew:
        if len(splits) > 1:
            notice = "these splits of the dataset's own are mixed, and divided anew"
            notices.add(notice, ", ".join(split or "unlisted" for split in splits[:8]))
        return {}
    if len(splits) > MAX_SPLITS:
        raise unreadable(listing.root, f"it has {len(splits):,} splits, over {MAX_SPLITS}")
    if len(splits) > 1:
        names = Names()
        return {split: names.claim(split or "unlisted") for split in splits}
    if "{split}" in output or output.endswith(("/", os.sep)) or os.path.isdir(output):
        return {split: Names().claim(split or "data") for split in splits or [None]}
    return {}


def _mark_repeats(entries: Sequence[Entry]) -> None:
    """Often a copied annotation, or a name that found the wrong picture."""
    uses = Counter((entry.picture, entry.split) for entry in entries)
    for entry in entries:
        if entry.picture and (count := uses[entry.picture, entry.split]) > 1:
            entry.faults.append(f"{count} annotations lead to this one picture")


def _class_names(listing: Listing, notices: Notices) -> set[str]:
    """Declared classes count even if unused, so that every part of a dataset has the same ids."""
    names = {name for entry in listing.entries for name in entry.class_names()}
    names.update(name for name in listing.classes if not _is_background(name))
    spellings: dict[str, str] = {}
    for name in sorted(names):
        if _valid_text(name) != name:
            raise unreadable(listing.root, f"the class name {name!r} is not valid Unicode")
        if (other := spellings.setdefault(" ".join(folded(name).split()), name)) != name:
            notices.add("taken for two classes, though spelt alike", f"{other!r} with {name!r}")
    return names


def _valid_text(text: str) -> str:
    return text.encode(errors="replace").decode()


def _records(
    entries: Sequence[Entry],
    builder: SampleBuilder,
    report: Conversion,
    skip_invalid: bool,
    progress: bool,
) -> Iterator[tuple[Entry, bytes]]:
    """After a problem the rest is still examined, and the error comes at the end."""
    tops = _top_folders(entries)
    with progress_bar(entries, shown=progress, unit=" pictures") as bar:
        for entry in bar:
            picture = entry.picture and os.path.relpath(entry.picture, tops[entry.split])
            filename = picture and _valid_text(picture.replace(os.sep, "/"))
            sample = builder.build(entry, filename or "")
            if sample is None:
                report.skipped += 1
                report.problems += (Problem(entry.origin, filename, text) for text in entry.faults)
            elif skip_invalid or not report.skipped:
                report.records += 1
                report.objects += len(entry.objects)
                yield entry, encode(features_of(sample))
    if report.skipped and not (skip_invalid and report.records):
        raise refusal(report.problems, report.skipped, len(entries))


def _top_folders(entries: Sequence[Entry]) -> dict[str | None, str]:
    """A record's filename is its path from here, which keeps namesakes in two folders apart."""
    folders = defaultdict(set)
    for entry in entries:
        if entry.picture:
            folders[entry.split].add(entry.picture.parent)
    return {
        split: os.path.commonpath([os.path.abspath(folder) for folder in each])
        for split, each in folders.items()
    }
