"""Reading, writing and verifying with Dask, for data that is too large for one machine.

Work runs on Dask's current scheduler. The caller and every worker must be able to reach the files.
Dask is optional, so its Bags and DataFrames are annotated as `Any`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias, cast

import numpy as np

from tfrecord_lite._extras import require
from tfrecord_lite.datasets.byte_ranges import START_OF_FILE, ByteRange, RangeScan, byte_ranges
from tfrecord_lite.datasets.missing_keys import KeySearch
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.reader import RecordReader, decode_rows, each_payload
from tfrecord_lite.datasets.views import ViewFiles, find_source
from tfrecord_lite.datasets.writer import write as write_file
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.decoder import Schema, decoder_for
from tfrecord_lite.features.encoding.encoder import Encoder
from tfrecord_lite.features.values import KIND_NAMES
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.compression import Compression, output_compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.interop.tables import require_pyarrow
from tfrecord_lite.interop.tables.pack import MAX_ROWS
from tfrecord_lite.storage.atomic import (
    check_output,
    destination_for,
    make_parent_folder,
    publish_shards,
)
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.paths import Location, OutputPath, name_of, resolve_path, with_name
from tfrecord_lite.storage.publishing import hidden_name
from tfrecord_lite.storage.shards import MAX_SHARDS
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions
from tfrecord_lite.tools.verify import Report, files_to_verify
from tfrecord_lite.tools.verify import verify as verify_here

__all__ = ["read", "read_dataframe", "read_records", "verify", "write"]

_BLOCKSIZE = "128MiB"
# Makes a partition's items from its records.
_ItemsOf: TypeAlias = Callable[[Iterator[Block]], Iterable[Any]]
# The hidden file of a partition, and how each key is stored in it.
_Written: TypeAlias = tuple[str, dict[str, str]]


def read_records(
    source: Source,
    *,
    blocksize: int | str | None = _BLOCKSIZE,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> Any:
    """Make a Dask Bag of the records as bytes, in the order of `tfrecord_lite.read_records`.

    Args:
        source: A path, folder, glob, `name@10` or URL, a `Dataset`, or a list of these. Not a
            stream.
        blocksize: An uncompressed file that is larger than this is split into several
            partitions. With None, each file is one partition. A `Dataset` is cut into partitions
            of about this size, or is a single one.
        compression, max_record_bytes: See `tfrecord_lite.read_records`.
        on_corrupt: See `tfrecord_lite.read_records`. Warnings and functions run on the workers.
        storage_options: fsspec's options for a URL. They are sent to the workers.

    Returns:
        A `dask.bag.Bag` of bytes.

    Raises:
        FileNotFoundError: The source names no file.
        ValueError: The source is a stream, or `blocksize` is too small.
    """
    options = ReadOptions(compression, on_corrupt, max_record_bytes)
    return _graph(find_source(source, storage_options), blocksize, options).bag(each_payload)


def read(
    source: Source,
    schema: Schema = None,
    *,
    blocksize: int | str | None = _BLOCKSIZE,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> Any:
    """Make a Dask Bag of decoded records.

    Args:
        source, blocksize, compression, on_corrupt, max_record_bytes, storage_options: See
            `read_records`.
        schema: See `tfrecord_lite.read`.

    Returns:
        A `dask.bag.Bag` of what `tfrecord_lite.read` yields.

    Example:
        bag = tfrd.read("train@4", {"label": int})
        print(bag.pluck("label").frequencies().compute())
    """
    # Report a bad schema now, and not on the workers.
    decoder_for(schema)
    options = ReadOptions(compression, on_corrupt, max_record_bytes)
    graph = _graph(find_source(source, storage_options), blocksize, options)
    return graph.bag(partial(_rows, schema, graph.search))


def read_dataframe(
    source: Source,
    schema: Mapping[str, Any],
    *,
    blocksize: int | str | None = _BLOCKSIZE,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> Any:
    """Make a Dask DataFrame with one row per record. Needs pandas and pyarrow.

    Args:
        source, blocksize, compression, on_corrupt, max_record_bytes, storage_options: See
            `read_records`.
        schema: A dict of specs, with one entry per column.

    Returns:
        A `dask.dataframe.DataFrame` with the Arrow types of `interop.arrow.read`.

    Raises:
        TypeError: The schema is not a dict.
    """
    if not isinstance(schema, Mapping):
        raise TypeError(
            "a DataFrame needs its types in advance, so schema must be a dict of specs. "
            "`tfrecord_lite.infer_schema` makes one."
        )
    dataframe = require("dask.dataframe", package='"dask[dataframe]"', purpose="A Dask DataFrame")
    require_pyarrow()
    from tfrecord_lite.interop.tables.arrow.typed_columns import TypedColumns

    meta = _to_pandas(TypedColumns(schema).schema.empty_table())
    options = ReadOptions(compression, on_corrupt, max_record_bytes)
    graph = _graph(find_source(source, storage_options), blocksize, options)
    frames = graph.bag(partial(_dataframes, schema, graph.search))
    partitions = frames.map_partitions(_only_item).to_delayed()
    return dataframe.from_delayed(partitions, meta=meta, prefix="read-tfrecord")


def verify(
    source: Source,
    *,
    blocksize: int | str | None = _BLOCKSIZE,
    compression: Compression = "auto",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> Report:
    """Check every checksum on the workers, and wait for the result.

    Args:
        source, blocksize, compression, max_record_bytes, storage_options: See `read_records`.

    Returns:
        The same report as `tfrecord_lite.verify`.
    """
    options = ReadOptions(compression, "raise", max_record_bytes)
    files, report = files_to_verify(source, storage_options)
    if not files:
        return report
    for result in _graph(files, blocksize, options).scans().compute():
        report.records += result.records
        report.errors += result.errors
    return report


def write(
    path: OutputPath,
    collection: Any,
    schema: Mapping[str, Any] | None = None,
    *,
    compression: Compression = "auto",
    storage_options: StorageOptions = None,
) -> list[str]:
    """Compute a Bag or DataFrame, and write one shard per partition.

    The shards appear only when all are complete. A retried task cannot duplicate a record.

    Args:
        path: The path or URL that the shards are named after. A missing folder is created.
        collection: A Bag of what `Writer.write` takes, or a DataFrame.
        schema: See `Writer`. Only for a Bag.
        compression: See `Writer`.
        storage_options: fsspec's options for a URL. They are sent to the workers.

    Returns:
        The paths of the shards.

    Raises:
        TypeError: The collection is neither a Bag nor a DataFrame.
        FileExistsError: There are old shards of this name with another total.
        FileNotFoundError: The workers do not share the caller's file system.
        EncodeError: A value cannot be stored, or a key has two kinds. Nothing is published.
    """
    dask, is_bag = _require_dask("dask"), isinstance(collection, _require_dask("dask.bag").Bag)
    if not is_bag and not (dask.is_dask_collection(collection) and hasattr(collection, "columns")):
        raise TypeError(f"expected a Dask Bag or DataFrame, not {type(collection).__name__}")
    if schema is not None and not is_bag:
        raise TypeError("a DataFrame is written with its own types: leave the schema out")
    # Report a bad schema now, and not on the workers.
    Encoder(schema)
    output = resolve_path(path, storage_options)
    name = name_of(output)
    writer = _PartitionWriter(output, schema, compression)
    # Dask may change a DataFrame's number of partitions when it optimises the graph.
    partitions = collection if is_bag else collection.to_delayed()
    total = partitions.npartitions if is_bag else len(partitions)
    if total > MAX_SHARDS:
        raise ValueError(f"that makes over {MAX_SHARDS:,} shards: repartition it first")
    make_parent_folder(output)
    destination = destination_for(output)
    check_output(destination, name, total)

    try:
        if is_bag:
            results = partitions.map_partitions(writer.write_records).compute()
        else:
            results = dask.compute(*map(dask.delayed(writer.write_dataframe), partitions))
        _check_forms(results, "Give a schema." if is_bag else "Cast it to one type with astype.")
        written = [hidden for hidden, _ in results]
        if not set(written) <= set(destination.neighbours()):
            raise FileNotFoundError(
                f"cannot publish {name}: the files that the workers wrote are not visible here. "
                "Write to a URL, or to a folder that all the machines share."
            )
        return publish_shards(destination, name, [writer.folder + hidden for hidden in written])
    finally:
        with suppress(OSError):
            leftovers = [hidden for hidden in destination.neighbours() if writer.job_id in hidden]
            destination.remove(writer.folder + hidden for hidden in leftovers)


def _check_forms(results: Iterable[_Written], advice: str) -> None:
    """Each worker has compared only the records of its own partition."""
    first: dict[str, tuple[int, str]] = {}
    for number, (_, forms) in enumerate(results):
        for key, form in forms.items():
            other, earlier = first.setdefault(key, (number, form))
            if form != earlier:
                raise EncodeError(
                    f"partition {number} gives {form}, but partition {other} gives {earlier}, and "
                    f"no schema could read both. {advice}",
                    key=key,
                )


def _graph(
    files: list[RecordFile], blocksize: int | str | None, options: ReadOptions
) -> _FileGraph | _ViewGraph:
    utils = _require_dask("dask.utils")
    max_bytes = None if blocksize is None else utils.parse_bytes(blocksize)
    if max_bytes is not None and max_bytes < 1:
        raise ValueError(f"blocksize must be positive, or None, not {blocksize!r}")
    if isinstance(files, ViewFiles):
        return _ViewGraph(files, max_bytes, options)
    return _FileGraph(files, max_bytes, options)


class _ViewGraph:
    """Bags of a view's records. Each partition is a run of its positions."""

    def __init__(self, view: ViewFiles, max_bytes: int | None, options: ReadOptions) -> None:
        self._view, self._options = view, options
        self.search = view.search(options)
        sizes = view.records.sizes(view.numbers)
        parts = (sizes.cumsum() - sizes) // (max_bytes or sizes.sum() + 1)
        cuts = np.flatnonzero(np.diff(parts)) + 1
        self._bounds = [*pairwise([0, *map(int, cuts), len(sizes)])]

    def bag(self, items_of: _ItemsOf) -> Any:
        return self._make_bag("read", partial(_read_view, items_of))

    def scans(self) -> Any:
        """A Bag with a `Report` for each partition."""
        return self._make_bag("verify", _verify_view)

    def _make_bag(self, step: str, function: Callable[..., list[Any]]) -> Any:
        name = f"{step}-tfrecord-{os.urandom(16).hex()}"
        # The view is one task, so that it is not sent again with every partition.
        graph: dict[Any, Any] = {f"view-{name}": (partial(_only_item, [self._view]),)}
        for number, (start, end) in enumerate(self._bounds):
            graph[name, number] = (partial(function, self._options, start, end), f"view-{name}")
        return _require_dask("dask.bag").Bag(graph, name, len(self._bounds))


class _FileGraph:
    """The tasks that find where each byte range's records start, and Bags built on them."""

    def __init__(
        self, files: list[RecordFile], max_bytes: int | None, options: ReadOptions
    ) -> None:
        if stream := next((file for file in files if not file.is_repeatable), None):
            raise ValueError(f"workers cannot share the stream {stream.name}: name a file or URL")
        self.search = KeySearch.of_files(files, options.without_damage_reports())
        self._ranges = byte_ranges(files, options, max_bytes)
        # Files may change between two calls, so Dask must not reuse an earlier call's results.
        self._token = os.urandom(16).hex()

    def bag(self, items_of: _ItemsOf) -> Any:
        """A Bag with the items of one byte range per partition."""
        read_all = partial(_read_to_list, items_of)
        return self._make_bag("read", [self._task(read_all, n) for n in range(len(self._ranges))])

    def scans(self) -> Any:
        """A Bag with the confirmed scan of each byte range."""
        keys = [self._key("confirm", number) for number in range(len(self._ranges))]
        return self._make_bag("verify", [(_in_list, key) for key in keys])

    def _make_bag(self, step: str, tasks: list[Any]) -> Any:
        graph = {self._key(step, number): task for number, task in enumerate(tasks)}
        for number, byte_range in enumerate(self._ranges):
            guess = None
            if byte_range.start:
                guess = self._key("guess", number)
                graph[guess] = (partial(ByteRange.guess, byte_range),)
            graph[self._key("confirm", number)] = (*self._task(ByteRange.confirm, number), guess)
        return _require_dask("dask.bag").Bag(graph, self._key(step, 0)[0], len(tasks))

    def _task(self, function: Callable[..., Any], number: int) -> tuple[Any, ...]:
        """A task that calls `function` with a byte range and the confirmed scan before it."""
        # These are tuples, which Dask would take apart if they were not inside a `partial`.
        byte_range = self._ranges[number]
        if byte_range.start == 0:
            return (partial(function, byte_range, START_OF_FILE),)
        return (partial(function, byte_range), self._key("confirm", number - 1))

    def _key(self, step: str, number: int) -> tuple[str, int]:
        return f"{step}-tfrecord-{self._token}", number


class _PartitionWriter:
    """Writes each attempt at a partition to a new hidden file, whose name contains `job_id`."""

    def __init__(
        self, output: str | Location, schema: Mapping[str, Any] | None, compression: Compression
    ) -> None:
        self._output, self._schema = output, schema
        # The hidden files lack the suffix from which "auto" chooses.
        self._compression = cast(Compression, output_compression(name_of(output), compression))
        self.job_id = os.urandom(8).hex()
        if isinstance(output, str):
            # Workers may have another working directory.
            self.folder = os.path.join(os.getcwd(), os.path.dirname(output), "")
        else:
            self.folder = output.name.rpartition("/")[0] + "/"

    def write_records(self, records: Iterable[Any]) -> list[_Written]:
        encoder = Encoder(self._schema)
        hidden = self._write(map(encoder.payload, records))
        return [(hidden, {key: KIND_NAMES[kind] for key, kind in encoder.kinds.items()})]

    def write_dataframe(self, frame: Any) -> _Written:
        require_pyarrow()
        from tfrecord_lite.interop.tables.arrow.encoder import ArrowEncoder, batches_of

        encoder = ArrowEncoder(None, ())
        batches = batches_of(frame.reset_index(drop=not any(frame.index.names)))
        return self._write(encoder.payloads(batches, progress=False)), encoder.forms

    def _write(self, payloads: Iterable[bytes]) -> str:
        hidden = hidden_name(self.job_id, "partial")
        path = with_name(self._output, self.folder + hidden)
        write_file(path, payloads, compression=self._compression)
        return hidden


def _require_dask(module: str) -> Any:
    return require(module, package="dask", purpose="interop.dask")


def _rows(schema: Schema, search: KeySearch | None, blocks: Iterator[Block]) -> Iterator[Any]:
    return decode_rows(blocks, decoder_for(schema, search=search))


def _dataframes(
    schema: Mapping[str, Any], search: KeySearch | None, blocks: Iterator[Block]
) -> Iterator[Any]:
    import pyarrow as pa

    from tfrecord_lite.interop.tables.arrow.typed_columns import TypedColumns

    columns = TypedColumns(schema, search)
    batches = columns.batches(blocks, MAX_ROWS)
    yield _to_pandas(pa.Table.from_batches(batches, columns.schema))


def _to_pandas(table: Any) -> Any:
    """With NumPy types, a column's type would depend on whether the partition has a null."""
    import pandas

    return table.to_pandas(types_mapper=pandas.ArrowDtype)


def _read_to_list(items_of: _ItemsOf, byte_range: ByteRange, previous: RangeScan) -> list[Any]:
    """A list, since Dask may iterate over a partition twice, as in `bag.map(function, bag)`."""
    return list(items_of(byte_range.blocks(previous)))


def _read_view(
    items_of: _ItemsOf, options: ReadOptions, start: int, end: int, view: ViewFiles
) -> list[Any]:
    return list(items_of(RecordReader(view.between(start, end), options).blocks()))


def _verify_view(options: ReadOptions, start: int, end: int, view: ViewFiles) -> list[Report]:
    return [verify_here(view.between(start, end), max_record_bytes=options.max_record_bytes)]


def _in_list(item: Any) -> list[Any]:
    return [item]


def _only_item(items: Iterable[Any]) -> Any:
    (item,) = items
    return item
