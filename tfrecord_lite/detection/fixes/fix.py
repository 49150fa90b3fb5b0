"""`fix`: writing a corrected copy of a detection dataset."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import astuple, dataclass, fields
from itertools import compress

from tfrecord_lite._arguments import check_int
from tfrecord_lite._progress import progress_bar
from tfrecord_lite._reports import Table, as_html, number
from tfrecord_lite._threads import prefetch_map
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite._wording import and_more
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.splits import AssignedPayloads, Written, names_folder, write_to_paths
from tfrecord_lite.datasets.views import find_source
from tfrecord_lite.datasets.writer import WriteOptions
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.box_formats import DEFAULT_FORMAT, BoxFormats
from tfrecord_lite.detection.checks.findings import Subject
from tfrecord_lite.detection.classes import MAX_CLASSES, StoredClass, box_classes, paired
from tfrecord_lite.detection.duplicates import annotation_hash, image_digest
from tfrecord_lite.detection.fixes.class_edits import ClassEdits, label_map_from_pairs
from tfrecord_lite.detection.fixes.corrections import Corrections, Outcome, SampleFixer
from tfrecord_lite.detection.fixes.outputs import output_paths
from tfrecord_lite.detection.fixes.payloads import corrected_payload
from tfrecord_lite.detection.label_map_outputs import LabelMapOutput
from tfrecord_lite.detection.label_maps import LabelMap, LabelMapLike, as_label_map
from tfrecord_lite.detection.parse import counts_from_zero, image_classes, parse_sample
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.features.decoder import decode
from tfrecord_lite.features.images.pixels import pillow
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.atomic import listing_folders_once
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.paths import name_of
from tfrecord_lite.storage.sources import Source, entries_of
from tfrecord_lite.storage.split_names import split_names
from tfrecord_lite.storage.urls import StorageOptions

_MAX_THREADS = 8


@dataclass(frozen=True)
class Change:
    """What one option of `fix` did.

    Attributes:
        boxes_changed: Boxes whose corners, keypoints or class it changed.
        boxes_dropped: Boxes that it removed from records that were kept.
        images_changed: Images whose pixels, or whose own class, it changed.
        records_changed: Records in which it did any of these.
        records_dropped: Records that it left out.
    """

    boxes_changed: int = 0
    boxes_dropped: int = 0
    images_changed: int = 0
    records_changed: int = 0
    records_dropped: int = 0


@dataclass(frozen=True)
class FixResult:
    """What `fix` did, or would do in a dry run.

    Attributes:
        records_read: The number of records in the source.
        records: The number of records in the output.
        changes: A `Change` for each option that was given, by its name, such as "clip".
        outputs: The files that were written. Empty in a dry run.
        label_map: The label map that matches the output, if classes were renamed or selected.
        label_map_path: Where that label map is stored, or None.
    """

    records_read: int
    records: int
    changes: dict[str, Change]
    outputs: list[Written]
    label_map: LabelMap | None
    label_map_path: str | None

    def _repr_html_(self) -> str:
        headings = ["option", *(each.name.replace("_", " ") for each in fields(Change))]
        rows = [[option, *map(number, astuple(each))] for option, each in self.changes.items()]
        caption = f"{self.records:,} of {self.records_read:,} records kept"
        return as_html([Table([headings, *rows], caption)])


def fix(
    source: Source,
    output: str | os.PathLike[str] | None = None,
    *,
    label_map: LabelMapLike = None,
    clip: bool = False,
    drop_bad_boxes: bool = False,
    normalize: bool = False,
    swap_xy: bool = False,
    swap_divisors: bool = False,
    rename: Mapping[str, str] | None = None,
    classes: Iterable[str] | None = None,
    relabel: bool = False,
    auto_orient: bool = False,
    max_side: int | None = None,
    dedupe: bool = False,
    exclude: Source | None = None,
    dry_run: bool = False,
    progress: bool = False,
    compression: Compression = "auto",
    shards: int | None = None,
    max_shard_bytes: int | None = None,
    overwrite: bool = False,
    input_compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> FixResult:
    """Write a corrected copy of a detection dataset. Only what is asked for is changed.

    Masks, keypoints, areas and flags change with their boxes, and sizes and hashes with images.
    A record with a key that cannot follow the change is refused, and nothing is written.

    Args:
        source: See `tfrecord_lite.read_records`.
        output: A file, for the records of one split, or a folder, which gets one file per input
            file under the same name. A new folder must end in "/". It may be a URL, or None in a
            dry run.
        label_map: The `LabelMap`, dict, path or URL of the source.
        clip: Move corners of true boxes that lie outside the image onto its edge.
        drop_bad_boxes: Drop true boxes that are inverted, empty, not finite or repeated, and
            predictions that are not finite.
        normalize: Divide boxes and keypoints that are in pixels by the image's size.
        swap_xy: Exchange the x and y lists.
        swap_divisors: Correct true boxes whose x was divided by the height and y by the width.
        rename: The new name for each old class name. An existing name merges the two classes.
        classes: Keep only the boxes of these classes, named as after `rename`.
        relabel: Take each label from its text, by `label_map`.
        auto_orient: Rotate the pixels as their EXIF says. The boxes stay as they are, so this is
            for boxes that were drawn on the rotated image.
        max_side: Scale images down so that their longer side has at most this many pixels.
        dedupe: Drop the records that repeat an image, unless they label it differently.
        exclude: Drop the records whose image is in this source, such as another split.
        dry_run: Count the changes, but write nothing.
        progress: Show a progress bar, if standard error is a terminal.
        compression, shards, max_shard_bytes: For the output. See `tfrecord_lite.Writer`.
        overwrite: Replace existing output files. An input is never replaced.
        input_compression: `compression` in `tfrecord_lite.read_records`.
        on_corrupt, max_record_bytes, storage_options: See `tfrecord_lite.read_records`.

    Returns:
        The counts for each option, and the files. With `rename` or `classes`, a matching label map
        is written beside the records.

    Raises:
        ValueError: No correction is given, a class name matches nothing, or the output would
            overwrite an input or pool splits.
        DecodeError: A record cannot be corrected without a guess.
        CorruptRecordError: A file is damaged.

    Example:
        result = detection.fix("train.record", "fixed/train.record", clip=True, dedupe=True)
        print(result.changes["clip"].boxes_changed)
    """
    asked = Corrections(
        exclude=exclude is not None,
        dedupe=dedupe,
        auto_orient=auto_orient,
        swap_xy=swap_xy,
        swap_divisors=swap_divisors,
        normalize=normalize,
        clip=clip,
        rename=bool(rename),
        classes=classes is not None,
        relabel=relabel,
        drop_bad_boxes=drop_bad_boxes,
        max_side=None if max_side is None else check_int("max_side", max_side, 1),
    )
    if not any(asked):
        raise ValueError(
            f"no correction was asked for. Give one such as {argument('clip', True)}; "
            "`tfrecord-lite check` prints the ones that the data needs."
        )
    if output is None and not dry_run:
        raise ValueError(f"give {argument('output')}, or {argument('dry_run', True)}")
    if relabel and label_map is None:
        raise ValueError(f"{argument('relabel', True)} needs {argument('label_map')}")
    if asked.changes_pixels:
        pillow()

    given_map = as_label_map(label_map, storage_options)
    options = ReadOptions(input_compression, on_corrupt, max_record_bytes)
    to_folder = output is None or names_folder(output)
    source = entries_of(source)
    files = find_source(source, storage_options, keeps_splits=to_folder)
    excluded = [] if exclude is None else find_source(exclude, storage_options, inspecting=True)
    inputs = [*files, *excluded]
    paths = [] if output is None else output_paths(output, source, files, inputs, storage_options)

    old_map, edits, new_map, is_classification = given_map or LabelMap({}), None, None, False
    if rename or classes is not None:
        pairs, is_classification, is_tfds = _collect_classes(files, options, given_map)
        old_map = label_map_from_pairs(pairs, rename) if given_map is None else given_map
        names = [name for name, _ in pairs if name]
        edits = ClassEdits(names, rename=rename, classes=classes, label_map=old_map)
        new_map = edits.new_label_map()
        if is_tfds and 0 in old_map and 0 not in new_map:
            # Readers add 1 to the labels of TFDS if the map has no class 0.
            name = old_map[0] if new_map.id_of(old_map[0]) is None else "unused"
            new_map = LabelMap._from_items([*LabelMap({0: name})._items(), *new_map._items()])
    fixer = SampleFixer(
        asked, edits, old_map, old_map if new_map is None else new_map, is_classification
    )
    digests = _image_digests(excluded, options) if excluded else set()
    run = _Run(fixer, options, digests, progress=progress)

    written: list[Written] = []
    map_file = None
    if dry_run:
        for _ in run.payloads(files):
            pass
    else:
        layout = WriteOptions(
            compression,
            shards,
            max_shard_bytes,
            storage_options=storage_options,
            overwrite=overwrite,
        )
        if new_map is not None:
            beside = LabelMapOutput(
                "fix", paths, given_map, overwrite=overwrite, is_folder=to_folder
            )
            map_file = beside.choose(new_map._text())
        with map_file.writing() if map_file else nullcontext(), listing_folders_once():
            payloads = run.payloads(files, is_merged=not to_folder)
            written = write_to_paths(paths, payloads, layout, inputs=inputs)
    run.warn()
    return FixResult(
        records_read=run.records_read,
        records=run.records_kept,
        changes={option: run.change(option) for option in compress(asked._fields, asked)},
        outputs=written,
        label_map=new_map,
        label_map_path=name_of(map_file.path) if map_file else None,
    )


class _Run:
    """One pass over the records, with the counts and warnings so far."""

    def __init__(
        self, fixer: SampleFixer, options: ReadOptions, excluded: set[bytes], *, progress: bool
    ) -> None:
        self._fixer, self._options, self._excluded = fixer, options, excluded
        self._dedupe, self._progress = fixer.asked.dedupe, progress
        # The split and place of each image's first record, and each labelling that is kept.
        self._first: dict[bytes, tuple[str | None, Subject]] = {}
        self._labellings: set[tuple[bytes, int | None]] = set()
        self._relabelled: set[tuple[int, int]] = set()
        self._without_text: dict[int, tuple[str, Subject]] = {}
        self._counts: Counter[tuple[str, str]] = Counter()
        self._warnings: Counter[str] = Counter()
        self._first_subjects: dict[str, Subject] = {}
        self.records_read = self.records_kept = 0

    def payloads(self, files: list[RecordFile], *, is_merged: bool = True) -> AssignedPayloads:
        """The corrected records in order, each with the number of its output."""
        threads = _MAX_THREADS if self._fixer.asked.changes_pixels else 0
        numbers: dict[str | None, int] = {file.name: at for at, file in enumerate(files)}
        with progress_bar(shown=self._progress) as bar:
            for record in prefetch_map(lambda: self._select(files), self._edit, threads=threads):
                bar.update()
                self.records_read += 1
                self._counts += record.counts
                for warning in dict.fromkeys(record.warnings):
                    self._warnings[warning] += 1
                    self._first_subjects.setdefault(warning, record.subject)
                self._relabelled |= record.relabelled
                for label, key in record.without_text.items():
                    self._without_text.setdefault(label, (key, record.subject))
                if not record.is_dropped:
                    self.records_kept += 1
                    yield 0 if is_merged else numbers[record.subject.path], record.payload
        self._refuse_stale_labels()

    def _refuse_stale_labels(self) -> None:
        """A label without text can stay only if `relabel` has not changed what its id means."""
        moved = {label for old, new in self._relabelled if old != new for label in (old, new)}
        moved -= {old for old, new in self._relabelled if old == new}
        for label, (key, subject) in self._without_text.items():
            is_truth = key.startswith(keys.TRUTH.prefix)
            if label in moved or (is_truth and not self._relabelled):
                cure = (
                    "Add the texts first: `detection.write(path, detection.read(source), "
                    "label_map=old_map)`."
                    if is_truth
                    else "Remove the predictions first, with `tfrecord-lite copy --drop "
                    f'"{keys.PREDICTIONS.prefix}*"`.'
                )
                raise DecodeError(
                    f"the label {label} has no class text, so its new id is unknown. {cure}",
                    path=subject.path,
                    index=subject.record,
                    key=key,
                )

    def change(self, option: str) -> Change:
        return Change(*(self._counts[option, each.name] for each in fields(Change)))

    def warn(self) -> None:
        for warning, count in self._warnings.most_common():
            warn_caller(f"{self._first_subjects[warning]}{and_more(count - 1)}: {warning}.")
        if self.records_read and not self.records_kept:
            warn_caller(f"All {self.records_read:,} records were dropped.")

    def _select(self, files: list[RecordFile]) -> Iterator[tuple[Sample | None, Outcome]]:
        """Parse each record, and drop it if its image is excluded or repeated."""
        names, formats = [file.name for file in files], BoxFormats(files)
        splits = dict(zip(names, split_names(names), strict=True))
        for payload, path, index in RecordReader(files, self._options).records():
            outcome = Outcome(Subject(path, index), payload)
            sample, is_valid = _parse(payload)
            box_format = formats.of(path, {} if sample is None else sample._stored or {})
            with _naming(outcome.subject):
                if box_format != DEFAULT_FORMAT:
                    raise DecodeError(
                        f"features.json declares the boxes as {box_format}, which a copy would "
                        "lose. Convert them first: `detection.write(path, detection.read(source))`."
                    )
                if sample is not None and (self._dedupe or self._excluded):
                    self._drop_if_unwanted(sample, outcome, splits[path])
                if not (is_valid or outcome.is_dropped):
                    problem = "the record cannot be read as a sample"
                    if self._fixer.asked.changes_meaning:
                        raise DecodeError(
                            f"{problem}, so it cannot change with the others. Correct it first: "
                            "`tfrecord-lite check` says how."
                        )
                    outcome.warnings.append(
                        f"{problem}, so it was copied unchanged. `tfrecord-lite check` says why"
                    )
            yield sample if is_valid else None, outcome

    def _drop_if_unwanted(self, sample: Sample, outcome: Outcome, split: str | None) -> None:
        if sample.encoded is None:
            outcome.warnings.append("the record has no image to compare, so it was kept")
            return
        digest = image_digest(sample.encoded)
        if digest in self._excluded:
            outcome.drop("exclude")
        elif self._dedupe:
            labelling = annotation_hash(sample)
            first_split, first = self._first.setdefault(digest, (split, outcome.subject))
            if first is outcome.subject:
                self._labellings.add((digest, labelling))
            elif labelling is None or (digest, labelling) in self._labellings:
                outcome.drop("dedupe")
            elif split != first_split:
                raise DecodeError(
                    f"the same image is in {first}, in another split and labelled differently. Fix "
                    f"only the split that is to lose it, with the other as {argument('exclude')}."
                )
            else:
                self._labellings.add((digest, labelling))
                outcome.warnings.append("it repeats an image with other labels, so it was kept")

    def _edit(self, record: tuple[Sample | None, Outcome]) -> Outcome:
        sample, outcome = record
        if sample is not None and not outcome.is_dropped:
            with _naming(outcome.subject):
                self._fixer.apply(sample, outcome)
                if outcome.counts and not outcome.is_dropped:
                    outcome.payload = corrected_payload(outcome.payload, sample)
        return outcome


@contextmanager
def _naming(subject: Subject) -> Iterator[None]:
    try:
        yield
    except DecodeError as error:
        error.path, error.index = subject.path, subject.record
        raise


def _parse(payload: bytes) -> tuple[Sample | None, bool]:
    """The sample, or None if the record is not an Example, and whether the sample is valid."""
    try:
        sample, faults = parse_sample(decode(payload))
    except DecodeError:
        return None, False
    return sample, not any(fault.fatal for fault in faults)


def _samples(files: list[RecordFile], options: ReadOptions) -> Iterator[Sample]:
    for payload, _, _ in RecordReader(files, options).records():
        if (sample := _parse(payload)[0]) is not None:
            yield sample


def _image_digests(files: list[RecordFile], options: ReadOptions) -> set[bytes]:
    digests = {image_digest(each.encoded) for each in _samples(files, options) if each.encoded}
    if not digests:
        raise ValueError(f"{argument('exclude')} compares images, but {files[0].name} holds none")
    return digests


def _collect_classes(
    files: list[RecordFile], options: ReadOptions, label_map: LabelMap | None
) -> tuple[set[StoredClass], bool, bool]:
    """Each class name with its label; whether there are no boxes; whether labels are TFDS's."""
    if not all(file.is_repeatable for file in files):
        if label_map is None:
            raise ValueError(
                "a stream cannot be read twice, so editing its classes needs "
                f"{argument('label_map')}"
            )
        return set(), False, False
    box_pairs: set[StoredClass] = set()
    image_pairs: set[StoredClass] = set()
    has_boxes = is_tfds = False

    def needed(classes: list[StoredClass]) -> list[StoredClass]:
        """Ids without a text matter only to a new label map, which must not reuse them."""
        return classes if label_map is None else [each for each in classes if each[0]]

    for sample in _samples(files, options.without_damage_reports()):
        is_tfds = is_tfds or counts_from_zero(sample)
        for boxes in filter(None, (sample.truth, sample.predictions)):
            has_boxes = True
            box_pairs.update(needed(box_classes(boxes)))
        if not has_boxes:
            image_pairs.update(needed(paired(*image_classes(sample.features))))
        if max(len(box_pairs), len(image_pairs)) > MAX_CLASSES:
            raise ValueError(f"the records have over {MAX_CLASSES:,} classes, too many to edit")
    return box_pairs if has_boxes else image_pairs, not has_boxes, is_tfds
