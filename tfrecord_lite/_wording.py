"""How messages word counts, long lists, long values, the place of a record and commands."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence

# PowerShell splits a flag at a dot, expands a leading @, and reads 1,02 as a list of numbers.
_BARE = re.compile(r"-[\w-]*|[\w./\\][\w./\\:=+@-]*|[a-z_]\w*(?:,[a-z_]\w*)+")
# Between double quotes, sh, cmd.exe or PowerShell still acts on each of these.
_ACTIVE = frozenset('$`"%!\u201c\u201d\u201e')


def counted(number: int, noun: str) -> str:
    """Such as "1 record" or "1,200 records"."""
    ending = "" if number == 1 else "es" if noun.endswith("x") else "s"
    return f"{number:,} {noun}{ending}"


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


def shell_word(word: str) -> str | None:
    """`word` as one argument to paste, spelt alike for sh, cmd.exe and PowerShell if it can be.

    Otherwise it is quoted for a POSIX shell. On Windows it is then None, because there is no
    telling which of the two shells will read it.
    """
    is_windows = sys.platform == "win32"
    if word.isprintable() and _ACTIVE.isdisjoint(word) and (is_windows or "\\" not in word):
        if _BARE.fullmatch(word):
            return word
        # On Windows a backslash escapes the closing quote, and old PowerShells drop "".
        if word and not word.endswith("\\"):
            return f'"{word}"'
    if is_windows:
        return None
    if word.isprintable():
        return shlex.quote(word)
    # In $'...' the shell turns escapes into bytes, so no control character reaches the terminal.
    escaped = (
        c if c.isprintable() and c not in "'\\" else "".join(f"\\x{b:02x}" for b in os.fsencode(c))
        for c in word
    )
    return f"$'{''.join(escaped)}'"


def quoted_source(source: str) -> str:
    """A source to suggest, spelt so that it can be pasted into Python or into a shell."""
    source = source.replace(os.sep, "/")
    word = shell_word(source) or repr(source)
    return f'"{word}"' if word == source else word


def shell_command(words: Sequence[str]) -> str:
    """A command to paste. If a word has no safe spelling, Python passes the words on instead."""
    spelt = [*filter(None, map(shell_word, words))]
    if len(spelt) == len(words):
        return " ".join(spelt)
    escapes = {ord(c): f"\\u{ord(c):04x}" for c in _ACTIVE | {"'"}} | {ord("\\"): "\\\\"}
    literals = ", ".join(f"'{printable(word.translate(escapes))}'" for word in words)
    return f'python -c "import subprocess, sys; sys.exit(subprocess.call([{literals}]))"'
