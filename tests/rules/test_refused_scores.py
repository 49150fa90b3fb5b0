"""The gallery shows scores only for records that `evaluate` accepts, and gives the same reason."""

import json
import re

import numpy as np
import pytest

from tests.detection.records import BOXES, LABEL, LABELS, TEXT, classes, predictions, record, stored
from tfrecord_lite import detection, viz

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.mark.parametrize(
    ("changes", "label_map", "reason"),
    [
        (predictions(), None, None),
        (predictions(), LABELS, None),
        (predictions(labels=(0, 1)), None, "ids are 1 lower"),
        (predictions(labels=(2, 1)), LABELS, "is predicted as"),
        (predictions(np.array(BOXES)[:, [1, 0, 3, 2]]), None, "x and y are exchanged"),
        (predictions(np.multiply(BOXES, 0.5)), None, "resized input"),
        (predictions(np.multiply(BOXES, 96)), None, "is in pixels"),
        (predictions(np.fliplr(BOXES)), None, "negative width"),
        (predictions(scores=(0.5, np.nan)), None, "score is not finite"),
        (predictions() | {"image/detection/score": ...}, None, "no scores"),
        (predictions() | {"image/detection/label": ...}, None, "neither a class id"),
        (predictions() | {LABEL: ...}, None, "text in the truth and ids"),
        (predictions() | {TEXT: ["cat", "cat"]}, None, "both id 1 and id 2"),
    ],
)
def test_both_refuse_or_neither(tmp_path, changes, label_map, reason):
    path = stored(tmp_path / "a", [record(n, classes(1, 2) | changes) for n in range(6)])
    assert_both_agree(tmp_path, path, label_map, reason)


@pytest.mark.parametrize(("inferred", "reason"), [(11, None), (4, "run on a part of the data")])
def test_records_without_predictions(tmp_path, inferred, reason):
    changes = [classes(1, 2) | (predictions() if n < inferred else {}) for n in range(12)]
    path = stored(tmp_path / "a", [record(n, each) for n, each in enumerate(changes)])
    assert_both_agree(tmp_path, path, None, reason, recall=inferred / 12)


def assert_both_agree(tmp_path, path, label_map, reason, recall=1):
    viz.view(path, tmp_path / "page.html", label_map=label_map)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    overview = json.loads(re.search('id="overview">(.*?)</script>', page)[1])
    assert overview["isScored"] == (reason is None)
    if reason is None:
        assert detection.evaluate(path, label_map=label_map).mar100 == pytest.approx(recall)
    else:
        with pytest.raises(detection.EvaluationError, match=reason) as error:
            detection.evaluate(path, label_map=label_map)
        assert any(str(error.value) in notice["message"] for notice in overview["notices"])
