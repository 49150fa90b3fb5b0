"""The gallery's marks, counts and summary are those of `evaluate` and `stats`."""

from collections import Counter

import numpy as np
import pytest

from tests.viz.helpers import sample_with
from tests.viz.pages import card, choice, counts, enlarge, ids, settle, table, wait_for_enlarged
from tfrecord_lite import detection
from tfrecord_lite.detection import Boxes

pytestmark = [pytest.mark.extras, pytest.mark.newest]

NAMES = {1: "cat", 2: "dog", 3: "owl"}
RECORDS = 9
BOX = (0.25, 0.4, 0.75, 0.9)
CELLS = """(buttons) => buttons.map((button) => {
  const cell = button.parentNode, row = cell.parentNode;
  const column = row.parentNode.rows[0].cells[cell.cellIndex];
  return [row.cells[0].textContent, column.textContent, Number(button.textContent)];
})"""


def samples():
    """True boxes have names and ids, but predictions only ids. Some are crowds or repeated."""
    random = np.random.default_rng(3)
    made = []
    for n in range(RECORDS):
        corners = random.uniform(0, 0.6, (n % 5, 2))
        boxes = np.hstack([corners, corners + random.uniform(0.1, 0.4, corners.shape)])
        labels = random.integers(1, 4, len(boxes))
        guessed = np.vstack([boxes, boxes[:2], [BOX]])
        guessed += random.normal(0, 0.015, guessed.shape)
        classes = np.concatenate([labels, labels[:2], [1 + n % 3]])
        classes = np.where(random.random(len(classes)) < 0.25, 1 + classes % 3, classes)
        scores = random.choice([0.1, 0.3, 0.5, 0.7, 0.9], len(classes))
        sample = sample_with(
            *boxes.tolist(),
            size=(120, 60),
            filename=f"p{n}",
            labels=labels,
            names=[NAMES[label] for label in labels],
            predictions=Boxes(guessed, labels=classes, scores=scores),
        )
        sample.truth.extras["is_crowd"] = (np.arange(len(boxes)) == 3).astype(np.int64)
        made.append(sample)
    return made


def bars(page, panel):
    rows = page.locator(f"#{panel} .row:has(.label)").all_inner_texts()
    return {label: values for label, *values in (row.split("\n") for row in rows)}


@pytest.mark.parametrize("label_map", [NAMES, None])
def test_the_counts_and_the_summary_follow_the_slider(show, tmp_path, label_map):
    page = show(samples(), label_map=label_map)
    page.click("#show-summary")
    for score in (0.5, 0.7, 0.71, 0):
        page.fill("#score", str(score))
        result = detection.evaluate(tmp_path / "a.record", label_map=label_map, min_score=score)
        outcomes = {name: str(getattr(result, name)) for name in ("correct", "false", "missed")}
        assert counts(page, "outcomes") == outcomes
        figures = page.locator(".figures b").all_inner_texts()
        assert [*map(float, figures)] == pytest.approx([result.precision, result.recall], abs=6e-4)
        assert sorted(page.locator(".matrix button").evaluate_all(CELLS)) == sorted(
            [cell.truth or "background", cell.predicted or "background", cell.count]
            for cell in result.confusion
        )
        for name, values in bars(page, "class-scores").items():
            wanted = [result.classes[name].precision, result.classes[name].recall]
            shown = [float(value) if value[0].isdigit() else None for value in values]
            assert shown == pytest.approx(wanted, abs=6e-4)
    stats = detection.stats(tmp_path / "a.record", label_map)
    assert bars(page, "balance") == {
        name: [str(each.boxes)] for name, each in stats.classes.items()
    }
    for name in ("box_sizes", "relative_box_sizes", "box_aspect_ratios", "boxes_per_image"):
        shown = {label: int(count) for label, (count,) in bars(page, name).items()}
        assert +Counter(shown) == +Counter(getattr(stats, name))


def test_marks_filters_and_order_follow_the_slider(show, tmp_path):
    page = show(samples(), label_map=NAMES, sort="errors")
    for score in (0.7, 0.3):
        page.fill("#score", str(score))
        worst = detection.evaluate(tmp_path / "a.record", label_map=NAMES, min_score=score).worst
        errors = {each.index: each.false + each.missed for each in worst}
        assert ids(page) == sorted(range(RECORDS), key=lambda id: -errors.get(id, 0))
        for outcome in ("false", "missed"):
            choice(page, outcome).click()
            assert set(ids(page)) == {each.index for each in worst if getattr(each, outcome)}
            page.click("#clear")
        settle(page)
        for each in worst[:3]:
            wanted = +Counter(correct=each.correct, false=each.false, missed=each.missed)
            words = card(page, each.index).locator(".outcomes > span").all_text_contents()
            assert words == [f"{count} {outcome}" for outcome, count in wanted.items()]
            marks = Counter(enlarge(page, each.index).locator(".outcome").all_text_contents())
            # A correct prediction and its true box both have the mark.
            assert marks == wanted + Counter(correct=each.correct)
            page.click("#close")
            page.wait_for_selector("#viewer", state="hidden")


def test_a_cell_of_the_matrix_leads_to_its_records(show, expect):
    def guess(label):
        return sample_with(BOX, predictions=Boxes([BOX], labels=[label], scores=[0.9]))

    page = show([guess(1), guess(2), sample_with(BOX), guess(2)])
    for title, found in {"cat taken for dog: 2": [1, 3], "cat not detected: 1": [2]}.items():
        page.click("#show-summary")
        page.get_by_title(title).click()
        assert ids(page) == found
        expect(card(page, found[0])).to_be_focused()
    page.go_back()
    expect(page.locator(".matrix")).to_be_visible()
    page.click("#show-records")
    page.click("#clear")
    choice(page, "false").click()
    choice(page, "cat").click()
    assert ids(page) == []
    choice(page, "dog").click()
    assert ids(page) == [1, 3]


def test_the_marks_are_drawn_and_differ_in_shape(show_file):
    page = show_file([sample_with(BOX, predictions=Boxes([BOX], labels=[1], scores=[0.6]))])
    shapes = page.locator("#outcomes svg").evaluate_all(
        "(all) => all.map((icon) => icon.firstChild.getAttribute('d'))"
    )
    assert len(set(shapes)) == 3
    enlarge(page, 0)
    canvas = page.locator("#stage canvas")
    marked = canvas.evaluate("(canvas) => canvas.toDataURL()")
    page.uncheck("#show-marks")
    assert canvas.evaluate("(canvas) => canvas.toDataURL()") != marked
    page.fill("#score", "0.61")
    assert "missed" in table(wait_for_enlarged(page, 0))[0]


def test_predictions_alone_get_no_marks_and_may_be_percentages(show):
    page = show([sample_with(predictions=Boxes([BOX, BOX], labels=[1, 1], scores=[35, 80]))])
    assert not page.is_visible("#outcomes") and page.locator(".outcomes").count() == 0
    page.fill("#score", "36")
    assert counts(page, "classes") == {"cat": "1"}
