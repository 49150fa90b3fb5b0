"""What `pack` makes of scores, resized images and class masks."""

import io
import json

import numpy as np
import pytest
from PIL import Image

from tests.detection.annotations.support import (
    HEADINGS,
    coco,
    image,
    pack,
    packed,
    refusal,
    voc,
    warns,
    write_files,
)
from tfrecord_lite import detection

CAT = ("cat", 10, 5, 40, 25)
SCORED = {
    "coco": {"a.json": coco({"a.jpg": [("cat", [10, 5, 30, 20], {"score": 0.5})]})},
    "voc": {"a.xml": voc((*CAT, "<score>0.5</score>"))},
    "yolo": {"classes.txt": "cat", "a.txt": "0 .25 .3 .3 .4 .5"},
    "csv": {"a.csv": f"{HEADINGS},score\na.jpg,100,50,cat,10,5,40,25,0.5"},
}


@pytest.mark.parametrize("format", SCORED)
def test_scored_boxes_need_a_flag(format, cli):
    write_files("d", {"a.jpg": None, **SCORED[format]})
    command = ("pack", format, "d", "-o", "x.record", "--skip-invalid")
    message = cli(*command, status=1).stderr
    assert "--predictions" in message and "--as-truth" in message
    assert json.loads(cli(*command, "--as-truth", "--json").stdout)["objects"] == 1
    assert next(detection.read("x.record")).truth.names == ["cat"]
    with pytest.raises(ValueError, match="not both"):
        pack(format, "d", predictions=True, as_truth=True)


def _labelled_at(width, height, box=CAT, orientation=None):
    head = f"<size><width>{width}</width><height>{height}</height></size>"
    files = {"Annotations/a.xml": voc(box, head=head)}
    return write_files("d", files | {"JPEGImages/a.jpg": image(orientation=orientation)})


@pytest.mark.parametrize(
    ("size", "orientation", "expected"),
    [
        ((200, 100), None, (5, 2.5, 20, 12.5)),
        ((201, 100), None, (4.98, 2.5, 19.9, 12.5)),
        ((200, 100), 6, (5, 2.5, 20, 12.5)),
        ((200, 400), 6, (2.5, 1.25, 10, 6.25)),
    ],
)
def test_boxes_follow_an_image_that_was_scaled(size, orientation, expected):
    with warns("scaled too"):
        boxes = packed("voc", _labelled_at(*size, orientation=orientation))
    assert boxes == {"a.jpg": [("cat", *expected)]}


@pytest.mark.parametrize(
    ("size", "cause"),
    [((50, 100), "cropped"), ((100, 100), "cropped"), ((30, 15), "correct that to 100x50")],
)
def test_a_size_that_scaling_does_not_explain_is_refused(size, cause):
    assert cause in refusal("voc", _labelled_at(*size), clip=True)[0]


def _add_class_mask(width, height, value):
    numbers = np.zeros((height, width), np.uint8)
    numbers[:, : width // 2] = value
    data = io.BytesIO()
    Image.fromarray(numbers).save(data, "png")
    write_files("d", {"SegmentationClass/a.png": data.getvalue()})


def test_a_class_mask_follows_its_image_or_is_a_problem():
    _labelled_at(200, 100)
    _add_class_mask(200, 100, 1)
    with warns("scaled too"):
        (sample,) = detection.read(pack("voc", "d").paths)
    stored = Image.open(io.BytesIO(sample.features["image/segmentation/class/encoded"][0]))
    assert np.array_equal(stored, np.tile(np.arange(100) < 50, (50, 1)))
    _add_class_mask(30, 30, 1)
    assert "masks=False" in refusal("voc", "d")[0]


def test_a_class_mask_must_agree_with_the_ids_of_the_boxes():
    _labelled_at(100, 50)
    _add_class_mask(100, 50, 8)
    assert "the value 8" in refusal("voc", "d")[0]
    assert pack("voc", "d", label_map={8: "cat"}).records == 1


def test_an_animation_is_refused():
    first, second = (Image.new("RGB", (100, 50), colour) for colour in ("red", "blue"))
    first.save(
        write_files("d", {"a.xml": voc(CAT)}) / "a.gif", save_all=True, append_images=[second]
    )
    assert "several frames" in refusal("voc", "d")[0]
