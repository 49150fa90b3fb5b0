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
    values_of,
)
from tfrecord_lite.cli.output import OK
from tfrecord_lite.cli.writing import (
    add_memory,
    add_output,
    add_writing,
    input_options,
    print_written,
    writing_options,
)
from tfrecord_lite.tools.copy.copy import copy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    add_output(parser, "a path or URL")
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
    add_memory(parser, "shuffle", "OUT's folder")
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    written = copy(
        sources(arguments),
        arguments.output,
        memory_bytes=arguments.memory,
        progress=True,
        **values_of(arguments, "stratify", "group", "unique", "shuffle", "temp_dir"),
        **input_options(arguments),
        **selection_options(arguments) | writing_options(arguments),
        **key_edit_options(arguments),
    )
    print_written(written, arguments.json)
    return OK
