"""Arrow batches to payloads.

With a schema, each column becomes one that `write_batch` takes. Without one, its type decides.
"""

from __future__ import annotations

import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite._progress import progress_bar
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.errors import EncodeError, argument
from tfrecord_lite.features.encoding.assembly import FeatureColumn, StepsColumn, assemble_columns
from tfrecord_lite.features.encoding.batch_encoder import encode_batch
from tfrecord_lite.features.encoding.encoder import Encoder
from tfrecord_lite.features.encoding.nulls import check_exact_integers, with_nulls
from tfrecord_lite.features.encoding.packing import (
    KINDLESS,
    Packed,
    PackedColumn,
    SparseColumn,
    pack_column,
    pack_sparse_column,
)
from tfrecord_lite.features.ragged import row_bounds, unchecked_ragged
from tfrecord_lite.features.schema import Arity, Field
from tfrecord_lite.features.values import FLOAT, KIND_NAMES, NO_KIND, object_array
from tfrecord_lite.interop.tables.arrow.arrays import ArrowArray, to_numpy, validity
from tfrecord_lite.interop.tables.arrow.inferred_columns import (
    KEY_METADATA,
    KINDLESS_IF_NULL,
    KINDLESS_IF_TRUE,
    KINDLESS_METADATA,
)
from tfrecord_lite.interop.tables.arrow.leaves import (
    Leaf,
    Level,
    as_float64_bytes,
    is_text_or_bytes,
    leaves_of,
    numbers_in,
    stored_values,
)
from tfrecord_lite.interop.tables.pack import MAX_ROWS, Partition, name_set
from tfrecord_lite.interop.tables.profiled_records import check_width
from tfrecord_lite.storage.csv_rows import MAX_COLUMNS
from tfrecord_lite.storage.files import RecordFile

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_BATCH_BYTES = 8 << 20
# A column is sparse if it has a value in fewer than one row in this many.
_SPARSE_ROWS = 16


def rows_per_batch(rows: int, size: int) -> int:
    """How many rows to convert at once, if `rows` rows take `size` bytes."""
    return max(min(MAX_ROWS, _BATCH_BYTES * rows // max(size, 1)), 1)


def check_columns(schema: pa.Schema, path: str | None = None) -> None:
    """Apply the limit on keys. The extra columns of a key do not count."""
    if len(schema) > MAX_COLUMNS:
        check_width(sum(KEY_METADATA not in (field.metadata or ()) for field in schema), path)


def batches_of(table: Any) -> Iterable[pa.RecordBatch]:
    """The batches of anything that `arrow.write` takes."""
    if isinstance(table, getattr(sys.modules.get("pandas"), "DataFrame", ())):
        frame: Any = table
        check_width(len(frame.columns))
        try:
            table = pa.Table.from_pandas(frame)
        except (pa.ArrowException, ValueError, OverflowError) as error:
            problem = "; ".join(map(str, error.args))
            raise EncodeError(f"the DataFrame cannot be converted to Arrow: {problem}") from None
    # pyarrow's own types skip the C interface, which would lose the type of a reader's error.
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


def with_named_index(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, rows: int
) -> Iterator[pa.RecordBatch]:
    """Add a named pandas `RangeIndex` as a column. pandas keeps it in the metadata only."""
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index.get("name") is not None
    }
    done = 0
    for batch in batches:
        for name, numbers in ranges.items():
            # A filtered table keeps the metadata, which then no longer describes its rows.
            if len(numbers) == rows and name not in schema.names:
                column = pa.array(numbers[done : done + len(batch)], "int64")
                batch = batch.append_column(name, column)
        done += len(batch)
        yield batch


class ArrowEncoder:
    """Encodes the batches of one dataset."""

    def __init__(self, schema: Mapping[str, Any] | None, float64: Iterable[str]) -> None:
        self._encoder = Encoder(schema)
        self._float64 = name_set(float64)
        self._unused_float64 = set(self._float64)
        self._notes: dict[str, tuple[str, ...]] = {}
        # How each key has been stored so far, in words.
        self.forms: dict[str, str] = {}
        self._file, self._row = "", 0
        # The Arrow schema of the last batch, whose names and types have all been checked.
        self._checked_schema: pa.Schema | None = None

    def file_payloads(
        self,
        files: list[RecordFile],
        partitions: list[Partition],
        contents: Iterable[Iterable[pa.RecordBatch]],
        progress: bool,
    ) -> Iterator[bytes]:
        """`contents` has the batches of each file. Its partition folders add constant columns."""

        def batches() -> Iterator[pa.RecordBatch]:
            for file, content, partition in zip(files, contents, partitions, strict=True):
                # From now on, errors name this file and count its rows.
                self._file, self._row = file.name, 0
                for batch in content:
                    for name, value in partition.items():
                        if name not in batch.schema.names:
                            batch = batch.append_column(name, pa.repeat(value, len(batch)))
                    yield batch

        return self.payloads(batches(), progress)

    def payloads(self, batches: Iterable[pa.RecordBatch], progress: bool) -> Iterator[bytes]:
        has_rows = False
        with progress_bar(shown=progress) as bar:
            for batch in batches:
                check_columns(batch.schema)
                step = rows_per_batch(len(batch), self._working_bytes(batch))
                for start in range(0, len(batch), step):
                    has_rows = True
                    yield from self._encode(batch.slice(start, step))
                bar.update(len(batch))
        if self._unused_float64 and has_rows:
            key = min(self._unused_float64)
            raise ValueError(f"{argument('float64')} names {key!r}, but there is no such column")
        for key, notes in self._notes.items():
            for note in notes:
                warn_caller(f"The key {key!r} holds {note}, and the records do not say so.")

    def _working_bytes(self, batch: pa.RecordBatch) -> int:
        """The batch's size, without the nulls of sparse columns, which take no memory to encode."""
        if self._encoder.fields is not None:
            return int(batch.get_total_buffer_size())
        return sum(
            max(column.get_total_buffer_size() - 8 * column.null_count * _is_sparse(column), 0)
            for column in batch.columns
        )

    def _encode(self, batch: pa.RecordBatch) -> list[bytes]:
        try:
            if self._encoder.fields is None:
                payloads = self._encode_by_type(batch)
            else:
                payloads = self._encode_by_schema(batch, self._encoder.fields)
        except EncodeError as error:
            if not self._file:
                raise
            raise EncodeError(f"{self._file}: {error.args[0]}", key=error.key) from None
        self._row += len(batch)
        return payloads

    def _leaves(self, batch: pa.RecordBatch) -> Iterator[tuple[Leaf, dict[bytes, bytes], bool]]:
        """Each leaf, its column's metadata, and whether its nulls were NaN in pandas."""
        types, names = pa.types, set()
        pandas_types = _pandas_types(batch.schema)
        for field, array in zip(batch.schema, batch.columns, strict=True):
            is_row_number = types.is_integer(field.type) and _UNNAMED_INDEX.fullmatch(field.name)
            if pandas_types and is_row_number:
                continue
            # The dtypes of NumPy have no null, unlike "Float64" or "double[pyarrow]".
            is_numpy = re.fullmatch(r"object|float\d+", pandas_types.get(field.name, ""))
            metadata = field.metadata or {}
            key = metadata[KEY_METADATA].decode() if KEY_METADATA in metadata else field.name
            for leaf in leaves_of(Leaf(key, array, self._row)):
                if KEY_METADATA not in metadata:
                    if leaf.key in names:
                        raise EncodeError("two columns have this name. Rename one.", key=leaf.key)
                    names.add(leaf.key)
                # Lists that hold nothing but NaN get the null type.
                is_all_null = bool(leaf.levels) and types.is_null(leaf.values.type)
                is_float = types.is_floating(leaf.values.type) or is_all_null
                yield leaf, metadata, bool(is_numpy) and is_float

    def _check_form(self, leaf: Leaf, kind: str) -> None:
        """Refuse a key's second kind, or a second meaning, such as seconds after nanoseconds."""
        # Null single values store no kind, but an empty list of a known type does.
        is_all_null = leaf.values.null_count == len(leaf.values)
        if is_all_null and (not leaf.levels or pa.types.is_null(leaf.values.type)):
            return
        self._notes[leaf.key] = leaf.notes
        form = " for ".join([kind, *leaf.notes])
        if form != (earlier := self.forms.setdefault(leaf.key, form)):
            raise EncodeError(
                f"the column gives {form}, but in an earlier file it gave {earlier}, and no schema "
                "could read both. Cast it to one type, or pack the files separately.",
                key=leaf.key,
            )

    def _apply_float64(self, leaf: Leaf) -> Leaf:
        if is_text_or_bytes(leaf.values):
            raise ValueError(
                f"{argument('float64')} names {leaf.key!r}, but that column holds no numbers"
            )
        self._unused_float64.discard(leaf.key)
        return as_float64_bytes(leaf)

    def _encode_by_schema(self, batch: pa.RecordBatch, fields: dict[str, Field]) -> list[bytes]:
        leaves: dict[str, Leaf] = {}
        for leaf, metadata, nulls_were_nan in self._leaves(batch):
            if metadata.get(KINDLESS_METADATA) == KINDLESS_IF_TRUE:
                continue
            if leaf.key in leaves:
                problem = "it has columns of several kinds, and a schema allows only one"
                raise EncodeError(problem, key=leaf.key)
            self._check_form(leaf, "values")
            if nulls_were_nan:
                leaf = _restore_nans(leaf, fields.get(leaf.key))
            leaves[leaf.key] = self._apply_float64(leaf) if leaf.key in self._float64 else leaf

        columns = {}
        for name, field in fields.items():
            members = {f"{name}/data", f"{name}/shape"}
            if field.element.is_open and members <= leaves.keys() - fields.keys():
                data, shape = leaves.pop(f"{name}/data"), leaves.pop(f"{name}/shape")
                columns[name] = _nested(_shaped_arrays(name, data, shape), data.levels[:-1])
        columns |= {key: _nested(_values(leaf), leaf.levels) for key, leaf in leaves.items()}
        if not columns:
            return [self._encoder.payload({})] * len(batch)
        return encode_batch(self._encoder, columns, self._row)

    def _encode_by_type(self, batch: pa.RecordBatch) -> list[bytes]:
        features: dict[str, list[FeatureColumn]] = defaultdict(list)
        steps: dict[str, list[StepsColumn]] = defaultdict(list)
        for leaf, metadata, nulls_were_nan in self._leaves(self._without_null_columns(batch)):
            kindless = metadata.get(KINDLESS_METADATA)
            if kindless == KINDLESS_IF_TRUE:
                flags = leaf.values.to_pylist()
                features[leaf.key].append([KINDLESS if flag else None for flag in flags])
                continue
            is_steps = len(leaf.levels) == 2
            packed = self._pack(
                _restore_nans(leaf, None) if nulls_were_nan else leaf,
                may_be_sparse=not is_steps and kindless is None,
            )
            if KEY_METADATA not in metadata:
                self._check_form(leaf, KIND_NAMES[packed.kind] + (" steps" if is_steps else ""))
            if is_steps:
                steps[leaf.key].append(_steps_per_row(packed, leaf.levels[0]))
            elif kindless == KINDLESS_IF_NULL and isinstance(packed, PackedColumn):
                features[leaf.key].append(packed._replace(null_as=KINDLESS))
            else:
                features[leaf.key].append(packed)
        return assemble_columns(
            len(batch),
            {key: _merge_features(key, parts, self._row) for key, parts in features.items()},
            {key: _merge_steps(key, parts, self._row) for key, parts in steps.items()},
        )

    def _without_null_columns(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Drop the columns that add nothing to any record, unless they are still to be checked."""
        schema = batch.schema
        if self._checked_schema is None or not schema.equals(self._checked_schema, True):
            self._checked_schema = schema
            return batch
        kept = [
            number
            for number, column in enumerate(batch.columns)
            if column.null_count < len(batch)
            or KINDLESS_METADATA in (schema.field(number).metadata or ())
        ]
        return batch.select(kept)

    def _pack(self, leaf: Leaf, *, may_be_sparse: bool) -> PackedColumn | SparseColumn:
        """A feature for each innermost list, or for each value if there are no lists."""
        if len(leaf.levels) > 2:
            raise EncodeError(
                "its lists are nested over two deep. Give a schema, or flatten them and keep "
                "their shape in another column.",
                key=leaf.key,
            )
        if leaf.key in self._float64:
            leaf = self._apply_float64(leaf)._replace(levels=())
        leaf = leaf.as_lists()
        offsets, is_valid = leaf.levels[-1]
        if pa.types.is_null(leaf.values.type):
            packed = PackedColumn(NO_KIND, [b""] * len(is_valid))
        elif may_be_sparse and _SPARSE_ROWS * np.count_nonzero(is_valid) < len(is_valid):
            return pack_sparse_column(stored_values(leaf), offsets, is_valid)
        else:
            packed = pack_column(stored_values(leaf), offsets)
        return packed if is_valid.all() else packed._replace(nulls=~is_valid)


def _is_sparse(column: ArrowArray) -> bool:
    return bool(_SPARSE_ROWS * (len(column) - column.null_count) < len(column))


def _pandas_types(schema: pa.Schema) -> dict[str, str]:
    """The dtype that each column had in pandas. Empty if the table came from elsewhere."""
    columns = (schema.pandas_metadata or {}).get("columns", ())
    return {each.get("field_name", each["name"]): str(each["numpy_type"]) for each in columns}


def _restore_nans(leaf: Leaf, field: Field | None) -> Leaf:
    """pyarrow turns each NaN of pandas into a null. Undo that where a null is not allowed."""
    if not leaf.values.null_count:
        return leaf
    if field is None:
        is_nan = bool(leaf.levels)
    elif leaf.levels:
        # Steps may be optional. Otherwise a null in a list is a gap.
        is_nan = field.arity is not Arity.ONE_OR_NONE or len(leaf.levels) > field.has_steps
    else:
        is_nan = field.is_required and field.element.kind == FLOAT
    if is_nan:
        floats: ArrowArray = (
            leaf.values.cast(pa.float32()) if leaf.values.type == "null" else leaf.values
        )
        return leaf._replace(values=floats.fill_null(np.nan))
    if field is not None and leaf.values.null_count < len(leaf.values):
        check_exact_integers(to_numpy(leaf.values.drop_null()), field)
    return leaf


def _values(leaf: Leaf) -> Array:
    """A leaf's values in NumPy, with null numbers masked and other nulls as `None`."""
    if is_text_or_bytes(leaf.values) or pa.types.is_null(leaf.values.type):
        return to_numpy(leaf.values)
    return with_nulls(numbers_in(leaf.values.drop_null()), ~validity(leaf.values))


def _nested(values: Array, levels: tuple[Level, ...]) -> Any:
    """Put `values` back into their lists, as a column for `encode_batch`."""
    for depth, (offsets, is_valid) in reversed([*enumerate(levels)]):
        lengths = np.diff(offsets)[is_valid]
        width = int(lengths.max(initial=0))
        if (lengths == width).all():
            rows = values.reshape(len(lengths), width, *values.shape[1:])
        elif depth == 0 and is_valid.all():
            return unchecked_ragged(values, offsets)
        else:
            bounds = row_bounds(offsets_of(lengths))
            rows = object_array([values[start:end] for start, end in bounds])
        values = with_nulls(rows, ~is_valid)
    # In one masked array, a list of nulls would pass for a null list.
    return list(values) if values.ndim > 1 and np.ma.is_masked(values) else values


def _shaped_arrays(key: str, data: Leaf, shape: Leaf) -> Array:
    """The arrays in a struct of flat `data` and `shape`, as `arrow.read` gives images."""
    if not data.levels or len(data.levels) != len(shape.levels):
        raise EncodeError("the struct's data and shape must both be lists", key=key)
    values, sizes = _values(data.as_lists()), _values(shape.as_lists()).tolist()
    is_valid = data.levels[-1].is_valid
    arrays = np.empty(len(is_valid), object)
    bounds = zip(*(row_bounds(leaf.levels[-1].offsets) for leaf in (data, shape)), strict=False)
    for index, (of_data, of_shape) in enumerate(bounds):
        if not is_valid[index]:
            continue
        flat, dimensions = values[slice(*of_data)], sizes[slice(*of_shape)]
        # pandas turns the integers of a struct into floats if the column has nulls.
        is_shape = all(isinstance(n, int | float) and n >= 0 and n % 1 == 0 for n in dimensions)
        if not is_shape or math.prod(dimensions) != len(flat):
            raise EncodeError(f"{len(flat):,} values cannot have the shape {dimensions}", key=key)
        arrays[index] = flat.reshape([*map(int, dimensions)])
    return arrays


def _steps_per_row(steps: PackedColumn | SparseColumn, level: Level) -> StepsColumn:
    features = [feature or KINDLESS for feature in steps.rows()]
    rows = zip(row_bounds(level.offsets), level.is_valid.tolist(), strict=True)
    return [features[start:end] if is_valid else None for (start, end), is_valid in rows]


def _merge_features(key: str, parts: list[FeatureColumn], first_row: int) -> FeatureColumn:
    """Join the columns of a key that has several kinds."""
    if len(parts) == 1:
        return parts[0]
    rows = zip(*(part if isinstance(part, list) else part.rows() for part in parts), strict=True)
    return [_only_feature(key, row, cells) for row, cells in enumerate(rows, first_row)]


def _merge_steps(key: str, parts: list[StepsColumn], first_row: int) -> StepsColumn:
    if len(parts) == 1:
        return parts[0]
    merged: StepsColumn = []
    for row, cells in enumerate(zip(*parts, strict=True), first_row):
        lists = [steps for steps in cells if steps is not None]
        steps = [_only_feature(key, row, step) or KINDLESS for step in zip_longest(*lists)]
        merged.append(steps if lists else None)
    return merged


def _only_feature(key: str, row: int, features: tuple[Packed | None, ...]) -> Packed | None:
    typed = [feature for feature in features if feature and feature != KINDLESS]
    if len(typed) > 1:
        raise EncodeError(f"row {row}: more than one of the key's columns has a value", key=key)
    if typed:
        return typed[0]
    return KINDLESS if any(features) else None
