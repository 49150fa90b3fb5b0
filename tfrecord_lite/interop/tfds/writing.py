"""Writing examples as a folder that TFDS opens."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

from tfrecord_lite._arguments import check_int
from tfrecord_lite.datasets import writer
from tfrecord_lite.datasets.dataset import Dataset, DatasetInternals
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.tfds_json import leaves_in
from tfrecord_lite.framing.checksums import FRAME_BYTES
from tfrecord_lite.interop.tfds.encoding import ExampleEncoder, is_sequence
from tfrecord_lite.interop.tfds.folder import SHARD_TEMPLATE, Folder
from tfrecord_lite.interop.tfds.inference import FeatureProfile
from tfrecord_lite.interop.tfds.loading import Info, TfdsDataset, info
from tfrecord_lite.storage.atomic import atomic_file, atomic_folder, publish_bytes
from tfrecord_lite.storage.files import LocalFile
from tfrecord_lite.storage.folders import is_hidden
from tfrecord_lite.storage.paths import resolve_path
from tfrecord_lite.storage.shards import MAX_SHARDS, shard_names
from tfrecord_lite.storage.spool import ItemSpool
from tfrecord_lite.storage.urls import StorageOptions

_SHARD_BYTES = 256 << 20
_NAME = re.compile(r"[a-z][a-z0-9_]*")
_VERSION = re.compile(r"(?:0|[1-9][0-9]*)(?:\.(?:0|[1-9][0-9]*)){2}")
_SPLIT_NAME = re.compile(r"[\w-]+")


def write(
    directory: str | os.PathLike[str],
    splits: Mapping[str, Iterable[Mapping[str, Any]]],
    *,
    name: str | None = None,
    version: str | None = None,
    like: str | os.PathLike[str] | None = None,
    shards: int | None = None,
    max_shard_bytes: int | None = None,
    storage_options: StorageOptions = None,
) -> Info:
    """Write a folder that TFDS opens with `builder_from_directory`. It appears whole or not at all.

    Args:
        directory: A new or empty local folder, such as "my_robot/1.0.0".
        splits: The examples of each split, which keep their order. An example is a nested dict, as
            `load` yields. A sequence in it is a dict of columns or a list of dicts. An image is an
            array, or the bytes of a file.
        name: The dataset's name, in lower case. It is required without `like`.
        version: Its version. The default is that of `like`, or else "1.0.0".
        like: A prepared folder or URL whose features, class names, description and other metadata
            files are kept. Without it, the features are inferred from all the examples, and an
            entry "steps" makes an RLDS dataset.
        shards: The number of files per split.
        max_shard_bytes: Instead, the largest size of a file. The default is 256 MiB.
        storage_options: For a URL in `like`. See `read_records`.

    Returns:
        The `Info` of the new folder.

    Raises:
        FileExistsError: The folder is not empty.
        ValueError: TFDS would not accept the name, the version or a split's name.
        EncodeError: An example does not fit the features, or TFDS would not read it back equal.
        DecodeError: `like` is malformed, or has a feature that is not supported.

    Example:
        episodes = tfds.load("bridge/1.0.0", "train", decode_images=False)
        long = episodes.filter(lambda each: len(each["steps"]["action"]) > 20)
        tfds.write("bridge_long/1.0.0", {"train": long}, like="bridge/1.0.0")
    """
    output = _empty_folder(directory)
    _check_splits(splits)
    _check_layout(shards, max_shard_bytes)
    model = None if like is None else Folder(like, storage_options)
    about = _about(model, name, version)
    with atomic_folder(output) as staging, ExitStack() as spools:

        def spooled(items: Iterable[Any]) -> ItemSpool[Any]:
            """For items that must all be seen before any is written."""
            spool: ItemSpool[Any] = spools.enter_context(ItemSpool(staging))
            for item in items:
                spool.add(item)
            return spool

        if model:
            encoder = _encoder_like(model, splits)
            _copy_side_files(model, staging)
        else:
            profile = FeatureProfile()
            splits = {split: spooled(_each(profile.add, splits[split], split)) for split in splits}
            encoder = _inferred_encoder(profile, staging)

        about["splits"] = []
        for split, examples in splits.items():
            records: Iterable[Any] = _each(encoder.flatten, examples, split)
            base = str(staging / f"{about['name']}-{split}.tfrecord")
            if shards is None:
                paths = writer.write(base, records, max_shard_bytes=max_shard_bytes or _SHARD_BYTES)
            elif isinstance(examples, Sequence | ItemSpool):
                paths = _write_evenly(shard_names(base, shards), records, len(examples))
            else:
                with spooled(records) as spool:
                    paths = _write_evenly(shard_names(base, shards), spool, len(spool))
            if isinstance(examples, ItemSpool):
                examples.close()  # Free its disk space for the next split.
            about["splits"].append(_split_entry(split, paths))
        _write_json(staging / "dataset_info.json", about)
        return info(staging)


def _empty_folder(directory: str | os.PathLike[str]) -> str:
    output = resolve_path(directory)
    if not isinstance(output, str):
        raise ValueError(
            f"cannot write {output.name}: a TFDS folder must be local. Write it to disk, and then "
            "upload it."
        )
    output = output or "."
    # A killed writer leaves a hidden folder behind, and the same call must work again.
    if os.path.isdir(output) and not all(map(is_hidden, os.listdir(output))):
        raise FileExistsError(f"{output} is not empty. Remove it, or choose another folder.")
    return output


def _check_splits(splits: Mapping[str, Any]) -> None:
    if not isinstance(splits, Mapping) or not splits:
        raise TypeError('splits must be a dict of examples per split, such as {"train": examples}')
    for split, examples in splits.items():
        if not isinstance(split, str) or not _SPLIT_NAME.fullmatch(split) or split == "all":
            raise ValueError(
                f"TFDS does not accept a split named {split!r}. Use letters, digits, '_' and '-', "
                "and not 'all'."
            )
        if not is_sequence(examples):
            raise TypeError(
                f"the split {split!r} must be an iterable of examples, not a "
                f"{type(examples).__name__}. Put a single example in a list."
            )


def _check_layout(shards: int | None, max_shard_bytes: int | None) -> None:
    if shards is not None and max_shard_bytes is not None:
        raise ValueError("give only one of shards and max_shard_bytes")
    if shards is not None and check_int("shards", shards, minimum=1) > MAX_SHARDS:
        raise ValueError(f"shards must be at most {MAX_SHARDS:,}, not {shards}")
    if max_shard_bytes is not None:
        check_int("max_shard_bytes", max_shard_bytes, minimum=1)


def _about(model: Folder | None, name: str | None, version: str | None) -> dict[str, Any]:
    """The content of `dataset_info.json`, before its splits are known."""
    about = dict(model.about) if model else {}
    # The name of like= need only be safe in a file name: TFDS itself writes some like "__local".
    pattern = re.compile(r"\w+") if name is None else _NAME
    name = about.get("name") if name is None else name
    version = (about.get("version") or "1.0.0") if version is None else version
    if name is None:
        raise ValueError('give the dataset a name, such as name="my_dataset", or give like=')
    if not isinstance(name, str) or not pattern.fullmatch(name):
        raise ValueError(
            f"TFDS cannot look up name={name!r}. Give a name such as 'my_robot': lower-case "
            "letters, digits and '_', with a letter first."
        )
    if not isinstance(version, str) or not _VERSION.fullmatch(version):
        raise ValueError(f"TFDS does not accept version={version!r}. Use the form '1.0.0'.")
    about.pop("alternativeFileFormats", None)
    return about | {"name": name, "version": version, "fileFormat": "tfrecord"}


def _encoder_like(model: Folder, splits: Mapping[str, Any]) -> ExampleEncoder:
    model.check_supported(model.leaves, "To infer the features, leave out like=.")
    class_names = model.all_class_names()
    for split, examples in splits.items():
        if isinstance(examples, TfdsDataset) and (key := examples._other_classes(class_names)):
            raise EncodeError(
                f"the split {split!r} has other class names than like=, so its labels would change "
                "their meaning. Convert them with Dataset.map.",
                key=key,
            )
    return ExampleEncoder(model.leaves, class_names)


def _copy_side_files(model: Folder, staging: Path) -> None:
    for name, file in model.side_files().items():
        (staging / name).parent.mkdir(parents=True, exist_ok=True)
        with file.open() as source, atomic_file(staging / name) as target:
            shutil.copyfileobj(source, target)


def _inferred_encoder(profile: FeatureProfile, staging: Path) -> ExampleEncoder:
    node = profile.node()
    leaves = [*leaves_in(node)]
    if not any(leaf.path for leaf in leaves):
        raise ValueError("there are no values to infer the features from. Give examples, or like=.")
    _write_json(staging / "features.json", node)
    return ExampleEncoder(leaves, {})


def _each(function: Callable[[Any], Any], examples: Iterable[Any], split: str) -> Iterator[Any]:
    """`map`, with errors that say which example is at fault."""
    if isinstance(examples, TfdsDataset):
        examples = examples._for_copying()
    for number, example in enumerate(examples):
        location = f"example {number:,} of the split {split!r}"
        if not isinstance(example, Mapping):
            raise TypeError(f"{location} is a {type(example).__name__}, not a dict")
        try:
            yield function(example)
        except EncodeError as error:
            raise EncodeError(f"in {location}, {error.args[0]}", key=error.key or None) from None


def _write_evenly(paths: list[str], records: Iterable[Any], count: int) -> list[str]:
    """Fill the shards one after another. A `Writer` with `shards=` would change the order."""
    remaining = iter(records)
    for number, path in enumerate(paths):
        length = count // len(paths) + (number < count % len(paths))
        writer.write(path, remaining if number == len(paths) - 1 else islice(remaining, length))
    return paths


def _split_entry(split: str, paths: list[str]) -> dict[str, Any]:
    lengths = DatasetInternals(Dataset([*map(LocalFile, paths)])).file_lengths()
    return {
        "name": split,
        "shardLengths": [*map(str, lengths)],
        "numBytes": str(sum(map(os.path.getsize, paths)) - FRAME_BYTES * sum(lengths)),
        "filepathTemplate": SHARD_TEMPLATE,
    }


def _write_json(path: Path, content: Any) -> None:
    publish_bytes(path, f"{json.dumps(content, indent=2)}\n".encode())
