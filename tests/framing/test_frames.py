import gzip
import io
import os
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfrecord_lite as tfr
from tests.frames import Pipe, framed, until_error

COMPRESSORS = {None: bytes, "gzip": gzip.compress, "zlib": zlib.compress}
PAYLOADS = [b"", b"a", b"\0" * 40, bytes(range(256)) * 300, b"last"]


def test_the_written_bytes_are_pinned(tmp_path):
    tfr.write(tmp_path / "a", [b"", b"123456789"])
    assert (tmp_path / "a").read_bytes().hex(" ", -4) == (
        "00000000 00000000 29039807 d8ea82a2 "
        "09000000 00000000 37f97139 31323334 35363738 39e5b08a c7"
    )


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize("max_read", [1, 7, 1 << 20])
def test_streams_that_cannot_seek_and_return_short_reads(compression, max_read):
    data = COMPRESSORS[compression](framed(PAYLOADS))
    assert list(tfr.read_records(Pipe(data, max_read))) == PAYLOADS


@given(st.lists(st.binary(max_size=300)), st.sampled_from(list(COMPRESSORS)))
def test_any_payloads_come_back(payloads, compression):
    data = COMPRESSORS[compression](framed(payloads))
    assert list(tfr.read_records(io.BytesIO(data))) == payloads
    assert tfr.count(Pipe(data, 50), compression=compression) == len(payloads)


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_content_decides_and_not_the_name(tmp_path, compression):
    for name in ("a.gz", "a.zlib", "a.tfrecord"):
        (tmp_path / name).write_bytes(COMPRESSORS[compression](framed(PAYLOADS)))
        assert list(tfr.read_records(tmp_path / name)) == PAYLOADS


@pytest.mark.parametrize("length", [0x088B1F, 0x9C78, 0x0178, 0xDA78])
def test_a_length_that_looks_like_a_compression_signature(length):
    assert list(tfr.read_records(io.BytesIO(framed([bytes(length)])))) == [bytes(length)]


@pytest.mark.parametrize("open_stream", [io.BytesIO, Pipe])
def test_gzip_members_may_split_a_record_or_be_empty(open_stream):
    data = framed(PAYLOADS)
    members = b"".join(map(gzip.compress, [b"", data[:5], data[5:200], b"", data[200:]]))
    assert list(tfr.read_records(open_stream(members))) == PAYLOADS


@pytest.mark.parametrize("name", ["GZIP", "Gzip", "auto"])
def test_compression_names_take_any_letter_case(name):
    assert tfr.count(io.BytesIO(gzip.compress(framed(PAYLOADS))), compression=name) == 5


def test_snappy_is_named():
    with pytest.raises(ValueError, match="Snappy"):
        tfr.read_records(io.BytesIO(), compression="SNAPPY")


def test_records_larger_than_a_block_and_files_of_many_blocks(tmp_path):
    payloads = [os.urandom(size) for size in [1000] * 5000 + [17 << 20, 0, 5 << 20] + [33] * 9000]
    (tmp_path / "a").write_bytes(framed(payloads))
    assert list(tfr.read_records(tmp_path / "a")) == payloads
    assert list(tfr.read_records(Pipe(framed(payloads)))) == payloads


def test_a_stream_is_read_from_its_current_position_and_left_open():
    stream = io.BytesIO(b"junk" + gzip.compress(framed(PAYLOADS)))
    stream.seek(4)
    assert list(tfr.read_records(stream)) == PAYLOADS
    assert not stream.closed


def test_a_pipe_delivers_each_record_without_waiting_for_the_next():
    reading_end, writing_end = os.pipe()
    with open(reading_end, "rb") as stream, open(writing_end, "wb", buffering=0) as sink:
        records = tfr.read_records(stream)
        for payload in (b"one", b"two"):
            sink.write(framed([payload]))
            assert next(records) == payload


def test_the_record_size_limit_is_exact_and_earlier_records_come_first():
    data = framed([b"a" * 10, b"b" * 11, b"c"])
    assert tfr.count(io.BytesIO(data), max_record_bytes=11) == 3
    delivered, error = until_error(tfr.read_records(io.BytesIO(data), max_record_bytes=10))
    assert delivered == [b"a" * 10]
    assert isinstance(error, tfr.RecordTooLargeError)
    assert (error.index, error.offset, error.length) == (1, 26, 11)
