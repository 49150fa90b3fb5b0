"""Running every rule over records that are fed one at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tfrecord_lite.detection import keys, parse
from tfrecord_lite.detection.checks.geometry import Size, SwappedAxes, check_boxes
from tfrecord_lite.detection.checks.images import Duplicates, check_picture
from tfrecord_lite.detection.checks.labels import Labels, check_label_map
from tfrecord_lite.detection.checks.mixing import ClassRuns, Shuffling
from tfrecord_lite.detection.checks.outlines import Keypoints, check_masks
from tfrecord_lite.detection.findings import Finding, Place
from tfrecord_lite.detection.label_maps import LabelMapLike, as_label_map
from tfrecord_lite.detection.parse import parse_sample, text_of, values_under
from tfrecord_lite.detection.samples import Sample, image_size
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.decoder import decode
from tfrecord_lite.features.values import BYTES, INT

_CLASS_KEYS = [keys.TRUTH.prefix + name for name in (keys.TRUTH.label, keys.TRUTH.text)]


class Inspection(NamedTuple):
    """What one record shows by itself."""

    place: Place
    findings: list[Finding]
    sample: Sample | None = None
    size: Size | None = None
    is_tfds: bool = False


class Checker:
    """Checks one split: `add` each record, then `finish`. Bad data never raises.

    `add` is `inspect`, which may run on any thread, and then `compare`, in the records' order.
    """

    def __init__(
        self,
        label_map: LabelMapLike = None,
        *,
        needs_pixels: bool = True,
        decode: bool = False,
        num_classes: int | None = None,
        split: str = "",
        duplicates: Duplicates | None = None,
    ) -> None:
        self._label_map = as_label_map(label_map)
        self._needs_pixels, self._decode, self._split = needs_pixels, decode, split
        self._duplicates = duplicates or Duplicates()
        self._labels = Labels(self._label_map, num_classes)
        self._axes, self._runs, self._keypoints = SwappedAxes(), ClassRuns(), Keypoints()
        self._has_training_data = self._has_classes = False

    def add(self, path: str, index: int, record: bytes | Mapping[str, Any]) -> list[Finding]:
        """The findings in one payload, or in a dict such as `read` gives without a schema."""
        return self.compare(self.inspect(path, index, record))

    def inspect(self, path: str, index: int, record: bytes | Mapping[str, Any]) -> Inspection:
        place = Place(path, index)
        try:
            features = record if isinstance(record, Mapping) else decode(record)
        except DecodeError as error:
            return Inspection(place, [place.finding("unreadable-record", str(error))])
        sample, faults = parse_sample(features)
        place = Place(path, index, (sample.filename or sample.source_id)[-200:] or None)
        findings = [place.finding(each.code, f"{each.key}: {each.problem}") for each in faults]
        faulty_keys = {fault.key for fault in faults}
        is_tfds = parse.FLAT_CORNERS in parse.aliases_in(features).values()

        size = image_size(sample.encoded) if sample.encoded else None
        if size is None and sample.width and sample.height:
            size = sample.width, sample.height
        if sample.encoded:
            findings += check_picture(place, sample, features, decode=self._decode)
        has_pixels = sample.encoded and (is_tfds or keys.ENCODED in features)
        is_excused = sample.predictions is not None or keys.ENCODED in faulty_keys
        if self._needs_pixels and not has_pixels and not is_excused:
            problem = f"{keys.ENCODED} is {'empty' if keys.ENCODED in features else 'absent'}"
            problem += ", and the picture is under the key 'image'" * bool(sample.encoded)
            findings.append(place.finding("image-missing", problem))

        truth = sample.truth
        has_no_classes = truth.labels is None and truth.names is None
        if has_no_classes and not is_tfds and faulty_keys.isdisjoint(_CLASS_KEYS):
            problem = f"the boxes have no classes: {' and '.join(_CLASS_KEYS)} hold nothing"
            findings.append(place.finding("list-lengths", problem))
        findings += check_boxes(place, truth, size)
        findings += check_masks(place, truth, size, decode=self._decode)
        return Inspection(place, findings, sample, size, is_tfds)

    def compare(self, inspection: Inspection) -> list[Finding]:
        place, findings, sample, size, is_tfds = inspection
        if sample is None:
            return findings
        self._labels.counts_from_zero = is_tfds
        self._has_classes |= len(sample.truth) > 0 or keys.IMAGE_LABEL in sample.features
        self._has_training_data |= sample.predictions is None or self._has_classes
        findings += self._labels.add(place, sample.truth)
        self._labels.add_image_classes(
            values_under(sample.features, keys.IMAGE_LABEL, INT),
            [*map(text_of, values_under(sample.features, keys.IMAGE_TEXT, BYTES))],
        )
        findings += self._keypoints.add(place, sample.truth)
        if sample.predictions is not None:
            findings += self._labels.add_predictions(place, sample.predictions)
        if sample.encoded:
            findings += self._duplicates.add(place, sample.encoded, self._split)
        self._axes.add(place, sample.truth, size)
        self._runs.add(place, sample.truth)
        return findings

    def finish(self, *, complete: bool = True) -> list[Finding]:
        """The findings about all the records together. Some need the `complete` data."""
        return [*self.patterns(), *self.label_map_faults(), *(self.balance() if complete else ())]

    def patterns(self) -> list[Finding]:
        return [*self._labels.off_by_one(), *self._axes.findings()]

    def label_map_faults(self) -> Iterator[Finding]:
        if self._label_map is not None:
            from_zero = self._labels.counts_from_zero
            yield from check_label_map(self._label_map, counts_from_zero=from_zero)

    def balance(
        self, shuffling: Shuffling | None = None, *, is_weighted: bool = False
    ) -> Iterator[Finding]:
        """What matters only to training: which classes it sees, and in what order."""
        if self._has_training_data:
            if not self._has_classes:
                yield Place().finding("class-unused", "no record has a box")
            yield from self._labels.unused()
            if not is_weighted:
                yield from self._runs.findings(shuffling)
