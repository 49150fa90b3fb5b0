"""The table formats of `pack` and `unpack`."""

from __future__ import annotations

import argparse
import importlib
import sys
from typing import IO, Any

from tfrecord_lite.cli.arguments import (
    add_json,
    add_key_edits,
    add_selection,
    add_sources,
    key_edit_options,
    reading_options,
    selection_options,
    sources,
    values_of,
)
from tfrecord_lite.cli.output import OK
from tfrecord_lite.cli.records.print_fields import add_proto
from tfrecord_lite.cli.writing import (
    add_output,
    add_overwrite,
    add_writing,
    print_written,
    writing_options,
)
from tfrecord_lite.datasets.splits import Written

# Each is named as its module in `interop` is.
_FORMATS = {
    "jsonl": "JSON Lines, one object per record",
    "parquet": "Parquet, one row per record",
    "table": "a CSV or TSV table, one row per record",
}
# The arguments that only one format has.
_FORMAT_OPTIONS = ("delimiter", "columns", "encoding", "decimal", "null", "text", "proto")


def add_pack_formats(subparsers: Any) -> None:
    for name, about in _FORMATS.items():
        parser = subparsers.add_parser(
            name, help=about, description=f"Write records from {about}. Types are inferred."
        )
        inputs = "a file, glob, folder or URL; - for standard input"
        parser.add_argument("sources", nargs="+", metavar="INPUT", help=inputs)
        add_output(parser, "the record file, compressed if it ends in .gz or .zlib")
        add_writing(parser)
        unrounded = 'keep this key\'s numbers unrounded, as bytes that Raw("float64") reads'
        _add_repeated(parser, "--float64", "KEY", unrounded)
        if name == "table":
            _add_csv_reading(parser)
        add_json(parser)
        parser.set_defaults(convert=_pack, table_format=name)


def add_unpack_formats(subparsers: Any) -> None:
    for name, about in _FORMATS.items():
        parser = subparsers.add_parser(
            name, help=about, description=f"Write records as {about}. `pack {name}` reads it back."
        )
        add_sources(parser)
        add_selection(parser)
        add_key_edits(parser)
        file = "a file" if name == "parquet" else "a file, compressed if it ends in .gz"
        add_output(parser, f"{file}; - for standard output")
        if name == "table":
            _add_delimiter(parser, "a tab if OUT ends in .tsv, else a comma")
        if name == "jsonl":
            add_proto(parser)
        add_overwrite(parser)
        add_json(parser)
        parser.set_defaults(convert=_unpack, table_format=name)


def add_encoding(parser: argparse.ArgumentParser) -> None:
    about = "the encoding, such as cp1252 (default: UTF-8)"
    parser.add_argument("--encoding", metavar="NAME", help=about)


def _add_delimiter(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--delimiter",
        metavar="CHAR",
        help=f"the character between cells, or the word tab (default: {default})",
    )


def _add_csv_reading(parser: argparse.ArgumentParser) -> None:
    _add_delimiter(parser, "detected")
    parser.add_argument(
        "--columns", metavar="NAMES", help="the keys of a file without a header, such as age,job"
    )
    add_encoding(parser)
    parser.add_argument(
        "--decimal",
        choices=(".", ","),
        metavar="MARK",
        help="the decimal mark, a point or a comma (default: detected for each column)",
    )
    _add_repeated(parser, "--null", "CELL", "a cell that stands for a missing value, such as NA")
    _add_repeated(
        parser, "--text", "KEY", "store this column as text even if it looks like numbers"
    )


def _add_repeated(parser: argparse.ArgumentParser, flag: str, metavar: str, about: str) -> None:
    about += "; may be repeated"
    parser.add_argument(flag, action="append", default=[], metavar=metavar, help=about)


def _pack(arguments: argparse.Namespace) -> int:
    if arguments.output == "-":
        raise ValueError("records cannot go to standard output: give -o a file name")
    written = _module(arguments).pack(
        sources(arguments),
        arguments.output,
        float64=arguments.float64,
        progress=True,
        **writing_options(arguments),
        **values_of(arguments, *_FORMAT_OPTIONS),
    )
    print_written(written, arguments.json)
    return OK


def output_of(arguments: argparse.Namespace) -> str | IO[bytes]:
    if arguments.output != "-":
        return str(arguments.output)
    if arguments.json:
        raise ValueError("--json and -o - would both print to standard output: give only one")
    return sys.stdout.buffer


def _unpack(arguments: argparse.Namespace) -> int:
    to_stdout = arguments.output == "-"
    records = _module(arguments).unpack(
        sources(arguments),
        output_of(arguments),
        overwrite=arguments.overwrite,
        progress=not (to_stdout and sys.stdout.isatty()),
        **reading_options(arguments),
        **selection_options(arguments),
        **key_edit_options(arguments),
        **values_of(arguments, *_FORMAT_OPTIONS),
    )
    if not to_stdout:
        print_written([Written(None, [arguments.output], records)], arguments.json)
    return OK


def _module(arguments: argparse.Namespace) -> Any:
    return importlib.import_module(f"tfrecord_lite.interop.{arguments.table_format}")
