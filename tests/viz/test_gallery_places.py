"""The gallery keeps the user's place, and shows what matters among many classes or findings."""

import pytest

from tests.viz.helpers import sample_with
from tests.viz.pages import IS_IN_VIEW, card, choice, enlarge, ids, settle
from tfrecord_lite import detection
from tfrecord_lite.detection import Boxes

pytestmark = [pytest.mark.extras, pytest.mark.newest]

BOXES = [(n / 5 + 0.02, 0.3, n / 5 + 0.18, 0.7) for n in range(5)]
# Notes the number of each box as it is drawn, unless it is dimmed.
NOTE_BRIGHT_BOXES = """() => {
  const paintBox = Frame.prototype.paintBox;
  Frame.prototype.paintBox = function (context, box) {
    const name = `${box.predicted ? "predicted" : "true"} ${box.number}`;
    if (context.globalAlpha === 1) window.bright.add(name);
    paintBox.call(this, context, box);
  };
}"""


def small(*boxes, **options):
    return sample_with(*boxes, size=(40, 20), **options)


def top_of(page, id):
    return card(settle(page), id).bounding_box()["y"]


def scroll_to(page, y):
    page.evaluate("(y) => { scrollTo(0, y); return new Promise(requestAnimationFrame); }", y)
    return settle(page)


def test_confusions_are_not_lost_among_the_misses_of_80_classes(show, tmp_path):
    # Ties go by id, as in `evaluate`, and not by name.
    names = {id: f"class {id}" for id in range(1, 81)} | {71: "ant"}
    weak = Boxes(BOXES[:1], labels=[1], scores=[0.1])
    samples = [small(*BOXES * 6, labels=[id] * 30, predictions=weak) for id in range(1, 41)]
    samples.append(small(*BOXES * 8, labels=range(41, 81), predictions=weak))
    for truth, predicted, count in [(50, 60, 2), (79, 80, 23), *((n, n + 1, 1) for n in (61, 71))]:
        guess = Boxes(BOXES[:1], labels=[predicted], scores=[0.9])
        samples += [small(BOXES[0], labels=[truth], predictions=guess)] * count
    # Without correct boxes, `evaluate` would take the classes to be numbered differently.
    for id in (50, 61, 71, 79):
        right = Boxes(BOXES * 6, labels=[id] * 30, scores=[0.9] * 30)
        samples.append(small(*BOXES * 6, labels=[id] * 30, predictions=right))
    page = show(samples, label_map=names)
    page.click("#show-summary")
    pairs = detection.evaluate(tmp_path / "a.record", label_map=names).most_confused
    rows = settle(page).locator("#confused .row").all_inner_texts()
    assert rows == [f"{c.truth} taken for {c.predicted}\n{c.count}" for c in pairs]
    assert rows[0] == "class 79 taken for class 80\n23"
    assert page.locator("#mistakes .row").first.inner_text() == "class 1 not detected\n30"
    assert page.locator(".matrix [scope=row]").count() == 21
    for row in rows:
        assert page.get_by_title(row.replace("\n", ": "), exact=True).count() == 1

    cell = page.get_by_title("class 79 taken for class 80: 23")
    cell.scroll_into_view_if_needed()
    before = cell.bounding_box()
    cell.click()
    assert ids(page)[0] == 43
    page.go_back()
    page.wait_for_selector(".matrix")
    assert settle(page).evaluate("scrollY") > 0 and cell.bounding_box() == before


def test_a_cell_highlights_only_its_own_boxes(show):
    # Five cats: taken for a dog, taken for an owl, missed, found, and found only at a low score.
    guesses = Boxes(
        [BOXES[0], BOXES[1], BOXES[3], BOXES[4], BOXES[4], (0.1, 0.8, 0.3, 0.9)],
        labels=[2, 3, 1, 2, 1, 2],
        scores=[0.9, 0.6, 0.9, 0.9, 0.3, 0.9],
    )
    page = show([small(*BOXES, predictions=guesses)], label_map={1: "cat", 2: "dog", 3: "owl"})
    page.evaluate("window.bright = new Set()")
    page.evaluate(NOTE_BRIGHT_BOXES)
    for score, title, truth, predicted in [
        (0.5, "cat taken for dog: 2", [0, 4], [0, 3]),
        (0.5, "cat not detected: 1", [2], []),
        (0.5, "background taken for dog: 1", [], [5]),
        (0.7, "cat not detected: 2", [1, 2], []),
        (0.3, "cat taken for dog: 1", [0], [0]),
        (0.3, "background taken for dog: 2", [], [3, 5]),
        (0.3, "cat found: 2", [3, 4], [2, 4]),
    ]:
        page.click("#show-summary")
        page.fill("#score", str(score))
        settle(page).get_by_title(title).click()
        bright = settle(page).evaluate("bright.clear(), grid.paint(), [...bright]")
        wanted = [f"true {n}" for n in truth] + [f"predicted {n}" for n in predicted]
        assert sorted(bright) == sorted(wanted), title


def test_searching_scoring_and_the_summary_keep_the_place(show, expect):
    def sample(n):
        guess = Boxes(BOXES[:1], labels=[2], scores=[0.6 if n < 30 else 0.9])
        return small(BOXES[1], predictions=guess, filename=f"p{n}")

    page = show([sample(n) for n in range(120)])
    start = scroll_to(page, 4000).url
    anchor = ids(page)[9]
    top = top_of(page, anchor)

    page.click("#show-summary")
    assert settle(page).evaluate("scrollY") == 0
    page.click("#show-records")
    assert top_of(page, anchor) == pytest.approx(top, abs=1)

    page.keyboard.press("/")
    page.keyboard.type("p77x")
    page.keyboard.press("Enter")
    assert ids(page) == []
    expect(page.locator("#search")).to_be_focused()
    page.keyboard.press("Backspace")
    assert ids(page) == [77]
    page.go_back()
    expect(page.locator("#search")).to_have_value("")
    assert page.url.rstrip("#") == start and top_of(page, anchor) == pytest.approx(top, abs=1)

    # The higher score takes the first 30 records out of the list.
    choice(page, "dog").click()
    anchor = ids(scroll_to(settle(page), 4000))[9]
    top = top_of(page, anchor)
    page.fill("#score", "0.7")
    expect(page.locator("#filtered-text")).to_contain_text("90 of 120")
    assert top_of(page, anchor) == pytest.approx(top, abs=1)
    page.select_option("#order", "errors")
    assert settle(page).evaluate("scrollY") == 0
    scroll_to(page, 3000).fill("#score", "0.5")
    assert settle(page).evaluate("scrollY") == 3000

    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#search")).to_be_hidden()
    scroll_to(page, 5000)
    assert page.locator("#filters summary").evaluate(IS_IN_VIEW)
    page.tap("#filters summary")
    for control in ("#search", "#score", "#show-summary"):
        assert page.locator(control).evaluate(IS_IN_VIEW)
    assert page.evaluate("scrollY") == 5000


def test_like_findings_are_grouped_with_their_fix_in_view(show):
    boxes = [(0.5 + n / 50, 0.7, 0.3, 0.3) for n in range(14)]
    page = enlarge(show([small(*boxes)]), 0)
    group = page.locator("#viewer-findings .finding", has_text="13 more like it")
    assert group.locator("small").inner_text() and group.locator("small").evaluate(IS_IN_VIEW)
    assert "box 0:" in group.inner_text() and "box 13:" not in group.inner_text()
    group.locator("summary").click()
    assert all(f"box {n}:" in group.inner_text() for n in range(14))
