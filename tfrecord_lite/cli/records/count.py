"""Print the number of records."""

from __future__ import annotations

import argparse

from tfrecord_lite.cli.arguments import add_json, add_sources, add_where, reading_options, sources
from tfrecord_lite.cli.output import OK, print_json
from tfrecord_lite.datasets.reader import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    add_where(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    records = count(sources(arguments), where=arguments.where, **reading_options(arguments))
    if arguments.json:
        print_json({"records": records})
    else:
        print(records)
    return OK
