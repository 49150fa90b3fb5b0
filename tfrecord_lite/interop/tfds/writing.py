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
from typing import Any, Literal

from tfrecord_lite.datasets import writer
from tfrecord_lite.datasets.dataset import Dataset, DatasetInternals
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features import advice
from tfrecord_lite.features.tfds_json import Leaf, leaves_in
from tfrecord_lite.framing.checksums import FRAME_BYTES
from tfrecord_lite.interop.tfds.editing import FeatureEdits
from tfrecord_lite.interop.tfds.encoding import ExampleEncoder, FirstColumns, is_sequence
from tfrecord_lite.interop.tfds.folder import SHARD_TEMPLATE, Folder, is_under, labels_file
from tfrecord_lite.interop.tfds.inference import FeatureProfile, Node
from tfrecord_lite.interop.tfds.loading import Info, TfdsDataset, info
from tfrecord_lite.storage.atomic import atomic_file, atomic_folder, publish_bytes
from tfrecord_lite.storage.files import LocalFile
from tfrecord_lite.storage.folders import is_hidden
from tfrecord_lite.storage.paths import resolve_path
from tfrecord_lite.storage.shards import shard_names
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
    features: Mapping[str, Literal["infer"] | None] | None = None,
    class_names: Mapping[str, Iterable[str]] | None = None,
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
        features: Changes to the features of `like`, by key, such as "steps/goal". "infer" adds or
            replaces a feature, and None drops it.
        class_names: The names of the classes, by key. Each of these features becomes a class
            label, whose values are numbers or names.
        shards: The number of files per split.
        max_shard_bytes: Instead, the largest size of a file. The default is 256 MiB.
        storage_options: For a URL in `like`. See `read_records`.

    Returns:
        The `Info` of the new folder.

    Raises:
        FileExistsError: The folder is not empty.
        ValueError: TFDS would not accept the name, the version or a split's name. Or
            `features` or `class_names` has a key that is not there.
        EncodeError: An example does not fit the features, or TFDS would not read it back equal.
        DecodeError: `like` is malformed, or has a feature that is not supported.

    Example:
        episodes = tfds.load("bridge/1.0.0", "train", decode_images=False)
        long = episodes.filter(lambda each: len(each["steps"]["action"]) > 20)
        tfds.write("bridge_long/1.0.0", {"train": long}, like="bridge/1.0.0")
    """
    output = _empty_folder(directory)
    _check_splits(splits)
    writer.WriteOptions(shards=shards, max_shard_bytes=max_shard_bytes)  # Refuses bad values now.
    _check_features(features, like)
    given_names = _checked_class_names(class_names)
    model = None if like is None else Folder(like, storage_options)
    about = _about(model, name, version)
    with atomic_folder(output) as staging, ExitStack() as spools:

        def spooled(items: Iterable[Any]) -> ItemSpool[Any]:
            """For items that must all be seen before any is written."""
            spool: ItemSpool[Any] = spools.enter_context(ItemSpool(staging))
            for item in items:
                spool.add(item)
            return spool

        sources: Mapping[str, Iterable[Any]] = splits
        if model:
            edits = FeatureEdits(model, features or {}, given_names)
            sources, flatten = _prepare_like(model, edits, given_names, splits, spooled, staging)
            if not edits.is_empty:
                edits.update_about(about)
        else:
            _check_labels_keep_meaning(splits, {}, given_names)
            profile = FeatureProfile(class_names=given_names, groups={})
            sources = {split: spooled(_each(profile.add, splits[split], split)) for split in splits}
            leaves = _write_features(staging, profile.node(), given_names)
            flatten = ExampleEncoder(leaves, given_names).flatten

        about["splits"] = []
        for split, examples in sources.items():
            records: Iterable[Any] = _each(flatten, examples, split)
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
        if sum(os.path.normcase(str(other)) == os.path.normcase(split) for other in splits) > 1:
            raise ValueError(
                f"two splits are named {split!r} but for letter case, which Windows ignores in "
                "file names. Rename one."
            )
        if not is_sequence(examples):
            raise TypeError(
                f"the split {split!r} must be an iterable of examples, not a "
                f"{type(examples).__name__}. Put a single example in a list."
            )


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


def _check_features(features: Mapping[str, Any] | None, like: object) -> None:
    if features is None:
        return
    if not isinstance(features, Mapping):
        raise TypeError('features must be a dict, such as {"steps/goal": "infer", "old": None}')
    if features and like is None:
        raise ValueError("features= changes those of like=. Give like=, or leave features= out.")
    for key, change in features.items():
        is_change = change is None or (isinstance(change, str) and change == "infer")
        if not (isinstance(key, str) and key and is_change):
            raise ValueError(
                f'features has {key!r}: {change!r}. Give a key such as "steps/goal", with "infer" '
                "to add or replace that feature, or None to drop it."
            )


def _checked_class_names(given: Mapping[str, Iterable[str]] | None) -> dict[str, list[str]]:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(map(is_sequence, given.values())):
        raise TypeError('class_names must be a dict of lists, such as {"label": ["cat", "dog"]}')
    class_names = {key: [*names] for key, names in given.items()}
    for key, names in class_names.items():
        if not names:
            raise ValueError(f"class_names has no names for {key!r}. Give at least one.")
        seen = set()
        for name in names:
            # TFDS keeps a name on each line, and strips it.
            if not isinstance(name, str) or name.strip().splitlines() != [name] or name in seen:
                raise ValueError(
                    f"class_names has {name!r} for {key!r}. Each name must be one line of text, "
                    "with no space around it, and differ from the others."
                )
            seen.add(name)
    return class_names


def _check_labels_keep_meaning(
    splits: Mapping[str, Any], old: dict[str, list[str]], new: dict[str, list[str]]
) -> None:
    for split, examples in splits.items():
        if isinstance(examples, TfdsDataset) and (key := examples._other_classes(old, new)):
            option = "like=" if old.get(key) == new[key] else "class_names="
            raise EncodeError(
                f"the split {split!r} has other class names than {option}, so its labels would "
                "change their meaning. Convert them with Dataset.map.",
                key=key,
            )


def _prepare_like(
    model: Folder,
    edits: FeatureEdits,
    given_names: dict[str, list[str]],
    splits: Mapping[str, Iterable[Any]],
    spooled: Callable[[Iterable[Any]], Iterable[Any]],
    staging: Path,
) -> tuple[Mapping[str, Iterable[Any]], Callable[[Any], Any]]:
    """Write the side files. Returns each split's items, and what makes a record of an item."""
    model.check_supported(edits.kept, "Drop it with features={KEY: None}, or leave out like=.")
    labels = [leaf for leaf in edits.kept if leaf.classes is not None]
    old_names = model.all_class_names()
    class_names = {leaf.key: old_names[leaf.key] for leaf in labels} | given_names
    _check_labels_keep_meaning(splits, old_names, class_names)
    _copy_side_files(model, staging, edits.outdated_files())
    kept_encoder = ExampleEncoder(edits.kept, class_names, edits.groups)
    if not edits.inferred:
        if edits.is_empty:
            return splits, kept_encoder.flatten
        _write_features(staging, edits.node(), given_names)
        return splits, lambda example: kept_encoder.flatten(edits.separate(example)[0])

    def begin(example: Any) -> dict[str, Any]:
        """Encode the kept features now, so that no decoded image waits on disk."""
        kept, new = edits.separate(example)
        columns: FirstColumns = {}
        stored = kept_encoder.flatten(kept, columns)
        return {"stored": stored, "new": edits.profile.add(new), "columns": columns}

    items = {split: spooled(_each(begin, splits[split], split)) for split in splits}
    leaves = _write_features(staging, edits.node(), given_names)
    for key in sorted(edits.inferred):
        if not any(is_under(leaf.key, key) for leaf in leaves):
            raise ValueError(f"features= has {key!r}, but no example has a value to infer it from.")
    ExampleEncoder(leaves, {})  # Refuses a new feature that has the stored key of a kept one.
    new_encoder = ExampleEncoder([*filter(edits.is_new, leaves)], given_names, edits.groups)
    return items, lambda item: item["stored"] | new_encoder.flatten(item["new"], item["columns"])


def _copy_side_files(model: Folder, staging: Path, skipped: set[str]) -> None:
    for name, file in model.side_files().items():
        if name not in skipped:
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            with file.open() as source, atomic_file(staging / name) as target:
                shutil.copyfileobj(source, target)


def _write_features(staging: Path, node: Node, class_names: dict[str, list[str]]) -> list[Leaf]:
    leaves = [*leaves_in(node)]
    if not any(leaf.path for leaf in leaves):
        raise ValueError("there are no values to infer the features from. Give examples, or like=.")
    _write_json(staging / "features.json", node)
    files = {leaf.key: labels_file(leaf) for leaf in leaves if leaf.classes is not None}
    for key, names in class_names.items():
        if key not in files:
            others = advice.other_keys(str(key), [leaf.key for leaf in leaves])
            raise ValueError(f"class_names has {key!r}, but no feature has that key. {others}")
        if [*files.values()].count(files[key]) > 1:
            raise ValueError(f"{key!r} and another label would share {files[key]}. Rename one.")
        publish_bytes(staging / files[key], "".join(f"{name}\n" for name in names).encode())
    return leaves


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
