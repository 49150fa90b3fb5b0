"""`copy`: selecting, editing, shuffling and splitting records into another layout."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import numpy as np

from tfrecord_lite._arguments import check_int
from tfrecord_lite._arrays import Array
from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.key_edits import KeyEdits, KeyPatterns
from tfrecord_lite.datasets.order.random import SplitMix64
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.reader import RecordReader, each_payload, with_progress
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.splits import (
    AssignedPayloads,
    SplitsLike,
    Written,
    assign_in_order,
    assign_splits,
    output_names,
    parse_splits,
    refuse_output_in_source,
    write_assigned,
)
from tfrecord_lite.datasets.where.conditions import Where
from tfrecord_lite.datasets.writer import WriteOptions
from tfrecord_lite.errors import argument
from tfrecord_lite.features.decoder import Schema
from tfrecord_lite.features.values import object_array
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.paths import resolve_path
from tfrecord_lite.storage.sources import Source, entries_of
from tfrecord_lite.storage.spool import check_temp_dir, scratch_folder
from tfrecord_lite.storage.urls import StorageOptions
from tfrecord_lite.tools.copy.groups import Groups
from tfrecord_lite.tools.copy.key_values import NamedKey
from tfrecord_lite.tools.copy.mapping import MapFunction, Mapper
from tfrecord_lite.tools.copy.stratify import Strata
from tfrecord_lite.tools.copy.unique import first_of_each
from tfrecord_lite.tools.sorting import MEMORY_BYTES, SortChunk, Sorter, check_memory


def copy(
    source: Source,
    output: str | os.PathLike[str],
    *,
    where: Where = None,
    start: int = 0,
    limit: int | None = None,
    sample_size: int | None = None,
    unique: str | None = None,
    map: MapFunction | None = None,
    schema: Schema = None,
    output_schema: Mapping[str, Any] | None = None,
    workers: int = 0,
    keep: KeyPatterns = None,
    drop: KeyPatterns = None,
    rename: Mapping[str, str] | None = None,
    splits: SplitsLike | None = None,
    stratify: str | None = None,
    group: str | None = None,
    shuffle: bool = False,
    seed: int = 0,
    shards: int | None = None,
    max_shard_bytes: int | None = None,
    compression: Compression = "auto",
    overwrite: bool = False,
    memory_bytes: int = MEMORY_BYTES,
    temp_dir: str | os.PathLike[str] | None = None,
    input_compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> list[Written]:
    """Select, transform, merge, reshard, recompress, shuffle or split records.

    Payloads are verified, and copied byte for byte unless one of their keys is changed.
    If anything fails, nothing is written.

    Args:
        source: See `read_records`.
        output: A path or URL. A missing folder is created. With `splits`, `data.tfrecord` gives
            `data-train.tfrecord`, `data/` gives `data/train.tfrecord`, and `{split}` is replaced.
        where: Copy only the records that match. See `read_records`.
        start: Of those, skip this many. An index is used to get there, if there is one.
        limit: Of those, take at most this many.
        sample_size: Of those, take this many at random. They stay in their order.
        unique: A key. Of those, keep the first with each value, and any that have no value.
        map: A function that takes each selected record, and returns a dict of the keys to add or
            replace, or None to drop the record. Other keys keep their bytes. Key edits and splits
            apply to its result.
        schema: What `map` is given, as in `read`. The default is all keys.
        output_schema: Specs for the keys that `map` returns. See `Writer`.
        workers: How many processes run `map`, which must then be picklable. With 0, the caller
            does. It does not affect the output.
        keep: Keep only these keys: a list, or text with commas. `*` stands for any text.
        drop: Remove these keys, given in the same way.
        rename: A dict from old key to new key. Every other argument takes the old key.
        splits: Divide the records at random, as in `{"train": 0.8, "val": 0.2}` or
            `"train=0.8,val=0.2"`. A record's split does not depend on `shuffle`.
        stratify: A key. Each split gets its fraction of the records with each of its values.
        group: A key, such as a patient's id. The records that share a value stay in one split.
        shuffle: Shuffle all the records, using temporary files if they do not fit in memory.
        seed: The same seed and records give the same sample, splits and order.
        shards, max_shard_bytes, compression: The layout of each output. See `Writer`.
        overwrite: Replace existing output files. An input is never replaced.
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
        ValueError: The output would overwrite an input, the splits or a condition are invalid,
            a key is in no record, or a new name is in use.
        FileExistsError: An output exists, or an old split would stay beside the new ones.
        DecodeError: A key is named, and a payload is not an Example.
        RuntimeError: `map` raises an error, or a worker dies. The message names the record.
        EncodeError: A value that `map` returns cannot be stored.
        CorruptRecordError: An input is damaged, and `on_corrupt` is `"raise"`.

    Example:
        train, val = tfr.copy("raw", "data/", splits={"train": 0.8, "val": 0.2}, shuffle=True)
    """
    if not isinstance(shuffle, bool | np.bool_):
        raise TypeError(f"shuffle must be True or False, not {shuffle!r}. Give the seed as seed=.")
    seed = check_int("seed", seed)
    check_memory(memory_bytes)
    fractions = None if splits is None else parse_splits(splits)
    names = output_names(output, fractions)
    scratch = check_temp_dir(temp_dir) or scratch_folder(names[0])
    for option, key in (("stratify", stratify), ("group", group)):
        if key is not None and fractions is None:
            raise ValueError(f"{argument(option)} needs {argument('splits')}")
    if map is None and (schema is not None or output_schema is not None or workers):
        raise ValueError("schema=, output_schema= and workers= need map=")
    mapper = None if map is None else Mapper(map, schema, output_schema, workers)
    edits = KeyEdits(keep=keep, drop=drop, rename=rename)
    selection = Selection(
        where, start=start, limit=limit, sample_size=sample_size, seed=seed, scratch=scratch
    )
    reading = ReadOptions(input_compression, on_corrupt, max_record_bytes, storage_options)
    writing = WriteOptions(
        compression, shards, max_shard_bytes, storage_options=storage_options, overwrite=overwrite
    )
    entries = entries_of(source)
    reader = RecordReader(entries, reading, selection=selection)
    for name in names:
        refuse_output_in_source(entries, resolve_path(name, storage_options), storage_options)
    is_whole = selection.is_everything and reader.is_whole_source
    stays_whole = is_whole and unique is None and map is None

    strata: Strata | None = None
    if stratify is not None:
        strata = Strata(NamedKey("stratify", stratify, is_whole_source=stays_whole))
    divider: Strata | Groups | None = strata
    if group is not None:
        divider = Groups(NamedKey("group", group, is_whole_source=stays_whole), strata)
    assign = None
    if fractions is not None:
        assign = partial(divider.assign if divider else assign_splits, fractions, seed)

    def selected(blocks: Iterator[Block]) -> Iterator[Block]:
        return blocks if unique is None else first_of_each(blocks, unique, is_whole_source=is_whole)

    def observed(blocks: Iterator[Block]) -> Iterator[Block]:
        return divider.observe(blocks) if divider else blocks

    def assigned(stack: ExitStack) -> AssignedPayloads:
        blocks, total = selected(reader.blocks()), None
        if mapper:
            mapped = mapper.apply(blocks, search=reader.search, progress=progress)
            blocks = stack.enter_context(closing(mapped))
        # Splits are decided once all records are known. So they are read twice, or else saved.
        if assign and reader.is_repeatable and not (shuffle or mapper):
            # Damage that is skipped is reported once, by the pass that copies.
            first_pass = observed(selected(reader.without_damage_reports().blocks()))
            total = sum(len(b) for b in with_progress(first_pass, shown=progress, label="counting"))
        else:
            blocks = observed(blocks)
        blocks = edits.apply(blocks, is_whole_source=stays_whole, search=reader.search)
        label = "reading" if shuffle or (assign and total is None) else "copying"
        # `mapper` has a bar of its own.
        blocks = with_progress(blocks, shown=progress and not mapper, label=label, total=total)
        if shuffle:
            yield from _shuffled(blocks, Sorter(memory_bytes, scratch), seed, assign, progress)
        else:
            yield from assign_in_order(each_payload(blocks), assign, total, scratch)

    with ExitStack() as stack:
        return write_assigned(output, fractions, assigned(stack), writing, inputs=reader.files)


def _shuffled(
    blocks: Iterable[Block],
    sorter: Sorter,
    seed: int,
    assign: Callable[[int], Array] | None,
    progress: bool,
) -> AssignedPayloads:
    """Sorting by random 64-bit keys gives a uniform shuffle."""
    keys = SplitMix64("copy", seed)
    with sorter:
        for block in blocks:
            numbers = np.arange(len(block), dtype=np.int64) + sorter.records
            payloads = object_array(block.payloads.tolist())
            sorter.add(SortChunk(keys.take(len(block)), numbers, payloads))
        split_of = assign(sorter.records).data if assign else None
        with (
            closing(sorter.sorted()) as records,
            progress_bar(records, shown=progress, total=sorter.records, label="writing") as bar,
        ):
            for _, number, payload in bar:
                yield (0 if split_of is None else split_of[number]), payload
