"""Objects from a JSON file, one at a time: on lines, spread over lines, or in one array."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from tfrecord_lite.errors import DecodeError
from tfrecord_lite.storage.files import RecordFile

_CHUNK = 1 << 20
_MOST_CHARACTERS = 1 << 31
# No token but a string is longer, so an error further from the end is no matter of reading on.
_LONGEST_TOKEN = 16
_NOT_SPACE = re.compile(r"[^ \t\r\n]")


class Constant(float):
    """A bare NaN or Infinity, as opposed to a number so large that it parses as one."""


def objects_in(file: RecordFile) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, with the line that it starts on."""
    with file.open() as stream:
        is_gzip = stream.read(2) == b"\x1f\x8b"
        stream.seek(0)
        binary = gzip.GzipFile(fileobj=stream) if is_gzip else stream
        try:
            with io.TextIOWrapper(binary, encoding="utf-8-sig") as text:
                yield from _Parser(text, file.name).objects()
        except UnicodeDecodeError:
            raise DecodeError(
                "the file is not UTF-8 text, plain or gzipped. Save it as UTF-8.", path=file.name
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DecodeError(
                f"the gzip file is damaged ({error}). Fetch it again.", path=file.name
            ) from None


class _Parser:
    def __init__(self, stream: IO[str], name: str) -> None:
        self._stream, self._name = stream, name
        self._text, self._position, self._line = "", 0, 1
        self._decode = json.JSONDecoder(
            object_pairs_hook=_unique, parse_constant=Constant
        ).raw_decode

    def objects(self) -> Iterator[tuple[int, dict[str, Any]]]:
        while self._peek():
            if not self._take("["):
                yield self._object()
            elif not self._take("]"):
                yield self._object()
                while not self._take("]"):
                    if not self._take(","):
                        raise self._unexpected("a comma or the array's closing bracket")
                    yield self._object()

    def _object(self) -> tuple[int, dict[str, Any]]:
        if self._peek() != "{":
            raise self._unexpected('a record, which is a JSON object such as {"key": 1}')
        while True:
            try:
                record, end = self._decode(self._text, self._position)
            except json.JSONDecodeError as error:
                is_at_end = error.pos + _LONGEST_TOKEN >= len(self._text)
                if (is_at_end or error.msg.startswith("Unterminated")) and self._read_on():
                    continue
                raise self._malformed(error) from None
            except RecursionError:
                raise self._error("the record is nested too deeply") from None
            except ValueError as error:
                raise self._error(str(error).split(";")[0]) from None
            line = self._line
            self._move_to(end)
            return line, record

    def _peek(self) -> str:
        """The next character that is not white space; nothing at the end."""
        while not (match := _NOT_SPACE.search(self._text, self._position)):
            self._move_to(len(self._text))
            if not self._read_on():
                return ""
        self._move_to(match.start())
        return match[0]

    def _take(self, character: str) -> bool:
        is_next = self._peek() == character
        self._position += is_next
        return is_next

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_on(self) -> bool:
        """Doubles what is held, so that a long record is parsed only a few times."""
        held = len(self._text) - self._position
        if held >= _MOST_CHARACTERS:
            raise self._error("the record is over 2 GiB, which no Example can hold")
        if more := self._stream.read(max(held, _CHUNK)):
            self._text, self._position = self._text[self._position :] + more, 0
        return bool(more)

    def _malformed(self, error: json.JSONDecodeError) -> DecodeError:
        line = self._line + self._text.count("\n", self._position, error.pos)
        rest = self._text[error.pos : error.pos + 30].split("\n")[0]
        place = f"at {rest!r}" if rest else "at the line's end"
        if line != self._line:
            place += f" on line {line}"
        if not _NOT_SPACE.search(self._text, error.pos):
            place = "at the end of the file, which may be cut short"
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        return self._error(f"the record is not valid JSON: {problem}, {place}")

    def _unexpected(self, expected: str) -> DecodeError:
        rest = self._text[self._position : self._position + 30].split("\n")[0]
        found = repr(rest) if rest else "the end of the file"
        hint = ". If the file is UTF-16, save it as UTF-8" if "\0" in rest else ""
        return self._error(f"expected {expected}, but found {found}{hint}")

    def _error(self, problem: str) -> DecodeError:
        return DecodeError(f"line {self._line}: {problem}.", path=self._name)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {name[:80]!r} twice, so one value would be lost")
    return members
