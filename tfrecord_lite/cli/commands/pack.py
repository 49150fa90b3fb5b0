"""Make records from annotations and pictures, or from tables.

If anything is invalid, lists every case, writes nothing and exits with 1.
"""

from __future__ import annotations

import argparse

from tfrecord_lite.cli.annotations import convert_and_report, format_parsers
from tfrecord_lite.cli.tables import add_pack_formats
from tfrecord_lite.cli.writing import add_writing, writing_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(title="formats", metavar="FORMAT", required=True)
    for name, each in format_parsers(subparsers, "Write records and a label map from"):
        each.set_defaults(convert=_pack, ignore_exif=False)
        each.add_argument(
            "input", metavar="INPUT", help="the annotation file or the dataset's folder"
        )
        each.add_argument(
            "-o",
            "--output",
            required=True,
            metavar="OUT",
            help="the record file. A dataset's own splits each get one, named as --split names it",
        )
        each.add_argument(
            "--label-map", metavar="FILE", help="the ids (default: the sorted names, from 1)"
        )
        if name != "folders":
            each.add_argument("--images", metavar="DIR", help="the pictures, if they are elsewhere")
            each.add_argument(
                "--ignore-exif",
                action="store_true",
                help="the boxes were drawn on the pixels as stored, without their EXIF rotation",
            )
        add_writing(each)
    add_pack_formats(subparsers)


def run(arguments: argparse.Namespace) -> int:
    return int(arguments.convert(arguments))


def _pack(arguments: argparse.Namespace) -> int:
    from tfrecord_lite.detection.annotations import pack

    options = writing_options(arguments)
    return convert_and_report(
        arguments, pack, input=arguments.input, ignore_exif=arguments.ignore_exif, **options
    )
