"""Running every check on records that arrive one at a time."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from tfrecord_lite.detection import keys, parse
from tfrecord_lite.detection.checks.class_order import ClassRuns
from tfrecord_lite.detection.checks.findings import Finding, Subject
from tfrecord_lite.detection.checks.geometry import SwappedAxes, check_boxes, check_predictions
from tfrecord_lite.detection.checks.images import Duplicates, check_image
from tfrecord_lite.detection.checks.labels import Labels, check_label_map
from tfrecord_lite.detection.checks.masks_and_keypoints import Keypoints, check_masks
from tfrecord_lite.detection.classes import ClassKey, ClassNames, class_keys, with_ids_of_map
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.parse import Fault, image_classes, parse_sample
from tfrecord_lite.detection.pipeline import PipelineInput
from tfrecord_lite.detection.samples import Sample, size_of
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.images.placement import Size

Parsed: TypeAlias = tuple[Sample, list[Fault]]

_CLASS_KEYS = [keys.TRUTH.prefix + name for name in (keys.TRUTH.label, keys.TRUTH.text)]


class Inspection(NamedTuple):
    """The result of checking one record by itself."""

    subject: Subject
    findings: list[Finding]
    sample: Sample | None = None
    size: Size | None = None
    is_tfds: bool = False


class Checker:
    """Checks one dataset: `add` each record, then `finish`. Bad data never raises.

    `add` is `inspect`, which may run on any thread, and then `compare`, in the records' order.
    """

    def __init__(
        self,
        label_map: LabelMap | None = None,
        *,
        needs_pixels: bool = True,
        decode: bool = False,
        num_classes: int | None = None,
        duplicates: Duplicates | None = None,
    ) -> None:
        self.label_map = label_map
        self._needs_pixels, self._decode = needs_pixels, decode
        self._duplicates = duplicates or Duplicates()
        self._labels = Labels(self.label_map, num_classes)
        self._name = lru_cache(maxsize=4096)(ClassNames(label_map).name)
        self.axes, self._runs, self._keypoints = SwappedAxes(), ClassRuns(), Keypoints()
        self._has_training_data = self._has_classes = False

    def add(
        self, path: str, index: int, features: Mapping[str, Any], parsed: Parsed | None = None
    ) -> list[Finding]:
        """The findings in one record, which is a dict such as `read` gives without a schema.

        `parsed` is `parse_sample(features)`, if the caller has it. Its sample must be as stored,
        without classes from a label map or an image from a folder. It is not changed or kept.
        """
        return self.compare(self.inspect(path, index, features, parsed))

    def inspect(
        self, path: str, index: int, features: Mapping[str, Any], parsed: Parsed | None = None
    ) -> Inspection:
        """Run the checks that need no other record."""
        sample, faults = parsed or parse_sample(features)
        sample = with_ids_of_map(sample, self.label_map)
        subject = Subject(path, index, (sample.filename or sample.source_id)[-200:] or None)
        findings = [subject.finding(each.code, f"{each.key}: {each.problem}") for each in faults]
        faulty_keys = {fault.key for fault in faults}
        is_tfds = parse.FLAT_CORNERS in parse.aliases_in(features).values()

        encoded = sample.encoded
        header = image_header(encoded) if encoded and not sample._is_raw else None
        size = (header.size if header else None) or size_of(sample)
        if encoded:
            findings += check_image(subject, sample, header, features, decode=self._decode)
        has_pixels = encoded and (is_tfds or keys.ENCODED in features)
        is_exempt = sample.predictions is not None or keys.ENCODED in faulty_keys
        if self._needs_pixels and not has_pixels and not is_exempt:
            problem = f"{keys.ENCODED} is {'empty' if keys.ENCODED in features else 'absent'}"
            if encoded:
                problem += ", and the image is under the key 'image'"
            findings.append(subject.finding("image-missing", problem))

        truth = sample.truth
        has_no_classes = truth.labels is None and truth.names is None
        if has_no_classes and not is_tfds and faulty_keys.isdisjoint(_CLASS_KEYS):
            problem = f"the boxes have no classes: {' and '.join(_CLASS_KEYS)} hold nothing"
            findings.append(subject.finding("list-lengths", problem))
        findings += check_boxes(subject, truth, size)
        if truth._stored_masks is not None or keys.CLASS_MASK in features:
            findings += check_masks(subject, truth, features, size, decode=self._decode)
        if sample.predictions is not None:
            findings += check_predictions(subject, sample.predictions, size)
        return Inspection(subject, findings, sample, size, is_tfds)

    def compare(self, inspection: Inspection, split: str = "") -> list[Finding]:
        """The inspection's findings, and those from comparing its record with earlier ones."""
        subject, findings, sample, size, is_tfds = inspection
        if sample is None:
            return findings
        self._labels.counts_from_zero = is_tfds
        self._has_classes |= len(sample.truth) > 0 or keys.IMAGE_LABEL in sample.features
        self._has_training_data |= sample.predictions is None or self._has_classes
        findings += self._labels.add(subject, sample.truth)
        if sample.features:
            self._labels.add_image_classes(*image_classes(sample.features))
        findings += self._keypoints.add(subject, sample.truth, size)
        if sample.predictions is not None:
            findings += self._labels.add_predictions(subject, sample.predictions)
        findings += self._duplicates.add(subject, sample, split)
        self.axes.add(subject, sample.truth, size)
        self._runs.add(subject, sample.truth)
        return findings

    def classes(self, sample: Sample) -> list[ClassKey]:
        """The classes of the true boxes and of the image, spelt as in the label map if any."""
        labels, names = image_classes(sample.features)
        stored: list[ClassKey] = [*class_keys(sample.truth), *(names or labels)]
        return stored if self.label_map is None else [*map(self._name, stored)]

    def finish(
        self, reader: PipelineInput | None = None, *, complete: bool = True
    ) -> list[Finding]:
        """The findings about all the records together, and those in the label map.

        Which classes training sees, and in what order, is checked only if the records are the
        `complete` training data. `reader` says how they are shuffled.
        """
        findings = [*self._labels.off_by_one(), *self.axes.findings()]
        if self.label_map is not None:
            from_zero = self._labels.counts_from_zero
            findings += check_label_map(self.label_map, counts_from_zero=from_zero)
        if complete and self._has_training_data:
            if not self._has_classes:
                findings.append(Subject().finding("class-unused", "no record has a box"))
            findings += self._labels.unused()
            if reader is None or len(reader.weights or ()) <= 1:
                findings += self._runs.findings(reader)
        return findings
