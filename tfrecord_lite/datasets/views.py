"""A `Dataset`, or a view of one, as the source of a reader."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, reduce

import numpy as np

from tfrecord_lite.datasets.missing_keys import KeySearch
from tfrecord_lite.datasets.order.positions import RecordNumbers, concatenated
from tfrecord_lite.datasets.random_access import RecordIndex
from tfrecord_lite.datasets.read_options import Event, ReadOptions
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.shards import UnfinishedWriteError
from tfrecord_lite.storage.sources import RecordView, Source, entries_of, find_files
from tfrecord_lite.storage.urls import StorageOptions


class ViewFiles(list[RecordFile], RecordView):
    """The files behind a view, together with the records that the view has of them.

    As a list, it gives the files' names and protects them from outputs. As a source, it gives the
    view's records. An entry, a slice or a copy of the list is only files, with all their records.

    Attributes:
        records: All records of the files.
        numbers: The view's records among those, in its order.
        shard: The `(rank, world)` of the last `shard` call behind the view, or None.
    """

    def __init__(
        self, records: RecordIndex, numbers: RecordNumbers, shard: tuple[int, int] | None = None
    ) -> None:
        super().__init__({file.name: file for file in records.originals}.values())
        self.records, self.numbers, self.shard = records, numbers, shard

    def _view_files(self) -> ViewFiles:
        return self

    def followed_by(self, other: ViewFiles) -> ViewFiles:
        records, shift = self.records, 0
        if other.records is not records:
            records, shift = records.followed_by(other.records), len(records)
        # What is already one rank's part must not be divided among the ranks again.
        shards = {self.shard, other.shard} - {None}
        numbers = concatenated(self.numbers, other.numbers, shift)
        return ViewFiles(records, numbers, shards.pop() if len(shards) == 1 else None)

    def is_whole(self) -> bool:
        """Whether the view has every record of its files."""
        total = len(self.records)
        if len(self.numbers) < total or isinstance(self.numbers, range):
            return len(self.numbers) == total
        return len(np.unique(self.numbers)) == total

    def between(self, start: int, end: int | None = None) -> ViewFiles:
        """The view from one of its positions up to another."""
        return ViewFiles(self.records, self.numbers[start:end], self.shard)

    def events(self, options: ReadOptions) -> Iterator[Event]:
        """Blocks of the view's records, and an error for each damaged one."""
        return self.records.events(self.numbers, options.max_record_bytes)

    def search(self, options: ReadOptions) -> KeySearch:
        """A key is no typo if any record of the files has it, even one outside the view."""
        everything = range(len(self.records))
        return KeySearch(partial(self.records.events, everything, options.max_record_bytes))


def find_source(
    source: Source,
    storage_options: StorageOptions = None,
    *,
    inspecting: bool = False,
    keeps_splits: bool = False,
    on_unfinished: Callable[[UnfinishedWriteError], object] | None = None,
) -> list[RecordFile]:
    """Like `find_files`, but a view or a list of views gives `ViewFiles`.

    Pass the result to `RecordReader` as it is.
    """
    entries = entries_of(source)
    if all(isinstance(entry, RecordView) for entry in entries):
        views: list[ViewFiles] = [entry._view_files() for entry in entries]
        return reduce(ViewFiles.followed_by, views)
    return find_files(
        entries,
        storage_options,
        inspecting=inspecting,
        keeps_splits=keeps_splits,
        on_unfinished=on_unfinished,
    )
