"""The records that `view` writes: the selected ones in their order, or the worst first."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

import numpy as np

from tfrecord_lite._arguments import check_int
from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.conditions import Where
from tfrecord_lite.datasets.reader import RecordReader, each_record
from tfrecord_lite.datasets.scan import OnCorrupt
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.errors import CorruptRecordError, TFRecordError, argument
from tfrecord_lite.storage.files import LocalFile
from tfrecord_lite.viz.facts import matching_of
from tfrecord_lite.viz.inputs import Inputs
from tfrecord_lite.viz.scene import Record
from tfrecord_lite.viz.store import OffsetReader, RecordStore

# Counting the records that are left out takes about a second at this size.
_MAX_BYTES_TO_COUNT = 2**30


class Picker:
    """Gives the records with their ids. `limit` has had the output's default applied.

    Attributes:
        total: The number of records that would be shown without `limit`, if it is known.
        has_more: After `records`, whether `limit` has left some out.
        damage: After `records`, the error at which reading stopped, if `stops_at_damage`.
    """

    def __init__(
        self,
        inputs: Inputs,
        on_corrupt: OnCorrupt,
        *,
        stops_at_damage: bool,
        where: Where,
        start: int,
        limit: int | None,
        sample_size: int | None,
        seed: int,
        progress: bool,
    ) -> None:
        self._inputs = inputs
        self._stops_at_damage = stops_at_damage
        self._start = check_int("start", start, minimum=0)
        self._limit = limit
        self._progress = progress
        self.has_more = False
        self.damage: CorruptRecordError | None = None
        if inputs.sort:
            selection = Selection(where, sample_size=sample_size, seed=seed)
        else:
            # One more record than the limit shows whether there are more.
            read = limit + 1 if limit and sample_size is None else limit
            selection = Selection(
                where, start=start, limit=read, sample_size=sample_size, seed=seed
            )
        self._selection, self._on_corrupt = selection, on_corrupt
        self._reader = inputs.reader(RecordReader, selection, on_corrupt)
        self.is_repeatable = self._reader.is_repeatable
        self.is_selected = bool(selection.conditions or start or sample_size)
        can_count = limit and not (selection.conditions or sample_size or inputs.sort)
        self.total = self._count_if_quick() if can_count else None

    def records(self) -> Iterator[tuple[int, Record]]:
        return self._worst_first() if self._inputs.sort else self._in_order()

    def _in_order(self) -> Iterator[tuple[int, Record]]:
        has_one_file = len(self._inputs.files) == 1
        records = enumerate(self._reader.records())
        try:
            for number, record in islice(records, self._limit):
                yield (record[2] if has_one_file else number), record
        except CorruptRecordError as error:
            self._stop_at(error)
            return
        try:
            self.has_more = bool(list(records))
        except TFRecordError:  # The fault is in a record that was not asked for.
            self.has_more = True

    def _worst_first(self) -> Iterator[tuple[int, Record]]:
        reader = self._inputs.reader(OffsetReader, self._selection, self._on_corrupt)
        with closing(RecordStore(reader)) as store:
            errors = self._errors(self._stored_records(reader, store))
            rows = np.argsort(-np.array(errors), kind="stable")[self._start :]
            self.total = len(rows)
            self.has_more = len(rows) > (self._limit or len(rows))
            for row in rows[: self._limit].tolist():
                content, *_ = record = store.record(row)
                if isinstance(content, CorruptRecordError):
                    raise content
                yield store.id_of(row), record

    def _errors(self, records: Iterator[Record]) -> array[int]:
        """Each record's number of false and missed boxes."""
        builder, min_score = self._inputs.counting_builder(), self._inputs.overview.min_score
        errors, sides = array("q"), set()
        with progress_bar(records, shown=self._progress) as counted:
            for record in counted:
                scene = builder.from_record(record)
                matching = matching_of(scene)
                errors.append(matching.counts(min_score).errors if matching else 0)
                sides |= {box.is_prediction for box in scene.boxes}
        if errors and len(sides) < 2:
            raise ValueError(
                f"{argument('sort', 'errors')} needs records with both true and predicted boxes, "
                f"but these have no {'true boxes' if True in sides else 'predictions'}."
            )
        return errors

    def _stored_records(self, reader: OffsetReader, store: RecordStore) -> Iterator[Record]:
        try:
            for block in reader.blocks():
                store.add(block)
                yield from each_record([block])
        except CorruptRecordError as error:
            self._stop_at(error)

    def _stop_at(self, error: CorruptRecordError) -> None:
        if not self._stops_at_damage:
            raise error
        self.damage = error

    def _count_if_quick(self) -> int | None:
        sizes = [
            each.size() if isinstance(each, LocalFile) else None for each in self._inputs.files
        ]
        if None in sizes or sum(filter(None, sizes)) > _MAX_BYTES_TO_COUNT:
            return None
        try:
            total = self._inputs.reader(RecordReader, Selection(), lambda error: None).count()
        except TFRecordError:
            return None
        return max(total - self._start, 0)
