"""Write a corrected copy of a detection dataset.

Only what is asked for is changed, and every change is counted. `check` prints the command that
corrects each mistake that it finds.
"""

from __future__ import annotations

import argparse
import dataclasses

from tfrecord_lite._wording import counted, printable
from tfrecord_lite.cli.arguments import (
    add_json,
    add_sources,
    as_flag,
    non_negative_int,
    sources,
    values_of,
)
from tfrecord_lite.cli.detection.common import (
    add_label_map,
    add_shared_fixes,
    print_changes,
    shared_fixes,
)
from tfrecord_lite.cli.output import OK, print_json
from tfrecord_lite.cli.writing import add_layout, input_options, layout_options, print_written

_SWITCHES = {
    "drop_bad_boxes": "drop boxes that are inverted, empty, not finite or repeated",
    "normalize": "divide boxes and keypoints that are in pixels by the image's size",
    "swap_xy": "exchange the x and y lists",
    "swap_divisors": "correct boxes whose x was divided by the height and y by the width",
    "relabel": "set each label to the id that --label-map gives its class text",
    "dedupe": "drop records that repeat an image, unless they label it differently",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="a file for one split, or a folder such as fixed/ for one file per input file",
    )
    add_label_map(parser)
    add_shared_fixes(parser)
    for name, about in _SWITCHES.items():
        parser.add_argument(as_flag(name, True), action="store_true", help=about)
    parser.add_argument(
        "--exclude",
        action="append",
        metavar="SOURCE",
        help="drop the records whose image is in this source, such as another split",
    )
    parser.add_argument(
        "--max-side",
        type=non_negative_int,
        metavar="N",
        help="scale images down so that their longer side has at most N pixels",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="count the changes, but write nothing"
    )
    add_layout(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    from tfrecord_lite.detection import fix

    result = fix(
        sources(arguments),
        arguments.output,
        progress=True,
        **values_of(arguments, "label_map", "exclude", "max_side", "dry_run", *_SWITCHES),
        **shared_fixes(arguments),
        **input_options(arguments),
        **layout_options(arguments),
    )
    if arguments.json:
        summary = vars(result) | {
            "changes": {name: dataclasses.asdict(each) for name, each in result.changes.items()},
            "outputs": [output._asdict() for output in result.outputs],
            "label_map": None if result.label_map is None else dict(result.label_map),
        }
        print_json(summary)
        return OK
    print_changes(result.changes)
    kept = f"{result.records:,} of {counted(result.records_read, 'record')}"
    if arguments.dry_run:
        print(f"\nDry run: would keep {kept}. Nothing was written.")
        return OK
    print(f"\nKept {kept}:")
    print_written(result.outputs, as_json=False)
    if result.label_map_path:
        print(f"The label map for these records is {printable(result.label_map_path)}")
    return OK
