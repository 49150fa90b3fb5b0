"""Telling from their paths which split record files belong to."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tfrecord_lite.storage.folders import SPLIT_WORDS

TRAIN = "train"


def split_names(paths: Sequence[str]) -> list[str | None]:
    """For each path "train", "val", "test" or None, by its file's name or else its folder's."""
    names = [["", *re.split(r"[/\\]", path)][-2:] for path in paths]
    words = [_split_words(name) or _split_words(folder) for folder, name in names]
    # A word that every file has is part of the dataset's name, as in "test-train.record".
    common = set.intersection(*map(set, words)) if words else set()
    distinct = [[word for word in each if word not in common] or each for each in words]
    return [each[-1] if each else None for each in distinct]


def _split_words(name: str) -> list[str]:
    words = re.split("[^a-z]+", name.lower().replace("test-dev", "testdev"))
    return [SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS]
