from collections import Counter

import numpy as np
import pytest

from tests.detection.metrics.scenes import (
    LABELS,
    Scene,
    found,
    pycocotools_on,
    random_scenes,
    true,
    write,
)
from tfrecord_lite import detection
from tfrecord_lite.detection.classes import ClassNames, box_classes
from tfrecord_lite.detection.metrics.matching import MatchTotals, match_sample

BOX, ELSEWHERE = [10, 10, 100, 100], [200, 200, 50, 50]


def totals_of(path, label_map=None):
    names = ClassNames(label_map)
    totals = MatchTotals(names)
    for sample in detection.read(path, label_map=label_map):
        names.learn(box_classes(sample.truth))
        totals.add(match_sample(sample))
    return totals


@pytest.mark.extras
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("iou", "step"), [(0.5, 0), (0.75, 5)])
def test_each_box_has_the_outcome_that_pycocotools_gives_it(tmp_path, seed, iou, step):
    scenes = random_scenes(seed)
    scenes[0].truth.append(true(1, [400, 300, 20, 20]))
    scenes[0].predictions += [found(1, ELSEWHERE)] * 105 + [found(1, [400, 300, 20, 20], 0.5)]
    scenes[1].predictions.append(found(2, [50, 50, -10, 10]))
    expected = {}
    for image in filter(None, pycocotools_on(scenes).evalImgs):
        if image["aRng"] == [0, 1e10]:
            outcomes = zip(image["dtMatches"][step], image["dtIgnore"][step], strict=True)
            expected |= dict(zip(image["dtIds"], outcomes, strict=True))

    prediction_id = first_truth_id = 1
    for sample in detection.read(write(tmp_path / "a", scenes)):
        matching = match_sample(sample, iou=iou)
        for box, is_ignored in zip(matching.matched, matching.is_ignored, strict=True):
            truth_id, should_be_ignored = expected.get(prediction_id, (0, True))
            assert is_ignored == should_be_ignored
            if not is_ignored:
                assert (0 if box == -1 else first_truth_id + box) == truth_id
            prediction_id += 1
        first_truth_id += len(sample.truth)
    assert prediction_id > 200


def test_one_matching_serves_every_threshold(tmp_path):
    path = write(tmp_path / "a", random_scenes(0))
    totals = totals_of(path)
    for step in (0, 30, 70, 71, 100):
        expected = np.zeros(3, int)
        for sample in detection.read(path):
            whole = match_sample(sample).counts(step / 100)
            scores = sample.predictions.scores
            sample.predictions = sample.predictions[scores >= np.float32(step / 100)]
            assert match_sample(sample).counts(0) == whole
            expected += whole
        assert totals.curve()[step] == tuple(expected)
        assert np.sum(list(totals.by_class(step).values()), axis=0).tolist() == expected.tolist()


def test_every_true_box_is_in_its_row_of_the_confusion_matrix_once(tmp_path):
    scenes = random_scenes(1)
    totals = totals_of(write(tmp_path / "a", scenes), detection.LabelMap(LABELS))
    boxes = [box for scene in scenes for box in scene.truth if not box["iscrowd"]]
    for step in range(0, 101, 5):
        rows = Counter()
        for (truth, _), count in totals.confusion(step).items():
            rows[truth] += count
        del rows[None]
        assert rows == Counter(LABELS[box["category_id"]] for box in boxes)


def test_a_confusion_lasts_while_the_true_box_is_missed(tmp_path):
    scene = Scene(1, [true(1, BOX)], [found(2, BOX, 0.9), found(1, BOX, 0.3)])
    totals = totals_of(write(tmp_path / "a", [scene, Scene(2, [true(2, BOX, crowd=1)])]))
    assert totals.confusion(30) == {("cat", "cat"): 1, (None, "dog"): 1}
    assert totals.confusion(31) == totals.confusion(90) == {("cat", "dog"): 1}
    assert totals.confusion(91) == {("cat", None): 1}


def test_sides_that_cannot_be_compared_have_no_matching(tmp_path):
    scene = Scene(1, [true(1, BOX)], [found(1, BOX)])
    (sample,) = detection.read(write(tmp_path / "a", [scene], without="image/object/class/label"))
    assert match_sample(sample) is None
    assert match_sample(sample, detection.LabelMap(LABELS)).counts(0.5) == (1, 0, 0)
    sample.predictions.xyxyn *= 400
    assert match_sample(sample, detection.LabelMap(LABELS)) is None
