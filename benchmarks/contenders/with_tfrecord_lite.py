"""Our side of the races, with default options."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from harness import Task, flat, serve, values_to_write

import tfrecord_lite as tfr

ELEMENTS = {"int": int, "float": float, "bytes": bytes}


def spec(kind: str, count: Any, *, defaults: bool) -> Any:
    element = ELEMENTS[kind]
    if isinstance(count, list):
        return tfr.Steps(spec(kind, count[1], defaults=defaults))
    if count == "default":
        return tfr.FixedLen(element, default=0) if defaults else element | None
    if count == "any":
        return tfr.VarLen(element)
    return element if count == 1 else tfr.FixedLen(element, (count,))


def schema(task: Task, *, defaults: bool = False) -> dict[str, Any]:
    return {key: spec(*entry, defaults=defaults) for key, entry in task["schema"].items()}


def read_batches(task: Task) -> Iterator[Any]:
    specs = schema(task, defaults=True)
    return tfr.read_batches(task["path"], specs, batch_size=task["batch_size"])


def plain_protobuf(task: Task) -> Iterator[Any]:
    """The same batches by the obvious route: parse each record, and gather each key's values."""
    gathered: dict[str, list[Any]] = {key: [] for key in task["schema"]}

    def batch() -> dict[str, Any]:
        types = {"int": np.int64, "float": np.float32, "bytes": object}
        arrays = {key: np.array(gathered[key], types[task["schema"][key][0]]) for key in gathered}
        for values in gathered.values():
            values.clear()
        return arrays

    names = {"int": "int64_list", "float": "float_list", "bytes": "bytes_list"}
    for number, message in enumerate(tfr.read(task["path"], tfr.SequenceExample), 1):
        context, lists = message.context.feature, message.feature_lists.feature_list
        for key, (kind, count) in task["schema"].items():
            for feature in lists[key].feature if isinstance(count, list) else [context[key]]:
                values = getattr(feature, names[kind]).value[:]
                gathered[key] += values or [0] * (count == "default")
        if number % task["batch_size"] == 0:
            yield batch()
    yield batch()


def read_images(task: Task) -> Iterator[Any]:
    specs = {"image": tfr.Image(size=(224, 224), fit="stretch")}
    return (batch["image"] for batch in tfr.read_batches(task["path"], specs, batch_size=32))


def random_crops(task: Task) -> Iterator[Any]:
    rng = np.random.default_rng(0)
    for batch in tfr.Dataset(task["path"], {"image": bytes}).shuffle(0).batches(32):
        yield tfr.fit_images(batch["image"], (224, 224), how="random", rng=rng)


def shuffled_stream(task: Task) -> Iterator[Any]:
    return tfr.read_batches(task["path"], schema(task, defaults=True), shuffle=tfr.Shuffle(0))


def shuffled_dataset(task: Task) -> Iterator[Any]:
    return tfr.Dataset(task["path"], schema(task, defaults=True)).shuffle(0).batches(1024)


def stream_labels(task: Task) -> Iterator[Any]:
    batches = tfr.read_batches(task["paths"], {"label": int}, shuffle=tfr.Shuffle(task["seed"]))
    yield np.concatenate([batch["label"] for batch in batches])


def dataset_labels(task: Task) -> Iterator[Any]:
    dataset = tfr.Dataset(task["paths"], {"label": int}, cache_dir=task["cache"])
    yield np.concatenate([batch["label"] for batch in dataset.shuffle(task["seed"]).batches()])


def verify(task: Task) -> Iterator[Any]:
    assert tfr.verify(task["path"]).ok
    return iter(())


def write(task: Task) -> Callable[[], Any]:
    records = values_to_write(task)
    return lambda: tfr.write(task["output"], records)


def write_batch(task: Task) -> Callable[[], Any]:
    specs = schema(task)
    payloads = [tfr.encode(record) for record in values_to_write(task)]
    size = task["batch_size"]
    batches = [
        tfr.decode_batch(payloads[n : n + size], specs) for n in range(0, len(payloads), size)
    ]

    def run() -> None:
        with tfr.Writer(task["output"], specs) as writer:
            for batch in batches:
                writer.write_batch(batch)

    return run


def flatten(task: Task, item: Any) -> dict[str, Any]:
    if task["job"] == "read_records":
        return {"payload": item}
    if task["job"] == "read":
        return {key: flat(v, task["schema"][key][0]) for key, v in item.items() if v is not None}
    return {key: getattr(column, "values", column).reshape(-1) for key, column in item.items()}


JOBS = {
    "read_batches": read_batches,
    "read_images": read_images,
    "random_crops": random_crops,
    "shuffled_stream": shuffled_stream,
    "shuffled_dataset": shuffled_dataset,
    "stream_labels": stream_labels,
    "dataset_labels": dataset_labels,
    "plain_protobuf": plain_protobuf,
    "read": lambda task: tfr.read(task["path"], schema(task)),
    "read_records": lambda task: tfr.read_records(task["path"]),
    "verify": verify,
    "write": write,
    "write_batch": write_batch,
}

if __name__ == "__main__":
    serve(JOBS, flatten)
