"""Converting a detection sample to the input of torchvision's detection models."""

from __future__ import annotations

import copy
from functools import cache
from typing import Any

import numpy as np
import torch

from tfrecord_lite._arrays import Array
from tfrecord_lite._wording import location
from tfrecord_lite.detection.boxes import UNKNOWN_LABEL, Boxes
from tfrecord_lite.detection.classes import box_classes, class_id, counted_from_one
from tfrecord_lite.detection.image_ids import image_id
from tfrecord_lite.detection.parse import counts_from_zero
from tfrecord_lite.detection.resizing import place_masks
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.features.images.placement import Placement
from tfrecord_lite.interop.torch.columns import as_tensors


def to_torchvision(sample: Sample) -> tuple[torch.Tensor, dict[str, Any]]:
    """Convert a sample to the `(image, target)` that torchvision's detection models take.

    No box is clamped or dropped. A class has the id that the sample's label map gives its name, or
    else its stored id. The classes of TFDS count from 0, which is the background in torchvision,
    so 1 is added to them.

    Args:
        sample: A sample from `detection.read` or `detection.Dataset`.

    Returns:
        The image, as float32 `[3, height, width]` from 0 to 1, and the target. The target has
        `boxes` in pixels, `labels`, `area`, `iscrowd` and `image_id`, and also `masks` and
        `keypoints` (x, y and COCO's visibility) if they are stored. `image_id` is the id that
        `unpack coco` gives. Where torchvision is installed, the image, the boxes and the masks are
        its `tv_tensors`, which `transforms.v2` changes together, unlike `keypoints` and `area`.

    Raises:
        ValueError: The sample has no image, or a box has no class id or a class that the label
            map lacks.

    Example:
        pairs = detection.Dataset("train.tfrecord").map(tfrt.to_torchvision)
    """
    if not isinstance(sample, Sample):
        raise TypeError(
            f"to_torchvision takes a Sample from detection.read or detection.Dataset, "
            f"not {type(sample).__name__}"
        )
    pixels, truth = sample.image, sample.truth
    if pixels is None:
        raise ValueError(f"{_location(sample)} has no image: read it with images=FOLDER")
    height, width = pixels.shape[:2]
    boxes = truth.in_pixels(width, height)
    target = {
        "boxes": boxes,
        "labels": _labels(sample),
        "image_id": image_id(sample),
        "area": (boxes[:, 2:] - boxes[:, :2]).prod(axis=1),
        "iscrowd": (truth.extras.get("is_crowd", np.zeros(len(truth))) != 0).astype(np.uint8),
    }
    if truth.masks is not None:
        # Masks may be stored at a different size from the image.
        masks = place_masks(truth.masks, Placement((width, height), (width, height)))
        target["masks"] = masks.view(np.uint8)
    if truth.keypoints is not None:
        target["keypoints"] = _keypoints(truth, truth.keypoints, height, width)
    image = np.divide(pixels.transpose(2, 0, 1), 255, dtype=np.float32, order="C")
    tensor, tensors = as_tensors(image), as_tensors(target)
    if tv := _tv_tensors():
        tensor = tv.Image(tensor)
        tensors["boxes"] = tv.BoundingBoxes(
            tensors["boxes"], format="XYXY", canvas_size=(height, width)
        )
        if "masks" in tensors:
            tensors["masks"] = tv.Mask(tensors["masks"])
    return tensor, tensors


@cache
def _tv_tensors() -> Any:
    """The module, or None. It is imported late, because torchvision is slow to import."""
    try:
        from torchvision import tv_tensors
    except ImportError:
        return None
    return tv_tensors


def _labels(sample: Sample) -> Array:
    truth, label_map = copy.copy(sample.truth), sample.label_map
    truth._validate()
    has_both_lists = truth._filled is None and truth.names is not None
    # A list that was filled in on reading is out of date if the other one has changed since.
    if read_with := truth._clear_filled_classes():
        truth._fill_classes(read_with)
    labels, names = truth.labels, truth.names
    if label_map and has_both_lists:
        ids = (class_id(name, id, label_map) if name else id for name, id in box_classes(truth))
        labels = np.array([UNKNOWN_LABEL if id is None else id for id in ids], np.int64)
    if labels is None:
        raise ValueError(
            f"{_location(sample)} has boxes without class ids. If it has class names, read it "
            "with label_map=."
        )
    if (labels < 0).any():
        row = int(labels.argmin())
        name = f", {names[row]!r}," if names else ""
        raise ValueError(
            f"{_location(sample)}: box {row}{name} has the class id {labels[row]}. If the label "
            "map lacks that class, add it; `tfrecord-lite check` lists all such boxes."
        )
    return counted_from_one(labels) if counts_from_zero(sample) else labels


def _keypoints(truth: Boxes, points: Array, height: int, width: int) -> Array:
    """x, y and COCO's visibility. An unlabelled point is zeros: NaN would reach the loss."""
    visibility = np.full(points.shape[:2], 2) if truth.visibility is None else truth.visibility
    keypoints = np.dstack([points * (width, height), visibility]).astype(np.float32)
    keypoints[(visibility == 0) | np.isnan(points).any(axis=2)] = 0
    return keypoints


def _location(sample: Sample) -> str:
    return repr(sample) if sample.path is None else location(sample.path, sample.index)
