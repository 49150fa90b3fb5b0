"""A card is one record as the gallery's page gets it: encoded images, and boxes as data.

The images have no boxes on them. The page draws those, so that its filters can change them.
"""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrecord_lite.detection.checks.findings import ERROR, Finding
from tfrecord_lite.detection.metrics.matching import NO_BOX, Matching
from tfrecord_lite.features.images.pixels import pillow
from tfrecord_lite.features.images.placement import Size
from tfrecord_lite.viz.class_labels import css_colour
from tfrecord_lite.viz.class_masks import MaskClass
from tfrecord_lite.viz.gallery.counts import finding_data
from tfrecord_lite.viz.keypoints import SIDE_COLOURS, skeleton
from tfrecord_lite.viz.pixels import PillowImage, mask_layer, rescaled, scale_to_side, to_bytes
from tfrecord_lite.viz.scene import Box, Scene

_MAX_MASK_SIDE, _MAX_FULL_MASK_SIDE, _MAX_LOSSLESS_SIDE = 640, 2048, 96
_MAX_FULL_LOSSLESS_PIXELS = 1_000_000
_MAX_JPEG_SIDE = 65_500
_JPEG_QUALITY, _FULL_JPEG_QUALITY = 78, 95
# Per record.
_MAX_BOXES, _MAX_FINDINGS = 10_000, 50


@dataclass(frozen=True)
class EncodedImage:
    format: str
    data: bytes

    def url(self) -> str:
        return f"data:image/{self.format};base64,{base64.b64encode(self.data).decode()}"


def render_card(scene: Scene, boxes: list[Box]) -> dict[str, Any]:
    """A card without findings."""
    max_side = scene.max_side
    side = min(max_side or math.inf, max(scene.canvas_size))
    max_mask_side = _MAX_MASK_SIDE if max_side else _MAX_FULL_MASK_SIDE
    mask_size = scale_to_side(scene.canvas_size, int(min(side, max_mask_side)))
    boxes, details = boxes[:_MAX_BOXES], list(scene.details)
    if left_out := len(scene.boxes) - len(boxes):
        details.append(f"Left out of this page: {left_out:,} of {len(scene.boxes):,} boxes")
    card: dict[str, Any] = {
        "title": title_of(scene),
        "path": scene.path,
        "index": scene.index,
        "size": scene.size,
        "canvasSize": scene.canvas_size,
        "details": details,
        "image": None,
        "boxes": [_box_data(box, mask_size) | _outcome_data(box, scene.matching) for box in boxes],
    }
    if scene.image is not None and max_side is None:
        card["image"] = _encode_full_size(scene.image)
    elif scene.image is not None:
        resized = rescaled(scene.image, scale_to_side(scene.canvas_size, int(side)))
        card["image"] = _encode(resized, "png" if side <= _MAX_LOSSLESS_SIDE else "jpeg")
    if mask := scene.class_mask:
        card["classMask"] = _encode(pillow().fromarray(mask.positions(mask_size)), "png")
        card["maskClasses"] = [_mask_class_data(each) for each in mask.classes]
        details.append(f"Mask: {mask.ids.shape[1]} x {mask.ids.shape[0]} pixels, under {mask.key}")
    if category := scene.category:
        card |= {"class": category.name, "colour": css_colour(category.colour)}
    return card


def add_findings(card: dict[str, Any], findings: list[Finding]) -> None:
    card["findings"] = [finding_data(finding) for finding in findings[:_MAX_FINDINGS]]
    if len(findings) > _MAX_FINDINGS:
        card["details"].append(f"Showing the first {_MAX_FINDINGS} of {len(findings):,} findings")
    faulty_boxes = {finding.box for finding in findings if finding.severity == ERROR}
    for box in card["boxes"]:
        if box["number"] in faulty_boxes and "predicted" not in box:
            box["hasFinding"] = True


def title_of(scene: Scene) -> str:
    return scene.title or f"record {scene.index}"


def to_json(value: Any, store: Callable[[EncodedImage], int | str] = EncodedImage.url) -> str:
    """JSON with "<" escaped, so that no text in the data can close a script element.

    `store` takes an image, and returns what the page's data source finds it by.
    """
    text = json.dumps(value, separators=(",", ":"), allow_nan=False, default=store)
    return text.replace("<", "\\u003c")


def _mask_class_data(mask_class: MaskClass) -> dict[str, Any]:
    label, (name, colour), share, is_tinted = mask_class
    tint = css_colour(colour) if is_tinted else None
    return {"label": str(label), "name": name, "colour": tint, "share": round(share, 5)}


def _box_data(box: Box, mask_size: Size) -> dict[str, Any]:
    def colour(side: str) -> str:
        return css_colour(SIDE_COLOURS.get(side, box.category.colour))

    keypoints = [
        {
            "x": round(x, 5),
            "y": round(y, 5),
            "isVisible": is_visible,
            "name": name,
            "colour": colour(side),
        }
        for x, y, is_visible, name, side in box.keypoints
    ]
    lines = [(start, end, colour(side)) for start, end, side in skeleton(box.keypoints)]
    data: dict[str, Any] = {
        "number": box.number,
        "class": box.category.name,
        "colour": css_colour(box.category.colour),
        "name": None if box.name == box.category.name else box.name,
        "edges": [_json_number(edge) for edge in box.edges],
        "predicted": box.is_prediction or None,
        # As a JavaScript number, a large id would be rounded.
        "label": None if box.label is None else str(box.label),
        "score": None if box.score is None else _json_number(box.score),
        "edgeError": box.edge_error or None,
        "hasError": box.has_error or None,
        "keypoints": keypoints or None,
        "skeleton": lines or None,
    }
    if box.mask is not None:
        data["mask"] = _encode(mask_layer(box.mask, box.category.colour, mask_size), "png")
    # Leaving out what is not set keeps the page small.
    return {key: value for key, value in data.items() if value is not None}


def _outcome_data(box: Box, matching: Matching | None) -> dict[str, Any]:
    """A true box that is "correct" is missed once the threshold is above its `foundAt`."""
    if matching is None:
        return {}
    if (matching.is_ignored if box.is_prediction else matching.is_truth_ignored)[box.number]:
        return {}
    data = _confusion_data(box, matching)
    if box.is_prediction:
        return {"outcome": "false" if matching.matched[box.number] == NO_BOX else "correct"} | data
    if (found_at := float(matching.found_at[box.number])) > -math.inf:
        return {"outcome": "correct", "foundAt": _json_number(found_at)} | data
    return {"outcome": "missed"} | data


def _confusion_data(box: Box, matching: Matching) -> dict[str, Any]:
    """The class that the box is confused with, at thresholds with `above < threshold <= upTo`."""
    rows = [box.number] if box.is_prediction else np.flatnonzero(matching.confused == box.number)
    if not len(rows) or (truth := matching.confused[rows[0]]) == NO_BOX:
        return {}
    row = rows[0]
    other = matching.truth_classes[truth] if box.is_prediction else matching.predicted_classes[row]
    above, up_to = map(_json_number, (float(matching.found_at[truth]), float(matching.scores[row])))
    return {"confusion": {"other": other, "above": above, "upTo": up_to}}


def _encode(image: PillowImage, format: str) -> EncodedImage:
    return EncodedImage(format, to_bytes(image, format, quality=_JPEG_QUALITY))


def _encode_full_size(image: PillowImage) -> EncodedImage:
    is_small = image.width * image.height <= _MAX_FULL_LOSSLESS_PIXELS
    if is_small or max(image.size) > _MAX_JPEG_SIDE:
        return EncodedImage("png", to_bytes(image, "png", compress_level=1))
    return EncodedImage("jpeg", to_bytes(image, "jpeg", quality=_FULL_JPEG_QUALITY, subsampling=0))


def _json_number(value: float) -> float | str:
    """A float32 with as few digits as possible. JSON has no NaN or infinity, so those are text."""
    return float(str(np.float32(value))) if math.isfinite(value) else json.dumps(value)
