r"""Backslashes in a config's strings.

To protobuf, "Datasets\train.record" holds a tab, and "C:\Users" is a syntax error. Nobody means
that, so the strings are rewritten with forward slashes before the text is parsed.
"""

from __future__ import annotations

import re
from typing import NamedTuple

# A comment, a string, or else a string that ends in a backslash, which hides its closing quote.
_TOKEN = re.compile(r"""#.*|(["'])(?:(?!\1)[^\\\n]|\\.)*\1|(["']).*\2|["'].*""")
# What protobuf's own printer writes: doubled backslashes, quotes, and UTF-8 in octal.
_BACKSLASH = re.compile(r"""(?P<meant>\\["']|\\3[0-7]{2}(?:\\2[0-7]{2})+)|\\\\|(?P<lone>\\)""")
_MISREADINGS = {
    "t": r"would read \t as a tab",
    "n": r"would read \n as a line break",
    **{letter: rf"would read \{letter} as a control character" for letter in "abfrv"},
    **{start: rf"would refuse or misread \{start}" for start in "uUxN01234567"},
    "": "would not find the end of the string",
}


class WindowsPath(NamedTuple):
    line: int
    written: str
    is_lone: bool
    misreading: str | None

    def __str__(self) -> str:
        effect = self.misreading or "takes them for separators on Windows only"
        return f"line {self.line}: {self.written[:200]} has backslashes, and TensorFlow {effect}"


def with_forward_slashes(text: str) -> tuple[str, list[WindowsPath]]:
    """The text to parse, and the strings that were changed in it."""
    found = []

    def rewrite(token: re.Match[str]) -> str:
        quote = token[1] or token[2]
        if not quote:
            return token[0]
        content = token[0][1:-1]
        slashes = [each for each in _BACKSLASH.finditer(content) if not each["meant"]]
        if not slashes:
            return token[0]
        after_lone = [content[each.end() : each.end() + 1] for each in slashes if each["lone"]]
        misreading = next(filter(None, map(_MISREADINGS.get, after_lone)), None)
        found.append(WindowsPath(number, token[0], bool(after_lone), misreading))
        # Among lone backslashes, a leading pair opens a network path.
        start = "/" * bool(after_lone and content.startswith("\\\\"))
        return quote + start + _BACKSLASH.sub(lambda each: each["meant"] or "/", content) + quote

    lines = []
    for number, line in enumerate(text.split("\n"), 1):  # noqa: B007
        lines.append(_TOKEN.sub(rewrite, line) if "\\" in line else line)
    return "\n".join(lines), found
