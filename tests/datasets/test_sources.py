import io
import os
import pickle

import pytest

import tfrecord_lite as tfr
from tests.frames import framed
from tfrecord_lite.storage.atomic import publish_bytes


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


@pytest.mark.filterwarnings("ignore:.*is written as one file")
def test_an_existing_path_is_never_a_glob_or_a_shard_set():
    make("a[1]", "a1", "run[2]/x", "b@2")
    assert names_in(["a[1]", "run[2]/*", "b@2"]) == ["a[1]", "run[2]/x", "b@2"]


@pytest.mark.parametrize("source", ["d", "d/*"])
def test_companions_are_skipped_unless_they_hold_records(tmp_path, source):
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


def test_the_base_name_of_shards_gets_advice_that_survives_pickling():
    make("a-00000-of-00001")
    with pytest.raises(FileNotFoundError, match=r"use 'a-\*'") as caught:
        tfr.read("a")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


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


@pytest.fixture(params=["local", pytest.param("url", marks=pytest.mark.extras)])
def tree(request, tmp_path):
    """Makes a folder of record files, each holding its own name, and of `other` text files."""
    root = "root" if request.param == "local" else f"memory://{tmp_path.name}/root"

    def make_tree(*names, other=()):
        for name in names:
            publish_bytes(f"{root}/{name}", framed([name.encode()]))
        for name in other:
            publish_bytes(f"{root}/{name}", b"[ZoneTransfer]\r\nZoneId=3\r\n")
        return root

    return make_tree


@pytest.mark.filterwarnings("error")
def test_a_folder_without_record_files_is_searched_below(tree):
    wanted = ["_id=7/part-0", "day=1/hour=0/part-0", "day=1/part-0", "day=2/part-0"]
    unfinished = ["_temporary/0/part-0", ".staging/part-0", "day=2/beam-temp-a-1/part-0"]
    root = tree(*wanted, *unfinished, other=["_SUCCESS", "day=1_$folder$", "day=2/_SUCCESS"])
    assert names_in(root) == names_in(root + "/") == wanted


def test_a_folder_with_record_files_is_not_searched_below(tree):
    assert names_in(tree("a", "old/a")) == ["a"]


def test_a_gap_in_a_subfolder_is_an_error(tree):
    with pytest.raises(FileNotFoundError, match="00001-of-00002"):
        tfr.count(tree("x/a-00000-of-00002"))


@pytest.mark.skipif(os.name == "nt", reason="needs links")
def test_links_to_folders_are_followed_once(tmp_path):
    make("d/run/a", "elsewhere/b")
    for link, target in {"latest": "run", "loop": ".", "more": "../elsewhere"}.items():
        (tmp_path / "d" / link).symlink_to(target)
    assert names_in("d") == ["d/run/a", "elsewhere/b"]


def test_folders_that_are_nested_too_deeply_are_refused():
    make("d/" * 33 + "a")
    assert tfr.count("d") == 1
    make("d/" * 34 + "a")
    with pytest.raises(ValueError, match="32 levels"):
        tfr.count("d")


@pytest.mark.parametrize(
    "names",
    [
        ["Train.rec", "Val.rec"],
        ["val.rec", "test.rec"],
        ["split=train/part-0", "split=test/part-0"],
        ["en/train/part-0", "en/validation/part-0"],
        ["1.0.0/x-train.rec", "1.0.0/x-test.rec"],
        ["x/1.0.0/a", "x/2.0.0/a"],
    ],
    ids=" ".join,
)
def test_several_splits_or_versions_warn_and_the_suggested_source_selects_one(tree, names):
    with pytest.warns(UserWarning, match="splits|versions") as caught:
        assert tfr.count(tree(*names)) == 2
    suggested = str(caught[0].message).split("'")[-2]
    assert len(names_in(suggested)) == 1


@pytest.mark.skipif(os.name == "nt", reason="the mark is no file there")
@pytest.mark.parametrize("mark", [":Zone.Identifier", "\uf03aZone.Identifier"])
def test_windows_download_marks_are_skipped(tree, mark):
    root = tree("a.rec", other=["a.rec" + mark])
    assert names_in(root) == names_in(root + "/*.rec*") == ["a.rec"]


@pytest.mark.parametrize(
    "names",
    [
        ["a.rec", "a.rec-00000-of-00001"],
        ["a.rec", "a-00000-of-00001.rec"],
        ["a-00000-of-00001", "a-00000-of-00002", "a-00001-of-00002"],
    ],
    ids=" ".join,
)
def test_a_dataset_that_is_present_twice_warns_once(tree, names):
    root = tree(*names)
    for source in (root, root + "/a*", [f"{root}/{name}" for name in names]):
        with pytest.warns(UserWarning, match="present twice") as caught:
            assert tfr.count(source) == len(names)
        assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.filterwarnings("error")
def test_one_copy_of_a_dataset_does_not_warn(tree):
    root = tree("x/a", "x/a-00000-of-00001", "y/a-00000-of-00002", "y/a-00001-of-00002")
    assert tfr.count([f"{root}/x/a@1", f"{root}/y"]) == 3
    assert tfr.count([f"{root}/x/a"] * 2) == 2


def test_a_later_change_of_directory_does_not_matter(tmp_path):
    make("a", "d/a")
    records = tfr.read_records("a")
    os.chdir("d")
    assert list(records) == [b"a"]


@pytest.mark.parametrize(
    ("source", "advice"), [(io.StringIO(), "'rb'"), (b"bytes", "BytesIO"), (7, "not int")]
)
def test_a_source_of_the_wrong_type(source, advice):
    with pytest.raises(TypeError, match=advice):
        tfr.read(source)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_wrong_shard_total_is_answered_with_the_right_one(suffix):
    make(f"s-00000-of-00002{suffix}", f"s-00001-of-00002{suffix}", "s-other-00000-of-00009")
    with pytest.raises(FileNotFoundError, match=f"use 's@2{suffix}'"):
        tfr.count(f"s@3{suffix}")
    assert tfr.count(f"s@2{suffix}") == 2

    os.remove(f"s-00000-of-00002{suffix}")
    with pytest.raises(FileNotFoundError, match="Fetch it"):
        tfr.count(f"s@2{suffix}")


@pytest.mark.parametrize("source", ["d", "d/*"])
def test_a_file_beside_its_gzipped_copy_warns(source):
    make("d/a.tfrecord", "d/a.tfrecord.gz")
    with pytest.warns(UserWarning, match="present twice"):
        assert tfr.count(source) == 2
