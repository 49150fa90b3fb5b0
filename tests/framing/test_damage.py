"""Every flip and every cut of a small file, and the causes that errors name."""

import bz2
import gzip
import io
import lzma
import pickle
import random
import tarfile
import zipfile
import zlib
from bisect import bisect_right
from itertools import combinations

import pytest

import tfrecord_lite as tfr
from tests.frames import Pipe, flipped, frame, framed, salvage, starts_of, until_error

PAYLOADS = [b"first", b"", framed([b"inner", b"frames"]), b"\0" * 20, b"the last one"]
DATA = framed(PAYLOADS)
STARTS = starts_of(PAYLOADS)
NOISE = random.Random(0).randbytes(200_000)
# Three small records as Hadoop 3.5 compresses them, and the start of a record of 700 kB of noise.
HADOOP_LZ4 = bytes.fromhex(
    "0000005d00000030220f000100ff086d532b090a0d0a0b0a02696412051a030a01008872db5f1f00075f013f4ee2"
    "5d1f000750029e303aff"
)
HADOOP_SNAPPY = bytes.fromhex(
    "0000005d000000305d040f000901586d532b090a0d0a0b0a02696412051a030a01008872db5f661f0010013f4ee2"
    "5d661f0010029e303aff"
)
HADOOP_LZ4_NOISE = bytes.fromhex("0003fbd80003ffd8f0") + b"\xff" * 1000


@pytest.fixture(params=["file", "stream", "pipe"])
def source_of(request, tmp_path):
    def as_file(data):
        # Truncating a file makes ext4 write it to disk, which is far slower.
        (tmp_path / "damaged").unlink(missing_ok=True)
        (tmp_path / "damaged").write_bytes(data)
        return tmp_path / "damaged"

    return {"file": as_file, "stream": io.BytesIO, "pipe": lambda d: Pipe(d, 9)}[request.param]


def test_every_bit_flip_is_reported_and_costs_only_its_record(source_of):
    for bit in range(8 * len(DATA)):
        hit = bisect_right(STARTS, bit // 8) - 1
        delivered, raised = until_error(tfr.read_records(source_of(flipped(DATA, bit))))
        assert delivered == PAYLOADS[:hit]
        survivors, [handled] = salvage(source_of(flipped(DATA, bit)))
        assert survivors == PAYLOADS[:hit] + PAYLOADS[hit + 1 :]
        for error in (raised, handled):
            assert type(error) is tfr.CorruptRecordError
            assert (error.index, error.offset, error.guessed) == (hit, STARTS[hit], False)
            assert error.length == len(PAYLOADS[hit]) + 16


def test_every_cut_inside_a_record_is_reported(source_of):
    for size in range(len(DATA)):
        complete = bisect_right(STARTS, size) - 1
        delivered, error = until_error(tfr.read_records(source_of(DATA[:size])))
        assert delivered == PAYLOADS[:complete]
        if size in STARTS:
            assert error is None
        else:
            assert isinstance(error, tfr.TruncatedRecordError)
            assert (error.index, error.offset) == (complete, STARTS[complete])


@pytest.mark.parametrize(("compress", "bits"), [(gzip.compress, 31), (zlib.compress, 15)])
def test_every_cut_of_a_compressed_file_is_reported(source_of, compress, bits):
    compressed = compress(DATA)
    for size in range(1, len(compressed)):
        complete = (
            bisect_right(STARTS, len(zlib.decompressobj(bits).decompress(compressed[:size]))) - 1
        )
        delivered, error = until_error(tfr.read_records(source_of(compressed[:size])))
        assert delivered == PAYLOADS[:complete]
        assert isinstance(error, tfr.TruncatedRecordError)
        assert salvage(source_of(compressed[:size]))[1]


@pytest.mark.parametrize(("compress", "bits"), [(gzip.compress, 31), (zlib.compress, 15)])
def test_no_flip_in_a_compressed_file_silently_changes_the_records(source_of, compress, bits):
    compressed = compress(DATA)
    for bit in range(8 * len(compressed)):
        delivered, error = until_error(tfr.read_records(source_of(flipped(compressed, bit))))
        assert delivered == (PAYLOADS[: len(delivered)] if error else PAYLOADS)
        if error is None:
            assert zlib.decompress(flipped(compressed, bit), bits) == DATA


def test_two_damaged_records_do_not_cancel_in_the_shared_checksum():
    payloads = [bytes([n]) * 9 for n in range(12)]
    data, size = framed(payloads), 25
    for first, second in combinations(range(12), 2):
        one, other = first * size, second * size
        for bit in range(0, 8 * size, 3):
            twice = flipped(flipped(data, 8 * one + bit), 8 * other + bit)
            assert until_error(tfr.read_records(io.BytesIO(twice)))[0] == payloads[:first]
        for part in (slice(12, 21), slice(21, 25)):
            frames = [bytearray(frame(payload)) for payload in payloads]
            frames[first][part], frames[second][part] = frames[second][part], frames[first][part]
            survivors, errors = salvage(b"".join(frames))
            assert [error.index for error in errors] == [first, second]
            assert len(survivors) == 10


def test_the_payload_checksum_finds_the_end_of_a_record_with_a_bad_header():
    survivors, [error] = salvage(DATA[: STARTS[2]] + b"\xaa" * 12 + DATA[STARTS[2] + 12 :])
    assert survivors == PAYLOADS[:2] + PAYLOADS[3:]
    assert not error.guessed


def test_without_proof_the_offset_to_resume_at_is_called_a_guess():
    survivors, [error] = salvage(frame(b"a") + NOISE + frame(b"b"))
    assert survivors == [b"a", b"b"]
    assert (error.offset, error.length, error.guessed) == (17, len(NOISE), True)
    assert "guessed" in str(error)


def test_a_length_that_ends_on_a_frame_inside_the_next_record_is_not_trusted():
    payload = b"abc" + frame(b"")
    # The partial copy claims to end exactly where the complete copy's inner frame starts.
    survivors, [error] = salvage(frame(payload)[:20] + frame(payload))
    assert survivors == [payload]
    assert (error.offset, error.length, error.guessed) == (0, 20, True)


def test_a_later_gzip_member_is_recovered():
    first, second = gzip.compress(framed([b"a", NOISE])), gzip.compress(framed([b"b", b"c"]))
    survivors, errors = salvage(first[:1000] + bytes(100_000) + second)
    assert survivors == [b"a", b"b", b"c"]
    assert errors[0].guessed
    survivors, errors = salvage(flipped(first, 8 * len(first) - 40) + second)
    assert survivors == [b"a", NOISE, b"b", b"c"]
    assert "gzip stream is damaged" in errors[0].reason


def _archive(kind):
    stream = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.tfrecord", framed([bytes(500)]))
    else:
        with tarfile.open(fileobj=stream, mode=kind) as archive:
            archive.addfile(tarfile.TarInfo("a.txt"))
    return stream.getvalue()


@pytest.mark.parametrize("policy", ["raise", "skip"])
@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html><body>Quota exceeded</body></html>", "HTML"),
        (b"<?xml version='1.0'?><Error><Code>AccessDenied</Code></Error>", "error"),
        (_archive("zip"), "zip"),
        (_archive("w"), "tar"),
        (_archive("w:gz"), "tar"),
        (b"\xff\xd8\xff\xe0" + NOISE, "JPEG"),
        (b"\x89PNG\r\n\x1a\n" + NOISE, "PNG"),
        (b"PAR1" + NOISE, "Parquet"),
        (b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f" + bytes(56), "ArrayRecord"),
        ("größe,breite\r\n1,2\r\n".encode(), "text"),
        ("a,b\r\n1,2\r\n".encode("utf-16"), "text"),
        (bz2.compress(DATA), "bzip2"),
        (lzma.compress(DATA), "xz"),
        (HADOOP_SNAPPY, "Hadoop's Snappy.*hadoop fs -text FILE.snappy"),
        (HADOOP_LZ4, "Hadoop's LZ4.*hadoop fs -text FILE.lz4"),
        (HADOOP_LZ4_NOISE, "Hadoop's LZ4"),
        (gzip.compress(gzip.compress(framed([bytes(500)]))), "gzipped twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_under_every_policy(content, named, policy):
    with pytest.raises(tfr.NotTFRecordError, match=named):
        tfr.count(io.BytesIO(content), on_corrupt=policy)


@pytest.mark.parametrize("policy", ["raise", "skip"])
def test_a_compressed_file_without_records_is_not_decompressed_to_its_end(policy):
    stream = io.BytesIO(gzip.compress(bytes(1 << 24)) * 640)
    with pytest.raises(tfr.NotTFRecordError, match="no record in the first 64 MiB"):
        tfr.count(stream, on_corrupt=policy)
    assert stream.tell() < len(stream.getvalue()) / 10


def test_records_after_a_damaged_start_are_recovered_from_a_compressed_file():
    survivors, [error] = salvage(gzip.compress(NOISE + DATA))
    assert (survivors, error.length) == (PAYLOADS, len(NOISE))


@pytest.mark.parametrize(
    ("content", "asked", "right"),
    [
        (DATA, "gzip", "none"),
        (gzip.compress(DATA), None, "gzip"),
        (zlib.compress(DATA), "gzip", "zlib"),
    ],
    ids=["plain", "gzip", "zlib"],
)
def test_the_wrong_compression_is_named_with_the_right_one(content, asked, right):
    with pytest.raises(tfr.NotTFRecordError, match=f"Give {right} instead"):
        tfr.count(io.BytesIO(content), compression=asked)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (DATA + bytes(5000), "zero-filled tail"),
        (DATA[:-20] + bytes(5000), "zero-filled tail"),
        (gzip.compress(DATA) + bytes(5000), "zero-filled tail"),
        (DATA[:-3], "stopped early"),
        (gzip.compress(DATA)[:-3], "stopped early"),
        (framed([tfr.encode({"a": n}) for n in range(9)]).replace(b"\n", b"\r\n"), "line endings"),
        (framed([NOISE, NOISE, b"end"]).replace(b"\r\n", b"\n"), "line endings"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_likely_cause_is_named(source_of, content, named):
    with pytest.raises(tfr.CorruptRecordError, match=named):
        tfr.count(source_of(content))


def test_the_message_says_where_and_what_to_do(tmp_path):
    (tmp_path / "a").write_bytes(flipped(DATA, 8 * (STARTS[3] + 13)))
    with pytest.raises(tfr.CorruptRecordError) as caught:
        tfr.count(tmp_path / "a")
    assert str(caught.value).startswith(f"{tmp_path / 'a'}, record 3 at byte {STARTS[3]}: ")
    assert "on_corrupt='skip'" in str(caught.value)


def test_every_error_pickles_with_its_attributes():
    errors = [
        until_error(tfr.read_records(io.BytesIO(content), max_record_bytes=100))[1]
        for content in (flipped(DATA, 100), DATA[:-1], b"some text", frame(bytes(101)))
    ]
    errors.append(until_error(tfr.read(io.BytesIO(frame(b"")), {"a": int}))[1])
    errors.append(until_error(map(tfr.encode, [{"a": 2**70}]))[1])
    assert len({type(error) for error in errors}) == 6
    for error in errors:
        copy = pickle.loads(pickle.dumps(error))
        assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
