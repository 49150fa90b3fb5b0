"""Inspecting an unknown dataset: what its keys or fields hold, and a schema for it."""

from __future__ import annotations

import base64
from dataclasses import asdict, dataclass, replace
from itertools import starmap
from typing import Any

from tfrecord_lite._reports import Table, as_html, first_rows
from tfrecord_lite._wording import counted
from tfrecord_lite.datasets.batching import located
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.views import ViewFiles, find_source
from tfrecord_lite.datasets.where.conditions import Where
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import specs
from tfrecord_lite.features.field_tree import is_false_example
from tfrecord_lite.features.reference_decoder import parse_example
from tfrecord_lite.features.values import KIND_NAMES
from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions
from tfrecord_lite.tools.describe.running_statistics import format_range, widen
from tfrecord_lite.tools.describe.totals import ExampleTotals, FieldSummary, FieldTotals

_SAMPLE_BYTES = 256 << 20
_SAMPLE_FILES = 64
_SAMPLE_RECORDS = 500_000
_HEADINGS = ("kind", "in records", "length", "values")


@dataclass(frozen=True)
class KeyDescription:
    """What one key holds. Each range is `(lowest, highest)`, or None if there is nothing to count.

    Attributes:
        key: The key as it is stored.
        feature_list: Whether it names a SequenceExample's feature list.
        kinds: Which of "bytes", "float" and "int64" occur.
        present: How many records have the key.
        steps: For a feature list, the range of the number of steps per record.
        lengths: The range of the number of values per record, or per step.
        range: The range of its finite numbers.
        mean: The mean of its finite numbers, or None if it has none.
        std: Their standard deviation, as `np.std` defines it, or None.
        not_finite: How many of its floats are NaN or infinite.
        counts: `(value, count)` for every distinct value, the most common first. Text is `str`, and
            NaN and infinity are left out. None if there are over 100 distinct values, if one is
            longer than 1,024 bytes, or if the key holds two kinds or no values.
        values: A summary of the values for people to read. Its wording may change.
    """

    key: str
    feature_list: bool
    kinds: tuple[str, ...]
    present: int
    steps: tuple[int, int] | None
    lengths: tuple[int, int] | None
    range: tuple[float, float] | None
    mean: float | None
    std: float | None
    not_finite: int
    counts: tuple[tuple[int | float | str | bytes, int], ...] | None
    values: str


@dataclass(frozen=True)
class FieldDescription:
    """What one field holds, in payloads that are not Examples.

    Attributes:
        path: The field's number, after those of the messages around it. The path `()` stands for
            the payloads themselves.
        kinds: Which of "varint", "float", "double", "fixed32", "fixed64", "text", "bytes", "empty",
            "message" and "Example" occur, the most common first. They are guessed from the bytes.
        present: How many payloads have the field.
        repeats: The least and the most values that it has in a message that has it.
        examples: How many of its values are Examples.
        keys: A `KeyDescription` for each key of those Examples.
        values: A summary of the values for people to read. Its wording may change.
    """

    path: tuple[int, ...]
    kinds: tuple[str, ...]
    present: int
    repeats: tuple[int, int]
    examples: int
    keys: tuple[KeyDescription, ...]
    values: str


@dataclass(frozen=True, repr=False)
class Description:
    """What `describe` found. The counts and ranges cover the records that were read.

    Attributes:
        files: How many files the source has.
        files_read: How many of them were read, in whole or in part.
        records: How many records were read. With `where`, only those that match are counted.
        examples: How many of those are Examples or SequenceExamples.
        sampled: Whether some records were not read.
        payload_sizes: The smallest and largest payload in bytes, or None without records.
        keys: A `KeyDescription` for each key, sorted by key.
        keys_truncated: Whether reading stopped because there are more than 10,000 keys.
        schema: A schema that reads all those Examples. It leaves out any key that holds values
            of two kinds, since no spec reads such a key.
        decode_error: The error for the first payload that is not an Example, or None.
        fields: A `FieldDescription` for each field of the payloads that are not Examples, sorted
            by path. The first is for the payloads themselves.
        fields_truncated: Whether fields are left out because there are more than 1,000.
    """

    files: int
    files_read: int
    records: int
    examples: int
    sampled: bool
    payload_sizes: tuple[int, int] | None
    keys: tuple[KeyDescription, ...]
    keys_truncated: bool
    schema: dict[str, Any]
    decode_error: DecodeError | None
    fields: tuple[FieldDescription, ...]
    fields_truncated: bool

    @property
    def schema_source(self) -> str:
        """Python code that defines `schema`, to paste into a program."""
        return specs.schema_source(self.schema)

    def to_dict(self) -> dict[str, Any]:
        """The data that `tfrecord-lite describe --json` prints.

        Returns:
            A dict for `json.dumps`. Its "schema" is `schema_source`, or None without keys.
        """
        data = asdict(replace(self, schema={}, decode_error=None))
        del data["schema"], data["decode_error"]
        return {**_as_json(data), "schema": self.schema_source if self.keys else None}

    def __repr__(self) -> str:
        names = ("files", "records", "examples", "sampled", "payload_sizes")
        totals = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        for name, items in (("keys", self.keys), ("fields", self.fields)):
            lines = "".join(f"\n    {item!r}," for item in items)
            totals += f", {name}=({lines}\n)" if items else f", {name}=()"
        return f"Description({totals})"

    def _repr_html_(self) -> str:
        caption = f"{counted(self.records, 'record')} in {counted(self.files_read, 'file')}."
        if self.sampled:
            caption = f"A sample of {caption} The rest may differ: sample=False reads everything."
        if self.decode_error:
            caption += f" Not Examples: {self.records - self.examples:,}."
        if self.keys_truncated or self.fields_truncated:
            caption += " There are too many keys or fields to describe them all."
        tables = [Table([], caption)]
        for rows in (field_rows(self), key_rows(self)):
            if len(rows) > 1:
                tables.append(Table(first_rows(rows), text_columns=len(_HEADINGS) + 1))
        return as_html(tables)


def key_rows(found: Description) -> list[tuple[str, ...]]:
    """The table of keys, with its header, for a terminal or a notebook."""
    return [("key", *_HEADINGS), *(_row(key, found.examples) for key in found.keys)]


def field_rows(found: Description) -> list[tuple[str, ...]]:
    """The same for the fields of payloads that are not Examples."""
    rows: list[tuple[str, ...]] = [("field", *_HEADINGS)]
    for field in found.fields:
        if field.path or field.kinds != ("message",):
            name, kinds = ".".join(map(str, field.path)) or "payload", " or ".join(field.kinds)
            present = _out_of(field.present, found.fields[0].present)
            rows.append((name, kinds, present, format_range(*field.repeats), field.values))
        for key in field.keys:
            name, *cells = _row(key, field.examples)
            rows.append((f"  {name}", *cells))
    return rows


def _out_of(count: int, total: int) -> str:
    return "all" if count == total else f"{count:,} of {total:,}"


def _row(key: KeyDescription, examples: int) -> tuple[str, ...]:
    length = format_range(*key.lengths) if key.lengths else ""
    if key.steps:
        steps = "1 step" if key.steps == (1, 1) else f"{format_range(*key.steps)} steps"
        length = f"{steps} of {length}" if length else steps
    present = _out_of(key.present, examples)
    return key.key, " and ".join(key.kinds) or "no kind", present, length, key.values


def describe(
    source: Source,
    *,
    where: Where = None,
    sample: bool = True,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> Description:
    """Find out which keys a dataset has, what they hold, and which schema reads them.

    Args:
        source: The files to read. See `read_records`.
        where: Describe only the records that match. See `read_records`.
        sample: Whether to limit the work to about 256 MiB or 500,000 records. These are taken
            from the start of up to 64 files, spread evenly over the source. With `where`, they are
            the first that match, however far the source must be read to find them. Of a
            `Dataset`, they are its first records.
        compression, on_corrupt, max_record_bytes, storage_options: See `read_records`.

    Returns:
        A `Description`. Payloads that are not Examples are described by field, and are no error.

    Raises:
        CorruptRecordError: A file is damaged, and `on_corrupt` is "raise".
        ValueError: A condition is not valid, or names a key that no record has.

    Example:
        found = tfr.describe("train.tfrecord")
        for key in found.keys:
            print(key.key, key.values)
        records = tfr.read("train.tfrecord", found.schema)
    """
    selection = Selection(where)
    options = ReadOptions(compression, on_corrupt, max_record_bytes, storage_options)
    files = find_source(source, storage_options, inspecting=True)
    reader = RecordReader(files, options, selection=selection)
    totals = _Totals(sample)
    has_whole_files = selection.is_everything and not isinstance(files, ViewFiles)
    files_read = (_read_files if has_whole_files else _read_selected)(reader, totals)
    return Description(
        files=len(reader.files),
        files_read=files_read,
        records=totals.records,
        examples=totals.examples.count,
        sampled=totals.is_sampled or totals.others.is_sampled,
        payload_sizes=totals.payload_sizes,
        keys=_described_keys(totals.examples),
        keys_truncated=totals.examples.is_truncated,
        schema=totals.examples.schema(),
        decode_error=totals.decode_error,
        fields=tuple(starmap(_described_field, totals.others.summaries().items())),
        fields_truncated=totals.others.is_truncated,
    )


def infer_schema(
    source: Source,
    *,
    sample: bool = True,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> dict[str, Any]:
    """The schema that `tfrecord-lite describe` prints.

    Args:
        source: The files to read. See `read_records`.
        sample: See `describe`. Records outside the sample may not match the schema.
        compression, on_corrupt, max_record_bytes, storage_options: See `read_records`.

    Returns:
        A dict from key to spec.

    Raises:
        DecodeError: A payload is not an Example, a key holds values of two kinds, or there are
            over 10,000 keys.
        CorruptRecordError: A file is damaged, and `on_corrupt` is "raise".

    Example:
        records = tfr.read("train.tfrecord", tfr.infer_schema("train.tfrecord"))
    """
    description = describe(
        source,
        sample=sample,
        compression=compression,
        on_corrupt=on_corrupt,
        max_record_bytes=max_record_bytes,
        storage_options=storage_options,
    )
    if description.decode_error:
        raise description.decode_error
    cure = "Read without a schema, or use describe(...).schema, which leaves"
    if description.keys_truncated:
        raise DecodeError(f"there are too many keys for a schema. {cure} the rest out.")
    schema = description.schema
    steps = {spec.key or name for name, spec in schema.items() if isinstance(spec, specs.Steps)}
    context = {name for name, spec in schema.items() if not isinstance(spec, specs.Steps)}
    for key in description.keys:
        if key.key not in (steps if key.feature_list else context):
            raise DecodeError(
                f"{key.key!r} holds values of two kinds ({' and '.join(key.kinds)}), which no spec "
                f"reads. {cure} it out."
            )
    return schema


class _Totals:
    """What the blocks that were read so far hold. `is_sampled` says that some were not read."""

    def __init__(self, sample: bool) -> None:
        self.sample = sample
        self.is_sampled = False
        self.records = 0
        self.payload_sizes: tuple[int, int] | None = None
        self.examples = ExampleTotals()
        self.others = FieldTotals(sample=sample)
        self.decode_error: DecodeError | None = None
        self._payload_bytes = 0

    def has_used(self, fraction: float) -> bool:
        """Whether this fraction of the sample has been read."""
        used = max(self._payload_bytes / _SAMPLE_BYTES, self.records / _SAMPLE_RECORDS)
        return self.sample and used >= fraction

    def add(self, block: Block) -> None:
        sizes = block.payloads.sizes
        self.records += len(block)
        self._payload_bytes += int(sizes.sum())
        self.payload_sizes = widen(self.payload_sizes, sizes)
        before = self.examples.count
        examples = block.payloads
        others: list[bytes] = []
        try:
            self.examples.add(examples)
        except DecodeError:
            examples, others = self._separate(block[self.examples.count - before :])
            self.examples.add(examples)
        if not self.examples.has_kinds:
            # The readers accept these as Examples, but their fields say more than their keys.
            suspects = {payload for payload in set(examples) if is_false_example(payload)}
            others += [payload for payload in examples if payload in suspects]
        self.others.add(others)

    def _separate(self, block: Block) -> tuple[Payloads, list[bytes]]:
        """The Examples, and the other payloads."""
        examples, others = [], []
        for row, payload in enumerate(block.payloads):
            try:
                parse_example(payload)
                examples.append(payload)
            except DecodeError as error:
                error.index = row
                self.decode_error = self.decode_error or located(error, block)
                others.append(payload)
        return Payloads.of(examples), others


def _read_files(reader: RecordReader, totals: _Totals) -> int:
    """Add all the records, or the start of evenly spaced files. Returns the number of files."""
    is_small = sum(file.size() or 0 for file in reader.files) <= _SAMPLE_BYTES
    chosen = reader.files
    if totals.sample and not is_small and len(chosen) > _SAMPLE_FILES:
        step = (len(chosen) - 1) / (_SAMPLE_FILES - 1)
        chosen = [chosen[round(number * step)] for number in range(_SAMPLE_FILES)]
    totals.is_sampled = len(chosen) < len(reader.files)
    for files_read, file in enumerate(chosen, 1):
        # Small data is read whole, unless it decompresses to more than the sample size.
        allowed = 1 if is_small else files_read / len(chosen)
        for number, block in enumerate(RecordReader([file], reader.options).blocks()):
            if totals.examples.is_truncated or (number and totals.has_used(allowed)):
                totals.is_sampled = True
                break
            totals.add(block)
    return len(chosen)


def _read_selected(reader: RecordReader, totals: _Totals) -> int:
    """Add the selected records, from the first on. Returns the number of files that were read."""
    names: set[str] = set()
    for block in filter(len, reader.blocks()):
        names.update(block.paths.tolist())
        if totals.examples.is_truncated or totals.has_used(1):
            totals.is_sampled = True
            if isinstance(reader.files, ViewFiles):
                return len(names)
            return [file.name for file in reader.files].index(block.paths[0]) + 1
        totals.add(block)
    return len(reader.files)


def _described_keys(examples: ExampleTotals) -> tuple[KeyDescription, ...]:
    return tuple(
        KeyDescription(
            key=name.key,
            feature_list=name.is_steps,
            kinds=tuple(KIND_NAMES[kind] for kind in sorted(summary.profile.kinds)),
            present=summary.profile.records,
            steps=summary.steps,
            lengths=summary.lengths,
            range=summary.numbers.range,
            mean=summary.numbers.mean,
            std=summary.numbers.std,
            not_finite=summary.not_finite,
            counts=tuple(summary.counts()) or None,
            values=summary.text(),
        )
        for name, summary in sorted(examples.keys.items())
    )


def _described_field(path: tuple[int, ...], summary: FieldSummary) -> FieldDescription:
    return FieldDescription(
        path=path,
        kinds=summary.kind_names(),
        present=summary.present,
        repeats=summary.repeats or (0, 0),
        examples=summary.examples.count,
        keys=_described_keys(summary.examples),
        values=summary.text(),
    )


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _as_json(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return [*map(_as_json, value)]
    return {"base64": base64.b64encode(value).decode()} if isinstance(value, bytes) else value
