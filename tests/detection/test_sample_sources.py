"""Samples and views as the source of the detection functions."""

import json
import threading
import tracemalloc
import urllib.request

import numpy as np
import pytest

import tfrecord_lite as tfr
from tfrecord_lite import detection, viz
from tfrecord_lite.detection import Boxes, Sample

pytestmark = pytest.mark.extras

NAMES = {1: "cat", 2: "dog"}


def make(number, name="val", pixels=True):
    image = np.full((40, 60, 3), number + 100 * (name == "val"), np.uint8) if pixels else None
    truth = Boxes([[0.1, 0.2, 0.5, 0.7]], labels=[1 + number % 2])
    return Sample(image, truth=truth, filename=f"{name}-{number:02}.png", width=60, height=40)


def predict(sample):
    """A new sample without pixels. The box is right in the first ten images."""
    is_right = int(sample.filename[-6:-4]) < 10
    corners = sample.truth.xyxyn if is_right else [[0.6, 0.75, 0.9, 0.95]]
    found = Boxes(corners, labels=sample.truth.labels, scores=[0.9])
    return Sample(truth=sample.truth, predictions=found, filename=sample.filename)


@pytest.fixture
def files(tmp_path):
    paths = {name: str(tmp_path / f"{name}.record") for name in ("train", "val", "found")}
    for name in ("train", "val"):
        detection.write(paths[name], [make(number, name) for number in range(20)])
    found = [predict(make(number)) for number in range(20)]
    for sample in found:
        sample.truth = Boxes()
    detection.write(paths["found"], found)
    return paths


@pytest.fixture
def both(files):
    return detection.Dataset([files["train"], files["val"]], label_map=NAMES)


@pytest.mark.parametrize("form", [list, iter, tuple])
def test_samples_give_what_their_file_gives(files, form):
    samples = list(detection.read(files["val"]))
    assert detection.stats(form(samples)) == detection.stats(files["val"])
    assert detection.check(form(samples), label_map={1: "cat"}) == detection.check(
        files["val"], label_map={1: "cat"}
    )
    assert detection.evaluate(files["found"], truth=form(samples)) == detection.evaluate(
        files["found"], truth=files["val"]
    )


def test_a_validation_loop_is_scored_without_pixels_in_the_callers_thread():
    def loop():
        for number in range(20):
            assert threading.current_thread() is threading.main_thread()
            yield predict(make(number, pixels=False))

    result = detection.evaluate(loop(), label_map=NAMES)
    assert (result.records, result.correct, result.missed) == (20, 10, 10)
    assert (result.worst[0].path, result.worst[0].index) == ("<samples>", 10)


def test_a_mapped_dataset_keeps_its_places_and_its_label_map(files):
    result = detection.evaluate(detection.Dataset(files["val"], label_map=NAMES)[8:12].map(predict))
    assert list(result.classes) == ["cat", "dog"]
    assert [(each.path, each.index) for each in result.worst] == [
        (files["val"], n) for n in (10, 11)
    ]


def test_a_selection_is_not_missing_inference(files, tmp_path):
    val, found = detection.Dataset(files["val"]), detection.Dataset(files["found"])
    results = tmp_path / "results.json"
    detection.unpack("coco", val.map(with_size), results, predictions=True, label_map=NAMES)
    where = "image/filename ~ 0[7-9]|1[01]"
    for result in (
        detection.evaluate(found[7:12], truth=val),
        detection.evaluate(val[7:12].map(predict), truth=files["val"]),
        detection.evaluate(found, truth=val[7:12]),
        detection.evaluate(found[7:], truth=val[:12]),
        detection.evaluate(found, truth=val, where=where),
        detection.evaluate(val.map(predict), where=where),
        detection.evaluate(val[7:12], results=results),
        detection.evaluate(val, results=results, where=where),
    ):
        assert (result.records, result.correct, result.false, result.missed) == (5, 3, 2, 2)


def with_size(sample):
    sample.predictions = predict(sample).predictions
    return sample


def test_each_condition_tests_the_side_that_has_its_key(files):
    where = ["image/object/class/label = 1", "image/detection/bbox/xmin < 0.5"]
    result = detection.evaluate(files["found"], truth=files["val"], where=where)
    assert (result.records, result.correct, result.missed) == (5, 5, 0)
    with pytest.raises(ValueError, match="image/filenam"):
        detection.evaluate(files["found"], truth=files["val"], where="image/filenam = a")


def test_missing_inference_is_still_refused(files, tmp_path):
    part = str(tmp_path / "part.record")
    detection.write(part, detection.Dataset(files["found"])[:6])
    with pytest.raises(detection.EvaluationError, match="a part of the data"):
        detection.evaluate(part, truth=files["val"], where="image/filename ~ val")
    with pytest.raises(detection.EvaluationError, match="whether the selection includes"):
        detection.evaluate(detection.Dataset(part)[:3], truth=files["val"])
    assert detection.evaluate(detection.Dataset(part)[:3], truth=files["val"], absent="skip").map


def test_where_on_the_command_line(files, cli):
    where = ["--where", "image/object/class/label = 2", "--json"]
    for command in (["stats", files["val"]], ["evaluate", files["found"], "--truth", files["val"]]):
        assert json.loads(cli(*command, *where).stdout)["records"] == 10


@pytest.mark.parametrize("form", [lambda view: view, iter, lambda view: view.map(with_size)])
def test_splits_stay_apart(both, tmp_path, form):
    view = both[[25, 3, 21, 2, 1]]
    splits = detection.stats(form(view)).splits
    assert {name: each.records for name, each in splits.items()} == {"train": 3, "val": 2}
    written = detection.unpack("voc", form(view), tmp_path / "voc").outputs
    assert {each.split: each.records for each in written} == {"train": 3, "val": 2}
    findings = detection.check(form(both[[0, 21, 22]]))
    assert "class-not-in-split" in [each.code for each in findings]


def test_read_and_fix_follow_a_view(both, tmp_path):
    view = both[[25, 3, 21, 2]]
    names = [sample.filename for sample in view]
    assert [sample.filename for sample in detection.read(view)] == names
    assert [sample.filename for sample in detection.Dataset(view)] == names
    with pytest.raises(ValueError, match="pool"):
        detection.fix(view, tmp_path / "one.record", clip=True)
    detection.fix(view, f"{tmp_path}/fixed/", clip=True)
    for split, expected in (("val", names[::2]), ("train", names[1::2])):
        fixed = detection.read(tmp_path / "fixed" / f"{split}.record")
        assert [sample.filename for sample in fixed] == expected
    assert detection.fix(both[:5], dry_run=True, exclude=both[3:4]).records == 4
    with pytest.raises(TypeError, match="map"):
        detection.fix(view.map(predict), dry_run=True, clip=True)


@pytest.mark.parametrize("sort", [None, "errors"])
def test_view_keeps_the_order(files, tmp_path, sort):
    view = detection.Dataset(files["val"])[[5, 1, 12]].map(with_size)
    viz.view(view, tmp_path / "out", sort=sort)
    shown = [path.stem[-2:] for path in sorted((tmp_path / "out").iterdir())]
    assert shown == (["12", "05", "01"] if sort else ["05", "01", "12"])


def test_view_takes_no_more_samples_than_it_needs(tmp_path):
    samples = (make(number) for number in range(50))
    result = viz.view(samples, tmp_path / "sheet.png", limit=3)
    assert (result.records, result.has_more, len(list(samples))) == (3, True, 46)


@pytest.mark.parametrize("form", [lambda view: view, iter])
def test_serve_keeps_the_order(files, form):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with viz.serve(form(detection.Dataset(files["val"])[[5, 1, 12]])) as server:
        for number, name in enumerate(["val-05", "val-01", "val-12"]):
            with opener.open(f"{server.url}record?id={number}") as response:
                assert name in response.read().decode()


def test_the_classes_of_tfds_keep_their_ids(tmp_path):
    record = {"objects/bbox": [0.1, 0.2, 0.5, 0.9], "objects/label": [0], "image": make(0).encoded}
    tfr.write(path := tmp_path / "a.tfrecord", [record])
    for names in ({0: "cat", 1: "dog"}, NAMES):
        assert detection.stats(detection.read(path), names) == detection.stats(path, names)


def test_pixels_are_not_held_in_memory():
    data = make(0).encoded + bytes(1 << 20)
    tracemalloc.start()
    try:
        detection.check(Sample(data, filename=str(number)) for number in range(150))
        assert tracemalloc.get_traced_memory()[1] < 75 << 20
    finally:
        tracemalloc.stop()


def test_what_is_not_a_sample_is_named(files):
    with pytest.raises(TypeError, match="item 1 is a dict"):
        detection.stats([make(0), {}])
    with pytest.raises(FileNotFoundError, match="only once"):
        detection.stats(iter([]))
    assert detection.stats(iter([files["val"]])).records == 20
