"""Jobs that are measured against another of our own, on the same file."""

from __future__ import annotations

import statistics
import timeit
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader
from workloads import prepare

import tfrecord_lite as tfr
from tfrecord_lite import detection
from tfrecord_lite.interop import jsonl
from tfrecord_lite.interop import torch as tfrt

HEADING = ["job", "against", "workload", "ratio"]
# For each workload, a condition and the schema of its key.
_CONDITIONS = {
    "tab": ("label = 1", {"label": int}),
    "tok": ("label = 1", {"label": int}),
    "emb": ("label < 100", {"label": int}),
    "det": ("image/object/class/label = 7", {"image/object/class/label": list[int]}),
    "mixed": ("len(history) > 3", {"history": list[int]}),
}
_ELEMENTS = {"int": int, "float": float, "bytes": bytes}
_BATCH_SIZES = [("tab", 256), ("tab", 2048), ("tok", 256), ("emb", 256), ("det", 32)]


def rows(data: Path, rounds: int) -> Iterator[list[str]]:
    def ratio(job: Callable[[], object], other: Callable[[], object]) -> str:
        times = [[timeit.timeit(each, number=1) for each in (job, other)] for _ in range(rounds)]
        own, others = map(statistics.median, zip(*times, strict=True))
        return f"{others / own:.2f}"

    for name in _CONDITIONS:
        jobs = _counting(prepare(name, data)["path"], *_CONDITIONS[name])
        yield ["`count(where=)`", "`read_batches` of that key", name, ratio(*jobs)]
    for name, batch_size in _BATCH_SIZES:
        jobs = _loading(prepare(name, data), batch_size)
        yield [f"`Records`, shuffled batches of {batch_size}", "`Batches`", name, ratio(*jobs)]

    tok = prepare("tok", data)
    jobs = _batches(tok["path"], {"label": int}), _batches(tok["path"], _schema(tok))
    yield ["`read_batches` of one small key", "all keys", "tok", ratio(*jobs)]

    det = prepare("det", data)["path"]
    labels = detection.LabelMap({n: f"class {n}" for n in range(1, 91)})
    for title, job in [
        ("`detection.read`, images left encoded", lambda: _drain(detection.read(det))),
        ("`check`", lambda: detection.check(det, label_map=labels)),
    ]:
        yield [title, "`read`", "det", ratio(job, lambda: _drain(tfr.read(det)))]

    tab, lines, packed = prepare("tab", data)["short_path"], data / "tab.jsonl", data / "packed"
    jsonl.unpack(tab, lines, overwrite=True)
    jobs = (lambda: jsonl.pack(lines, packed, overwrite=True)), (lambda: _drain(tfr.read(tab)))
    yield ["`pack jsonl`", "`read`", "tab", ratio(*jobs)]


def _counting(path: str, condition: str, schema: dict[str, Any]) -> list[Callable[[], object]]:
    return [lambda: tfr.count(path, where=condition), _batches(path, schema)]


def _batches(path: str, schema: dict[str, Any]) -> Callable[[], None]:
    return lambda: _drain(tfr.read_batches(path, schema))


def _loading(task: dict[str, Any], batch_size: int) -> list[Callable[[], object]]:
    dataset = tfr.Dataset(task["path"], _schema(task))
    records = DataLoader(tfrt.Records(dataset), batch_size, shuffle=True, collate_fn=tfrt.collate)

    def batches() -> None:
        _drain(DataLoader(tfrt.Batches(dataset.shuffle(0), batch_size), batch_size=None))

    return [lambda: _drain(records), batches]


def _schema(task: dict[str, Any]) -> dict[str, Any]:
    def spec(element: type, count: Any) -> Any:
        if count == "any":
            return tfr.VarLen(element)
        return element if count == 1 else tfr.FixedLen(element, count)

    return {key: spec(_ELEMENTS[kind], count) for key, (kind, count) in task["schema"].items()}


def _drain(items: Iterable[Any]) -> None:
    deque(items, maxlen=0)
