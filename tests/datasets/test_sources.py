import gzip
import io
import os
import pickle
from glob import glob
from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tests.frames import framed
from tests.marks import needs_symlinks
from tfrecord_lite.cli.main import main
from tfrecord_lite.storage.atomic import publish_bytes


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names):
    for name in names:
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        data = framed([name.encode()])
        Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)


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
    with pytest.raises(FileNotFoundError, match=r'use "a-\*"') as caught:
        tfr.read("a")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("source", ["d", "d/s-*", "d/**", "*/s-0000?-of-*", "d/s@3.gz"])
@pytest.mark.parametrize("reader", [tfr.read, tfr.verify])
def test_a_missing_shard_is_an_error_and_the_suggested_glob_reads_the_rest(reader, source):
    make("d/s-00000-of-00003.gz", "d/s-00002-of-00003.gz")
    with pytest.raises(FileNotFoundError, match="00001-of-00003") as caught:
        reader(source)
    assert tfr.count(str(caught.value).split('"')[-2]) == 2


def test_shards_may_be_chosen_or_spread_over_folders():
    make("a/s-00000-of-00003", "a/s-00001-of-00003", "b/s-00002-of-00003")
    assert tfr.count("a/s-00000-*") == 1
    assert tfr.count(glob("a/s-*")) == 2
    assert tfr.count("*/s-*") == 3
    assert main(["verify", *glob("*/s-*")]) == 0


def test_a_glob_that_the_shell_expanded_does_not_hide_a_missing_shard(capsys):
    make("s-00000-of-00004", "s-00001-of-00004", "s-00002-of-00004")
    assert main(["verify", *glob("s-*")]) == 2
    assert "s-00003-of-00004 is missing" in capsys.readouterr().err
    assert main(["verify", "s-00000-of-00004", "s-00002-of-00004"]) == 0


@pytest.mark.filterwarnings("error")
def test_a_folder_of_splits_can_be_inspected_but_not_used():
    make("both/train.record", "both/val.record", "one/test-train-0", "one/test-train-1")
    assert len(names_in("one")) == len(names_in("both/**")) == 2
    assert tfr.count("both") == tfr.verify("both").records == 2
    assert main(["index", "both"]) == 0
    for use in (tfr.read, tfr.Dataset, lambda source: tfr.repair(source, "out")):
        with pytest.raises(ValueError, match="training and evaluation"):
            use("both")


@pytest.mark.skipif(os.name == "nt", reason="no such names there")
@pytest.mark.parametrize("content", [framed([b"a"])[:-1], b"not records at all", None])
def test_a_line_feed_in_a_name_starts_no_line_of_an_error(capsys, content):
    name = "a\nOK"
    if content:
        Path(name).write_bytes(content)
    assert main(["count", name if content else f"{name}@2"])
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize("command", [["repair", "a", "-o", "a.idx"], ["index", "a"]])
def test_repair_and_index_replace_a_file_only_when_told_to(command):
    make("a")
    Path("a.idx").write_bytes(b"mine")
    assert main(command) == 2
    assert Path("a.idx").read_bytes() == b"mine"
    assert main([*command, "--overwrite"]) == 0
    assert Path("a.idx").read_bytes() != b"mine"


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


def test_a_file_does_not_hide_the_records_in_subfolders(tree):
    root = tree("a", other=["images/1.jpg", "notes/todo"])
    assert names_in(root) == ["a"]
    tree("more/b")
    assert tfr.count(root) == 2
    with pytest.raises(ValueError, match="subfolder 'more'"):
        tfr.read(root)
    assert names_in(f"{root}/*") == ["a"]


def test_other_formats_beside_tfds_shards_are_skipped(tree):
    shard = "d-train.tfrecord-00000-of-00001"
    root = tree(shard, other=["d-train.array_record-00000-of-00001"])
    assert names_in(root) == names_in(f"{root}/d-train*") == [shard]
    assert not tfr.verify(tree(other=["d-test.array_record-00000-of-00001"]))


def test_a_gap_in_a_subfolder_is_an_error(tree):
    with pytest.raises(FileNotFoundError, match="00001-of-00002"):
        tfr.count(tree("x/a-00000-of-00002"))


@needs_symlinks
def test_links_to_folders_are_followed_once(tmp_path):
    make("d/run/a", "elsewhere/b")
    for link, target in {"latest": "run", "loop": ".", "more": "../elsewhere"}.items():
        (tmp_path / "d" / link).symlink_to(target)
    assert names_in("d") == names_in("d/**") == ["d/run/a", "elsewhere/b"]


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
def test_several_splits_or_versions_are_refused_and_the_suggested_source_selects_one(tree, names):
    with pytest.raises(ValueError, match=r"splits|versions") as caught:
        tfr.read(tree(*names))
    suggested = str(caught.value).split('such as "')[1].split('"')[0]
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
def test_a_dataset_that_is_present_twice_is_refused_in_a_folder(tree, names):
    root = tree(*names)
    with pytest.raises(ValueError, match="present twice") as caught:
        tfr.read(root)
    assert len(names_in(str(caught.value).split('"')[1])) == 1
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
    with pytest.raises(FileNotFoundError, match=f'use "s@2{suffix}"'):
        tfr.count(f"s@3{suffix}")
    assert tfr.count(f"s@2{suffix}") == 2

    os.remove(f"s-00000-of-00002{suffix}")
    with pytest.raises(FileNotFoundError, match="Fetch the rest"):
        tfr.count(f"s@2{suffix}")


@pytest.mark.parametrize("copy", ["a.tfrecord.gz", "a.tfrecord.zlib", "a-00000-of-00001.gz"])
def test_a_file_beside_its_compressed_copy_is_refused(copy):
    make("d/a.tfrecord", f"d/{copy}")
    with pytest.raises(ValueError, match="present twice"):
        tfr.read("d")
