"""The numbers, against pycocotools run directly on the same boxes and against worked examples."""

import json
import logging
import multiprocessing
import sys
import tracemalloc

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.detection.metrics.scenes import (
    LABELS,
    Scene,
    found,
    pycocotools_on,
    random_scenes,
    record,
    true,
    write,
    write_results,
)
from tests.detection.records import image_bytes, predictions, stored, tfds_record
from tfrecord_lite.detection import ClassScores, Confusion, evaluate, unpack

pytestmark = pytest.mark.extras

BOX, OTHER, THIRD = [10, 10, 100, 100], [200, 200, 50, 50], [300, 20, 20, 20]
SUMMARY = [
    *("map", "map50", "map75", "map_small", "map_medium", "map_large"),
    *("mar1", "mar10", "mar100", "mar_small", "mar_medium", "mar_large"),
]
WORKED = [
    Scene(1, [true(1, BOX), true(2, OTHER)], [found(1, BOX, 0.7), found(2, OTHER, 0.4)]),
    Scene(2, [true(1, BOX), true(1, OTHER)], [found(2, BOX), found(3, THIRD)]),
    Scene(3, [true(2, BOX, crowd=1)], [found(2, [20, 20, 10, 10])]),
]


def assert_agrees(result, scenes, names=LABELS):
    run = pycocotools_on(scenes)
    expected = [None if value == -1 else value for value in run.stats]
    assert [getattr(result, name) for name in SUMMARY] == pytest.approx(expected, abs=1e-12)
    for position, label in enumerate(run.params.catIds):
        by_iou = run.eval["precision"][:, :, position, 0, -1].mean(axis=1)
        expected = [None if ap == -1 else ap for ap in (by_iou.mean(), by_iou[0], by_iou[5])]
        scores = result.classes[names.get(label, str(label))]
        assert [scores.ap, scores.ap50, scores.ap75] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_the_numbers_are_those_of_pycocotools(tmp_path, capfd, seed):
    scenes = random_scenes(seed)
    scenes[0].predictions.append(found(9, THIRD))
    result = evaluate(write(tmp_path / "a", scenes))
    assert capfd.readouterr() == ("", "")
    assert 0.05 < result.map < 0.95 and result.classes["9"].ap is None
    assert_agrees(result, scenes)


@pytest.mark.parametrize("seed", range(3))
def test_many_false_predictions_with_tied_scores_in_images_without_truth(tmp_path, seed):
    scenes, rng = random_scenes(seed, count=40), np.random.default_rng(seed)
    for scene in scenes:
        if scene.id % 5:
            scores = rng.integers(1, 11, rng.choice([0, 1, 40, 60, 100, 130])) / 10
            scene.truth = []
            scene.predictions = [found(1, [BOX, THIRD][n % 2], s) for n, s in enumerate(scores)]
    with pytest.warns(UserWarning, match="100 best"):
        assert_agrees(evaluate(write(tmp_path / "a", scenes), check_classes=False), scenes)


def test_unusual_results_are_scored_as_by_pycocotools(tmp_path):
    scenes = random_scenes(7, count=40)
    for n, box in enumerate(box for scene in scenes for box in scene.predictions):
        # Scores below 0 and above 1, which differ by less than float32 can hold.
        box["score"] = 4 * box["score"] - 2 + n % 3 * 1e-12
        if n % 10 == 0:
            box["bbox"][2:] = [[0, 8], [-8, 8], [-8, -8], [2e5, 2e5]][n // 10 % 4]
    scenes[0].truth += [true(1, [5, 5, 0, 0]), true(4, THIRD)]
    results = write_results(tmp_path / "results.json", scenes)
    with pytest.warns(UserWarning, match="negative width"):
        result = evaluate(
            write(tmp_path / "a", scenes, names=None), results=results, absent="missed"
        )
    assert_agrees(result, scenes, {})


def test_scoring_logs_nothing(tmp_path, caplog):
    with caplog.at_level(logging.INFO):
        evaluate(write(tmp_path / "a", WORKED))
    assert not caplog.records


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_process_that_is_forked_after_scoring_can_score(tmp_path):
    path = write(tmp_path / "a", random_scenes(0))
    expected = evaluate(path)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(evaluate, [path]).get(60) == expected


def test_without_the_evaluator_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "faster_coco_eval", None)
    with pytest.raises(ImportError, match="pip install faster-coco-eval"):
        evaluate(write(tmp_path / "a", WORKED))


def test_class_id_0_and_text_ids(tmp_path):
    scenes = random_scenes(5, labels=(0, 1), ids=[f"frame-{n}" for n in range(20, 0, -1)])
    assert_agrees(evaluate(write(tmp_path / "a", scenes, names=None)), scenes, {})


def test_records_with_one_source_id_stay_apart(tmp_path):
    scenes = random_scenes(6, ids=range(20))
    assert_agrees(evaluate(write(tmp_path / "a", scenes, {"image/source_id": "0"})), scenes)


def test_over_100_predictions(tmp_path):
    guesses = [found(1, OTHER)] * 100 + [found(1, BOX, 0.6), found(2, THIRD, 0.6)]
    scenes = [Scene(1, [true(1, BOX), true(2, THIRD)], guesses)]
    with pytest.warns(UserWarning, match=r"100 best .* leaves out 1\."):
        result = evaluate(write(tmp_path / "a", scenes))
    assert_agrees(result, scenes)
    assert (result.correct, result.false, result.missed) == (1, 100, 1)


@pytest.mark.parametrize("without", ["image/source_id", "image/filename"])
def test_truth_from_other_records_in_another_order(tmp_path, without):
    scenes = random_scenes(7, ids=range(20))
    truth = write(tmp_path / "truth", scenes, without="image/detection")
    others = [scene for scene in reversed(scenes) if scene.predictions]
    source = write(tmp_path / "found", others, without=("image/object", "image/width", without))
    result = evaluate(source, truth=truth)
    assert_agrees(result, scenes)
    assert result.records_without_predictions == 20 - len(others)


def test_results_with_coco_category_ids(tmp_path):
    names = {1: "person", 13: "stop sign", 90: "toothbrush"}
    scenes = random_scenes(8, labels=list(names))
    results = write_results(tmp_path / "results.json", scenes)
    with_ids = write(tmp_path / "ids", scenes, names=names, without="image/detection")
    assert_agrees(evaluate(with_ids, results=results), scenes, names)
    with_text = write(tmp_path / "text", scenes, names=names, without="image/object/class/label")
    assert_agrees(evaluate(with_text, results=results, label_map=names), scenes, names)


@pytest.mark.parametrize(
    ("filename", "image_id"),
    [("val/000000000139.jpg", 139), ("C:\\a\\b.c.png", "b.c"), ("a/b.jpg", "b.jpg")],
)
def test_results_are_joined_by_filename_if_no_source_id_fits(tmp_path, filename, image_id):
    truth = write(tmp_path / "a", [Scene(0, [true(1, BOX)])], {"image/filename": filename})
    results = write_results(tmp_path / "b", [Scene(image_id, [], [found("1", BOX)])])
    assert evaluate(truth, results=results).recall == 1


@pytest.mark.parametrize("without", [(), "image/source_id"])
def test_results_for_the_coco_export(tmp_path, without):
    scenes = random_scenes(9, ids=[f"frame-{n}" for n in range(12)])
    for scene in scenes:
        scene.width = 641
    image = {"image/encoded": image_bytes(size=(641, 427))}
    path = write(tmp_path / "a", scenes, image, without=without)
    unpack("coco", path, tmp_path / "coco")
    images = json.loads((tmp_path / "coco/annotations.json").read_text())["images"]
    for scene, exported in zip(scenes, images, strict=True):
        scene.id = exported["id"]
    assert_agrees(evaluate(path, results=write_results(tmp_path / "b", scenes)), scenes)


def test_results_against_tfds_records(tmp_path):
    results = write_results(tmp_path / "b", [Scene(7.0, [], [found(0, [12, 12, 36, 24])])])
    result = evaluate(stored(tmp_path / "a", [tfds_record()]), results=results)
    assert result.map == pytest.approx(1) and result.classes["1"].ap is None


def test_a_model_that_finds_nothing_scores_0(tmp_path):
    scenes = [Scene(1, [true(1, BOX)])]
    path = write(tmp_path / "a", scenes)
    for result in (evaluate(path), evaluate(path, results=write_results(tmp_path / "b", scenes))):
        assert (result.map, result.precision, result.recall, result.missed) == (0, None, 0, 1)


def test_records_without_a_size_have_no_size_ranges(tmp_path):
    path = write(tmp_path / "a", WORKED, without=("image/width", "image/height"))
    result = evaluate(path)
    assert result.map == pytest.approx(pycocotools_on(WORKED).stats[0])
    assert (result.map_large, result.mar_medium, result.records_without_size) == (None, None, 3)


def test_counts_confusion_and_worst_records(tmp_path):
    result = evaluate(write(tmp_path / "a", WORKED), label_map=LABELS, min_score=0.7)
    assert (result.precision, result.recall) == (1 / 3, 1 / 4)
    assert result.classes["owl"] == ClassScores(None, None, None, 0, None, 0, 1, 0)
    assert (result.classes["cat"].precision, result.classes["cat"].recall) == (1, 1 / 3)
    assert result.confusion == [
        Confusion("cat", "cat", 1),
        Confusion("cat", "dog", 1),
        Confusion("cat", None, 1),
        Confusion("dog", None, 1),
        Confusion(None, "owl", 1),
    ]
    worst = [(each.index, each.image, each.false, each.missed) for each in result.worst]
    assert worst == [(1, "image-2.jpg", 2, 2), (0, "image-1.jpg", 0, 1)]


def test_iou_moves_the_counts_but_not_the_ap(tmp_path):
    path = write(tmp_path / "a", [Scene(1, [true(1, BOX)], [found(1, [10, 10, 100, 60])])])
    loose, strict = evaluate(path, iou=0.6), evaluate(path, iou=0.61)
    assert (loose.recall, strict.recall) == (1, 0) and loose.map == strict.map


def test_padding_is_no_prediction(tmp_path):
    scene = Scene(1, [true(1, BOX)], [found(1, BOX), found(0, [0, 0, 0, 0], 0)])
    result = evaluate(write(tmp_path / "a", [scene]), label_map=LABELS, min_score=0)
    assert list(result.classes) == ["cat"] and result.precision == 1


def test_images_and_masks_are_not_kept(tmp_path):
    big = image_bytes(format="png", size=(640, 480))
    large = {"image/encoded": big, "image/object/mask": [big]}
    one = tfr.encode(record(Scene(1, [true(1, BOX)])) | predictions() | large)
    tfr.write(tmp_path / "a", [one] * 100)
    tracemalloc.start()
    evaluate(tmp_path / "a")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * len(one) / 4


def test_the_command_prints_tables_and_json(tmp_path, cli):
    path = write(tmp_path / "a", WORKED)
    rows = [line.split() for line in cli("evaluate", path).stdout.splitlines()]
    assert ["cat", "0.337", "0.337", "1.000", "0.333", "1", "0", "2"] in rows
    assert ["cat", "1", "1", ".", "1"] in rows and ["image-2.jpg", "1", "0", "2", "2"] in rows

    printed = cli("evaluate", path, "--truth", path, "--json", "--worst", 1, "--min-score", 0.4)
    result = json.loads(printed.stdout)
    assert printed.stderr == "" and "-1" not in printed.stdout.replace(str(path), "")
    assert result["map_small"] is None and result["classes"]["3"]["ap"] is None
    assert result["classes"]["dog"]["recall"] == 1 and len(result["worst"]) == 1
    assert {"truth": "cat", "predicted": "dog", "count": 1} in result["confusion"]


def test_long_names_are_letters_in_the_header_of_the_matrix(tmp_path, cli):
    path = write(tmp_path / "a", WORKED, names={1: "cat" * 15, 2: "dog" * 15})
    rows = [line.split() for line in cli("evaluate", path).stdout.splitlines()]
    assert ["true", "\\", "predicted", "A", "B", "C", "(missed)"] in rows
    assert ["A", "cat" * 15, "1", "1", ".", "1"] in rows


def test_the_most_confused_pairs_are_listed_apart_from_misses(tmp_path, cli):
    scenes = [Scene(n, [true(n, BOX), *[true(n, OTHER)] * 3], [found(n, BOX)]) for n in range(30)]
    for n, (truth, guess) in enumerate([(1, 2), (5, 4), (5, 4)], 30):
        scenes.append(Scene(n, [true(truth, BOX)], [found(guess, BOX), found(7, THIRD)]))
    path = write(tmp_path / "a", scenes, names=None)
    assert evaluate(path).most_confused == [Confusion("5", "4", 2), Confusion("1", "2", 1)]
    tables = cli("evaluate", path).stdout.split("\n\n")
    assert len(tables) == 4 and "(missed)" not in "".join(tables)
    assert [row.split() for row in tables[2].splitlines()[2:]] == [["5", "4", "2"], ["1", "2", "1"]]


def test_text_from_the_records_stays_text(tmp_path, cli):
    names = {1: "<script>x</script>", 2: "\x1b[2Jdog"}
    path = write(tmp_path / "<i>", WORKED, {"image/filename": "<img src=x>"}, names=names)
    page = evaluate(path)._repr_html_()
    assert "&lt;script&gt;" in page and "&lt;img" in page
    assert not any(tag in page for tag in ("<script", "<img", "<i>"))
    printed = cli("evaluate", path).stdout
    assert "\\x1b[2Jdog" in printed and "\x1b" not in printed
