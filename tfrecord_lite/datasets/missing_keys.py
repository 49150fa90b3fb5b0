"""Reporting a key that the user named and that no record has, which is usually a typo."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.features import advice

_MAX_REMEMBERED_KEYS = 10_000
_MAX_COMPARED_CHARACTERS = 256


class LikelyTypo(NamedTuple):
    message: str
    is_error: bool


class SeenKeys:
    """The keys that occur in one pass over some records."""

    def __init__(self) -> None:
        self.records = 0
        self._keys: set[str] = set()

    def add(self, records: int, *sections: Collection[str]) -> None:
        self.records += records
        for keys in sections:
            if len(self._keys) < _MAX_REMEMBERED_KEYS:
                self._keys.update(keys)

    def missing(
        self, key: str, named_by: str, *, is_whole_source: bool, is_required: bool = True
    ) -> list[LikelyTypo]:
        """What to say of a key that did not occur. There is nothing to say without records.

        It is not an error if other records of the source could have the key, or if the request
        makes sense without the key and no other key is similar.
        """
        if not self.records:
            return []
        near = advice.near_match(key, self._keys)
        hint = advice.other_keys(key, self._keys, heading="The keys")
        short_keys = [other for other in self._keys if len(other) <= _MAX_COMPARED_CHARACTERS]
        if not near and (nearest := difflib.get_close_matches(key, short_keys, 1, cutoff=0.1)):
            hint = f"The nearest is {nearest[0]!r}. {hint}"
        which = "no record" if is_whole_source else f"no record of the {self.records:,} read"
        is_error = is_whole_source and (is_required or near is not None)
        return [LikelyTypo(f"{which} has the key {key!r} of {named_by}. {hint}", is_error)]


def report(typos: Iterable[LikelyTypo]) -> None:
    """Raise `ValueError` for the first error, and warn of the others before it."""
    for message, is_error in typos:
        if is_error:
            raise ValueError(message)
        warn_caller(message)
