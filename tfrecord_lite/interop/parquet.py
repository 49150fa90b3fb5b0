"""Records to and from Parquet. `docs/tables.md` gives the format."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfrecord_lite.datasets.key_edits import KeyEdits, KeyPatterns
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.splits import SplitsLike, Written
from tfrecord_lite.datasets.where.conditions import Where
from tfrecord_lite.datasets.writer import WriteOptions
from tfrecord_lite.errors import argument
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.interop.tables import require_pyarrow
from tfrecord_lite.interop.tables.pack import Partition, pack_files
from tfrecord_lite.interop.tables.unpack import TableOutput, unpack_records
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions

__all__ = ["pack", "unpack"]

_SUFFIXES = (".parquet", ".parq", ".pq")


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
    overwrite: bool = False,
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
        output: A path, a URL or a binary stream. A missing folder is created.
        source, where, start, limit, sample_size, seed, keep, drop, rename, overwrite, progress,
            compression, on_corrupt, max_record_bytes, shuffle, shard, storage_options: See
            `interop.jsonl.unpack`.

    Returns:
        The number of records.

    Raises:
        CorruptRecordError: A record is damaged.
        DecodeError: A record is not an Example, or the table would be too wide.

    Example:
        parquet.unpack("train.tfrecord", "train.parquet")
    """
    require_pyarrow()
    from tfrecord_lite.interop.tables.parquet_files import write_parquet

    selection = Selection(where, start=start, limit=limit, sample_size=sample_size, seed=seed)
    edits = KeyEdits(keep=keep, drop=drop, rename=rename)
    options = ReadOptions(
        compression, on_corrupt, max_record_bytes, storage_options, shuffle, shard
    )
    return unpack_records(
        source,
        output,
        write_parquet,
        options,
        selection,
        edits,
        overwrite=overwrite,
        progress=progress,
        is_text=False,
    )


def pack(
    source: Source,
    output: str | os.PathLike[str],
    *,
    schema: Mapping[str, Any] | None = None,
    float64: Iterable[str] = (),
    splits: SplitsLike | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: bool = False,
    compression: Compression = "auto",
    shards: int | None = None,
    max_shard_bytes: int | None = None,
    append: bool = False,
    storage_options: StorageOptions = None,
) -> list[Written]:
    """Write each row of Parquet files as a record.

    Args:
        schema: See `interop.arrow.write`.
        source, output, float64, splits, seed, overwrite, progress, compression, shards,
            max_shard_bytes, append, storage_options: See `interop.jsonl.pack`.

    Returns:
        The `split`, `paths` and number of `records` of each output.

    Raises:
        DecodeError: A file is not Parquet, or is damaged.
        EncodeError: A value cannot be stored, or does not fit the schema. Nothing is written.

    Example:
        parquet.pack("train.parquet", "train.tfrecord", shards=8)
    """
    require_pyarrow()
    from tfrecord_lite.interop.tables.arrow.encoder import ArrowEncoder
    from tfrecord_lite.interop.tables.parquet_files import read_parquet, read_tfds_shard

    options = WriteOptions(
        compression, shards, max_shard_bytes, append, storage_options, overwrite=overwrite
    )
    encoder = ArrowEncoder(schema, float64)

    def encode(files: list[RecordFile], partitions: list[Partition]) -> Iterator[bytes]:
        if all(read_tfds_shard(file) is not None for file in files):
            if schema is not None or float64:
                raise ValueError(
                    "these are TFDS shards, whose Examples are copied as they are. Leave out "
                    f"{argument('float64')} and the schema."
                )
            return (payload for file in files for payload in read_tfds_shard(file) or ())
        return encoder.file_payloads(files, partitions, map(read_parquet, files), progress)

    return pack_files(source, output, _SUFFIXES, encode, options, splits, seed)
