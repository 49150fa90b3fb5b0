"""The records that become a table, read twice.

A key must have one type throughout a table. So a first pass finds the types, and a second converts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from tfrecord_lite.datasets.batching import located
from tfrecord_lite.datasets.key_edits import KeyEdits
from tfrecord_lite.datasets.missing_keys import SeenKeys
from tfrecord_lite.datasets.read_options import ReadOptions
from tfrecord_lite.datasets.reader import RecordReader, with_progress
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


def check_width(keys: int, path: str | None = None) -> None:
    if keys > MAX_COLUMNS:
        raise DecodeError(
            f"there are {keys:,} keys or more, and a table takes at most {MAX_COLUMNS:,}. "
            "Select some by name, or use JSON Lines.",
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
        files: list[RecordFile],
        options: ReadOptions,
        selection: Selection,
        *,
        wanted: Collection[str] | None = None,
        edits: KeyEdits | None = None,
        has_columns: bool = True,
        progress: bool = False,
    ) -> None:
        if not isinstance(files, ViewFiles):
            files = repeatable(files)
        first_options = options.without_damage_reports()
        # All shards get equal types, unless a limit or a sample makes the records depend on order.
        if not selection.is_cut:
            first_options = replace(first_options, shuffle=None, shard=None)
        first = RecordReader(files, first_options, selection=selection, edits=edits)
        self._second = RecordReader(files, options, selection=selection, edits=edits)
        self._check_unchanged, self._progress = watch(files), progress
        self.wanted = None if wanted is None else frozenset(wanted)
        self.records, self.seen = 0, SeenKeys()
        profiles: dict[FeatureKey, KeyProfile] = defaultdict(KeyProfile)
        blocks = with_progress(first.blocks(), shown=progress, label="Finding types")
        for table in self._tables(blocks):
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
        blocks, done = self._second.blocks(), 0
        for block in with_progress(
            blocks, shown=self._progress, label="Writing", total=self.records
        ):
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
