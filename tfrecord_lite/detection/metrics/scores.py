"""What `evaluate` returns, and its tables."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from string import ascii_uppercase

from tfrecord_lite._reports import Table, as_html, number
from tfrecord_lite._wording import counted

# With more classes, the matrix is too wide to read.
_MAX_MATRIX_CLASSES = 20
# If the names together are longer, letters stand for them in the header of the matrix.
_MAX_HEADER_CHARACTERS = 70
_MAX_CONFUSIONS_SHOWN = 10
_DEFAULT_RECORDS_SHOWN = 10


@dataclass(frozen=True)
class ClassScores:
    """How well one class is detected. A value that is undefined is None.

    Attributes:
        ap: COCO's average precision, over IoU 0.5 to 0.95. None without true boxes.
        ap50, ap75: The same at IoU 0.5 and 0.75.
        precision: `correct / (correct + false)`.
        recall: `correct / (correct + missed)`.
        correct, false: Predictions that reach `min_score`, and do or do not match a true box.
        missed: True boxes without such a prediction.
    """

    ap: float | None
    ap50: float | None
    ap75: float | None
    precision: float | None
    recall: float | None
    correct: int
    false: int
    missed: int


@dataclass(frozen=True)
class Confusion:
    """One cell of the confusion matrix.

    Attributes:
        truth: The true class, or None for predictions on the background.
        predicted: The predicted class, or None for true boxes with no prediction of any class.
        count: The number of boxes.
    """

    truth: str | None
    predicted: str | None
    count: int


@dataclass(frozen=True)
class RecordErrors:
    """The errors in one image.

    Attributes:
        path, index: The file and record that hold its truth.
        image: Its filename, or else its source id, or "".
        correct, false, missed: See `ClassScores`.
    """

    path: str | None
    index: int | None
    image: str
    correct: int
    false: int
    missed: int


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns. A notebook shows it as tables. A value that is undefined is None.

    Attributes:
        map: COCO's mean average precision, over IoU 0.5 to 0.95 and the classes with true boxes.
        map50, map75: The same at IoU 0.5 and 0.75.
        map_small, map_medium, map_large: The same by COCO's size ranges. They are None if any
            record with boxes has no size.
        mar1, mar10, mar100: Mean average recall, with this many predictions per image and class.
        mar_small, mar_medium, mar_large: `mar100` by size range.
        records: The number of images.
        records_without_predictions: How many of them have no prediction at any score.
        records_without_size: How many have boxes, but neither a stored size nor an image.
        iou, min_score: The thresholds for the fields below. They do not affect AP.
        precision, recall, correct, false, missed: See `ClassScores`. These count all boxes alike.
        classes: By name, in order of id: every class that is in the truth or the predictions.
        confusion: The cells of the confusion matrix that are not 0.
        worst: The records with errors, sorted from most errors to fewest.
        most_confused: The cells of `confusion` with two different classes, the largest first.
    """

    map: float | None
    map50: float | None
    map75: float | None
    map_small: float | None
    map_medium: float | None
    map_large: float | None
    mar1: float | None
    mar10: float | None
    mar100: float | None
    mar_small: float | None
    mar_medium: float | None
    mar_large: float | None
    records: int
    records_without_predictions: int
    records_without_size: int
    iou: float
    min_score: float
    precision: float | None
    recall: float | None
    correct: int
    false: int
    missed: int
    classes: dict[str, ClassScores]
    confusion: list[Confusion]
    worst: list[RecordErrors]
    most_confused: list[Confusion] = field(default_factory=list)

    def __repr__(self) -> str:
        values = (f"{name}={number(getattr(self, name))}" for name in ("map", "map50", "map75"))
        return f"<Evaluation: {', '.join(values)}, records={self.records}>"

    def _repr_html_(self) -> str:
        return as_html(evaluation_tables(self))


def most_confused(cells: Iterable[Confusion]) -> list[Confusion]:
    """The cells in which one class is taken for another, the largest first."""
    pairs = (cell for cell in cells if None not in (cell.truth, cell.predicted))
    return sorted((c for c in pairs if c.truth != c.predicted), key=lambda cell: -cell.count)


def evaluation_tables(result: Evaluation, records: int | None = None) -> list[Table]:
    records = _DEFAULT_RECORDS_SHOWN if records is None else records
    tables = [_summary(result), _classes(result)]
    if len(result.classes) <= _MAX_MATRIX_CLASSES:
        tables.append(_matrix(result))
    tables += [_confused_pairs(result), _worst(result, records)]
    return [table for table in tables if len(table.rows) > 1]


def _summary(result: Evaluation) -> Table:
    caption = f"Scored {counted(result.records, 'image')}"
    if result.records_without_predictions:
        caption += f", {result.records_without_predictions:,} of them without any prediction"
    header = ["", "all", "IoU 0.5", "IoU 0.75"]
    precisions = [result.map, result.map50, result.map75]
    recalls = [number(result.mar100), "", ""]
    if result.records_without_size:
        caption += f". Size ranges are left out, as {result.records_without_size:,} have no size"
    else:
        header += ["small", "medium", "large"]
        precisions += [result.map_small, result.map_medium, result.map_large]
        recalls += map(number, [result.mar_small, result.mar_medium, result.mar_large])
    return Table([header, ["mAP", *map(number, precisions)], ["mAR", *recalls]], f"{caption}.")


def _classes(result: Evaluation) -> Table:
    columns = ["precision", "recall", "correct", "false", "missed"]
    rows = [["class", "AP", "AP50", *columns]]
    for name, each in result.classes.items():
        values = [each.ap, each.ap50, *(getattr(each, column) for column in columns)]
        rows.append([name, *map(number, values)])
    totals = [result.map, result.map50, *(getattr(result, column) for column in columns)]
    rows.append(["(all)", *map(number, totals)])
    thresholds = f"a score of at least {result.min_score:g} and an IoU of at least {result.iou:g}"
    return Table(rows, f"Precision, recall and counts are for {thresholds}.")


def _confused_pairs(result: Evaluation) -> Table:
    rows = [["true class", "predicted as", "boxes"]]
    for cell in result.most_confused[:_MAX_CONFUSIONS_SHOWN]:
        rows.append([str(cell.truth), str(cell.predicted), number(cell.count)])
    caption = f"The most confused classes ({counted(len(result.most_confused), 'pair')} in all):"
    return Table(rows, caption, text_columns=2)


def _matrix(result: Evaluation) -> Table:
    counts = {(cell.truth, cell.predicted): cell.count for cell in result.confusion}
    columns = titles = list(result.classes)
    if len("  ".join(columns)) > _MAX_HEADER_CHARACTERS:
        columns = list(ascii_uppercase[: len(titles)])
        titles = [f"{letter} {name}" for letter, name in zip(columns, titles, strict=True)]
    names = [*result.classes, None]
    rows = [["true \\ predicted", *columns, "(missed)"]]
    for truth, title in zip(names, [*titles, "(background)"], strict=True):
        cells = [counts.get((truth, predicted)) for predicted in names]
        rows.append([title, *(number(cell) if cell else "." for cell in cells)])
    return Table(rows)


def _worst(result: Evaluation, records: int) -> Table:
    rows = [["file", "image", "record", "correct", "false", "missed"]]
    for each in result.worst[:records]:
        counts = map(number, (each.correct, each.false, each.missed))
        rows.append([each.path or "", each.image or "-", str(each.index), *counts])
    caption = f"The records with the most errors ({len(result.worst):,} have any)"
    if len({each.path for each in result.worst[:records]}) == 1:
        return Table([row[1:] for row in rows], f"{caption}, in {result.worst[0].path}:")
    return Table(rows, f"{caption}:", text_columns=2)
