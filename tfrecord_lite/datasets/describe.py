"""Inspecting an unknown dataset: its first records, what its keys hold, and a schema for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from tfrecord_lite.datasets.batching import located
from tfrecord_lite.datasets.inference import KeySummary, Records
from tfrecord_lite.datasets.scan import OnCorrupt, ScanOptions
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import specs
from tfrecord_lite.features.decoder import stored_tables
from tfrecord_lite.features.messages import parse_example, stored_features
from tfrecord_lite.features.profile import widen
from tfrecord_lite.features.table import FeatureKey
from tfrecord_lite.features.values import KIND_NAMES, FeatureList, Stored
from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import Source, find_files
from tfrecord_lite.storage.urls import StorageOptions

MAX_KEYS = 10_000
_SAMPLE_BYTES = 256 << 20
_SAMPLE_FILES = 64
_SAMPLE_RECORDS = 500_000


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
        values: A summary of the values for people to read. Its wording may change.
    """

    key: str
    feature_list: bool
    kinds: tuple[str, ...]
    present: int
    steps: tuple[int, int] | None
    lengths: tuple[int, int] | None
    range: tuple[float, float] | None
    values: str


@dataclass(frozen=True, repr=False)
class Description:
    """What `describe` found. The counts and ranges cover the records that were read.

    Attributes:
        files: How many files the source has.
        files_read: How many of them were read, in whole or in part.
        records: How many records were read.
        examples: How many of those are Examples or SequenceExamples.
        sampled: Whether some records were not read.
        payload_sizes: The smallest and largest payload in bytes, or None without records.
        keys: A `KeyDescription` for each key, sorted by key.
        keys_truncated: Whether reading stopped because there are more than 10,000 keys.
        schema: A schema that reads all those Examples. It leaves out any key that holds values
            of two kinds, since no spec reads such a key.
        decode_error: The error for the first payload that is not an Example, or None.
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

    @property
    def schema_source(self) -> str:
        """Python code that defines `schema`, to paste into a program."""
        return specs.schema_source(self.schema)

    def to_dict(self) -> dict[str, Any]:
        """The data that `tfrecord-lite describe --json` prints.

        Returns:
            A dict for `json.dumps`. Its "schema" is `schema_source`, or None without keys.
        """
        return {
            "files": self.files,
            "records": self.records,
            "examples": self.examples,
            "sampled": self.sampled,
            "payload_sizes": _as_json(self.payload_sizes),
            "keys": [
                {name: _as_json(value) for name, value in asdict(key).items()} for key in self.keys
            ],
            "schema": self.schema_source if self.keys else None,
        }

    def __repr__(self) -> str:
        names = ("files", "records", "examples", "sampled", "payload_sizes")
        totals = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        keys = "".join(f"\n    {key!r}," for key in self.keys)
        end = "\n" if self.keys else ""
        return f"Description({totals}, keys=({keys}{end}))"


def describe(
    source: Source,
    *,
    sample: bool = True,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
) -> Description:
    """Find out which keys a dataset has, what they hold, and which schema reads them.

    Args:
        source: The files to read. See `read_records`.
        sample: Whether to limit the work to about 256 MiB or 500,000 records. These are taken
            from the start of up to 64 files, spread evenly over the source.
        compression, on_corrupt, max_record_bytes, storage_options: See `read_records`.

    Returns:
        A `Description`. Payloads that are not Examples are counted in it, and are not an error.

    Raises:
        CorruptRecordError: A file is damaged, and `on_corrupt` is "raise".

    Example:
        found = tfr.describe("train.tfrecord")
        for key in found.keys:
            print(key.key, key.values)
        records = tfr.read("train.tfrecord", found.schema)
    """
    options = ScanOptions(compression, on_corrupt, max_record_bytes)
    files = find_files(source, storage_options)
    is_small = sum(file.size() or 0 for file in files) <= _SAMPLE_BYTES
    chosen = _spread(files, _SAMPLE_FILES) if sample and not is_small else files
    sampled = len(chosen) < len(files)
    totals = _Totals()
    for files_read, file in enumerate(chosen, 1):
        # Small data is read whole, unless it decompresses to more than the sample size.
        allowed = 1 if is_small else files_read / len(chosen)
        for number, block in enumerate(_blocks(file, options)):
            used = max(totals.payload_bytes / _SAMPLE_BYTES, totals.records / _SAMPLE_RECORDS)
            if totals.keys_truncated or (sample and number and used >= allowed):
                sampled = True
                break
            totals.add(block)
    return Description(
        files=len(files),
        files_read=len(chosen),
        records=totals.records,
        examples=totals.examples,
        sampled=sampled,
        payload_sizes=totals.payload_sizes,
        keys=tuple(_described(name, totals.keys[name]) for name in sorted(totals.keys)),
        keys_truncated=totals.keys_truncated,
        schema=totals.schema(),
        decode_error=totals.decode_error,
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
        A dict from key to spec. A key that holds values of two kinds is left out.

    Raises:
        DecodeError: A payload is not an Example.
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
    return description.schema


class StoredRecord(NamedTuple):
    """One record as `head` shows it. `features` is None if the payload is not an Example."""

    path: str
    number: int
    payload: bytes
    features: dict[str, Stored] | None
    feature_lists: dict[str, FeatureList]

    @classmethod
    def parse(cls, payload: bytes, path: str, number: int) -> StoredRecord:
        try:
            return cls(path, number, payload, *stored_features(payload))
        except DecodeError:
            return cls(path, number, payload, None, {})


class _Totals:
    """What the blocks that were read so far hold."""

    def __init__(self) -> None:
        self.records = 0
        self.examples = 0
        self.payload_bytes = 0
        self.payload_sizes: tuple[int, int] | None = None
        self.keys: dict[FeatureKey, KeySummary] = {}
        self.keys_truncated = False
        self.decode_error: DecodeError | None = None

    def add(self, block: Block) -> None:
        sizes = block.payloads.ends - block.payloads.starts
        self.records += len(block)
        self.payload_bytes += int(sizes.sum())
        self.payload_sizes = widen(self.payload_sizes, sizes)
        before = self.examples
        try:
            self._add_examples(block.payloads)
        except DecodeError:
            self._add_examples(self._only_examples(block[self.examples - before :]))

    def schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = {}
        taken = {key for key, _ in self.keys}
        for (key, is_steps), summary in sorted(self.keys.items()):
            name, spec = key, summary.spec(self.examples)
            if spec is None:
                continue
            if is_steps and FeatureKey(key, False) in self.keys:
                while name in taken or name in schema:
                    name += "_steps"
                spec = specs.Steps(spec.spec, key=key)
            schema[name] = spec
        return schema

    def _add_examples(self, payloads: Payloads) -> None:
        for table in stored_tables(payloads):
            records, payloads = Records(table, payloads[: table.size]), payloads[table.size :]
            self.examples += table.size
            for name, column in table.columns().items():
                if name not in self.keys:
                    if len(self.keys) == MAX_KEYS:
                        self.keys_truncated = True
                        continue
                    self.keys[name] = KeySummary(name)
                self.keys[name].add(column, records)

    def _only_examples(self, block: Block) -> Payloads:
        examples = []
        for row, payload in enumerate(block.payloads):
            try:
                parse_example(payload)
                examples.append(payload)
            except DecodeError as error:
                error.index = row
                self.decode_error = self.decode_error or located(error, block)
        return Payloads.of(examples)


def _described(name: FeatureKey, summary: KeySummary) -> KeyDescription:
    profile = summary.profile
    return KeyDescription(
        key=name.key,
        feature_list=name.is_steps,
        kinds=tuple(KIND_NAMES[kind] for kind in sorted(profile.kinds)),
        present=profile.records,
        steps=profile.steps,
        lengths=profile.lengths,
        range=profile.range if len(profile.nonempty) == 1 else None,
        values=summary.text(),
    )


def _spread(files: list[RecordFile], count: int) -> list[RecordFile]:
    """At most `count` files, evenly spaced from the first to the last."""
    if len(files) <= count:
        return files
    step = (len(files) - 1) / (count - 1)
    return [files[round(number * step)] for number in range(count)]


def _blocks(file: RecordFile, options: ScanOptions) -> Iterator[Block]:
    for event in options.scan(file):
        if isinstance(event, Block):
            yield event
        else:
            options.handle(event)


def _as_json(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value
