"""Fetching many scattered stretches of one file, with as few reads as pay."""

from __future__ import annotations

import mmap
import os
import weakref
from contextlib import suppress
from typing import TypeAlias

from tfrecord_lite.datasets.files import LocalFile, RecordFile

Pieces: TypeAlias = "list[bytes] | list[memoryview]"

# Merged reads bring the gaps along, so only this much is asked for at once.
_MOST_BYTES_A_CALL = 32 << 20
_LEAST_STRETCHES_TO_MAP = 8
_MOST_MAPS = 256
# The system's page tables take 1/512 of what is mapped.
_MOST_MAPPED_BYTES = 128 << 30
# Each map holds a descriptor, so the limit is on those of the whole process.
_ALL_MAPS: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def read_stretches(file: RecordFile, starts: list[int], ends: list[int]) -> list[bytes]:
    """Stretches in ascending order. Neighbours share a read."""
    pieces: list[bytes] = []
    while len(pieces) < len(starts):
        read_starts: list[int] = []
        read_ends: list[int] = []
        cuts, size = [], 0
        for row in range(len(pieces), len(starts)):
            start, end = starts[row], ends[row]
            if not read_ends or start - read_ends[-1] > file.seek_bytes:
                read_starts.append(start)
                read_ends.append(start)
            size += end - read_ends[-1]
            read_ends[-1] = end
            cuts.append((len(read_ends) - 1, start - read_starts[-1], end - read_starts[-1]))
            if size >= _MOST_BYTES_A_CALL:
                break
        reads = file.read_ranges(read_starts, read_ends)
        pieces += [reads[number][start:end] for number, start, end in cuts]
    return pieces


class Maps:
    """Memory maps for one pass, which spare a system call for each small record.

    Touching a map beyond the end of its file kills the process. So the size is checked at each
    use, and maps are used only in the consumer's thread, never while the consumer's code runs.
    """

    def __init__(self) -> None:
        self._maps: dict[RecordFile, mmap.mmap | None] = {}
        self._mapped_bytes = 0

    def stretches(self, file: RecordFile, starts: list[int], ends: list[int]) -> Pieces:
        if file not in self._maps and len(starts) >= _LEAST_STRETCHES_TO_MAP:
            self._maps[file] = self._map(file)
        mapped = self._maps.get(file)
        if mapped is None or mapped.size() < ends[-1]:
            return read_stretches(file, starts, ends)
        view = memoryview(mapped)
        return [view[start:end] for start, end in zip(starts, ends, strict=True)]

    def release(self) -> None:
        self._maps.clear()

    def _map(self, file: RecordFile) -> mmap.mmap | None:
        descriptors = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else _MOST_MAPS
        has_room = len(_ALL_MAPS) < min(descriptors // 4, _MOST_MAPS)
        if isinstance(file, LocalFile) and has_room:
            # Some file systems cannot map, and no file that has been emptied can be.
            with suppress(OSError, ValueError), file.open() as stream:
                if self._mapped_bytes + (file.size() or 0) <= _MOST_MAPPED_BYTES:
                    mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
                    if hasattr(mmap, "MADV_RANDOM"):
                        mapped.madvise(mmap.MADV_RANDOM)
                    self._mapped_bytes += len(mapped)
                    _ALL_MAPS.add(mapped)
                    return mapped
        return None
