"""JSON objects to payloads. A first pass over all objects chooses each key's kind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from tfrecord_lite._progress import progress_bar
from tfrecord_lite.errors import EncodeError, argument
from tfrecord_lite.features.encoding.assembly import assemble
from tfrecord_lite.features.encoding.encoder import Encoder
from tfrecord_lite.features.encoding.packing import Packed, pack_bytes, pack_inferred
from tfrecord_lite.features.numbers import MAX_EXACT_FLOAT32
from tfrecord_lite.features.schema import Field, Raw
from tfrecord_lite.features.values import BYTES, FLOAT, INT, NO_KIND
from tfrecord_lite.interop.tables.jsonl.reader import read_objects
from tfrecord_lite.interop.tables.jsonl.values import (
    BASE64,
    CONTEXT,
    NOT_FINITE,
    PLAIN_TYPES,
    STEPS,
    BareConstant,
    flatten,
    float64_bytes,
    is_tagged,
    pack_as,
    pack_tagged,
    python_value,
    wrong_type,
)
from tfrecord_lite.interop.tables.pack import Partition, name_set
from tfrecord_lite.storage.files import RecordFile

_Result = TypeVar("_Result")

# Smaller numbers are never refused.
_PLAIN_BELOW: dict[type, int] = {int: 2**63, float: MAX_EXACT_FLOAT32}


class _JsonTypes:
    """The JSON types among a key's untagged values. Each `_at` says where one was first seen."""

    def __init__(self) -> None:
        self.number_at = self.text_at = self.flat_at = self.nested_at = ""
        # A float word is a string such as "NaN": a float among numbers, and otherwise text.
        self.has_float = self.has_float_word = False
        # More values of these types, alone or in a flat list, would change none of the above.
        self.known: set[type] = set()

    def kind(self) -> int:
        if self.number_at:
            return FLOAT if self.has_float or self.has_float_word else INT
        return BYTES if self.text_at or self.has_float_word else NO_KIND

    def add(self, value: Any, location: str) -> None:
        """Note the types in `value`."""
        items = value if type(value) is list else [value]
        types = set(map(type, items))
        if types <= self.known or types <= {type(None)}:
            return
        if list in types and types <= {list, type(None)}:
            self.nested_at = self.nested_at or location
            items = [item for step in items for item in step or ()]
            types = set(map(type, items))
        else:
            self.flat_at = self.flat_at or location
        if types & {list, dict, type(None)}:
            for item in items:
                if type(item) in (list, type(None)) or is_tagged(item):
                    raise wrong_type(item, f'a number, text or {{"{BASE64}": ...}}')

        if types & {int, bool, float, BareConstant}:
            self.number_at = self.number_at or location
            self.has_float |= float in types or BareConstant in types
        if not self.text_at and types & {str, dict}:
            texts = [item for item in items if type(item) in (str, dict)]
            if all(type(text) is str and text in NOT_FINITE for text in texts):
                self.has_float_word = True
            else:
                self.text_at = location
        if self.number_at and self.text_at:
            raise EncodeError(
                f"it holds a number at {self.number_at} and text at {self.text_at}, but a key has "
                "one kind. Quote all or none of its values, and write null for a missing one."
            )
        if self.flat_at and self.nested_at:
            raise EncodeError(
                f"it holds a list of lists at {self.nested_at} but not at {self.flat_at}. "
                "Nest it the same way in every record."
            )
        if self.flat_at:
            self.known |= types & ({str} if self.text_at else {int, bool, float})


class JsonEncoder:
    """Encodes the files of one dataset."""

    def __init__(self, schema: Mapping[str, Any] | None, float64: Iterable[str]) -> None:
        # The keys that hold an object, or a list of objects, in some record.
        self._object_keys: set[str] = set()
        self._encoder = Encoder(schema)
        self._float64 = name_set(float64)
        self._types: dict[str, _JsonTypes] = defaultdict(_JsonTypes)
        self._kinds: dict[str, int] = {}
        # For a key that needs no conversion: the type of its values.
        self._plain_types: dict[str, type] = {}

    def payloads(
        self, files: list[RecordFile], partitions: list[Partition], progress: bool
    ) -> Iterator[bytes]:
        """Make the first pass, and return the second."""
        first_pass = self._map_objects(files, partitions, self._observe)
        with progress_bar(first_pass, shown=progress, label="Finding types") as observed:
            records = sum(1 for _ in observed)
        self._choose_kinds()
        return self._second_pass(files, partitions, records, progress)

    def _second_pass(
        self, files: list[RecordFile], partitions: list[Partition], records: int, progress: bool
    ) -> Iterator[bytes]:
        payloads = self._map_objects(files, partitions, lambda record, _: self._payload(record))
        with progress_bar(payloads, shown=progress, total=records, label="Writing") as bar:
            yield from bar

    def _observe(self, record: dict[str, Any], location: str) -> None:
        has_schema = self._encoder.fields is not None
        for key, value in flatten(record, self._object_keys).items():
            exact = type(value)
            if (exact is dict and is_tagged(value)) or (has_schema and key not in self._float64):
                continue
            types = self._types[key]
            if exact not in types.known:
                try:
                    types.add(value, location)
                except EncodeError as error:
                    error.key = key
                    raise

    def _choose_kinds(self) -> None:
        self._kinds = {key: types.kind() for key, types in self._types.items()}
        self._plain_types = {
            key: PLAIN_TYPES[kind]
            for key, kind in self._kinds.items()
            if kind != NO_KIND and not self._types[key].nested_at and key not in self._float64
        }
        for key in sorted(self._float64):
            if self._kinds.get(key) not in (INT, FLOAT):
                raise ValueError(
                    f"{argument('float64')} names {key!r}, but no such key holds numbers"
                )

    def _payload(self, record: dict[str, Any]) -> bytes:
        fields = self._encoder.fields
        values: dict[str, Any] = {}
        context: dict[str, Packed] = {}
        lists: dict[str, list[Packed]] = {}
        plain_type = self._plain_types.get
        for key, value in flatten(record, self._object_keys).items():
            exact = type(value)
            try:
                # Other values may have to be refused, with advice that suits JSON.
                if exact is plain_type(key) and (
                    value.isascii() if exact is str else abs(value) < _PLAIN_BELOW[exact]
                ):
                    context[key] = pack_inferred(value)
                elif fields is not None:
                    self._add_for_schema(key, value, fields.get(key), values)
                elif is_tagged(value):
                    _add_tagged(key, value, context, lists)
                else:
                    self._add_untagged(key, value, context, lists)
            except EncodeError as error:
                error.key = key
                raise
        return assemble(context, lists) if fields is None else self._encoder.payload(values)

    def _add_for_schema(
        self, key: str, value: Any, field: Field | None, values: dict[str, Any]
    ) -> None:
        if field is None and key in self._object_keys and value in (None, []):
            return
        if key in self._float64 and value is not None and not self._types[key].nested_at:
            values[key] = float64_bytes(value if type(value) is list else [value])
        else:
            is_number = field is not None and (field.is_number or isinstance(field.element, Raw))
            values[key] = python_value(value, is_number=is_number)

    def _add_untagged(
        self, key: str, value: Any, context: dict[str, Packed], lists: dict[str, list[Packed]]
    ) -> None:
        if self._types[key].nested_at:
            if value is not None:
                lists[key] = [self._pack(key, step) for step in value]
        elif type(value) is list and value and value[0] is None:
            raise wrong_type(None, "a value")
        # A null or an empty list adds no key if other records have objects there.
        elif self._kinds.get(key, NO_KIND) != NO_KIND or key not in self._object_keys:
            items = value if value is None or type(value) is list else [value]
            context[key] = self._pack(key, items)

    def _pack(self, key: str, items: list[Any] | None) -> Packed:
        if key in self._float64 and items is not None:
            return pack_bytes([float64_bytes(items)])
        return pack_as(self._kinds.get(key, NO_KIND), items)

    def _map_objects(
        self,
        files: list[RecordFile],
        partitions: list[Partition],
        function: Callable[[dict[str, Any], str], _Result],
    ) -> Iterator[_Result]:
        """Call `function` with each object and its location, and add that location to errors."""
        fields = self._encoder.fields
        for file, partition in zip(files, partitions, strict=True):
            of_file = f" of {file.name}" if len(files) > 1 else ""
            added = {key: partition[key] for key in partition if fields is None or key in fields}
            refuse_wrapper = len(files) == 1 and fields is None
            for line, record in read_objects(file, refuse_wrapper=refuse_wrapper):
                try:
                    yield function(added | record if added else record, f"line {line}{of_file}")
                except EncodeError as error:
                    problem = f"{file.name}, line {line}: {error.args[0]}"
                    raise EncodeError(problem, key=error.key) from None


def _add_tagged(
    key: str, value: dict[str, Any], context: dict[str, Packed], lists: dict[str, list[Packed]]
) -> None:
    if STEPS not in value:
        context[key] = pack_tagged(value)
        return
    if type(value[STEPS]) is not list:
        raise EncodeError(f'"{STEPS}" takes a list, with one feature per step')
    lists[key] = [*map(pack_tagged, value[STEPS])]
    if CONTEXT in value:
        context[key] = pack_tagged(value[CONTEXT])
