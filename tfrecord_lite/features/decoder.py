"""Payloads to dicts and to columns, with a schema, a list of names, or neither."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from google.protobuf.message import Message

from tfrecord_lite._arrays import Array
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import advice, convert
from tfrecord_lite.features.messages import parse_as, parse_example, stored_steps, stored_value
from tfrecord_lite.features.schema import Field, compile_schema
from tfrecord_lite.features.table import Table, absent_column, absent_steps
from tfrecord_lite.features.values import ABSENT, INT, KIND_NAMES, NO_KIND, FeatureList, kind_of
from tfrecord_lite.features.vectorised.reader import MIN_RECORDS, TooSparse, read_table, read_tables
from tfrecord_lite.framing.blocks import Payloads
from tfrecord_lite.protos.example_pb2 import SequenceExample

Schema: TypeAlias = "Mapping[str, Any] | Collection[str] | type[Message] | None"

_SOME_RECORD_IS_AT_FAULT = (DecodeError, convert.Mismatch)
_MAX_REMEMBERED_KEYS = 10_000


def decode(payload: bytes, schema: Schema = None) -> Any:
    """One payload as a dict, or as a message if `schema` is a protobuf message class."""
    return decoder_for(schema).record(_as_bytes(payload))


def decode_batch(payloads: Iterable[bytes], schema: Schema = None) -> dict[str, Any]:
    """Many payloads as a dict of columns, like one batch of `read_batches`."""
    if isinstance(payloads, bytes | bytearray | memoryview):
        raise TypeError("decode_batch takes a list of payloads; for one payload, use decode")
    decoder = decoder_for(schema, batches=True)
    return decoder.batch(Payloads.of([_as_bytes(payload) for payload in payloads]))


def stored_tables(payloads: Payloads, wanted: Collection[str] | None = None) -> Iterator[Table]:
    """The stored columns of `payloads`, as tables of consecutive records.

    There is one table, unless the records share so few keys that it would be mostly gaps.

    Raises:
        DecodeError: A payload is not an Example. `index` is its row.
    """
    with _finding_the_row(payloads):
        yield from read_tables(payloads, wanted)


def stored_table(payloads: Payloads, wanted: Collection[str] | None = None) -> Table:
    """Like `stored_tables`, but always one table."""
    with _finding_the_row(payloads):
        return read_table(payloads, wanted)


@contextmanager
def _finding_the_row(payloads: Payloads) -> Iterator[None]:
    try:
        yield
    except DecodeError:
        for row, payload in enumerate(payloads):
            try:
                parse_example(payload)
            except DecodeError as error:
                error.index = row
                raise error from None
        raise


def decoder_for(schema: Schema, *, batches: bool = False) -> Decoder:
    if schema is None:
        return _UntypedDecoder(None)
    if isinstance(schema, Mapping):
        return _TypedDecoder(compile_schema(schema))
    if isinstance(schema, type) and issubclass(schema, Message):
        if batches:
            raise TypeError("messages make no columns: use read, or give a schema")
        return _MessageDecoder(schema)
    is_names = isinstance(schema, Collection) and not isinstance(schema, str | bytes)
    if is_names and all(isinstance(name, str) for name in schema):
        return _UntypedDecoder(list(dict.fromkeys(schema)))
    raise TypeError(
        "a schema is a dict from key to spec, a list of keys or a protobuf message class, "
        f"not {schema!r}"
    )


class Decoder:
    """Decodes one pass over some data. In a `DecodeError` about many payloads, `index` is the row.

    Only `table` may be called from several threads.
    """

    # Whether decoding several batches as one and slicing the result is the same, and no larger.
    can_slice_batches = False

    def __init__(self, wanted: Collection[str] | None = None) -> None:
        self._wanted = wanted
        self._unseen = set(wanted or ())
        self._seen: set[str] = set()

    def record(self, payload: bytes) -> Any:
        raise NotImplementedError

    def rows(self, payloads: Payloads) -> Iterator[Any]:
        """One value a payload. Those before a fault are yielded first."""
        rows = None
        if len(payloads) >= MIN_RECORDS:
            try:
                rows = self._rows_by_column(payloads)
            except (*_SOME_RECORD_IS_AT_FAULT, TooSparse):
                rows = None
        return self._rows_by_record(payloads) if rows is None else rows

    def table(self, payloads: Payloads) -> Table | None:
        """The costly first half of `batch`; None if some record is at fault."""
        try:
            return read_table(payloads, self._wanted)
        except _SOME_RECORD_IS_AT_FAULT:
            return None

    def batch(self, payloads: Payloads, table: Table | None = None) -> dict[str, Any]:
        try:
            table = table or read_table(payloads, self._wanted)
            self._note_keys(table.context_keys, table.list_keys)
            return self._columns(table, payloads)
        except _SOME_RECORD_IS_AT_FAULT as fault:
            cause = fault
        self._raise_first_fault(payloads)
        raise AssertionError("the batch was refused, but none of its records is") from cause

    def warn_of_misspelt_keys(self) -> None:
        """At the end of a pass: a key that may be absent gives no error when it is mistyped."""
        for key in sorted(self._unseen):
            if near := advice.near_match(key, self._seen.difference(self._wanted or ())):
                warnings.warn(
                    f"No record has the key {key!r}. Did you mean {near!r}?", stacklevel=3
                )

    def _rows_by_column(self, payloads: Payloads) -> Iterator[Any] | None:
        return None

    def _columns(self, table: Table, payloads: Payloads) -> dict[str, Any]:
        raise NotImplementedError

    def _rows_by_record(self, payloads: Payloads) -> Iterator[Any]:
        for row, payload in enumerate(payloads):
            try:
                record = self.record(payload)
            except DecodeError as error:
                error.index = row
                raise
            yield record

    def _raise_first_fault(self, payloads: Payloads) -> None:
        for _ in self._rows_by_record(payloads):
            pass

    def _note_keys(self, *sections: Collection[str]) -> None:
        for keys in sections if self._unseen else ():
            self._unseen.difference_update(keys)
            if len(self._seen) < _MAX_REMEMBERED_KEYS:
                self._seen.update(keys)


class _MessageDecoder(Decoder):
    def __init__(self, message_class: type[Message]) -> None:
        super().__init__()
        self._message_class = message_class

    def record(self, payload: bytes) -> Message:
        return parse_as(self._message_class, payload)


class _KindsSeen:
    """Checks that each key keeps one kind and one section, in batches without a schema."""

    def __init__(self) -> None:
        self._kinds: dict[str, int] = {}
        self._is_list: dict[str, bool] = {}

    def copy(self) -> _KindsSeen:
        other = _KindsSeen()
        other._kinds, other._is_list = dict(self._kinds), dict(self._is_list)
        return other

    def add(self, key: str, kinds: Collection[int], is_list: bool) -> None:
        if self._is_list.setdefault(key, is_list) != is_list:
            names = ("a context feature", "a feature list")
            raise DecodeError(advice.two_kinds(names[not is_list], names[is_list]), key=key)
        for kind in kinds:
            if kind not in (NO_KIND, ABSENT) and self._kinds.setdefault(key, kind) != kind:
                problem = advice.two_kinds(KIND_NAMES[self._kinds[key]], KIND_NAMES[kind])
                raise DecodeError(problem, key=key)


class _UntypedDecoder(Decoder):
    def __init__(self, names: list[str] | None) -> None:
        super().__init__(None if names is None else frozenset(names))
        self._names = names
        self._kinds = _KindsSeen()

    def record(self, payload: bytes) -> dict[str, Any]:
        message = parse_example(payload)
        context, lists = message.context.feature, message.feature_lists.feature_list
        self._note_keys(context, lists)
        record: dict[str, Any] = {}
        for key in sorted({*context, *lists}) if self._names is None else self._names:
            if key in context:
                if key in lists:
                    raise DecodeError(advice.in_both_sections(key), key=key)
                record[key] = stored_value(context[key])
            elif key in lists:
                record[key] = stored_steps(lists[key])
        return record

    def _rows_by_column(self, payloads: Payloads) -> Iterator[Any] | None:
        table = read_table(payloads, self._wanted, sparse=False)
        if table.context.keys() & table.lists.keys():
            return None
        self._note_keys(table.context_keys, table.list_keys)
        return convert.untyped_rows(table, self._keys_in(table))

    def _columns(self, table: Table, payloads: Payloads) -> dict[str, Any]:
        kinds = self._kinds.copy()
        for (key, is_list), column in table.columns().items():
            kinds.add(key, np.flatnonzero(np.bincount(column.kinds)).tolist(), is_list)
        self._kinds = kinds
        return {key: convert.untyped_column(table, key) for key in self._keys_in(table)}

    def _raise_first_fault(self, payloads: Payloads) -> None:
        kinds = self._kinds.copy()
        for row, record in enumerate(self._rows_by_record(payloads)):
            for key, value in record.items():
                is_list = isinstance(value, FeatureList)
                try:
                    kinds.add(key, [*map(kind_of, value if is_list else [value])], is_list)
                except DecodeError as error:
                    error.index = row
                    raise

    def _keys_in(self, table: Table) -> list[str]:
        return sorted([*table.context, *table.lists]) if self._names is None else self._names


class _TypedDecoder(Decoder):
    def __init__(self, fields: list[Field]) -> None:
        keys = {field.key for field in fields}
        super().__init__(keys.union(*(field.element.dimension_keys for field in fields)))
        self._fields = fields
        # A key that the schema reads from both sections cannot be in the wrong one.
        in_lists = {field.key for field in fields if field.has_steps}
        self._in_both = {field.key for field in fields if not field.has_steps} & in_lists
        self.can_slice_batches = not any(field.element.is_heavy for field in fields)

    def record(self, payload: bytes) -> dict[str, Any]:
        message = parse_example(payload)
        self._note_keys(message.context.feature, message.feature_lists.feature_list)
        record = {}
        for field in self._fields:
            try:
                record[field.name] = self._value(field, message)
            except DecodeError as error:
                error.key = field.key
                raise
        return record

    def _value(self, field: Field, message: SequenceExample) -> Any:
        key, context, lists = field.key, message.context.feature, message.feature_lists.feature_list
        is_present = key in (lists if field.has_steps else context)
        if not is_present:
            if key in lists and key not in self._in_both:
                raise DecodeError(advice.is_feature_list(stored_steps(lists[key]), field.asked))
            if key in context and key not in self._in_both:
                raise DecodeError(
                    advice.is_not_feature_list(stored_value(context[key]), field.asked)
                )
            if field.is_required:
                keys = [*context, *lists]
                raise DecodeError(
                    advice.absent(key, keys, field.asked, field.element_source, field.size)
                )

        sizes = {name: _size_in(context, name) for name in field.element.dimension_keys}
        try:
            if field.has_steps:
                return convert.steps_value_of(
                    field, stored_steps(lists[key]) if is_present else [], sizes
                )
            return convert.value_of(
                field, stored_value(context[key]) if is_present else None, sizes
            )
        except convert.Mismatch:
            name = next(name for name, size in sizes.items() if size[0] < 0)
            found = advice.found(stored_value(context[name])) if name in context else None
            raise DecodeError(
                f"the shape in {field.asked} needs {name!r} to hold one size, but "
                + (
                    f"found {found}."
                    if found
                    else f"there is no such key. {advice.other_keys(name, context)}"
                )
            ) from None

    def _rows_by_column(self, payloads: Payloads) -> Iterator[Any] | None:
        if not self.can_slice_batches or not self._fields:
            return None
        table = read_table(payloads, self._wanted)
        self._note_keys(table.context_keys, table.list_keys)
        columns = self._columns(table, payloads)
        rows = zip(
            *(convert.typed_rows(field, columns[field.name]) for field in self._fields), strict=True
        )
        return (dict(zip(columns, row, strict=True)) for row in rows)

    def _columns(self, table: Table, payloads: Payloads) -> dict[str, Any]:
        if any(self._may_be_in_wrong_section(field, table) for field in self._fields):
            self._raise_first_fault(payloads)
        columns = {}
        for field in self._fields:
            sizes = {name: _sizes_in(table, name) for name in field.element.dimension_keys}
            if field.has_steps:
                column = table.lists.get(field.key) or absent_steps(table.size)
            else:
                column = table.context.get(field.key) or absent_column(table.size)
            columns[field.name] = convert.typed_column(field, column, sizes)
        return columns

    def _may_be_in_wrong_section(self, field: Field, table: Table) -> bool:
        key = field.key
        if key in self._in_both or key not in (table.context if field.has_steps else table.lists):
            return False
        if key not in table.context or key not in table.lists:
            return True
        return bool((table.context[key].is_present != table.lists[key].is_present).any())


def _size_in(context: Any, key: str) -> Array:
    """The size that a key gives to a Raw shape; negative where it gives none."""
    stored = stored_value(context[key]) if key in context else None
    is_size = isinstance(stored, np.ndarray) and kind_of(stored) == INT and len(stored) == 1
    return np.asarray(stored if is_size else [-1])


def _sizes_in(table: Table, key: str) -> Array:
    sizes = np.full(table.size, -1)
    column = table.context.get(key)
    if column and INT in column.values:
        counts = np.where(column.kinds == INT, column.counts, 0)
        sizes[counts == 1] = column.values[INT][np.repeat(counts == 1, counts)]
    return sizes


def _as_bytes(payload: Any) -> bytes:
    if not isinstance(payload, bytes | bytearray | memoryview):
        raise TypeError(f"a payload is bytes, not {type(payload).__name__}")
    return bytes(payload)
