"""What Windows does differently: open files, letter case, forbidden names and code pages."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tests.marks import only_on_windows
from tfrecord_lite import viz
from tfrecord_lite.interop import tfds
from tfrecord_lite.storage.atomic import atomic_folder
from tfrecord_lite.storage.urls import as_local

pytestmark = only_on_windows


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(("shards", "held"), [(None, 0), (3, 0), (3, 2)])
def test_an_open_file_is_named_and_nothing_changes_until_it_is_closed(shards, held):
    paths = tfr.write("a", [b"old"] * 3, shards=shards)
    before = contents()
    with open(paths[held], "rb"), pytest.raises(PermissionError, match="Close whatever") as caught:
        tfr.write("a", [b"new"] * 3, shards=shards)
    assert os.path.realpath(paths[held]) + ":" in str(caught.value)
    assert ".partial" not in str(caught.value)
    assert contents() == before
    assert list(tfr.read_records(tfr.write("a", [b"new"] * 3, shards=shards))) == [b"new"] * 3


def test_a_folder_with_an_open_file_stays_as_it_was():
    for name in "ab":
        Path(name).write_bytes(b"old")
    with (
        open("b", "rb"),
        pytest.raises(PermissionError, match=r"b: Windows"),
        atomic_folder(".", overwrite=True) as staging,
    ):
        for name in "abc":
            (staging / name).write_bytes(b"new")
    assert contents() == {"a": b"old", "b": b"old"}


def test_a_file_that_is_open_for_a_moment_is_replaced():
    tfr.write("a", [b"old"])
    with open("a", "rb") as scanner, tfr.Writer("a") as writer:
        writer.write(b"new")
        threading.Timer(0.2, scanner.close).start()
        writer.close()
    assert list(tfr.read_records("a")) == [b"new"]


@pytest.mark.parametrize("shards", [None, 2])
def test_a_read_only_file_is_refused_without_leftovers(shards):
    os.chmod(tfr.write("a", [b"old"] * 2, shards=shards)[-1], 0o444)
    before = contents()
    with pytest.raises(PermissionError, match="read-only"):
        tfr.write("a", [b"new"] * 2, shards=shards)
    assert contents() == before


def test_our_readers_hold_no_file_between_reads():
    def replace():
        tfr.write("a", [{"n": n, "image/filename": "a.png"} for n in range(5000)])

    replace()
    dataset, paused = tfr.Dataset("a", {"n": int}), tfr.read_records("a")
    assert dataset[7]["n"] == 7
    assert sum(len(batch["n"]) for batch in dataset.shuffle(0).batches(512)) == 5000
    assert next(paused)
    with pytest.raises(tfr.DecodeError) as caught:
        list(tfr.read("a", {"n": str}))
    with viz.serve("a"):
        replace()
    assert caught.value.index == 0


def test_the_lock_of_a_killed_writer_stops_nobody():
    Path(".tfrecord_lite.lock").touch()
    tfr.write("a", [b"new"])
    assert os.listdir() == ["a"]


def test_shards_that_differ_only_in_case_are_the_same_files():
    tfr.write("source", [b"new"] * 2)
    paths = tfr.write("data", [b"old"] * 2, shards=2)
    with pytest.raises(FileExistsError, match="already exists"):
        tfr.copy("source", "DATA", shards=2)
    with pytest.raises(ValueError, match="would overwrite the input"):
        tfr.copy(paths, "DATA", shards=2, overwrite=True)
    with pytest.raises(FileExistsError, match="old shards"):
        tfr.write("DATA", [], shards=3)
    with pytest.raises(FileExistsError, match="twice"):
        tfr.write("DATA", [])
    os.remove(paths[1])
    with pytest.raises(FileNotFoundError, match="00001-of-00002 is missing"):
        tfr.count("DATA-*")


def test_tfds_splits_that_differ_only_in_case_are_refused():
    with pytest.raises(ValueError, match="letter case"):
        tfds.write("data", {"train": [{"n": 1}], "Train": [{"n": 2}]}, name="data")


@pytest.mark.parametrize("output", ["out/x", "out\\x", "OUT/X"])
def test_an_old_split_is_found_however_its_path_is_spelt(output):
    tfr.write("source", [b""] * 9)
    tfr.copy("source", "out/x", splits="train=1/3,val=1/3,test=1/3")
    with pytest.raises(FileExistsError, match="x-test would stay"):
        tfr.copy("source", output, splits="train=.5,val=.5", overwrite=True)


@pytest.mark.parametrize("name", ["run-12:30", "a?", 'out"', "12:30/a", "nul"])
def test_a_name_that_windows_forbids_is_refused_at_once(name):
    tfr.write("source", [b""])
    for write in (lambda: tfr.write(name, []), lambda: tfr.copy("source", name)):
        with pytest.raises(ValueError, match="Windows"):
            write()
    assert os.listdir() == ["source"]


def test_every_spelling_of_a_path_finds_the_shards(tmp_path):
    folder = tmp_path / "a b[1]"
    folder.mkdir()
    tfr.write(folder / "x", [b""] * 4, shards=4)
    for start in (str(folder), folder.as_posix(), f"\\\\?\\{folder}", folder.as_uri(), "a b[1]"):
        separator = "/" if "/" in start else "\\"
        for end in ("", "x@4", "x-*", "**"):
            assert tfr.count(start + separator + end) == 4


def test_a_file_url_may_name_a_drive_or_a_server(monkeypatch):
    # So that no server is asked.
    monkeypatch.setattr(os.path, "lexists", lambda path: False)
    assert as_local("file:///C:/a%20b") == "C:/a b"
    assert as_local("file://server/share/a%20b") == "//server/share/a b"


def test_cmd_passes_on_globs_and_the_home_folder_and_gets_utf8_and_bytes(tmp_path, monkeypatch):
    def run(arguments):
        command = f'"{sys.executable}" -m tfrecord_lite {arguments}'
        return subprocess.run(command, shell=True, capture_output=True)

    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    tfr.write("猫.record", [{"clé": "犬\n", "raw": b"\x1a\r\n"}])
    assert "猫.record, record 0" in run("head ~\\*.record").stdout.decode()
    error = run("count '猫*'").stderr.decode()
    assert "猫" in error and "double quotes" in error
    lines = run("unpack jsonl - -o - < 猫.record").stdout
    assert json.loads(lines) == {"clé": "犬\n", "raw": {"$base64": "Gg0K"}}
    assert b"\r" not in lines
