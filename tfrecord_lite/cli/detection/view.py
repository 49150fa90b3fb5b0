"""Show the images and their boxes as a gallery, a contact sheet or a folder of images."""

from __future__ import annotations

import argparse
import sys
from contextlib import suppress
from typing import Any

from tfrecord_lite._wording import counted, printable
from tfrecord_lite.cli.arguments import (
    add_json,
    add_selection,
    add_sources,
    non_negative_int,
    reading_options,
    selection_options,
    sources,
    values_of,
)
from tfrecord_lite.cli.detection.common import add_image_key, add_label_key, add_label_map, score
from tfrecord_lite.cli.output import OK, print_json
from tfrecord_lite.cli.writing import add_overwrite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    destination = parser.add_mutually_exclusive_group(required=True)
    destination.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="x.html for a gallery, x.png or x.jpg for a contact sheet, "
        "or a folder for one PNG per record",
    )
    destination.add_argument(
        "--serve",
        action="store_true",
        help="serve a gallery of any size on 127.0.0.1, and print its URL",
    )
    parser.add_argument(
        "--port", type=non_negative_int, metavar="N", help="for --serve (default: any free port)"
    )
    add_selection(parser, default_limit="2,000 in a gallery file, 48 on a sheet, otherwise all")
    parser.add_argument(
        "--sort",
        choices=["errors"],
        help="put the records with the most false and missed boxes first",
    )
    add_label_map(parser)
    parser.add_argument(
        "--images", metavar="DIR", help="a folder with the images of records that have no pixels"
    )
    parser.add_argument(
        "--min-score",
        type=score,
        default=0.5,
        metavar="SCORE",
        help="hide predictions below this score; a gallery's slider starts here (default: 0.5)",
    )
    add_image_key(parser)
    add_label_key(parser)
    add_overwrite(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    names = ("label_map", "images", "sort", "min_score", "image_key", "label_key", "shape")
    options = (
        values_of(arguments, *names) | selection_options(arguments) | reading_options(arguments)
    )
    return _serve(arguments, options) if arguments.serve else _write(arguments, options)


def _serve(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    # Imported here, so that the other commands start without Pillow and the drawing code.
    from tfrecord_lite.viz import serve

    if arguments.json:
        raise ValueError("--serve prints only its URL, so leave out --json")
    # A served gallery always continues after damage.
    options.pop("on_corrupt", None)
    # Python cannot exit while a thread waits in a buffered read of standard input.
    inputs = [getattr(source, "raw", source) for source in sources(arguments)]
    with serve(inputs, port=arguments.port or 0, **options) as server, suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        print("Open this address in a browser. Ctrl+C stops the server.", file=sys.stderr)
        server.wait()
    return OK


def _write(arguments: argparse.Namespace, options: dict[str, Any]) -> int:
    from tfrecord_lite.viz import view
    from tfrecord_lite.viz.options import without_pixels_note
    from tfrecord_lite.viz.shown_records import left_out_note

    if arguments.port is not None:
        raise ValueError("--port needs --serve in place of -o")
    options.setdefault("on_corrupt", "stop")
    result = view(
        sources(arguments),
        arguments.output,
        overwrite=arguments.overwrite,
        progress=True,
        **options,
    )
    if arguments.json:
        counts = ("records", "total", "with_problems", "without_pixels")
        print_json({"output": arguments.output} | {name: getattr(result, name) for name in counts})
    else:
        records = counted(result.records, "record")
        print(f"Wrote a {result.kind} of {records} to {printable(arguments.output)}")
        if result.has_more:
            print(left_out_note(result))
        if result.with_problems:
            print(f"{counted(result.with_problems, 'record')} could not be shown in full.")
        if result.without_pixels:
            print(without_pixels_note(result.without_pixels, has_folder=bool(arguments.images)))
    if result.damage:
        raise result.damage
    return OK
