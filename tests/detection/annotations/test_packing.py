import json
import pickle
import tracemalloc
from pathlib import Path

import pytest

import tfrecord_lite as tfr
from tests.detection.annotations.making import lay_out, pack, packed, picture, refusal, voc
from tfrecord_lite import detection
from tfrecord_lite.detection import LabelMap

CAT, DOG, ANT = (("cat", 10, 5, 40, 25), ("dog", 1, 2, 30, 40), ("ant", 1, 2, 30, 40))


def _dataset(folder, *objects):
    """One picture for each object."""
    for number, found in enumerate(objects):
        lay_out(".", {f"{folder}/{number}.xml": voc(found), f"{folder}/{number}.jpg": None})
    return folder


def _faulty():
    _dataset("d", CAT, ("Cat", 1, 2, 3, 4), ("cat", 40, 5, 10, 25), CAT, CAT, CAT, CAT)
    Path("d/3.jpg").unlink()
    broken = [picture()[:-200], picture(kind="tiff"), picture(orientation=6)]
    lay_out("d", {f"{number}.jpg": data for number, data in enumerate(broken, 4)})
    LabelMap({1: "cat"}).save("labels.pbtxt")
    return ["mean 'cat'", "inverted", "is missing", "cut short", "TIFF", "EXIF"]


def test_every_problem_is_listed_by_file_and_earlier_output_stays(cli):
    causes = _faulty()
    lay_out("out", {"x.record": b"earlier"})
    command = ("pack", "voc", "d", "-o", "out/x.record", "--label-map", "labels.pbtxt")
    result = cli(*command, "--json", status=1)
    problems = json.loads(result.stdout)["problems"]
    assert [Path(problem["file"]).stem for problem in problems] == list("123456")
    for cause, problem in zip(causes, problems, strict=True):
        assert cause in problem["message"] and problem["message"] in result.stderr
    assert [path.read_bytes() for path in Path("out").iterdir()] == [b"earlier"]

    result = cli(*command, "--skip-invalid")
    assert "Skipped 6 invalid pictures" in result.stdout and "inverted" in result.stderr
    assert [sample.encoded for sample in detection.read("out")] == [picture("d/0.jpg")]


def test_skipping_everything_is_an_error_that_pickles():
    with pytest.raises(detection.AnnotationError) as caught:
        pack("voc", _dataset("d", ("cat", 5, 5, 5, 9)), skip_invalid=True)
    assert "no area" in pickle.loads(pickle.dumps(caught.value)).problems[0].message


def test_boxes_just_past_the_edge_are_moved_onto_it():
    assert packed("voc", _dataset("d", ("cat", -1, -0.4, 101, 50.5))) == {
        "0.jpg": [("cat", 0, 0, 100, 50)]
    }
    assert "outside the picture of 100x50" in refusal("voc", _dataset("d", (*CAT[:4], 52)))[0]


@pytest.mark.parametrize(
    ("orientation", "size", "objects", "ignore_exif", "outcome"),
    [
        (6, (50, 100), [CAT], False, "were drawn on the picture as its EXIF"),
        (6, (50, 100), [CAT], True, "were drawn on the picture as its EXIF"),
        (6, (0, 0), [CAT], False, "--ignore-exif"),
        (3, (100, 50), [CAT], False, "--ignore-exif"),
        (3, (100, 50), [CAT], True, None),
        (6, (50, 100), [], False, None),
        (8, (100, 50), [CAT], False, "warning"),
    ],
)
def test_exif_stops_only_boxes_that_it_puts_in_doubt(
    orientation, size, objects, ignore_exif, outcome
):
    head = "<size><width>{}</width><height>{}</height></size>".format(*size)
    lay_out("d", {"a.xml": voc(*objects, head=head), "a.jpg": picture(orientation=orientation)})
    if outcome is None:
        assert packed("voc", "d", ignore_exif=ignore_exif) == {"a.jpg": objects}
    elif outcome == "warning":
        with pytest.warns(UserWarning, match="EXIF rotation is ignored"):
            assert packed("voc", "d") == {"a.jpg": objects}
    else:
        assert outcome in refusal("voc", "d", ignore_exif=ignore_exif)[0]


def test_splits_and_shards_share_one_label_map(cli):
    _dataset("d", DOG, *[CAT] * 8, ANT)
    options = ("--split", "train=.8,val=.2", "--seed", 3, "--shards", 2, "--json")
    report = json.loads(cli("pack", "voc", "d", "-o", "out/x.record", *options).stdout)
    assert [(each["records"], len(each["paths"])) for each in report["outputs"]] == [(8, 2), (2, 2)]
    assert LabelMap.load(report["label_map"]) == {1: "ant", 2: "cat", 3: "dog"}
    assert len({sample.filename for sample in detection.read("out/x-*")}) == 10

    def validation(seed):
        shares = {"train": 0.8, "val": 0.2}
        report = detection.pack("voc", "d", "again/", splits=shares, seed=seed, skip_invalid=True)
        return list(tfr.read_records(report.outputs[1].paths))

    assert validation(3) == list(tfr.read_records("out/x-val.record@2")) != validation(4)


def test_a_datasets_own_splits_are_not_mixed_in_silence():
    _dataset("d/train", CAT, CAT, CAT), _dataset("d/test", DOG)
    with pytest.warns(UserWarning, match="test, train: these splits .* are mixed"):
        assert [each.records for each in pack("voc", "d", splits="a=.5,b=.5").outputs] == [2, 2]


def test_ids_never_change_under_records_that_are_beside_the_output():
    detection.pack("voc", _dataset("one", CAT, DOG), "out/one.record")
    detection.pack("voc", _dataset("two", DOG), "out/two.record")
    assert next(detection.read("out/two.record")).truth.labels.tolist() == [2]
    with pytest.warns(UserWarning, match="'ant': given the next free id"):
        detection.pack("voc", _dataset("three", ANT), "out/three.record")
    with pytest.warns(UserWarning, match="holds other classes"):
        report = detection.pack("voc", "two", "out/four.record", label_map={1: "dog"})
    assert LabelMap.load(report.label_map) == {1: "dog"}
    assert LabelMap.load("out/label_map.pbtxt") == {1: "cat", 2: "dog", 3: "ant"}


def test_packing_again_replaces_our_label_map_but_not_the_users():
    pack("voc", _dataset("d", DOG))
    assert LabelMap.load(pack("voc", _dataset("d", DOG, CAT)).label_map) == {1: "cat", 2: "dog"}
    own = "# mine\nitem { id: 5 name: 'dog' }\nitem { id: 9 name: 'x' display_name: 'cat' }"
    Path("out/label_map.pbtxt").write_text(own)
    pack("voc", "d")
    assert [sample.truth.labels[0] for sample in detection.read("out")] == [5, 9]
    assert Path("out/label_map.pbtxt").read_text() == own


def test_id_zero_is_refused_for_boxes():
    assert "counts from 1" in refusal("voc", _dataset("d", CAT), label_map={0: "cat"})[0]


@pytest.mark.parametrize("name", ["d/0.xml", "d/0.jpg"])
def test_the_input_is_never_overwritten(name):
    _dataset("d", CAT)
    before = Path(name).read_bytes()
    with pytest.raises(ValueError, match="overwrite the input"):
        detection.pack("voc", "d", name)
    assert Path(name).read_bytes() == before


@pytest.mark.extras
def test_the_label_map_follows_the_records_to_a_url(tmp_path):
    import fsspec

    folder = f"memory://{tmp_path.name}"
    detection.pack("voc", _dataset("one", CAT, DOG), f"{folder}/one.record")
    report = detection.pack("voc", _dataset("two", DOG), f"{folder}/two.record")
    assert next(detection.read(report.paths)).truth.labels.tolist() == [2]
    assert b'name: "cat"' in fsspec.filesystem("memory").cat_file(report.label_map)


def test_memory_does_not_hold_the_pictures():
    data = picture()[:-2] + bytes(1 << 20) + b"\xff\xd9"
    lay_out("d", {f"cat/{number}.jpg": data for number in range(64)})
    tracemalloc.start()
    try:
        detection.pack("folders", "d", "x.record", splits="a=.5,b=.5")
        detection.unpack("folders", "x-*", "back")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(list(Path("back/cat").iterdir())) == 64
    assert peak < 40 << 20
