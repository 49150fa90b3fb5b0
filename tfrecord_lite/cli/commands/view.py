"""Show the images and their boxes as a gallery, a contact sheet or a folder of images."""

from __future__ import annotations

import argparse

from tfrecord_lite.cli.arguments import (
    add_json,
    add_sources,
    non_negative_int,
    reading_options,
    sources,
)
from tfrecord_lite.cli.detections import add_label_map, score
from tfrecord_lite.cli.output import OK, counted, print_json, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="x.html for a gallery, x.png or x.jpg for a contact sheet, "
        "or a folder for one PNG per record",
    )
    parser.add_argument(
        "-n",
        type=non_negative_int,
        help="records to show (default: 2,000 in a gallery, 48 on a sheet, all in a folder)",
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
    parser.add_argument("--image-key", metavar="KEY", help="the key that holds the image")
    parser.add_argument("--label-key", metavar="KEY", help="the key that holds the image's class")
    parser.add_argument(
        "--shape",
        help="the shape of raw pixels, height before width: 28x28, 3x32x32, or keys: rows,cols,3",
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    # Imported here, so that the other commands start without Pillow and the drawing code.
    from tfrecord_lite.viz.viewing import left_out_note, view

    options = reading_options(arguments)
    options.setdefault("on_corrupt", "stop")
    result = view(
        sources(arguments),
        arguments.output,
        label_map=arguments.label_map,
        images=arguments.images,
        limit=arguments.n,
        min_score=arguments.min_score,
        image_key=arguments.image_key,
        label_key=arguments.label_key,
        shape=arguments.shape,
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
            if arguments.images:
                advice = "No image in --images matches their file names or source ids."
            else:
                advice = "--images DIR takes the images from a folder."
            print(f"{counted(result.without_pixels, 'record')} had no pixels. {advice}")
    if result.damage:
        raise result.damage
    return OK
