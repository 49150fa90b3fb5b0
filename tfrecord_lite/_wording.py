"""How messages word counts, long lists, long values and the place of a record."""

from __future__ import annotations

from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    """Such as "1 record" or "1,200 records"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def and_more(others: int) -> str:
    """Such as " and 3 more", to follow what is shown. Empty if there are no others."""
    return f" and {others:,} more" if others > 0 else ""


def listed(items: Iterable[object], limit: int) -> str:
    """The first `limit` items, such as "a, b and 3 more"."""
    items = list(items)
    return ", ".join(map(str, items[:limit])) + and_more(len(items) - limit)


def shortened(value: object, limit: int = 40) -> str:
    """A value's `repr`, cut after `limit` characters or bytes."""
    if isinstance(value, str | bytes):
        return f"{value[:limit]!r}..." if len(value) > limit else repr(value)
    text = repr(value)
    return f"{text[:limit]}..." if len(text) > limit else text


def location(path: str | None, index: int | None, offset: int | None = None) -> str:
    """Such as "a.tfrecord, record 3 at byte 96", without the parts that are not known."""
    record = None if index is None else f"record {index}"
    name = path and path.replace("\n", "\\n")
    place = ", ".join(part for part in (name, record) if part)
    return place if offset is None else f"{place} at byte {offset}"


def printable(text: str) -> str:
    """Text from the data, with control and direction characters escaped."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
