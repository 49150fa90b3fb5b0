"""Where `fix` writes its records."""

from __future__ import annotations

import os
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.datasets.splits import output_names
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.paths import Location, resolve_path, with_name
from tfrecord_lite.storage.sources import refuse_to_overwrite
from tfrecord_lite.storage.split_names import split_names
from tfrecord_lite.storage.urls import StorageOptions, is_url, split_url


class OutputPlan(NamedTuple):
    """The output of one run.

    Attributes:
        pattern: The output as `write_assigned` takes it.
        names: For a folder, the name in it of each input file. None for a single file.
        paths: The single file, or those in the folder.
    """

    pattern: str
    names: list[str] | None
    paths: list[str | Location]


def is_folder(output: str | os.PathLike[str], storage_options: StorageOptions) -> bool:
    given = os.fsdecode(output)
    path = resolve_path(given, storage_options)
    if isinstance(path, Location):
        return split_url(given)[0].endswith("/")
    return path.endswith(("/", os.sep)) or os.path.isdir(path)


def plan_outputs(
    output: str | os.PathLike[str],
    files: Sequence[RecordFile],
    inputs: Sequence[RecordFile],
    storage_options: StorageOptions,
) -> OutputPlan:
    given = os.fsdecode(output)
    path = resolve_path(given, storage_options)
    name = split_url(given)[0] if isinstance(path, Location) else path
    if not is_folder(output, storage_options):
        refuse_to_overwrite(inputs, [resolve_path(output_names(given, None)[0], storage_options)])
        if len(splits := set(filter(None, split_names([file.name for file in files])))) > 1:
            warn_caller(
                f"The {' and '.join(sorted(splits))} splits are merged into one file. To keep "
                "them apart, give a folder as the output, with a / at its end."
            )
        return OutputPlan(given, None, [path])

    if not all(file.is_repeatable for file in files):
        raise IsADirectoryError(f"{name!r} is a folder, and a stream has no name: name a file")
    folder, names = name.rstrip("/" + os.sep) + "/", _relative_names(files)
    paths = [with_name(path, folder + each) for each in names]
    refuse_to_overwrite(inputs, paths)
    pattern = folder + "{split}"
    if isinstance(path, Location):
        pattern = split_url(given)[1].url(pattern)
    return OutputPlan(pattern, names, paths)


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
    counts = Counter(names)
    for file, name in zip(files, names, strict=True):
        if counts[name] > 1:
            raise ValueError(f"the source has {file.name} twice. Give each file once.")
    return names
