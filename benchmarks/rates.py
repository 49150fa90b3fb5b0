"""Jobs that no peer does: indexing, shuffling a view and skipping damage."""

from __future__ import annotations

import io
import statistics
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from races import Contender
from workloads import repeated

import tfrecord_lite as tfr
from tfrecord_lite.interop import parquet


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

    with tempfile.TemporaryDirectory(dir=data) as folder:
        large = Path(folder, "large")
        tfr.write(large, ({"data": bytes([n]) * 200_000_000} for n in range(3)))
        for job in ("shuffled_dataset", "shuffled_stream"):
            with Contender("tfrecord_lite") as fresh:
                task = {"job": job, "path": str(large), "schema": {"data": ["bytes", 1]}}
                peak = fresh.ask(task)["peak_bytes"]
            yield [f"peak memory for three records of 200 MB, {job}", f"{peak / 1e9:.2f} GB"]

        sparse, table = Path(folder, "sparse"), Path(folder, "sparse.parquet")
        for count in (1500, 5000):
            tfr.write(sparse, ({f"key{n}": n} for n in range(count)))
            unpacking = seconds(lambda: parquet.unpack(sparse, table, overwrite=True))
            packing = seconds(lambda: parquet.pack(table, sparse, overwrite=True))
            title = f"{count:,} records with a key of their own, to Parquet and back"
            yield [title, f"{unpacking:.1f} s and {packing:.1f} s"]

    for name, damage in [("noise", np.random.default_rng(0).bytes(10**8)), ("zeros", bytes(10**8))]:
        skipping = seconds(lambda: tfr.verify(io.BytesIO(damage)))  # noqa: B023
        yield [f"skipping 100 MB of {name}", f"{skipping:.2f} s"]
