"""Printing what `verify` and `repair` found."""

from __future__ import annotations

from typing import Any

from tfrecord_lite._wording import and_more, counted, location, printable
from tfrecord_lite.errors import CorruptRecordError, NotTFRecordError
from tfrecord_lite.storage.shards import UnfinishedWriteError
from tfrecord_lite.tools.verify import Report

_MAX_LINES = 200


def report_as_json(report: Report) -> dict[str, Any]:
    errors = [
        {
            "type": type(error).__name__,
            "path": error.path,
            "index": error.index,
            "offset": error.offset,
            "length": error.length,
            "guessed": getattr(error, "guessed", False),
            "reason": getattr(error, "reason", str(error)),
            "message": str(error),
        }
        for error in report.errors
    ]
    return {"ok": report.ok, "files": report.files, "records": report.records, "errors": errors}


def print_faults(report: Report) -> None:
    for error in report.errors[:_MAX_LINES]:
        line = str(error)
        # The advice for ordinary damage is always the same, so the summary gives it once.
        has_own_advice = isinstance(error, NotTFRecordError | UnfinishedWriteError)
        if isinstance(error, CorruptRecordError) and not has_own_advice:
            where = location(error.path, error.index, error.offset)
            line = f"{where}: {error.reason} ({counted(error.length, 'byte')})"
        print(printable(line))
    if more := and_more(len(report.errors) - _MAX_LINES):
        print(f"...{more}; --json lists them all")
