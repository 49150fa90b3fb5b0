"""From the lists that run in parallel, one value an object, to `Boxes`."""

from __future__ import annotations

from typing import Any

import numpy as np

from tfrecord_lite.detection import keys
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.records import Record, as_array, kind_of_feature, text_of
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.features import advice
from tfrecord_lite.features.values import (
    BYTES,
    FLOAT,
    INT,
    KIND_NAMES,
    NO_KIND,
    object_array,
)
from tfrecord_lite.framing.spans import Array

# Objects with fewer keypoints than others are padded, which must not multiply a record's size.
_MAX_PADDED_KEYPOINTS = 1 << 22


class GroupParser:
    def __init__(self, record: Record, group: keys.Group, sample: Sample) -> None:
        self._record, self._group, self._sample = record, group, sample
        self._corners = [self._take(name, FLOAT) for name in keys.CORNERS]
        self._count = max(map(len, self._corners))
        # Each object's number of keypoints, where they differ.
        self._keypoint_counts: Array | None = None

    def boxes(self) -> Boxes:
        lengths = [len(corner) for corner in self._corners]
        if min(lengths) != self._count:
            shown = ", ".join(f"{n} {k[5:]}" for n, k in zip(lengths, keys.CORNERS, strict=True))
            shortest = keys.CORNERS[lengths.index(min(lengths))]
            self._fault("list-lengths", shortest, f"the corner lists differ in length: {shown}")
            return Boxes()
        texts = self._parallel(self._group.text, BYTES)
        keypoints, visibility = self._keypoints()
        stored_masks = self._masks()
        boxes = Boxes(
            np.stack(self._corners, axis=1),
            labels=self._parallel(self._group.label, INT),
            names=None if texts is None else map(text_of, texts),
            scores=self._parallel(keys.SCORE, FLOAT),
            keypoints=keypoints,
            visibility=visibility,
            extras=self._extras(),
        )
        boxes._stored_masks = stored_masks
        return boxes

    def _take(self, name: str, kind: int) -> Array:
        return self._record.take(self._group.prefix + name, kind)

    def _peek(self, name: str) -> Any:
        return self._record.left.get(self._group.prefix + name)

    def _fault(self, code: str, name: str, problem: str, *, fatal: bool = True) -> None:
        self._record.fault(code, self._group.prefix + name, problem, fatal=fatal)

    def _parallel(self, name: str, kind: int, code: str = "list-lengths") -> Array | None:
        values = self._take(name, kind)
        if len(values) not in (0, self._count):
            self._fault(code, name, self._miscount(len(values)))
        return values if 0 < len(values) == self._count else None

    def _miscount(self, found: int) -> str:
        boxes = "1 box" if self._count == 1 else f"{self._count} boxes"
        return f"it has {found} value{'s' * (found != 1)} for {boxes}"

    def _masks(self) -> Array | None:
        if kind_of_feature(self._peek(keys.MASK)) != FLOAT:
            return self._parallel(keys.MASK, BYTES, "mask-mismatch")
        values = self._take(keys.MASK, FLOAT)
        height, width = self._sample.height or 0, self._sample.width or 0
        if len(values) and len(values) == self._count * height * width:
            return values.reshape(self._count, height, width)
        if len(values):
            size = f"{width}x{height}" if width and height else "unknown size"
            problem = f"{self._miscount(len(values))} in a picture of {size}"
            self._fault("mask-mismatch", keys.MASK, problem)
        return None

    def _keypoints(self) -> tuple[Array | None, Array | None]:
        x, y = self._take(keys.KEYPOINT_X, FLOAT), self._take(keys.KEYPOINT_Y, FLOAT)
        visibility = self._take(keys.VISIBILITY, INT)
        if len(y) != len(x) or len(visibility) not in (0, len(x)):
            name, found = (
                (keys.KEYPOINT_Y, y) if len(y) != len(x) else (keys.VISIBILITY, visibility)
            )
            problem = f"it has {len(found)} values, but keypoint/x has {len(x)}"
            self._fault("keypoints-mismatch", name, problem)
            return None, None
        if not len(x):
            return None, None
        counts = self._counts("keypoint/num", len(x))
        if counts is not None and counts.max() * self._count <= _MAX_PADDED_KEYPOINTS:
            self._keypoint_counts = counts
        elif not self._count or len(x) % self._count:
            problem = f"{self._miscount(len(x))}, which is not the same number for each"
            self._fault("keypoints-mismatch", keys.KEYPOINT_X, problem)
            return None, None
        points = np.stack([self._by_keypoint(x), self._by_keypoint(y)], axis=2)
        return points, self._by_keypoint(visibility) if len(visibility) else None

    def _counts(self, name: str, total: int) -> Array | None:
        """The list `name`, if it divides `total` values among the objects."""
        counts = self._peek(name)
        if kind_of_feature(counts) != INT or not 0 < len(counts) == self._count:
            return None
        is_division = counts.min() >= 0 and counts.max() <= total == counts.sum()
        return counts if is_division else None

    def _by_keypoint(self, values: Array) -> Array:
        counts = self._keypoint_counts
        if counts is None:
            return values.reshape(self._count, -1)
        filler = {"f": np.nan, "i": 0, "O": b""}[values.dtype.kind]
        padded = np.full((self._count, counts.max()), filler, values.dtype)
        padded[np.arange(counts.max()) < counts[:, None]] = values
        return padded

    def _extras(self) -> dict[str, Array]:
        """The other lists that divide among the objects. The rest stay in `features`."""
        prefix, left = self._group.prefix, self._record.left
        names = [key.removeprefix(prefix) for key in left if key.startswith(prefix)]
        divided = {name: self._divided(name) for name in names}
        extras = {name: values for name, values in divided.items() if values is not None}
        for name in extras:
            del left[prefix + name]
        return extras

    def _divided(self, name: str) -> Array | None:
        stored = self._peek(name)
        kind = kind_of_feature(stored)
        if kind == NO_KIND:
            return None
        values, count = as_array(stored), self._count
        if name in keys.EXTRA_KINDS:
            is_foreign = self._group.prefix + name in self._record.stored_keys
            if kind != keys.EXTRA_KINDS[name] and not is_foreign:
                wanted = KIND_NAMES[keys.EXTRA_KINDS[name]]
                problem = f"found {advice.found(stored)}, but it must hold {wanted} values"
                self._fault("unreadable-record", name, problem, fatal=False)
            if len(values) not in (0, count):
                self._fault("list-lengths", name, self._miscount(len(values)))
                return None
        if name.startswith("densepose/") and name != "densepose/num":
            counts = self._counts("densepose/num", len(values))
            if counts is not None:
                return object_array(np.split(values.copy(), np.cumsum(counts)[:-1]))
        counts = self._keypoint_counts
        is_by_keypoint = name.startswith("keypoint/") and name != "keypoint/num"
        if is_by_keypoint and counts is not None and len(values) == counts.sum():
            return self._by_keypoint(values)
        if len(values) == count:
            return values
        is_multiple = count and len(values) and len(values) % count == 0
        return values.reshape(count, -1) if is_multiple else None
