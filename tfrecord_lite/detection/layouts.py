"""TF-Slim's and TFDS's layouts, as other names for the Object Detection API's keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrecord_lite.detection import keys
from tfrecord_lite.features.contents import picture_header
from tfrecord_lite.features.values import BytesList

_OBJECT = keys.TRUTH.prefix
_LABEL, _TEXT = _OBJECT + keys.TRUTH.label, _OBJECT + keys.TRUTH.text
_SLIM = {_OBJECT + "bbox/label": _LABEL, _OBJECT + "bbox/label_text": _TEXT}
_TFDS_GROUPS = ("objects/", "bobjects/", "faces/")
_TFDS_NAMES = {
    "label": keys.TRUTH.label,
    "is_difficult": "difficult",
    "is_truncated": "truncated",
    "is_group_of": "group_of",
}
# TFDS keeps all corners in one list, in this order. No record has the key that stands for it.
FLAT_CORNERS = _OBJECT + "bbox/"
FLAT_ORDER = tuple(FLAT_CORNERS + name for name in ("ymin", "xmin", "ymax", "xmax"))


def aliases_in(features: Mapping[str, Any]) -> dict[str, str]:
    """Each key of another layout, with the key that it stands for."""
    aliases = {key: usual for key, usual in _SLIM.items() if key in features}
    image = features.get("image")
    if isinstance(image, BytesList) and len(image) == 1 and picture_header(image[0]):
        aliases["image"] = keys.ENCODED
    group = next((group for group in _TFDS_GROUPS if group + "bbox" in features), None)
    if group and not any(key in features for key in FLAT_ORDER):
        for key in features:
            name = key.removeprefix(group)
            # TFDS gives these names to values of other forms.
            if name != key and name not in (keys.MASK, keys.SCORE):
                aliases[key] = _OBJECT + _TFDS_NAMES.get(name, name)
        aliases[group + "bbox"] = FLAT_CORNERS
    return {key: usual for key, usual in aliases.items() if usual not in features}


def value_for_alias(usual: str, values: Mapping[str, Any]) -> Any:
    """What goes under an alias of the key `usual`; None if there is nothing."""
    if usual == FLAT_CORNERS:
        return np.stack([values[key] for key in FLAT_ORDER], axis=1).ravel()
    return values.get(usual)
