"""Every command finds the same class for a box or an image, and the same name for an image."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from tests.detection.records import BOXES, LABEL, TEXT, corners, image_bytes, predictions, stored
from tfrecord_lite import FeatureList, detection, viz

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LABEL_MAP = 'item {id: 1 name: "cat"} item {id: 2 name: "/m/2" display_name: "dog"}'


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("map.pbtxt").write_text(LABEL_MAP)


def write(features, path="a.record"):
    return stored(path, [{"image/encoded": image_bytes()} | features])


def gallery(element, label_map=None):
    viz.view("a.record", "page.html", label_map=label_map)
    page = Path("page.html").read_text(encoding="utf-8")
    return json.loads(re.search(f'id="{element}">(.*?)</script>', page)[1])


def by_stats(label_map):
    classes = detection.stats("a.record", label_map).classes
    return [name for name, counts in classes.items() if counts.images]


def by_view(label_map):
    return [each["name"] for each in gallery("overview", label_map)["classes"]]


def by_unpack_folders(label_map):
    detection.unpack("folders", "a.record", "out", label_map=label_map)
    return [path.parent.name for path in Path("out").rglob("*.jpg")]


def by_unpack_voc(label_map):
    detection.unpack("voc", "a.record", "out", label_map=label_map)
    (path,) = Path("out").rglob("*.xml")
    return re.findall("<name>(.*?)</name>", path.read_text())


def by_evaluate(label_map):
    classes = detection.evaluate("a.record", label_map=label_map).classes
    return [name for name, scores in classes.items() if scores.correct]


def by_check(label_map):
    findings = detection.check("a.record", label_map=label_map)
    unused = " ".join(each.message for each in findings if each.code == "class-unused")
    return [name for name in ("cat", "dog") if repr(name) not in unused]


def by_fix(label_map):
    for name in ("cat", "dog"):
        detection.fix("a.record", f"{name}/a.record", label_map=label_map, classes=[name])
    return [name for name in ("cat", "dog") if detection.stats(f"{name}/a.record").boxes]


@pytest.mark.parametrize(
    "entrance",
    [
        *(by_stats, by_view, by_unpack_folders, by_unpack_voc, by_check, by_fix),
        pytest.param(by_evaluate, marks=pytest.mark.extras),
    ],
)
@pytest.mark.parametrize(
    "box",
    [
        {LABEL: 2},
        {TEXT: "dog"},
        {TEXT: "/m/2"},
        {LABEL: 2, TEXT: "/m/2"},
        {LABEL: 1, TEXT: "dog"},
        {LABEL: 9, TEXT: "dog"},
        {LABEL: 2, TEXT: ""},
    ],
    ids=str,
)
def test_the_class_of_a_box(entrance, box):
    write(corners(BOXES[:1]) | box | predictions(BOXES[:1], [2], [0.9]))
    assert entrance("map.pbtxt") == ["dog"]


@pytest.mark.parametrize("entrance", [by_stats, by_view, by_unpack_folders])
@pytest.mark.parametrize(
    "features",
    [
        {"image/class/label": 2},
        {"image/class/text": "/m/2"},
        {"image/class/label": 1, "image/class/text": "dog"},
        {"image/class/label": 2, "image/class/text": ""},
        {"label": 2},
        {"label": 2.0},
        {"label": np.int64(2).tobytes()},
        {"label": "dog"},
        {"label": 1, "class": "dog"},
        {"label": 2, "category": "animal"},
        {"label": 2, "num_classes": 1},
        {"class_name": "dog"},
        {"class_id": 2},
        {"category": "dog"},
        {"category_id": 2},
    ],
    ids=str,
)
def test_the_class_of_an_image(entrance, features):
    write(features)
    assert entrance("map.pbtxt") == ["dog"]


@pytest.mark.parametrize("entrance", [by_stats, by_view])
def test_class_text_that_is_not_utf_8_is_not_read_as_a_number(entrance):
    write({"label": "caf\u00e9".encode("latin-1")})
    assert entrance(None) == ["caf\\xe9"]


@pytest.mark.parametrize(
    "features",
    [
        {"caption": "dog"},
        {"target": "dog"},
        {"coarse_label": "dog"},
        {"label": FeatureList(["dog", "dog"])},
    ],
    ids=str,
)
def test_a_guessed_class_is_only_shown(features):
    write(features)
    assert (by_view(None), by_stats(None)) == (["dog"], [])
    with pytest.raises(detection.AnnotationError, match="no class"):
        by_unpack_folders(None)


def test_a_one_hot_vector_gives_its_position():
    write({"label": [0, 0, 1]})
    assert (by_view("map.pbtxt"), by_stats("map.pbtxt")) == (["dog"], ["dog"])
    assert by_unpack_folders("map.pbtxt") == ["dog"]


@pytest.mark.parametrize(
    "key", ["image/filename", "filename", "file_name", "image_name", "image/source_id"]
)
def test_the_name_of_an_image(key):
    write({key: "owl.jpg", "id": "7"})
    detection.unpack("images", "a.record", "out")
    assert [path.name for path in Path("out").iterdir()] == ["owl.jpg"]
    assert [record["title"] for record in gallery("record-data")] == ["owl.jpg"]


@pytest.mark.parametrize(
    ("name", "is_class"),
    [
        ("background", False),
        ("__background__", False),
        ("Background", False),
        ("background_noise", True),
        ("owl", True),
    ],
)
def test_whether_id_0_is_a_class(name, is_class):
    label_map = {0: name, 1: "cat"}
    write(corners(BOXES[:1]) | {LABEL: 1, "image/filename": "a.jpg"})
    assert (name in detection.stats("a.record", label_map).classes) == is_class
    assert (name in gallery("overview", label_map)["unusedClasses"]) == is_class

    # Without a list of names, YOLO's class 0 is the first class of the label map.
    Path("yolo").mkdir()
    Path("yolo/a.jpg").write_bytes(image_bytes())
    Path("yolo/a.txt").write_text("0 0.5 0.5 0.25 0.25\n")
    if is_class:
        with pytest.raises(detection.AnnotationError, match=f"gives '{name}' id 0"):
            detection.pack("yolo", "yolo", "packed/a.record", label_map=label_map)
    else:
        detection.pack("yolo", "yolo", "packed/a.record", label_map=label_map)
        assert [each.truth.names for each in detection.read("packed/a.record")] == [["cat"]]
