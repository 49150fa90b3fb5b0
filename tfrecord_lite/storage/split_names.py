"""The words that name a split, such as train or val, and finding them in paths."""

from __future__ import annotations

import re
from collections.abc import Sequence

TRAIN = "train"

# Each word with its split's usual name.
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "minival", "eval", "evaluation", "dev"), "val"),
    **dict.fromkeys(("test-dev", "testdev", "test", "testing"), "test"),
}
# Such a word, perhaps with a year. `pack voc` calls the images that are in no list "unlisted".
SPLIT = re.compile(
    rf"(?<![a-z])({'|'.join(SPLIT_WORDS)}|unlisted)[0-9]{{0,8}}(?![a-z])", re.IGNORECASE | re.ASCII
)
_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(SPLIT_WORDS)})(?![a-z])", re.IGNORECASE | re.ASCII)


def split_words(text: str) -> list[str]:
    """The words in `text` that name a split, as it spells them."""
    return _WORD.findall(text)


def split_kind(split: str) -> str:
    """The usual name of a split: train, val or test. An unknown name is unchanged."""
    match = SPLIT.fullmatch(split)
    return SPLIT_WORDS.get(match[1].lower(), split) if match else split


def split_in_name(name: str) -> str | None:
    """The last word in `name` that is a split's name, with its year."""
    return next((match[0] for match in reversed(list(SPLIT.finditer(name)))), None)


def split_names(paths: Sequence[str]) -> list[str | None]:
    """For each path "train", "val", "test" or None, by its file's name or else its folder's."""
    names = [["", *re.split(r"[/\\]", path)][-2:] for path in paths]
    kinds = [[*map(split_kind, split_words(name) or split_words(folder))] for folder, name in names]
    # A word that every file has is part of the dataset's name, as in "test-train.record".
    common = set.intersection(*map(set, kinds)) if kinds else set()
    distinct = [[kind for kind in each if kind not in common] or each for each in kinds]
    return [each[-1] if each else None for each in distinct]
