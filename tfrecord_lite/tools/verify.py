"""Listing all damage, and copying what is intact."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.read_options import Event, ReadOptions, with_final_error
from tfrecord_lite.datasets.splits import refuse_output_in_source
from tfrecord_lite.datasets.views import ViewFiles, find_source
from tfrecord_lite.datasets.writer import Writer
from tfrecord_lite.errors import CorruptRecordError, RecordTooLargeError
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.compression import Compression
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.atomic import make_parent_folder, refuse_existing
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.paths import OutputPath, name_of, resolve_path
from tfrecord_lite.storage.shards import UnfinishedWriteError
from tfrecord_lite.storage.sources import Source, entries_of, refuse_to_overwrite
from tfrecord_lite.storage.urls import StorageOptions


@dataclass(eq=False)
class Report:
    """What `verify` or `repair` found. It is true if there are no errors.

    Attributes:
        files: The number of files that were checked.
        records: The number of intact records.
        errors: Every error, in the order of the source.
        output: The file that `repair` wrote. None if it wrote nothing, and for `verify`.
    """

    files: int = 0
    records: int = field(default=0, init=False)
    errors: list[CorruptRecordError | RecordTooLargeError] = field(default_factory=list, init=False)
    output: str | None = field(default=None, init=False)

    @property
    def ok(self) -> bool:
        """Whether there are no errors."""
        return not self.errors

    @property
    def lost_bytes(self) -> int:
        """The total size of the damaged byte ranges, uncompressed. More may have been cut off."""
        return sum(error.length for error in self._damage())

    @property
    def guesses(self) -> int:
        """How many times the start of the next record after damage had to be guessed."""
        return sum(error.guessed for error in self._damage())

    def _add(self, event: Event | RecordTooLargeError) -> None:
        if isinstance(event, Block):
            self.records += len(event)
        else:
            self.errors.append(event)

    def _damage(self) -> list[CorruptRecordError]:
        return [error for error in self.errors if isinstance(error, CorruptRecordError)]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"<Report: files={self.files}, records={self.records}, errors={len(self.errors)}>"


class _NoIntactRecords(Exception):
    """Makes the writer discard its output."""


def verify(
    source: Source,
    *,
    compression: Compression = "auto",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> Report:
    """Check both checksums of every record in every file, continuing after damage.

    Args:
        source, compression, max_record_bytes, storage_options: See `read_records`.
        progress: Show a progress bar, if standard error is a terminal.

    Returns:
        The counts and all errors. Files that a killed writer left half replaced are an error too.

    Raises:
        FileNotFoundError: `source` names no file, or a shard is missing.

    Example:
        for error in tfr.verify("train@4").errors:
            print(error.path, error.offset, error.reason)
    """
    options = ReadOptions(compression, "skip", max_record_bytes)
    files, report = files_to_verify(source, storage_options)
    for event in _events(files, options, progress):
        report._add(event)
    return report


def files_to_verify(
    source: Source, storage_options: StorageOptions
) -> tuple[list[RecordFile], Report]:
    """The files, and a new report that lists any unfinished writes among them."""
    report = Report()
    try:
        files = find_source(
            source, storage_options, inspecting=True, on_unfinished=report.errors.append
        )
    except UnfinishedWriteError as error:
        # Some of the shards do not exist yet.
        files, report.errors = [], [error.with_traceback(None)]
    report.files = len(files)
    return files, report


def repair(
    source: Source,
    output: OutputPath,
    *,
    compression: Compression = "auto",
    overwrite: bool = False,
    input_compression: Compression = "auto",
    max_record_bytes: int = MAX_RECORD_BYTES,
    storage_options: StorageOptions = None,
    progress: bool = False,
) -> Report:
    """Copy the intact records to a new file. If there is damage and no intact record, write none.

    Args:
        source: See `read_records`.
        output: A path or URL. A missing folder is created.
        compression: The compression of `output`. See `Writer`.
        overwrite: Replace `output` if it exists.
        input_compression: The compression of `source`. `"auto"` detects it from the content.
        max_record_bytes: See `read_records`.
        storage_options: Settings for the file system of the URLs in `source` and `output`.
        progress: Show a progress bar, if standard error is a terminal.

    Returns:
        What was kept, lost and guessed, and the file that was written.

    Raises:
        FileExistsError: The output exists, and `overwrite` is False.
        ValueError: The output would overwrite an input, or is inside a source folder.
        CorruptRecordError: A killed writer left the files half replaced. Repair cannot fix that.

    Example:
        report = tfr.repair("damaged.tfrecord", "rescued.tfrecord")
        print(report.records, report.lost_bytes)
    """
    options = ReadOptions(input_compression, "skip", max_record_bytes)
    entries = entries_of(source)
    files = find_source(entries, storage_options)
    path = resolve_path(output, storage_options)
    refuse_to_overwrite(files, [path])
    refuse_output_in_source(entries, path, storage_options)
    refuse_existing(path, overwrite=overwrite)
    make_parent_folder(path)
    report = Report(len(files))
    with suppress(_NoIntactRecords), Writer(path, compression=compression) as writer:
        for event in _events(files, options, progress):
            report._add(event)
            if isinstance(event, Block):
                for payload in event.payloads.tolist():
                    writer.write(payload)
        if report.errors and not report.records:
            raise _NoIntactRecords
        report.output = name_of(path)
    return report


def _events(
    files: list[RecordFile], options: ReadOptions, progress: bool
) -> Iterator[Event | RecordTooLargeError]:
    if isinstance(files, ViewFiles):
        with progress_bar(shown=progress, total=len(files.numbers)) as bar:
            for event in with_final_error(files.events(options)):
                yield event
                bar.update(len(event) if isinstance(event, Block) else 1)
        return
    sizes = [file.size() or 0 for file in files]
    with progress_bar(shown=progress, total=sum(sizes) or None, unit="B") as bar:
        for file, size in zip(files, sizes, strict=True):
            shown = 0
            with file.open() as stream:
                for event in with_final_error(options.scan_open(file, stream)):
                    yield event
                    position = max(stream.tell(), shown) if size else 0
                    bar.update(position - shown)
                    shown = position
            bar.update(size - shown)
