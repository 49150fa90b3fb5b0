"""TF-Slim's and TFDS's layouts, as other names for the Object Detection API's keys.

Taking features from a record, and noting each one that is not what its key requires.

From the lists that run in parallel, one value an object, to `Boxes`.

From a record's features to a `Sample`.

Parsing goes on past a fault and leaves out what it spoils, so that `check` can report all of them.
`read` raises the first.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.boxes import Boxes
from tfrecord_lite.detection.samples import Sample
from tfrecord_lite.features import advice
from tfrecord_lite.features.contents import image_header, utf32_text
from tfrecord_lite.features.values import (
    BYTES,
    FLOAT,
    INT,
    KIND_DTYPES,
    KIND_NAMES,
    NO_KIND,
    BytesList,
    FeatureList,
    kind_of,
    object_array,
)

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
    if isinstance(image, BytesList) and len(image) == 1 and image_header(image[0]):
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


class Fault(NamedTuple):
    """`code` is what `check` calls it. One that is not `fatal` troubles TensorFlow alone."""

    code: str
    key: str
    problem: str
    fatal: bool = True


class Record:
    """Hands out each feature once, under its usual key. `left` holds those not yet taken."""

    def __init__(self, features: Mapping[str, Any]) -> None:
        aliases = aliases_in(features)
        self.left = {aliases.get(key, key): value for key, value in features.items()}
        self.faults: list[Fault] = []
        self.stored_keys = {usual: key for key, usual in aliases.items()}
        if FLAT_CORNERS in self.stored_keys:
            flat = self.take(FLAT_CORNERS, FLOAT)
            if len(flat) % 4:
                problem = f"it has {len(flat)} values, but each box takes 4"
                self.fault("list-lengths", FLAT_CORNERS, problem)
            for column, key in enumerate(FLAT_ORDER):
                self.left[key] = flat[column : len(flat) // 4 * 4 : 4]

    def stored_key(self, key: str) -> str:
        return self.stored_keys.get(key, key)

    def fault(self, code: str, key: str, problem: str, *, fatal: bool = True) -> None:
        self.faults.append(Fault(code, self.stored_key(key), problem, fatal))

    def take(self, key: str, kind: int) -> Array:
        """The values; none if the key is absent or of another kind."""
        stored = self.left.pop(key, None)
        if isinstance(stored, FeatureList):
            problem = "it is a SequenceExample's feature list, as in video data. Use tfr.read."
            self.fault("unreadable-record", key, problem)
        elif kind_of(stored) == kind:
            return as_array(stored)
        elif stored is not None:
            problem = f"found {advice.found(stored)}, but it must hold {KIND_NAMES[kind]} values"
            self.fault("unreadable-record", key, problem, fatal=len(stored) > 0)
        return np.empty(0, KIND_DTYPES[kind])

    def one(self, key: str, kind: int) -> Any:
        values = self.take(key, kind)
        if len(values) > 1:
            self.fault("unreadable-record", key, f"it has {len(values)} values, but must have one")
        return values[0] if len(values) else None


def text_of(data: bytes) -> str:
    """UTF-8, or a NumPy string that was stored with `tobytes()`."""
    return utf32_text(data) or data.decode(errors="backslashreplace")


def values_under(features: Mapping[str, Any], key: str, kind: int) -> list[Any]:
    """Nothing, unless the key holds this kind."""
    stored = features.get(key)
    return as_array(stored).tolist() if kind_of_feature(stored) == kind else []


def kind_of_feature(stored: Any) -> int:
    return NO_KIND if isinstance(stored, FeatureList) else kind_of(stored)


def as_array(stored: Any) -> Array:
    return object_array(stored) if isinstance(stored, list) else np.asarray(stored)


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


def parse_sample(features: Mapping[str, Any]) -> tuple[Sample, list[Fault]]:
    record = Record(features)
    encoded = record.one(keys.ENCODED, BYTES)
    stated_format = record.one(keys.FORMAT, BYTES)
    record.one(keys.SHA256, BYTES)
    # Writers that know no size store 0 or -1.
    width, height = (max(int(record.one(key, INT) or 0), 0) for key in (keys.WIDTH, keys.HEIGHT))
    sample = Sample(
        encoded,
        filename=text_of(record.one(keys.FILENAME, BYTES) or b""),
        source_id=text_of(record.one(keys.SOURCE_ID, BYTES) or b""),
        width=width or None,
        height=height or None,
    )
    sample._is_raw = stated_format in (b"raw", b"RAW")
    sample.truth = GroupParser(record, keys.TRUTH, sample).boxes()
    if any(keys.PREDICTIONS.prefix + name in features for name in keys.PREDICTIONS.own_names):
        sample.predictions = GroupParser(record, keys.PREDICTIONS, sample).boxes()
        if not len(sample.predictions):
            sample.predictions.scores = np.empty(0, np.float32)
    sample.features = {record.stored_key(key): value for key, value in record.left.items()}
    sample._stored = {key: value for key, value in features.items() if key not in sample.features}
    return sample, record.faults
