"""Copying records into another layout, without looking inside their payloads."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from tfrecord_lite._arguments import check_int
from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.order.random import SplitMix64
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.scan import OnCorrupt
from tfrecord_lite.datasets.scratch import SortChunk, Sorter, scratch_folder
from tfrecord_lite.datasets.splits import (
    AssignedPayloads,
    Splits,
    SplitsLike,
    Written,
    assign_in_order,
    assign_splits,
    output_names,
    parse_splits,
    write_assigned,
)
from tfrecord_lite.features.values import object_array
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions

MEMORY_BYTES = 256 << 20
# Below this, the shuffle would make a temporary file for every few records.
_MIN_MEMORY_BYTES = 64_000


def copy(
    source: Source,
    output: str | os.PathLike[str],
    *,
    splits: SplitsLike | None = None,
    shuffle: bool = False,
    seed: int = 0,
    shards: int | None = None,
    max_shard_bytes: int | None = None,
    compression: Compression = "auto",
    memory_bytes: int = MEMORY_BYTES,
    temp_dir: str | os.PathLike[str] | None = None,
    input_compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> list[Written]:
    """Merge, reshard, recompress, shuffle or split records.

    Payloads are verified and copied byte for byte. If anything fails, nothing is written.

    Args:
        source: See `read_records`.
        output: A path or URL. A missing folder is created. With `splits`, `data.tfrecord` gives
            `data-train.tfrecord`, `data/` gives `data/train.tfrecord`, and `{split}` is replaced.
        splits: Divide the records at random, as in `{"train": 0.8, "val": 0.2}` or
            `"train=0.8,val=0.2"`. A record's split does not depend on `shuffle`.
        shuffle: Shuffle all the records, using temporary files if they do not fit in memory.
        seed: The same seed and records give the same splits and order.
        shards, max_shard_bytes, compression: The layout of each output. See `Writer`.
        memory_bytes: How much to shuffle in memory. It does not affect the order.
        temp_dir: The folder for temporary files. The default is the output's folder, or the
            system's temporary folder for a URL.
        input_compression: The compression of `source`. `"auto"` detects it from the content.
        on_corrupt, max_record_bytes: See `read_records`.
        storage_options: Settings for the file system of the URLs in `source` and `output`.
        progress: Show a progress bar, if standard error is a terminal.

    Returns:
        One `Written` per split, or a single one without `splits`.

    Raises:
        ValueError: The output would overwrite an input, or the splits are invalid.
        CorruptRecordError: An input is damaged, and `on_corrupt` is `"raise"`.

    Example:
        train, val = tfr.copy("raw", "data/", splits={"train": 0.8, "val": 0.2}, shuffle=True)
    """
    if not isinstance(shuffle, bool | np.bool_):
        raise TypeError(f"shuffle must be True or False, not {shuffle!r}. Give the seed as seed=.")
    seed = check_int("seed", seed)
    if memory_bytes < _MIN_MEMORY_BYTES:
        raise ValueError(
            f"{memory_bytes:,} bytes are too little memory to shuffle in: give at least 64kB"
        )
    fractions = None if splits is None else parse_splits(splits)
    scratch = scratch_folder(output_names(output, fractions)[0])
    if temp_dir is not None and not os.path.isdir(scratch := os.fspath(temp_dir)):
        raise FileNotFoundError(f"there is no folder {scratch!r} for temporary files. Create it.")
    reader = RecordReader(
        source,
        compression=input_compression,
        on_corrupt=on_corrupt,
        max_record_bytes=max_record_bytes,
        storage_options=storage_options,
    )
    if shuffle:
        assigned = _shuffled(reader, fractions, seed, Sorter(memory_bytes, scratch), progress)
    else:
        assigned = _in_order(reader, fractions, seed, scratch, progress)
    return write_assigned(
        output,
        fractions,
        assigned,
        inputs=reader.files,
        compression=compression,
        shards=shards,
        max_shard_bytes=max_shard_bytes,
        storage_options=storage_options,
    )


def _in_order(
    reader: RecordReader, splits: Splits | None, seed: int, scratch: str | None, progress: bool
) -> AssignedPayloads:
    total = None
    if splits is not None and reader.is_repeatable:
        total = 0
        with progress_bar(shown=progress, label="counting") as bar:
            for event in reader.events():
                if isinstance(event, Block):
                    total += len(event)
                    bar.update(len(event))
                # Damage that is skipped is reported once, by the pass that copies.
                elif reader.options.on_corrupt == "raise":
                    raise event
    with progress_bar(shown=progress, total=total, label="copying") as bar:
        payloads = (payload for block in _payload_lists(reader, bar) for payload in block)
        yield from assign_in_order(payloads, splits, seed, total, scratch)


def _shuffled(
    reader: RecordReader, splits: Splits | None, seed: int, sorter: Sorter, progress: bool
) -> AssignedPayloads:
    """Sorting by random 64-bit keys gives a uniform shuffle."""
    keys = SplitMix64("copy", seed)
    with sorter:
        with progress_bar(shown=progress, label="reading") as bar:
            for payloads in _payload_lists(reader, bar):
                numbers = np.arange(sorter.records, sorter.records + len(payloads))
                sorter.add(SortChunk(keys.take(len(payloads)), numbers, object_array(payloads)))
        total = sorter.records
        split_of = None if splits is None else assign_splits(total, splits, seed).data
        with (
            closing(sorter.sorted()) as records,
            progress_bar(records, shown=progress, total=total, label="writing") as bar,
        ):
            for number, payload in bar:
                yield (0 if split_of is None else split_of[number]), payload


def _payload_lists(reader: RecordReader, bar: Any) -> Iterator[list[bytes]]:
    for block in reader.blocks():
        yield block.payloads.tolist()
        bar.update(len(block))
