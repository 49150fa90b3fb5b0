"""The flags that detection commands share, and the tables that they print."""

from __future__ import annotations

import argparse
import csv
import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tfrecord_lite._wording import counted, printable
from tfrecord_lite.cli.arguments import as_flag
from tfrecord_lite.cli.output import print_table
from tfrecord_lite.cli.print_values import as_json

if TYPE_CHECKING:
    from tfrecord_lite._reports import Table
    from tfrecord_lite.detection import Sample
    from tfrecord_lite.detection.fixes.fix import Change


def add_label_map(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--label-map", metavar="FILE", help="a .pbtxt file that names the classes")


def add_image_key(parser: argparse.ArgumentParser) -> None:
    """Add `--image-key` and `--shape`."""
    parser.add_argument("--image-key", metavar="KEY", help="the key that holds the image")
    parser.add_argument(
        "--shape",
        help="the shape of raw pixels, height before width: 28x28, 3x32x32, or keys: rows,cols,3",
    )


def add_label_key(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--label-key", metavar="KEY", help="the key that holds the image's class")


def add_shared_fixes(parser: argparse.ArgumentParser) -> None:
    """Add the flags that `fix` and `pack` share. `shared_fixes` gives their values."""
    parser.add_argument(
        "--clip", action="store_true", help="move corners outside the image onto its edge"
    )
    parser.add_argument(
        "--rename",
        action="append",
        type=_old_and_new,
        metavar="OLD=NEW",
        help="rename a class, or merge it into another. Repeat it for more classes",
    )
    parser.add_argument(
        "--classes",
        action="extend",
        type=_class_names,
        metavar="A,B",
        help="keep only the boxes of these classes, named as after --rename. Put a name that has "
        "a comma in double quotes",
    )
    parser.add_argument(
        "--auto-orient",
        action="store_true",
        help="rotate the pixels as their EXIF says, for boxes that were drawn on the rotated image",
    )


def shared_fixes(arguments: argparse.Namespace) -> dict[str, Any]:
    rename: dict[str, str] = {}
    for old, new in arguments.rename or ():
        if rename.setdefault(old, new) != new:
            raise ValueError(f"--rename gives the class {old!r} two new names")
    return {
        "clip": arguments.clip,
        "rename": rename or None,
        "classes": arguments.classes,
        "auto_orient": arguments.auto_orient,
    }


def print_tables(tables: Iterable[Table]) -> None:
    """With blank lines between them, and with numbers aligned on the right."""
    for position, (rows, caption, texts) in enumerate(tables):
        if position:
            print()
        if caption:
            print(printable(caption))
        print_table(rows, left_columns=texts)


def print_changes(changes: Mapping[str, Change]) -> None:
    """One line for each option of `fix` or `pack`."""
    rows = []
    for option, change in changes.items():
        boxes = {"changed": change.boxes_changed, "dropped": change.boxes_dropped}
        parts = [f"{verb} {counted(n, 'box')}" for verb, n in boxes.items() if n]
        if change.images_changed:
            parts.append(f"changed {counted(change.images_changed, 'image')}")
        if parts:
            parts[-1] += f" in {counted(change.records_changed, 'record')}"
        if change.records_dropped:
            parts.append(f"dropped {counted(change.records_dropped, 'record')}")
        rows.append([as_flag(option, True), ", ".join(parts) or "changed nothing"])
    print_table(rows)


def _old_and_new(text: str) -> tuple[str, str]:
    old, separator, new = text.rpartition("=")
    if not separator or "," in old.partition("=")[2]:
        raise argparse.ArgumentTypeError(
            f"expected one OLD=NEW, not {text!r}. Repeat --rename for more classes"
        )
    return old, new


def _class_names(text: str) -> list[str]:
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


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
