"""Arrow batches to payloads. Each column is packed at once, and a record is one join."""

from __future__ import annotations

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from tfrecord_lite._progress import progress_bar
from tfrecord_lite.errors import EncodeError
from tfrecord_lite.features.encoding import packing
from tfrecord_lite.features.encoding.packing import NOTHING, Packed
from tfrecord_lite.features.ragged import row_bounds
from tfrecord_lite.features.values import KIND_NAMES, NO_KIND
from tfrecord_lite.interop.tables.floats import Rounding
from tfrecord_lite.interop.tables.leaf_values import Misfit, pack_features
from tfrecord_lite.interop.tables.leaves import Leaf, leaves_of
from tfrecord_lite.interop.tables.stored import MAX_ROWS, Place
from tfrecord_lite.interop.tables.to_arrow import KEY, KINDLESS, NULLS, TRUES, pyarrow

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_BATCH_BYTES = 8 << 20


def rows_at_a_time(rows: int, size: int) -> int:
    """How many of so many rows, of `size` bytes in all, to handle at once."""
    return max(min(MAX_ROWS, _BATCH_BYTES * rows // max(size, 1)), 1)


def with_named_index(batches: Iterable[Any], schema: Any, rows: int) -> Iterator[Any]:
    """pandas keeps an index that counts evenly in the metadata alone, even one called "id"."""
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index.get("name") is not None
    }
    done = 0
    for batch in batches:
        for name, numbers in ranges.items():
            # The metadata outlives a filter, and then says nothing of the rows that are left.
            if len(numbers) == rows and name not in schema.names:
                column = pyarrow().array(numbers[done : done + len(batch)], "int64")
                batch = batch.append_column(name, column)
        done += len(batch)
        yield batch


class ArrowEncoder:
    """Encodes the batches of one dataset."""

    def __init__(self, float64: frozenset[str]) -> None:
        self.records = 0
        self._float64, self._unmatched = float64, set(float64)
        self._rounding = Rounding()
        self._notes: dict[str, None] = {}
        self._forms: dict[str, tuple[int, bool]] = {}
        self._name, self._first_record = "", 0

    def start_file(self, name: str) -> None:
        """From now on, errors name this file and count its rows."""
        self._name, self._first_record = name, self.records

    def payloads(self, batches: Iterable[Any], progress: bool) -> Iterator[bytes]:
        with progress_bar(shown=progress) as bar:
            for batch in batches:
                yield from self._in_slices(batch)
                bar.update(len(batch))
        if self._unmatched and self.records:
            key = min(self._unmatched)
            raise ValueError(f"float64 names {key!r}, but no such column holds numbers")
        self._rounding.warn()
        for note in self._notes:
            warnings.warn(note, stacklevel=4)

    def _in_slices(self, batch: Any) -> Iterator[bytes]:
        step = rows_at_a_time(len(batch), batch.get_total_buffer_size())
        for start in range(0, len(batch), step):
            part = batch.slice(start, step)
            try:
                yield from self._payloads(part)
            except EncodeError as error:
                places = [self._name] if self._name else []
                if isinstance(error, Misfit):
                    places.append(f"row {self.records - self._first_record + error.row}")
                place = f"{', '.join(places)}: " if places else ""
                raise EncodeError(place + error.args[0], key=error.key) from None
            self.records += len(part)

    def _payloads(self, batch: Any) -> Iterator[bytes]:
        columns: dict[Place, list[list[Any]]] = defaultdict(list)
        named = set()
        is_pandas = b"pandas" in (batch.schema.metadata or {})
        for field, array in zip(batch.schema, batch.columns, strict=True):
            is_row_number = pyarrow().types.is_integer(field.type)
            if is_pandas and is_row_number and _UNNAMED_INDEX.fullmatch(field.name):
                continue
            metadata = field.metadata or {}
            key = metadata[KEY].decode() if KEY in metadata else field.name
            for leaf in leaves_of(Leaf(key, array)):
                if KEY not in metadata:
                    if leaf.key in named:
                        raise EncodeError("two columns have this name. Rename one.", key=leaf.key)
                    named.add(leaf.key)
                rows = self._rows(leaf, metadata, is_pandas)
                columns[Place(leaf.key, len(leaf.levels) == 2)].append(rows)

        blanks = [b""] * len(batch)
        context, lists = [blanks], [blanks]
        opening = packing.entry_opening
        for (key, is_steps), parts in sorted(columns.items()):
            rows = parts[0] if len(parts) == 1 else _merged(key, parts, is_steps)
            if is_steps:
                lists.append([b"" if s is None else packing.steps_entry(key, s) for s in rows])
            else:
                context.append([opening(key, f[0], len(f[1])) + f[1] if f else b"" for f in rows])
        sections = (zip(*entries, strict=True) for entries in (context, lists))
        return map(packing.payload_of, *sections)

    def _rows(self, leaf: Leaf, metadata: dict[bytes, bytes], is_pandas: bool) -> list[Any]:
        """For each row a packed feature, or a list of them for steps; None for no key."""
        if metadata.get(KINDLESS) == TRUES:
            return [NOTHING if is_set else None for is_set in leaf.values.to_pylist()]
        types = pyarrow().types
        if is_pandas and leaf.levels and types.is_floating(leaf.values.type):
            # pandas hands over each NaN as a null.
            leaf = leaf._replace(values=leaf.values.fill_null(np.nan))
        is_exact = leaf.key in self._float64
        kind, features = pack_features(leaf, self._rounding, is_exact=is_exact)
        if is_exact:
            self._unmatched.discard(leaf.key)
        self._notes.update(dict.fromkeys(f"The key {leaf.key!r} {note}." for note in leaf.notes))
        if kind != NO_KIND and KEY not in metadata:
            self._check_form(leaf.key, (kind, len(leaf.levels) == 2))

        if len(leaf.levels) < 2:
            return [f or NOTHING for f in features] if metadata.get(KINDLESS) == NULLS else features
        steps = [feature or NOTHING for feature in features]
        offsets, is_valid = leaf.levels[0]
        rows = zip(row_bounds(offsets), is_valid.tolist(), strict=True)
        return [steps[start:end] if is_present else None for (start, end), is_present in rows]

    def _check_form(self, key: str, form: tuple[int, bool]) -> None:
        earlier = self._forms.setdefault(key, form)
        if earlier != form:
            now, before = (KIND_NAMES[kind] + " steps" * steps for kind, steps in (form, earlier))
            raise EncodeError(
                f"the column gives {now}, but in an earlier file it gave {before}, and no schema "
                "could read both. Cast it to one type, or pack the files apart.",
                key=key,
            )


def _merged(key: str, parts: list[list[Any]], is_steps: bool) -> list[Any]:
    """The one key that `to_arrow` spread over several columns."""

    def only(row: int, features: tuple[Packed | None, ...]) -> Packed | None:
        typed = [feature for feature in features if feature and feature != NOTHING]
        if len(typed) > 1:
            raise Misfit("more than one of the key's columns has a value", key, row)
        return typed[0] if typed else NOTHING if any(features) else None

    def steps(row: int, lists: tuple[Any, ...]) -> list[Packed | None] | None:
        present = [each for each in lists if each is not None]
        return [only(row, step) for step in zip_longest(*present)] if present else None

    merge = steps if is_steps else only
    return [merge(row, cells) for row, cells in enumerate(zip(*parts, strict=True))]
