"""`check`: finding what would harm training, in record files or in all that a config names."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from tfrecord_lite._progress import progress_bar
from tfrecord_lite._threads import prefetch_map
from tfrecord_lite.datasets.read_options import ReadOptions, with_final_error
from tfrecord_lite.datasets.reader import RecordReader, each_record
from tfrecord_lite.detection.box_formats import BoxFormats
from tfrecord_lite.detection.checks import configs
from tfrecord_lite.detection.checks.findings import (
    WARNING,
    Finding,
    Findings,
    Subject,
    damage_finding,
)
from tfrecord_lite.detection.checks.images import Duplicates
from tfrecord_lite.detection.checks.records import Checker, Inspection
from tfrecord_lite.detection.checks.splits import SplitClasses
from tfrecord_lite.detection.label_maps import LabelMap, LabelMapLike, as_label_map
from tfrecord_lite.detection.parse import parse_sample
from tfrecord_lite.detection.pipeline import Pipeline, UnmatchedPathError, parse_pipeline
from tfrecord_lite.detection.reading import each_decoded, parts_of
from tfrecord_lite.detection.sample_sources import SampleSource, find_samples
from tfrecord_lite.detection.suggested_fixes import FixCommands
from tfrecord_lite.errors import CorruptRecordError, DecodeError, argument
from tfrecord_lite.features.decoder import decode
from tfrecord_lite.features.images.pixels import pillow
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.shards import UnfinishedWriteError
from tfrecord_lite.storage.split_names import TRAIN, split_names
from tfrecord_lite.storage.urls import StorageOptions

_MAX_THREADS = 8

# A record's features or else its payload, its file and its index.
_Record: TypeAlias = tuple[Mapping[str, Any] | bytes, str, int]


def check(
    source: SampleSource | None = None,
    *,
    label_map: LabelMapLike = None,
    config: Pipeline | str | os.PathLike[str] | None = None,
    decode: bool = False,
    compression: Compression = "auto",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> list[Finding]:
    """Find the mistakes in detection data. Faults in the data are findings, and never raise.

    Args:
        source: See `tfrecord_lite.read_records`, or any iterable of samples. Give all the splits,
            to compare them too.
        label_map: The `LabelMap`, dict, path or URL to check the classes against. It replaces the
            label maps that `config` names.
        config: Instead of `source`: a pipeline config. It is checked with every file it names.
        decode: Decode every image and mask. By default only their headers and ends are read.
        compression, max_record_bytes, storage_options: See `tfrecord_lite.read_records`.

    Returns:
        Every finding. The list is empty if nothing is wrong.

    Raises:
        ValueError: Both or neither of `source` and `config` are given, or the label map or the
            config has a syntax error.

    Example:
        for finding in detection.check("train.record", label_map="label_map.pbtxt"):
            print(finding.severity, finding)
    """
    options = ReadOptions(compression, "skip", max_record_bytes, storage_options)
    return Findings(CheckRun(options, decode=decode).findings(source, label_map, config))


class CheckRun:
    """One run of `check` as a stream. The attributes cover what has been read so far.

    Attributes:
        files: The record files.
        records, boxes: Their numbers of records and true boxes.
        label_maps: The label maps that they were checked against.
        unswapped_files: The files that an "axes-swapped" finding does not apply to.
    """

    def __init__(self, options: ReadOptions, *, decode: bool, progress: bool = False) -> None:
        if decode:
            pillow()
        self._decode, self._progress = decode, progress
        self._options = replace(options, on_corrupt="skip")
        self._new_checker = partial(Checker, decode=decode, duplicates=Duplicates())
        self._split_classes = SplitClasses()
        self.files: list[RecordFile] = []
        self.records = self.boxes = 0
        self.label_maps: list[LabelMap] = []
        self.unswapped_files: set[str | None] = set()

    def findings(
        self,
        source: SampleSource | None,
        label_map: LabelMapLike,
        config: Pipeline | str | os.PathLike[str] | None,
    ) -> Iterator[Finding]:
        if (source is None) == (config is None):
            raise ValueError(
                f"give either the record files or a pipeline config ({argument('config')}), "
                "which names them"
            )
        labels = as_label_map(label_map, self._options.storage_options)
        if source is not None:
            yield from self._check_source(source, labels)
        elif config is not None:
            if not isinstance(config, Pipeline):
                config = parse_pipeline(config, None, self._options.storage_options)
            # The inputs usually share a label map, and often their files.
            reported: set[Finding] = set()
            for finding in self._check_pipeline(config, labels):
                if finding not in reported:
                    yield finding
                    if finding.index is None:
                        reported.add(finding)
        yield from self._split_classes.findings()

    def fix_commands(self, options_by_code: Mapping[str, Mapping[str, Any]]) -> FixCommands:
        return FixCommands(
            self.files, self._options, self.label_maps, self.unswapped_files, options_by_code
        )

    def _check_source(self, source: SampleSource, label_map: LabelMap | None) -> Iterator[Finding]:
        unfinished: list[UnfinishedWriteError] = []
        files, label_map, _ = find_samples(
            source,
            self._options.storage_options,
            label_map=label_map,
            on_unfinished=unfinished.append,
            inspecting=True,
        )
        yield from map(damage_finding, unfinished)
        checker = self._new_checker(label_map)
        yield from self._check_files(files, split_names([file.name for file in files]), checker)
        yield from checker.finish()

    def _check_pipeline(self, pipeline: Pipeline, given: LabelMap | None) -> Iterator[Finding]:
        readers = [each for each in (pipeline.train, *pipeline.evals) if each is not None]
        if not readers:
            raise ValueError(f"{pipeline.path} has no train_input_reader or eval_input_reader")
        yield from configs.check_backslashes(pipeline)
        first_map = None
        for reader in readers:
            try:
                label_map = reader.label_map if given is None else given
            except UnmatchedPathError as error:
                label_map = None
                yield Subject(pipeline.path).finding("path-unmatched", error.problem)
            if label_map is not None:
                first_map = first_map or label_map
                yield from configs.check_num_classes(pipeline, label_map)
                yield from configs.check_maps_agree(first_map, label_map)
            files = yield from configs.check_input_paths(pipeline, reader)
            is_training = reader is pipeline.train
            checker = self._new_checker(label_map, num_classes=pipeline.num_classes)
            splits = [TRAIN if is_training else "eval"] * len(files)
            yield from self._check_files(files, splits, checker, must_be_uncompressed=True)
            yield from checker.finish(reader, complete=is_training)

    def _check_files(
        self,
        files: list[RecordFile],
        splits: Sequence[str | None],
        checker: Checker,
        *,
        must_be_uncompressed: bool = False,
    ) -> Iterator[Finding]:
        formats = BoxFormats(files)

        def inspect(item: _Record | Finding) -> Inspection | Finding:
            if isinstance(item, Finding):
                return item
            record, path, index = item
            try:
                features = decode(record) if isinstance(record, bytes) else record
                box_format = formats.of(path, features)
            except DecodeError as error:
                subject = Subject(path, index)
                return Inspection(subject, [subject.finding("unreadable-record", str(error))])
            return checker.inspect(path, index, features, parse_sample(features, box_format))

        if checker.label_map is not None:
            self.label_maps.append(checker.label_map)
        threads = _MAX_THREADS if self._decode else 0
        split_of: dict[str | None, str | None]
        split_of = {file.name: split for file, split in zip(files, splits, strict=True)}
        empty = []
        with progress_bar(shown=self._progress) as bar:
            for part in parts_of(files):
                self.files += part
                file = part[0]
                records_before, is_empty = self.records, True
                for result in prefetch_map(partial(self._contents, part), inspect, threads=threads):
                    is_empty = False
                    if isinstance(result, Finding):
                        yield result
                        continue
                    self.records += 1
                    self.boxes += len(result.sample.truth) if result.sample else 0
                    bar.update()
                    path = result.subject.path
                    split = split_of[path]
                    yield from checker.compare(result, split or "")
                    if split is not None:
                        classes = checker.classes(result.sample) if result.sample else []
                        self._split_classes.add(split, path, classes)
                if is_empty:
                    empty.append(file)
                elif must_be_uncompressed and self.records > records_before:
                    yield from configs.check_uncompressed(file)
        self.unswapped_files |= checker.axes.unaffected_files()
        for file in empty:
            # Writing few records to many shards leaves some empty, which does no harm.
            severity = None if len(empty) == len(parts_of(files)) else WARNING
            yield Subject(file.name).finding("no-records", "it holds no records", severity=severity)

    def _contents(self, files: list[RecordFile]) -> Iterator[_Record | Finding]:
        for event in with_final_error(RecordReader(files, self._options).events()):
            if isinstance(event, Block):
                yield from _records(event)
            elif isinstance(event, CorruptRecordError):
                yield damage_finding(event)
            else:
                problem = (
                    f"at byte {event.offset}: the record has {event.length:,} bytes, which is over "
                    f"the limit. Increase {argument('max_record_bytes')} to check the rest of the "
                    "file"
                )
                yield Subject(event.path, event.index).finding("unreadable-record", problem)


def _records(block: Block) -> Iterator[_Record]:
    """From the first record that fails to decode, each is left as a payload, to report them all."""
    done = 0
    with suppress(DecodeError):
        for record in each_decoded([block]):
            yield record
            done += 1
    yield from each_record([block[done:]])
