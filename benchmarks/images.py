"""Decoding photographs and resizing them to 224 x 224, against tf.data."""

from __future__ import annotations

import io
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image
from races import Contender

import tfrecord_lite as tfr

HEADING = ["photographs", "ours", "tf.data, antialiased", "ratio", "tf.data, default", "ratio"]
# Width, height and the number of records.
_SIZES = [(500, 375, 1536), (1600, 1200, 384)]
# The results differ a little, as each side has its own JPEG scaling and rounding.
_MAX_MEAN_DIFFERENCE = 3


def rows(data: Path, rounds: int) -> Iterator[list[str]]:
    with Contender("tfrecord_lite") as ours, Contender("tensorflow") as peer:
        for width, height, records in _SIZES:
            path = data / f"photographs-{width}.tfrecord"
            if not path.exists():
                jpegs = _photographs(width, height)
                tfr.write(path, ({"image": jpegs[n % len(jpegs)]} for n in range(records)))
            task = {"job": "read_images", "path": str(path), "antialias": True}
            sides = [(ours, task), (peer, task), (peer, task | {"antialias": False})]
            first, second, _ = (_first_batch(*side) for side in sides)
            if np.abs(first - second).mean() > _MAX_MEAN_DIFFERENCE:
                raise RuntimeError(f"the two sides disagree on {path}")
            times = [[side.ask(each)["seconds"] for side, each in sides] for _ in range(rounds)]
            own, *others = (records / statistics.median(each) for each in zip(*times, strict=True))
            row = [f"{width} x {height}, {path.stat().st_size // records // 1000} kB", f"{own:.0f}"]
            for other in others:
                row += [f"{other:.0f}", f"{own / other:.2f}"]
            yield row


def _photographs(width: int, height: int) -> list[bytes]:
    """scikit-image's photographs, tiled and not enlarged, so that they keep their detail."""
    names = ("astronaut", "chelsea", "coffee", "rocket")
    jpegs = []
    for name in names:
        photograph = getattr(skimage.data, name)()
        tiled = np.pad(photograph, [(0, height), (0, width), (0, 0)], "symmetric")
        Image.fromarray(tiled[:height, :width]).save(encoded := io.BytesIO(), "jpeg", quality=90)
        jpegs.append(encoded.getvalue())
    return jpegs


def _first_batch(contender: Contender, task: dict[str, object]) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        contender.ask(task | {"save": f"{folder}/batch.npy"})
        return np.load(f"{folder}/batch.npy").astype(np.int16)
