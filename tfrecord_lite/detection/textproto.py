"""Parsing protobuf's text format, with errors that give the file, line and cause."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator

from google.protobuf import text_format

from tfrecord_lite.features.reference_decoder import AnyMessage

MAX_TEXT_BYTES = 8 << 20
# The time that protobuf takes to skip unknown fields grows with the square of a line's length.
MAX_LINE_CHARACTERS = 1 << 17
_MAX_CHARACTERS_SHOWN = 100
# Protobuf's errors have no field for the cause alone, and start with the position and the line.
_PARSER_PREFIX = re.compile(r"^\d+:\d+ : ('.*': )?")


def parse_text(
    text: str, message: AnyMessage, name: str, *, skip_unknown: bool = False
) -> AnyMessage:
    """Fill `message`. With `skip_unknown`, a field given twice also keeps its last value."""
    lines = text.split("\n")
    line = 0

    def counted_lines() -> Iterator[str]:
        nonlocal line
        for line, content in enumerate(lines, 1):  # noqa: B007
            if skip_unknown and len(content) > MAX_LINE_CHARACTERS:
                raise ValueError(f"the line has over {MAX_LINE_CHARACTERS:,} characters: split it")
            yield content

    parse = text_format.MergeLines if skip_unknown else text_format.ParseLines  # type: ignore[attr-defined]
    try:
        with warnings.catch_warnings():
            # Python warns of an unknown escape sequence, which protobuf leaves as it is.
            warnings.simplefilter("ignore", DeprecationWarning)
            parse(
                counted_lines(),
                message,
                allow_unknown_field=skip_unknown,
                allow_unknown_extension=skip_unknown,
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
    content = lines[line - 1].strip()
    cause = cause[: 3 * _MAX_CHARACTERS_SHOWN].rstrip(". ")
    if any(quote in content for quote in "\u2018\u2019\u201c\u201d"):
        cause += ". Use straight quotes, not curly ones"
    elif not any(map(str.strip, lines[line - 1 :])):
        cause += ". The file ends here: is a closing } missing?"
    shown = f"\n    {content[:_MAX_CHARACTERS_SHOWN]}" if content else ""
    raise ValueError(f"{name}, line {line}: {cause}{shown}")
