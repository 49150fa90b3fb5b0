"""Sets of shards: names such as `base-00003-of-00010`, and what can be wrong with a set."""

from __future__ import annotations

import glob
import os
import re
import zlib
from collections.abc import Iterable
from fnmatch import fnmatch

from tfrecord_lite._wording import location, quoted_source
from tfrecord_lite.errors import CorruptRecordError
from tfrecord_lite.framing.compression import COMPRESSION_SUFFIX

MAX_SHARDS = 99_999
MARKER_TEXT = b"tfrecord_lite began to replace the files of this name, and has not finished.\n"

_SHARD = re.compile(r"(.*)-(\d{1,9})-of-(\d{1,9})(\.[^/\\]*)?", re.ASCII | re.DOTALL)
_COMPRESSED = re.compile(rf"({COMPRESSION_SUFFIX})+\Z", re.IGNORECASE)
_EXTENSIONS = re.compile(
    rf"(\.(tfrecords?|tfrec|records?|zz?)|{COMPRESSION_SUFFIX})+\Z", re.IGNORECASE
)
# File systems allow 255 bytes per name.
_MAX_MARKER_STEM_BYTES = 200


class UnfinishedWriteError(CorruptRecordError):
    """A writer has not finished renaming its files, so old and new ones may be mixed."""

    def __str__(self) -> str:
        return f"{location(self.path, None)}: {self.problem}"


def shard_name(base: str, number: int, total: int) -> str:
    return f"{base}-{number:05d}-of-{total:05d}"


def shard_names(base: str, total: int) -> list[str]:
    return [shard_name(base, number, total) for number in range(total)]


def shards_named(base: str, names: Iterable[str]) -> dict[str, int]:
    """The shards of `base` among `names`, each with the total that its name gives."""
    matches = filter(None, map(_SHARD.fullmatch, names))
    return {match[0]: int(match[3]) for match in matches if match[1] == base and not match[4]}


def dataset_of(name: str) -> tuple[str, int | None]:
    """`name` without its `-00003-of-00010`, and that total. The total is None for a single file."""
    match = _SHARD.fullmatch(name)
    return (match[1] + (match[4] or ""), int(match[3])) if match else (name, None)


def find_duplicates(names: Iterable[str]) -> list[tuple[str, str]]:
    """For each dataset that `names` holds twice, one file of each copy.

    The names of two copies differ only in their shard total, or in an extension such as `.gz`.
    """
    datasets: dict[str, dict[tuple[str, int | None], str]] = {}
    for name in names:
        form = dataset_of(name)
        datasets.setdefault(_EXTENSIONS.sub("", form[0]), {}).setdefault(form, name)
    examples = ([*copies.values()] for copies in datasets.values())
    return [(files[0], files[1]) for files in examples if len(files) > 1]


def may_duplicate(old: str, new: str) -> bool:
    """The rule of `find_duplicates`, for an `old` dataset of which only the name is known."""
    # Beside `train.tfrecord`, a file `train` or `train.gz` may be its input in another format.
    extensions = _EXTENSIONS if _EXTENSIONS.search(_COMPRESSED.sub("", old)) else _COMPRESSED
    return extensions.sub("", old) == extensions.sub("", new)


def pattern_for_copy(name: str) -> str:
    """A source for the file `name`, or for all the shards of its set."""
    match = _SHARD.fullmatch(name)
    return f"{match[1]}-*-of-{match[3]}{match[4] or ''}" if match else name


def check_no_gaps(names: Iterable[str], pattern: str = "*") -> None:
    """Raise `FileNotFoundError` if a `-of-N` set lacks a shard whose file name fits `pattern`."""
    # A pattern such as "train-[0-9]*" chooses shards by number, so it takes those that exist.
    if re.search(r"\[\d", pattern):
        return
    sets: dict[tuple[str, str, str], dict[int, str]] = {}
    in_any_folder: dict[tuple[str, str, str], list[int]] = {}
    for match in filter(None, map(_SHARD.fullmatch, names)):
        ending = (match[3], match[4] or "")
        sets.setdefault((match[1], *ending), {})[int(match[2])] = match[2]
        in_any_folder.setdefault((os.path.basename(match[1]), *ending), []).append(int(match[2]))
    for (base, total_text, suffix), numbers in sets.items():
        total = int(total_text)
        # One set may be spread over several folders.
        spread = in_any_folder[os.path.basename(base), total_text, suffix]
        if len(numbers) < len(spread) == total == len(set(spread)):
            continue
        # Some writers count from 1.
        first = int(total in numbers and 0 not in numbers)
        width = len(min(numbers.values(), key=len))
        for number in range(first, first + min(total, len(numbers) + MAX_SHARDS)):
            name = f"{base}-{number:0{width}d}-of-{total_text}{suffix}"
            if number not in numbers and fnmatch(os.path.basename(name), pattern):
                raise FileNotFoundError(
                    f"{name} is missing: only {len(numbers)} of {total} shards are there. "
                    + advice_on_gap(base, total_text, suffix)
                )


def advice_on_gap(base: str, total: str, suffix: str) -> str:
    folder_length = len(base) - len(os.path.basename(base))
    start = base[:folder_length] + glob.escape(base[folder_length:])
    return (
        "Fetch the rest. To read only the shards that you have, choose them by number, with "
        f"the quotes: {quoted_source(f'{start}-[0-9]*-of-{total}{suffix}')}."
    )


def marker_for(name: str) -> str:
    """The hidden file that exists while `name`, or its set of shards, is being replaced."""
    file_name = os.path.basename(name)
    stem, total = dataset_of(file_name)
    if len(encoded := os.fsencode(stem)) > _MAX_MARKER_STEM_BYTES:
        stem = f"{stem[:40]}.{zlib.crc32(encoded):08x}"
    suffix = "unfinished" if total is None else "shards.unfinished"
    return f"{name.removesuffix(file_name)}.{stem}.{suffix}"


def unfinished_write(name: str, marker: str) -> UnfinishedWriteError:
    return UnfinishedWriteError(
        "this file is part of an unfinished write, so old and new files may be mixed",
        path=name,
        advice="The writer was never closed, was killed, or is still renaming its files. Wait for "
        f"it, or run it again. To read the files as they are, delete {marker}",
    )
