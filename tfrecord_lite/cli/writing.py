"""The arguments and the summary of the commands that write records."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from tfrecord_lite._wording import counted
from tfrecord_lite.cli.arguments import add_seed, non_negative_int, reading_options, values_of
from tfrecord_lite.cli.output import print_json, print_table
from tfrecord_lite.datasets.splits import Written
from tfrecord_lite.tools.sorting import MEMORY_BYTES

_SIZE = re.compile(r"([0-9]{0,18}\.?[0-9]{1,18}) ?(?:([kmgt])(i?))?b?", re.IGNORECASE | re.ASCII)


def add_output(parser: argparse.ArgumentParser, about: str, metavar: str = "OUT") -> None:
    parser.add_argument("-o", "--output", required=True, metavar=metavar, help=about)


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace existing output files, but never an input"
    )


def add_layout(parser: argparse.ArgumentParser) -> None:
    """Add the flags for the output's shards and compression, and `--overwrite`."""
    add_overwrite(parser)
    layout = parser.add_mutually_exclusive_group()
    layout.add_argument(
        "--shards",
        type=non_negative_int,
        metavar="N",
        help="assign the records round-robin to N files, OUT-00000-of-0000N and so on",
    )
    layout.add_argument(
        "--max-shard-bytes",
        type=byte_count,
        metavar="SIZE",
        help="start a new shard before one exceeds this size, uncompressed, such as 200MB",
    )
    parser.add_argument(
        "--compression",
        default="auto",
        metavar="KIND",
        help="auto (the default: by OUT's suffix, .gz or .zlib), none, gzip or zlib",
    )


def add_writing(parser: argparse.ArgumentParser) -> None:
    """Add the flags for the output's layout and splits. `writing_options` gives their values."""
    add_layout(parser)
    parser.add_argument(
        "--split",
        action="append",
        metavar="NAME=FRACTION,...",
        help="divide the records at random, such as train=0.8,val=0.2. OUT data.tfrecord gives "
        "data-train.tfrecord, data/ gives data/train.tfrecord, and {split} in OUT is replaced",
    )
    add_seed(parser)


def add_memory(parser: argparse.ArgumentParser, verb: str, default_folder: str) -> None:
    """Add `--memory` and `--temp-dir`."""
    about = f"how much to {verb} in memory before using temporary files (default: 256MiB)"
    parser.add_argument(
        "--memory", type=byte_count, default=MEMORY_BYTES, metavar="SIZE", help=about
    )
    about = f"where temporary files go (default: {default_folder})"
    parser.add_argument("--temp-dir", metavar="DIR", help=about)


def input_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """`reading_options`, for a function whose `compression` is that of its output."""
    options = reading_options(arguments)
    options["input_compression"] = options.pop("compression")
    return options


def layout_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return values_of(arguments, "shards", "max_shard_bytes", "compression", "overwrite")


def writing_options(arguments: argparse.Namespace) -> dict[str, Any]:
    splits = arguments.split and ",".join(arguments.split)
    return {"splits": splits, "seed": arguments.seed, **layout_options(arguments)}


def written_as_json(written: Sequence[Written]) -> dict[str, Any]:
    return {
        "records": sum(output.records for output in written),
        "outputs": [output._asdict() for output in written],
    }


def print_written(written: Sequence[Written], as_json: bool) -> None:
    if as_json:
        print_json(written_as_json(written))
        return
    rows = []
    for split, paths, records in written:
        more = f" and {counted(len(paths) - 1, 'more shard')}" if len(paths) > 1 else ""
        rows.append([*([split] if split else []), counted(records, "record"), paths[0] + more])
    print_table(rows)


def byte_count(text: str) -> int:
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise argparse.ArgumentTypeError(
            f"expected a size such as 1000000, 200MB or 1.5GiB, not {text!r}"
        )
    power = " kmgt".index((match[2] or " ").lower())
    unit: int = (1024 if match[3] else 1000) ** power
    return int(Fraction(match[1]) * unit)
