"""Finding where to resume reading after damage.

A payload may itself contain frames, so a frame that passes both checksums proves nothing. An offset
is proven when the damaged record's own length or payload checksum shows that it ends there. Any
other offset is a guess, and is reported as one. One case goes unnoticed: after bytes are lost, a
nested frame may land exactly where a record should start.

Failed checksum attempts have a budget that grows with the offset, so recovery stays linear. Once
the budget is used up, only records whose payloads contain frames are lost.
"""

from __future__ import annotations

from bisect import bisect_left
from typing import NamedTuple

from crc32c import crc32c

from tfrecord_lite.framing.checksums import (
    CHECKSUM,
    FOOTER_BYTES,
    FRAME_BYTES,
    HEADER_BYTES,
    LENGTH,
    find_headers,
    header_for,
    mask,
    payload_matches,
)
from tfrecord_lite.framing.streams import Window

# A compressed file can expand a thousandfold, so the search for its first record is limited.
MAX_BYTES_BEFORE_FIRST_RECORD = 64 << 20

_SEARCH_CHUNK_BYTES = 1 << 17
# How far past a guess to look for proof that the guess lies inside a payload.
_LOOK_AHEAD_BYTES = 16 << 20
_CHECKSUM_BUDGET_BYTES = 1 << 30
# Handling one header in Python takes about as long as a checksum over this many bytes.
_BYTES_PER_VISIT = 1 << 14
# The same for the look-ahead's budget. Tiny records would otherwise make it last for seconds.
_LOOK_AHEAD_BYTES_PER_VISIT = 256


class Resume(NamedTuple):
    offset: int
    guessed: bool = False
    # False when the search stopped, at the end of the stream or at its limit, with no result.
    found: bool = True


class Resync:
    def __init__(self, window: Window, max_record_bytes: int, max_search_bytes: float) -> None:
        self._window = window
        self._max_record_bytes = max_record_bytes
        self._max_search_bytes = max_search_bytes
        self._headers = _HeaderFinder(window)
        self._failed_checksum_bytes = 0
        self._failed_look_ahead_bytes = 0

    def is_intact(self, offset: int, length: int) -> bool:
        """Whether a payload of `length` bytes after the header at `offset` matches its checksum."""
        end = offset + FRAME_BYTES + length
        if length > self._max_record_bytes or self._window.is_past_the_end(end):
            return False
        if self._is_over_budget(offset) and self._headers.first(offset + 1, end) is not None:
            return False
        if not self._window.reach(end):
            return False
        if payload_matches(self._window.view(offset, end)):
            return True
        self._failed_checksum_bytes += length
        return False

    def after_bad_header(self, offset: int) -> Resume:
        end = self._end_by_stored_length(offset)
        if end is not None:
            return Resume(end)
        return self._search(offset, _RunningChecksum(self._window, offset + HEADER_BYTES))

    def after_bad_payload(self, offset: int, length: int) -> Resume:
        """Trust the header's length only if it lines up: bytes may have been added or lost."""
        window, end = self._window, offset + FRAME_BYTES + length
        if not self._is_over_budget(offset):
            lines_up = (
                not window.reach(end + 1)
                or window.length_at(end) is not None
                or self._end_by_stored_length(end) is not None
            )
            if lines_up and not self._another_frame_reaches(offset, end):
                return Resume(end)
        return self._search(offset, None)

    def after_truncated_record(self, offset: int) -> Resume:
        return self._search(offset, None)

    def missing_bytes(self, offset: int, length: int) -> int:
        """How many bytes the record lacks, if the next header starts inside it. Otherwise 0."""
        end = offset + FRAME_BYTES + length
        header = self._headers.first(offset + 1, end)
        return 0 if header is None else end - header

    def _is_over_budget(self, offset: int) -> bool:
        return self._failed_checksum_bytes > _CHECKSUM_BUDGET_BYTES + 16 * offset

    def _end_by_stored_length(self, offset: int) -> int | None:
        """Try the lengths that a slightly damaged header may have held."""
        if not self._window.reach(offset + FRAME_BYTES):
            return None
        header = bytes(self._window.view(offset, offset + HEADER_BYTES))
        stored: int = LENGTH.unpack_from(header)[0]
        flipped = (stored ^ 1 << bit for bit in range(64))
        lengths = [n for n in flipped if header_for(n)[LENGTH.size :] == header[LENGTH.size :]]
        wrong_bits = int.from_bytes(header, "little") ^ int.from_bytes(header_for(stored), "little")
        if stored <= _LOOK_AHEAD_BYTES or wrong_bits.bit_count() == 1:
            lengths.append(stored)
        return next((offset + FRAME_BYTES + n for n in lengths if self.is_intact(offset, n)), None)

    def _another_frame_reaches(self, offset: int, end: int) -> bool:
        """True if a later record starts inside this one and reaches its end, so bytes were lost."""
        visits = 0
        header = self._headers.first(offset + 1, end)
        while header is not None:
            visits += 1
            length = self._window.length_at(header) or 0
            frame_end = header + FRAME_BYTES + length
            if frame_end == end or (frame_end > end and self.is_intact(header, length)):
                self._failed_checksum_bytes += visits * _BYTES_PER_VISIT
                return True
            header = self._headers.first(header + 1, end)
        return False

    def _search(self, fault: int, checksum: _RunningChecksum | None) -> Resume:
        """Find the first proven header after `fault`, or else the first intact frame."""
        window = self._window
        position, stop = fault + 1, fault + self._max_search_bytes
        if fault == 0 and checksum and window.source.compression:
            stop = min(stop, MAX_BYTES_BEFORE_FIRST_RECORD)
        guess: int | None = None
        visits = budget = 0
        while position < stop:
            if guess is None:
                if checksum:
                    checksum.advance(position - FOOTER_BYTES)
                window.keep = max(fault, position - FRAME_BYTES)
            header = self._headers.first(position, position + _SEARCH_CHUNK_BYTES)
            if header is None:
                position += _SEARCH_CHUNK_BYTES
                if window.reach(position + HEADER_BYTES):
                    continue
                position = window.end
                if checksum and checksum.is_stored_before(position):
                    return Resume(position)
                break
            if checksum and checksum.is_stored_before(header):
                return Resume(header)
            if guess is None and self.is_intact(header, window.length_at(header) or 0):
                guess = header
                budget = 2 * _LOOK_AHEAD_BYTES + header - self._failed_look_ahead_bytes
                stop = header + (min(_LOOK_AHEAD_BYTES, budget) if checksum else 0)
            position = header + 1
            visits += guess is not None
        if guess is None:
            return Resume(position, found=False)
        cost = min(visits * _LOOK_AHEAD_BYTES_PER_VISIT, budget) if checksum else 0
        self._failed_look_ahead_bytes += max(cost, min(position, int(stop)) - guess)
        return Resume(guess, guessed=True)


class _RunningChecksum:
    """The checksum of a payload whose start is known and whose end is not."""

    def __init__(self, window: Window, start: int) -> None:
        self._window = window
        self._summed_to = start
        self._crc = 0

    def advance(self, stop: int) -> None:
        if stop > self._summed_to:
            self._crc = crc32c(self._window.view(self._summed_to, stop), self._crc)
            self._summed_to = stop

    def is_stored_before(self, frame_end: int) -> bool:
        footer = frame_end - FOOTER_BYTES
        self.advance(footer)
        if footer != self._summed_to:
            return False
        return bytes(self._window.view(footer, frame_end)) == CHECKSUM.pack(mask(self._crc))


class _HeaderFinder:
    """Finds headers with a valid checksum, and searches each byte only once."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._found: list[int] = []
        self._searched_to = 0

    def first(self, start: int, stop: int) -> int | None:
        while (at := bisect_left(self._found, start)) == len(self._found):
            if self._searched_to >= stop or not self._search_more():
                return None
        return self._found[at] if self._found[at] < stop else None

    def _search_more(self) -> bool:
        window = self._window
        start = max(self._searched_to, window.keep)
        if not window.reach(start + HEADER_BYTES):
            return False
        stop = min(window.end, start + _SEARCH_CHUNK_BYTES)
        del self._found[: bisect_left(self._found, window.keep)]
        found = find_headers(window.data[start - window.start : stop - window.start])
        self._found += (found + start).tolist()
        self._searched_to = stop - HEADER_BYTES + 1
        return True
