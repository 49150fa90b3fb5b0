"""Temporary files of records, for what does not fit in memory."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress

from tfrecord_lite.datasets.reader import read_records
from tfrecord_lite.framing.checksums import footer_for, header_for
from tfrecord_lite.storage.atomic import resolve_path


def scratch_folder(output: str) -> str | None:
    """Beside a local output, which needs that room anyway. The system's folder may be in memory."""
    place = resolve_path(output)
    return (os.path.dirname(place) or ".") if isinstance(place, str) else None


class ScratchFile:
    """Written, then read once. It has no name, so it is gone even if the process is killed.

    It holds frames like any other file, so a payload is never on disk without its checksum.
    """

    def __init__(self, folder: str | None) -> None:
        self._file = tempfile.TemporaryFile(prefix=".", dir=folder)  # noqa: SIM115
        self._folder = folder
        self._largest = 0

    def extend(self, payloads: Iterable[bytes]) -> int:
        """Add the payloads, and return how many they were."""
        count = 0
        for payload in payloads:
            try:
                self._file.writelines((header_for(len(payload)), payload, footer_for(payload)))
            except OSError as error:
                raise self._explained(error) from error
            self._largest = max(self._largest, len(payload))
            count += 1
        return count

    def payloads(self) -> Iterator[bytes]:
        try:
            self._file.seek(0)
        except OSError as error:
            raise self._explained(error) from error
        yield from read_records(self._file, compression=None, max_record_bytes=self._largest)

    def __enter__(self) -> ScratchFile:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        # On a full disk, closing fails to write a buffer that nobody needs any more.
        with suppress(OSError):
            self._file.close()

    def _explained(self, error: OSError) -> OSError:
        return OSError(
            error.errno,
            f"cannot write a temporary file in {self._folder or tempfile.gettempdir()!r}: "
            f"{error.strerror}. That folder needs room for all the records, uncompressed.",
        )
