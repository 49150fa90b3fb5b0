"""Class masks and keypoints are named wherever they are drawn."""

import numpy as np
import pytest

from tests.viz.helpers import GREY, bounds, encoded, noise, sample_with, where
from tests.viz.pages import choice, counts, enlarge, ids, point_in_image
from tfrecord_lite import detection, viz

DEEPLAB = "image/segmentation/class/encoded"
NAMES = {1: "cat", 2: "<b>dog"}
YELLOW, GREEN, LEFT, RIGHT = (255, 214, 10), (46, 230, 166), (0, 200, 255), (255, 110, 30)
PICTURE = encoded(np.full((100, 200, 3), GREY, np.uint8))
BOX = (0.1, 0.2, 0.9, 0.9)
JOINTS = ["left_hip", "left_knee", "right_hip", "right_knee"]
LEGS = [(0.7, 0.4), (0.7, 0.8), (0.3, 0.4), (0.3, 0.8)]
DRAWN_AT = """([x, y]) => {
  const canvas = document.querySelector("#stage canvas");
  const { left, top } = canvas.getBoundingClientRect();
  return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data];
}"""


def mask_of(*labels, dtype=np.uint8):
    """Each label fills the next quarter of the width."""
    mask = np.zeros((100, 200), dtype)
    for number, label in enumerate(labels):
        mask[:, 50 * number : 50 * number + 50] = label
    return mask


def legs(**more):
    return sample_with(BOX, keypoints=[LEGS], **more)


@pytest.mark.parametrize(
    "mask",
    [
        {"segmentation_mask": encoded(mask_of(0, 2, 255))},
        {"y": encoded(mask_of(0, 2))},
        {"label": encoded(np.dstack([mask_of(0, 2)] * 3))},
        {"mask": encoded(mask_of(0, 255))},
        {"mask": encoded(mask_of(0, 256, dtype=np.uint16))},
        {"mask": mask_of(0, 2).tobytes(), "height": 100, "width": 200},
        {"mask": mask_of(0, 2, dtype=np.float32)},
    ],
    ids=["TFDS", "any key", "RGB", "white", "16 bits", "raw", "floats"],
)
def test_a_mask_under_another_key_is_drawn_over_its_image(mask):
    assert bounds(~where(viz.draw({"image": PICTURE, **mask}), GREY)) == (50, 0, 100, 100)


@pytest.mark.parametrize(
    "other", [{"mask": encoded(noise(100, 200) | 1)}, {"depth": encoded(mask_of(0, 2))}]
)
def test_a_matte_or_a_depth_map_is_shown_beside_the_image(other):
    assert where(viz.draw({"image": PICTURE, **other}), GREY).sum() == 100 * 200


def test_a_one_hot_label_is_not_a_mask():
    label = np.eye(100, dtype=np.uint8)[3].tobytes()
    assert where(viz.draw({"image": PICTURE, "label": label}), GREY)[:, 60:].all()


def test_a_mask_is_coloured_alone_and_beside_several_images():
    for pictures in ({}, {"image_left": PICTURE, "image_right": PICTURE}):
        drawn = viz.draw({"mask": encoded(mask_of(0, 1)), **pictures})
        red, _, blue = np.moveaxis(np.asarray(drawn, int), 2, 0)
        assert (red - blue > 80).sum() == 100 * 50


def test_a_label_map_can_make_0_a_class():
    record = {"image/encoded": PICTURE, DEEPLAB: encoded(mask_of(255, 255))}
    assert bounds(~where(viz.draw(record, label_map={0: "road"}), GREY)) == (100, 0, 200, 100)
    assert where(viz.draw(record, label_map={0: "background"}), GREY).all()


def test_the_contact_sheet_has_a_legend_of_mask_classes():
    record = {"image/encoded": PICTURE, DEEPLAB: encoded(mask_of(2))}
    sheet = viz.grid([record], label_map=NAMES)
    assert where(sheet, GREEN).any() and not where(sheet, YELLOW).any()
    assert sheet != viz.grid([record], label_map={2: "bird"})


def test_the_legend_orders_numbers_by_value():
    record = {"image/encoded": PICTURE, DEEPLAB: encoded(mask_of(1, 2))}
    sheet = viz.grid([record], label_map={1: "class 9", 2: "class 10"})
    assert bounds(where(sheet, YELLOW))[0] < bounds(where(sheet, GREEN))[0]


@pytest.mark.parametrize("names", [JOINTS, ["LHip", "LKnee", "HIP.R", "KNEE.R"]])
def test_the_skeleton_has_a_colour_for_each_side(names):
    drawn = viz.draw(legs(extras={"keypoint/text": [names]}))
    assert [drawn.getpixel((x, 120)) for x in (280, 200, 120)] == [LEFT, GREY, RIGHT]


def test_keypoints_are_named_by_the_label_map_or_as_in_coco(tmp_path):
    points = (f'keypoints {{ id: {n} label: "{name}" }}' for n, name in enumerate(JOINTS, 6))
    (tmp_path / "map.pbtxt").write_text(f'item {{ id: 1 name: "cat" {" ".join(points)} }}')
    label_map = detection.LabelMap.load(tmp_path / "map.pbtxt")
    assert viz.draw(legs(), label_map=label_map).getpixel((280, 120)) == LEFT
    coco = np.full((1, 17, 2), np.nan)
    coco[0, [11, 13, 12, 14]] = LEGS
    for name, colour in (("person", LEFT), ("horse", GREY)):
        assert (
            viz.draw(sample_with(BOX, keypoints=coco, names=[name])).getpixel((280, 120)) == colour
        )


@pytest.mark.extras
@pytest.mark.newest
def test_mask_classes_are_counted_filtered_searched_and_named(show, expect):
    records = [
        {"image/encoded": PICTURE, DEEPLAB: encoded(mask_of(1, 2, 255))},
        {"image": PICTURE, "segmentation_mask": encoded(mask_of(1, 7))},
        {"image/encoded": PICTURE, DEEPLAB: encoded(mask_of())},
    ]
    page = show(records, label_map=NAMES)
    assert counts(page, "classes") == {"cat": "2", "<b>dog": "1", "id 7": "1"}
    page.fill("#search", "dog")
    expect(page.locator(".card")).to_have_count(1)
    assert ids(page) == [0]
    page.fill("#search", "")
    choice(page, "cat").click()
    expect(page.locator(".card")).to_have_count(2)
    enlarge(page, 0)
    names = ["background (id 0)", "cat (id 1)", "<b>dog (id 2)", "not labelled (id 255)"]
    expect(page.locator("#mask-legend li")).to_have_text([f"{name}25.0%" for name in names])
    cat, dog = point_in_image(page, 0.1, 0.5), point_in_image(page, 0.4, 0.5)
    page.wait_for_function(f"(point) => ({DRAWN_AT})(point)[3]", arg=cat)
    assert page.evaluate(DRAWN_AT, cat)[3] > 2 * page.evaluate(DRAWN_AT, dog)[3] > 0
    for x, name in zip((0.9, 0.24, 0.26, 0.6), names, strict=True):
        page.mouse.move(*point_in_image(page, x, 0.5))
        expect(page.locator("#pointed")).to_have_text(name)


@pytest.mark.extras
@pytest.mark.newest
def test_keypoints_have_names_coordinates_and_a_skeleton(show, expect):
    sample = legs(extras={"keypoint/text": [JOINTS]}, visibility=[[2, 1, 2, 0]])
    sample.features[DEEPLAB] = [encoded(mask_of(1, 2))]
    page = show([sample], label_map=None)
    assert counts(page, "classes") == {"id 1": "1", "id 2": "1"}
    enlarge(page, 0)
    expect(page.locator("#keypoints li")).to_have_text(
        [
            "left_hip0.7000, 0.4000 (280, 80)",
            "left_knee (hidden)0.7000, 0.8000 (280, 160)",
            "right_hip0.3000, 0.4000 (120, 80)",
        ]
    )
    assert page.evaluate(DRAWN_AT, point_in_image(page, 0.7, 0.6)) == [*LEFT, 255]
    page.mouse.move(*point_in_image(page, *LEGS[2]))
    expect(page.locator("#pointed")).to_have_text("right_hip")
