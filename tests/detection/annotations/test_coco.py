import json
from pathlib import Path

import numpy as np
import pytest

from tests.detection.annotations.support import (
    coco,
    image,
    pack,
    packed,
    packed_splits,
    refusal,
    warns,
    write_files,
)
from tfrecord_lite import detection
from tfrecord_lite.detection import Boxes, LabelMap, Sample

CAT, DOG = ("cat", [10, 5, 30, 20]), ("dog", [0.5, 0, 99.5, 50])
CAT_BOX, DOG_BOX = ("cat", 10, 5, 40, 25), ("dog", 0.5, 0, 100, 50)


def test_the_official_layout_keeps_its_splits():
    files = {
        "annotations/instances_train2017.json": coco({"1.jpg": [CAT, DOG], "2.jpg": []}),
        "annotations/instances_val2017.json": coco({"1.jpg": [DOG]}),
        "annotations/captions_val2017.json": {"images": [], "annotations": []},
        **dict.fromkeys(["train2017/1.jpg", "train2017/2.jpg", "val2017/1.jpg"]),
    }
    assert packed_splits("coco", write_files("d", files)) == {
        "train2017": {"1.jpg": [CAT_BOX, DOG_BOX], "2.jpg": []},
        "val2017": {"1.jpg": [DOG_BOX]},
    }
    (sample,) = detection.read(pack("coco", "d/annotations/instances_val2017.json").paths)
    assert sample.encoded == image("val2017/1.jpg")

    Path("d/val2017/1.jpg").unlink()
    assert "'1.jpg' is missing" in refusal("coco", "d")[0]


def test_roboflows_layout_loses_its_grouping_category():
    document = coco({"a.jpg": [CAT]}, names=["cat"])
    document["categories"][0]["supercategory"] = "animals"
    document["categories"].insert(0, {"id": 0, "name": "animals", "supercategory": "none"})
    files = {f"{split}/_annotations.coco.json": document for split in ("train", "valid")}
    report = pack("coco", write_files("d", files | {"train/a.jpg": None, "valid/a.jpg": None}))
    assert report.paths == ["out/data-train.tfrecord", "out/data-valid.tfrecord"]
    assert LabelMap.load(report.label_map) == {1: "cat"}


def test_ids_may_be_text_and_names_another_computers_paths():
    document = coco({"C:\\data\\A.JPG": [CAT], "x/b.jpg": [], "y/b.jpg": [DOG]})
    document["images"][0]["id"] = document["annotations"][0]["image_id"] = "first"
    document["annotations"][1] |= {"image_id": "2", "category_id": 2.0}
    write_files("elsewhere", dict.fromkeys(["a.jpg", "x/b.jpg", "y/b.jpg"]))
    write_files("d", {"set.json": "\ufeff" + json.dumps(document)})
    boxes = packed("coco", "d/set.json", images="elsewhere")
    assert boxes == {"a.jpg": [CAT_BOX], "x/b.jpg": [], "y/b.jpg": [DOG_BOX]}
    assert [sample.source_id for sample in detection.read("out")] == ["first", "1", "2"]


def test_names_do_not_lead_out_of_the_dataset(tmp_path):
    names = {"../../private.jpg": [], str(tmp_path / "private.jpg"): []}
    write_files(".", {"private.jpg": None, "a/d/set.json": coco(names)})
    assert [("is missing" in line) for line in refusal("coco", "a/d")] == [True, True]


def test_broken_references_are_all_listed():
    document = coco({"a.jpg": [CAT, CAT, CAT, ("cat", [1, 2, 3])], "b.jpg": [], "c.jpg": []})
    document["annotations"][0]["category_id"] = 7
    document["annotations"][1]["image_id"] = 99
    document["images"][2]["id"] = 1
    files = {"set.json": document, **dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"])}
    lines = refusal("coco", write_files("d", files))
    expected = ["annotation 1: category_id 7", "annotation 4: bbox", "unique", "unique", "99"]
    assert [text in line for text, line in zip(expected, lines, strict=True)] == [True] * 5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"images": [\n{,', "line 2"),
        ("[]", "this is a list"),
        ('{"images": 3}', "not a list of objects"),
        ('{"images": [], "annotation": []}', 'no "annotations"'),
        ("[" * 200_000, "nested too deeply"),
        ("{}".encode("utf-16"), "as UTF-8"),
    ],
    ids=range(6),
)
def test_a_file_that_is_not_coco_is_named(content, cause):
    assert cause in refusal("coco", write_files("d", {"x.json": content}) / "x.json")[0]


def test_files_that_are_not_splits_are_not_merged():
    write_files("d", {"old.json": coco({"a.jpg": []}), "new.json": coco({"a.jpg": []})})
    with pytest.raises(ValueError, match=r"new\.json, old\.json\. Name the one"):
        pack("coco", "d")


def test_flags_and_keypoints_make_the_round_trip():
    points = {"keypoints": [12, 6, 2, 0, 0, 0, 30.5, 20, 1], "iscrowd": 1, "area": 77}
    document = coco({"a.jpg": [(*CAT, points), DOG]})
    document["categories"][0]["keypoints"] = ["nose", "ear", "tail"]
    report = pack("coco", write_files("d", {"set.json": document, "a.jpg": None}))
    (sample,) = detection.read(report.paths)
    assert sample.truth.visibility.tolist() == [[2, 0, 1], [0, 0, 0]]
    assert sample.truth.keypoints[0, 2].tolist() == pytest.approx([0.305, 0.4])
    assert sample.truth.extras["is_crowd"].tolist() == [1, 0]

    detection.unpack("coco", report.paths, "back")
    back = json.loads(Path("back/annotations.json").read_text())
    assert back["annotations"][0].items() >= (points | {"num_keypoints": 2}).items()
    assert back["categories"][0]["keypoints"] == ["nose", "ear", "tail"]


def test_masks_can_be_left_out():
    document = coco({"a.jpg": [(*CAT, {"segmentation": [[10, 5, 40, 5, 40, 25]]})]})
    report = pack("coco", write_files("d", {"set.json": document, "a.jpg": None}), masks=False)
    assert next(detection.read(report.paths)).truth.masks is None


@pytest.mark.extras
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_masks_of_every_form_are_those_of_pycocotools():
    from pycocotools import mask
    from pycocotools.coco import COCO

    noise = np.random.default_rng(0).random((50, 100)) > np.linspace(0, 1, 100)
    compressed = mask.encode(np.asfortranarray(noise, np.uint8))["counts"].decode()
    forms = [
        [[10, 5, 40, 5, 40, 25], [60, 10, 70, 10, 70, 20, 60, 20]],
        {"size": [50, 100], "counts": [600, 30, 4370]},
        {"size": [50, 100], "counts": compressed},
    ]
    document = coco({"a.jpg": [(*CAT, {"segmentation": form}) for form in forms]})
    document["images"][0] |= {"width": 100, "height": 50}
    report = pack("coco", write_files("d", {"set.json": document, "a.jpg": None}))
    original = COCO("d/set.json")
    expected = [original.annToMask(original.anns[n]) for n in (1, 2, 3)]
    assert np.array_equal(next(detection.read(report.paths)).truth.masks, expected)

    detection.unpack("coco", report.paths, "back")
    ours = COCO("back/annotations.json")
    assert np.array_equal([ours.annToMask(each) for each in ours.anns.values()], expected)


@pytest.mark.extras
@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ([[0, 0, 1e9, 0, 5, 5]], "far outside"),
        ([[0, 0, 5]], "x, y pairs"),
        ({"size": [100, 50], "counts": [5000]}, "height and width"),
        ({"size": [50, 100], "counts": [10, 10**9]}, "do not add up"),
        ({"size": [50, 100], "counts": "52"}, "do not add up"),
        ("yes", "not polygons"),
        ([[10, 5, 20, 5, 30, 5]], "covers no pixel"),
        ({"size": [50, 100], "counts": [5000]}, "covers no pixel"),
    ],
)
def test_a_broken_mask_is_refused(segmentation, cause):
    document = coco({"a.jpg": [(*CAT, {"segmentation": segmentation})]})
    assert cause in refusal("coco", write_files("d", {"set.json": document, "a.jpg": None}))[0]


def _inference_output(source_ids):
    for number, source_id in enumerate(source_ids):
        box = [0.1 * number, 0.2, 0.1 * number + 0.3, 0.9]
        yield Sample(
            truth=Boxes([box], labels=[18], names=["dog"]),
            predictions=Boxes([box, [0, 0, 0.1, 0.1]], labels=[18, 18], scores=[0.9, 0.1]),
            source_id=source_id,
            width=100,
            height=50,
        )


@pytest.mark.extras
@pytest.mark.parametrize("source_ids", [("139", "285", "632"), ("a.jpg", "b.jpg", "c.jpg")])
def test_pycocotools_scores_results_against_a_truth_in_another_order(source_ids):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    samples = list(_inference_output(source_ids))
    detection.write("first.record", samples)
    detection.write("second.record", samples[::-1])
    detection.unpack("coco", "first.record", "all", predictions=True)
    detection.unpack("coco", "second.record", "alone.json", predictions=True)
    for results in ("all/results.json", "alone.json"):
        truth = COCO("all/annotations.json")
        evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        assert evaluation.stats[0] == pytest.approx(1)


def test_results_keep_cocos_own_ids():
    detection.write("found.record", _inference_output(["139"]))
    detection.unpack("coco", "found.record", "results.json", predictions=True, min_score=0.5)
    assert json.loads(Path("results.json").read_text()) == [
        {"image_id": 139, "category_id": 18, "bbox": [0, 10, 30, 35], "score": pytest.approx(0.9)}
    ]
    assert sorted(path.name for path in Path().iterdir()) == ["found.record", "results.json"]


def test_an_image_that_claims_to_be_huge_gets_no_mask():
    data = image("a.png")
    document = coco({"a.png": [(*CAT, {"segmentation": [[10, 5, 40, 5, 40, 25]]})]})
    write_files("d", {"set.json": document, "a.png": data[:16] + b"\0\0\x50\0" * 2 + data[24:]})
    assert "20480x20480 is over the limit" in refusal("coco", "d")[0]


def _dataset(document, *names):
    return write_files("d", {"set.json": document, **dict.fromkeys(names or ["a.jpg"])})


def _with_ids(document, *ids):
    for annotation in document["annotations"]:
        annotation["category_id"] = ids[annotation["category_id"] - 1]
    for category, label in zip(document["categories"], ids, strict=True):
        category["id"] = label
    return document


def _classes(**options):
    truth = next(detection.read(pack("coco", "d", **options).paths)).truth
    return list(zip(truth.labels.tolist(), truth.names, strict=True))


def test_ids_are_kept_unless_others_are_asked_for():
    _dataset(_with_ids(coco({"a.jpg": [CAT, DOG]}), 18, 3))
    assert _classes() == [(18, "cat"), (3, "dog")]
    assert LabelMap.load("out/label_map.pbtxt") == {3: "dog", 18: "cat"}
    assert _classes(keep_ids=False) == [(1, "cat"), (2, "dog")]
    assert _classes(label_map={7: "cat", 8: "dog"}) == [(7, "cat"), (8, "dog")]
    LabelMap({1: "dog", 2: "cat"}).save("d/label_map.pbtxt")
    with pytest.raises(ValueError, match=r"has id 18 in the annotations.*keep_ids=False"):
        _classes()
    assert _classes(keep_ids=False) == [(2, "cat"), (1, "dog")]


def test_ids_that_cannot_be_kept():
    _dataset(_with_ids(coco({"a.jpg": [CAT, DOG]}), 5, 0))
    with warns("all ids are stored 1 higher"):
        assert _classes() == [(6, "cat"), (1, "dog")]
    _dataset(_with_ids(coco({"a.jpg": [CAT]}), "d", "c"))
    assert _classes() == [(1, "cat")]
    files = {"train.json": coco({"a.jpg": [CAT]}), "val.json": coco({"b.jpg": []}, ("dog", "cat"))}
    write_files("e", files | {"a.jpg": None, "b.jpg": None})
    assert "'dog' has the ids 2 and 1" in refusal("coco", "e")[0]
    assert detection.pack("coco", "e", "anew/", keep_ids=False).records == 2


def test_two_classes_of_one_name_stay_apart_until_they_are_merged():
    document = coco({"a.jpg": [CAT, DOG]})
    document["categories"][1]["name"] = "cat"
    _dataset(document)
    for keep_ids in (True, False):
        with warns("gets its number as a suffix"):
            assert _classes(keep_ids=keep_ids) == [(1, "cat"), (2, "cat_2")]
    with warns("gets its number as a suffix"):
        assert _classes(rename={"cat_2": "cat"}) == [(1, "cat"), (1, "cat")]


def test_fields_that_records_cannot_hold_are_named():
    attributes = {"attributes": {"occluded": False, "rotation": 0.0, "colour": "red"}, "ignore": 0}
    document = coco({"a.jpg": [(*CAT, attributes)]})
    document["categories"][0] |= {"supercategory": "animal", "skeleton": [[1, 2]]}
    with warns("'supercategory', 'skeleton', 'attributes.colour': left out"):
        pack("coco", _dataset(document))


def test_a_box_given_as_a_polygon_is_no_mask():
    document = coco({"a.jpg": [(*CAT, {"segmentation": [CAT[1]]}), (*DOG, {"segmentation": [[]]})]})
    with warns("annotation 1: a polygon has fewer than three points"):
        assert next(detection.read(pack("coco", _dataset(document)).paths)).truth.masks is None


@pytest.mark.extras
@pytest.mark.parametrize("missing", [{}, {"segmentation": []}])
def test_a_missing_mask_is_a_problem(missing):
    objects = [(*CAT, {"segmentation": [[10, 5, 40, 5, 40, 25]]}), (*DOG, missing)]
    (line,) = refusal("coco", _dataset(coco({"a.jpg": objects})))
    assert "annotation 2: it has no segmentation" in line and "masks=False" in line
    assert packed("coco", "d", masks=False) == {"a.jpg": [CAT_BOX, DOG_BOX]}


@pytest.mark.extras
@pytest.mark.parametrize(
    "segmentation", [[[0, 0, 10, 0, 10, 25, 0, 25]], {"size": [25, 50], "counts": [0, 250, 1000]}]
)
def test_masks_keypoints_and_areas_follow_a_resized_image(segmentation):
    more = {"segmentation": segmentation, "keypoints": [5, 5, 2], "area": 250}
    document = coco({"a.jpg": [("cat", [0, 0, 10, 25], more)]})
    document["images"][0] |= {"width": 50, "height": 25}
    with warns("scaled too"):
        assert packed("coco", _dataset(document)) == {"a.jpg": [("cat", 0, 0, 20, 50)]}
    truth = next(detection.read("out")).truth
    assert np.array_equal(truth.masks[0], np.tile(np.arange(100) < 20, (50, 1)))
    assert truth.keypoints[0, 0].tolist() == pytest.approx([0.1, 0.2])
    assert truth.extras["area"].tolist() == [1000]


def test_images_go_to_the_split_that_they_name():
    document = coco({"a.jpg": [CAT], "b.jpg": [DOG]})
    document["images"][0]["split"], document["images"][1]["subset"] = "Train", "test"
    splits = packed_splits("coco", _dataset(document, "a.jpg", "b.jpg"))
    assert splits == {"train": {"a.jpg": [CAT_BOX]}, "test": {"b.jpg": [DOG_BOX]}}


def test_predictions_may_leave_the_image_but_need_valid_scores():
    objects = [("cat", [-10, 5, 30, 20], {"score": 0.25}), (*DOG, {"score": 1})]
    _dataset(coco({"a.jpg": [objects[0], DOG, ("cat", [900, 900, 9, 9], {"score": 1})]}))
    far, unscored = refusal("coco", "d", predictions=True)
    assert "far outside" in far and "annotation 2: it has no score" in unscored
    report = detection.pack("coco", _dataset(coco({"a.jpg": objects})), "x", predictions=True)
    found = next(detection.read(report.paths)).predictions
    assert (found.scores.tolist(), found.in_pixels(100, 50)[0, 0]) == ([0.25, 1], -10)
    _dataset(coco({"a.jpg": [(*CAT, {"score": 87})]}))
    assert "the score is 87" in refusal("coco", "d", predictions=True)[0]


@pytest.mark.parametrize("input", ["d", "d/results.json"])
def test_a_results_file_is_packed_with_its_annotations(input):
    results = [{"image_id": 0, "category_id": 2, "bbox": CAT[1], "score": 0.5}]
    files = {"annotations.json": coco({"a.jpg": [CAT]}), "results.json": results, "a.jpg": None}
    write_files("d", files)
    (both,) = detection.read(pack("coco", input, predictions=True).paths)
    assert (both.truth.names, both.predictions.labels.tolist()) == (["cat"], [2])
    assert "this is a COCO results file" in refusal("coco", "d/results.json")[0]


@pytest.mark.parametrize(
    "name",
    [
        "caf%C3%A9%201.jpg",
        "/data/local-files/?d=set/caf%C3%A9%201.jpg",
        "https://example.com/set/caf%C3%A9%201.jpg?X-Amz-Signature=a%2Fb",
        "..\\..\\media\\upload\\4\\café 1.jpg",
        "file:C:/photos/caf%C3%A9%201.jpg",
    ],
)
def test_names_as_labelling_tools_write_them(name):
    boxes = packed("coco", _dataset(coco({name: [CAT]}), "images/café 1.jpg"))
    assert boxes == {"café 1.jpg": [CAT_BOX]}


def test_an_uploaded_image_is_matched_with_its_original():
    with warns("ignoring the upload prefix"):
        boxes = packed("coco", _dataset(coco({"/data/upload/4/cb0618f6-a.jpg": [CAT]})))
    assert boxes == {"a.jpg": [CAT_BOX]}


def test_an_image_whose_annotations_lost_their_id_is_not_kept_as_background():
    document = coco({"a.jpg": [CAT], "b.jpg": [DOG]})
    document["annotations"][1]["image_id"] = "b"
    boxes = packed("coco", _dataset(document, "a.jpg", "b.jpg"), skip_invalid=True)
    assert boxes == {"a.jpg": [CAT_BOX]}


def test_ids_from_zero_are_stored_one_higher():
    _dataset(_with_ids(coco({"a.jpg": [CAT, DOG]}), 0, 1))
    with warns("stored 1 higher"):
        assert _classes() == [(1, "cat"), (2, "dog")]


def test_a_repeated_source_id_is_reported():
    detection.write("found.record", _inference_output(["139", "139"]))
    with warns("renamed", "another record has its id"):
        detection.unpack("coco", "found.record", "results.json", predictions=True, min_score=0.5)
    first, second = (each["image_id"] for each in json.loads(Path("results.json").read_text()))
    assert first == 139 != second


@pytest.mark.parametrize("field", [{"confidence": 0.25}, {"attributes": {"score": 0.25}}])
def test_scores_under_other_names(field):
    document = coco({"a.jpg": [("cat", [1, 1, 9, 9], field)]})
    write_files("d", {"a.jpg": None, "labels.json": document})
    assert "it has a score" in refusal("coco", "d")[0]
    (sample,) = detection.read(detection.pack("coco", "d", "out/", predictions=True).paths)
    assert sample.predictions.scores.tolist() == [0.25]


def test_a_requested_merge_is_not_reported_as_renumbering():
    write_files("d", {"a.jpg": None, "labels.json": coco({"a.jpg": [("dog", [1, 1, 8, 8])]})})
    assert packed("coco", "d", rename={"dog": "cat"}) == {"a.jpg": [("cat", 1, 1, 9, 9)]}
