"""Finding one's way in the gallery: by keyboard, by touch, with Back, and on a phone."""

import pytest

from tests.viz.helpers import sample_with
from tests.viz.pages import (
    IS_IN_VIEW,
    card,
    choice,
    enlarge,
    ids,
    point_in_image,
    settle,
    wait_for_enlarged,
)
from tfrecord_lite.detection import Boxes

pytestmark = [pytest.mark.extras, pytest.mark.newest]

BOX, OTHER_BOX = (0.25, 0.4, 0.75, 0.9), (0.05, 0.1, 0.2, 0.3)
BOARD = [(x / 8, y / 4, (x + 0.8) / 8, (y + 0.8) / 4) for y in range(4) for x in range(8)]
LONG_NAME = "a_very_long_name_that_every_file_of_this_dataset_shares_" * 2
# Notes the text and rectangle of each label on a canvas, since its outlines were last drawn.
NOTE_LABELS = """() => {
  const { prototype } = CanvasRenderingContext2D;
  const { scale, fillRect, fillText } = prototype;
  prototype.scale = function (...all) {
    if (all[0] === devicePixelRatio) this.canvas.labels = [];
    scale.apply(this, all);
  };
  prototype.fillRect = function (...all) { this.last = all; fillRect.apply(this, all); };
  prototype.fillText = function (...all) {
    this.canvas.labels.push([all[0], ...this.last]);
    fillText.apply(this, all);
  };
}"""
# The texts that an ancestor, or the window, cuts off at the side.
CUT_OFF = """(root) => [...root.querySelectorAll("td, th, b, p, .badge, .number, .end, .count")]
  .filter((node) => {
    const range = document.createRange();
    range.selectNodeContents(node);
    const { left, right, width } = range.getBoundingClientRect();
    for (let outer = node; width && outer; outer = outer.parentElement) {
      const edges = outer.getBoundingClientRect();
      const isBlock = getComputedStyle(outer).display !== "inline";
      if (isBlock && edges.width && (left < edges.left - 1 || right > edges.right + 1)) return true;
    }
  }).map((node) => node.textContent)"""


def scored_samples():
    predictions = Boxes([OTHER_BOX], labels=[2], scores=[0.6])
    return [
        sample_with(BOX, predictions=predictions if n == 1 else Boxes(), filename=f"p{n}")
        for n in range(3)
    ]


def held_row(page):
    return page.locator("#boxes [aria-selected=true]")


def test_pointing_at_a_box_brings_its_row_into_view_and_a_click_holds_it(show_file, expect):
    page = enlarge(show_file([sample_with(*BOARD)]), 0)
    row = page.locator("#boxes tbody tr").nth(31)
    assert not row.evaluate(IS_IN_VIEW)
    page.mouse.move(*point_in_image(page, 0.92, 0.85))
    expect(row).to_have_class("highlighted")
    assert row.evaluate(IS_IN_VIEW)
    page.mouse.click(*point_in_image(page, 0.92, 0.85))
    page.mouse.move(*point_in_image(page, 0.05, 0.1))
    expect(row).to_have_class("highlighted")
    assert row.evaluate(IS_IN_VIEW)
    page.mouse.click(*point_in_image(page, 0.92, 0.85))
    expect(held_row(page)).to_have_count(0)


def test_a_tap_or_a_key_chooses_a_box_even_under_another(show_file, expect):
    page = show_file([sample_with(*BOARD, (0.8, 0.7, 1, 1))])
    page.set_viewport_size({"width": 360, "height": 700})
    card(page, 0).tap()
    wait_for_enlarged(page, 0)
    number = held_row(page).locator("td").first
    for wanted in ("31", "32"):
        page.touchscreen.tap(*point_in_image(page, 0.9, 0.8))
        expect(number).to_have_text(wanted)
        assert held_row(page).evaluate(IS_IN_VIEW)
    for _ in range(12):
        page.keyboard.press("ArrowUp")
    expect(number).to_have_text("20")
    assert held_row(page).evaluate(IS_IN_VIEW)
    page.locator("#boxes tbody tr").nth(21).tap()
    expect(number).to_have_text("21")


def test_zooming_keeps_the_point_under_the_mouse(show_file, expect):
    page = enlarge(show_file([sample_with(*BOARD, size=(400, 400))]), 0)
    before, point = page.locator("#stage img").bounding_box(), point_in_image(page, 0.42, 0.6)
    page.mouse.move(*point)
    page.mouse.wheel(0, -300)
    expect(page.locator("#stage")).to_have_class("frame zoomed")
    assert page.locator("#stage img").bounding_box()["width"] > 1.5 * before["width"]
    page.mouse.click(*point)
    expect(held_row(page).locator("td").first).to_have_text("19")


def test_the_focus_is_never_lost(show, expect):
    page = show(scored_samples())
    page.keyboard.press("ArrowDown")
    expect(card(page, 0)).to_be_focused()
    page.focus("#show-labels")
    page.keyboard.press("/")
    expect(page.locator("#search")).to_be_focused()
    for key in ("Enter", "ArrowDown"):
        page.fill("#search", "p2")
        page.press("#search", key)
        expect(card(page, 2)).to_be_focused()
    page.press("#clear", "Enter")
    expect(card(page, 0)).to_be_focused()

    choice(page, "dog").click()
    assert ids(page) == [1]
    enlarge(page, 1).fill("#score", "0.9")
    assert ids(page) == []
    page.keyboard.press("Escape")
    expect(page.locator("#grid")).to_be_focused()


def test_after_escape_the_focus_is_on_the_record_that_took_the_place(show, expect):
    scores = [0.9, 0.6, 0.9]
    page = show([sample_with(predictions=Boxes([BOX], labels=[2], scores=[s])) for s in scores])
    choice(page, "dog").click()
    enlarge(settle(page), 1).fill("#score", "0.8")
    assert ids(page) == [0, 2]
    page.keyboard.press("Escape")
    expect(card(page, 2)).to_be_focused()
    assert page.input_value("#score") == "0.8" and "score=0.8" in page.url


def test_a_new_list_and_a_new_record_start_at_their_top(show, expect):
    inverted = (0.7, 0.7, 0.3, 0.3)
    page = show([sample_with(inverted, *BOARD, labels=[1 + n % 2] * 33) for n in range(60)])
    page.keyboard.press("End")
    expect(card(page, 59)).to_be_in_viewport()
    choice(page, "dog").click()
    expect(card(page, 1)).to_be_in_viewport(ratio=0.99)
    enlarge(page, 1).keyboard.press("ArrowUp")
    finding = page.locator("#viewer-findings .finding").first
    expect(finding).not_to_be_in_viewport()
    page.keyboard.press("ArrowRight")
    wait_for_enlarged(page, 3)
    assert finding.evaluate(IS_IN_VIEW)


def test_the_url_holds_the_state_and_back_closes_the_enlarged_view(show, expect):
    page = show(scored_samples())
    page.fill("#score", "0.3")
    page.fill("#search", "p1")
    page.uncheck("#show-labels")
    choice(page, "false").click()
    link = enlarge(settle(page), 1).url

    def assert_state_applies():
        expect(page.locator("#viewer")).to_be_hidden()
        assert (page.input_value("#score"), page.input_value("#search")) == ("0.3", "p1")
        assert page.inner_text("#score-value") == "0.30" and not page.is_checked("#show-labels")
        assert ids(page) == [1]

    page.go_back()
    assert_state_applies()
    page.goto("about:blank")
    page.go_back()
    assert_state_applies()
    page.goto("about:blank")
    page.goto(link)
    wait_for_enlarged(page, 1).go_back()
    assert_state_applies()
    expect(choice(page, "false")).to_have_attribute("aria-pressed", "true")


def test_a_url_with_nonsense_still_opens(show):
    page = show(scored_samples())
    link = page.url + "#score=x&order=up&seed=-1&record=1e9&outcome=constructor&hide=all&%"
    page.goto("about:blank")
    page.goto(link)
    assert ids(page) == [0, 1, 2] and page.input_value("#score") == "0.5"


@pytest.mark.parametrize("width", [320, 360, 390])
def test_nothing_is_cut_off_on_a_phone(show_file, width):
    predictions = Boxes([(0.1, 0.2, 0.9, 0.89)], labels=[1], scores=[0.9])
    samples = [
        sample_with(BOX, names=["dog"], filename=f"{LONG_NAME}{n}.jpg", predictions=predictions)
        for n in (177, 178)
    ]
    page = show_file(samples, label_map={1: LONG_NAME + "cat", 2: "dog"})
    page.set_viewport_size({"width": width, "height": 700})
    page.click("summary")
    page.wait_for_function(f"document.documentElement.scrollWidth <= {width}")
    assert page.locator("body").evaluate(CUT_OFF) == []
    assert page.locator(".card .end").nth(1).inner_text().endswith("178.jpg")
    assert page.locator(".badge").first.inner_text() == "label-text-mismatch"
    enlarge(page, 1)
    assert f"{LONG_NAME}178.jpg" in page.inner_text("#viewer-details")
    assert "178" in page.inner_text("#boxes").split()
    assert page.locator("#viewer").evaluate(CUT_OFF) == []
    page.click("#close")
    page.click("#show-summary")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_label_stays_on_its_own_box_and_off_other_objects(show_file):
    clouds = [(0.3 + n / 100, 0.02, 0.6, 0.2) for n in range(6)]
    tree = (0.28, 0.21, 0.62, 0.6)
    page = show_file(
        [sample_with(*clouds, tree, labels=[1] * 6 + [2], size=(400, 400))],
        label_map={1: "cloud", 2: "tree"},
    )
    page.set_viewport_size({"width": 320, "height": 700})
    page.evaluate(NOTE_LABELS)
    enlarge(page, 0)
    stage = page.locator("#stage").bounding_box()
    tree_top = point_in_image(page, 0, tree[1])[1] - stage["y"]
    labels = page.locator("#stage canvas").evaluate("(canvas) => canvas.labels")
    assert {text for text, *_ in labels} == {"cloud", "tree"}
    for text, _, top, _, height in labels:
        assert (top + height / 2 < tree_top) == (text == "cloud")


def test_search_finds_names_as_people_type_them_and_only_what_is_visible(show):
    hidden = Boxes([BOX], labels=[1], scores=[0.2])
    samples = [
        sample_with(BOX, filename="board_one.png"),
        sample_with(BOX, OTHER_BOX, labels=[2, 3], filename="ÉCHECS.png"),
        sample_with(BOX, labels=[2], predictions=hidden),
    ]
    page = show(samples, label_map={1: "white-queen", 2: "white_pawn", 3: "black-queen"})
    searches = {"White  queen": [0], "white pawn": [1, 2], "#2": [2], "#7": [], "board one": [0]}
    for text, found in (searches | {"échecs": [1], "-": [0, 1, 2]}).items():
        page.fill("#search", text)
        assert ids(page) == found, text
    page.fill("#search", "white queen")
    page.fill("#score", "0.1")
    assert ids(page) == [0, 2]
    page.uncheck("#show-predictions")
    assert ids(page) == [0]


def test_a_text_selection_that_ends_outside_the_dialog_leaves_it_open(show_file, expect):
    page = enlarge(show_file(scored_samples()), 0)
    text = page.locator("#viewer-details").bounding_box()
    page.mouse.move(text["x"] + 60, text["y"] + 25)
    page.mouse.down()
    page.mouse.move(1195, 400, steps=3)
    page.mouse.up()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#viewer-title")).to_have_text("p1")
    assert page.is_visible("#viewer")
    page.mouse.click(1195, 400)
    expect(page.locator("#viewer")).to_be_hidden()
