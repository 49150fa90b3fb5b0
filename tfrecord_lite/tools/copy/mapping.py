"""`copy(map=)`: calling a function on each record, and storing the keys that it returns."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeAlias

from tfrecord_lite._arguments import check_int
from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.batching import located
from tfrecord_lite.datasets.missing_keys import KeySearch
from tfrecord_lite.errors import DecodeError, EncodeError
from tfrecord_lite.features.decoder import Schema, decoder_for
from tfrecord_lite.features.encoding.encoder import Encoder
from tfrecord_lite.features.encoding.merging import merged
from tfrecord_lite.features.reference_decoder import parse_example
from tfrecord_lite.features.schema import Element, Number, Text, compile_schema
from tfrecord_lite.features.values import FeatureList
from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.tools.copy.workers import Workers, pickled

MapFunction: TypeAlias = Callable[[Any], Mapping[str, Any] | None]

# Limits on a chunk: long enough to be worth sending to a worker, and short enough to share evenly.
_CHUNK_SECONDS = 0.05
_CHUNK_BYTES = 1 << 20
_CHUNK_RECORDS = 1024


class _Mapped(NamedTuple):
    """The result for one chunk."""

    block: Block
    records_read: int
    seconds: float
    keys_read: set[str]
    keys_returned: set[str]
    # For each key and kind in `block`, the first row that has them.
    kinds: dict[tuple[str, str], int]


class Mapper:
    """One pass of a function over some records. The arguments are checked here."""

    def __init__(
        self,
        function: MapFunction,
        schema: Schema,
        output_schema: Mapping[str, Any] | None,
        workers: int,
    ) -> None:
        if not callable(function):
            raise TypeError(f"map takes a function of one record, not {function!r:.80}")
        self._workers = check_int("workers", workers, minimum=0)
        self._decoder = decoder_for(schema)
        self._job = _Job(function, schema, output_schema)
        self._pickled_job = pickled(self._job) if self._workers else b""
        self._chunk_records = 1
        self._returned: set[str] = set()
        # For each key, the place of the first record with each kind.
        self._kinds: dict[str, dict[str, str]] = {}

    def apply(
        self, blocks: Iterable[Block], *, search: KeySearch | None, progress: bool
    ) -> Generator[Block, None, None]:
        """The new records, in order, each with its place in the source. Close it to end workers."""
        self._decoder.search = search
        chunks = self._chunks(blocks)
        with ExitStack() as stack:
            if self._workers:
                results = stack.enter_context(Workers(self._pickled_job, self._workers)).map(chunks)
            else:
                results = (self._job(chunk, lambda row: None) for chunk in chunks)
            bar = stack.enter_context(progress_bar(shown=progress, label="mapping"))
            for result in results:
                self._decoder.note_keys(result.keys_read)
                self._check_kinds(result)
                self._resize_chunks(result)
                bar.update(result.records_read)
                if result.block:
                    yield result.block
        self._decoder.refuse_misspelt_keys()

    def _chunks(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            while block:
                sizes = block[: self._chunk_records].payloads.sizes.cumsum()
                count = max(int(sizes.searchsorted(_CHUNK_BYTES)), 1)
                yield block[:count]
                block = block[count:]

    def _resize_chunks(self, result: _Mapped) -> None:
        """A function may be slow, or return much more than it is given."""
        fullness = max(result.seconds / _CHUNK_SECONDS, result.block.payloads.nbytes / _CHUNK_BYTES)
        records = int(result.records_read / max(fullness, 0.25))
        self._chunk_records = min(max(records, 1), _CHUNK_RECORDS)

    def _check_kinds(self, result: _Mapped) -> None:
        """A returned key must have one kind, even in the records for which it is not returned."""
        self._returned |= result.keys_returned
        for (key, kind), row in result.kinds.items():
            self._kinds.setdefault(key, {}).setdefault(kind, result.block.location(row))
        for key in sorted({key for key, _ in result.kinds} | result.keys_returned):
            if key in self._returned and len(self._kinds.get(key, ())) > 1:
                (first, first_place), (second, place), *_ = self._kinds[key].items()
                raise EncodeError(
                    f"after map=, it is {second} in {place}, but {first} in {first_place}, and no "
                    "schema could read both. Return it for every record, with its spec in "
                    "output_schema=.",
                    key=key,
                )


class _Job:
    """Maps one chunk. The result does not depend on earlier chunks, so any process can do it."""

    def __init__(
        self, function: MapFunction, schema: Schema, output_schema: Mapping[str, Any] | None
    ) -> None:
        Encoder(output_schema)  # Checks it before any record is read.
        self._function = function
        self._schema = schema
        self._output_schema = output_schema
        # The keys whose decoded values would be stored in another form without their spec.
        self._converted = {
            field.name: field.asked
            for field in (compile_schema(schema) if isinstance(schema, Mapping) else ())
            if field.has_steps or type(field.element) not in (Element, Number, Text)
        }

    def __call__(self, block: Block, at_row: Callable[[int], None]) -> _Mapped:
        started = time.perf_counter()
        records = decoder_for(self._schema).rows(block.payloads)
        encoders: dict[frozenset[str], Encoder] = {}
        payloads: list[bytes] = []
        rows: list[int] = []
        keys_read: set[str] = set()
        keys_returned: set[str] = set()
        kinds: dict[tuple[str, str], int] = {}
        for row, payload in enumerate(block.payloads):
            at_row(row)
            try:
                record, example = next(records), parse_example(payload)
            except DecodeError as error:
                error.index = row
                raise located(error, block) from None
            keys_read.update(example.context.feature, example.feature_lists.feature_list)
            values = self._call(record, block, row)
            if values is None:
                continue
            if values:
                try:
                    new = self._encode(values, encoders)
                    payload = merged(payload, new, values)
                except EncodeError as error:
                    problem = f"in the result of map= for {block.location(row)}: {error.args[0]}"
                    raise EncodeError(problem, key=error.key) from None
                keys_returned.update(values)
                example = parse_example(payload)
            for key_and_kind in _kinds_in(example):
                kinds.setdefault(key_and_kind, len(rows))
            payloads.append(payload)
            rows.append(row)
        mapped = Block(Payloads.of(payloads), block.paths[rows], block.indexes[rows])
        seconds = time.perf_counter() - started
        return _Mapped(mapped, len(block), seconds, keys_read, keys_returned, kinds)

    def _call(self, record: Any, block: Block, row: int) -> Mapping[str, Any] | None:
        try:
            values = self._function(record)
        except (Exception, SystemExit) as error:
            raise RuntimeError(
                f"{block.location(row)}: the function of map= raised "
                f"{type(error).__name__}: {error}"
            ) from error
        if values is not None and not isinstance(values, Mapping):
            raise TypeError(
                f"{block.location(row)}: the function of map= returned {type(values).__name__}. "
                "Return a dict of the keys to add or replace, {} to keep the record as it is, or "
                "None to drop it."
            )
        return values

    def _encode(self, values: Mapping[str, Any], encoders: dict[frozenset[str], Encoder]) -> bytes:
        specs = self._output_schema
        if specs is None:
            for key, spec in self._converted.items():
                if not isinstance(values.get(key), bytes | str | FeatureList | None):
                    raise EncodeError(
                        f"it was read as {spec}, and would be stored in another form. Give its "
                        "spec in output_schema=, or do not return it.",
                        key=key,
                    )
            return Encoder(None).payload(values)
        # A key that is not returned stays as it is, even if its spec requires a value.
        keys = frozenset(values)
        if keys not in encoders:
            Encoder(specs).check_names(keys)
            encoders[keys] = Encoder({key: specs[key] for key in specs if key in keys})
        return encoders[keys].payload(values)


def _kinds_in(example: Any) -> Iterator[tuple[str, str]]:
    for key, feature in example.context.feature.items():
        if kind := feature.WhichOneof("kind"):
            yield key, kind.removesuffix("_list")
    for key, steps in example.feature_lists.feature_list.items():
        for kind in dict.fromkeys(step.WhichOneof("kind") for step in steps.feature):
            if kind:
                yield key, f"a feature list of {kind.removesuffix('_list')}"
