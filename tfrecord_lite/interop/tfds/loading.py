"""A prepared folder's metadata as an `Info`, and its splits as a `Dataset`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, TypeAlias, cast

import numpy as np

from tfrecord_lite._threads import thread_map
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.datasets.dataset import Dataset, DatasetInternals
from tfrecord_lite.errors import DecodeError, EncodeError
from tfrecord_lite.features import advice
from tfrecord_lite.features.decoder import decode
from tfrecord_lite.features.tfds_json import Leaf, public_shape
from tfrecord_lite.framing.causes import ARRAY_RECORD_ADVICE
from tfrecord_lite.interop.tfds.decoding import nest_features
from tfrecord_lite.interop.tfds.folder import Folder, is_under
from tfrecord_lite.interop.tfds.split_strings import Part, parse_split_string
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import find_files
from tfrecord_lite.storage.urls import StorageOptions, is_url

# A split's name, and a shard's number in it.
_Shard: TypeAlias = tuple[str, int]


@dataclass(frozen=True)
class FeatureInfo:
    """A feature's shape and type, as `features.json` declares them.

    Attributes:
        shape: Its shape in one example, starting with the length of each sequence around it, such
            as the steps. A size that varies is `None`.
        dtype: The name of a NumPy type, "bfloat16" or "string".
        is_image: Whether it is stored as encoded images, as a video is too.
    """

    shape: tuple[int | None, ...]
    dtype: str
    is_image: bool = False


@dataclass(frozen=True)
class Info:
    """What a prepared folder's metadata says.

    Attributes:
        name: The dataset's name.
        version: Its version, such as "1.0.0".
        splits: The stated number of records in each split.
        class_names: The names of each class label, under its key, such as "objects/label".
        features: The shape and type of each feature that `load` supports, under its key.
    """

    name: str
    version: str
    splits: dict[str, int]
    class_names: dict[str, list[str]]
    # Not compared, so that an `Info` made from the first four values equals the one of `info`.
    features: dict[str, FeatureInfo] = field(default_factory=dict, kw_only=True, compare=False)


class TfdsDataset(Dataset):
    # Whether `load` was given no `features=`, and whether `write` is reading the records.
    _has_all_features = _is_copied = False

    def __init__(
        self, files: list[RecordFile], leaves: list[Leaf], class_names: dict[str, list[str]]
    ) -> None:
        super().__init__(files, [key for leaf in leaves for key in leaf.stored_keys])
        self._leaves = leaves
        # `+` compares these, and so refuses to mix labels that have different meanings.
        self._class_names = class_names

    def _other_classes(self, old: dict[str, list[str]], new: dict[str, list[str]]) -> str | None:
        """A key whose labels would mean other classes under the `new` names, unless it is mapped.

        Classes that have the `old` names may be renamed, but none may get another number.
        """
        for key, own in self._class_names.items():
            names = new.get(key, own)
            if self._functions or names[: len(own)] == own:
                continue
            numbers = {name: number for number, name in enumerate(names)}
            is_moved = any(numbers.get(name, n) != n for n, name in enumerate(own))
            if is_moved or old.get(key, own)[: len(own)] != own:
                return key
        return None

    def _for_copying(self) -> TfdsDataset:
        """The same examples, but a stored key that they would leave out is an error."""
        return self._with(_is_copied=self._has_all_features)

    def _check_keys(self, payload: bytes, path: str, index: int) -> None:
        known = {key for leaf in self._leaves for key in leaf.stored_keys}
        # The shapes of tensors in nested sequences repeat the row lengths.
        repeats = tuple(f"{leaf.key}/shape/" for leaf in self._leaves if leaf.stores_shapes)
        for key in decode(payload):
            if key not in known and not key.startswith(repeats):
                raise EncodeError(
                    f"record {index:,} of {path} has this key, but features.json does not, so the "
                    "copy would lose it. To leave it out, name the features to keep with "
                    "load(..., features=[...]).",
                    key=key,
                )

    def _decode(self, payload: bytes, path: str, index: int) -> dict[str, Any]:
        example = nest_features(super()._decode(payload, path, index), self._leaves)
        if self._is_copied:
            self._check_keys(payload, path, index)
        return example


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
        folder.all_class_names(),
        features={
            leaf.key: FeatureInfo(
                public_shape((*leaf.lengths, *leaf.shape)), leaf.dtype, leaf.category != "tensor"
            )
            for leaf in folder.leaves
            if leaf.category in ("tensor", "image", "video")
        },
    )


def load(
    directory: str | os.PathLike[str],
    split: str,
    *,
    features: Iterable[str] | None = None,
    decode_images: bool = True,
    missing_ok: bool = False,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Open a split of a folder that TFDS prepared.

    Args:
        directory: The folder or URL that holds `features.json`.
        split: A name such as "train", a slice such as "train[:10%]", several of those joined by
            "+", or "all".
        features: Decode only these, such as `["steps/action", "episode_metadata"]`.
        decode_images: If False, each image or video frame is the `bytes` of its file.
        missing_ok: Whether to read what is there, with a warning, if shards or records are missing.
        storage_options: See `read_records`.

    Returns:
        A `Dataset` of nested dicts. A sequence is a dict of columns, with one row per step.
        bfloat16 is given as float32, and a missing optional number as None. The order is that of
        TFDS with `ReadConfig(interleave_cycle_length=1)`.

    Raises:
        FileNotFoundError: A metadata file or a shard is missing.
        ValueError: There is no such split or feature, or a slice is invalid or selects nothing.
        DecodeError: The metadata is malformed, or has a feature or file format that is not
            supported. Or a shard has another number of records than the metadata says.

    Example:
        episodes = tfds.load("bridge_dataset/1.0.0", "train")
        actions = episodes[0]["steps"]["action"]
    """
    folder = Folder(directory, storage_options)
    if "tfrecord" not in folder.formats:
        raise DecodeError(
            f"the dataset's file format is {folder.formats[0]}, and only tfrecord is supported. "
            "Prepare it with --file_format=tfrecord."
            + (f" {ARRAY_RECORD_ADVICE}" if "array_record" in folder.formats else ""),
            path=folder.directory,
        )
    parts = parse_split_string(split, folder.splits, folder.name)
    leaves = _selected(folder, features)
    if not decode_images:
        leaves = [
            replace(leaf, category="encoded_image") if leaf.category in ("image", "video") else leaf
            for leaf in leaves
        ]
    wanted = _wanted_shards(folder, parts)
    found = _find_shards(folder, wanted, missing_ok)
    if not found and (wanted or all(part.is_whole for part in parts)):
        raise FileNotFoundError(f"{folder.directory!r} holds no shard of the split {split!r}")
    if not found:
        raise ValueError(f"the split {split!r} selects no records. Give a wider slice.")
    dataset = TfdsDataset([*found.values()], leaves, _class_names(folder, leaves))
    dataset._has_all_features = features is None

    bounds = pairwise(accumulate(DatasetInternals(dataset).file_lengths(), initial=0))
    records = {shard: range(*bound) for shard, bound in zip(found, bounds, strict=True)}
    for name in dict.fromkeys(part.split for part in parts):
        _check_counts(folder, name, wanted, found, records, missing_ok)
    return _sliced(dataset, folder, parts, records)


def _selected(folder: Folder, features: Iterable[str] | None) -> list[Leaf]:
    leaves = folder.leaves
    if features is not None:
        names = [features] if isinstance(features, str) else [*features]
        for name in names:
            if not any(is_under(leaf.key, name) for leaf in leaves):
                others = advice.other_keys(name, [leaf.key for leaf in leaves])
                raise ValueError(f"{folder.name} has no feature {name!r}. {others}")
        leaves = [leaf for leaf in leaves if any(is_under(leaf.key, name) for name in names)]
    folder.check_supported(
        leaves,
        "Select the other features with features=[...], or read what is stored with "
        "tfrecord_lite.read.",
    )
    return leaves


def _class_names(folder: Folder, leaves: list[Leaf]) -> dict[str, list[str]]:
    names = {}
    for leaf in leaves:
        # The records can be read without the names, so only `info` reports a faulty file.
        with suppress(DecodeError, OSError):
            if leaf.classes is not None:
                names[leaf.key] = folder.class_names(leaf)
    return names


def _wanted_shards(folder: Folder, parts: list[Part]) -> dict[_Shard, str]:
    """The path of each shard that may hold a selected record."""
    wanted = {}
    for part in parts:
        paths, lengths = folder.shard_paths(part.split), folder.splits[part.split].lengths
        for number in part.shard_slices(lengths) if lengths else range(len(paths)):
            wanted[part.split, number] = paths[number]
    return wanted


def _find_shards(
    folder: Folder, paths: dict[_Shard, str], missing_ok: bool
) -> dict[_Shard, RecordFile]:
    def find(path: str) -> RecordFile | None:
        try:
            return find_files(path, folder.storage_options)[0]
        except FileNotFoundError:
            if missing_ok:
                return None
            raise FileNotFoundError(
                f"{path} is missing. Download it, or give missing_ok=True to read the other shards."
            ) from None

    files = (thread_map if is_url(folder.directory) else map)(find, paths.values())
    return {shard: file for shard, file in zip(paths, files, strict=True) if file}


def _check_counts(
    folder: Folder,
    split: str,
    wanted: Iterable[_Shard],
    found: dict[_Shard, RecordFile],
    records: dict[_Shard, range],
    missing_ok: bool,
) -> None:
    stated = folder.splits[split]
    numbers = [number for name, number in wanted if name == split]
    lengths = {n: len(records[split, n]) for n in numbers if (split, n) in records}
    differences = [
        f" {found[split, number].name} has {length:,}, not {stated.lengths[number]:,}."
        for number, length in lengths.items()
        if stated.lengths and length != stated.lengths[number]
    ]
    total = sum(lengths.values())
    expected = sum(stated.lengths[n] for n in numbers) if stated.lengths else stated.records
    if differences or expected not in (0, total):
        missing = len(numbers) - len(lengths)
        subject = "The split" if len(numbers) == stated.shards else "The selected part of the split"
        problem = (
            f"{subject} {split!r} has {total:,} records, and dataset_info.json says "
            f"{expected:,}.{''.join(differences[:3])}"
            + (f" Missing shards: {missing:,} of {len(numbers):,}." if missing else "")
        )
        if not missing_ok:
            raise DecodeError(
                f"{problem} Download it again, or give missing_ok=True to read what is there.",
                path=folder.directory,
            )
        warn_caller(problem)


def _sliced(
    dataset: Dataset, folder: Folder, parts: list[Part], records: dict[_Shard, range]
) -> Dataset:
    """Slices count by the stated lengths, so that a missing shard moves no record to another."""
    ranges: list[range] = []
    for part in parts:
        stated = folder.splits[part.split]
        shards = [records.get((part.split, number), range(0)) for number in range(stated.shards)]
        slices = part.shard_slices(stated.lengths or [*map(len, shards)])
        taken = [each for number in slices if (each := shards[number][slices[number]])]
        if not taken and not part.is_whole:
            warn_caller(f"The slice {part.text!r} has no records.")
        ranges += taken
    if not ranges:
        return dataset[:0]
    if all(one.stop == other.start for one, other in pairwise(ranges)):
        return dataset[ranges[0].start : ranges[-1].stop]
    positions = np.concatenate([np.arange(each.start, each.stop) for each in ranges])
    return dataset[cast(Sequence[int], positions)]
