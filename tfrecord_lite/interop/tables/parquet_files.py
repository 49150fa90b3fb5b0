"""Writing and reading a Parquet file, in row groups and batches of bounded size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.interop.tables.arrow.encoder import (
    check_columns,
    rows_per_batch,
    with_named_index,
)
from tfrecord_lite.interop.tables.arrow.inferred_columns import StoredColumns
from tfrecord_lite.interop.tables.pack import MAX_ROWS, TFDS_PARQUET_SHARD
from tfrecord_lite.interop.tables.profiled_records import ProfiledRecords
from tfrecord_lite.storage.files import RecordFile

_ROW_GROUP_BYTES = 32 << 20
# Arrow takes up to 8 bytes for a null, which takes almost none in the file.
_MAX_CELLS_PER_READ = 1 << 25
# Each column has a cost in every row group. Past both limits, that outweighs all other work.
_MAX_SPARSE_KEYS, _MAX_EMPTY_CELLS = 10_000, 500_000_000


def write_parquet(records: ProfiledRecords, stream: IO[bytes]) -> int:
    """Returns the number of rows."""
    _check_not_too_sparse(records)
    columns, rows = StoredColumns(records, None, lossless=True), 0
    with pq.ParquetWriter(stream, columns.schema, write_page_checksum=True) as writer:
        for group in _row_groups(columns.batches(MAX_ROWS)):
            writer.write_table(group)
            rows += len(group)
    return rows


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


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    pending, size = [], 0
    for batch in batches:
        pending.append(batch)
        size += batch.get_total_buffer_size() + len(batch)
        if size >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(pending)
            pending, size = [], 0
    if pending:
        yield pa.Table.from_batches(pending)


def read_parquet(file: RecordFile) -> Iterator[pa.RecordBatch]:
    with file.open() as stream:
        try:
            table = pq.ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            check_columns(table.schema_arrow, file.name)
            batches = _read_row_groups(table)
            yield from with_named_index(batches, table.schema_arrow, table.metadata.num_rows)
        except (pa.ArrowException, OSError) as error:
            # Arrow also reports bad content as an OSError, but without an errno.
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            problem = f"the file is not Parquet, or is damaged ({str(error).strip()})"
            raise DecodeError(problem, path=file.name) from None


def read_tfds_shard(file: RecordFile) -> Iterator[bytes] | None:
    """The serialized Examples, if this is a shard that TFDS wrote. They are its only column."""
    if not TFDS_PARQUET_SHARD.search(file.name):
        return None
    batches = read_parquet(file)
    if (first := next(batches, None)) is None:
        return iter(())
    if first.schema.names != ["data"] or first.schema.types != [pa.binary()]:
        return None
    columns: Iterator[Any] = (batch["data"] for batch in chain([first], batches))
    return (payload for column in columns for payload in column.to_pylist())


def _read_row_groups(table: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
    for number in range(table.num_row_groups):
        group = table.metadata.row_group(number)
        rows = rows_per_batch(group.num_rows, group.total_byte_size)
        rows = min(rows, max(_MAX_CELLS_PER_READ // max(group.num_columns, 1), 1))
        yield from table.iter_batches(rows, [number], use_threads=False)
