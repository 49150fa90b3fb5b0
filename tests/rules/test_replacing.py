"""When one of several renames fails, the old files are put back, locally and at a URL."""

import os
from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tfrecord_lite.storage.atomic import atomic_folder

NAMES = [f"x-0000{number}-of-00003" for number in range(3)]


class Local:
    def __init__(self, folder):
        self.folder, self.move = folder, (os, "replace")

    def put(self, name):
        (self.folder / name).write_bytes(b"old")

    def write(self):
        tfr.write(self.folder / "x", [b"new"] * 3, shards=3)

    def contents(self):
        return {path.name: path.read_bytes() for path in self.folder.iterdir()}


class Folder(Local):
    def write(self):
        with atomic_folder(self.folder, overwrite=True) as staging:
            for name in NAMES:
                (staging / name).write_bytes(b"new")


class Url:
    def __init__(self, folder):
        import fsspec

        self.url, self.fs = f"memory://{folder.name}", fsspec.filesystem("memory")
        self.move = type(self.fs), "cp_file"

    def put(self, name):
        self.fs.pipe(f"{self.url}/{name}", b"old")

    def write(self):
        tfr.write(f"{self.url}/x", [b"new"] * 3, shards=3)

    def contents(self):
        return {Path(path).name: self.fs.cat(path) for path in self.fs.find(self.url)}


@pytest.fixture(params=[Local, Folder, pytest.param(Url, marks=pytest.mark.extras)])
def place(request, tmp_path):
    return request.param(tmp_path)


def refuse_moves(monkeypatch, place, is_refused):
    move = getattr(*place.move)

    def failing(*arguments):
        if is_refused(*arguments[-2:]):
            raise PermissionError("the disk has gone")
        move(*arguments)

    monkeypatch.setattr(*place.move, failing)


@pytest.mark.parametrize("failing", NAMES)
@pytest.mark.parametrize("old", [[], NAMES[:1], NAMES[1:], NAMES])
def test_a_failure_is_undone(place, monkeypatch, old, failing):
    for name in old:
        place.put(name)
    refuse_moves(
        monkeypatch, place, lambda source, name: ".partial" in source and name.endswith(failing)
    )
    with pytest.raises(PermissionError, match="gone"):
        place.write()
    assert place.contents() == dict.fromkeys(old, b"old")


def test_an_old_file_that_cannot_be_put_back_is_kept(place, monkeypatch):
    place.put(NAMES[0])
    refuse_moves(
        monkeypatch, place, lambda source, name: ".earlier" in source or name.endswith(NAMES[2])
    )
    with pytest.raises(OSError, match=r"could not be undone.*\.earlier"):
        place.write()
    assert [data for name, data in place.contents().items() if ".earlier" in name] == [b"old"]
