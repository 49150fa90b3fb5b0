"""A prepared folder's metadata files: its splits, their shards, its features and class names."""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tfrecord_lite.errors import DecodeError
from tfrecord_lite.interop.tfds.description import Leaf, leaves_in
from tfrecord_lite.storage.paths import UnreadableFileError, read_text
from tfrecord_lite.storage.urls import StorageOptions

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_MAX_FILE_BYTES = 256 << 20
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
        self.directory = os.path.expanduser(os.fspath(directory)) or "."
        with self._parsing("dataset_info.json") as text:
            about = json.loads(text)
            self.name, self.version = str(about["name"]), str(about.get("version", ""))
            self.formats = [about.get("fileFormat") or "tfrecord"]
            self.formats += about.get("alternativeFileFormats", ())
            self.splits: dict[str, Split] = {}
            for split in about.get("splits", ()):
                lengths = [*map(int, split.get("shardLengths", ()))]
                self.splits[split["name"]] = Split(
                    str(split.get("filepathTemplate") or _TEMPLATE),
                    len(lengths) or min(int(split.get("numShards", 0)), _MAX_SHARDS),
                    lengths,
                    sum(lengths) or int(split.get("statistics", {}).get("numExamples", 0)),
                )
        with self._parsing("features.json") as text:
            self.leaves = [*leaves_in(json.loads(text))]

    def path(self, name: str) -> str:
        return f"{self.directory.rstrip('/')}/{name}"

    def shard_paths(self, name: str) -> list[str]:
        split = self.splits[name]
        width = max(len(str(split.shards)), 5)
        total = f"{split.shards:0{width}}"
        fields = {
            "DATASET": self.name,
            "SPLIT": name,
            "FILEFORMAT": "tfrecord",
            "NUM_SHARDS": total,
        }
        fields["SHARD_X_OF_Y"] = "{SHARD_INDEX}-of-" + total
        template = re.sub(
            r"\{(\w+)\}", lambda match: fields.get(match[1], match[0]), split.template
        )
        numbers = (f"{number:0{width}}" for number in range(split.shards))
        return [self.path(template.replace("{SHARD_INDEX}", number)) for number in numbers]

    def class_names(self, leaf: Leaf) -> list[str]:
        """Without a file of names, each class is named by its number, as in TFDS."""
        name = "-".join(part.replace("/", ".") for part in leaf.path) + ".labels.txt"
        try:
            lines = self._text(name).split("\n")
        except FileNotFoundError:
            if (leaf.classes or 0) > _MAX_NUMBERED_CLASSES:
                return []
            return [*map(str, range(leaf.classes or 0))]
        names = [line.strip() for line in lines if line.strip()]
        if leaf.classes and len(names) != leaf.classes:
            raise DecodeError(
                f"it has {len(names):,} names, but features.json gives {leaf.key!r} "
                f"{leaf.classes:,} classes. Restore the file, with one name per line.",
                path=self.path(name),
            )
        return names

    def _text(self, name: str) -> str:
        try:
            return read_text(
                self.path(name), limit=_MAX_FILE_BYTES, storage_options=self.storage_options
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
