"""The data behind a served gallery: two passes in the background, and the answers to the page.

The first pass only finds the records, so that they can be shown. The second decodes and counts
them, for the filters. Both pause while a request is being answered.
"""

from __future__ import annotations

import json
import threading
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Positions
from tfrecord_lite._threads import start_thread
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite._wording import location
from tfrecord_lite.detection.checks.findings import Finding
from tfrecord_lite.detection.image_lookup import ImageFolder
from tfrecord_lite.errors import CorruptRecordError, TFRecordError
from tfrecord_lite.storage.spool import Spool
from tfrecord_lite.viz.gallery.cards import add_findings, render_card, title_of
from tfrecord_lite.viz.gallery.counts import Overview, note
from tfrecord_lite.viz.gallery.filters import ConditionPass, FactIndex, Query, facts_of
from tfrecord_lite.viz.options import (
    MAX_RECORDS_WITHOUT_IMAGE,
    ViewOptions,
    is_viewable,
    nothing_to_show,
    selection_note,
    without_pixels_note,
)
from tfrecord_lite.viz.record_store import FileChangedError, RecordStore, changed_note
from tfrecord_lite.viz.scene import Scene, match_all

_THUMBNAIL_SIDE = 512
_RECORDS_PER_READ = 256
# A request for the counts may have to wait for this many.
_RECORDS_PER_COUNT = 32
_CACHED_LISTS = 3
_MAX_DAMAGE_MESSAGES = 5
_CONDITION_SECONDS_PER_REQUEST = 0.3
# A pass takes one step at this interval even during requests, so that it always ends.
_MAX_PAUSE_SECONDS = 0.05


class ServedRecords:
    """Starts the passes. Its other methods may be called from any thread."""

    def __init__(self, options: ViewOptions) -> None:
        self._options, self._builder = options, options.builder
        self._counting_builder = options.counting_builder()
        self._overview = Overview(options)
        self._is_whole_source = options.selection.is_everything
        reading = replace(options.reading, on_corrupt=self._on_damage)
        self._store = RecordStore(options.files, reading, options.selection)
        self._index = FactIndex()
        # The findings of each counted row, as JSON.
        self._findings, self._finding_offsets = Spool(), array("q", [0])
        self._notices: list[Finding] = []
        self._damaged_ranges = 0
        self._failure: Exception | None = None
        self._failure_note = self._pixels_note = ""
        self._is_started = self._is_read = self._is_counted = self._is_closed = False
        self._requests = 0
        self._changed = threading.Condition()
        self._counts_lock, self._list_lock = threading.Lock(), threading.Lock()
        self._listed_rows = lru_cache(_CACHED_LISTS)(self._find_rows)
        self._condition = lru_cache(_CACHED_LISTS)(lambda texts: ConditionPass(texts, self._store))
        start_thread(self._read)
        self._counter = start_thread(self._count)
        if options.images is not None:
            start_thread(partial(self._count_missing_images, ImageFolder(options.images)))

    def check_start(self, seconds: float) -> None:
        """Raise if the first records show within this time that there is nothing to view."""
        with self._changed:
            has_enough = self._changed.wait_for(
                lambda: self._is_read or len(self._store) >= MAX_RECORDS_WITHOUT_IMAGE, seconds
            )
        self._is_started = True
        if self._failure and not len(self._store):
            raise self._failure
        if not has_enough:
            return
        scenes = []
        for row in range(min(len(self._store), MAX_RECORDS_WITHOUT_IMAGE)):
            record = self._store.record(row)
            scenes.append(self._counting_builder.from_record(record))
            if is_viewable(scenes[-1]):
                return
            if isinstance(record[0], CorruptRecordError) and len(self._store) == 1:
                raise record[0]
        raise nothing_to_show(scenes, not self._is_whole_source)

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Pause the passes, which would slow a request down by holding the interpreter's lock."""
        with self._changed:
            self._requests += 1
        try:
            yield
        finally:
            with self._changed:
                self._requests -= 1
                self._changed.notify_all()

    def overview(self, step: int) -> dict[str, Any]:
        is_read, is_counted = self._is_read, self._is_counted
        notices = list(self._notices)
        if (more := self._damaged_ranges - _MAX_DAMAGE_MESSAGES) > 0:
            notices.append(note(f"Further damaged ranges: {more:,}. `verify` lists all.", "error"))
        is_whole_source = is_counted and self._is_whole_source and not self._failure
        with self._counts_lock:
            data = self._overview.data(notices, is_whole_source=is_whole_source)
            data["counts"] = self._overview.counts(step)
        data["lastCountedId"] = self._store.id_of(data["counted"] - 1) if data["counted"] else -1
        data["status"] = self.status()
        return data | {"records": len(self._store), "isRead": is_read, "isComplete": is_counted}

    def status(self) -> list[str]:
        """The sentences for the status line, which can change after the counts are complete."""
        selection, changed = self._options.selection, self._store.changed_files()
        notes = [
            changed_note(changed) if changed else "",
            self._failure_note,
            selection_note(selection, selection.start, selection.limit),
            self._pixels_note,
        ]
        return list(filter(None, notes))

    def listing(
        self, query_text: str, *, size: int | None, start: int, limit: int, find: int | None
    ) -> dict[str, Any]:
        """Part of the list for a query, which is JSON, among the first `size` rows or all so far.

        `find` is the id of a record whose position in the list is wanted.
        """
        query = Query(**json.loads(query_text))
        is_final = self._is_counted if query.needs_facts else self._is_read
        is_testing, warnings = False, []
        with self._list_lock:
            if size is None:
                size = self._counted if query.needs_facts else len(self._store)
                if query.where:
                    try:
                        condition = self._condition(tuple(query.where))
                        condition.advance(_CONDITION_SECONDS_PER_REQUEST)
                        tested = len(condition.matches)
                        is_tested = self._is_read and tested == len(self._store)
                        warnings = condition.warnings(is_tested, self._is_whole_source)
                    except (ValueError, FileChangedError) as error:
                        return {"count": 0, "isPartial": False, "ids": [], "problem": str(error)}
                    size, is_testing = min(size, tested), tested < size
            rows = self._listed_rows(query_text, size)
        listing = {
            "count": len(rows),
            "rows": size,
            "isPartial": is_testing or not is_final,
            "isTestingCondition": is_testing,
            "warnings": warnings,
            "ids": list(map(self._store.id_of, rows[start : start + limit].tolist())),
        }
        if find is not None:
            row = self._store.row_of(find)
            positions = [] if row is None else np.flatnonzero(rows == row).tolist()
            listing["position"] = next(iter(positions), -1)
        return listing

    def record(self, id: int, *, is_full_size: bool) -> dict[str, Any] | None:
        if (row := self._store.row_of(id)) is None:
            return None
        builder = replace(self._builder, max_side=None if is_full_size else _THUMBNAIL_SIDE)
        try:
            scene = builder.from_record(self._store.record(row))
            checked = self._stored_findings(row) if row < self._counted else None
        except FileChangedError as error:
            scene, checked = builder.unreadable(str(error), "", id, "file-changed"), []
        if scene.image is None and not (scene.problems or self._pixels_note):
            has_folder = self._options.images is not None
            self._pixels_note = without_pixels_note(None, has_folder=has_folder)
        findings = self._overview.findings(scene, checked)
        card = render_card(scene, scene.boxes)
        add_findings(card, findings)
        facts = facts_of(scene, findings, self._overview.thresholds)
        return card | {"id": id, "facts": facts, "isUnchecked": checked is None}

    def close(self) -> None:
        """The first pass is not waited for, as a stream may keep it waiting for ever."""
        with self._changed:
            self._is_closed = True
            self._store.stop_scan()
            self._changed.notify_all()
        self._counter.join()
        for temporary in (self._store, self._index, self._findings):
            temporary.close()

    @property
    def _counted(self) -> int:
        return len(self._finding_offsets) - 1

    def _read(self) -> None:
        with self._reporting_failure("Reading"):
            for _ in self._store.scan():
                with self._changed:
                    self._changed.notify_all()
                self._pause()
        with self._changed:
            self._is_read = True
            self._changed.notify_all()

    def _on_damage(self, error: CorruptRecordError) -> None:
        # Nothing can tell whether a damaged record would have been selected.
        if self._is_whole_source and error.length:
            self._store.add_damage(error)
        self._damaged_ranges += 1
        if self._damaged_ranges <= _MAX_DAMAGE_MESSAGES:
            place = location(error.path, error.index, error.offset)
            self._notices.append(note(f"{place}: {error.reason}.", "error"))

    def _count(self) -> None:
        with self._reporting_failure("Counting"):
            while self._wait_for_records():
                records = self._store.records(self._counted, _RECORDS_PER_READ)
                scenes = self._counting_builder.from_records(records)
                while group := _next_group(self._pausing(scenes)):
                    self._add_counts(list(self._pausing(match_all(group))))
        self._is_counted = True

    def _add_counts(self, scenes: list[Scene]) -> None:
        with self._counts_lock:
            for scene, findings in zip(scenes, self._overview.add_all(scenes), strict=True):
                facts = facts_of(scene, findings, self._overview.thresholds)
                self._index.add(title_of(scene), facts, self._overview.classes)
                self._store_findings(findings)

    def _pausing(self, scenes: Iterator[Scene]) -> Iterator[Scene]:
        for scene in scenes:
            self._pause()
            yield scene

    def _count_missing_images(self, folder: ImageFolder) -> None:
        """It comes last, as until then the tiles show whether some are missing."""
        self._counter.join()
        row = missing = 0
        with self._reporting_failure("Looking for images"):
            while row < len(self._store) and not (self._is_closed or self._failure):
                for record in self._store.records(row, _RECORDS_PER_READ):
                    self._pause()
                    row += 1
                    scene = self._counting_builder.from_record(record)
                    if (sample := scene.sample) and not (sample.encoded or scene.problems):
                        missing += folder.find(sample.filename, sample.source_id) is None
            if missing and not self._failure:
                self._pixels_note = without_pixels_note(missing, has_folder=True)

    def _wait_for_records(self) -> bool:
        """Whether there are more records to count."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._is_closed or self._is_read or self._counted < len(self._store)
            )
        return not self._is_closed and self._counted < len(self._store)

    def _pause(self) -> None:
        if self._requests:
            with self._changed:
                self._changed.wait_for(lambda: not self._requests, _MAX_PAUSE_SECONDS)

    @contextmanager
    def _reporting_failure(self, activity: str) -> Iterator[None]:
        """The page shows why a pass has stopped, and goes on with the records so far."""
        try:
            yield
        except Exception as error:
            if self._is_closed:
                return
            self._failure = error
            self._failure_note = message = f"{activity} stopped, so records are left out: {error}"
            if not isinstance(error, TFRecordError | OSError | ValueError):
                raise
            if self._is_started or len(self._store):
                warn_caller(message)

    def _store_findings(self, findings: list[Finding]) -> None:
        if findings:
            fields = [(each.code, each.severity, each.problem, each.box) for each in findings]
            self._findings.append(json.dumps(fields).encode())
        self._finding_offsets.append(self._findings.size)

    def _stored_findings(self, row: int) -> list[Finding]:
        text = self._findings.read(*self._finding_offsets[row : row + 2])
        return [
            Finding(code, severity, problem, box=box)
            for code, severity, problem, box in json.loads(text or "[]")
        ]

    def _find_rows(self, query_text: str, size: int) -> Positions:
        query = Query(**json.loads(query_text))
        ids = self._store.ids(min(size, len(self._store)))
        with self._counts_lock:
            rows = self._index.rows(query, ids, self._overview.aliases())
        if query.where:
            condition = self._condition(tuple(query.where))
            while len(condition.matches) < len(ids):
                condition.advance(_CONDITION_SECONDS_PER_REQUEST)
            rows = rows[np.frombuffer(bytes(condition.matches), bool)[rows]]
        return rows


def _next_group(scenes: Iterator[Scene]) -> list[Scene]:
    """The scenes to count together. A decoded mask ends the group, as it may be large."""
    group = []
    for scene in scenes:
        group.append(scene)
        if len(group) == _RECORDS_PER_COUNT or scene.class_mask:
            break
    return group
