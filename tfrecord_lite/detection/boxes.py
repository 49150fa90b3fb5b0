"""The objects in one picture."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.masks import decode_masks
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.values import object_array

_ARRAYS = ("xyxyn", "labels", "scores", "keypoints", "visibility")
_HIDDEN_ARRAYS = ("_masks", "_stored_masks", "_as_filled")


class Boxes:
    """`n` objects. What was not given is None, but without objects labels and names are empty.

    - `xyxyn`: float32 `[n, 4]`, xmin, ymin, xmax, ymax from 0 to 1. Never clamped or sorted.
    - `labels`: int64 `[n]`. `names`: a list of str. `scores`: float32 `[n]`.
    - `masks`: bool `[n, height, width]`, decoded on first use. Encoded PNGs are taken too.
    - `keypoints`: float32 `[n, k, 2]`, x and y from 0 to 1.
    - `visibility`: int64 `[n, k]`; 0 is unlabelled, 1 hidden, 2 visible.
    - `extras`: every other list, such as "is_crowd" or "area", as arrays with one row an object.

    `boxes[keep]` takes a boolean mask, indexes or a slice, and filters all of these.
    """

    def __init__(
        self,
        xyxyn: Any = (),
        *,
        labels: Any = None,
        names: Iterable[str] | None = None,
        scores: Any = None,
        masks: Any = None,
        keypoints: Any = None,
        visibility: Any = None,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        self.xyxyn: Array = _corners(xyxyn)
        if not len(self):
            labels, names = (() if each is None else each for each in (labels, names))
        self.labels: Array | None = labels
        self.names: list[str] | None = None if names is None else _names(names)
        self.scores: Array | None = scores
        self._masks: Array | None = None
        self._stored_masks: Array | None = None
        self.masks = masks
        self.keypoints: Array | None = keypoints
        self.visibility: Array | None = visibility
        self.extras: dict[str, Array] = dict(extras or {})
        # If a label map supplied "labels" or "names": which, the values that it gave, and the map.
        self._filled: str | None = None
        self._as_filled: Array | None = None
        self._filled_from: LabelMap | None = None
        # Where errors in lazily decoded masks point: path, index and key.
        self._place: dict[str, Any] = {}
        self._settle()

    @classmethod
    def from_pixels(cls, xyxy: Any, width: float, height: float, **per_object: Any) -> Boxes:
        """From xmin, ymin, xmax, ymax in pixels. Any `keypoints` are in pixels as well."""
        scale = _scale(width, height)
        if (keypoints := per_object.get("keypoints")) is not None and np.size(keypoints):
            per_object["keypoints"] = _shaped("keypoints", keypoints, (None, None, 2)) / scale[:2]
        return cls(_corners(xyxy, np.float64) / scale, **per_object)

    @property
    def yxyxn(self) -> Array:
        """A copy in TensorFlow's order: ymin, xmin, ymax, xmax."""
        return self.xyxyn[:, [1, 0, 3, 2]]

    def in_pixels(self, width: float, height: float) -> Array:
        """float32 `[n, 4]`: xmin, ymin, xmax, ymax in a picture of this size, not rounded."""
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(self.xyxyn * _scale(width, height), np.float32)

    @property
    def masks(self) -> Array | None:
        if self._masks is None and self._stored_masks is not None:
            try:
                self._masks = decode_masks(self._stored_masks)
            except DecodeError as error:
                raise DecodeError(error.args[0], **self._place) from None
        return self._masks

    @masks.setter
    def masks(self, masks: Any) -> None:
        self._masks = self._stored_masks = None
        if masks is None:
            return
        if len(masks) and all(isinstance(mask, bytes) for mask in masks):
            self._stored_masks = object_array(masks)
        else:
            self._masks = _shaped("masks", masks, (len(self), None, None), None) > 0

    def __len__(self) -> int:
        return len(self.xyxyn)

    def __getitem__(self, keep: Any) -> Boxes:
        if isinstance(keep, tuple):
            raise TypeError("boxes take one index. For coordinates, index boxes.xyxyn.")
        rows = np.atleast_1d(np.arange(len(self))[keep])
        if rows.ndim != 1:
            raise IndexError(f"boxes take a mask, indexes or a slice, not {keep!r}")
        kept = copy.copy(self)
        for name in _ARRAYS + _HIDDEN_ARRAYS:
            if (array := getattr(self, name)) is not None:
                setattr(kept, name, np.asarray(array)[rows])
        kept.names = None if self.names is None else [self.names[row] for row in rows]
        kept.extras = {name: _extra(name, value)[rows] for name, value in self.extras.items()}
        return kept

    def __iter__(self) -> Iterator[Boxes]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        classes = self.names if self.labels is None or self.names else np.ravel(self.labels)
        if classes is None or not len(self):
            return f"<Boxes: {len(self)}>"
        shown = ", ".join(map(str, classes[:6])) + ", ..." * (len(self) > 6)
        return f"<Boxes: {len(self)} ({shown})>"

    def _settle(self) -> None:
        """Give each attribute its type, and hold it to the number of boxes."""
        self.xyxyn = _corners(self.xyxyn)
        count = len(self)
        if self.labels is not None:
            self.labels = _whole("labels", self.labels, (count,))
        if self.names is not None:
            self.names = _names(self.names)
        if self.scores is not None:
            self.scores = _shaped("scores", self.scores, (count,), np.float32)
        if self.keypoints is not None:
            self.keypoints = _shaped("keypoints", self.keypoints, (count, None, 2), np.float32)
        if self.visibility is not None:
            if self.keypoints is None:
                raise ValueError("visibility needs keypoints")
            self.visibility = _whole("visibility", self.visibility, self.keypoints.shape[:2])
        self.extras = {name: _extra(name, value) for name, value in self.extras.items()}
        lists = [("names", self.names), ("masks", self._masks), ("masks", self._stored_masks)]
        for name, values in [*lists, *self.extras.items()]:
            if values is not None and len(values) != count:
                raise ValueError(f"there are {count} boxes, but {len(values)} values in {name}")


def stored_masks(boxes: Boxes) -> Array | None:
    """The masks as the record has them: an object array of PNGs, or floats `[n, height, width]`."""
    return boxes._stored_masks


def _shaped(name: str, values: Any, shape: tuple[int | None, ...], dtype: Any = float) -> Array:
    """A new array. None in `shape` stands for any size."""
    wanted = f"[{', '.join('any' if size is None else str(size) for size in shape)}]"
    try:
        array: Array = np.array(values.numpy() if hasattr(values, "numpy") else values, dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers of shape {wanted}: {error}") from None
    if array.shape == (0,) and not shape[0]:
        return array.reshape([size or 0 for size in shape])
    if array.ndim != len(shape) or any(
        size not in (None, found) for size, found in zip(shape, array.shape, strict=True)
    ):
        raise ValueError(f"{name} must have shape {wanted}, not {list(array.shape)}")
    return array


def _corners(values: Any, dtype: Any = np.float32) -> Array:
    return _shaped("the corners", values, (None, 4), dtype)


def _whole(name: str, values: Any, shape: tuple[int, ...]) -> Array:
    array = _shaped(name, values, shape, None)
    kind = array.dtype.kind
    # Models give their classes as floats.
    if kind in "biu" or (kind == "f" and ((abs(array) < 2.0**63) & (array == array.round())).all()):
        return array.astype(np.int64, copy=False)
    hint = ". Class text goes in names" * (name == "labels" and kind in "USO")
    raise ValueError(f"{name} must be whole numbers, not {array.ravel()[:3].tolist()}{hint}")


def _names(names: Iterable[Any]) -> list[str]:
    if isinstance(names, str | bytes):
        raise TypeError(f"names is a list with one name a box, not {names!r}")
    listed = [name.decode() if isinstance(name, bytes) else name for name in names]
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"names must be text, not {listed[:3]}. Class ids go in labels.")
    return [str(name) for name in listed]


def _extra(name: str, values: Any) -> Array:
    array = np.array(values)
    if array.ndim == 0:
        raise ValueError(f"{name} must have one value a box, not {values!r}")
    if array.dtype.kind not in "SU":
        return array
    # NumPy's own strings would drop trailing NULs.
    texts = np.array(values, object).ravel()
    encoded = [text.encode() if isinstance(text, str) else text for text in texts]
    return object_array(encoded).reshape(array.shape)


def _scale(width: float, height: float) -> Array:
    if not (width and height and width > 0 and height > 0):
        raise ValueError(f"width and height must be positive, not {width} and {height}")
    return np.array([width, height, width, height], np.float64)
