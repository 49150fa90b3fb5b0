"""Print the first records, with long values shortened."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from tfrecord_lite.cli.arguments import (
    add_json,
    add_sources,
    non_negative_int,
    reading_options,
    sources,
)
from tfrecord_lite.cli.detections import add_label_map, predictions_in, print_predictions, score
from tfrecord_lite.cli.features import as_json, kind_name, shortened
from tfrecord_lite.cli.output import OK, print_json, print_table, printable
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.errors import DecodeError, TFRecordError
from tfrecord_lite.features.messages import parse_example, stored_steps, stored_value
from tfrecord_lite.features.values import BytesList, FeatureList


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    parser.add_argument(
        "-n", type=non_negative_int, default=5, help="how many records (default: 5)"
    )
    parser.add_argument(
        "--detections", action="store_true", help="print a table of inference output's predictions"
    )
    parser.add_argument(
        "--min-score", type=score, metavar="SCORE", help="with --detections, leave out weaker ones"
    )
    add_label_map(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.detections:
        return _run_detections(arguments)
    if arguments.min_score is not None or arguments.label_map is not None:
        raise ValueError("--min-score and --label-map need --detections")
    reading = RecordReader(sources(arguments), **reading_options(arguments))
    records = islice(_records(reading), arguments.n)
    if arguments.json:
        print_json({"records": [_record_as_json(*record) for record in records]})
        return OK
    for path, index, payload in records:
        print(f"{printable(path)}, record {index} ({len(payload):,} bytes)")
        features = _features(payload)
        if features is None:
            print(f"  not an Example: {shortened(BytesList([payload]))}")
        else:
            print_table(
                [(key, kind_name(value), shortened(value)) for key, value in features], "  "
            )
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
        with suppress(TFRecordError):  # It lies past what was asked for.
            if next(samples, None):
                print("There are more records. -n sets how many are shown.", file=sys.stderr)
    return OK


def _records(reading: RecordReader) -> Iterator[tuple[str, int, bytes]]:
    for block in reading.blocks():
        yield from zip(block.paths, block.indexes.tolist(), block.payloads.tolist(), strict=True)


def _features(payload: bytes) -> list[tuple[str, Any]] | None:
    try:
        message = parse_example(payload)
    except DecodeError:
        return None
    context, lists = message.context.feature, message.feature_lists.feature_list
    features: list[tuple[str, Any]] = [(key, stored_value(context[key])) for key in sorted(context)]
    return features + [(key, stored_steps(lists[key])) for key in sorted(lists)]


def _record_as_json(path: str, index: int, payload: bytes) -> dict[str, Any]:
    record: dict[str, Any] = {"path": path, "index": index}
    features = _features(payload)
    if features is None:
        return record | {"payload": as_json(payload)}
    record["features"] = {}
    for key, value in features:
        section = "feature_lists" if isinstance(value, FeatureList) else "features"
        record.setdefault(section, {})[key] = as_json(value)
    return record
