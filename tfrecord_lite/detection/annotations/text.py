"""Reading annotation files, and the numbers in them."""

from __future__ import annotations

from pathlib import Path

from tfrecord_lite.detection.annotations.problems import Invalid, shown, unreadable

# For what describes one picture, or names the classes; and for what describes a whole dataset.
MAX_SMALL_FILE_BYTES = 16 << 20
MAX_LARGE_FILE_BYTES = 4 << 30


def read_bytes(path: Path, limit: int = MAX_SMALL_FILE_BYTES) -> bytes:
    if (size := path.stat().st_size) > limit:
        raise unreadable(path, f"{size:,} bytes are over the limit of {limit >> 20:,} MiB")
    return path.read_bytes()


def read_text(path: Path, limit: int = MAX_SMALL_FILE_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise unreadable(path, f"line {line} is not UTF-8: save the file as UTF-8") from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    lines = map(str.strip, read_text(path).splitlines())
    return [(number, line) for number, line in enumerate(lines, 1) if line]


def number(value: object, what: str) -> float:
    """Labelling tools write a decimal comma where the computer's language has one."""
    try:
        if isinstance(value, str):
            return float(value.replace(",", "."))
        if isinstance(value, int | float) and not isinstance(value, bool):
            return float(value)
    except (ValueError, OverflowError):
        pass
    found = "missing" if value in (None, "") else f"{shown(value)}, not a number"
    raise Invalid(f"{what} is {found}")


def flag(value: object, what: str) -> bool | None:
    text = str(value).strip().lower()
    if text in ("none", "", "unspecified"):
        return None
    if text in ("true", "yes", "false", "no"):
        return text in ("true", "yes")
    return bool(number(value, what))


def claimed_size(width: object, height: object) -> tuple[float, float] | None:
    """Tools that could not open the picture write zeros, or nothing."""
    try:
        size = number(width, "width"), number(height, "height")
    except Invalid:
        return None
    return size if size[0] > 0 and size[1] > 0 else None


def pixels(value: float) -> int | float:
    """To a hundredth, and whole where it can be, since many readers call `int` on it."""
    rounded = round(float(value), 2)
    return int(rounded) if rounded.is_integer() else rounded
