"""Reporting a key that the user named and that no record has, which is usually a typo."""

from __future__ import annotations

import difflib
import operator
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.datasets.read_options import ReadOptions
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features import advice
from tfrecord_lite.features.decoder import stored_tables
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.scanner import BLOCK_BYTES
from tfrecord_lite.storage.files import RecordFile

_MAX_REMEMBERED_KEYS = 10_000
_MAX_COMPARED_CHARACTERS = 256


class LikelyTypo(NamedTuple):
    message: str
    is_error: bool


class KeySearch:
    """Tells a rare key from a misspelt one, by reading the whole source until the key occurs.

    Args:
        make_events: Reads all the source's records. Anything but a `Block` is passed over.
    """

    def __init__(self, make_events: Callable[[], Iterable[object]]) -> None:
        self._make_events = make_events
        self._results: dict[tuple[str, object], bool] = {}

    @classmethod
    def of_files(cls, files: list[RecordFile], options: ReadOptions) -> KeySearch | None:
        """A search that can be pickled, or None if a file can be read only once."""
        is_repeatable = all(file.is_repeatable for file in files)
        return cls(partial(_events, files, options)) if is_repeatable else None

    def __call__(self, name: str, matches: Callable[[str, str], bool] = operator.eq) -> bool:
        """Whether any record has a key for which `matches(key, name)` is true."""
        if (name, matches) not in self._results:
            self._results[name, matches] = any(matches(key, name) for key in self._keys())
        return self._results[name, matches]

    def _keys(self) -> Iterable[str]:
        for event in self._make_events():
            if isinstance(event, Block):
                with suppress(DecodeError):  # The pass that uses such a record reports it.
                    for table in stored_tables(event.payloads, ()):
                        yield from (*table.context_keys, *table.list_keys)


def _events(files: list[RecordFile], options: ReadOptions) -> Iterable[object]:
    return (event for file in files for event in options.scan(file, BLOCK_BYTES))


class SeenKeys:
    """The keys that occur in one pass over some records.

    Attributes:
        unseen: Those of the `wanted` keys that have not occurred.
    """

    def __init__(self, wanted: Iterable[str] = ()) -> None:
        self.records = 0
        self.unseen = set(wanted)
        self._keys: set[str] = set()

    def add(self, records: int, *sections: Collection[str]) -> None:
        self.records += records
        for keys in sections:
            self.unseen.difference_update(keys)
            if len(self._keys) < _MAX_REMEMBERED_KEYS:
                self._keys.update(keys)

    def missing(
        self,
        key: str,
        named_by: str,
        *,
        is_whole_source: bool,
        search: Callable[[str], bool] | None = None,
        is_required: bool = True,
    ) -> list[LikelyTypo]:
        """What to say of a key that did not occur. There is nothing to say without records.

        If the pass covered only part of the source, `search` looks for the key in the rest. It is
        an error if a key is similar, or if the request needs the key and the whole source lacks it.
        """
        if not self.records:
            return []
        if search and not is_whole_source:
            if search(key):
                return []
            is_whole_source = True
        near = advice.near_match(key, self._keys)
        hint = advice.other_keys(key, self._keys, heading="The keys")
        short_keys = [other for other in self._keys if len(other) <= _MAX_COMPARED_CHARACTERS]
        if not near and (nearest := difflib.get_close_matches(key, short_keys, 1, cutoff=0.1)):
            hint = f"The nearest is {nearest[0]!r}. {hint}"
        which = "no record" if is_whole_source else f"no record of the {self.records:,} read"
        is_error = near is not None or (is_whole_source and is_required)
        return [LikelyTypo(f"{which} has the key {key!r} of {named_by}. {hint}", is_error)]


def report(typos: Iterable[LikelyTypo]) -> None:
    """Raise `ValueError` for the first error, and warn of the others before it."""
    for message, is_error in typos:
        if is_error:
            raise ValueError(message)
        warn_caller(message)
