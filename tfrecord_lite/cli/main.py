"""Runs a command, and turns errors into messages and exit statuses."""

from __future__ import annotations

import argparse
import errno
import importlib
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout, suppress
from typing import Any

import tfrecord_lite
from tfrecord_lite._wording import printable
from tfrecord_lite.cli.arguments import as_flag
from tfrecord_lite.cli.output import CANNOT_RUN, DATA_FAULT, OK
from tfrecord_lite.errors import TFRecordError, argument_names

# A command is a module in its family's package. Its docstring is its help. It has
# `add_arguments(parser)`, and `run(arguments)`, which returns the exit status.
_COMMANDS = {
    "records": ("count", "describe", "head", "verify", "repair", "index", "copy", "diff"),
    "detection": ("view", "check", "fix", "stats", "evaluate"),
    "conversion": ("pack", "unpack"),
}
_INTERRUPTED = 130
_OUT_OF_MEMORY = (
    "out of memory. Free some memory, or use a machine with more. If the command has --memory, "
    "lower it. --max-record-bytes refuses large records before they are loaded."
)


def main(argv: Sequence[str] | None = None) -> int:
    # Redirected output on Windows would be in a code page, which lacks most of the world's letters.
    encoding = "utf-8" if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ else None
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    arguments = _parser().parse_args(argv)
    # Other commands run to their end when the pipe closes, as their status must report any fault.
    prints_records = arguments.command == "head" or getattr(arguments, "output", None) == "-"
    stdout: Any = _Pipe(sys.stdout, stops_command=prints_records)
    stderr: Any = _Pipe(sys.stderr, stops_command=False)
    with redirect_stdout(stdout), redirect_stderr(stderr):
        status = _run(arguments)
        try:
            with suppress(_PipeClosed):
                stdout.flush()
        except OSError as error:
            _print_problem("error", error)
            return CANNOT_RUN
    return status


def _run(arguments: argparse.Namespace) -> int:
    try:
        with warnings.catch_warnings(), argument_names(as_flag):
            warnings.showwarning = lambda message, *_, **__: _print_problem("warning", message)
            return int(arguments.run(arguments))
    except _PipeClosed:
        return OK
    except KeyboardInterrupt:
        return _INTERRUPTED
    except MemoryError:
        _print_problem("error", _OUT_OF_MEMORY)
        return CANNOT_RUN
    except (TFRecordError, OSError, ValueError, ImportError) as error:
        _print_problem("error", error)
        return DATA_FAULT if isinstance(error, TFRecordError) else CANNOT_RUN


def _print_problem(level: str, problem: object) -> None:
    # A message indents its further lines. Any other line feed is from a name or from the data.
    text = "\n  ".join(map(printable, str(problem).split("\n  ")))
    print(f"{level}: {text}", file=sys.stderr)


class _PipeClosed(Exception):
    """Whoever read the records from standard output wants no more."""


class _Pipe:
    """A standard stream that discards its output once the reading end has been closed."""

    def __init__(self, stream: Any, *, stops_command: bool) -> None:
        self._stream = stream
        self._stops_command = stops_command

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> _Pipe:
        return _Pipe(self._stream.buffer, stops_command=self._stops_command)

    def write(self, data: Any) -> int:
        self._call(self._stream.write, data)
        return len(data)

    def flush(self) -> None:
        self._call(self._stream.flush)

    def _call(self, method: Callable[..., object], *arguments: object) -> None:
        try:
            method(*arguments)
        except OSError as error:
            # Python flushes again at exit, and would fail a second time.
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            # Windows reports a closed pipe as EINVAL.
            if error.errno not in (errno.EPIPE, errno.EINVAL):
                raise
            if self._stops_command:
                raise _PipeClosed from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tfrecord-lite",
        description=tfrecord_lite.__doc__,
        epilog="Exit status: 0 no fault, 1 the data has a fault, 2 the command could not be run.",
    )
    parser.add_argument("--version", action="version", version=tfrecord_lite.__version__)
    subparsers = parser.add_subparsers(
        title="commands", metavar="COMMAND", dest="command", required=True
    )
    for family, names in _COMMANDS.items():
        for name in names:
            module = importlib.import_module(f"tfrecord_lite.cli.{family}.{name}")
            about = module.__doc__ or ""
            subparser = subparsers.add_parser(name, help=about.split("\n")[0], description=about)
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser
