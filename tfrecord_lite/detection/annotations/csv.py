"""CSV: one row a box, as filename, width, height, class, xmin, ymin, xmax, ymax in pixels."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from tfrecord_lite.detection.annotations.entries import Annotation, Entry, Export, Listing, Request
from tfrecord_lite.detection.annotations.layout import (
    Pictures,
    dataset_root,
    files_under,
    with_splits,
)
from tfrecord_lite.detection.annotations.problems import Invalid, shown, unreadable
from tfrecord_lite.detection.annotations.text import (
    MAX_LARGE_FILE_BYTES,
    claimed_size,
    flag,
    number,
    pixels,
    read_text,
)

PICTURE_FOLDER = "images"

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_REQUIRED = ("filename", "class", *_CORNERS)
# Headings in lower case, letters and digits only. The first that is there counts.
_HEADINGS = {
    "filename": ("filename", "file", "imagename", "imagepath", "filepath", "path", "image"),
    "class": ("class", "classname", "label", "labelname", "category"),
    **{corner: (corner, f"{corner[0]}{1 + (corner[1:] == 'max')}") for corner in _CORNERS},
    **{name: (name,) for name in ("width", "height", "difficult", "iscrowd", "split")},
}
_MOST_TITLE_LINES = 20
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]?([.,])[0-9]{3}")
# A spreadsheet would run these. An apostrophe in front makes them text.
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")

_Row = tuple[int, dict[str, str]]


def read(request: Request) -> Listing:
    listing = Listing(dataset_root(request.input))
    pictures = Pictures(listing.root, request.images)
    listing.files = [request.input]
    if request.input.is_dir():
        listing.files = list(files_under(request.input, (".csv", ".tsv"), depth=2))
    for file, file_split in with_splits(listing.files, listing.root, "CSV"):
        rows, delimiter = _rows(file)
        marks = _meanings(rows, delimiter)
        entries: dict[tuple[str, str | None], Entry] = {}
        folders: dict[str | None, list[Path]] = {}
        for line, row in rows:
            name, split = row["filename"], row.get("split", "").lower() or file_split
            entry = entries.get((name, split)) if name else None
            if entry is None:
                entry = entries[name, split] = Entry(str(file), split=split)
                listing.entries.append(entry)
                sides = (_without_thousands(row.get(side, "")) for side in ("width", "height"))
                entry.size = claimed_size(*sides)
                if split not in folders:
                    folders[split] = pictures.folders_for(file, split)
                try:
                    if not name:
                        raise Invalid("the filename is missing")
                    entry.picture = pictures.find(name, folders[split], split)
                except Invalid as fault:
                    entry.faults.append(f"line {line}: {fault}")
            try:
                entry.objects += _annotations(row, f"line {line}", marks)
            except Invalid as fault:
                entry.faults.append(f"line {line}: {fault}")
    if request.input.is_dir():
        pictures.notice_unused(listing.entries, request.notices)
    return listing


def _rows(file: Path) -> tuple[list[_Row], str]:
    """The cells under known headings, and under "" any that are past the last heading."""
    lines = io.StringIO(read_text(file, MAX_LARGE_FILE_BYTES), newline="")
    rows, done = [], 0
    try:
        skipped, delimiter, header = _header(file, lines)
        columns, done = _columns(header), skipped
        # Unless strict, a quote that is never closed swallows the rest of the file in silence.
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        for cells in reader:
            if "".join(cells).strip() and cells != header:
                padded = cells + [""] * (len(header) - len(cells))
                row = {key: _unescaped(padded[at].strip()) for key, at in columns.items()}
                row[""] = "".join(cells[len(header) :]).strip()
                rows.append((done + 1, row))
            done = skipped + reader.line_num
    except csv.Error as error:
        problem = f"line {done + 1} is not valid CSV ({error}): look for a stray quote"
        raise unreadable(file, problem) from None
    return rows, delimiter


def _header(file: Path, lines: Iterable[str]) -> tuple[int, str, list[str]]:
    """The heading row tells the delimiter: only the right one splits it into known headings."""
    best: dict[str, int] = {}
    for line_number, line in enumerate(islice(lines, _MOST_TITLE_LINES), 1):
        for delimiter in ",;\t|":
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            columns = _columns(header)
            if all(key in columns for key in _REQUIRED):
                plain = [_plain(heading) for heading in header]
                if twice := [plain[at] for at in columns.values() if plain.count(plain[at]) > 1]:
                    raise unreadable(file, f"two columns are headed {twice[0]!r}: remove one")
                return line_number, delimiter, header
            best = max(best, columns, key=len)
    raise unreadable(
        file,
        f"there is no column headed {', '.join(key for key in _REQUIRED if key not in best)}. "
        "The first row should be filename,width,height,class,xmin,ymin,xmax,ymax, in any order",
    )


def _plain(heading: str) -> str:
    return re.sub("[^a-z0-9]", "", heading.lower())


def _columns(header: list[str]) -> dict[str, int]:
    plain = [_plain(heading) for heading in header]
    return {
        key: plain.index(name)
        for key, names in _HEADINGS.items()
        for name in reversed(names)
        if name in plain
    }


def _meanings(rows: list[_Row], delimiter: str) -> dict[str, str]:
    """What the mark in 1,250 or 1.250 is replaced by, as far as the other coordinates show."""
    cells = (row[corner] for _, row in rows for corner in _CORNERS)
    clear = (re.sub("[^.,]", "", cell) for cell in cells if not _MAYBE_THOUSANDS.fullmatch(cell))
    if decimal := {marks[-1] for marks in clear if marks}:
        return {mark: "." if mark in decimal else "" for mark in ".,"}
    # Semicolons come from the spreadsheets of languages in which a point marks thousands.
    return {} if delimiter == ";" else {".": "."}


def _without_thousands(cell: str) -> str:
    return re.sub("[.,]", "", cell) if _MAYBE_THOUSANDS.fullmatch(cell) else cell


def _coordinate(cell: str, what: str, marks: dict[str, str]) -> float:
    if "." in cell and "," in cell:
        cell = cell.replace(min(".,", key=cell.index), "")
    elif match := _MAYBE_THOUSANDS.fullmatch(cell):
        if match[1] not in marks:
            raise Invalid(
                f"{what} is {cell}, in which {match[1]!r} may mark decimals or thousands: "
                "save the numbers without separators of thousands, and with two decimals at most"
            )
        cell = cell.replace(match[1], marks[match[1]])
    return number(cell, what)


def _annotations(row: dict[str, str], place: str, marks: dict[str, str]) -> list[Annotation]:
    """A row with only a filename stands for a picture without objects."""
    if row[""]:
        raise Invalid(f"{shown(row[''])} is past the last column: quote cells that hold commas")
    if all(row[key].lower() in _NO_VALUE for key in ("class", *_CORNERS)):
        return []
    if not row["class"]:
        raise Invalid("the class is missing")
    box = [_coordinate(row[corner], corner, marks) for corner in _CORNERS]
    crowd, difficult = (flag(row.get(key), key) for key in ("iscrowd", "difficult"))
    return [Annotation(row["class"], box, place, is_crowd=crowd, difficult=difficult)]


def _escaped(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write(export: Export) -> None:
    headings = ["filename", "width", "height", "class", *_CORNERS]
    marked = {key for row in _cells(export) for key in ("difficult", "iscrowd") if row.get(key)}
    headings += sorted(marked) + ["score"] * export.is_predictions
    with open(export.folder / "annotations.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, headings, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(_cells(export))


def _cells(export: Export) -> Iterator[dict[str, object]]:
    for entry in export.entries():
        assert entry.picture and entry.size
        picture = {"filename": entry.picture.name, "width": entry.size[0], "height": entry.size[1]}
        if not entry.objects:
            yield picture
        for found in entry.objects:
            yield {
                **picture,
                "class": _escaped(found.name),
                **dict(zip(_CORNERS, map(pixels, found.box), strict=True)),
                "difficult": int(bool(found.difficult)),
                "iscrowd": int(bool(found.is_crowd)),
                "score": found.score,
            }
