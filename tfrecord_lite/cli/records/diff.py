"""Compare the records of two sources.

Values are compared, not bytes. Records are paired by position, unless --by or --unordered is given.
The exit status is 0 if both hold the same records, and 1 if not.
"""

from __future__ import annotations

import argparse
import math
import sys
from decimal import ROUND_CEILING, Context

from tfrecord_lite._wording import counted, listed, location, printable
from tfrecord_lite.cli.arguments import (
    SOURCE_HELP,
    add_json,
    add_reading,
    non_negative_int,
    reading_options,
    values_of,
)
from tfrecord_lite.cli.output import DATA_FAULT, OK, print_json
from tfrecord_lite.cli.writing import add_memory
from tfrecord_lite.tools.diff.diff import Diff, Difference, diff

_SHOWN_KEYS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help=SOURCE_HELP)
    parser.add_argument("b", metavar="B", help="the source to compare it with")
    pairing = parser.add_mutually_exclusive_group()
    pairing.add_argument("--by", metavar="KEY", help="pair the records by the value of this key")
    pairing.add_argument("--unordered", action="store_true", help="ignore the order of the records")
    parser.add_argument(
        "--atol", type=float, default=0.0, metavar="X", help="let floats differ by at most X"
    )
    parser.add_argument(
        "--keep",
        action="append",
        metavar="KEYS",
        help="compare only these keys, with commas between them; * stands for any text",
    )
    parser.add_argument("--drop", action="append", metavar="KEYS", help="do not compare these keys")
    parser.add_argument(
        "--max-listed",
        type=non_negative_int,
        default=20,
        metavar="N",
        help="how many differences to describe; all are counted (default: 20)",
    )
    add_memory(parser, "sort", "the system's folder")
    add_reading(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    a, b = (sys.stdin.buffer if name == "-" else name for name in (arguments.a, arguments.b))
    result = diff(
        a,
        b,
        keep=arguments.keep and ",".join(arguments.keep),
        drop=arguments.drop and ",".join(arguments.drop),
        memory_bytes=arguments.memory,
        progress=True,
        **values_of(arguments, "by", "unordered", "atol", "max_listed", "temp_dir"),
        **reading_options(arguments),
    )
    if arguments.json:
        print_json(result.to_dict())
    elif result.equal:
        which = ", in the keys that were compared" if arguments.keep or arguments.drop else ""
        print(f"Both hold the same {counted(result.same, 'record')}{which}.")
        _print_float_differences(result)
    else:
        for difference in result.differences:
            _print_difference(difference, arguments.by)
        _print_summary(result, is_by_position=arguments.by is None and not arguments.unordered)
    return OK if result.equal else DATA_FAULT


def _print_difference(difference: Difference, by: str | None) -> None:
    title = {"changed": "changed", "only_in_a": "only in A", "only_in_b": "only in B"}
    records = [location(*each) for each in (difference.a, difference.b) if each]
    name = "" if difference.id is None else f" ({by} = {difference.id})"
    print(printable(f"{title[difference.kind]}: {' and '.join(records)}{name}"))
    lines = [f"{key}: {how}" for key, how in difference.keys.items()]
    if len(lines) > _SHOWN_KEYS:
        lines[_SHOWN_KEYS:] = [f"and {counted(len(lines) - _SHOWN_KEYS, 'more key')}"]
    for line in [difference.note] if difference.note else lines:
        print(f"  {printable(line)}")


def _print_float_differences(result: Diff) -> None:
    if not (gaps := result.float_differences):
        return
    key = max(gaps, key=gaps.__getitem__)
    if gaps[key] == math.inf:
        print(printable(f"Floats differ without limit: {key} has NaN or infinity on one side."))
    else:
        # Rounded up, so that the number works as --atol.
        bound = float(Context(2, ROUND_CEILING).create_decimal(gaps[key]))
        advice = "" if result.equal else " --atol sets how much is allowed."
        print(printable(f"Floats differ by at most {bound:g}, in {key}.{advice}"))


def _print_summary(result: Diff, *, is_by_position: bool) -> None:
    if more := result.changed + result.only_in_a + result.only_in_b - len(result.differences):
        print(f"Not listed: {counted(more, 'difference')}. --max-listed sets how many are.")
    print(
        f"Records: {result.same:,} the same, {result.changed:,} changed, "
        f"{result.only_in_a:,} only in A, {result.only_in_b:,} only in B."
    )
    if result.keys:
        print(printable(f"Keys that differ: {listed(result.keys, _SHOWN_KEYS)}"))
    _print_float_differences(result)
    if is_by_position and result.changed > max(result.same, 1):
        print("If the order may differ, as after a shuffle or --shards, use --by or --unordered.")
