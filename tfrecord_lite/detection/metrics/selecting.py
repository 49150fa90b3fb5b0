"""Which records `evaluate` scores.

The others are kept too, so that joining can tell an image that was left out from an unknown one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.datasets.read_options import ReadOptions
from tfrecord_lite.datasets.reader import RecordReader, with_progress
from tfrecord_lite.datasets.where.conditions import Condition
from tfrecord_lite.datasets.where.matcher import Matcher
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.classes import with_ids_of_map
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.metrics.inputs import EvaluationError, RecordBoxes, Selected
from tfrecord_lite.detection.parse import parse_sample
from tfrecord_lite.detection.reading import SampleMaker, each_decoded
from tfrecord_lite.storage.files import RecordFile


class Side:
    """The records of the source or the truth, read once and tested against each condition."""

    def __init__(
        self,
        what: str,
        files: list[RecordFile],
        options: ReadOptions,
        conditions: Sequence[Condition],
        label_map: LabelMap | None,
        *,
        progress: bool,
    ) -> None:
        self.what, self.conditions = what, conditions
        self._reader = reader = RecordReader(files, options)
        self._matchers = [Matcher([condition], reader.search) for condition in conditions]
        self._masks: list[list[Array]] = [[] for _ in conditions]
        self.records: list[RecordBoxes] = []
        self.left_out: list[RecordBoxes] = []
        self.tested_keys: set[str] = set()
        maker = SampleMaker(files=files)
        for block in with_progress(reader.blocks(), shown=progress, label=what):
            for features, path, index in each_decoded([block]):
                sample = with_ids_of_map(maker.from_features(features, path, index), label_map)
                self.records.append(RecordBoxes.of(sample))
                self.tested_keys.update(each.key for each in conditions if each.key in features)
            for matcher, masks in zip(self._matchers, self._masks, strict=True):
                masks.append(matcher.mask(block))
        if not self.records:
            raise EvaluationError(f"the {what} holds no records")

    def add_left_out(self, files: list[RecordFile] | None) -> None:
        """Add the records that a view leaves out. Only their names matter, and not their faults."""
        if files is not None:
            blocks = RecordReader(files, self._reader.options).blocks()
            decoded = each_decoded(blocks)
            self.left_out = [RecordBoxes.of(parse_sample(each)[0]) for each, _, _ in decoded]

    def meeting(self, numbers: Sequence[int]) -> Selected:
        """Divide the records by the conditions with these numbers."""
        is_kept = np.ones(len(self.records), bool)
        for number in numbers:
            self._matchers[number].finish(is_whole_source=self._reader.is_whole_source)
            is_kept &= np.concatenate(self._masks[number])
        if not is_kept.any():
            raise EvaluationError(f"no record of the {self.what} meets the conditions")
        selected = Selected([], list(self.left_out))
        for record, keep in zip(self.records, is_kept, strict=True):
            (selected.records if keep else selected.left_out).append(record)
        return selected


def select(sides: Sequence[Side]) -> list[Selected]:
    """Apply each condition to one side: the source, or the truth if it is given.

    The truth is preferred, since it also has the images that the predictions do not mention.
    """
    source, truth = sides[0], sides[-1]
    tested = [
        truth
        if key in truth.tested_keys and not key.startswith(keys.PREDICTIONS.prefix)
        else source
        for key in (condition.key for condition in source.conditions)
    ]
    return [side.meeting([n for n, each in enumerate(tested) if each is side]) for side in sides]
