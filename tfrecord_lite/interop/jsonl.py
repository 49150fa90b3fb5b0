"""Records to and from JSON Lines. `docs/tables.md` gives the format."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.key_edits import KeyEdits, KeyPatterns
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.splits import SplitsLike, Written
from tfrecord_lite.datasets.views import find_source
from tfrecord_lite.datasets.where.conditions import Where
from tfrecord_lite.datasets.writer import WriteOptions
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.interop.tables.jsonl.encoder import JsonEncoder
from tfrecord_lite.interop.tables.jsonl.writer import write_examples, write_lines
from tfrecord_lite.interop.tables.pack import pack_files
from tfrecord_lite.interop.tables.unpack import TableOutput, open_output, unpack_records
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions
from tfrecord_lite.tools.message_types import MessageType, Proto

__all__ = ["pack", "unpack"]

_SUFFIXES = tuple(f".{name}{gz}" for name in ("jsonl", "ndjson", "json") for gz in ("", ".gz"))


def unpack(
    source: Source,
    output: TableOutput,
    *,
    proto: Proto | None = None,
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
    """Write each record as a line of strict JSON, from which `pack` restores it.

    Args:
        source: See `read_records`.
        output: A path or URL, gzipped if it ends in `.gz`, or a binary stream. A missing folder is
            created. On a terminal, all characters outside printable ASCII are escaped.
        proto: The type of records that are not Examples: a protobuf message class,
            `"MODULE:CLASS"`, or `"FILE.desc:NAME"` for a descriptor set. Each line is then
            protobuf's own JSON form, from which `pack` does not restore the message. A field that
            the type lacks is an error.
        where, start, limit, sample_size, seed, keep, drop, rename: See `copy`.
        overwrite: Whether to replace an existing output.
        progress: Whether to show a progress bar on a terminal.
        compression, on_corrupt, max_record_bytes, shuffle, shard, storage_options: See
            `read_records`.

    Returns:
        The number of records.

    Raises:
        CorruptRecordError: A record is damaged.
        DecodeError: A record is not an Example, or not of the type `proto`.

    Example:
        jsonl.unpack("train.tfrecord", "train.jsonl")
    """
    selection = Selection(where, start=start, limit=limit, sample_size=sample_size, seed=seed)
    edits = KeyEdits(keep=keep, drop=drop, rename=rename)
    options = ReadOptions(
        compression, on_corrupt, max_record_bytes, storage_options, shuffle, shard
    )
    if proto is None:
        try:
            return unpack_records(
                source,
                output,
                write_examples,
                options,
                selection,
                edits,
                overwrite=overwrite,
                progress=progress,
                has_columns=False,
            )
        except DecodeError as error:
            if error.key is not None or error.index is None:
                raise
            problem = (
                "the payload is not an Example. If it is another protobuf message, name its type "
                f"with {argument('proto')}. `tfrecord-lite head` shows what it holds."
            )
            raise DecodeError(problem, path=error.path, index=error.index) from None
    if selection.conditions or edits:
        names = ", ".join(map(argument, ("where", "keep", "drop")))
        raise ValueError(
            f"{names} and {argument('rename')} are for the keys of Examples, so they cannot go "
            f"with {argument('proto')}"
        )
    message_type, files = MessageType(proto, storage_options), find_source(source, storage_options)
    with open_output(output, files, storage_options, is_text=True, overwrite=overwrite) as stream:
        records = RecordReader(files, options, selection=selection).records()
        with progress_bar(records, shown=progress, label="Writing") as bar:
            lines = write_lines(([message_type.as_json(*record)] for record in bar), stream)
    return lines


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
    """Write each JSON object as a record.

    Args:
        source: A file, glob, folder, URL or binary stream, or a list of these.
        output: The record file or URL. A missing folder is created.
        schema: A dict from key to spec. Without one, a key's kind is inferred from all its values.
        float64: Keys whose numbers are stored unrounded, for reading with `Raw("float64")`.
        splits: Divides the records at random, such as `{"train": 0.8, "val": 0.2}`.
        seed: The seed of that division.
        overwrite: Whether to replace an existing output.
        progress: Whether to show a progress bar on a terminal.
        compression, shards, max_shard_bytes, append, storage_options: See `Writer`.

    Returns:
        The `split`, `paths` and number of `records` of each output.

    Raises:
        DecodeError: A file is not valid JSON, or holds something other than objects.
        EncodeError: A value cannot be stored, or does not fit the schema. Nothing is written.

    Example:
        jsonl.pack("data.jsonl", "data.tfrecord", splits={"train": 0.8, "val": 0.2})
    """
    options = WriteOptions(
        compression, shards, max_shard_bytes, append, storage_options, overwrite=overwrite
    )
    encode = partial(JsonEncoder(schema, float64).payloads, progress=progress)
    return pack_files(source, output, _SUFFIXES, encode, options, splits, seed)
