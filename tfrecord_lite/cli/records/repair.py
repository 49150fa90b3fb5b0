"""Copy the intact records to a new file.

Prints what was kept, lost and guessed, and exits with 1 if anything was lost.
"""

from __future__ import annotations

import argparse

from tfrecord_lite._wording import counted, printable
from tfrecord_lite.cli.arguments import add_json, add_sources, sources
from tfrecord_lite.cli.output import DATA_FAULT, OK, print_json
from tfrecord_lite.cli.records.print_damage import print_faults, report_as_json
from tfrecord_lite.cli.writing import add_output, add_overwrite, input_options
from tfrecord_lite.tools.verify import Report, repair


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser, can_skip=False)
    add_output(parser, "compressed if it ends in .gz or .zlib")
    add_overwrite(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    report = repair(
        sources(arguments),
        arguments.output,
        overwrite=arguments.overwrite,
        progress=True,
        **input_options(arguments),
    )
    if arguments.json:
        extra = {
            "output": report.output,
            "lost_bytes": report.lost_bytes,
            "guesses": report.guesses,
        }
        print_json(report_as_json(report) | extra)
    else:
        print_faults(report)
        _print_summary(report)
    return OK if report.ok else DATA_FAULT


def _print_summary(report: Report) -> None:
    where = f"in {printable(report.output)}" if report.output else "so nothing was written"
    print(f"Kept:    {counted(report.records, 'record')}, {where}")
    lost = (
        f"at least {counted(report.lost_bytes, 'byte')} in {counted(len(report.errors), 'place')}"
    )
    print(f"Lost:    {'nothing' if report.ok else lost}")
    guessed = (
        f"{counted(report.guesses, 'record start')}. If your payloads contain TFRecord data, "
        "some of the kept records may come from inside a payload."
    )
    print(f"Guessed: {guessed if report.guesses else 'nothing'}")
