"""Finds the commands, runs one, and turns errors into messages and exit statuses."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence

import tfrecord_lite
from tfrecord_lite.cli import commands
from tfrecord_lite.cli.arguments import as_flag
from tfrecord_lite.cli.output import CANNOT_RUN, DATA_FAULT, OK, printable
from tfrecord_lite.errors import TFRecordError, argument_names

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings(), argument_names(as_flag):
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            status: int = arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes again at exit, and would complain about the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return OK
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (TFRecordError, OSError, ValueError, ImportError) as error:
        _complain("error", error)
        return DATA_FAULT if isinstance(error, TFRecordError) else CANNOT_RUN
    return status


def _complain(level: str, problem: object) -> None:
    text = "\n".join(map(printable, str(problem).split("\n")))
    print(f"{level}: {text}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tfrecord-lite",
        description=tfrecord_lite.__doc__,
        epilog="Exit status: 0 sound, 1 the data has a fault, 2 the call could not be carried out.",
    )
    parser.add_argument("--version", action="version", version=tfrecord_lite.__version__)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        about = module.__doc__ or ""
        subparser = subparsers.add_parser(found.name, help=about.split("\n")[0], description=about)
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser
