"""Dask graphs over the pieces of files."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from tfrecord_lite._extras import require
from tfrecord_lite.datasets.byte_ranges import BEFORE_THE_FILE, ByteRange, Walk, byte_ranges
from tfrecord_lite.datasets.scan import ScanOptions
from tfrecord_lite.storage.sources import Source, find_files


class Plan:
    """The tasks that find where each piece starts, and Bags that are built on them."""

    def __init__(
        self, source: Source, blocksize: int | str | None, options: dict[str, Any]
    ) -> None:
        self._bag = dask_module("dask.bag").Bag
        if unknown := options.keys() - {"compression", "on_corrupt", "max_record_bytes"}:
            raise TypeError(f"Dask's readers have no option {min(unknown)!r}")
        most_bytes = None if blocksize is None else dask_module("dask.utils").parse_bytes(blocksize)
        if most_bytes is not None and most_bytes < 1:
            raise ValueError(f"blocksize must be positive, or None, not {blocksize!r}")
        scanning, files = ScanOptions(**options), find_files(source)
        if stream := next((file for file in files if not file.is_repeatable), None):
            raise ValueError(f"workers cannot share the stream {stream.name}: name a file or URL")
        self.pieces = byte_ranges(files, scanning, most_bytes)
        # Files may change between two calls, so no result is shared between them.
        self._token = os.urandom(16).hex()

    def bag(self, items: Callable[[ByteRange, Walk], Iterable[Any]]) -> Any:
        tasks = [self._task(partial(_gathered, items), n) for n in range(len(self.pieces))]
        return self._bag_of("read", tasks)

    def walks(self) -> Any:
        return self._bag_of(
            "verify", [(_listed, self._key("settle", n)) for n in range(len(self.pieces))]
        )

    def _bag_of(self, verb: str, tasks: list[Any]) -> Any:
        graph = {self._key(verb, number): task for number, task in enumerate(tasks)}
        for number, piece in enumerate(self.pieces):
            settle: tuple[Any, ...]
            if piece.low == 0:
                settle = (partial(piece.settle, BEFORE_THE_FILE, None),)
            else:
                graph[self._key("guess", number)] = (piece.guess,)
                settle = (*self._task(ByteRange.settle, number), self._key("guess", number))
            graph[self._key("settle", number)] = settle
        return self._bag(graph, self._key(verb, 0)[0], len(tasks))

    def _task(self, function: Callable[..., Any], number: int) -> tuple[Any, ...]:
        """A call with a piece, and the settled walk before it. Dask would look into bare tuples."""
        piece = self.pieces[number]
        if piece.low == 0:
            return (partial(function, piece, BEFORE_THE_FILE),)
        return (partial(function, piece), self._key("settle", number - 1))

    def _key(self, verb: str, number: int) -> tuple[str, int]:
        return f"{verb}-tfrecord-{self._token}", number


def dask_module(module: str) -> Any:
    return require(module, package="dask", purpose="interop.dask")


def _gathered(
    items: Callable[[ByteRange, Walk], Iterable[Any]], piece: ByteRange, before: Walk
) -> list[Any]:
    """Dask would hand one iterator to both arguments of `bag.map(function, bag)`."""
    return list(items(piece, before))


def _listed(item: Any) -> list[Any]:
    return [item]
