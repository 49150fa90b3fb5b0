"""`evaluate`: scoring a model's predictions against the truth.

1. `inputs.py` reads the boxes, and `joining.py` pairs each image's two sides.
2. `refusals.py` refuses what would give a misleading score.
3. `coco.py` gets AP from faster-coco-eval, and `matching.py` the counts at one score and IoU.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from tfrecord_lite._arguments import check_choice
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite._wording import counted
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.where.conditions import Where
from tfrecord_lite.detection.classes import ClassNames, box_classes
from tfrecord_lite.detection.label_maps import LabelMapLike, as_label_map
from tfrecord_lite.detection.metrics import coco, joining
from tfrecord_lite.detection.metrics.inputs import EvaluationError, Image, read_results
from tfrecord_lite.detection.metrics.matching import MAX_PREDICTIONS, Counts, Matching, MatchTotals
from tfrecord_lite.detection.metrics.objects import with_class_names, without_padding
from tfrecord_lite.detection.metrics.refusals import EvaluationChecks, no_truth_error
from tfrecord_lite.detection.metrics.scores import (
    ClassScores,
    Confusion,
    Evaluation,
    RecordErrors,
    most_confused,
)
from tfrecord_lite.detection.metrics.selecting import Side, select
from tfrecord_lite.detection.sample_sources import SampleSource, find_samples, left_out_of
from tfrecord_lite.errors import argument
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.urls import StorageOptions


def evaluate(
    source: SampleSource,
    *,
    truth: SampleSource | None = None,
    results: str | os.PathLike[str] | None = None,
    label_map: LabelMapLike = None,
    where: Where = None,
    iou: float = 0.5,
    min_score: float = 0.5,
    check_classes: bool = True,
    absent: Literal["auto", "missed", "skip"] = "auto",
    progress: bool = False,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> Evaluation:
    """Score predicted boxes against the true ones, as COCO does. It needs faster-coco-eval.

    Args:
        source: Records with both predictions and truth. With `truth` they need only predictions,
            and with `results` only truth. See `tfrecord_lite.read_records`. It may also be any
            iterable of samples, which need no pixels.
        truth: Other records or samples to take the truth from. They are joined by source id, else
            by filename.
        results: The path or URL of a COCO results file to take the predictions from.
        label_map: A `LabelMap`, dict, path or URL. It names the classes that have only an id.
        where: Score only the images that meet these conditions. With `truth`, a condition tests
            the truth if that has its key, unless the key is one of the predictions.
        iou: The overlap at which a prediction is correct. It does not affect AP.
        min_score: The lowest score at which a prediction counts. It does not affect AP.
        check_classes: Refuse predictions whose classes seem numbered differently from the truth's.
        absent: For images that the predictions do not mention. "missed" says that the model found
            nothing in them, and "skip" that it was not run on them. "auto" is "missed", but
            refuses predictions that seem to be for a part of the images.
        progress: Show progress bars, if standard error is a terminal.
        compression, on_corrupt, max_record_bytes, storage_options: See
            `tfrecord_lite.read_records`.

    Returns:
        The scores, the confusion matrix and the records with errors.

    Raises:
        EvaluationError: One side is absent, cannot be joined, has other coordinates, covers
            only a part of the images, or numbers or names its classes differently.
        DecodeError: A record's lists differ in length, or a key has the wrong kind.
        ImportError: faster-coco-eval is not installed.

    Example:
        result = detection.evaluate("detections.record", label_map="label_map.pbtxt")
        print(result.map, result.classes["cat"].recall)
    """
    if truth is not None and results is not None:
        raise ValueError(
            f"give {argument('truth')} or {argument('results')}, not both. With a results file, "
            "the source is the truth."
        )
    if not 0 < iou <= 1:
        raise ValueError(f"{argument('iou')} must be above 0 and at most 1, not {iou}")
    if not abs(min_score) < 1e30:
        raise ValueError(f"{argument('min_score')} must be a finite number, not {min_score}")
    check_choice(argument("absent"), absent, ("auto", "missed", "skip"))
    coco.require_evaluator()
    given, selection = as_label_map(label_map, storage_options), Selection(where)
    options = ReadOptions(compression, on_corrupt, max_record_bytes, storage_options)
    by_image = None if results is None else read_results(results, storage_options)
    sources = {"source": source} if truth is None else {"source": source, "truth": truth}
    # A results file knows an image without a name by its bytes.
    found_sides = [
        find_samples(
            each, storage_options, selection, needs_pixels=results is not None, progress=progress
        )
        for each in sources.values()
    ]
    maps = [given, *(each.label_map for each in found_sides)]
    names = ClassNames(next((each for each in maps if each is not None), None))
    sides = [
        Side(what, each.files, options, selection.conditions, names.label_map, progress=progress)
        for what, each in zip(sources, found_sides, strict=True)
    ]
    if truth is not None or results is not None:
        for side, each in zip(sides, sources.values(), strict=True):
            side.add_left_out(left_out_of(each))
    selected = select(sides)
    predicted, truths = selected[0].records, selected[-1].records
    if by_image is not None:
        predicted = []
        images = joining.join_results(selected[0], *by_image)
    elif truth is not None:
        images = joining.join_records(selected[1], selected[0])
        if selected[0].left_out and absent == "auto":
            _refuse_absent(images)
    else:
        images = joining.own_predictions(truths)
    if not images:
        raise EvaluationError("no image is selected in both the source and the truth")
    if absent == "skip":
        images = [image for image in images if not image.is_absent]
        if not images:
            raise EvaluationError("the predictions mention no image, so none is left to score")
    if not any(image.truth.classes for image in images):
        raise no_truth_error(has_results=bool(results))
    for boxes in [each.truth for each in truths] + [each.predictions for each in predicted]:
        if boxes is not None and boxes.names:
            names.learn(box_classes(boxes))

    checks = EvaluationChecks(names, check_classes=check_classes)
    for image in images:
        checks.add(image if absent == "auto" else image._replace(is_absent=False))
    checks.check(warn_caller)
    images = [
        Image(
            record, with_class_names(true, names), with_class_names(without_padding(found), names)
        )
        for record, true, found, _ in images
    ]
    _warn_of_too_many_predictions(images)
    return _score(images, names, float(iou), float(min_score), progress)


def _refuse_absent(images: Sequence[Image]) -> None:
    """A selection of the predictions cannot say whether it includes an image that they lack."""
    if absent := [image.record for image in images if image.is_absent and image.truth.classes]:
        raise EvaluationError(
            f"the predictions do not mention {counted(len(absent), 'image')}, such as {absent[0]}, "
            "so it is unknown whether the selection includes them. Select from the truth instead, "
            f"or score only the mentioned images with {argument('absent', 'skip')}."
        )


def _warn_of_too_many_predictions(images: Sequence[Image]) -> None:
    lists = (image.predictions.classes for image in images)
    surplus = sum(
        max(count - MAX_PREDICTIONS, 0)
        for classes in lists
        if len(classes) > MAX_PREDICTIONS
        for count in Counter(classes).values()
    )
    if surplus:
        warn_caller(
            f"COCO scores only the {MAX_PREDICTIONS} best predictions per image and class, which "
            f"leaves out {surplus:,}."
        )


def _score(
    images: Sequence[Image], names: ClassNames, iou: float, min_score: float, progress: bool
) -> Evaluation:
    by_id = sorted(images, key=joining.order_of_id)
    coco_scores = coco.scores_by_class(
        [image.truth for image in by_id], [image.predictions for image in by_id], progress=progress
    )
    summary = coco.mean_scores(list(coco_scores.values()))
    without_size = sum(
        image.record.size is None and bool(image.truth.classes or image.predictions.classes)
        for image in images
    )
    totals = MatchTotals(names, [min_score])
    worst = []
    for record, truth, predictions, _ in images:
        matching = Matching(truth, predictions, iou)
        totals.add(matching)
        if (counts := matching.counts(min_score)).errors:
            name = record.filename or record.source_id
            worst.append(RecordErrors(record.path, record.index, name, *counts))

    keys = {key for image in images for key in image.predictions.classes} | set(coco_scores)
    key_of = {names.name(key): key for key in keys}
    by_class = totals.by_class()
    classes = {
        name: _class_scores(coco_scores.get(key_of[name]), by_class.get(name))
        for name in names.in_order(keys)
        if name in key_of
    }
    position = {name: at for at, name in enumerate([*classes, None])}
    confusion = [Confusion(*cell, count) for cell, count in totals.confusion().items()]
    confusion.sort(key=lambda cell: (position[cell.truth], position[cell.predicted]))
    (overall,) = totals.curve()
    return Evaluation(
        *(summary.without_size_ranges() if without_size else summary),
        records=len(images),
        records_without_predictions=sum(not image.predictions.classes for image in images),
        records_without_size=without_size,
        iou=iou,
        min_score=min_score,
        precision=overall.precision,
        recall=overall.recall,
        correct=overall.correct,
        false=overall.false,
        missed=overall.missed,
        classes=classes,
        confusion=confusion,
        worst=sorted(worst, key=lambda each: -(each.false + each.missed)),
        most_confused=most_confused(confusion),
    )


def _class_scores(scores: coco.CocoScores | None, counts: Counts | None) -> ClassScores:
    scores, counts = scores or coco.CocoScores(), counts or Counts()
    return ClassScores(
        scores.map, scores.map50, scores.map75, counts.precision, counts.recall, *counts
    )
