"""The gallery: one HTML file that holds its pictures, its data and the code in `page/`.

The pictures go in clean, and the page draws the boxes, so that its filters can change them.
"""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite.detection.findings import CODES, Finding
from tfrecord_lite.viz.colours import as_css
from tfrecord_lite.viz.masks import mask_layer, segmentation_layer
from tfrecord_lite.viz.outputs import encoded, publish
from tfrecord_lite.viz.pixels import fitted, resized
from tfrecord_lite.viz.scenes import Category, Mark, Scene

_SCRIPTS = ("frames.js", "grid.js", "viewer.js", "gallery.js")
# The more records, the smaller each picture: their squared sides add up to about this.
_PIXELS = 400_000_000
_LARGEST_SIDE, _LARGEST_MASK_SIDE, _LARGEST_LOSSLESS_SIDE = 1600, 640, 96
_MOST_BOXES, _MOST_WEAK_PREDICTIONS, _MOST_FINDINGS = 10_000, 100, 50


class _Picture(NamedTuple):
    format: str
    data: bytes


class Gallery:
    """`expected` is the number of records to come, if that is known."""

    def __init__(self, path: str, min_score: float, title: str, expected: int | None) -> None:
        self._path = path
        self._min_score = min_score
        self._title = title
        self._expected = expected
        self._records: list[str] = []
        self._pictures: list[_Picture] = []
        self._classes: dict[str, tuple[int, Category]] = {}
        self._is_checked = False

    def side(self, number: int) -> int:
        return min(math.isqrt(_PIXELS // (self._expected or 4 * number + 1)), _LARGEST_SIDE)

    def render(self, scene: Scene, number: int) -> tuple[Scene, dict[str, Any]]:
        side = min(self.side(number), max(scene.canvas))
        mask_size = fitted(scene.canvas, min(side, _LARGEST_MASK_SIDE))
        marks = self._kept(scene)
        record: dict[str, Any] = {
            "title": scene.title or f"record {scene.index}",
            "path": scene.path,
            "index": scene.index,
            "size": scene.size,
            "canvas": scene.canvas,
            "about": scene.about,
            "class": scene.category,
            "picture": None,
            "boxes": [_box(mark, mask_size) for mark in marks],
        }
        if left_out := len(scene.marks) - len(marks):
            scene.about.append(f"Left out of this page: {left_out:,} of {len(scene.marks):,} boxes")
        if scene.picture is not None:
            picture = resized(scene.picture, fitted(scene.canvas, side))
            is_lossless = side <= _LARGEST_LOSSLESS_SIDE
            record["picture"] = _stored(picture, "png" if is_lossless else "jpeg")
        if scene.segmentation is not None:
            record["segmentation"] = _stored(segmentation_layer(scene.segmentation, mask_size))
        return scene, record

    def add(self, rendered: tuple[Scene, dict[str, Any]], findings: Sequence[Finding]) -> None:
        scene, record = rendered
        self._is_checked |= scene.is_detection
        codes = {finding.code for finding in findings}
        unreported = [problem for problem in scene.problems if problem.code not in codes]
        found = [Finding(code, "error", message) for code, message in unreported] + [*findings]
        # One of each code comes first, so that the filters miss nothing.
        firsts = {finding.code: finding for finding in reversed(found)}
        found.sort(key=lambda finding: finding is not firsts[finding.code])
        record["findings"] = [_finding(finding) for finding in found[:_MOST_FINDINGS]]
        if len(found) > _MOST_FINDINGS:
            record["about"].append(f"The first {_MOST_FINDINGS} of {len(found):,} findings")
        reported = {finding.box for finding in findings if finding.severity == "error"}
        for part in (record, *record["boxes"]):
            if category := part["class"]:
                known = self._classes.setdefault(category.name, (len(self._classes), category))
                part["class"] = known[0]
            for key in ("picture", "segmentation", "mask"):
                if part.get(key):
                    self._pictures.append(part[key])
                    part[key] = len(self._pictures) - 1
            if part is not record and not part["predicted"] and part["number"] in reported:
                part["isReported"] = True
        self._records.append(_as_json(record))

    def finish(self, notes: Sequence[str], findings: Sequence[Finding]) -> None:
        notices = [{"severity": "note", "message": note} for note in notes]
        classes = [category for _, category in self._classes.values()]
        data = {
            "title": self._title,
            "minScore": self._min_score,
            "isChecked": self._is_checked,
            "notices": notices + [_finding(finding) for finding in _one_a_code(findings)],
            "fixes": {name: code.fix for name, code in CODES.items()},
            "classes": [{"name": name, "colour": as_css(colour)} for name, colour in classes],
        }
        publish(self._path, (piece.encode() for piece in self._page(data)))

    def _page(self, data: dict[str, Any]) -> Iterator[str]:
        page = _asset("gallery.html").replace("{{ style }}", _asset("gallery.css"))
        before, after = page.replace("{{ script }}", "\n".join(map(_asset, _SCRIPTS))).split(
            "{{ data }}"
        )
        yield before
        # As inert text, a picture costs the browser nothing until it is shown.
        for number, (format, stored) in enumerate(self._pictures):
            address = f"data:image/{format};base64,{base64.b64encode(stored).decode()}"
            yield f'<script type="text/plain" id="picture-{number}">{address}</script>\n'
        yield f'<script type="application/json" id="data">{_as_json(data)}</script>\n'
        yield f'<script type="application/json" id="records">[{",".join(self._records)}]</script>'
        yield after

    def _kept(self, scene: Scene) -> list[Mark]:
        """What is shown at first, and the best of the predictions that the slider can bring in."""
        shown = set(map(id, scene.marks_above(self._min_score)))
        weak = [mark for mark in scene.marks if id(mark) not in shown]
        weak.sort(key=lambda mark: -(mark.score or 0))
        shown.update(map(id, weak[:_MOST_WEAK_PREDICTIONS]))
        return [mark for mark in scene.marks if id(mark) in shown][:_MOST_BOXES]


def _box(mark: Mark, mask_size: tuple[int, int]) -> dict[str, Any]:
    box: dict[str, Any] = {
        "number": mark.number,
        "class": mark.category,
        "name": mark.name,
        "caption": mark.caption,
        "edges": [_number(edge) for edge in mark.edges],
        "predicted": mark.is_prediction,
    }
    optional = {
        # JavaScript's numbers would round a large id.
        "label": None if mark.label is None else str(mark.label),
        "score": None if mark.score is None else _number(mark.score),
        "flaw": mark.flaw or None,
        "alarm": mark.is_alarming or None,
        "keypoints": [(round(x, 5), round(y, 5), seen) for x, y, seen in mark.keypoints] or None,
    }
    if mark.mask is not None:
        box["mask"] = _stored(mask_layer(mark.mask, mark.category.colour, mask_size))
    return box | {key: value for key, value in optional.items() if value is not None}


def _finding(finding: Finding) -> dict[str, Any]:
    place = "" if finding.box is None else f"box {finding.box}: "
    message = place + finding.message.removesuffix(f" (in {finding.image})")
    return {"code": finding.code, "severity": finding.severity, "message": message}


def _one_a_code(findings: Sequence[Finding]) -> Iterator[Finding]:
    """A large label map can have hundreds of unused classes, which must not bury the pictures."""
    for code in dict.fromkeys(finding.code for finding in findings):
        first, *others = (finding for finding in findings if finding.code == code)
        more = f". `check` lists {len(others):,} more like it." * bool(others)
        yield replace(first, message=first.message + more)


def _number(value: float) -> float | str:
    """The shortest spelling of a float32. JSON has none for NaN and infinity, so they are text."""
    return float(str(np.float32(value))) if math.isfinite(value) else json.dumps(value)


def _stored(picture: Any, format: str = "png") -> _Picture:
    return _Picture(format, encoded(picture, format, quality=78))


def _as_json(value: Any) -> str:
    """Without a "<", no text from the data can end the element that holds it."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _asset(name: str) -> str:
    return (resources.files("tfrecord_lite.viz") / "page" / name).read_text(encoding="utf-8")
