"""From a record's features to a `Sample`.

The keys of TF-Slim and TFDS are treated as aliases of the Object Detection API's. Parsing continues
after a fault and leaves out the affected lists, so that `check` can report every fault. `read`
raises the first.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrecord_lite._arrays import Array
from tfrecord_lite.detection import keys
from tfrecord_lite.detection.box_formats import DEFAULT_FORMAT, TFDS_BOX_KEYS, to_xyxyn
from tfrecord_lite.detection.boxes import Boxes, length_mismatch
from tfrecord_lite.detection.samples import Sample, image_size
from tfrecord_lite.features import advice
from tfrecord_lite.features.images.headers import image_header
from tfrecord_lite.features.text import utf32_text
from tfrecord_lite.features.values import (
    BYTES,
    FLOAT,
    INT,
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
# A record without any of these keys has no aliases.
_SIGNS_OF_ALIASES = frozenset([*_SLIM, "image", *TFDS_BOX_KEYS])
_TFDS_NAMES = {
    "label": keys.TRUTH.label,
    "is_difficult": "difficult",
    "is_truncated": "truncated",
    "is_group_of": "group_of",
}
# TFDS keeps all corners in one list. FLAT_CORNERS is a made-up key for that list.
FLAT_CORNERS = _OBJECT + "bbox/"
CORNER_KEYS = tuple(_OBJECT + name for name in keys.CORNERS)
# Objects with fewer keypoints than others are padded, which must not multiply a record's size.
_MAX_PADDED_KEYPOINTS = 1 << 22
_PREDICTION_KEYS = frozenset(keys.PREDICTIONS.prefix + name for name in keys.PREDICTIONS.own_names)


def aliases_in(features: Mapping[str, Any]) -> dict[str, str]:
    """The TF-Slim and TFDS keys in a record, each with the standard key that it stands for."""
    if _SIGNS_OF_ALIASES.isdisjoint(features):
        return {}
    aliases = {key: standard for key, standard in _SLIM.items() if key in features}
    image = features.get("image")
    if isinstance(image, BytesList) and len(image) == 1 and image_header(image[0]):
        aliases["image"] = keys.ENCODED
    group = next((key.removesuffix("bbox") for key in TFDS_BOX_KEYS if key in features), None)
    if group and not any(key in features for key in CORNER_KEYS):
        for key in features:
            name = key.removeprefix(group)
            # In TFDS, the lists with these names have another form.
            if name != key and name not in (keys.MASK, keys.SCORE):
                aliases[key] = _OBJECT + _TFDS_NAMES.get(name, name)
        aliases[group + "bbox"] = FLAT_CORNERS
    return {key: standard for key, standard in aliases.items() if standard not in features}


def counts_from_zero(sample: Sample) -> bool:
    """Whether the sample was read with the labels of TFDS, whose first class is 0."""
    aliases = aliases_in(sample._stored or {})
    return any(standard == _LABEL and key not in _SLIM for key, standard in aliases.items())


class Fault(NamedTuple):
    """A fault under its `check` code. If it is not `fatal`, only TensorFlow refuses the record."""

    code: str
    key: str
    problem: str
    fatal: bool = True


class _Features:
    """Gives out each feature once, by its standard key, and collects the faults in them."""

    def __init__(self, features: Mapping[str, Any]) -> None:
        self.remaining = dict(features)
        self.faults: list[Fault] = []
        self.stored_keys: dict[str, str] = {}
        if aliases := aliases_in(features):
            self.remaining = {aliases.get(key, key): value for key, value in features.items()}
            self.stored_keys = {standard: key for key, standard in aliases.items()}

    def split_flat_corners(self, box_format: str, width: int, height: int) -> None:
        """Replace the one list of TFDS with a list for each corner."""
        flat = np.asarray(self.take(FLAT_CORNERS, FLOAT), np.float32)
        if len(flat) % 4:
            problem = f"it has {len(flat)} values, but each box takes 4"
            self.fault("list-lengths", FLAT_CORNERS, problem)
        if len(flat) and not box_format.startswith("REL") and not (width and height):
            problem = f"the boxes are {box_format}, in pixels, but the record has no image or size"
            self.fault("unreadable-record", FLAT_CORNERS, problem)
        rows = flat[: len(flat) // 4 * 4].reshape(-1, 4)
        corners = to_xyxyn(rows, box_format, width or 1, height or 1)
        self.remaining.update(zip(CORNER_KEYS, corners.T, strict=True))

    def fault(self, code: str, key: str, problem: str, *, fatal: bool = True) -> None:
        self.faults.append(Fault(code, self.stored_keys.get(key, key), problem, fatal))

    def take(self, key: str, kind: int) -> Any:
        """Remove a feature and return its values: none if the key is absent or of another kind."""
        stored = self.remaining.pop(key, None)
        if stored is None:
            return ()
        if isinstance(stored, FeatureList):
            problem = "it is a SequenceExample's feature list, as in video data. Use tfr.read."
            self.fault("unreadable-record", key, problem)
        elif kind_of(stored) == kind:
            return stored
        else:
            problem = f"found {advice.found(stored)}, but it must hold {KIND_NAMES[kind]} values"
            self.fault("unreadable-record", key, problem, fatal=len(stored) > 0)
        return ()

    def one(self, key: str, kind: int) -> Any:
        if key not in self.remaining:
            return None
        values = self.take(key, kind)
        if len(values) > 1:
            self.fault("unreadable-record", key, f"it has {len(values)} values, but must have one")
        return values[0] if len(values) else None


def text_of(data: bytes) -> str:
    """UTF-8, or a NumPy string that was stored with `tobytes()`."""
    return utf32_text(data) or data.decode(errors="backslashreplace")


def values_under(features: Mapping[str, Any], key: str, kind: int) -> list[Any]:
    """The values of `key`, or an empty list if it is absent or of another kind."""
    stored = features.get(key)
    if stored is None or kind_of_feature(stored) != kind:
        return []
    return list(stored) if kind == BYTES else stored.tolist()


def image_classes(features: Mapping[str, Any]) -> tuple[list[int], list[str]]:
    """The labels and the names of the classes that the whole image has."""
    texts = values_under(features, keys.IMAGE_TEXT, BYTES)
    return values_under(features, keys.IMAGE_LABEL, INT), [text_of(text) for text in texts]


def kind_of_feature(stored: Any) -> int:
    return NO_KIND if isinstance(stored, FeatureList) else kind_of(stored)


class _BoxesParser:
    """Makes `Boxes` from one group of lists, which have one value per object."""

    def __init__(self, record: _Features, group: keys.Group, width: int, height: int) -> None:
        self._record, self._group, self._prefix = record, group, group.prefix
        self._width, self._height = width, height
        self._count = 0
        # Each object's number of keypoints, where they differ.
        self._keypoint_counts: Array | None = None

    def boxes(self) -> Boxes:
        take, prefix = self._record.take, self._prefix
        corners = [take(prefix + name, FLOAT) for name in keys.CORNERS]
        lengths = [*map(len, corners)]
        self._count = lengths[0]
        if lengths.count(self._count) != len(lengths):
            shown = ", ".join(f"{n} {k[5:]}" for n, k in zip(lengths, keys.CORNERS, strict=True))
            shortest = keys.CORNERS[lengths.index(min(lengths))]
            self._fault("list-lengths", shortest, f"the corner lists differ in length: {shown}")
            return Boxes()
        texts = self._per_box(self._group.text, BYTES)
        # Most records have only corners and classes.
        has_more = not self._record.remaining.keys() <= {prefix + self._group.label}
        keypoints, visibility = self._keypoints() if has_more else (None, None)
        stored_masks = self._masks() if has_more else None
        labels = self._per_box(self._group.label, INT)
        scores = self._per_box(keys.SCORE, FLOAT) if has_more else None
        # The arrays are copies, so that writing can tell whether they were edited.
        boxes = Boxes._unchecked(
            np.array(corners, np.float32).T.copy(),
            None if labels is None else np.array(labels, np.int64),
            None if texts is None else [*map(text_of, texts)],
            None if scores is None else np.array(scores, np.float32),
            keypoints,
            visibility,
            self._extras() if has_more else {},
        )
        if stored_masks is not None:
            boxes._set_stored_masks(stored_masks)
        return boxes

    def _take(self, name: str, kind: int) -> Any:
        return self._record.take(self._prefix + name, kind)

    def _peek(self, name: str) -> Any:
        return self._record.remaining.get(self._prefix + name)

    def _fault(self, code: str, name: str, problem: str, *, fatal: bool = True) -> None:
        self._record.fault(code, self._prefix + name, problem, fatal=fatal)

    def _per_box(self, name: str, kind: int, code: str = "list-lengths") -> Any:
        """The list `name`, or None unless it has one value per object."""
        values = self._record.take(self._prefix + name, kind)
        if not len(values):
            return None
        if len(values) == self._count:
            return values
        self._fault(code, name, self._wrong_length(len(values)))
        return None

    def _wrong_length(self, found: int) -> str:
        return f"it has {length_mismatch(found, self._count)}"

    def _masks(self) -> Array | None:
        stored = self._peek(keys.MASK)
        if stored is None or kind_of_feature(stored) != FLOAT:
            encoded = self._per_box(keys.MASK, BYTES, "mask-mismatch")
            return None if encoded is None else object_array(encoded)
        values: Array = self._take(keys.MASK, FLOAT)
        height, width = self._height, self._width
        if len(values) and len(values) == self._count * height * width:
            return values.reshape(self._count, height, width)
        if len(values):
            size = f"{width}x{height}" if width and height else "unknown size"
            problem = f"{self._wrong_length(len(values))} in an image of {size}"
            self._fault("mask-mismatch", keys.MASK, problem)
        return None

    def _keypoints(self) -> tuple[Array | None, Array | None]:
        x, y = self._take(keys.KEYPOINT_X, FLOAT), self._take(keys.KEYPOINT_Y, FLOAT)
        visibility = self._take(keys.VISIBILITY, INT)
        if not (len(x) or len(y) or len(visibility)):
            return None, None
        if len(y) != len(x) or len(visibility) not in (0, len(x)):
            name, found = (
                (keys.KEYPOINT_Y, y) if len(y) != len(x) else (keys.VISIBILITY, visibility)
            )
            problem = f"it has {len(found)} values, but keypoint/x has {len(x)}"
            self._fault("keypoints-mismatch", name, problem)
            return None, None
        counts = self._counts("keypoint/num", len(x))
        if counts is not None and counts.max() * self._count <= _MAX_PADDED_KEYPOINTS:
            self._keypoint_counts = counts
        elif not self._count or len(x) % self._count:
            problem = f"{self._wrong_length(len(x))}, which is not the same number for each"
            self._fault("keypoints-mismatch", keys.KEYPOINT_X, problem)
            return None, None
        points = np.stack([self._by_keypoint(x), self._by_keypoint(y)], axis=2, dtype=np.float32)
        return points, self._by_keypoint(visibility).astype(np.int64) if len(visibility) else None

    def _counts(self, name: str, total: int) -> Array | None:
        """The list `name`, if it has one count per object and they add up to `total`."""
        counts = self._peek(name)
        if kind_of_feature(counts) != INT or not 0 < len(counts) == self._count:
            return None
        adds_up = counts.min() >= 0 and counts.max() <= total == counts.sum()
        return counts if adds_up else None

    def _by_keypoint(self, values: Array) -> Array:
        counts = self._keypoint_counts
        if counts is None:
            return values.reshape(self._count, -1)
        filler = {"f": np.nan, "i": 0, "O": b""}[values.dtype.kind]
        padded = np.full((self._count, counts.max()), filler, values.dtype)
        padded[np.arange(counts.max()) < counts[:, None]] = values
        return padded

    def _extras(self) -> dict[str, Array]:
        """The other lists that have a row per object. The rest stay in `Sample.features`."""
        prefix, remaining = self._prefix, self._record.remaining
        extras = {}
        for key in remaining:
            name = key.removeprefix(prefix)
            if name != key and (rows := self._rows_of(name)) is not None:
                extras[name] = rows.copy()
        for name in extras:
            del remaining[prefix + name]
        return extras

    def _rows_of(self, name: str) -> Array | None:
        stored = self._peek(name)
        kind = kind_of_feature(stored)
        if kind == NO_KIND:
            return None
        values: Array = object_array(stored) if isinstance(stored, list) else np.asarray(stored)
        count = self._count
        if name in keys.EXTRA_KINDS:
            is_alias = self._prefix + name in self._record.stored_keys
            if kind != keys.EXTRA_KINDS[name] and not is_alias:
                wanted = KIND_NAMES[keys.EXTRA_KINDS[name]]
                problem = f"found {advice.found(stored)}, but it must hold {wanted} values"
                self._fault("unreadable-record", name, problem, fatal=False)
            if len(values) not in (0, count):
                self._fault("list-lengths", name, self._wrong_length(len(values)))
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


def parse_sample(
    features: Mapping[str, Any], box_format: str = DEFAULT_FORMAT
) -> tuple[Sample, list[Fault]]:
    """The sample in a record that was read without a schema, and the faults found in it.

    For a record from a file, `box_format` comes from `BoxFormats.of`.
    """
    record = _Features(features)
    encoded = record.one(keys.ENCODED, BYTES)
    stated_format = record.one(keys.FORMAT, BYTES)
    record.one(keys.SHA256, BYTES)
    # Writers that know no size store 0 or -1.
    width = max(int(record.one(keys.WIDTH, INT) or 0), 0)
    height = max(int(record.one(keys.HEIGHT, INT) or 0), 0)
    if encoded and not (width and height) and (size := image_size(encoded)):
        width, height = width or size[0], height or size[1]
    if FLAT_CORNERS in record.stored_keys:
        record.split_flat_corners(box_format, width, height)
    filename, source_id = record.one(keys.FILENAME, BYTES), record.one(keys.SOURCE_ID, BYTES)
    sample = Sample(
        truth=_BoxesParser(record, keys.TRUTH, width, height).boxes(),
        filename=text_of(filename) if filename else "",
        source_id=text_of(source_id) if source_id else "",
        width=width or None,
        height=height or None,
    )
    if not _PREDICTION_KEYS.isdisjoint(features):
        sample.predictions = _BoxesParser(record, keys.PREDICTIONS, width, height).boxes()
        if not len(sample.predictions):
            sample.predictions.scores = np.empty(0, np.float32)
    parsed = dict(features)
    for standard, value in record.remaining.items():
        key = record.stored_keys.get(standard, standard)
        sample.features[key] = value
        parsed.pop(key, None)
    # Assigning `encoded` would read the image's header, and replace the stored size.
    sample._stored, sample._encoded = parsed, encoded or None
    sample._is_raw = stated_format in (b"raw", b"RAW")
    sample._box_format = box_format
    return sample, record.faults
