"""The gallery's filters, drawing and enlarged view, as a file and served."""

import numpy as np
import pytest

from tests.viz.helpers import encoded, noise, sample_with
from tests.viz.pages import card, choice, counts, enlarge, ids, settle, table, wait_for_enlarged
from tfrecord_lite.detection import Boxes

pytestmark = [pytest.mark.extras, pytest.mark.newest]

MARKUP = '</script><!--<img src="x.png" onerror="document.title=1"><b>&amp; {{ data }}'
BOX, OTHER_BOX = (0.25, 0.4, 0.75, 0.9), (0.05, 0.1, 0.2, 0.3)
YELLOW = [255, 214, 10]
# The colour that the page has drawn at a point of the image, given from 0 to 1.
DRAWN_AT = """(frame, [x, y]) => {
  const [image, canvas] = frame.children;
  const position = [image.offsetLeft + x * image.width, image.offsetTop + y * image.height];
  return [...canvas.getContext("2d").getImageData(...position.map(Math.round), 1, 1).data];
}"""
DRAWING = "(canvas) => canvas.toDataURL()"


def six_samples():
    predictions = Boxes([OTHER_BOX, OTHER_BOX], labels=[2, 1], scores=[0.7, 0.2])
    contents = [
        {"boxes": [BOX], "predictions": predictions},
        {"boxes": [BOX], "labels": [2]},
        {"boxes": [BOX, OTHER_BOX], "labels": [1, 2]},
        {"boxes": [BOX], "labels": [2], "names": ["cat"]},
        {"boxes": [(0.7, 0.7, 0.3, 0.3), (np.nan, 0, 1, 1)]},
        {"boxes": []},
    ]
    return [
        sample_with(*each.pop("boxes"), size=(400 + 2 * n, 200 + n), filename=f"p{n}", **each)
        for n, each in enumerate(contents)
    ]


def test_filters_by_class_finding_and_name(show):
    page = show(six_samples())
    assert ids(page) == [0, 1, 2, 3, 4, 5]
    choice(page, "dog").click()
    assert ids(page) == [0, 1, 2]
    assert "3 of 6 records" in page.inner_text("#filtered")
    choice(page, "label-text-mismatch").click()
    assert ids(page) == []
    choice(page, "dog").click()
    choice(page, "box-inverted").click()
    assert ids(page) == [3, 4]
    page.get_by_text("Clear filters").click()
    settle(page)
    page.keyboard.press("/")
    page.keyboard.type("P5")
    assert ids(page) == [5]


def test_the_slider_changes_boxes_counts_and_filters(show):
    page = show(six_samples(), min_score=0.7)

    def per_class():
        return list(counts(page, "classes").values())

    canvas = page.locator(".card canvas").first
    before = canvas.evaluate(DRAWING)
    assert (page.input_value("#score"), per_class()) == ("0.7", ["5 / 0", "2 / 1"])
    page.fill("#score", "0.71")
    assert per_class() == ["5 / 0", "2 / 0"] and canvas.evaluate(DRAWING) != before
    choice(page, "dog").click()
    assert ids(page) == [1, 2]
    page.fill("#score", "0.1")
    assert per_class() == ["5 / 1", "2 / 1"] and ids(page) == [0, 1, 2]


def test_the_enlarged_view_has_each_box_and_its_coordinates(show):
    # The others hold an inverted box, for which `evaluate` refuses to score.
    page = show(six_samples()[:1])
    enlarge(page, 0)
    truth, prediction = table(page)
    assert " ".join(truth) == "0 cat id 1 missed 0.2500 100 0.4000 80 0.7500 300 0.9000 180"
    assert " ".join(prediction).startswith("0 dog predicted, id 2 false 0.700 0.0500")
    stage = page.locator("#stage")
    for point in [(0.252, 0.6), (0.748, 0.6), (0.5, 0.403), (0.5, 0.896)]:
        near = [(point[0] + dx, point[1] + dy) for dx, dy in [(0, 0), (-0.001, -0.002)]]
        assert [*YELLOW, 255] in [stage.evaluate(DRAWN_AT, list(each)) for each in near]
    assert stage.evaluate(DRAWN_AT, [0.5, 0.6])[3] == 0
    page.fill("#score", "0")
    assert len(table(page)) == 3
    page.uncheck("#show-truth")
    assert len(table(page)) == 2 and stage.evaluate(DRAWN_AT, [0.252, 0.6])[3] == 0


def test_the_enlarged_view_explains_what_is_wrong(show):
    page = show(six_samples())
    enlarge(page, 3)
    assert "cat, but id 2 is dog" in page.inner_text("#boxes")
    assert "label-text-mismatch" in page.inner_text("#viewer-findings")
    page.click("#next")
    wait_for_enlarged(page, 4)
    assert "inverted" in table(page)[0] and "NaN" in table(page)[1]


def test_the_keyboard_moves_opens_and_closes(show, expect):
    page = show(six_samples())
    for key in ["ArrowRight", "ArrowRight", "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#viewer-title")).to_have_text("p4")
    for key, title in [("ArrowLeft", "p3"), ("End", "p5"), ("ArrowRight", "p5"), ("Home", "p0")]:
        page.keyboard.press(key)
        expect(page.locator("#viewer-title")).to_have_text(title)
    page.keyboard.press("Escape")
    expect(page.locator("#viewer")).to_be_hidden()
    expect(page.locator(".card").first).to_be_focused()
    expect(page.locator("aside #score")).to_be_visible()


def test_markup_in_the_data_stays_text(show):
    samples = [sample_with(BOX, OTHER_BOX, names=[MARKUP, MARKUP + "?"], filename=MARKUP)]
    page = show(samples, label_map={1: MARKUP})
    assert page.locator("#classes .name").all_text_contents() == [MARKUP, MARKUP + "?"]
    enlarge(page, 0)
    assert page.text_content("#viewer-title") == MARKUP
    assert MARKUP in page.text_content("#boxes") and "<b>" in page.text_content("#viewer-findings")
    assert page.title() == "a.record" and page.locator("img:not([src^='data:'])").count() == 0


def test_masks_and_keypoints_are_drawn(show):
    mask = np.zeros((200, 400), bool)
    mask[100:140, 120:180] = True
    page = show([sample_with(BOX, masks=[mask], keypoints=[[(0.6, 0.6)]])])
    frame = page.locator(".card .frame")
    page.wait_for_function(f"(f) => ({DRAWN_AT})(f, [0.37, 0.6])[3]", arg=frame.element_handle())
    assert frame.evaluate(DRAWN_AT, [0.37, 0.8])[3] == 0
    assert frame.evaluate(DRAWN_AT, [0.6, 0.6]) == [*YELLOW, 255]
    page.uncheck("#show-masks")
    settle(page)
    assert frame.evaluate(DRAWN_AT, [0.37, 0.6])[3] == 0


def test_a_file_of_thousands_of_records_holds_only_the_cards_near_the_window(show_file, expect):
    image = encoded(noise(8, 8, 3))
    page = show_file([{"x": image, "label": 1 + n % 2} for n in range(2010)])
    assert "left out: 10 of 2,010" in page.inner_text("#status")
    assert counts(page, "classes") == {"cat": "1,000", "dog": "1,000"}
    page.keyboard.press("End")
    expect(card(page, 1999).locator("img")).to_have_js_property("naturalWidth", 8)
    assert page.locator(".card").count() < 100
    choice(page, "dog").click()
    assert "1,000 of 2,000" in page.inner_text("#filtered")


def test_a_seed_gives_one_order_in_both_forms(show_file, show_served):
    orders = []
    for show in (show_file, show_served):
        page = show(six_samples())
        page.goto(page.url + "#order=shuffle&seed=7")
        page.wait_for_function("document.querySelector('#order').value === 'shuffle'")
        orders.append(ids(page))
    assert orders[0] == orders[1] != sorted(orders[0]) == list(range(6))
    page.click("#shuffle")
    assert "order=shuffle&seed=" in page.url and not page.url.endswith("seed=7")


def test_go_to_takes_the_number_on_a_card(show, expect):
    page = show([sample_with(size=(40, 20), filename=f"p{n}") for n in range(300)], start=100)
    assert ids(page)[0] == 100
    page.fill("#jump", "#250")
    page.press("#jump", "Enter")
    expect(page.locator("#viewer-title")).to_have_text("p250")
    expect(page.locator("#viewer-position")).to_have_text("151 / 200")
    page.keyboard.press("Escape")
    expect(card(page, 250)).to_be_focused()
    expect(card(page, 250)).to_be_in_viewport(ratio=0.99)
    page.fill("#jump", "7")
    page.press("#jump", "Enter")
    expect(page.locator("#viewer-title")).to_have_text("Record #7 is not in this gallery")


def test_an_image_with_several_classes_is_listed_under_each(show):
    image = encoded(noise(8, 8, 3))
    page = show([{"x": image, "label": labels} for labels in ([1], [1, 2], [2], [2])])
    assert counts(page, "classes") == {"cat": "2", "dog": "3"}
    choice(page, "cat").click()
    assert ids(page) == [0, 1]


def test_it_fits_a_phone(show, expect):
    page = show(six_samples())
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#search")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    enlarge(page, 0)
    assert 300 < page.locator("#stage img").bounding_box()["width"] <= 360
    page.click("#close")
    page.click("summary")
    expect(page.locator("#score")).to_be_visible()
