"""Payloads to dicts and to columns, with a schema, a list of keys, or neither.

Many records are decoded at once by `vectorised`. Single records go through the reference decoder,
and so does a batch that has a bad record, to find that record and explain it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from typing import Any, TypeAlias, overload

import numpy as np
from google.protobuf.message import Message

from tfrecord_lite._arrays import Array
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import advice, convert
from tfrecord_lite.features.reference_decoder import (
    AnyMessage,
    has_hidden_steps,
    parse_as,
    parse_example,
    stored_steps,
    stored_value,
)
from tfrecord_lite.features.schema import Field, compile_schema
from tfrecord_lite.features.stored_columns import FeatureKey, Table
from tfrecord_lite.features.values import ABSENT, INT, KIND_NAMES, NO_KIND, FeatureList, kind_of
from tfrecord_lite.features.vectorised.reader import (
    MIN_RECORDS,
    TooSparse,
    may_have_steps,
    read_table,
    read_tables,
)
from tfrecord_lite.framing.blocks import Payloads
from tfrecord_lite.protos.example_pb2 import Example, SequenceExample

Schema: TypeAlias = Mapping[str, Any] | Collection[str] | type[Message] | None
Payload: TypeAlias = bytes | bytearray | memoryview

_BAD_RECORD_ERRORS = (DecodeError, convert.Mismatch)
_MAX_REMEMBERED_KEYS = 10_000


@overload
def decode(payload: Payload, schema: type[AnyMessage]) -> AnyMessage: ...
@overload
def decode(
    payload: Payload, schema: Mapping[str, Any] | Collection[str] | None = None
) -> dict[str, Any]: ...
def decode(payload: Payload, schema: Schema = None) -> Any:
    """Decode one record's payload, as `read` does.

    Args:
        payload: A serialised Example or SequenceExample, such as `read_records` yields.
        schema: A dict from key to spec, a list of keys, a protobuf message class, or None.
            See `read`.

    Returns:
        A dict from key to value, or a message if `schema` is a message class.

    Raises:
        DecodeError: The payload is not an Example, or does not match the schema.

    Example:
        tfr.decode(tfr.encode({"label": 3}), {"label": int})  # {"label": 3}
    """
    return decoder_for(schema).record(_as_bytes(payload))


def decode_batch(payloads: Iterable[Payload], schema: Schema = None) -> dict[str, Any]:
    """Decode many payloads into columns, like one batch of `read_batches`.

    Args:
        payloads: Serialised Examples or SequenceExamples.
        schema: A dict from key to spec, a list of keys, or None. See `read_batches`.

    Returns:
        A dict from key to column. Without specs, every column is a `Ragged`.

    Raises:
        DecodeError: A payload is not an Example, or does not match the schema. Its `index` is
            the position in `payloads`.
    """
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
    with _finding_the_row(payloads, wanted):
        yield from read_tables(payloads, wanted)


def stored_table(payloads: Payloads, wanted: Collection[str] | None = None) -> Table:
    """Like `stored_tables`, but always one table."""
    with _finding_the_row(payloads, wanted):
        return read_table(payloads, wanted)


@contextmanager
def _finding_the_row(payloads: Payloads, wanted: Collection[str] | None) -> Iterator[None]:
    try:
        yield
    except DecodeError:
        for _ in _each_row(partial(parse_example, wanted=wanted), payloads):
            pass
        raise


def _each_row(decode_one: Callable[[bytes], Any], payloads: Payloads) -> Iterator[Any]:
    """Decode record by record. A `DecodeError` gets its row as `index`."""
    for row, payload in enumerate(payloads):
        try:
            record = decode_one(payload)
        except DecodeError as error:
            error.index = row
            raise
        yield record


def decoder_for(
    schema: Schema, *, batches: bool = False, search: Callable[[str], bool] | None = None
) -> Decoder:
    """Check `schema`, and make the decoder for one pass over some data.

    `search` says whether any record of the whole source has a key. With it, a misspelt optional
    key is refused at the first record that has the right spelling, and not at the end.
    """
    is_collection = isinstance(schema, Collection) and not isinstance(schema, str | bytes)
    decoder: Decoder
    if schema is None:
        decoder = _UntypedDecoder(None)
    elif isinstance(schema, Mapping):
        decoder = _TypedDecoder(compile_schema(schema))
    elif isinstance(schema, type) and issubclass(schema, Message):
        if batches:
            raise TypeError(
                "protobuf messages cannot be read as columns: use read, or give a schema"
            )
        decoder = _MessageDecoder(schema)
    elif is_collection and all(isinstance(name, str) for name in schema):
        decoder = _UntypedDecoder(list(dict.fromkeys(schema)))
    else:
        raise TypeError(
            "a schema is a dict from key to spec, a list of keys or a protobuf message class, "
            f"not {schema!r}"
        )
    decoder.search = search
    return decoder


class Decoder:
    """Decodes one pass over some data. In a `DecodeError` about many payloads, `index` is the row.

    Only `table` may be called from several threads.
    """

    # Whether several batches can be decoded as one and then sliced, with the same result and
    # without much more memory.
    can_slice_batches = False
    search: Callable[[str], bool] | None = None

    def __init__(self, wanted: Collection[str] | None = None) -> None:
        self._wanted = wanted
        self._unseen = set(wanted or ())
        self._seen: set[str] = set()

    def record(self, payload: bytes) -> Any:
        raise NotImplementedError

    def rows(self, payloads: Payloads) -> Iterator[Any]:
        """One value per payload. The records before a bad one are yielded before its error."""
        if len(payloads) >= MIN_RECORDS:
            with suppress(*_BAD_RECORD_ERRORS, TooSparse):
                if rows := self._rows_by_column(payloads):
                    return rows
        return _each_row(self.record, payloads)

    def table(self, payloads: Payloads) -> Table | None:
        """The costly first half of `batch`, or None if some payload is not an Example."""
        try:
            return read_table(payloads, self._wanted)
        except _BAD_RECORD_ERRORS:
            return None

    def batch(self, payloads: Payloads, table: Table | None = None) -> dict[str, Any]:
        try:
            return self._columns(table or read_table(payloads, self._wanted), payloads)
        except _BAD_RECORD_ERRORS as error:
            cause = error
        self._raise_first_error(payloads)
        raise AssertionError("the batch fails to decode, but none of its records does") from cause

    def refuse_misspelt_keys(self) -> None:
        """Call at the end of a pass, for a stream, which cannot be searched beforehand."""
        for _, problem in self._misspelt_keys(self._seen):
            raise ValueError(problem)

    def _misspelt_keys(self, stored: set[str]) -> Iterator[tuple[str, str]]:
        """Each optional key that has not occurred and resembles one of `stored`, and a message."""
        others = sorted(stored.difference(self._wanted or ()))
        for key in sorted(self._unseen):
            if near := next((other for other in others if _is_misspelling(key, other)), None):
                yield (
                    key,
                    f"No record has the key {key!r}. Did you mean {near!r}? If they are different "
                    f"keys, add {near!r} to the schema too.",
                )

    def _rows_by_column(self, payloads: Payloads) -> Iterator[Any] | None:
        return None

    def _columns(self, table: Table, payloads: Payloads) -> dict[str, Any]:
        raise NotImplementedError

    def _raise_first_error(self, payloads: Payloads) -> None:
        for _ in _each_row(self.record, payloads):
            pass

    def note_keys(self, *sections: Collection[str]) -> None:
        if not self._unseen:
            return
        new: set[str] = set()
        for keys in sections:
            new.update(keys)
        self._unseen -= new
        if len(self._seen) >= _MAX_REMEMBERED_KEYS or new <= self._seen:
            return
        if self.search:
            for key, problem in self._misspelt_keys(new - self._seen):
                if not self.search(key):
                    raise ValueError(problem)
                self._unseen.discard(key)
        self._seen |= new


def _is_misspelling(key: str, stored: str) -> bool:
    """Stricter than `near_match`, as related keys are alike: `box/area` and `box/view`, `x_1` and
    `x_2`, `weight` and `height`.
    """
    key, stored = key.lower(), stored.lower()
    if stored.endswith(f"/{key}") or re.sub(r"[\W_]", "", key) == re.sub(r"[\W_]", "", stored):
        return True
    parts = re.split(r"[/_.]", key), re.split(r"[/_.]", stored)
    shared = len(list(takewhile(bool, map(str.__eq__, *parts))))
    key, stored = ("/".join(each[shared:]) for each in parts)
    if key[1:] == stored[1:] or re.sub(r"\d", "", key) == re.sub(r"\d", "", stored):
        return False
    return sorted(key) == sorted(stored) or advice.near_match(key, [stored]) is not None


class _MessageDecoder(Decoder):
    def __init__(self, message_class: type[Message]) -> None:
        super().__init__()
        self._parse = partial(parse_as, message_class)
        # TensorFlow's own Example class hides steps too.
        names = (Example.DESCRIPTOR.full_name, "tensorflow.Example")
        self._checks_for_steps = message_class.DESCRIPTOR.full_name in names

    def record(self, payload: bytes) -> Message:
        message = self._parse(payload)
        if self._checks_for_steps and has_hidden_steps(message):
            self._checks_for_steps = False
            warn_caller(
                "A SequenceExample was read as an Example, which hides its steps (its feature "
                "lists). Read it as SequenceExample, or without a schema."
            )
        return message

    def rows(self, payloads: Payloads) -> Iterator[Any]:
        if self._checks_for_steps and may_have_steps(payloads):
            return _each_row(self.record, payloads)
        return _each_row(self._parse, payloads)


def _check_kinds(seen: dict[FeatureKey, int], name: FeatureKey, kinds: Iterable[int]) -> None:
    """Without a schema, a key must keep one section and one kind. `seen` has the kinds so far."""
    key, is_list = name
    if (key, not is_list) in seen:
        sections = ("a context feature", "a feature list")
        raise DecodeError(advice.two_kinds(sections[not is_list], sections[is_list]), key=key)
    seen.setdefault(name, NO_KIND)
    for kind in kinds:
        if kind not in (NO_KIND, ABSENT):
            if seen[name] not in (NO_KIND, kind):
                problem = advice.two_kinds(KIND_NAMES[seen[name]], KIND_NAMES[kind])
                raise DecodeError(problem, key=key)
            seen[name] = kind


class _UntypedDecoder(Decoder):
    def __init__(self, names: list[str] | None) -> None:
        super().__init__(None if names is None else frozenset(names))
        self._names = names
        self._kinds: dict[FeatureKey, int] = {}

    def record(self, payload: bytes) -> dict[str, Any]:
        message = parse_example(payload, self._wanted)
        context, lists = message.context.feature, message.feature_lists.feature_list
        self.note_keys(context, lists)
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
        self.note_keys(table.context_keys, table.list_keys)
        return convert.untyped_rows(table, self._keys_in(table))

    def _columns(self, table: Table, payloads: Payloads) -> dict[str, Any]:
        self.note_keys(table.context_keys, table.list_keys)
        kinds = self._kinds.copy()
        for name, column in table.columns().items():
            _check_kinds(kinds, name, np.flatnonzero(np.bincount(column.kinds)).tolist())
        self._kinds = kinds
        return {key: convert.untyped_column(table, key) for key in self._keys_in(table)}

    def _raise_first_error(self, payloads: Payloads) -> None:
        kinds = self._kinds.copy()

        def check(payload: bytes) -> None:
            for key, value in self.record(payload).items():
                name = FeatureKey(key, isinstance(value, FeatureList))
                _check_kinds(kinds, name, map(kind_of, value if name.is_steps else [value]))

        list(_each_row(check, payloads))

    def _keys_in(self, table: Table) -> list[str]:
        return sorted([*table.context, *table.lists]) if self._names is None else self._names


class _TypedDecoder(Decoder):
    def __init__(self, fields: list[Field]) -> None:
        keys = {field.key for field in fields}
        super().__init__(keys.union(*(field.element.dimension_keys for field in fields)))
        self._fields = fields
        self._unseen = keys - {field.key for field in fields if field.is_required}
        # A key that the schema reads from both sections cannot be in the wrong one.
        in_lists = {field.key for field in fields if field.has_steps}
        self._in_both = {field.key for field in fields if not field.has_steps} & in_lists
        self.can_slice_batches = not any(field.element.is_heavy for field in fields)
        self._decoded_ahead = [field for field in fields if field.element.decodes_ahead]

    def table(self, payloads: Payloads) -> Table | None:
        table = super().table(payloads)
        if table and self._decoded_ahead:
            with suppress(*_BAD_RECORD_ERRORS):  # `batch` finds the bad record, and explains it.
                decoded = {field.name: self._column(field, table) for field in self._decoded_ahead}
                return table._replace(decoded=decoded)
        return table

    def record(self, payload: bytes) -> dict[str, Any]:
        message = parse_example(payload, self._wanted)
        self.note_keys(message.context.feature, message.feature_lists.feature_list)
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
        stored: Any = [] if field.has_steps else None
        if key in (lists if field.has_steps else context):
            stored = stored_steps(lists[key]) if field.has_steps else stored_value(context[key])
        elif key in lists and key not in self._in_both:
            raise DecodeError(advice.is_feature_list(stored_steps(lists[key]), field.asked))
        elif key in context and key not in self._in_both:
            raise DecodeError(advice.is_not_feature_list(stored_value(context[key]), field.asked))
        elif field.is_required:
            raise DecodeError(
                f"the record has no such key, but the schema asks for {field.asked}. "
                f"{advice.other_keys(key, [*context, *lists])} "
                f"{advice.allow_gaps(field.optional_source)}"
            )

        sizes = {name: _size_in(context, name) for name in field.element.dimension_keys}
        value_of = convert.steps_value_of if field.has_steps else convert.value_of
        try:
            return value_of(field, stored, sizes)
        except convert.Mismatch:
            name = next(name for name, size in sizes.items() if size[0] < 0)
            if name in context:
                problem = f"found {advice.found(stored_value(context[name]))}."
            else:
                problem = f"there is no such key. {advice.other_keys(name, context)}"
            raise DecodeError(
                f"the shape in {field.asked} needs {name!r} to hold one size, but {problem}"
            ) from None

    def _rows_by_column(self, payloads: Payloads) -> Iterator[Any] | None:
        if not self.can_slice_batches or not self._fields:
            return None
        columns = self._columns(read_table(payloads, self._wanted), payloads)
        rows = zip(
            *(convert.typed_rows(field, columns[field.name]) for field in self._fields), strict=True
        )
        return (dict(zip(columns, row, strict=True)) for row in rows)

    def _columns(self, table: Table, payloads: Payloads) -> dict[str, Any]:
        self.note_keys(table.context_keys, table.list_keys)
        if any(self._may_be_in_wrong_section(field, table) for field in self._fields):
            self._raise_first_error(payloads)
        return {field.name: self._column(field, table) for field in self._fields}

    def _column(self, field: Field, table: Table) -> Any:
        if field.name in table.decoded:
            return table.decoded[field.name]
        sizes = {name: table.sizes(name) for name in field.element.dimension_keys}
        return convert.typed_column(field, table.column(field.key, field.has_steps), sizes)

    def _may_be_in_wrong_section(self, field: Field, table: Table) -> bool:
        key = field.key
        if key in self._in_both or key not in (table.context if field.has_steps else table.lists):
            return False
        if key not in table.context or key not in table.lists:
            return True
        return bool((table.context[key].is_present != table.lists[key].is_present).any())


def _size_in(context: Any, key: str) -> Array:
    """`Table.sizes` for one record."""
    stored = stored_value(context[key]) if key in context else None
    is_size = isinstance(stored, np.ndarray) and kind_of(stored) == INT and len(stored) == 1
    return np.asarray(stored if is_size else [-1])


def _as_bytes(payload: Any) -> bytes:
    if not isinstance(payload, bytes | bytearray | memoryview):
        raise TypeError(f"a payload is bytes, not {type(payload).__name__}")
    return bytes(payload)
