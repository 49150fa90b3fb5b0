"""`Sample.resize`, and the class ids of a TFDS sample that is written."""

import io

import numpy as np
import pytest
from PIL import Image

import tfrecord_lite as tfr
from tfrecord_lite import detection

CLASS_MASK = "image/segmentation/class/encoded"
CORNERS = [[0, 0, 20, 20], [30, 20, 90, 60], [100, 40, 120, 80]]


def saved(image, format="png"):
    image.save(stream := io.BytesIO(), format)
    return stream.getvalue()


def scene(format="png"):
    """Three white rectangles in 160x80. A square crop loses the first and cuts the second."""
    masks = np.zeros((3, 80, 160), bool)
    for mask, (left, top, right, bottom) in zip(masks, CORNERS, strict=True):
        mask[top:bottom, left:right] = True
    classes = Image.fromarray(np.tensordot([10, 20, 30], masks, 1).astype(np.uint8))
    classes.putpalette(bytes(range(256))[::-1] * 3)

    def boxes(masks, **more):
        points = [[[left + 4, top + 4]] for left, top, _, _ in CORNERS]
        more |= {"keypoints": points, "visibility": [[2]] * 3, "extras": {"area": [400, 2400, 800]}}
        return detection.Boxes.from_pixels(CORNERS, 160, 80, labels=[1, 2, 3], masks=masks, **more)

    return detection.Sample(
        saved(Image.fromarray(masks.any(axis=0)).convert("RGB"), format),
        truth=boxes(masks),
        predictions=boxes(masks[:, ::2, ::2], scores=[0.5] * 3),
        features={CLASS_MASK: saved(classes)},
    )


@pytest.mark.parametrize("format", ["png", "jpeg"])
@pytest.mark.parametrize("was_read", [False, True])
@pytest.mark.parametrize(
    ("fit", "size", "corners", "points"),
    [
        ("cover", (40, 40), [[0, 10, 25, 30], [30, 20, 40, 40]], [[np.nan] * 2, [32, 22]]),
        (
            "pad",
            (60, 80),
            [[0, 10, 10, 20], [15, 20, 45, 40], [50, 30, 60, 50]],
            [[2, 12], [17, 22], [52, 32]],
        ),
        (
            "stretch",
            (80, 80),
            [[0, 0, 10, 20], [15, 20, 45, 60], [50, 40, 60, 80]],
            [[2, 4], [17, 24], [52, 44]],
        ),
    ],
)
def test_everything_follows_the_image(tmp_path, format, was_read, fit, size, corners, points):
    sample = scene(format)
    if was_read:
        detection.write(tmp_path / "a", [sample])
        [sample] = detection.read(tmp_path / "a")
    detection.write(tmp_path / "b", [sample.resize(size, fit)])
    [result] = detection.read(tmp_path / "b")

    masks = np.zeros((len(corners), *size), bool)
    for mask, (left, top, right, bottom) in zip(masks, corners, strict=True):
        mask[top:bottom, left:right] = True
    assert (result.height, result.width, result.format) == (*size, format)
    np.testing.assert_array_equal(result.image[..., 0] > 127, masks.any(axis=0))
    for boxes in (result.truth, result.predictions):
        np.testing.assert_allclose(boxes.in_pixels(*size[::-1]), corners, atol=1e-4)
        np.testing.assert_array_equal(boxes.masks, masks)
        np.testing.assert_allclose(boxes.keypoints[:, 0] * size[::-1], points, atol=1e-4)
        np.testing.assert_array_equal(boxes.visibility[:, 0] == 0, np.isnan(points)[:, 0])
        np.testing.assert_allclose(boxes.extras["area"], masks.sum(axis=(1, 2)))
    classes = Image.open(io.BytesIO(result.features[CLASS_MASK][0]))
    np.testing.assert_array_equal(classes, np.tensordot(result.truth.labels * 10, masks, 1))

    assert sample.image.shape == (80, 160, 3)
    np.testing.assert_allclose(sample.truth.in_pixels(160, 80), CORNERS, atol=1e-4)
    assert sample.truth.visibility.all() and sample.truth.extras["area"][0] == 400


@pytest.mark.parametrize("fit", ["cover", "pad", "stretch"])
def test_the_pixels_are_those_of_the_spec(fit):
    sample = detection.Sample(np.random.default_rng(0).integers(256, size=(37, 91, 3), dtype="u1"))
    schema = {"x": tfr.Image(size=(20, 25), fit=fit)}
    expected = tfr.decode(tfr.encode({"x": sample.encoded}), schema)["x"]
    np.testing.assert_array_equal(sample.resize((20, 25), fit).image, expected)


def test_what_cannot_be_resized():
    with pytest.raises(ValueError, match="images="):
        detection.Sample().resize((8, 8))
    with pytest.raises(ValueError, match="'cover'"):
        scene().resize((8, 8), "crop")
    with pytest.raises(ValueError, match="from_pixels"):
        detection.Sample(scene().encoded, truth=detection.Boxes(CORNERS)).resize((8, 8))
    with pytest.raises(tfr.DecodeError):
        detection.Sample(scene().encoded[:60]).resize((8, 8))


@pytest.mark.parametrize("step", ["read", "write"])
@pytest.mark.parametrize("first", [None, 0, 1])
def test_tfds_classes_are_written_from_one(tmp_path, step, first):
    record = {"image": scene().encoded, "objects/bbox": [0.1, 0.1, 0.5, 0.5] * 2}
    tfr.write(tmp_path / "a", [record | {"objects/label": [0, 1]}])
    maps = {} if first is None else {step: dict(enumerate(["cat", "dog"], first))}
    samples = detection.read(tmp_path / "a", label_map=maps.get("read"))
    detection.write(tmp_path / "b", samples, label_map=maps.get("write"))
    detection.write(tmp_path / "c", detection.read(tmp_path / "b"))
    [result] = detection.read(tmp_path / "c")
    assert result.truth.labels.tolist() == [1, 2]
    assert result.truth.names == (["cat", "dog"] if maps else None)
    assert result.features["objects/label"].tolist() == [0, 1]
