"""The language of conditions, such as `label = 3`. A condition is parsed, never run as Python.

    condition = key comparison value | key ["not"] "in" value {"," value} | key ["!"] "~" pattern
              | "len(" key ")" comparison number | "len(" key ")" ["not"] "in" number {"," number}

The kind of a key is not known before reading, so a value keeps both its text and its number.
Whatever looks like another query language is refused, since as text it would match nothing.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

from tfrecord_lite._imports import deferred_import

if TYPE_CHECKING:
    from tfrecord_lite.datasets.where.parser import Condition

# One condition, or several that must all hold.
Where: TypeAlias = str | Iterable[str] | None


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
    with deferred_import:
        from tfrecord_lite.datasets.where.parser import Parser

    return tuple(Parser(text).condition() for text in texts)
