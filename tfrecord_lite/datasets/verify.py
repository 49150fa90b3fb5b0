"""Listing all damage, and copying what is intact."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tfrecord_lite._progress import progress_bar
from tfrecord_lite.datasets.scan import Event, ScanOptions
from tfrecord_lite.datasets.writer import Writer
from tfrecord_lite.errors import CorruptRecordError, RecordTooLargeError
from tfrecord_lite.framing.blocks import Block
from tfrecord_lite.framing.scanner import MAX_RECORD_BYTES
from tfrecord_lite.storage.atomic import OutputPath
from tfrecord_lite.storage.files import RecordFile
from tfrecord_lite.storage.sources import Source, find_files, refuse_to_overwrite


class Report:
    """What `verify` found: the number of `files` and intact `records`, and all `errors`."""

    def __init__(self, files: int = 0) -> None:
        self.files = files
        self.records = 0
        self.errors: list[CorruptRecordError | RecordTooLargeError] = []

    @property
    def ok(self) -> bool:
        return not self.errors

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"<Report: files={self.files}, records={self.records}, errors={len(self.errors)}>"


def verify(
    source: Source,
    *,
    compression: str | None = "auto",
    max_record_bytes: int = MAX_RECORD_BYTES,
    progress: bool = False,
) -> Report:
    """Check both checksums of every record in every file, going on past damage."""
    return _survey(find_files(source), compression, max_record_bytes, progress, lambda _: None)


def repair(
    source: Source,
    output: OutputPath,
    *,
    compression: str | None = "auto",
    max_record_bytes: int = MAX_RECORD_BYTES,
    progress: bool = False,
) -> Report:
    """Copy the intact records to `output`. If damage leaves none, nothing is written."""
    files = find_files(source)
    refuse_to_overwrite(files, [output])
    try:
        with Writer(output) as writer:

            def keep(block: Block) -> None:
                for payload in block.payloads.tolist():
                    writer.write(payload)

            report = _survey(files, compression, max_record_bytes, progress, keep)
            if report.errors and not report.records:
                raise _NothingToKeep
    except _NothingToKeep:
        pass
    return report


class _NothingToKeep(Exception):
    pass


def _survey(
    files: list[RecordFile],
    compression: str | None,
    max_record_bytes: int,
    progress: bool,
    keep: Callable[[Block], None],
) -> Report:
    report = Report(len(files))
    options = ScanOptions(compression, "skip", max_record_bytes)
    sizes = [file.size() or 0 for file in files]
    with progress_bar(shown=progress, total=sum(sizes) or None, unit="B") as bar:
        for file, size in zip(files, sizes, strict=True):
            shown = 0
            with file.open() as stream:
                for event in _with_final_error(options.scan_open(file, stream)):
                    if isinstance(event, Block):
                        report.records += len(event)
                        keep(event)
                    else:
                        report.errors.append(event)
                    position = max(stream.tell(), shown) if size else 0
                    bar.update(position - shown)
                    shown = position
            bar.update(size - shown)
    return report


def _with_final_error(events: Iterator[Event]) -> Iterator[Event | RecordTooLargeError]:
    """An error that ends one file must not end the survey."""
    try:
        yield from events
    except (CorruptRecordError, RecordTooLargeError) as error:
        yield error.with_traceback(None)
