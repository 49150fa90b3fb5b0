"""Show each key, what it holds, and a schema to paste."""

from __future__ import annotations

import argparse

from tfrecord_lite.cli.arguments import add_json, add_sources, reading_options, sources
from tfrecord_lite.cli.output import OK, counted, print_json, print_table, printable
from tfrecord_lite.datasets.describe import MAX_KEYS, Description, KeyDescription, describe
from tfrecord_lite.datasets.inference import format_range


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    parser.add_argument("--all", action="store_true", help="read every record, not a sample")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    found = describe(sources(arguments), sample=not arguments.all, **reading_options(arguments))
    if arguments.json:
        print_json(found.to_dict())
        return OK

    _print_overview(found)
    if found.keys:
        print()
        heading = ("key", "kind", "in records", "length", "values")
        print_table([heading, *(_row(key, found.examples) for key in found.keys)])
        print(f"\n{found.schema_source}")
    return OK


def _print_overview(found: Description) -> None:
    records, files = counted(found.records, "record"), counted(found.files, "file")
    sizes = f", of {format_range(*found.payload_sizes)} bytes each" if found.payload_sizes else ""
    if found.sampled:
        print(f"A sample of {records}, from the start of {found.files_read:,} of {files}{sizes}.")
        print("The rest may differ: --all reads everything.")
    else:
        print(f"{records} in {files}{sizes}.")
    if found.decode_error and not found.examples:
        print("The payloads are not Examples. read_records gives their bytes.")
    elif error := found.decode_error:
        others, first = found.records - found.examples, f"{error.path}, record {error.index}"
        print(f"Not Examples, and left out below: {others:,}. The first is {printable(first)}.")
    if found.keys_truncated:
        print(f"Only the first {MAX_KEYS:,} keys are shown.")


def _row(key: KeyDescription, examples: int) -> tuple[str, ...]:
    length = format_range(*key.lengths) if key.lengths else ""
    if key.steps:
        steps = "1 step" if key.steps == (1, 1) else f"{format_range(*key.steps)} steps"
        length = f"{steps} of {length}" if length else steps
    present = "all" if key.present == examples else f"{key.present:,} of {examples:,}"
    return key.key, " and ".join(key.kinds) or "no kind", present, length, key.values
