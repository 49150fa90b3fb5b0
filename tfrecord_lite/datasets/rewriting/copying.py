"""Copying records into another layout, without looking inside their payloads."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from tfrecord_lite.datasets.order.randomness import Draws
from tfrecord_lite.datasets.progress import progress_bar
from tfrecord_lite.datasets.reading import Reading
from tfrecord_lite.datasets.rewriting.scratch import scratch_folder
from tfrecord_lite.datasets.rewriting.sorting import Pile, Sorter
from tfrecord_lite.datasets.sources import Source
from tfrecord_lite.datasets.writing.splits import (
    Dealt,
    Splits,
    Written,
    deal,
    dealt_in_order,
    output_names,
    write_dealt,
)
from tfrecord_lite.features.values import object_array
from tfrecord_lite.framing.blocks import Block

MEMORY_BYTES = 256 << 20
# Below this, the shuffle would make a temporary file for every few records.
_LEAST_MEMORY_BYTES = 64_000


def copy(
    source: Source,
    output: str,
    *,
    splits: Splits | None = None,
    shuffle: bool = False,
    seed: int = 0,
    memory_bytes: int = MEMORY_BYTES,
    temp_dir: str | None = None,
    progress: bool = False,
    reading_options: Mapping[str, Any] | None = None,
    **writer_options: Any,
) -> list[Written]:
    """Write the records of `source` to `output`, or to one output for each of `splits`.

    Which split a record goes to does not depend on `shuffle`, nor the order on `memory_bytes`.
    """
    if memory_bytes < _LEAST_MEMORY_BYTES:
        raise ValueError(
            f"{memory_bytes:,} bytes are too little memory to shuffle in: give at least 64kB"
        )
    if temp_dir is not None and not os.path.isdir(temp_dir):
        raise FileNotFoundError(f"there is no folder {temp_dir!r} for temporary files. Create it.")
    reading = Reading(source, **(reading_options or {}))
    scratch = temp_dir or scratch_folder(output_names(output, splits)[0])
    if shuffle:
        dealt = _shuffled(reading, splits, seed, Sorter(memory_bytes, scratch), progress)
    else:
        dealt = _in_order(reading, splits, seed, scratch, progress)
    return write_dealt(output, splits, dealt, inputs=reading.files, **writer_options)


def _in_order(
    reading: Reading, splits: Splits | None, seed: int, scratch: str | None, progress: bool
) -> Dealt:
    total = None
    if splits is not None and reading.is_repeatable:
        total = 0
        with progress_bar(shown=progress, label="counting") as bar:
            for event in reading.events():
                if isinstance(event, Block):
                    total += len(event)
                    bar.update(len(event))
                # Damage that is skipped is reported once, by the pass that copies.
                elif reading.options.on_corrupt == "raise":
                    raise event
    with progress_bar(shown=progress, total=total, label="copying") as bar:
        payloads = (payload for block in _payload_lists(reading, bar) for payload in block)
        yield from dealt_in_order(payloads, splits, seed, total, scratch)


def _shuffled(
    reading: Reading, splits: Splits | None, seed: int, sorter: Sorter, progress: bool
) -> Dealt:
    keys = Draws("copy", seed)
    with sorter:
        with progress_bar(shown=progress, label="reading") as bar:
            for payloads in _payload_lists(reading, bar):
                numbers = np.arange(sorter.records, sorter.records + len(payloads))
                sorter.add(Pile(keys.take(len(payloads)), numbers, object_array(payloads)))
        total = sorter.records
        split_of = None if splits is None else deal(total, splits, seed).data
        with (
            closing(sorter.sorted()) as records,
            progress_bar(records, shown=progress, total=total, label="writing") as bar,
        ):
            for number, payload in bar:
                yield (0 if split_of is None else split_of[number]), payload


def _payload_lists(reading: Reading, bar: Any) -> Iterator[list[bytes]]:
    for block in reading.blocks():
        yield block.payloads.tolist()
        bar.update(len(block))
