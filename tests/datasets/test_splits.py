import os
import shutil
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import tfrecord_lite as tfr
from tfrecord_lite.datasets.splits import output_names, parse_splits, write_splits
from tfrecord_lite.datasets.writer import WriteOptions

PLAIN = WriteOptions()
HALVES = parse_splits("a=.5,b=.5")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "text",
    [
        "train=.8,val=.2",
        " train = 0.80, val = 0.20, ",
        "train=80,val=20",
        "train=80%,val=20 %",
        "train=4/5,val=1/5",
        "train=8e-1,val=2e-1",
        {"train": 0.8, "val": 1 - 0.8},
        {"train": 80, "val": 20},
        {"train": np.float32(0.8), "val": "20%"},
        {"train": Fraction(4, 5), "val": Decimal("0.2")},
    ],
)
def test_ways_to_write_the_same_fractions(text):
    assert parse_splits(text) == {"train": Fraction(4, 5), "val": Fraction(1, 5)}


def test_fractions_that_a_script_computed():
    assert sum(parse_splits(f"train={0.9},val={1 - 0.9}").values()) == 1
    for small in (Fraction(1, 300), Fraction(1, 10**6)):
        splits = parse_splits({"train": 1 - float(small), "val": float(small)})
        assert splits == pytest.approx({"train": 1 - small, "val": small}, rel=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "NAME=FRACTION"),
        (".8,.2", "NAME=FRACTION"),
        ("train=0,8,val=0,2", "cannot read the split '8'"),
        ("train=1.2,val=-.2", "'val=-.2'"),
        ("train=nan", "NAME=FRACTION"),
        ({"train": True}, "NAME=FRACTION"),
        ({"a=.5,b": 0.5}, "a name of letters"),
        ("train=1/0", "NAME=FRACTION"),
        ("../train=1", "a name of letters"),
        ("train=.8", "add up to 0.8"),
        ("a=.33,b=.33,c=.33", "1/3"),
        ("train=.5,Train=.5", "named twice"),
        ("train=1,val=0", "fraction of 0"),
        (",".join(f"s{number}=1/300" for number in range(300)), "256 splits at most"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_fractions_that_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        parse_splits(text)


@pytest.mark.parametrize(
    ("output", "first"),
    [
        ("data.tfrecord", "data-a.tfrecord"),
        ("data.v2.record.gz", "data.v2-a.record.gz"),
        ("runs.old/data", "runs.old/data-a"),
        ("v1.2", "v1.2-a"),
        ("new/", "new/a.tfrecord"),
        (".", "./a.tfrecord"),
        ("{split}/{split}.gz", "a/a.gz"),
        ("s3://bucket/data.tfrecord?key=x.y", "s3://bucket/data-a.tfrecord?key=x.y"),
    ],
)
def test_names(output, first):
    assert output_names(output, HALVES)[0] == first


@pytest.mark.parametrize("output", ["", "-", "new/", ".", "data-{split}"])
def test_names_that_cannot_be_one_file(output):
    with pytest.raises((ValueError, IsADirectoryError), match=r"file|no splits"):
        output_names(output, None)


@pytest.mark.parametrize("total", [None, 101])
def test_the_parts_are_those_of_a_dataset_in_the_input_order(total):
    payloads = [tfr.encode({"id": number}) for number in range(101)]
    splits = parse_splits("a=.7,b=.2,c=.1")
    written = write_splits("{split}/out", iter(payloads), PLAIN, splits=splits, seed=5, total=total)
    assert [output.records for output in written] == [71, 20, 10]
    parts = tfr.Dataset(tfr.write("all", payloads), {"id": int}).split([0.7, 0.2, 0.1], seed=5)
    assert [list(tfr.read(each.paths, {"id": int})) for each in written] == [*map(list, parts)]


def test_an_empty_split_warns():
    with pytest.warns(UserWarning, match="'val' gets none of the 3 records"):
        write_splits("out", [b"x"] * 3, PLAIN, splits=parse_splits("train=.99,val=.01"))
    assert (tfr.count("out-train"), tfr.count("out-val")) == (3, 0)


@pytest.mark.parametrize("total", [3, 5])
def test_input_that_changed_since_it_was_counted(total):
    with pytest.raises(ValueError, match="no longer has"):
        write_splits("out", [b""] * 4, PLAIN, splits=HALVES, total=total)
    assert os.listdir() == []


@pytest.mark.parametrize(("blocked", "other"), ["ab", "ba"])
def test_if_one_split_cannot_be_published_none_is(folder, blocked, other):
    def payloads():
        yield from [b"x"] * 4
        os.mkdir(f"out-{blocked}")

    (folder / f"out-{other}").write_bytes(b"earlier")
    with pytest.raises(IsADirectoryError):
        write_splits("out", payloads(), WriteOptions(overwrite=True), splits=HALVES)
    assert (folder / f"out-{other}").read_bytes() == b"earlier"
    assert sorted(os.listdir()) == ["out-a", "out-b"]


def test_appending_adds_to_every_split():
    for _ in range(2):
        write_splits("out", [b"x"] * 4, WriteOptions(append=True), splits=HALVES)
    assert {name: tfr.count(name) for name in os.listdir()} == {"out-a": 4, "out-b": 4}


def test_if_one_split_cannot_be_appended_to_none_is(monkeypatch):
    write_splits("out", [b"x"] * 4, PLAIN, splits=HALVES)
    copy_stream = shutil.copyfileobj

    def fail_for_b(source, target, size):
        copy_stream(source, target, size)
        if target.name.endswith("out-b"):
            raise OSError("the disk is full")

    monkeypatch.setattr(shutil, "copyfileobj", fail_for_b)
    with pytest.raises(OSError, match="full"):
        write_splits("out", [b"x"] * 4, WriteOptions(append=True), splits=HALVES)
    assert {name: tfr.count(name) for name in os.listdir()} == {"out-a": 2, "out-b": 2}
