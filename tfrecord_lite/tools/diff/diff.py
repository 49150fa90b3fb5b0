"""`diff`: comparing two sources by position, by a key, or in any order.

By position, both are read side by side. Otherwise:

1. Each record is reduced to a 64-bit digest of its values. The digests of each source are sorted,
   in temporary files if necessary, and equal ones cancel.
2. If records are left, a second pass fetches them.
3. With `by`, those are sorted by a digest of that key's value, and paired.
"""

from __future__ import annotations

import hashlib
import math
import os
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from itertools import islice, zip_longest
from numbers import Real
from typing import Any, Literal, NamedTuple

from tfrecord_lite._arguments import check_int
from tfrecord_lite._reports import Table, as_html, first_rows
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite._wording import listed, location
from tfrecord_lite.datasets.key_edits import KeyEdits, KeyPatterns
from tfrecord_lite.datasets.missing_keys import SeenKeys, report
from tfrecord_lite.datasets.read_options import OnCorrupt, ReadOptions
from tfrecord_lite.datasets.reader import RecordReader, each_record, with_progress
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.features.decoder import stored_tables
from tfrecord_lite.features.stored_columns import FeatureKey
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.spool import BlockSpool, check_temp_dir
from tfrecord_lite.storage.urls import StorageOptions
from tfrecord_lite.tools.diff import equality
from tfrecord_lite.tools.sorting import MEMORY_BYTES, Sorter, check_memory

_MAX_KEYS = 100_000
# The most sorters that hold records at one time. They share the memory, and the open files.
_SORTERS = 4
_BITS_PER_LEVEL = 4


@dataclass(frozen=True)
class Difference:
    """A record that only one source has, or a pair of records that differ.

    Attributes:
        kind: `"changed"`, `"only_in_a"` or `"only_in_b"`.
        a: The record's file and its index in that file, or None if it is only in `b`.
        b: The same for `b`.
        id: With `by`, that key's value as short text. Otherwise, or without the key, None.
        keys: For a changed pair, each key that differs, and how. The wording may change.
        note: For a changed pair without such keys, how the payloads differ. Otherwise None.
    """

    kind: Literal["changed", "only_in_a", "only_in_b"]
    a: tuple[str, int] | None
    b: tuple[str, int] | None
    id: str | None
    keys: dict[str, str]
    note: str | None


@dataclass(frozen=True)
class Diff:
    """What `diff` found. Test `equal`: the object itself has no truth value.

    Attributes:
        same: How many records both sources have.
        changed: How many pairs differ. It is 0 with `unordered`, which pairs only equal records.
        only_in_a: How many records of `a` have no partner.
        only_in_b: How many records of `b` have no partner.
        keys: The keys that differ in any changed pair, sorted. With `unordered`, those whose values
            differ between the two sources' unpaired records, if both have some.
        differences: The first `max_listed` differences, by position in `a`, and then in `b`.
        float_differences: For each key whose floats differ in any pair, the largest absolute
            difference, even if it is within `atol`. It is infinite between NaN and a number.
    """

    same: int
    changed: int
    only_in_a: int
    only_in_b: int
    keys: tuple[str, ...]
    differences: tuple[Difference, ...]
    float_differences: dict[str, float] = field(default_factory=dict, hash=False)

    @property
    def equal(self) -> bool:
        """Whether both sources hold the same records."""
        return not (self.changed or self.only_in_a or self.only_in_b)

    def _repr_html_(self) -> str:
        counts = (self.same, self.changed, self.only_in_a, self.only_in_b)
        totals = [["same", "changed", "only in a", "only in b"], [f"{n:,}" for n in counts]]
        verdict = "Both hold the same records." if self.equal else "The records differ."
        keys = f" Keys that differ: {listed(self.keys, 20)}" if self.keys else ""
        if self.float_differences:
            verdict += f" Floats differ by up to {max(self.float_differences.values()):.3g}."
        rows = [["difference", "a", "b", "id", "how"]]
        for each in self.differences:
            a, b = (location(*record) if record else "" for record in (each.a, each.b))
            how = each.note or listed((f"{key}: {how}" for key, how in each.keys.items()), 5)
            rows.append([each.kind.replace("_", " "), a, b, each.id or "", how])
        tables = [Table(totals, verdict + keys, text_columns=0)]
        if self.differences:
            caption = f"{len(self.differences):,} of {sum(counts[1:]):,} are listed."
            tables.append(Table(first_rows(rows), caption, text_columns=5))
        return as_html(tables)

    def __bool__(self) -> bool:
        raise TypeError("a Diff is neither true nor false: test its attribute `equal`")

    def to_dict(self) -> dict[str, Any]:
        """The data that `tfrecord-lite diff --json` prints.

        Returns:
            A dict for `json.dumps`, with `equal` and the attributes. Infinity becomes None.
        """
        gaps = {key: gap if gap < math.inf else None for key, gap in self.float_differences.items()}
        return {"equal": self.equal} | asdict(self) | {"float_differences": gaps}


def diff(
    a: Source,
    b: Source,
    *,
    by: str | None = None,
    unordered: bool = False,
    atol: float = 0.0,
    keep: KeyPatterns = None,
    drop: KeyPatterns = None,
    max_listed: int = 20,
    memory_bytes: int = MEMORY_BYTES,
    temp_dir: str | os.PathLike[str] | None = None,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> Diff:
    """Compare the records of two sources, by their values and not by their bytes.

    Records are paired by position, unless `by` or `unordered` is given. The order of keys does not
    count, and NaN equals NaN. Payloads that are not Examples are compared as bytes.

    Args:
        a, b: The two sources. See `read_records`. They may be larger than memory.
        by: Pair the records that have the same value for this key, in any order.
        unordered: Pair the records that are equal, in any order. Duplicates are counted.
        atol: Floats that differ by at most this much are equal. It does not work with `unordered`.
        keep: Compare only these keys: a list, or text with commas. `*` stands for any text.
        drop: Do not compare these keys, given in the same way.
        max_listed: How many differences to describe. All of them are counted.
        memory_bytes: How much to sort in memory before using temporary files.
        temp_dir: The folder for those files. The default is the system's temporary folder.
        compression, on_corrupt, max_record_bytes, storage_options: See `read_records`.
        progress: Show a progress bar, if standard error is a terminal.

    Returns:
        A `Diff`.

    Raises:
        ValueError: `unordered` is given with `by` or `atol`, or a key is in neither source.
        CorruptRecordError: A file is damaged, and `on_corrupt` is `"raise"`.

    Example:
        result = tfr.diff("before.tfrecord", "after@8", by="id")
        assert result.equal, result.differences
    """
    if by is not None and not isinstance(by, str):
        raise TypeError(f"by takes one key, not {by!r:.80}")
    if by is not None and unordered:
        raise ValueError(f"give either {argument('by')} or {argument('unordered', True)}")
    if isinstance(atol, bool) or not isinstance(atol, Real):
        raise TypeError(f"atol must be a number, not {atol!r:.80}")
    if not 0 <= atol < math.inf:
        raise ValueError(f"{argument('atol')} must be a finite number of 0 or more, not {atol}")
    if atol and unordered:
        raise ValueError(
            f"{argument('unordered', True)} pairs only records that are exactly equal, so it "
            f"cannot apply {argument('atol')}. Pair them by an id with {argument('by')}, or leave "
            f"out the keys that hold floats with {argument('drop')}."
        )
    # One for both sources, since a key may be in only one of them.
    edits = KeyEdits(keep=keep, drop=drop, always_kept=by)
    tally = _Tally(by, float(atol), check_int("max_listed", max_listed, minimum=0))
    check_memory(memory_bytes)
    scratch = check_temp_dir(temp_dir)
    options = ReadOptions(compression, on_corrupt, max_record_bytes, storage_options)
    first, second = RecordReader(a, options), RecordReader(b, options)
    if not first.is_repeatable and a == b:
        raise ValueError("a stream can be read only once, so it cannot be compared with itself")
    if by is None and not unordered:
        blocks = with_progress(map(edits.edit, first.blocks()), shown=progress, label="comparing")
        for pair in zip_longest(_numbered(blocks), _numbered(map(edits.edit, second.blocks()))):
            tally.add(*pair)
    else:
        with _AnyOrder(tally, edits, memory_bytes // _SORTERS, scratch, progress) as comparison:
            comparison.run(first, second)
    edits.refuse_unused_names(is_whole_source=True)
    return tally.result()


class _Sorted(NamedTuple):
    key: int
    number: int
    payload: bytes


class _NumberedRecord(NamedTuple):
    # Its position in the whole source.
    number: int
    payload: bytes
    path: str
    index_in_file: int


class _Tally:
    """Counts the pairs, which may come in any order, and keeps the first differences."""

    def __init__(self, by: str | None, atol: float, max_listed: int) -> None:
        self.by, self._atol = by, atol
        self._float_differences: dict[str, float] = {}
        self.same = 0
        self.keys: set[str] = set()
        self._max_listed = max_listed
        self._counts: Counter[str] = Counter()
        self._listed: list[tuple[tuple[int, int], Difference]] = []
        # Once the list is full, the position of its last entry.
        self._last_position = (2, 0) if max_listed else (0, 0)

    def add(self, a: _NumberedRecord | None, b: _NumberedRecord | None) -> None:
        kind: Literal["changed", "only_in_a", "only_in_b"] = "only_in_a" if a else "only_in_b"
        if a and b:
            keys = equality.differing_keys(a.payload, b.payload)
            if keys:
                b = b._replace(payload=self._measure_floats(a.payload, b.payload))
                keys = equality.differing_keys(a.payload, b.payload) if self._atol else keys
            if keys is None:
                self.same += 1
                return
            kind = "changed"
            if len(self.keys) < _MAX_KEYS:
                self.keys |= keys
        self._counts[kind] += 1
        record = a or b
        if record and (position := (0 if a else 1, record.number)) < self._last_position:
            by, payload = self.by, record.payload
            how, note = equality.explain(a.payload, b.payload) if a and b else ({}, None)
            difference = Difference(
                kind=kind,
                a=(a.path, a.index_in_file) if a else None,
                b=(b.path, b.index_in_file) if b else None,
                id=None if by is None else equality.value_as_text(payload, by),
                keys=how,
                note=note,
            )
            self._listed.append((position, difference))
            if len(self._listed) >= 2 * self._max_listed:
                self._trim()
                self._last_position = self._listed[-1][0]

    def add_unpaired(self, record: _NumberedRecord, *, is_in_a: bool) -> None:
        self.add(record if is_in_a else None, None if is_in_a else record)

    def result(self) -> Diff:
        self._trim()
        return Diff(
            same=self.same,
            changed=self._counts["changed"],
            only_in_a=self._counts["only_in_a"],
            only_in_b=self._counts["only_in_b"],
            keys=tuple(sorted(self.keys)),
            differences=tuple(difference for _, difference in self._listed),
            float_differences=dict(sorted(self._float_differences.items())),
        )

    def _measure_floats(self, a: bytes, b: bytes) -> bytes:
        """Note how far the floats differ, and return `b` without the differences within `atol`."""
        b, gaps = equality.without_rounding(a, b, self._atol)
        largest = self._float_differences
        for key, gap in gaps.items():
            if key in largest or len(largest) < _MAX_KEYS:
                largest[key] = max(gap, largest.get(key, 0))
        return b

    def _trim(self) -> None:
        self._listed = sorted(self._listed, key=lambda entry: entry[0])[: self._max_listed]


class _AnyOrder(ExitStack):
    """The comparison with `by` or `unordered`. Leaving `with` removes its temporary files."""

    def __init__(
        self, tally: _Tally, edits: KeyEdits, memory_bytes: int, scratch: str | None, progress: bool
    ) -> None:
        super().__init__()
        self._tally, self._edits, self._progress = tally, edits, progress
        self._memory_bytes, self._scratch = memory_bytes, scratch
        self._seen = SeenKeys([] if tally.by is None else [tally.by])

    def run(self, a: RecordReader, b: RecordReader) -> None:
        (digests_a, blocks_a), (digests_b, blocks_b) = self._read(a, "A"), self._read(b, "B")
        for key in self._seen.unseen:
            report(self._seen.missing(key, argument("by"), is_whole_source=True))

        # Sorting by position needs keys that differ in their leading bits.
        shift = 64 - max(digests_a.records, digests_b.records).bit_length()
        left_a, left_b = self._sorter(), self._sorter()
        for first, second in _join(digests_a, digests_b):
            if first and second:
                self._tally.same += 1
            elif first:
                left_a.add_one(first.number << shift, first.number)
            elif second:
                left_b.add_one(second.number << shift, second.number)

        rest_a, rest_b = _fetch(left_a, blocks_a), _fetch(left_b, blocks_b)
        if self._tally.by is None:
            compares_keys = bool(left_a.records and left_b.records)
            self._list_unpaired(rest_a, rest_b, compares_keys=compares_keys)
        else:
            self._pair_by_key(self._tally.by, rest_a, rest_b)

    def _read(self, reader: RecordReader, name: str) -> tuple[Sorter, Iterator[Block]]:
        """The first pass: the records' digests, and the blocks for a second pass."""
        digests = self._sorter()
        spool = self.enter_context(BlockSpool(self._scratch))
        blocks = map(self._edits.edit, reader.blocks())
        for block in with_progress(blocks, shown=self._progress, label=f"reading {name}"):
            has_other_nans = self._examine(block)
            for payload in block.payloads:
                form = equality.canonical(payload, may_have_other_nans=has_other_nans)
                digests.add_one(_digest(form), digests.records)
            if not reader.is_repeatable:
                spool.add(block)
        if reader.is_repeatable:
            return digests, map(self._edits.edit, reader.without_damage_reports().blocks())
        return digests, (block for block, _ in spool)

    def _examine(self, block: Block) -> bool:
        """Note the block's keys, and return whether it may have NaNs that are not canonical."""
        has_other_nans = False
        try:
            for table in stored_tables(block.payloads):
                self._seen.add(table.size, table.context_keys, table.list_keys)
                has_other_nans |= equality.has_other_nans(table)
        except DecodeError:
            if self._seen.unseen:
                for payload in block.payloads:
                    features = equality.serialized_features(payload) or {}
                    self._seen.add(1, [key.key for key in features])
            return True
        return has_other_nans

    def _list_unpaired(
        self, a: Iterable[_NumberedRecord], b: Iterable[_NumberedRecord], *, compares_keys: bool
    ) -> None:
        """A key has the same values on both sides if the sums of their digests are equal."""
        sums: Counter[FeatureKey] = Counter()
        for sign, records in ((1, a), (-1, b)):
            for record in records:
                self._tally.add_unpaired(record, is_in_a=sign > 0)
                features = equality.serialized_features(record.payload) if compares_keys else None
                for key, values in (features or {}).items():
                    if key in sums or len(sums) < _MAX_KEYS:
                        sums[key] += sign * _digest(values)
        self._tally.keys = {key.key for key, total in sums.items() if total}

    def _pair_by_key(
        self, by: str, a: Iterable[_NumberedRecord], b: Iterable[_NumberedRecord]
    ) -> None:
        sorters = self._sorter(), self._sorter()
        without_key = 0
        for records, sorter in zip((a, b), sorters, strict=True):
            for record in records:
                features = equality.serialized_features(record.payload) or {}
                values = features.get(FeatureKey(by, False), features.get(FeatureKey(by, True)))
                if values is None:
                    without_key += 1
                    self._tally.add_unpaired(record, is_in_a=records is a)
                else:
                    sorter.add_one(_digest(values), record.number, pickle.dumps(record))
        repeats, last_paired = 0, None
        for pair in _join(*sorters):
            key = next(entry.key for entry in pair if entry)
            repeats += key == last_paired
            last_paired = key if all(pair) else last_paired
            self._tally.add(*(pickle.loads(entry.payload) if entry else None for entry in pair))
        if without_key:
            warn_caller(
                f"Records that differ and have no key {by!r} cannot be paired: {without_key:,}. "
                "They count as being in only one source."
            )
        if repeats:
            warn_caller(
                f"The key {by!r} is not unique. Records that differ and have the same value for it "
                "were paired in their order."
            )

    def _sorter(self) -> Sorter:
        return self.enter_context(Sorter(self._memory_bytes, self._scratch, _BITS_PER_LEVEL))


def _numbered(blocks: Iterable[Block]) -> Iterator[_NumberedRecord]:
    return (_NumberedRecord(number, *record) for number, record in enumerate(each_record(blocks)))


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "big")


def _join(sorter_a: Sorter, sorter_b: Sorter) -> Iterator[tuple[_Sorted | None, _Sorted | None]]:
    """Pair the entries that have equal keys. Others get None."""
    a, b = (map(_Sorted._make, sorter.sorted()) for sorter in (sorter_a, sorter_b))
    first, second = next(a, None), next(b, None)
    while first or second:
        if first and second and first.key == second.key:
            yield first, second
            first, second = next(a, None), next(b, None)
        elif first and (not second or first.key < second.key):
            yield first, None
            first = next(a, None)
        else:
            yield None, second
            second = next(b, None)


def _fetch(numbers: Sorter, blocks: Iterator[Block]) -> Iterator[_NumberedRecord]:
    """The records at the positions in `numbers`. Reading stops after the last one."""
    records, position = each_record(blocks), 0
    for _, number, _ in numbers.sorted():
        if (record := next(islice(records, number - position, None), None)) is None:
            raise ValueError(
                "a source changed while it was being compared. Try again when nothing is writing "
                "to it."
            )
        position = number + 1
        yield _NumberedRecord(number, *record)
