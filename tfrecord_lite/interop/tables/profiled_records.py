"""The records that become a table, read twice.

A key must have one type throughout a table. So a first pass finds the types, and a second converts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.batching import located
from tfrecord_lite.datasets.key_edits import KeyEdits
from tfrecord_lite.datasets.missing_keys import SeenKeys
from tfrecord_lite.datasets.read_options import ReadOptions
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.views import ViewFiles
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.decoder import stored_tables
from tfrecord_lite.features.key_profile import KeyProfile
from tfrecord_lite.features.stored_columns import FeatureKey, Table
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.interop.tables.pack import MAX_ROWS, repeatable, watch
from tfrecord_lite.storage.csv_rows import MAX_COLUMNS
from tfrecord_lite.storage.files import RecordFile

MAX_KEYS = MAX_COLUMNS


def check_width(keys: int, path: str | None = None) -> None:
    if keys > MAX_KEYS:
        raise DecodeError(
            f"there are {keys:,} keys or more, and a table takes at most {MAX_KEYS:,}. Select "
            "some by name, or use JSON Lines.",
            path=path,
        )


class ProfiledRecords:
    """Records whose keys have been profiled in a first pass, and that are ready for a second.

    Attributes:
        wanted: The keys that were profiled, or None for all of them.
        records: How many records the first pass saw.
        seen: The keys that it saw, wanted or not.
        profiles: The profile of each key that occurs, sorted by key.
    """

    def __init__(
        self,
        first_pass: Iterable[Block],
        second_pass: Iterable[Block],
        wanted: Collection[str] | None = None,
        *,
        has_columns: bool = True,
        check_unchanged: Callable[[], None] = lambda: None,
        progress: bool = False,
    ) -> None:
        self.wanted = None if wanted is None else frozenset(wanted)
        self.records, self.seen = 0, SeenKeys()
        self._second_pass, self._check_unchanged = second_pass, check_unchanged
        self._progress = progress
        profiles: dict[FeatureKey, KeyProfile] = defaultdict(KeyProfile)
        for table in self._tables(self._with_progress(first_pass, "Finding types", None)):
            self.records += table.size
            self.seen.add(table.size, table.context_keys, table.list_keys)
            for key, column in table.columns().items():
                profiles[key].add(column)
            if has_columns:
                check_width(len(profiles))
        self.profiles = dict(sorted(profiles.items()))

    def blocks(self) -> Iterator[Block]:
        """The second pass. New records might not fit the profiles, so a change is an error."""
        self._check_unchanged()
        done = 0
        for block in self._with_progress(self._second_pass, "Writing", self.records):
            done += len(block)
            if done > self.records:
                self._check_unchanged()
            yield block
        self._check_unchanged()

    def tables(self) -> Iterator[Table]:
        """The second pass, as stored columns."""
        return self._tables(self.blocks())

    def _tables(self, blocks: Iterable[Block]) -> Iterator[Table]:
        for block in blocks:
            for start in range(0, len(block), MAX_ROWS):
                part = block[start : start + MAX_ROWS]
                try:
                    yield from stored_tables(part.payloads, self.wanted)
                except DecodeError as error:
                    raise located(error, part) from None

    def _with_progress(
        self, blocks: Iterable[Block], label: str, total: int | None
    ) -> Iterator[Block]:
        with progress_bar(shown=self._progress, total=total, label=label) as bar:
            for block in blocks:
                yield block
                bar.update(len(block))


def profile_files(
    files: list[RecordFile],
    options: ReadOptions,
    selection: Selection,
    *,
    wanted: Collection[str] | None = None,
    edits: KeyEdits | None = None,
    has_columns: bool = True,
    progress: bool = False,
) -> ProfiledRecords:
    """Make the first pass over record files. It covers all shards, so that they get equal types."""
    if not isinstance(files, ViewFiles):
        files = repeatable(files)
    first_options = options.without_damage_reports()
    # A limit or a sample depends on the order.
    if not selection.is_cut:
        first_options = replace(first_options, shuffle=None, shard=None)
    first = RecordReader(files, first_options, selection=selection, edits=edits)
    second = RecordReader(files, options, selection=selection, edits=edits)
    return ProfiledRecords(
        first.blocks(),
        second.blocks(),
        wanted,
        has_columns=has_columns,
        check_unchanged=watch(files),
        progress=progress,
    )
