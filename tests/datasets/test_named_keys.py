"""Misspelt keys are refused, and rare or absent ones are not. Keys that hold classes."""

import threading

import numpy as np
import pytest

import tfrecord_lite as tfr
from tfrecord_lite.datasets.where import matcher

READERS = {
    "read": lambda schema: next(tfr.read("a", schema)),
    "shard": lambda schema: list(tfr.read_batches("a", schema, shard=(0, 2))),
    "where": lambda schema: list(tfr.read("a", schema, where="id < 3")),
    "item": lambda schema: tfr.Dataset("a", schema)[0],
    "view": lambda schema: list(tfr.Dataset("a", schema)[:4]),
    "batches": lambda schema: next(tfr.Dataset("a", schema)[:4].batches(2)),
}


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    common = {"label": 1, "height": 2, "x_1": 3, "image/object/view": 4}
    tfr.write("a", [common | {"id": n} | ({"labels": 5} if n == 39 else {}) for n in range(40)])


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_only_a_misspelt_optional_key_is_refused(read):
    for key in ("lable", "Label", "image/object/veiw"):
        with pytest.raises(ValueError, match=f"{key}'. Did you mean"):
            read({key: tfr.FixedLen(int, default=0)})
    for key in ("labels", "mask", "weight", "x_2", "image/object/area"):
        assert read({key: tfr.FixedLen(int, default=0)})
    assert read({"lable": tfr.FixedLen(int, default=0), "label": int, "labels": list[int]})


def test_a_rare_key_may_be_named_for_records_that_lack_it():
    tfr.copy("a", "b", keep="id,labels", where="labels != 5", limit=2)
    assert [list(record) for record in tfr.read("b")] == [["id"], ["id"]]
    assert len(tfr.Dataset("a")[:3].where("labels = 5")) == 0


def test_patterns_are_searched_on_the_thread_that_gets_signals(monkeypatch):
    threads, test = set(), matcher.Matcher._test

    def noting(self, block):
        threads.add(threading.current_thread())
        return test(self, block)

    monkeypatch.setattr(matcher.Matcher, "_test", noting)
    tfr.write("b", [tfr.encode({"text": "a"})] * 40_000)
    assert len(list(tfr.read_batches("b", where="text ~ b", threads=2))) == 0
    assert threads == {threading.current_thread()}


def nested(*parts):
    return b"".join(b"\n" + bytes([len(part)]) + part for part in parts)


@pytest.mark.parametrize("unordered", [False, True])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        (nested(nested(nested(b"x"), nested(b"y"))), nested(nested(nested(b"y"), nested(b"x")))),
        (tfr.encode({"n": 1}) + tfr.encode({"n": 3}), tfr.encode({"n": 2}) + tfr.encode({"n": 3})),
    ],
)
def test_diff_sees_what_parsing_as_an_example_loses(a, b, unordered):
    tfr.write("b", [a])
    tfr.write("c", [b])
    assert not tfr.diff("b", "c", unordered=unordered).equal
    assert tfr.diff("b", "b", unordered=unordered).equal


@pytest.mark.parametrize("dtype", ["i8", "f4"])
def test_a_one_hot_label_is_stratified_by_position(dtype):
    labels = np.eye(3, dtype=dtype)[[0] * 60 + [1] * 30 + [2] * 10]
    tfr.write("b", ({"label": label} for label in labels))
    tfr.copy("b", "out/", splits={"train": 0.9, "val": 0.1}, stratify="label")
    assert sum(record["label"] for record in tfr.read("out/val.tfrecord")).tolist() == [6, 3, 1]


def test_a_smoothed_label_is_not_stratified():
    tfr.write("b", ({"label": row} for row in np.eye(4, dtype="f4") / 2 + 0.125))
    with pytest.raises(ValueError, match="same set of values"):
        tfr.copy("b", "out/", splits={"train": 0.5, "val": 0.5}, stratify="label")
