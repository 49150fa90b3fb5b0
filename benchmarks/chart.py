"""The ratios as bars on a logarithmic scale, which start from the peer's speed."""

from __future__ import annotations

import math

from workloads import MAIN

PEERS = {
    "read_batches": "tf.data",
    "read": "the tfrecord package",
    "write": "TFRecordWriter",
    "write_batch": "TFRecordWriter",
    "read_records": "TensorFlow's raw iterator",
    "verify": "TensorFlow's raw iterator",
}
_PANEL_WIDTH, _ROW, _LEVEL, _DOUBLING = 310, 20, 100, 28


def svg(ratios: dict[str, dict[str, float]]) -> str:
    height = (len(MAIN) + 3) * _ROW
    panels = [
        f'<g transform="translate({n % 3 * _PANEL_WIDTH + 10} {n // 3 * height + 30})">'
        f"{_panel(job, by_name)}</g>"
        for n, (job, by_name) in enumerate(ratios.items())
    ]
    size = f'width="{3 * _PANEL_WIDTH + 20}" height="{math.ceil(len(ratios) / 3) * height + 30}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
        '<rect width="100%" height="100%" fill="white"/>'
        '<text x="10" y="20" fill="#555">Times as fast as the peer, on a logarithmic scale. '
        "The line is the peer.</text>\n" + "\n".join(panels) + "\n</svg>\n"
    )


def _panel(job: str, ratios: dict[str, float]) -> str:
    parts = [
        f'<text y="{_ROW}"><tspan font-weight="bold">{job}</tspan> against {PEERS[job]}</text>'
    ]
    for row, name in enumerate((name for name in MAIN if name in ratios), 2):
        end = _LEVEL + _DOUBLING * math.log2(ratios[name])
        colour = "#2a7ab9" if ratios[name] >= 1 else "#d1603d"
        parts.append(
            f'<text y="{row * _ROW}">{name}</text>'
            f'<rect x="{min(end, _LEVEL):.0f}" y="{row * _ROW - 12}" '
            f'width="{abs(end - _LEVEL):.0f}" height="15" fill="{colour}"/>'
            f'<text x="{max(end, _LEVEL) + 5:.0f}" y="{row * _ROW}">{ratios[name]:.1f}</text>'
        )
    parts.append(f'<path d="M{_LEVEL} {_ROW + 5}v{len(MAIN) * _ROW + 2}" stroke="#333"/>')
    return "".join(parts)
