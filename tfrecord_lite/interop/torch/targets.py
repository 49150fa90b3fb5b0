"""Converting a detection sample to the input of torchvision's detection models."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
import torch

from tfrecord_lite._arrays import Array
from tfrecord_lite._wording import location
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.features.images.pixels import resize_array
from tfrecord_lite.interop.torch.columns import as_tensors


def to_torchvision(sample: Sample) -> tuple[torch.Tensor, dict[str, Any]]:
    """Convert a sample to the `(image, target)` that torchvision's detection models take.

    Boxes and labels are passed on as stored: none is clamped, dropped or renumbered.

    Args:
        sample: A sample from `detection.read` or `detection.Dataset`.

    Returns:
        The image, as float32 `[3, height, width]` from 0 to 1, and the target. The target has
        `boxes` in pixels, `labels`, `area`, `iscrowd` and `image_id`, and also `masks` and
        `keypoints` if they are stored.

    Raises:
        ValueError: The sample has no image, or a box has no class id.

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
        "image_id": _image_id(sample),
        "area": (boxes[:, 2:] - boxes[:, :2]).prod(axis=1),
        "iscrowd": (truth.extras.get("is_crowd", np.zeros(len(truth))) != 0).astype(np.uint8),
    }
    if truth.masks is not None:
        target["masks"] = _resized(truth.masks, height, width)
    if truth.keypoints is not None:
        target["keypoints"] = _keypoints(truth, truth.keypoints, height, width)
    image = np.divide(pixels.transpose(2, 0, 1), 255, dtype=np.float32, order="C")
    return as_tensors(image), as_tensors(target)


def _labels(sample: Sample) -> Array:
    labels, names = sample.truth.labels, sample.truth.names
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
    return labels.copy()


def _image_id(sample: Sample) -> int:
    """The source id if it is a number, and otherwise a hash that is the same in every process."""
    if sample.source_id.isdecimal() and len(sample.source_id) <= 18:
        return int(sample.source_id)
    names = repr((sample.source_id, sample.filename)).encode()
    return int.from_bytes(hashlib.sha256(names + (sample.encoded or b"")).digest()[:7], "big")


def _resized(masks: Array, height: int, width: int) -> Array:
    """Masks may be stored at a different size from the image."""
    if not masks.size:
        return np.zeros((len(masks), height, width), np.uint8)
    size = width, height
    return np.stack([resize_array(mask, size, "nearest") for mask in masks.view(np.uint8)])


def _keypoints(truth: Boxes, points: Array, height: int, width: int) -> Array:
    """x, y and COCO's visibility. An unlabelled point is zeros: NaN would reach the loss."""
    visibility = np.full(points.shape[:2], 2) if truth.visibility is None else truth.visibility
    keypoints = np.dstack([points * (width, height), visibility]).astype(np.float32)
    keypoints[(visibility == 0) | np.isnan(points).any(axis=2)] = 0
    return keypoints


def _location(sample: Sample) -> str:
    return repr(sample) if sample.path is None else location(sample.path, sample.index)
