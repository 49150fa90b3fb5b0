"""The language of conditions, such as `label = 3`. A condition is parsed, never run as Python.

    condition = key comparison value | key ["not"] "in" value {"," value} | key ["!"] "~" pattern
              | "len(" key ")" comparison number | "len(" key ")" ["not"] "in" number {"," number}

The kind of a key is not known before reading, so a value keeps both its text and its number.
Whatever looks like another query language is refused, since as text it would match nothing.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple, NoReturn, TypeAlias

# One condition, or several that must all hold.
Where: TypeAlias = str | Iterable[str] | None

MAX_CONDITION_CHARACTERS = 10_000_000
# An error shows this many characters on each side of the fault.
_SHOWN_CHARACTERS = 60

_SPACE = re.compile(r"\s*")
_LENGTH = re.compile(r"len\s*\(")
_KEY = re.compile(r"""[^\s=!<>~()"'“”‘’]+""")  # noqa: RUF001
_OPERATOR = re.compile(r"[=!<>~]+|(?i:(?:not\s+)?in)\b")
_OPERATORS = ("=", "==", "!=", "<", "<=", ">", ">=", "~", "in")
_NEGATIONS = {"!=": "=", "!~": "~", "not in": "in"}
_QUOTED = re.compile(r""""[^"\\]*(?:\\.[^"\\]*)*"|'[^'\\]*(?:\\.[^'\\]*)*'""", re.DOTALL)
_ESCAPE = re.compile(r"""\\(["'\\])""")
_UP_TO_COMMA = re.compile(r"[^,]*")
_REST = re.compile(r".*", re.DOTALL)
_CONNECTIVE = re.compile(r"(?<=\s)(?:and|or|[&|]{1,2})(?=\s)|&&|\|\|", re.IGNORECASE)
_SECOND_OPERATOR = re.compile(r"(?:^(?==|[<>~]+\s)|\s[^\s=<>~]*)([=<>~])")
_NUMBER = re.compile(
    r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,4})?|inf|infinity|nan)", re.ASCII | re.IGNORECASE
)
_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_QUOTES = ('"', "'")
_TYPOGRAPHIC_QUOTES = tuple("“”„‘’")  # noqa: RUF001


class Value(NamedTuple):
    """One value of a condition. `number` is None if it is quoted, or is not a number."""

    text: str
    number: Decimal | None


class Condition(NamedTuple):
    """A parsed condition.

    Attributes:
        text: The condition as it was given.
        key: The key that it tests.
        is_length: Whether it tests the number of values, as in `len(key)`.
        operator: One of `=`, `<`, `<=`, `>`, `>=` and `~`. `in` is `=` with several values.
        is_negated: Whether the result is inverted, as in `!=`, `!~` and `not in`.
        values: What the key is compared with.
    """

    text: str
    key: str
    is_length: bool
    operator: str
    is_negated: bool
    values: tuple[Value, ...]


def parse_conditions(where: Where) -> tuple[Condition, ...]:
    """Parse a `where` argument. A `ValueError` shows where a condition goes wrong, and why."""
    if where is None:
        return ()
    texts = list(where) if isinstance(where, Iterable) and not isinstance(where, str) else [where]
    if isinstance(where, dict) or not all(isinstance(text, str) for text in texts):
        advice = " To select by a function, use Dataset.filter." if callable(where) else ""
        raise TypeError(
            f'a condition is text such as "label = 3", or a list of those, not {where!r:.80}.'
            + advice
        )
    return tuple(_Parser(text).condition() for text in texts)


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_CONDITION_CHARACTERS:
            raise ValueError(
                f"a condition can have {MAX_CONDITION_CHARACTERS:,} characters at most, "
                f"not {len(text):,}"
            )
        self._text = text
        self._position = 0
        self._end = len(text.rstrip())

    def condition(self) -> Condition:
        is_length = self._take(_LENGTH) is not None
        key = self._key()
        if is_length and not self._take_text(")"):
            self._fail("expected ) after the key. Quote a key that has spaces.")
        written = self._operator(is_length)
        operator = _NEGATIONS.get(written, written)
        if operator == "~":
            values = [self._pattern()]
        elif operator == "in":
            values = self._list(is_length)
        else:
            values = [self._value(is_length)]
        if not self._is_at_end():
            self._fail_at_extra_text()
        plain = "=" if operator in ("==", "in") else operator
        return Condition(self._text, key, is_length, plain, written in _NEGATIONS, tuple(values))

    def _key(self) -> str:
        if (quoted := self._quoted()) is not None:
            return _ESCAPE.sub(r"\1", quoted)
        return self._take(_KEY) or self._fail("expected a key, as in label = 3.")

    def _operator(self, is_length: bool) -> str:
        start = self._skip_space()
        if self._is_at_end():
            self._fail(
                "expected an operator and a value, as in label = 3. In a shell, put the whole "
                "condition in double quotes."
            )
        if self._take_text("("):
            self._fail("the only function is len(KEY). Quote a key that has brackets.", start)
        operator = " ".join((self._take(_OPERATOR) or "").lower().split())
        if operator not in (*_OPERATORS, *_NEGATIONS):
            advice = "" if operator else " Quote a key that has spaces."
            self._fail(f"expected one of = != < <= > >= ~ !~ in, not in.{advice}", start)
        if is_length and operator in ("~", "!~"):
            self._fail("a length is a number, and ~ searches text.", start)
        return operator

    def _pattern(self) -> Value:
        start = self._skip_space()
        pattern = self._quoted()
        if pattern is None:
            pattern = self._unquoted(_REST)
        else:
            start += 1
        try:
            re.compile(pattern)
        except re.error as error:
            self._fail(
                f"this is not a valid regular expression: {error.msg}. Any text is .* and a "
                "backslash makes a sign literal.",
                start + (error.pos or 0),
            )
        except (RecursionError, OverflowError):
            self._fail("the regular expression is too large.", start)
        return Value(pattern, None)

    def _list(self, is_length: bool) -> list[Value]:
        start = self._skip_space()
        if closing := _BRACKETS.get(self._text[start : start + 1]):
            if not self._text.endswith(closing, 0, self._end):
                self._fail(f"the list does not end with {closing}. Quote such a value.")
            self._position, self._end = start + 1, self._end - 1
        values = [self._value(is_length)]
        # Python prints a tuple of one value with a comma at its end.
        while self._take_text(",") and not self._is_at_end():
            values.append(self._value(is_length))
        return values

    def _value(self, is_length: bool) -> Value:
        start = self._skip_space()
        if (quoted := self._quoted()) is not None:
            value = Value(_ESCAPE.sub(r"\1", quoted), None)
        else:
            text = self._unquoted(_UP_TO_COMMA)
            if found := _SECOND_OPERATOR.search(text):
                self._fail(
                    "a condition has one operator. Give each condition separately, or quote the "
                    "value.",
                    start + found.start(1),
                )
            value = Value(text, Decimal(text) if is_number(text) else None)
        if is_length and (value.number is None or not value.text.isdecimal()):
            self._fail("a length is compared with an integer of 0 or more.", start)
        return value

    def _quoted(self) -> str | None:
        """The text between the next quotes, with its backslashes. None if no quote comes next."""
        if self._text.startswith(_TYPOGRAPHIC_QUOTES, self._skip_space()):
            self._fail("use plain quotes: \" or '.")
        if not self._text.startswith(_QUOTES, self._position):
            return None
        quoted = self._take(_QUOTED) or self._fail("this quote is not closed.")
        return quoted[1:-1]

    def _unquoted(self, extent: re.Pattern[str]) -> str:
        start = self._skip_space()
        text = (self._take(extent) or "").rstrip()
        if not text:
            self._fail('expected a value. Empty text is written "".', start)
        if found := _CONNECTIVE.search(text):
            self._fail_at_connective(start + found.start())
        if text.endswith(_QUOTES):
            self._fail("a quote must enclose the whole value.", start + len(text) - 1)
        return text

    def _fail_at_extra_text(self) -> NoReturn:
        if _CONNECTIVE.match(self._text, self._position):
            self._fail_at_connective(self._position)
        if self._text.startswith(",", self._position):
            self._fail(
                "for several values write KEY in a,b. A number has a decimal point, and text "
                "with a comma needs quotes."
            )
        self._fail("expected the end of the condition.")

    def _fail_at_connective(self, position: int) -> NoReturn:
        self._fail(
            "conditions cannot be joined. Give each one separately, and all must hold. For "
            "alternatives write KEY in a,b. If this is part of the value, quote the value.",
            position,
        )

    def _take(self, pattern: re.Pattern[str]) -> str | None:
        match = pattern.match(self._text, self._skip_space(), self._end)
        if match is None:
            return None
        self._position = match.end()
        return match[0]

    def _take_text(self, text: str) -> bool:
        is_next = self._text.startswith(text, self._skip_space(), self._end)
        if is_next:
            self._position += len(text)
        return is_next

    def _skip_space(self) -> int:
        if match := _SPACE.match(self._text, self._position, self._end):
            self._position = match.end()
        return self._position

    def _is_at_end(self) -> bool:
        return self._skip_space() >= self._end

    def _fail(self, problem: str, position: int | None = None) -> NoReturn:
        position = self._position if position is None else position
        first = max(position - _SHOWN_CHARACTERS, 0)
        shown = self._text[first : position + _SHOWN_CHARACTERS]
        line = "".join(character if character.isprintable() else " " for character in shown)
        raise ValueError(
            f"cannot read the condition at character {position + 1}: {problem}\n"
            f"  {line}\n  {' ' * (position - first)}^"
        )
