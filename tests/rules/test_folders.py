"""Every walk of a folder leaves out the same hidden files and folders."""

from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tests.detection.annotations.support import image, write_files
from tests.frames import framed
from tests.marks import needs_symlinks
from tfrecord_lite import detection
from tfrecord_lite.interop import jsonl

RECORD = framed([tfr.encode({"n": 1})])
# A second file's path without its suffix, whether it is hidden, and whether a tool left it there.
CASES = [
    ("b/x", False, False),
    ("b/c/d/x", False, False),
    ("_year=2024/x", False, False),
    ("a/.x", True, False),
    ("a/._x", True, False),
    (".git/x", True, False),
    ("a/.ipynb_checkpoints/x", True, False),
    ("__MACOSX/a/x", True, False),
    ("_temporary/0/x", False, True),
    ("beam-temp-1/x", False, True),
    ("lost+found/x", False, True),
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def records(names):
    return tfr.count(write_files("d", {f"{name}.tfrecord": RECORD for name in names}))


def records_at_a_url(names):
    import fsspec

    url = f"memory://{Path.cwd().name}"
    fsspec.filesystem("memory").pipe({f"{url}/{name}.tfrecord": RECORD for name in names})
    return tfr.count(url)


def tables(names):
    jsonl.pack(write_files("d", {f"{name}.jsonl": {"n": 1} for name in names}), "out")
    return tfr.count("out")


def images(names):
    write_files("d/cat", {f"{name}.jpg": image(name) for name in names})
    write_files("d/dog", {"dog.jpg": None})
    return detection.pack("folders", "d", "out").records - 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "is_hidden", "is_left_by_a_tool"), CASES)
@pytest.mark.parametrize(
    "count", [records, pytest.param(records_at_a_url, marks=pytest.mark.extras), tables, images]
)
def test_which_files_are_found(count, name, is_hidden, is_left_by_a_tool):
    # Spark and Beam write no images, and a class may have any name.
    is_skipped = is_hidden or (is_left_by_a_tool and count is not images)
    assert count(["a/first", name]) == (1 if is_skipped else 2)


@pytest.mark.parametrize("count", [records, tables])
@needs_symlinks
def test_a_link_does_not_repeat_a_part_of_a_dataset(count):
    Path("d").mkdir()
    Path("d/latest").symlink_to("a")
    assert count(["a/first"]) == 1
