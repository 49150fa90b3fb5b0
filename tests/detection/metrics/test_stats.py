import json
import math

import pytest

from tests.detection.metrics.scenes import LABELS, Scene, found, random_scenes, true, write
from tests.detection.records import image_bytes, stored, tfds_record
from tfrecord_lite import detection
from tfrecord_lite.detection import ClassStats, stats
from tfrecord_lite.detection.metrics.stats import StatsCounter

SMALL, MEDIUM, LARGE = [7, 9, 31, 31], [7, 9, 32, 32], [7, 9, 192, 48]
SCENES = [
    Scene(1, [true(1, SMALL), true(1, MEDIUM), true(2, LARGE)], [found(1, SMALL)]),
    Scene(2, [true(1, LARGE, area=500, crowd=1)], width=300, height=600),
    Scene(3),
]


def used(histogram):
    return {label: count for label, count in histogram.items() if count}


def test_counts_and_histograms(tmp_path):
    result = stats(write(tmp_path / "a", SCENES), LABELS)
    assert (result.records, result.boxes, result.crowd_boxes, result.predictions) == (3, 4, 1, 1)
    assert list(result.classes.items()) == [
        ("cat", ClassStats(boxes=3, images=2)),
        ("dog", ClassStats(boxes=1, images=1)),
        ("owl", ClassStats(boxes=0, images=0)),
    ]
    assert result.coco_sizes == {"small": 2, "medium": 1, "large": 1}
    assert used(result.boxes_per_image) == {"0": 1, "1": 1, "3 to 5": 1}
    assert used(result.box_sizes) == {"16 to 32": 1, "32 to 64": 1, "64 to 128": 2}
    assert used(result.relative_box_sizes) == {"5 to 10": 2, "10 to 25": 2}
    assert used(result.box_aspect_ratios) == {"0.8 to 1.25": 2, "4 or more": 2}
    assert used(result.image_sizes) == {"512 to 1024": 3}
    assert used(result.image_aspect_ratios) == {"0.5 to 0.8": 1, "1.25 to 2": 2}
    assert (result.widths, result.heights, result.splits) == ((300, 641), (427, 600), {})


@pytest.mark.filterwarnings("error")
def test_one_column_per_split(tmp_path, cli):
    write(tmp_path / "val.record", SCENES[:1])
    write(tmp_path / "train.record", SCENES[1:], names=None)
    write(tmp_path / "test.record", [])
    write(tmp_path / "extra.record", SCENES[2:])
    result = stats(tmp_path)
    records = [(name, split.records) for name, split in result.splits.items()]
    assert records == [("train", 2), ("val", 1), ("test", 0), ("other", 1)]
    assert result.splits["train"].classes == {"cat": ClassStats(1, 1), "dog": ClassStats(0, 0)}
    assert (
        "boxes per class  train  val  test  other  all\n"
        "cat                  1    2     0      0    3\n"
    ) in cli("stats", tmp_path).stdout
    printed = json.loads(cli("stats", tmp_path, "--json").stdout)
    assert (printed["records"], printed["boxes"]) == (4, 4)
    assert printed["classes"]["cat"] == {"boxes": 3, "images": 2}
    assert printed["splits"]["val"]["boxes"] == 3


def test_without_a_size_only_relative_sizes_are_counted(tmp_path):
    result = stats(write(tmp_path / "a", SCENES, without="image/width"))
    assert (result.records_without_size, result.widths) == (3, None)
    assert used(result.coco_sizes) == used(result.box_aspect_ratios) == {}
    assert sum(result.relative_box_sizes.values()) == 4


@pytest.mark.filterwarnings("error")
def test_invalid_boxes_have_a_class_but_no_size(tmp_path):
    changes = {"image/object/bbox/xmax": [math.inf, 0.0, 300.0]}
    result = stats(write(tmp_path / "a", SCENES[:1], changes))
    assert (result.boxes, result.invalid_boxes, used(result.box_sizes)) == (3, 3, {})


@pytest.mark.parametrize("area", [0, 192 * 48 / (641 * 427) * 1.001])
def test_an_area_of_0_or_as_a_fraction_is_not_small(tmp_path, area):
    result = stats(write(tmp_path / "a", [Scene(1, [true(1, LARGE, area)])]))
    assert used(result.coco_sizes) == {"large": 1}


@pytest.mark.parametrize(
    "values",
    [
        {"image/class/label": 2},
        {"image/class/label": 2, "image/class/text": "dog"},
        {"image/class/text": ["dog", "dog"]},
        {"label": 2},
        {"label": "dog"},
    ],
)
def test_classification_records(tmp_path, values):
    path = stored(tmp_path / "a", [{"image": image_bytes(), **values}] * 2)
    result = stats(path, {0: "background", 2: "dog"})
    assert (result.boxes, result.classes, result.widths) == (0, {"dog": ClassStats(0, 2)}, (96, 96))
    assert "images per class" in result._repr_html_() and "box" not in result._repr_html_()


def test_tfds_records(tmp_path):
    result = stats(stored(tmp_path / "a", [tfds_record()]))
    assert (list(result.classes), result.crowd_boxes) == (["0", "1"], 1)
    assert used(result.coco_sizes) == {"small": 1, "medium": 1}


def test_the_counter_gives_results_as_it_goes(tmp_path):
    path = write(tmp_path / "a", random_scenes(0))
    counter, boxes = StatsCounter(), 0
    for sample in detection.read(path):
        counter.add(sample)
        boxes += len(sample.truth)
        assert counter.result().boxes == boxes
    assert counter.result() == stats(path)


def test_text_from_the_records_stays_text(tmp_path, cli):
    path = write(tmp_path / "a", SCENES, names={1: "<b>cat</b>", 2: "\x1b[2Jdog"})
    page = stats(path)._repr_html_()
    assert "&lt;b&gt;cat" in page and "<b>" not in page
    printed = cli("stats", path).stdout
    assert "\\x1b[2Jdog" in printed and "\x1b" not in printed


def test_records_without_classes_are_pointed_out(tmp_path, cli):
    assert "Found no true boxes" in cli("stats", stored(tmp_path / "a", [{"x": 1}])).stdout
