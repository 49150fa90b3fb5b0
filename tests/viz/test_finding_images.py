import base64

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.viz.helpers import ERROR_RED, encoded, noise, sample_with, where
from tfrecord_lite import detection, viz

COLOUR, SQUARE, GREY = noise(70, 90, 3), noise(80, 80, 3), noise(70, 90)
SIZES = {"rows": 70, "cols": 90}


def tensor(array):
    return tfr.decode(tfr.encode({"t": array}, {"t": tfr.Tensor()}))["t"][0]


def drawn(record):
    return viz.draw(tfr.decode(tfr.encode(record)))


LAYOUTS = {
    "encoded": ({"anything": encoded(COLOUR)}, COLOUR),
    "base64 of encoded": ({"x": base64.b64encode(encoded(COLOUR))}, COLOUR),
    "base64 of raw": ({"x": base64.urlsafe_b64encode(COLOUR.tobytes()), **SIZES}, COLOUR),
    "raw": ({"x": COLOUR.tobytes(), **SIZES}, COLOUR),
    "raw grey": ({"x": GREY.tobytes(), "img_height": 70, "img_width": 90}, GREY),
    "raw with depth": ({"x": COLOUR.tobytes(), "depth": 3, **SIZES}, COLOUR),
    "raw with a shape": ({"x": COLOUR.tobytes(), "shape": [70, 90, 3]}, COLOUR),
    "raw with alpha": ({"x": np.dstack([COLOUR, GREY]).tobytes(), **SIZES}, COLOUR),
    "raw float32": ({"x": (GREY / np.float32(255)).tobytes(), **SIZES}, GREY),
    "raw float64": ({"x": COLOUR.astype(np.float64).tobytes(), **SIZES}, COLOUR),
    "raw int64": ({"x": GREY.astype(np.int64).tobytes(), **SIZES}, GREY),
    "raw uint16": ({"x": (GREY * np.uint16(257)).tobytes(), **SIZES}, GREY),
    "raw square": ({"x": SQUARE.tobytes()}, SQUARE),
    "raw format": (
        {"image/encoded": COLOUR.tobytes(), "image/format": "raw"}
        | {"image/height": 70, "image/width": 90},
        COLOUR,
    ),
    "integers": ({"x": COLOUR.ravel(), **SIZES}, COLOUR),
    "centred floats": ({"pixels": SQUARE.ravel() / 255 - 0.5}, SQUARE),
    "tensor": ({"x": tensor(COLOUR)}, COLOUR),
    "tensor, channels first": ({"x": tensor(COLOUR.transpose(2, 0, 1) / 255)}, COLOUR),
    "tensor, batch of one": ({"x": tensor(GREY[None, :, :, None])}, GREY),
    "tensor of encoded": ({"x": tensor(np.array(encoded(COLOUR), object))}, COLOUR),
    "beside an embedding": ({"a": np.ones(784), "b": encoded(COLOUR)}, COLOUR),
}


@pytest.mark.parametrize(("record", "pixels"), LAYOUTS.values(), ids=LAYOUTS)
def test_images_are_found_under_any_key(record, pixels):
    assert np.array_equal(
        drawn(record), np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3))
    )


@pytest.mark.parametrize(
    "record",
    [
        {"image/key/sha256": "0123456789abcdef" * 4},
        {"image_embedding": np.linspace(0, 1, 1024)},
        {"weights": np.linspace(0, 1, 256)},
        {"text": "word " * 20},
        {"target": np.arange(256 * 256, dtype=np.uint16).tobytes()},
    ],
    ids=lambda record: next(iter(record)),
)
def test_other_values_of_square_length_are_not_mistaken_for_images(record):
    assert drawn(record).tobytes() == drawn({"a": 1}).tobytes()
    assert where(drawn(record), ERROR_RED).any()


def test_a_mask_is_not_mistaken_for_the_missing_image():
    corners = {"xmin": 0.1, "ymin": 0.1, "xmax": 0.2, "ymax": 0.2}
    record = {f"image/object/bbox/{name}": value for name, value in corners.items()}
    with_mask = record | {"image/object/mask": encoded(np.zeros((70, 90), np.uint8))}
    assert drawn(with_mask).tobytes() == drawn(record).tobytes()


def test_a_tfds_record_shows_its_boxes_on_its_image():
    sample = sample_with((0.1, 0.2, 0.6, 0.7))
    record = {"image": sample.encoded, "objects/bbox": [0.2, 0.1, 0.7, 0.6], "objects/label": 1}
    assert drawn(record) == viz.draw(sample)


def test_an_episode_shows_every_camera_from_first_frame_to_last():
    def frames(camera):
        return [encoded(np.full((16, 16, 3), (camera, 200, n), np.uint8)) for n in range(30)]

    image = drawn({"steps/front": frames(1), "steps/wrist": frames(2)})
    for shade in [(1, 200, 0), (1, 200, 29), (2, 200, 0), (2, 200, 29)]:
        assert where(image, shade).sum() == 128 * 128


def test_the_frames_of_a_sequence_example_show():
    steps = [tfr.BytesList([encoded(np.full((9, 9, 3), (n, 200, 0), np.uint8))]) for n in range(3)]
    image = drawn({"image/encoded": tfr.FeatureList(steps)})
    assert all(where(image, (n, 200, 0)).any() for n in range(3))


@pytest.mark.parametrize(
    "label",
    [
        {"labels": 3},
        {"image/class/label": 3},
        {"image_class": 3.0},
        {"label": [0, 0, 0, 1]},
        {"label": np.int64(3).tobytes()},
        {"label": tensor(np.int32(3))},
    ],
    ids=str,
)
def test_the_class_is_found_in_its_usual_forms(label):
    image = {"x": encoded(COLOUR)}
    assert drawn(image | label).tobytes() == drawn(image | {"label": 3}).tobytes()
    assert drawn(image | label).tobytes() != drawn(image | {"label": 4}).tobytes()


def test_a_record_read_with_a_schema_draws_the_same():
    payload = tfr.encode({"x": encoded(COLOUR), "label": "cat", "weight": 0.5})
    typed = tfr.decode(payload, {"x": tfr.Image(), "label": str, "weight": float})
    assert viz.draw(typed).tobytes() == viz.draw(tfr.decode(payload)).tobytes()


def test_a_detection_record_read_with_its_inferred_schema_draws_the_same(tmp_path):
    path = tmp_path / "a.record"
    detection.write(path, [sample_with((0.1, 0.2, 0.6, 0.7), names=["cat"])])
    record = next(tfr.read(path, tfr.infer_schema(path)))
    assert viz.draw(record) == viz.draw(next(detection.read(path)))


def test_a_tensor_of_grey_frames_is_not_one_image_with_many_channels():
    image = drawn(
        {"clip": tensor(np.arange(100, 106, dtype=np.uint8).repeat(1024).reshape(6, 32, 32))}
    )
    assert all(where(image, (shade,) * 3).sum() >= 128 * 128 for shade in range(100, 106))
