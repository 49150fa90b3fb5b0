"""Show each key, what it holds, and a schema to paste."""

from __future__ import annotations

import argparse

from tfrecord_lite._wording import counted, location, printable
from tfrecord_lite.cli.arguments import add_json, add_sources, add_where, reading_options, sources
from tfrecord_lite.cli.output import OK, print_json, print_table
from tfrecord_lite.tools.describe.describe import Description, describe, field_rows, key_rows
from tfrecord_lite.tools.describe.running_statistics import format_range
from tfrecord_lite.tools.describe.totals import MAX_FIELD_PATHS, MAX_KEYS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    add_where(parser)
    parser.add_argument("--all", action="store_true", help="read every record, not a sample")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    found = describe(
        sources(arguments),
        where=arguments.where,
        sample=not arguments.all,
        **reading_options(arguments),
    )
    if arguments.json:
        print_json(found.to_dict())
        return OK

    _print_overview(found, is_selected=bool(arguments.where))
    if found.fields:
        _print_fields(found)
    if found.keys:
        print()
        print_table(key_rows(found))
        print(f"\n{found.schema_source}")
    return OK


def _print_overview(found: Description, *, is_selected: bool) -> None:
    records = counted(found.records, "matching record" if is_selected else "record")
    files = counted(found.files, "file")
    sizes = f", of {format_range(*found.payload_sizes)} bytes each" if found.payload_sizes else ""
    if found.sampled:
        print(f"A sample of {records}, from the start of {found.files_read:,} of {files}{sizes}.")
        print("All figures are for the sample, and the rest may differ: --all reads everything.")
    else:
        print(f"{records} in {files}{sizes}.")
    if found.decode_error and not found.examples:
        print("The payloads are not Examples. read_records gives their bytes.")
    elif error := found.decode_error:
        others, first = found.records - found.examples, location(error.path, error.index)
        print(f"Not Examples: {others:,}. The first is {printable(first)}.")
    elif found.fields:
        print("The payloads parse as Examples without values, but seem to be other messages.")
    if found.keys_truncated:
        print(f"Only the first {MAX_KEYS:,} keys are shown.")


def _print_fields(found: Description) -> None:
    payloads = found.fields[0].present
    if payloads < found.records - found.examples:
        print(f"The table of fields covers the first {payloads:,} of them.")
    if found.fields_truncated:
        print(f"Only the first {MAX_FIELD_PATHS:,} fields are shown.")
    if len(found.fields) > 1:
        print("The kinds of the fields are guesses. `head --proto` shows their names and types.")
    print()
    print_table(field_rows(found))
