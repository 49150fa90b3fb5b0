"""`describe` and `unpack images` find the same raw pixels, and a key has one range."""

import numpy as np
import pytest
from PIL import Image

import tfrecord_lite as tfr
from tfrecord_lite.cli.main import main


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [
        ((9, 12, 3), {"height": 9, "width": 12}),
        ((9, 12), {"rows": 9, "cols": 12}),
        ((9, 12, 4), {"h": 9, "w": 12, "depth": 4}),
        ((9, 12, 3), {"shape": [9, 12, 3]}),
        ((9, 12, 3), {"shape": [9, 12]}),
    ],
)
def test_raw_pixels_get_one_shape(tmp_path, shape, sizes):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    path = tmp_path / "a.tfrecord"
    tfr.write(path, [{"image": pixels.tobytes(), **sizes}])

    [record] = tfr.read(path, tfr.infer_schema(path))
    np.testing.assert_array_equal(record["image"], pixels)

    assert main(["unpack", "images", str(path), "-o", str(tmp_path / "out")]) == 0
    [file] = (tmp_path / "out").rglob("*.png")
    np.testing.assert_array_equal(Image.open(file), pixels)


@pytest.mark.parametrize(
    ("values", "expected", "not_finite"),
    [
        ([3, -1, 2**62 + 1], (-1, 2**62 + 1), 0),
        ([0.5, np.nan, -np.inf, 2.0], (0.5, 2.0), 2),
        ([np.nan], None, 1),
        ([1, np.nan, 0.5], None, 1),
    ],
    ids=["integers", "floats", "none finite", "two kinds"],
)
def test_a_range_covers_the_finite_numbers_of_one_kind(tmp_path, values, expected, not_finite):
    tfr.write(tmp_path / "a", [tfr.encode({"x": value}) for value in values])
    [key] = tfr.describe(tmp_path / "a").keys
    assert (key.range, key.not_finite) == (expected, not_finite)
