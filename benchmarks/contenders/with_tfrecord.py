"""The side of the `tfrecord` package, which checks no checksums."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from harness import Task, flat, serve
from tfrecord.reader import tfrecord_loader


def read(task: Task) -> Iterator[Any]:
    # Its schemas cannot allow for missing keys, so such data is read without one.
    has_gaps = any(count == "default" for _, count in task["schema"].values())
    keys = None if has_gaps else list(task["schema"])
    compression = "gzip" if task["compressed"] else None
    return tfrecord_loader(task["path"], None, keys, compression_type=compression)


def flatten(task: Task, item: Any) -> dict[str, Any]:
    return {key: flat(value, task["schema"][key][0]) for key, value in item.items()}


if __name__ == "__main__":
    serve({"read": read}, flatten)
