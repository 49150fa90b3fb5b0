"""What `pack` and `unpack` share for the annotation formats: their arguments, and their report."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from tfrecord_lite.cli.arguments import add_json
from tfrecord_lite.cli.output import OK, counted, print_json, printable
from tfrecord_lite.cli.writing import print_written, written_as_json
from tfrecord_lite.errors import TFRecordError

if TYPE_CHECKING:
    from tfrecord_lite.detection.annotations import Conversion

_FORMATS = {
    "coco": "COCO JSON, with masks and keypoints",
    "voc": "Pascal VOC, one XML file a picture",
    "yolo": "YOLO, one text file a picture",
    "csv": "rows of filename, width, height, class, xmin, ymin, xmax, ymax",
    "folders": "one folder a class, for classification",
}


def format_parsers(subparsers: Any, verb: str) -> Iterator[tuple[str, argparse.ArgumentParser]]:
    """A parser for each format, to which the caller adds the arguments that come first."""
    for name, about in _FORMATS.items():
        parser = subparsers.add_parser(name, help=about, description=f"{verb} {about}.")
        parser.set_defaults(format=name, images=None, masks=True)
        yield name, parser
        if name == "coco":
            parser.add_argument(
                "--no-masks", dest="masks", action="store_false", help="leave the masks out"
            )
        parser.add_argument(
            "--skip-invalid",
            action="store_true",
            help="leave out the pictures that cannot be converted, and count them",
        )
        add_json(parser)


def convert_and_report(
    arguments: argparse.Namespace, convert: Callable[..., Conversion], **options: Any
) -> int:
    shared = ("images", "label_map", "masks", "skip_invalid")
    options |= {name: getattr(arguments, name) for name in shared}
    try:
        report = convert(arguments.format, output=arguments.output, progress=True, **options)
    except TFRecordError as error:
        if arguments.json and (problems := getattr(error, "problems", None)):
            print_json(written_as_json([]) | {"problems": [each._asdict() for each in problems]})
        raise
    if arguments.json:
        more = {name: getattr(report, name) for name in ("objects", "label_map", "skipped")}
        problems = [problem._asdict() for problem in report.problems]
        print_json(written_as_json(report.outputs) | more | {"problems": problems})
        return OK
    for problem in report.problems:
        print(f"skipped: {printable(str(problem))}", file=sys.stderr)
    print_written(report.outputs, as_json=False)
    if report.label_map:
        print(f"Label map: {printable(report.label_map)}")
    if report.skipped:
        print(f"Skipped {counted(report.skipped, 'invalid picture')}")
    return OK
