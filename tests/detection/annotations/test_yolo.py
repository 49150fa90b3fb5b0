import pytest

from tests.detection.annotations.support import (
    pack,
    packed,
    packed_splits,
    refusal,
    warns,
    write_files,
)
from tfrecord_lite import detection

ROW = "1 0.25 0.3 0.3 0.4\n"
CAT = ("cat", 10, 5, 40, 25)
NAMES = "ant\ncat\n"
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
        (ULTRALYTICS, "train: ../images/train\nval: images/valid\n"),
        (ROBOFLOW, "train: train/images\nval: val/images\n"),
        (ULTRALYTICS, ""),
        (ROBOFLOW, "train: ../train/images\nval: ../valid/images\n"),
    ],
)
def test_data_yaml_names_classes_and_splits(files, settings, input):
    write_files("d", files | {"data.yaml": settings + "names:\n  1: cat\n  0: no\n"})
    assert packed_splits("yolo", input, keep_ids=True) == BOTH
    assert detection.LabelMap.load("out/label_map.pbtxt") == {1: "no", 2: "cat"}


@pytest.mark.extras
def test_one_splits_folder_finds_the_names_above_it():
    write_files("d", ROBOFLOW | {"data.yaml": "train: ../train/images\nnames: [ant, cat]"})
    assert packed("yolo", "d/train") == {"a.jpg": [CAT]}


@pytest.mark.extras
def test_keypoints_follow_kpt_shape():
    files = {"a.jpg": None, "a.txt": "0 .25 .3 .3 .4 .2 .3 2 0 0 0"}
    write_files("d", files | {"data.yaml": "names: [cat]\nkpt_shape: [2, 3]"})
    assert packed("yolo", "d") == {"a.jpg": [CAT]}
    truth = next(detection.read("out")).truth
    assert truth.keypoints.ravel().tolist() == pytest.approx([0.2, 0.3, 0, 0])
    assert truth.visibility.tolist() == [[2, 0]]


@pytest.mark.extras
@pytest.mark.parametrize("text", ["names: [a", "names: cat", "names: [&a [x], *a]", "[" * 9000])
def test_a_broken_data_yaml_is_named(text):
    write_files("d", {"data.yaml": text})
    assert refusal("yolo", "d/data.yaml")[0].startswith("d/data.yaml: ")


def test_folders_alone_make_the_splits():
    write_files("d", ULTRALYTICS | {"labels/train/classes.txt": NAMES})
    assert packed_splits("yolo", "d") == BOTH
    assert packed("yolo", "d/labels/train") == BOTH["train"]


def test_darknets_lists_make_the_splits():
    files = {"obj.names": NAMES, "train.txt": "data/obj/a.jpg\n", "test.txt": "data/obj/b.jpg\n"}
    files |= {"obj/a.txt": ROW, "obj/b.txt": "", "obj/a.jpg": None, "obj/b.jpg": None}
    splits = packed_splits("yolo", write_files("d", files))
    assert splits == {"test": {"b.jpg": []}, "train": {"a.jpg": [CAT]}}


def test_without_names_the_label_map_gives_them_in_order():
    write_files(".", {"tags/a.txt": ROW, "photos/a.jpg": None})
    with pytest.raises(FileNotFoundError, match=r"classes\.txt"):
        pack("yolo", "tags", images="photos")
    labels = {0: "background", 3: "ant", 7: "cat"}
    assert packed("yolo", "tags", images="photos", label_map=labels) == {"a.jpg": [CAT]}
    assert next(detection.read("out")).truth.labels.tolist() == [7]


def test_rows_as_tools_write_them():
    rows = "\ufeff1.0\t0,25  0,3 3e-1 .4 \r\n\r\n1 .25 .3 .3 .4\r\n1 .1 .1 .4 .2 .2 .5"
    write_files("d", {"classes.txt": NAMES, "a.TXT": rows, "a.JPG": None, "b.jpg": None})
    write_files("d", {"notes.txt": "2 more to do"})
    with warns("b.jpg: packed without objects"):
        assert packed("yolo", "d", masks=False) == {"a.JPG": [CAT] * 3, "b.jpg": []}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("2 .5 .5 .1 .1", "class 2 is unknown"),
        ("cat .5 .5 .1 .1", "'cat', not a number"),
        ("1 .5 .5 .1", "it has 4 values"),
        ("1 25 15 30 20", "not be pixels"),
        ("1 .5 .5 .2 .2 .5 .5 2 .4 .4 2", "add kpt_shape"),
        ("1 .5 .5 nan .1", "not finite"),
    ],
)
def test_a_bad_row_is_named(row, cause):
    write_files("d", {"classes.txt": NAMES, "a.txt": ROW + row, "a.jpg": None})
    (line,) = refusal("yolo", "d")
    assert line.startswith("d/a.txt (a.jpg): line 2: ") and cause in line


def test_labels_whose_images_are_gone_are_listed():
    files = {name: content for name, content in ULTRALYTICS.items() if "images/val" not in name}
    write_files("d", files | {"classes.txt": NAMES})
    assert refusal("yolo", "d") == ["d/labels/val/a.txt: its image is missing"]


def test_class_lists_that_disagree_are_refused():
    lists = {"labels/train/classes.txt": NAMES, "labels/val/classes.txt": "cat\nant"}
    assert (
        "numbers the classes differently"
        in refusal("yolo", write_files("d", ULTRALYTICS | lists))[0]
    )


def test_classes_keep_their_order():
    write_files("d", {"classes.txt": "dog\ncat", "a.txt": ROW, "a.jpg": None})
    assert detection.LabelMap.load(pack("yolo", "d").label_map) == {1: "dog", 2: "cat"}


def test_a_dataset_without_any_box_warns():
    with warns("no box at all"):
        pack("yolo", write_files("d", {"classes.txt": NAMES, "a.txt": "", "a.jpg": None}))


OUTLINE = "1 .1 .1 .4 .2 .2 .5"


@pytest.mark.parametrize(
    ("rows", "scores", "notices"),
    [
        ([f"{ROW[:-1]} .5 7", f"{ROW[:-1]} .25 1"], [0.5, 0.25], ["track id"]),
        ([f"{ROW[:-1]} .5 1"], [0.5], ["track id"]),
        ([f"{ROW[:-1]} 0", f"{ROW[:-1]} 12"], [1, 1], ["track id"]),
        ([f"{OUTLINE} .5", f"{OUTLINE} 1"], [0.5, 1], []),
        ([f"{OUTLINE} .5 1", f"{OUTLINE} .25 2"], [0.5, 0.25], ["track id"]),
    ],
)
def test_confidences_and_track_ids_are_not_coordinates(rows, scores, notices):
    write_files("d", {"classes.txt": NAMES, "a.txt": "\n".join(rows), "a.jpg": None})
    with warns(*notices):
        report = pack("yolo", "d", predictions=True, masks=False)
    found = next(detection.read(report.paths)).predictions
    assert found.in_pixels(100, 50).round(2).tolist() == [list(CAT[1:])] * len(rows)
    assert found.scores.tolist() == scores


def test_a_triangle_may_end_on_the_edge():
    write_files("d", {"classes.txt": NAMES, "a.txt": f"{OUTLINE}\n{OUTLINE[:-2]}1", "a.jpg": None})
    assert packed("yolo", "d", masks=False) == {"a.jpg": [CAT, (*CAT[:4], 50)]}


@pytest.mark.extras
def test_an_outline_becomes_a_mask(cli):
    write_files("d", {"classes.txt": NAMES, "a.txt": "1 .1 .1 .4 .1 .4 .5 .1 .5", "a.jpg": None})
    assert packed("yolo", "d") == {"a.jpg": [CAT]}
    (mask,) = next(detection.read("out")).truth.masks
    assert mask[5:25, 10:40].all() and mask.sum() == 600
    cli("pack", "yolo", "d", "-o", "boxes/", "--no-masks")
    assert next(detection.read("boxes")).truth.masks is None


def test_a_split_without_any_label_file_is_refused():
    files = {name: content for name, content in ULTRALYTICS.items() if "labels/val" not in name}
    write_files("d", files | {"classes.txt": NAMES})
    assert "no image of its split has a label file" in refusal("yolo", "d")[0]
    report = detection.pack("yolo", "d", "some/", skip_invalid=True)
    assert [(each.split, each.records) for each in report.outputs] == [("train", 1)]


@pytest.mark.extras
@pytest.mark.parametrize("path", ["{}/new", "../new", "new"])
def test_the_path_in_data_yaml_is_followed(path, tmp_path):
    write_files("new", ULTRALYTICS)
    text = f"path: {path.format(tmp_path)}\ntrain: images/train\nval: images/val\nnames: [ant, cat]"
    write_files("old", {"data.yaml": text, "images/train/b.jpg": None, "labels/train/b.txt": ROW})
    assert packed_splits("yolo", "old/data.yaml") == BOTH


@pytest.mark.extras
def test_a_wrong_path_to_a_split_loses_no_labels():
    text = "train: images/train\nval: images/other\nnames: [ant, cat]"
    write_files("d", ULTRALYTICS | {"data.yaml": text})
    assert "'images/other', which does not exist" in refusal("yolo", "d")[0]


def test_the_lists_that_darknets_data_file_names_make_the_splits():
    files = {"obj.names": NAMES, "obj.data": "train = data/one.txt\nvalid = data/two.txt\n"}
    files |= {"one.txt": "obj/a.jpg", "two.txt": "obj/b.jpg", "obj/a.txt": ROW, "obj/b.txt": ""}
    write_files("d", files | dict.fromkeys(["obj/a.jpg", "obj/b.jpg"]))
    assert packed_splits("yolo", "d") == {"train": {"a.jpg": [CAT]}, "valid": {"b.jpg": []}}


@pytest.mark.extras
def test_keypoints_may_have_confidences():
    files = {"a.jpg": None, "a.txt": "0 .25 .3 .3 .4 .2 .3 .98 .3 .3 .1 .75 1"}
    write_files("d", files | {"data.yaml": "names: [cat]\nkpt_shape: [2, 3]"})
    with warns("keypoints have confidences", "track id"):
        found = next(detection.read(pack("yolo", "d", predictions=True).paths)).predictions
    assert (found.visibility.tolist(), found.scores.tolist()) == ([[2, 0]], [0.75])


@pytest.mark.extras
def test_a_label_map_may_give_the_names_that_data_yaml_lacks():
    write_files("d", ULTRALYTICS | {"data.yaml": "train: images/train\nval: images/val\nnc: 2"})
    assert packed_splits("yolo", "d/data.yaml", label_map={1: "dog", 5: "cat"}) == BOTH
    assert 'no "names"' in refusal("yolo", "d")[0]
    assert "nc is 2, but the label map has 1" in refusal("yolo", "d", label_map={1: "cat"})[0]


@pytest.mark.parametrize(
    ("label", "file", "notices"),
    [
        ("caf%C3%A9%201.txt", "café 1.jpg", []),
        ("a b.txt", "a%20b.jpg", []),
        ("a.jpg.txt", "a.jpg", []),
        ("cb0618f6-a.txt", "a.jpg", ["upload prefix"]),
    ],
)
def test_label_files_as_labelling_tools_name_them(label, file, notices):
    write_files("d", {"classes.txt": NAMES, f"labels/{label}": ROW, f"images/{file}": None})
    with warns(*notices):
        assert packed("yolo", "d") == {file: [CAT]}


@pytest.mark.parametrize("has_lists", [True, False])
def test_a_darknet_export_takes_its_images_from_elsewhere(has_lists):
    files = {"obj.names": NAMES, "obj_train_data/a.txt": ROW, "obj_valid_data/b.txt": ""}
    lists = {"train.txt": "data/obj_train_data/a.jpg", "valid.txt": "data/obj_valid_data/b.jpg"}
    write_files("d", files | lists if has_lists else files)
    photos = write_files("photos", dict.fromkeys(["a.jpg", "b.jpg"]))
    expected = {"train": {"a.jpg": [CAT]}, "valid": {"b.jpg": []}}
    if not has_lists:
        expected = {None: expected["train"] | expected["valid"]}
        with pytest.raises(ValueError, match="seems to define splits"):
            pack("yolo", "d", images=photos)
    assert packed_splits("yolo", "d", images=photos, keep_splits=has_lists) == expected


def test_a_folder_of_labels_takes_only_its_own_images():
    other = {"other/images/b.jpg": None, "other/labels/b.txt": ROW}
    write_files("d", other | {"classes.txt": NAMES, "images/a.jpg": None, "labels/a.txt": ROW})
    assert packed("yolo", "d/labels") == {"a.jpg": [CAT]}

    write_files("sets/labels", {"classes.txt": NAMES, "a.jpg": None, "a.txt": ROW})
    assert packed("yolo", write_files("sets", other) / "labels") == {"a.jpg": [CAT]}


def test_an_image_whose_label_file_is_misnamed_is_not_kept_as_background():
    files = {"classes.txt": NAMES, "labels/a.txt": ROW, "labels/b (1).txt": ROW}
    write_files("d", files | dict.fromkeys(["images/a.jpg", "images/b.jpg"]))
    assert packed("yolo", "d", skip_invalid=True) == {"a.jpg": [CAT]}


def test_labels_that_no_list_includes_are_reported():
    files = {"obj.names": NAMES, "train.txt": "obj/a.jpg", "obj/a.txt": ROW, "obj/b.txt": ROW}
    with warns("b.txt: left out"):
        pack("yolo", write_files("d", files | dict.fromkeys(["obj/a.jpg", "obj/b.jpg"])))


@pytest.mark.extras
def test_a_split_that_data_yaml_omits_is_reported():
    write_files("d", ROBOFLOW | {"data.yaml": "train: ../train/images\nnames: [ant, cat]"})
    with warns("valid/labels/a.txt: left out"):
        assert packed("yolo", "d") == BOTH["train"]


def test_a_folder_of_labels_never_takes_the_images_of_the_dataset_next_to_it():
    files = {"d/labels/a.txt": ROW, "d/classes.txt": NAMES, "d/train.txt": "a.jpg"}
    write_files(".", files | {"images/a.jpg": None, "labels/a.txt": ROW})
    assert "its image is missing (if it is elsewhere" in refusal("yolo", "d/labels")[0]


@pytest.mark.extras
def test_a_data_yaml_may_hold_only_the_keypoint_shape():
    files = {"a.jpg": None, "a.txt": "0 .5 .5 .2 .2 .5 .5 2 .4 .4 2", "classes.txt": "cat"}
    assert "add kpt_shape to data.yaml" in refusal("yolo", write_files("d", files))[0]
    write_files("d", {"data.yaml": "kpt_shape: [2, 3]"})
    assert packed("yolo", "d") == {"a.jpg": [("cat", 40, 20, 60, 30)]}
