"""Totals over many payloads: by key for Examples, and by field number for other messages."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfrecord_lite.features import specs
from tfrecord_lite.features.decoder import stored_tables
from tfrecord_lite.features.field_tree import Field, FieldParser
from tfrecord_lite.features.key_profile import KeyProfile
from tfrecord_lite.features.stored_columns import Column, FeatureKey
from tfrecord_lite.features.values import ABSENT, BYTES, FLOAT, INT, NO_KIND
from tfrecord_lite.framing.blocks import Payloads
from tfrecord_lite.tools.describe.bytes_contents import BytesSummary, PixelSearch
from tfrecord_lite.tools.describe.running_statistics import NumberStatistics, widen

MAX_KEYS = 10_000
MAX_FIELD_PATHS = 1000
# These keys have one value per object, so they are lists even if every image seen has one object.
_PER_OBJECT = ("image/object/", "image/detection/", "objects/")
# Other messages are parsed in Python, so their sample is smaller than that of Examples.
_SAMPLE_PAYLOADS = 50_000
_SAMPLE_FIELDS = 1_000_000
# How many values must fail to parse before a whole field is taken for binary.
_MIN_BINARY_VALUES = 8
_INTEGER_KINDS = ("varint", "fixed32", "fixed64")
_DTYPES = {"float": "float32", "double": "float64"} | dict.fromkeys(_INTEGER_KINDS, "int64")


class KeySummary:
    """The spec for one key, and a summary of its values in words.

    Attributes:
        steps: For a feature list, the range of the number of steps per record.
        lengths: The range of the number of values per feature.
    """

    def __init__(self, name: FeatureKey) -> None:
        self.profile = KeyProfile()
        self.steps: tuple[int, int] | None = None
        self.lengths: tuple[int, int] | None = None
        self._name = name
        self._numbers: dict[int, NumberStatistics] = defaultdict(NumberStatistics)
        self._bytes = BytesSummary("; if it is an array, Raw(dtype, shape) reads it")

    @property
    def numbers(self) -> NumberStatistics:
        """The statistics of its numbers, which are empty if the key holds two kinds."""
        kinds = self.profile.nonempty
        return self._numbers[min(kinds)] if kinds in ({INT}, {FLOAT}) else NumberStatistics()

    @property
    def not_finite(self) -> int:
        return self._numbers[FLOAT].not_finite

    def counts(self) -> list[tuple[Any, int]]:
        """Each distinct value and its count, the most common first. Empty if there are many."""
        if self.profile.nonempty == {BYTES}:
            return self._bytes.counts(self.profile.is_text)
        return self.numbers.values.most_common()

    def add(self, column: Column, search: PixelSearch) -> None:
        self.profile.add(column)
        self.lengths = widen(self.lengths, column.counts[column.kinds != ABSENT])
        if column.step_counts is not None:
            self.steps = widen(self.steps, column.step_counts[column.is_present])
        for kind in column.values.keys() - {BYTES}:
            self._numbers[kind].add(column.values[kind])
        if column.values.keys() == {BYTES}:
            values = column.values[BYTES].tolist()
            self._bytes.add(values)
            self._bytes.find_pixels(
                self._name.key, values, column.per_record(column.counts), search
            )

    def text(self) -> str:
        profile = self.profile
        if len(profile.nonempty) > 1:
            return "no spec reads two kinds: read this key without a schema"
        parts = []
        if BYTES in profile.nonempty:
            parts.append(self._bytes.summary(profile.is_text)[0])
        elif profile.nonempty:
            parts.append(self.numbers.text())
        if profile.features[NO_KIND] and profile.kinds:
            parts.append(f"{profile.features[NO_KIND]:,} without a kind")
        return "; ".join(parts)

    def spec(self, records: int) -> Any:
        """The narrowest spec that reads the key in all `records`, or None if it has two kinds."""
        profile = self.profile
        if len(profile.nonempty) > 1:
            return None
        kind = min(profile.nonempty or profile.kinds or {BYTES})
        element: Any = {INT: int, FLOAT: float}.get(kind) or self._bytes.summary(profile.is_text)[1]
        shortest, longest = self.lengths or (0, 0)
        if profile.records < records and not self._name.is_steps:
            shortest = 0
        is_variable = longest > 1 and shortest < longest
        spec: Any
        if is_variable or longest == 0 or self._name.key.startswith(_PER_OBJECT):
            spec = specs.VarLen(element)
        elif longest == 1:
            spec = element if shortest else element | None
        else:
            spec = specs.FixedLen(element, (longest,))
        return specs.Steps(spec) if self._name.is_steps else spec


class ExampleTotals:
    """What the keys of some Examples hold. `is_truncated` says that there are over `MAX_KEYS`."""

    def __init__(self) -> None:
        self.count = 0
        self.keys: dict[FeatureKey, KeySummary] = {}
        self.is_truncated = False

    @property
    def has_kinds(self) -> bool:
        return any(summary.profile.kinds for summary in self.keys.values())

    def add(self, payloads: Payloads) -> None:
        """After a `DecodeError`, `count` includes the payloads that were added."""
        for table in stored_tables(payloads):
            search, payloads = PixelSearch(table, payloads[: table.size]), payloads[table.size :]
            self.count += table.size
            for name, column in table.columns().items():
                if name not in self.keys:
                    if len(self.keys) == MAX_KEYS:
                        self.is_truncated = True
                        continue
                    self.keys[name] = KeySummary(name)
                self.keys[name].add(column, search)

    def schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = {}
        taken = {key for key, _ in self.keys}
        for (key, is_steps), summary in sorted(self.keys.items()):
            name, spec = key, summary.spec(self.count)
            if spec is None:
                continue
            if is_steps and FeatureKey(key, False) in self.keys:
                while name in taken or name in schema:
                    name += "_steps"
                spec = specs.Steps(spec.spec, key=key)
            schema[name] = spec
        return schema


class FieldSummary:
    """What the field at one path holds.

    Attributes:
        present: How many payloads have it.
        repeats: The range of how often it occurs in a message that has it.
        kinds: How many values there are of each `Field.kind`.
        limits: How many values were not parsed because of each limit.
        examples: The totals of its values that are Examples.
        is_binary: Whether so many values are binary that the others only happen to parse.
    """

    def __init__(self) -> None:
        self.present = 0
        self.repeats: tuple[int, int] | None = None
        self.kinds: Counter[str] = Counter()
        self.limits: Counter[str] = Counter()
        self.examples = ExampleTotals()
        self.is_binary = False
        self._numbers: defaultdict[str, NumberStatistics] = defaultdict(NumberStatistics)
        self._bytes = BytesSummary()
        self._waiting: defaultdict[str, list[Any]] = defaultdict(list)

    def add(self, fields: list[Field]) -> None:
        """Add the values that one message has. They are counted in full by `flush`."""
        low, high = self.repeats or (len(fields), len(fields))
        self.repeats = min(low, len(fields)), max(high, len(fields))
        for field in fields:
            self.kinds[field.kind] += 1
            if field.kind != "message":
                self._waiting[field.kind].append(field.value)
            if field.limit:
                self.limits[field.limit] += 1
        binary = self.kinds["bytes"] - self.limits.total()
        if binary >= max(_MIN_BINARY_VALUES, 2 * self.kinds["message"]):
            self.is_binary = True

    def kind_names(self) -> tuple[str, ...]:
        by_chance = ("text", "message") if self.is_binary else ()
        return tuple(kind for kind, _ in self.kinds.most_common() if kind not in by_chance)

    def flush(self) -> None:
        for kind, values in self._waiting.items():
            if kind in _DTYPES:
                self._numbers[kind].add(np.array(values, _DTYPES[kind]))
            elif kind == "Example":
                self.examples.add(Payloads.of(values))
            else:
                self._bytes.add(values)
        self._waiting.clear()

    def text(self) -> str:
        parts = {kind: numbers.text() for kind, numbers in self._numbers.items()}
        if self.kinds["text"] or self.kinds["bytes"]:
            parts["text or bytes"] = self._bytes.summary(is_text=not self.kinds["bytes"])[0]
        words = [f"{kind}: {text}" for kind, text in parts.items()]
        if len(parts) == 1:
            words = [*parts.values()]
        if len(self.kind_names()) > 1:
            words.insert(0, ", ".join(f"{n:,} {kind}" for kind, n in self.kinds.most_common()))
        elif self.is_binary and self.kinds["message"]:
            words.append(f"and {self.kinds['message']:,} that happen to parse as messages")
        words += [f"{n:,} not parsed: {limit}" for limit, n in self.limits.items()]
        if self.examples.is_truncated:
            words.append(f"only the first {MAX_KEYS:,} keys are shown")
        return "; ".join(words)


class FieldTotals:
    """What payloads that are not Examples hold. The path `()` stands for the payloads themselves.

    Attributes:
        is_truncated: Whether there are more than `MAX_FIELD_PATHS` paths.
        is_sampled: Whether payloads were left out because the sample was complete.
    """

    def __init__(self, *, sample: bool) -> None:
        self._fields: dict[tuple[int, ...], FieldSummary] = {}
        self.is_truncated = False
        self.is_sampled = False
        self._sample = sample
        self._payloads = 0
        self._parsed_fields = 0

    def add(self, payloads: Iterable[bytes]) -> None:
        for payload in payloads:
            is_full = self._payloads >= _SAMPLE_PAYLOADS or self._parsed_fields >= _SAMPLE_FIELDS
            if self._sample and is_full:
                self.is_sampled = True
                break
            parser = FieldParser()
            self._add((), [parser.parse(payload)], set())
            self._payloads += 1
            self._parsed_fields += parser.count
        for summary in self._fields.values():
            summary.flush()

    def summaries(self) -> dict[tuple[int, ...], FieldSummary]:
        """The summary for each path of field numbers, in order."""
        return {
            path: self._fields[path]
            for path in sorted(self._fields)
            if not any(self._fields[path[:end]].is_binary for end in range(len(path)))
        }

    def _add(self, path: tuple[int, ...], values: list[Field], seen: set[tuple[int, ...]]) -> None:
        """`seen` has the paths that were already found in this payload."""
        if path not in self._fields:
            if len(self._fields) > MAX_FIELD_PATHS:
                self.is_truncated = True
                return
            self._fields[path] = FieldSummary()
        summary = self._fields[path]
        summary.add(values)
        summary.present += path not in seen
        seen.add(path)
        if not path:
            summary.is_binary = False  # A file may well mix messages with other payloads.
        elif summary.is_binary:
            return
        for value in values:
            if value.kind == "message":
                by_number = defaultdict(list)
                for field in value.value:
                    by_number[field.name].append(field)
                for number, fields in by_number.items():
                    self._add((*path, number), fields, seen)
