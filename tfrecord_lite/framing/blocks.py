"""Many payloads in one buffer: the unit that is read, verified and decoded in one step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfrecord_lite._arrays import (
    PADDING,
    Array,
    Bytes,
    Positions,
    cut_spans,
    each_span,
    offsets_of,
    padded,
)
from tfrecord_lite._wording import location
from tfrecord_lite.framing.checksums import FOOTER_BYTES, FRAME_BYTES, HEADER_BYTES


@dataclass(slots=True, eq=False, repr=False)
class Payloads:
    """Payload `i` is `data[starts[i]:ends[i]]`. `data` is padded, and shared: never change it."""

    data: Bytes
    starts: Positions
    ends: Positions

    @classmethod
    def of(cls, payloads: Sequence[bytes]) -> Payloads:
        offsets = offsets_of(np.fromiter(map(len, payloads), np.int64, len(payloads)))
        return cls(padded(payloads), offsets[:-1], offsets[1:])

    @classmethod
    def in_frames(cls, data: Bytes, bounds: Positions) -> Payloads:
        """The payloads of the frames between consecutive `bounds`."""
        return cls(data, bounds[:-1] + HEADER_BYTES, bounds[1:] - FOOTER_BYTES)

    @classmethod
    def join(cls, parts: Sequence[Payloads]) -> Payloads:
        """Concatenate the parts. The bytes between a part's payloads are copied too."""
        if len(parts) == 1:
            return parts[0]
        chunks, starts, ends, size = [], [], [], 0
        for part in parts:
            first, last = int(part.starts.min()), int(part.ends.max())
            chunks.append(part.data[first:last])
            starts.append(part.starts + (size - first))
            ends.append(part.ends + (size - first))
            size += last - first
        data = np.concatenate([*chunks, np.zeros(PADDING, np.uint8)])
        return cls(data, np.concatenate(starts), np.concatenate(ends))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Positions) -> Payloads:
        return Payloads(self.data, self.starts[rows], self.ends[rows])

    def __iter__(self) -> Iterator[bytes]:
        return each_span(self.data, self.starts, self.ends)

    @property
    def sizes(self) -> Positions:
        return self.ends - self.starts

    @property
    def frame_sizes(self) -> Positions:
        """The bytes that each record takes in an uncompressed file."""
        return self.sizes + FRAME_BYTES

    @property
    def nbytes(self) -> int:
        return int(self.sizes.sum())

    def tolist(self) -> list[bytes]:
        return cut_spans(self.data, self.starts, self.ends)


@dataclass(slots=True, eq=False, repr=False)
class Block:
    """Verified payloads, with the file and the record number that each came from."""

    payloads: Payloads
    paths: Array
    indexes: Positions

    @classmethod
    def from_file(cls, payloads: Payloads, path: str, first_index: int) -> Block:
        paths = np.broadcast_to(np.array(path, object), len(payloads))
        return cls(payloads, paths, np.arange(len(payloads), dtype=np.int64) + first_index)

    @classmethod
    def join(cls, parts: Sequence[Block]) -> Block:
        if len(parts) == 1:
            return parts[0]
        return cls(
            Payloads.join([part.payloads for part in parts]),
            np.concatenate([part.paths for part in parts]),
            np.concatenate([part.indexes for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.indexes)

    def __getitem__(self, rows: slice | Positions) -> Block:
        return Block(self.payloads[rows], self.paths[rows], self.indexes[rows])

    def location(self, row: int) -> str:
        return location(self.paths[row], int(self.indexes[row]))

    def compacted(self) -> Block:
        """A copy with a buffer of its own, so that the other records of this one can be freed."""
        return Block(Payloads.of(self.payloads.tolist()), self.paths, self.indexes)
