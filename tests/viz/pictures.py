"""Small records to draw, and ways to read the drawings."""

import io

import numpy as np
from PIL import Image

from tfrecord_lite import detection

GREY = (90, 90, 90)
ALARM = (214, 31, 48)
LABELS = {1: "cat", 2: "dog"}


def encoded(picture, format="png", **options):
    buffer = io.BytesIO()
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(buffer, format, **options)
    return buffer.getvalue()


def sample_with(*boxes, size=(400, 200), predictions=None, filename="a.png", **per_box):
    """A grey picture with true boxes, which are of class 1 unless `per_box` says otherwise."""
    truth = detection.Boxes(boxes, **{"labels": [1] * len(boxes)} | per_box)
    picture = encoded(Image.new("RGB", size, GREY))
    return detection.Sample(picture, truth=truth, predictions=predictions, filename=filename)


def where(picture, colour):
    """True at each pixel of that colour."""
    return (np.asarray(picture.convert("RGB")) == colour).all(axis=2)


def bounds(mask):
    """Left, top, right and bottom of the true pixels."""
    rows, columns = np.nonzero(mask)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
