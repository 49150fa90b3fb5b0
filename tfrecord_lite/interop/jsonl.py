"""Records to and from JSON Lines. `docs/conversion.md` gives the format."""

from __future__ import annotations

import gzip
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.splits import Written
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.interop.tables.files import (
    Output,
    find_tables,
    repeatable,
    watch,
    whole_file,
    write_records,
)
from tfrecord_lite.interop.tables.floats import exact_keys
from tfrecord_lite.interop.tables.from_json import JsonEncoder
from tfrecord_lite.interop.tables.json_text import objects_in
from tfrecord_lite.interop.tables.survey import Survey
from tfrecord_lite.interop.tables.to_json import json_records
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import Source, find_files

__all__ = ["pack", "unpack"]

_SUFFIXES = tuple(f".{name}{gz}" for name in ("jsonl", "ndjson", "json") for gz in ("", ".gz"))
# JSON allows these inside strings, but `str.splitlines` and some editors break lines at them.
_LINE_BREAKS = ("\x85", "\u2028", "\u2029")


def unpack(source: Source, output: Output, *, progress: bool = False, **options: Any) -> int:
    """Write each record as a line of strict JSON, which `pack` takes back. Returns their number.

    `output` is a path, gzipped if it ends in `.gz`, or a binary stream. `source` and the options
    are those of `read_records`.
    """
    files, records = find_files(source), 0
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
    with ExitStack() as stack:
        stream: Any = stack.enter_context(whole_file(output, files))
        if isinstance(output, str | os.PathLike) and os.fspath(output).lower().endswith(".gz"):
            stream = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
        for run in json_records(Survey(files, None, options, progress=progress)):
            text = "".join([f"{encode(record)}\n" for record in run])
            for character in _LINE_BREAKS:
                text = text.replace(character, f"\\u{ord(character):04x}")
            stream.write(text.encode())
            records += len(run)
    return records


def pack(
    source: Source,
    output: str | os.PathLike[str],
    *,
    float64: Iterable[str] = (),
    progress: bool = False,
    **options: Any,
) -> list[Written]:
    """Write each JSON object in `source` as a record. Returns each output's paths and count.

    `source` is a file, glob, folder, URL or binary stream, or a list of these. A key's kind is
    inferred from all its values. The keys in `float64` are stored unrounded, for `Raw("float64")`.
    The other options are those of `Writer`, `splits={"train": 0.8, "val": 0.2}` and `seed`.
    """
    files = find_tables(source, _SUFFIXES)
    return write_records(output, _payloads(files, exact_keys(float64), progress), files, **options)


def _payloads(files: list[RecordFile], float64: frozenset[str], progress: bool) -> Iterator[bytes]:
    files, encoder = repeatable(files), JsonEncoder(float64)
    check_unchanged = watch(files)
    with progress_bar(_each(files, encoder.learn), shown=progress, label="Looking") as learnt:
        records = sum(1 for _ in learnt)
    encoder.settle()
    payloads = _each(files, lambda record, _: encoder.payload(record))
    with progress_bar(payloads, shown=progress, total=records, label="Writing") as counted:
        yield from counted
    check_unchanged()
    encoder.rounding.warn()
    if records == 1 and encoder.parents:
        warnings.warn(
            f"{files[0].name} holds one JSON object, so it became one record. If the records are "
            "inside it, take them out first: jq -c '.KEY[]', or in pandas "
            "to_json(orient='records', lines=True).",
            stacklevel=2,
        )


def _each(files: list[RecordFile], use: Callable[[dict[str, Any], str], Any]) -> Iterator[Any]:
    """What `use` makes of each object and its place."""
    for file in files:
        of_file = f" of {file.name}" if len(files) > 1 else ""
        for line, record in objects_in(file):
            try:
                yield use(record, f"line {line}{of_file}")
            except EncodeError as error:
                problem = f"{file.name}, line {line}: {error.args[0]}"
                raise EncodeError(problem, key=error.key) from None
