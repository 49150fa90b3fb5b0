"""Finding what would spoil training, in files or in all that a pipeline config names."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import partial
from typing import Any

from tfrecord_lite._progress import progress_bar
from tfrecord_lite._threads import prefetch_map, usable_cores
from tfrecord_lite.datasets.scan import ScanOptions
from tfrecord_lite.detection.checks import configs
from tfrecord_lite.detection.checks.checker import Checker, Inspection
from tfrecord_lite.detection.checks.images import Duplicates
from tfrecord_lite.detection.checks.mixing import Shuffling
from tfrecord_lite.detection.findings import WARNING, Finding, Place
from tfrecord_lite.detection.label_maps import LabelMap, LabelMapLike, as_label_map
from tfrecord_lite.detection.pipeline_inputs import PipelineInput
from tfrecord_lite.detection.pipelines import Pipeline, parse_pipeline
from tfrecord_lite.detection.reading import records_in
from tfrecord_lite.errors import CorruptRecordError, RecordTooLargeError
from tfrecord_lite.features.images import pillow
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.checksums import HEADER_BYTES, length_in
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import Source, find_files

_MAX_THREADS = 8


def check(
    source: Source | None = None,
    *,
    label_map: LabelMapLike = None,
    config: Pipeline | str | os.PathLike[str] | None = None,
    decode: bool = False,
    compression: str | None = "auto",
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> list[Finding]:
    """Every mistake in `source`, or in a pipeline `config` and all the files that it names.

    Faults in the data, damage included, are findings and never raise. Only the pictures' headers
    are read unless `decode` is true. With `config`, a `label_map` replaces the config's own.
    """
    survey = Survey(decode=decode, compression=compression, max_record_bytes=max_record_bytes)
    return list(survey.findings(source, label_map, config))


class Survey:
    """One run of `check` as a stream, with counts of the `files`, `records` and `boxes` so far."""

    def __init__(
        self,
        *,
        decode: bool = False,
        compression: str | None = "auto",
        max_record_bytes: int = MAX_RECORD_BYTES,
        progress: bool = False,
    ) -> None:
        if decode:
            pillow()
        self._decode, self._progress = decode, progress
        self._options = ScanOptions(compression, "skip", max_record_bytes)
        self._duplicates = Duplicates()
        self.files = self.records = self.boxes = 0
        self.has_label_map = False

    def findings(
        self,
        source: Source | None,
        label_map: LabelMapLike,
        config: Pipeline | str | os.PathLike[str] | None,
    ) -> Iterator[Finding]:
        if (source is None) == (config is None):
            raise ValueError("give either the record files or a pipeline config, which names them")
        labels = as_label_map(label_map)
        if source is not None:
            with warnings.catch_warnings():
                # Checking the splits together is what finds pictures that they share.
                warnings.filterwarnings("ignore", ".*both training and evaluation splits")
                files = find_files(source)
            checker = self._checker(labels)
            yield from self._check_files(files, checker)
            yield from checker.finish()
        elif config is not None:
            pipeline = config if isinstance(config, Pipeline) else parse_pipeline(config)
            # The inputs mostly share a label map, and often their files.
            reported: set[Finding] = set()
            for finding in self._check_pipeline(pipeline, labels):
                if finding not in reported:
                    yield finding
                    if finding.index is None:
                        reported.add(finding)

    def _checker(self, label_map: LabelMap | None, **options: Any) -> Checker:
        self.has_label_map |= label_map is not None
        return Checker(label_map, decode=self._decode, duplicates=self._duplicates, **options)

    def _check_pipeline(self, pipeline: Pipeline, given: LabelMap | None) -> Iterator[Finding]:
        inputs = [each for each in (pipeline.train, *pipeline.evals) if each is not None]
        if not inputs:
            raise ValueError(f"{pipeline.path} has no train_input_reader or eval_input_reader")
        yield from configs.check_backslashes(pipeline)
        first_map = None
        for each in inputs:
            try:
                label_map = each.label_map if given is None else given
            except FileNotFoundError as error:
                label_map = None
                yield _unmatched(pipeline, error)
            if label_map is not None:
                first_map = first_map or label_map
                yield from configs.check_num_classes(pipeline, label_map)
                yield from configs.check_maps_agree(first_map, label_map)
            yield from self._check_input(pipeline, each, label_map)

    def _check_input(
        self, pipeline: Pipeline, reader: PipelineInput, label_map: LabelMap | None
    ) -> Iterator[Finding]:
        files: list[RecordFile] = []
        for entry in reader._entries or [""]:
            try:
                matched = reader._files_of(entry)
            except FileNotFoundError as error:
                yield _unmatched(pipeline, error)
                continue
            files += matched
            if not any(_matches_as_glob(file, entry) for file in matched):
                problem = (
                    f"TensorFlow takes files and globs, so {entry!r} would not find "
                    f"{matched[0].name}. End the path in *"
                )
                yield Place(pipeline.path).finding("path-unmatched", problem)
        try:
            reader._check_weights()
        except ValueError as error:
            problem = str(error).removeprefix(f"{pipeline.path}: ")
            yield Place(pipeline.path).finding("list-lengths", problem)
        is_training = reader is pipeline.train
        split = "training" if is_training else "evaluation"
        checker = self._checker(label_map, num_classes=pipeline.num_classes, split=split)
        yield from self._check_files(files, checker, must_be_plain=True)
        yield from checker.patterns()
        yield from checker.label_map_faults()
        if is_training:
            shuffling = Shuffling(reader.shuffle, reader.num_readers, reader.shuffle_buffer_size)
            yield from checker.balance(shuffling, is_weighted=len(reader.weights or ()) > 1)

    def _check_files(
        self, files: list[RecordFile], checker: Checker, *, must_be_plain: bool = False
    ) -> Iterator[Finding]:
        def inspect(item: tuple[bytes, str, int] | Finding) -> Inspection | Finding:
            return item if isinstance(item, Finding) else checker.inspect(*item[1:], item[0])

        threads = min(usable_cores(), _MAX_THREADS) if self._decode else 0
        empty = []
        with progress_bar(shown=self._progress) as bar:
            for file in files:
                self.files += 1
                records_before, is_empty = self.records, True
                for result in prefetch_map(partial(self._contents, file), inspect, threads=threads):
                    is_empty = False
                    if isinstance(result, Finding):
                        yield result
                        continue
                    self.records += 1
                    self.boxes += len(result.sample.truth) if result.sample else 0
                    bar.update()
                    yield from checker.compare(result)
                if is_empty:
                    empty.append(file)
                elif must_be_plain and self.records > records_before and _is_compressed(file):
                    problem = (
                        "it is compressed, and the Object Detection API reads only plain files"
                    )
                    yield Place(file.name).finding("unreadable-record", problem)
        for file in empty:
            # Few records dealt to many shards leave some empty, which does no harm.
            severity = None if len(empty) == len(files) else WARNING
            yield Place(file.name).finding("no-records", "it holds no records", severity=severity)

    def _contents(self, file: RecordFile) -> Iterator[tuple[bytes, str, int] | Finding]:
        try:
            for event in self._options.scan(file):
                yield from records_in([event]) if isinstance(event, Block) else [_damage(event)]
        except (CorruptRecordError, RecordTooLargeError) as error:
            yield _damage(error)


def _damage(error: CorruptRecordError | RecordTooLargeError) -> Finding:
    problem = str(error).removeprefix(error.path).removeprefix(f", record {error.index}")
    return Place(error.path, error.index).finding("unreadable-record", problem.lstrip(",: "))


def _unmatched(pipeline: Pipeline, error: FileNotFoundError) -> Finding:
    problem = str(error).removeprefix(f"{pipeline.path}: ")
    return Place(pipeline.path).finding("path-unmatched", problem)


def _matches_as_glob(file: RecordFile, entry: str) -> bool:
    """False for a folder or `name@10`, which only this library expands."""
    name, pattern = os.path.basename(file.name), os.path.basename(entry)
    return name == pattern or "?" in pattern or fnmatch(name, pattern)


def _is_compressed(file: RecordFile) -> bool:
    if not file.is_repeatable:
        return False
    with file.open() as stream:
        start = stream.read(HEADER_BYTES)
    return length_in(start) is None and start.startswith((b"\x1f\x8b", b"\x78"))
