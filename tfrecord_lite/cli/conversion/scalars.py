"""`unpack scalars`: a TensorBoard log as a table."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from tfrecord_lite.cli.arguments import add_json, add_reading, reading_options, sources
from tfrecord_lite.cli.conversion.table_formats import output_of
from tfrecord_lite.cli.output import OK
from tfrecord_lite.cli.writing import add_output, add_overwrite, print_written
from tfrecord_lite.datasets.read_options import ReadOptions
from tfrecord_lite.datasets.splits import Written


def add_unpack_format(subparsers: Any) -> None:
    about = "TensorBoard's scalars, as a table of run, tag, step, wall_time and value"
    parser = subparsers.add_parser("scalars", help=about, description=f"Write {about}.")
    about = "a folder of runs, or an event file, glob or URL; - for standard input"
    parser.add_argument("sources", nargs="+", metavar="LOGDIR", help=about)
    add_output(
        parser, "a .csv, .tsv, .jsonl or .parquet file; - for CSV on standard output", "FILE"
    )
    add_reading(parser)
    add_overwrite(parser)
    add_json(parser)
    parser.set_defaults(convert=_unpack)


def _unpack(arguments: argparse.Namespace) -> int:
    # Imported here, so that the other commands start faster.
    from tfrecord_lite.interop.tables.scalar_files import writer_for
    from tfrecord_lite.interop.tables.unpack import open_output
    from tfrecord_lite.interop.tensorboard import find_event_files, read_scalars

    output, write = output_of(arguments), writer_for(arguments.output)
    options = ReadOptions(**reading_options(arguments))
    runs = find_event_files(sources(arguments), options.storage_options)
    with open_output(
        output, [*runs], options.storage_options, is_text=True, overwrite=arguments.overwrite
    ) as stream:
        columns = read_scalars(runs, options, progress=True)
        write(columns, stream)
    if not len(columns["step"]):
        print("The log holds no scalars.", file=sys.stderr)
    if arguments.output != "-":
        print_written([Written(None, [arguments.output], len(columns["step"]))], arguments.json)
    return OK
