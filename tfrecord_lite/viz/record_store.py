"""Random access to the records of any source, from the moment that a scan has passed them.

A `Dataset` must index all of its files first, and takes no stream and no damaged file. Here a
record of a plain, seekable file is remembered by its offsets, and any other, or one of a view, is
copied to a temporary file. A row is a record's position in the store.
"""

from __future__ import annotations

import os
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Positions, offsets_of
from tfrecord_lite._wording import listed
from tfrecord_lite.datasets.random_access import IndexedFile, read_merged
from tfrecord_lite.datasets.read_options import Event, ReadOptions
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.views import ViewFiles
from tfrecord_lite.errors import CorruptRecordError, TFRecordError
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.checksums import FOOTER_BYTES, HEADER_BYTES, payload_matches
from tfrecord_lite.storage.files import LocalFile, RecordFile
from tfrecord_lite.storage.spool import Spool
from tfrecord_lite.viz.scene import RawRecord

_MAX_BYTES_PER_READ = 4 << 20


class FileChangedError(TFRecordError):
    """A record is no longer where the scan found it."""


def changed_note(paths: list[str]) -> str:
    verb = "has" if len(paths) == 1 else "have"
    return f"{listed(paths, 3)} {verb} changed since reading began. Start again to see the change."


def _version(path: str) -> tuple[int, int] | None:
    """The page asks for this every few seconds, so unlike `LocalFile.stamp` it opens no file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def is_one_file(files: list[RecordFile]) -> bool:
    """Whether the records' indexes ascend, and so can number them. A view has any order."""
    return len(files) == 1 and not isinstance(files, ViewFiles)


class _OffsetReader(RecordReader):
    """A reader that notes the offsets of all that it scans, whether or not that is selected.

    Attributes:
        bounds: By file name, the offset of each record so far, followed by the end of the last.
        is_stopped: Another thread sets it to end the scan, even if nothing is being selected.
    """

    bounds: dict[str, array[int]]
    is_stopped = False

    def events(self, *arguments: Any, **options: Any) -> Iterator[Event]:
        self.bounds = {}
        for event in super().events(*arguments, **options):
            if self.is_stopped:
                raise InterruptedError("reading was stopped")
            if isinstance(self.files, ViewFiles):
                pass  # Its records have any order, so their sizes give no offsets.
            elif isinstance(event, Block):
                self._note(event.paths[0], int(event.indexes[0]), event.payloads.frame_sizes)
            elif event.length:
                self._note(event.path, event.index, np.array([event.length], np.int64))
            yield event

    def _note(self, path: str, index: int, sizes: Positions) -> None:
        bounds = self.bounds.setdefault(path, array("q", [0]))
        # Otherwise the file is listed twice, and its offsets are known.
        if index == len(bounds) - 1:
            bounds.extend((bounds[-1] + offsets_of(sizes)[1:]).tolist())


class RecordStore:
    """One thread runs `scan`, while others read the records that it has passed."""

    def __init__(self, files: list[RecordFile], options: ReadOptions, selection: Selection) -> None:
        self._reader = _OffsetReader(files, options, selection=selection)
        self._files, self._has_one_file = files, is_one_file(files)
        self._numbers = {file.name: number for number, file in enumerate(files)}
        self._indexed: dict[str, IndexedFile | None] = {}
        self._spool = Spool()
        local = [file for file in files if isinstance(file, LocalFile) and file.is_repeatable]
        self._versions = {(file.name, file.path): _version(file.path) for file in local}
        self._damage: dict[int, CorruptRecordError] = {}
        # Per row. `_ends` is filled last, so its length is the number of complete rows.
        self._file_numbers, self._indexes = array("q"), array("q")
        self._starts, self._ends = array("q"), array("q")

    def __len__(self) -> int:
        return len(self._ends)

    def scan(self) -> Iterator[Block]:
        """The selected records, each once it is in the store."""
        for block in self._reader.blocks():
            self._add(block)
            yield block

    def changed_files(self) -> list[str]:
        """The local files that were written or removed since the store was made."""
        return [name for (name, path), old in self._versions.items() if _version(path) != old]

    def stop_scan(self) -> None:
        self._reader.is_stopped = True

    def add_damage(self, error: CorruptRecordError) -> None:
        self._damage[len(self)] = error
        self._add_rows(error.path, [error.index], [0], [0])

    def ids(self, stop: int) -> Positions:
        """The id of each row before `stop`. Ids ascend."""
        return np.array(self._indexes[:stop]) if self._has_one_file else np.arange(stop)

    def id_of(self, row: int) -> int:
        """The number that a gallery shows: the record's index if there is only one file."""
        return self._indexes[row] if self._has_one_file else row

    def row_of(self, id: int) -> int | None:
        size = len(self)
        row = bisect_left(self._indexes, id, hi=size) if self._has_one_file else id
        return row if 0 <= row < size and self.id_of(row) == id else None

    def record(self, row: int) -> RawRecord:
        return self.records(row, 1)[0]

    def records(self, start: int, limit: int) -> list[RawRecord]:
        """The records from row `start`: at least one, and fewer than `limit` if they are large."""
        stop = min(start + limit, len(self))
        sizes = np.subtract(self._ends[start:stop], self._starts[start:stop])
        stop = start + max(int(sizes.cumsum().searchsorted(_MAX_BYTES_PER_READ)), 1)
        records: list[RawRecord] = []
        for number, group in groupby(range(start, stop), self._file_numbers.__getitem__):
            path, rows = self._files[number].name, list(group)
            contents = self._read(path, [row for row in rows if row not in self._damage])
            for row in rows:
                records.append((self._damage.get(row) or next(contents), path, self._indexes[row]))
        return records

    def close(self) -> None:
        self._spool.close()

    def _add(self, block: Block) -> None:
        cuts = np.flatnonzero(block.paths[1:] != block.paths[:-1]) + 1
        for rows in np.split(np.arange(len(block)), cuts):
            part, path = block[rows], block.paths[rows[0]]
            indexes = part.indexes.tolist()
            bounds = self._reader.bounds.get(path, array("q"))
            if self._indexed_file(path, bounds, indexes[-1]):
                starts, ends = [bounds[i] for i in indexes], [bounds[i + 1] for i in indexes]
            else:
                offsets = offsets_of(part.payloads.sizes)
                offsets += self._spool.append(b"".join(part.payloads))
                starts, ends = offsets[:-1].tolist(), offsets[1:].tolist()
            self._add_rows(path, indexes, starts, ends)

    def _add_rows(self, path: str, indexes: list[int], starts: list[int], ends: list[int]) -> None:
        self._file_numbers.extend([self._numbers[path]] * len(indexes))
        self._indexes.extend(indexes)
        self._starts.extend(starts)
        self._ends.extend(ends)

    def _indexed_file(self, path: str, bounds: array[int], index: int) -> IndexedFile | None:
        """The file, or None if its records have to be copied."""
        if path not in self._indexed:
            file, indexed = self._files[self._numbers[path]], None
            if index + 1 < len(bounds) and self._has_random_access(file):
                known = np.array(bounds[: index + 2])
                indexed = IndexedFile(path, file, known, advice="")
            self._indexed[path] = indexed
        return self._indexed[path]

    def _has_random_access(self, file: RecordFile) -> bool:
        if not file.is_repeatable or file.size() is None or not file.has_ranges:
            return False
        compression = self._reader.options.compression
        return (file.compression() if compression == "auto" else compression) is None

    def _read(self, path: str, rows: list[int]) -> Iterator[bytes]:
        starts, ends = [self._starts[row] for row in rows], [self._ends[row] for row in rows]
        if (file := self._indexed.get(path)) is None:
            yield from map(self._spool.read, starts, ends)
            return
        if isinstance(file.plain, LocalFile) and not os.path.exists(file.plain.path):
            raise FileChangedError(changed_note([path]))
        if starts == sorted(set(starts)):
            frames = read_merged(file.plain, starts, ends)
        else:  # The file is listed twice.
            frames = file.plain.read_ranges(starts, ends)
        is_replaced = file.is_replaced()
        for position, (start, end) in enumerate(zip(starts, ends, strict=True)):
            frame = memoryview(frames[position])
            if is_replaced or len(frame) != end - start or not payload_matches(frame):
                raise FileChangedError(changed_note([path]))
            yield bytes(frame[HEADER_BYTES:-FOOTER_BYTES])
