"""Checks of a pipeline config's own settings."""

from __future__ import annotations

import os
from collections.abc import Iterator

from tfrecord_lite.detection.findings import WARNING, Finding, Place
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.pipelines import Pipeline


def check_backslashes(pipeline: Pipeline) -> Iterator[Finding]:
    for path in pipeline._windows_paths:
        # TensorFlow on Windows copes with the rest.
        if path.misreading or path.is_lone or os.sep != "\\":
            severity = None if path.misreading else WARNING
            yield Place(pipeline.path).finding("path-backslash", str(path), severity=severity)


def check_num_classes(pipeline: Pipeline, label_map: LabelMap) -> Iterator[Finding]:
    stated, largest = pipeline.num_classes, max(label_map, default=0)
    if stated is None or stated == largest:
        return
    problem = f"num_classes is {stated}, but the label map's largest id is {largest}"
    if stated < largest:
        problem += f", so classes above {stated} are never learnt"
    severity = None if stated < largest else WARNING
    yield Place(pipeline.path).finding("num-classes", problem, severity=severity)


def check_maps_agree(first: LabelMap, other: LabelMap) -> Iterator[Finding]:
    for label, name in other.items():
        there = first.id_of(name)
        if there not in (None, label) and first.get(label) != name:
            problem = f"{name!r} has id {label} here, but id {there} in {first.path}"
            yield Place(other.path).finding("label-text-mismatch", problem)
