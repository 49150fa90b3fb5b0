"""The gallery's page, put together from `page/`, and the gallery as one file with all its data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from importlib import resources
from typing import IO, Any

from tfrecord_lite.detection.checks.findings import CODES
from tfrecord_lite.viz.gallery.cards import EncodedImage, add_findings, render_card, to_json
from tfrecord_lite.viz.gallery.counts import Overview, Thresholds
from tfrecord_lite.viz.gallery.filters import facts_of
from tfrecord_lite.viz.options import ViewOptions
from tfrecord_lite.viz.scene import Box, Scene
from tfrecord_lite.viz.shown_records import ShownRecords

_STYLES = ("gallery.css", "viewer.css", "summary.css")
_SCRIPTS = (
    *("elements.js", "state.js", "records.js", "offline.js", "served.js"),
    *("masks.js", "keypoints.js"),
    *("labels.js", "frames.js", "scrolling.js", "grid.js", "places.js", "viewer.js"),
    *("controls.js", "summary.js", "status.js", "gallery.js"),
)
# Images shrink as their number grows, so that the squares of their longer sides sum to about this.
_PIXEL_BUDGET = 400_000_000
_MAX_SIDE = 1600
# Per record.
_MAX_HIDDEN_PREDICTIONS = 100


def page_html(options: ViewOptions, data: Iterable[str] | None) -> Iterator[bytes]:
    """The page in parts. Without `data`, which are script elements, it asks its server."""
    page = _read_asset("gallery.html")
    page = page.replace("{{ connect }}", "'self'" if data is None else "'none'")
    page = page.replace("{{ style }}", "\n".join(map(_read_asset, _STYLES)))
    page = page.replace("{{ script }}", "\n".join(map(_read_asset, _SCRIPTS)))
    config = {
        "title": options.title,
        "isServed": data is None,
        "minScore": options.min_score,
        "thresholds": Thresholds(options.min_score).scores,
        "order": options.sort or "source",
        "fixes": {name: code.fix for name, code in CODES.items()},
    }
    before, after = page.split("{{ data }}")
    yield (before + _json_element("config", to_json(config))).encode()
    yield from map(str.encode, data or ())
    yield after.encode()


def write_gallery(stream: IO[bytes], records: ShownRecords) -> None:
    options, overview = records.options, Overview(records.options)
    cards: dict[int, str] = {}
    images: list[EncodedImage] = []

    def max_side(number: int) -> int:
        # If the number of records is unknown, later ones get smaller images.
        return min(math.isqrt(_PIXEL_BUDGET // (records.expected or 4 * number + 1)), _MAX_SIDE)

    def render(scene: Scene) -> dict[str, Any]:
        return render_card(scene, _boxes_to_keep(scene, options.min_score))

    def store(image: EncodedImage) -> int:
        images.append(image)
        return len(images) - 1

    for id, scene, card in records.render(render, max_side):
        [findings] = overview.add_all([scene])
        add_findings(card, findings)
        card |= {"id": id, "facts": facts_of(scene, findings, overview.thresholds)}
        cards[id] = to_json(card, store)
    data = overview.data([], is_whole_source=records.is_whole_source)
    data |= {"records": len(cards), "isRead": True, "isComplete": True}
    data["status"] = records.status()
    data["counts"] = overview.counts_per_step()
    stream.writelines(page_html(options, _elements(images, to_json(data), cards)))


def _elements(images: list[EncodedImage], overview: str, cards: dict[int, str]) -> Iterator[str]:
    # Stored as plain text, an image costs the browser nothing until it is shown.
    for number, image in enumerate(images):
        yield f'<script type="text/plain" id="image-{number}">{image.url()}</script>\n'
    yield _json_element("overview", overview)
    yield _json_element("record-data", f"[{','.join(cards[id] for id in sorted(cards))}]")


def _boxes_to_keep(scene: Scene, min_score: float) -> list[Box]:
    """The boxes shown at first, and the best of the predictions that the slider can reveal."""
    kept = set(map(id, scene.visible_boxes(min_score)))
    hidden = [box for box in scene.boxes if id(box) not in kept]
    hidden.sort(key=lambda box: -(box.score or 0))
    kept.update(map(id, hidden[:_MAX_HIDDEN_PREDICTIONS]))
    return [box for box in scene.boxes if id(box) in kept]


def _json_element(id: str, text: str) -> str:
    return f'<script type="application/json" id="{id}">{text}</script>\n'


def _read_asset(name: str) -> str:
    return (resources.files("tfrecord_lite.viz.gallery") / "page" / name).read_text("utf-8")
