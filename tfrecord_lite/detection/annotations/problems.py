"""What goes wrong in a conversion: problems stop it, and notices become warnings."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tfrecord_lite.errors import TFRecordError


class Problem(NamedTuple):
    """`file` is the annotation file or record concerned, and `picture` its picture, if known."""

    file: str
    picture: str | None
    message: str

    def __str__(self) -> str:
        has_own_name = self.picture and not self.file.endswith(self.picture)
        return f"{self.file}{f' ({self.picture})' if has_own_name else ''}: {self.message}"


class AnnotationError(TFRecordError, ValueError):
    """Annotations cannot be converted, and nothing was written. `problems` lists every case."""

    def __init__(self, message: str, *, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems)


class Invalid(Exception):
    """What is wrong with one picture or object. Whoever catches it knows the place."""


def unreadable(file: object, message: str) -> AnnotationError:
    """The error for a file without which nothing can be converted."""
    problem = Problem(str(file), None, message)
    return AnnotationError(str(problem), problems=[problem])


def refusal(problems: Sequence[Problem], invalid: int, total: int) -> AnnotationError:
    advice = ", or leave those pictures out with --skip-invalid" if invalid < total else ""
    lines = [
        f"{invalid:,} of {total:,} pictures cannot be converted, so nothing was written.",
        *(f"  {problem}" for problem in problems),
        f"Correct these{advice}.",
    ]
    return AnnotationError("\n".join(lines), problems=problems)


def shown(value: object) -> str:
    """A value from the data, short enough for a message."""
    if isinstance(value, dict | list) and any(isinstance(part, dict | list) for part in value):
        return "a nested list"
    text = repr(value)
    return text if len(text) <= 200 else f"{text[:200]}..."


class Notices:
    """Gives one warning for each kind of notice, however many pictures it concerns."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, text: str, example: object) -> None:
        self._counts[text] += 1
        self._examples.setdefault(text, str(example))

    def warn(self) -> None:
        for text, count in self._counts.items():
            more = f" and {count - 1:,} more" if count > 1 else ""
            warnings.warn(f"{self._examples[text]}{more}: {text}.", stacklevel=3)
