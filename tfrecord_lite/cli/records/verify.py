"""List all damage.

Checks both checksums of every record in every file, and exits with 1 if any fails.
"""

from __future__ import annotations

import argparse

from tfrecord_lite._wording import counted
from tfrecord_lite.cli.arguments import add_json, add_sources, reading_options, sources
from tfrecord_lite.cli.output import DATA_FAULT, OK, print_json
from tfrecord_lite.cli.records.print_damage import print_faults, report_as_json
from tfrecord_lite.storage.shards import UnfinishedWriteError
from tfrecord_lite.tools.verify import verify


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser, can_skip=False)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    report = verify(sources(arguments), progress=True, **reading_options(arguments))
    intact = f"{counted(report.records, 'intact record')} in {counted(report.files, 'file')}"
    if arguments.json:
        print_json(report_as_json(report))
    elif report.ok:
        print(f"OK: {intact}.")
    else:
        print_faults(report)
        damaged = counted(len({error.path for error in report.errors}), "file")
        print(f"DAMAGED: {counted(len(report.errors), 'fault')} in {damaged}; {intact}.")
        is_unfinished = any(isinstance(error, UnfinishedWriteError) for error in report.errors)
        if report.records and not is_unfinished:
            print("To copy the intact records: tfrecord-lite repair SOURCE -o OUT")
    return OK if report.ok else DATA_FAULT
