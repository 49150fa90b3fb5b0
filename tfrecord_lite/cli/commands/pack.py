"""Make records from annotations and images, or from tables.

If anything is invalid, this lists every problem, writes nothing and exits with 1.
"""

from __future__ import annotations

import argparse

from tfrecord_lite.cli import annotations as annotation_formats
from tfrecord_lite.cli import tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(title="formats", metavar="FORMAT", required=True)
    annotation_formats.add_pack_formats(subparsers)
    tables.add_pack_formats(subparsers)


def run(arguments: argparse.Namespace) -> int:
    return int(arguments.convert(arguments))
