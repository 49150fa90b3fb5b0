"""Records as Arrow columns, with a schema. The schema alone decides their types."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite.datasets.batching import located
from tfrecord_lite.datasets.missing_keys import KeySearch
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import schema as elements
from tfrecord_lite.features.decoder import decode_batch, decoder_for
from tfrecord_lite.features.images.pixels import mode_dtype
from tfrecord_lite.features.ragged import Ragged
from tfrecord_lite.features.schema import Field, compile_schema
from tfrecord_lite.features.specs import Image, Raw, Tensor
from tfrecord_lite.features.values import object_array
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.interop.tables.arrow.arrays import ArrowArray, insert_nulls, list_array, rebatch


class TypedColumns:
    """The Arrow schema and batches of the records that `schema` decodes."""

    def __init__(self, schema: Mapping[str, Any], search: KeySearch | None = None) -> None:
        self._decoder = decoder_for(schema, batches=True, search=search)
        self._fields = compile_schema(schema)
        self._item_types = [*map(_item_type, self._fields)]
        self.schema = self._batch(decode_batch([], schema)).schema

    def batches(self, blocks: Iterable[Block], batch_size: int) -> Iterator[pa.RecordBatch]:
        for block in rebatch(blocks, batch_size):
            try:
                columns = self._decoder.batch(block.payloads)
            except DecodeError as error:
                if error.index:
                    yield self._batch(self._decoder.batch(block.payloads[: error.index]))
                raise located(error, block) from None
            yield self._batch(columns)
        self._decoder.refuse_misspelt_keys()

    def _batch(self, columns: dict[str, Any]) -> pa.RecordBatch:
        arrays = [
            _array(columns[field.name], field, item_type)
            for field, item_type in zip(self._fields, self._item_types, strict=True)
        ]
        return pa.RecordBatch.from_arrays(arrays, names=[*columns])


def _element_spec(field: Field) -> object:
    return getattr(field.element, "spec", None)


def _item_type(field: Field) -> pa.DataType:
    """The type of the innermost values."""
    spec, element = _element_spec(field), field.element
    if isinstance(spec, Image):
        dtype = mode_dtype(spec.mode) if spec.mode else None
    elif isinstance(spec, Raw | Tensor):
        dtype = spec.dtype
    elif isinstance(element, elements.Number):
        dtype = element.dtype
    else:
        return pa.string() if isinstance(element, elements.Text) else pa.binary()
    if dtype is None or dtype.kind == "c":
        raise TypeError(
            f"schema[{field.name!r}]: an Arrow column needs one type that is known in advance "
            f"and not complex, unlike {field.asked}. Name a dtype or mode, or use bytes."
        )
    return pa.binary() if dtype.kind == "O" else pa.from_numpy_dtype(dtype.newbyteorder("="))


def _array(column: Any, field: Field, item_type: pa.DataType) -> ArrowArray:
    if isinstance(column, Ragged):
        return list_array(_array(column.values, field, item_type), column.offsets)
    if isinstance(column, list):
        column = object_array(column)
    if column.ndim > 1:
        rows = column.reshape(len(column) * column.shape[1], *column.shape[2:])
        return pa.FixedSizeListArray.from_arrays(_array(rows, field, item_type), column.shape[1])
    spec = _element_spec(field)
    if column.dtype != object or not isinstance(spec, Raw | Image | Tensor):
        return pa.array(column, item_type)

    is_valid = np.array([value is not None for value in column], bool)
    arrays = column[is_valid].tolist()
    if isinstance(spec, Raw) and not field.element.is_open:
        stacked = np.array(arrays, spec.dtype.name).reshape(len(arrays), *map(int, spec.shape))
        return insert_nulls(_array(stacked, field, item_type), is_valid)
    if isinstance(spec, Image) and not field.element.is_open:
        stacked = np.stack(arrays) if arrays else field.element.decode(column[:0], {})
        return insert_nulls(_array(stacked, field, item_type), is_valid)
    is_flat = isinstance(spec, Raw) and len(spec.shape) == 1
    return insert_nulls(_variable_shape_arrays(arrays, item_type, is_flat=is_flat), is_valid)


def _variable_shape_arrays(
    arrays: list[Array], item_type: pa.DataType, *, is_flat: bool
) -> ArrowArray:
    """Arrays whose shapes differ: as lists if 1-D, else as structs of flat data and shape."""
    flat: Any = np.concatenate(arrays, axis=None) if arrays else []
    offsets = offsets_of(np.array([array.size for array in arrays], np.int64))
    data: ArrowArray = pa.LargeListArray.from_arrays(
        pa.array(offsets, pa.int64()), pa.array(flat, item_type)
    )
    if is_flat:
        return data
    shapes = pa.array([array.shape for array in arrays], pa.list_(pa.int64()))
    return pa.StructArray.from_arrays([data, shapes], ["data", "shape"])
