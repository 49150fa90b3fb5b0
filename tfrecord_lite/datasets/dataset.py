"""`Dataset`: records by position, and views that select, reorder or transform them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple, SupportsIndex, TypeVar, overload

import numpy as np

from tfrecord_lite._arguments import check_int
from tfrecord_lite._arrays import Positions
from tfrecord_lite._threads import prefetch_map
from tfrecord_lite.datasets.batching import decode_batches
from tfrecord_lite.datasets.missing_keys import KeySearch
from tfrecord_lite.datasets.order.positions import (
    RecordNumbers,
    check_position,
    digest,
    picked,
    positions_in,
    sharded,
    shuffled,
    split_positions,
)
from tfrecord_lite.datasets.random_access import MemoryMaps, RecordIndex
from tfrecord_lite.datasets.read_options import ReadOptions
from tfrecord_lite.datasets.reader import decode_rows, each_record
from tfrecord_lite.datasets.views import ViewFiles, find_source
from tfrecord_lite.datasets.where.conditions import parse_conditions
from tfrecord_lite.datasets.where.matcher import Matcher
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.decoder import Schema, decoder_for
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.storage.sources import RecordView, Source
from tfrecord_lite.storage.urls import StorageOptions

# The attributes that say which records a view has. All others say what its items are.
_RECORD_ATTRIBUTES = ("_index", "_selection", "_shard", "_last_shuffle")

View = TypeVar("View", bound="Dataset")


class _LastShuffle(NamedTuple):
    seed: int
    epoch: int
    # The selection that another epoch would shuffle.
    before: RecordNumbers


class Dataset(Sequence[Any], RecordView):
    """The records of a source as a sequence, with random access.

    `ds[7]` reads, verifies and decodes one record. Indexing with a slice, a list of positions or a
    boolean mask gives a view, and so do `map`, `shuffle`, `shard`, `split`, `where`, `filter` and
    `+`. A view is a `Dataset` too. Making one reads nothing, except with `where` and `filter`.

    `a + b` has the records of `a` and then those of `b`. Both must have the same schema and the
    same `map` functions, or it is a `ValueError`.

    A view is also a source for `read`, `copy` and the other functions, unless it has a `map`.

    A dataset may be used from any thread or forked process. It can be pickled for worker processes
    that run the same version of this library.

    Args:
        source: See `read_records`. The files must be seekable. Another `Dataset` gives the same
            records, to read with this schema.
        schema: See `read`.
        cache_dir: A folder into which compressed files are inflated once. They require it.
        storage_options: See `read_records`.

    Raises:
        FileNotFoundError: An entry of `source` names no file.
        ValueError: A file is not seekable, or is compressed and there is no `cache_dir`.
        CorruptRecordError: A record's header is damaged. A damaged payload, or a file that has
            been rewritten, raises this when the record is read.

    Example:
        ds = tfr.Dataset("train@8", {"label": int})
        train, validation = ds.split([0.9, 0.1])
        for batch in train.shuffle(seed=0).batches(256):
            print(batch["label"])
    """

    # A subclass can override `_decode` to make other items. Its batches are then lists.
    # `+` requires that the attributes of a subclass are equal in both datasets.

    def __init__(
        self,
        source: Source,
        schema: Schema = None,
        *,
        cache_dir: str | os.PathLike[str] | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        decoder_for(schema)
        if isinstance(schema, Collection):
            schema = dict(schema) if isinstance(schema, Mapping) else list(schema)
        self._schema = schema
        cache = None if cache_dir is None else os.path.abspath(os.path.expanduser(cache_dir))
        files = find_source(source, storage_options)
        if not isinstance(files, ViewFiles):
            index = RecordIndex(files, cache)
            files = ViewFiles(index, range(len(index)))
        self._index, self._selection = files.records, files.numbers
        self._functions: tuple[Callable[[Any], Any], ...] = ()
        # The last `shard` and `shuffle` calls behind this view, for the PyTorch adapters.
        self._shard = files.shard
        self._last_shuffle = _last_shuffle_of(source, files.numbers)
        self._start_decoding()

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
            return self._apply_functions(self._decode_with_location(*self._record_at(wanted)))
        return self._picked(positions_in(len(self), wanted))

    def __getitems__(self, positions: Sequence[int]) -> list[Any]:
        """PyTorch's `DataLoader` calls this to fetch a batch, which lets us merge the reads."""
        return list(self[positions]._items(is_whole_pass=False))

    def __iter__(self) -> Iterator[Any]:
        return self._items(is_whole_pass=True)

    def __add__(self: View, other: Dataset) -> View:
        if not isinstance(other, Dataset):
            return NotImplemented
        self._check_same_items(other)
        files = self._stored().followed_by(other._stored())
        both = self._with(
            _index=files.records,
            _selection=files.numbers,
            _shard=files.shard,
            _last_shuffle=_last_shuffle_of([self, other], files.numbers),
        )
        both._start_decoding()
        return both

    def __repr__(self) -> str:
        files = self._index.files
        where = files[0].name if len(files) == 1 else f"{len(files):,} files"
        return f"<{type(self).__name__}: {len(self):,} of the records in {where}>"

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_decoder", "_search")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_decoding()

    def _stored(self) -> ViewFiles:
        return ViewFiles(self._index, self._selection, self._shard)

    def _view_files(self) -> ViewFiles:
        if self._functions:
            raise TypeError(
                "records are read here as they are stored, but after map the items of a Dataset "
                "are something else. Give the view from before the map. To store changed records, "
                "use `tfrecord_lite.copy(view, path, map=function)`."
            )
        return self._stored()

    def _start_decoding(self) -> None:
        self._search = self._stored().search(ReadOptions(max_record_bytes=sys.maxsize))
        self._decoder = decoder_for(self._schema, search=self._search)

    def record(self, position: int) -> bytes:
        """Read one record's payload, verified but not decoded.

        Args:
            position: The record's position in this view. A negative one counts from the end.

        Raises:
            IndexError: There is no such position.
            CorruptRecordError: The record is damaged.
        """
        return self._record_at(position)[0]

    def map(self: View, function: Callable[[Any], Any]) -> View:
        """A view that applies a function to each item, whenever it is read.

        Args:
            function: Takes an item and returns the new item. It must be picklable for workers that
                are spawned.
        """
        if not callable(function):
            raise TypeError(f"map takes a function, not {function!r}")
        return self._with(_functions=(*self._functions, function))

    def where(self: View, *conditions: str | Iterable[str]) -> View:
        """A view of the records that meet all the conditions, in order. This reads them all once.

        Conditions test what is stored, whatever the schema and `map` make of it.

        Args:
            *conditions: Text such as `"label = 3"` or `"len(tokens) > 0"`, or lists of those.

        Raises:
            ValueError: A condition cannot be parsed, does not suit the kind of its key, or names a
                key that no record has.
            DecodeError: A payload is not an Example.

        Example:
            cats = ds.where("image/object/class/text = cat")
        """
        parsed = [condition for where in conditions for condition in parse_conditions(where)]
        if not parsed:
            return self
        # Each record is read once, in file order.
        numbers, rows = self._selection, None
        if not isinstance(numbers, range):
            numbers, rows = np.unique(numbers, return_inverse=True)
        matcher = Matcher(parsed, self._search)
        chunks = matcher.matches(
            lambda: self._index.blocks(numbers),
            ReadOptions(),
            is_repeatable=not self._index.uses_maps(numbers),
        )
        matches = np.concatenate([np.zeros(0, bool), *(mask for _, mask in chunks)])
        matcher.finish(is_whole_source=len(numbers) == len(self._index))
        return self._picked(np.flatnonzero(matches if rows is None else matches[rows]))

    def filter(self: View, predicate: Callable[[Any], object]) -> View:
        """A view of the items for which a function is true, in order. This decodes them all once.

        `where` is much faster, if a condition can express the test.

        Args:
            predicate: Called now, once per item. It is not kept, so it need not be picklable.

        Example:
            wide = ds.filter(lambda item: item["width"] > item["height"])
        """
        if not callable(predicate):
            advice = ". For a condition, use where" if isinstance(predicate, str) else ""
            raise TypeError(f"filter takes a function, not {predicate!r}{advice}")
        matches = np.fromiter((bool(predicate(item)) for item in self), bool)
        return self._picked(np.flatnonzero(matches))

    def shuffle(self: View, seed: int, epoch: int = 0) -> View:
        """A view in a random order, which depends only on the length and the arguments.

        Args:
            seed: Any integer.
            epoch: Gives another order for each pass over the data.
        """
        return self._with(
            _selection=shuffled(self._selection, seed, epoch),
            _last_shuffle=_LastShuffle(seed, epoch, self._selection),
        )

    def shard(
        self: View, rank: int, world: int, remainder: Literal["keep", "drop", "pad"] = "keep"
    ) -> View:
        """A view of every `world`-th record, starting at position `rank`.

        Args:
            rank: Which shard to take, from 0 to `world - 1`.
            world: The number of shards.
            remainder: What to do if the records do not divide evenly. With `"keep"`, shards differ
                by one record at most. To make them equal, `"drop"` leaves out the last records
                and `"pad"` repeats the first ones.

        Raises:
            ValueError: `rank` is out of range, or `remainder` is unknown.
        """
        selection = sharded(self._selection, rank, world, remainder)
        return self._view(selection)._with(_shard=(rank, world))

    def split(self: View, fractions: Iterable[float], *, seed: int = 0) -> list[View]:
        """Divide the records at random, so that each is in exactly one part.

        Args:
            fractions: The size of each part, such as `[0.8, 0.2]`.
            seed: The same seed and length give the same parts.

        Returns:
            One view per fraction. Each keeps this view's order.

        Raises:
            ValueError: A fraction is negative, or they do not add up to 1.
        """
        parts = split_positions(len(self), fractions, seed)
        return [self._picked(positions) for positions in parts]

    def batches(
        self, batch_size: int = 1024, *, drop_last: bool = False, threads: int | None = None
    ) -> Iterator[Any]:
        """Read the records in batches. This is the fastest way to read a dataset.

        Args:
            batch_size: The number of records per batch.
            drop_last: Whether to leave out a last batch that is not full.
            threads: See `read_batches`.

        Returns:
            An iterator of dicts of columns, as from `read_batches`. If the items are not the
            schema's dicts, as after `map`, each batch is a list of items instead.

        Raises:
            CorruptRecordError: A record is damaged.
            DecodeError: A record does not match the schema.
        """
        batch_size = check_int("batch_size", batch_size, minimum=1)
        options = ReadOptions(threads=threads)
        view = self[: len(self) - len(self) % batch_size] if drop_last else self
        if not self._has_columns:
            items = view._items(is_whole_pass=True, can_prefetch=threads != 0)
            return iter(lambda: list(islice(items, batch_size)), [])
        return decode_batches(
            lambda: self._index.blocks(view._selection, batch_size),
            decoder_for(self._schema, batches=True, search=self._search),
            options,
            batch_size=batch_size,
            drop_last=False,
            is_repeatable=not self._index.uses_maps(view._selection),
        )

    def _decode(self, payload: bytes, path: str, index: int) -> Any:
        """The item for record `index` of the file `path`."""
        return self._decoder.record(payload)

    @property
    def _overrides_decode(self) -> bool:
        return type(self)._decode is not Dataset._decode

    @property
    def _has_columns(self) -> bool:
        """Whether a batch is a dict of columns, rather than a list of items."""
        return not (self._functions or self._overrides_decode or isinstance(self._schema, type))

    def _check_same_items(self, other: Dataset) -> None:
        own, others = self.__getstate__(), other.__getstate__()
        if type(self) is not type(other):
            names = [f"{type(each).__module__}.{type(each).__name__}" for each in (self, other)]
            problem = f"they are of different classes, {names[0]} and {names[1]}"
        elif self._schema != other._schema:
            problem = (
                f"their schemas differ: {self._schema!r:.300} and {other._schema!r:.300}. Give "
                "both the same schema"
            )
        elif self._functions != other._functions:
            problem = "they have different map functions. Add them first, and map the sum"
        elif any(own[name] != others.get(name) for name in own if name not in _RECORD_ATTRIBUTES):
            problem = "they were made with different features or options. Give both the same"
        else:
            return
        raise ValueError(f"cannot add these datasets, because {problem}.")

    def _decode_with_location(self, payload: bytes, path: str, index: int) -> Any:
        try:
            return self._decode(payload, path, index)
        except DecodeError as error:
            error.path, error.index = path, index
            raise

    def _apply_functions(self, item: Any) -> Any:
        for function in self._functions:
            item = function(item)
        return item

    def _items(self, *, is_whole_pass: bool, can_prefetch: bool = True) -> Iterator[Any]:
        index, selection = self._index, self._selection
        if is_whole_pass:
            threads = 1 if can_prefetch and not index.uses_maps(selection) else 0
            blocks = prefetch_map(
                lambda: index.blocks(selection), lambda item: item, threads=threads
            )
        else:
            blocks = index.blocks(selection, max(len(selection), 1))
        items: Iterator[Any]
        if self._overrides_decode:
            items = (self._decode_with_location(*record) for record in each_record(blocks))
        else:
            items = decode_rows(blocks, decoder_for(self._schema, search=self._search))
        # In a generator, a StopIteration from a function is an error and not the end of the data.
        return (self._apply_functions(item) for item in items) if self._functions else items

    def _record_at(self, position: SupportsIndex) -> tuple[bytes, str, int]:
        position = check_int("a position", position)
        check_position(len(self), position)
        return self._index.record(int(self._selection[position]))

    def _picked(self: View, positions: Positions) -> View:
        return self._view(picked(self._selection, positions))

    def _view(self: View, selection: RecordNumbers) -> View:
        # Other epochs must shuffle only these records, or held-out records would leak in.
        last_shuffle = self._last_shuffle and self._last_shuffle._replace(before=selection)
        return self._with(_selection=selection, _last_shuffle=last_shuffle)

    def _with(self: View, **changes: Any) -> View:
        view = object.__new__(type(self))
        vars(view).update(vars(self), **changes)
        return view


def _last_shuffle_of(source: object, selection: RecordNumbers) -> _LastShuffle | None:
    """Views in a row count as shuffled if any is, and another epoch shuffles them all together."""
    if isinstance(source, Dataset):
        return source._last_shuffle
    for view in source if isinstance(source, list | tuple) else ():
        if isinstance(view, Dataset) and view._last_shuffle:
            return view._last_shuffle._replace(before=selection)
    return None


class DatasetInternals:
    """What the adapters in `interop` need of a `Dataset`, beyond its public methods.

    Attributes:
        schema: The schema that the dataset was made with.
        has_columns: Whether a batch is a dict of columns, rather than a list of items.
        seed_and_epoch: Those of the last `shuffle` call behind the view, or else zeros.
        shard: The `(rank, world)` of the last `shard` call behind the view, or None.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self.schema = dataset._schema
        self.has_columns = dataset._has_columns
        last = dataset._last_shuffle
        self.seed_and_epoch = (last.seed, last.epoch) if last else (0, 0)
        self.shard = dataset._shard

    @property
    def search(self) -> KeySearch:
        return self._dataset._search

    def file_lengths(self) -> list[int]:
        """The number of records in each file of the source."""
        return self._dataset._index.file_lengths()

    def identity(self) -> dict[str, Any]:
        """Plain values that are equal for two views with the same order in every epoch."""
        last = self._dataset._last_shuffle
        return {
            "files": self._dataset._index.digest(),
            "seed": last and int(last.seed),
            "records": digest(self._dataset._selection),
        }

    def block(self, wanted: Sequence[int], maps: MemoryMaps) -> Block:
        """The records at a list of positions, verified but not decoded."""
        dataset = self._dataset
        positions = positions_in(len(dataset), wanted)
        if not len(positions):
            raise ValueError("a batch needs at least one position")
        return dataset._index.block(picked(dataset._selection, positions), maps)

    def at_epoch(self, epoch: int | None) -> Dataset:
        """The same records, in another epoch's order if they were shuffled."""
        last = self._dataset._last_shuffle
        if last is None or epoch is None or epoch == last.epoch:
            return self._dataset
        return self._dataset._with(_selection=last.before).shuffle(last.seed, epoch)
