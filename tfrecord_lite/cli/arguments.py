"""Arguments that several commands share."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from tfrecord_lite._wording import shell_word
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.sources import check_expanded_glob

SOURCE_HELP = "a file, glob, folder, name@10 or URL; - for standard input"
# The flags that are not named as their Python arguments are.
_FLAGS = {
    "splits": "--split",
    "on_corrupt": "--skip-corrupt",
    "limit": "-n",
    "sample_size": "--sample",
    "output": "-o",
}


def as_flag(name: str, value: object) -> str:
    """The flag for a Python argument, for the library's messages. `value` may be `...`."""
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    if value is False:
        return f"--no{flag[1:]}"
    if value is ... or value is True or name == "on_corrupt":
        return flag
    word = shell_word(str(value))
    return f"{flag} {word}" if word else f"{flag} (its value is {value!r}: quote it for your shell)"


def add_sources(
    parser: argparse.ArgumentParser, *, can_skip: bool = True, nargs: str = "+"
) -> None:
    """SOURCE..., and how to read them. `sources` and `reading_options` give the values."""
    parser.add_argument("sources", nargs=nargs, metavar="SOURCE", help=SOURCE_HELP)
    add_reading(parser, can_skip=can_skip)


def add_reading(parser: argparse.ArgumentParser, *, can_skip: bool = True) -> None:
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


def add_where(parser: argparse.ArgumentParser) -> None:
    """`--where`. Its value, `arguments.where`, suits the library's `where=`."""
    parser.add_argument(
        "--where",
        action="append",
        metavar="CONDITION",
        help='keep the records that match, as in "label = 3", "name in cat,dog", "file ~ ^val" '
        'or "len(tokens) > 10"; !=, "not in" and !~ negate; repeat it for conditions that '
        "must all hold",
    )


def add_selection(
    parser: argparse.ArgumentParser, *, default_limit: str = "all", has_seed: bool = False
) -> None:
    """`--where`, `--start`, `-n`, `--sample`, and `--seed` unless the parser `has_seed`.

    `selection_options` gives the values. `default_limit` is only for the help: without `-n`, the
    limit is None.
    """
    add_where(parser)
    parser.add_argument(
        "--start",
        type=non_negative_int,
        default=0,
        metavar="N",
        help="of those records, skip the first N",
    )
    parser.add_argument(
        "-n",
        dest="limit",
        type=non_negative_int,
        metavar="N",
        help=f"of those, take at most N (default: {default_limit})",
    )
    parser.add_argument(
        "--sample",
        dest="sample_size",
        type=non_negative_int,
        metavar="N",
        help="of those, take N at random, in their order",
    )
    if not has_seed:
        add_seed(parser)


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--seed",
        type=non_negative_int,
        default=0,
        metavar="N",
        help="the same seed and input give the same output (default: 0)",
    )


def values_of(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of these arguments that the command has, to pass on as keywords of the same names."""
    return {name: getattr(arguments, name) for name in names if name in arguments}


def selection_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return values_of(arguments, "where", "start", "limit", "sample_size", "seed")


def add_key_edits(parser: argparse.ArgumentParser) -> None:
    """`--keep`, `--drop` and `--rename`. `key_edit_options` gives the values."""
    parser.add_argument(
        "--keep",
        action="append",
        metavar="KEYS",
        help="keep only these keys, with commas between them; * stands for any text",
    )
    parser.add_argument("--drop", action="append", metavar="KEYS", help="remove these keys")
    parser.add_argument(
        "--rename",
        action="append",
        metavar="OLD=NEW",
        help="rename a key; repeat it for more. The other flags take the OLD name",
    )


def key_edit_options(arguments: argparse.Namespace) -> dict[str, Any]:
    rename: dict[str, str] = {}
    for text in arguments.rename or ():
        for pair in text.split(",") if text.count("=") > 1 else [text]:
            old, _, new = (part.strip() for part in pair.partition("="))
            if not old or not new or "=" in new:
                raise ValueError(f"--rename takes OLD=NEW, not {pair!r}")
            if rename.setdefault(old, new) != new:
                raise ValueError(f"--rename gives {old!r} two names: {rename[old]!r} and {new!r}")
    return {
        "keep": arguments.keep and ",".join(arguments.keep),
        "drop": arguments.drop and ",".join(arguments.drop),
        "rename": rename,
    }


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object, for programs")


def sources(arguments: argparse.Namespace) -> list[Any]:
    check_expanded_glob(arguments.sources)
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
