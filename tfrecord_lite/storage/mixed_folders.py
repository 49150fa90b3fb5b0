"""Folders that hold more than one dataset: several splits, several versions, or two copies.

`paths` has the parts of each record file's path below `folder`.
"""

from __future__ import annotations

import re

from tfrecord_lite._wording import quoted_source
from tfrecord_lite.storage.shards import find_duplicates, pattern_for_copy
from tfrecord_lite.storage.split_names import SPLIT_WORDS, TRAIN, split_kind, split_words

_VERSION = re.compile(r"\d+\.\d+\.\d+")


def refuse_several_splits(folder: str, paths: list[list[str]]) -> None:
    words = [set(split_words("/".join(path).lower())) for path in paths]
    # Files that are all named like "test-train" are one split of a dataset that is called "test".
    differing = set.union(*words) - set.intersection(*words)
    kinds = set(map(split_kind, differing))
    if len(kinds) < 2:
        return
    found = "training and evaluation" if TRAIN in kinds else "validation and test"
    word = next(word for word in SPLIT_WORDS if word in differing)
    example = next(path for path, own in zip(paths, words, strict=True) if word in own)
    raise ValueError(
        f"the folder {folder!r} holds both {found} splits. To read one split, use a source such "
        f"as {_below(folder, _pattern_for(word, example))}. To pool them, use {_below(folder)}."
    )


def _pattern_for(word: str, path: list[str]) -> str:
    """A glob or subfolder for the files that have `word` in the same part of their path."""
    depth, spelled = next(
        (depth, spelled)
        for depth, part in enumerate(path)
        for spelled in split_words(part)
        if spelled.lower() == word
    )
    if depth == len(path) - 1:
        return "*/" * depth + f"*{spelled}*"
    return "*/" * depth + f"{path[depth]}/**" if depth else path[0]


def refuse_copies(folder: str, paths: list[list[str]]) -> None:
    # TFDS keeps each version of a dataset in a subfolder such as 1.0.0.
    first_versions: dict[tuple[str, ...], str] = {}
    for path in paths:
        if len(path) > 1 and _VERSION.fullmatch(version := path[-2]):
            first = first_versions.setdefault(tuple(path[:-2]), version)
            if first != version:
                raise ValueError(
                    f"the folder {folder!r} holds the versions {first} and {version} of one "
                    "dataset. To read one, use a source such as "
                    f"{_below(folder, '/'.join(path[:-1]))}."
                )
    for one, other in find_duplicates("/".join([folder, *path]) for path in paths):
        raise ValueError(
            f"one dataset is present twice, as {one} and as {other}. Remove one copy, or use a "
            f"source such as {quoted_source(pattern_for_copy(one))}. If they differ, "
            f"{_below(folder)} reads both."
        )
    # Such a subfolder may be more data, but as often it is a backup or an edited copy.
    below = next((path for path in paths if len(path) > 1), None)
    if below and any(len(path) == 1 for path in paths):
        raise ValueError(
            f"the folder {folder!r} holds record files, and so does its subfolder {below[0]!r}. "
            f"Use {_below(folder, '*')} for its own files, or {_below(folder)} for those of "
            "subfolders too."
        )


def _below(folder: str, pattern: str = "**") -> str:
    return quoted_source(f"{folder}/{pattern}")
