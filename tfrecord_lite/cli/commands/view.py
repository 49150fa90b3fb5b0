"""Show the pictures and their boxes: as a gallery, a contact sheet or a folder of pictures."""

from __future__ import annotations

import argparse
import re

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
        help="x.html for a gallery, x.png or x.jpg for a contact sheet, or else a folder",
    )
    parser.add_argument(
        "-n",
        type=non_negative_int,
        help="how many records (default: 2,000 in a gallery, 48 on a sheet, all in a folder)",
    )
    add_label_map(parser)
    parser.add_argument("--images", metavar="DIR", help="the pictures of records without pixels")
    parser.add_argument(
        "--min-score",
        type=score,
        default=0.5,
        metavar="SCORE",
        help="hide weaker predictions; in a gallery, where the slider starts (default: 0.5)",
    )
    parser.add_argument("--image-key", metavar="KEY", help="the key that holds the picture")
    parser.add_argument("--label-key", metavar="KEY", help="the key that holds the picture's class")
    parser.add_argument(
        "--shape",
        type=_shape,
        help="of raw pixels, height first: 28x28, 3x32x32, or with keys, rows,cols,3",
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    # Loaded here, so that the other commands start without it.
    from tfrecord_lite.viz.viewing import view

    viewed = view(
        sources(arguments),
        arguments.output,
        label_map=arguments.label_map,
        images=arguments.images,
        limit=arguments.n,
        min_score=arguments.min_score,
        image_key=arguments.image_key,
        label_key=arguments.label_key,
        shape=arguments.shape,
        **reading_options(arguments),
    )
    if arguments.json:
        counts = ("records", "total", "with_problems", "without_pixels")
        print_json({"output": arguments.output} | {name: getattr(viewed, name) for name in counts})
    else:
        records = counted(viewed.records, "record")
        print(f"Wrote a {viewed.kind} of {records} to {printable(arguments.output)}")
        if viewed.left_out:
            print(viewed.left_out)
        if viewed.with_problems:
            print(f"{counted(viewed.with_problems, 'record')} could not be shown in full.")
        if viewed.without_pixels:
            advice = "No picture in --images has such a name."
            if not arguments.images:
                advice = "--images DIR takes the pictures from a folder."
            print(f"{counted(viewed.without_pixels, 'record')} had no pixels. {advice}")
    if viewed.damage:
        raise viewed.damage
    return OK


def _shape(text: str) -> list[int | str]:
    has_keys = re.search(r"[^\d\s,xX*()\[\]-]", text)
    parts = re.split("," if has_keys else r"\s*[,xX*\s]\s*", text.strip("()[] "))
    shape = [int(part) if part.isdecimal() else part for part in map(str.strip, parts)]
    if len(shape) not in (2, 3) or not all(s and (has_keys or isinstance(s, int)) for s in shape):
        raise argparse.ArgumentTypeError(
            f"expected two or three sizes, such as 28x28, 32x32x3 or rows,cols,3, not {text!r}"
        )
    return shape
