"""Exit statuses when the surroundings fail: a closed pipe, a full disk, no memory."""

import errno
import io
import os
import subprocess
import sys

import pytest

import tfrecord_lite as tfr
from tfrecord_lite.cli.main import main

COMMAND = [sys.executable, "-m", "tfrecord_lite"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfr.write("good", ({"id": n} for n in range(1000)))
    data = bytearray((tmp_path / "good").read_bytes())
    data[100::70] = bytes(byte ^ 1 for byte in data[100::70])
    (tmp_path / "bad").write_bytes(data)


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("verify bad", 1),
        ("verify bad --json", 1),
        ("repair bad -o repaired", 1),
        ("check bad", 1),
        ("count bad", 1),
        ("count bad --skip-corrupt", 0),
        ("count missing", 2),
        ("verify good", 0),
        ("head good -n 1000", 0),
        ("unpack jsonl good -o -", 0),
    ],
)
def test_a_closed_pipe_does_not_change_the_status(arguments, status, unbuffered, python):
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    result = python("-m", "tfrecord_lite", *arguments.split(), env=environment, closed_pipe=True)
    assert result.returncode == status


@pytest.mark.parametrize(("arguments", "status"), [("verify bad", 1), ("head good", 0)])
def test_windows_reports_a_closed_pipe_as_an_invalid_argument(
    arguments, status, monkeypatch, capsys
):
    class Closed(io.FileIO):
        def write(self, data):
            raise OSError(errno.EINVAL, "Invalid argument")

    with Closed("output", "w") as closed, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", closed)
        assert main(arguments.split()) == status
    assert capsys.readouterr().err == ""


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_status_2():
    with open("/dev/full", "wb") as full:
        result = subprocess.run([*COMMAND, "count", "good"], stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (2, b"error: [Errno 28] No space left on device\n")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")
def test_running_out_of_memory_is_a_message_and_status_2():
    tfr.write("large.gz", [bytes(100 << 20)])
    code = """
import resource, sys
from tfrecord_lite.cli.main import main
main(["count", "good"])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (60 << 20),) * 2)
sys.exit(main(["count", "large.gz"]))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr[:20]) == (2, "error: out of memory")
