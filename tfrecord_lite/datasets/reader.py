"""The streaming readers: `read`, `read_records`, `read_batches` and `count`.

A record's way from disk to array:

1. `storage/sources.py` turns the source into a list of files. For a `Dataset`, `views.py` does.
2. `passes.py` gives one rank's records, in order or shuffled, as blocks of verified payloads.
   `RecordReader` handles the damage between them, and applies the selection.
3. `features/decoder.py` turns a block into dicts, or into columns, which `batching.py` cuts into
   batches.

Sources and options are checked at the call. Records are read when the result is iterated.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar, overload

import numpy as np
from google.protobuf.message import Message

from tfrecord_lite._arguments import check_int
from tfrecord_lite._arrays import Array
from tfrecord_lite._progress import progress_bar
from tfrecord_lite._threads import prefetch_map
from tfrecord_lite.datasets.batching import decode_batches, located
from tfrecord_lite.datasets.key_edits import KeyEdits
from tfrecord_lite.datasets.order.shuffling import Shuffle
from tfrecord_lite.datasets.passes import SOURCE_START, FilePass, Start, ViewPass
from tfrecord_lite.datasets.read_options import Event, OnCorrupt, ReadOptions
from tfrecord_lite.datasets.selection import Selection
from tfrecord_lite.datasets.views import ViewFiles, find_source
from tfrecord_lite.datasets.where.conditions import Where
from tfrecord_lite.datasets.where.matcher import Matcher
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.decoder import Decoder, Schema, decoder_for
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.sources import Source
from tfrecord_lite.storage.urls import StorageOptions

MessageT = TypeVar("MessageT", bound=Message)

# `read` makes dicts for this many records at a time.
_MAX_ROWS = 4096


def read_records(
    source: Source,
    *,
    where: Where = None,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    shuffle: Shuffle | None = None,
    shard: tuple[int, int] | None = None,
    storage_options: StorageOptions = None,
) -> Iterator[bytes]:
    """Read each record's payload as bytes, whatever it holds.

    Both checksums of every record are verified. Threads may read ahead, and end with the iterator.
    After a fork, parent and child can both continue it, and each gets all the remaining records.
    The child gets an `OSError` instead on a pipe or an open stream, or if a file has grown.

    Args:
        source: A path, glob, folder, `name@10`, URL or binary stream, or a list of these.
            It may also be a `Dataset` or a view of one, other than `map`. That gives the view's
            records as they are stored, in its order.
        where: A condition such as `"label = 3"`, or a list of conditions that must all hold. Only
            the records that match are given. Its keys need not be in any schema.
        compression: `"gzip"`, `"zlib"` or None. `"auto"` detects it from each file's content.
        on_corrupt: What to do at damaged data. `"raise"` stops. `"skip"` warns and continues at
            the next valid record. A function is called with each error, and reading continues
            unless it raises.
        max_record_bytes: The largest payload that is accepted.
        shuffle: A `Shuffle`, to interleave the files and shuffle their records.
        shard: `(rank, world)`, to read one of `world` parts. Each record is in exactly one part.
        storage_options: Settings for the fsspec file system of a URL, such as credentials.

    Returns:
        An iterator of payloads. The records before an error are delivered before it is raised.

    Raises:
        FileNotFoundError: An entry of `source` names no file.
        CorruptRecordError: A file is damaged, truncated or not a TFRecord file.
        RecordTooLargeError: A payload is larger than `max_record_bytes`.
        ValueError: A condition cannot be parsed, does not suit the kind of its key, or names a key
            that no record has. The last is known only at the end.
        OSError: A file cannot be read, or is replaced or shortened while it is being read.

    Example:
        for payload in tfr.read_records("train@8", on_corrupt="skip"):
            print(len(payload))
    """
    options = ReadOptions(
        compression, on_corrupt, max_record_bytes, storage_options, shuffle, shard
    )
    reader = RecordReader(source, options, selection=Selection(where))
    return each_payload(reader.blocks())


@overload
def read(
    source: Source,
    schema: type[MessageT],
    *,
    where: Where = ...,
    compression: Compression = ...,
    on_corrupt: OnCorrupt = ...,
    max_record_bytes: int = ...,
    shuffle: Shuffle | None = ...,
    shard: tuple[int, int] | None = ...,
    storage_options: StorageOptions = ...,
) -> Iterator[MessageT]: ...
@overload
def read(
    source: Source,
    schema: Mapping[str, Any] | Collection[str] | None = ...,
    *,
    where: Where = ...,
    compression: Compression = ...,
    on_corrupt: OnCorrupt = ...,
    max_record_bytes: int = ...,
    shuffle: Shuffle | None = ...,
    shard: tuple[int, int] | None = ...,
    storage_options: StorageOptions = ...,
) -> Iterator[dict[str, Any]]: ...
def read(
    source: Source,
    schema: Schema = None,
    *,
    where: Where = None,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    shuffle: Shuffle | None = None,
    shard: tuple[int, int] | None = None,
    storage_options: StorageOptions = None,
) -> Iterator[Any]:
    """Read each record as a dict, or as a protobuf message.

    Args:
        source: See `read_records`.
        schema: A dict from key to spec, a list of keys to select, or a protobuf message class.
            Without a spec, a feature is an int64 or float32 array, a `BytesList`, None if it has
            no kind, or a `FeatureList` of those.
        where, compression, on_corrupt, max_record_bytes, shuffle, shard, storage_options: See
            `read_records`.

    Returns:
        An iterator of dicts, or of messages if `schema` is a message class.

    Raises:
        DecodeError: A record is not an Example, or does not match the schema. The errors of
            `read_records` apply too.

    Example:
        for record in tfr.read("train@8", {"label": int, "image": tfr.Image()}):
            print(record["label"], record["image"].shape)
    """
    options = ReadOptions(
        compression, on_corrupt, max_record_bytes, storage_options, shuffle, shard
    )
    reader = RecordReader(source, options, selection=Selection(where))
    return decode_rows(reader.blocks(), decoder_for(schema, search=reader.search))


def read_batches(
    source: Source,
    schema: Schema = None,
    *,
    batch_size: int = 1024,
    drop_last: bool = False,
    threads: int | None = None,
    where: Where = None,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    shuffle: Shuffle | None = None,
    shard: tuple[int, int] | None = None,
    storage_options: StorageOptions = None,
) -> Iterator[dict[str, Any]]:
    """Read batches of records as dicts of columns. This is the fastest way to read.

    Args:
        source: See `read_records`.
        schema: A dict from key to spec, or a list of keys to select. Without a spec, a column is
            a `Ragged`, in which an absent feature looks like an empty one.
        batch_size: The number of records per batch. A batch may span several files.
        drop_last: Whether to leave out a last batch that is not full.
        threads: How many threads read and decode ahead of the consumer, up to one per core. With 0,
            the caller's thread does everything. The default follows the cores, which the workers
            of a `DataLoader` divide.
        where, compression, on_corrupt, max_record_bytes, shuffle, shard, storage_options: See
            `read_records`.

    Returns:
        An iterator of dicts from key to column, with one row per record. The arrays are writable,
        and further reading never changes them.

    Raises:
        DecodeError: A record is not an Example, or does not match the schema. The errors of
            `read_records` apply too.

    Example:
        for batch in tfr.read_batches("train@8", {"label": int}, batch_size=256):
            print(batch["label"].mean())
    """
    batch_size = check_int("batch_size", batch_size, minimum=1)
    options = ReadOptions(
        compression, on_corrupt, max_record_bytes, storage_options, shuffle, shard, threads
    )
    reader = RecordReader(source, options, selection=Selection(where))
    decoder = decoder_for(schema, batches=True, search=reader.search)
    return reader.batches(decoder, batch_size, drop_last)


def count(
    source: Source,
    *,
    where: Where = None,
    compression: Compression = "auto",
    on_corrupt: OnCorrupt = "raise",
    max_record_bytes: int = MAX_RECORD_BYTES,
    shuffle: Shuffle | None = None,
    shard: tuple[int, int] | None = None,
    storage_options: StorageOptions = None,
) -> int:
    """Count the records, verifying each one.

    Args:
        source, where, compression, on_corrupt, max_record_bytes, shuffle, shard, storage_options:
            See `read_records`.

    Returns:
        The number of records that `read_records` gives with the same arguments.

    Raises:
        CorruptRecordError: A file is damaged. The other errors of `read_records` apply too.
    """
    options = ReadOptions(
        compression, on_corrupt, max_record_bytes, storage_options, shuffle, shard
    )
    files = find_source(source, storage_options, inspecting=True)
    reader = RecordReader(files, options, selection=Selection(where))
    return reader.count()


class RecordReader:
    """The files of a source and the options to read them with. Every streaming reader uses it.

    `events` reads this rank's records. `blocks` applies `on_corrupt`, then `selection` and then
    `edits` to them. The other methods give the same records in other forms.

    Attributes:
        files: All files of the source, including those that `shard` assigns to other ranks. For a
            view, they are `ViewFiles`.
        is_whole_source: Whether `shard` and the view, if any, leave out no record of the files.
        options: How each file is scanned.
        is_repeatable: Whether the source can be read more than once.
        search: Looks for a key in the whole source. None unless that is repeatable.
    """

    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        *,
        selection: Selection | None = None,
        edits: KeyEdits | None = None,
        may_stop: bool = False,
    ) -> None:
        """`may_stop` says that only the start of a shuffled pass may be used."""
        self._selection = selection or Selection()
        self._edits = edits
        self.options = options
        self.files = files = find_source(source, options.storage_options)
        self.is_repeatable = all(file.is_repeatable for file in files)
        self._pass = (
            ViewPass(files, options)
            if isinstance(files, ViewFiles)
            else FilePass(files, options, may_stop=may_stop)
        )
        self.is_whole_source, self.search = self._pass.is_whole, self._pass.search

    def events(self, start: Start = SOURCE_START, *, to_decode: bool = False) -> Iterator[Event]:
        """Blocks of valid records, and the errors between them. `on_corrupt` is not applied.

        `to_decode` asks for blocks of the size that is best for decoding them as columns.
        """
        return self._pass.events(start, to_decode=to_decode)

    def blocks(self) -> Iterator[Block]:
        """Blocks of the selected records, with `on_corrupt` applied to the errors between them."""
        selection = self._selection
        if selection.conditions:
            matcher = Matcher(selection.conditions, self.search)
            blocks = selection.cut_matches(
                matcher, self._matches(matcher), is_whole_source=self.is_whole_source
            )
        else:
            # An index also counts the damaged records that would be skipped.
            options = self.options
            can_jump = options.on_corrupt == "raise" and options.compression in ("auto", None)
            start = self._pass.start_near(selection.start) if can_jump else SOURCE_START
            blocks = selection.cut(self._valid_blocks(start), start.skipped)
        if self._edits:
            is_whole_source = selection.is_everything and self.is_whole_source
            blocks = self._edits.apply(blocks, is_whole_source=is_whole_source, search=self.search)
        yield from blocks

    def without_damage_reports(self) -> RecordReader:
        """A reader of the same records, for an extra pass that must not report damage again."""
        reader = copy.copy(self)
        reader.options = self.options.without_damage_reports()
        return reader

    def count(self) -> int:
        """The number of selected records."""
        if not self._selection.conditions or self._selection.is_cut:
            return sum(map(len, self.blocks()))
        matcher = Matcher(self._selection.conditions, self.search)
        total = sum(int(np.count_nonzero(mask)) for _, mask in self._matches(matcher))
        matcher.finish(is_whole_source=self.is_whole_source)
        return total

    def records(self) -> Iterator[tuple[bytes, str, int]]:
        """Each valid record's payload, the name of its file, and its index in that file."""
        return each_record(self.blocks())

    def batches(
        self, decoder: Decoder, batch_size: int, drop_last: bool
    ) -> Iterator[dict[str, Any]]:
        """Dicts of columns, with `on_corrupt` applied."""
        # A selection has threads of its own, and may take very long to find its next record.
        is_plain = self._selection.is_everything and not self._edits
        yield from decode_batches(
            self._restartable(to_decode=True) if is_plain else self.blocks,
            decoder,
            self.options,
            batch_size=batch_size,
            drop_last=drop_last,
            is_repeatable=self.is_repeatable and is_plain,
        )

    def _valid_blocks(self, start: Start) -> Iterator[Block]:
        threads = 1 if self.is_repeatable and self._pass.needs_prefetch() else 0
        for event in prefetch_map(self._restartable(start), lambda event: event, threads=threads):
            if isinstance(event, Block):
                yield event
            else:
                self.options.handle(event)

    def _matches(self, matcher: Matcher) -> Iterator[tuple[Block, Array]]:
        make_events = self._restartable(to_decode=True)
        return matcher.matches(make_events, self.options, is_repeatable=self.is_repeatable)

    def _restartable(
        self, start: Start = SOURCE_START, *, to_decode: bool = False
    ) -> Callable[[], Iterator[Event]]:
        """`events` for `prefetch_map`, which calls it again after a fork to find its position."""
        has_started = False

        def make_events() -> Iterator[Event]:
            nonlocal has_started
            if has_started:
                self._pass.check_restart()
            has_started = True
            return self.events(start, to_decode=to_decode)

        return make_events


def decode_rows(blocks: Iterable[Block], decoder: Decoder) -> Iterator[Any]:
    """One decoded value per record. A `DecodeError` names its record's file and index."""
    for block in blocks:
        for start in range(0, len(block), _MAX_ROWS):
            part = block[start : start + _MAX_ROWS]
            try:
                yield from decoder.rows(part.payloads)
            except DecodeError as error:
                raise located(error, part) from None
    decoder.refuse_misspelt_keys()


def each_record(blocks: Iterable[Block]) -> Iterator[tuple[bytes, str, int]]:
    """Each record's payload, the name of its file, and its index in that file."""
    for block in blocks:
        yield from zip(block.payloads, block.paths.tolist(), block.indexes.tolist(), strict=True)


def with_progress(
    blocks: Iterable[Block], *, shown: bool, label: str, total: int | None = None
) -> Iterator[Block]:
    """The blocks, counted in a progress bar."""
    with progress_bar(shown=shown, total=total, label=label) as bar:
        for block in blocks:
            yield block
            bar.update(len(block))


def each_payload(blocks: Iterable[Block]) -> Iterator[bytes]:
    for block in blocks:
        yield from block.payloads
