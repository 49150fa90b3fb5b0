"""File names from text in the data: safe on every system, and never two alike."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tfrecord_lite.detection.annotations.layout import folded

# File systems allow 255 bytes, and a number and a suffix may follow.
_MOST_BYTES = 200
_FORBIDDEN = re.compile(r'[<>:"/\\|?*]')
# What Windows keeps for devices, and starts that make a hidden file, an option or a formula.
_NEEDS_PREFIX = re.compile(
    r"[.=+\-@']|__MACOSX$|(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)",
    re.IGNORECASE,
)


def safe_name(text: str) -> str:
    printable = "".join(c if c.isprintable() else "_" for c in text[:_MOST_BYTES])
    name = _FORBIDDEN.sub("_", printable).encode()[:_MOST_BYTES].decode(errors="ignore")
    name = name.strip().rstrip(". ")
    return f"_{name}" if not name or _NEEDS_PREFIX.match(name) else name


class Names:
    """Hands out safe names, which differ even where letter case is ignored."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(map(folded, reserved), 1)

    def claim(self, text: str) -> str:
        name = base = safe_name(text)
        while folded(name) in self._uses:
            self._uses[folded(base)] += 1
            name = f"{base}-{self._uses[folded(base)]}"
        self._uses[folded(name)] = 1
        return name
