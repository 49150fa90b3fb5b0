"""Mistakes in the input are errors that name the cause, and never a low score."""

import json
import math
import warnings

import pytest

from tests.detection.metrics.scenes import (
    LABELS,
    Scene,
    found,
    results_of,
    true,
    write,
    write_results,
)
from tfrecord_lite import detection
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
    with pytest.warns(UserWarning, match="compared by their text"):
        result = evaluate(path, label_map=dict(zip(ids, LABELS.values(), strict=True)))
    assert result.map == pytest.approx(1)


def test_a_weak_model_is_not_another_numbering(tmp_path):
    result = evaluate(write(tmp_path / "a", scenes_with([1, 1, 1], 30)))
    assert result.recall == 1 / 3


def test_a_few_consistently_confused_boxes_are_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="may be numbered"):
        evaluate(write(tmp_path / "a", scenes_with([1, 3, 2], 3)))


def test_one_class_that_the_model_never_learned_is_scored(tmp_path):
    truth = list(map(true, [1, 2], BOXES))
    scenes = [Scene(n, truth, list(map(found, [1, 3], BOXES))) for n in range(30)]
    with pytest.warns(UserWarning, match="'dog' .* is predicted as 'owl'"):
        assert evaluate(write(tmp_path / "a", scenes), label_map=LABELS).recall == 0.5


def test_a_bad_model_with_class_text_is_scored(tmp_path):
    path = write(tmp_path / "a", scenes_with([3, 1, 2]), predicted_names=LABELS)
    with pytest.warns(UserWarning, match="may be numbered or named"):
        assert evaluate(path).map == 0


def test_a_model_that_finds_nothing_is_scored(tmp_path):
    scenes = [Scene(0, [true(1, BOXES[0])], [found(2, BOXES[1])])]
    assert evaluate(write(tmp_path / "a", scenes)).map == 0


def test_exchanged_axes_are_a_warning(tmp_path):
    truth = [true(1, [400, 20, 100, 60]), true(2, [20, 300, 80, 100])]
    scenes = [Scene(n, truth, [box | {"score": 0.9} for box in truth]) for n in range(5)]
    samples = list(read(write(tmp_path / "a", scenes)))
    for sample in samples:
        sample.predictions.xyxyn = sample.predictions.yxyxn
    detection.write(tmp_path / "b", samples)
    with pytest.warns(UserWarning, match="find 0 of 10 true boxes, but 10 with x and y exchanged"):
        assert evaluate(tmp_path / "b").map == 0


def test_ids_and_texts_that_conflict_need_a_label_map(tmp_path):
    model = {1: "cat", 2: "owl", 3: "dog"}
    path = write(tmp_path / "a", scenes_with([1, 3, 2], 1), predicted_names=model)
    with pytest.raises(EvaluationError, match=r"id 3 is both 'owl' and 'dog'.*label_map="):
        evaluate(path)
    with pytest.warns(UserWarning, match="compared by their text"):
        assert evaluate(path, label_map=model).recall == 1


@pytest.mark.parametrize(
    ("name", "without"), [("barn owl", ()), ("Owl ", "image/object/class/label")]
)
def test_one_class_in_two_spellings(tmp_path, name, without):
    path = write(tmp_path / "a", PERFECT[:1], names=LABELS | {3: name}, without=without)
    cause = f"truth has '{name}', where the predictions have 'owl'"
    with warnings.catch_warnings(), pytest.raises(EvaluationError, match=cause):
        warnings.filterwarnings("ignore", "The class .* label map")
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


def test_results_of_a_larger_image_are_a_warning(tmp_path):
    path = write(tmp_path / "a", PERFECT, {"image/width": 320})
    with pytest.warns(UserWarning, match="33% of the boxes reach outside"):
        evaluate(path, results=write_results(tmp_path / "b", PERFECT))


@pytest.mark.parametrize(
    "options", [{"iou": 0}, {"iou": 50}, {"min_score": math.nan}, {"truth": "b", "results": "c"}]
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
