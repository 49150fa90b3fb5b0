"""The scalars of TensorBoard logs, as columns. It needs no extra."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

import numpy as np
from google.protobuf.message import DecodeError as ProtobufError

from tfrecord_lite._arrays import Array
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.reader import each_record, with_progress
from tfrecord_lite.errors import DecodeError, TruncatedRecordError
from tfrecord_lite.features.tensors import decode_tensor
from tfrecord_lite.features.values import object_array
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.protos.event_pb2 import Event, Summary
from tfrecord_lite.storage.files import RecordFile, StreamFile
from tfrecord_lite.storage.folders import NoRecordFilesError, without_companions
from tfrecord_lite.storage.paths import resolve_path
from tfrecord_lite.storage.sources import Source, entries_of, find_files, store_and_name
from tfrecord_lite.storage.urls import StorageOptions, is_url

__all__ = ["scalars"]

# A log starts with one of these fields: wall_time, step, file_version or summary.
_FIRST_BYTES = (b"\x09", b"\x10", b"\x1a", b"\x2a")
_NOT_AN_EVENT = "this is not a TensorBoard event. `tfrecord-lite describe` shows what it is."


def scalars(
    source: Source,
    *,
    progress: bool = False,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> dict[str, Array]:
    """Read every scalar of a TensorBoard log. A file may end in half a record, which is left out.

    Args:
        source: A folder, which stands for every file below it with "tfevents" in its name; an
            event file, glob or binary stream; or a list of these. Paths may be URLs.
        progress: Whether to show a progress bar on a terminal.
        compression, on_corrupt, max_record_bytes, storage_options: See `read_records`.

    Returns:
        The columns `run` and `tag` (`str` objects), `step` (int64), `wall_time` (float64 seconds
        since 1970) and `value` (float64), with the rows of each file in the order of logging.
        `run` is the file's folder, relative to the folder that holds all of `source`, or ".".

    Raises:
        FileNotFoundError: `source` has no event file.
        CorruptRecordError: A file is damaged, other than by ending early.
        DecodeError: A record is not an event.

    Example:
        columns = tensorboard.scalars("logs/")
        losses = columns["value"][columns["tag"] == "loss"]
    """
    options = ReadOptions(compression, on_corrupt, max_record_bytes, storage_options)
    return read_scalars(find_event_files(source, storage_options), options, progress=progress)


def find_event_files(source: Source, storage_options: StorageOptions) -> dict[RecordFile, str]:
    """Each event file, with the name of its run."""
    files: list[RecordFile] = []
    roots: list[list[str]] = []
    for entry in entries_of(source):
        if isinstance(entry, str | os.PathLike):
            store, name = store_and_name(resolve_path(entry, storage_options))
            if not store.file(name) and store.folder(name) is not None:
                found = store.glob(name.rstrip("/") + "/**/*tfevents*")
                if not (found := without_companions(store, found)):
                    raise NoRecordFilesError(
                        f"no file in or below the folder {name!r} has 'tfevents' in its name",
                        advice="Give TensorBoard's log folder, or name the event files",
                    )
                files += found
                roots.append(_parts(name))
                continue
        files += find_files(entry, storage_options, inspecting=True)
    folders = {file: _parts(file.name)[:-1] for file in files if not isinstance(file, StreamFile)}
    levels = zip(*roots, *folders.values(), strict=False)
    shared = len([*takewhile(lambda names: len(set(names)) == 1, levels)])
    return {file: "/".join(folders.get(file, [])[shared:]) or "." for file in files}


def _parts(name: str) -> list[str]:
    full_name = name if is_url(name) else os.path.abspath(name).replace(os.sep, "/")
    return full_name.rstrip("/").split("/")


def read_scalars(
    runs: dict[RecordFile, str], options: ReadOptions, *, progress: bool
) -> dict[str, Array]:
    run_column: list[str] = []
    tags: list[str] = []
    steps, times, values = array("q"), array("d"), array("d")
    # TensorFlow 1 names a tag's plugin only with its first value.
    plugins: dict[tuple[str, str], str] = {}
    # Rows share one string for each tag.
    known_tags: dict[str, str] = {}
    for file, run in runs.items():
        blocks = with_progress(_complete_blocks(file, options), shown=progress, label="Reading")
        for payload, path, index in each_record(blocks):
            try:
                event = _parse_event(payload, is_first=index == 0)
                for value in event.summary.value:
                    tag = known_tags.setdefault(value.tag, value.tag)
                    if plugin := value.metadata.plugin_data.plugin_name:
                        plugins[run, tag] = plugin
                    if (number := _number(value, plugins.get((run, tag)))) is not None:
                        run_column.append(run)
                        tags.append(tag)
                        steps.append(event.step)
                        times.append(event.wall_time)
                        values.append(number)
            except DecodeError as error:
                raise DecodeError(error.problem, path=path, index=index) from None
    return {
        "run": object_array(run_column),
        "tag": object_array(tags),
        "step": np.array(steps, np.int64),
        "wall_time": np.array(times, np.float64),
        "value": np.array(values, np.float64),
    }


def _complete_blocks(file: RecordFile, options: ReadOptions) -> Iterator[Block]:
    """Half a record is damage only if something follows it."""
    cut = None
    for event in replace(options, on_corrupt="skip").scan(file):
        if cut:
            options.handle(cut)
            cut = None
        if isinstance(event, Block):
            yield event
        elif isinstance(event, TruncatedRecordError):
            cut = event
        else:
            options.handle(event)


def _parse_event(payload: bytes, *, is_first: bool) -> Event:
    # Protobuf would parse most other messages as an event without fields.
    if is_first and not payload.startswith(_FIRST_BYTES):
        raise DecodeError(_NOT_AN_EVENT)
    try:
        return Event.FromString(payload)
    except (ProtobufError, UnicodeDecodeError):
        raise DecodeError(_NOT_AN_EVENT) from None


def _number(value: Summary.Value, plugin: str | None) -> float | None:
    """None for what is no scalar, such as an image, a histogram or text."""
    if value.HasField("simple_value"):
        return value.simple_value
    if not value.HasField("tensor") or plugin not in ("scalars", None):
        return None
    if any(dimension.size != 1 for dimension in value.tensor.tensor_shape.dim):
        return None
    tensor = decode_tensor(value.tensor.SerializeToString(), None, MAX_RECORD_BYTES)
    return float(tensor.item()) if tensor.dtype.kind in "fiub" else None
