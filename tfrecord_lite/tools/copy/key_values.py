"""Each record's values for one key, for the options of `copy` that name a key."""

from __future__ import annotations

from typing import Any

from tfrecord_lite._arrays import offsets_of
from tfrecord_lite.datasets.batching import located
from tfrecord_lite.datasets.missing_keys import SeenKeys
from tfrecord_lite.errors import DecodeError, argument
from tfrecord_lite.features.decoder import stored_table
from tfrecord_lite.features.ragged import row_bounds
from tfrecord_lite.features.stored_columns import Table
from tfrecord_lite.features.values import FLOAT
from tfrecord_lite.framing.blocks import Block


class NamedKey:
    """Reads the key that `option` names, and notes whether any record has it."""

    def __init__(self, option: str, key: str, *, is_whole_source: bool) -> None:
        if not isinstance(key, str):
            raise TypeError(f"{option} takes one key, not {key!r:.80}")
        self.name, self._option, self._is_whole_source = key, option, is_whole_source
        self._seen = SeenKeys([key])

    def read(self, block: Block) -> Table:
        try:
            table = stored_table(block.payloads, [self.name])
        except DecodeError as error:
            raise located(error, block) from None
        self._seen.add(table.size, table.context_keys, table.list_keys)
        return table

    def refuse_if_missing(self) -> None:
        option = argument(self._option)
        for key in self._seen.unseen:
            if typos := self._seen.missing(key, option, is_whole_source=self._is_whole_source):
                raise ValueError(typos[0].message)


def values_of_records(table: Table) -> list[list[Any]]:
    """Each record's values, as `int` or `bytes`. Floats are `str`, so that NaN equals NaN."""
    records: list[list[Any]] = [[] for _ in range(table.size)]
    for column in table.columns().values():
        for kind, values in column.values.items():
            offsets = offsets_of(column.per_record(column.counts * (column.kinds == kind)))
            items = (values.astype(str) if kind == FLOAT else values).tolist()
            for own, (start, end) in zip(records, row_bounds(offsets), strict=True):
                own += items[start:end]
    return records
