"""Records as Arrow batches for pandas, Polars and DuckDB, and their tables as records."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tfrecord_lite._arguments import check_int
from tfrecord_lite.datasets.dataset import Dataset, DatasetInternals
from tfrecord_lite.datasets.missing_keys import report
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.views import ViewFiles, find_source
from tfrecord_lite.datasets.where.conditions import Where
from tfrecord_lite.datasets.writer import write as write_records
from tfrecord_lite.features.decoder import decoder_for
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.interop.tables import require_pyarrow
from tfrecord_lite.interop.tables.pack import MAX_ROWS
from tfrecord_lite.interop.tables.profiled_records import ProfiledRecords
from tfrecord_lite.storage.paths import OutputPath
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions

__all__ = ["read", "write"]


def read(
    source: Source,
    schema: Mapping[str, Any] | Collection[str] | None = None,
    *,
    batch_size: int = MAX_ROWS,
    where: Where = None,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    shuffle: Shuffle | None = None,
    shard: tuple[int, int] | None = None,
    storage_options: StorageOptions = None,
) -> Any:
    """Read records as Arrow batches, with one row per record.

    With a dict as the schema, the records are read once. Otherwise this call first reads all of
    them, to find each column's type.

    Args:
        source: See `read_records`.
        schema: A dict from key to spec, or a list of the keys to select. The default is the schema
            of a `Dataset`, or else all keys.
        batch_size: The most rows in one batch.
        where, compression, on_corrupt, max_record_bytes, shuffle, shard, storage_options: See
            `read_records`.

    Returns:
        A `pyarrow.RecordBatchReader`, which can be read once.

    Raises:
        CorruptRecordError: A record is damaged.
        DecodeError: A record is not an Example, or does not match the schema.
        TypeError: A spec has no Arrow type, or the `Dataset` has a `map`.

    Example:
        frame = arrow.read("train.tfrecord").read_pandas(types_mapper=pandas.ArrowDtype)
    """
    require_pyarrow()
    import pyarrow as pa

    from tfrecord_lite.interop.tables.arrow.inferred_columns import StoredColumns
    from tfrecord_lite.interop.tables.arrow.typed_columns import TypedColumns

    check_int("batch_size", batch_size, minimum=1)
    selection = Selection(where)
    options = ReadOptions(
        compression, on_corrupt, max_record_bytes, storage_options, shuffle, shard
    )
    files = find_source(source, storage_options)
    reader = RecordReader(files, options, selection=selection)
    if schema is None and isinstance(source, Dataset):
        own_schema = DatasetInternals(source).schema
        schema = None if isinstance(own_schema, type) else own_schema

    if isinstance(schema, Mapping):
        typed = TypedColumns(schema, reader.search)
        batches = typed.batches(reader.blocks(), batch_size)
        return pa.RecordBatchReader.from_batches(typed.schema, batches)

    decoder_for(schema, batches=True)  # Refuses anything but a list of keys.
    keys = None if schema is None else [*dict.fromkeys(schema)]
    records = ProfiledRecords(files, options, selection, wanted=keys)
    found = {each.key for each in records.profiles}
    is_whole = selection.is_everything and (not isinstance(files, ViewFiles) or files.is_whole())
    for key in keys or ():
        if key not in found:
            report(
                records.seen.missing(
                    key, "the schema", is_whole_source=is_whole, search=reader.search
                )
            )
    columns = StoredColumns(records, keys, lossless=False)
    return pa.RecordBatchReader.from_batches(columns.schema, columns.batches(batch_size))


def write(
    path: OutputPath,
    table: Any,
    *,
    schema: Mapping[str, Any] | None = None,
    float64: Iterable[str] = (),
    progress: bool = False,
    compression: Compression = "auto",
    shards: int | None = None,
    max_shard_bytes: int | None = None,
    append: bool = False,
    storage_options: StorageOptions = None,
) -> list[str]:
    """Write each row of a table as a record.

    Args:
        path: The file or URL to write.
        table: An Arrow table, batch or reader, a pandas or Polars DataFrame, a DuckDB relation, or
            anything else that offers an Arrow stream.
        schema: A dict from key to spec. Each row is then stored exactly as `tfr.write` would store
            it. Without a schema, the types of the columns decide, and a null leaves its key out.
        float64: Keys whose numbers are stored unrounded, for reading with `Raw("float64")`.
        progress: Whether to show a progress bar on a terminal.
        compression, shards, max_shard_bytes, append, storage_options: See `Writer`.

    Returns:
        The paths of the files that were written.

    Raises:
        EncodeError: A value cannot be stored, or does not fit the schema. Nothing is written.

    Example:
        arrow.write("train.tfrecord", frame, schema={"name": str, "age": int | None})
    """
    require_pyarrow()
    from tfrecord_lite.interop.tables.arrow.encoder import ArrowEncoder, batches_of

    payloads = ArrowEncoder(schema, float64).payloads(batches_of(table), progress)
    return write_records(
        path,
        payloads,
        compression=compression,
        shards=shards,
        max_shard_bytes=max_shard_bytes,
        append=append,
        storage_options=storage_options,
    )
