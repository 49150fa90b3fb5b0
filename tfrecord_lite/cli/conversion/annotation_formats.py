"""The annotation formats of `pack` and `unpack`: their flags, and the report that they print."""

from __future__ import annotations

import argparse
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

from tfrecord_lite._wording import counted, printable
from tfrecord_lite.cli.arguments import (
    add_json,
    add_selection,
    add_sources,
    reading_options,
    selection_options,
    sources,
    values_of,
)
from tfrecord_lite.cli.conversion.table_formats import add_encoding
from tfrecord_lite.cli.detection import common
from tfrecord_lite.cli.output import OK, print_json
from tfrecord_lite.cli.writing import (
    add_output,
    add_overwrite,
    add_writing,
    print_written,
    writing_options,
    written_as_json,
)

if TYPE_CHECKING:
    from tfrecord_lite.detection import Conversion

_BOX_FORMATS = {
    "coco": "COCO JSON, with masks and keypoints",
    "voc": "Pascal VOC, one XML file per image, with class masks",
    "yolo": "YOLO, one text file per image",
    "csv": "CSV, one row per box",
}
_PACK_FORMATS = {**_BOX_FORMATS, "folders": "one folder per class, for classification"}
_UNPACK_FORMATS = {**_PACK_FORMATS, "images": "image files alone, from any records"}
_KEPT_IDS = {
    "coco": "use COCO's category ids",
    "yolo": "use YOLO's class numbers plus 1 as ids",
    "voc": "use the class numbers of labelmap.txt as ids",
}
_KEYWORDS = (
    *("images", "label_map", "keep_ids", "keep_splits", "predictions", "min_score", "columns"),
    *("masks", "ignore_exif", "convert_images", "label_key", "image_key", "shape", "skip_invalid"),
    *("encoding", "as_truth", "overwrite"),
)


def add_pack_formats(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    for name, about in _PACK_FORMATS.items():
        description = f"Write records and a label map from {about}."
        parser = subparsers.add_parser(name, help=about, description=description)
        parser.set_defaults(convert=_convert, is_pack=True, format=name)
        add = parser.add_argument
        add("input", metavar="INPUT", help="the annotation file or the dataset's folder")
        add_output(
            parser, "the record file or a folder; a dataset with splits gets one file per split"
        )
        add(
            "--label-map",
            metavar="FILE",
            help="the class ids (default: the dataset's own, or else the sorted names from 1)",
        )
        if name in _KEPT_IDS:
            add(
                "--keep-ids",
                action=argparse.BooleanOptionalAction,
                default=True,
                help=_KEPT_IDS[name] + " (on by default)",
            )
        add(
            "--keep-splits",
            action=argparse.BooleanOptionalAction,
            default=True,
            help="write each of the dataset's splits to its own file (on by default)",
        )
        if name == "csv":
            add_encoding(parser)
            add(
                "--columns",
                metavar="NAMES",
                help="the columns in order, such as filename,xmin,ymin,xmax,ymax,class. A box may "
                "also be xmin,ymin,width,height or x_center,y_center,width,height; _ ignores a "
                "column",
            )
        if name in _BOX_FORMATS:
            add("--images", metavar="DIR", help="the images' folder, if it is outside the dataset")
            add(
                "--predictions",
                action="store_true",
                help="store the boxes and scores as predictions, not as ground truth",
            )
            add("--as-truth", action="store_true", help="store scored boxes as ground truth")
            add(
                "--ignore-exif",
                action="store_true",
                help="ignore EXIF rotations, for boxes that were drawn on the unrotated image",
            )
        add(
            "--convert-images",
            action=argparse.BooleanOptionalAction,
            default=True,
            help="store the images that training cannot decode, such as WebP, as PNG, or else "
            "refuse them",
        )
        common.add_shared_fixes(parser)
        add_writing(parser)
        _add_common(parser, name)


def add_unpack_formats(subparsers: argparse._SubParsersAction[argparse.ArgumentParser]) -> None:
    for name, about in _UNPACK_FORMATS.items():
        parser = subparsers.add_parser(name, help=about, description=f"Write {about}.")
        parser.set_defaults(convert=_convert, is_pack=False, format=name)
        add_sources(parser)
        add = parser.add_argument
        add_output(parser, "the folder to write into", "DIR")
        add("--images", metavar="DIR", help="where to find the images of records that hold none")
        add(
            "--keep-splits",
            action=argparse.BooleanOptionalAction,
            help="make a split of every file, whatever its name, or pool them all (default: keep "
            "files such as train.record and val.record apart)",
        )
        if name != "images":
            add("--label-map", metavar="FILE", help="the names and ids of the classes")
        if name == "folders":
            common.add_label_key(parser)
        if name in _BOX_FORMATS:
            about = "export the predictions in place of the ground truth"
            if name == "coco":
                about += ", as DIR/results.json; with -o NAME.json, write only that file"
            add("--predictions", action="store_true", help=about)
            about = "with --predictions, leave out those that have a lower score"
            add("--min-score", type=common.score, default=0.0, metavar="SCORE", help=about)
        else:
            common.add_image_key(parser)
        add_overwrite(parser)
        add_selection(parser)
        _add_common(parser, name)


def _add_common(parser: argparse.ArgumentParser, format: str) -> None:
    add = parser.add_argument
    if format in ("coco", "voc") or (format == "yolo" and parser.get_default("is_pack")):
        add("--no-masks", dest="masks", action="store_false", help="leave the masks out")
    add("--skip-invalid", action="store_true", help="leave out the images that have a problem")
    add_json(parser)


def _convert(arguments: argparse.Namespace) -> int:
    # Imported here, so that the other commands start faster.
    from tfrecord_lite.detection import AnnotationError, pack, unpack

    format, output = arguments.format, arguments.output
    options = values_of(arguments, *_KEYWORDS)
    try:
        if arguments.is_pack:
            options |= common.shared_fixes(arguments) | writing_options(arguments)
            report = pack(format, arguments.input, output, progress=True, **options)
        else:
            options |= reading_options(arguments) | selection_options(arguments)
            report = unpack(format, sources(arguments), output, progress=True, **options)
    except AnnotationError as error:
        if arguments.json and error.problems:
            problems = [problem._asdict() for problem in error.problems]
            print_json(written_as_json([]) | {"problems": problems})
        raise
    return _print_report(report, arguments)


def _print_report(report: Conversion, arguments: argparse.Namespace) -> int:
    if arguments.json:
        more = {name: getattr(report, name) for name in ("objects", "label_map", "skipped")}
        more["changes"] = {option: asdict(change) for option, change in report.changes.items()}
        problems = [problem._asdict() for problem in report.problems]
        print_json(written_as_json(report.outputs) | more | {"problems": problems})
        return OK
    for problem in report.problems:
        print(f"skipped: {printable(str(problem))}", file=sys.stderr)
    print_written(report.outputs, as_json=False)
    if report.label_map:
        print(f"Label map: {printable(report.label_map)}")
    if report.changes:
        common.print_changes(report.changes)
    if report.skipped:
        print(f"Skipped {counted(report.skipped, 'invalid image')}")
    return OK
