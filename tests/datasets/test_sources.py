import io
import os

import pytest

import tfrecord_lite as tfr
from tests.frames import framed


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names):
    for name in names:
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        tfr.write(name, [name.encode()])


def names_in(source):
    return [record.decode() for record in tfr.read_records(source)]


def test_a_list_keeps_its_order_and_matches_are_sorted(tmp_path):
    make("b2", "b1", "a", "d/2", "d/1", "s-00000-of-00002", "s-00001-of-00002")
    stream = io.BytesIO(framed([b"stream"]))
    assert names_in(["b*", tmp_path / "a", stream, "s@2", "d"]) == [
        *("b1", "b2", "a", "stream", "s-00000-of-00002", "s-00001-of-00002", "d/1", "d/2")
    ]


def test_an_existing_path_is_never_a_glob_or_a_shard_set():
    make("a[1]", "a1", "run[2]/x", "b@2")
    assert names_in(["a[1]", "run[2]/*", "b@2"]) == ["a[1]", "run[2]/x", "b@2"]


@pytest.mark.parametrize("source", ["d", "d/*"])
def test_companions_are_passed_over_unless_they_hold_records(tmp_path, source):
    make("d/a.tfrecord", "d/misnamed.txt")
    for name in [".hidden", "_SUCCESS", "a.tfrecord.idx", "label_map.pbtxt", "features.json"]:
        (tmp_path / "d" / name).write_text("0 17\n")
    assert names_in(source) == ["d/a.tfrecord", "d/misnamed.txt"]


@pytest.mark.parametrize("source", ["nothing", "no*", "s@3", "empty", ["a", "nothing"], []])
@pytest.mark.parametrize("reader", [tfr.read_records, tfr.read, tfr.read_batches, tfr.verify])
def test_what_matches_nothing_fails_at_the_call(reader, source):
    make("a", "s-00000-of-00003")
    os.mkdir("empty")
    with pytest.raises(FileNotFoundError):
        reader(source)


def test_a_gap_in_a_folders_shards_is_an_error_but_a_glob_may_choose():
    make("d/s-00000-of-00003.gz", "d/s-00002-of-00003.gz")
    with pytest.raises(FileNotFoundError, match="00001-of-00003"):
        tfr.read("d")
    assert tfr.count("d/s-*") == 2


def test_a_folder_with_training_and_evaluation_splits_warns(recwarn):
    make("both/train.record", "both/val.record", "one/test-train-0", "one/test-train-1")
    tfr.count("one")
    assert not recwarn
    with pytest.warns(UserWarning, match="training and evaluation"):
        tfr.count("both")


def test_a_later_change_of_directory_does_not_matter(tmp_path):
    make("a", "d/a")
    records = tfr.read_records("a")
    os.chdir("d")
    assert list(records) == [b"a"]


@pytest.mark.parametrize(
    ("source", "advice"), [(io.StringIO(), "'rb'"), (b"bytes", "BytesIO"), (7, "not int")]
)
def test_what_is_no_source(source, advice):
    with pytest.raises(TypeError, match=advice):
        tfr.read(source)
