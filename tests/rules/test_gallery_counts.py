"""Both forms of the gallery count, check and score as `stats`, `check` and `evaluate` do."""

import json
import re
from collections import Counter

import pytest

import tfrecord_lite as tfr
from tests.viz.helpers import LABELS, sample_with
from tests.viz.test_serve import overview_when
from tfrecord_lite import detection, viz
from tfrecord_lite.detection import Boxes

BOX, OTHER_BOX = (0.25, 0.4, 0.75, 0.9), (0.05, 0.1, 0.2, 0.3)
INVERTED, IN_PIXELS = (0.7, 0.2, 0.3, 0.8), (10, 20, 110, 120)


@pytest.fixture(params=["view", "serve"])
def overview_of(request, tmp_path):
    def overview_of(path, label_map):
        if request.param == "serve":
            with viz.serve(path, label_map=label_map) as server:
                return overview_when(server.url)
        viz.view(path, tmp_path / "a.html", label_map=label_map)
        page = (tmp_path / "a.html").read_text(encoding="utf-8")
        return json.loads(re.search(r'id="overview">(.*?)</script>', page)[1])

    return overview_of


@pytest.mark.parametrize("label_map", [LABELS, None])
@pytest.mark.parametrize(
    "classes",
    [
        [{"labels": [1, 2], "names": ["cat", "dog"]}, {"labels": [1, 1]}],
        [{"labels": [1, 1]}, {"labels": None, "names": ["cat", "owl"]}],
        [{"labels": [2, 9], "names": ["cat", "owl"]}, {"labels": [9, 0]}],
    ],
    ids=["ids named by other boxes", "only ids, only names", "against the label map"],
)
def test_classes_and_findings(overview_of, tmp_path, classes, label_map):
    path = tmp_path / "a.record"
    detection.write(path, [sample_with(BOX, OTHER_BOX, **each) for each in classes])
    overview = overview_of(path, label_map)

    stats = detection.stats(path, label_map)
    assert overview["boxes"] == stats.boxes == 4
    assert {
        each["name"].removeprefix("id "): (each["boxes"], each["images"])
        for each in overview["classes"]
    } == {name: (each.boxes, each.images) for name, each in stats.classes.items() if each.boxes}

    findings = detection.check(path, label_map=label_map)
    found = {(each.code, each.index) for each in findings if each.index is not None}
    shown = {each["code"]: each["records"] for each in overview["codes"]}
    assert shown == Counter(code for code, _ in found) and "image-duplicate" in shown


@pytest.mark.extras
@pytest.mark.parametrize(
    ("predictions", "reason"),
    [
        ({"xyxyn": [BOX, OTHER_BOX], "labels": [1, 2], "scores": [0.9, 0.8]}, None),
        ({"xyxyn": [BOX, OTHER_BOX], "labels": [0, 1], "scores": [0.9, 0.8]}, "ids are 1 lower"),
        ({"xyxyn": [INVERTED], "labels": [1], "scores": [0.9]}, "negative width"),
        ({"xyxyn": [IN_PIXELS], "labels": [1], "scores": [0.9]}, "pixels"),
        ({"xyxyn": [BOX], "labels": [1]}, "no scores"),
    ],
)
def test_scores_are_shown_unless_evaluate_refuses(overview_of, tmp_path, predictions, reason):
    path = tmp_path / "a.record"
    sample = sample_with(BOX, OTHER_BOX, labels=[1, 2], predictions=Boxes(**predictions))
    detection.write(path, [sample] * 3)
    overview = overview_of(path, LABELS)
    assert overview["isScored"] == (reason is None)
    if reason is None:
        result = detection.evaluate(path, label_map=LABELS)
        assert overview["curve"][50] == [result.correct, result.false, result.missed] == [6, 0, 0]
    else:
        with pytest.raises(detection.EvaluationError, match=reason) as refusal:
            detection.evaluate(path, label_map=LABELS)
        assert any(str(refusal.value) in each["message"] for each in overview["notices"])


@pytest.mark.parametrize("overview_of", ["serve"], indirect=True)
def test_records_counted_together_keep_their_own_sizes_and_faults(overview_of, tmp_path):
    """There are several groups of records, and one that is not an Example in the middle."""
    samples = [
        detection.Sample(
            truth=Boxes([BOX, INVERTED, OTHER_BOX][: n % 4], labels=[1, 2, 1][: n % 4]),
            filename=f"{n}.jpg",
            width=(40, 400, None)[n % 3],
            height=(40, 400, None)[n % 3],
        )
        for n in range(840)
    ]
    detection.write(tmp_path / "a.record", samples)
    payloads = list(tfr.read_records(tmp_path / "a.record"))
    tfr.write(tmp_path / "b.record", [*payloads[:300], b"\xff\xff", *payloads[300:]])
    stats = detection.stats(tmp_path / "a.record")
    overview = overview_of(tmp_path / "b.record", None)

    assert (overview["counted"], overview["boxes"], stats.invalid_boxes) == (841, 1260, 420)
    sizes = {"under 8": 70, "16 to 32": 210, "64 to 128": 70, "128 to 256": 210}
    assert {label: count for label, count in stats.box_sizes.items() if count} == sizes
    assert dict(overview["histograms"]["box_sizes"]) == stats.box_sizes
    records = {each["code"]: each["records"] for each in overview["codes"]}
    assert (records["unreadable-record"], records["box-inverted"]) == (1, 420)
