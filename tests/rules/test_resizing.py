"""Every entrance resizes by one rule, and opens images under one size limit."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import tfrecord_lite as tfr
from tfrecord_lite import detection, viz

WIDTH, HEIGHT, SMALL = 96, 48, (12, 24)


def png(pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "png")
    return stream.getvalue()


def stored(data):
    return tfr.decode(tfr.encode({"x": data}), {"x": tfr.Image(None)})["x"]


def by_spec(pixels, mode, _folder):
    spec = tfr.Image(mode, size=SMALL, fit="stretch")
    return tfr.decode(tfr.encode({"x": png(pixels)}), {"x": spec})["x"]


def by_fit_images(pixels, _mode, _folder):
    return tfr.fit_images([pixels], SMALL, "stretch")[0]


def fixed(folder, sample, max_side=SMALL[1]):
    detection.write(folder / "in", [sample])
    detection.fix(folder / "in", folder / "out", max_side=max_side)
    [result] = detection.read(folder / "out")
    return result


def by_fix(pixels, _mode, folder):
    return stored(fixed(folder, detection.Sample(png(pixels))).encoded)


def by_sample(pixels, _mode, _folder):
    return stored(detection.Sample(png(pixels)).resize(SMALL, "stretch").encoded)


@pytest.mark.parametrize("entrance", [by_spec, by_fit_images, by_fix, by_sample])
@pytest.mark.parametrize(
    ("mode", "left", "right", "dtype"),
    [
        ("L", 7, 200, np.uint8),
        ("RGB", (9, 8, 7), (1, 200, 3), np.uint8),
        ("LA", (9, 0), (200, 255), np.uint8),
        ("RGBA", (9, 8, 7, 0), (1, 200, 3, 255), np.uint8),
        ("I;16", 40_000, 300, np.uint16),
    ],
)
def test_values_survive_even_if_transparent_or_deep(tmp_path, entrance, mode, left, right, dtype):
    pixels = np.array([[left] * (WIDTH // 2) + [right] * (WIDTH // 2)] * HEIGHT, dtype)
    result = entrance(pixels, mode, tmp_path)
    assert (result.shape[:2], result.dtype) == (SMALL, dtype)
    assert (result[:, :8] == left).all() and (result[:, -8:] == right).all()


def with_mask(mask, size):
    truth = detection.Boxes([[0, 0, 1, 1]], labels=[1], masks=[mask])
    return detection.Sample(np.zeros(size, np.uint8), truth=truth)


def mask_by_fix(mask, folder):
    return fixed(folder, with_mask(mask, mask.shape)).truth.masks[0]


def mask_by_torchvision(mask, _folder):
    from tfrecord_lite.interop.torch import to_torchvision

    return to_torchvision(with_mask(mask, SMALL))[1]["masks"][0].numpy()


@pytest.mark.parametrize(
    "entrance", [mask_by_fix, pytest.param(mask_by_torchvision, marks=pytest.mark.extras)]
)
@pytest.mark.parametrize("factor", [3, 4])
def test_a_mask_takes_the_value_at_the_centre_of_each_new_pixel(tmp_path, entrance, factor):
    mask = np.random.default_rng(0).random((SMALL[0] * factor, SMALL[1] * factor)) > 0.5
    centres = slice(factor // 2, None, factor)
    np.testing.assert_array_equal(entrance(mask, tmp_path), mask[centres, centres])


@pytest.fixture
def too_large(monkeypatch):
    """A PNG whose header claims 576 MB of pixels. Decoding any image fails the test."""
    data = png(np.zeros((1, 1, 4), np.uint8))
    header = b"IHDR" + struct.pack(">II", 12_000, 12_000) + data[24:29]
    monkeypatch.setattr("PIL.PngImagePlugin.PngImageFile.load", lambda _: pytest.fail("decoded"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize("spec", [tfr.Image(), tfr.Image(None), tfr.Image(size=SMALL)], ids=repr)
def test_reading_refuses_an_image_over_the_limit(too_large, spec):
    with pytest.raises(tfr.DecodeError, match="over max_bytes"):
        tfr.decode(tfr.encode({"x": too_large}), {"x": spec})


@pytest.mark.filterwarnings("ignore:.*cannot be decoded")
def test_fix_keeps_an_image_over_the_limit(too_large, tmp_path):
    assert fixed(tmp_path, detection.Sample(too_large)).encoded == too_large


def test_drawing_leaves_out_an_image_over_the_limit(too_large):
    assert max(viz.draw(detection.Sample(too_large), size=64).size) == 64
