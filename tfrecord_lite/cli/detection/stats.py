"""Count the classes, and the sizes of boxes and images.

Reads detection or classification data. Files named like train, val and test get a column each.
"""

from __future__ import annotations

import argparse
import dataclasses

from tfrecord_lite.cli.arguments import add_json, add_sources, add_where, reading_options, sources
from tfrecord_lite.cli.detection.common import add_label_map, print_tables
from tfrecord_lite.cli.output import OK, print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    add_label_map(parser)
    add_where(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from tfrecord_lite.detection.metrics.stats import stats, stats_tables

    options = reading_options(arguments)
    result = stats(
        sources(arguments), arguments.label_map, where=arguments.where, progress=True, **options
    )
    if arguments.json:
        print_json(dataclasses.asdict(result))
        return OK
    print_tables(stats_tables(result))
    if result.records and not any(each.images for each in result.classes.values()):
        print("\nFound no true boxes or image classes. `describe` lists what the records hold.")
    return OK
