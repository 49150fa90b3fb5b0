"""Turning an unreadable frame into an error that gives its extent, its cause and what to do."""

from __future__ import annotations

from tfrecord_lite._wording import counted
from tfrecord_lite.errors import (
    CorruptRecordError,
    NotTFRecordError,
    TruncatedRecordError,
    argument,
)
from tfrecord_lite.framing import causes
from tfrecord_lite.framing.checksums import FRAME_BYTES, HEADER_BYTES
from tfrecord_lite.framing.compression import StreamFault
from tfrecord_lite.framing.resync import MAX_BYTES_BEFORE_FIRST_RECORD, Resume, Resync
from tfrecord_lite.framing.streams import Window

_STOPPED_EARLY = "a download or a writer that stopped early"
_LINE_ENDINGS = (
    "line endings seem to have been converted ({change}), as a text-mode transfer or Git's "
    "autocrlf does: transfer the file as binary"
)
# Looking for converted line endings reads the record again, so only early faults are sampled.
_SAMPLE_BYTES = 4 << 20
_SAMPLED_FAULTS = 32


class Diagnosis:
    def __init__(self, window: Window, resync: Resync, path: str) -> None:
        self._window = window
        self._resync = resync
        self._path = path
        self._faults = 0
        self._line_endings: str | None = None

    def fault_at(self, offset: int, index: int, length: int | None) -> CorruptRecordError:
        """The error for the frame at `offset`, with `length` None if its header is invalid.

        Reading resumes at the end of the error's byte range. If the file has no intact frame and
        looks like another format, the error is raised instead, so that it cannot be skipped.
        """
        window = self._window
        self._faults += 1
        has_no_first_header, other_format = offset == 0 and length is None, None
        if has_no_first_header:
            window.reach(causes.HEAD_BYTES)
            other_format = causes.instead_of_records(bytes(window.view(0, causes.HEAD_BYTES)))
        sample, missing = self._sample(offset, length)

        kind, reason, resume = self._find_extent(offset, length)
        if has_no_first_header and not resume.found and not other_format:
            self._refuse_if_search_gave_up(resume, sample)
        advice = (
            "Fetch the file again if you can. To use its intact records, run `tfrecord-lite "
            f"repair`, or read it with {argument('on_corrupt', 'skip')}."
        )
        is_truncated = kind is TruncatedRecordError and not resume.found
        is_unproven = resume.guessed or not resume.found
        if other_format and is_unproven:
            kind, reason, advice = NotTFRecordError, other_format.reason, other_format.advice
        elif is_truncated and (fault := window.source.fault):
            kind, reason, resume = self._skip_stream_fault(fault)
        elif cause := self._cause(sample, missing, offset, length, resume):
            reason += f": {cause}"
        elif is_truncated:
            reason += f", as after {_STOPPED_EARLY}"
        elif window.source.compression:
            reason += (
                f"; damage inside a {window.source.compression} stream may lose the rest of it"
            )
        elif has_no_first_header and not resume.found:
            kind, advice = NotTFRecordError, "Check the path, and how the file was written."
            reason = (
                f"this is not a TFRecord file: no record is in its first {resume.offset:,} bytes, "
                f"which start with {sample[:HEADER_BYTES].hex(' ')}"
            )
        if resume.guessed:
            reason += f"; the next record is guessed to start at byte {resume.offset}"

        error = kind(
            reason,
            path=self._path,
            index=index,
            offset=offset,
            length=resume.offset - offset,
            guessed=resume.guessed,
            advice=advice,
        )
        if other_format and not resume.found:
            raise error
        return error

    def _refuse_if_search_gave_up(self, resume: Resume, sample: bytes) -> None:
        compression = self._window.source.compression
        if compression and resume.offset >= MAX_BYTES_BEFORE_FIRST_RECORD:
            raise NotTFRecordError(
                f"this is not a TFRecord file: its {compression} stream has no record in the first "
                f"{MAX_BYTES_BEFORE_FIRST_RECORD >> 20} MiB, which start with "
                f"{sample[:HEADER_BYTES].hex(' ')}",
                path=self._path,
                length=resume.offset,
                advice="Check the path. If the start of the file is damaged, decompress it and "
                "run `tfrecord-lite repair` on the result.",
            )

    def _sample(self, offset: int, length: int | None) -> tuple[bytes, int]:
        """The damaged bytes, and how many seem to be missing, before the window moves on."""
        if self._faults > _SAMPLED_FAULTS:
            return bytes(self._window.view(offset, offset + FRAME_BYTES)), 0
        size = min(length or 256, _SAMPLE_BYTES)
        missing = self._resync.missing_bytes(offset, size) if size == length else 0
        return bytes(self._window.view(offset, offset + FRAME_BYTES + size)), missing

    def _find_extent(
        self, offset: int, length: int | None
    ) -> tuple[type[CorruptRecordError], str, Resume]:
        window, resync = self._window, self._resync
        if length is None:
            if window.reach(offset + HEADER_BYTES):
                reason = "the length does not match its checksum"
                return CorruptRecordError, reason, resync.after_bad_header(offset)
            left = window.end - offset
            reason = f"the file ends {counted(left, 'byte')} into a 12-byte header"
            return TruncatedRecordError, reason, Resume(window.end, found=False)
        if window.holds(offset + FRAME_BYTES + length):
            reason = f"the payload of {length:,} bytes does not match its checksum"
            return CorruptRecordError, reason, resync.after_bad_payload(offset, length)
        left = max(window.source.size or 0, window.end) - offset
        reason = (
            f"the record takes {length + FRAME_BYTES:,} bytes, but the file ends after {left:,}"
        )
        return TruncatedRecordError, reason, resync.after_truncated_record(offset)

    def _skip_stream_fault(
        self, fault: StreamFault
    ) -> tuple[type[CorruptRecordError], str, Resume]:
        """Report a fault in the compression, and let the window continue after it."""
        self._window.source.fault = None
        self._window.ended = not fault.resumes
        resume = Resume(self._window.end, guessed=fault.resumes)
        if fault.truncated:
            return TruncatedRecordError, f"{fault.reason}, as after {_STOPPED_EARLY}", resume
        later = "; a later gzip member follows" if fault.resumes else ""
        return CorruptRecordError, fault.reason + later, resume

    def _cause(
        self, sample: bytes, missing: int, offset: int, length: int | None, resume: Resume
    ) -> str | None:
        window = self._window
        tail = bytes(window.view(max(offset, resume.offset - 8), resume.offset))
        is_truncated = not window.holds(
            offset + (HEADER_BYTES if length is None else FRAME_BYTES + length)
        )
        is_last = not window.reach(resume.offset + 1)
        if is_last and not is_truncated and not any(tail):
            return f"the file has a zero-filled tail, as left by a crash or {_STOPPED_EARLY}"
        if length is None and not is_truncated and not any(sample[:HEADER_BYTES]):
            return "there are zeros where a record should be, as after a crash or a failed disk"
        if resume.found and not resume.guessed:
            return None
        has_grown = resume.offset > offset + FRAME_BYTES + (length or 0)
        if has_grown and causes.gained_carriage_returns(sample):
            self._line_endings = _LINE_ENDINGS.format(change="LF to CR LF")
        elif causes.lost_carriage_returns(sample, missing):
            self._line_endings = _LINE_ENDINGS.format(change="CR LF to LF")
        return self._line_endings
