"""Whatever happens to a file: nothing is invented, nothing is hidden, and the rest comes back."""

import gzip
import io
import zlib

from hypothesis import given
from hypothesis import strategies as st

import tfrecord_lite as tfr
from tests.frames import Pipe, frame, framed, header, starts_of, until_error

_plain = st.binary(max_size=60)
_with_frames = st.tuples(_plain, st.lists(_plain, max_size=3), _plain).map(
    lambda parts: parts[0] + framed(parts[1]) + parts[2]
)


@st.composite
def damaged(draw, contents):
    """Distinct payloads, their file after some edits, and the payloads that no edit touched."""
    drawn = draw(st.lists(contents, min_size=1, max_size=8))
    payloads = [b"#%d:" % number + payload for number, payload in enumerate(drawn)]
    # Each byte carries its original offset.
    cells = list(enumerate(framed(payloads)))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(cells)))
        stop = min(start + draw(st.integers(1, 90)), len(cells))
        edit = draw(st.sampled_from(["flip", "cut", "insert", "delete", "duplicate", "zero"]))
        if edit == "flip" and start < len(cells):
            cells[start] = (None, cells[start][1] ^ 1 << draw(st.integers(0, 7)))
        elif edit == "cut":
            del cells[start:]
        elif edit == "insert":
            cells[start:start] = [(None, byte) for byte in draw(_plain)]
        elif edit == "delete":
            del cells[start:stop]
        elif edit == "duplicate":
            cells[stop:stop] = cells[start:stop]
        elif edit == "zero":
            cells[start:stop] = [(None, 0)] * (stop - start)
    offsets = [offset for offset, _ in cells]
    untouched = [
        payload
        for payload, start in zip(payloads, starts_of(payloads), strict=False)
        for at in range(len(offsets))
        if offsets[at] == start
        and offsets[at : at + len(payload) + 16] == list(range(start, start + len(payload) + 16))
    ]
    return payloads, bytes(byte for _, byte in cells), untouched


def events_of(source):
    """Records and errors, in the order in which they come."""
    events = []
    try:
        for record in tfr.read_records(source, on_corrupt=events.append):
            events.append(record)
    except tfr.TFRecordError as error:
        events.append(error)
    return events


@given(damaged(_plain))
def test_untouched_records_come_back_and_no_others(case):
    payloads, data, untouched = case
    records = [event for event in events_of(io.BytesIO(data)) if isinstance(event, bytes)]
    assert set(untouched) <= set(records) <= set(payloads)


@given(damaged(_plain | _with_frames))
def test_a_record_that_was_not_written_comes_only_after_a_guess(case):
    payloads, data, untouched = case
    has_guessed, damaged_record = False, None
    for event in events_of(io.BytesIO(data)):
        if isinstance(event, bytes):
            # An edit that leaves an inner frame exactly where a record was cannot be seen.
            is_in_place = data.startswith(frame(event)) or any(
                frame(other) + frame(event) in data for other in payloads
            )
            # Nor can one that leaves it where a valid header says that its own record ends,
            # unless the record around the inner frame is still intact.
            is_in_place |= (
                damaged_record is not None
                and damaged_record.startswith(header(max(len(damaged_record) - 16, 0)))
                and damaged_record + frame(event) in data
                and not any(frame(event) in other for other in untouched)
            )
            assert event in payloads or has_guessed or is_in_place
            has_guessed |= event not in payloads
        else:
            has_guessed |= getattr(event, "guessed", False)
            damaged_record = data[event.offset : event.offset + event.length]


@given(damaged(_plain | _with_frames), st.integers(1, 40))
def test_records_and_errors_account_for_every_byte(case, max_read):
    _, data, _ = case
    for source in (io.BytesIO(data), Pipe(data, max_read)):
        offset = 0
        for event in events_of(source):
            if isinstance(event, bytes):
                assert data.startswith(frame(event), offset)
                offset += len(event) + 16
            else:
                assert event.offset == offset
                offset += event.length
        assert offset == len(data)


@given(damaged(_plain | _with_frames), st.sampled_from([bytes, gzip.compress, zlib.compress]))
def test_raising_delivers_exactly_the_records_before_the_damage(case, compress):
    _, data, _ = case
    delivered, error = until_error(tfr.read_records(io.BytesIO(compress(data))))
    assert data.startswith(framed(delivered))
    assert (error is None) == (framed(delivered) == data)
    assert error is None or (error.index, error.offset) == (len(delivered), len(framed(delivered)))
    assert tfr.verify(io.BytesIO(compress(data))).ok == (error is None)


@given(st.lists(_plain, min_size=1), st.sampled_from([gzip.compress, zlib.compress]), st.data())
def test_damage_inside_a_compressed_stream(payloads, compress, data):
    compressed = bytearray(compress(framed(payloads)))
    start = data.draw(st.integers(0, len(compressed) - 1))
    compressed[start : start + data.draw(st.integers(0, 9))] = data.draw(st.binary(max_size=9))
    events = events_of(io.BytesIO(compressed))
    records = [event for event in events if isinstance(event, bytes)]
    assert set(records) <= set(payloads)
    assert records == payloads or len(events) > len(records) or not compressed
