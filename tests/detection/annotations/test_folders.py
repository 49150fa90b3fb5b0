from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tests.detection.annotations.making import lay_out, pack, picture, refusal
from tfrecord_lite import detection

SCHEMA = {"image/filename": str, "image/class/text": str, "image/class/label": int}


def _rows(paths):
    return [tuple(row[key] for key in SCHEMA) for row in tfr.read(paths, SCHEMA)]


def test_each_folder_is_a_class_even_one_called_train():
    files = dict.fromkeys(["train/1.JPG", "bus/1.jpg", "bus/more/2.png", ".cache/3.jpg"])
    report = pack("folders", lay_out("d", files | {"bus/Thumbs.db": b"", "README": ""}))
    assert _rows(report.paths) == [
        ("bus/1.jpg", "bus", 1),
        ("bus/more/2.png", "bus", 1),
        ("train/1.JPG", "train", 2),
    ]


def test_splits_share_their_ids():
    lay_out("d", dict.fromkeys(["train/cat/1.jpg", "train/dog/1.jpg", "val/dog/2.jpg"]))
    train, val = pack("folders", "d").outputs
    assert (train.records, _rows(val.paths)) == (2, [("2.jpg", "dog", 2)])


def test_what_belongs_to_no_class_is_reported():
    lay_out("d", {"cat/1.jpg": None, "cat/notes.txt": "", "loose.jpg": None})
    assert refusal("folders", "d") == ["d/loose.jpg: it is in no class's folder"]
    with pytest.warns(UserWarning, match=r"notes\.txt: left out"):
        assert pack("folders", "d", skip_invalid=True).skipped == 1


def test_classes_that_are_no_folder_names_make_the_round_trip():
    names = ["../up", "a/b", "a_b", "NUL", "Cat", "cat", "label_map.pbtxt", "."]
    records = [
        {"image/encoded": picture(name), "image/filename": "1.jpg", "image/class/text": name}
        | {"image/class/label": 2 * label}
        for label, name in enumerate(names, 1)
    ]
    tfr.write("in.record", records)
    detection.unpack("folders", "in.record", "back")
    assert len({path.parent.name.lower() for path in Path().glob("back/*/1.jpg")}) == len(names)
    with pytest.warns(UserWarning, match="spelt alike"):
        rows = _rows(pack("folders", "back").paths)
    assert sorted(row[1:] for row in rows) == sorted(row[1:] for row in _rows("in.record"))


def test_the_class_may_be_under_any_key():
    tfr.write("in.record", [{"image": picture("a.png"), "kind": 2}])
    with pytest.raises(detection.AnnotationError, match="--label-key"):
        detection.unpack("folders", "in.record", "back")
    detection.unpack("folders", "in.record", "back", label_key="kind", label_map={2: "dog"})
    assert Path("back/dog/000000.png").read_bytes() == picture("a.png")
