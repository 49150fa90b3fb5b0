"""Which value is the class of a whole image."""

import numpy as np
import pytest

import tfrecord_lite as tfr
from tests.detection.records import image_bytes
from tfrecord_lite import detection


@pytest.mark.parametrize(
    ("features", "classes"),
    [
        ({"label": [0, 0, 1]}, ["2"]),
        ({"label": [0.0, 1.0]}, ["1"]),
        ({"labels": [1, 0, 0, 1]}, ["0", "3"]),
        ({"label": [0, 0, 0]}, []),
        ({"image/class/label": [0, 1]}, ["0", "1"]),
        ({"class_idx": 3}, ["3"]),
        ({"label": [0, 1, 2, 2] * 64}, []),
        ({"label": [0, 1] * 64}, []),
        ({"label": bytes([200, 255] * 512)}, []),
        ({"label": np.float32([0, 1]).tobytes()}, []),
        ({"label": image_bytes(), "class": "cat"}, ["cat"]),
    ],
)
def test_a_class_is_a_short_text_or_a_number(tmp_path, features, classes):
    tfr.write(tmp_path / "a", [{"image": image_bytes(), **features}])
    assert list(detection.stats(tmp_path / "a").classes) == classes
