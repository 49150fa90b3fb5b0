"""Decoding photographs and resizing them to 224 x 224, whole or as random crops."""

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
CROPS_TITLE = "Shuffled random resized crops of 224 x 224, in images per second"
CROPS_HEADING = [*HEADING, "torchvision", "ratio"]
# Width, height and the number of records.
_SIZES = [(500, 375, 768), (1600, 1200, 192)]
# The results differ a little, as each side has its own JPEG scaling and rounding.
_MAX_MEAN_DIFFERENCE = 3

Side = tuple[Contender, dict[str, object]]


def rows(data: Path, rounds: int) -> Iterator[list[str]]:
    with Contender("tfrecord_lite") as ours, Contender("tensorflow") as peer:
        for width, height, records in _SIZES:
            path = _records(data, width, height, records)
            task = {"job": "read_images", "path": str(path), "antialias": True}
            sides = [(ours, task), (peer, task), (peer, task | {"antialias": False})]
            first, second = (_first_batch(*side) for side in sides[:2])
            if np.abs(first - second).mean() > _MAX_MEAN_DIFFERENCE:
                raise RuntimeError(f"the two sides disagree on {path}")
            yield [_name(path, width, height, records), *_rates(sides, records, rounds)]


def crop_rows(data: Path, rounds: int) -> Iterator[list[str]]:
    width, height, records = _SIZES[0]
    path = _records(data, width, height, records)
    with (
        Contender("tfrecord_lite") as ours,
        Contender("tensorflow") as tensorflow,
        Contender("torchvision") as torchvision,
        tempfile.TemporaryDirectory(dir=data) as folder,
    ):
        for number, record in enumerate(tfr.read(path, {"image": bytes})):
            Path(folder, f"{number}.jpg").write_bytes(record["image"])
        task = {"job": "random_crops", "path": str(path), "antialias": True}
        sides = [
            (ours, task),
            (tensorflow, task),
            (tensorflow, task | {"antialias": False}),
            (torchvision, task | {"folder": folder, "decoder": "torchvision"}),
        ]
        # Each side draws its own crops, so only the shapes can be compared.
        if {_first_batch(*side).shape for side in sides} != {(32, 224, 224, 3)}:
            raise RuntimeError(f"the sides disagree on {path}")
        yield [_name(path, width, height, records), *_rates(sides, records, rounds)]


def _name(path: Path, width: int, height: int, records: int) -> str:
    return f"{width} x {height}, {path.stat().st_size // records // 1000} kB"


def _rates(sides: list[Side], records: int, rounds: int) -> list[str]:
    """The rate of the first side, and then each other's rate and our ratio to it."""
    sides = [(side, side.at_its_best(task)) for side, task in sides]
    times = [[side.ask(task)["seconds"] for side, task in sides] for _ in range(rounds)]
    own, *others = (records / statistics.median(each) for each in zip(*times, strict=True))
    cells = [f"{own:.0f}"]
    for other in others:
        cells += [f"{other:.0f}", f"{own / other:.2f}"]
    return cells


def _records(data: Path, width: int, height: int, records: int) -> Path:
    path = data / f"photographs-{width}-{records}.tfrecord"
    if not path.exists():
        jpegs = _photographs(width, height)
        tfr.write(path, ({"image": jpegs[n % len(jpegs)]} for n in range(records)))
    return path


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
