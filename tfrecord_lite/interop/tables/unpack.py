"""Writing records as a table: to a stream, or atomically to a path or URL."""

from __future__ import annotations

import gzip
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, TypeAlias

from tfrecord_lite.datasets.key_edits import KeyEdits
from tfrecord_lite.datasets.read_options import ReadOptions
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.views import find_source
from tfrecord_lite.interop.tables.profiled_records import ProfiledRecords
from tfrecord_lite.storage.atomic import atomic_file
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions

TableOutput: TypeAlias = str | os.PathLike[str] | IO[bytes]


def unpack_records(
    source: Source,
    output: TableOutput,
    write: Callable[[ProfiledRecords, IO[bytes]], int],
    options: ReadOptions,
    selection: Selection,
    edits: KeyEdits,
    *,
    progress: bool,
    overwrite: bool,
    is_text: bool = True,
    has_columns: bool = True,
) -> int:
    """The `unpack` of every table format. `write` returns the number of records that it wrote."""
    files = find_source(source, options.storage_options)
    with open_output(
        output, files, options.storage_options, is_text=is_text, overwrite=overwrite
    ) as stream:
        records = ProfiledRecords(
            files, options, selection, edits=edits, has_columns=has_columns, progress=progress
        )
        return write(records, stream)


@contextmanager
def open_output(
    output: TableOutput,
    inputs: list[RecordFile],
    storage_options: StorageOptions,
    *,
    is_text: bool,
    overwrite: bool,
) -> Iterator[IO[bytes]]:
    """A binary stream to `output`. Text is gzipped if the name ends in `.gz`."""
    if not isinstance(output, str | os.PathLike):
        yield output
        return
    with ExitStack() as stack:
        stream: Any = stack.enter_context(
            atomic_file(output, inputs=inputs, overwrite=overwrite, storage_options=storage_options)
        )
        if is_text and os.fspath(output).lower().endswith(".gz"):
            stream = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
        yield stream


def is_terminal(stream: IO[bytes]) -> bool:
    return hasattr(stream, "isatty") and stream.isatty()
