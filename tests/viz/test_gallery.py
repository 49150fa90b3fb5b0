"""The gallery in headless Chromium. Every test also fails on a script error or a request."""

import os
import shutil

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.viz.helpers import LABELS, encoded, noise, sample_with
from tfrecord_lite import detection
from tfrecord_lite.cli.main import main
from tfrecord_lite.detection import Boxes

pytestmark = [pytest.mark.extras, pytest.mark.newest]

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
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


@pytest.fixture(scope="module")
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=FLAGS, chromium_sandbox=not is_root
        )


@pytest.fixture
def show(browser, tmp_path):
    """Opens the gallery of some samples, or of dicts."""
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    gallery, errors, requests = tmp_path / "gallery.html", [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def show(records, *options, labels=LABELS):
        write = tfr.write if isinstance(records[0], dict) else detection.write
        write(tmp_path / "a.record", records)
        detection.LabelMap(labels).save(tmp_path / "map.pbtxt")
        inputs = [str(tmp_path / "a.record"), "--label-map", str(tmp_path / "map.pbtxt")]
        assert main(["view", *inputs, "-o", str(gallery), *options]) == 0
        page.goto(gallery.as_uri())
        page.wait_for_selector(".card canvas")
        return page

    yield show
    page.close()
    assert errors == []
    assert [url for url in requests if not url.startswith("data:")] == [gallery.as_uri()]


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


def listed(page):
    return page.locator(".card:visible .caption .name:not(.badge)").all_text_contents()


def choice(page, name):
    return page.locator("aside").get_by_title(name, exact=True)


def table(page):
    return [row.split() for row in page.locator("#boxes tbody tr").all_inner_texts()]


def test_filters_by_class_finding_and_name(show):
    page = show(six_samples())
    assert listed(page) == ["p0", "p1", "p2", "p3", "p4", "p5"]
    choice(page, "dog").click()
    assert listed(page) == ["p0", "p1", "p2"]
    assert "3 of 6 records" in page.inner_text("#filtered")
    choice(page, "label-text-mismatch").click()
    assert listed(page) == []
    choice(page, "dog").click()
    choice(page, "box-inverted").click()
    assert listed(page) == ["p3", "p4"]
    page.get_by_text("Clear filters").click()
    page.keyboard.press("/")
    page.keyboard.type("P5")
    assert listed(page) == ["p5"]


def test_the_slider_changes_boxes_counts_and_filters(show):
    page = show(six_samples(), "--min-score", "0.7")

    def counts():
        return page.locator("#classes .count").all_inner_texts()

    canvas = page.locator(".card canvas").first
    before = canvas.evaluate(DRAWING)
    assert (page.input_value("#score"), counts()) == ("0.7", ["5 / 0", "2 / 1"])
    page.fill("#score", "0.71")
    assert counts() == ["5 / 0", "2 / 0"] and canvas.evaluate(DRAWING) != before
    choice(page, "dog").click()
    assert listed(page) == ["p1", "p2"]
    page.fill("#score", "0.1")
    assert counts() == ["5 / 1", "2 / 1"] and listed(page) == ["p0", "p1", "p2"]


def test_the_enlarged_view_has_each_box_and_its_coordinates(show):
    page = show(six_samples())
    page.locator(".card").first.click()
    truth, prediction = table(page)
    assert " ".join(truth) == "0 cat id 1 0.2500 100 0.4000 80 0.7500 300 0.9000 180"
    assert " ".join(prediction).startswith("0 dog predicted, id 2 0.700 0.0500")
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
    page.locator(".card").nth(3).click()
    assert "cat, but id 2 is dog" in page.inner_text("#boxes")
    assert "label-text-mismatch" in page.inner_text("#viewer-findings")
    page.click("#next")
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
    page = show(samples, labels={1: MARKUP})
    assert page.locator("#classes .name").all_text_contents() == [MARKUP, MARKUP + "?"]
    page.locator(".card").click()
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
    assert frame.evaluate(DRAWN_AT, [0.37, 0.6])[3] == 0


def test_thousands_of_records_hold_only_the_images_near_the_window(show, expect):
    image = encoded(noise(8, 8, 3))
    page = show([{"x": image, "label": 1 + n % 2} for n in range(2010)])
    assert "left out: 10 of 2,010" in page.inner_text("#notices")
    assert page.locator("#classes .count").all_inner_texts() == ["1,000", "1,000"]
    assert page.locator(".card").count() == 2000
    page.keyboard.press("ArrowRight")
    page.keyboard.press("End")
    expect(page.locator(".card").last.locator("img")).to_have_js_property("naturalWidth", 8)
    assert page.locator("img").count() < 200
    choice(page, "dog").click()
    assert "1,000 of 2,000" in page.inner_text("#filtered")


def test_it_fits_a_phone(show, expect):
    page = show(six_samples())
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator("#search")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator(".card").first.click()
    assert 300 < page.locator("#stage img").bounding_box()["width"] <= 360
    page.click("#close")
    page.click("summary")
    expect(page.locator("#score")).to_be_visible()
