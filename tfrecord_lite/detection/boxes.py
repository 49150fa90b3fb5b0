"""The objects in one image.

`Boxes` also remembers how it was read: its masks as they were stored, and which classes a label map
filled in. Its members with a leading underscore are for the rest of the package.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tfrecord_lite._arrays import Array, array_of
from tfrecord_lite._wording import counted
from tfrecord_lite.detection.label_maps import LabelMap
from tfrecord_lite.detection.masks import as_booleans, decode_masks, encode_masks
from tfrecord_lite.errors import DecodeError
from tfrecord_lite.features.values import object_array

# What a label map fills in for a class that it lacks.
UNKNOWN_LABEL, UNKNOWN_NAME = -1, ""

_PUBLIC_ARRAYS = ("xyxyn", "labels", "scores", "keypoints", "visibility")
_PRIVATE_ARRAYS = ("_masks", "_stored_masks", "_as_filled")
_MAX_CLASSES_SHOWN = 6
# Only a missing division gives values this large on both axes, or on one.
_PIXELS_ON_BOTH_AXES, _PIXELS_ON_ONE_AXIS = 2, 10


class Boxes:
    """The `n` objects in one image: their boxes, and what else is known about each.

    `boxes[keep]` takes a boolean mask, indexes or a slice, and filters every attribute. What was
    not given is None, except that `labels` and `names` are empty when there are no objects.

    Args:
        xyxyn: `[n, 4]`: xmin, ymin, xmax, ymax as fractions of the image, from 0 to 1.
        labels: The class id of each object.
        names: The class text of each object.
        scores: The confidence of each object.
        masks: `[n, height, width]`, or one encoded PNG per object. Probabilities count from 0.5,
            and logits above 0.
        keypoints: `[n, k, 2]`: x and y from 0 to 1.
        visibility: `[n, k]`: 0 for an unlabelled keypoint, 1 for hidden, 2 for visible.
        extras: Other lists by name, such as "is_crowd" or "area", with one row per object.

    Attributes:
        xyxyn: float32 `[n, 4]`, never clipped or sorted.
        labels: int64 `[n]`, or None.
        names: A list of str, or None.
        scores: float32 `[n]`, or None.
        keypoints: float32 `[n, k, 2]`, or None.
        visibility: int64 `[n, k]`, or None.
        extras: A dict of arrays. Text is held as bytes.

    Raises:
        ValueError: An argument has the wrong shape, or not one value per box.
        TypeError: `names` is not a list of text.

    Example:
        boxes = Boxes([[0.1, 0.2, 0.5, 0.9]], names=["cat"], scores=[0.8])
        confident = boxes[boxes.scores >= 0.5]
    """

    _masks: Array | None = None
    # As the record has them: an object array of PNGs, or floats `[n, height, width]`.
    _stored_masks: Array | None = None
    # If a label map filled in a list: which one, the values that it gave, and the map.
    _filled: Literal["labels", "names"] | None = None
    _as_filled: Array | None = None
    _filled_from: LabelMap | None = None
    # The path, index and key for errors in masks, which are decoded on first use.
    _place: Mapping[str, Any] = {}

    def __init__(
        self,
        xyxyn: ArrayLike = (),
        *,
        labels: ArrayLike | None = None,
        names: Iterable[str] | None = None,
        scores: ArrayLike | None = None,
        masks: ArrayLike | None = None,
        keypoints: ArrayLike | None = None,
        visibility: ArrayLike | None = None,
        extras: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.xyxyn: Array = _corners(xyxyn)
        if not len(self):
            labels = () if labels is None else labels
            names = () if names is None else names
        # `_validate` converts these to the types that are declared here.
        self.labels = cast("Array | None", labels)
        self.names: list[str] | None = None if names is None else _names(names)
        self.scores = cast("Array | None", scores)
        self.keypoints = cast("Array | None", keypoints)
        self.visibility = cast("Array | None", visibility)
        self.extras = cast("dict[str, Array]", dict(extras or {}))
        self.masks = masks
        self._validate()

    @classmethod
    def from_pixels(
        cls,
        xyxy: ArrayLike,
        width: float,
        height: float,
        *,
        labels: ArrayLike | None = None,
        names: Iterable[str] | None = None,
        scores: ArrayLike | None = None,
        masks: ArrayLike | None = None,
        keypoints: ArrayLike | None = None,
        visibility: ArrayLike | None = None,
        extras: Mapping[str, ArrayLike] | None = None,
    ) -> Boxes:
        """Make boxes from coordinates in pixels.

        Args:
            xyxy: `[n, 4]`: xmin, ymin, xmax, ymax in pixels.
            width, height: The size of the image.
            keypoints: `[n, k, 2]`: x and y in pixels.
            labels, names, scores, masks, visibility, extras: See `Boxes`.

        Returns:
            Boxes whose coordinates run from 0 to 1.

        Raises:
            ValueError: The size is not positive, or an argument has the wrong shape.
        """
        scale = _scale(width, height)
        if keypoints is not None:
            keypoints = _shaped("keypoints", keypoints, (None, None, 2)) / scale[:2]
        return cls(
            _corners(xyxy, np.float64) / scale,
            labels=labels,
            names=names,
            scores=scores,
            masks=masks,
            keypoints=keypoints,
            visibility=visibility,
            extras=extras,
        )

    @property
    def yxyxn(self) -> Array:
        """A copy of the corners in TensorFlow's order: ymin, xmin, ymax, xmax."""
        return self.xyxyn[:, [1, 0, 3, 2]]

    def in_pixels(self, width: float, height: float) -> Array:
        """Give the corners in pixels, without rounding.

        Args:
            width, height: The size of the image.

        Returns:
            float32 `[n, 4]`: xmin, ymin, xmax, ymax.

        Raises:
            ValueError: The size is not positive.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(self.xyxyn * _scale(width, height), np.float32)

    @property
    def masks(self) -> Array | None:
        """bool `[n, height, width]`, decoded on first use, or None.

        Raises:
            DecodeError: A stored mask is not an image, or the masks differ in size.
        """
        if self._masks is None and self._stored_masks is not None:
            try:
                self._masks = decode_masks(self._stored_masks)
            except DecodeError as error:
                raise DecodeError(error.problem, **self._place) from None
        return self._masks

    @masks.setter
    def masks(self, masks: Any) -> None:
        self._masks = self._stored_masks = None
        if masks is None:
            return
        if len(masks) and all(isinstance(mask, bytes) for mask in masks):
            self._stored_masks = object_array(masks)
        else:
            self._masks = as_booleans(_shaped("masks", masks, (len(self), None, None), None))

    def __len__(self) -> int:
        return len(self.xyxyn)

    def __copy__(self) -> Boxes:
        # Several times faster than the default, which goes through pickling's protocol.
        boxes = object.__new__(type(self))
        boxes.__dict__ = self.__dict__.copy()
        return boxes

    def __getitem__(self, keep: ArrayLike | slice) -> Boxes:
        if isinstance(keep, tuple):
            raise TypeError("boxes take one index. For coordinates, index boxes.xyxyn.")
        index: Any = keep
        rows = np.atleast_1d(np.arange(len(self))[index])
        if rows.ndim != 1:
            raise IndexError(f"boxes take a mask, indexes or a slice, not {keep!r}")
        kept = copy.copy(self)
        for name in _PUBLIC_ARRAYS + _PRIVATE_ARRAYS:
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
        shown = ", ".join(map(str, classes[:_MAX_CLASSES_SHOWN]))
        more = ", ..." if len(self) > _MAX_CLASSES_SHOWN else ""
        return f"<Boxes: {len(self)} ({shown}{more})>"

    @classmethod
    def _unchecked(
        cls,
        xyxyn: Array,
        labels: Array | None,
        names: list[str] | None,
        scores: Array | None,
        keypoints: Array | None,
        visibility: Array | None,
        extras: dict[str, Array],
    ) -> Boxes:
        """Take over arrays of the right types and shapes, without checks or copies."""
        boxes = cls.__new__(cls)
        if not len(xyxyn):
            labels, names = np.empty(0, np.int64), []
        boxes.xyxyn, boxes.labels, boxes.names, boxes.scores = xyxyn, labels, names, scores
        boxes.keypoints, boxes.visibility, boxes.extras = keypoints, visibility, extras
        return boxes

    def _fill_classes(self, label_map: LabelMap) -> Literal["labels", "names"] | None:
        """Fill in the labels or the names if only the other list is there, and say which."""
        if self.labels is None and self.names is not None:
            ids = map(label_map.id_of, self.names)
            labels = [UNKNOWN_LABEL if each is None else each for each in ids]
            self.labels = np.array(labels, np.int64)
            self._filled = "labels"
        elif self.names is None and self.labels is not None:
            self.names = [label_map.get(label, UNKNOWN_NAME) for label in self.labels.tolist()]
            self._filled = "names"
        else:
            return None
        self._as_filled = np.array(getattr(self, self._filled), object)
        self._filled_from = label_map
        return self._filled

    def _clear_filled_classes(self) -> LabelMap | None:
        """Undo `_fill_classes` unless its list was edited since, and return the map it used."""
        filled, self._filled = self._filled, None
        if filled is None or self._as_filled is None or self.labels is None or self.names is None:
            return None
        if [*getattr(self, filled)] != [*self._as_filled]:
            return None
        setattr(self, filled, None)
        return self._filled_from

    def _set_stored_masks(self, stored: Array | None) -> None:
        self._masks, self._stored_masks = None, stored

    def _masks_to_store(self) -> Array | None:
        """The stored masks if they are unchanged, or else new PNGs."""
        stored, decoded = self._stored_masks, self._masks
        if decoded is not None:
            original = None if stored is None else decode_masks(stored)
            if original is None or not np.array_equal(decoded, original):
                return object_array(encode_masks(decoded))
        return stored

    def _validate(self) -> None:
        """Convert each attribute to its type, and check it against the number of boxes."""
        self.xyxyn = _corners(self.xyxyn)
        count = len(self)
        if self.labels is not None:
            self.labels = _integers("labels", self.labels, (count,))
        if self.names is not None:
            self.names = _names(self.names)
        if self.scores is not None:
            self.scores = _shaped("scores", self.scores, (count,), np.float32)
        if self.keypoints is not None:
            self.keypoints = _shaped("keypoints", self.keypoints, (count, None, 2), np.float32)
        if self.visibility is not None:
            if self.keypoints is None:
                raise ValueError("visibility needs keypoints")
            self.visibility = _integers("visibility", self.visibility, self.keypoints.shape[:2])
        self.extras = {name: _extra(name, value) for name, value in self.extras.items()}
        lists = [("names", self.names), ("masks", self._masks), ("masks", self._stored_masks)]
        for name, values in [*lists, *self.extras.items()]:
            if values is not None and len(values) != count:
                raise ValueError(f"{name} has {length_mismatch(len(values), count)}")


def is_in_pixels(corners: Sequence[float]) -> bool:
    """Whether xmin, ymin, xmax, ymax are too large to be fractions of the image."""
    is_large = min(corners[2:]) >= _PIXELS_ON_BOTH_AXES or max(corners) > _PIXELS_ON_ONE_AXIS
    return is_large and all(map(math.isfinite, corners))


def length_mismatch(values: int, boxes: int) -> str:
    """For messages: "1 value for 2 boxes"."""
    return f"{counted(values, 'value')} for {counted(boxes, 'box')}"


def _shaped(
    name: str, values: Any, shape: tuple[int | None, ...], dtype: DTypeLike | None = float
) -> Array:
    """A new array. None in `shape` stands for any size."""
    wanted = f"[{', '.join('any' if size is None else str(size) for size in shape)}]"
    try:
        array: Array = np.array(values.numpy() if hasattr(values, "numpy") else values, dtype)
    except (TypeError, ValueError) as error:
        cause = _uneven_rows(values) or error
        raise ValueError(f"{name} must be numbers of shape {wanted}: {cause}") from None
    if array.shape == (0,) and not shape[0]:
        return array.reshape([size or 0 for size in shape])
    if array.ndim != len(shape) or any(
        size not in (None, found) for size, found in zip(shape, array.shape, strict=True)
    ):
        cause = ""
        if array.ndim == len(shape) and shape[0] not in (None, len(array)):
            cause = f": it has {length_mismatch(len(array), shape[0] or 0)}"
        raise ValueError(f"{name} must have shape {wanted}, not {list(array.shape)}{cause}")
    return array


def _uneven_rows(values: object) -> str | None:
    if not isinstance(values, list | tuple) or not all(isinstance(row, Sized) for row in values):
        return None
    for number, row in enumerate(values):
        if len(row) != len(values[0]) and not isinstance(row, str | bytes):
            return f"row 0 has length {len(values[0])}, but row {number} has length {len(row)}"
    return None


def _corners(values: object, dtype: DTypeLike = np.float32) -> Array:
    return _shaped("the corners", values, (None, 4), dtype)


def _integers(name: str, values: object, shape: tuple[int, ...]) -> Array:
    array = _shaped(name, values, shape, None)
    kind = array.dtype.kind
    # Models give their classes as floats.
    if kind in "biu" or (kind == "f" and ((abs(array) < 2.0**63) & (array == array.round())).all()):
        return array.astype(np.int64, copy=False)
    hint = ". Class text goes in names" if name == "labels" and kind in "USO" else ""
    raise ValueError(f"{name} must be integers, not {array.ravel()[:3].tolist()}{hint}")


def _names(names: Iterable[Any]) -> list[str]:
    if isinstance(names, str | bytes):
        raise TypeError(f"names is a list with one name per box, not {names!r}")
    listed = [name.decode() if isinstance(name, bytes) else name for name in names]
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(f"names must be text, not {listed[:3]}. Class ids go in labels.")
    return [str(name) for name in listed]


def _extra(name: str, values: object) -> Array:
    try:
        array = np.array(array_of(values))
    except ValueError as error:
        raise ValueError(f"{name} must have even rows: {_uneven_rows(values) or error}") from None
    if array.ndim == 0:
        raise ValueError(f"{name} must have one value per box, not {values!r}")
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
