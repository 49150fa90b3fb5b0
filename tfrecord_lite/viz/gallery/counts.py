"""The counts of a gallery's records, for its sidebar and its summary.

They come from the code of `check`, `stats` and `evaluate`, and take bounded memory.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from tfrecord_lite.datasets.views import ViewFiles
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.checks.findings import SEVERITIES, Finding
from tfrecord_lite.detection.checks.images import Duplicates
from tfrecord_lite.detection.checks.records import Checker
from tfrecord_lite.detection.classes import ClassKey, ClassNames, StoredClass, with_ids_of_map
from tfrecord_lite.detection.metrics.matching import MatchTotals
from tfrecord_lite.detection.metrics.refusals import EvaluationChecks, no_truth_error
from tfrecord_lite.detection.metrics.scores import Confusion, most_confused
from tfrecord_lite.detection.metrics.stats import ClassStats, Stats, StatsCounter
from tfrecord_lite.detection.reading import fatal_error
from tfrecord_lite.detection.suggested_fixes import FixCommands, merge_options
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.viz.class_labels import Colour, css_colour, display_name
from tfrecord_lite.viz.options import ViewOptions, first_problem
from tfrecord_lite.viz.scene import Scene

_MAX_CLASSES = 5000
_MAX_REMEMBERED_IMAGES = 200_000
_MASK_KEYS = (keys.CLASS_MASK, keys.TRUTH.prefix + keys.MASK, keys.PREDICTIONS.prefix + keys.MASK)
_HISTOGRAMS = (
    "box_sizes",
    "relative_box_sizes",
    "box_aspect_ratios",
    "boxes_per_image",
    "image_sizes",
)


class Thresholds:
    """The scores that the slider can stop at. A step is a position in them."""

    def __init__(self, min_score: float) -> None:
        # Some models score up to 10 or 100.
        scores = {step / 100 for step in range(100)} | {step / 10 for step in range(10, 100)}
        self.scores = sorted({*scores, *range(10, 101), min_score})
        # Scores are float32, in which 0.7 is a little less than Python's 0.7.
        with np.errstate(over="ignore"):
            self._float32: list[float] = np.array(self.scores, np.float32).tolist()

    def __len__(self) -> int:
        return len(self.scores)

    def passed_by(self, score: float | None) -> int:
        """How many steps show a prediction with this score."""
        return bisect_right(self._float32, math.inf if score is None else score)


class Overview:
    """Takes a few scenes at a time. It is not thread-safe, except for `findings`.

    Attributes:
        records: The number of scenes so far.
        classes: The classes that are listed, by name, each with its key for `stats` and its colour.
    """

    def __init__(self, options: ViewOptions) -> None:
        label_map = options.builder.maker.label_map
        self.thresholds = Thresholds(options.min_score)
        self.records = 0
        self.classes: dict[str, tuple[ClassKey, Colour]] = {}
        self._new_checker = partial(Checker, label_map, needs_pixels=options.needs_pixels)
        self._duplicates = Duplicates(limit=_MAX_REMEMBERED_IMAGES)
        self._checker = self._new_checker(duplicates=self._duplicates)
        self._stats = StatsCounter(label_map)
        self._matches = MatchTotals(ClassNames(), self.thresholds.scores)
        self._evaluation_checks = EvaluationChecks(ClassNames(label_map))
        # By class, and by the number of steps that show them.
        self._predictions: Counter[tuple[str, int]] = Counter()
        self._codes: Counter[str] = Counter()
        self._severities: dict[str, str] = {}
        self._unmatched = 0
        self._max_score = 0.0
        self._is_checked = self._has_truth = self._has_masks = self._has_more_classes = False
        self._stats_problem = self._unreadable = ""
        self._options = options
        self._fix_options: dict[str, dict[str, Any]] = {}

    @property
    def _has_both_sides(self) -> bool:
        """Whether there are both true and predicted boxes."""
        return self._has_truth and bool(self._predictions)

    def add_all(self, scenes: Sequence[Scene]) -> list[list[Finding]]:
        """Returns each record's findings."""
        # One job for all scenes, and then the next, is faster than all jobs for each scene.
        findings = [self.findings(scene, _check(scene, self._checker)) for scene in scenes]
        for scene, found in zip(scenes, findings, strict=True):
            self._add_totals(scene, found)
        for scene in scenes:
            self._add_stats(scene)
        for scene in scenes:
            if scene.sample is not None:
                sample = with_ids_of_map(scene.sample, self._stats.names.label_map)
                self._evaluation_checks.add_sample(sample, scene.matching)
        return findings

    def _add_totals(self, scene: Scene, findings: list[Finding]) -> None:
        self.records += 1
        self._is_checked |= scene.is_detection
        self._has_masks |= any(key in (scene.features or ()) for key in _MASK_KEYS)
        self._has_masks |= scene.class_mask is not None
        self._add_classes(scene)
        self._add_findings(findings)
        self._unreadable = self._unreadable or _why_unreadable(scene)
        if scene.matching:
            self._matches.add(scene.matching)
        elif scene.boxes:
            self._unmatched += 1

    def _add_stats(self, scene: Scene) -> None:
        if scene.sample is not None and not self._stats_problem:
            stored: list[StoredClass] = [
                *((name, None) for name, _ in scene.classes if name in self.classes),
                *(("", each.label) for each in scene.mask_classes),
            ]
            try:
                self._stats.add(scene.sample, image_classes=stored)
            except DecodeError as error:
                self._stats_problem = f"The counts of classes and sizes end at {error}."

    def findings(self, scene: Scene, checked: list[Finding] | None) -> list[Finding]:
        """The checker's findings, and the scene's problems that it did not report.

        Without `checked`, the record is checked by itself, and not compared with others. One
        finding of each code comes first, so that a shortened list has every code.
        """
        if checked is None:
            checked = _check(scene, self._new_checker())
        if not (checked or scene.problems):
            return []
        codes = {finding.code for finding in checked}
        merged = [problem for problem in scene.problems if problem.code not in codes] + checked
        firsts = {finding.code: finding for finding in reversed(merged)}
        return sorted(merged, key=lambda finding: finding is not firsts[finding.code])

    def aliases(self) -> dict[str, str]:
        """The names of classes that some boxes give only by id, as other boxes name them."""
        named_ids = self._stats.names.named_ids().items()
        pairs = ((display_name(id), display_name(name)) for id, name in named_ids)
        return {old: new for old, new in pairs if old != new and old in self.classes}

    def data(self, notices: Sequence[Finding], *, is_whole_source: bool) -> dict[str, Any]:
        """All that does not depend on the score threshold, for the page."""
        stats = self._stats.result()
        classes = self._class_data(stats)
        mapped = self._stats.names.in_order([]) if classes else []
        findings = self._checker.finish(complete=is_whole_source) if self._is_checked else []
        refusal = self._refusal()
        is_scored = self._has_both_sides and not refusal
        return {
            "counted": self.records,
            "boxes": stats.boxes,
            "predictions": self._predictions.total(),
            "maxScore": self._max_score,
            "isChecked": self._is_checked,
            "isScored": is_scored,
            "hasMasks": self._has_masks,
            "classes": list(classes.values()),
            "unusedClasses": [name for name in map(display_name, mapped) if name not in classes],
            "aliases": list(self.aliases().items()),
            "codes": [
                {"code": code, "severity": self._severities[code], "records": records}
                for code, records in self._codes.items()
            ],
            "histograms": {name: list(getattr(stats, name).items()) for name in _HISTOGRAMS},
            "curve": self._matches.curve() if is_scored else [],
            "commands": self._commands(findings) if is_whole_source else {},
            "notices": [
                *map(finding_data, [*notices, *map(note, self._limits(refusal))]),
                *_first_of_each_code(findings),
            ],
        }

    def counts(self, step: int) -> dict[str, Any]:
        """The predictions per class, and the confusion matrix, at one score threshold."""
        aliases: dict[Any, str] = self.aliases()
        predicted: Counter[str] = Counter()
        for (name, steps), count in self._predictions.items():
            if step < steps:
                predicted[aliases.get(name, name)] += count
        cells = self._cells(step, aliases) if self._has_both_sides else []
        confused = most_confused(cells)
        return {
            "predicted": list(predicted.items()),
            # The page lists the first `confusions` of them as the most confused classes.
            "cells": [(c.truth, c.predicted, c.count) for c in dict.fromkeys(confused + cells)],
            "confusions": len(confused),
        }

    def _cells(self, step: int, aliases: dict[Any, str]) -> list[Confusion]:
        """The confusion matrix, in the order that `evaluate` gives it."""
        cells: Counter[tuple[str | None, str | None]] = Counter()
        for (truth, predicted), count in self._matches.confusion(step).items():
            cells[aliases.get(truth, truth), aliases.get(predicted, predicted)] += count
        names, class_keys = self._stats.names, {n: key for n, (key, _) in self.classes.items()}
        position = {name: at for at, name in enumerate(names.in_order(class_keys.values()))}
        ranks: dict[Any, float] = {n: position[names.name(key)] for n, key in class_keys.items()}
        in_order = sorted(cells, key=lambda cell: [ranks.get(name, math.inf) for name in cell])
        return [Confusion(*cell, cells[cell]) for cell in in_order]

    def counts_per_step(self) -> list[dict[str, Any]]:
        """`counts` of each step, up to the first at which no score passes. Later ones equal it."""
        last = max((steps for _, steps in self._predictions), default=0)
        return [self.counts(step) for step in range(min(last + 1, len(self.thresholds)))]

    def _add_classes(self, scene: Scene) -> None:
        for name, colour in scene.classes:
            self._list_class(name, name, colour)
        for label, (name, colour), *_ in scene.mask_classes:
            self._list_class(name, label, colour)
        for box in scene.boxes:
            name, colour = box.category
            self._list_class(name, box.key, colour)
            if not box.is_prediction:
                self._has_truth = True
                continue
            if box.score and self._max_score < box.score < math.inf:
                self._max_score = box.score
            if name in self.classes:
                self._predictions[name, self.thresholds.passed_by(box.score)] += 1

    def _list_class(self, name: str, key: ClassKey, colour: Colour) -> None:
        if len(self.classes) < _MAX_CLASSES:
            self.classes.setdefault(name, (key, colour))
        elif name not in self.classes:
            self._has_more_classes = True

    def _add_findings(self, findings: list[Finding]) -> None:
        for code in {finding.code for finding in findings}:
            self._codes[code] += 1
        for finding in findings:
            merge_options(self._fix_options.setdefault(finding.code, {}), finding.fix_options)
            worst = self._severities.get(finding.code, finding.severity)
            self._severities[finding.code] = min(worst, finding.severity, key=SEVERITIES.index)

    def _class_data(self, stats: Stats) -> dict[str, dict[str, Any]]:
        aliases = self.aliases()
        classes: dict[str, dict[str, Any]] = {}
        for name, (key, colour) in self.classes.items():
            name = aliases.get(name, name)
            counts = stats.classes.get(self._stats.names.name(key), ClassStats(0, 0))
            classes.setdefault(name, {"name": name, "colour": css_colour(colour), **vars(counts)})
        return classes

    def _refusal(self) -> str:
        """Why `evaluate` would refuse the records so far, or "". Without predictions it is ""."""
        if not self._predictions:
            return ""
        if self._unreadable or self._has_truth:
            return self._unreadable or self._evaluation_checks.refusal()
        return str(no_truth_error())

    def _commands(self, final_findings: Sequence[Finding]) -> dict[str, str | None]:
        """The `fix` command for each code. One finding can change another's, so it needs all."""
        options, by_code = self._options, deepcopy(self._fix_options)
        if isinstance(options.files, ViewFiles):  # A command cannot name a view or samples.
            return {}
        for finding in final_findings:
            merge_options(by_code.setdefault(finding.code, {}), finding.fix_options)
        label_map, unswapped = self._checker.label_map, self._checker.axes.unaffected_files()
        label_maps = [] if label_map is None else [label_map]
        commands = FixCommands(options.files, options.reading, label_maps, unswapped, by_code)
        return {code: commands.for_finding(code, merged) for code, merged in by_code.items()}

    def _limits(self, refusal: str) -> Iterator[str]:
        if self._has_more_classes:
            yield f"Only the first {_MAX_CLASSES:,} classes are counted and listed."
        if self._duplicates.is_full:
            yield (
                f"Only repeats of the first {_MAX_REMEMBERED_IMAGES:,} images are found here. "
                "`check` finds all."
            )
        if self._stats_problem:
            yield self._stats_problem
        if refusal:
            yield f"No scores are shown, because `evaluate` refuses these records: {refusal}"
        elif self._unmatched and self._has_both_sides:
            yield (
                f"Records that are not scored: {self._unmatched:,}. Their boxes are in pixels, or "
                f"they have class ids on one side and names on the other, which "
                f"{argument('label_map')} can connect."
            )


def note(message: str, severity: str = "note") -> Finding:
    """A line for the top of the page that is not one of `check`'s findings."""
    return Finding("", severity, message)


def finding_data(finding: Finding) -> dict[str, str]:
    message = finding.problem if finding.box is None else f"box {finding.box}: {finding.problem}"
    return {"code": finding.code, "severity": finding.severity, "message": message}


def _check(scene: Scene, checker: Checker) -> list[Finding]:
    if scene.features is None or not scene.is_detection:
        return []
    return checker.add(scene.path, scene.index, scene.features, scene.parsed)


def _why_unreadable(scene: Scene) -> str:
    if scene.parsed is None:
        return first_problem(scene)
    return str(fatal_error(scene.parsed[1], scene.path, scene.index) or "")


def _first_of_each_code(findings: Sequence[Finding]) -> Iterator[dict[str, str]]:
    """A label map can have hundreds of unused classes, which would push the images off screen."""
    for code in dict.fromkeys(finding.code for finding in findings):
        first, *others = (finding for finding in findings if finding.code == code)
        data = finding_data(first)
        if others:
            data["message"] += f". `check` lists {len(others):,} more like it."
        yield data
