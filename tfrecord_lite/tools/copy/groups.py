"""Grouped splits: the records that share a value of a key stay in one split."""

from __future__ import annotations

import hashlib
from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._wording import counted
from tfrecord_lite.datasets.order.random import SplitMix64
from tfrecord_lite.datasets.splits import Splits, assign_splits
from tfrecord_lite.errors import argument
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.tools.copy.group_plan import SIZE, GroupPlan
from tfrecord_lite.tools.copy.key_values import NamedKey, values_of_records
from tfrecord_lite.tools.copy.stratify import Strata

_DIGEST_BYTES = 32


class Groups:
    """The group of each record. Like `Strata`: `observe` all the records, then `assign`.

    A record with several values joins their groups into one, so that no value is in two splits.
    """

    def __init__(self, key: NamedKey, strata: Strata | None) -> None:
        self._key, self._strata = key, strata
        self._numbers: dict[bytes, int] = {}
        # For each value, an earlier value of its group, or itself if it is the first.
        self._parents = array("q")
        self._value_of_record = array("q")
        self._first_without_value: str | None = None

    def observe(self, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in self._strata.observe(blocks) if self._strata else blocks:
            for row, values in enumerate(values_of_records(self._key.read(block))):
                if values:
                    groups = {self._group_of(self._number_of(value)) for value in values}
                    self._value_of_record.append(first := min(groups))
                    for group in groups:
                        self._parents[group] = first
                elif not self._first_without_value:
                    self._first_without_value = block.location(row)
            yield block

    def assign(self, splits: Splits, seed: int, total: int) -> Array:
        """Like `assign_splits`, for the `total` records that were observed."""
        if not total:
            return assign_splits(splits, seed, total)
        self._refuse_records_without_value(total)
        firsts = np.array([*map(self._group_of, range(len(self._parents)))])
        groups = np.unique(firsts, return_inverse=True)[1][np.asarray(self._value_of_record)]
        contents = [{SIZE: size} for size in np.bincount(groups).tolist()]
        if len(contents) < len(splits):
            raise ValueError(
                f"the records that share a value of {self._key.name!r} form only "
                f"{counted(len(contents), 'group')}, too few for {len(splits)} splits. Choose "
                "fewer splits, or a key that holds an id, such as that of a video."
            )
        strata = self._strata and self._strata.checked()
        if strata:
            for group, values in zip(groups.tolist(), strata.numbered_values(), strict=True):
                for value in values:
                    contents[group][value] = contents[group].get(value, 0) + 1
        plan = GroupPlan(contents, [*map(float, splits.values())], SplitMix64("group", seed))
        numbers: Array = plan.splits_of_groups()[groups]
        if strata:
            strata.warn_of_absent_values(splits, plan.assigned, "groups")
        return numbers

    def _refuse_records_without_value(self, total: int) -> None:
        self._key.refuse_if_missing()
        if self._first_without_value:
            key, lacking = self._key.name, total - len(self._value_of_record)
            cure = argument("where", f"len({key!r}) > 0")
            raise ValueError(
                f"{self._first_without_value} has no value for {key!r}, so its group is not known "
                f"({lacking:,} of {counted(total, 'record')}). Choose a key that every record "
                f"has, or leave those records out with {cure}."
            )

    def _number_of(self, value: int | str | bytes) -> int:
        # Merged files may store one id as 7, 7.0 and "7". A float may be spelt 1e+06.
        if isinstance(value, str) and (whole := float(np.float32(value))).is_integer():
            value = int(whole)
        text = value if isinstance(value, bytes) else str(value).encode()
        if len(text) >= _DIGEST_BYTES:
            text = hashlib.sha256(text).digest()
        number = self._numbers.setdefault(text, len(self._numbers))
        if number == len(self._parents):
            self._parents.append(number)
        return number

    def _group_of(self, value: int) -> int:
        parents = self._parents
        while parents[value] != value:
            parents[value] = parents[parents[value]]
            value = parents[value]
        return value
