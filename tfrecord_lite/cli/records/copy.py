"""Select, edit, merge, reshard, recompress, shuffle or split records.

Payloads are copied byte for byte, unless one of their keys is removed or renamed. If anything
fails, nothing is written.
"""

from __future__ import annotations

import argparse

from tfrecord_lite.cli.arguments import (
    add_json,
    add_key_edits,
    add_selection,
    add_sources,
    key_edit_options,
    selection_options,
    sources,
)
from tfrecord_lite.cli.output import OK
from tfrecord_lite.cli.writing import add_writing, byte_count, print_written, writing_options
from tfrecord_lite.tools.copy.copy import copy
from tfrecord_lite.tools.sorting import MEMORY_BYTES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="a path or URL")
    add_selection(parser, has_seed=True)
    add_key_edits(parser)
    add_writing(parser)
    parser.add_argument(
        "--stratify",
        metavar="KEY",
        help="with --split, give each split its fraction of the records with each value of KEY",
    )
    parser.add_argument(
        "--group",
        metavar="KEY",
        help="with --split, keep the records that share a value of KEY, such as a video's id, in "
        "one split",
    )
    parser.add_argument(
        "--unique", metavar="KEY", help="keep only the first selected record with each value of KEY"
    )
    parser.add_argument(
        "--shuffle",
        action="store_true",
        help="shuffle all the records, even if they do not fit in memory",
    )
    parser.add_argument(
        "--memory",
        type=byte_count,
        default=MEMORY_BYTES,
        metavar="SIZE",
        help="how much to shuffle in memory before using temporary files (default: 256MiB)",
    )
    parser.add_argument(
        "--temp-dir", metavar="DIR", help="where temporary files go (default: OUT's folder)"
    )
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    written = copy(
        sources(arguments),
        arguments.output,
        stratify=arguments.stratify,
        group=arguments.group,
        unique=arguments.unique,
        shuffle=arguments.shuffle,
        memory_bytes=arguments.memory,
        temp_dir=arguments.temp_dir,
        progress=True,
        input_compression=arguments.input_compression,
        on_corrupt="skip" if arguments.skip_corrupt else "raise",
        max_record_bytes=arguments.max_record_bytes,
        **selection_options(arguments) | writing_options(arguments),
        **key_edit_options(arguments),
    )
    print_written(written, arguments.json)
    return OK
