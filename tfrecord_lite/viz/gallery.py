"""The gallery's page, put together from `page/`, and the gallery as one file with all its data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from importlib import resources
from typing import IO, Any

from tfrecord_lite.detection.findings import CODES
from tfrecord_lite.viz.cards import EncodedImage, add_findings, render_card, to_json
from tfrecord_lite.viz.inputs import ViewOptions
from tfrecord_lite.viz.listing import facts_of
from tfrecord_lite.viz.overview import Overview, Thresholds, note
from tfrecord_lite.viz.scene import Box, Scene

_STYLES = ("gallery.css", "viewer.css", "summary.css")
_SCRIPTS = (
    *("elements.js", "state.js", "records.js", "offline.js", "served.js"),
    *("labels.js", "frames.js", "scrolling.js", "grid.js", "viewer.js"),
    *("controls.js", "summary.js", "gallery.js"),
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


class GalleryFile:
    """Writes the page to `stream` in `finish`. `expected` is the number of records, if known."""

    def __init__(self, stream: IO[bytes], options: ViewOptions, expected: int | None) -> None:
        self._stream = stream
        self._options = options
        self._overview = Overview(options)
        self._expected = expected
        self._records: dict[int, str] = {}
        self._images: list[EncodedImage] = []

    def max_side(self, number: int) -> int:
        # If the number of records is unknown, later ones get smaller images.
        return min(math.isqrt(_PIXEL_BUDGET // (self._expected or 4 * number + 1)), _MAX_SIDE)

    def render(self, scene: Scene, number: int) -> dict[str, Any]:
        return render_card(scene, self._boxes_to_keep(scene), self.max_side(number))

    def add(self, scene: Scene, card: dict[str, Any], id: int) -> None:
        findings = self._overview.add(scene)
        add_findings(card, findings)
        card |= {"id": id, "facts": facts_of(scene, findings, self._overview.thresholds)}
        self._records[id] = to_json(card, self._store)

    def finish(self, remark: str, is_whole_source: bool) -> None:
        notices = [note(remark)] if remark else []
        # Some findings are about the order of the records.
        is_in_order = not self._options.sort
        data = self._overview.data(notices, is_whole_source=is_whole_source and is_in_order)
        data |= {"records": len(self._records), "isRead": True, "isComplete": True}
        data["counts"] = self._overview.counts_per_step()
        self._stream.writelines(page_html(self._options, self._elements(to_json(data))))

    def _elements(self, overview: str) -> Iterator[str]:
        # Stored as plain text, an image costs the browser nothing until it is shown.
        for number, image in enumerate(self._images):
            yield f'<script type="text/plain" id="image-{number}">{image.url()}</script>\n'
        yield _json_element("overview", overview)
        records = ",".join(self._records[id] for id in sorted(self._records))
        yield _json_element("record-data", f"[{records}]")

    def _boxes_to_keep(self, scene: Scene) -> list[Box]:
        """The boxes shown at first, and the best of the predictions that the slider can reveal."""
        kept = set(map(id, scene.visible_boxes(self._options.min_score)))
        hidden = [box for box in scene.boxes if id(box) not in kept]
        hidden.sort(key=lambda box: -(box.score or 0))
        kept.update(map(id, hidden[:_MAX_HIDDEN_PREDICTIONS]))
        return [box for box in scene.boxes if id(box) in kept]

    def _store(self, image: EncodedImage) -> int:
        self._images.append(image)
        return len(self._images) - 1


def _json_element(id: str, text: str) -> str:
    return f'<script type="application/json" id="{id}">{text}</script>\n'


def _read_asset(name: str) -> str:
    return (resources.files("tfrecord_lite.viz") / "page" / name).read_text(encoding="utf-8")
