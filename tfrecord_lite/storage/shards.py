"""Sets of shards: names such as `base-00003-of-00010`, and what can be wrong with a set."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterable, Sequence

from tfrecord_lite.errors import CorruptRecordError

MAX_SHARDS = 99_999
MARKER_TEXT = b"tfrecord_lite began to replace the files of this name, and has not finished.\n"

_SHARD = re.compile(r"(.*)-(\d{1,9})-of-(\d{1,9})(\.[^/\\]*)?", re.ASCII | re.DOTALL)
# File systems allow 255 bytes per name.
_MAX_MARKER_STEM_BYTES = 200


class UnfinishedWriteError(CorruptRecordError):
    """A writer has not finished renaming its files, so old and new ones may be mixed."""

    def __str__(self) -> str:
        return f"{self.path}: {self.problem}"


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

    That is a single file beside shards of its name, or shards with two different totals.
    """
    datasets: dict[str, dict[int | None, str]] = {}
    for name in names:
        dataset, total = dataset_of(name)
        datasets.setdefault(dataset, {}).setdefault(total, name)
    examples = ([*copies.values()] for copies in datasets.values())
    return [(files[0], files[1]) for files in examples if len(files) > 1]


def find_compressed_copies(names: Sequence[str]) -> list[tuple[str, str]]:
    """Each file that `names` also holds with `.gz` added, as `gunzip -k` leaves it."""
    present = set(names)
    return [(name, f"{name}.gz") for name in names if f"{name}.gz" in present]


def check_no_gaps(names: Iterable[str]) -> None:
    """Raise `FileNotFoundError` if some `-of-N` set among `names` lacks a shard."""
    sets: dict[tuple[str, str, str], dict[int, str]] = {}
    for match in filter(None, map(_SHARD.fullmatch, names)):
        sets.setdefault((match[1], match[3], match[4] or ""), {})[int(match[2])] = match[2]
    for (base, total_text, suffix), numbers in sets.items():
        total = int(total_text)
        # Some writers count from 1.
        first = int(total in numbers and 0 not in numbers)
        missing = next((n for n in range(first, first + total) if n not in numbers), None)
        if missing is not None:
            width = len(min(numbers.values(), key=len))
            raise FileNotFoundError(
                f"{base}-{missing:0{width}d}-of-{total_text}{suffix} is missing: only "
                f"{len(numbers)} of {total} shards are there. Fetch the rest, or name the ones "
                f"that you have with a glob, such as '{base}-*-of-{total_text}{suffix}'."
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
        advice="The writer is still renaming its files, or was killed while doing so. Wait for "
        f"it, or run it again. To read the files as they are, delete {marker}",
    )
