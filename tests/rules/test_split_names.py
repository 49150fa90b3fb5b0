"""A word names the same split to the readers, to `stats` and to `pack`."""

from contextlib import nullcontext

import pytest

import tfrecord_lite as tfr
from tests.detection.annotations.support import write_files
from tests.detection.records import record, stored
from tfrecord_lite import detection

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.parametrize(
        ("word", "split"),
        [
            *((word, "train") for word in ("training", "trainval", "Train2017")),
            *((word, "val") for word in ("val", "VALID", "validation", "minival", "val2017")),
            *((word, "val") for word in ("eval", "evaluation", "dev")),
            *((word, "test") for word in ("test", "testing", "testdev", "test-dev2017")),
            *((word, None) for word in ("contest", "value", "trains", "device")),
        ],
    ),
]


def other_than(split):
    return "val" if split == "train" else "train"


@pytest.fixture
def folder(tmp_path, word, split):
    for number, name in enumerate([word, other_than(split)]):
        stored(tmp_path / f"pets_{name}.record", [record(number)])
    return tmp_path


def test_reading_a_folder(folder, split):
    with pytest.raises(ValueError, match="splits") if split else nullcontext():
        assert len(list(tfr.read_records(folder))) == 2


def test_stats(folder, split):
    assert set(detection.stats(folder).splits) == {split or "other", other_than(split)}


def test_pack(tmp_path, word, split):
    names = [word, other_than(split)]
    write_files(tmp_path / "d", {f"{name}/cat/{name}.jpg": None for name in names})
    outputs = detection.pack("folders", tmp_path / "d", tmp_path / "out").outputs
    assert {output.split for output in outputs} == (set(names) if split else {None})
