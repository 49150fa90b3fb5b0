"""A prepared folder's split as a `Dataset`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tfrecord_lite._threads import thread_map
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.datasets.dataset import Dataset
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import advice
from tfrecord_lite.interop.tfds.decoding import nest_features
from tfrecord_lite.interop.tfds.description import Leaf
from tfrecord_lite.interop.tfds.folder import Folder
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import find_files
from tfrecord_lite.storage.urls import StorageOptions, is_url


@dataclass(frozen=True)
class Info:
    """What a prepared folder's metadata says.

    Attributes:
        name: The dataset's name.
        version: Its version, such as "1.0.0".
        splits: The stated number of records in each split.
        class_names: The names of each class label, under its key, such as "objects/label".
    """

    name: str
    version: str
    splits: dict[str, int]
    class_names: dict[str, list[str]]


class TfdsDataset(Dataset):
    def __init__(self, files: list[RecordFile], leaves: list[Leaf]) -> None:
        super().__init__(files, [key for leaf in leaves for key in leaf.stored_keys])
        self._leaves = leaves

    def _decode(self, payload: bytes, path: str, index: int) -> dict[str, Any]:
        return nest_features(super()._decode(payload, path, index), self._leaves)


def info(directory: str | os.PathLike[str], *, storage_options: StorageOptions = None) -> Info:
    """Read the metadata of a folder that TFDS prepared. No record is read.

    Args:
        directory: The folder or URL that holds `features.json`.
        storage_options: See `read_records`.

    Returns:
        An `Info`.

    Raises:
        FileNotFoundError: The folder lacks `dataset_info.json` or `features.json`.
        DecodeError: A metadata file is malformed.

    Example:
        tfds.info("voc/2007/4.0.0").class_names["objects/label"]
    """
    folder = Folder(directory, storage_options)
    return Info(
        folder.name,
        folder.version,
        {name: split.records for name, split in folder.splits.items()},
        {leaf.key: folder.class_names(leaf) for leaf in folder.leaves if leaf.classes is not None},
    )


def load(
    directory: str | os.PathLike[str],
    split: str,
    *,
    features: Iterable[str] | None = None,
    missing_ok: bool = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Open one split of a folder that TFDS prepared.

    Args:
        directory: The folder or URL that holds `features.json`.
        split: The name of one split, such as "train".
        features: Decode only these, such as `["steps/action", "episode_metadata"]`.
        missing_ok: Whether to leave out missing shards, with a warning.
        storage_options: See `read_records`.

    Returns:
        A `Dataset` of nested dicts. A sequence is a dict of columns, with one row per step.

    Raises:
        FileNotFoundError: A metadata file or a shard is missing.
        ValueError: There is no such split or feature.
        DecodeError: The metadata is malformed, or has a feature or file format that is not
            supported.

    Example:
        episodes = tfds.load("bridge_dataset/1.0.0", "train")
        actions = episodes[0]["steps"]["action"]
    """
    folder = Folder(directory, storage_options)
    if "tfrecord" not in folder.formats:
        raise DecodeError(
            f"the dataset's file format is {folder.formats[0]}, and only tfrecord is supported. "
            "Prepare it with --file_format=tfrecord.",
            path=folder.directory,
        )
    if split not in folder.splits:
        raise ValueError(
            f"{folder.name} has no split {split!r}, only {', '.join(map(repr, folder.splits))}. "
            "For a part of one, slice or split the Dataset."
        )
    leaves = _selected(folder, features)
    found = _shards(folder, split, missing_ok)
    dataset = TfdsDataset([*found.values()], leaves)

    stated = folder.splits[split]
    differences = [
        f" {file.name} has {length:,}, not {stated.lengths[number]:,}."
        for (number, file), length in zip(found.items(), dataset._file_lengths(), strict=True)
        if stated.lengths and length != stated.lengths[number]
    ]
    if differences or stated.records not in (0, len(dataset)):
        missing = stated.shards - len(found)
        warn_caller(
            f"The split {split!r} has {len(dataset):,} records, and dataset_info.json says "
            f"{stated.records:,}.{''.join(differences[:3])}"
            + (f" Missing shards: {missing:,} of {stated.shards:,}." if missing else "")
        )
    return dataset


def _selected(folder: Folder, features: Iterable[str] | None) -> list[Leaf]:
    leaves = folder.leaves
    if features is not None:
        names = [features] if isinstance(features, str) else [*features]
        for name in names:
            if not any(_is_under(leaf, name) for leaf in leaves):
                others = advice.other_keys(name, [leaf.key for leaf in leaves])
                raise ValueError(f"{folder.name} has no feature {name!r}. {others}")
        leaves = [leaf for leaf in leaves if any(_is_under(leaf, name) for name in names)]
    for leaf in leaves:
        if leaf.problem or not leaf.path:
            raise DecodeError(
                f"it is {leaf.problem or 'not a dict of features'}. Select the other features with "
                "features=[...], or read what is stored with tfrecord_lite.read.",
                path=folder.path("features.json"),
                key=leaf.key or None,
            )
    return leaves


def _is_under(leaf: Leaf, name: str) -> bool:
    return f"{leaf.key}/".startswith(f"{name}/")


def _shards(folder: Folder, split: str, missing_ok: bool) -> dict[int, RecordFile]:
    """The split's files, by shard number."""

    def find(path: str) -> RecordFile | None:
        try:
            return find_files(path, folder.storage_options)[0]
        except FileNotFoundError:
            if missing_ok:
                return None
            raise FileNotFoundError(
                f"{path} is missing. Download it, or give missing_ok=True to read the other shards."
            ) from None

    paths = folder.shard_paths(split)
    files = enumerate(thread_map(find, paths) if is_url(folder.directory) else map(find, paths))
    found = {number: file for number, file in files if file}
    if not found:
        raise FileNotFoundError(f"{folder.directory!r} holds no shard of the split {split!r}")
    return found
