"""Where a table is written: to a stream, or atomically to a path or URL."""

from __future__ import annotations

import gzip
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, TypeAlias

from tfrecord_lite.storage.atomic import atomic_file
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.urls import StorageOptions

TableOutput: TypeAlias = str | os.PathLike[str] | IO[bytes]


@contextmanager
def open_output(
    output: TableOutput,
    inputs: list[RecordFile],
    storage_options: StorageOptions,
    *,
    is_text: bool,
) -> Iterator[IO[bytes]]:
    """A binary stream to `output`. Text is gzipped if the name ends in `.gz`."""
    if not isinstance(output, str | os.PathLike):
        yield output
        return
    with ExitStack() as stack:
        stream: Any = stack.enter_context(
            atomic_file(output, inputs=inputs, storage_options=storage_options)
        )
        if is_text and os.fspath(output).lower().endswith(".gz"):
            stream = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
        yield stream


def is_terminal(output: TableOutput) -> bool:
    return hasattr(output, "isatty") and output.isatty()
