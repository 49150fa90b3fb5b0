"""Records to and from CSV and TSV tables. `docs/csv.md` gives the format."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Literal

from tfrecord_lite._arguments import check_choice
from tfrecord_lite.datasets.key_edits import KeyEdits, KeyPatterns
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.splits import SplitsLike, Written
from tfrecord_lite.datasets.where.conditions import Where
from tfrecord_lite.datasets.writer import WriteOptions
from tfrecord_lite.errors import argument
from tfrecord_lite.features.encoding.encoder import Encoder
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.interop.tables import require_pyarrow
from tfrecord_lite.interop.tables.pack import Partition, name_set, pack_files
from tfrecord_lite.interop.tables.unpack import TableOutput, unpack_records
from tfrecord_lite.storage.csv_rows import delimiter_by_suffix
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions

__all__ = ["pack", "unpack"]

_SUFFIXES = tuple(f".{name}{gz}" for name in ("csv", "tsv", "tab") for gz in ("", ".gz"))


def unpack(
    source: Source,
    output: TableOutput,
    *,
    delimiter: str | None = None,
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
    """Write each record as a row of a CSV or TSV file.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which `pack` removes.

    Args:
        delimiter: The character between cells. The default is a tab for `.tsv`, else a comma.
        source, output, where, start, limit, sample_size, seed, keep, drop, rename, overwrite,
            progress, compression, on_corrupt, max_record_bytes, shuffle, shard, storage_options:
            See `interop.jsonl.unpack`.

    Returns:
        The number of records.

    Raises:
        CorruptRecordError: A record is damaged.
        DecodeError: A record is not an Example, or there are over 50,000 keys.
        ValueError: A key holds several values in one record, or bytes that are not text.

    Example:
        table.unpack("penguins.tfrecord", "penguins.csv")
    """
    require_pyarrow()
    from tfrecord_lite.interop.tables.csv.writer import write_csv

    selection = Selection(where, start=start, limit=limit, sample_size=sample_size, seed=seed)
    edits = KeyEdits(keep=keep, drop=drop, rename=rename)
    options = ReadOptions(
        compression, on_corrupt, max_record_bytes, storage_options, shuffle, shard
    )
    name = os.fspath(output) if isinstance(output, str | os.PathLike) else ""
    delimiter = _check_delimiter(delimiter) or delimiter_by_suffix(name) or ","
    write = partial(write_csv, delimiter=delimiter)
    return unpack_records(
        source, output, write, options, selection, edits, progress=progress, overwrite=overwrite
    )


def pack(
    source: Source,
    output: str | os.PathLike[str],
    *,
    delimiter: str | None = None,
    columns: str | Iterable[str] | None = None,
    encoding: str | None = None,
    decimal: Literal[".", ","] | None = None,
    null: Iterable[str] = (),
    text: Iterable[str] = (),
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
    """Write each row of CSV or TSV files as a record. The header gives the keys.

    A column is stored as numbers if all its cells are numbers, and refused if only most are. Any
    other is stored as text, unchanged. An empty cell leaves its key out.

    Args:
        delimiter: The character between cells. By default it is detected: `,`, `;`, `|` or a tab.
        columns: The keys of a file without a header, as a list or as `"a,b"`.
        encoding: The files' encoding, such as `"cp1252"`. The default is UTF-8.
        decimal: The decimal mark. By default it is detected for each column.
        null: Cells that stand for a missing value, such as `["NA"]`.
        text: Keys that are stored as text even if they look like numbers.
        schema: A dict from key to spec, for some or all columns. `bool` reads True and False.
        source, output, float64, splits, seed, overwrite, progress, compression, shards,
            max_shard_bytes, append, storage_options: See `interop.jsonl.pack`.

    Returns:
        The `split`, `paths` and number of `records` of each output.

    Raises:
        DecodeError: A file is empty, or its encoding, header, quotes or row lengths are wrong.
        EncodeError: A value cannot be stored, or does not fit the schema. Nothing is written.

    Example:
        table.pack("penguins.csv", "penguins.tfrecord", null=["NA"], text=["zip"])
    """
    require_pyarrow()
    from tfrecord_lite.interop.tables.arrow.encoder import ArrowEncoder
    from tfrecord_lite.interop.tables.csv.reader import CsvReader
    from tfrecord_lite.interop.tables.csv.typed_batches import TypedBatches

    delimiter, float64 = _check_delimiter(delimiter), name_set(float64)
    if decimal is not None:
        check_choice(argument("decimal"), decimal, (".", ","))
    options = WriteOptions(
        compression, shards, max_shard_bytes, append, storage_options, overwrite=overwrite
    )
    if isinstance(columns, str):
        columns = [name.strip() for name in columns.split(",")]
    names = None if columns is None else [*columns]
    typed = TypedBatches(
        Encoder(schema).fields,
        text=name_set(text),
        float64=float64,
        null=name_set(null),
        decimal=decimal,
    )

    def encode(files: list[RecordFile], partitions: list[Partition]) -> Iterator[bytes]:
        readers = [CsvReader(file, delimiter, names, encoding) for file in files]
        typed.choose_types(readers, progress)
        specs: dict[str, Any] | None = None
        if schema is not None:
            specs = {key: type(value) | None for each in partitions for key, value in each.items()}
            specs |= typed.other_specs() | {**schema}
        encoder = ArrowEncoder(specs, float64)
        return encoder.file_payloads(files, partitions, map(typed.batches, readers), progress)

    return pack_files(source, output, _SUFFIXES, encode, options, splits, seed)


def _check_delimiter(delimiter: str | None) -> str | None:
    """The delimiter that an argument names. A tab is hard to type, so it has two other names."""
    if delimiter in ("tab", r"\t"):
        return "\t"
    if delimiter is None or re.fullmatch(r"[\t ;,|:^~]", delimiter):
        return delimiter
    raise ValueError(
        f"{argument('delimiter')} takes tab, a space or one of , ; | : ^ ~, not {delimiter!r}"
    )
