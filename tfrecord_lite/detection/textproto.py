"""Loading files in protobuf's text format, with errors that give file, line and cause."""

from __future__ import annotations

import os
import re
import warnings
from typing import Any

from google.protobuf import text_format

from tfrecord_lite.features.messages import AnyMessage
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import find_files

MAX_TEXT_BYTES = 8 << 20
# Skipping unknown fields takes protobuf a time that grows with the square of a line's length.
MAX_LINE_CHARACTERS = 1 << 17
_SHOWN_CHARACTERS = 100
_PARSER_PREFIX = re.compile(r"^\d+:\d+ : ('.*': )?")


def read_text(path: str | os.PathLike[str]) -> str:
    name = os.fsdecode(path)
    if "://" in name:
        file: RecordFile = find_files(name)[0]
        opened: Any = file.open()
    else:
        opened = open(os.path.expanduser(name), "rb")  # noqa: SIM115
    with opened as stream:
        data = stream.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        limit = f"{MAX_TEXT_BYTES >> 20} MiB"
        raise ValueError(f"{name} is over {limit}, too large for a label map or config")
    try:
        text: str = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{name}, line {line}: this is not UTF-8 text. If it is the right file, save it again "
            "with the encoding UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_text(text: str, message: AnyMessage, name: str, *, partly: bool = False) -> AnyMessage:
    """Fill `message`. With `partly`, unknown fields are skipped and a repeated one overrides."""
    lines = text.split("\n")
    line = 0

    def counted_lines() -> Any:
        nonlocal line
        for line, content in enumerate(lines, 1):  # noqa: B007
            if partly and len(content) > MAX_LINE_CHARACTERS:
                raise ValueError(f"the line has over {MAX_LINE_CHARACTERS:,} characters: split it")
            yield content

    parse = text_format.MergeLines if partly else text_format.ParseLines  # type: ignore[attr-defined]
    try:
        with warnings.catch_warnings():
            # Python's own complaint about an unknown escape, which protobuf leaves as it is.
            warnings.simplefilter("ignore", DeprecationWarning)
            parse(
                counted_lines(), message, allow_unknown_field=partly, allow_unknown_extension=partly
            )
    except RecursionError:
        cause = "the blocks are nested too deeply"
    except text_format.ParseError as error:
        line = error.GetLine() or line
        cause = _PARSER_PREFIX.sub("", str(error)).replace("tfrecord_lite.", "")
    except ValueError as error:
        cause = str(error)
    else:
        return message
    raise ValueError(_located(name, lines, line, cause))


def _located(name: str, lines: list[str], line: int, cause: str) -> str:
    content = lines[line - 1].strip()
    cause = cause[: 3 * _SHOWN_CHARACTERS].rstrip(". ")
    if any(quote in content for quote in "\u2018\u2019\u201c\u201d"):
        cause += ". Use straight quotes, not curly ones"
    elif not any(map(str.strip, lines[line - 1 :])):
        cause += ". The file ends here: is a closing } missing?"
    shown = f"\n    {content[:_SHOWN_CHARACTERS]}" if content else ""
    return f"{name}, line {line}: {cause}{shown}"
