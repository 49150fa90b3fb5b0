"""The one selection of records: by conditions, then by position, then at random.

It works on blocks, so selected records keep their bytes, their order, and their file and index.
`RecordReader` applies it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tfrecord_lite._arguments import check_int
from tfrecord_lite._arrays import Array
from tfrecord_lite._warnings import warn_caller
from tfrecord_lite.datasets.order.random import SplitMix64
from tfrecord_lite.datasets.where.conditions import Where, parse_conditions
from tfrecord_lite.datasets.where.matcher import Matcher
from tfrecord_lite.errors import argument
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.storage.spool import BlockSpool


class Selection:
    """Which records to read. The arguments are checked here, and apply in this order.

    Args:
        where: Keep the records that meet this condition, or all of these conditions.
        start: Of those, skip this many.
        limit: Of those, take at most this many.
        sample_size: Of those, take this many at random. They stay in their order.
        seed: The same seed and records give the same sample.
        scratch: The folder for a large sample's temporary file. The default is the system's.
    """

    def __init__(
        self,
        where: Where = None,
        *,
        start: int = 0,
        limit: int | None = None,
        sample_size: int | None = None,
        seed: int = 0,
        scratch: str | None = None,
    ) -> None:
        self.conditions = parse_conditions(where)
        self.start = check_int("start", start, minimum=0)
        self.limit = None if limit is None else check_int("limit", limit, minimum=0)
        if sample_size is not None:
            sample_size = check_int("sample_size", sample_size, minimum=0)
            if self.limit and self.limit <= sample_size:
                raise ValueError(
                    f"{argument('limit', self.limit)} applies first, so "
                    f"{argument('sample_size', sample_size)} would give the first records and no "
                    f"sample. Leave out {argument('limit')} to sample the whole source."
                )
        self.sample_size = sample_size
        self._seed = check_int("seed", seed)
        self._scratch = scratch

    @property
    def is_cut(self) -> bool:
        """Whether records that meet the conditions may be left out."""
        return self.start > 0 or self.limit is not None or self.sample_size is not None

    @property
    def is_everything(self) -> bool:
        return not (self.conditions or self.is_cut)

    def cut(self, blocks: Iterator[Block], skipped: int = 0) -> Iterator[Block]:
        """Apply everything except conditions. `skipped` records came before `blocks`."""
        return self._sample(self._window(blocks, skipped, lambda: None)) if self.is_cut else blocks

    def cut_matches(
        self, matcher: Matcher, tested: Iterable[tuple[Block, Array]], *, is_whole_source: bool
    ) -> Iterator[Block]:
        """Like `cut`, for blocks that `matcher` has tested. This also finishes `matcher`."""

        def matching() -> Iterator[Block]:
            for block, mask in tested:
                if mask.any():
                    yield selected_rows(block, mask)
            matcher.finish(is_whole_source=is_whole_source)

        window = self._window(matching(), 0, lambda: matcher.finish(is_whole_source=False))
        return self._sample(window)

    def _window(
        self, blocks: Iterable[Block], skipped: int, on_limit: Callable[[], None]
    ) -> Iterator[Block]:
        """Apply `start` and `limit`.

        `on_limit` is called before the last block, as the caller may stop after that block.
        """
        if self.limit == 0:
            return
        seen, taken = skipped, 0
        for block in blocks:
            first = max(self.start - seen, 0)
            seen += len(block)
            if first >= len(block):
                continue
            if self.limit is not None and len(block) - first >= self.limit - taken:
                on_limit()
                yield block[first : first + self.limit - taken]
                return
            taken += len(block) - first
            yield block[first:]
        if seen and not taken:
            which = "match" if self.conditions else "exist"
            warn_caller(
                f"{argument('start', self.start)} skips all the records: only {seen:,} {which}."
            )

    def _sample(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Apply `sample_size`, in one pass.

        Each record gets a random key, and those with the lowest keys are the sample. Only a record
        that is among the lowest so far has to be kept until the end.
        """
        if self.sample_size is None:
            yield from blocks
        elif self.sample_size:
            random, lowest = SplitMix64("sample", self._seed), _LowestKeys(self.sample_size)
            with BlockSpool(self._scratch) as spool:
                for block in blocks:
                    keys = random.take(len(block))
                    lowest.add(keys)
                    if len(rows := np.flatnonzero(keys <= lowest.bound)):
                        spool.add(block[rows], keys[rows])
                lowest.trim()
                for block, keys in spool:
                    if chosen := selected_rows(block, keys <= lowest.bound):
                        yield chosen


class _LowestKeys:
    """Finds the `count` lowest of many distinct keys. After `trim`, `bound` is the highest."""

    def __init__(self, count: int) -> None:
        self.bound = np.uint64(2**64 - 1)
        self._count = count
        self._parts: list[Array] = []
        self._size = 0

    def add(self, keys: Array) -> None:
        if len(low := keys[keys <= self.bound]):
            self._parts.append(low)
            self._size += len(low)
        if self._size > self._count * 5 // 4:
            self.trim()

    def trim(self) -> None:
        if self._size > self._count:
            keys = np.partition(np.concatenate(self._parts), self._count - 1)[: self._count]
            self._parts, self._size, self.bound = [keys], self._count, keys[-1]


def selected_rows(block: Block, mask: Array) -> Block:
    """The rows where `mask` is true. If they are few, they are copied, to free the others."""
    chosen = block[np.flatnonzero(mask)]
    return chosen if 4 * chosen.payloads.nbytes >= len(block.payloads.data) else chosen.compacted()
