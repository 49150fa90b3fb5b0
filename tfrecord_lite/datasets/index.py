"""The bounds of one plain file's records: from its headers, or from the index beside it.

An index is NVIDIA DALI's: one line a record, with the frame's offset and size. It holds nothing
that ties it to a file, so it is believed only as far as the file bears it out.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np

from tfrecord_lite._arrays import Positions, offsets_of
from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.scan import ScanOptions
from tfrecord_lite.errors import CorruptRecordError
from tfrecord_lite.framing.checksums import FRAME_BYTES, HEADER_BYTES, header_for
from tfrecord_lite.framing.offsets import find_bounds
from tfrecord_lite.storage.atomic import publish_beside
from tfrecord_lite.storage.files import LocalFile, RecordFile
from tfrecord_lite.storage.sources import Source, find_files, refuse_to_overwrite

SUFFIX = ".idx"
_SAMPLED_HEADERS = 32
# Hopping through a local file of this size is too quick to be worth any doubt.
_ALWAYS_HOPPED_BYTES = 4 << 20
_LINES_AT_A_TIME = 1 << 16


class RecordBounds(NamedTuple):
    bounds: Positions
    # The name of the index that gave the bounds, or of the one that proved wrong.
    trusted_index: str | None = None
    stale_index: str | None = None


class WrittenIndex(NamedTuple):
    path: str
    output: str
    records: int


def layout_of(file: RecordFile) -> RecordBounds:
    index = file.sibling(SUFFIX)
    if index is None:
        return RecordBounds(bounds_from_headers(file))
    claimed = _read_index(index, file.size() or 0)
    if claimed is not None and _is_credible(claimed, index, file):
        return RecordBounds(claimed, trusted_index=index.name)
    bounds = bounds_from_headers(file)
    fits = claimed is not None and np.array_equal(claimed, bounds)
    return RecordBounds(bounds, stale_index=None if fits else index.name)


def bounds_from_headers(file: RecordFile) -> Positions:
    bounds = find_bounds(file.read_range, file.size() or 0, file.seek_bytes)
    if bounds is None:
        raise_first_fault(file)
    return bounds


def raise_first_fault(file: RecordFile) -> NoReturn:
    """For a file known to be damaged: the same error as reading it in turn would give."""
    for event in ScanOptions().scan(file):
        if isinstance(event, CorruptRecordError):
            raise event
    raise OSError(f"{file.name} changed while it was being read: wait until it is complete")


def spread(count: int, most: int) -> Positions:
    """Up to `most` numbers below `count`, evenly apart, with the first and the last."""
    most = min(count, most)
    return np.arange(most, dtype=np.int64) * (count - 1) // max(most - 1, 1)


def write_indexes(source: Source, *, progress: bool = False) -> Iterator[WrittenIndex]:
    """Write `NAME.idx` beside each file. Each appears whole or not at all."""
    files = find_files(source)
    # On a second run, a shell's `data/*` brings the indexes of the first along.
    outputs = {file.name + SUFFIX for file in files}
    files = [file for file in files if file.name not in outputs or _starts_with_record(file)]
    refuse_to_overwrite(files, outputs)
    for file in files:
        if not file.is_repeatable or file.size() is None:
            raise ValueError(f"{file.name} can only be read in turn: save it as a file to index it")
        if compression := file.compression():
            raise ValueError(
                f"{file.name} is {compression}-compressed, and an index needs a plain file. "
                f"Make one with `tfrecord-lite copy {file.name} -o plain.tfrecord`."
            )
    for file in progress_bar(files, shown=progress, unit=" files"):
        bounds = bounds_from_headers(file)
        publish_beside(file, SUFFIX, b"".join(_lines(bounds)))
        yield WrittenIndex(file.name, file.name + SUFFIX, len(bounds) - 1)


def _starts_with_record(file: RecordFile) -> bool:
    return file.first_length() is not None


def _lines(bounds: Positions) -> Iterator[bytes]:
    for start in range(0, len(bounds), _LINES_AT_A_TIME):
        part = bounds[start : start + _LINES_AT_A_TIME + 1]
        yield "".join(map("{} {}\n".format, part.tolist(), np.diff(part).tolist())).encode()


def _read_index(index: RecordFile, size: int) -> Positions | None:
    """The bounds that an index claims; None unless they are frames that fill `size` bytes."""
    # No line is much longer than the smallest frame.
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


def _is_credible(bounds: Positions, index: RecordFile, file: RecordFile) -> bool:
    if isinstance(file, LocalFile) and isinstance(index, LocalFile):
        is_older = index.last_change() <= file.last_change()
        if is_older or bounds[-1] <= _ALWAYS_HOPPED_BYTES:
            return False
    rows = spread(len(bounds) - 1, _SAMPLED_HEADERS)
    starts, lengths = bounds[rows], bounds[rows + 1] - bounds[rows] - FRAME_BYTES
    headers = file.read_ranges(starts.tolist(), (starts + HEADER_BYTES).tolist())
    return headers == [header_for(length) for length in lengths.tolist()]
