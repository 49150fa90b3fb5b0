"""What `check` reports. The codes are stable."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

from tfrecord_lite._reports import Table, as_html
from tfrecord_lite._wording import and_more, counted, listed, location
from tfrecord_lite.errors import CorruptRecordError

ERROR, WARNING, NOTE = SEVERITIES = ("error", "warning", "note")


@dataclass(frozen=True)
class Finding:
    """One mistake that `check` found.

    `path`, `index`, `box` and `image` are None where the finding is not about a single one.

    Attributes:
        code: The kind of mistake, such as "box-inverted".
        severity: "error" if it harms training, else "warning" or "note".
        message: What is wrong, followed by the image's name if it has one.
        path: The file.
        index: The record's number in the file, from 0.
        box: The true box's number in the record, from 0.
        image: The record's filename, or else its source id.
        problem: `message` without the image's name.
        fix_options: The keyword arguments with which `fix` corrects it, such as `{"clip": True}`.
            Empty if `fix` cannot.
    """

    code: str
    severity: str
    message: str
    path: str | None = None
    index: int | None = None
    box: int | None = None
    image: str | None = None
    problem: str = field(default="", compare=False, repr=False, kw_only=True)
    fix_options: Mapping[str, Any] = field(
        default_factory=dict, compare=False, repr=False, kw_only=True
    )

    def __post_init__(self) -> None:
        if not self.problem:
            object.__setattr__(self, "problem", self.message)

    @property
    def fix(self) -> str:
        """Advice on what to do about findings with this code."""
        return CODES[self.code].fix

    def __str__(self) -> str:
        box = None if self.box is None else f"box {self.box}"
        place = ", ".join(filter(None, [location(self.path, self.index), box]))
        return f"{place}: {self.message}" if place else self.message


class Findings(list[Finding]):
    """The list that `check` returns. A notebook shows it by code, with an example of each."""

    def __repr__(self) -> str:
        return f"[{listed(map(repr, self), 20)}]"

    def _repr_html_(self) -> str:
        groups: dict[tuple[str, str], list[Finding]] = {}
        for finding in self:
            groups.setdefault((finding.severity, finding.code), []).append(finding)
        rows = [["severity", "code", "findings", "such as", "fix"]]
        for severity, code in product(SEVERITIES, CODES):
            if group := groups.get((severity, code)):
                example = f"{group[0]}{and_more(len(group) - 1)}"
                rows.append([severity, code, f"{len(group):,}", example, CODES[code].fix])
        caption = f"{counted(len(self), 'finding')}."
        return as_html([Table(rows if self else [], caption, text_columns=5)])


class Subject(NamedTuple):
    """What a finding is about: a file, one record in it, or the whole dataset."""

    path: str | None = None
    record: int | None = None
    image: str | None = None

    def finding(
        self,
        code: str,
        problem: str,
        *,
        box: int | None = None,
        severity: str | None = None,
        fix_options: Mapping[str, Any] | None = None,
    ) -> Finding:
        message = f"{problem} (in {self.image})" if self.image else problem
        severity = severity or CODES[code].severity
        return Finding(
            code,
            severity,
            message,
            self.path,
            self.record,
            box,
            self.image,
            problem=problem,
            fix_options={**fix_options} if fix_options else {},
        )

    def __str__(self) -> str:
        return location(self.path, self.record)


def damage_finding(error: CorruptRecordError) -> Finding:
    offset = f"at byte {error.offset}: " if error.offset else ""
    return Subject(error.path, error.index).finding("unreadable-record", offset + error.problem)


class Code(NamedTuple):
    """`severity` is the usual one. Some codes have milder cases."""

    severity: str
    fix: str


# In the order of printing: a cause comes before the findings that it may explain.
CODES = {
    "no-records": Code(ERROR, "Write the file again, and close the writer."),
    "unreadable-record": Code(
        ERROR,
        "For damage, run `tfrecord-lite repair`. For a key of the wrong kind, correct the program "
        "that wrote it; `tfrecord-lite describe` shows what is stored.",
    ),
    "path-unmatched": Code(
        ERROR, "Correct the path in the config, or say with --root where relative paths start."
    ),
    "path-backslash": Code(ERROR, "Write paths with forward slashes. They work on Windows too."),
    "classes-unmixed": Code(
        WARNING, "Shuffle the records once: `tfrecord-lite copy SOURCE -o OUT --shuffle`."
    ),
    "labels-off-by-one": Code(ERROR, "Take each label from the label map. Ids start at 1."),
    "label-unknown": Code(ERROR, "Add the id to the label map, or correct the label."),
    "text-unknown": Code(
        ERROR, "Spell the class exactly as in the label map. TensorFlow drops these boxes."
    ),
    "label-text-mismatch": Code(
        ERROR, "Write the records and train with one label map, and take each label from it."
    ),
    "label-zero": Code(ERROR, "Number the classes from 1. 0 is the background."),
    "num-classes": Code(ERROR, "Set num_classes to the largest id in the label map."),
    "label-map-duplicate": Code(ERROR, "Give each class one id and one name."),
    "class-not-in-split": Code(
        WARNING, "Split the images again so that each split has every class, or add examples."
    ),
    "class-unused": Code(NOTE, "Add examples of the class, or check how its name is spelt."),
    "axes-swapped": Code(
        ERROR,
        "Divide x by the width and y by the height. An array's shape is (height, width), but "
        "Pillow's size is (width, height).",
    ),
    "box-inverted": Code(
        ERROR, "Store the smaller value as min. If you have x and width, xmax is x + width."
    ),
    "box-empty": Code(ERROR, "Drop boxes without area. They can make the loss NaN."),
    "box-not-finite": Code(ERROR, "Look for a division by a width or height of 0."),
    "box-in-pixels": Code(ERROR, "Divide x by the image's width and y by its height."),
    "box-out-of-range": Code(
        ERROR, "Check the size that the box was divided by, then clip it to between 0 and 1."
    ),
    "box-tiny": Code(
        WARNING, "Drop boxes that came from stray clicks, and check that none was divided twice."
    ),
    "box-duplicate": Code(WARNING, "Keep one box per object."),
    "score-out-of-range": Code(
        WARNING, "Store scores from 0 to 1: divide percentages by 100, or take a logit's sigmoid."
    ),
    "list-lengths": Code(
        ERROR, "Give the lists equal lengths. Start with empty lists for each image."
    ),
    "image-missing": Code(ERROR, "Store the image file's bytes under image/encoded."),
    "image-undecodable": Code(ERROR, "Store a whole JPEG or PNG file, or drop the record."),
    "image-unsupported": Code(ERROR, "Convert the image to JPEG or PNG."),
    "image-size-mismatch": Code(
        ERROR, "Take the size from the image itself, and check what the boxes were divided by."
    ),
    "image-format-mismatch": Code(WARNING, "Store JPEG or PNG, and say which in image/format."),
    "image-exif-rotated": Code(
        WARNING,
        "Look with `tfrecord-lite view`. If the boxes miss their objects, rotate the pixels as "
        "the EXIF says.",
    ),
    "image-mode": Code(WARNING, "Convert the image to 8-bit RGB, to see what the model sees."),
    "image-duplicate": Code(
        WARNING,
        "Keep each image once, with all its boxes, and in one split only. `tfrecord-lite fix TRAIN "
        "-o OUT --exclude VAL` removes one split's images from another.",
    ),
    "mask-mismatch": Code(
        ERROR, "Store each mask as a PNG of the whole image's size, and one instance mask per box."
    ),
    "keypoints-mismatch": Code(
        ERROR, "Store the same number of keypoints for every box, from 0 to 1, with visibility 0-2."
    ),
}
