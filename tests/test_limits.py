"""Hostile input, in a process with a cap on its memory and on its processor time."""

import gzip
import os
import sys
import textwrap
import zlib
from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tests.frames import frame, header

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

PRELUDE = """
import io, resource, struct, zlib
import PIL.PngImagePlugin, numpy as np
import tfrecord_lite as tfr
from tests.frames import *

def status(name):
    return next(int(l.split()[1]) << 10 for l in open("/proc/self/status") if l.startswith(name))

resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + (200 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
"""


@pytest.fixture
def capped(python, tmp_path):
    def run(code):
        program = "import pytest" * ("pytest." in code) + PRELUDE + textwrap.dedent(code)
        variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
        result = python("-c", program, cwd=tmp_path, env=variables)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_the_cap_on_memory_is_enforced(capped):
    capped("with pytest.raises(MemoryError): bytearray(300 << 20)")


def test_a_header_that_claims_gigabytes_allocates_nothing(capped, tmp_path):
    for name, claimed in [("under", (2 << 30) - 1), ("over", 1 << 39)]:
        data = frame(b"a") + header(claimed) + b"few"
        (tmp_path / name).write_bytes(data)
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(data))
    capped("""
        for name, kind in [("under", tfr.TruncatedRecordError), ("over", tfr.RecordTooLargeError)]:
            for source in (name, name + ".gz", Pipe(open(name, "rb").read())):
                delivered, error = until_error(tfr.read_records(source))
                assert delivered == [b"a"] and type(error) is kind, error
    """)


@pytest.mark.parametrize("chunk", [frame(bytes(1 << 20)), bytes(1 << 20)], ids=["records", "zeros"])
def test_a_compression_bomb_streams(capped, tmp_path, chunk):
    deflater = zlib.compressobj(wbits=-15)
    deflated = deflater.compress(chunk) + deflater.flush(zlib.Z_FULL_FLUSH)
    (tmp_path / "bomb").write_bytes(gzip.compress(b"")[:10] + deflated * 500)
    printed = capped("report = tfr.verify('bomb'); print(report.records, report.ok)")
    assert printed.split() == ["500" if any(chunk) else "0", "False"]


@pytest.mark.parametrize("start", [b"", frame(b"valid")], ids=["first header", "later header"])
def test_dataset_stops_inflating_at_the_first_bad_header(capped, tmp_path, start):
    (tmp_path / "a.gz").write_bytes(gzip.compress(start) + gzip.compress(bytes(1 << 24)) * 640)
    capped("""
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20,) * 2)
        with pytest.raises(tfr.CorruptRecordError, match="a.gz"):
            tfr.Dataset("a.gz", cache_dir="cache")
    """)
    assert os.listdir(tmp_path / "cache") == []


def test_shuffle_does_not_measure_a_file_whose_first_header_is_bad(capped, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(bytes(1 << 24)) * 640)
    (tmp_path / "b.gz").write_bytes(gzip.compress(frame(b"valid")))
    capped("""
        def bytes_read():
            return int(open("/proc/self/io").readline().split()[1])

        before = bytes_read()
        with pytest.raises(tfr.CorruptRecordError, match="a.gz"):
            tfr.count(["a.gz", "b.gz"], shuffle=tfr.Shuffle(0))
        # The file has 10 MB, which inflate to 10 GB.
        assert bytes_read() - before < 3 << 20
    """)


@pytest.mark.parametrize(
    "megabyte",
    ["np.random.default_rng(0).bytes(1 << 20)", "bytes(1 << 20)", r"b'\1\0\0\0\0\0\0\0' * 2**17"],
    ids=["noise", "zeros", "small numbers"],
)
def test_100_megabytes_of_damage_are_skipped(capped, megabyte):
    capped(f"""
        with open("a", "wb") as file:
            file.writelines([frame(b"before"), *[{megabyte}] * 100, frame(b"after")])
        survivors, [error] = salvage("a")
        assert survivors == [b"before", b"after"] and error.length == 100 << 20
    """)


@pytest.mark.parametrize(
    "damage",
    [
        "header(1 << 20) * 150_000",
        "(b'x' + header(1 << 19) + frame(b'')) * 15_000",
        "(b'x' * 13 + frame(b'')) * 15_000",
        "(struct.pack('<Q', 1 << 19) + b'junk' + frame(b'')) * 15_000",
    ],
    ids=["headers", "false claims", "many guesses", "plausible lengths"],
)
def test_no_damage_makes_the_search_quadratic(capped, damage):
    capped(f"""
        survivors, errors = salvage(frame(b"before") + {damage} + frame(b"after"))
        assert errors and survivors[0] == b"before" and survivors[-1] == b"after"
    """)


def test_small_bytes_that_claim_a_huge_image_or_tensor_are_refused(capped):
    capped(r"""
        def chunk(name, data):
            checksum = struct.pack(">I", zlib.crc32(name + data))
            return struct.pack(">I", len(data)) + name + data + checksum

        for side in (9_000, 60_000):
            size = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
            png = b"\x89PNG\r\n\x1a\n" + size + chunk(b"IDAT", zlib.compress(bytes(99)))
            with pytest.raises(tfr.DecodeError, match="max_bytes"):
                tfr.decode(tfr.encode({"x": png}), {"x": tfr.Image(max_bytes=10**8)})

        # A float tensor of 2**35 elements, with no values listed.
        tensor = bytes.fromhex("0801 1209 1207 08808080808001")
        with pytest.raises(tfr.DecodeError, match="max_bytes"):
            tfr.decode(tfr.encode({"x": tensor}), {"x": tfr.Tensor()})
    """)


def test_deep_nesting_is_refused(capped):
    capped(r"""
        nested = b"\x7b" * 200_000 + b"\x7c" * 200_000
        for decode in (lambda: tfr.decode(nested), lambda: tfr.decode_batch([nested] * 20)):
            with pytest.raises(tfr.DecodeError, match="does not parse"):
                decode()
    """)


@pytest.mark.parametrize("reader", ["read_records", "read", "read_batches"])
def test_memory_is_the_same_for_a_file_ten_times_as_long(capped, tmp_path, reader):
    tfr.write(tmp_path / "short", [{"label": 1, "x": [0.5] * 1000}] * 8000)
    peaks = capped(f"""
        for times in (1, 10):
            with open("long", "wb") as long:
                for _ in range(times):
                    with open("short", "rb") as short:
                        while chunk := short.read(1 << 16):
                            long.write(chunk)
            # Equal work on both sides gives the threads equal chances to get ahead.
            for _ in range(10 // times):
                for _ in tfr.{reader}("long"):
                    pass
            print(status("VmHWM"))
    """)
    short, long = map(int, peaks.split())
    (tmp_path / "long").unlink()
    # The file grows by 290 MB. The slack is for how far the threads happen to get ahead.
    assert long - short < 30 << 20
