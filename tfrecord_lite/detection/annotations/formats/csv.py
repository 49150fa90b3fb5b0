"""CSV: one row per box, such as filename, width, height, class, xmin, ymin, xmax, ymax."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tfrecord_lite.detection.annotations.annotation_files import (
    MAX_LARGE_FILE_BYTES,
    parse_flag,
    parse_number,
    parse_score,
    parse_size,
    read_bytes,
    round_pixels,
)
from tfrecord_lite.detection.annotations.dataset_layout import (
    ImageFinder,
    dataset_root,
    with_splits,
)
from tfrecord_lite.detection.annotations.entries import Annotation, Entry, Listing, Request
from tfrecord_lite.detection.annotations.export import Export
from tfrecord_lite.detection.annotations.problems import Invalid, Notices, brief, file_error
from tfrecord_lite.detection.image_lookup import IMAGE_SUFFIXES
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.storage.csv_rows import (
    DELIMITERS,
    SAMPLE_LINES,
    CsvFile,
    decoded,
    escape_formula,
    is_missing,
    is_number,
    split_line,
    unescape_formula,
)
from tfrecord_lite.storage.folders import files_under

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_CORNER_AND_SIZE = ("xmin", "ymin", "box_width", "box_height")
_CENTRE_AND_SIZE = ("x_center", "y_center", "box_width", "box_height")
# Each column's headings, in lower case and with letters and digits only. The first found is used.
_HEADINGS = {
    "filename": (
        *("filename", "file", "imagename", "imagepath", "filepath", "path", "image", "imagefile"),
        *("imagefilename", "img", "imgname", "imgpath", "imageurl", "imageid", "imgid", "frame"),
    ),
    "class": (
        *("class", "classname", "label", "labelname", "category", "categoryname", "labels"),
        *("classid", "categoryid", "labelid"),
    ),
    "xmin": ("xmin", "x1", "left", "minx", "bboxxmin", "bboxleft", "bboxx", "x"),
    "ymin": ("ymin", "y1", "top", "miny", "bboxymin", "bboxtop", "bboxy", "y"),
    "xmax": ("xmax", "x2", "right", "maxx", "bboxxmax"),
    "ymax": ("ymax", "y2", "bottom", "maxy", "bboxymax"),
    "x_center": ("xcenter", "xcentre", "centerx", "centrex", "cx", "xc"),
    "y_center": ("ycenter", "ycentre", "centery", "centrey", "cy", "yc"),
    "box_width": ("boxwidth", "bboxwidth", "bboxw", "w"),
    "box_height": ("boxheight", "bboxheight", "bboxh", "h"),
    "image_width": ("imagewidth", "imgwidth"),
    "image_height": ("imageheight", "imgheight"),
    "score": ("score", "confidence", "conf", "scores", "confidencescore", "probability", "prob"),
    "iscrowd": ("iscrowd", "isgroupof"),
    "split": ("split", "subset", "set"),
    **{name: (name,) for name in ("width", "height", "difficult")},
}
_EXAMPLE_COLUMNS = "filename,xmin,ymin,xmax,ymax,class"
_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]?([.,])[0-9]{3}")

# A line number, and the cells by column name. Under "" are the cells past the last column.
_Row = tuple[int, dict[str, str]]


class _Table(NamedTuple):
    """A file's layout. `positions` has each known column's index, and rows begin at `start`."""

    delimiter: str
    headings: list[str]
    positions: dict[str, int]
    start: int

    @property
    def box_columns(self) -> tuple[str, ...]:
        """The four columns that give the box. Empty if some are missing."""
        layouts = (_CORNERS, _CORNER_AND_SIZE, _CENTRE_AND_SIZE)
        return next((names for names in layouts if self.positions.keys() >= set(names)), ())


def read(request: Request) -> Listing:
    listing = Listing(dataset_root(request.input))
    finder = ImageFinder(listing.root, request)
    listing.files = [request.input]
    if request.input.is_dir():
        listing.files = list(files_under(request.input, (".csv", ".tsv"), depth=2))
    for file, split in with_splits(listing.files, listing.root, "CSV"):
        listing.entries += _read_file(file, split, request, finder)
    finder.report_unused(listing.entries)
    return listing


def _read_file(
    file: Path, file_split: str | None, request: Request, finder: ImageFinder
) -> list[Entry]:
    text = _read_text(file, request.encoding)
    first_lines = list(islice(io.StringIO(text), SAMPLE_LINES))
    if request.columns is None:
        table = _table_from_headings(file, first_lines, request.notices)
    else:
        table = _table_from_columns(file, first_lines, request.columns, request.notices)
    try:
        rows = [*_rows(file, text, table)]
    except DecodeError as error:
        raise file_error(file, error.args[0]) from None
    marks = _decimal_marks(rows, table)

    entries: list[Entry] = []
    by_name: dict[tuple[str, str | None], Entry] = {}
    entry = None
    for line, row in rows:
        name, split = row["filename"], row.get("split", "").lower() or file_split
        location = f"line {line}"
        if not name:
            # A spreadsheet's merged cells are saved like this, so the image above is incomplete.
            if entry is None:
                entries.append(entry := Entry(str(file), split=split))
            entry.faults.append(f"{location}: the filename is missing")
            continue
        if (entry := by_name.get((name, split))) is None:
            entries.append(entry := Entry(str(file), split=split))
            by_name[name, split] = entry
            entry.image = entry.attempt(location, finder.find, name, file.parent, split)
        sides = (row.get(side, "") for side in ("image_width", "image_height"))
        size = parse_size(*map(_without_thousands, sides))
        entry.size = entry.size or size
        if size and size != entry.size:
            entry.faults.append(
                f"{location}: an earlier row gives this filename another size. If they are two "
                "images, give them different names; otherwise correct the size"
            )
        entry.add_object(location, _annotation, row, table.box_columns, marks)

    # If every coordinate in the file is below 2, they run from 0 to 1 and are not pixels.
    corners = [value for entry in entries for each in entry.objects for value in each.box]
    if all(value < 2 for value in corners) and any(value % 1 for value in corners):
        for entry in entries:
            entry.is_normalized = True
    return entries


def _read_text(file: Path, encoding: str | None) -> str:
    data = io.BytesIO(read_bytes(file, MAX_LARGE_FILE_BYTES))
    try:
        with decoded(io.TextIOWrapper(data, "utf-8-sig"), str(file), encoding) as text:
            return text.read()
    except DecodeError as error:
        cause, line = error.__context__, ""
        if isinstance(cause, UnicodeDecodeError):
            line = f"line {len(cause.object[: cause.start + 1].splitlines())}: "
        raise file_error(file, line + error.args[0]) from None


def _simplified(heading: str) -> str:
    return re.sub("[^a-z0-9]", "", heading.lower())


def _positions(headings: Sequence[str]) -> dict[str, int]:
    simplified = [_simplified(heading) for heading in headings]
    positions = {
        column: simplified.index(name)
        for column, names in _HEADINGS.items()
        for name in reversed(names)
        if name in simplified
    }
    # A bare width is the box's if nothing else gives its extent, and otherwise the image's.
    for side, end in (("width", "xmax"), ("height", "ymax")):
        if side in positions:
            owner = "image" if end in positions or f"box_{side}" in positions else "box"
            positions[f"{owner}_{side}"] = positions.pop(side)
    return positions


def _table_from_headings(file: Path, lines: Sequence[str], notices: Notices) -> _Table:
    """The heading row shows the delimiter: only the right one splits it into known headings."""
    tables = [
        _Table(delimiter, headings, _positions(headings), number)
        for number, line in enumerate(lines, 1)
        for delimiter in DELIMITERS
        for headings in [split_line(line, delimiter)]
    ]
    complete = [t for t in tables if t.box_columns and t.positions.keys() >= {"filename", "class"}]
    if not complete:
        raise file_error(file, _explain_missing_headings(tables))
    table = complete[0]
    simplified = [_simplified(heading) for heading in table.headings]
    for position in table.positions.values():
        if simplified.count(simplified[position]) > 1:
            raise file_error(file, f"two columns are headed {simplified[position]!r}: remove one")

    used = table.positions.keys() - {*_CORNERS, *_CENTRE_AND_SIZE} | set(table.box_columns)
    names = {table.positions[column]: column for column in used}
    for position, heading in enumerate(table.headings):
        # pandas writes its index under no heading, and reads that back as "Unnamed: 0".
        if position not in names and simplified[position] not in ("", "unnamed0"):
            notices.add_name("left out, since the records have no key for this column", heading)
    if _is_corner_or_centre(table):
        raise file_error(file, _advise_columns(table))
    return table


def _is_corner_or_centre(table: _Table) -> bool:
    """Tools use the headings x and y for either."""
    return table.box_columns == _CORNER_AND_SIZE and any(
        _simplified(table.headings[table.positions[name]]) in ("x", "y") for name in _CORNERS[:2]
    )


def _advise_columns(table: _Table) -> str:
    """The `columns` that read this table, or the two that might."""
    names = {position: column for column, position in table.positions.items()}

    def flag(names: dict[int, str]) -> str:
        return argument("columns", ",".join(names.get(n, "_") for n in range(len(table.headings))))

    if not _is_corner_or_centre(table):
        return f"give {flag(names)}"
    others = {at: name for at, name in names.items() if name not in _CENTRE_AND_SIZE[:2]}
    centre = {table.positions["xmin"]: "x_center", table.positions["ymin"]: "y_center"}
    return (
        f"if x and y are the box's top left corner, give {flag(names)}; if they are its centre, "
        f"give {flag(others | centre)}"
    )


def _explain_missing_headings(tables: Sequence[_Table]) -> str:
    """`tables` are all the ways of reading the first lines as headings."""
    if not tables:
        return "the file is empty"
    best = max(tables, key=lambda table: (len(table.positions), -table.start, len(table.headings)))
    widest = max(tables, key=lambda table: len(table.headings))
    numbers = max(sum(map(is_number, table.headings)) for table in tables)
    other_table = "For a table without boxes, use `pack table`."
    if not best.positions and numbers >= 4 and not _is_heading_row(tables[: len(DELIMITERS)]):
        return (
            f"it has no headings. Name its columns, as in "
            f"{argument('columns', _guess_columns(widest.headings))}, or with "
            f"xmin,ymin,width,height or x_center,y_center,width,height for the box. {other_table}"
        )
    if best.box_columns and "filename" in best.positions:
        return (
            f"there is no column headed class. If all boxes are of one class, "
            f"{_advise_columns(best)}. If a column has the class, write class for its _."
        )
    if {"bbox", "box", "boxes", "bboxes"} & set(map(_simplified, best.headings)):
        return (
            "a box is in one cell, but it needs four columns. Split it into xmin, ymin, xmax and "
            "ymax, or into xmin, ymin, box_width and box_height."
        )
    wanted = ("filename", "class") if best.box_columns else ("filename", "class", *_CORNERS)
    missing = [column for column in wanted if column not in best.positions]
    return (
        f"there is no column headed {', '.join(missing)}. Rename the headings, or name the "
        f"columns in order, as in {argument('columns', _EXAMPLE_COLUMNS)}, with _ for one to "
        f"ignore. {other_table}"
    )


def _is_heading_row(readings: Sequence[_Table]) -> bool:
    cells = max((table.headings for table in readings), key=len)
    return not any(map(is_number, cells))


def _guess_columns(cells: Sequence[str]) -> str:
    """A suggestion for a row without headings, for the user to confirm."""
    numbers = [at for at, cell in enumerate(cells) if is_number(cell)]
    texts = [at for at, cell in enumerate(cells) if cell.strip() and at not in numbers]
    files = [at for at in texts if cells[at].strip().lower().endswith(IMAGE_SUFFIXES)]
    if len(texts) != 2 or not files or len(numbers) not in (4, 6):
        return _EXAMPLE_COLUMNS
    # With six numbers, the image's size is the pair that stands apart from the four others.
    is_size_last = numbers[3] - numbers[0] == 3
    names = [*_CORNERS, "width", "height"] if is_size_last else ["width", "height", *_CORNERS]
    guess = dict(zip(numbers, names, strict=False))
    guess |= {at: "filename" if at == files[0] else "class" for at in texts}
    return ",".join(guess.get(at, "_") for at in range(len(cells)))


def _table_from_columns(
    file: Path, lines: Sequence[str], columns: str | Sequence[str], notices: Notices
) -> _Table:
    headings = columns.split(",") if isinstance(columns, str) else list(columns)
    table = _Table(",", headings, _positions(headings), 0)
    for position, heading in enumerate(headings):
        if _simplified(heading) and position not in table.positions.values():
            raise ValueError(
                f"{argument('columns')} has {heading!r}, which is unknown or repeated. The names "
                f"are {', '.join(_HEADINGS)}, x and y; write _ for a column to ignore."
            )
    if "filename" not in table.positions or not table.box_columns:
        raise ValueError(
            f"{argument('columns')} needs filename and a box: xmin,ymin,xmax,ymax, or "
            "xmin,ymin,width,height, or x_center,y_center,width,height"
        )
    if "class" not in table.positions:
        notices.add("no column is the class, so all boxes get the class 'object'", file)

    def full_rows(delimiter: str) -> int:
        return sum(len(split_line(line, delimiter)) >= len(headings) for line in lines)

    # A comma loses a tie, since it may also be a decimal mark.
    delimiter = max(DELIMITERS, key=lambda each: (full_rows(each), each != ","))
    if not full_rows(delimiter):
        delimiter = ","
    # Rows start after the last line that has only text where the box should be.
    start, box_positions = 0, [table.positions[name] for name in table.box_columns]
    for number, line in enumerate(lines, 1):
        cells = split_line(line, delimiter)
        box = [cells[at] for at in box_positions if at < len(cells)]
        if any(map(is_number, box)):
            break
        if len(box) == 4 and not any(map(is_missing, box)):
            if not _positions(cells):
                notices.add("taken as headings, and not as a box", f"{file}, line {number}")
            start, headings = number, cells + [""] * (len(headings) - len(cells))
            headings = headings[: len(table.headings)]
    return _Table(delimiter, headings, table.positions, start)


def _rows(file: Path, text: str, table: _Table) -> Iterator[_Row]:
    width, open_text = len(table.headings), partial(io.StringIO, text)
    rows = CsvFile(open_text, str(file), table.delimiter, title_lines=table.start, skip_spaces=True)
    for line, cells, _ in rows.rows():
        if "".join(cells).strip() and cells != table.headings:
            cells += [""] * (width - len(cells))
            row = {key: unescape_formula(cells[at].strip()) for key, at in table.positions.items()}
            row[""] = "".join(cells[width:]).strip()
            yield line, row


def _decimal_marks(rows: list[_Row], table: _Table) -> dict[str, str]:
    """What to put for the comma in 1,250 and the point in 1.250: "." or, for thousands, "".

    The file's other coordinates decide. A mark that they leave ambiguous is not in the result.
    """
    columns = table.box_columns
    cells = (row[column] for _, row in rows for column in columns)
    clear = (re.sub("[^.,]", "", cell) for cell in cells if not _MAYBE_THOUSANDS.fullmatch(cell))
    if decimal := {marks[-1] for marks in clear if marks}:
        return {mark: "." if mark in decimal else "" for mark in ".,"}
    # Spreadsheets write semicolons in the locales where a point separates thousands.
    return {} if table.delimiter == ";" else {".": "."}


def _without_thousands(cell: str) -> str:
    return re.sub("[.,]", "", cell) if _MAYBE_THOUSANDS.fullmatch(cell) else cell


def _coordinate(cell: str, column: str, marks: dict[str, str]) -> float:
    if "." in cell and "," in cell:
        cell = cell.replace(min(".,", key=cell.index), "")
    elif match := _MAYBE_THOUSANDS.fullmatch(cell):
        if match[1] not in marks:
            raise Invalid(
                f"{column} is {cell}, in which {match[1]!r} may mark decimals or thousands: "
                "save the numbers without thousands separators, and with two decimals at most"
            )
        cell = cell.replace(match[1], marks[match[1]])
    return parse_number(cell, column)


def _annotation(
    row: dict[str, str], box_columns: tuple[str, ...], marks: dict[str, str]
) -> Annotation | None:
    """The row's box. A row with only a filename stands for an image without objects."""
    if row[""]:
        raise Invalid(
            f"{brief(row[''])} is past the last column: name every column, and quote cells that "
            "hold commas"
        )
    if all(is_missing(row.get(column, "")) for column in ("class", *box_columns)):
        return None
    if not (name := row.get("class", "object")):
        raise Invalid("the class is missing")
    box = [_coordinate(row[column], column, marks) for column in box_columns]
    if box_columns != _CORNERS:
        x, y, width, height = box
        if box_columns == _CENTRE_AND_SIZE:
            x, y = x - width / 2, y - height / 2
        box = [x, y, x + width, y + height]
    return Annotation(
        name,
        box,
        score=parse_score(row.get("score")),
        is_crowd=parse_flag(row.get("iscrowd"), "iscrowd"),
        difficult=parse_flag(row.get("difficult"), "difficult"),
    )


def write(export: Export, root: Path) -> None:
    rows = (row for split in export.splits for row in _rows_to_write(export.entries(split)))
    flags = {column for row in rows for column in ("difficult", "iscrowd") if row.get(column)}
    headings = ["filename", "width", "height", "class", *_CORNERS, *sorted(flags)]
    if export.predictions:
        headings.append("score")
    for split in export.splits:
        path = Path(root, split or "", "annotations.csv")
        with open(path, "w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, headings, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(_rows_to_write(export.entries(split)))


def _rows_to_write(entries: Iterable[Entry]) -> Iterator[dict[str, object]]:
    for entry in entries:
        assert entry.image and entry.size
        image = {"filename": entry.image.name, "width": entry.size[0], "height": entry.size[1]}
        if not entry.objects:
            yield image
        for annotation in entry.objects:
            yield {
                **image,
                "class": escape_formula(annotation.name),
                **dict(zip(_CORNERS, map(round_pixels, annotation.box), strict=True)),
                "difficult": int(bool(annotation.difficult)),
                "iscrowd": int(bool(annotation.is_crowd)),
                "score": annotation.score,
            }
