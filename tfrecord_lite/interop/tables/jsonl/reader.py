"""The objects in a JSON file: one per line, spread over several lines, or in an array.

`json` does the parsing. It takes whole texts only, so this module finds where each object starts,
and keeps just enough of the file in memory.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

from tfrecord_lite._wording import shortened
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.interop.tables.jsonl.values import BareConstant, looks_like_table
from tfrecord_lite.interop.tables.pack import open_text
from tfrecord_lite.storage.files import RecordFile

_CHUNK_CHARACTERS = 1 << 20
_MAX_LINE_CHARACTERS = 1 << 31
# A longer record must be on one line, so that its length can be measured without holding it.
_MAX_UNMEASURED_CHARACTERS = 1 << 27
_SPACE = re.compile(r"[ \t\n]*")


def read_objects(file: RecordFile, *, refuse_wrapper: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object, after the number of the line that it starts on.

    `refuse_wrapper` refuses a file of one object that may hold the records instead of being one.
    """
    with open_text(file) as text:
        reader = _Reader(text, file.name)
        while first := reader.peek():
            if first != "[":
                line, record = reader.next_object()
                if refuse_wrapper and not reader.peek() and looks_like_table(record):
                    raise DecodeError(
                        "the file is one JSON object, which may hold the records or be one. Take "
                        'them out with jq -c ".KEY[]", or in pandas with '
                        "to_json(orient='records'). If it is one record, put [ and ] around it.",
                        path=file.name,
                    )
                yield line, record
            elif reader.take("[") and not reader.take("]"):
                yield reader.next_object()
                while not reader.take("]"):
                    if not reader.take(","):
                        raise reader.unexpected("a comma or the array's closing bracket")
                    yield reader.next_object()
            refuse_wrapper = False


class _Reader:
    def __init__(self, stream: IO[str], name: str) -> None:
        self._stream, self._name = stream, name
        self._text, self._position, self._line = "", 0, 1
        self._decoder = json.JSONDecoder(
            object_pairs_hook=self._as_dict, parse_constant=BareConstant
        )

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end of the file."""
        while (character := self._text[self._position : self._position + 1]) in " \t\n":
            if character:
                self._move_to(self._after_space(self._position))
            elif not self._read_more():
                break
        return character

    def take(self, character: str) -> bool:
        is_next = self.peek() == character
        self._position += is_next
        return is_next

    def next_object(self) -> tuple[int, dict[str, Any]]:
        if self.peek() != "{":
            raise self.unexpected('a record, which is a JSON object such as {"key": 1}')
        while True:
            try:
                record, end = self._decoder.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                # No JSON token spans lines, so more text can only help on the last line read.
                is_on_last_line = self._text.find("\n", self._after_space(error.pos)) < 0
                if is_on_last_line and self._read_more():
                    continue
                raise self._invalid(error) from None
            except DecodeError:
                raise
            except RecursionError:
                raise self._error("the record is nested too deeply") from None
            except ValueError:
                raise self._error("an integer has too many digits. Put it in quotes") from None
            line = self._line
            self._move_to(end)
            return line, record

    def unexpected(self, expected: str) -> DecodeError:
        excerpt = self._excerpt(self._position)
        found = repr(excerpt) if excerpt else "the end of the file"
        hint = ". If the file is UTF-16, save it as UTF-8" if "\0" in excerpt else ""
        return self._error(f"expected {expected}, but found {found}{hint}")

    def _after_space(self, position: int) -> int:
        space = _SPACE.match(self._text, position)
        return space.end() if space else position

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """Double the unparsed text, so that a long record is parsed only a few times."""
        unparsed = len(self._text) - self._position
        size = min(max(unparsed, _CHUNK_CHARACTERS), _MAX_UNMEASURED_CHARACTERS - unparsed)
        if more := self._stream.read(size if size > 0 else self._measure_rest_of_line()):
            self._text, self._position = self._text[self._position :] + more, 0
        return bool(more)

    def _measure_rest_of_line(self) -> int:
        """How many characters of a long record's line are still unread."""
        too_long = "the record is not valid JSON, or is over the limit of"
        if self._text.find("\n", self._position) >= 0:
            raise self._error(f"{too_long} 128 MiB for several lines. Put each record on one line")
        start, rest = self._stream.tell(), 0
        while chunk := self._stream.read(_CHUNK_CHARACTERS):
            end = chunk.find("\n")
            rest += len(chunk) if end < 0 else end
            if len(self._text) - self._position + rest > _MAX_LINE_CHARACTERS:
                raise self._error(f"{too_long} 2 GiB for a line. Divide it into smaller records")
            if end >= 0:
                break
        self._stream.seek(start)
        return rest

    def _invalid(self, error: json.JSONDecodeError) -> DecodeError:
        line = self._line + self._text.count("\n", self._position, error.pos)
        excerpt = self._excerpt(error.pos)
        if self._after_space(error.pos) == len(self._text):
            where = "at the end of the file, which may be cut short"
        elif excerpt:
            where = f"at {excerpt!r} on line {line}"
        else:
            where = f"at the end of line {line}"
        return self._error(f"the record is not valid JSON {where} ({error.msg})")

    def _excerpt(self, position: int) -> str:
        return self._text[position : position + 30].split("\n")[0]

    def _error(self, problem: str) -> DecodeError:
        return DecodeError(f"line {self._line}: {problem}.", path=self._name)

    def _as_dict(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            problem = f"an object has the key {shortened(key, 80)} twice"
            raise self._error(f"{problem}, so one value would be lost")
        return members
