"""One file whose records' places are known: making it so, and reading a record by its place."""

from __future__ import annotations

from operator import ne

from tfrecord_lite.datasets.files import LocalFile, RecordFile
from tfrecord_lite.datasets.indexing.indexes import Layout, layout_of, spread
from tfrecord_lite.datasets.indexing.inflating import cached_copy
from tfrecord_lite.errors import CorruptRecordError, TruncatedRecordError
from tfrecord_lite.framing.checksums import (
    FOOTER_BYTES,
    FRAME_BYTES,
    HEADER_BYTES,
    length_in,
    payload_matches,
)

_WITNESSES = 5


def open_indexed(file: RecordFile, cache_dir: str | None) -> tuple[IndexedFile, Layout]:
    if not file.is_repeatable or file.size() is None:
        raise ValueError(
            f"{file.name} can only be read in turn, and a Dataset needs files that it can seek "
            "in. Save it as a file, or stream it with `read` or `read_batches`."
        )
    compression = file.compression()
    if compression is None:
        layout = layout_of(file)
        advice = "Fetch the file again if you can, or run `tfrecord-lite repair`."
        if layout.trusted_index:
            advice += f" If `tfrecord-lite verify` finds no damage, delete {layout.trusted_index}."
        return IndexedFile(file.name, file, layout, advice), layout
    if cache_dir is None:
        raise ValueError(
            f"{file.name} is {compression}-compressed, which allows no random access. Give "
            "cache_dir= to have it inflated there once, or decompress it with `tfrecord-lite "
            "copy`. To stream it as it is, use `read` or `read_batches` with shuffle=Shuffle(seed)."
        )
    copy, bounds = cached_copy(file, cache_dir)
    advice = f"If `tfrecord-lite verify` finds no damage, delete the inflated copy {copy.path}."
    return IndexedFile(file.name, copy, Layout(bounds), advice), Layout(bounds)


class IndexedFile:
    """`name` is the user's file, and `plain` is that file or its inflated copy."""

    def __init__(self, name: str, plain: RecordFile, layout: Layout, advice: str) -> None:
        self.name = name
        self.plain = plain
        self._advice = advice
        # Other records of the same sizes would pass every checksum, so a few checksums are kept
        # to know the file by. Its time alone won't do: touching or appending changes that too.
        self._known_at = plain.last_change() if isinstance(plain, LocalFile) else None
        ends = layout.bounds[1:]
        self._witness_ends = ends[spread(len(ends), _WITNESSES)].tolist()
        self._witnesses = [] if self._known_at is None else self._read_witnesses()

    def payload(self, index: int, start: int, end: int) -> bytes:
        """The record whose frame lies between two offsets, verified."""
        frame = self.plain.read_range(start, end)
        kind, advice, length = CorruptRecordError, self._advice, end - start - FRAME_BYTES
        if self.is_replaced():
            reason = "the file has been rewritten since the Dataset was made"
            advice = "Make the Dataset again."
        elif len(frame) < end - start:
            kind = TruncatedRecordError
            reason = f"the record takes {end - start:,} bytes, but only {len(frame):,} are left"
        elif (found := length_in(frame)) is None:
            reason = "the length does not match its checksum"
        elif found != length:
            reason = f"a payload of {found:,} bytes stands where one of {length:,} was indexed"
        elif not payload_matches(memoryview(frame)):
            reason = f"the payload of {length:,} bytes does not match its checksum"
        else:
            return frame[HEADER_BYTES:-FOOTER_BYTES]
        raise kind(
            reason, path=self.name, index=index, offset=start, length=end - start, advice=advice
        )

    def is_replaced(self) -> bool:
        """Of a local file. A remote one checks its own version at each read."""
        plain = self.plain
        if not isinstance(plain, LocalFile) or (now := plain.last_change()) == self._known_at:
            return False
        # A few lost witnesses are damage or a cut, which the records concerned will report.
        left = [found for found in self._read_witnesses() if len(found) == FOOTER_BYTES]
        if sum(map(ne, left, self._witnesses)) > len(left) // 2:
            return True
        self._known_at = now
        return False

    def _read_witnesses(self) -> list[bytes]:
        ends = self._witness_ends
        return self.plain.read_ranges([end - FOOTER_BYTES for end in ends], ends)
