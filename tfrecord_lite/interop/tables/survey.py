"""A first pass over all records, so that each key has one form throughout a table."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.reader import RecordReader
from tfrecord_lite.features.values import ABSENT, BYTES, FLOAT, NO_KIND
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.interop.tables.files import repeatable, watch
from tfrecord_lite.interop.tables.stored import Features, Place, pieces_of
from tfrecord_lite.storage.files import RecordFile

_CONTROLS = bytes([*range(9), *range(14, 27), *range(28, 32), 127])
# Scraped text has a stray control character here and there; arrays of small numbers have many.
_MOST_CONTROLS = 0.01


class Usage:
    """What one place holds over all records."""

    def __init__(self) -> None:
        self.records = 0
        self.features: Counter[int] = Counter()
        # The kinds that somewhere have other than one value, and those with a finite value.
        self.listed: set[int] = set()
        self.filled: set[int] = set()
        self._is_utf8 = True
        self._bytes = self._controls = 0

    @property
    def kinds(self) -> list[int]:
        """The kinds that occur: first those that hold values, and of those the commonest."""
        kinds = self.features.keys() - {NO_KIND}
        return sorted(kinds, key=lambda k: (k not in self.filled, -self.features[k], k))

    @property
    def is_text(self) -> bool:
        return self._is_utf8 and self._controls <= _MOST_CONTROLS * self._bytes

    def add(self, features: Features) -> None:
        self.records += int(np.count_nonzero(features.is_present))
        counted = enumerate(np.bincount(features.kinds)[:ABSENT].tolist())
        self.features.update({kind: count for kind, count in counted if count})
        self.listed.update(np.flatnonzero(np.bincount(features.kinds[features.counts != 1])))
        for kind, values in features.values.items():
            if np.isfinite(values).any() if kind == FLOAT else len(values):
                self.filled.add(kind)
            if kind == BYTES and self._is_utf8:
                self._add_bytes(values)

    def _add_bytes(self, values: Array) -> None:
        # The separator keeps two halves of a character from passing as one.
        joined = b"\n".join(values.tolist())
        try:
            joined.decode()
        except UnicodeDecodeError:
            self._is_utf8 = False
            return
        self._bytes += len(joined) - max(len(values) - 1, 0)
        self._controls += len(joined) - len(joined.translate(None, _CONTROLS))


class Survey:
    """Reads `files` once at the call. `blocks` then reads them under all the options."""

    def __init__(
        self,
        files: list[RecordFile],
        wanted: Collection[str] | None,
        options: dict[str, Any],
        *,
        progress: bool = False,
    ) -> None:
        self.wanted = None if wanted is None else frozenset(wanted)
        self.records = 0
        self.usages: dict[Place, Usage] = defaultdict(Usage)
        self._progress = progress
        files = repeatable(files)
        self._reading = RecordReader(files, **options)
        self._check_unchanged = watch(files)

        # Every shard gets the same columns, and damage is reported once, by the second pass.
        whole = {name: options[name] for name in options.keys() - {"shuffle", "shard"}}
        if whole.get("on_corrupt", "raise") != "raise":
            whole["on_corrupt"] = lambda error: None
        blocks = self._counted(RecordReader(files, **whole).blocks(), "Looking", None)
        for size, piece in pieces_of(blocks, self.wanted):
            self.records += size
            for place, features in piece.items():
                self.usages[place].add(features)
        self.usages = dict(sorted(self.usages.items()))

    def blocks(self) -> Iterator[Block]:
        """Records that the survey has not seen might not fit its columns, so they are refused."""
        self._check_unchanged()
        done = 0
        for block in self._counted(self._reading.blocks(), "Writing", self.records):
            done += len(block)
            if done > self.records:
                self._check_unchanged()
            yield block
        self._check_unchanged()

    def _counted(self, blocks: Iterable[Block], label: str, total: int | None) -> Iterator[Block]:
        with progress_bar(shown=self._progress, total=total, label=label) as bar:
            for block in blocks:
                yield block
                bar.update(len(block))
