"""Names of the form `base-00003-of-00010`."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Iterable

_SHARD = re.compile(r"(.*)-(\d{1,9})-of-(\d{1,9})(\..*)?", re.ASCII | re.DOTALL)
MAX_SHARDS = 99_999
MARKER_TEXT = b"tfrecord_lite began to replace the files of this name, and has not finished.\n"
# File systems allow 255 bytes per name.
_MAX_MARKER_STEM_BYTES = 200


def shard_name(base: str, number: int, total: int) -> str:
    return f"{base}-{number:05d}-of-{total:05d}"


def shards_named(base: str, names: Iterable[str]) -> dict[str, int]:
    """Those of `names` that are shards of `base`, each with its set's total."""
    matches = filter(None, map(_SHARD.fullmatch, names))
    return {match[0]: int(match[3]) for match in matches if match[1] == base and not match[4]}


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
    match = _SHARD.fullmatch(file_name)
    stem = f"{match[1]}-shards{match[4] or ''}" if match else file_name
    if len(encoded := os.fsencode(stem)) > _MAX_MARKER_STEM_BYTES:
        stem = f"{stem[:40]}.{zlib.crc32(encoded):08x}"
    return f"{name.removesuffix(file_name)}.{stem}.unfinished"
