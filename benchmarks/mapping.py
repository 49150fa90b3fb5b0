"""`copy(map=)` by number of workers, for a function of a millisecond of processor time."""

from __future__ import annotations

import filecmp
import statistics
import tempfile
import time
import timeit
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tfrecord_lite as tfr

TITLE = "copy(map=) with a function of 1 ms, starting the workers included"
HEADING = ["workers", "records per second", "times as fast as one worker"]
_RECORDS = 5_000
_WORKERS = (0, 1, 2)


def busy(record: dict[str, str]) -> dict[str, int]:
    """It counts processor time, so two workers gain nothing unless they have two cores."""
    end = time.thread_time() + 0.001
    while time.thread_time() < end:
        pass
    return {"length": len(record["text"])}


def rows(data: Path, rounds: int) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory(dir=data) as folder:
        source = f"{folder}/source"
        tfr.write(source, ({"id": n, "text": "word " * (n % 200)} for n in range(_RECORDS)))
        copy = partial(tfr.copy, source, map=busy, schema={"text": str}, overwrite=True)
        jobs = [partial(copy, f"{folder}/{count}", workers=count) for count in _WORKERS]
        times = [[timeit.timeit(job, number=1) for job in jobs] for _ in range(rounds)]
        if not all(filecmp.cmp(f"{folder}/0", f"{folder}/{n}", shallow=False) for n in _WORKERS):
            raise RuntimeError("the output depends on the number of workers")
    medians = map(statistics.median, zip(*times, strict=True))
    seconds = dict(zip(_WORKERS, medians, strict=True))
    for count, own in seconds.items():
        yield [str(count), f"{_RECORDS / own:,.0f}", f"{seconds[1] / own:.2f}"]
