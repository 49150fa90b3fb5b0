"""Pairing each image's predictions with its truth, and refusing boxes in the wrong units."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tfrecord_lite.detection.annotations.problems import brief
from tfrecord_lite.detection.box_faults import first_in_pixels
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.image_lookup import path_parts
from tfrecord_lite.detection.metrics.inputs import EvaluationError, Image, RecordBoxes, Selected
from tfrecord_lite.detection.metrics.objects import Objects, predicted_objects, true_objects
from tfrecord_lite.errors import argument

_Key: TypeAlias = Callable[[RecordBoxes], str]

# If no number in a results file's boxes is above this, they are fractions and not pixels.
_MAX_FRACTION = 1.5
# With fewer boxes than this, x, y, width, height may look like two corners by chance.
_MIN_BOXES_FOR_CORNERS = 10


def own_predictions(records: Sequence[RecordBoxes]) -> list[Image]:
    """For records that hold both their truth and their predictions."""
    _require_predictions(records)
    return [join_pair(record, record) for record in records]


def join_records(truth_side: Selected, predicted_side: Selected) -> list[Image]:
    """Join by source id, else by filename, else by filename without folders.

    An image that the selection of either side leaves out is left out.
    """
    truths, predicted = truth_side.records, predicted_side.records
    _require_predictions(predicted)
    keys = (_source_id, _filename, _basename)
    indexes = [(key, _index(truths, key)) for key in keys]
    other_truths = [(key, _index(truth_side.left_out, key)) for key in keys]
    other_predicted = [(key, _index(predicted_side.left_out, key)) for key in keys]
    joined: dict[int, RecordBoxes] = {}
    unjoined = []
    for record in predicted:
        hits = [index.get(key(record), []) for key, index in indexes]
        # A source id that was left out must not be joined to another image of the same filename.
        if _has_match(record, other_truths[: [*map(bool, hits), True].index(True)]):
            continue
        position = next((found[0] for found in hits if len(found) == 1), None)
        if position is None:
            unjoined.append((record, next(filter(None, hits), [])))
            continue
        # Two scripts may each have numbered the images in their own order.
        if (by_name := hits[1] or hits[2]) and position not in by_name:
            raise EvaluationError(
                f"{record} has the source id of {truths[position]}, but the filename of "
                f"{truths[by_name[0]]}. Write both files with the same source ids, or one of "
                "them without any."
            )
        if joined.setdefault(position, record) is not record:
            raise EvaluationError(
                f"{joined[position]} and {record} both hold predictions for the image of "
                f"{truths[position]} ({_identity(record)}). Give each image's predictions once."
            )
    if unjoined:
        record, candidates = unjoined[0]
        cause = _why_unjoined(truths, candidates)
        raise EvaluationError(
            f"{len(unjoined):,} of {len(predicted):,} records of predictions cannot be joined to "
            f"the truth by source id or filename. {record} has {_identity(record)}, {cause}"
        )
    return [
        join_pair(truth, joined.get(at))
        for at, truth in enumerate(truths)
        if at in joined or not _has_match(truth, other_predicted)
    ]


def _has_match(record: RecordBoxes, indexes: Sequence[tuple[_Key, dict[str, list[int]]]]) -> bool:
    return any(key(record) in index for key, index in indexes)


def join_results(selected: Selected, name: str, by_image: dict[str, Objects]) -> list[Image]:
    """An `image_id` is a source id, the id in our COCO export, or a filename or a part of it."""
    ids = {image_id: _without_leading_zeros(image_id) for image_id in by_image}
    truths, attempts = selected.records, {}
    for key in (_source_id, _exported_id, _filename, _basename, _stem):
        # Records that were left out are numbered after the others.
        index = _index([*truths, *selected.left_out], key) | _index(truths, key)
        attempts[key] = {each: index.get(text, []) for each, text in ids.items()}
    key, hits = max(attempts.items(), key=lambda attempt: _join_quality(attempt[1]))
    hits = {each: found for each, found in hits.items() if not found or found[0] < len(truths)}
    for truth in truths:
        truth.id_in_results = key(truth)
    if unjoined := [image_id for image_id, found in hits.items() if len(found) != 1]:
        cause = _why_unjoined(truths, hits[unjoined[0]])
        raise EvaluationError(
            f"{name}: {len(unjoined):,} of {len(hits):,} image ids cannot be joined to the "
            f"truth by source id or filename. One is {brief(unjoined[0])}, {cause}"
        )
    image_ids: dict[int, str] = {}
    for image_id, (position,) in hits.items():
        if image_ids.setdefault(position, image_id) != image_id:
            raise EvaluationError(
                f"{name}: the image ids {image_ids[position]!r} and {image_id!r} both "
                f"stand for {truths[position]}. Use the same id throughout."
            )
        if truths[position].size is None:
            raise EvaluationError(
                f"{truths[position]} has neither an image nor a size, so the pixels of "
                f"{name} cannot be compared with its boxes. Store image/width and "
                "image/height, or give the records that have the images."
            )
    images = [join_pair(truth, None) for truth in truths]
    for position, image_id in image_ids.items():
        images[position] = Image(truths[position], images[position].truth, by_image[image_id])
    _check_result_units([images[position] for position in image_ids], name)
    return images


def order_of_id(image: Image) -> tuple[int, str]:
    """pycocotools ranks equal scores by image id, whether that is a number or text."""
    text = image.record.id_in_results or _source_id(image.record)
    return (len(text) if text.isdecimal() else 0, text)


def _join_quality(hits: dict[str, list[int]]) -> int:
    """An id that matches one record counts twice, and one that matches several counts once."""
    return sum(2 if len(found) == 1 else bool(found) for found in hits.values())


def _without_leading_zeros(text: str) -> str:
    """COCO's image 139 is in the file 000000000139.jpg."""
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def _source_id(record: RecordBoxes) -> str:
    return _without_leading_zeros(record.source_id)


def _exported_id(record: RecordBoxes) -> str:
    return str(record.image_id)


def _filename(record: RecordBoxes) -> str:
    return _without_leading_zeros(record.filename)


def _basename(record: RecordBoxes) -> str:
    return "".join(path_parts(record.filename)[-1:])


def _stem(record: RecordBoxes) -> str:
    return _without_leading_zeros(re.sub(r"\.\w+$", "", _basename(record)))


def _index(records: Sequence[RecordBoxes], key: _Key) -> dict[str, list[int]]:
    positions = defaultdict(list)
    for position, record in enumerate(records):
        if value := key(record):
            positions[value].append(position)
    return dict(positions)


def _identity(record: RecordBoxes) -> str:
    parts = {"source id": record.source_id, "filename": record.filename}
    return " and ".join(
        f"{name} {brief(value)}" if value else f"no {name}" for name, value in parts.items()
    )


def _why_unjoined(truths: Sequence[RecordBoxes], matches: list[int]) -> str:
    if matches:
        return (
            f"which matches {len(matches):,} records of the truth, such as {truths[matches[0]]} "
            f"and {truths[matches[1]]}. Give each image a source id of its own."
        )
    return (
        f"which matches no record of the truth. The first of those has {_identity(truths[0])}. "
        "Give the truth for all the images that the model was run on."
    )


def _require_predictions(records: Sequence[RecordBoxes]) -> None:
    if all(record.predictions is None for record in records):
        raise EvaluationError(
            "no record of the source holds predictions (image/detection/* keys). Give the output "
            f"of inference as the source, or a COCO results file with {argument('results')}."
        )


def join_pair(truth: RecordBoxes, predicted: RecordBoxes | None) -> Image:
    """One image from its two records, which may be the same. It refuses unusable boxes."""
    check_boxes(truth, predicted)
    predictions = Boxes()
    if predicted is not None:
        truth.size = truth.size or predicted.size
        predictions = predicted.predictions or predictions
    return Image(
        truth,
        true_objects(truth.truth, truth.size),
        predicted_objects(predictions, truth.size),
        is_absent=predicted is None or predicted.predictions is None,
    )


def check_boxes(truth: RecordBoxes, predicted: RecordBoxes | None) -> None:
    _check_side(truth, truth.truth, "true")
    if predicted is None or not predicted.predictions:
        return
    _check_side(predicted, predicted.predictions, "predicted")
    if predicted.predictions.scores is None:
        raise EvaluationError(
            f"{predicted}: the predictions have no scores, by which AP ranks them. Store "
            "image/detection/score, with 1 for each box if the model gives none."
        )
    if not np.isfinite(predicted.predictions.scores).all():
        raise EvaluationError(
            f"{predicted}: a score is not finite. `tfrecord-lite fix --drop-bad-boxes` drops such "
            "predictions."
        )


def _check_side(record: RecordBoxes, boxes: Boxes, side: str) -> None:
    # Most boxes lie between 0 and 1, which NaN does not.
    if np.count_nonzero(abs(boxes.xyxyn) <= 1) == boxes.xyxyn.size:
        return
    if corners := first_in_pixels(boxes):
        raise EvaluationError(
            f"{record}: the {side} box [{', '.join(f'{value:g}' for value in corners)}] is in "
            "pixels, not fractions of the image from 0 to 1. `tfrecord-lite fix --normalize` "
            "converts such boxes."
        )
    if not np.isfinite(boxes.xyxyn).all():
        raise EvaluationError(
            f"{record}: a {side} box is not finite. `tfrecord-lite fix --drop-bad-boxes` drops "
            "such boxes."
        )


def _check_result_units(images: list[Image], name: str) -> None:
    if not images:
        return
    boxes = np.concatenate([image.predictions.xywh for image in images])
    if 0 < boxes.max() <= _MAX_FRACTION:
        raise EvaluationError(
            f"{name}: the boxes are fractions of the image, but COCO results are in pixels. "
            "Multiply them by the image's width and height."
        )
    counts = [len(image.predictions.xywh) for image in images]
    sizes = np.repeat(np.array([image.record.size for image in images]), counts, axis=0)
    could_be_corners = len(boxes) >= _MIN_BOXES_FOR_CORNERS and (boxes[:, 2:] >= boxes[:, :2]).all()
    overruns = (boxes[:, :2] + boxes[:, 2:] > 1.05 * sizes).any(axis=1)
    if could_be_corners and overruns.mean() > 0.1:
        raise EvaluationError(
            f"{name}: the boxes look like [xmin, ymin, xmax, ymax], but COCO results are "
            "[x, y, width, height]. Subtract the first corner from the second."
        )
