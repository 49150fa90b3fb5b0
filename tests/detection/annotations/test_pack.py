import io
import json
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import tfrecord_lite as tfr
from tests.detection.annotations.support import (
    boxes_of,
    coco,
    image,
    pack,
    packed,
    refusal,
    voc,
    warns,
    write_files,
)
from tfrecord_lite import detection
from tfrecord_lite.detection import Change, LabelMap

CAT, DOG, ANT = (("cat", 10, 5, 40, 25), ("dog", 1, 2, 30, 40), ("ant", 1, 2, 30, 40))


def _dataset(folder, *objects):
    """One image for each object."""
    for number, found in enumerate(objects):
        write_files(".", {f"{folder}/{number}.xml": voc(found), f"{folder}/{number}.jpg": None})
    return folder


def _faulty():
    _dataset("d", CAT, ("Cat", 1, 2, 3, 4), ("cat", 40, 5, 10, 25), CAT, CAT, CAT, CAT)
    Path("d/3.jpg").unlink()
    broken = [image()[:-200], b"text", image(orientation=6)]
    write_files("d", {f"{number}.jpg": data for number, data in enumerate(broken, 4)})
    LabelMap({1: "cat"}).save("labels.pbtxt")
    return ["mean 'cat'", "inverted", "is missing", "truncated", "not an image", "EXIF"]


def test_every_problem_is_listed_by_file_and_earlier_output_stays(cli):
    causes = _faulty()
    write_files("out", {"x.record": b"earlier"})
    command = (
        "pack",
        "voc",
        "d",
        "-o",
        "out/x.record",
        "--label-map",
        "labels.pbtxt",
        "--overwrite",
    )
    result = cli(*command, "--json", status=1)
    problems = json.loads(result.stdout)["problems"]
    assert [Path(problem["file"]).stem for problem in problems] == list("123456")
    for cause, problem in zip(causes, problems, strict=True):
        assert cause in problem["message"] and problem["message"] in result.stderr
    assert [path.read_bytes() for path in Path("out").iterdir()] == [b"earlier"]

    result = cli(*command, "--skip-invalid")
    assert "Skipped 6 invalid images" in result.stdout and "inverted" in result.stderr
    assert [sample.encoded for sample in detection.read("out")] == [image("d/0.jpg")]


def test_skipping_everything_is_an_error_that_pickles():
    with pytest.raises(detection.AnnotationError) as caught:
        pack("voc", _dataset("d", ("cat", 5, 5, 5, 9)), skip_invalid=True)
    assert "no area" in pickle.loads(pickle.dumps(caught.value)).problems[0].message


def test_boxes_just_past_the_edge_are_moved_onto_it():
    whole = {"0.jpg": [("cat", 0, 0, 100, 50)]}
    assert packed("voc", _dataset("d", ("cat", -0.01, 0, 100.1, 50))) == whole
    with warns("object 1: the box reaches slightly outside"):
        assert packed("voc", _dataset("d", ("cat", -1, -0.4, 101, 50.5))) == whole
    assert detection.pack("voc", "d", "clipped/", clip=True).changes["clip"].boxes_changed == 1
    assert "outside the image of 100x50" in refusal("voc", _dataset("d", (*CAT[:4], 52)))[0]


@pytest.mark.parametrize(
    ("orientation", "size", "objects", "ignore_exif", "outcome"),
    [
        (6, (0, 0), [CAT], False, "ignore_exif=True"),
        (3, (100, 50), [CAT], False, "ignore_exif=True"),
        (3, (100, 50), [CAT], True, None),
        (6, (50, 100), [], False, None),
        (8, (100, 50), [CAT], False, None),
    ],
)
def test_exif_stops_only_boxes_that_it_may_misplace(
    orientation, size, objects, ignore_exif, outcome
):
    head = "<size><width>{}</width><height>{}</height></size>".format(*size)
    write_files("d", {"a.xml": voc(*objects, head=head), "a.jpg": image(orientation=orientation)})
    if outcome is None:
        with warns(*([] if objects else ["no box at all"])):
            assert packed("voc", "d", ignore_exif=ignore_exif) == {"a.jpg": objects}
        stored = Image.open(io.BytesIO(next(detection.read("out")).encoded))
        assert stored.getexif()[274] == (1 if objects else orientation)
        assert np.array_equal(stored, Image.open("d/a.jpg"))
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
        fractions = {"train": 0.8, "val": 0.2}
        report = detection.pack(
            "voc", "d", "again/", splits=fractions, seed=seed, overwrite=True, skip_invalid=True
        )
        return list(tfr.read_records(report.outputs[1].paths))

    assert validation(3) == list(tfr.read_records("out/x-val.record@2")) != validation(4)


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


def test_kept_ids_are_saved_beside_an_output_in_the_current_folder():
    for names in (("dog", "cat"), ("cat", "dog")):
        write_files("d", {"a.json": coco({"a.jpg": [("cat", [1, 2, 3, 4])]}, names), "a.jpg": None})
        report = detection.pack("coco", "d", "x.record", keep_ids=True, overwrite=True)
        assert LabelMap.load(report.label_map) == dict(enumerate(names, 1))


def test_a_label_map_beside_the_output_must_be_utf8():
    own = b"item { id: 1 name: 'caf\xe9' }"
    write_files("out", {"label_map.pbtxt": own})
    with pytest.raises(ValueError, match="line 1: this is not UTF-8"):
        pack("voc", _dataset("d", CAT))
    assert [path.read_bytes() for path in Path("out").iterdir()] == [own]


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


def test_memory_does_not_hold_the_images():
    data = image()[:-2] + bytes(1 << 20) + b"\xff\xd9"
    write_files(
        "d", {f"cat/{number}.jpg": data[:-3] + bytes([number]) + data[-2:] for number in range(64)}
    )
    tracemalloc.start()
    try:
        detection.pack("folders", "d", "x.record", splits="a=.5,b=.5")
        detection.unpack("folders", "x-*", "back")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(list(Path("back/cat").iterdir())) == 64
    assert peak < 40 << 20


@pytest.mark.parametrize("kind", ["webp", "tiff", "gif"])
def test_other_image_formats_are_converted(kind):
    write_files("d", {"a.xml": voc(CAT), f"a.{kind}": image(kind=kind)})
    assert "leave out convert_images=False" in refusal("voc", "d", convert_images=False)[0]
    report = pack("voc", "d")
    assert report.changes == {"convert_images": Change(images_changed=1, records_changed=1)}
    (converted,) = detection.read(report.paths)
    assert converted.format == "png"
    assert np.array_equal(converted.image, Image.open(f"d/a.{kind}").convert("RGB"))
    detection.unpack("voc", "out", "back")
    assert Path("back/JPEGImages/a.png").read_bytes() == converted.encoded


_PANOPTIC = {"images": [], "annotations": [{"image_id": 1, "segments_info": []}]}


@pytest.mark.parametrize(
    ("format", "name", "content", "cause"),
    [
        ("coco", "x.json", _PANOPTIC, "panoptic segments"),
        ("coco", "x.json", {"version": "5", "shapes": []}, "LabelMe JSON.*Export it as COCO"),
        ("coco", "x.json", [{"annotations": [{"completed_by": 1}]}], "Label Studio JSON"),
        ("coco", "x.json", {"a.jpg": {"regions": [{"shape_attributes": {}}]}}, "VGG"),
        ("coco", "x.xml", voc(CAT), "Pascal VOC: use the format 'voc'"),
        ("coco", "x.zip", b"PK\3\4\0\0\xff", "an archive"),
        ("voc", "x.xml", "<annotations><image/></annotations>", "CVAT XML.*Export it as COCO"),
        ("yolo", "x.xml", "<annotations><version/></annotations>", "CVAT XML"),
        ("voc", "x.json", coco({"a.jpg": []}), "COCO: use the format 'coco'"),
        ("csv", "x.json", coco({"a.jpg": []}), "COCO: use the format 'coco'"),
        ("csv", "x.xlsx", b"PK\3\4\xff[Content_Types].xml", "a spreadsheet"),
        ("voc", "data.yaml", "names: [cat]", "YOLO: use the format 'yolo'"),
    ],
)
@pytest.mark.parametrize("is_folder", [False, True])
def test_another_kind_of_file_is_named(format, name, content, cause, is_folder):
    folder = write_files("d", {name: content})
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        pack(format, folder if is_folder else folder / name)


def test_records_given_to_pack_are_recognized():
    tfr.write("x.record", [{"a": b"\xff"}])
    assert "a TFRecord file already" in refusal("coco", "x.record")[0]


def test_boxes_are_clipped_on_request(cli):
    _dataset("d", ("cat", -9, 5, 40, 60), CAT)
    assert "give clip=True" in refusal("voc", "d")[0]
    result = cli("pack", "voc", "d", "-o", "x.record", "--clip")
    assert "--clip  changed 1 box in 1 record" in result.stdout
    expected = {"0.jpg": [("cat", 0, 5, 40, 50)], "1.jpg": [CAT]}
    assert boxes_of(detection.read("x.record")) == expected


@pytest.mark.parametrize(
    ("box", "cause"), [((200, 5, 300, 25), "no area inside"), ((1, 1, 5000, 5000), "far too large")]
)
def test_clipping_does_not_hide_a_box_that_is_wrong(box, cause):
    assert cause in refusal("voc", _dataset("d", ("cat", *box)), clip=True)[0]


def test_classes_are_renamed_merged_and_dropped():
    _dataset("d", CAT, DOG, ("ant", 9, 9, 1, 1))
    report = pack("voc", "d", rename={"dog": "pet", "cat": "pet"}, classes=["pet"])
    names = [sample.truth.names for sample in detection.read(report.paths)]
    assert (names, LabelMap.load(report.label_map)) == ([["pet"], ["pet"], []], {1: "pet"})
    assert report.changes == {
        "rename": Change(boxes_changed=2, records_changed=2),
        "classes": Change(boxes_dropped=1, records_changed=1),
    }
    with pytest.raises(ValueError, match="Did you mean 'cat'"):
        pack("voc", "d", classes=["cats"])


@pytest.mark.parametrize("source", ["keep_ids", "own", "given"])
def test_edited_classes_keep_the_ids_that_they_had(source):
    box = [1, 2, 30, 40]
    document = coco({"a.jpg": [("cat", box), ("dog", box), ("ant", box)]}, ("dog", "cat", "ant"))
    write_files("d", {"set.json": document, "a.jpg": None})
    options = {"keep_ids": source == "keep_ids"}
    labels = LabelMap({1: "dog", 2: "cat", 3: "ant"})
    if source == "own":
        labels.save("d/label_map.pbtxt")
    elif source == "given":
        options["label_map"] = labels
    report = pack("coco", "d", rename={"cat": "lion"}, classes=["lion", "ant"], **options)
    assert LabelMap.load(report.label_map) == {2: "lion", 3: "ant"}
    assert next(detection.read(report.paths)).truth.labels.tolist() == [2, 3]


def test_editing_classes_never_replaces_the_given_label_map():
    given = pack("voc", _dataset("d", CAT, DOG)).label_map
    with warns("holds other classes"):
        report = pack("voc", "d", label_map=given, classes=["dog"])
    assert [LabelMap.load(each) for each in (given, report.label_map)] == [
        {1: "cat", 2: "dog"},
        {2: "dog"},
    ]


def test_dropping_a_class_of_folders_drops_its_images():
    report = pack("folders", write_files("d", {"a/1.jpg": None, "b/2.jpg": None}), classes=["b"])
    assert (report.records, report.changes) == (1, {"classes": Change(records_dropped=1)})


@pytest.mark.parametrize("size", [(50, 100), (0, 0)])
def test_auto_orient_stores_the_image_that_was_labelled(size):
    head = "<size><width>{}</width><height>{}</height></size>".format(*size)
    box = ("cat", 10, 60, 40, 90)
    write_files("d", {"a.xml": voc(box, head=head), "a.jpg": image(orientation=6)})
    assert packed("voc", "d", auto_orient=size == (0, 0)) == {"a.jpg": [box]}
    stored = next(detection.read("out"))
    shown = np.array(ImageOps.exif_transpose(Image.open("d/a.jpg")), int)
    assert (stored.format, np.abs(stored.image - shown).mean() < 3) == ("jpeg", True)


def test_auto_orient_leaves_an_image_that_was_labelled_unrotated():
    head = "<size><width>100</width><height>50</height></size>"
    write_files("d", {"a.xml": voc(CAT, head=head), "a.jpg": image(orientation=6)})
    assert packed("voc", "d", auto_orient=True) == {"a.jpg": [CAT]}


def test_appending_keeps_the_ids_of_the_records_that_are_there():
    pack("voc", _dataset("one", DOG))
    with warns("'cat': given the next free id"):
        report = pack("voc", _dataset("two", CAT), append=True)
    assert [sample.truth.labels[0] for sample in detection.read(report.paths)] == [1, 2]
    assert LabelMap.load(report.label_map) == {1: "dog", 2: "cat"}


def test_a_missing_image_is_not_replaced_by_one_from_another_folder():
    rows = "filename,class,xmin,ymin,xmax,ymax\ncam2/1.png,cat,1,2,30,40"
    write_files("d", {"a.csv": rows, "images/1.png": None, "images/cam2/2.png": None})
    [problem] = refusal("csv", "d/a.csv")
    assert "'cam2/1.png' is missing" in problem
    # A folder that the dataset lacks is one from another computer.
    write_files("d", {"a.csv": rows.replace("cam2", "photos")})
    assert list(packed("csv", "d/a.csv")) == ["1.png"]


@pytest.mark.parametrize("name", ["first", "first.data", "first.gz"])
def test_overwrite_keeps_the_ids_of_other_records_whatever_their_name(name):
    write_files(".", {"a/1.xml": voc(DOG), "a/1.jpg": None, "b/1.xml": voc(CAT), "b/1.jpg": None})
    detection.pack("voc", "a", f"out/{name}")
    with warns("next free id"):
        report = detection.pack("voc", "b", "out/second", overwrite=True)
    assert LabelMap.load(report.label_map) == {1: "dog", 2: "cat"}


def test_a_folder_in_the_home_folder_is_an_output_like_any_other(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    write_files(".", {"a/1.xml": voc(DOG), "a/1.jpg": None})
    Path("out").mkdir()
    [path] = detection.pack("voc", "~/a", "~/out").paths
    assert Path(path) == tmp_path / "out" / "data.tfrecord"
