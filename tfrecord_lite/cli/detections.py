"""The flags that detection commands share, and the table that `head --detections` prints."""

from __future__ import annotations

import argparse
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrecord_lite.cli.features import as_json
from tfrecord_lite.cli.output import print_table

if TYPE_CHECKING:
    from tfrecord_lite.detection import Sample


def add_label_map(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--label-map", metavar="FILE", help="a .pbtxt file that names the classes")


def score(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not abs(value) < 1e30:
        raise argparse.ArgumentTypeError(f"expected a number such as 0.5, not {text!r}")
    return value


def predictions_in(samples: Iterable[Sample], min_score: float | None) -> list[dict[str, Any]]:
    """One entry per record, in a form that JSON can hold."""
    records = []
    for sample in samples:
        boxes = sample.predictions
        if boxes is not None and boxes.scores is not None and min_score is not None:
            # Scores are float32, in which 0.7 is a little less than Python's 0.7.
            boxes = boxes[~(boxes.scores < np.float32(min_score))]
        entries = [
            {
                "class": (box.names and box.names[0]) or None,
                "label": None if box.labels is None else int(box.labels[0]),
                "score": None if box.scores is None else as_json(box.scores)[0],
                "box": as_json(box.xyxyn[0]),
            }
            for box in boxes or ()
        ]
        record = {"path": sample.path, "index": sample.index}
        image = sample.filename or sample.source_id or None
        records.append(record | {"image": image, "detections": None if boxes is None else entries})
    if records and all(record["detections"] is None for record in records):
        raise ValueError(
            "these records hold no image/detection/* keys, so they are not inference output. "
            "`head` without --detections shows what they hold."
        )
    return records


def print_predictions(records: list[dict[str, Any]]) -> None:
    rows = [["image", "class", "score", "xmin", "ymin", "xmax", "ymax"]]
    for record in records:
        image = record["image"] or f"record {record['index']}"
        for each in record["detections"] or ():
            name = each["class"] or ("-" if each["label"] is None else str(each["label"]))
            rows.append([image, name, *map(_cell, [each["score"], *each["box"]])])
        if not record["detections"]:
            rows.append([image, "(none)", *[""] * 5])
    print_table(rows)


def _cell(value: float | str | None) -> str:
    return f"{value:.3f}" if isinstance(value, float) else value or "-"
