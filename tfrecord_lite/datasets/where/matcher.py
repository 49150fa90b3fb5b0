"""Testing records against conditions, on the stored columns of only the keys that they name."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array, offsets_of
from tfrecord_lite._threads import prefetch_map
from tfrecord_lite._wording import shortened
from tfrecord_lite.datasets.batching import decoding_chunks, located, thread_count
from tfrecord_lite.datasets.missing_keys import KeySearch, LikelyTypo, SeenKeys, report
from tfrecord_lite.datasets.read_options import Event, ReadOptions
from tfrecord_lite.datasets.where.conditions import Condition, is_number
from tfrecord_lite.errors import CorruptRecordError, DecodeError
from tfrecord_lite.features.decoder import stored_table
from tfrecord_lite.features.stored_columns import Column, Table
from tfrecord_lite.features.values import BYTES, FLOAT, INT, object_array
from tfrecord_lite.framing.blocks import Block

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MIN_INT, _MAX_INT = -(2**63), 2**63 - 1
_KIND_NAMES = {BYTES: "text", FLOAT: "floats", INT: "integers"}
# How many values of each chunk are examined to see whether a text key holds numbers.
_EXAMINED_TEXTS = 64
_EXAMINED_BYTES = 40


class _Tested(NamedTuple):
    """The records of a chunk up to its first bad one, their results, and that record's error."""

    block: Block
    table: Table
    matches: Array
    error: ValueError | None = None


class Matcher:
    """Tests the records of one pass. Call `finish` at its end, to report likely typos.

    If the pass covers only part of the source, `search` looks for a key that the part lacks.
    """

    def __init__(self, conditions: Sequence[Condition], search: KeySearch | None = None) -> None:
        self._search = search
        self._tests = [_Test(condition) for condition in conditions]
        self._wanted = frozenset(condition.key for condition in conditions)
        self._seen = SeenKeys(self._wanted)

    def matches(
        self,
        make_events: Callable[[], Iterator[Event]],
        options: ReadOptions,
        *,
        is_repeatable: bool,
    ) -> Iterator[tuple[Block, Array]]:
        """Each chunk of records, and which of them match. The arguments are `decode_batches`'s."""

        def test(item: list[Block] | CorruptRecordError) -> _Tested | CorruptRecordError:
            return self._test(Block.join(item)) if isinstance(item, list) else item

        # Only the main thread sees Ctrl-C during a search, which holds the GIL in any case.
        has_pattern = any(each.condition.operator == "~" for each in self._tests)
        for item in prefetch_map(
            lambda: decoding_chunks(make_events(), is_repeatable=is_repeatable),
            test,
            threads=thread_count(options.threads) if is_repeatable and not has_pattern else 0,
        ):
            if isinstance(item, CorruptRecordError):
                options.handle(item)
                continue
            self._note_keys(item.table)
            yield item.block, item.matches
            if item.error:
                raise item.error

    def mask(self, block: Block) -> Array:
        """Which records of one block match."""
        tested = self._test(block)
        self._note_keys(tested.table)
        if tested.error:
            raise tested.error
        return tested.matches

    def finish(self, *, is_whole_source: bool) -> None:
        report(self.likely_typos(is_whole_source=is_whole_source))

    def likely_typos(self, *, is_whole_source: bool) -> list[LikelyTypo]:
        typos = []
        for test in self._tests:
            condition = test.condition
            if condition.key in self._seen.unseen:
                typos += self._seen.missing(
                    condition.key,
                    f"the condition {condition.text!r:.200}",
                    is_whole_source=is_whole_source,
                    search=self._search,
                    is_required=not (condition.is_length and test.holds_without_key()),
                )
            elif problem := test.number_against_text():
                typos.append(LikelyTypo(problem, is_error=is_whole_source))
        return typos

    def _note_keys(self, table: Table) -> None:
        if self._seen.unseen:
            self._seen.add(table.size, table.context_keys, table.list_keys)

    def _test(self, block: Block) -> _Tested:
        try:
            table = stored_table(block.payloads, self._wanted)
        except DecodeError as error:
            return self._test_until(block, error.index or 0, located(error, block))
        for test in self._tests:
            if wrong := test.first_wrong_kind(table):
                row, problem = wrong
                place = block.location(row)
                return self._test_until(block, row, ValueError(f"{place}: {problem}"))
        matches = np.ones(len(block), bool)
        for test in self._tests:
            matches &= test.matches(table)
        return _Tested(block, table, matches)

    def _test_until(self, block: Block, row: int, error: ValueError) -> _Tested:
        before = self._test(block[:row])
        return before._replace(error=before.error or error)


class _Test:
    """One condition, with its values converted for each kind that its key may hold."""

    def __init__(self, condition: Condition) -> None:
        self.condition = condition
        self._operator = condition.operator
        self._numbers = [value.number for value in condition.values if value.number is not None]
        self._problems = {kind: self._why_not(kind) for kind in (BYTES, FLOAT, INT)}
        # For a number that is compared with text: one such text, and whether any is a number.
        self._example_text: bytes | None = None
        self._may_match_text = len(self._numbers) < len(condition.values)

    def matches(self, table: Table) -> Array:
        columns = self._columns(table)
        if self.condition.is_length:
            lengths = np.zeros(table.size, np.int64)
            for column in columns:
                lengths += column.per_record(column.counts)
            found = self._test_integers(lengths)
        else:
            found = np.zeros(table.size, bool)
            for column in columns:
                for kind, values in column.values.items():
                    found |= _any_per_record(column, kind, self._test_values(kind, values))
        return ~found if self.condition.is_negated else found

    def holds_without_key(self) -> bool:
        return bool(self.matches(Table(1, {}, {}, (), ()))[0])

    def first_wrong_kind(self, table: Table) -> tuple[int, str] | None:
        """The first row with values that the condition cannot be compared with, and why."""
        if self.condition.is_length:
            return None
        wrong = []
        for column in self._columns(table):
            for kind, values in column.values.items():
                if problem := self._problems[kind]:
                    rows = _any_per_record(column, kind, np.ones(len(values), bool))
                    wrong.append((int(rows.argmax()), self._explain(kind, values[0], problem)))
        return min(wrong, default=None)

    def number_against_text(self) -> str | None:
        """`id = 7` may mean the text "7", but `name = 7` is a mistake if no name is a number."""
        if self._example_text is None or self._may_match_text:
            return None
        return self._explain(BYTES, self._example_text, "To compare a number as text, quote it.")

    def _columns(self, table: Table) -> list[Column]:
        key = self.condition.key
        return [section[key] for section in (table.context, table.lists) if key in section]

    def _why_not(self, kind: int) -> str | None:
        """Why values of this kind cannot be tested, or None if they can."""
        is_ordering = self._operator not in ("=", "~")
        if kind == BYTES:
            if is_ordering and self._numbers:
                return "As text, 10 is less than 9. To compare as text, quote the value."
            return None
        if self._operator == "~":
            return "~ searches only text."
        for text, number in self.condition.values:
            if number is None and is_number(text):
                return "Write the number without quotes."
            if number is None:
                return f"{text!r:.80} is not a number."
            if number.is_nan() and is_ordering:
                return "Nothing is less or greater than NaN."
            if kind == INT and not is_ordering and not _is_int64(number):
                return f"No int64 equals {text:.80}."
        return None

    def _explain(self, kind: int, example: Any, problem: str) -> str:
        shown = shortened(example).removeprefix("b") if kind == BYTES else str(example)
        return (
            f"cannot test {self.condition.text!r:.200}, because the key holds "
            f"{_KIND_NAMES[kind]}, such as {shown}. {problem}"
        )

    def _test_values(self, kind: int, values: Array) -> Array:
        if kind == BYTES:
            return self._test_texts(values)
        return self._test_integers(values) if kind == INT else self._test_floats(values)

    def _test_integers(self, values: Array) -> Array:
        if self._operator == "=":
            return _is_in(values, self._integers)
        # The bound becomes an int64, as NumPy would compare with any other number as floats.
        number = min(max(self._numbers[0], Decimal(_MIN_INT - 1)), Decimal(_MAX_INT + 1))
        bound = math.ceil(number) if self._operator in ("<", ">=") else math.floor(number)
        compare = _COMPARISONS[self._operator]
        if not _MIN_INT <= bound <= _MAX_INT:
            return np.full(len(values), compare(0, bound))
        return np.asarray(compare(values, np.int64(bound)))

    def _test_floats(self, values: Array) -> Array:
        if self._operator != "=":
            return np.asarray(_COMPARISONS[self._operator](values, self._floats[0]))
        found = _is_in(values, self._floats)
        return found | np.isnan(values) if np.isnan(self._floats).any() else found

    def _test_texts(self, values: Array) -> Array:
        if self._operator == "~":
            search = re.compile(self.condition.values[0].text).search
            texts = [value.decode("utf-8", "surrogateescape") for value in values.tolist()]
            return np.fromiter(map(bool, map(search, texts)), bool, len(values))
        if len(self._texts) > 1:
            found = np.fromiter(map(self._texts.__contains__, values.tolist()), bool, len(values))
        else:
            # As a NumPy string, the text would lose the NULs at its end.
            found = _COMPARISONS[self._operator](values, object_array(self._texts))
        if not self._may_match_text:
            self._example_text = self._example_text or values[0]
            starts = (
                value[:_EXAMINED_BYTES].decode("latin-1") for value in values[:_EXAMINED_TEXTS]
            )
            if found.any() or any(map(is_number, starts)):
                self._may_match_text = True
        return found

    @cached_property
    def _integers(self) -> Array:
        return np.array([int(number) for number in self._numbers if _is_int64(number)], np.int64)

    @cached_property
    def _floats(self) -> Array:
        with np.errstate(over="ignore"):
            return np.array([*map(float, self._numbers)]).astype(np.float32)

    @cached_property
    def _texts(self) -> frozenset[bytes]:
        # A shell's argument that is not UTF-8 arrives with surrogates.
        values = self.condition.values
        return frozenset(value.text.encode("utf-8", "surrogateescape") for value in values)


def _is_int64(number: Decimal) -> bool:
    return number.is_finite() and _MIN_INT <= number <= _MAX_INT and number == int(number)


def _is_in(values: Array, wanted: Array) -> Array:
    return np.asarray(values == wanted[0]) if len(wanted) == 1 else np.isin(values, wanted)


def _any_per_record(column: Column, kind: int, found: Array) -> Array:
    """Whether each record has a value for which `found`, one per value of that kind, is true."""
    counts = column.counts if len(column.values) == 1 else column.counts * (column.kinds == kind)
    counts = column.per_record(counts)
    filled = np.flatnonzero(counts)
    result = np.zeros(len(counts), bool)
    if len(filled) == len(found):
        result[filled] = found
    else:
        result[filled] = np.logical_or.reduceat(found, offsets_of(counts)[filled])
    return result
