"""Mistakes in the input are errors that name the cause, and never a low score."""

import json
import math
import re

import numpy as np
import pytest

from tests.detection.metrics.scenes import (
    LABELS,
    Scene,
    found,
    pycocotools_on,
    results_of,
    true,
    write,
    write_results,
)
from tfrecord_lite import copy, detection
from tfrecord_lite.detection import EvaluationError, evaluate, fix, read

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("error::UserWarning")]

BOXES = [[10, 10, 100, 100], [200, 200, 50, 50], [400, 300, 120, 90]]


def scenes_with(predicted_ids, count=6):
    """Perfect boxes for the classes 1, 2 and 3, which the model calls `predicted_ids`."""
    truth = list(map(true, LABELS, BOXES))
    return [Scene(n, truth, list(map(found, predicted_ids, BOXES))) for n in range(count)]


PERFECT = scenes_with([1, 2, 3])


@pytest.mark.parametrize("label_map", [None, LABELS])
@pytest.mark.parametrize(
    ("ids", "count", "cause"),
    [
        ([0, 1, 2], 1, "ids are 1 lower"),
        ([2, 3, 4], 6, "ids are 1 higher"),
        ([1, 3, 2], 6, r"'dog' \(id 2\) is predicted as 'owl' \(id 3\) 6 times"),
        ([3, 1, 2], 2, r"'cat' \(id 1\) is predicted as 'owl'"),
        ([17, 44, 90], 1, "the ids 17, 44, 90, which"),
    ],
)
def test_another_numbering(tmp_path, label_map, ids, count, cause):
    path = write(tmp_path / "a", scenes_with(ids, count))
    with pytest.raises(EvaluationError, match=f"numbered .* differently.*{cause}"):
        evaluate(path, label_map=label_map)
    assert evaluate(path, label_map=label_map, check_classes=False).map < 0.5
    result = evaluate(path, label_map=dict(zip(ids, LABELS.values(), strict=True)))
    assert result.map == pytest.approx(1)


def test_a_weak_model_is_not_another_numbering(tmp_path):
    result = evaluate(write(tmp_path / "a", scenes_with([1, 1, 1], 30)))
    assert result.recall == 1 / 3


def test_two_exchanged_classes_among_many_right_boxes(tmp_path):
    cats = [Scene(n, [true(1, BOXES[0])], [found(1, BOXES[0])]) for n in range(3, 60)]
    with pytest.raises(EvaluationError, match=r"'dog' .* is predicted as 'owl'"):
        evaluate(write(tmp_path / "a", scenes_with([1, 3, 2], 3) + cats))


def test_one_class_that_the_model_never_learned_is_scored(tmp_path):
    truth = list(map(true, [1, 2], BOXES))
    scenes = [Scene(n, truth, list(map(found, [1, 3], BOXES))) for n in range(30)]
    assert evaluate(write(tmp_path / "a", scenes), label_map=LABELS).recall == 0.5


def test_class_text_from_the_wrong_label_map(tmp_path):
    path = write(tmp_path / "a", scenes_with([3, 1, 2]), predicted_names=LABELS)
    with pytest.raises(EvaluationError, match="numbered or named differently"):
        evaluate(path)
    assert evaluate(path, check_classes=False).map == 0


@pytest.mark.parametrize("name", ["Eule", 'the "grey" hibou é'])
def test_the_item_in_the_message_joins_two_names_of_a_class(tmp_path, name):
    options = {"predicted_names": LABELS | {3: name}, "without": "image/detection/label"}
    path = write(tmp_path / "a", PERFECT, **options)
    with pytest.raises(EvaluationError, match="two names: the truth has 'owl'") as error:
        evaluate(path)
    (tmp_path / "map").write_text(re.search("item {.*}", str(error.value))[0], encoding="utf-8")
    assert evaluate(path, label_map=tmp_path / "map").map == pytest.approx(1)


def test_a_model_that_finds_nothing_is_scored(tmp_path):
    scenes = [Scene(0, [true(1, BOXES[0])], [found(2, BOXES[1])])]
    assert evaluate(write(tmp_path / "a", scenes)).map == 0


def modelled(change, seed=0, count=30, noise=0.04, spread=0.6):
    """A model with some noise. `change(xywh, size)` is applied to its boxes."""
    rng = np.random.default_rng(seed)
    scenes = []
    for n in range(count):
        size = np.array([(640, 480), (375, 500), (800, 450)][n % 3])
        scene = Scene(n, width=int(size[0]), height=int(size[1]))
        for label in rng.integers(1, 4, rng.integers(1, 5)).tolist():
            box = np.hstack(
                [rng.uniform(0.6 - spread, 0.6, 2) * size, rng.uniform(0.1, 0.4, 2) * size]
            )
            guess = abs(box + rng.normal(0, noise, 4) * np.tile(box[2:], 2))
            scene.truth.append(true(label, box.tolist()))
            scene.predictions.append(found(label, change(guess, size).tolist(), rng.random()))
        scenes.append(scene)
    return scenes


def unchanged(box, size):
    return box


def letterboxed(box, size):
    return (box + np.r_[(size.max() - size) / 2, 0, 0]) / size.max()


def scored(tmp_path, scenes, **options):
    truth = write(tmp_path / "truth", scenes, without="image/detection")
    return evaluate(truth, results=write_results(tmp_path / "results", scenes), **options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda box, size: box[[1, 0, 3, 2]], "x and y are exchanged"),
        (lambda box, size: box / 2, r"about 0\.(5|49)\d* times"),
        (lambda box, size: box * 1.1, r"about 1\.1\d* times"),
        (lambda box, size: box / np.tile(size, 2) * 300, r"stretched to about (29|30)\dx"),
        (lambda box, size: box / size.max() * 640, "longer side of about 6[34]"),
        (lambda box, size: box / size.min() * 800, "shorter side of about (79|80)"),
        (lambda box, size: letterboxed(box, size) * 416, "both sides to a square of about 41"),
        (lambda box, size: box + np.r_[box[2:] / 2, 0, 0], "centre in place of"),
        (lambda box, size: box + np.r_[900, 0, 0, 0], "wholly outside the image"),
    ],
)
def test_results_in_other_coordinates(tmp_path, change, cause):
    with pytest.raises(EvaluationError, match=cause):
        scored(tmp_path, modelled(change))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda box, size: (box / np.tile(size, 2))[[1, 0, 3, 2]], "x and y are exchanged"),
        (lambda box, size: box / size.max(), "padded at the right or the bottom"),
        (letterboxed, "padded on both sides"),
    ],
)
def test_records_in_other_coordinates(tmp_path, change, cause):
    scenes = modelled(lambda box, size: change(box, size) * np.tile(size, 2))
    with pytest.raises(EvaluationError, match=cause):
        evaluate(write(tmp_path / "a", scenes))


def test_fix_corrects_exchanged_axes_and_divisors(tmp_path):
    perfect = write(tmp_path / "perfect", modelled(unchanged, noise=0))
    samples = list(read(perfect))
    for sample in samples:
        sample.predictions.xyxyn = sample.predictions.yxyxn
    detection.write(tmp_path / "a", samples)
    with pytest.raises(EvaluationError, match="fix --swap-xy"):
        evaluate(tmp_path / "a")
    fix(tmp_path / "a", tmp_path / "b", swap_xy=True)
    assert evaluate(tmp_path / "b", truth=tmp_path / "a").map == pytest.approx(1)

    samples = list(read(perfect))
    for sample in samples:
        ratio = sample.width / sample.height
        sample.truth.xyxyn = sample.truth.xyxyn * np.float32([ratio, 1 / ratio] * 2)
    detection.write(tmp_path / "c", [each for each in samples if each.truth.xyxyn.max() <= 1])
    with pytest.raises(EvaluationError, match="fix --swap-divisors"):
        evaluate(tmp_path / "c")
    fix(tmp_path / "c", tmp_path / "d", swap_divisors=True)
    assert evaluate(tmp_path / "d").map == pytest.approx(1)


@pytest.mark.parametrize(
    "options",
    [
        {"change": unchanged, "noise": 0.3},
        {"change": unchanged, "noise": 0.2, "count": 3},
        {"change": lambda box, size: box * [1, 1, 0.6, 0.6]},
        {"change": lambda box, size: np.hstack([size * 0.3, size * 0.12]), "spread": 0.01},
    ],
)
def test_a_poor_model_is_scored(tmp_path, options):
    scenes = modelled(**options)
    expected = pycocotools_on(scenes).stats[0]
    assert scored(tmp_path, scenes).map == pytest.approx(expected) and expected < 0.4


def without_predictions(scenes, positions):
    return [Scene(s.id, s.truth, [], s.width, s.height) if s.id in positions else s for s in scenes]


@pytest.mark.parametrize(
    ("count", "absent", "reason"),
    [
        (30, range(10, 30), "20 of them follow each other"),
        (200, range(192, 200), "8 of them follow each other"),
        (30, range(0, 30, 2), "finds 100% of the boxes in the others"),
    ],
)
def test_results_for_a_part_of_the_images(tmp_path, count, absent, reason):
    scenes = without_predictions(modelled(unchanged, count=count, noise=0), absent)
    with pytest.raises(EvaluationError, match=f"{len(absent)} of {count} .*{reason}.*absent="):
        scored(tmp_path, scenes)
    part = scored(tmp_path, scenes, absent="skip")
    assert (part.map, part.records) == (pytest.approx(1), count - len(absent))
    expected = pycocotools_on(scenes).stats[0]
    assert scored(tmp_path, scenes, absent="missed").map == pytest.approx(expected)


@pytest.mark.parametrize(("noise", "absent"), [(0, [3, 27, 28, 29]), (0.4, range(0, 30, 3))])
def test_results_may_lack_the_images_without_detections(tmp_path, noise, absent):
    scenes = without_predictions(modelled(unchanged, noise=noise), absent)
    result = scored(tmp_path, scenes)
    assert result.map == pytest.approx(pycocotools_on(scenes).stats[0])
    assert result.records_without_predictions == len(absent)


def test_a_record_is_lacking_though_empty_ones_were_written(tmp_path, cli):
    scenes = without_predictions(PERFECT, [0])
    paths = write(tmp_path / "a", scenes[:5]), "--truth", write(tmp_path / "truth", scenes)
    assert "--absent skip" in cli("evaluate", *paths, status=1).stderr
    assert "Scored 5 images" in cli("evaluate", *paths, "--absent", "skip").stdout


def test_truth_that_a_shell_expanded_may_not_lack_a_shard(tmp_path, cli):
    scenes = scenes_with([1, 2, 3])
    predictions = write(tmp_path / "found", scenes)
    shards = copy(predictions, tmp_path / "truth", shards=3)[0].paths
    assert "Scored 6 images" in cli("evaluate", predictions, "--truth", *shards).stdout
    missing = tmp_path / "truth-00001-of-00003"
    missing.unlink()
    refused = cli("evaluate", predictions, "--truth", shards[0], shards[2], status=2)
    assert missing.name in refused.stderr


def test_ids_and_texts_that_conflict_need_a_label_map(tmp_path):
    model = {1: "cat", 2: "owl", 3: "dog"}
    path = write(tmp_path / "a", scenes_with([1, 3, 2], 1), predicted_names=model)
    with pytest.raises(EvaluationError, match=r"id 3 is both 'owl' and 'dog'.*label_map="):
        evaluate(path)
    assert evaluate(path, label_map=model).recall == 1


@pytest.mark.parametrize(
    ("name", "without"), [("barn owl", ()), ("Owl ", "image/object/class/label")]
)
def test_one_class_in_two_spellings(tmp_path, name, without):
    path = write(tmp_path / "a", PERFECT[:1], names=LABELS | {3: name}, without=without)
    cause = f"truth has '{name}', where the predictions have 'owl'"
    with pytest.raises(EvaluationError, match=cause):
        evaluate(path, label_map=LABELS)


def test_an_unknown_id_is_not_the_class_with_that_number_as_its_name(tmp_path):
    path = write(tmp_path / "a", scenes_with([1, 2, 7], 1), names={1: "5", 2: "6", 3: "7"})
    result = evaluate(path)
    assert (result.classes["7"].missed, result.classes["id 7"].false, result.correct) == (1, 1, 2)


def test_display_names_and_names_are_one_class(tmp_path):
    items = (f'item {{ id: {n} name: "/m/{n}" display_name: "{LABELS[n]}" }}' for n in LABELS)
    (tmp_path / "map").write_text("\n".join(items))
    path = write(tmp_path / "a", PERFECT, names={n: f"/m/{n}" for n in LABELS})
    assert evaluate(path, label_map=tmp_path / "map").classes["owl"].recall == 1


def test_boxes_without_any_class_are_one_class(tmp_path):
    path = write(tmp_path / "a", PERFECT, without=("image/object/class", "image/detection/label"))
    assert evaluate(path).classes["(no class)"].correct == 18


@pytest.mark.parametrize(
    ("without", "changes", "cause"),
    [
        ("image/detection", None, "no record of the source holds predictions"),
        ("image/object", None, "no true box .* truth="),
        ("image/object/class/label", None, "text in the truth and ids in the predictions"),
        ("image/detection/label", None, "predictions have neither a class id nor"),
        ("image/detection/score", None, "record 0: the predictions have no scores"),
        ((), {"image/detection/bbox/xmax": [110.0] * 3}, "record 0: the predicted box .* pixels"),
        ((), {"image/object/bbox/xmax": [110.0] * 3}, "record 0: the true box .* pixels"),
        ((), {"image/detection/bbox/xmax": [math.nan] * 3}, "predicted box is not finite"),
        ((), {"image/detection/score": [math.inf] * 3}, "score is not finite"),
        ((), {"image/detection/bbox/xmax": [0.1] * 3}, "12 of 18 predicted .* negative width"),
    ],
)
def test_faulty_records(tmp_path, without, changes, cause):
    with pytest.raises(EvaluationError, match=cause):
        evaluate(write(tmp_path / "a", PERFECT, changes, without=without))


def test_fix_corrects_what_the_errors_say_it_does(tmp_path):
    samples = list(read(write(tmp_path / "a", PERFECT)))
    for sample in samples:
        sample.predictions.xyxyn = sample.predictions.in_pixels(sample.width, sample.height)
    samples[0].predictions.scores[0] = math.nan
    detection.write(tmp_path / "b", samples)
    with pytest.raises(EvaluationError, match="fix --normalize"):
        evaluate(tmp_path / "b")
    fix(tmp_path / "b", tmp_path / "c", normalize=True)
    with pytest.raises(EvaluationError, match="fix --drop-bad-boxes"):
        evaluate(tmp_path / "c")
    fix(tmp_path / "c", tmp_path / "d", drop_bad_boxes=True)
    assert evaluate(tmp_path / "d").correct == 17


def test_one_inverted_box_is_a_warning(tmp_path):
    scenes = [*PERFECT, Scene(9, [], [found(1, [50, 50, -1, 9])])]
    with pytest.warns(UserWarning, match="1 of 19 predicted .* record 6"):
        assert evaluate(write(tmp_path / "a", scenes)).precision == 1


def test_one_inverted_true_box_is_refused(tmp_path):
    path = write(tmp_path / "a", [*PERFECT, Scene(9, [true(1, [50, 50, -9, 9])])])
    with pytest.raises(EvaluationError, match=r"1 of 19 true .* record 6.*--drop-bad-boxes"):
        evaluate(path)
    fix(path, tmp_path / "b", drop_bad_boxes=True)
    assert evaluate(tmp_path / "b").map == pytest.approx(1)


def test_records_that_cannot_be_joined(tmp_path):
    truth = write(tmp_path / "truth", PERFECT)
    with pytest.raises(
        EvaluationError, match=r"1 of 7 .* record 6 has source id '6' .* matches no"
    ):
        evaluate(write(tmp_path / "more", scenes_with([1, 2, 3], 7)), truth=truth)
    with pytest.raises(EvaluationError, match=r"record 0 and .* record 6 both hold predictions"):
        evaluate(write(tmp_path / "twice", PERFECT * 2), truth=truth)
    with pytest.raises(EvaluationError, match=r"source id of .*record 0, but the filename of .*1"):
        evaluate(write(tmp_path / "a", PERFECT[1:2], {"image/source_id": "0"}), truth=truth)
    nameless = write(tmp_path / "b", PERFECT, without=("image/source_id", "image/filename"))
    with pytest.raises(EvaluationError, match="no source id and no filename"):
        evaluate(nameless, truth=truth)


def test_duplicate_source_ids_are_joined_by_filename(tmp_path):
    same = {"image/source_id": "0"}
    truth, source = write(tmp_path / "a", PERFECT, same), write(tmp_path / "b", PERFECT[::-1], same)
    assert evaluate(source, truth=truth).correct == 18
    with pytest.raises(EvaluationError, match="matches 6 records of the truth"):
        evaluate(write(tmp_path / "c", PERFECT, same, without="image/filename"), truth=truth)
    with pytest.raises(EvaluationError, match="'0', which matches 6 records of the truth"):
        evaluate(truth, results=write_results(tmp_path / "d", PERFECT))


def edited(edit):
    return json.dumps([each | edit(each) for each in results_of(PERFECT)])


def as_corners(each):
    x, y, width, height = each["bbox"]
    return {"bbox": [x, y, x + width, y + height]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('{"a": 1}', "holds no list"),
        ("[3]", "result 0: it is 3"),
        ('[{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4]}]', 'has no "score"'),
        (edited(lambda _: {"bbox": [1, 2, 3]}), r"bbox is \[1, 2, 3\]"),
        (edited(lambda _: {"score": math.nan}), "not all finite"),
        (edited(lambda _: {"category_id": "cat"}), "category_id is 'cat', not an integer"),
        (edited(lambda _: {"image_id": None}), "image_id is None"),
        (edited(lambda each: {"image_id": each["image_id"] + 1}), "1 of 6 image ids .* '6'"),
        (edited(lambda _: {"bbox": [0.1, 0.1, 0.5, 0.5]}), "fractions of the image"),
        (edited(as_corners), r"look like \[xmin, ymin, xmax, ymax\]"),
    ],
    ids=lambda value: value[:30],
)
def test_faulty_results_files(tmp_path, text, cause):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(EvaluationError, match=f"results.json.*{cause}"):
        evaluate(write(tmp_path / "a", PERFECT), results=tmp_path / "results.json")


def test_results_need_the_size_of_the_images(tmp_path):
    path = write(tmp_path / "a", PERFECT, without="image/width")
    with pytest.raises(EvaluationError, match="neither an image nor a size"):
        evaluate(path, results=write_results(tmp_path / "b", PERFECT))


@pytest.mark.parametrize(
    "options",
    [
        {"iou": 0},
        {"iou": 50},
        {"absent": "no"},
        {"min_score": math.nan},
        {"truth": "b", "results": "c"},
    ],
)
def test_wrong_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        evaluate("a", **options)


def test_the_command_names_its_flags(tmp_path, cli):
    path = write(tmp_path / "a", scenes_with([0, 1, 2]))
    result = cli("evaluate", path, "--json", status=1)
    assert result.stdout == "" and "--label-map" in result.stderr
    assert "--no-check-classes" in result.stderr
    assert json.loads(cli("evaluate", path, "--no-check-classes", "--json").stdout)["map"] == 0
