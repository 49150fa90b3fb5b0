"""Small records to draw, and ways to read the drawings."""

import io

import numpy as np
from PIL import Image

from tfrecord_lite import detection

GREY = (90, 90, 90)
ERROR_RED = (214, 31, 48)
LABELS = {1: "cat", 2: "dog"}


def encoded(image, format="png", **options):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, format, **options)
    return buffer.getvalue()


def sample_with(*boxes, size=(400, 200), predictions=None, filename="a.png", **per_box):
    """A grey image with true boxes, which are of class 1 unless `per_box` says otherwise."""
    truth = detection.Boxes(boxes, **{"labels": [1] * len(boxes)} | per_box)
    image = encoded(Image.new("RGB", size, GREY))
    return detection.Sample(image, truth=truth, predictions=predictions, filename=filename)


def where(image, colour):
    """True at each pixel of that colour."""
    return (np.asarray(image.convert("RGB")) == colour).all(axis=2)


def bounds(mask):
    """Left, top, right and bottom of the true pixels."""
    rows, columns = np.nonzero(mask)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
