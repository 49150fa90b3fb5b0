"""What can go wrong in a conversion. A problem stops it, and a notice becomes a warning."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tfrecord_lite._warnings import warn_caller
from tfrecord_lite._wording import and_more, listed, shortened
from tfrecord_lite.errors import TFRecordError, argument


class Problem(NamedTuple):
    """One reason why an image or a record cannot be converted.

    Attributes:
        file: The annotation file or the record.
        picture: The image's file name, if it is known.
        message: What is wrong, and where in `file`.
    """

    file: str
    picture: str | None
    message: str

    def __str__(self) -> str:
        if self.picture and not self.file.endswith(self.picture):
            return f"{self.file} ({self.picture}): {self.message}"
        return f"{self.file}: {self.message}"


class AnnotationError(TFRecordError, ValueError):
    """Annotations cannot be converted, and nothing was written.

    Args:
        message: The error's text.
        problems: See below.

    Attributes:
        problems: A `Problem` for each fault that was found.
    """

    def __init__(self, message: str, *, problems: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.problems = list(problems)


class Invalid(Exception):
    """One image or object is invalid. The code that catches this adds the location."""


def file_error(file: object, message: str) -> AnnotationError:
    """The error for a file without which nothing can be converted."""
    problem = Problem(str(file), None, message)
    return AnnotationError(str(problem), problems=[problem])


def invalid_images_error(problems: Sequence[Problem], invalid: int, total: int) -> AnnotationError:
    advice = "Correct these."
    if invalid < total:
        advice = f"Correct these, or leave those images out with {argument('skip_invalid', True)}."
    lines = [
        f"{invalid:,} of {total:,} images cannot be converted, so nothing was written.",
        *(f"  {problem}" for problem in problems),
        f"  {advice}",
    ]
    return AnnotationError("\n".join(lines), problems=problems)


def unstable_numbers_error(cause: str) -> AnnotationError:
    """For a split that is unpacked by itself."""
    return AnnotationError(
        f"{cause}, so the class numbers of this split could differ from those of the others. "
        f"Unpack all splits in one call, or each with the same {argument('label_map')} that has "
        "all the classes."
    )


def brief(value: object) -> str:
    """A value from the data, short enough for a message."""
    # The `repr` of nested JSON can be too deep, and that of YAML with aliases too long.
    if isinstance(value, dict | list) and any(isinstance(part, dict | list) for part in value):
        return "a nested list"
    return shortened(value, 200)


class Notices:
    """Collects notices, to give one warning per kind however many images it concerns."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._names: dict[str, dict[str, None]] = {}

    def add(self, text: str, example: object) -> None:
        """The warning shows the first example, and counts the others."""
        self._counts[text] += 1
        self._examples.setdefault(text, str(example))

    def add_name(self, text: str, name: str) -> None:
        """The warning lists each distinct name, such as that of a field that is left out."""
        self._names.setdefault(text, {})[name] = None

    def warn(self) -> None:
        for text, count in self._counts.items():
            warn_caller(f"{self._examples[text]}{and_more(count - 1)}: {text}.")
        for text, names in self._names.items():
            warn_caller(f"{listed(map(brief, names), 12)}: {text}.")
