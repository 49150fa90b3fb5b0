"""The atomic writes and the bounded text reading that all outputs and side files share."""

import os

import pytest

from tfrecord_lite.storage.atomic import atomic_file, atomic_folder, publish_bytes
from tfrecord_lite.storage.paths import UnreadableFileError, read_bytes, read_text


@pytest.fixture(params=["local", pytest.param("url", marks=pytest.mark.extras)])
def name(request, tmp_path):
    folder = tmp_path if request.param == "local" else f"memory://{tmp_path.name}"
    return f"{folder}/new/file"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def test_a_file_appears_only_when_it_is_complete(name):
    with atomic_file(name) as stream:
        stream.write(b"old")
        with pytest.raises(FileNotFoundError):
            read_bytes(name, limit=10)
    with pytest.raises(KeyError), atomic_file(name) as stream:
        stream.write(b"new")
        raise KeyError
    assert read_bytes(name, limit=10) == b"old"
    assert not os.path.exists(stream.name)


def test_text_as_windows_saves_it(name):
    publish_bytes(name, "\ufeffé\r\nb\rc\n".encode())
    assert read_text(name, limit=100) == "é\nb\nc\n"


def test_text_that_is_too_large_or_not_utf8(name):
    publish_bytes(name, "\ufeffa\n".encode() + "é".encode("latin-1"))
    with pytest.raises(UnreadableFileError, match="over the limit"):
        read_text(name, limit=5)
    with pytest.raises(UnreadableFileError, match="save it again as UTF-8") as caught:
        read_text(name, limit=6)
    assert (caught.value.path, caught.value.line) == (name, 2)


@pytest.mark.skipif(not os.path.exists("/dev/zero"), reason="needs an endless file")
def test_a_file_of_unknown_size_is_read_only_up_to_the_limit():
    with pytest.raises(UnreadableFileError, match="2 MiB"):
        read_bytes("/dev/zero", limit=2 << 20)


def test_a_folder_appears_only_when_it_is_complete(tmp_path):
    with pytest.raises(KeyError), atomic_folder(tmp_path / "out") as staging:
        (staging / "a").write_text("lost")
        raise KeyError
    assert os.listdir(tmp_path) == []
    with atomic_folder(tmp_path / "out") as staging:
        (staging / "a").write_text("new")
        assert not (tmp_path / "out").exists()
    assert contents(tmp_path) == {"out/a": "new"}


def test_an_existing_folder_keeps_its_files_unless_overwriting_is_asked_for(tmp_path):
    def write(**options):
        with atomic_folder(tmp_path, **options) as staging:
            (staging / "a").write_text("new")
            (staging / "b").write_text("new")

    (tmp_path / "b").write_text("old")
    (tmp_path / "c").write_text("old")
    with pytest.raises(FileExistsError, match="b already exists"):
        write()
    assert contents(tmp_path) == {"b": "old", "c": "old"}
    write(overwrite=True)
    assert contents(tmp_path) == {"a": "new", "b": "new", "c": "old"}


def test_a_failed_move_into_a_folder_is_undone(tmp_path, monkeypatch):
    replace = os.replace

    def fail_for_c(source, target):
        if target == str(tmp_path / "c"):
            raise OSError("the disk has gone")
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_for_c)
    (tmp_path / "b").write_text("old")
    with pytest.raises(OSError, match="gone"), atomic_folder(tmp_path, overwrite=True) as staging:
        (staging / "a").mkdir()
        for file in ("a/inner", "b", "c"):
            (staging / file).write_text("new")
    assert contents(tmp_path) == {"b": "old"}
