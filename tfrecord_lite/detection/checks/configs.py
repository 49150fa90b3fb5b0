"""Checks of a pipeline config's own settings and paths."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from fnmatch import fnmatch

from tfrecord_lite.detection.checks.findings import WARNING, Finding, Subject, damage_finding
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.pipeline import Pipeline, PipelineInput, UnmatchedPathError
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.shards import UnfinishedWriteError


def check_backslashes(pipeline: Pipeline) -> Iterator[Finding]:
    for path in pipeline._windows_paths:
        # Doubled backslashes work in TensorFlow on Windows.
        if path.misreading or path.has_single or os.sep != "\\":
            severity = None if path.misreading else WARNING
            yield Subject(pipeline.path).finding("path-backslash", str(path), severity=severity)


def check_input_paths(
    pipeline: Pipeline, reader: PipelineInput
) -> Generator[Finding, None, list[RecordFile]]:
    """Yield the findings about an input's paths and weights, and return its files."""
    config = Subject(pipeline.path)
    files: list[RecordFile] = []
    for path in reader._input_paths:
        try:
            matched = reader._files_for(path)
        except UnmatchedPathError as error:
            yield config.finding("path-unmatched", error.problem)
            continue
        except UnfinishedWriteError as error:
            yield damage_finding(error)
            continue
        files += matched
        if not any(_matches_as_glob(file, path) for file in matched):
            problem = (
                f"TensorFlow takes only files and globs, so {path!r} would not find "
                f"{matched[0].name}. End the path in *"
            )
            yield config.finding("path-unmatched", problem)
    if mismatch := reader._weights_problem():
        yield config.finding("list-lengths", mismatch)
    return files


def check_uncompressed(file: RecordFile) -> Iterator[Finding]:
    if file.is_repeatable and file.compression():
        problem = "it is compressed, and the Object Detection API reads only uncompressed files"
        yield Subject(file.name).finding("unreadable-record", problem)


def check_num_classes(pipeline: Pipeline, label_map: LabelMap) -> Iterator[Finding]:
    stated, largest = pipeline.num_classes, max(label_map, default=0)
    if stated is None or stated == largest:
        return
    problem = f"num_classes is {stated}, but the label map's largest id is {largest}"
    if stated < largest:
        problem += f", so classes above {stated} are never learnt"
    severity = None if stated < largest else WARNING
    yield Subject(pipeline.path).finding("num-classes", problem, severity=severity)


def check_maps_agree(first: LabelMap, other: LabelMap) -> Iterator[Finding]:
    for label, name in other.items():
        in_first = first.id_of(name)
        if in_first not in (None, label) and first.get(label) != name:
            problem = f"{name!r} has id {label} here, but id {in_first} in {first.path}"
            yield Subject(other.path).finding("label-text-mismatch", problem)


def _matches_as_glob(file: RecordFile, path: str) -> bool:
    """False for a folder or `name@10`, which only this library expands."""
    name, pattern = os.path.basename(file.name), os.path.basename(path)
    return name == pattern or "?" in pattern or fnmatch(name, pattern)
