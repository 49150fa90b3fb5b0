"""The records that `view` writes, in order or the worst first, and the counts of them."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from tfrecord_lite._arguments import check_int
from tfrecord_lite._progress import progress_bar
from tfrecord_lite._threads import prefetch_map
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.datasets.reader import RecordReader, each_record
from tfrecord_lite.errors import CorruptRecordError, TFRecordError, argument
from tfrecord_lite.storage.files import LocalFile
from tfrecord_lite.viz.options import (
    MAX_RECORDS_WITHOUT_IMAGE,
    ViewOptions,
    first_problem,
    is_viewable,
    nothing_to_show,
    selection_note,
    without_pixels_note,
)
from tfrecord_lite.viz.record_store import RecordStore, is_one_file
from tfrecord_lite.viz.scene import RawRecord, Scene

OutputKind: TypeAlias = Literal["gallery", "contact sheet", "folder"]
_Rendered = TypeVar("_Rendered")
# A record's id in a gallery, its scene, and what was rendered from it.
_Item: TypeAlias = tuple[int, Scene, _Rendered]

_MAX_WARNINGS = 5
_THREADS = 4
# Counting the records that are left out takes about a second at this size.
_MAX_BYTES_TO_COUNT = 2**30


@dataclass(frozen=True, kw_only=True)
class ViewResult:
    """What `view` wrote.

    Attributes:
        kind: "gallery", "contact sheet" or "folder".
        records: The number of records shown.
        total: The number that would be shown without `limit`, or None if they were not counted.
        has_more: Whether `limit` left records out.
        with_problems: Records that could not be shown in full, such as for a damaged image.
        without_pixels: Records drawn on a blank canvas, because they have no image.
        damage: With `on_corrupt="stop"`, the error at which reading stopped. Otherwise None.
    """

    kind: OutputKind
    records: int
    total: int | None
    has_more: bool
    with_problems: int
    without_pixels: int
    damage: CorruptRecordError | None


def left_out_note(result: ViewResult) -> str:
    """A sentence on the records that `limit` left out, or "" if there are none."""
    if not result.has_more:
        return ""
    if result.total:
        left_out = f"{result.total - result.records:,} of {result.total:,}"
    else:
        left_out = f"all after the first {result.records:,}"
    advice = f"{argument('limit')} sets how many are shown"
    if result.kind == "gallery":
        advice += ", and `tfrecord-lite view --serve` shows all"
    return f"Records left out: {left_out}. {advice}."


class ShownRecords:
    """Reads, renders and counts the records. `limit` has had the output's default applied.

    With `sort`, the options' selection is scored, and `start` and `limit` count in the new order.
    Otherwise it holds `start`, and ends one record after `limit` to show whether there are more.

    Attributes:
        expected: How many records there will be, if that is known.
    """

    def __init__(
        self,
        options: ViewOptions,
        kind: OutputKind,
        start: int,
        limit: int | None,
        *,
        stops_at_damage: bool,
        progress: bool,
    ) -> None:
        self.options, self._kind = options, kind
        self._start, self._limit = check_int("start", start, minimum=0), limit
        self._stops_at_damage, self._progress = stops_at_damage, progress
        self._shown = self._with_problems = self._without_pixels = 0
        self._has_more = False
        self._damage: CorruptRecordError | None = None
        sample_size = options.selection.sample_size
        is_filtered = bool(options.selection.conditions or sample_size)
        self._is_selected = is_filtered or start > 0
        can_count = limit and not (is_filtered or options.sort)
        self._total = self._count_if_quick() if can_count else None
        self.expected = min(self._total, limit) if self._total and limit else sample_size

    def render(
        self, render: Callable[[Scene], _Rendered], max_side: Callable[[int], int | None]
    ) -> Iterator[_Item[_Rendered]]:
        """The records in order. `render` runs on other threads.

        `max_side` takes how many records come before one, and returns the longest side at which
        its image is needed, or None for its full size.
        """
        options = self.options

        def work(item: tuple[int, tuple[int, RawRecord]]) -> _Item[_Rendered]:
            number, (id, record) = item
            scene = replace(options.builder, max_side=max_side(number)).from_record(record)
            return id, scene, render(scene)

        records = self._worst_first if options.sort else self._in_order
        threads = _THREADS if all(file.is_repeatable for file in options.files) else 0
        rendered = prefetch_map(lambda: enumerate(records()), work, threads=threads)
        label_key, has_label_key = options.builder.label_key, False
        viewable = self._require_images(rendered)
        with progress_bar(viewable, shown=self._progress, total=self.expected) as items:
            for id, scene, result in items:
                yield id, scene, result
                self._count(scene)
                has_label_key |= label_key in (scene.features or ())
        if label_key is not None and not has_label_key:
            warn_caller(f"no record that is shown has the label key {label_key!r}")

    def result(self) -> ViewResult:
        return ViewResult(
            kind=self._kind,
            records=self._shown,
            total=self._total if self._has_more or self._damage else self._shown,
            has_more=self._has_more,
            with_problems=self._with_problems,
            without_pixels=self._without_pixels,
            damage=self._damage,
        )

    def remark(self) -> str:
        """Which records were left out, or ""."""
        if self._damage:
            return f"Reading stopped at damage: {self._damage}"
        return left_out_note(self.result())

    def status(self) -> list[str]:
        """The sentences for a gallery's status line."""
        notes = [selection_note(self.options.selection, self._start), self.remark()]
        if self._without_pixels:
            has_folder = self.options.images is not None
            notes.append(without_pixels_note(self._without_pixels, has_folder=has_folder))
        return list(filter(None, notes))

    @property
    def is_whole_source(self) -> bool:
        """Whether all records were shown, in their order."""
        return not (self._has_more or self._damage or self._is_selected or self.options.sort)

    def _require_images(self, items: Iterator[_Item[_Rendered]]) -> Iterator[_Item[_Rendered]]:
        """The items, or an error if none of the first ones has an image or boxes."""
        first = []
        for item in islice(items, MAX_RECORDS_WITHOUT_IMAGE):
            first.append(item)
            if is_viewable(item[1]):
                return chain(iter(first), items)  # `iter` lets go of the list at its end.
        raise self._damage or nothing_to_show([scene for _, scene, _ in first], self._is_selected)

    def _count(self, scene: Scene) -> None:
        self._shown += 1
        if scene.problems:
            self._with_problems += 1
            if self._with_problems <= _MAX_WARNINGS:
                warn_caller(first_problem(scene))
        elif scene.image is None:
            self._without_pixels += 1

    def _in_order(self) -> Iterator[tuple[int, RawRecord]]:
        options = self.options
        reader = RecordReader(options.files, options.reading, selection=options.selection)
        has_one_file = is_one_file(options.files)
        records = enumerate(reader.records())
        try:
            for number, record in islice(records, self._limit):
                yield (record[2] if has_one_file else number), record
        except CorruptRecordError as error:
            self._stop_at(error)
            return
        try:
            self._has_more = bool(list(records))
        except TFRecordError:  # The fault is in a record that was not asked for.
            self._has_more = True

    def _worst_first(self) -> Iterator[tuple[int, RawRecord]]:
        options = self.options
        with closing(RecordStore(options.files, options.reading, options.selection)) as store:
            errors = self._errors(self._scanned(store))
            rows = np.argsort(-np.array(errors), kind="stable")[self._start :]
            self._total = len(rows)
            self._has_more = len(rows) > (self._limit or len(rows))
            for row in rows[: self._limit].tolist():
                yield store.id_of(row), store.record(row)

    def _errors(self, records: Iterator[RawRecord]) -> array[int]:
        """Each record's number of false and missed boxes."""
        builder, min_score = self.options.counting_builder(), self.options.min_score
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
        self._damage = error

    def _count_if_quick(self) -> int | None:
        files = self.options.files
        sizes = [file.size() if isinstance(file, LocalFile) else None for file in files]
        if None in sizes or sum(filter(None, sizes)) > _MAX_BYTES_TO_COUNT:
            return None
        ignoring_damage = replace(self.options.reading, on_corrupt=lambda error: None)
        with suppress(TFRecordError):
            return max(RecordReader(files, ignoring_damage).count() - self._start, 0)
        return None
