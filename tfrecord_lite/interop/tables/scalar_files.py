"""Writing TensorBoard's scalars as CSV, TSV, JSON Lines or Parquet. Only Parquet needs pyarrow."""

from __future__ import annotations

import codecs
import csv
import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import IO, Any

from tfrecord_lite._arrays import Array
from tfrecord_lite._wording import printable
from tfrecord_lite.interop.tables import require_pyarrow
from tfrecord_lite.interop.tables.jsonl.values import NOT_FINITE_WORDS
from tfrecord_lite.interop.tables.jsonl.writer import write_lines
from tfrecord_lite.interop.tables.unpack import is_terminal
from tfrecord_lite.storage.csv_rows import delimiter_by_suffix, escape_formula

_CHUNK_ROWS = 10_000


def writer_for(name: str) -> Callable[[dict[str, Array], IO[bytes]], None]:
    """The writer for an output's suffix. "-" stands for standard output, which gets CSV."""
    if name.lower().endswith(".parquet"):
        require_pyarrow()
        return _write_parquet
    plain = name.lower().removesuffix(".gz")
    if plain.endswith(".jsonl"):
        return _write_jsonl
    if (tab := delimiter_by_suffix(name)) or name == "-" or plain.endswith(".csv"):
        return partial(_write_csv, delimiter=tab or ",")
    raise ValueError(
        f"the name {name!r} does not say which format to write. End it in .csv, .tsv, .jsonl or "
        ".parquet."
    )


def _chunks(columns: dict[str, Array]) -> Iterator[Iterator[tuple[Any, ...]]]:
    for start in range(0, len(columns["step"]), _CHUNK_ROWS):
        parts = (column[start : start + _CHUNK_ROWS].tolist() for column in columns.values())
        yield zip(*parts, strict=True)


def _write_csv(columns: dict[str, Array], stream: IO[bytes], delimiter: str) -> None:
    text = cache(printable if is_terminal(stream) else escape_formula)
    writer = csv.writer(codecs.getwriter("utf-8")(stream), delimiter=delimiter)
    writer.writerow(columns)
    for rows in _chunks(columns):
        writer.writerows((text(run), text(tag), *numbers) for run, tag, *numbers in rows)


def _write_jsonl(columns: dict[str, Array], stream: IO[bytes]) -> None:
    def cell(value: Any) -> Any:
        is_word = isinstance(value, float) and not math.isfinite(value)
        return NOT_FINITE_WORDS[repr(value)] if is_word else value

    for rows in _chunks(columns):
        write_lines([[dict(zip(columns, map(cell, row), strict=True)) for row in rows]], stream)


def _write_parquet(columns: dict[str, Array], stream: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # Without rows, pyarrow cannot infer that a column holds text.
    texts = {name: pa.array(columns[name], pa.string()) for name in ("run", "tag")}
    pq.write_table(pa.table({**columns, **texts}), stream)
