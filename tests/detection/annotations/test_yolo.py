import pytest

from tests.detection.annotations.making import lay_out, pack, packed, packed_splits, refusal
from tfrecord_lite import detection

ROW = "1 0.25 0.3 0.3 0.4\n"
CAT = ("cat", 10, 5, 40, 25)
NAMES = "zebra\ncat\n"
BOTH = {"train": {"a.jpg": [CAT]}, "val": {"a.jpg": []}}
ULTRALYTICS = {
    "labels/train/a.txt": ROW,
    "labels/val/a.txt": "",
    **dict.fromkeys(["images/train/a.jpg", "images/val/a.jpg", "preview.png"]),
}
ROBOFLOW = {
    "train/labels/a.txt": ROW,
    "valid/labels/a.txt": "",
    **dict.fromkeys(["train/images/a.jpg", "valid/images/a.jpg"]),
}


@pytest.mark.extras
@pytest.mark.parametrize("input", ["d", "d/data.yaml"])
@pytest.mark.parametrize(
    ("files", "settings"),
    [
        (ULTRALYTICS, "path: ../sets/x\ntrain: images/train\nval: images/val\ntest: # none\n"),
        (ULTRALYTICS, "train: /content/x/images/train\nval: ['C:\\x\\images\\val']\n"),
        (ULTRALYTICS, ""),
        (ROBOFLOW, "train: ../train/images\nval: ../valid/images\n"),
    ],
)
def test_data_yaml_names_classes_and_splits(files, settings, input):
    lay_out("d", files | {"data.yaml": settings + "names:\n  1: cat\n  0: no\n"})
    assert packed_splits("yolo", input) == BOTH
    assert detection.LabelMap.load("out/label_map.pbtxt") == {1: "cat", 2: "no"}


@pytest.mark.extras
def test_one_splits_folder_finds_the_names_above_it():
    lay_out("d", ROBOFLOW | {"data.yaml": "train: ../train/images\nnames: [zebra, cat]"})
    assert packed("yolo", "d/train") == {"a.jpg": [CAT]}


@pytest.mark.extras
def test_keypoints_follow_kpt_shape():
    files = {"a.jpg": None, "a.txt": "0 .25 .3 .3 .4 .2 .3 2 0 0 0"}
    lay_out("d", files | {"data.yaml": "names: [cat]\nkpt_shape: [2, 3]"})
    assert packed("yolo", "d") == {"a.jpg": [CAT]}
    truth = next(detection.read("out")).truth
    assert truth.keypoints.ravel().tolist() == pytest.approx([0.2, 0.3, 0, 0])
    assert truth.visibility.tolist() == [[2, 0]]


@pytest.mark.extras
@pytest.mark.parametrize("text", ["names: [a", "names: cat", "names: [&a [x], *a]", "[" * 9000])
def test_a_broken_data_yaml_is_named(text):
    lay_out("d", {"data.yaml": text})
    assert refusal("yolo", "d/data.yaml")[0].startswith("d/data.yaml: ")


def test_folders_alone_make_the_splits():
    lay_out("d", ULTRALYTICS | {"labels/train/classes.txt": NAMES})
    assert packed_splits("yolo", "d") == BOTH
    assert packed("yolo", "d/labels/train") == BOTH["train"]


def test_darknets_lists_make_the_splits():
    files = {"obj.names": NAMES, "train.txt": "data/obj/a.jpg\n", "test.txt": "data/obj/b.jpg\n"}
    files |= {"obj/a.txt": ROW, "obj/b.txt": "", "obj/a.jpg": None, "obj/b.jpg": None}
    splits = packed_splits("yolo", lay_out("d", files))
    assert splits == {"test": {"b.jpg": []}, "train": {"a.jpg": [CAT]}}


def test_without_names_the_label_map_gives_them_in_order():
    lay_out(".", {"tags/a.txt": ROW, "photos/a.jpg": None})
    with pytest.raises(FileNotFoundError, match=r"classes\.txt"):
        pack("yolo", "tags", images="photos")
    labels = {0: "background", 3: "zebra", 7: "cat"}
    assert packed("yolo", "tags", images="photos", label_map=labels) == {"a.jpg": [CAT]}
    assert next(detection.read("out")).truth.labels.tolist() == [7]


def test_rows_as_tools_write_them():
    rows = "\ufeff1.0\t0,25  0,3 3e-1 .4 \r\n\r\n1 .25 .3 .3 .4 0.87\r\n1 .1 .1 .4 .2 .2 .5"
    lay_out("d", {"classes.txt": NAMES, "a.TXT": rows, "a.JPG": None, "b.jpg": None})
    lay_out("d", {"notes.txt": "2 more to do"})
    with pytest.warns(UserWarning) as caught:
        assert packed("yolo", "d") == {"a.JPG": [CAT] * 3, "b.jpg": []}
    assert "line 4: an outline" in str(caught[0].message)
    assert "b.jpg: kept without objects" in str(caught[1].message)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2 .5 .5 .1 .1", "class 2 is unknown"),
        ("cat .5 .5 .1 .1", "'cat', not a number"),
        ("1 .5 .5 .1", "it has 4 values"),
        ("1 25 15 30 20", "not be pixels"),
        ("1 .5 .5 nan .1", "not finite"),
    ],
)
def test_a_bad_row_is_named(row, cause):
    lay_out("d", {"classes.txt": NAMES, "a.txt": ROW + row, "a.jpg": None})
    (line,) = refusal("yolo", "d")
    assert line.startswith("d/a.txt (a.jpg): line 2: ") and cause in line


def test_labels_whose_pictures_are_gone_are_listed():
    files = {name: content for name, content in ULTRALYTICS.items() if "images/val" not in name}
    lay_out("d", files | {"classes.txt": NAMES})
    assert refusal("yolo", "d") == ["d/labels/val/a.txt: its picture is missing"]


def test_class_lists_that_disagree_are_refused():
    lists = {"labels/train/classes.txt": NAMES, "labels/val/classes.txt": "cat\nzebra"}
    assert "numbers the classes otherwise" in refusal("yolo", lay_out("d", ULTRALYTICS | lists))[0]
