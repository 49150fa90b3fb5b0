"""Records that share no buffer, so that holding one back keeps no other in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

import numpy as np

from tfrecord_lite.framing.blocks import Block, Payloads
from tfrecord_lite.framing.scanner import BLOCK_BYTES
from tfrecord_lite.framing.spans import Array, Positions, offsets_of, padded


class Loose:
    """Columns of payloads (as `bytes` objects), their sizes, files and record numbers."""

    __slots__ = ("indexes", "paths", "payloads", "sizes")

    def __init__(self, payloads: Array, sizes: Positions, paths: Array, indexes: Positions) -> None:
        self.payloads = payloads
        self.sizes = sizes
        self.paths = paths
        self.indexes = indexes

    @classmethod
    def of(cls, blocks: Sequence[Block]) -> Loose:
        sizes = np.concatenate([block.payloads.ends - block.payloads.starts for block in blocks])
        payloads = chain.from_iterable(block.payloads.tolist() for block in blocks)
        return cls(
            np.fromiter(payloads, object, len(sizes)),
            sizes,
            np.concatenate([block.paths for block in blocks]),
            np.concatenate([block.indexes for block in blocks]),
        )

    @classmethod
    def join(cls, parts: Sequence[Loose]) -> Loose:
        columns = zip(*(part._columns() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, rows: slice | Positions) -> Loose:
        return Loose(self.payloads[rows], self.sizes[rows], self.paths[rows], self.indexes[rows])

    def blocks(self) -> Iterator[Block]:
        offsets = offsets_of(self.sizes)
        cuts = np.flatnonzero(np.diff(offsets[:-1] // BLOCK_BYTES)) + 1
        for start, stop in pairwise([0, *cuts.tolist(), len(self)]):
            bounds = offsets[start : stop + 1] - offsets[start]
            payloads = Payloads(padded(self.payloads[start:stop].tolist()), bounds[:-1], bounds[1:])
            yield Block(payloads, self.paths[start:stop], self.indexes[start:stop])

    def _columns(self) -> tuple[Array, ...]:
        return self.payloads, self.sizes, self.paths, self.indexes
