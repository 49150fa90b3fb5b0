"""Arguments that several commands share."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from typing import Any

from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.urls import as_local, is_url

# The flags that are not named as their Python arguments are.
_FLAGS = {"splits": "--split", "on_corrupt": "--skip-corrupt", "limit": "-n", "output": "-o"}


def as_flag(name: str, value: object) -> str:
    """The flag for a Python argument, for the library's messages. `value` may be `...`."""
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    if value is False:
        return f"--no{flag[1:]}"
    if value is ... or value is True or name == "on_corrupt":
        return flag
    return f"{flag} {shlex.quote(str(value))}"


def add_sources(
    parser: argparse.ArgumentParser, *, can_skip: bool = True, nargs: str = "+"
) -> None:
    """SOURCE..., and how to read them. `sources` and `reading_options` give the values."""
    parser.add_argument(
        "sources",
        nargs=nargs,
        metavar="SOURCE",
        help="a file, glob, folder, name@10 or URL; - for standard input",
    )
    parser.add_argument(
        "--input-compression",
        default="auto",
        metavar="KIND",
        help="auto (the default, by content), none, gzip or zlib",
    )
    parser.add_argument(
        "--max-record-bytes",
        type=non_negative_int,
        default=MAX_RECORD_BYTES,
        metavar="N",
        help="refuse a larger record (default: 2 GiB)",
    )
    if can_skip:
        parser.add_argument(
            "--skip-corrupt", action="store_true", help="skip damaged records, with a warning"
        )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object, for programs")


def sources(arguments: argparse.Namespace) -> list[Any]:
    return [sys.stdin.buffer if name == "-" else name for name in arguments.sources]


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {
        "compression": arguments.input_compression,
        "max_record_bytes": arguments.max_record_bytes,
    }
    if getattr(arguments, "skip_corrupt", False):
        options["on_corrupt"] = "skip"
    return options


def non_negative_int(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected an integer of 0 or more, not {text!r}")
    return int(text)


def with_folder_made(output: str) -> str:
    """`output`, once the local folder that it goes into exists."""
    if not is_url(path := as_local(output)):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    return output
