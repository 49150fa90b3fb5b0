"""Every job that needs a temporary file explains a full disk, and publishes nothing."""

import errno
import io
import os
import tempfile

import pytest

import tfrecord_lite as tfr
from tests.detection.records import record, stored
from tests.frames import framed
from tfrecord_lite import detection, viz
from tfrecord_lite.interop import jsonl, tfds

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")

PAYLOADS = [tfr.encode({"text": f"{number:0500}"}) for number in range(400)]


def stream(payloads=PAYLOADS):
    return io.BytesIO(framed(payloads))


def serve(source):
    with viz.serve(source):
        pass


ENTRANCES = {
    "shuffle": lambda: tfr.copy(stream(), "out", shuffle=True, memory_bytes=64_000),
    "split": lambda: tfr.copy(stream(), "out", splits={"train": 0.5, "val": 0.5}),
    "diff": lambda: tfr.diff(stream(), stream(PAYLOADS[::-1]), by="text", memory_bytes=64_000),
    "pack a stream": lambda: jsonl.pack(io.BytesIO(b'{"n": 1}'), "out"),
    "unpack a stream": lambda: jsonl.unpack(stream(), "out"),
    "unpack annotations": lambda: detection.unpack("coco", "in.record", "out"),
    "tfds": lambda: tfds.write("out", {"train": [{"n": 1}]}, name="numbers"),
    "serve": lambda: serve(stream()),
}


@pytest.mark.parametrize("entrance", ENTRANCES)
def test_a_full_disk_is_explained(tmp_path, monkeypatch, entrance):
    monkeypatch.chdir(tmp_path)
    stored("in.record", [record()])
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "w+b"))  # noqa: SIM115
    with pytest.raises(OSError, match=r"cannot write a temporary file in .*needs room") as caught:
        ENTRANCES[entrance]()
    assert caught.value.errno == errno.ENOSPC
    assert os.listdir() == ["in.record"]
