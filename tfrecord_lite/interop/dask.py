"""Reading, writing and verifying on Dask, for data beyond one machine.

Work runs on Dask's current scheduler. Every worker, and the caller, must reach the files.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from tfrecord_lite._extras import require
from tfrecord_lite.datasets.byte_ranges import ByteRange, Walk
from tfrecord_lite.datasets.reader import decode_rows
from tfrecord_lite.datasets.verify import Report
from tfrecord_lite.datasets.writer import write as write_file
from tfrecord_lite.features.decoder import Schema, decoder_for
from tfrecord_lite.features.encoding.encoder import Encoder
from tfrecord_lite.framing.compression import compression_named
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.interop import arrow
from tfrecord_lite.interop.dask_graphs import Plan, dask_module
from tfrecord_lite.interop.tables.stored import MAX_ROWS
from tfrecord_lite.interop.tables.to_arrow import pyarrow
from tfrecord_lite.interop.tables.typed_arrow import TypedLayout
from tfrecord_lite.storage.atomic import (
    OutputPath,
    compression_by_suffix,
    destination_for,
    exclusively,
    name_of,
    refuse_other_shards,
    resolve_path,
)
from tfrecord_lite.storage.interfaces import Location
from tfrecord_lite.storage.shards import MAX_SHARDS, shard_name
from tfrecord_lite.storage.sources import Source

__all__ = ["read", "read_dataframe", "read_records", "verify", "write"]

_BLOCKSIZE = "128MiB"


def read_records(
    source: Source, *, blocksize: int | str | None = _BLOCKSIZE, **options: Any
) -> Any:
    """A Bag of the payloads, in the order of `tfrecord_lite.read_records`.

    Each file is a partition, and a plain one that is larger than `blocksize` is several. None keeps
    files whole. The options are `compression`, `on_corrupt` and `max_record_bytes`.
    """
    return Plan(source, blocksize, options).bag(_payloads)


def read(
    source: Source,
    schema: Schema = None,
    *,
    blocksize: int | str | None = _BLOCKSIZE,
    **options: Any,
) -> Any:
    """A Bag of what `tfrecord_lite.read` yields. See `read_records` for the options."""
    decoder_for(schema)
    return Plan(source, blocksize, options).bag(partial(_rows, schema))


def read_dataframe(
    source: Source,
    schema: Mapping[str, Any],
    *,
    blocksize: int | str | None = _BLOCKSIZE,
    **options: Any,
) -> Any:
    """A DataFrame with the columns of `interop.arrow.read`. See `read_records` for the options."""
    if not isinstance(schema, Mapping):
        raise TypeError(
            "a DataFrame needs its types in advance, so schema must be a dict of specs. "
            "`tfrecord_lite.infer_schema` makes one."
        )
    dataframe = require("dask.dataframe", package='"dask[dataframe]"', purpose="A Dask DataFrame")
    meta = _as_pandas(TypedLayout(schema).schema.empty_table())
    frames = Plan(source, blocksize, options).bag(partial(_frames, schema))
    parts = frames.map_partitions(_only).to_delayed()
    return dataframe.from_delayed(parts, meta=meta, prefix="read-tfrecord")


def verify(
    source: Source,
    *,
    blocksize: int | str | None = _BLOCKSIZE,
    compression: str | None = "auto",
    max_record_bytes: int = MAX_RECORD_BYTES,
) -> Report:
    """The report of `tfrecord_lite.verify`, computed now."""
    options = {"compression": compression, "max_record_bytes": max_record_bytes}
    plan = Plan(source, blocksize, options)
    report = Report(sum(piece.low == 0 for piece in plan.pieces))
    for walk in plan.walks().compute():
        report.records += walk.records
        report.errors += walk.errors
    return report


def write(
    path: OutputPath,
    collection: Any,
    schema: Mapping[str, Any] | None = None,
    *,
    compression: str | None = "auto",
) -> list[str]:
    """Compute a Bag or DataFrame now, as one shard a partition, and return the shards' paths.

    Each attempt at a partition writes a hidden file of its own, so one that is repeated or cut off
    spoils nothing. The caller renames one for each shard, and only once all are complete.
    """
    dask, is_bag = dask_module("dask"), isinstance(collection, dask_module("dask.bag").Bag)
    if not is_bag and not (dask.is_dask_collection(collection) and hasattr(collection, "columns")):
        raise TypeError(f"expected a Dask Bag or DataFrame, not {type(collection).__name__}")
    if schema is not None and not is_bag:
        raise TypeError("a DataFrame is written by its own types: leave the schema out")
    Encoder(schema)
    place = resolve_path(path)
    name, destination = name_of(place), destination_for(place)
    asked = compression_named(compression)
    compression = compression_by_suffix(name) if asked == "auto" else asked
    # A DataFrame's number of partitions may change when it is optimised.
    parts = collection if is_bag else collection.to_delayed()
    total = parts.npartitions if is_bag else len(parts)
    if total > MAX_SHARDS:
        raise ValueError(f"that makes over {MAX_SHARDS:,} shards: repartition it first")
    refuse_other_shards(destination, name, total)

    attempts = _Attempts(place, schema, compression)
    try:
        if is_bag:
            done = parts.map_partitions(attempts.write_records).compute()
        else:
            done = dask.compute(*map(dask.delayed(attempts.write_frame), parts))
        if not set(done) <= set(destination.neighbours()):
            raise FileNotFoundError(
                f"cannot publish {name}: what the workers wrote cannot be seen from here. "
                "Write to a URL, or to a folder that all the machines share."
            )
        names = [shard_name(name, number, total) for number in range(total)]
        with exclusively([destination]):
            refuse_other_shards(destination, name, total)
            destination.rename([attempts.folder + hidden for hidden in done], names)
    finally:
        with suppress(OSError):
            left = [hidden for hidden in destination.neighbours() if attempts.mark in hidden]
            destination.remove(attempts.folder + hidden for hidden in left)
    return names


class _Attempts:
    """Writes hidden files in the output's folder. All their names hold `mark`."""

    def __init__(
        self, place: str | Location, schema: Mapping[str, Any] | None, compression: str | None
    ) -> None:
        self._place, self._schema, self._compression = place, schema, compression
        self.mark = os.urandom(8).hex()
        if isinstance(place, str):
            self.folder = os.path.join(os.getcwd(), os.path.dirname(place), "")
        else:
            self.folder = place.name[: place.name.rindex("/") + 1]

    def write_records(self, records: Iterable[Any]) -> list[str]:
        hidden, place = self._new()
        write_file(place, records, self._schema, compression=self._compression)
        return [hidden]

    def write_frame(self, frame: Any) -> str:
        hidden, place = self._new()
        frame = frame.reset_index(drop=not any(frame.index.names))
        arrow.write(place, frame, compression=self._compression)
        return hidden

    def _new(self) -> tuple[str, Any]:
        hidden = f".{self.mark}.{os.urandom(6).hex()}.partial"
        name = self.folder + hidden
        return hidden, name if isinstance(self._place, str) else self._place.with_name(name)


def _payloads(piece: ByteRange, before: Walk) -> Iterator[bytes]:
    for block in piece.blocks(before):
        yield from block.payloads.tolist()


def _rows(schema: Schema, piece: ByteRange, before: Walk) -> Iterator[Any]:
    return decode_rows(piece.blocks(before), decoder_for(schema))


def _frames(schema: Mapping[str, Any], piece: ByteRange, before: Walk) -> Iterator[Any]:
    layout = TypedLayout(schema)
    batches = layout.batches(piece.blocks(before), MAX_ROWS)
    yield _as_pandas(pyarrow().Table.from_batches(batches, layout.schema))


def _as_pandas(table: Any) -> Any:
    """With NumPy's types, a column's type would depend on whether the partition has a gap."""
    import pandas

    return table.to_pandas(types_mapper=pandas.ArrowDtype)


def _only(items: Iterable[Any]) -> Any:
    (item,) = items
    return item
