"""Where `fix` writes its records."""

from __future__ import annotations

import os
import posixpath
import re
from collections import Counter
from collections.abc import Sequence

from tfrecord_lite.datasets.splits import names_folder, refuse_output_in_source
from tfrecord_lite.datasets.views import ViewFiles
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.paths import Location, name_of, resolve_path, with_name
from tfrecord_lite.storage.sources import refuse_to_overwrite
from tfrecord_lite.storage.split_names import split_names
from tfrecord_lite.storage.urls import StorageOptions, is_url


def output_paths(
    output: str | os.PathLike[str],
    entries: Sequence[object],
    files: Sequence[RecordFile],
    inputs: Sequence[RecordFile],
    storage_options: StorageOptions,
) -> list[str | Location]:
    """A single file, or one path in a folder for each of `files`."""
    path = resolve_path(output, storage_options)
    name = name_of(path)
    if isinstance(files, ViewFiles):
        entries = [file.name for file in files]
    if names_folder(output):
        if not all(file.is_repeatable for file in files):
            raise IsADirectoryError(f"{name!r} is a folder, and a stream has no name: name a file")
        folder = name.rstrip("/" + os.sep)
        paths = [with_name(path, f"{folder}/{each}") for each in _relative_names(files)]
    else:
        paths = [path]
        # `folder/**` is how every command is told to pool the splits of a folder.
        if not all(str(entry).endswith("**") for entry in entries):
            _refuse_pooling(files)
    refuse_to_overwrite(inputs, paths)
    file_names = {file.name for file in files}
    folders = [entry for entry in entries if str(entry) not in file_names]
    for target in {os.path.dirname(name_of(each)): each for each in paths}.values():
        refuse_output_in_source(folders, target, storage_options)
    return paths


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
