"""The table formats of `pack` and `unpack`: jsonl and parquet."""

from __future__ import annotations

import argparse
import importlib
import sys
from typing import Any

from tfrecord_lite.cli.arguments import (
    add_json,
    add_sources,
    reading_options,
    sources,
    whole_number,
    with_folder_made,
)
from tfrecord_lite.cli.output import SOUND, counted, print_json, printable
from tfrecord_lite.datasets.shards import shard_name

_FORMATS = {"jsonl": "JSON Lines, one object a record", "parquet": "Parquet, one row a record"}


def add_pack_formats(subparsers: Any) -> None:
    for name, about in _FORMATS.items():
        parser = subparsers.add_parser(
            name, help=about, description=f"Write records from {about}. Types are inferred."
        )
        parser.add_argument(
            "sources",
            nargs="+",
            metavar="INPUT",
            help="a file, glob, folder or URL; - for standard input",
        )
        _add_output(parser, "compressed if it ends in .gz or .zlib")
        parser.add_argument(
            "--shards", type=whole_number, metavar="N", help="deal the records to N files"
        )
        parser.add_argument(
            "--float64",
            action="append",
            default=[],
            metavar="KEY",
            help='keep this key\'s numbers unrounded, as bytes that Raw("float64") reads; '
            "may be repeated",
        )
        add_json(parser)
        parser.set_defaults(convert=_pack, table_format=name)


def add_unpack_formats(subparsers: Any) -> None:
    for name, about in _FORMATS.items():
        parser = subparsers.add_parser(
            name, help=about, description=f"Write records as {about}. `pack {name}` takes it back."
        )
        add_sources(parser)
        gzip = ", compressed if it ends in .gz" if name == "jsonl" else ""
        _add_output(parser, f"a file{gzip}; - for standard output")
        add_json(parser)
        parser.set_defaults(convert=_unpack, table_format=name)


def _add_output(parser: argparse.ArgumentParser, about: str) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help=about)


def _pack(arguments: argparse.Namespace) -> int:
    if arguments.output == "-":
        raise ValueError("records cannot go to standard output: give -o a file name")
    records = _module(arguments).pack(
        sources(arguments),
        with_folder_made(arguments.output),
        float64=arguments.float64,
        shards=arguments.shards,
        progress=True,
    )
    total = arguments.shards or 0
    shards = [shard_name(arguments.output, number, total) for number in range(total)]
    return _report(arguments, records, shards or [arguments.output])


def _unpack(arguments: argparse.Namespace) -> int:
    is_piped = arguments.output == "-"
    if is_piped and arguments.json:
        raise ValueError("--json and -o - would both print to standard output: give only one")
    records = _module(arguments).unpack(
        sources(arguments),
        sys.stdout.buffer if is_piped else with_folder_made(arguments.output),
        progress=not (is_piped and sys.stdout.isatty()),
        **reading_options(arguments),
    )
    return SOUND if is_piped else _report(arguments, records, [arguments.output])


def _module(arguments: argparse.Namespace) -> Any:
    return importlib.import_module(f"tfrecord_lite.interop.{arguments.table_format}")


def _report(arguments: argparse.Namespace, records: int, paths: list[str]) -> int:
    if arguments.json:
        print_json({"records": records, "paths": paths})
    else:
        more = f" and {counted(len(paths) - 1, 'more shard')}" if len(paths) > 1 else ""
        print(f"Wrote {counted(records, 'record')} to {printable(paths[0])}{more}")
    return SOUND
