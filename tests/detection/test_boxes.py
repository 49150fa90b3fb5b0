import base64
import io

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.detection.records import BOXES, image_bytes
from tfrecord_lite.detection import Boxes, Sample


def test_coordinates_are_kept_as_given_and_converted():
    boxes = Boxes([[0.75, -0.5, 0.25, 2]])
    assert boxes.xyxyn.dtype == np.float32
    assert boxes.xyxyn.tolist() == [[0.75, -0.5, 0.25, 2]]
    assert boxes.yxyxn.tolist() == [[-0.5, 0.75, 2, 0.25]]
    assert boxes.in_pixels(200, 100).tolist() == [[150, -50, 50, 200]]


def test_from_pixels_scales_keypoints_too():
    boxes = Boxes.from_pixels([[50, 25, 100, 75]], 200, 100, keypoints=[[[100, 25]]], labels=[3.0])
    assert boxes.xyxyn.tolist() == [[0.25, 0.25, 0.5, 0.75]]
    assert boxes.keypoints.tolist() == [[[0.5, 0.25]]]
    assert (boxes.labels.dtype, boxes.labels.tolist()) == (np.int64, [3])
    with pytest.raises(ValueError, match="must be positive"):
        Boxes.from_pixels([[0, 0, 1, 1]], 0, 100)


@pytest.mark.parametrize(
    "boxes",
    [Boxes(), Boxes([], masks=[], keypoints=[], visibility=[]), Boxes.from_pixels([], 4, 4)],
)
def test_no_boxes_have_a_shape_and_empty_classes(boxes):
    assert (boxes.xyxyn.shape, boxes.labels.tolist(), boxes.names) == ((0, 4), [], [])
    assert len(boxes[[]]) == len(boxes[boxes.labels > 0]) == 0


@pytest.mark.parametrize("keep", [1, -1, [1], slice(1, None), [False, True], np.array([1])])
def test_indexing_filters_everything(keep):
    kept = Boxes(
        BOXES,
        labels=[1, 2],
        names=["cat", "dog"],
        scores=[0.5, 0.25],
        masks=[[[0, 1]], [[1, 0]]],
        keypoints=[[[0, 0]], [[1, 0.5]]],
        visibility=[[0], [2]],
        extras={"is_crowd": [0, 1], "view": ["Left", "Rear"]},
    )[keep]
    assert kept.xyxyn.tolist() == BOXES[1:]
    assert (kept.labels.tolist(), kept.names, kept.scores.tolist()) == ([2], ["dog"], [0.25])
    assert kept.masks.tolist() == [[[True, False]]]
    assert (kept.keypoints.tolist(), kept.visibility.tolist()) == ([[[1, 0.5]]], [[2]])
    extras = {name: values.tolist() for name, values in kept.extras.items()}
    assert extras == {"is_crowd": [1], "view": [b"Rear"]}


def test_boxes_share_nothing_with_their_source():
    given = np.array(BOXES, np.float32)
    boxes = Boxes(given)
    given[:] = 0
    boxes[:].xyxyn[:] = 0
    assert boxes.xyxyn.tolist() == BOXES


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"xyxyn": [0, 0, 1, 1]}, r"shape \[any, 4\], not \[4\]"),
        ({"labels": [1]}, r"labels must have shape \[2\], not \[1\]"),
        ({"scores": [1, 1, 1]}, "3 values for 2 boxes"),
        ({"xyxyn": [[0, 0, 1, 1], [0, 0, 1]]}, "row 0 has length 4, but row 1 has length 3"),
        ({"extras": {"parts": [[1, 2], [3]]}}, "parts .* row 1 has length 1"),
        ({"labels": [1, 2.5]}, "must be integers"),
        ({"labels": ["cat", "dog"]}, "goes in names"),
        ({"names": ["cat"]}, "names has 1 value for 2 boxes"),
        ({"names": "ox"}, "one name per box"),
        ({"names": [1, 2]}, "go in labels"),
        ({"masks": np.ones((3, 4, 4))}, "masks must have shape"),
        ({"keypoints": np.ones((2, 4, 3))}, "keypoints must have shape"),
        ({"visibility": [[1], [1]]}, "needs keypoints"),
        ({"extras": {"area": [1]}}, "area has 1 value for 2 boxes"),
    ],
)
def test_what_does_not_fit_is_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Boxes(**{"xyxyn": BOXES, **arguments})


def test_a_sample_takes_its_size_and_name_from_its_image(tmp_path):
    (tmp_path / "a.jpg").write_bytes(image_bytes(format="png"))
    sample = Sample(tmp_path / "a.jpg")
    assert (sample.filename, sample.width, sample.height, sample.format) == ("a.jpg", 96, 48, "png")
    pixels = sample.image[:10, :20]
    sample.image = pixels
    assert (sample.width, sample.height) == (20, 10)
    assert np.array_equal(sample.image, pixels)


@pytest.mark.parametrize("attribute", ["image", "encoded"])
@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "tiff", "ppm"])
def test_a_new_image_brings_its_size(attribute, format):
    sample = Sample(image_bytes())
    setattr(sample, attribute, image_bytes(0, format, (20, 10)))
    assert (sample.width, sample.height, sample.format) == (20, 10, format)
    setattr(sample, attribute, None)
    assert (sample.width, sample.height, sample.image) == (20, 10, None)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        ("https://example.invalid/a.jpg", "is a URL"),
        (base64.b64encode(image_bytes()).decode(), "base64"),
        (io.BytesIO(image_bytes()), "open file"),
        (np.zeros((4, 4, 3)), "float64"),
        (b"images/a.jpg", "a path or URL"),
        (tfr.decode(tfr.encode({"a": np.ones((2, 2))}, {"a": tfr.Tensor()}))["a"][0], "tensor"),
    ],
    ids=range(6),
)
def test_what_is_given_in_place_of_an_image_is_named(image, cause):
    with pytest.raises((OSError, ValueError), match=cause):
        _ = Sample(image).image


def test_a_sample_shows_in_a_notebook():
    assert Sample(image_bytes(), truth=Boxes(BOXES))._repr_png_().startswith(b"\x89PNG")
    assert repr(Sample(filename="a.jpg")) == "<Sample: 'a.jpg', no size, no pixels, truth=0>"
