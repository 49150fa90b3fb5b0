import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.viz.helpers import ERROR_RED, GREY, LABELS, bounds, encoded, noise, sample_with, where
from tfrecord_lite import detection, viz
from tfrecord_lite.detection import Boxes, Sample

BOX = (0.25, 0.4, 0.75, 0.9)
YELLOW, GREEN = (255, 214, 10), (46, 230, 166)


def test_a_box_is_drawn_exactly_where_it_is_stored():
    drawn = viz.draw(sample_with(BOX))
    assert (drawn.size, drawn.mode) == ((400, 200), "RGB")
    lines = where(drawn, YELLOW)
    assert bounds(lines[:, 200:]) == (0, 80, 100, 180)
    assert bounds(lines[80:]) == (100, 0, 300, 100)
    assert where(drawn, GREY)[85:175, 105:295].all()


def test_drawing_does_not_change_the_sample():
    sample = sample_with(BOX)
    viz.draw(sample)
    assert (sample.image == GREY).all()


def test_a_box_on_the_very_edge_shows_on_all_sides():
    lines = where(viz.draw(sample_with((0, 0, 1, 1))), YELLOW)
    assert lines[0].all() and lines[-1].all() and lines[:, 0].all() and lines[:, -1].all()


@pytest.mark.parametrize("x", [0, 0.97])
@pytest.mark.parametrize("y", [0, 0.95])
def test_a_label_in_a_corner_is_not_cut_off(x, y):
    def label_size(box):
        drawn = viz.draw(sample_with(box, names=["bird"]), label_map=LABELS)
        left, top, right, bottom = bounds(where(drawn, ERROR_RED))
        return right - left, bottom - top

    assert label_size((x, y, x + 0.03, y + 0.05)) == label_size(BOX)


def test_labels_of_identical_boxes_do_not_overlap():
    def red_pixels(count):
        sample = sample_with(*[BOX] * count, names=["bird"] * count)
        return where(viz.draw(sample, label_map=LABELS), ERROR_RED).sum()

    assert red_pixels(6) == 6 * red_pixels(1)


@pytest.mark.parametrize("size", [(1, 1), (16, 16), (70, 50), (2000, 5), (5, 300), (3000, 2000)])
def test_labels_are_legible_at_any_size(size):
    drawn = viz.draw(sample_with(BOX, size=size, labels=[9]), label_map=LABELS)
    assert drawn.width * size[1] == drawn.height * size[0]
    _, top, _, bottom = bounds(where(drawn, ERROR_RED))
    assert bottom - top >= max(14, min(drawn.size) / 40)


def test_size_sets_the_longer_side():
    assert viz.draw(sample_with(BOX), size=1000).size == (1000, 500)
    with pytest.raises(ValueError, match="size must be at least 1"):
        viz.draw(sample_with(BOX), size=0)


def test_a_class_keeps_its_colour_whatever_else_is_there():
    def colour(**classes):
        others = [(0, 0, 0.1, 0.1)] * (len(classes["labels"] or classes["names"]) - 1)
        return viz.draw(sample_with(*others, BOX, **classes)).getpixel((299, 130))

    assert colour(labels=[2]) == colour(labels=[1, 7, 2]) == GREEN
    assert colour(labels=None, names=["yak"]) == colour(labels=None, names=["emu", "yak"])
    assert len({colour(labels=[label]) for label in range(1, 31)}) == 30


def test_predictions_are_dashed_and_filtered_by_score():
    sample = sample_with(predictions=Boxes([BOX], labels=[1], scores=[0.7]))
    top_edge = where(viz.draw(sample), YELLOW)[80, 100:300]
    assert top_edge[0] and top_edge[-1] and 0.4 < top_edge.mean() < 0.8
    assert where(viz.draw(sample, min_score=0.7), YELLOW).any()
    assert where(viz.draw(sample, min_score=0.71), GREY).all()


def test_the_score_is_written():
    drawings = [
        viz.draw(sample_with(predictions=Boxes([BOX], labels=[1], scores=[score]))).tobytes()
        for score in (0.7, 0.8)
    ]
    assert drawings[0] != drawings[1]


def test_both_names_show_where_text_and_label_map_disagree(tmp_path):
    detection.write(tmp_path / "a.record", [sample_with(BOX, labels=[2], names=["cat"])])

    def drawn(label_map):
        return viz.draw(next(detection.read(tmp_path / "a.record", label_map=label_map)))

    assert not where(drawn({2: "cat"}), ERROR_RED).any()
    assert where(drawn(LABELS), ERROR_RED).any()
    assert drawn(LABELS).tobytes() != drawn({1: "cat", 2: "emu"}).tobytes()


@pytest.mark.parametrize(
    "box",
    [
        (0.7, 0.7, 0.3, 0.3),
        (0.3, 0.3, 0.3, 0.7),
        (np.nan, 0, 1, 1),
        (0, 0, np.inf, 1),
        (20, 30, 200, 150),
        (-1e38, 0.3, 1e38, 0.6),
    ],
)
def test_a_broken_box_gets_a_red_label(box):
    assert where(viz.draw(sample_with(box)), ERROR_RED).sum() > 500


def test_a_box_that_leaves_the_image_is_not_clamped():
    lines = where(viz.draw(sample_with((0.5, 0.4, 1.3, 0.9))), YELLOW)
    assert lines[80, 200:].all() and not lines[90:170, 210:].any()


@settings(max_examples=settings().max_examples // 2)
@given(st.lists(st.tuples(*[st.floats(width=32)] * 4), max_size=3), st.text(max_size=8))
def test_any_box_and_name_can_be_drawn(boxes, name):
    same = {"names": [name] * len(boxes), "keypoints": np.reshape(boxes, (len(boxes), 2, 2))}
    predictions = Boxes(boxes, scores=[box[0] for box in boxes], **same)
    assert viz.draw(sample_with(*boxes, predictions=predictions, **same)).size == (400, 200)


@pytest.mark.parametrize("names", [("猫", "犬"), ("кот", "кит"), ("ि", "ी"), ("é", "è")])
def test_names_in_any_script_are_drawn_differently(names):
    first, second = (viz.draw(sample_with(BOX, names=[name])).tobytes() for name in names)
    assert first != second


def test_a_mask_tints_only_its_pixels_even_at_another_size():
    mask = np.zeros((100, 200), bool)
    mask[50:70, 60:90] = True
    plain, masked = viz.draw(sample_with(BOX)), viz.draw(sample_with(BOX, masks=[mask]))
    assert bounds((np.asarray(plain) != np.asarray(masked)).any(axis=2)) == (120, 100, 180, 140)


def test_keypoints_are_filled_hollow_or_absent_by_visibility():
    points = [[(0.4, 0.6), (0.5, 0.6), (0.6, 0.6)]]
    drawn = viz.draw(sample_with(BOX, keypoints=points, visibility=[[2, 1, 0]]))
    visible, hidden, unlabelled = (drawn.getpixel((x, 120)) for x in (160, 200, 240))
    assert (visible, unlabelled) == (YELLOW, GREY) and max(hidden) < 30


def test_a_segmentation_tints_all_but_background_and_unlabelled():
    classes = np.zeros((200, 400), np.uint8)
    classes[10:30, 50:90], classes[100:] = 3, 255
    sample = sample_with()
    sample.features["image/segmentation/class/encoded"] = [encoded(classes)]
    assert bounds(~where(viz.draw(sample), GREY)) == (50, 10, 90, 30)


@pytest.mark.parametrize(
    ("size", "drawn_size"),
    [((400, 200), (400, 200)), ((None, None), (640, 480)), ((2**40, 2**39), (4096, 2048))],
)
def test_without_pixels_it_draws_on_a_blank_canvas(size, drawn_size):
    drawn = viz.draw(Sample(width=size[0], height=size[1], truth=Boxes([BOX], labels=[1])))
    assert drawn.size == drawn_size
    assert drawn.getpixel((drawn.width // 4, drawn.height // 2)) == YELLOW
    assert not where(drawn, ERROR_RED).any()


@pytest.mark.parametrize(
    ("mode", "format"),
    [("L", "jpeg"), ("CMYK", "jpeg"), ("P", "png"), ("LA", "png"), ("RGBA", "png"), ("1", "bmp")],
)
def test_images_of_every_mode_look_as_they_do_in_training(mode, format):
    sample = Sample(encoded(Image.fromarray(noise(80, 80, 4)).convert(mode), format))
    assert np.array_equal(viz.draw(sample), sample.image)


def test_a_dim_sixteen_bit_image_is_normalised():
    ramp = np.tile(np.linspace(0, 4095, 100).astype(np.uint16), (80, 1))
    row = np.asarray(viz.draw(Sample(encoded(ramp))))[0, :, 0]
    assert (row[0], row[-1]) == (0, 255) and abs(int(row[50]) - 128) < 3


def test_exif_rotation_is_ignored():
    exif = Image.Exif()
    exif[0x0112] = 6
    drawn = viz.draw(Sample(encoded(noise(80, 160, 3), "jpeg", exif=exif)))
    assert drawn.size == (160, 80) and not drawn.getexif()


def test_a_damaged_image_still_shows_its_boxes():
    sample = sample_with(BOX)
    sample.encoded = sample.encoded[:100]
    drawn = viz.draw(sample)
    assert where(drawn, ERROR_RED).any() and drawn.getpixel((100, 130)) == YELLOW


def test_a_sample_shows_in_a_notebook():
    sample = sample_with(BOX)
    assert np.array_equal(Image.open(io.BytesIO(sample._repr_png_())), viz.draw(sample))


def test_a_grid_has_every_sample_in_order():
    shades = [(40 * n + 7, 3, 200) for n in range(6)]
    sheet = viz.grid((Sample(Image.new("RGB", (200, 100), s)) for s in shades), columns=3, size=100)
    positions = [bounds(where(sheet, shade)) for shade in shades]
    assert {(right - left, bottom - top) for left, top, right, bottom in positions} == {(100, 50)}
    assert positions == sorted(positions, key=lambda edges: (edges[1], edges[0]))
    assert len({left for left, *_ in positions}) == 3


def test_a_crowded_thumbnail_keeps_its_red_labels():
    boxes = [(x / 10, y / 5, x / 10 + 0.08, y / 5 + 0.15) for x in range(10) for y in range(5)]
    sample = sample_with(*boxes, labels=[1] * 49 + [9])
    assert where(viz.grid([sample], label_map=LABELS), ERROR_RED).sum() > 500


def test_classes_may_be_assigned_as_a_list_or_an_array():
    sample = sample_with(BOX, BOX)
    sample.truth.labels, sample.truth.names = [1, 2], np.array(["cat", "dog"])
    assert viz.draw(sample) == viz.draw(sample_with(BOX, BOX, labels=[1, 2], names=["cat", "dog"]))


def test_misuse_is_explained():
    with pytest.raises(ValueError, match="no samples"):
        viz.grid([])
    with pytest.raises(ValueError, match="at most 1,000"):
        viz.grid([Sample(width=1, height=1)] * 1001, size=1)
    with pytest.raises(TypeError, match=r"viz\.grid"):
        viz.draw([sample_with()])
