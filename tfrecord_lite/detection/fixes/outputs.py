"""Where `fix` writes its records."""

from __future__ import annotations

import os
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from tfrecord_lite.datasets.splits import refuse_output_in_source
from tfrecord_lite.datasets.views import ViewFiles
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.paths import Location, name_of, resolve_path, with_name
from tfrecord_lite.storage.sources import Source, refuse_to_overwrite
from tfrecord_lite.storage.split_names import split_names
from tfrecord_lite.storage.urls import StorageOptions, is_url, split_url


class OutputPlan(NamedTuple):
    """A single file, or one path in a folder for each input file.

    `pattern` and `names` give the same paths as `write_assigned` takes them.
    """

    pattern: str
    names: list[str] | None
    paths: list[str | Location]
    is_folder: bool


def is_folder(output: str | os.PathLike[str], storage_options: StorageOptions) -> bool:
    given = os.fsdecode(output)
    path = resolve_path(given, storage_options)
    if isinstance(path, Location):
        return split_url(given)[0].endswith("/")
    return path.endswith(("/", os.sep)) or os.path.isdir(path)


def plan_outputs(
    output: str | os.PathLike[str],
    source: Source,
    files: Sequence[RecordFile],
    inputs: Sequence[RecordFile],
    storage_options: StorageOptions,
) -> OutputPlan:
    given = os.fsdecode(output)
    path = resolve_path(given, storage_options)
    name = split_url(given)[0] if isinstance(path, Location) else path
    entries: Collection[Any]
    entries = source if isinstance(source, Collection) and not isinstance(source, str) else [source]
    if isinstance(files, ViewFiles):
        entries = [file.name for file in files]
    if to_folder := is_folder(output, storage_options):
        if not all(file.is_repeatable for file in files):
            raise IsADirectoryError(f"{name!r} is a folder, and a stream has no name: name a file")
        name = name.rstrip("/" + os.sep) + "/"
        targets = [name + each for each in _relative_names(files)]
    else:
        targets = [name]
        # `folder/**` is how every command is told to pool the splits of a folder.
        if not all(str(entry).endswith("**") for entry in entries):
            _refuse_pooling(files)
    paths = [with_name(path, target) for target in targets]
    refuse_to_overwrite(inputs, paths)
    file_names = {file.name for file in files}
    folders: list[Any] = [entry for entry in entries if str(entry) not in file_names]
    for target in {os.path.dirname(name_of(each)): each for each in paths}.values():
        refuse_output_in_source(folders, target, storage_options)

    # The pattern ends at the first brace, so that a "{split}" in the user's path stays text.
    start, brace, _ = name.partition("{")
    if not (to_folder or brace):
        return OutputPlan(given, None, paths, to_folder)
    pattern = start + brace + "{split}"
    if isinstance(path, Location):
        pattern = split_url(given)[1].url(pattern)
    names = [target.removeprefix(start + brace) for target in targets]
    return OutputPlan(pattern, names, paths, to_folder)


def _refuse_pooling(files: Sequence[RecordFile]) -> None:
    splits = sorted(set(filter(None, split_names([file.name for file in files]))))
    if len(splits) > 1:
        raise ValueError(
            f"one file would pool the {' and '.join(splits)} splits. To keep them apart, give a "
            "folder as the output, with a / at its end. To pool them, use a source such as "
            '"folder/**", or join them first with `tfrecord-lite copy`.'
        )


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
