"""A prepared folder's metadata files: its splits, their shards, its features and class names."""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.tfds_json import MAX_FILE_BYTES, Leaf, leaves_in
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.folders import Store, is_hidden
from tfrecord_lite.storage.paths import (
    UnreadableFileError,
    expand_home,
    read_text,
    resolve_path,
)
from tfrecord_lite.storage.sources import store_and_name
from tfrecord_lite.storage.urls import StorageOptions

SHARD_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_SHARD_NUMBER = re.compile(r"-\d{5,}-of-\d{5,}")
_MAX_SUBFOLDER_DEPTH = 8
_MAX_SHARDS = _MAX_NUMBERED_CLASSES = 1_000_000


class Split(NamedTuple):
    """`lengths` has the number of records in each shard, but is empty in the oldest folders."""

    template: str
    shards: int
    lengths: list[int]
    records: int


class Folder:
    def __init__(self, directory: str | os.PathLike[str], storage_options: StorageOptions) -> None:
        self.storage_options = storage_options
        self.directory = expand_home(os.fspath(directory)) or "."
        with self._parsing("dataset_info.json") as text:
            about = self.about = json.loads(text)
            self.name, self.version = str(about["name"]), str(about.get("version", ""))
            self.formats = [about.get("fileFormat") or "tfrecord"]
            self.formats += about.get("alternativeFileFormats", ())
            self.splits: dict[str, Split] = {}
            for split in about.get("splits", ()):
                lengths = [*map(int, split.get("shardLengths", ()))]
                self.splits[split["name"]] = Split(
                    str(split.get("filepathTemplate") or SHARD_TEMPLATE),
                    len(lengths) or min(int(split.get("numShards", 0)), _MAX_SHARDS),
                    lengths,
                    sum(lengths) or int(split.get("statistics", {}).get("numExamples", 0)),
                )
        with self._parsing("features.json") as text:
            self.features = json.loads(text)
            self.leaves = [*leaves_in(self.features)]

    def path(self, name: str) -> str:
        return f"{self.directory.rstrip('/')}/{name}"

    def shard_paths(self, name: str) -> list[str]:
        split = self.splits[name]
        width = max(len(str(split.shards)), 5)
        template = split.template.replace("{SHARD_X_OF_Y}", "{SHARD_INDEX}-of-{NUM_SHARDS}")
        fields = {"DATASET": self.name, "SPLIT": name, "FILEFORMAT": "tfrecord"}
        fields["NUM_SHARDS"] = f"{split.shards:0{width}}"
        template = re.sub(r"\{(\w+)\}", lambda match: fields.get(match[1], match[0]), template)
        numbers = (f"{number:0{width}}" for number in range(split.shards))
        return [self.path(template.replace("{SHARD_INDEX}", number)) for number in numbers]

    def class_names(self, leaf: Leaf) -> list[str]:
        """Without a file of names, each class is named by its number, as in TFDS."""
        name = labels_file(leaf)
        try:
            lines = [line.strip() for line in self._text(name).removesuffix("\n").split("\n")]
        except FileNotFoundError:
            if (leaf.classes or 0) > _MAX_NUMBERED_CLASSES:
                return []
            return [*map(str, range(leaf.classes or 0))]
        names = [line for line in lines if line]
        if leaf.classes and len(names) != leaf.classes:
            # A blank line is an empty name only if the number of classes says so.
            if len(lines) >= leaf.classes and not any(lines[leaf.classes :]):
                return lines[: leaf.classes]
            raise DecodeError(
                f"it has {len(names):,} names, but features.json gives {leaf.key!r} "
                f"{leaf.classes:,} classes. Restore the file, with one name per line.",
                path=self.path(name),
            )
        return names

    def all_class_names(self) -> dict[str, list[str]]:
        return {
            leaf.key: self.class_names(leaf) for leaf in self.leaves if leaf.classes is not None
        }

    def check_supported(self, leaves: list[Leaf], advice: str) -> None:
        for leaf in leaves:
            if leaf.problem or not leaf.path:
                problem = f"it is {leaf.problem or 'not a dict of features'}. {advice}"
                raise DecodeError(problem, path=self.path("features.json"), key=leaf.key or None)

    def side_files(self) -> dict[str, RecordFile]:
        """All files but the shards, their indexes and `dataset_info.json`, by relative name."""
        store, directory = store_and_name(resolve_path(self.directory, self.storage_options))
        root = directory.rstrip("/") + "/"
        files = _files_under(store, root)
        if "features.json" not in files:
            warn_caller(
                f"{root} cannot be listed, so only the metadata files with TFDS's usual names are "
                "copied from it."
            )
            labels = [labels_file(leaf) for leaf in self.leaves if leaf.classes is not None]
            usual = ["features.json", "metadata.json", "LICENSE", *labels]
            files = {name: file for name in usual if (file := store.file(root + name))}
        shards = {
            path.removeprefix(self.path(""))
            for split in self.splits
            for path in self.shard_paths(split)
        }
        return {
            name: file
            for name, file in files.items()
            if name != "dataset_info.json"
            and not _SHARD_NUMBER.search(name)
            and shards.isdisjoint([name, os.path.splitext(name)[0]])
        }

    def _text(self, name: str) -> str:
        try:
            return read_text(
                self.path(name), limit=MAX_FILE_BYTES, storage_options=self.storage_options
            )
        except UnreadableFileError as error:
            raise DecodeError(error.problem, path=error.path) from None

    @contextmanager
    def _parsing(self, name: str) -> Iterator[str]:
        try:
            text = self._text(name)
        except FileNotFoundError:
            raise FileNotFoundError(self._missing(name)) from None
        try:
            yield text
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise DecodeError(
                f"it is not in the format that TFDS writes ({reason}). Download it again.",
                path=self.path(name),
            ) from None

    def _missing(self, name: str) -> str:
        problem = f"there is no {name} in {self.directory!r}"
        if name == "features.json":
            return (
                f"{problem}. TFDS before version 4 wrote none: read the shards with "
                "tfrecord_lite.read, and the schema that `tfrecord-lite describe` prints."
            )
        for depth in (1, 2, 3):
            if found := sorted(glob.glob("*/" * depth + name, root_dir=self.directory)):
                folders = ", ".join(repr(self.path(os.path.dirname(each))) for each in found[:5])
                return f"{problem}. Give one version's folder: {folders}."
        return f"{problem}. Give the folder that holds the shards, such as 'mnist/3.0.1'."


def is_under(key: str, outer: str) -> bool:
    """Whether `key` is the feature `outer`, or a part of it."""
    return f"{key}/".startswith(f"{outer}/")


def side_file_stem(leaf: Leaf) -> str:
    return "-".join(part.replace("/", ".") for part in leaf.path)


def labels_file(leaf: Leaf) -> str:
    return f"{side_file_stem(leaf)}.labels.txt"


def _files_under(store: Store, folder: str, depth: int = 0) -> dict[str, RecordFile]:
    """The files by relative name, except hidden ones and those of other datasets."""
    files = {os.path.basename(file.name): file for file in store.folder(folder) or ()}
    if depth > _MAX_SUBFOLDER_DEPTH or ("dataset_info.json" in files) != (depth == 0):
        return {}
    for subfolder in store.subfolders(folder):
        name = os.path.basename(subfolder)
        if not is_hidden(name):
            inside = _files_under(store, subfolder, depth + 1)
            files.update({f"{name}/{inner}": file for inner, file in inside.items()})
    return files
