"""What runs in each contender's own process: take a job on standard input, time it, and answer.

A reading job is a generator. Timing drains it; checking also digests what it yields. A writing job
prepares its input and returns the function to time.
"""

from __future__ import annotations

import hashlib
import json
import os
import pickle
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np

Task = dict[str, Any]


def serve(jobs: dict[str, Callable[[Task], Any]], flatten: Callable[[Task, Any], Any]) -> None:
    """`flatten` turns what a job yields into a dict of flat values, for the digest."""
    for line in sys.stdin:
        task = json.loads(line)
        job = jobs[task["job"]]
        if task["job"].startswith("write"):
            answer = {"seconds": _timed(job(task))}
        elif task.get("save"):
            np.save(task["save"], next(iter(job(task))))
            answer = {}
        elif task.get("check"):
            answer = {"digest": digest(flatten(task, item) for item in job(task))}
        else:
            answer = {"seconds": _timed(lambda: _drain(job(task)))}  # noqa: B023
        print(json.dumps(answer | {"peak_bytes": _peak_bytes()}), flush=True)


def built_once(build: Callable[[Task], Any]) -> Callable[[Task], Any]:
    """Keep a task's pipeline for its later passes, as a training loop does between epochs."""
    built: dict[str, Any] = {}

    @wraps(build)
    def job(task: Task) -> Any:
        key = json.dumps(task)
        if key not in built:
            built[key] = build(task)
        return built[key]

    return job


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def values_to_write(task: Task) -> list[dict[str, Any]]:
    return pickle.loads(Path(task["values"]).read_bytes())


def digest(items: Iterable[dict[str, Any]]) -> str:
    """A hash of each key's values in order, however they are split into items."""
    hashes: dict[str, Any] = defaultdict(hashlib.sha256)
    for item in items:
        for key, values in item.items():
            if isinstance(values, bytes):
                values = [values]
            if isinstance(values, list) or values.dtype.kind in "OS":
                hashes[key].update(b"".join(b"%d:%b" % (len(v), v) for v in values))
            else:
                hashes[key].update(values.tobytes())
    text = "".join(key + hashes[key].hexdigest() for key in sorted(hashes))
    return hashlib.sha256(text.encode()).hexdigest()


def flat(value: Any, kind: str) -> Any:
    """One record's value of any shape, as `digest` takes it."""
    if kind == "bytes":
        return value if isinstance(value, bytes) else list(value)
    return np.asarray(value, np.float32 if kind == "float" else np.int64).reshape(-1)


def _drain(items: Iterable[Any]) -> None:
    for _ in items:
        pass


def _timed(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _peak_bytes() -> int:
    # getrusage would count the memory of the parent that forked this process.
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM")), 0)
