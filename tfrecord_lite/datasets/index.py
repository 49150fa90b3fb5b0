"""Finding the records of an uncompressed file, from its headers or its index, and writing indexes.

A file's bounds are the offset of each record, followed by the file's size.

An index has NVIDIA DALI's format: one line per record, with its offset and size. Nothing in an
index identifies its file, so it is checked against the file before it is used.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np

from tfrecord_lite._arrays import Positions, offsets_of
from tfrecord_lite._progress import progress_bar
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite._wording import shell_command
from tfrecord_lite.datasets.read_options import ReadOptions
from tfrecord_lite.errors import CorruptRecordError
from tfrecord_lite.framing.checksums import FRAME_BYTES, HEADER_BYTES, header_for
from tfrecord_lite.framing.offsets import find_bounds
from tfrecord_lite.storage.atomic import already_exists, publish_bytes
from tfrecord_lite.storage.files import LocalFile, RecordFile
from tfrecord_lite.storage.paths import path_beside
from tfrecord_lite.storage.sources import Source, find_files, refuse_to_overwrite
from tfrecord_lite.storage.urls import StorageOptions

SUFFIX = ".idx"
_SAMPLED_HEADERS = 32
# A local file up to this size has all its headers read, which is as quick as checking an index.
_SMALL_FILE_BYTES = 4 << 20
_LINES_AT_A_TIME = 1 << 16


class RecordBounds(NamedTuple):
    bounds: Positions
    # The name of the index that gave the bounds, or of one that did not match the file.
    trusted_index: str | None = None
    stale_index: str | None = None


class WrittenIndex(NamedTuple):
    path: str
    output: str
    records: int


def find_records(file: RecordFile) -> RecordBounds:
    """The file's bounds, from its index if that can be trusted, and otherwise from its headers."""
    index = file.sibling(SUFFIX)
    if index is None:
        return RecordBounds(_checked_bounds(file))
    indexed = _read_index(index, file.size() or 0)
    if indexed is not None and _can_trust(indexed, index, file):
        return RecordBounds(indexed, trusted_index=index.name)
    bounds = _checked_bounds(file)
    fits = indexed is not None and np.array_equal(indexed, bounds)
    return RecordBounds(bounds, stale_index=None if fits else index.name)


def indexed_bounds(file: RecordFile) -> Positions | None:
    """The bounds of an uncompressed file that has an index. None if it must be scanned instead."""
    if file.size() is None or not file.sibling(SUFFIX) or not file.has_ranges or file.compression():
        return None
    try:
        found = find_records(file)
    except CorruptRecordError:
        return None
    warn_of_stale_indexes([found.stale_index] if found.stale_index else [])
    return found.bounds


def warn_of_stale_indexes(names: list[str]) -> None:
    if names:
        others = f" (nor do {len(names) - 1:,} more)" if len(names) > 1 else ""
        warn_caller(
            f"The index {names[0]} does not match its file{others}, so it was not used. "
            "Run `tfrecord-lite index --overwrite` to rebuild it, or delete it."
        )


def header_bounds(file: RecordFile) -> Positions | None:
    """The bounds that the headers give. None if one is damaged, or the file is truncated."""
    return find_bounds(file.read_range, file.size() or 0, file.seek_bytes)


def _checked_bounds(file: RecordFile) -> Positions:
    return raise_first_error(file) if (bounds := header_bounds(file)) is None else bounds


def raise_first_error(file: RecordFile) -> NoReturn:
    """For a file that is known to be damaged, raise the error that `read` would raise."""
    for event in ReadOptions().scan(file):
        if isinstance(event, CorruptRecordError):
            raise event
    raise OSError(f"{file.name} changed while it was being read: wait until it is complete")


def evenly_spaced(count: int, limit: int) -> Positions:
    """Up to `limit` evenly spaced numbers below `count`, including the first and the last."""
    limit = min(count, limit)
    return np.arange(limit, dtype=np.int64) * (count - 1) // max(limit - 1, 1)


def write_indexes(
    source: Source,
    *,
    overwrite: bool = False,
    progress: bool = False,
    storage_options: StorageOptions = None,
) -> Iterator[WrittenIndex]:
    """Write `NAME.idx` beside each file, atomically. Only `overwrite` changes an existing one."""
    files = find_files(source, storage_options, inspecting=True)
    # On a second run, a shell's `data/*` also matches the indexes from the first run.
    outputs = {file.name + SUFFIX for file in files}
    files = [file for file in files if file.name not in outputs or file.first_length() is not None]
    refuse_to_overwrite(files, outputs)
    for file in files:
        if file.size() is None:
            raise ValueError(f"{file.name} is not seekable: save it as a file to index it")
        if compression := file.compression():
            command = shell_command(["tfrecord-lite", "copy", file.name, "-o", "plain.tfrecord"])
            raise ValueError(
                f"{file.name} is {compression}-compressed, and an index needs an uncompressed "
                f"file. Make one with `{command}`."
            )
    for file in progress_bar(files, shown=progress, unit=" files"):
        bounds = _checked_bounds(file)
        content = b"".join(_lines(bounds))
        existing = None if overwrite else file.sibling(SUFFIX)
        if existing is None:
            publish_bytes(path_beside(file, SUFFIX), content)
        elif existing.size() != len(content) or existing.read_range(0, len(content)) != content:
            raise already_exists(existing.name)
        yield WrittenIndex(file.name, file.name + SUFFIX, len(bounds) - 1)


def _lines(bounds: Positions) -> Iterator[bytes]:
    for start in range(0, len(bounds), _LINES_AT_A_TIME):
        part = bounds[start : start + _LINES_AT_A_TIME + 1]
        yield "".join(map("{} {}\n".format, part.tolist(), np.diff(part).tolist())).encode()


def _read_index(index: RecordFile, size: int) -> Positions | None:
    """The bounds in an index. None unless they are consecutive records of `size` bytes in all."""
    # No line is much longer than the smallest record, so a larger index is for another file.
    if (index.size() or 0) > 4 * size + 64:
        return None
    try:
        with index.open() as stream:
            data = stream.read()
        if not data.strip():
            return None if size else np.zeros(1, np.int64)
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig")
        offsets, sizes = np.loadtxt(text, np.int64, comments=None, ndmin=2).T
    except (ValueError, OverflowError, PermissionError):
        return None
    bounds = offsets_of(sizes)
    are_frames = sizes.min() >= FRAME_BYTES and sizes.max() <= size
    fits = are_frames and bounds[-1] == size and np.array_equal(offsets, bounds[:-1])
    return bounds if fits else None


def _can_trust(bounds: Positions, index: RecordFile, file: RecordFile) -> bool:
    """Whether to use an index after checking only a sample of its headers."""
    if isinstance(file, LocalFile) and isinstance(index, LocalFile):
        is_older = index.last_change() <= file.last_change()
        if is_older or bounds[-1] <= _SMALL_FILE_BYTES:
            return False
    rows = evenly_spaced(len(bounds) - 1, _SAMPLED_HEADERS)
    starts, lengths = bounds[rows], bounds[rows + 1] - bounds[rows] - FRAME_BYTES
    headers = file.read_ranges(starts.tolist(), (starts + HEADER_BYTES).tolist())
    return headers == [header_for(length) for length in lengths.tolist()]
