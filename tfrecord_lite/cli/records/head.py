"""Print the first records, or those that you select, with long values shortened."""

from __future__ import annotations

import argparse
import sys
from contextlib import suppress
from itertools import islice, starmap
from typing import Any

from tfrecord_lite._wording import location, printable
from tfrecord_lite.cli.arguments import (
    add_json,
    add_selection,
    add_sources,
    reading_options,
    selection_options,
    sources,
)
from tfrecord_lite.cli.detection.common import (
    add_label_map,
    predictions_in,
    print_predictions,
    score,
)
from tfrecord_lite.cli.output import OK, print_json
from tfrecord_lite.cli.print_values import (
    as_json,
    example_as_json,
    print_example,
    shortened_bytes,
)
from tfrecord_lite.cli.records.print_fields import add_proto, field_as_json, print_fields
from tfrecord_lite.datasets.read_options import ReadOptions
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.errors import DecodeError, TFRecordError
from tfrecord_lite.features.field_tree import (
    FieldParser,
    fields_outside_example,
    is_false_example,
    named_fields,
    unknown_fields,
)
from tfrecord_lite.storage.sources import find_files
from tfrecord_lite.tools.message_types import MessageType

_DEFAULT_LIMIT = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    add_selection(parser, default_limit=str(_DEFAULT_LIMIT))
    add_proto(parser)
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
    if arguments.proto is not None and (arguments.detections or arguments.where):
        raise ValueError(
            "--detections and --where are for Examples, so they cannot go with --proto"
        )
    if arguments.limit is None and arguments.sample_size is None:
        arguments.limit = _DEFAULT_LIMIT
    if arguments.detections:
        return _run_detections(arguments)
    if arguments.min_score is not None or arguments.label_map is not None:
        raise ValueError("--min-score and --label-map need --detections")

    proto = None if arguments.proto is None else MessageType(arguments.proto)
    records = _reader(arguments, Selection(**selection_options(arguments))).records()
    if arguments.json:
        print_json({"records": [_record_as_json(proto, *record) for record in records]})
    else:
        for record in records:
            _print_record(proto, *record)
    return OK


def _reader(arguments: argparse.Namespace, selection: Selection) -> RecordReader:
    options = ReadOptions(**reading_options(arguments))
    files = find_files(sources(arguments), options.storage_options, inspecting=True)
    return RecordReader(files, options, selection=selection)


def _run_detections(arguments: argparse.Namespace) -> int:
    from tfrecord_lite.detection.reading import SampleMaker

    options, limit = selection_options(arguments), arguments.limit
    # One more record shows whether there are more. With a condition, finding it could take long.
    looks_ahead = (
        limit and not (arguments.json or arguments.where) and arguments.sample_size is None
    )
    selection = Selection(**options | {"limit": limit + 1} if looks_ahead else options)
    reader = _reader(arguments, selection)
    maker = SampleMaker(arguments.label_map, files=reader.files)
    records = reader.records()
    samples = starmap(maker.from_payload, islice(records, limit))
    predictions = predictions_in(samples, arguments.min_score)
    if arguments.json:
        print_json({"records": predictions})
        return OK
    print_predictions(predictions)
    if looks_ahead:
        with suppress(TFRecordError):  # Damage after the requested records is not an error.
            if next(records, None):
                print("There are more records. -n sets how many are shown.", file=sys.stderr)
    elif limit and len(predictions) == limit and arguments.sample_size is None:
        print("More records may match. -n sets how many are shown.", file=sys.stderr)
    return OK


def _print_record(proto: MessageType | None, payload: bytes, path: str, index: int) -> None:
    print(f"{printable(location(path, index))} ({len(payload):,} bytes)")
    if proto:
        fields = named_fields(proto.parse(payload, path, index))
        print_fields(fields, "  ", " (unknown field)")
        if not fields:
            print("  no field is set")
    elif _is_example(payload):
        print_example(payload, "  ")
        if fields := fields_outside_example(payload):
            print("  and fields that an Example does not have:")
            print_fields(fields, "    ")
    elif (root := FieldParser().parse(payload)).kind == "message":
        print("  not an Example, but a protobuf message with these fields:")
        print_fields(root.value, "  ")
    else:
        limit = f" (not parsed: {root.limit})" if root.limit else ""
        print(f"  not an Example: {printable(shortened_bytes(payload))}{limit}")


def _record_as_json(
    proto: MessageType | None, payload: bytes, path: str, index: int
) -> dict[str, Any]:
    result: dict[str, Any] = {"path": path, "index": index}
    unknown = []
    if proto:
        result["message"] = proto.as_json(payload, path, index, partly=True)
        unknown = unknown_fields(proto.parse(payload, path, index))
    elif _is_example(payload):
        result |= example_as_json(payload)
        unknown = fields_outside_example(payload)
    else:
        result["payload"] = as_json(payload)
        root = FieldParser().parse(payload)
        if root.kind == "message":
            result["fields"] = [*map(field_as_json, root.value)]
        if root.limit:
            result["not_parsed"] = root.limit
    if unknown:
        result["unknown_fields"] = [*map(field_as_json, unknown)]
    return result


def _is_example(payload: bytes) -> bool:
    try:
        return not is_false_example(payload)
    except DecodeError:
        return False
