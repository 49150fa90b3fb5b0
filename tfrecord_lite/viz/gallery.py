"""The gallery: one HTML file that contains its images, its data and the code in `page/`.

The images are stored without boxes. The page draws those, so that its filters can change them.
"""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Iterator, Sequence
from importlib import resources
from typing import IO, Any, NamedTuple

import numpy as np

from tfrecord_lite.detection.findings import CODES, Finding
from tfrecord_lite.viz.classes import Category
from tfrecord_lite.viz.pixels import (
    PillowImage,
    Size,
    mask_layer,
    resize,
    scale_to_side,
    segmentation_layer,
    to_bytes,
)
from tfrecord_lite.viz.scene import Box, Scene

_SCRIPTS = ("frames.js", "grid.js", "viewer.js", "gallery.js")
# Images shrink as their number grows, so that the squares of their longer sides sum to about this.
_PIXEL_BUDGET = 400_000_000
_MAX_SIDE, _MAX_MASK_SIDE, _MAX_LOSSLESS_SIDE = 1600, 640, 96
_JPEG_QUALITY = 78
# Per record.
_MAX_BOXES, _MAX_HIDDEN_PREDICTIONS, _MAX_FINDINGS = 10_000, 100, 50


class _EncodedImage(NamedTuple):
    format: str
    data: bytes


class Card(NamedTuple):
    """One rendered record: its scene, the boxes that the page gets, and its encoded images."""

    scene: Scene
    boxes: list[tuple[Box, _EncodedImage | None]]
    image: _EncodedImage | None
    segmentation: _EncodedImage | None


class Gallery:
    """Writes the page to `stream` in `finish`. `expected` is the number of records, if known."""

    def __init__(
        self, stream: IO[bytes], min_score: float, title: str, expected: int | None
    ) -> None:
        self._stream = stream
        self._min_score = min_score
        self._title = title
        self._expected = expected
        self._records: list[str] = []
        self._images: list[_EncodedImage] = []
        self._classes: list[Category] = []
        self._class_indexes: dict[str, int] = {}
        self._is_checked = False

    def max_side(self, number: int) -> int:
        # If the number of records is unknown, later ones get smaller images.
        return min(math.isqrt(_PIXEL_BUDGET // (self._expected or 4 * number + 1)), _MAX_SIDE)

    def render(self, scene: Scene, number: int) -> Card:
        side = min(self.max_side(number), max(scene.canvas_size))
        mask_size = scale_to_side(scene.canvas_size, min(side, _MAX_MASK_SIDE))
        image = segmentation = None
        if scene.image is not None:
            resized = resize(scene.image, scale_to_side(scene.canvas_size, side))
            image = _encode(resized, "png" if side <= _MAX_LOSSLESS_SIDE else "jpeg")
        if scene.segmentation is not None:
            segmentation = _encode(segmentation_layer(scene.segmentation, mask_size), "png")
        boxes = [(box, _encode_mask(box, mask_size)) for box in self._boxes_to_keep(scene)]
        return Card(scene, boxes, image, segmentation)

    def add(self, card: Card, findings: Sequence[Finding]) -> None:
        scene = card.scene
        self._is_checked |= scene.is_detection
        all_findings = _merge_findings(scene, findings)
        details = list(scene.details)
        if left_out := len(scene.boxes) - len(card.boxes):
            details.append(f"Left out of this page: {left_out:,} of {len(scene.boxes):,} boxes")
        if len(all_findings) > _MAX_FINDINGS:
            details.append(f"Showing the first {_MAX_FINDINGS} of {len(all_findings):,} findings")
        faulty_boxes = {finding.box for finding in findings if finding.severity == "error"}
        record = {
            "title": scene.title or f"record {scene.index}",
            "path": scene.path,
            "index": scene.index,
            "size": scene.size,
            "canvasSize": scene.canvas_size,
            "details": details,
            "class": self._class_index(scene.category) if scene.category else None,
            "image": self._store(card.image) if card.image else None,
            "boxes": [self._box_data(box, mask, faulty_boxes) for box, mask in card.boxes],
            "findings": [_finding_data(finding) for finding in all_findings[:_MAX_FINDINGS]],
        }
        if card.segmentation:
            record["segmentation"] = self._store(card.segmentation)
        self._records.append(_to_json(record))

    def finish(self, note: str, findings: Sequence[Finding]) -> None:
        notices = [{"severity": "note", "message": note}] if note else []
        data = {
            "title": self._title,
            "minScore": self._min_score,
            "isChecked": self._is_checked,
            "notices": [*notices, *_first_of_each_code(findings)],
            "fixes": {name: code.fix for name, code in CODES.items()},
            "classes": [
                {"name": name, "colour": "#" + bytes(colour).hex()}
                for name, colour in self._classes
            ],
        }
        self._stream.writelines(text.encode() for text in self._html(data))

    def _html(self, data: dict[str, Any]) -> Iterator[str]:
        page = _read_asset("gallery.html").replace("{{ style }}", _read_asset("gallery.css"))
        page = page.replace("{{ script }}", "\n".join(map(_read_asset, _SCRIPTS)))
        before, after = page.split("{{ data }}")
        yield before
        # Stored as plain text, an image costs the browser nothing until it is shown.
        for number, image in enumerate(self._images):
            url = f"data:image/{image.format};base64,{base64.b64encode(image.data).decode()}"
            yield f'<script type="text/plain" id="image-{number}">{url}</script>\n'
        yield f'<script type="application/json" id="data">{_to_json(data)}</script>\n'
        yield f'<script type="application/json" id="records">[{",".join(self._records)}]</script>'
        yield after

    def _boxes_to_keep(self, scene: Scene) -> list[Box]:
        """The boxes shown at first, and the best of the predictions that the slider can reveal."""
        kept = set(map(id, scene.visible_boxes(self._min_score)))
        hidden = [box for box in scene.boxes if id(box) not in kept]
        hidden.sort(key=lambda box: -(box.score or 0))
        kept.update(map(id, hidden[:_MAX_HIDDEN_PREDICTIONS]))
        return [box for box in scene.boxes if id(box) in kept][:_MAX_BOXES]

    def _box_data(
        self, box: Box, mask: _EncodedImage | None, faulty_boxes: set[int | None]
    ) -> dict[str, Any]:
        keypoints = [(round(x, 5), round(y, 5), is_visible) for x, y, is_visible in box.keypoints]
        data = {
            "number": box.number,
            "class": self._class_index(box.category),
            "name": box.name,
            "caption": box.caption,
            "edges": [_json_number(edge) for edge in box.edges],
            "predicted": box.is_prediction,
            # As a JavaScript number, a large id would be rounded.
            "label": None if box.label is None else str(box.label),
            "score": None if box.score is None else _json_number(box.score),
            "edgeError": box.edge_error or None,
            "hasError": box.has_error or None,
            "hasFinding": (box.number in faulty_boxes and not box.is_prediction) or None,
            "keypoints": keypoints or None,
            "mask": self._store(mask) if mask else None,
        }
        # Leaving out what is not set keeps the page small.
        return {key: value for key, value in data.items() if value is not None}

    def _class_index(self, category: Category) -> int:
        if category.name not in self._class_indexes:
            self._class_indexes[category.name] = len(self._classes)
            self._classes.append(category)
        return self._class_indexes[category.name]

    def _store(self, image: _EncodedImage) -> int:
        self._images.append(image)
        return len(self._images) - 1


def _merge_findings(scene: Scene, findings: Sequence[Finding]) -> list[Finding]:
    """The checker's findings, and the scene's problems that it did not report.

    One finding of each code comes first, so that the page's filters see every code.
    """
    codes = {finding.code for finding in findings}
    merged = [Finding(code, "error", text) for code, text in scene.problems if code not in codes]
    merged += findings
    firsts = {finding.code: finding for finding in reversed(merged)}
    return sorted(merged, key=lambda finding: finding is not firsts[finding.code])


def _finding_data(finding: Finding) -> dict[str, str]:
    message = finding.problem if finding.box is None else f"box {finding.box}: {finding.problem}"
    return {"code": finding.code, "severity": finding.severity, "message": message}


def _first_of_each_code(findings: Sequence[Finding]) -> Iterator[dict[str, str]]:
    """A label map can have hundreds of unused classes, which would push the images off screen."""
    for code in dict.fromkeys(finding.code for finding in findings):
        first, *others = (finding for finding in findings if finding.code == code)
        data = _finding_data(first)
        if others:
            data["message"] += f". `check` lists {len(others):,} more like it."
        yield data


def _encode(image: PillowImage, format: str) -> _EncodedImage:
    return _EncodedImage(format, to_bytes(image, format, quality=_JPEG_QUALITY))


def _encode_mask(box: Box, size: Size) -> _EncodedImage | None:
    if box.mask is None:
        return None
    return _encode(mask_layer(box.mask, box.category.colour, size), "png")


def _json_number(value: float) -> float | str:
    """A float32 with as few digits as possible. JSON has no NaN or infinity, so those are text."""
    return float(str(np.float32(value))) if math.isfinite(value) else json.dumps(value)


def _to_json(value: Any) -> str:
    """JSON with "<" escaped, so that no text in the data can close the script element."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _read_asset(name: str) -> str:
    return (resources.files("tfrecord_lite.viz") / "page" / name).read_text(encoding="utf-8")
