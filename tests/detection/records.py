"""Detection records made key by key, without the code under test."""

import io

import numpy as np
from PIL import Image

import tfrecord_lite as tfr

LABELS = {1: "cat", 2: "dog", 3: "owl"}
WIDTH, HEIGHT = 96, 48
OBJECT = "image/object/"
LABEL, TEXT, MASK = OBJECT + "class/label", OBJECT + "class/text", OBJECT + "mask"
CORNERS = ("xmin", "ymin", "xmax", "ymax")
BOXES = [[0.125, 0.25, 0.5, 0.75], [0.5, 0.125, 0.875, 0.875]]


def image_bytes(seed=0, format="jpeg", size=(WIDTH, HEIGHT), mode="RGB", **options):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    return encoded(Image.fromarray(pixels).convert(mode), format, **options)


def encoded(image, format="png", **options):
    stream = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        stream, format, **options
    )
    return stream.getvalue()


def corners(boxes, prefix=OBJECT):
    columns = np.array(boxes, np.float32).reshape(-1, 4).T
    return {f"{prefix}bbox/{name}": column for name, column in zip(CORNERS, columns, strict=True)}


def classes(*labels):
    return {
        LABEL: np.array(labels, np.int64),
        TEXT: tfr.BytesList(LABELS[label].encode() for label in labels),
    }


def predictions(boxes=BOXES, labels=(1, 2), scores=(0.75, 0.25)):
    return corners(boxes, "image/detection/") | {
        "image/detection/label": np.array(labels, np.int64),
        "image/detection/score": np.array(scores, np.float32),
    }


def record(number=0, changes=None):
    """A valid record with two boxes. A change to `...` removes its key."""
    values = {
        "image/encoded": image_bytes(number),
        "image/format": "jpeg",
        "image/filename": f"{number}.jpg",
        "image/source_id": str(number),
        "image/width": WIDTH,
        "image/height": HEIGHT,
        **corners(BOXES),
        **classes(number % 3 + 1, (number + 1) % 3 + 1),
        **(changes or {}),
    }
    return {key: value for key, value in values.items() if value is not ...}


def tfds_record():
    return {
        "image": image_bytes(),
        "image/filename": "0.jpg",
        "image/id": 7,
        "objects/bbox": np.array(BOXES, np.float32)[:, [1, 0, 3, 2]].ravel(),
        "objects/label": [0, 1],
        "objects/area": [864, 1296],
        "objects/is_crowd": [0, 1],
    }


def stored(path, records):
    tfr.write(path, map(tfr.encode, records))
    return path
