"""How well each shuffle mixes records that are stored class by class. Nothing is timed."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from races import Contender

import tfrecord_lite as tfr

TITLE = "Mean distance of a batch's classes from the dataset's, from 0 to 1"
HEADING = ["layout", "record", "random order", "Dataset.shuffle", "Shuffle", "tf.data", "in order"]
_RECORDS = 50_000
_BATCH_SIZE = 250
# The description, the numbers of classes and of files, and the suffix.
_LAYOUTS = [
    ("10 classes in one file", 10, 1, ""),
    ("10 classes in one gzip file", 10, 1, ".gz"),
    ("10 classes, a file each", 10, 10, ""),
    ("250 classes, a file each", 250, 250, ""),
]
_RECORD_BYTES = {"100 B": 100, "20 kB": 20_000}


def rows(data: Path, rounds: int) -> Iterator[list[str]]:
    """Every order is seeded, so one round is enough."""
    with Contender("tfrecord_lite") as ours, Contender("tensorflow") as peer:
        sides = [(ours, "dataset_labels"), (ours, "stream_labels"), (peer, "stream_labels")]
        for layout, classes, files, suffix in _LAYOUTS:
            labels = np.repeat(np.arange(classes), _RECORDS // classes)
            for record, size in _RECORD_BYTES.items():
                with tempfile.TemporaryDirectory(dir=data) as folder:
                    paths = [f"{folder}/class{n:03}.tfrecord{suffix}" for n in range(files)]
                    for path, part in zip(paths, np.split(labels, files), strict=True):
                        tfr.write(path, ({"label": n, "data": bytes(size)} for n in part.tolist()))
                    task = {
                        "paths": paths,
                        "seed": 0,
                        "compressed": bool(suffix),
                        "cache": f"{folder}/cache",
                        "save": f"{folder}/labels.npy",
                    }
                    shuffled = [_order(side, task | {"job": job}, labels) for side, job in sides]
                orders = [np.random.default_rng(0).permutation(labels), *shuffled, labels]
                yield [layout, record, *(f"{distance(order):.3f}" for order in orders)]


def distance(labels: np.ndarray) -> float:
    """The total variation distance of a batch's class fractions from the whole's, on average."""
    whole = np.bincount(labels) / len(labels)
    batches = labels.reshape(-1, _BATCH_SIZE)
    counts = np.array([np.bincount(batch, minlength=len(whole)) for batch in batches])
    return float(np.abs(counts / _BATCH_SIZE - whole).sum(axis=1).mean() / 2)


def _order(contender: Contender, task: dict[str, object], labels: np.ndarray) -> np.ndarray:
    contender.ask(task)
    order = np.load(str(task["save"]))
    if not np.array_equal(np.sort(order), labels):
        raise RuntimeError(f"{contender.name} lost or repeated records in {task['job']}")
    return order
