"""Turn records into pictures and annotations, or into tables.

`pack` takes the result back.
"""

from __future__ import annotations

import argparse

from tfrecord_lite.cli.annotations import convert_and_report, format_parsers
from tfrecord_lite.cli.arguments import add_sources, reading_options, sources
from tfrecord_lite.cli.tables import add_unpack_formats


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(title="formats", metavar="FORMAT", required=True)
    for name, each in format_parsers(subparsers, "Write records as"):
        each.set_defaults(convert=_unpack, predictions=False, min_score=0.0, label_key=None)
        add_sources(each)
        each.add_argument(
            "-o", "--output", required=True, metavar="DIR", help="a folder; nothing is replaced"
        )
        each.add_argument("--label-map", metavar="FILE", help="the classes' names and ids")
        each.add_argument("--images", metavar="DIR", help="pictures for records without pixels")
        if name == "folders":
            each.add_argument("--label-key", metavar="KEY", help="the feature with the class")
            continue
        where = ": DIR/results.json, or only that if DIR ends in .json" * (name == "coco")
        each.add_argument(
            "--predictions", action="store_true", help=f"export inference output{where}"
        )
        each.add_argument(
            "--min-score", type=float, default=0.0, metavar="S", help="leave out weaker predictions"
        )
    add_unpack_formats(subparsers)


def run(arguments: argparse.Namespace) -> int:
    return int(arguments.convert(arguments))


def _unpack(arguments: argparse.Namespace) -> int:
    from tfrecord_lite.detection.annotations import unpack

    own = {name: getattr(arguments, name) for name in ("predictions", "min_score", "label_key")}
    options = own | reading_options(arguments)
    return convert_and_report(arguments, unpack, source=sources(arguments), **options)
