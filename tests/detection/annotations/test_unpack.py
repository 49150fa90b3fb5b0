import csv
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tfrecord_lite as tfr
from tests.detection.annotations.support import (
    BOX,
    BOX_FORMATS,
    image,
    pack,
    sample,
    warns,
    write_files,
)
from tfrecord_lite import detection
from tfrecord_lite.detection import Boxes, LabelMap, Sample


def _assert_same(before, after):
    """Images are matched by their bytes, since names may have had to change."""
    before, after = ({s.encoded: s for s in detection.read(each)} for each in (before, after))
    assert before.keys() == after.keys()
    for key, old in before.items():
        new, size = after[key].truth, (old.width, old.height)
        assert np.abs(new.in_pixels(*size) - old.truth.in_pixels(*size)).max(initial=0) < 0.02
        assert (new.names, new.labels.tolist()) == (old.truth.names, old.truth.labels.tolist())


@pytest.mark.parametrize("format", BOX_FORMATS)
def test_a_round_trip_keeps_images_boxes_names_and_ids(format):
    odd = ["=1+1", "'@x", '<a & "b">, c', "no", "007", "猫 😺", "a: #b\\"]
    samples = [
        sample("a.JPG", (90, "zebra"), (3, "ant")),
        sample("empty.png"),
        sample("b c.jpg", *enumerate(odd, 10)),
    ]
    detection.write("in.record", samples)
    with warns(*(["unused_N"] if format == "yolo" else [])):
        report = detection.unpack(format, "in.record", "back")
    assert (report.records, report.objects) == (3, 9)
    _assert_same("in.record", pack(format, "back").paths)
    assert {s.filename for s in detection.read("out")} == {s.filename for s in samples}


@pytest.mark.parametrize("format", ["coco", "voc", "csv"])
def test_flags_make_the_round_trip(format):
    flags = {"is_crowd": [1, 0], "difficult": [0, 1]}
    detection.write("in.record", [sample("a.jpg", (1, "cat"), (2, "dog"), extras=flags)])
    detection.unpack(format, "in.record", "back")
    extras = next(detection.read(pack(format, "back").paths)).truth.extras
    assert {name: extras[name].tolist() for name in flags} == flags


def test_what_a_format_cannot_hold_is_reported():
    extras = {"difficult": [1], "truncated": [0], "weight": [1.0]}
    record = sample("a.jpg", (1, "cat"), extras=extras, masks=np.ones((1, 217, 333)))
    record.features = {"camera": "north", "image/segmentation/class/encoded": image("m.png")}
    detection.write("in.record", [record])
    keys = "'image/object/difficult', 'camera': left out"
    with warns(keys, "only coco holds masks", "only voc holds class masks"):
        detection.unpack("yolo", "in.record", "back")


@pytest.mark.parametrize("format", BOX_FORMATS)
def test_names_from_the_data_stay_in_the_folder_and_apart(format, tmp_path):
    names = [
        *("../../up.jpg", str(tmp_path / "abs.jpg"), "C:\\x\\a.jpg", "..", "", "a\0\n.jpg"),
        *("a.jpg", "A.jpg", "a.png", "b/a.jpg", "a-2.jpg", "é.jpg", "e\u0301.jpg", "é" * 300),
        *(
            "CON.jpg",
            "nul.x.jpg",
            ".hidden.jpg",
            "=cmd().jpg",
            "classes.jpg",
            "train.jpg",
            "x.jpg.jpg",
        ),
    ]
    detection.write("in.record", [sample(name, (1, "cat")) for name in names])
    with pytest.warns(UserWarning, match="renamed"):
        detection.unpack(format, "in.record", "a/back")
    outside = [path for path in tmp_path.rglob("*") if "back" not in path.parts]
    assert sorted(path.name for path in outside) == ["a", "in.record"]
    stems = [path.stem.lower() for path in Path("a/back").glob("*[Ii]mages/*")]
    assert len(set(stems)) == len(names)
    assert not [stem for stem in stems if stem.startswith(("con", "nul", ".", "="))]
    _assert_same("in.record", pack(format, "a/back").paths)


def test_no_cell_is_a_formula():
    classes = enumerate(["=SUM(A1)", "+1", "-x", "@y", "\t=z", " =z"], 1)
    detection.write("in.record", [sample("a.jpg", *classes)])
    detection.unpack("csv", "in.record", "back")
    with open("back/annotations.csv", newline="") as file:
        assert [row["class"][0] for row in csv.DictReader(file)] == ["'"] * 6


def test_existing_work_is_never_replaced(cli):
    detection.write("in.record", [sample("a.jpg", (1, "cat"))])
    write_files("back", {"annotations.csv": "mine"})
    assert (
        "annotations.csv already exists"
        in cli("unpack", "csv", "in.record", "-o", "back", status=2).stderr
    )
    assert [path.read_text() for path in Path("back").iterdir()] == ["mine"]
    assert (
        json.loads(cli("unpack", "voc", "in.record", "-o", "back", "--json").stdout)["objects"] == 1
    )


def test_records_that_cannot_be_converted_are_listed_and_nothing_is_left():
    broken = sample("b.jpg", (1, "cat"))
    broken.truth.xyxyn[0, 0] = np.nan
    detection.write("in.record", [sample("a.jpg", (1, "cat")), broken, Sample()])
    with tfr.Writer("in.record", append=True) as writer:
        writer.write(b"\xff no example")
    with pytest.raises(detection.AnnotationError) as caught:
        detection.unpack("coco", "in.record", "back")
    assert [problem.file[-8:] for problem in caught.value.problems] == [
        f"record {index}" for index in (1, 2, 3)
    ]
    assert not Path("back").exists()
    report = detection.unpack("coco", "in.record", "back", skip_invalid=True)
    assert (report.records, report.skipped) == (1, 3)


def test_classes_get_one_id_and_one_name():
    samples = [sample("a.jpg", (5, "cat"), (7, "cat"), (5, "dog"))]
    samples.append(Sample(image(), truth=Boxes([BOX], labels=[2]), filename="b.jpg"))
    detection.write("in.record", samples)
    with pytest.warns(UserWarning) as caught:
        report = detection.unpack("coco", "in.record", "back")
    assert LabelMap.load(report.label_map) == {2: "2", 5: "cat", 6: "dog", 7: "cat_7"}
    assert any("'dog' with id 5" in str(warning.message) for warning in caught)


def test_classes_that_count_from_zero_come_back_from_one():
    detection.write("in.record", [sample("a.jpg", (0, "dog"), (1, "cat"))])
    with pytest.warns(UserWarning, match="1 higher"):
        detection.unpack("yolo", "in.record", "back")
    assert next(detection.read(pack("yolo", "back").paths)).truth.labels.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("format", "file", "text"),
    [
        ("csv", "annotations.csv", "a.jpg,100,50,dog,10,10,50,50,0.75"),
        ("voc", "Annotations/a.xml", "<score>0.75</score>"),
        ("yolo", "labels/a.txt", "1 0.300000 0.600000 0.400000 0.800000 0.750000"),
    ],
)
def test_predictions_take_the_place_of_the_truth(format, file, text):
    found = Boxes([[0.1, 0.2, 0.5, 1], BOX], labels=[4, 1], scores=[0.75, 0.25])
    detection.write("in.record", [Sample(predictions=found, filename="a.jpg")])
    options = {"label_map": {1: "cat", 4: "dog"}, "images": write_files("photos", {"a.jpg": None})}
    with warns(*(["id 4 (now 1)"] if format == "yolo" else [])):
        detection.unpack(format, "in.record", "back", predictions=True, min_score=0.5, **options)
    assert text in Path("back", file).read_text()
    truth = next(detection.read(pack(format, "back", as_truth=True).paths)).truth
    assert truth.labels.tolist() == [4]
    back = next(detection.read(pack(format, "back", predictions=True).paths))
    assert (len(back.truth), back.predictions.labels.tolist()) == (0, [4])
    assert back.predictions.scores.tolist() == [0.75]


def test_asking_for_predictions_that_are_not_there_is_an_error():
    detection.write("in.record", [sample("a.jpg", (1, "cat"))])
    with pytest.raises(detection.AnnotationError, match="no record holds predictions"):
        detection.unpack("coco", "in.record", "back", predictions=True)


@pytest.mark.parametrize("format", BOX_FORMATS)
@pytest.mark.parametrize(
    "name",
    [
        "raccoon/test.record",
        "roboflow-chess/pieces.tfrecord",
        "tfmodels-pets-repaired/pets_examples.record",
    ],
)
def test_real_files_make_the_round_trip(corpus, name, format):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        detection.unpack(format, corpus / name, "back")
    _assert_same(corpus / name, pack(format, "back").paths)


def test_real_classification_records_make_the_round_trip(corpus):
    source = corpus / "tfx-cifar10/cifar10_test.tfrecord"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        detection.unpack("folders", source, "back")
    after = tfr.read(
        pack("folders", "back").paths, {"image/encoded": bytes, "image/class/text": str}
    )
    before = tfr.read(source, {"image": bytes, "label": int})
    assert {row["image/encoded"]: int(row["image/class/text"]) for row in after} == {
        row["image"]: row["label"] for row in before
    }


def test_without_a_label_map_the_truth_names_the_predictions():
    both = sample("a.jpg", (4, "dog"))
    both.predictions = Boxes([BOX], labels=[4], scores=[0.5])
    detection.write("in.record", [both])
    detection.unpack("csv", "in.record", "back", predictions=True)
    assert ",dog," in Path("back/annotations.csv").read_text()


def _write_splits():
    detection.write("x-train.record", [sample("a.jpg", (1, "dog")), sample("b.jpg", (2, "cat"))])
    detection.write("x-valid.record", [sample("c.jpg", (2, "cat"))], shards=2)
    return "x-*"


@pytest.mark.parametrize("format", [*BOX_FORMATS, "folders"])
def test_splits_are_kept(format):
    report = detection.unpack(format, _write_splits(), "back")
    assert [(each.split, each.records) for each in report.outputs] == [("train", 2), ("val", 1)]
    outputs = pack(format, "back").outputs
    names = {
        o.split: sorted(Path(s.filename).name for s in detection.read(o.paths)) for o in outputs
    }
    assert names == {"train": ["a.jpg", "b.jpg"], "val": ["c.jpg"]}
    assert LabelMap.load("out/label_map.pbtxt") == {1: "dog", 2: "cat"}


@pytest.mark.parametrize("format", [*BOX_FORMATS, "folders", "images"])
def test_splits_are_pooled_on_request(format, cli):
    cli("unpack", format, _write_splits(), "-o", "back", "--no-keep-splits")
    folders = [path.parent for path in Path("back").rglob("*.jpg")]
    assert len(folders) == 3
    assert not [folder for folder in folders if {"train", "val"} & set(folder.parts)]


@pytest.mark.parametrize(
    ("names", "keep", "splits"),
    [
        (["val"], None, [None]),
        (["a", "b"], None, [None]),
        (["holdout", "train"], None, ["holdout", "train"]),
        (["a", "b"], True, ["a", "b"]),
    ],
)
def test_which_files_are_splits(names, keep, splits):
    Path("in").mkdir()
    for name in names:
        detection.write(f"in/{name}.record", [sample(f"{name}.jpg", (1, "cat"))])
    report = detection.unpack("coco", "in", "back", keep_splits=keep)
    assert [each.split for each in report.outputs] == splits


def test_a_results_file_does_not_pool_splits():
    with pytest.raises(ValueError, match="keep_splits=False"):
        detection.unpack("coco", _write_splits(), "results.json", predictions=True)


@pytest.mark.extras
@pytest.mark.parametrize(
    ("name", "split"),
    [("all", "train"), ("train", "train"), ("valid", "val"), ("test", "test"), ("test/a", "test")],
)
def test_a_single_yolo_split_stays_what_it_is(name, split):
    Path("test").mkdir()
    detection.write(f"{name}.record", [sample("a.jpg", (1, "cat"))])
    detection.unpack("yolo", f"{name}.record", "back")
    lines = Path("back/data.yaml").read_text().splitlines()
    assert [line for line in lines if "images" in line] == [f"{split}: images"]
    assert detection.pack("yolo", "back", "again/").outputs[0].split == split


def test_yolo_never_validates_on_a_training_image():
    detection.write("train.record", [sample("a.jpg", (1, "cat"))])
    detection.write("val.record", [sample(name, (1, "cat")) for name in ("a.jpg", "b.jpg")])
    with pytest.raises(detection.AnnotationError, match="same image as train"):
        detection.unpack("yolo", "*.record", "back")
    detection.unpack("yolo", "*.record", "back", skip_invalid=True)
    assert [path.name for path in Path("back/images/val").iterdir()] == ["b.jpg"]


def test_yolo_leaves_out_crowds():
    crowded = sample("a.jpg", (1, "cat"), (2, "dog"), extras={"is_crowd": [1, 0]})
    detection.write("in.record", [crowded])
    with warns("crowds are left out"):
        assert detection.unpack("yolo", "in.record", "back").objects == 1
    assert Path("back/labels/a.txt").read_text().startswith("1 ")


def test_an_image_has_one_id_whatever_the_order_selection_and_size():
    samples = [sample(name, (1, "cat")) for name in ("x/a.jpg", "y/a.jpg", "b.jpg")]
    samples[2].source_id = "007"
    detection.write("all.record", samples)
    detection.write("some.record", [each.resize((20, 20)) for each in samples[:0:-1]])
    with warns("renamed"):
        detection.unpack("coco", "all.record", "all")
    detection.unpack("coco", "some.record", "some")
    every, some = (
        [each["id"] for each in json.loads(Path(name, "annotations.json").read_text())["images"]]
        for name in ("all", "some")
    )
    assert some == every[:0:-1] and some[0] == 7 and len(set(every)) == 3


def test_frames_under_numbered_keys_keep_their_order():
    frames = [image(n) for n in range(12)]
    tfr.write("in.record", [{f"frames/{n}": frame for n, frame in enumerate(frames)}])
    detection.unpack("images", "in.record", "back")
    assert [path.read_bytes() for path in sorted(Path("back").iterdir())] == frames


def test_records_without_truth_do_not_become_background():
    tfr.write("photos.record", [{"image/encoded": image(), "image/class/label": 1}])
    with pytest.raises(detection.AnnotationError, match="as folders or images"):
        detection.unpack("yolo", "photos.record", "back")
    detection.write("found.record", [Sample(image(), predictions=Boxes([BOX], scores=[1]))])
    with pytest.raises(detection.AnnotationError, match="give predictions=True"):
        detection.unpack("yolo", "found.record", "back")
    detection.write("empty.record", [sample("a.jpg")])
    assert detection.unpack("yolo", "empty.record", "back").records == 1


def test_data_yaml_names_the_splits():
    detection.unpack("yolo", _write_splits(), "back")
    assert Path("back/data.yaml").read_text().startswith("train: images/train\nval: images/val\n")
    assert Path("back/labels/val/c.txt").read_text().startswith("1 ")


def test_yolo_validates_on_the_test_split_if_there_is_no_other():
    detection.write("train.record", [sample("a.jpg", (1, "cat"))])
    detection.write("test.record", [sample("b.jpg", (1, "cat"))])
    with warns("no val split, so test is given"):
        detection.unpack("yolo", "*.record", "back")
    assert "val: images/test\n" in Path("back/data.yaml").read_text()
    assert {output.split for output in pack("yolo", "back").outputs} == {"train", "test"}


def test_a_class_has_its_yolo_number_whatever_other_classes_a_split_has():
    detection.write("val.record", [sample("a.jpg", (3, "dog"))])
    with warns("unused_N"):
        detection.unpack("yolo", "val.record", "back")
    assert Path("back/labels/a.txt").read_text().startswith("2 ")
    assert Path("back/classes.txt").read_text() == "unused_0\nunused_1\ndog\n"
    assert LabelMap.load(pack("yolo", "back").label_map) == {3: "dog"}


def test_yolo_numbers_that_cannot_be_stable_are_reported():
    detection.write("far.record", [sample("a.jpg", (2_000_000, "dog"))])
    with warns("too far apart"):
        detection.unpack("yolo", "far.record", "far")
    assert Path("far/classes.txt").read_text() == "dog\n"


@pytest.mark.parametrize(
    ("format", "labels", "label_map"),
    [
        ("yolo", None, None),
        ("coco", None, None),
        ("yolo", [0], None),
        ("yolo", [2_000_000], None),
        ("yolo", [5], {1: "cat"}),
    ],
)
def test_one_split_is_refused_if_its_numbers_depend_on_its_classes(format, labels, label_map):
    truth = Boxes([BOX], names=["dog"], labels=labels)
    detection.write("val.record", [Sample(image(), truth=truth)])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with pytest.raises(detection.AnnotationError, match="all splits in one call"):
            detection.unpack(format, "val.record", "back", label_map=label_map)
        assert not Path("back").exists()
        report = detection.unpack(format, "val.record", "back", label_map={1: "cat", 2: "dog"})
    assert LabelMap.load(report.label_map) == {1: "cat", 2: "dog"}


def test_one_split_gets_no_label_map_of_made_up_ids():
    detection.write("val.record", [Sample(image(), truth=Boxes([BOX], names=["dog"]))])
    assert detection.unpack("csv", "val.record", "back").label_map is None


@pytest.mark.parametrize("label", [0, 1])
def test_the_classes_of_tfds_keep_their_yolo_numbers(label):
    tfr.write("val.record", [{"image": image(), "objects/bbox": BOX, "objects/label": [label]}])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        report = detection.unpack("yolo", "val.record", "back")
    assert Path("back/labels/000000.txt").read_text().startswith(f"{label} ")
    assert list(LabelMap.load(report.label_map)) == [label + 1]
    detection.unpack("yolo", "val.record", "named", label_map={1: "cat", 2: "dog"})
    assert Path("named/labels/000000.txt").read_text().startswith(f"{label} ")


@pytest.mark.parametrize("format", BOX_FORMATS)
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_images_lose_their_exif_rotation_and_keep_their_pixels(name, format):
    detection.write("in.record", [sample(name, (1, "cat"), data=image(name, orientation=6))])
    detection.unpack(format, "in.record", "back")
    with Image.open(next(Path("back").rglob(name))) as exported:
        assert exported.getexif().get(274, 1) == 1
        assert np.array_equal(exported, next(detection.read("in.record")).image)


def test_yolo_images_get_suffixes_that_ultralytics_finds():
    gif = sample("b.gif", (1, "cat"), data=image(kind="gif"))
    detection.write("in.record", [sample("a.jfif", (1, "cat")), gif, sample("c.JPEG")])
    with warns("suffix is changed", "converted to PNG"):
        detection.unpack("yolo", "in.record", "back")
    assert sorted(path.name for path in Path("back/images").iterdir()) == [
        "a.jpg",
        "b.png",
        "c.JPEG",
    ]
    assert np.array_equal(Image.open("back/images/b.png"), gif.image)


def test_a_stream_is_unpacked():
    detection.write("in.record", [sample("a.jpg", (1, "cat"))])
    with open("in.record", "rb") as stream:
        assert detection.unpack("yolo", stream, "back").objects == 1


@pytest.mark.extras
def test_records_and_label_map_may_be_urls(tmp_path):
    folder = f"memory://{tmp_path.name}"
    for split in ("train", "val"):
        detection.write(
            f"{folder}/{split}.record", [sample("a.jpg", (1, "cat"), data=image(split))]
        )
    LabelMap({1: "cat", 2: "dog"}).save(f"{folder}/labels.pbtxt")
    detection.unpack("yolo", f"{folder}/*.record", "back", label_map=f"{folder}/labels.pbtxt")
    assert Path("back/classes.txt").read_text() == "cat\ndog\n"
    assert Path("back/images/val/a.jpg").is_file()


def test_records_are_selected(cli):
    flags = ("--where", "image/object/class/text = cat", "--start", 1, "--keep-splits")
    cli("unpack", "csv", _write_splits(), "-o", "back", *flags)
    assert [path.as_posix() for path in Path("back").rglob("*.jpg")] == ["back/val/images/c.jpg"]


def test_a_minimum_score_without_predictions_is_refused():
    detection.write("a.record", [sample("a.jpg", (1, "cat"))])
    with pytest.raises(ValueError, match="needs predictions=True"):
        detection.unpack("csv", "a.record", "out", min_score=0.5)


@pytest.mark.parametrize(
    "points",
    [
        'keypoints { id: 1 label: "tail" } keypoints { id: 0 label: "nose" }',
        'keypoints { label: "nose" } keypoints { label: "tail" }',
    ],
)
def test_the_keypoints_of_a_label_map_are_named_in_order_of_id(points):
    write_files(".", {"map.pbtxt": f'item {{ id: 1 name: "cat" {points} }}'})
    cat = sample("a.jpg", (1, "cat"), keypoints=[[[0.2, 0.3], [0.5, 0.6]]])
    detection.unpack("coco", [cat], "coco", label_map="map.pbtxt")
    [category] = json.loads(Path("coco/annotations.json").read_bytes())["categories"]
    assert category["keypoints"] == ["nose", "tail"]
