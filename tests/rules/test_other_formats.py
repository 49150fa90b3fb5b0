"""A file of another format is named alike, whatever was expected in its place."""

import gzip
from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tests.detection.records import image_bytes, record, stored
from tests.frames import framed
from tfrecord_lite import detection

# The content, the words that name it, and the entrances where it is no mistake or needs no name.
CASES = {
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer", ""),
    "html": (b"\n<!DOCTYPE html><html>Sign in</html>", "a web page", ""),
    "xml error": (b'<?xml version="1.0"?>\n<Error><Code>Denied</Code></Error>', "a web page", ""),
    "records": (framed([b"\xff" * 20]), "a TFRecord file", "records"),
    "spreadsheet": (b"PK\3\4\xff[Content_Types].xml", "a spreadsheet", "label_map"),
    "zip": (b"PK\3\4\0\0\xff" * 4, "archive", "label_map"),
    "tar": (b"\xff" * 257 + b"ustar", "archive", "label_map"),
    "gzip": (gzip.compress(gzip.compress(bytes(99))), "gzip|archive", "label_map"),
    "png": (image_bytes(format="png"), "image", "label_map image"),
    "heic": (b"\0\0\0\x18ftypheic" + bytes(99), "HEIC|an image", "label_map"),
}


def refusal(call):
    with pytest.raises((ValueError, tfr.TFRecordError)) as caught:
        call()
    return str(caught.value)


def image():
    stored("a.record", [record(changes={"image/encoded": Path("x").read_bytes()})])
    return " ".join(map(str, detection.check("a.record")))


ENTRANCES = {
    "records": lambda: refusal(lambda: tfr.count("x")),
    "annotations": lambda: refusal(lambda: detection.pack("coco", "x", "out")),
    "label_map": lambda: refusal(lambda: detection.LabelMap.load("x")),
    "image": image,
}


@pytest.mark.parametrize(
    ("case", "entrance"),
    [(case, name) for case in CASES for name in ENTRANCES if name not in CASES[case][2].split()],
)
def test_it_is_named(tmp_path, monkeypatch, case, entrance):
    monkeypatch.chdir(tmp_path)
    content, words, _ = CASES[case]
    Path("x").write_bytes(content)
    message = ENTRANCES[entrance]()
    assert any(word in message for word in words.split("|")), message
