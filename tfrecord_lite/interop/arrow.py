"""Records as Arrow batches, for pandas, Polars and DuckDB; and their tables as records."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tfrecord_lite._arguments import check_batch_size
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.writer import write as write_records
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.decoder import decoder_for
from tfrecord_lite.interop.tables.floats import exact_keys
from tfrecord_lite.interop.tables.from_arrow import ArrowEncoder, with_named_index
from tfrecord_lite.interop.tables.stored import MAX_ROWS
from tfrecord_lite.interop.tables.survey import Survey
from tfrecord_lite.interop.tables.to_arrow import Layout, pyarrow
from tfrecord_lite.interop.tables.typed_arrow import TypedLayout
from tfrecord_lite.storage.sources import Source, find_files

__all__ = ["read", "write"]


def read(
    source: Source,
    schema: Mapping[str, Any] | Collection[str] | None = None,
    *,
    batch_size: int = MAX_ROWS,
    **options: Any,
) -> Any:
    """A `pyarrow.RecordBatchReader` with a row a record, in batches of at most `batch_size`.

    With a schema the records are read once. With a list of keys, or neither, they are first read
    through at the call, to find each column's type. `source` and the options are those of
    `read_records`.
    """
    from_batches = pyarrow().RecordBatchReader.from_batches
    check_batch_size(batch_size)
    if isinstance(schema, Mapping):
        typed = TypedLayout(schema)
        blocks = RecordReader(source, **options).blocks()
        return from_batches(typed.schema, typed.batches(blocks, batch_size))
    decoder_for(schema, batches=True)  # Refuses what is no list of keys.
    keys = None if schema is None else [*dict.fromkeys(schema)]
    layout = Layout(Survey(find_files(source), keys, options), keys, exact=False)
    return from_batches(layout.schema, layout.batches(batch_size))


def write(
    path: str | os.PathLike[str],
    table: Any,
    *,
    float64: Iterable[str] = (),
    progress: bool = False,
    **writer_options: Any,
) -> list[str]:
    """Write each row as a record, and return the paths.

    `table` is an Arrow table, batch or reader, a pandas or Polars DataFrame, a DuckDB relation, or
    anything else that offers an Arrow stream. The keys in `float64` are stored unrounded, for
    `Raw("float64")`. The other options are those of `Writer`.
    """
    payloads = ArrowEncoder(exact_keys(float64)).payloads(_batches_of(table), progress)
    return write_records(path, payloads, **writer_options)


def _batches_of(table: Any) -> Any:
    pa = pyarrow()
    if isinstance(table, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        try:
            table = pa.Table.from_pandas(table)
        except (pa.ArrowException, ValueError, OverflowError) as error:
            problem = "; ".join(map(str, error.args))
            raise EncodeError(f"the DataFrame has no Arrow form: {problem}") from None
    # Straight from these, since the C interface would drop the type of an error in a reader.
    if isinstance(table, pa.Table):
        return with_named_index(table.to_batches(), table.schema, len(table))
    if isinstance(table, pa.RecordBatch):
        return [table]
    if isinstance(table, pa.RecordBatchReader):
        return table
    if not hasattr(table, "__arrow_c_stream__"):
        raise TypeError(
            f"expected an Arrow table or reader, or a DataFrame, not {type(table).__name__}. "
            "For a dict of columns, use Writer.write_batch."
        )
    try:
        return pa.RecordBatchReader.from_stream(table)
    except pa.ArrowInvalid as error:
        raise EncodeError(f"a column has a type that Arrow lacks ({error}). Cast it.") from None
