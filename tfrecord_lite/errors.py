"""The error family. Each message says where, what was found and what to do.

Every class takes its text as the one positional argument, which is what lets it pickle.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tfrecord_lite._wording import location


class TFRecordError(Exception):
    """The base of every error about the content of a file or record."""


class CorruptRecordError(TFRecordError):
    """A checksum fails.

    Attributes:
        reason: What is wrong, without the location or the advice.
        path: The file.
        index: The record's number in the file, from 0. A damaged byte range counts as one record.
        offset: Where the damaged range starts, in uncompressed bytes.
        length: The size of the damaged range, in uncompressed bytes.
        guessed: True if reading resumes at a frame that could lie inside another record's payload.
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
        return f"{location(self.path, self.index, self.offset)}: {self.problem}"

    @property
    def advice(self) -> str:
        """What to do about it. It may be empty."""
        return self._advice

    @property
    def problem(self) -> str:
        """The reason and the advice, without the location."""
        return f"{self.reason}. {self._advice}".rstrip()


class TruncatedRecordError(CorruptRecordError):
    """The file, or its compressed stream, ends early."""


class NotTFRecordError(CorruptRecordError):
    """The file is not a TFRecord file. `reason` says what it looks like."""

    def __str__(self) -> str:
        return f"{location(self.path, None)}: {self.problem}"


class RecordTooLargeError(TFRecordError):
    """A valid header announces a payload of more than `max_record_bytes`.

    Attributes:
        path: The file.
        index: The record's number in the file, from 0.
        offset: Where the record starts, in uncompressed bytes.
        length: The size of the payload.
    """

    def __init__(
        self, message: str, *, path: str = "", index: int = 0, offset: int = 0, length: int = 0
    ) -> None:
        super().__init__(message)
        self.path = path
        self.index = index
        self.offset = offset
        self.length = length


class DecodeError(TFRecordError, ValueError):
    """An intact payload is not an Example, or does not match the schema.

    Attributes:
        path: The file, if known.
        index: The record's number in the file or batch, from 0, if known.
        key: The feature, if the error is about one.
    """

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
        key = None if self.key is None else f"key {self.key!r}"
        place = ", ".join(part for part in (location(self.path, self.index), key) if part)
        return f"{place}: {self.problem}" if place else self.problem

    @property
    def problem(self) -> str:
        """What is wrong, without the location."""
        return str(self.args[0])


class EncodeError(TFRecordError, ValueError):
    """A value cannot be stored without losing its meaning.

    Attributes:
        key: The feature, if the error is about one.
    """

    def __init__(self, problem: str, *, key: str | None = None) -> None:
        super().__init__(problem)
        self.key = key

    def __str__(self) -> str:
        return str(self.args[0]) if self.key is None else f"key {self.key!r}: {self.args[0]}"


class CorruptRecordWarning(UserWarning):
    """Damage that `on_corrupt="skip"` skipped."""


def _as_keyword(name: str, value: object) -> str:
    return f"{name}=" if value is ... else f"{name}={value!r}"


_spelling: ContextVar[Callable[[str, object], str]] = ContextVar("spelling", default=_as_keyword)


def argument(name: str, value: object = ...) -> str:
    """How a message names an argument: `label_map=`, or `skip_invalid=True` with a value."""
    return _spelling.get()(name, value)


@contextmanager
def argument_names(spell: Callable[[str, object], str]) -> Iterator[None]:
    """Make `argument` use `spell`. This is how the command line gets its flags into messages."""
    token = _spelling.set(spell)
    try:
        yield
    finally:
        _spelling.reset(token)
