"""Records to and from JSON Lines. `docs/tables.md` gives the format."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from tfrecord_lite._progress import progress_bar
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.datasets.conditions import Where
from tfrecord_lite.datasets.key_edits import KeyEdits, KeyPatterns
from tfrecord_lite.datasets.message_types import MessageType, Proto
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.scan import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.splits import SplitsLike, Written, write_splits
from tfrecord_lite.errors import DecodeError, EncodeError, argument
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.interop.jsonl.encoder import JsonEncoder
from tfrecord_lite.interop.jsonl.objects import json_objects
from tfrecord_lite.interop.jsonl.reader import read_objects
from tfrecord_lite.interop.table_inputs import (
    find_tables,
    profile_files,
    repeatable,
    watch,
)
from tfrecord_lite.interop.table_outputs import TableOutput, is_terminal, open_output
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import Source, find_files
from tfrecord_lite.storage.urls import StorageOptions

__all__ = ["pack", "unpack"]

_Result = TypeVar("_Result")

_SUFFIXES = tuple(f".{name}{gz}" for name in ("jsonl", "ndjson", "json") for gz in ("", ".gz"))
# JSON allows these inside strings, but `str.splitlines` and some editors break lines at them.
_LINE_BREAKS = ("\x85", "\u2028", "\u2029")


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
            protobuf's own JSON form, from which `pack` does not restore the message. Fields that
            the type does not know are left out, with a warning.
        where, start, limit, sample_size, seed, keep, drop, rename: See `copy`.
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
    if proto is not None and (selection.conditions or edits):
        names = ", ".join(map(argument, ("where", "keep", "drop")))
        raise ValueError(
            f"{names} and {argument('rename')} are for the keys of Examples, so they cannot go "
            f"with {argument('proto')}"
        )
    message_type = None if proto is None else MessageType(proto, storage_options)
    files, lines = find_files(source, storage_options), 0
    encoder = json.JSONEncoder(
        ensure_ascii=is_terminal(output), allow_nan=False, separators=(",", ":")
    )
    with open_output(output, files, storage_options, is_text=True) as stream:
        options: dict[str, Any] = {
            "selection": selection,
            "compression": compression,
            "on_corrupt": on_corrupt,
            "max_record_bytes": max_record_bytes,
            "shuffle": shuffle,
            "shard": shard,
        }
        chunks: Iterator[list[Any]]
        if message_type:
            read = ReadOptions(compression, on_corrupt, max_record_bytes, None, shuffle, shard)
            chunks = _messages(
                RecordReader(files, read, selection=selection), message_type, progress
            )
        else:
            chunks = _examples(files, edits=edits, progress=progress, **options)
        for objects in chunks:
            text = "".join([f"{encoder.encode(each)}\n" for each in objects])
            for character in _LINE_BREAKS:
                text = text.replace(character, f"\\u{ord(character):04x}")
            stream.write(text.encode())
            lines += len(objects)
    return lines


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
    """Write each JSON object as a record.

    Args:
        source: A file, glob, folder, URL or binary stream, or a list of these.
        output: The record file or URL. A missing folder is created.
        schema: A dict from key to spec. Without one, a key's kind is inferred from all its values.
        float64: Keys whose numbers are stored unrounded, for reading with `Raw("float64")`.
        splits: Divides the records at random, such as `{"train": 0.8, "val": 0.2}`.
        seed: The seed of that division.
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
    files = find_tables(source, _SUFFIXES, storage_options)
    payloads = _payloads(files, JsonEncoder(schema, float64), progress)
    return write_splits(
        os.fspath(output),
        payloads,
        splits=splits,
        seed=seed,
        inputs=files,
        compression=compression,
        shards=shards,
        max_shard_bytes=max_shard_bytes,
        append=append,
        storage_options=storage_options,
    )


def _examples(files: list[RecordFile], **options: Any) -> Iterator[list[Any]]:
    try:
        yield from json_objects(profile_files(files, **options))
    except DecodeError as error:
        if error.key is not None or error.index is None:
            raise
        problem = (
            "the payload is not an Example. If it is another protobuf message, name its type with "
            f"{argument('proto')}. `tfrecord-lite head` shows what it holds."
        )
        raise DecodeError(problem, path=error.path, index=error.index) from None


def _messages(
    reader: RecordReader, message_type: MessageType, progress: bool
) -> Iterator[list[Any]]:
    with progress_bar(reader.records(), shown=progress, label="Writing") as records:
        for record in records:
            yield [message_type.as_json(*record)]
    message_type.warn_of_unknown_fields()


def _payloads(files: list[RecordFile], encoder: JsonEncoder, progress: bool) -> Iterator[bytes]:
    files = repeatable(files)
    check_unchanged = watch(files)
    first_pass = _map_objects(files, encoder.observe)
    with progress_bar(first_pass, shown=progress, label="Finding types") as observed:
        records = sum(1 for _ in observed)
    encoder.choose_kinds()
    check_unchanged()
    second_pass = _map_objects(files, lambda record, _: encoder.payload(record))
    with progress_bar(second_pass, shown=progress, total=records, label="Writing") as payloads:
        yield from payloads
    check_unchanged()
    encoder.rounding.warn()
    if records == 1 and encoder.object_keys:
        warn_caller(
            f"{files[0].name} holds one JSON object, so it became one record. If the records are "
            "inside it, take them out first: jq -c '.KEY[]', or in pandas "
            "to_json(orient='records', lines=True)."
        )


def _map_objects(
    files: list[RecordFile], function: Callable[[dict[str, Any], str], _Result]
) -> Iterator[_Result]:
    """Call `function` with each object and its location, and add that location to errors."""
    for file in files:
        of_file = f" of {file.name}" if len(files) > 1 else ""
        for line, record in read_objects(file):
            try:
                yield function(record, f"line {line}{of_file}")
            except EncodeError as error:
                problem = f"{file.name}, line {line}: {error.args[0]}"
                raise EncodeError(problem, key=error.key) from None
