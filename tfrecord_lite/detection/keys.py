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

CORNERS = ("bbox/xmin", "bbox/ymin", "bbox/xmax", "bbox/ymax")
SCORE = "score"
MASK = "mask"
KEYPOINT_X, KEYPOINT_Y, VISIBILITY = "keypoint/x", "keypoint/y", "keypoint/visibility"

# The further lists that TensorFlow parses, and so refuses in any other kind. One value an object.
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
    """A set of lists that run in parallel. Each key is `prefix` and a name."""

    prefix: str
    label: str
    text: str

    @property
    def own_names(self) -> tuple[str, ...]:
        """The lists that have an attribute of `Boxes` to themselves."""
        return (*CORNERS, self.label, self.text, SCORE, MASK, KEYPOINT_X, KEYPOINT_Y, VISIBILITY)


TRUTH = Group("image/object/", "class/label", "class/text")
PREDICTIONS = Group("image/detection/", "label", "text")
