"""Records by number, and cheap views of them."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, Literal, NamedTuple, SupportsIndex, TypeVar, overload

from tfrecord_lite._arguments import check_batch_size, check_int
from tfrecord_lite._arrays import Positions
from tfrecord_lite._threads import prefetch_map
from tfrecord_lite.datasets.batching import decode_batches
from tfrecord_lite.datasets.order import selections
from tfrecord_lite.datasets.order.selections import Selection
from tfrecord_lite.datasets.random_access import RecordIndex
from tfrecord_lite.datasets.reader import decode_rows
from tfrecord_lite.datasets.scan import ScanOptions
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.decoder import Schema, decoder_for
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.storage.sources import Source, find_files

View = TypeVar("View", bound="Dataset")


class _Shuffling(NamedTuple):
    seed: int
    epoch: int
    before: Selection


class Dataset(Sequence[Any]):
    """The records of `source` as a sequence. See `read` for `source` and `schema`.

    `ds[7]` reads, verifies and decodes one record. A slice, a list of positions, a mask, `map`,
    `shuffle`, `shard` and `split` give views, which are datasets too and read nothing.
    Compressed files are inflated once into `cache_dir`.

    A dataset pickles, and may be used from any thread or forked process.
    """

    # A subclass decodes in its own way by overriding `_decode`. Its batches are then lists.

    def __init__(
        self,
        source: Source,
        schema: Schema = None,
        *,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self._decoder = decoder_for(schema)
        if isinstance(schema, Collection):
            schema = dict(schema) if isinstance(schema, Mapping) else list(schema)
        self._schema = schema
        cache = None if cache_dir is None else os.path.abspath(os.path.expanduser(cache_dir))
        self._catalogue = RecordIndex(find_files(source), cache)
        self._selection: Selection = range(len(self._catalogue))
        self._functions: tuple[Callable[[Any], Any], ...] = ()
        # The latest of each that led to this view, for loaders that shard and reshuffle.
        self._shard: tuple[int, int] | None = None
        self._shuffling: _Shuffling | None = None

    def __len__(self) -> int:
        return len(self._selection)

    @overload
    def __getitem__(self, wanted: SupportsIndex) -> Any: ...
    @overload
    def __getitem__(self: View, wanted: slice | Sequence[int]) -> View: ...
    def __getitem__(self, wanted: Any) -> Any:
        if isinstance(wanted, slice):
            return self._view(self._selection[wanted])
        if hasattr(wanted, "__index__") and not getattr(wanted, "ndim", 0):
            return self._mapped(self._located(*self._record_at(wanted)))
        return self._picked(selections.positions_in(len(self), wanted))

    def __getitems__(self, positions: Sequence[int]) -> list[Any]:
        """What PyTorch's `DataLoader` asks for a batch, so that its reads are merged."""
        return list(self[positions]._items(is_whole_pass=False))

    def __iter__(self) -> Iterator[Any]:
        return self._items(is_whole_pass=True)

    def __repr__(self) -> str:
        files = self._catalogue.files
        where = files[0].name if len(files) == 1 else f"{len(files):,} files"
        return f"<{type(self).__name__}: {len(self):,} of the records in {where}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_decoder"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _decoder=decoder_for(state["_schema"]))

    def record(self, position: int) -> bytes:
        """The payload at `position`, verified but not decoded."""
        return self._record_at(position)[0]

    def map(self: View, function: Callable[[Any], Any]) -> View:
        """A view whose items are `function(item)`, computed at each access."""
        if not callable(function):
            raise TypeError(f"map takes a function, not {function!r}")
        return self._with(_functions=(*self._functions, function))

    def shuffle(self: View, seed: int, epoch: int = 0) -> View:
        """A view in an order that depends only on the length, `seed` and `epoch`."""
        return self._with(
            _selection=selections.shuffled(self._selection, seed, epoch),
            _shuffling=_Shuffling(seed, epoch, self._selection),
        )

    def shard(
        self: View, rank: int, world: int, remainder: Literal["keep", "drop", "pad"] = "keep"
    ) -> View:
        """Every `world`-th record, from `rank` on. Shards differ by one record at most.

        To make them equal, "drop" leaves out the last records and "pad" repeats the first.
        """
        selection = selections.sharded(self._selection, rank, world, remainder)
        return self._view(selection)._with(_shard=(rank, world))

    def split(self: View, fractions: Iterable[float], *, seed: int = 0) -> list[View]:
        """Random parts that hold each record once between them, each in this view's order."""
        parts = selections.split_positions(len(self), fractions, seed)
        return [self._picked(positions) for positions in parts]

    def batches(self, batch_size: int = 1024, *, drop_last: bool = False) -> Iterator[Any]:
        """Dicts of columns, as from `read_batches`. This is the fastest way to read a dataset.

        Where items are not the schema's dicts, as after `map`, each batch is a list of items.
        """
        check_batch_size(batch_size)
        batch_size = int(batch_size)
        view = self[: len(self) - len(self) % batch_size] if drop_last else self
        if self._functions or self._decodes_itself or isinstance(self._schema, type):
            items = iter(view)
            return iter(lambda: list(islice(items, batch_size)), [])
        return decode_batches(
            lambda: self._catalogue.blocks(view._selection, batch_size),
            decoder_for(self._schema, batches=True),
            batch_size=batch_size,
            drop_last=False,
            handle=ScanOptions().handle,
            is_repeatable=not self._catalogue.would_map(view._selection),
        )

    def _decode(self, payload: bytes, path: str, index: int) -> Any:
        """The item for record `index` of the file `path`."""
        return self._decoder.record(payload)

    @property
    def _decodes_itself(self) -> bool:
        return type(self)._decode is not Dataset._decode

    def _located(self, payload: bytes, path: str, index: int) -> Any:
        try:
            return self._decode(payload, path, index)
        except DecodeError as error:
            error.path, error.index = path, index
            raise

    def _mapped(self, item: Any) -> Any:
        for function in self._functions:
            item = function(item)
        return item

    def _items(self, *, is_whole_pass: bool) -> Iterator[Any]:
        catalogue, selection = self._catalogue, self._selection
        if is_whole_pass:
            threads = 0 if catalogue.would_map(selection) else 1
            blocks = prefetch_map(
                lambda: catalogue.blocks(selection), lambda item: item, threads=threads
            )
        else:
            blocks = catalogue.blocks(selection, max(len(selection), 1))
        items: Iterator[Any]
        if self._decodes_itself:
            items = (self._located(*record) for record in chain.from_iterable(map(_each, blocks)))
        else:
            items = decode_rows(blocks, decoder_for(self._schema))
        # In a generator, a function's stray StopIteration is an error and not the end of the data.
        return (self._mapped(item) for item in items) if self._functions else items

    def _record_at(self, position: SupportsIndex) -> tuple[bytes, str, int]:
        position = check_int("a position", position)
        selections.check_position(len(self), position)
        return self._catalogue.record(int(self._selection[position]))

    def _picked(self: View, positions: Positions) -> View:
        return self._view(selections.picked(self._selection, positions))

    def _at_epoch(self: View, epoch: int) -> View:
        """The same records, in another epoch's order if they were shuffled."""
        last = self._shuffling
        if last is None or last.epoch == epoch:
            return self
        return self._with(_selection=last.before).shuffle(last.seed, epoch)

    def _view(self: View, selection: Selection) -> View:
        # Other epochs must reorder only these records, or a held-out part would leak in.
        shuffling = self._shuffling and self._shuffling._replace(before=selection)
        return self._with(_selection=selection, _shuffling=shuffling)

    def _with(self: View, **changes: Any) -> View:
        view = object.__new__(type(self))
        vars(view).update(vars(self), **changes)
        return view


def _each(block: Block) -> Iterator[tuple[bytes, str, int]]:
    return zip(block.payloads.tolist(), block.paths.tolist(), block.indexes.tolist(), strict=True)
