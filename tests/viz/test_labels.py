"""A label touches its own box and stays off other objects, in drawings and on the page."""

import numpy as np
import pytest

from tests.viz.helpers import GREY, sample_with, where
from tests.viz.pages import enlarge, point_in_image
from tfrecord_lite import viz
from tfrecord_lite.viz.label_placement import LabelPlacer, Target

SIZE, WIDTH, HEIGHT = (200, 200), 60, 10
CAT = Target((80, 80, 100, 120), "cat", "cat")


def dog(*edges):
    return Target(edges, "dog", "dog")


ABOVE_AND_BELOW = [dog(40, 60, 140, 80), dog(40, 120, 140, 140)]
ON_ALL_SIDES = [*ABOVE_AND_BELOW, dog(100, 80, 160, 120), dog(20, 80, 80, 120)]
# The targets, whether the label is required, and the top left corner of the first target's label.
CASES = {
    "above": ([CAT], False, (80, 70)),
    "prediction below": ([CAT._replace(is_prediction=True)], False, (80, 120)),
    "inside the image": ([CAT._replace(edges=(180, 0, 200, 40))], False, (140, 0)),
    "off a neighbour": ([CAT, dog(110, 50, 130, 90)], False, (40, 70)),
    "off a tiny object": ([CAT, dog(120, 72, 124, 76)], False, (40, 70)),
    "on the same name": ([CAT, CAT._replace(edges=(110, 50, 130, 90))], False, (80, 70)),
    "on a box around it": ([CAT, dog(0, 0, 200, 200)], False, (80, 70)),
    "beside": ([CAT, *ABOVE_AND_BELOW, dog(85, 80, 95, 120)], False, (100, 80)),
    "left out": ([CAT, *ON_ALL_SIDES], False, None),
    "required": ([CAT, *ON_ALL_SIDES], True, (80, 80)),
    "without a box": ([Target(None, "cat"), dog(0, 0, 50, 20)], True, (0, 20)),
}
PLACE = """([[width, height], targets, ...label]) => {
  targets = targets.map(([edges, caption, name, predicted]) => (
    { edges, caption, class: name, predicted }
  ));
  const placer = new LabelPlacer({ width, height }, targets);
  return targets.map((target) => placer.place(target, ...label));
}"""
NOTE_TEXTS = """() => {
  const { prototype } = CanvasRenderingContext2D;
  const { fillText } = prototype;
  window.texts = [];
  prototype.fillText = function (...all) { texts.push(all[0]); fillText.apply(this, all); };
}"""


def placed(targets, is_required):
    placer = LabelPlacer(SIZE, targets)
    labels = [placer.place(target, WIDTH, HEIGHT, is_required) for target in targets]
    return [label and list(label) for label in labels]


def random_cases():
    random = np.random.default_rng(0)
    for case in range(60):
        targets = []
        for name, score in random.integers(3, size=(12, 2)).tolist():
            left, top = random.integers(-10, 190, 2).tolist()
            width, height = random.integers(1, 90, 2).tolist()
            edges = left, top, left + width, top + height
            targets.append(Target(edges, f"{name} {score}", str(name), score > 0))
        yield targets, case % 2 == 0


@pytest.mark.parametrize("case", CASES)
def test_where_a_label_goes(case):
    targets, is_required, corner = CASES[case]
    label = placed(targets, is_required)[0]
    assert (label and tuple(label[:2])) == corner


def test_a_drawn_label_leaves_a_neighbour_uncovered():
    boxes = (0.4, 0.5, 0.44, 0.7), (0.46, 0.3, 0.52, 0.55)
    sample = sample_with(*boxes, labels=[1, 2], size=(400, 400))
    options = {"label_map": {1: "black-bishop", 2: "white-bishop"}, "size": 400}
    sheet = viz.grid([sample], **options).crop((8, 8, 408, 408))
    for drawn in (viz.draw(sample, **options), sheet):
        assert where(drawn, GREY)[125:215, 189:203].all()
        assert not where(drawn, GREY)[186:198, 120:155].all()


@pytest.mark.extras
@pytest.mark.newest
def test_the_page_places_labels_as_drawings_do(show_file):
    page = show_file([sample_with()])
    for targets, is_required, *_ in [*CASES.values(), *random_cases()]:
        on_page = page.evaluate(PLACE, [SIZE, targets, WIDTH, HEIGHT, is_required])
        assert on_page == placed(targets, is_required), targets


@pytest.mark.extras
@pytest.mark.newest
def test_a_box_that_is_off_screen_has_no_label_until_the_view_moves_to_it(show):
    boxes = (0.47, 0.47, 0.53, 0.53), (0.02, 0.02, 0.06, 0.08), (0.9, 0.9, 0.95, 0.95), (3, 3, 4, 4)
    page = enlarge(show([sample_with(*boxes, labels=[1, 2, 9, 1])]), 0)
    rows, stage = page.locator("#boxes tbody tr"), page.locator("#stage").bounding_box()
    page.evaluate(NOTE_TEXTS)

    def labels_after(action):
        page.evaluate("texts.length = 0")
        action()
        return set(page.evaluate("texts"))

    def is_on_stage(x, y):
        x, y = point_in_image(page, x, y)
        return 0 < x - stage["x"] < stage["width"] and 0 < y - stage["y"] < stage["height"]

    page.click("#zoom-in", click_count=2)
    assert labels_after(lambda: page.click("#zoom-in")) == {"cat"}
    assert labels_after(rows.nth(1).hover) == set()
    assert not is_on_stage(0.04, 0.05)
    assert labels_after(rows.nth(1).click) == {"dog"}
    assert is_on_stage(0.02, 0.02) and is_on_stage(0.06, 0.08) and not is_on_stage(0.5, 0.5)
    rows.nth(3).hover()
    assert labels_after(rows.nth(3).click) == {"cat (out of range)"}
    assert is_on_stage(0, 0) and is_on_stage(1, 1)
