"""Copy the intact records to a new file.

Says what was kept, lost and guessed, and exits with 1 if anything was lost.
"""

from __future__ import annotations

import argparse

from tfrecord_lite.cli.arguments import (
    add_json,
    add_sources,
    reading_options,
    sources,
    with_folder_made,
)
from tfrecord_lite.cli.damage import print_faults, report_as_json
from tfrecord_lite.cli.output import DATA_FAULT, OK, counted, print_json, printable
from tfrecord_lite.datasets.verify import repair
from tfrecord_lite.errors import CorruptRecordError
from tfrecord_lite.storage.atomic import name_of, resolve_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser, can_skip=False)
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT", help="compressed if it ends in .gz or .zlib"
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    output = with_folder_made(arguments.output)
    report = repair(sources(arguments), output, progress=True, **reading_options(arguments))
    output = name_of(resolve_path(output))
    damage = [error for error in report.errors if isinstance(error, CorruptRecordError)]
    lost = sum(error.length for error in damage)
    guesses = sum(error.guessed for error in damage)
    is_written = report.ok or report.records > 0
    if arguments.json:
        written = {"output": output if is_written else None, "lost_bytes": lost, "guesses": guesses}
        print_json(report_as_json(report) | written)
        return OK if report.ok else DATA_FAULT

    print_faults(report)
    where = f"in {printable(output)}" if is_written else "so nothing was written"
    print(f"Kept:    {counted(report.records, 'record')}, {where}")
    places = f"at least {counted(lost, 'byte')} in {counted(len(report.errors), 'place')}"
    print(f"Lost:    {'nothing' if report.ok else places}")
    doubt = ": if payloads hold frames themselves, the records there may not be real ones"
    print(f"Guessed: {counted(guesses, 'record start') + doubt if guesses else 'nothing'}")
    return OK if report.ok else DATA_FAULT
