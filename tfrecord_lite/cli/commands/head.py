"""Print the first records, with long values shortened."""

from __future__ import annotations

import argparse
import sys
from contextlib import suppress
from itertools import islice, starmap
from typing import Any

from tfrecord_lite.cli.arguments import (
    add_json,
    add_sources,
    non_negative_int,
    reading_options,
    sources,
)
from tfrecord_lite.cli.detections import add_label_map, predictions_in, print_predictions, score
from tfrecord_lite.cli.features import as_json, kind_name, shortened, shortened_bytes
from tfrecord_lite.cli.output import OK, print_json, print_table, printable
from tfrecord_lite.datasets.describe import StoredRecord
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.errors import TFRecordError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    parser.add_argument(
        "-n", type=non_negative_int, default=5, help="how many records (default: 5)"
    )
    parser.add_argument(
        "--detections", action="store_true", help="print each record's predictions as a table"
    )
    parser.add_argument(
        "--min-score",
        type=score,
        metavar="SCORE",
        help="with --detections, hide predictions that score lower",
    )
    add_label_map(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.detections:
        return _run_detections(arguments)
    if arguments.min_score is not None or arguments.label_map is not None:
        raise ValueError("--min-score and --label-map need --detections")
    reader = RecordReader(sources(arguments), **reading_options(arguments))
    records = starmap(StoredRecord.parse, islice(reader.records(), arguments.n))
    if arguments.json:
        print_json({"records": [_record_as_json(record) for record in records]})
    else:
        for record in records:
            _print_record(record)
    return OK


def _run_detections(arguments: argparse.Namespace) -> int:
    from tfrecord_lite import detection

    options = reading_options(arguments)
    samples = detection.read(sources(arguments), label_map=arguments.label_map, **options)
    records = predictions_in(islice(samples, arguments.n), arguments.min_score)
    if arguments.json:
        print_json({"records": records})
    else:
        print_predictions(records)
    if arguments.n and len(records) == arguments.n and not arguments.json:
        with suppress(TFRecordError):  # Damage after the requested records is not an error.
            if next(samples, None):
                print("There are more records. -n sets how many are shown.", file=sys.stderr)
    return OK


def _print_record(record: StoredRecord) -> None:
    print(f"{printable(record.path)}, record {record.number} ({len(record.payload):,} bytes)")
    if record.features is None:
        print(f"  not an Example: {shortened_bytes(record.payload)}")
        return
    features: list[tuple[str, Any]] = [*record.features.items(), *record.feature_lists.items()]
    print_table([(key, kind_name(value), shortened(value)) for key, value in features], "  ")


def _record_as_json(record: StoredRecord) -> dict[str, Any]:
    result: dict[str, Any] = {"path": record.path, "index": record.number}
    if record.features is None:
        return result | {"payload": as_json(record.payload)}
    result["features"] = {key: as_json(value) for key, value in record.features.items()}
    if record.feature_lists:
        lists = record.feature_lists
        result["feature_lists"] = {key: as_json(steps) for key, steps in lists.items()}
    return result
