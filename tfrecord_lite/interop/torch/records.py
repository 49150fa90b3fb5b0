"""A map-style dataset that decodes a whole batch at once, and its collate function."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, SupportsIndex

import torch.utils.data

from tfrecord_lite.datasets.batching import located
from tfrecord_lite.datasets.dataset import Dataset, DatasetInternals
from tfrecord_lite.datasets.order.positions import check_position
from tfrecord_lite.datasets.random_access import MemoryMaps
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.decoder import Decoder, decoder_for
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.interop.torch.columns import as_tensors, check_transform


class Records(torch.utils.data.Dataset[Any]):
    """A map-style dataset that decodes each batch at once, into the columns that `Batches` gives.

    Pass it to a `DataLoader` with `collate_fn=collate`. The sampler decides the order, so
    Lightning, Accelerate and torchdata shuffle, shard and resume it by themselves.

    `records[i]` is one record, as a read-only mapping of tensors and without `transform`.
    `records[[i, j]]` and `records[i:j]` are whole batches, after `transform`. `Subset` works, and
    so does a `ConcatDataset` of `Records` with one schema and transform.

    Args:
        dataset: A `Dataset`, or a view of one. After `map`, and for a `detection.Dataset`, each
            batch is a list of items.
        transform: A function that gets each batch in the worker, before its arrays become tensors.

    Raises:
        TypeError: `dataset` is not a `Dataset`.

    Example:
        records = tfrt.Records(tfr.Dataset("train@8", schema))
        loader = DataLoader(records, batch_size=256, shuffle=True, collate_fn=tfrt.collate)
    """

    def __init__(self, dataset: Dataset, *, transform: Callable[[Any], Any] | None = None) -> None:
        if not isinstance(dataset, Dataset):
            raise TypeError(
                f"Records takes a tfrecord_lite.Dataset or a view of one, not {dataset!r:.60}. "
                "Use Records(Dataset(source, schema))."
            )
        self._dataset, self._internals = dataset, DatasetInternals(dataset)
        self._transform = check_transform(transform)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: SupportsIndex | Sequence[int] | slice) -> Any:
        if isinstance(index, slice):
            return self._batch([*range(len(self))[index]])
        if not isinstance(index, SupportsIndex) or getattr(index, "shape", None):
            return self._batch(index)
        position = operator.index(index)
        check_position(len(self), position)
        if self._internals.has_columns:
            return _LazyRecord(self, position)
        if self._transform:
            raise TypeError(
                "the transform of this Records takes whole batches, but one item was asked for, as "
                "ConcatDataset does. Make one Dataset of all the files, or transform with `map`."
            )
        return as_tensors(self._dataset[position])

    def __getitems__(self, positions: Sequence[int]) -> list[Any]:
        """A `DataLoader` calls this to fetch a batch, and passes the result to `collate`."""
        # Frameworks wrap the collate function, and expect its argument to be a list.
        return [_NeedsTfrecordLiteCollate(self._batch(positions))]

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_decoder", "_maps")}

    @cached_property
    def _decoder(self) -> Decoder:
        return decoder_for(self._internals.schema, batches=True, search=self._internals.search)

    @cached_property
    def _maps(self) -> MemoryMaps:
        return MemoryMaps(min_ranges=1)

    def _batch(self, positions: Any) -> Any:
        if not self._internals.has_columns:
            return self._finish(self._dataset.__getitems__(positions))
        return self._decode(self._read(positions))

    def _read(self, positions: Any) -> Block:
        return self._internals.block(positions, self._maps)

    def _decode(self, block: Block) -> Any:
        try:
            columns = self._decoder.batch(block.payloads)
        except DecodeError as error:
            raise located(error, block) from None
        return self._finish(columns)

    def _finish(self, batch: Any) -> Any:
        return as_tensors(self._transform(batch) if self._transform else batch)


def collate(items: Any) -> Any:
    """The `collate_fn` for a `DataLoader` over `Records`.

    Args:
        items: What the `DataLoader` fetched, or a list of single records such as `records[0]`.

    Returns:
        The batch, after the `transform` of its `Records`: a dict of columns, or a list of items if
        the dataset has no columns.

    Raises:
        ValueError: The records come from several `Records` whose schemas or transforms differ.
    """
    if not isinstance(items, list) or not items:
        return items
    if isinstance(items[0], _NeedsTfrecordLiteCollate):
        return items[0].batch
    if not all(isinstance(item, _LazyRecord) for item in items):
        return as_tensors(items)

    # A wrapper such as ConcatDataset has fetched the records one at a time.
    first, blocks = items[0].records, []
    for records, group in groupby(items, lambda item: item.records):
        is_compatible = records is first or (
            records._internals.schema == first._internals.schema
            and records._transform == first._transform
        )
        if not is_compatible:
            raise ValueError(
                "a batch cannot hold records from several Records unless they have the same schema "
                "and the same transform"
            )
        blocks.append(records._read([item.position for item in group]))
    return first._decode(Block.join(blocks))


class _NeedsTfrecordLiteCollate:
    """A finished batch. PyTorch's default collate function refuses it, and prints this name."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch


class _LazyRecord(Mapping[str, Any]):
    """One record, decoded on first use. `collate` reads it again, so it must not be changed."""

    def __init__(self, records: Records, position: int) -> None:
        self.records = records
        self.position = position

    @cached_property
    def _values(self) -> dict[str, Any]:
        values: dict[str, Any] = as_tensors(self.records._dataset[self.position])
        return values

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)
