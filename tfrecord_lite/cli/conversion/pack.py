"""Make records from annotations and images, or from tables.

If anything is invalid, this lists every problem, writes nothing and exits with 1.
"""

from __future__ import annotations

import argparse

from tfrecord_lite.cli.conversion import annotation_formats, table_formats


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(title="formats", metavar="FORMAT", required=True)
    annotation_formats.add_pack_formats(subparsers)
    table_formats.add_pack_formats(subparsers)


def run(arguments: argparse.Namespace) -> int:
    return int(arguments.convert(arguments))
