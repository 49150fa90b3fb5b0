"""Turn records into images and annotations, or into tables.

`pack` turns the result into records again.
"""

from __future__ import annotations

import argparse

from tfrecord_lite.cli.conversion import annotation_formats, scalars, table_formats


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(title="formats", metavar="FORMAT", required=True)
    annotation_formats.add_unpack_formats(subparsers)
    table_formats.add_unpack_formats(subparsers)
    scalars.add_unpack_format(subparsers)


def run(arguments: argparse.Namespace) -> int:
    return int(arguments.convert(arguments))
