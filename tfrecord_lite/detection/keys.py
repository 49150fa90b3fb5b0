"""The Object Detection API's keys."""

from __future__ import annotations

from typing import NamedTuple

from tfrecord_lite.features.values import FLOAT, INT

ENCODED = "image/encoded"
FORMAT = "image/format"
SHA256 = "image/key/sha256"
FILENAME = "image/filename"
SOURCE_ID = "image/source_id"
WIDTH = "image/width"
HEIGHT = "image/height"
IMAGE_LABEL, IMAGE_TEXT = "image/class/label", "image/class/text"
# DeepLab's class mask: a PNG whose pixel values are class ids. It stays in `Sample.features`.
CLASS_MASK = "image/segmentation/class/encoded"
CLASS_MASK_FORMAT = "image/segmentation/class/format"

CORNERS = ("bbox/xmin", "bbox/ymin", "bbox/xmax", "bbox/ymax")
SCORE = "score"
MASK = "mask"
KEYPOINT_X, KEYPOINT_Y, VISIBILITY = "keypoint/x", "keypoint/y", "keypoint/visibility"

# The other per-object lists that TensorFlow parses, with the only kind that it accepts for each.
EXTRA_KINDS = {
    "area": FLOAT,
    "weight": FLOAT,
    "mask/weight": FLOAT,
    "is_crowd": INT,
    "difficult": INT,
    "group_of": INT,
    "track/label": INT,
}


class Group(NamedTuple):
    """Lists with one value per object. Each list's key is `prefix` followed by its name."""

    prefix: str
    label: str
    text: str

    @property
    def own_names(self) -> tuple[str, ...]:
        """The lists that `Boxes` holds in attributes rather than in `extras`."""
        return (*CORNERS, self.label, self.text, SCORE, MASK, KEYPOINT_X, KEYPOINT_Y, VISIBILITY)


TRUTH = Group("image/object/", "class/label", "class/text")
PREDICTIONS = Group("image/detection/", "label", "text")
