"""Records to and from Parquet. `docs/tables.md` gives the format."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfrecord_lite.datasets.conditions import Where
from tfrecord_lite.datasets.key_edits import KeyEdits, KeyPatterns
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.scan import OnCorrupt
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.splits import SplitsLike, Written, write_splits
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.interop.arrow.arrays import pyarrow
from tfrecord_lite.interop.arrow.encoder import (
    ArrowEncoder,
    rows_per_batch,
    with_named_index,
    with_partition,
)
from tfrecord_lite.interop.arrow.stored_columns import StoredColumns
from tfrecord_lite.interop.table_inputs import (
    MAX_ROWS,
    ProfiledRecords,
    find_tables,
    partition_columns,
    profile_files,
    repeatable,
)
from tfrecord_lite.interop.table_outputs import TableOutput, open_output
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import Source, find_files
from tfrecord_lite.storage.urls import StorageOptions

__all__ = ["pack", "unpack"]

_SUFFIXES = (".parquet", ".parq", ".pq")
_ROW_GROUP_BYTES = 32 << 20
# Arrow takes up to 8 bytes for a null, which takes almost none in the file.
_MAX_CELLS_PER_READ = 1 << 25
# Each column has a cost in every row group. Past both limits, that outweighs all other work.
_MAX_SPARSE_KEYS, _MAX_EMPTY_CELLS = 10_000, 500_000_000


def unpack(
    source: Source,
    output: TableOutput,
    *,
    where: Where = None,
    start: int = 0,
    limit: int | None = None,
    sample_size: int | None = None,
    seed: int = 0,
    keep: KeyPatterns = None,
    drop: KeyPatterns = None,
    rename: Mapping[str, str] | None = None,
    progress: bool = False,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    shuffle: Shuffle | None = None,
    shard: tuple[int, int] | None = None,
    storage_options: StorageOptions = None,
) -> int:
    """Write each record as a row of a Parquet file, from which `pack` restores it.

    Args:
        source: See `read_records`.
        output: A path, a URL or a binary stream. A missing folder is created.
        where, start, limit, sample_size, seed, keep, drop, rename: See `copy`.
        progress: Whether to show a progress bar on a terminal.
        compression, on_corrupt, max_record_bytes, shuffle, shard, storage_options: See
            `read_records`.

    Returns:
        The number of records.

    Raises:
        CorruptRecordError: A record is damaged.
        DecodeError: A record is not an Example, or the table would be too wide: over 50,000 keys,
            or over 10,000 keys with 500 million empty cells that are 99% of it.

    Example:
        parquet.unpack("train.tfrecord", "train.parquet")
    """
    selection = Selection(where, start=start, limit=limit, sample_size=sample_size, seed=seed)
    edits = KeyEdits(keep=keep, drop=drop, rename=rename)
    parquet, files, rows = pyarrow("pyarrow.parquet"), find_files(source, storage_options), 0
    with open_output(output, files, storage_options, is_text=False) as stream:
        records = profile_files(
            files,
            selection=selection,
            edits=edits,
            compression=compression,
            on_corrupt=on_corrupt,
            max_record_bytes=max_record_bytes,
            shuffle=shuffle,
            shard=shard,
            progress=progress,
        )
        _check_not_too_sparse(records)
        columns = StoredColumns(records, None, lossless=True)
        with parquet.ParquetWriter(stream, columns.schema, write_page_checksum=True) as writer:
            for group in _row_groups(columns.batches(MAX_ROWS)):
                writer.write_table(group)
                rows += len(group)
    return rows


def pack(
    source: Source,
    output: str | os.PathLike[str],
    *,
    schema: Mapping[str, Any] | None = None,
    float64: Iterable[str] = (),
    splits: SplitsLike | None = None,
    seed: int = 0,
    progress: bool = False,
    compression: Compression = "auto",
    shards: int | None = None,
    max_shard_bytes: int | None = None,
    append: bool = False,
    storage_options: StorageOptions = None,
) -> list[Written]:
    """Write each row of Parquet files as a record.

    Args:
        source: A file, glob, folder, URL or binary stream, or a list of these.
        output: The record file or URL. A missing folder is created.
        schema: See `interop.arrow.write`.
        float64: Keys whose numbers are stored unrounded, for reading with `Raw("float64")`.
        splits: Divides the records at random, such as `{"train": 0.8, "val": 0.2}`.
        seed: The seed of that division.
        progress: Whether to show a progress bar on a terminal.
        compression, shards, max_shard_bytes, append, storage_options: See `Writer`.

    Returns:
        The `split`, `paths` and number of `records` of each output.

    Raises:
        DecodeError: A file is not Parquet, or is damaged.
        EncodeError: A value cannot be stored, or does not fit the schema. Nothing is written.

    Example:
        parquet.pack("train.parquet", "train.tfrecord", shards=8)
    """
    pyarrow("pyarrow.parquet")
    files = find_tables(source, _SUFFIXES, storage_options)
    encoder = ArrowEncoder(schema, float64)

    def batches() -> Iterator[Any]:
        partitions = partition_columns(source, files)
        for file, partition in zip(repeatable(files), partitions, strict=True):
            encoder.start_file(file.name)
            yield from with_partition(_batches_in(file), partition)

    return write_splits(
        os.fspath(output),
        encoder.payloads(batches(), progress),
        splits=splits,
        seed=seed,
        inputs=files,
        compression=compression,
        shards=shards,
        max_shard_bytes=max_shard_bytes,
        append=append,
        storage_options=storage_options,
    )


def _check_not_too_sparse(records: ProfiledRecords) -> None:
    keys = len(records.profiles)
    filled = sum(profile.records for profile in records.profiles.values())
    empty = keys * records.records - filled
    if keys > _MAX_SPARSE_KEYS and empty > max(_MAX_EMPTY_CELLS, 100 * filled):
        raise DecodeError(
            f"the records share few of their {keys:,} keys, so the table would have {empty:,} "
            f"empty cells, and the limit is {_MAX_EMPTY_CELLS:,}. Select some keys with "
            f"{argument('keep')}, or use JSON Lines."
        )


def _row_groups(batches: Iterable[Any]) -> Iterator[Any]:
    pending, size = [], 0
    for batch in batches:
        pending.append(batch)
        size += batch.get_total_buffer_size() + len(batch)
        if size >= _ROW_GROUP_BYTES:
            yield pyarrow().Table.from_batches(pending)
            pending, size = [], 0
    if pending:
        yield pyarrow().Table.from_batches(pending)


def _batches_in(file: RecordFile) -> Iterator[Any]:
    pa = pyarrow()
    with file.open() as stream:
        try:
            table = pyarrow("pyarrow.parquet").ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            batches = _read_row_groups(table)
            yield from with_named_index(batches, table.schema_arrow, table.metadata.num_rows)
        except (pa.ArrowException, OSError) as error:
            # Arrow also reports bad content as an OSError, but without an errno.
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            problem = f"the file is not Parquet, or is damaged ({str(error).strip()})"
            raise DecodeError(problem, path=file.name) from None


def _read_row_groups(table: Any) -> Iterator[Any]:
    for number in range(table.num_row_groups):
        group = table.metadata.row_group(number)
        rows = rows_per_batch(group.num_rows, group.total_byte_size)
        rows = min(rows, max(_MAX_CELLS_PER_READ // max(group.num_columns, 1), 1))
        yield from table.iter_batches(rows, [number], use_threads=False)
