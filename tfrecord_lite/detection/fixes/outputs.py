"""Where `fix` writes its records and its label map."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Sequence
from typing import NamedTuple

from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.datasets.splits import output_names
from tfrecord_lite.detection.label_maps import LabelMap, items_of
from tfrecord_lite.detection.split_names import split_names
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.interfaces import Location
from tfrecord_lite.storage.paths import name_of, resolve_path, with_name
from tfrecord_lite.storage.sources import refuse_to_overwrite
from tfrecord_lite.storage.urls import StorageOptions, is_url, split_url

_LABEL_MAP_NAME = "label_map.pbtxt"


class OutputPlan(NamedTuple):
    """The output of one run.

    Attributes:
        pattern: The output as `write_assigned` takes it.
        names: For a folder, the name in it of each input file. None for a single file.
        path: The single file, or the folder with a trailing slash.
        inputs: The files that must not be overwritten.
    """

    pattern: str
    names: list[str] | None
    path: str | Location
    inputs: list[RecordFile]


def plan_outputs(
    output: str | os.PathLike[str],
    files: Sequence[RecordFile],
    other_inputs: Sequence[RecordFile],
    storage_options: StorageOptions,
) -> OutputPlan:
    inputs, given = [*files, *other_inputs], os.fsdecode(output)
    path = resolve_path(given, storage_options)
    name = split_url(given)[0] if isinstance(path, Location) else path
    if not (name.endswith(("/", os.sep)) or (isinstance(path, str) and os.path.isdir(path))):
        refuse_to_overwrite(inputs, [resolve_path(output_names(given, None)[0], storage_options)])
        if len(splits := set(filter(None, split_names([file.name for file in files])))) > 1:
            warn_caller(
                f"The {' and '.join(sorted(splits))} splits are merged into one file. To keep "
                "them apart, give a folder as the output, with a / at its end."
            )
        return OutputPlan(given, None, path, inputs)

    if not all(file.is_repeatable for file in files):
        raise IsADirectoryError(f"{name!r} is a folder, and a stream has no name: name a file")
    folder, names = name.rstrip("/" + os.sep) + "/", _relative_names(files)
    refuse_to_overwrite(inputs, [with_name(path, folder + each) for each in names])
    pattern = folder + "{split}"
    if isinstance(path, Location):
        pattern = split_url(given)[1].url(pattern)
    return OutputPlan(pattern, names, with_name(path, folder), inputs)


def label_map_path(
    plan: OutputPlan, label_map: LabelMap, source_map: LabelMap | None
) -> tuple[str | Location, bool]:
    """The file for the output's label map, and whether it already holds that map.

    Other records may rely on a `label_map.pbtxt` that is there, so it is never replaced.
    """
    name = name_of(plan.path)
    base = os.path.basename(name)
    folder = name.removesuffix(base)
    usual = with_name(plan.path, folder + _LABEL_MAP_NAME)
    holds_it = _holds(usual, label_map)
    if holds_it is not False:
        return usual, bool(holds_it)
    own = with_name(plan.path, f"{folder}{base.partition('.')[0] or 'fixed'}_{_LABEL_MAP_NAME}")
    holds_it = _holds(own, label_map)
    if holds_it is False and source_map is not None and _is_same_file(own, source_map.path):
        raise ValueError(
            f"the new label map would overwrite the input {name_of(own)}. Choose another output."
        )
    warn_caller(
        f"{name_of(usual)} holds other classes, so the label map of the new records is "
        f"{name_of(own)}."
    )
    return own, bool(holds_it)


def _relative_names(files: Sequence[RecordFile]) -> list[str]:
    """Each file's path from the folder that holds them all."""
    paths = [
        file.name if is_url(file.name) else os.path.abspath(file.name).replace(os.sep, "/")
        for file in files
    ]
    # A scheme or a drive letter counts as a folder.
    paths = [
        posixpath.normpath("/" + re.sub(r"^(\w+):", r"\1", path).lstrip("/")) for path in paths
    ]
    common = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    names = [posixpath.relpath(path, common) for path in paths]
    if len(set(names)) < len(names):
        repeated = next(
            file for file, name in zip(files, names, strict=True) if names.count(name) > 1
        )
        raise ValueError(f"the source has {repeated.name} twice. Give each file once.")
    return names


def _holds(path: str | Location, label_map: LabelMap) -> bool | None:
    """Whether the file holds this label map. None if there is no such file."""
    try:
        return items_of(LabelMap.load(path)) == items_of(label_map)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError:
        return False


def _is_same_file(path: str | Location, other: str | None) -> bool:
    if other is None or isinstance(path, Location) or not os.path.exists(other):
        return name_of(path) == other
    return os.path.samefile(path, other)
