"""The error family. Each message says where, what was found and what to do.

Every class takes its text as the one positional argument, which is what lets it pickle.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

__all__ = [
    "CorruptRecordError",
    "CorruptRecordWarning",
    "DecodeError",
    "EncodeError",
    "NotTFRecordError",
    "RecordTooLargeError",
    "TFRecordError",
    "TruncatedRecordError",
]


class TFRecordError(Exception):
    """The base of every error about the content of a file or record."""


class CorruptRecordError(TFRecordError):
    """A checksum fails.

    `index` counts records from 0, a damaged stretch counting as one. `offset` and `length` give
    that stretch in uncompressed bytes. `guessed` is true when nothing proves that the place where
    reading resumes is the start of a record, rather than a frame inside a payload.
    """

    def __init__(
        self,
        reason: str,
        *,
        path: str = "",
        index: int = 0,
        offset: int = 0,
        length: int = 0,
        guessed: bool = False,
        advice: str = "",
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = path
        self.index = index
        self.offset = offset
        self.length = length
        self.guessed = guessed
        self._advice = advice

    def __str__(self) -> str:
        place = f"{self.path}, record {self.index} at byte {self.offset}"
        return f"{place}: {self.reason}. {self._advice}".rstrip()


class TruncatedRecordError(CorruptRecordError):
    """The file, or its compressed stream, ends early."""


class NotTFRecordError(CorruptRecordError):
    """The file is something else. `reason` says what it looks like."""

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}. {self._advice}".rstrip()


class RecordTooLargeError(TFRecordError):
    """A sound header claims a payload of `length` bytes, more than `max_record_bytes`."""

    def __init__(
        self, message: str, *, path: str = "", index: int = 0, offset: int = 0, length: int = 0
    ) -> None:
        super().__init__(message)
        self.path = path
        self.index = index
        self.offset = offset
        self.length = length


class DecodeError(TFRecordError, ValueError):
    """An intact payload is no Example, or does not fit the schema. Unknown places are None."""

    def __init__(
        self,
        problem: str,
        *,
        path: str | None = None,
        index: int | None = None,
        key: str | None = None,
    ) -> None:
        super().__init__(problem)
        self.path = path
        self.index = index
        self.key = key

    def __str__(self) -> str:
        record = None if self.index is None else f"record {self.index}"
        key = None if self.key is None else f"key {self.key!r}"
        place = ", ".join(part for part in (self.path, record, key) if part)
        return f"{place}: {self.args[0]}" if place else str(self.args[0])


class EncodeError(TFRecordError, ValueError):
    """A value cannot be stored without losing its meaning."""

    def __init__(self, problem: str, *, key: str | None = None) -> None:
        super().__init__(problem)
        self.key = key

    def __str__(self) -> str:
        return str(self.args[0]) if self.key is None else f"key {self.key!r}: {self.args[0]}"


class CorruptRecordWarning(UserWarning):
    """Damage that `on_corrupt="skip"` passed over."""


def _as_keyword(name: str, value: object) -> str:
    return f"{name}=" if value is ... else f"{name}={value!r}"


# Not a context variable, since messages are also made on worker threads.
_spell_argument: Callable[[str, object], str] = _as_keyword


def argument(name: str, value: object = ...) -> str:
    """How a message names an argument: `label_map=`, or `skip_invalid=True` with a value."""
    return _spell_argument(name, value)


@contextmanager
def argument_names(spell: Callable[[str, object], str]) -> Iterator[None]:
    """Make `argument` use `spell`. This is how the command line gets its flags into messages."""
    global _spell_argument
    previous, _spell_argument = _spell_argument, spell
    try:
        yield
    finally:
        _spell_argument = previous
