"""Write an index beside each file.

NAME.idx is in NVIDIA DALI's format: one line per record, with its offset and size. Only the
headers are checked. To check the payloads too, run `verify`.
"""

from __future__ import annotations

import argparse

from tfrecord_lite._wording import counted, printable
from tfrecord_lite.cli.arguments import add_json, sources
from tfrecord_lite.cli.output import OK, print_json
from tfrecord_lite.cli.writing import add_overwrite
from tfrecord_lite.datasets.index import write_indexes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "a file, glob, folder, name@10 or URL; the files must be uncompressed"
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help=about)
    add_overwrite(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    written = list(write_indexes(sources(arguments), overwrite=arguments.overwrite, progress=True))
    if arguments.json:
        print_json({"indexes": [entry._asdict() for entry in written]})
    else:
        for entry in written:
            print(f"{printable(entry.output)}: {counted(entry.records, 'record')}")
    return OK
