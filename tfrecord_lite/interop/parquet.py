"""Records to and from Parquet. `docs/conversion.md` gives the format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

from tfrecord_lite.datasets.splits import Written
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.interop.tables.files import (
    Output,
    find_tables,
    repeatable,
    whole_file,
    write_records,
)
from tfrecord_lite.interop.tables.floats import exact_keys
from tfrecord_lite.interop.tables.from_arrow import ArrowEncoder, rows_at_a_time, with_named_index
from tfrecord_lite.interop.tables.stored import MAX_ROWS
from tfrecord_lite.interop.tables.survey import Survey
from tfrecord_lite.interop.tables.to_arrow import Layout, pyarrow
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import Source, find_files

__all__ = ["pack", "unpack"]

_ROW_GROUP_BYTES = 32 << 20
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?[0-9]{1,18}")


def unpack(source: Source, output: Output, *, progress: bool = False, **options: Any) -> int:
    """Write each record as a row of Parquet, which `pack` takes back. Returns their number.

    `output` is a path or a binary stream. `source` and the options are those of `read_records`.
    """
    parquet, files, records = pyarrow("pyarrow.parquet"), find_files(source), 0
    with whole_file(output, files) as stream:
        layout = Layout(Survey(files, None, options, progress=progress), None, exact=True)
        with parquet.ParquetWriter(stream, layout.schema, write_page_checksum=True) as writer:
            for group in _row_groups(layout.batches(MAX_ROWS)):
                writer.write_table(group)
                records += len(group)
    return records


def pack(
    source: Source,
    output: str | os.PathLike[str],
    *,
    float64: Iterable[str] = (),
    progress: bool = False,
    **options: Any,
) -> list[Written]:
    """Write each row in `source` as a record. Returns each output's paths and count.

    `source` is a file, glob, folder, URL or binary stream, or a list of these. The options are
    those of `interop.arrow.write`, `splits={"train": 0.8, "val": 0.2}` and `seed`.
    """
    pyarrow("pyarrow.parquet")
    files = find_tables(source, (".parquet", ".parq", ".pq"))
    encoder = ArrowEncoder(exact_keys(float64))

    def batches() -> Iterator[Any]:
        for file, partition in zip(repeatable(files), _partitions(source, files), strict=True):
            encoder.start_file(file.name)
            yield from _batches_in(file, partition)

    return write_records(output, encoder.payloads(batches(), progress), files, **options)


def _row_groups(batches: Iterable[Any]) -> Iterator[Any]:
    waiting, size = [], 0
    for batch in batches:
        waiting.append(batch)
        size += batch.nbytes + len(batch)
        if size >= _ROW_GROUP_BYTES:
            yield pyarrow().Table.from_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pyarrow().Table.from_batches(waiting)


def _batches_in(file: RecordFile, partition: dict[str, Any]) -> Iterator[Any]:
    pa = pyarrow()
    with file.open() as stream:
        try:
            table = pyarrow("pyarrow.parquet").ParquetFile(
                stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            )
            for batch in with_named_index(
                _read(table), table.schema_arrow, table.metadata.num_rows
            ):
                for name, value in partition.items():
                    if name not in batch.schema.names:
                        batch = batch.append_column(name, pa.repeat(value, len(batch)))
                yield batch
        except (pa.ArrowException, OSError) as error:
            # Arrow reports bad content as an OSError too, but without a number.
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            problem = f"the file is not Parquet, or is damaged ({str(error).strip()})"
            raise DecodeError(problem, path=file.name) from None


def _read(table: Any) -> Iterator[Any]:
    for number in range(table.num_row_groups):
        group = table.metadata.row_group(number)
        rows = rows_at_a_time(group.num_rows, group.total_byte_size)
        yield from table.iter_batches(rows, [number], use_threads=False)


def _partitions(source: Source, files: list[RecordFile]) -> list[dict[str, Any]]:
    """For each file, the columns that folders such as `year=2024` hold in its place.

    A folder that the user named, and that holds all the files, is only where they are kept.
    """
    folders = [PurePath(file.name).parts[:-1] for file in files]
    entries = source if isinstance(source, list | tuple) else [source]
    named = [PurePath(entry).parts for entry in entries if isinstance(entry, str | os.PathLike)]
    levels = zip(*folders, *named, strict=False)
    shared = len([*takewhile(lambda names: len(set(names)) == 1, levels)])
    found = [
        {
            key: unquote(value)
            for key, is_pair, value in (part.partition("=") for part in folder[shared:])
            if is_pair and key and value != _NULL_PARTITION
        }
        for folder in folders
    ]
    pairs = [pair for partition in found for pair in partition.items()]
    texts = {key for key, value in pairs if not _INTEGER.fullmatch(value)}
    return [
        {key: value if key in texts else int(value) for key, value in partition.items()}
        for partition in found
    ]
