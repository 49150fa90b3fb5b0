"""Jobs that no peer does: indexing, shuffling a view and skipping damage."""

from __future__ import annotations

import io
import statistics
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from workloads import repeated

import tfrecord_lite as tfr


def rows(data: Path, rounds: int) -> Iterator[list[str]]:
    def seconds(job: Callable[[], object]) -> float:
        return statistics.median(timeit.repeat(job, number=1, repeat=rounds))

    with tempfile.TemporaryDirectory(dir=data) as folder:
        small, many = Path(folder, "small"), Path(folder, "many")
        tfr.write(small, ({"label": n} for n in range(100_000)))
        repeated(small, 100, many)
        rate = 10 / seconds(lambda: len(tfr.Dataset(many)))
        yield ["indexing ten million records of 20 bytes", f"{rate:.1f} million per second"]
        dataset = tfr.Dataset(many)
        len(dataset)
        ready = seconds(lambda: dataset.shuffle(0)[0])
        yield ["a shuffled view of them, to its first record", f"{ready:.2f} s"]

    for name, damage in [("noise", np.random.default_rng(0).bytes(10**8)), ("zeros", bytes(10**8))]:
        skipping = seconds(lambda: tfr.verify(io.BytesIO(damage)))  # noqa: B023
        yield [f"skipping 100 MB of {name}", f"{skipping:.2f} s"]
