"""The records that `view` writes: the selected ones in their order, or the worst first."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np

from tfrecord_lite._arguments import check_int
from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.reader import RecordReader, each_record
from tfrecord_lite.errors import CorruptRecordError, TFRecordError, argument
from tfrecord_lite.storage.files import LocalFile
from tfrecord_lite.viz.inputs import ViewOptions
from tfrecord_lite.viz.scene import RawRecord
from tfrecord_lite.viz.store import RecordStore

# Counting the records that are left out takes about a second at this size.
_MAX_BYTES_TO_COUNT = 2**30


class Picker:
    """Gives the records with their ids. `limit` has had the output's default applied.

    With `sort`, the options' selection is scored, and `start` and `limit` count in the new order.
    Otherwise it holds `start`, and ends one record after `limit` to show whether there are more.

    Attributes:
        total: The number of records that would be shown without `limit`, if it is known.
        has_more: After `records`, whether `limit` has left some out.
        damage: After `records`, the error at which reading stopped, if `stops_at_damage`.
    """

    def __init__(
        self,
        options: ViewOptions,
        *,
        start: int,
        limit: int | None,
        stops_at_damage: bool,
        progress: bool,
    ) -> None:
        self._options = options
        self._stops_at_damage = stops_at_damage
        self._start = check_int("start", start, minimum=0)
        self._limit = limit
        self._progress = progress
        self.has_more = False
        self.damage: CorruptRecordError | None = None
        is_filtered = bool(options.selection.conditions or options.selection.sample_size)
        self.is_selected = is_filtered or start > 0
        can_count = limit and not (is_filtered or options.sort)
        self.total = self._count_if_quick() if can_count else None

    def records(self) -> Iterator[tuple[int, RawRecord]]:
        return self._worst_first() if self._options.sort else self._in_order()

    def _in_order(self) -> Iterator[tuple[int, RawRecord]]:
        options = self._options
        reader = RecordReader(options.files, options.reading, selection=options.selection)
        has_one_file = len(options.files) == 1
        records = enumerate(reader.records())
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

    def _worst_first(self) -> Iterator[tuple[int, RawRecord]]:
        options = self._options
        with closing(RecordStore(options.files, options.reading, options.selection)) as store:
            errors = self._errors(self._scanned(store))
            rows = np.argsort(-np.array(errors), kind="stable")[self._start :]
            self.total = len(rows)
            self.has_more = len(rows) > (self._limit or len(rows))
            for row in rows[: self._limit].tolist():
                content, *_ = record = store.record(row)
                if isinstance(content, CorruptRecordError):
                    raise content
                yield store.id_of(row), record

    def _errors(self, records: Iterator[RawRecord]) -> array[int]:
        """Each record's number of false and missed boxes."""
        builder, min_score = self._options.counting_builder(), self._options.min_score
        errors, sides = array("q"), set()
        with progress_bar(records, shown=self._progress) as counted:
            for record in counted:
                scene = builder.from_record(record)
                errors.append(scene.matching.counts(min_score).errors if scene.matching else 0)
                sides |= {box.is_prediction for box in scene.boxes}
        if errors and len(sides) < 2:
            raise ValueError(
                f"{argument('sort', 'errors')} needs records with both true and predicted boxes, "
                f"but these have no {'true boxes' if True in sides else 'predictions'}."
            )
        return errors

    def _scanned(self, store: RecordStore) -> Iterator[RawRecord]:
        try:
            yield from each_record(store.scan())
        except CorruptRecordError as error:
            self._stop_at(error)

    def _stop_at(self, error: CorruptRecordError) -> None:
        if not self._stops_at_damage:
            raise error
        self.damage = error

    def _count_if_quick(self) -> int | None:
        files = self._options.files
        sizes = [file.size() if isinstance(file, LocalFile) else None for file in files]
        if None in sizes or sum(filter(None, sizes)) > _MAX_BYTES_TO_COUNT:
            return None
        ignoring_damage = replace(self._options.reading, on_corrupt=lambda error: None)
        try:
            total = RecordReader(files, ignoring_damage).count()
        except TFRecordError:
            return None
        return max(total - self._start, 0)
